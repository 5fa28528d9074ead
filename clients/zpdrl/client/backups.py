"""Saves a registry's backup as a file."""

import os
import shutil
import tempfile
import time
import warnings
from datetime import UTC, datetime
from pathlib import Path

from zpdrl.client.rpc import Rpc
from zpdrl.errors import AlreadyExistsError, FailedPreconditionError, InvalidArgumentError
from zpdrl.v1.registry_pb2 import BackupStoreRequest, BackupStoreResponse, ListRecordingsRequest, ListRecordingsResponse
from zpdrl.v1.teaching_pb2 import ListLessonsRequest, ListLessonsResponse

_PARTIAL = ".zpdrl-partial-"
_ABANDONED_SECONDS = 3600
_PATTERN = "zpdrl-????????T??????.??????Z.backup"


def save_backup(rpc: Rpc, where: str | os.PathLike[str], keep: int | None) -> Path:
    # Backups from before the store's oldest record may be all that is left of a lost store.
    times = [each.recording.create_time for each in rpc.collect(ListRecordingsResponse, ListRecordingsRequest())]
    times += [each.lesson.create_time for each in rpc.collect(ListLessonsResponse, ListLessonsRequest())]
    began = min(times, default=None)
    target = Path(where)
    if str(where).endswith("/") and not target.is_dir():
        raise InvalidArgumentError(f"There is no folder {where}. Make it first.")
    if keep is not None and not (target.is_dir() and keep > 0):
        raise InvalidArgumentError(f"`keep` counts the backups in a folder. Make {target} one, and keep at least 1.")
    if keep and began is None and any(target.glob(_PATTERN)):
        raise FailedPreconditionError(
            f"The registry is empty, so its backup must not become the latest in {target}. If it had data, restore it."
        )
    path = target / _name_at(time.time()) if target.is_dir() else target
    if path.exists():
        raise AlreadyExistsError(f"{path} exists already. Name a new file, or a folder.")
    if not path.parent.is_dir():
        raise InvalidArgumentError(f"There is no folder {path.parent}. Make it first.")
    for left in target.glob(f"{_PARTIAL}*") if keep else ():
        # By a backup that was killed. One that is running touches its file all the time.
        if all(time.time() - each.stat().st_mtime > _ABANDONED_SECONDS for each in [left, *left.iterdir()]):
            shutil.rmtree(left)
    # Under another name until it is whole, so that a file with a backup's name is always one.
    with tempfile.TemporaryDirectory(prefix=_PARTIAL, dir=path.parent) as scratch:
        partial = Path(scratch, path.name)
        partial.touch(mode=0o600)
        rpc.retrying(lambda: _download(rpc, partial))
        partial.rename(path)
    for old in sorted(target.glob(_PATTERN))[:-keep] if keep else ():
        if began is not None and old.name > _name_at(began):
            old.unlink()
        else:
            warnings.warn(
                f"{old} is older than all the registry holds, so it stays. Restore or delete it.", stacklevel=3
            )
    return path


def _name_at(moment: float) -> str:
    return f"zpdrl-{datetime.fromtimestamp(moment, UTC):%Y%m%dT%H%M%S.%f}Z.backup"


def _download(rpc: Rpc, path: Path) -> None:
    with path.open("wb") as file:
        for reply in rpc.stream(BackupStoreResponse, BackupStoreRequest(), whole_store=True):
            file.write(reply.data)
        file.flush()
        os.fsync(file.fileno())
