"""LMDB tables whose every value carries a checksum. Nothing else in zpdrl touches LMDB."""

import errno
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum, auto
from pathlib import Path
from typing import Any, TypeVar

import lmdb
from google.protobuf.message import Message

from zpdrl.errors import DataLossError, FailedPreconditionError, ResourceExhaustedError

FORMAT_VERSION = 1
END = 2**64 - 1
MAX_READERS = 1024
# Address space, not disk. Growing the map later would invalidate live readers.
_MAP_BYTES = 1 << 42

M = TypeVar("M", bound=Message)


class Table(StrEnum):
    """A key is an owner (an id, or a name) and a number. docs/storage.md says what each table holds."""

    META = auto()
    NAMES = auto()
    RECORDINGS = auto()
    CHUNKS = auto()
    FRAMES = auto()
    DICTIONARIES = auto()
    EPISODES = auto()
    WEIGHTS = auto()
    RECEIPTS = auto()
    LESSONS = auto()
    EVENTS = auto()


def _key(owner: str, number: int) -> bytes:
    return owner.encode() + b"\0" + number.to_bytes(8, "big")


def _checksum(key: bytes, value: bytes | memoryview) -> bytes:
    return zlib.crc32(value, zlib.crc32(key)).to_bytes(4, "little")


class Transaction:
    """The views that it returns are valid until its next write, or its end."""

    def __init__(self, lmdb_transaction: Any, tables: dict[Table, Any]) -> None:
        self._lmdb, self._tables = lmdb_transaction, tables

    def get(self, table: Table, owner: str, number: int = 0, *, verify: bool = True) -> memoryview | None:
        key = _key(owner, number)
        stored: memoryview | None = self._lmdb.get(key, db=self._tables[table])
        if stored is None:
            return None
        return self._verified(table, key, stored) if verify else stored[4:]

    def require(self, table: Table, owner: str, number: int = 0, *, verify: bool = True) -> memoryview:
        value = self.get(table, owner, number, verify=verify)
        if value is None:
            raise DataLossError(f"The store has lost entry {number} of {owner} in its {table}. Restore a copy of it.")
        return value

    def message(self, kind: type[M], table: Table, owner: str) -> M | None:
        value = self.get(table, owner)
        return None if value is None else kind.FromString(bytes(value))

    def put(self, table: Table, owner: str, number: int, value: bytes) -> None:
        key = _key(owner, number)
        self._lmdb.put(key, _checksum(key, value) + value, db=self._tables[table])

    def scan(self, table: Table, owner: str, start: int = 0, stop: int = END) -> Iterator[tuple[int, memoryview]]:
        cursor, last = self._lmdb.cursor(self._tables[table]), _key(owner, stop)
        if cursor.set_range(_key(owner, max(start, 0))):
            for view, stored in cursor:
                if (key := bytes(view)) >= last:
                    return
                yield int.from_bytes(key[-8:], "big"), self._verified(table, key, stored)

    def scan_all(self, table: Table) -> Iterator[memoryview]:
        for key, stored in self._lmdb.cursor(self._tables[table]):
            yield self._verified(table, bytes(key), stored)

    def floor(self, table: Table, owner: str, number: int) -> int | None:
        """The owner's highest number that is at most `number`."""
        if number < 0:
            return None
        cursor, wanted = self._lmdb.cursor(self._tables[table]), _key(owner, number)
        found = (bytes(cursor.key()) == wanted or cursor.prev()) if cursor.set_range(wanted) else cursor.last()
        key = bytes(cursor.key()) if found else b""
        return int.from_bytes(key[-8:], "big") if key[:-8] == wanted[:-8] else None

    def drop(self, table: Table, owner: str, start: int = 0, stop: int = END) -> int:
        """Deletes a range of numbers. Returns the size of their values."""
        cursor, last, size = self._lmdb.cursor(self._tables[table]), _key(owner, stop), 0
        cursor.set_range(_key(owner, start))
        while b"" < bytes(cursor.key()) < last:
            size += len(cursor.value()) - 4
            cursor.delete()
        return size

    @staticmethod
    def _verified(table: Table, key: bytes, stored: memoryview) -> memoryview:
        if _checksum(key, stored[4:]) != stored[:4]:
            raise DataLossError(
                f"Entry {int.from_bytes(key[-8:], 'big')} of {key[:-9]!r} in the store's {table} fails its checksum. "
                "Restore a copy of the store, or delete that recording or lesson."
            )
        return stored[4:]


class Store:
    def __init__(self, folder: Path) -> None:
        try:
            # lib_version fixes the file format, which would otherwise follow the library's default.
            self._lmdb = lmdb.open(
                str(folder), _MAP_BYTES, mode=0o700, max_readers=MAX_READERS, max_dbs=64, lib_version=0
            )
        except lmdb.Error as error:
            raise FailedPreconditionError(f"Cannot open the store: {error}. Name another folder.") from None
        self._tables = {Table.META: self._lmdb.open_db(Table.META.encode())}
        with self.read() as txn:
            version = int(bytes(txn.get(Table.META, "format") or b"0"))
        if version > FORMAT_VERSION:
            self.close()
            raise FailedPreconditionError(
                f"The store in {folder} has format {version}, and this zpdrl reads up to {FORMAT_VERSION}. Upgrade it."
            )
        with self._lmdb.begin(write=True) as creating:
            self._tables = {table: self._lmdb.open_db(table.encode(), txn=creating) for table in Table}
            if not version:
                Transaction(creating, self._tables).put(Table.META, "format", 0, b"%d" % FORMAT_VERSION)

    @contextmanager
    def read(self) -> Iterator[Transaction]:
        """Never hold one across a `yield`: a long read stops LMDB from reusing pages."""
        with self._lmdb.begin(buffers=True) as txn:
            yield Transaction(txn, self._tables)

    @contextmanager
    def write(self) -> Iterator[Transaction]:
        """On disk when the block ends, and undone if it raises."""
        try:
            with self._lmdb.begin(write=True, buffers=True) as txn:
                yield Transaction(txn, self._tables)
        except lmdb.Error as error:
            if isinstance(error, lmdb.MapFullError | lmdb.DiskError) or os.strerror(errno.ENOSPC) in str(error):
                raise ResourceExhaustedError("The registry's disk is full. Free some space, and resume.") from None
            raise

    def close(self) -> None:
        self._lmdb.close()
