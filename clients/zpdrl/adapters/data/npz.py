"""One .npz file with D4RL's names. The leaves of a Dict space are named observations/KEY."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from zipfile import ZipFile

import numpy as np

from zpdrl.adapters.data import rows as steps
from zpdrl.adapters.data.environments import require_path_names
from zpdrl.adapters.data.notes import Export, write_notes
from zpdrl.adapters.data.npy import StoredArray, member, new_archive, write_member
from zpdrl.errors import InvalidArgumentError
from zpdrl.experience.layout import Layout
from zpdrl.experience.leaf import Array, Leaf
from zpdrl.v1.experience_pb2 import Environment, Field

# D4RL's name comes first. Passing over a `truncations` or a `next_obs` would join episodes.
_NAMES = {
    "obs": ("observations", "obs"),
    "action": ("actions", "action"),
    "reward": ("rewards", "reward"),
    "terminated": ("terminals", "terminations", "terminated"),
    "truncated": ("timeouts", "truncations", "truncated"),
    "next_obs": ("next_observations", "next_obs"),
}
_OPTIONAL = ("truncated", "next_obs")


class NpzSource:
    """`time_limit` stands in for timeouts in a file that has none. 0 is no limit, and None an unknown one."""

    def __init__(self, archive: ZipFile, time_limit: int | None) -> None:
        names = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
        self._arrays: dict[str, dict[tuple[str, ...], StoredArray]] = {}
        for role, spellings in _NAMES.items():
            root = next((word for word in spellings if any(name.split("/")[0] == word for name in names)), None)
            paths = sorted(tuple(name.split("/")) for name in names if name.split("/")[0] == root)
            if paths:
                self._arrays[role] = {path[1:]: member(archive, "/".join(path)) for path in paths}
            elif role not in _OPTIONAL:
                raise InvalidArgumentError(
                    f"it has no array {spellings[0]!r}, only {', '.join(names[:20]) or 'other files'}. Save "
                    "observations, actions, rewards and terminals, and if you have them timeouts and next_observations."
                )
        self.steps = self._array("reward", ()).count
        for role, arrays in self._arrays.items():
            for array in arrays.values():
                if array.count != self.steps or not array.shape:
                    raise InvalidArgumentError(
                        f"{_NAMES[role][0]} has shape {array.shape}, but there are {self.steps:,} rewards. "
                        "Save one row a step in every array."
                    )
        self.environment = Environment(observation=self._fields("obs"), action=self._fields("action"))
        if time_limit is None and not self._arrays.keys() & _OPTIONAL:
            raise InvalidArgumentError(
                "it has neither timeouts nor next_observations, so episodes that ended at a time limit would be joined "
                "to the next. Give their limit (--time-limit N), or --time-limit 0 if every episode ends in a terminal."
            )
        self._time_limit = 0 if "truncated" in self._arrays else time_limit

    def _array(self, role: str, path: tuple[str, ...]) -> StoredArray:
        if path not in self._arrays[role]:
            raise InvalidArgumentError(
                f"it has no array {'/'.join((_NAMES[role][0], *path))!r}. Save it, or name another environment."
            )
        return self._arrays[role][path]

    def _fields(self, role: str) -> Iterator[Field]:
        for path, array in self._arrays[role].items():
            is_discrete = array.dtype.kind in "iu" and len(array.shape) == 1
            yield Field(path=path, dtype="int64" if is_discrete else array.dtype.name, shape=array.shape[1:])

    def read(self, layout: Layout) -> Iterator[Array]:
        pieces = self._rows(layout)
        if "next_obs" in self._arrays:
            return steps.scored(self._within_limit(self._split_at_breaks(layout, pieces)))
        return steps.with_inferred_next_obs(layout, steps.scored(self._split_at_ends(pieces)))

    def _rows(self, layout: Layout) -> Iterator[Array]:
        dtype = steps.row_dtype(layout)
        with ExitStack() as files:
            leaves = [
                (name, leaf, files.enter_context(self._array(role, leaf.path).rows()))
                for role in ("obs", "action", "next_obs")
                if role in self._arrays
                for name, leaf in steps.columns(layout, role)
            ]
            scalars = {
                role: files.enter_context(self._array(role, ()).rows())
                for role in ("reward", "terminated", "truncated")
                if role in self._arrays
            }
            for start in range(0, self.steps, steps.piece_rows(dtype)):
                rows = steps.blank_rows(dtype, min(steps.piece_rows(dtype), self.steps - start))
                for name, leaf, take in leaves:
                    rows[name] = steps.fitted(leaf, take(len(rows)))
                for role, take in scalars.items():
                    values = take(len(rows))
                    rows[role] = (
                        steps.as_rewards(values) if role == "reward" else steps.as_flags(_NAMES[role][0], values)
                    )
                yield rows

    def _split_at_ends(self, pieces: Iterable[Array]) -> Iterator[Array]:
        length = 0
        for rows in pieces:
            for i, done in enumerate((rows["terminated"] | rows["truncated"]).tolist()):
                if not length:
                    rows["first"][i] = True
                length += 1
                if length == self._time_limit:
                    rows["truncated"][i] = done = True
                length = 0 if done else length
            yield rows

    def _split_at_breaks(self, layout: Layout, pieces: Iterable[Array]) -> Iterator[Array]:
        """A run also ends where next_obs is not the next row's obs. Without timeouts, that is a time limit."""
        starts_run, breaks, seen = True, 0, 0
        for rows, after in steps.with_next(pieces):
            seen += len(rows)
            done, broken = rows["terminated"] | rows["truncated"], np.zeros(len(rows), bool)
            for name, _ in steps.columns(layout, "obs"):
                broken |= (_bytes(rows[f"next_{name}"]) != _bytes(steps.ahead(rows, after, name))).any(axis=1)
            broken &= ~done
            broken[-1] &= seen < self.steps
            breaks += int(broken.sum())
            if "truncated" not in self._arrays:
                rows["truncated"] = broken
            ends = done | broken
            rows["first"], starts_run = [starts_run, *ends[:-1]], ends[-1]
            yield rows
        if 2 * breaks > self.steps:
            raise InvalidArgumentError(
                f"in {breaks:,} of its {self.steps:,} rows, next_observations is not the next row's observation, so "
                "episodes and their returns are unknown. Save whole episodes one after another, not shuffled."
            )

    def _within_limit(self, pieces: Iterable[Array]) -> Iterator[Array]:
        """No break shows a time limit in the last row, or where next_obs was saved after the reset."""
        length = 0
        for rows, after in steps.with_next(pieces):
            if self._time_limit:
                for run in steps.split_runs(rows):
                    length = len(run) + (0 if run["first"][0] else length)
                    if length > self._time_limit:
                        raise InvalidArgumentError(
                            f"an episode runs on past the time limit of {self._time_limit:,} steps, so it may be two. "
                            "Save timeouts, or give the data's own limit (--time-limit N, or 0 for none)."
                        )
                if length == self._time_limit and after["first"][0] and not rows["terminated"][-1]:
                    rows["truncated"][-1] = True
            yield rows


def _bytes(values: Array) -> Array:
    """Each row's bytes, since NaN does not equal itself."""
    return np.ascontiguousarray(values).reshape(len(values), -1).view(np.uint8)


def write_npz(path: Path, export: Export) -> None:
    require_path_names(export.layout, "An .npz file")
    count = export.teacher.steps
    with new_archive(path) as archive:

        def write(role: str, column: str, leaf: Leaf | None = None) -> None:
            name = "/".join((_NAMES[role][0], *(leaf.path if leaf else ())))
            parts = (rows[column] for rows in export.pieces(name))
            write_member(archive, name, export.spool.dtype[column], count, parts)

        for role in ("obs", "action", "next_obs"):
            for column, leaf in steps.columns(export.layout, role):
                write(role, column, leaf)
        write("reward", "reward")
        write("terminated", "terminated")
        write_member(archive, "timeouts", np.dtype(bool), count, _timeouts(export))
        write_notes(archive, export)


def _timeouts(export: Export) -> Iterator[Array]:
    """Also set where a run was cut off and another follows, or other readers would join the two."""
    seen = 0
    for rows, after in steps.with_next(export.pieces("timeouts")):
        seen += len(rows)
        cut = steps.ahead(rows, after, "first") & ~rows["terminated"]
        cut[-1] &= seen < export.teacher.steps
        yield rows["truncated"] | cut
