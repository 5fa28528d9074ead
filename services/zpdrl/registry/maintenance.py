"""The calls that look after a whole store, and restoring one."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from zpdrl.errors import DataLossError, FailedPreconditionError
from zpdrl.folder import Folder
from zpdrl.monitoring.logs import log
from zpdrl.registry import backup
from zpdrl.registry.store import Store, Table
from zpdrl.registry.verify import verify
from zpdrl.v1 import registry_pb2 as pb

_ENTRY_BYTES_A_COMMIT = 32 << 20


class Maintenance:
    def __init__(self, store: Store) -> None:
        self._store = store

    def verify_store(self, request: pb.VerifyStoreRequest) -> Iterator[pb.VerifyStoreResponse]:
        return verify(self._store)

    def backup_store(self, request: pb.BackupStoreRequest) -> Iterator[pb.BackupStoreResponse]:
        # One long read, so that the copy is of one moment. Until it ends, the store grows instead of reusing pages.
        with self._store.read() as txn:
            for data in backup.write(txn):
                yield pb.BackupStoreResponse(data=data)
        log("backed up")


def restore(file: IO[bytes], folder: Folder, patience: float) -> None:
    """Makes a folder's store from a backup, whole and verified or not at all. Never over one that holds anything."""
    with folder.own(patience):
        _require_empty(folder.path)
        scratch = folder.path / "restoring"
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir(mode=0o700)
        try:
            with Store(scratch) as store:
                _fill(store, backup.read(file))
                if problems := [f"{each.subject}: {each.problem}" for each in verify(store) if each.problem]:
                    raise DataLossError(f"The backup holds damaged data. Restore an earlier one. {problems[0]}")
            os.replace(scratch / "data.mdb", folder.path / "data.mdb")
            directory = os.open(folder.path, os.O_RDONLY)
            os.fsync(directory)
            os.close(directory)
        finally:
            shutil.rmtree(scratch)


def _require_empty(path: Path) -> None:
    if (path / "data.mdb").exists():
        with Store(path) as store, store.read() as txn:
            if txn.count(Table.RECORDINGS) or txn.count(Table.LESSONS):
                raise FailedPreconditionError(f"{path} holds a store already. Restore into a new folder.")


def _fill(store: Store, entries: Iterator[backup.Entry]) -> None:
    size = _ENTRY_BYTES_A_COMMIT
    while size >= _ENTRY_BYTES_A_COMMIT:
        with store.write() as txn:
            size = 0
            while size < _ENTRY_BYTES_A_COMMIT and (entry := next(entries, None)):
                txn.put(*entry)
                size += len(entry.value) + 64
