"""Loads a function or a class that a user names on the command line."""

import importlib
import importlib.util
import inspect
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from types import ModuleType
from typing import Any

from zpdrl.errors import InvalidArgumentError, NotFoundError, did_you_mean


def load_callable(reference: str, role: str) -> Callable[..., Any]:
    """What `file.py:name` or `module:name` names. `role` is for messages."""
    return _load(reference, role)[1]


def code_digest(reference: str, role: str) -> str:
    """A digest of a callable's name, of the file that `reference` names and of the one that defines it."""
    module, found = _load(reference, role)
    files = [getattr(module, "__file__", None)]
    with suppress(TypeError, OSError):  # it is not written in Python
        files.append(inspect.getsourcefile(inspect.unwrap(found)))
    contents = [Path(file).read_bytes() for file in files if file and Path(file).is_file()]
    return sha256(b"\0".join([reference.rpartition(":")[2].encode(), *contents])).hexdigest()


def look_in_working_folder() -> None:
    """Lets a module that a user names be a file there, as `python` does and an installed command does not."""
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())


def _load(reference: str, role: str) -> tuple[ModuleType, Callable[..., Any]]:
    source, _, name = reference.rpartition(":")
    if not source or not name.isidentifier():
        raise InvalidArgumentError(f"The {role} is {reference!r}. Name it as FILE.py:FUNCTION or MODULE:FUNCTION.")
    if source.endswith(".py") and not Path(source).is_file():
        raise NotFoundError(f"The {role} {reference!r} needs the file {Path(source).absolute()}, which does not exist.")
    try:
        look_in_working_folder()
        module = _import_file(Path(source).resolve()) if source.endswith(".py") else importlib.import_module(source)
    except Exception as error:
        raise InvalidArgumentError(f"Can't load the {role} {reference!r}: {type(error).__name__}: {error}") from error
    callables: dict[str, Callable[..., Any]] = {key: value for key, value in vars(module).items() if callable(value)}
    if name not in callables:
        raise NotFoundError(f"{source} has no function {name!r}.{did_you_mean(name, callables)}")
    return module, callables[name]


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
