"""LMDB tables whose every value carries a checksum. Nothing else in zpdrl touches LMDB."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum, auto
from pathlib import Path
from typing import Any, Self, TypeVar

import lmdb
from google.protobuf.message import Message
from zlib_ng import zlib_ng

from zpdrl.errors import DataLossError, FailedPreconditionError, ResourceExhaustedError

FORMAT_VERSION = 1
END = 2**64 - 1
MAX_VALUE_BYTES = 256 << 20
_MAX_READERS = 2048
# Appends stop while this much of the disk is left, so that reports and deletes, which need pages too, go on.
_RESERVE_BYTES = 64 << 20
# Address space, not disk. Growing the map later would invalidate live readers.
_MAP_BYTES = 1 << 42

M = TypeVar("M", bound=Message)


class Table(StrEnum):
    """A key is an owner (an id, or a name) and a number. docs/storage.md says what each table holds."""

    META = auto()
    NAMES = auto()
    STAGED = auto()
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
    return zlib_ng.crc32(value, zlib_ng.crc32(key)).to_bytes(4, "little")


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
            raise DataLossError(f"The store has lost entry {number} of {owner} in its {table}. Restore a backup.")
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

    def entries(self, table: Table) -> Iterator[tuple[str, int, memoryview]]:
        for view, stored in self._lmdb.cursor(self._tables[table]):
            value = self._verified(table, key := bytes(view), stored)
            yield key[:-9].decode(), int.from_bytes(key[-8:], "big"), value

    def owners(self, table: Table, prefix: str = "") -> list[str]:
        """The owners that have entries, without reading those."""
        cursor, found = self._lmdb.cursor(self._tables[table]), []
        more = cursor.set_range(prefix.encode()) if prefix else cursor.first()
        while more and (owner := bytes(cursor.key())[:-9]).startswith(prefix.encode()):
            found.append(owner.decode(errors="replace"))
            more = cursor.set_range(owner + b"\1")
        return found

    def count(self, table: Table) -> int:
        return int(self._lmdb.stat(self._tables[table])["entries"])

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
            owner = key[:-9].decode(errors="replace")
            raise DataLossError(
                f"Entry {int.from_bytes(key[-8:], 'big')} of {owner} in the store's {table} "
                "fails its checksum. Restore a backup, or delete that recording or lesson."
            )
        return stored[4:]


class Store:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        try:
            # lib_version fixes the file format, which would otherwise follow the library's default.
            self._lmdb = lmdb.open(
                str(folder), _MAP_BYTES, mode=0o700, max_readers=_MAX_READERS, max_dbs=64, lib_version=0
            )
        except lmdb.Error as error:
            raise FailedPreconditionError(
                f"Cannot open the store: {error}. Restore a backup into a new folder."
            ) from None
        info = self._lmdb.info()
        self._page_bytes = self._lmdb.stat()["psize"]
        # Reading a mapped page that the file lacks would kill the process.
        if (folder / "data.mdb").stat().st_size < (info["last_pgno"] + 1) * self._page_bytes:
            self.close()
            raise DataLossError(f"The store in {folder} is cut short. Restore a backup into a new folder.")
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
        with _lmdb_errors(), self._lmdb.begin(buffers=True) as txn:
            yield Transaction(txn, self._tables)

    @contextmanager
    def write(self, adding: int | None = None) -> Iterator[Transaction]:
        """On disk when the block ends, and undone if it raises. Near a full disk, `adding` data is refused."""
        if adding is not None and self._free_bytes() < adding + _RESERVE_BYTES and self.room() < adding:
            raise _disk_full()
        with _lmdb_errors(), self._lmdb.begin(write=True, buffers=True) as txn:
            yield Transaction(txn, self._tables)

    def used_bytes(self) -> int:
        with self._lmdb.begin() as txn:
            stats = [txn.stat(table) for table in self._tables.values()]
        pages: int = sum(stat["branch_pages"] + stat["leaf_pages"] + stat["overflow_pages"] for stat in stats)
        return pages * self._page_bytes

    def room(self) -> int:
        """Bytes left for appends. Deleting does not shrink the file, but frees pages in it."""
        free = self._free_bytes()
        reusable = (self._folder / "data.mdb").stat().st_size - self.used_bytes()
        # Freed pages may be too scattered to use, so some of the reserve has to be real.
        return max(free + reusable - _RESERVE_BYTES, 0) if free > _RESERVE_BYTES // 4 else 0

    def _free_bytes(self) -> int:
        return shutil.disk_usage(self._folder).free

    def close(self) -> None:
        self._lmdb.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


@contextmanager
def _lmdb_errors() -> Iterator[None]:
    try:
        yield
    except (lmdb.CorruptedError, lmdb.PageNotFoundError) as error:
        raise DataLossError(f"The store is damaged ({error}). Restore a backup into a new folder.") from None
    except lmdb.Error as error:
        if isinstance(error, lmdb.MapFullError | lmdb.DiskError) or os.strerror(errno.ENOSPC) in str(error):
            raise _disk_full() from None
        raise


def _disk_full() -> ResourceExhaustedError:
    return ResourceExhaustedError(
        "The registry's disk is nearly full, so it takes no more steps. Delete teachers or lessons, or enlarge it."
    )
