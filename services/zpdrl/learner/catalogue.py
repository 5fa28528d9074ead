"""What an environment's name stands for, and which kind of network its observations need."""

import re
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

import gymnasium as gym
from ale_py import roms
from gymnasium import spaces

from zpdrl.adapters.making import make_environment
from zpdrl.client.arguments import TIME_LIMIT
from zpdrl.client.environments import survey
from zpdrl.client.spaces import Flattening, parts_of
from zpdrl.errors import InvalidArgumentError
from zpdrl.learner.actions import NumberedActions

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
        NumberedActions(env.action_space)
        space, limited = env.observation_space, survey(env).task.arguments[TIME_LIMIT] != "null"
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
    """One copy of an environment other than Atari, whose observations are one array or a dict of arrays."""
    env = make_environment(name, {"max_episode_steps": max_episode_steps or None})
    space = env.observation_space
    parts = dict(parts_of(space))
    if not all(isinstance(part, _STORABLE) for part in parts.values()):
        if not space.is_np_flattenable:
            raise InvalidArgumentError(f"{name} has the observations {space}. Wrap it so that they have a fixed size.")
        return gym.wrappers.FlattenObservation(env)
    if not parts:
        raise InvalidArgumentError(f"The observations of {name} are only text. Turn them into numbers with a wrapper.")
    if isinstance(space, _STORABLE):
        return env
    if isinstance(space, spaces.Dict) and all(len(path) == 1 for path in parts):
        return env if len(parts) == len(space) else gym.wrappers.FilterObservation(env, [key for (key,) in parts])
    flattening = Flattening("obs", space)
    return gym.wrappers.TransformObservation(env, flattening.flatten, flattening.flat_space)
