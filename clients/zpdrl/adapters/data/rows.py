"""Steps as rows of one structured array, the form in which they travel between a file and a recording.

A *piece* is a few MB of rows. A *run* is a lane's steps from one whose `first` is set up to the next: an episode, a
life, or the part of one that was recorded. `score` is NaN except where a game ends.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from zpdrl.experience.encoding.packer import Step
from zpdrl.experience.schema.array_spec import Array, ArraySpec
from zpdrl.experience.schema.layout import Layout

# Called with the name of a stage, the steps done in it, and its total.
Progress = Callable[[str, int, int], None]

HEAD = [
    *(("step", "<i8"), ("lane", "<u2"), ("reward", "<f8"), ("score", "<f8")),
    *(("first", "?"), ("terminated", "?"), ("truncated", "?")),
]
# Whether a run starts after its episode did, and whether a step's true next_obs is not in the data.
_WHILE_IMPORTING = [("midway", "?"), ("lacks_next", "?")]
_PIECE_BYTES = 2 << 20
_PIECE_ROWS = 4096


def columns(layout: Layout, role: str) -> list[tuple[str, ArraySpec]]:
    """The name and leaf of each column of "obs", "action" or "next_obs"."""
    return [(f"{role}{i}", leaf) for i, leaf in enumerate(layout.action if role == "action" else layout.obs)]


def row_dtype(layout: Layout | None) -> np.dtype[Any]:
    """Without a layout, rows hold only flags and rewards."""
    leaves = [column for role in ("action", "obs", "next_obs") for column in columns(layout, role)] if layout else []
    return np.dtype([*HEAD, *_WHILE_IMPORTING, *((name, leaf.dtype, leaf.shape) for name, leaf in leaves)])


def piece_rows(dtype: np.dtype[Any]) -> int:
    return max(1, min(_PIECE_ROWS, _PIECE_BYTES // dtype.itemsize))


def blank_rows(dtype: np.dtype[Any], count: int) -> Array:
    rows = np.zeros(count, dtype)
    rows["score"] = np.nan
    return rows


def joined(parts: Iterable[Array]) -> Iterator[Array]:
    """The same rows, with small parts joined into pieces."""
    waiting: list[Array] = []
    count = 0
    for rows in parts:
        waiting.append(rows)
        count += len(rows)
        if 2 * count >= piece_rows(rows.dtype):
            yield _as_one(waiting)
            waiting, count = [], 0
    if count:
        yield _as_one(waiting)


def _as_one(parts: list[Array]) -> Array:
    if len(parts) == 1 and parts[0].flags.writeable:
        return parts[0]
    # As bytes, because np.concatenate compares the dtypes field by field.
    return np.frombuffer(bytearray().join(part.view(np.uint8).data for part in parts), parts[0].dtype)


def with_next(pieces: Iterable[Array]) -> Iterator[tuple[Array, Array]]:
    """Each piece with the row that follows it. After the last comes a blank row that starts a run, as step -1."""
    stream = (rows for rows in pieces if len(rows))
    rows = next(stream, None)
    while rows is not None:
        following = next(stream, None)
        after = blank_rows(rows.dtype, 1) if following is None else following[:1]
        if following is None:
            after["first"], after["step"] = True, -1
        yield rows, after
        rows = following


def ahead(rows: Array, after: Array, column: str) -> Array:
    """For each row, the next row's value."""
    return np.concatenate([rows[column][1:], after[column]])


def split_runs(rows: Array) -> Iterator[Array]:
    """The piece, cut wherever a run starts."""
    starts = np.flatnonzero(rows["first"][1:]) + 1
    return (rows[start:stop] for start, stop in pairwise([0, *starts.tolist(), len(rows)]))


def as_steps(layout: Layout, rows: Array) -> Iterator[tuple[Step, float | None]]:
    """What `Recorder.append` takes."""
    # As bytes first, because NumPy copies a structured array field by field.
    data, fields = rows.view(np.uint8).tobytes(), rows.dtype.fields
    assert fields

    def values(role: str) -> list[list[bytes]]:
        spans = [(fields[name][1], leaf.size) for name, leaf in columns(layout, role)]
        starts = range(0, len(data), rows.dtype.itemsize)
        return [[data[start + at : start + at + size] for at, size in spans] for start in starts]

    lane, reward, terminated, truncated, first = (
        rows[column].tolist() for column in ("lane", "reward", "terminated", "truncated", "first")
    )
    actions = map(b"".join, values("action"))
    steps = map(Step, lane, values("obs"), actions, reward, values("next_obs"), terminated, truncated, first)
    return zip(steps, (None if math.isnan(score) else score for score in rows["score"].tolist()), strict=True)


def counted(pieces: Iterable[Array], stage: str, total: int, progress: Progress) -> Iterator[Array]:
    done = 0
    for rows in pieces:
        progress(stage, done, total)
        yield rows
        done += len(rows)
    progress(stage, done, done)
