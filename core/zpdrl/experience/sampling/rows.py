"""N-step rows, and their packing with frames that stay compressed."""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from zpdrl.errors import DataLossError
from zpdrl.experience.encoding.codec import checksums
from zpdrl.experience.sampling.keys import dictionary_keys, sources_of, split_dictionary_key
from zpdrl.experience.sampling.table import FRAME, StepTable
from zpdrl.experience.schema.array_spec import Array
from zpdrl.experience.schema.layout import TERMINATED, Layout
from zpdrl.v1.experience_pb2 import Dictionary, PackedRows

RUN = np.dtype([("field", "<u2"), ("dictionary_key", "<u8"), ("frames", "<u4"), ("bytes", "<u4")])
# A frame's sort key is, from its high bits down: part, field, and its number, in which the sources follow each other.
_FIELD_SHIFT, _PART_SHIFT = 41, 47
_PART_BYTES = 3_000_000
_MAX_PART_ROWS = 2047  # So that a part's frames can be numbered in 16 bits.


@dataclass(frozen=True)
class Source:
    """A recording to make rows from: its table, and where its chunks' frames and its dictionaries are."""

    table: StepTable
    frames: Callable[[int], bytes | memoryview]
    dictionary: Callable[[int], bytes]


# By their numbers.
Sources = Mapping[int, Source]


def rows_a_part(layout: Layout) -> int:
    """The most rows that fit a stock client's message limit as plain tensors, and the processor's cache."""
    return min(max(_PART_BYTES // layout.row_bytes, 1), _MAX_PART_ROWS)


def n_step_rows(table: StepTable, steps: Array, gamma: float, n_step: int) -> tuple[Array, Array]:
    """The rows that begin at these steps, and the numbers of their frames. A return stops where its episode does."""
    layout = table.layout
    first = last = table.records.take(steps)
    ends, reward, discount = steps, first["reward"], np.full(len(steps), gamma)
    for _ in range(n_step - 1):
        following = table.following(ends)
        goes_on = following != ends
        ends, last = following, table.records.take(following)
        reward = reward + goes_on * discount * last["reward"]
        discount = np.where(goes_on, discount * gamma, discount)

    rows = np.empty(len(steps), layout.row_dtype)
    rows["reward"] = reward
    rows["discount"] = np.where(last["flags"] & TERMINATED, 0.0, discount)
    for i in range(len(layout.action)):
        rows[f"action{i}"] = first[f"action{i}"]
    for i in layout.inline:
        rows[f"obs{i}"], rows[f"next_obs{i}"] = first[f"obs{i}"], last[f"next_obs{i}"]
    frame_ids = np.empty((len(steps), 2, layout.depth), np.int64)
    if layout.framed:
        frame_ids[:, 0] = table.frame_ids(steps, first["frames"][:, 0])
        frame_ids[:, 1] = table.frame_ids(ends, last["frames"][:, 1])
    return rows, frame_ids


def read_frames(sources: Sources, owners: Array, ids: Array) -> tuple[list[bytes | memoryview], Array, Array]:
    """Compressed frames, checked, with their dictionaries' keys and their sizes. `owners` has each one's source."""
    frames = np.empty(len(ids), FRAME)
    blobs, stride = {}, max(sources) + 1
    for number, source in sources.items():
        if (own := owners == number).any():
            found = source.table.frames.take(ids[own])
            frames.view(f"V{FRAME.itemsize}")[own] = found.view(f"V{FRAME.itemsize}")
            blobs.update({stride * chunk + number: source.frames(chunk) for chunk in set(found["chunk"].tolist())})
    blob_keys = stride * frames["chunk"].astype(np.int64) + owners
    places = zip(blob_keys.tolist(), frames["begin"].tolist(), frames["end"].tolist(), strict=True)
    pieces = [blobs[blob][begin:end] for blob, begin, end in places]
    if (checksums(pieces) != frames["checksum"]).any():
        raise DataLossError(
            "A stored frame fails its checksum. Find it with `zpdrl store verify`, and restore a backup."
        )
    return pieces, dictionary_keys(owners, frames["dictionary"].astype(np.int64)), frames["end"] - frames["begin"]


def dictionaries(sources: Sources, keys: set[int], known: Container[int]) -> list[Dictionary]:
    """Those with these keys, but for the `known`."""
    wanted = ((key, *split_dictionary_key(key)) for key in sorted(keys) if key not in known)
    return [
        Dictionary(key=key, data=sources[source].dictionary(an_id) if an_id else b"") for key, source, an_id in wanted
    ]


def run_starts(*columns: Array) -> Array:
    """Where any of the columns, which hold no negative number, takes another value."""
    return np.flatnonzero(np.bitwise_or.reduce([np.diff(column, prepend=-1) for column in columns]))


class Part(NamedTuple):
    """A PackedRows whose frames are still where they are stored, since every copy of large ones counts."""

    records: bytes
    runs: bytes
    frames: list[bytes | memoryview]
    size: int

    def into(self, packed: PackedRows) -> PackedRows:
        packed.records, packed.runs, packed.frames = self.records, self.runs, b"".join(self.frames)
        return packed


def pack(
    layout: Layout, rows: Array, frame_ids: Array, sources: Sources, borders: Sequence[int]
) -> tuple[list[Part], set[int]]:
    """The rows between each two borders with their frames, and the keys of the dictionaries that those need.

    Many parts are packed at once to spread NumPy's cost per call.
    """
    if not layout.framed:
        return [Part(rows[a:b].tobytes(), b"", [], (b - a) * rows.itemsize) for a, b in pairwise(borders)], set()

    part_count = len(borders) - 1
    parts = np.repeat(np.arange(part_count), np.diff(borders))
    stride = int(frame_ids.max(initial=0)) + 1
    prefixes = (parts << _PART_SHIFT) + sources_of(rows["key"]) * stride
    keys, slots = np.unique(
        prefixes[:, None, None] + (layout.frame_fields << _FIELD_SHIFT) + frame_ids, return_inverse=True
    )
    groups = keys >> _FIELD_SHIFT
    slots = slots.reshape(frame_ids.shape)
    rows["frames"] = slots - np.searchsorted(groups, groups)[slots]

    pieces, frame_dictionaries, sizes = read_frames(sources, *np.divmod(keys & (1 << _FIELD_SHIFT) - 1, stride))
    starts = run_starts(groups, frame_dictionaries)
    runs = np.empty(len(starts), RUN)
    runs["field"] = groups[starts] & (1 << _PART_SHIFT - _FIELD_SHIFT) - 1
    runs["dictionary_key"] = frame_dictionaries[starts]
    runs["frames"] = np.diff(starts, append=len(keys))
    runs["bytes"] = np.add.reduceat(sizes, starts)

    frame_borders = np.searchsorted(keys, np.arange(part_count + 1) << _PART_SHIFT)
    run_borders = np.searchsorted(starts, frame_borders)
    part_sizes = (
        np.add.reduceat(sizes, frame_borders[:-1])
        + np.diff(borders) * rows.itemsize
        + np.diff(run_borders) * RUN.itemsize
    )
    spans = (pairwise(each) for each in (borders, run_borders.tolist(), frame_borders.tolist()))
    packed = [
        Part(rows[a:b].tobytes(), runs[c:d].tobytes(), pieces[e:f], size)
        for (a, b), (c, d), (e, f), size in zip(*spans, part_sizes.tolist(), strict=True)
    ]
    return packed, set(runs["dictionary_key"].tolist())
