"""Selection strategies by name, including a user's own function. That code runs here, never in the registry."""

import importlib
import runpy
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from zpdrl.errors import InvalidArgumentError, NotFoundError, did_you_mean
from zpdrl.teaching import select


def load_strategy(text: str) -> str | Callable[[Sequence[float], float], Any]:
    """A built-in strategy's name, checked, or the function that `file.py:function` or `module:function` names."""
    source, _, name = text.rpartition(":")
    if source in ("", "ahead") or not name.isidentifier():
        select([0.0], 0.0, text)
        return text
    if source.endswith(".py") and not Path(source).is_file():
        raise NotFoundError(f"The strategy {text!r} needs the file {Path(source).absolute()}, which does not exist.")
    try:
        names = runpy.run_path(source) if source.endswith(".py") else vars(importlib.import_module(source))
    except Exception as error:
        raise InvalidArgumentError(f"Can't load the strategy {text!r}: {type(error).__name__}: {error}") from error
    functions: dict[str, Callable[..., Any]] = {key: value for key, value in names.items() if callable(value)}
    if name not in functions:
        raise NotFoundError(f"{source} has no function {name!r}.{did_you_mean(name, functions)}")
    return functions[name]
