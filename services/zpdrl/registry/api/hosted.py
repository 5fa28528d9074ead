"""SampleBatches: blends a hosted replay with its teacher, reading frames straight from the store."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass, field

from zpdrl.errors import DataLossError, FailedPreconditionError, InvalidArgumentError
from zpdrl.experience.encoding.plain_tensors import rows_from
from zpdrl.experience.sampling.batch import Unpacker
from zpdrl.experience.sampling.blending import blend
from zpdrl.experience.sampling.draws import batches_a_block, check_batch_size
from zpdrl.experience.sampling.picking import StudentRows, TeacherRows
from zpdrl.experience.sampling.rows import Source
from zpdrl.experience.sampling.table import StepTable
from zpdrl.experience.schema.layout import Layout
from zpdrl.registry.api.idle_cache import IdleCache
from zpdrl.registry.storage import catalogue, chunks, writers
from zpdrl.registry.storage.catalogue import label
from zpdrl.registry.storage.store import Store, Table, Transaction
from zpdrl.v1.experience_pb2 import Chunk
from zpdrl.v1.resources_pb2 import Lesson
from zpdrl.v1.teaching_pb2 import BatchPart, Cursor, SampleBatchesRequest, SampleBatchesResponse

_MAX_COUNT = 65_536


@dataclass
class _Student:
    epoch: int
    layout: Layout
    table: StepTable | None = None
    cursor: Cursor = field(default_factory=Cursor)


class HostedSampler:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._students: IdleCache[str, _Student] = IdleCache()
        self._teachers: IdleCache[tuple[str, float], StepTable] = IdleCache()
        # One draw at a time. More would only contend for the interpreter, and starve the short calls.
        self._turn = threading.Lock()

    def forget(self, lesson_id: str) -> None:
        self._students.drop(lesson_id)

    def stream(self, request: SampleBatchesRequest) -> Iterator[SampleBatchesResponse]:
        with self._turn, self._store.read() as txn:
            lesson = catalogue.find_ongoing_lesson(txn, request.lesson)
            student = self._students.get(lesson.id)
            if not student or student.epoch != len(lesson.cuts):
                student = self._students.put(lesson.id, _Student(len(lesson.cuts), Layout(lesson.environment)))
            _check(request, lesson, student.layout)
            selection = lesson.progress.selection
            teacher = self._teacher_table(txn, lesson) if selection.snapshots else None
            block = batches_a_block(student.layout, request.batch_size, _stored_row_bytes(txn, lesson, student.layout))

        cursor = request.cursor if request.HasField("cursor") else student.cursor
        known = set(request.known_dictionaries if request.packed else ())
        unpacker = Unpacker(student.layout)
        for done in range(0, request.count, block):
            with self._turn, self._store.read() as txn:
                if teacher:
                    catalogue.require_teacher_of(txn, lesson)
                taught = TeacherRows(_source(txn, lesson.teacher_id, teacher), selection) if teacher else None
                own = None if request.teacher_only else _student_rows(txn, lesson, student)
                mixture = blend(student.layout, lesson.settings, lesson.share, taught, own)
                drawn = mixture.draw(request.batch_size, min(block, request.count - done), cursor).packed(known)
                cursor = student.cursor = Cursor.FromString(drawn[-1].parts[-1].end.SerializeToString())
            for reply in drawn:
                known.update(dictionary.key for dictionary in reply.dictionaries)
                for part in [reply] if request.packed else self._as_plain_tensors(reply, student.layout, unpacker):
                    part.imitation = lesson.imitation
                    yield part

    def _teacher_table(self, txn: Transaction, lesson: Lesson) -> StepTable:
        teacher = catalogue.teacher_of(txn, lesson)
        # Clients choose ids, so a deleted teacher's can come back.
        key = (teacher.id, teacher.create_time)
        table = self._teachers.get(key) or self._teachers.put(
            key, StepTable.of_teacher(Layout(teacher.environment), teacher.steps, teacher.frames)
        )
        windows = [(snapshot.start, snapshot.stop) for snapshot in lesson.progress.selection.snapshots]
        for start, stop in table.missing(table.needed(windows, lesson.settings.n_step)):
            for chunk in chunks.headers(txn, teacher.id, start, stop):
                table.add(chunk)
            if table.missing([(start, stop)]):
                raise DataLossError(f"{label(teacher)} has lost steps. Restore a backup.")
        return table

    def _as_plain_tensors(
        self, drawn: SampleBatchesResponse, layout: Layout, unpacker: Unpacker
    ) -> Iterator[SampleBatchesResponse]:
        unpacker.learn(drawn.dictionaries)
        for part in drawn.parts:
            with self._turn:
                end = part.end if part.HasField("end") else None
                reply = SampleBatchesResponse(
                    parts=[BatchPart(rows=rows_from(layout, unpacker.unpack([part.packed])), end=end)]
                )
            yield reply


def _stored_row_bytes(txn: Transaction, lesson: Lesson, layout: Layout) -> float:
    """Roughly. A row has one frame more than a stack, and a step brings one."""
    recording = catalogue.find_recording(txn, lesson.teacher_id or lesson.replay_id)
    return (layout.depth + 1) * recording.stored_bytes / max(recording.steps - recording.first_step, 1) + 1


def _source(txn: Transaction, recording_id: str, table: StepTable) -> Source:
    return Source(
        table,
        # Each frame that is sent is checked by itself, which costs less than checking its whole chunk.
        lambda chunk: txn.require(Table.FRAMES, recording_id, chunk, verify=False),
        lambda key: bytes(txn.require(Table.DICTIONARIES, recording_id, key)),
    )


def _check(request: SampleBatchesRequest, lesson: Lesson, layout: Layout) -> None:
    check_batch_size(layout, request.batch_size)
    if not 0 < request.count <= _MAX_COUNT:
        raise InvalidArgumentError(f"count is {request.count}. Ask for from 1 to {_MAX_COUNT:,} batches.")
    carries = request.cursor.carry, *request.cursor.further_carries
    if not all(0 <= carry < 1 for carry in carries) or request.cursor.batches >> 63:
        raise InvalidArgumentError("The cursor is not one that a batch ended with. Pass that one, or none.")
    if not lesson.progress.selection.snapshots and (lesson.teacher_id or request.teacher_only):
        remedy = "Call SetSelection first" if lesson.teacher_id else "Open it with a teacher"
        raise FailedPreconditionError(f"{label(lesson)} has no snapshot to learn from. {remedy}.")
    if not lesson.replay_id and not request.teacher_only:
        raise FailedPreconditionError(f"{label(lesson)} keeps its replay in the learner. Open it with hosted replay.")


def _student_rows(txn: Transaction, lesson: Lesson, student: _Student) -> StudentRows:
    """The replay as this transaction sees it, after catching the index up with the store."""
    replay = catalogue.find_recording(txn, lesson.replay_id)
    writers.check_epoch(label(lesson), replay.cuts, student.epoch)
    oldest = replay.first_step - student.layout.reach
    if not student.table or student.table.stop < oldest:
        first = next(chunks.headers(txn, replay.id, oldest), None)
        start, frame = (first.start, first.first_frame) if first else (replay.steps, replay.frames)
        student.table = StepTable(student.layout, start, frame)
    table = student.table
    while table.stop < replay.steps:
        table.add(Chunk.FromString(bytes(txn.require(Table.CHUNKS, replay.id, table.stop))))
    table.forget(replay.first_step)
    return StudentRows(_source(txn, replay.id, table), replay.first_step, lesson.settings.n_step)
