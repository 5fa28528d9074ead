"""Puts rows into another order on disk, so that memory does not grow with their number."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import groupby
from typing import Any

import numpy as np
import zstandard

from zpdrl.adapters.data.refusals import reading
from zpdrl.adapters.data.rows import joined, piece_rows, split_runs
from zpdrl.errors import InvalidArgumentError, ResourceExhaustedError
from zpdrl.experience.schema.array_spec import Array


class Spool:
    """Rows in numbered groups. They come back by the group's rank, then its number, then their order of arrival."""

    def __init__(self, database: sqlite3.Connection, dtype: np.dtype[Any]) -> None:
        self.dtype, self._database = dtype, database
        self._compress = zstandard.ZstdCompressor(level=1).compress
        self._decompress = zstandard.ZstdDecompressor().decompress
        database.executescript(
            "CREATE TABLE parts (number INTEGER, data BLOB); CREATE INDEX by_number ON parts (number);"
            "CREATE TABLE ranks (number INTEGER PRIMARY KEY, rank REAL);"
        )

    def add(self, number: int, rows: Array) -> None:
        self._database.execute("INSERT INTO parts VALUES (?, ?)", (number, self._compress(rows.tobytes())))

    def rank(self, number: int, rank: float) -> None:
        """A group that is never ranked comes after all that are."""
        self._database.execute("INSERT INTO ranks VALUES (?, ?)", (number, rank))

    def parts(self) -> Iterator[tuple[int, Array]]:
        order = "SELECT number, parts.rowid FROM parts LEFT JOIN ranks USING (number) ORDER BY rank NULLS LAST, 1, 2"
        for number, part in self._database.execute(order):
            # Fetched apart, or the sort would copy all the data.
            (data,) = self._database.execute("SELECT data FROM parts WHERE rowid = ?", (part,)).fetchone()
            yield number, np.frombuffer(self._decompress(data), self.dtype)

    def pieces(self) -> Iterator[Array]:
        return joined(rows for _, rows in self.parts())


@contextmanager
def open_spool(dtype: np.dtype[Any]) -> Iterator[Spool]:
    try:
        # With no name, SQLite keeps a temporary file that not even a kill leaves behind.
        with closing(sqlite3.connect("")) as database:
            yield Spool(database, dtype)
    except sqlite3.OperationalError as error:
        raise ResourceExhaustedError(
            f"The steps cannot be sorted in a temporary file ({error}). Set TMPDIR to a folder with more room."
        ) from None


def sort_by_run(spool: Spool, pieces: Iterable[Array]) -> int:
    """Untangles a recording's lanes into whole runs, in the order of their starts. Returns the number of runs."""
    starts: dict[int, int] = {}
    runs = 0
    for rows in pieces:
        runs += int(rows["first"].sum())
        for lane in np.unique(rows["lane"]).tolist():
            for run in split_runs(rows[rows["lane"] == lane]):
                if run["first"][0]:
                    starts[lane] = int(run["step"][0])
                spool.add(starts[lane], run)
    return runs


def sort_by_return(spool: Spool, pieces: Iterable[Array]) -> None:
    """Whole games in one lane, from the lowest score to the highest, and then the steps of unfinished games."""
    games: dict[int, int] = {}  # The unfinished game of each lane.
    ended: dict[int, bool] = {}
    for number, run in enumerate(run for rows in pieces for run in split_runs(rows)):
        lane, last = int(run["lane"][0]), run[-1]
        # A game goes on after a lost life, but not after a cut.
        if lane not in games or (run["first"][0] and not ended[lane]):
            games[lane] = number
        ended[lane] = bool(last["terminated"] or last["truncated"])
        run["lane"] = 0
        spool.add(games[lane], run)
        if not np.isnan(last["score"]):
            spool.rank(games.pop(lane), float(last["score"]))


def sort_by_step(spool: Spool, pieces: Iterable[Array]) -> None:
    """Undoes `sort_by_run`, down to blocks of consecutive steps. `interleaved` does the rest."""
    size = piece_rows(spool.dtype)
    for rows in pieces:
        blocks = rows["step"] // size
        for block in np.unique(blocks).tolist():
            spool.add(block, rows[blocks == block])


def interleaved(spool: Spool, file: object) -> Iterator[Array]:
    done = 0
    for _, parts in groupby(spool.parts(), key=lambda part: part[0]):
        rows = np.frombuffer(b"".join(part.tobytes() for _, part in parts), spool.dtype)
        rows = rows[np.argsort(rows["step"])]
        if not np.array_equal(rows["step"], np.arange(done, done + len(rows))):
            with reading(file):
                raise InvalidArgumentError("its notes repeat or skip a step's number. Export the teacher again.")
        done += len(rows)
        yield rows
