"""Selection strategies by name, including a user's own function. That code runs here, never in the registry."""

from collections.abc import Callable, Sequence
from typing import Any

from zpdrl.adapters.user_code import code_digest, load_callable
from zpdrl.teaching import select


def load_strategy(text: str) -> str | Callable[[Sequence[float], float], Any]:
    """A built-in strategy's name, checked, or the function that `file.py:function` or `module:function` names."""
    if _is_code(text):
        return load_callable(text, "strategy")
    select([0.0], 0.0, text)
    return text


def strategy_digest(text: str) -> str | None:
    """None for a built-in one."""
    return code_digest(text, "strategy") if _is_code(text) else None


def _is_code(text: str) -> bool:
    source, _, name = text.rpartition(":")
    return source not in ("", "ahead") and name.isidentifier()
