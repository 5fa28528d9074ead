"""How the programs that share a registry folder find each other.

One process owns the store, by an exclusive lock, and listens on a socket that only this user can reach. Each client
holds a shared lock, so the kernel does the counting and a killed client is not counted.
"""

import errno
import fcntl
import os
import time
from contextlib import ExitStack
from pathlib import Path
from typing import IO

from zpdrl.errors import FailedPreconditionError, InvalidArgumentError

DEFAULT_FOLDER = "./zpdrl-data"
REGISTRY_VARIABLE = "ZPDRL_REGISTRY"
MAX_MESSAGE_BYTES = 16 << 20
DISK_FULL = (errno.ENOSPC, errno.EDQUOT)


def registry_target(given: str | os.PathLike[str] | None) -> str | os.PathLike[str]:
    """The registry that a user named, or else the default one."""
    target = given or os.environ.get(REGISTRY_VARIABLE) or DEFAULT_FOLDER
    if "://" in str(target):
        raise InvalidArgumentError(f"{target} is a URL. Name a registry as HOST:PORT, or as a folder.")
    return target


def is_address(target: str) -> bool:
    """Whether a --registry value is HOST:PORT rather than a folder."""
    _, colon, port = target.rpartition(":")
    return bool(colon) and port.isascii() and port.isdigit() and "/" not in target


def make_durable(path: Path) -> None:
    """Waits until a file's bytes, or a folder's renames, are on disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def try_to_lock(file: IO[bytes], *, shared: bool = False) -> bool:
    """Whether the lock was free. NFS needs the file open for reading if it is shared, and for writing if not."""
    try:
        fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError as error:
        raise FailedPreconditionError(
            f"The file system of {Path(file.name).parent} does not lock files ({error.strerror}). Use a folder on a "
            "local disk, or mount this one with locks: NFS needs its lock service, and Lustre the option flock."
        ) from None
    return True


class FolderInUseError(FailedPreconditionError):
    """Another process owns the folder."""


class Folder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(os.path.expanduser(path)).resolve()
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            for name in ("owner.lock", "clients.lock"):
                (self.path / name).touch(mode=0o600)
        except OSError as error:
            remedy = "Free some space there" if error.errno in DISK_FULL else "Name a folder that you can write to"
            raise FailedPreconditionError(
                f"{self.path} cannot be a registry folder: {error.strerror}. {remedy}."
            ) from None

    @property
    def address(self) -> str:
        """The owner's socket. It lies outside the folder, because a socket's path is limited to about 100 bytes."""
        sockets = Path(f"/tmp/zpdrl-{os.getuid()}")
        sockets.mkdir(mode=0o700, exist_ok=True)
        status = sockets.lstat()
        if status.st_uid != os.getuid() or status.st_mode & 0o077:
            raise FailedPreconditionError(f"{sockets} is open to other users of this machine. Remove it.")
        # By inode, so that a folder that is deleted and made again does not lead to the old one's owner.
        lock = (self.path / "owner.lock").stat()
        return f"unix:{sockets}/{lock.st_dev:x}-{lock.st_ino:x}"

    def own(self, patience: float) -> IO[bytes]:
        """The owner's lock, which lasts until it is closed. Waits `patience` seconds for another owner to end."""
        deadline = time.monotonic() + patience
        while not (lock := self._lock("owner.lock")):
            if time.monotonic() >= deadline:
                raise FolderInUseError(
                    f"Another process serves {self.path}. Stop the programs that use that folder, or name another."
                )
            time.sleep(0.05)
        return lock

    def try_to_attach(self) -> IO[bytes] | None:
        """A client's lock, unless an owner is shutting down."""
        return self._lock("clients.lock", shared=True)

    def try_to_shut_out_clients(self) -> IO[bytes] | None:
        """A lock that keeps new clients waiting, unless there is a client."""
        return self._lock("clients.lock")

    def _lock(self, name: str, *, shared: bool = False) -> IO[bytes] | None:
        with ExitStack() as undo:
            file = undo.enter_context((self.path / name).open("r+b"))
            if not try_to_lock(file, shared=shared):
                return None
            undo.pop_all()
        return file
