"""Saves a registry's backup as a file, and deletes the same store's older ones."""

import os
import shutil
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from zpdrl.client.transport.rpc import Rpc
from zpdrl.errors import AlreadyExistsError, DataLossError, InvalidArgumentError, ResourceExhaustedError
from zpdrl.folder import DISK_FULL, backup_file, make_durable
from zpdrl.folder.backup_names import backups_in, new_name
from zpdrl.v1.registry_pb2 import BackupStoreRequest, BackupStoreResponse

_PARTIAL = ".zpdrl-partial-"
_ABANDONED_SECONDS = 3600


def save_backup(rpc: Rpc, where: str | os.PathLike[str], keep: int | None) -> Path:
    """Of a damaged store it saves all that is sound, and then raises DataLossError."""
    target = Path(where)
    if str(where).endswith("/") and not target.is_dir():
        raise InvalidArgumentError(f"There is no folder {where}. Make it first.")
    if keep is not None and not (target.is_dir() and keep > 0):
        raise InvalidArgumentError(f"`keep` counts the backups in a folder. Make {target} one, and keep at least 1.")
    if target.exists() and not target.is_dir():
        raise AlreadyExistsError(f"{target} exists already. Name a new file, or a folder.")
    folder = target if target.is_dir() else target.parent
    if not folder.is_dir():
        raise InvalidArgumentError(f"There is no folder {folder}. Make it first.")
    if keep:
        _delete_abandoned(folder)
    try:
        # Under another name until it is whole, so that a file with a backup's name is always one.
        with tempfile.TemporaryDirectory(prefix=_PARTIAL, dir=folder) as scratch:
            partial = Path(scratch, "backup")
            partial.touch(mode=0o600)
            rpc.retrying(lambda: _download(rpc, partial))
            store, left_out = _read_back(partial)
            path = partial.rename(folder / new_name(store, complete=not left_out) if target == folder else target)
    except OSError as error:
        if error.errno not in DISK_FULL:
            raise
        raise ResourceExhaustedError(
            f"The backup does not fit into {folder}: {error.strerror}. Enlarge it, or delete backups there. Those of "
            "other stores, and of this one before it was restored, are never deleted for you."
        ) from None
    make_durable(folder)
    if keep and store:
        _delete_older(path, store, keep)
    if left_out:
        raise DataLossError(
            f"Wrote {path}, but without what is damaged: {'; '.join(left_out)}. Restore an earlier backup into a new "
            "folder to get that back, or delete it from this store."
        )
    return path


def _download(rpc: Rpc, path: Path) -> None:
    with path.open("wb") as file:
        for reply in rpc.stream(BackupStoreResponse, BackupStoreRequest(), whole_store=True):
            file.write(reply.data)
            os.utime(path)  # The registry sends no data while it verifies, and the file must not look abandoned.
        file.flush()
        os.fsync(file.fileno())


def _read_back(path: Path) -> tuple[str | None, list[str]]:
    """Checks the file before it can push out others. Returns its store's identity, and what it lacks."""
    store, left_out = None, []
    with path.open("rb") as file:
        for entry in backup_file.read(file):
            if entry.table == backup_file.STORE and entry.owner.isalnum():
                store = entry.owner
            elif entry.table == backup_file.LEFT_OUT:
                left_out.append(entry.value.decode())
    return store, left_out


def _delete_older(new: Path, store: str, keep: int) -> None:
    own = [backup for backup in backups_in(new.parent) if backup.store == store]
    # The new one is last, even if the clock has been set back.
    own.sort(key=lambda backup: backup.path == new)
    # The last complete backup alone holds what has been damaged since.
    spared = {new, *[backup.path for backup in own if backup.complete][-1:]}
    others = [backup.path for backup in reversed(own) if backup.path not in spared]
    for path in others[max(keep - len(spared), 0) :]:
        path.unlink(missing_ok=True)


def _delete_abandoned(folder: Path) -> None:
    """What killed backups have left. One that is running touches its file all the time."""
    for left in folder.glob(f"{_PARTIAL}*"):
        with suppress(FileNotFoundError, PermissionError):  # It has just ended, or is another user's.
            if all(time.time() - each.stat().st_mtime > _ABANDONED_SECONDS for each in [left, *left.iterdir()]):
                shutil.rmtree(left)
