"""Making environments, and translating between their spaces and a policy's arrays."""

import importlib
import re
from collections.abc import Callable
from contextlib import closing
from types import ModuleType
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces as gym_spaces

from fednode.core.contract import Context
from fednode.core.errors import InputError
from fednode.workloads.rl import masks
from fednode.workloads.rl.messages import Described, EnvSpec, Spaces
from fednode.workloads.rl.names import BUNDLED, procgen_game, user_module
from fednode.workloads.rl.procgen import Procgen

Env = gymnasium.Env[Any, Any]

_CHANNELS = range(1, 17)  # stacked frames count too
_RESET_ATTEMPTS = 3


def make_env(spec: EnvSpec, context: Context, **extra: Any) -> Env:
    if procgen_game(spec.id):
        return Procgen(spec.id, **spec.kwargs, **extra)
    module, name = _imported(spec, context)
    if maker := module and getattr(module, name, None):
        return maker(**spec.kwargs, **extra)
    return gymnasium.make(name, disable_env_checker=True, **spec.kwargs, **extra)


def make_native(spec: EnvSpec, count: int, context: Context) -> Any:
    return gymnasium.make_vec(_imported(spec, context)[1], count, "vector_entry_point", **spec.kwargs)


def _imported(spec: EnvSpec, context: Context) -> tuple[ModuleType | None, str]:
    """Imports what registers the id. Returns the user's module, if the id names one, and the rest of the id."""
    module, name = user_module(spec.id), spec.id.rpartition(":")[2]
    if name in BUNDLED:
        importlib.import_module(BUNDLED[name])
    return context.module(module) if module else None, name


def describe(spec: EnvSpec, context: Context) -> Described:
    try:
        env = make_env(spec, context)
    except (gymnasium.error.Error, ImportError, TypeError, AssertionError) as error:
        cause = re.sub(r" was raised from the environment creator.*", "", str(error), flags=re.DOTALL)
        raise InputError(f"cannot make the environment {spec.id}: {cause}") from None
    spaces = Spaces(**_observation(env.observation_space), **_action(env.action_space), masked=_gives_masks(spec, env))
    native = bool(env.spec and env.spec.vector_entry_point) and isinstance(env.observation_space, gym_spaces.Box)
    env.close()
    native = isinstance(env, Procgen) or (native and _native_matches(spec, spaces, context))
    return Described(spaces=spaces, has_native_form=native)


def _gives_masks(spec: EnvSpec, env: Env) -> bool:
    if not (spec.action_masks and isinstance(env.action_space, gym_spaces.Discrete)):
        return False
    for seed in range(_RESET_ATTEMPTS):  # training outlives a crash in one reset, so this does too
        try:
            _, info = env.reset(seed=seed)
        except Exception as error:
            cause = repr(error)
            continue
        if masks.KEY in info:
            masks.read(spec.id, info, (int(env.action_space.n),))
        return masks.KEY in info
    raise InputError(f"cannot reset the environment {spec.id}: {cause}")


def _native_matches(spec: EnvSpec, spaces: Spaces, context: Context) -> bool:
    """It may lack some of the single form's keyword arguments, or its masks."""
    try:
        env = make_native(spec, 1, context)
    except TypeError:
        return False
    with closing(env):
        return not spaces.masked or masks.KEY in env.reset(seed=0)[1]


def _observation(space: gymnasium.Space[Any]) -> dict[str, Any]:
    if isinstance(space, gym_spaces.Box) and len(space.shape) == 3 and space.dtype == np.uint8:
        first = space.shape[0] in _CHANNELS and space.shape[0] < space.shape[2]
        return {"observation": (*space.shape[1:], space.shape[0]) if first else space.shape, "channels_first": first}
    if not space.is_np_flattenable:
        raise InputError(f"observations of the kind {type(space).__name__} have no fixed size, which a policy needs")
    return {"observation": (gym_spaces.flatdim(space),), "channels_first": False}


def _action(space: Any) -> dict[str, Any]:
    if isinstance(space, gym_spaces.Box):
        low, high = (
            [float(bound) if np.isfinite(bound) else None for bound in side.flat] for side in (space.low, space.high)
        )
        return {"choices": (), "offset": (), "low": low, "high": high, "action_shape": space.shape}
    if isinstance(space, gym_spaces.MultiBinary):
        space = gym_spaces.MultiDiscrete(np.full(space.shape, 2))
    if not isinstance(space, gym_spaces.Discrete | gym_spaces.MultiDiscrete):
        raise InputError(f"actions must be Discrete, MultiDiscrete, MultiBinary or Box, not {type(space).__name__}")
    sizes = np.ravel(space.n if isinstance(space, gym_spaces.Discrete) else space.nvec).tolist()
    return {
        "choices": sizes,
        "offset": np.ravel(space.start).tolist(),
        "low": (),
        "high": (),
        "action_shape": space.shape,
    }


def blank_observations(spaces: Spaces, *lead: int) -> np.ndarray:
    return np.zeros((*lead, *spaces.observation), np.uint8 if spaces.is_image else np.float32)


def encoder(spaces: Spaces, space: gymnasium.Space[Any]) -> Callable[[Any], Any]:
    """From one of the environment's observations to a row of the policy's."""
    if spaces.is_image:
        return (lambda image: np.moveaxis(image, 0, 2)) if spaces.channels_first else np.asarray
    return np.ravel if isinstance(space, gym_spaces.Box) else lambda observation: gym_spaces.flatten(space, observation)


def decoder(spaces: Spaces) -> Callable[[np.ndarray], np.ndarray]:
    """From the policy's actions [N, A] to the environment's, one for each row."""
    shape = (-1, *spaces.action_shape)
    if spaces.choices:
        offset = np.array(spaces.offset)
        return lambda actions: (actions + offset).reshape(shape)
    low, high = (np.array(side, np.float32) for side in (spaces.low, spaces.high))  # NaN where there is no bound
    return lambda actions: np.fmin(np.fmax(actions, low), high).reshape(shape)
