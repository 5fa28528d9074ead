"""Settles an imported teacher's environment, from what its files say and what the caller adds."""

import re
import warnings
from collections.abc import Mapping, Sequence
from contextlib import closing
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from zpdrl.adapters.data.source import Contents, Origin
from zpdrl.adapters.data.time_limits import TimeLimit
from zpdrl.adapters.making import make_environment
from zpdrl.client.environments.arguments import FRAME_LIMIT, TIME_LIMIT
from zpdrl.client.environments.description import describe
from zpdrl.errors import FailedPreconditionError, InvalidArgumentError
from zpdrl.experience.schema.agreement import require_agreement, space_differences, task_differences
from zpdrl.experience.schema.layout import Layout
from zpdrl.experience.schema.rewards import NONE, has_rewards
from zpdrl.v1.experience_pb2 import Environment, Field

_GAMES_OWN = {"reward": "raw", "life_terminal": "false"}
_NO_BOUND = 2.0**62
# A lesson compares these as text, so each value has one spelling. The second entry is an example.
_PREPROCESSING = {
    "reward": (r".+", "clipped"),
    "observation": (r".+", "scaled"),
    "life_terminal": (r"true|false", "true"),
    "frame_skip": (r"[1-9]\d*", "4"),
    "sticky_actions": (r"0|0\.\d*[1-9]", "0.25"),
    "stack_padding": (r"zero|reset|custom", "zero"),
}


@dataclass(frozen=True)
class NamedEnvironment:
    """The environment that the caller names."""

    origin: Origin
    # An id stands for the game with its default arguments. It does not say which wrappers or limit the data had.
    is_bare: bool
    is_atari: bool


def name_environment(env: Any) -> NamedEnvironment:
    """Describes a Gymnasium environment, or the one that an id makes."""
    if not isinstance(env, str):
        return _describe(env, is_bare=False)
    with closing(make_environment(env)) as made:
        # A function of the user's gives the environment with its wrappers, as they have it in Python.
        return _describe(made, is_bare=".py:" not in env)


def _describe(env: Any, is_bare: bool) -> NamedEnvironment:
    # A file has no game's score to lose, so an environment without episode statistics will do.
    environment = describe(env, {"score": "learning"}).layout.environment
    del environment.preprocessing["score"]
    prefix = "single_" if hasattr(env, "single_observation_space") else ""
    names = {"obs": f"{prefix}observation_space", "action": f"{prefix}action_space"}
    spaces = {role: getattr(env, name) for role, name in names.items()} if hasattr(env, names["obs"]) else {}
    is_atari = "ale_py" in str(getattr(getattr(env, "spec", None), "entry_point", ""))
    return NamedEnvironment(Origin(environment, spaces), is_bare, is_atari)


def time_limit_of(found: Origin, named: NamedEnvironment | None, declared: int | None) -> TimeLimit:
    if declared is not None:
        return TimeLimit(declared, is_certain=True, has_env=True)
    # A file that states its limit has its own flags and boundaries. Its demonstrators were not always held to it.
    if not named or TIME_LIMIT in found.environment.arguments:
        return TimeLimit(None, is_certain=False, has_env=False)
    # With no limit it may still end episodes itself, as Atari does.
    text = named.origin.environment.arguments.get(TIME_LIMIT, "")
    return TimeLimit(int(text) if text.isdigit() else None, text.isdigit() and not named.is_bare, has_env=True)


def may_limit_itself(found: Origin, named: NamedEnvironment | None) -> bool:
    """Whether it has no TimeLimit, as Atari and MiniGrid. No student would then name the limit that its data shows."""
    limits = [each.environment.arguments.get(TIME_LIMIT) for each in (found, *([named.origin] if named else []))]
    return next(filter(None, limits), "") == "null"


def with_missing_rewards(declared: Mapping[str, object], contents: Contents) -> Mapping[str, object]:
    """Adds that the data has no rewards. If they may only be misnamed, the caller has to say so."""
    if contents.pay == "rewards" or ("reward" in declared and _spelt("reward", declared["reward"]) == NONE):
        return declared
    if contents.unread or "reward" in declared:
        others = f", and {', '.join(contents.unread[:20])} would not be read" if contents.unread else ""
        raise InvalidArgumentError(
            f"it has no 'rewards'{others}. If it has rewards, give them that name. If it has none, say so with the "
            "preprocessing reward=none."
        )
    warnings.warn(
        "The data has no rewards, so students only imitate it. If that is meant, give the preprocessing reward=none.",
        stacklevel=3,
    )
    return {**declared, "reward": NONE}


def settle(
    found: Origin, named: NamedEnvironment | None, declared: Mapping[str, object], has_returns: bool = False
) -> Environment:
    """What the data and the named environment say, which must agree. `declared` overrules both."""
    spelt = {key: _spelt(key, value) for key, value in declared.items()}
    environment = Environment(preprocessing=_GAMES_OWN)
    environment.MergeFrom(_merged(found, named, spelt) if named else found.environment)
    known = environment.preprocessing
    known.update(spelt)
    if known.get("observation") == "NormalizeObservation":
        raise FailedPreconditionError(
            "NormalizeObservation scaled the dataset's observations by running statistics, so they agree with no "
            "student's. Collect them below it. If its statistics were frozen, give the preprocessing observation=NAME."
        )
    if "score" not in known and not has_rewards(known):
        known["score"] = "game" if has_returns else NONE
    elif "score" not in known:
        known["score"] = "game" if _GAMES_OWN.items() <= dict(known).items() else "learning"
    environment.lanes = 1
    return environment


def _merged(found: Origin, named: NamedEnvironment, spelt: Mapping[str, str]) -> Environment:
    own, given = deepcopy(found.environment), deepcopy(named.origin.environment)
    if any(each.name == "game" for each in task_differences(own, given)):
        raise FailedPreconditionError(f"The dataset is of {own.id}, not {given.id}. Name that one, or none.")
    if named.is_bare:
        given.ClearField("preprocessing")
        if TIME_LIMIT in own.arguments:  # It lists its arguments. The same id's defaults hold for the others.
            given.ClearField("extra_arguments")
            given.ClearField("implementation")
            if own.id != given.id:
                given.ClearField("arguments")
        else:
            for name in (TIME_LIMIT, FRAME_LIMIT):
                given.arguments.pop(name, None)
        given.arguments.update(own.arguments)
        if named.is_atari and any(len(field.shape) > 1 for field in own.observation):
            del given.observation[:]  # Frames are seldom the emulator's own screen.
            given.observation.extend(own.observation)
    own.preprocessing.update(spelt)
    given.preprocessing.update(spelt)
    differences = task_differences(own, given)
    if found.spaces:
        differences += space_differences(_comparable(own, given), given)
    if differences:
        lines = "".join(f"\n  {name}: {there} in the dataset, {here} in that" for name, there, here in differences)
        raise FailedPreconditionError(
            f"The dataset was not made in the environment that you name ({given.id or 'no id'}). Name none, or "
            f"one with the same arguments (--env-arg) and wrappers (--env FILE.py:FUNCTION).{lines}"
        )
    given.arguments.update(own.arguments)
    given.preprocessing.update(own.preprocessing)
    return given


def _comparable(own: Environment, given: Environment) -> Environment:
    """The dataset's spaces, but for what may differ: dtypes, bounds that it lacks, and keys that are left out."""

    def fields(ours: Sequence[Field], theirs: Sequence[Field]) -> list[Field]:
        dtypes = {tuple(field.path): field.dtype for field in theirs}
        kept = [deepcopy(field) for field in ours if tuple(field.path) in dtypes]
        for field in kept:
            field.dtype = dtypes[tuple(field.path)]
            if all(abs(bound) >= _NO_BOUND for bound in (*field.low, *field.high)):
                field.ClearField("low")
        return kept or list(ours)

    return Environment(observation=fields(own.observation, given.observation), action=fields(own.action, given.action))


def _spelt(key: str, value: object) -> str:
    if key not in _PREPROCESSING:
        raise InvalidArgumentError(f"There is no preprocessing {key!r}. Use {', '.join(_PREPROCESSING)}.")
    text, (pattern, example) = str(value).lower().removesuffix(".0"), _PREPROCESSING[key]
    if not re.fullmatch(pattern, text):
        raise InvalidArgumentError(f"The preprocessing {key} is {value!r}. Write it as in {key}={example}.")
    return text


def confirm(exported: Environment, named: NamedEnvironment | None, declared: Mapping[str, object]) -> Environment:
    """An export knows its environment, so the caller's word must agree with it."""
    require_agreement(exported, "the export", settle(Origin(exported, {}), named, declared))
    return exported


def require_path_names(layout: Layout, format_name: str) -> None:
    """Refuses Dict keys that cannot be part of an array's name in a file."""
    for leaf in (*layout.obs, *layout.action):
        if any(key in ("", ".") or "/" in key or "\0" in key for key in leaf.path):
            raise FailedPreconditionError(
                f"{format_name} cannot hold {leaf.label}, because it names arrays by their keys joined with '/'. "
                "Record with other keys."
            )
