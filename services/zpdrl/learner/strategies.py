"""Selection strategies by name, including a user's own function. That code runs here, never in the registry."""

import importlib
import inspect
import runpy
from collections.abc import Callable, Sequence
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

from zpdrl.errors import InvalidArgumentError, NotFoundError, did_you_mean
from zpdrl.teaching import select


def load_strategy(text: str) -> str | Callable[[Sequence[float], float], Any]:
    """A built-in strategy's name, checked, or the function that `file.py:function` or `module:function` names."""
    return _load(text)[0]


def strategy_digest(text: str) -> str | None:
    """A digest of a function's name, of the file that `text` names and of the one that defines it. None if built in."""
    function, named = _load(text)
    if isinstance(function, str):
        return None
    files = [named]
    with suppress(TypeError, OSError):  # it is not written in Python
        files.append(inspect.getsourcefile(inspect.unwrap(function)))
    contents = [Path(file).read_bytes() for file in files if file and Path(file).is_file()]
    return sha256(b"\0".join([text.rpartition(":")[2].encode(), *contents])).hexdigest()


def _load(text: str) -> tuple[str | Callable[..., Any], str | None]:
    """The strategy, and the file of the script or module that has it."""
    source, _, name = text.rpartition(":")
    if source in ("", "ahead") or not name.isidentifier():
        select([0.0], 0.0, text)
        return text, None
    if source.endswith(".py") and not Path(source).is_file():
        raise NotFoundError(f"The strategy {text!r} needs the file {Path(source).absolute()}, which does not exist.")
    try:
        names = runpy.run_path(source) if source.endswith(".py") else vars(importlib.import_module(source))
    except Exception as error:
        raise InvalidArgumentError(f"Can't load the strategy {text!r}: {type(error).__name__}: {error}") from error
    functions: dict[str, Callable[..., Any]] = {key: value for key, value in names.items() if callable(value)}
    if name not in functions:
        raise NotFoundError(f"{source} has no function {name!r}.{did_you_mean(name, functions)}")
    return functions[name], names.get("__file__")
