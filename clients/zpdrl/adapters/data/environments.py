"""Settles an imported teacher's environment, from what its files say and what the caller adds."""

import re
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import gymnasium as gym

from zpdrl.client.environments import describe
from zpdrl.errors import FailedPreconditionError, InvalidArgumentError, NotFoundError
from zpdrl.experience.agreement import require_agreement
from zpdrl.experience.layout import Layout
from zpdrl.v1.experience_pb2 import Environment

_GAMES_OWN = {"reward": "raw", "life_terminal": "false"}
# A lesson compares these as text, so each value has one spelling. The second entry is an example.
_PREPROCESSING = {
    "reward": (r".+", "clipped"),
    "life_terminal": (r"true|false", "true"),
    "frame_skip": (r"[1-9]\d*", "4"),
    "sticky_actions": (r"0|0\.\d*[1-9]", "0.25"),
}


@dataclass(frozen=True)
class NamedEnvironment:
    """The environment that the caller names."""

    environment: Environment
    time_limit: int | None
    # An id stands for the bare game, so it says nothing of the wrappers that the data went through.
    is_bare: bool
    is_atari: bool


def name_environment(env: Any) -> NamedEnvironment:
    """Describes a Gymnasium environment, or the one that an id makes."""
    if not isinstance(env, str):
        return _describe(env, is_bare=False)
    if env not in gym.registry:
        _register_optional_games()
    try:
        made = gym.make(env, disable_env_checker=True)
    except (gym.error.Error, ImportError, ValueError) as error:
        raise NotFoundError(f"Can't make the environment {env!r}: {error}") from None
    with closing(made):
        return _describe(made, is_bare=True)


def _register_optional_games() -> None:
    if find_spec("ale_py"):
        ale = import_module("ale_py")
        ale.ALEInterface.setLoggerMode(ale.LoggerMode.Error)
    if find_spec("minatar") and "MinAtar/Breakout-v1" not in gym.registry:
        import_module("minatar.gym").register_envs()


def _describe(env: Any, is_bare: bool) -> NamedEnvironment:
    # A file has no game's score to lose, so an environment without episode statistics will do.
    environment = describe(env, {"score": "learning"}).layout.environment
    del environment.preprocessing["score"]
    spec = getattr(env, "spec", None)
    is_atari = "ale_py" in str(getattr(spec, "entry_point", ""))
    return NamedEnvironment(environment, getattr(spec, "max_episode_steps", None), is_bare, is_atari)


def settle(found: Environment, named: NamedEnvironment | None, declared: Mapping[str, object]) -> Environment:
    """Spaces are the named environment's. Preprocessing is as declared, else as found, else that environment's."""
    known, game = dict(_GAMES_OWN), found
    if named:
        game = named.environment
        if found.game and game.game and found.game != game.game:
            raise FailedPreconditionError(f"The dataset is of {found.id}, not {game.id}. Name that one, or none.")
        if not named.is_bare:
            known |= game.preprocessing
    observation = game.observation
    if named and named.is_bare and named.is_atari and any(len(field.shape) > 1 for field in found.observation):
        observation = found.observation  # Frames are seldom the emulator's own screen.
    known |= dict(found.preprocessing) | {key: _spelt(key, value) for key, value in declared.items()}
    known.setdefault("score", "game" if _GAMES_OWN.items() <= known.items() else "learning")
    return Environment(
        id=game.id, game=game.game, observation=observation, action=game.action, preprocessing=known, lanes=1
    )


def _spelt(key: str, value: object) -> str:
    if key not in _PREPROCESSING:
        raise InvalidArgumentError(f"There is no preprocessing {key!r}. Use {', '.join(_PREPROCESSING)}.")
    text, (pattern, example) = str(value).lower().removesuffix(".0"), _PREPROCESSING[key]
    if not re.fullmatch(pattern, text):
        raise InvalidArgumentError(f"The preprocessing {key} is {value!r}. Write it as in {key}={example}.")
    return text


def confirm(exported: Environment, named: NamedEnvironment | None, declared: Mapping[str, object]) -> Environment:
    """An export knows its environment, so the caller's word must agree with it."""
    require_agreement(exported, "the export", settle(exported, named, declared))
    return exported


def require_path_names(layout: Layout, format_name: str) -> None:
    """Refuses Dict keys that cannot be part of an array's name in a file."""
    for leaf in (*layout.obs, *layout.action):
        if any(key in ("", ".") or "/" in key or "\0" in key for key in leaf.path):
            raise FailedPreconditionError(
                f"{format_name} cannot hold {leaf.label}, because it names arrays by their keys joined with '/'. "
                "Record with other keys."
            )
