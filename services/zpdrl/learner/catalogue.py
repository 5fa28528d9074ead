"""What an environment's name stands for, and which kind of network its observations need."""

import re
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

import gymnasium as gym
from ale_py import roms
from gymnasium import spaces

from zpdrl.errors import FailedPreconditionError, InvalidArgumentError, NotFoundError

Family = Literal["vector", "grid", "pixels", "atari"]

_ATARI_NAME = re.compile(r"(?:ale_py:)?(?:ale/)?(\w+?)(?:noframeskip|deterministic)?(?:-v([045]))?")
_SMALLEST_PIXELS = 36  # below this, the Nature network's convolutions leave nothing
_SMALLEST_GRID = 3
_STORABLE = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


@dataclass(frozen=True)
class Identity:
    id: str
    family: Family
    sticky_actions: float = 0.0
    has_time_limit: bool = False


@cache
def identify(name: str) -> Identity:
    """The environment that `name` means. One that is unknown, or has no discrete actions, is refused."""
    if atari := _atari(name):
        return atari
    with make_single(name) as env:
        if not isinstance(env.action_space, spaces.Discrete):
            raise InvalidArgumentError(
                f"{name} has the actions {env.action_space}, and Q-learning needs a Discrete space. "
                "To record or teach another kind of agent, use the SDK."
            )
        space, limited = env.observation_space, bool(env.spec and env.spec.max_episode_steps)
    families = {family_of(part) for part in (space.values() if isinstance(space, spaces.Dict) else [space])}
    family: Family = "pixels" if "pixels" in families else "grid" if "grid" in families else "vector"
    return Identity(name, family, has_time_limit=limited)


def _atari(name: str) -> Identity | None:
    """Pong, pong, ALE/Pong-v5 and PongNoFrameskip-v4 are one game. Only v4 has no sticky actions."""
    match = _ATARI_NAME.fullmatch(name.lower())
    if not match or not gym.registry.get(name, gym.spec("ALE/Pong-v5")).kwargs.get("game"):
        return None
    for rom in roms.get_all_rom_ids():
        env_id = f"ALE/{rom.title().replace('_', '')}-v5"
        if rom.replace("_", "") == match[1].replace("_", "") and env_id in gym.registry:
            return Identity(env_id, "atari", 0.0 if match[2] == "4" else 0.25)
    return None


def height_axis(shape: tuple[int, ...]) -> int:
    """Height and width are the neighbouring axes with the largest area; all the others are channels."""
    return max(range(len(shape) - 1), key=lambda axis: shape[axis] * shape[axis + 1])


def family_of(space: gym.Space[Any]) -> Family:
    """Whether one part of an observation is a picture, a small grid of channels, or just numbers."""
    if not isinstance(space, spaces.Box) or not 2 <= len(space.shape) <= 4:
        return "vector"
    side = min(space.shape[height_axis(space.shape) :][:2])
    if side >= _SMALLEST_PIXELS:
        return "pixels"
    return "grid" if len(space.shape) == 3 and side >= _SMALLEST_GRID else "vector"


def make_single(name: str, max_episode_steps: int = 0) -> gym.Env[Any, Any]:
    """One copy of an environment other than Atari, with observations that a recording can hold."""
    if name.startswith("MinAtar/"):
        _register_minatar()
    try:
        env = gym.make(name, max_episode_steps=max_episode_steps or None, disable_env_checker=True)
    except gym.error.DependencyNotInstalled as error:
        raise FailedPreconditionError(f"{name} needs another package: {error}") from error
    except (gym.error.Error, ModuleNotFoundError, ValueError) as error:
        hint = " MinAtar's games are named like MinAtar/Breakout-v1." if "minatar" in name.lower() else ""
        raise NotFoundError(f"Can't make the environment {name!r}: {error}{hint}") from error
    space = env.observation_space
    if all(isinstance(part, _STORABLE) for part in (space.values() if isinstance(space, spaces.Dict) else [space])):
        return env
    if not space.is_np_flattenable:
        raise InvalidArgumentError(f"{name} has the observations {space}. Wrap it so that they have a fixed size.")
    return gym.wrappers.FlattenObservation(env)


@cache
def _register_minatar() -> None:
    try:
        from minatar.gym import register_envs
    except ModuleNotFoundError as error:
        raise FailedPreconditionError("MinAtar is not installed. Run: pip install minatar") from error
    if "MinAtar/Breakout-v1" not in gym.registry:
        register_envs()
