"""Steps as rows of one structured array, the form in which they travel between a file and a recording.

A *piece* is a few MB of rows. A *run* is a lane's steps from one whose `first` is set up to the next: an episode, a
life, or the part of one that was recorded. `score` is NaN except where a game ends.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, pairwise
from typing import Any, Protocol

import numpy as np

from zpdrl.errors import InvalidArgumentError
from zpdrl.experience.checks import check_rewards
from zpdrl.experience.layout import Layout, nest
from zpdrl.experience.leaf import Array, Leaf
from zpdrl.experience.packer import Step
from zpdrl.v1.experience_pb2 import Environment

# Called with the name of a stage, the steps done in it, and its total.
Progress = Callable[[str, int, int], None]

HEAD = [
    *(("step", "<i8"), ("lane", "<u2"), ("reward", "<f8"), ("score", "<f8")),
    *(("first", "?"), ("terminated", "?"), ("truncated", "?")),
]
_PIECE_BYTES = 2 << 20
_PIECE_ROWS = 4096


class Source(Protocol):
    """An open dataset."""

    # As much as the files say.
    environment: Environment
    # The most steps that it can hold.
    steps: int

    def read(self, layout: Layout) -> Iterator[Array]:
        """Its steps in the file's order, run after run, scored by their rewards."""


def columns(layout: Layout, role: str) -> list[tuple[str, Leaf]]:
    """The name and leaf of each column of "obs", "action" or "next_obs"."""
    return [(f"{role}{i}", leaf) for i, leaf in enumerate(layout.action if role == "action" else layout.obs)]


def row_dtype(layout: Layout) -> np.dtype[Any]:
    leaves = [column for role in ("action", "obs", "next_obs") for column in columns(layout, role)]
    return np.dtype([*HEAD, *((name, leaf.dtype, leaf.shape) for name, leaf in leaves)])


def piece_rows(dtype: np.dtype[Any]) -> int:
    return max(1, min(_PIECE_ROWS, _PIECE_BYTES // dtype.itemsize))


def blank_rows(dtype: np.dtype[Any], count: int) -> Array:
    rows = np.zeros(count, dtype)
    rows["score"] = np.nan
    return rows


def fitted(leaf: Leaf, values: Array) -> Array:
    """A file's values in the leaf's shape and dtype. Axes of length 1 may differ."""
    if [n for n in values.shape[1:] if n != 1] != [n for n in leaf.shape if n != 1]:
        raise InvalidArgumentError(
            f"{leaf.label} has shape {values.shape[1:]}, but the environment's is {leaf.shape}. "
            "Name the environment that made the data, or none."
        )
    return leaf.coerce(nest([leaf], [values.reshape(len(values), *leaf.shape)]), (len(values),))


def as_rewards(values: Array) -> Array:
    rewards = _one_each("rewards", values)
    check_rewards([rewards.min().item(), rewards.max().item()])
    return rewards


def as_flags(name: str, values: Array) -> Array:
    flags = _one_each(name, values)
    if flags.dtype != bool and (odd := flags[(flags != 0) & (flags != 1)]).size:
        raise InvalidArgumentError(f"{name} holds {odd[0]}. Save it as booleans, or as 0 and 1.")
    return flags.astype(bool)


def _one_each(name: str, values: Array) -> Array:
    if values.size != len(values) or values.dtype.kind not in "biuf":
        raise InvalidArgumentError(f"{name} has {values.dtype} {values.shape[1:]} a step. Save one number a step.")
    return values.ravel()


def with_next(pieces: Iterable[Array]) -> Iterator[tuple[Array, Array]]:
    """Each piece with the row that follows it. After the last comes a blank row that starts a run."""
    stream = (rows for rows in pieces if len(rows))
    rows = next(stream, None)
    while rows is not None:
        following = next(stream, None)
        after = blank_rows(rows.dtype, 1) if following is None else following[:1]
        after["first"] |= following is None
        yield rows, after
        rows = following


def ahead(rows: Array, after: Array, column: str) -> Array:
    """For each row, the next row's value."""
    return np.concatenate([rows[column][1:], after[column]])


def split_runs(rows: Array) -> Iterator[Array]:
    """The piece, cut wherever a run starts."""
    starts = np.flatnonzero(rows["first"][1:]) + 1
    return (rows[start:stop] for start, stop in pairwise([0, *starts.tolist(), len(rows)]))


def scored(pieces: Iterable[Array]) -> Iterator[Array]:
    """Gives each run that ends in a terminal state or a time limit the sum of its rewards."""
    total = 0.0
    for rows in pieces:
        for run in split_runs(rows):
            total = math.fsum(chain([0.0 if run["first"][0] else total], run["reward"].tolist()))
            if run["terminated"][-1] or run["truncated"][-1]:
                run["score"][-1] = total
        yield rows


def with_inferred_next_obs(layout: Layout, pieces: Iterable[Array]) -> Iterator[Array]:
    """Fills in next_obs from the following row, for files that lack a run's last observation.

    A terminal step keeps its obs as next_obs, which no TD target reads. Any other last step of a run is dropped, and
    hands its time limit and its score to the step before.
    """
    return _without_open_ends(_linked(layout, pieces))


def _linked(layout: Layout, pieces: Iterable[Array]) -> Iterator[Array]:
    for rows, after in with_next(pieces):
        last = ahead(rows, after, "first")
        for name, _ in columns(layout, "obs"):
            following = rows[f"next_{name}"]
            following[:-1], following[-1:] = rows[name][1:], after[name]
            following[last] = rows[name][last]
        rows["step"] = np.where(last & ~rows["terminated"], -1, 0)  # Steps have no numbers yet, so this can mark them.
        yield rows


def _without_open_ends(pieces: Iterable[Array]) -> Iterator[Array]:
    for rows, after in with_next(pieces):
        heirs = (ahead(rows, after, "step") < 0) & ~ahead(rows, after, "first")
        for column in ("truncated", "score"):
            rows[column][heirs] = ahead(rows, after, column)[heirs]
        yield rows[rows["step"] >= 0] if rows["step"].min() < 0 else rows


def as_steps(layout: Layout, rows: Array) -> Iterator[tuple[Step, float | None]]:
    """What `Recorder.append` takes."""
    data, fields = rows.tobytes(), rows.dtype.fields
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
