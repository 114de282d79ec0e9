"""Procgen's games through EnvPool, as an ordinary Gymnasium environment."""

from typing import Any

import gymnasium
import numpy as np

from fednode.core.errors import InputError

SIDE, ACTIONS, ALL_LEVELS = 64, 15, 2**31 - 1


def _envpool() -> Any:
    try:
        import envpool
    except ModuleNotFoundError:
        raise InputError("Procgen needs an extra on every node: pip install 'fednode[procgen]'") from None
    return envpool


class Procgen(gymnasium.Env[np.ndarray, Any]):
    """Each episode is a pool of its own with one level. A pool has no state to save and cannot be reseeded,
    so this is the only way to replay an episode."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 15}  # noqa: RUF012

    def __init__(
        self,
        game: str,
        distribution_mode: str,
        start_level: int = 0,
        num_levels: int = 0,
        render_mode: str | None = None,
        **options: Any,
    ) -> None:
        self.observation_space = gymnasium.spaces.Box(0, 255, (SIDE, SIDE, 3), np.uint8)
        self.action_space = gymnasium.spaces.Discrete(ACTIONS)
        self.render_mode = render_mode
        self._task, self._options = f"{game.title()}{distribution_mode.title()}-v0", options
        self._first, self._levels = start_level, num_levels or ALL_LEVELS - start_level
        self._frame = np.zeros((SIDE, SIDE, 3), np.uint8)
        try:
            self._pool = self._new_pool(start_level)
        except (ImportError, OSError) as error:
            raise InputError(f"Procgen needs Qt 5 on every node ({error}): apt-get install libqt5gui5") from None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        level = self._first + int(self.np_random.integers(self._levels))
        self._pool = self._new_pool(level)
        self._frame = self._pool.reset()[0][0]
        return self._frame, {"level_seed": level}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        frames, rewards, terminated, truncated, _ = self._pool.step(np.array([action], np.int32))
        self._frame = frames[0]
        return self._frame, float(rewards[0]), bool(terminated[0]), bool(truncated[0]), {}

    def render(self) -> Any:
        return self._frame

    def _new_pool(self, level: int) -> Any:
        settings = {"num_envs": 1, "num_threads": 1, "start_level": level, "num_levels": 1, "channel_first": False}
        return _envpool().make(self._task, "gymnasium", **settings, **self._options)
