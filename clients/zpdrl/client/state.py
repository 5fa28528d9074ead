"""The state_dict of a recorder or a lesson: named byte strings, with a format version."""

import json
from collections.abc import Mapping
from typing import Any

from zpdrl.errors import InvalidArgumentError, ResourceExhaustedError, UnavailableError

FORMAT_VERSION = 1
State = dict[str, bytes]
# Failures that must not stop a checkpoint, since it is their remedy.
POSTPONED = (UnavailableError, ResourceExhaustedError)


def dump(kind: str, header: Mapping[str, Any], parts: Mapping[str, bytes]) -> State:
    return {"header": json.dumps({"kind": kind, "format": FORMAT_VERSION, **header}).encode(), **parts}


def header_of(kind: str, state: Mapping[str, bytes]) -> dict[str, Any]:
    try:
        header: dict[str, Any] = json.loads(state["header"])
        found, version = header["kind"], header["format"]
    except (LookupError, TypeError, ValueError):
        found, version = None, 0
    if found != kind:
        raise InvalidArgumentError(f"`resume` is not the state of a {kind}. Pass what its state_dict() returned.")
    if version > FORMAT_VERSION:
        raise InvalidArgumentError(
            f"The state has format {version}; this zpdrl reads up to {FORMAT_VERSION}. Upgrade it."
        )
    return header
