"""The `registry` argument of the adapters."""

import os
import weakref
from collections.abc import Callable

from zpdrl.client import Registry, connect

# An open connection, or what `connect` takes.
RegistryArgument = Registry | str | os.PathLike[str] | None


def borrow_or_connect(registry: RegistryArgument, owner: object) -> tuple[Registry, Callable[[], object]]:
    """A connection, and a function that lets it go. Scripts close nothing, so that also runs when `owner` is gone."""
    if isinstance(registry, Registry):
        return registry, lambda: None
    connection = connect(registry)
    return connection, weakref.finalize(owner, connection.close)
