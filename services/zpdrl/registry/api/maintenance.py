"""The calls that look after a whole store."""

from collections.abc import Iterator

from zpdrl.folder import backup_file
from zpdrl.folder.backup_file import Entry
from zpdrl.monitoring.logs import log
from zpdrl.registry.storage.store import Store, Table, Transaction
from zpdrl.registry.storage.verify import check_names, check_owners, describe
from zpdrl.v1 import registry_pb2 as pb


class Maintenance:
    def __init__(self, store: Store) -> None:
        self._store = store

    def verify_store(self, request: pb.VerifyStoreRequest) -> Iterator[pb.VerifyStoreResponse]:
        yield from (finding for _, finding in check_owners(self._store))
        yield check_names(self._store)

    def backup_store(self, request: pb.BackupStoreRequest) -> Iterator[pb.BackupStoreResponse]:
        # Verified first, so that a copy of a damaged store never passes for a complete one.
        damaged: dict[str, str] = {}
        for owner, finding in check_owners(self._store):
            if finding.problem:
                damaged[owner] = finding.subject
            yield pb.BackupStoreResponse()  # So that a cancelled call ends here.
        # One long read, so that the copy is of one moment. Until it ends, the store grows instead of reusing pages.
        with self._store.read() as txn:
            for data in backup_file.write(_entries(txn, self._store.identity, damaged)):
                yield pb.BackupStoreResponse(data=data)
        log("backed up", left_out=list(damaged.values()))


def _entries(txn: Transaction, identity: str, damaged: dict[str, str]) -> Iterator[Entry]:
    """Adds to `damaged` the owners of any entries that have gone bad since the store was verified."""
    yield Entry(backup_file.STORE, identity, 0, b"")
    for table in Table:
        for owner, number, value in txn.entries(table) if table != Table.META else ():
            if value is not None:
                yield Entry(table, owner, number, bytes(value))
            elif table != Table.NAMES and owner not in damaged:  # Restoring makes the index of names anew.
                damaged[owner] = describe(txn, owner)
    for owner, subject in damaged.items():
        yield Entry(backup_file.LEFT_OUT, owner, 0, subject.encode())
