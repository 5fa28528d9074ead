"""Selection strategies by name, including a user's own function. That code runs here, never in the registry."""

import inspect
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

from zpdrl.adapters.user_code import load_callable
from zpdrl.teaching import select


def load_strategy(text: str) -> str | Callable[[Sequence[float], float], Any]:
    """A built-in strategy's name, checked, or the function that `file.py:function` or `module:function` names."""
    source, _, name = text.rpartition(":")
    if source in ("", "ahead") or not name.isidentifier():
        select([0.0], 0.0, text)
        return text
    return load_callable(text, "strategy")


def strategy_digest(text: str) -> str | None:
    """A digest of a function's name, of the file that `text` names and of the one that defines it. None if built in."""
    if isinstance(function := load_strategy(text), str):
        return None
    source, _, name = text.rpartition(":")
    files = [source if source.endswith(".py") else getattr(sys.modules[source], "__file__", None)]
    with suppress(TypeError, OSError):  # it is not a function written in Python
        files.append(inspect.getsourcefile(inspect.unwrap(function)))
    contents = [Path(file).read_bytes() for file in files if file and Path(file).is_file()]
    return sha256(b"\0".join([name.encode(), *contents])).hexdigest()
