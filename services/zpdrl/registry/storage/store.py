"""LMDB tables whose every value carries a checksum. Nothing else in zpdrl touches LMDB."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from enum import StrEnum, auto
from pathlib import Path
from typing import Any, Self, TypeVar

import lmdb
from google.protobuf.message import Message
from zlib_ng import zlib_ng

from zpdrl.errors import DataLossError, FailedPreconditionError, ResourceExhaustedError
from zpdrl.folder import backup_file
from zpdrl.registry.storage.space import Space

FORMAT_VERSION = 1
END = 2**64 - 1
MAX_VALUE_BYTES = backup_file.MAX_VALUE_BYTES
_MAX_READERS = 2048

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

    def entries(self, table: Table) -> Iterator[tuple[str, int, memoryview | None]]:
        """Every owner, number and value. The value of an entry that fails its checksum is None."""
        for view, stored in self._lmdb.cursor(self._tables[table]):
            key, value = bytes(view), stored[4:]
            sound = _checksum(key, value) == stored[:4]
            yield key[:-9].decode(errors="replace"), int.from_bytes(key[-8:], "big"), value if sound else None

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
        self._folder, self._space = folder, Space(folder)
        self._space.reserve_lock_file(_MAX_READERS)
        try:
            with self._lmdb_errors():
                # lib_version fixes the file format, which would otherwise follow the library's default.
                self._lmdb = lmdb.open(
                    str(folder), self._space.map_bytes, mode=0o700, max_readers=_MAX_READERS, max_dbs=64, lib_version=0
                )
        except lmdb.InvalidError:
            raise DataLossError(f"The store in {folder} is damaged. Restore a backup into a new folder.") from None
        except lmdb.Error as error:
            raise FailedPreconditionError(
                f"Cannot open the store: {error}. Its folder must be yours to write to, on a local disk."
            ) from None
        self._page_bytes: int = self._lmdb.stat()["psize"]
        try:
            with self._lmdb_errors():
                self._open_tables()
            self.identity = self._identify()
        except BaseException:
            self.close()
            raise

    def _open_tables(self) -> None:
        # Reading a mapped page that the file lacks would kill the process.
        if self._space.file_bytes() < (self._lmdb.info()["last_pgno"] + 1) * self._page_bytes:
            raise DataLossError(f"The store in {self._folder} is cut short. Restore a backup into a new folder.")
        self._tables = {Table.META: self._lmdb.open_db(Table.META.encode())}
        version = int(self._meta("format") or 0)
        if version > FORMAT_VERSION:
            raise FailedPreconditionError(
                f"The store in {self._folder} has format {version}, and this zpdrl reads up to {FORMAT_VERSION}. "
                "Upgrade it."
            )
        with self._lmdb.begin(write=True) as creating:
            self._tables = {table: self._lmdb.open_db(table.encode(), txn=creating) for table in Table}
            if not version:
                Transaction(creating, self._tables).put(Table.META, "format", 0, b"%d" % FORMAT_VERSION)

    def _identify(self) -> str:
        """What tells this store's backups from others'. It is tied to the file, so a copy gets one of its own."""
        identity, _, inode = self._meta("identity").partition(" ")
        if inode != (present := str((self._folder / "data.mdb").stat().st_ino)):
            identity = secrets.token_hex(8)
            # On a full disk it lasts only until the store is closed, rather than keep the store from opening.
            with suppress(ResourceExhaustedError), self.write() as txn:
                txn.put(Table.META, "identity", 0, f"{identity} {present}".encode())
        return identity

    def _meta(self, name: str) -> str:
        """A damaged entry reads as missing, and so is written anew: it must not lock users out of all the rest."""
        with self.read() as txn:
            return next((str(value, "ascii") for key, _, value in txn.entries(Table.META) if key == name and value), "")

    @contextmanager
    def read(self) -> Iterator[Transaction]:
        """Never hold one across a `yield`: a long read stops LMDB from reusing pages."""
        with self._lmdb_errors(), self._lmdb.begin(buffers=True) as txn:
            yield Transaction(txn, self._tables)

    @contextmanager
    def write(self, adding: int | None = None) -> Iterator[Transaction]:
        """On disk when the block ends, and undone if it raises. Near a full disk or map, `adding` data is refused."""
        if adding is not None:
            self._space.require(adding, self.used_bytes)
        with self._lmdb_errors(), self._lmdb.begin(write=True, buffers=True) as txn:
            yield Transaction(txn, self._tables)

    def used_bytes(self) -> int:
        with self._lmdb.begin() as txn:
            stats = [txn.stat(table) for table in self._tables.values()]
        pages: int = sum(stat["branch_pages"] + stat["leaf_pages"] + stat["overflow_pages"] for stat in stats)
        return pages * self._page_bytes

    def room(self) -> int:
        """Bytes left for appends."""
        return self._space.room(self.used_bytes())

    @contextmanager
    def _lmdb_errors(self) -> Iterator[None]:
        try:
            yield
        except (lmdb.CorruptedError, lmdb.PageNotFoundError) as error:
            raise DataLossError(f"The store is damaged ({error}). Restore a backup into a new folder.") from None
        except (lmdb.MapFullError, lmdb.MemoryError):
            raise self._space.map_full() from None
        except lmdb.Error as error:
            if self._space.is_disk_full(str(error)):
                raise self._space.disk_full() from None
            raise

    def close(self) -> None:
        self._lmdb.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
