"""How far a store can grow: until its disk is full, or its map into the process's address space."""

import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from zpdrl.errors import ResourceExhaustedError
from zpdrl.folder import DISK_FULL
from zpdrl.monitoring.address_space import address_space_left

# Appends stop while this much is left, so that reports and deletes, which need pages too, go on.
_RESERVE_BYTES = 64 << 20
_LARGEST_MAP_BYTES = 1 << 42
# Under a limit on address space, threads and caches get half of it, but no more than this.
_MOST_UNMAPPED_BYTES = 16 << 30
_NO_ROOM_BYTES = 1 << 20


class Space:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        left = address_space_left()
        self._most_bytes = int(min(max(left / 2, left - _MOST_UNMAPPED_BYTES), _LARGEST_MAP_BYTES))
        # All at once, as growing the map later would invalidate live readers. A store that has outgrown its share
        # under a higher limit can still be read and deleted from, if it leaves the threads a quarter.
        self.map_bytes = max(self._most_bytes, self.file_bytes() + _RESERVE_BYTES)
        if self.map_bytes > max(0.75 * left, self._most_bytes + _RESERVE_BYTES):
            raise self.map_full()

    def file_bytes(self) -> int:
        with suppress(FileNotFoundError):
            return (self._folder / "data.mdb").stat().st_size
        return 0

    def reserve_lock_file(self, readers: int) -> None:
        """LMDB maps it sparse, and on a full disk the first write to such a page kills the process."""
        if not self.file_bytes() and self._free_bytes() < _NO_ROOM_BYTES:  # Half a new store would read as damaged.
            raise self.disk_full()
        if hasattr(os, "posix_fallocate"):
            try:
                (path := self._folder / "lock.mdb").touch(mode=0o600)
                with path.open("ab") as file:
                    os.posix_fallocate(file.fileno(), 0, 64 * (readers + 2))  # A cache line each, and its header.
            except OSError as error:
                if error.errno in DISK_FULL:  # Anything else either does no harm, or is for LMDB to report.
                    raise self.disk_full() from None

    def require(self, adding: int, used_bytes: Callable[[], int]) -> None:
        for growth, error in self._growth():
            if growth < adding + _RESERVE_BYTES and self._room(growth, used_bytes()) < adding:
                raise error()

    def room(self, used_bytes: int) -> int:
        return min(self._room(growth, used_bytes) for growth, _ in self._growth())

    def _growth(self) -> list[tuple[int, Callable[[], ResourceExhaustedError]]]:
        """By how much the disk and the map each let the file grow."""
        return [(self._free_bytes(), self.disk_full), (self.map_bytes - self.file_bytes(), self.map_full)]

    def _room(self, growth: int, used_bytes: int) -> int:
        """Deleting does not shrink the file, but frees pages in it."""
        reusable = self.file_bytes() - used_bytes
        # Freed pages may be too scattered to use, so some of the reserve has to be real.
        return max(growth + reusable - _RESERVE_BYTES, 0) if growth > _RESERVE_BYTES // 4 else 0

    def _free_bytes(self) -> int:
        return shutil.disk_usage(self._folder).free

    def is_disk_full(self, lmdb_message: str) -> bool:
        """LMDB reports a write that was cut short as an I/O error."""
        return any(os.strerror(code) in lmdb_message for code in DISK_FULL) or self._free_bytes() < _NO_ROOM_BYTES

    def disk_full(self) -> ResourceExhaustedError:
        return ResourceExhaustedError(
            "The registry's disk is full or nearly full, or its quota is used up. Free some space there, delete "
            "teachers or lessons, or enlarge it."
        )

    def map_full(self) -> ResourceExhaustedError:
        if self._most_bytes == _LARGEST_MAP_BYTES:
            return ResourceExhaustedError(
                "The registry cannot map more of its store, which holds at most 4 TiB. Delete teachers or lessons, or "
                "split them over registries."
            )
        return ResourceExhaustedError(
            f"The store has outgrown the {self._most_bytes / 1e9:,.1f} GB that the registry's limit on address space "
            f"(ulimit -v) leaves it; its file has {self.file_bytes() / 1e9:,.1f} GB. Raise the limit, or run "
            "`zpdrl serve` where there is none and connect to that."
        )
