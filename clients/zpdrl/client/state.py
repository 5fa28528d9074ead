"""The state_dict of a recorder or a lesson: named byte strings, with a format version and checksums."""

import json
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

from zlib_ng import zlib_ng

from zpdrl.errors import DataLossError, InvalidArgumentError, ResourceExhaustedError, UnavailableError

FORMAT_VERSION = 1
State = dict[str, bytes]
# Failures that must not stop a checkpoint, since it is their remedy.
POSTPONED = (UnavailableError, ResourceExhaustedError)


class Saved(NamedTuple):
    header: dict[str, Any]
    # A part that was left out reads as empty.
    parts: Mapping[str, bytes]


def nothing() -> Saved:
    return Saved({}, defaultdict(bytes))


def dump(kind: str, header: Mapping[str, Any], parts: Mapping[str, bytes]) -> State:
    # Without the empty parts, because torch.load refuses empty bytes.
    kept = {name: part for name, part in parts.items() if part}
    checksums = {name: zlib_ng.crc32(part) for name, part in kept.items()}
    return {
        "header": json.dumps({"kind": kind, "format": FORMAT_VERSION, "parts": checksums, **header}).encode(),
        **kept,
    }


def load(kind: str, state: Mapping[str, bytes]) -> Saved:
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
    for name, checksum in header["parts"].items():
        if not isinstance(state.get(name), bytes) or zlib_ng.crc32(state[name]) != checksum:
            raise DataLossError(
                f"The part {name!r} of the {kind}'s state is missing or damaged. Use another checkpoint."
            )
    return Saved(header, defaultdict(bytes, state))
