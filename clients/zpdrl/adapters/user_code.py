"""Loads a function or a class that a user names on the command line."""

import importlib
import importlib.util
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from zpdrl.errors import InvalidArgumentError, NotFoundError, did_you_mean


def load_callable(reference: str, role: str) -> Callable[..., Any]:
    """What `file.py:name` or `module:name` names. `role` is for messages."""
    source, _, name = reference.rpartition(":")
    if not source or not name.isidentifier():
        raise InvalidArgumentError(f"The {role} is {reference!r}. Name it as FILE.py:FUNCTION or MODULE:FUNCTION.")
    if source.endswith(".py") and not Path(source).is_file():
        raise NotFoundError(f"The {role} {reference!r} needs the file {Path(source).absolute()}, which does not exist.")
    try:
        module = _import_file(Path(source).resolve()) if source.endswith(".py") else importlib.import_module(source)
    except Exception as error:
        raise InvalidArgumentError(f"Can't load the {role} {reference!r}: {type(error).__name__}: {error}") from error
    callables: dict[str, Callable[..., Any]] = {key: value for key, value in vars(module).items() if callable(value)}
    if name not in callables:
        raise NotFoundError(f"{source} has no function {name!r}.{did_you_mean(name, callables)}")
    return callables[name]


def _import_file(path: Path) -> ModuleType:
    """Once for each version of the file. As with a script, it can import the files beside it."""
    name = f"zpdrl_user_{path.stem}_{abs(hash((path, path.read_bytes())))}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        try:
            # Not through the loader, whose cached bytecode misses an edit within the same second.
            exec(compile(path.read_bytes(), path, "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
