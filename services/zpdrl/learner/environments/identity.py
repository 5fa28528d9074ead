"""What an environment's name stands for."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cache
from typing import Any

import gymnasium as gym
import numpy as np
from ale_py import roms

from zpdrl.adapters.making import make_environment
from zpdrl.client.environments.arguments import TIME_LIMIT
from zpdrl.client.environments.description import survey
from zpdrl.errors import InvalidArgumentError
from zpdrl.learner.environments.observations import Family as Family
from zpdrl.learner.environments.observations import NetworkView, family_of

_ATARI_NAME = re.compile(r"(?:ale_py:)?(?:ale/)?(\w+?)(?:noframeskip|deterministic)?(?:-v([045]))?")
_ATARI_FRAMES = gym.spaces.Box(0, 255, (4, 84, 84), np.uint8)


@dataclass(frozen=True)
class Identity:
    id: str
    family: Family
    # As the environment has them. Those of an Atari game stand for any game's.
    observation_space: gym.Space[Any]
    action_space: gym.Space[Any]
    # The most steps in an episode, or 0 if the environment does not say.
    time_limit: int = 0
    sticky_actions: float = 0.0


def identify(name: str, arguments: Mapping[str, Any] | None = None, wrappers: Sequence[str] = ()) -> Identity:
    """The environment that `name` means. One that can't be made is refused."""
    if atari := _atari(name):
        if wrappers:
            raise InvalidArgumentError(
                "An Atari game runs in ALE's vector environment, which takes no wrapper. Use its settings, or name a "
                "function that makes the game with your wrappers, as FILE.py:FUNCTION."
            )
        return atari
    files = [text.partition(".py:")[0] + ".py" for text in (name, *wrappers) if ".py:" in text]
    versions = tuple((os.path.abspath(file), os.path.getmtime(file)) for file in files if os.path.isfile(file))
    return _made(name, json.dumps(arguments or {}), tuple(wrappers), versions)


def usual_name(name: str) -> str:
    """The one spelling of an environment that has several."""
    atari = _atari(name)
    return atari.id if atari else name


@cache
def _made(name: str, arguments: str, wrappers: tuple[str, ...], _versions: object) -> Identity:
    """Once for each version of its files, since an environment may take long to make."""
    with closing(make_environment(name, json.loads(arguments), wrappers)) as env:
        limit = json.loads(survey(env).task.arguments[TIME_LIMIT]) or 0
        family = family_of(NetworkView(env.observation_space).space)
        return Identity(name, family, env.observation_space, env.action_space, limit)


@cache
def _atari(name: str) -> Identity | None:
    """Pong, pong, ALE/Pong-v5 and PongNoFrameskip-v4 are one game. Only v4 has no sticky actions."""
    match = _ATARI_NAME.fullmatch(name.lower())
    if not match or not gym.registry.get(name, gym.spec("ALE/Pong-v5")).kwargs.get("game"):
        return None
    for rom in roms.get_all_rom_ids():
        env_id = f"ALE/{rom.title().replace('_', '')}-v5"
        if rom.replace("_", "") == match[1].replace("_", "") and env_id in gym.registry:
            sticky_actions = 0.0 if match[2] == "4" else 0.25
            return Identity(env_id, "atari", _ATARI_FRAMES, gym.spaces.Discrete(18), sticky_actions=sticky_actions)
    return None
