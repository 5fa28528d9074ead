"""Makes a store from a backup."""

import os
import shutil
from typing import IO

from zpdrl.errors import FailedPreconditionError
from zpdrl.folder import Folder, backup_file, make_durable
from zpdrl.registry.storage import catalogue
from zpdrl.registry.storage.store import Store, Table, Transaction
from zpdrl.registry.storage.verify import check_owners, describe
from zpdrl.v1.resources_pb2 import Lesson, Recording

_ENTRY_BYTES_A_COMMIT = 32 << 20
# The new store has its own `meta`, and so its own identity: it may come to run beside the one that was backed up.
_COPIED = {str(table): table for table in Table if table != Table.META}


def restore(file: IO[bytes], folder: Folder, patience: float) -> list[str]:
    """Makes a folder's store, verified or not at all, and never over one that holds anything.

    Returns the recordings and lessons that are left out because they are damaged.
    """
    with folder.own(patience):
        _require_empty(folder)
        scratch = folder.path / "restoring"
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir(mode=0o700)
        try:
            with Store(scratch) as store:
                left_out = _leave_out(store, _fill(store, file))
            os.replace(scratch / "data.mdb", folder.path / "data.mdb")
            make_durable(folder.path)
        finally:
            shutil.rmtree(scratch)
    return left_out


def _require_empty(folder: Folder) -> None:
    if (folder.path / "data.mdb").exists():
        with Store(folder.path) as store, store.read() as txn:
            if txn.count(Table.RECORDINGS) or txn.count(Table.LESSONS):
                raise FailedPreconditionError(f"{folder.path} holds a store already. Restore into a new folder.")


def _fill(store: Store, file: IO[bytes]) -> dict[str, str]:
    """Returns the owners that lack entries, each with what the backup calls it, if anything."""
    damaged: dict[str, str] = {}

    def note(entry: backup_file.Entry) -> None:
        if entry.table not in (backup_file.STORE, Table.NAMES):  # These are made anew.
            damaged[entry.owner] = ""

    entries = backup_file.read(file, on_damage=note)
    size = _ENTRY_BYTES_A_COMMIT
    while size >= _ENTRY_BYTES_A_COMMIT:
        with store.write() as txn:
            size = 0
            while size < _ENTRY_BYTES_A_COMMIT and (entry := next(entries, None)):
                if entry.table in _COPIED:
                    txn.put(_COPIED[entry.table], entry.owner, entry.number, entry.value)
                elif entry.table == backup_file.LEFT_OUT:
                    damaged[entry.owner] = entry.value.decode(errors="replace")
                size += len(entry.value) + 64
    return damaged


def _leave_out(store: Store, damaged: dict[str, str]) -> list[str]:
    """Erases each damaged recording or lesson whole: with an entry missing it could give wrong scores or rows."""
    damaged = damaged | {owner: finding.subject for owner, finding in check_owners(store) if finding.problem}
    with store.write() as txn:
        subjects = [subject or describe(txn, owner) for owner, subject in damaged.items()]
        hosts = [each.id for each in catalogue.sound(txn, Lesson, Table.LESSONS) if each.replay_id in damaged]
        for owner in [*damaged, *hosts]:
            catalogue.erase(txn, owner)
        _mend_references(txn)
    return sorted(subjects)


def _mend_references(txn: Transaction) -> None:
    """Makes the index of names from the recordings, and erases the hosted replays whose lessons are gone."""
    for name in txn.owners(Table.NAMES):
        txn.drop(Table.NAMES, name)
    hosted = {lesson.replay_id for lesson in catalogue.sound(txn, Lesson, Table.LESSONS)}
    for recording in catalogue.sound(txn, Recording, Table.RECORDINGS):
        if recording.capacity and recording.id not in hosted:
            catalogue.erase(txn, recording.id)
        elif recording.name and not recording.staged:
            txn.put(Table.NAMES, recording.name, 0, recording.id.encode())
