"""Data that a program holds: named columns, or episodes of them. A column is an array, a tensor, a list or a Series."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from itertools import chain
from numbers import Number
from typing import Any

import numpy as np

from zpdrl.adapters.data.refusals import CallersError, reading
from zpdrl.adapters.data.rows import joined, row_dtype
from zpdrl.adapters.data.source import Source
from zpdrl.adapters.data.spool import Spool, open_spool
from zpdrl.adapters.data.table import NAMES, Column, Sliced, Table, TableSource, require_alike
from zpdrl.adapters.data.values import Converter, Keys
from zpdrl.errors import InvalidArgumentError
from zpdrl.experience.schema.array_spec import Array, as_array

_ROLES = {name: role for role, names in NAMES.items() for name in names}


def open_in_memory(data: Any, files: ExitStack) -> Source:
    if hasattr(data, "keys"):  # A data frame is no Mapping.
        return TableSource("arrays", _table(data, is_episode=False))
    if not isinstance(data, Iterable):
        raise InvalidArgumentError(f"it is a {type(data).__name__}. Give a path, a dict of columns, or episodes.")
    return _EpisodesSource(_tables(data), files)


class _EpisodesSource:
    """Episodes may come only once, and slowly, so they are first written to a temporary file."""

    format = "episodes"

    def __init__(self, tables: Iterator[tuple[str, Table]], files: ExitStack) -> None:
        if not (first := next(tables, None)):
            raise InvalidArgumentError("it has no episodes. A generator can be read only once.")
        self._first, self._tables, self._files = first[1], chain([first], tables), files
        self.origin, self.contents, self.steps = self._first.origin(), self._first.contents, 0
        self._spool: Spool | None = None

    def read(self, converter: Converter, flags_only: bool = False) -> Iterator[Array]:
        if not self._spool:
            self._spool = self._files.enter_context(open_spool(row_dtype(converter.layout)))
            for rows in joined(self._convert(converter)):
                self._spool.add(0, rows)
                self.steps += len(rows)
        return self._spool.pieces()

    def _convert(self, converter: Converter) -> Iterator[Array]:
        for label, table in self._tables:
            with reading(label):
                require_alike(self._first, table)
                yield from table.read(converter)


def _tables(episodes: Iterable[Any]) -> Iterator[tuple[str, Table]]:
    for number, episode in enumerate(_callers(episodes)):
        with reading(label := f"episode {number:,}"):
            if not hasattr(episode, "keys"):
                raise InvalidArgumentError(f"it is a {type(episode).__name__}. Give each as a dict of named columns.")
            table = _table(episode, is_episode=True)
        if table.steps:
            yield label, table


def _callers(episodes: Iterable[Any]) -> Iterator[Any]:
    try:
        yield from episodes
    except Exception as error:
        raise CallersError(error) from None


def _table(data: Any, is_episode: bool) -> Table:
    arrays: dict[str, dict[Keys, Array]] = {}
    for key in data.keys():  # noqa: SIM118 (a TensorDict iterates over its rows)
        root, *keys = str(key).split("/")
        arrays.setdefault(name := root.strip().lower(), {})
        if name in _ROLES:
            arrays[name] |= dict(_leaves(name, tuple(keys), data[key]))
    _remove_closing_rows({_ROLES[name]: leaves for name, leaves in arrays.items() if leaves}, is_episode)

    def load(name: str) -> dict[Keys, Column]:
        return {keys: Sliced(array) for keys, array in arrays[name].items()}

    return Table(arrays, load, is_episode)


def _leaves(name: str, keys: Keys, value: Any) -> Iterator[tuple[Keys, Array]]:
    """A Dict may be a dict of columns or a column of dicts, and a Tuple a column of tuples."""
    if isinstance(value, Mapping):
        for key, part in value.items():
            yield from _leaves(name, (*keys, str(key)), part)
        return
    try:
        array = as_array(value)
        if array.dtype.kind not in "OSU":
            yield keys, array
            return
    except ValueError:  # The rows differ in shape.
        pass
    rows = list(value) if isinstance(value, list | tuple) else np.atleast_1d(array).tolist()
    first = rows[0] if rows else None
    if isinstance(first, Mapping | tuple) and all(type(row) is type(first) and len(row) == len(first) for row in rows):
        for key in first if isinstance(first, Mapping) else range(len(first)):
            yield from _leaves(name, (*keys, str(key)), [row[key] for row in rows])
    elif _ROLES[name] == "episode" or (keys and all(isinstance(row, str) and not _is_number(row) for row in rows[:9])):
        if _ROLES[name] == "episode" or not rows:  # Other text is left out.
            yield keys, np.array([row if isinstance(row, str | Number) else np.nan for row in rows], object)
    else:
        yield keys, _numbers("/".join((name, *keys)), rows)


def _numbers(name: str, rows: list[Any]) -> Array:
    """Of a column of Python objects, in which None is a missing number."""
    rows = [np.nan if row is None or type(row).__name__ == "NAType" else row for row in rows]
    try:
        if (array := as_array(rows)).dtype.kind in "biuf":
            return array
    except ValueError:
        pass
    cells = [np.array(row, object) for row in rows]
    for number, row in enumerate(cells):
        if odd := [cell for cell in row.flat if not _is_number(cell)]:
            raise InvalidArgumentError(f"in row {number:,}, {name} holds {odd[0]!r:.60}. Give numbers.")
        if row.shape != cells[0].shape:
            raise InvalidArgumentError(
                f"in row {number:,}, {name} has shape {row.shape}, but {cells[0].shape} in row 0. Give one shape."
            )
    raise InvalidArgumentError(f"{name} holds its numbers as text. Convert them, as pandas.to_numeric does.")


def _is_number(value: Any) -> bool:
    try:
        float(value)
    except (TypeError, ValueError):
        return False
    return True


def _remove_closing_rows(roles: dict[str, dict[Keys, Array]], is_episode: bool) -> None:
    """A log may end each episode with a row that holds only its last observation. Only that is kept of it."""
    blank = [array for role in ("action", "reward") for array in roles.get(role, {}).values()]
    if "action" not in roles or not all(array.dtype.kind == "f" and array.ndim and array.size for array in blank):
        return
    ids = np.zeros(len(blank[0])) if is_episode else roles.get("episode", {}).get((), np.zeros(0))
    if any(array.shape[:1] != ids.shape for array in blank):
        return
    closing = np.append(ids[1:] != ids[:-1], True)
    if all(np.isnan(array[closing]).all() for array in blank):
        for role in roles.keys() - {"obs", "returns"}:
            for keys, array in roles[role].items():
                roles[role][keys] = array[~closing] if array.shape[:1] == closing.shape else array
