"""Checks everything in a store: each checksum, each frame, and that the parts agree."""

from collections.abc import Callable, Iterator

from google.protobuf.message import DecodeError

from zpdrl.errors import DataLossError, ZpdrlError
from zpdrl.experience.checks import check_chunk, frames_through
from zpdrl.experience.layout import Layout
from zpdrl.registry import catalogue, chunks, snapshots
from zpdrl.registry.store import Store, Table, Transaction
from zpdrl.v1.registry_pb2 import VerifyStoreResponse
from zpdrl.v1.resources_pb2 import Lesson, Recording


def verify(store: Store) -> Iterator[VerifyStoreResponse]:
    """One finding for each recording and lesson, each as of one moment, and one for the index of names."""
    with store.read() as txn:
        owners = sorted(
            {owner for table in Table if table not in (Table.META, Table.NAMES) for owner in txn.owners(table)}
        )
        hosts = {lesson.replay_id: lesson.id for lesson in catalogue.sound(txn, Lesson, Table.LESSONS)}
    for owner in owners:
        finding = _finding(store, owner, _check_owner)
        if owner in hosts:  # No listing shows its own id, and only deleting its lesson removes it.
            finding.subject = f"The hosted replay of Lesson {hosts[owner]!r}"
        yield finding
    yield _finding(store, "The index of names", _check_names)


def _finding(
    store: Store, subject: str, check: Callable[[Transaction, VerifyStoreResponse], None]
) -> VerifyStoreResponse:
    finding = VerifyStoreResponse(subject=subject)
    try:
        with store.read() as txn:
            check(txn, finding)
    except (ZpdrlError, DecodeError) as error:
        finding.problem = str(error)
    return finding


def _require(holds: bool, problem: str) -> None:
    if not holds:
        raise DataLossError(problem)


def _check_owner(txn: Transaction, finding: VerifyStoreResponse) -> None:
    owner = finding.subject
    record = txn.message(Recording, Table.RECORDINGS, owner) or txn.message(Lesson, Table.LESSONS, owner)
    finding.subject = catalogue.label(record) if record else owner
    sizes = {table: sum(len(value) for _, value in txn.scan(table, owner)) for table in Table}
    finding.bytes = sum(sizes.values())
    if isinstance(record, Recording):
        _check_chunks(txn, record)
        _check_snapshots(txn, record)
        stored = sizes[Table.CHUNKS] + sizes[Table.FRAMES] + sizes[Table.DICTIONARIES]
        _require(stored == record.stored_bytes, f"Its chunks have {stored} bytes, not {record.stored_bytes}.")
        listed = record.staged or not record.name or catalogue.find_recording(txn, record.name).id == record.id
        _require(listed, "Its name leads to another recording.")
    elif record:
        numbers = [number for number, _ in txn.scan(Table.EVENTS, owner)]
        _require(numbers == list(range(record.progress.events)), "Some of its events are missing.")
        _require(not record.replay_id or catalogue.is_taken(txn, record.replay_id), "Its hosted replay is missing.")
    else:
        # With nothing left, it was deleted since the list was made.
        _require(not finding.bytes, "These entries belong to no recording or lesson.")


def _check_chunks(txn: Transaction, recording: Recording) -> None:
    layout = Layout(recording.environment)
    step = frame = 0
    for chunk in chunks.headers(txn, recording.id, 0):
        # A hosted replay has freed steps before the ones that it samples.
        after_freed = step < chunk.start <= recording.first_step and recording.capacity > 0
        follows = (chunk.start, chunk.first_frame) == (step, frame)
        _require(follows or after_freed, f"Steps are missing or doubled at step {step}.")
        chunks.fill(txn, recording.id, chunk, with_dictionary=True)
        check_chunk(layout, chunk, chunk.dictionary, oldest_frame=0)
        step, frame = chunk.start + chunk.count, frames_through(chunk)
    emptied = recording.first_step == recording.steps
    _require((step, frame) == (recording.steps, recording.frames) or emptied, f"Its steps end early, at {step}.")


def _check_snapshots(txn: Transaction, recording: Recording) -> None:
    _require(not any(snapshots.episodes(txn, recording.id, recording.steps)), "An episode ends after its last step.")
    for index, snapshot in enumerate(recording.snapshots):
        weights = txn.get(Table.WEIGHTS, recording.id, index, verify=False) or b""
        sound = snapshot.index == index and snapshot.start < snapshot.stop <= recording.steps
        _require(sound and len(weights) == snapshot.weights_bytes, f"Snapshot {index} has lost steps or weights.")


def _check_names(txn: Transaction, finding: VerifyStoreResponse) -> None:
    for name, _, an_id in txn.entries(Table.NAMES):
        held = txn.get(Table.RECORDINGS, str(an_id, "ascii"), verify=False)
        _require(held is not None, f"The name {name!r} leads to no recording.")
