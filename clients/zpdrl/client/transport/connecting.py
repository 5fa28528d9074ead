"""Finds a registry, and how to reach it."""

import os
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial

from zpdrl.access import read_pem, read_token
from zpdrl.client.registry import Registry
from zpdrl.client.transport.embedded import Attachment
from zpdrl.client.transport.rpc import Reach, Rpc
from zpdrl.errors import InvalidArgumentError, UnavailableError
from zpdrl.folder import Folder, is_address, registry_target

_DEFAULT_PATIENCE = 120.0


def connect(
    target: str | os.PathLike[str] | None = None,
    *,
    token: str | None = None,
    tls_ca: str | os.PathLike[str] | None = None,
    patience: float | None = None,
) -> Registry:
    """Connects to "HOST:PORT", or to a folder, which needs no set-up. By default $ZPDRL_REGISTRY, or ./zpdrl-data.

    The other arguments default to $ZPDRL_TOKEN, $ZPDRL_TLS_CA and $ZPDRL_PATIENCE. `patience` is how many seconds to
    wait for a registry that is away. Unless it is set, that is 120, and the first contact does not wait.
    """
    target = registry_target(target)
    seconds = _patience(patience)
    reach = Reach(_DEFAULT_PATIENCE) if seconds is None else Reach(seconds, first_patience=seconds)
    if isinstance(target, str) and is_address(target):
        authority = tls_ca or os.environ.get("ZPDRL_TLS_CA")
        pem = read_pem(authority, "CERTIFICATE") if authority else None
        return Registry(Rpc(target, target, replace(reach, token=read_token(token), authority_pem=pem)))
    folder = Folder(target)
    attachment = Attachment(folder)
    reach = replace(reach, revive=attachment.ensure_running, attach=partial(_attach_again, folder))
    return Registry(Rpc(attachment.address, str(target), reach), attachment)


def _attach_again(folder: Folder) -> "closing[Attachment]":
    if not (folder.path / "data.mdb").exists():
        raise UnavailableError(f"The store in {folder.path} is gone. Restore a backup.")
    return closing(Attachment(folder))


def usual_patience() -> float:
    """Seconds for which a connection that is given no `patience` waits for a registry that is away."""
    seconds = _patience(None)
    return _DEFAULT_PATIENCE if seconds is None else seconds


def _patience(argument: float | None) -> float | None:
    given = os.environ.get("ZPDRL_PATIENCE") or None if argument is None else argument
    with suppress(TypeError, ValueError):
        if given is None or 0 <= float(given) <= 10**6:
            return None if given is None else float(given)
    raise InvalidArgumentError(f"The patience is {given!r}. Give a number of seconds, up to a million.")
