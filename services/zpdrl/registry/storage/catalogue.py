"""Finds, saves and erases the records of recordings and lessons."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TypeVar

from zpdrl.errors import (
    AlreadyExistsError,
    DataLossError,
    FailedPreconditionError,
    NotFoundError,
    ResourceExhaustedError,
    did_you_mean,
)
from zpdrl.registry.storage.store import Table, Transaction
from zpdrl.registry.storage.writers import check_epoch, check_name, is_id, is_name
from zpdrl.v1.resources_pb2 import REPLAY_HOSTED, Lesson, Recording

SILENCE_SECONDS = 600
_SHORTEST_PREFIX = 8
_MOST_NAMED = 10
MAX_RECORDS = 100_000
Record = TypeVar("Record", Recording, Lesson)


def label(record: Recording | Lesson) -> str:
    return f"{type(record).__name__} {record.name or record.id!r}"


def save(txn: Transaction, record: Recording | Lesson) -> None:
    """For what a record's own writer does, which shows that it was alive."""
    record.update_time = time.time()
    put(txn, record)


def put(txn: Transaction, record: Recording | Lesson) -> None:
    table = Table.RECORDINGS if isinstance(record, Recording) else Table.LESSONS
    txn.put(table, record.id, 0, record.SerializeToString())


def is_silent(record: Recording | Lesson) -> bool:
    return time.time() - record.update_time >= SILENCE_SECONDS


def erase(txn: Transaction, an_id: str) -> None:
    """Works on a damaged record too, since deleting is a remedy for one."""
    for name in txn.owners(Table.NAMES):
        if _id_named(txn, name) == an_id:
            txn.drop(Table.NAMES, name)
    for table in Table:
        txn.drop(table, an_id)


def if_sound(txn: Transaction, kind: type[Record], an_id: str) -> Record | None:
    """The record if it passes its checksum, so that a damaged one does not stop work on the others."""
    with suppress(DataLossError):
        return txn.message(kind, Table.RECORDINGS if kind is Recording else Table.LESSONS, an_id)
    return None


def sound(txn: Transaction, kind: type[Record], table: Table) -> Iterator[Record]:
    return filter(None, (if_sound(txn, kind, owner) for owner in txn.owners(table)))


def require_undamaged(damaged: Sequence[str], command: str) -> None:
    """Ends a listing, after all that could be listed."""
    if damaged:
        more = f" and {len(damaged) - _MOST_NAMED:,} more" if len(damaged) > _MOST_NAMED else ""
        raise DataLossError(
            f"Damaged, and so not listed: {', '.join(map(repr, damaged[:_MOST_NAMED]))}{more}. "
            f"Restore a backup, or use `zpdrl {command} delete`."
        )


def require_room(txn: Transaction, table: Table) -> None:
    if txn.count(table) >= MAX_RECORDS:
        raise ResourceExhaustedError(f"The registry has {MAX_RECORDS:,} {table}, its limit. Delete some.")


def require_free(txn: Transaction, name: str) -> None:
    if _id_named(txn, name):
        raise AlreadyExistsError(
            f"A recording named {name!r} exists already. Choose another name, resume its run, or free the name with "
            "`zpdrl teachers rename`."
        )


def take_name(txn: Transaction, recording: Recording) -> None:
    require_free(txn, recording.name)
    txn.put(Table.NAMES, recording.name, 0, recording.id.encode())
    txn.drop(Table.STAGED, recording.id)
    recording.staged = False


def rename(txn: Transaction, recording: Recording, name: str) -> None:
    check_name(name)
    require_free(txn, name)
    old, recording.name = recording.name, name
    if not recording.staged:
        txn.drop(Table.NAMES, old)
        take_name(txn, recording)
    for lesson in sound(txn, Lesson, Table.LESSONS):
        if lesson.teacher_id == recording.id:
            lesson.teacher_name = name
            put(txn, lesson)


def is_taken(txn: Transaction, an_id: str) -> bool:
    return any(txn.get(table, an_id) is not None for table in (Table.RECORDINGS, Table.LESSONS))


def named_recordings(txn: Transaction) -> dict[str, Recording | None]:
    """A damaged one is None."""
    ids = {name: _id_named(txn, name) for name in txn.owners(Table.NAMES)}
    return {name: if_sound(txn, Recording, an_id) if an_id else None for name, an_id in ids.items()}


def _id_named(txn: Transaction, name: str) -> str | None:
    try:
        entry = txn.get(Table.NAMES, name)
    except DataLossError:  # The recording knows its name too.
        recordings = sound(txn, Recording, Table.RECORDINGS)
        return next((each.id for each in recordings if each.name == name and not each.staged), None)
    return str(entry, "ascii") if entry else None


def recording_id(txn: Transaction, reference: str) -> str:
    if is_id(reference) and txn.get(Table.RECORDINGS, reference, verify=False) is not None:
        return reference
    if is_name(reference) and (an_id := _id_named(txn, reference)):
        return an_id
    names = txn.owners(Table.NAMES)
    # Comparing spellings is slow, and a refusal must be quick.
    hint = did_you_mean(reference[:200], names[:2000]) if names else " This registry has none yet."
    raise NotFoundError(f"There is no teacher or recording {reference[:200]!r}.{hint} See `zpdrl teachers list`.")


def find_recording(txn: Transaction, reference: str) -> Recording:
    return Recording.FromString(bytes(txn.require(Table.RECORDINGS, recording_id(txn, reference))))


def find_teacher(txn: Transaction, reference: str) -> Recording:
    recording = find_recording(txn, reference)
    if not recording.finished:
        raise FailedPreconditionError(
            f"{label(recording)} is unfinished, so it cannot teach. Let its run end. If that has stopped, resume it, "
            "or give it up and keep its steps with `zpdrl teachers finish`."
        )
    return recording


def find_unfinished(txn: Transaction, reference: str, epoch: int | None) -> Recording:
    recording = find_recording(txn, reference)
    if recording.finished:
        raise FailedPreconditionError(f"{label(recording)} is finished, and never changes. Record under a new name.")
    if epoch is not None:
        check_epoch(label(recording), recording.cuts, epoch)
    return recording


def lesson_id(txn: Transaction, reference: str) -> str:
    found = []
    if is_name(reference):
        found = [lesson.id for lesson in sound(txn, Lesson, Table.LESSONS) if lesson.name == reference]
    if not found and len(reference) >= _SHORTEST_PREFIX and (is_name(reference) or is_id(reference)):
        found = txn.owners(Table.LESSONS, reference)
    if not found:
        raise NotFoundError(f"There is no lesson {reference[:200]!r}. See `zpdrl lessons list`.")
    if len(found) > 1:
        ids = ", ".join(an_id[:8] for an_id in found[:20])
        raise FailedPreconditionError(f"{reference!r} fits {len(found)} lessons. Use one of their ids: {ids}.")
    return found[0]


def find_lesson(txn: Transaction, reference: str, epoch: int | None = None) -> Lesson:
    lesson = Lesson.FromString(bytes(txn.require(Table.LESSONS, lesson_id(txn, reference))))
    if epoch is not None:
        check_epoch(label(lesson), lesson.cuts, epoch)
    return lesson


def find_ongoing_lesson(txn: Transaction, reference: str, epoch: int | None = None) -> Lesson:
    lesson = find_lesson(txn, reference, epoch)
    if lesson.finished and lesson.settings.replay == REPLAY_HOSTED:
        raise FailedPreconditionError(f"{label(lesson)} is finished, and its hosted replay is freed. Start a new one.")
    return lesson


def has_lost_teacher(txn: Transaction, lesson: Lesson) -> bool:
    return bool(lesson.teacher_id) and txn.get(Table.RECORDINGS, lesson.teacher_id, verify=False) is None


def require_teacher_of(txn: Transaction, lesson: Lesson) -> None:
    if has_lost_teacher(txn, lesson):
        raise NotFoundError(
            f"The teacher of {label(lesson)}, {lesson.teacher_name!r}, was deleted. Start a new lesson."
        )


def teacher_of(txn: Transaction, lesson: Lesson) -> Recording:
    require_teacher_of(txn, lesson)
    return find_recording(txn, lesson.teacher_id)
