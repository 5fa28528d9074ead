"""The arguments that make an environment the task that it is, as text that two programs can compare."""

import argparse
import dataclasses
import hashlib
import inspect
import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from enum import Enum
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

TIME_LIMIT, FRAME_LIMIT = "max_episode_steps", "max_num_frames_per_episode"
# What only says how a task is shown, seeded, logged or run. Secrets must not reach a shared registry.
_NO_TASK = re.compile(
    r"(.*_)?(render\w*|device|verbose|debug|headless|gui|logger|log_?(dir|path|file|level)|host|port|url|address)"
    r"|(display|screen|video)(_\w+)?|default_camera_config|highlight|visual_options|max_geom"
    r"|(random_|env_|rng_)?seed|(num|n)_(envs|threads|workers)|(worker|env|run)_(id|index|rank)|lane"
    r"|autoreset_mode|vectorization_mode|vector_kwargs|wrappers"
    r"|(.*_)?(api_?key|password|secret|credentials?)|((auth|access|api|hf)_)?token"
)
# MuJoCo's are those of its renderer. In a grid world they are the map's.
_MUJOCO_RENDERER = {"width", "height", "camera_id", "camera_name"}
_PLAIN = (int, float, str, list, tuple, set, frozenset, dict, np.generic, np.ndarray)
_LONGEST_TEXT = 200
_LARGEST_FILE = 16 << 20


class Task(NamedTuple):
    arguments: dict[str, str]
    # The names of those that went into **kwargs, so that their defaults are unknown.
    extra_arguments: list[str]
    implementation: str


def task_arguments(given: Mapping[str, object]) -> dict[str, str]:
    """Keyword arguments as JSON, or a digest of that, without those that change no task or have no such form."""
    texts = {}
    for name, value in given.items():
        if not _NO_TASK.fullmatch(name):
            with suppress(TypeError, RecursionError):
                form = _as_json(value)
                # An unknown object is left out, but as a part it must not hide the rest.
                text = json.dumps(form, sort_keys=True, default=_kind if isinstance(form, dict | list) else None)
                texts[name] = text if len(text) <= _LONGEST_TEXT else json.dumps(_short_sha256(text.encode()))
    return texts


def task_of(env: Any) -> Task:
    """Of an environment without its wrappers. Its defaults count, so it is the same whether they are given or not."""
    kinds = {kind.__name__ for kind in type(env).__mro__}
    spec = getattr(env, "spec", None)
    if kinds & {"AtariEnv", "AtariVectorEnv"}:
        return Task(task_arguments(_atari_arguments(env, spec.kwargs if spec else {})), [], "")
    defaults = dict(_defaults(type(env)))
    entry = spec and (spec.vector_entry_point if hasattr(env, "num_envs") else spec.entry_point)
    # Otherwise a function made it, or its user did, and nothing has noted what the class was given.
    noted = entry is type(env) or str(entry).endswith(f":{type(env).__name__}")
    values = (defaults if noted else _kept_arguments(env, defaults)) | (spec.kwargs if spec else {})
    if not noted and inspect.isfunction(function := _loaded(entry)):
        values = _given_defaults(_parameters(function)) | values
    values = {name: _file_or_value(value) for name, value in values.items() if value is not inspect.Parameter.empty}
    if "MujocoEnv" in kinds:
        values = {name: value for name, value in values.items() if name not in _MUJOCO_RENDERER}
    if "FrozenLakeEnv" in kinds:
        # A map may be named, spelt out or drawn at random, and a name counts only where it is not spelt out.
        named = {"map_name": values["map_name"]} if values.get("map_name") and values.get("desc") is None else {}
        values = {name: value for name, value in values.items() if name != "map_name"} | named
        values["desc"] = [row.tobytes().decode() for row in env.desc]
    arguments = task_arguments(values)
    extra = sorted(arguments.keys() - defaults.keys()) if noted else []
    return Task(arguments, extra, _implementation(type(env)) if noted else "")


def wrapper_arguments(wrapper: Any) -> dict[str, str]:
    """Those that it shows, each named as CLASS.ARGUMENT."""
    kept = task_arguments(_kept_arguments(wrapper, dict(_defaults(type(wrapper)))))
    return {f"{type(wrapper).__name__}.{name}": text for name, text in kept.items()}


def _atari_arguments(env: Any, given: Mapping[str, Any]) -> dict[str, object]:
    """The emulator's other arguments show in the spaces and the preprocessing."""
    if hasattr(env, "num_envs"):  # ALE's vector environment plays only the first mode, and does not show its limit.
        limit = {FRAME_LIMIT: given.get(FRAME_LIMIT, 108_000)} if given else {}
        return {"mode": None, "difficulty": None, **limit}
    # ALE's default is the first of each.
    mode = None if env._game_mode == env.ale.getAvailableModes()[0] else env._game_mode
    frames = env.ale.getInt(FRAME_LIMIT) or None
    return {"mode": mode, "difficulty": env._game_difficulty or None, FRAME_LIMIT: frames}


def _defaults(kind: type) -> Iterator[tuple[str, object]]:
    """A class's parameters and, if it takes **kwargs, those of the class that it passes them on to."""
    for index, base in enumerate(kind.__mro__[:-1]):
        if "__init__" in vars(base):
            parameters = _parameters(vars(base)["__init__"])[1:]
            if any(each.kind is each.VAR_KEYWORD for each in parameters):
                yield from _defaults(kind.__mro__[index + 1])
            yield from _given_defaults(parameters).items()
            return


def _parameters(function: Any) -> list[inspect.Parameter]:
    return list(inspect.signature(function).parameters.values())


def _given_defaults(parameters: list[inspect.Parameter]) -> dict[str, object]:
    return {each.name: each.default for each in parameters if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)}


def _kept_arguments(env: Any, defaults: Mapping[str, object]) -> dict[str, object]:
    """Those that an object shows, as EzPickle's copy or as plain values under their own names."""
    if hasattr(env, "_ezpickle_args"):
        own = _given_defaults(_parameters(type(env).__init__)[1:])
        return dict(zip(own, env._ezpickle_args, strict=False), **env._ezpickle_kwargs)
    # A default of None stands for a value that the class works out, which its attribute then holds.
    names = [name for name, default in defaults.items() if default is not None]
    kept = {name: vars(env).get(name, vars(env).get(f"_{name}")) for name in names}
    return {name: value for name, value in kept.items() if isinstance(value, _PLAIN)}


def _loaded(entry: object) -> object:
    from gymnasium.envs.registration import load_env_creator

    return load_env_creator(entry) if isinstance(entry, str) else entry


def _file_or_value(value: object) -> object:
    """A file counts by its content, as its path differs between machines and stays the same when it is edited."""
    if isinstance(value, str | os.PathLike) and os.path.isfile(value) and os.path.getsize(value) <= _LARGEST_FILE:
        with open(value, "rb") as file:
            return f"a file, {_short_sha256(file.read())}"
    return value


def _implementation(kind: type) -> str:
    """With a digest of its source, since unrelated classes share names such as GridWorld."""
    try:
        source = inspect.getsource(kind)
    except (OSError, TypeError):  # as in a notebook
        source = kind.__module__
    return f"{kind.__name__} {_short_sha256(source.encode())}"


def _as_json(value: object) -> object:
    """One form for each value, so that 10 equals 10.0 and a tuple its list. Raises TypeError if it has none."""
    if isinstance(value, Enum):
        return value.name
    if inspect.isroutine(value) or isinstance(value, type):
        return value.__name__
    if hasattr(value, "tolist"):
        return _as_json(value.tolist())
    if isinstance(value, set | frozenset):
        return sorted(map(_as_json, value), key=repr)
    if dataclasses.is_dataclass(value) or isinstance(value, SimpleNamespace | argparse.Namespace):
        return _as_json(vars(value))
    if isinstance(value, Mapping):
        return {str(key): _as_json(part) for key, part in value.items() if not _NO_TASK.fullmatch(str(key))}
    if isinstance(value, list | tuple):
        return [_as_json(part) for part in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _kind(value: object) -> str:
    return type(value).__name__


def _short_sha256(data: bytes) -> str:
    return f"sha256:{hashlib.sha256(data).hexdigest()[:16]}"
