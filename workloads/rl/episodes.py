"""Playing whole episodes with a frozen policy."""

from collections.abc import Callable

import numpy as np

from fednode.core import seeds
from fednode.core.contract import Context
from fednode.workloads.rl import distributions, environments
from fednode.workloads.rl.messages import EvaluateArgs
from fednode.workloads.rl.networks import new_net


def play_episodes(
    args: EvaluateArgs, context: Context, on_frame: Callable[[np.ndarray], None] | None = None
) -> list[float]:
    """The return of each, in environments of their own, side by side. `on_frame` films the first."""
    spaces, weights, moments = args.policy.spaces, args.acting.weights, args.acting.observations
    net, rng = new_net(args.policy, context), seeds.generator(args.seed, "evaluation actions", args.episodes[0])
    net.load(weights)
    filming = [{"render_mode": "rgb_array"} if on_frame and not lane else {} for lane in range(len(args.episodes))]
    envs = [environments.make_env(args.env, context, **extra) for extra in filming]
    encode, decode = environments.encoder(spaces, envs[0].observation_space), environments.decoder(spaces)
    observations, returns = environments.blank_observations(spaces, len(envs)), [0.0] * len(envs)
    for lane, episode in enumerate(args.episodes):
        observations[lane] = encode(envs[lane].reset(seed=seeds.derive(args.seed, "evaluation", episode) % 2**32)[0])
    playing = list(range(len(envs)))
    for _ in range(args.max_steps):
        if on_frame and 0 in playing:
            on_frame(np.asarray(envs[0].render()))
        head = net.head(moments.normalise(observations) if moments else observations)
        if not args.deterministic:
            head = head + distributions.noise(spaces, weights, (len(envs),), rng)
        actions = decode(distributions.likeliest(spaces, head))
        for lane in list(playing):
            observation, reward, terminated, truncated, _ = envs[lane].step(
                actions[lane].item() if actions.ndim == 1 else actions[lane]
            )
            observations[lane] = encode(observation)
            returns[lane] += float(reward)
            if terminated or truncated:
                playing.remove(lane)
        if not playing:
            break
    for env in envs:
        env.close()
    return returns
