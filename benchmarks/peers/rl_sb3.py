"""PPO in Stable-Baselines3. Writes its steps a second as JSON, without the first update."""

import json
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecEnv

ENVS, STEPS = 32, 128
workload, threads, updates, report = sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), sys.argv[4]


class Pool(VecEnv):
    """EnvPool's own batched stepping. Its delayed resets count as steps here, which favours this side."""

    def __init__(self) -> None:
        import envpool

        self._pool = envpool.make("StarpilotEasy-v0", "gymnasium", num_envs=ENVS, num_threads=threads, num_levels=200)
        super().__init__(ENVS, self._pool.observation_space, self._pool.action_space)

    def reset(self) -> np.ndarray:
        return self._pool.reset()[0]

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> Any:
        observations, rewards, terminated, truncated, _ = self._pool.step(self._actions)
        return observations, rewards, terminated | truncated, [{} for _ in range(ENVS)]

    def get_attr(self, *_: Any) -> list[None]:
        return [None] * ENVS

    close = set_attr = env_method = env_is_wrapped = get_attr


class Timer(BaseCallback):
    def _on_step(self) -> bool:
        return True

    def _on_rollout_start(self) -> None:
        starts.append(time.perf_counter())


torch.set_num_threads(threads)
torch.distributions.Distribution.set_default_validate_args(False)
starts: list[float] = []
policy, env = ("MlpPolicy", make_vec_env("CartPole-v1", ENVS)) if workload == "R1" else ("CnnPolicy", Pool())
model = PPO(policy, env, n_steps=STEPS, batch_size=1024, n_epochs=4, device="cpu", seed=0)
if workload == "R2":
    model.policy.to(memory_format=torch.channels_last)
model.learn(updates * ENVS * STEPS, Timer())
with Path(report).open("w") as file:
    json.dump((updates - 1) * ENVS * STEPS / (time.perf_counter() - starts[1]), file)
