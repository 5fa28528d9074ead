"""Finds, saves and erases the records of recordings and lessons."""

import time

from zpdrl.errors import AlreadyExistsError, FailedPreconditionError, NotFoundError, did_you_mean
from zpdrl.registry.store import Table, Transaction
from zpdrl.registry.writers import check_epoch, is_id, is_name
from zpdrl.v1.resources_pb2 import Lesson, Recording

SILENCE_SECONDS = 600


def label(record: Recording | Lesson) -> str:
    return f"{type(record).__name__} {record.name or record.id!r}"


def save(txn: Transaction, record: Recording | Lesson) -> None:
    record.update_time = time.time()
    table = Table.RECORDINGS if isinstance(record, Recording) else Table.LESSONS
    txn.put(table, record.id, 0, record.SerializeToString())


def erase(txn: Transaction, record: Recording | Lesson) -> None:
    for table in Table:
        txn.drop(table, record.id)
    if isinstance(record, Recording) and record.name and not record.staged:
        txn.drop(Table.NAMES, record.name)


def erase_abandoned(txn: Transaction) -> None:
    """Erases the staged recordings whose writers have gone."""
    recordings = [Recording.FromString(bytes(value)) for value in txn.scan_all(Table.RECORDINGS)]
    for recording in recordings:
        if recording.staged and time.time() - recording.update_time > SILENCE_SECONDS:
            erase(txn, recording)


def require_free(txn: Transaction, name: str) -> None:
    if txn.get(Table.NAMES, name) is not None:
        raise AlreadyExistsError(
            f"A recording named {name!r} exists already. Choose another name, resume its run, or remove it with "
            "`zpdrl teachers delete`."
        )


def take_name(txn: Transaction, recording: Recording) -> None:
    require_free(txn, recording.name)
    txn.put(Table.NAMES, recording.name, 0, recording.id.encode())
    recording.staged = False


def is_taken(txn: Transaction, an_id: str) -> bool:
    return any(txn.get(table, an_id) is not None for table in (Table.RECORDINGS, Table.LESSONS))


def named_recordings(txn: Transaction) -> list[Recording]:
    return [find_recording(txn, str(an_id, "ascii")) for an_id in txn.scan_all(Table.NAMES)]


def find_recording(txn: Transaction, reference: str) -> Recording:
    named = txn.get(Table.NAMES, reference) if is_name(reference) else None
    an_id = reference if named is None else str(named, "ascii")
    if is_id(an_id) and (recording := txn.message(Recording, Table.RECORDINGS, an_id)):
        return recording
    names = [recording.name for recording in named_recordings(txn)]
    hint = did_you_mean(reference[:200], names) if names else " This registry has none yet."
    raise NotFoundError(f"There is no teacher or recording {reference[:200]!r}.{hint} See `zpdrl teachers list`.")


def find_teacher(txn: Transaction, reference: str) -> Recording:
    recording = find_recording(txn, reference)
    if not recording.finished:
        raise FailedPreconditionError(
            f"{label(recording)} is unfinished, so it cannot teach. Let its run end, or use `zpdrl teachers finish`."
        )
    return recording


def find_unfinished(txn: Transaction, reference: str, epoch: int | None) -> Recording:
    recording = find_recording(txn, reference)
    if recording.finished:
        raise FailedPreconditionError(f"{label(recording)} is finished, and never changes. Record under a new name.")
    if epoch is not None:
        check_epoch(label(recording), recording.cuts, epoch)
    return recording


def all_lessons(txn: Transaction) -> list[Lesson]:
    lessons = [_as_of_now(Lesson.FromString(bytes(value))) for value in txn.scan_all(Table.LESSONS)]
    return sorted(lessons, key=lambda lesson: lesson.create_time)


def find_lesson(txn: Transaction, reference: str, epoch: int | None = None) -> Lesson:
    if is_id(reference) and (lesson := txn.message(Lesson, Table.LESSONS, reference)):
        found = [_as_of_now(lesson)]
    else:
        lessons = all_lessons(txn) if reference else []
        found = [each for each in lessons if each.name == reference]
        found = found or [each for each in lessons if each.id.startswith(reference)]
    if not found:
        raise NotFoundError(f"There is no lesson {reference[:200]!r}. See `zpdrl lessons list`.")
    if len(found) > 1:
        ids = ", ".join(each.id[:8] for each in found[:20])
        raise FailedPreconditionError(f"{reference!r} fits {len(found)} lessons. Use one of their ids: {ids}.")
    if epoch is not None:
        check_epoch(label(found[0]), found[0].cuts, epoch)
    return found[0]


def _as_of_now(lesson: Lesson) -> Lesson:
    lesson.open = lesson.open and time.time() - lesson.update_time < SILENCE_SECONDS
    return lesson


def teacher_of(txn: Transaction, lesson: Lesson) -> Recording:
    teacher = txn.message(Recording, Table.RECORDINGS, lesson.teacher_id)
    if not teacher:
        raise NotFoundError(
            f"The teacher of {label(lesson)}, {lesson.teacher_name!r}, was deleted. Start a new lesson."
        )
    return teacher
