"""The state_dict of a recorder or a lesson: named byte strings, with a format version and checksums."""

import io
import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from zlib_ng import zlib_ng

from zpdrl.errors import DataLossError, InvalidArgumentError, ResourceExhaustedError, UnavailableError

FORMAT_VERSION = 2
State = dict[str, bytes]
# The part that makes a lesson's state final: the lesson's record, from which its successor is opened.
PREDECESSOR = "predecessor"
# Failures that must not stop a checkpoint, since it is their remedy.
POSTPONED = (UnavailableError, ResourceExhaustedError)
# A smaller piece costs more as a part of its own than as a copy, and file formats limit the number of parts.
_SMALLEST_SHARED_BYTES = 2048
_MOST_SHARED_PIECES = 100_000


class Saved(NamedTuple):
    header: dict[str, Any]
    # A part that was left out reads as empty.
    parts: Mapping[str, bytes]


def nothing() -> Saved:
    return Saved({}, defaultdict(bytes))


def is_final(saved: Saved) -> bool:
    """Whether resuming from it opens a new lesson."""
    return bool(saved.parts[PREDECESSOR])


def as_parts(name: str, pieces: Sequence[bytes]) -> State:
    """Parts that share the pieces' memory, but for the small ones, which are joined into one."""
    sizes = np.array([len(piece) for piece in pieces], "<i8")
    smallest = max(_SMALLEST_SHARED_BYTES, sizes.sum() // _MOST_SHARED_PIECES)
    shared = {f"{name}-{index}": piece for index, piece in enumerate(pieces) if len(piece) >= smallest}
    small = b"".join(piece for piece in pieces if len(piece) < smallest)
    return {f"{name}-sizes": sizes.tobytes(), f"{name}-small": small, **shared}


def from_parts(name: str, parts: Mapping[str, bytes]) -> list[bytes]:
    sizes, small = np.frombuffer(parts[f"{name}-sizes"], "<i8").tolist(), io.BytesIO(parts[f"{name}-small"])
    return [parts.get(f"{name}-{index}") or small.read(size) for index, size in enumerate(sizes)]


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
    return Saved(header, defaultdict(bytes, {name: state[name] for name in header["parts"]}))
