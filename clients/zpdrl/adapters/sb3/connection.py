"""The `registry` argument of the adapters."""

import os
from contextlib import ExitStack

from zpdrl.client import Registry, connect

# An open connection, or what `connect` takes.
RegistryArgument = Registry | str | os.PathLike[str] | None


def borrow_or_connect(registry: RegistryArgument, cleanup: ExitStack) -> Registry:
    """A connection that `cleanup` closes, unless it is the caller's own."""
    return registry if isinstance(registry, Registry) else cleanup.enter_context(connect(registry))
