"""Checks everything in a store: each checksum, each frame, and that the parts agree."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import suppress

from google.protobuf.message import DecodeError

from zpdrl.errors import DataLossError, ZpdrlError
from zpdrl.experience.encoding.checks import check_chunk, frames_through
from zpdrl.experience.schema.layout import Layout
from zpdrl.registry.storage import catalogue, chunks, snapshots
from zpdrl.registry.storage.store import Store, Table, Transaction
from zpdrl.v1.registry_pb2 import VerifyStoreResponse
from zpdrl.v1.resources_pb2 import Lesson, Recording


def check_owners(store: Store) -> Iterator[tuple[str, VerifyStoreResponse]]:
    """The id of each recording and lesson, and a finding for it as of one moment."""
    with store.read() as txn:
        owners = sorted(
            {owner for table in Table if table not in (Table.META, Table.NAMES) for owner in txn.owners(table)}
        )
        hosts = {lesson.replay_id: lesson.id for lesson in catalogue.sound(txn, Lesson, Table.LESSONS)}
    for owner in owners:
        finding = _finding(store, owner, _check_owner)
        if owner in hosts:  # No listing shows its own id, and only deleting its lesson removes it.
            finding.subject = f"The hosted replay of Lesson {hosts[owner]!r}"
        yield owner, finding


def check_names(store: Store) -> VerifyStoreResponse:
    return _finding(store, "The index of names", _check_names)


def describe(txn: Transaction, owner: str) -> str:
    """What a user knows an owner as, even if its record is damaged or gone."""
    with suppress(DataLossError, DecodeError):
        if record := _record(txn, owner):
            return catalogue.label(record)
    named = (name for name, _, an_id in txn.entries(Table.NAMES) if an_id and bytes(an_id) == owner.encode())
    return next((f"Recording {name!r}" for name in named), owner)


def _record(txn: Transaction, owner: str) -> Recording | Lesson | None:
    return txn.message(Recording, Table.RECORDINGS, owner) or txn.message(Lesson, Table.LESSONS, owner)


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
    finding.subject = describe(txn, owner)
    record = _record(txn, owner)
    sizes = {table: sum(len(value) for _, value in txn.scan(table, owner)) for table in Table}
    finding.bytes = sum(sizes.values())
    if isinstance(record, Recording):
        _check_chunks(txn, record)
        _check_snapshots(txn, record)
        stored = sizes[Table.CHUNKS] + sizes[Table.FRAMES] + sizes[Table.DICTIONARIES]
        _require(stored == record.stored_bytes, f"Its chunks have {stored} bytes, not {record.stored_bytes}.")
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
    ends = [episode.step for episode in snapshots.episodes(txn, recording.id)]
    _require(max(ends, default=-1) < recording.steps, "An episode ends after its last step.")
    for index, snapshot in enumerate(recording.snapshots):
        weights = txn.get(Table.WEIGHTS, recording.id, index, verify=False) or b""
        sound = snapshot.index == index and snapshot.start < snapshot.stop <= recording.steps
        _require(sound and len(weights) == snapshot.weights_bytes, f"Snapshot {index} has lost steps or weights.")
        ended = bisect_left(ends, snapshot.stop) - bisect_left(ends, snapshot.start)
        _require(ended == snapshot.episodes, f"Snapshot {index} has {ended} episodes, not {snapshot.episodes}.")


def _check_names(txn: Transaction, finding: VerifyStoreResponse) -> None:
    remedy = "Back the store up and restore it, which makes the index anew."
    index = {name: bytes(an_id or b"").decode() for name, _, an_id in txn.entries(Table.NAMES)}
    for name, an_id in index.items():
        held = an_id and txn.get(Table.RECORDINGS, an_id, verify=False) is not None
        _require(bool(held), f"The name {name!r} leads to no recording. {remedy}")
    for recording in catalogue.sound(txn, Recording, Table.RECORDINGS):
        listed = recording.staged or not recording.name or index.get(recording.name) == recording.id
        _require(listed, f"The name {recording.name!r} does not lead to its recording. {remedy}")
