"""The learner behind `zpdrl train`: a client of the registry like any other. `loop.py` is the place to start reading.

The names here load on demand, so that `settings` and `runs` can be used without torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from zpdrl.learner.algorithms.base import Algorithm
    from zpdrl.learner.policies.files import load_policy
    from zpdrl.learner.policies.policy import Policy

__all__ = ["Algorithm", "Policy", "load_policy"]
_HOMES = {"Algorithm": "algorithms.base", "Policy": "policies.policy", "load_policy": "policies.files"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
