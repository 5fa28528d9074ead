"""Named arrays with a row for each step, as .npz and HDF5 files, Minari's episodes and data frames hold them."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Any, Protocol

import numpy as np

from zpdrl.adapters.data.rows import blank_rows, columns, piece_rows, row_dtype
from zpdrl.adapters.data.source import Contents, Origin
from zpdrl.adapters.data.values import Converter, Keys, as_flags, as_rewards, naming_the_row
from zpdrl.errors import InvalidArgumentError
from zpdrl.experience.schema.array_spec import Array
from zpdrl.v1.experience_pb2 import Environment, Field

# Returns the next rows of an array.
Take = Callable[[int], Array]

# Exports use the first of each. Passing over a `truncations` or a `next_obs` would join episodes.
NAMES = {
    "obs": ("observations", "obs", "observation"),
    "action": ("actions", "action", "acts"),
    "reward": ("rewards", "reward", "rews"),
    "terminated": ("terminals", "terminations", "terminated"),
    "truncated": ("timeouts", "truncations", "truncated", "timeout"),
    "done": ("dones", "done", "terminal"),
    "next_obs": ("next_observations", "next_obs", "next_observation"),
    "episode": ("episode", "episodes", "episode_id", "episode_ids", "episode_index"),
    "starts": ("episode_starts", "episode_start"),
    "indices": ("indices",),
    "returns": ("episode_returns",),
}
_FLAGS = ("terminated", "truncated", "done")
_KNOWN = {"infos", *(name for names in NAMES.values() for name in names)}
_ROWS_A_SCAN = 1 << 16


class Column(Protocol):
    """An array that is read a few rows at a time."""

    shape: tuple[int, ...]

    @property
    def dtype(self) -> np.dtype[Any]: ...

    def rows(self) -> AbstractContextManager[Take]: ...


class Sliced:
    """A column of anything that can be sliced, such as a NumPy or an HDF5 array."""

    def __init__(self, array: Any, decode: Callable[[Any], Array] = np.asarray) -> None:
        self.shape, self._array, self._decode = array.shape or (), array, decode

    @property
    def dtype(self) -> Any:
        return self._array.dtype

    @contextmanager
    def rows(self) -> Iterator[Take]:
        position = 0

        def take(count: int) -> Array:
            nonlocal position
            position += count
            return self._decode(self._array[position - count : position] if self.shape else [self._array[()]])

        yield take


class Table:
    """One episode, or many in a row. `load` is asked only for the `names` that mean something."""

    def __init__(self, names: Iterable[Any], load: Callable[[Any], dict[Keys, Column]], is_episode: bool) -> None:
        given = {str(name).strip().lower(): name for name in names}
        found = {role: next((word for word in words if word in given), "") for role, words in NAMES.items()}
        # Only imitation's `indices` are where episodes split.
        unread = {"episode", "starts", "indices"} if is_episode else set() if found["action"] == "acts" else {"indices"}
        self._names = {role: name for role, name in found.items() if name and role not in unread}
        self._columns = {role: load(given[name]) for role, name in self._names.items()}
        for role in ("episode", "starts", "indices", "returns"):
            if not getattr(self._columns.get(role, {}).get(()), "shape", ()):
                self._columns.pop(role, None)
        self._require(list(given), is_episode)
        counted = self._column("reward") if "reward" in self._columns else next(iter(self._columns["action"].values()))
        self.steps = _count(counted)
        starts = np.zeros(1, np.int64) if is_episode else self._find_starts()
        self._starts_midway = starts is not None and self.steps > 0 and 0 not in starts[:1]
        self._starts = np.append(0, starts[starts > 0]) if starts is not None else np.zeros(1, np.int64)
        self._spare_obs = self._count_spare_obs(len(self._starts))
        flag: Any = "dones" if "done" in self._columns else None
        if "terminated" in self._columns:
            flag = "terminals" if self._names["terminated"] == "terminals" else "terminated"
        has_every_return = "returns" in self._columns and _count(self._column("returns")) == len(self._starts)
        if "returns" in self._names and "reward" not in self._columns and (starts is None or not has_every_return):
            raise InvalidArgumentError(
                "it has no rewards, and its episode_returns do not match its episodes. Give an array with a number for "
                "each episode, and mark the episodes with `episode` or `episode_starts`."
            )
        self.contents = Contents(
            flag,
            has_timeouts="truncated" in self._columns or {"terminated", "done"} <= self._columns.keys(),
            has_next_obs="next_obs" in self._columns or self._spare_obs > 0,
            has_boundaries=starts is not None,
            is_complete=not flag and (is_episode or has_every_return),
            pay="rewards" if "reward" in self._columns else "returns" if has_every_return else None,
            unread=tuple(name for name in given if name not in _KNOWN),
        )

    def _require(self, names: list[str], is_episode: bool) -> None:
        others = f"only {', '.join(names[:20]) or 'other things'}"
        has_ends = is_episode or self._columns.keys() & {"done", "episode", "starts", "indices"}
        for role in ("obs", "action", *(() if has_ends else ["terminated"])):
            if not self._columns.get(role):
                raise InvalidArgumentError(
                    f"it has no array {NAMES[role][0]!r}, {others}. Save observations, actions and terminals (or "
                    "dones, or episode), and if you have them rewards, timeouts and next_observations."
                )

    def _column(self, role: str, keys: Keys = ()) -> Column:
        if keys not in self._columns[role]:
            raise InvalidArgumentError(
                f"it has no array {'/'.join((self._names[role], *keys))!r}. Save it, or name another environment."
            )
        return self._columns[role][keys]

    def _scan(self, role: str) -> Iterator[tuple[int, Array]]:
        column = self._column(role)
        with column.rows() as take:
            for start in range(0, _count(column), _ROWS_A_SCAN):
                yield start, take(min(_ROWS_A_SCAN, _count(column) - start))

    def _flagged_rows(self, role: str) -> Array:
        check = partial(as_flags, self._names[role])
        return _joined(start + np.flatnonzero(naming_the_row(start, check, flags)) for start, flags in self._scan(role))

    def _find_starts(self) -> Array | None:
        """The first row of each episode, if the table says."""
        if "indices" in self._columns:
            starts = _joined([np.zeros(1, np.int64), *(values.astype(np.int64) for _, values in self._scan("indices"))])
            if self.steps and (np.diff(starts, append=self.steps) <= 0).any():
                raise InvalidArgumentError("its indices are not rising row numbers. Write the file again.")
            return starts
        if "starts" in self._columns:
            return self._flagged_rows("starts")
        if "episode" in self._columns:
            return self._changes_of_id()
        # With each episode's last observation, the flags must be where the episodes end.
        if any(_count(column) > self.steps + 1 for column in self._columns["obs"].values()):
            ends = _joined(self._flagged_rows(role) for role in _FLAGS if role in self._columns)
            return np.union1d([0], ends[ends < self.steps - 1] + 1)
        return None

    def _changes_of_id(self) -> Array:
        changes: list[Array] = []
        ids: list[Any] = []
        for start, values in self._scan("episode"):
            values = values.reshape(len(values), -1)[:, 0]
            if (missing := np.flatnonzero(values != values)).size:
                raise InvalidArgumentError(f"in row {start + missing[0]:,}, the episode is NaN. Fill it in.")
            new = np.flatnonzero(np.append(not start or values[0] != ids[-1], values[1:] != values[:-1]))
            changes.append(start + new)
            ids += values[new].tolist()
        starts, unfinished = _joined(changes), set()
        if len(set(ids)) < len(ids):  # Joined logs use an id again, but only once its episode is over.
            ends = _joined(self._flagged_rows(role) for role in _FLAGS if role in self._columns)
            for name, row, follows_end in zip(ids[1:], starts[1:], np.isin(starts[1:] - 1, ends), strict=True):
                if name in unfinished:
                    raise InvalidArgumentError(
                        f"in row {row:,}, episode {name} goes on after rows of another. Sort the rows by episode and "
                        "step, or give each episode an id of its own."
                    )
                if not follows_end:
                    unfinished.add(ids[np.searchsorted(starts, row) - 1])
        return starts

    def _count_spare_obs(self, episodes: int) -> int:
        """Checks every length. Returns how many more rows the observations have, which is none or one an episode."""
        counts = {_count(column) for column in self._columns["obs"].values()}
        spare = episodes if counts == {self.steps + episodes} else 0
        unit = "rewards" if "reward" in self._columns else "actions"
        for role in self._columns.keys() - {"indices", "returns"}:
            for column in self._columns[role].values():
                is_one_an_episode = role in _FLAGS and _count(column) == episodes
                if not is_one_an_episode and (
                    not column.shape or _count(column) != self.steps + spare * (role == "obs")
                ):
                    raise InvalidArgumentError(
                        f"{self._names[role]} has shape {column.shape}, but there are {self.steps:,} {unit}. Save one "
                        "row a step in every array. Observations may have one more for each episode."
                    )
        return spare

    def origin(self) -> Origin:
        """What the arrays' shapes say."""

        def fields(role: str) -> Iterator[Field]:
            for keys, column in sorted(self._columns[role].items()):
                is_discrete = column.dtype.kind in "iu" and column.shape[1:] in ((), (1,))
                if not keys or column.dtype.kind not in "OSU":  # Text in a Dict is left out.
                    dtype, shape = ("int64", ()) if is_discrete else (column.dtype.name, column.shape[1:])
                    yield Field(path=keys, dtype=dtype, shape=shape)

        return Origin(Environment(observation=fields("obs"), action=fields("action")), {})

    def read(self, converter: Converter, flags_only: bool = False) -> Iterator[Array]:
        dtype = row_dtype(None if flags_only else converter.layout)
        with ExitStack() as files:
            paid = "returns" if self.contents.pay == "returns" else "reward"
            fillers = [self._scalars(files, role) for role in (paid, *_FLAGS) if role in self._columns]
            for role in () if flags_only else ("obs", "action", "next_obs"):
                if role in self._columns:
                    fillers += self._leaves(files, role, converter)
            for start in range(0, self.steps, piece_rows(dtype)):
                rows = blank_rows(dtype, min(piece_rows(dtype), self.steps - start))
                rows["first"][self._starts_within(start, start + len(rows)) - start] = True
                rows["midway"][0] = self._starts_midway and not start
                for fill in fillers:
                    fill(rows, start)
                yield rows

    def _starts_within(self, start: int, stop: int) -> Array:
        return self._starts[slice(*self._starts.searchsorted([start, stop]))]

    def _scalars(self, files: ExitStack, role: str) -> Callable[[Array, int], None]:
        column = self._column(role)
        take = files.enter_context(column.rows())
        check = partial(as_flags, self._names[role]) if role in _FLAGS else as_rewards
        target = {"done": "terminated", "returns": "reward"}.get(role, role)

        def fill(rows: Array, start: int) -> None:
            if _count(column) == self.steps:
                values = naming_the_row(start, check, take(len(rows)))
            else:  # One for each episode, which belongs to its last row.
                stops = self._starts_within(start + 1, start + len(rows) + 1)
                stops = np.append(stops, self.steps) if start + len(rows) == self.steps else stops
                values = np.zeros(len(rows), rows.dtype[target])
                if len(stops):
                    values[stops - 1 - start] = check(take(len(stops)))
            if role == "done" and "terminated" in self._columns:
                rows["truncated"] |= values & ~rows["terminated"]
            else:
                rows[target] = values

        return fill

    def _leaves(self, files: ExitStack, role: str, converter: Converter) -> Iterator[Callable[[Array, int], None]]:
        for name, leaf in columns(converter.layout, role):
            inputs, make = converter.recipe(role.removeprefix("next_"), leaf, self._columns[role])
            takes = [files.enter_context(self._column(role, keys).rows()) for keys in inputs]

            def take(start: int, count: int, make: Any = make, takes: list[Take] = takes) -> Array:
                return naming_the_row(start, make, *(each(count) for each in takes))

            yield self._pairs(name, take) if role == "obs" and self._spare_obs else partial(_fill, name, take)

    def _pairs(self, name: str, take: Callable[[int, int], Array]) -> Callable[[Array, int], None]:
        """Fills obs and next_obs from an array that has a row more for each episode."""
        taken, last = 0, np.empty(0)

        def fill(rows: Array, start: int) -> None:
            nonlocal taken, last
            values = take(taken, len(rows) + int(rows["first"].sum()))
            taken += len(values)
            obs, next_obs = rows[name], rows[f"next_{name}"]
            if rows["first"][1:].any():
                places = np.arange(len(rows)) + np.cumsum(rows["first"])
                obs[:], next_obs[:] = values[places - 1], values[places]
            else:
                obs[0], obs[1:], next_obs[:] = values[0], values[-len(rows) : -1], values[-len(rows) :]
            if not rows["first"][0]:
                obs[0] = last
            last = values[-1]

        return fill


def _fill(name: str, take: Callable[[int, int], Array], rows: Array, start: int) -> None:
    rows[name] = take(start, len(rows))


def _count(column: Column) -> int:
    return column.shape[0] if column.shape else 1


def _joined(parts: Iterable[Array]) -> Array:
    return np.concatenate([np.zeros(0, np.int64), *parts])


class TableSource:
    """A dataset that is one table."""

    def __init__(self, format: str, table: Table) -> None:
        self.format, self.origin, self.contents, self.steps = format, table.origin(), table.contents, table.steps
        self.read = table.read


def require_alike(first: Table, episode: Table) -> None:
    if episode.contents != first.contents:
        raise InvalidArgumentError(
            "it has other flags than the first episode, or only one of them has rewards or its last observation. "
            "Give every episode the same arrays."
        )
