"""SampleBatches: blends a hosted replay with its teacher, reading frames straight from the store."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass, field

from zpdrl.errors import FailedPreconditionError, InvalidArgumentError
from zpdrl.experience.batch import Unpacker
from zpdrl.experience.layout import Layout
from zpdrl.experience.plain import rows_from
from zpdrl.experience.rows import Source
from zpdrl.experience.sampling import Blender, StudentRows, TeacherRows, batches_a_block, check_batch_size
from zpdrl.experience.table import StepTable
from zpdrl.registry import catalogue, chunks, writers
from zpdrl.registry.catalogue import label
from zpdrl.registry.recent import Recent
from zpdrl.registry.store import Store, Table, Transaction
from zpdrl.v1.resources_pb2 import Lesson
from zpdrl.v1.teaching_pb2 import BatchPart, Cursor, SampleBatchesRequest, SampleBatchesResponse

_MAX_COUNT = 65_536
_MESSAGE_BYTES = 3 << 20


@dataclass
class _Index:
    """A recording's step table, and the chunks whose frames have passed their checksum."""

    table: StepTable
    verified: set[int] = field(default_factory=set)
    lock: threading.Lock = field(default_factory=threading.Lock)

    def source(self, txn: Transaction, recording_id: str) -> Source:
        def frames(chunk: int) -> memoryview:
            view = txn.require(Table.FRAMES, recording_id, chunk, verify=chunk not in self.verified)
            self.verified.add(chunk)
            return view

        return Source(self.table, frames, lambda key: bytes(txn.require(Table.DICTIONARIES, recording_id, key)))


@dataclass
class _Student:
    epoch: int
    layout: Layout
    index: _Index | None = None
    cursor: Cursor = field(default_factory=Cursor)
    lock: threading.Lock = field(default_factory=threading.Lock)


class HostedSampler:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._students: Recent[str, _Student] = Recent()
        self._teachers: Recent[tuple[str, float], _Index] = Recent()

    def forget(self, lesson: Lesson) -> None:
        self._students.drop(lesson.id)

    def stream(self, request: SampleBatchesRequest) -> Iterator[SampleBatchesResponse]:
        with self._store.read() as txn:
            lesson = catalogue.find_lesson(txn, request.lesson)
            student = self._students.get(lesson.id)
            if not student or student.epoch != len(lesson.cuts):
                student = self._students.put(lesson.id, _Student(len(lesson.cuts), Layout(lesson.environment)))
            _check(request, lesson, student.layout)
            teacher = self._teacher_index(txn, lesson) if lesson.progress.selection.snapshots else None

        cursor = request.cursor if request.HasField("cursor") else student.cursor
        known = set(request.known_dictionaries if request.packed else ())
        unpacker, block = Unpacker(student.layout), batches_a_block(student.layout, request.batch_size)
        for done in range(0, request.count, block):
            with student.lock, self._store.read() as txn:
                selection = lesson.progress.selection
                taught = TeacherRows(teacher.source(txn, lesson.teacher_id), selection) if teacher else None
                own = None if request.teacher_only else _student_rows(txn, lesson, student)
                blender = Blender(student.layout, lesson.settings, lesson.share, taught, own)
                drawn = blender.draw(request.batch_size, min(block, request.count - done), cursor, known)
                cursor = student.cursor = Cursor.FromString(drawn.parts[-1].end.SerializeToString())
            known.update(dictionary.key for dictionary in drawn.dictionaries)
            yield from _in_messages(drawn) if request.packed else _as_plain(drawn, student.layout, unpacker)

    def _teacher_index(self, txn: Transaction, lesson: Lesson) -> _Index:
        teacher = catalogue.teacher_of(txn, lesson)
        # Clients choose ids, so a deleted teacher's can come back.
        key = (teacher.id, teacher.create_time)
        index = self._teachers.get(key) or self._teachers.put(
            key, _Index(StepTable.of_teacher(Layout(teacher.environment), teacher.steps, teacher.frames))
        )
        windows = [(snapshot.start, snapshot.stop) for snapshot in lesson.progress.selection.snapshots]
        with index.lock:
            for start, stop in index.table.missing(index.table.needed(windows, lesson.settings.n_step)):
                for chunk in chunks.headers(txn, teacher.id, start, stop):
                    index.table.add(chunk)
        return index


def _check(request: SampleBatchesRequest, lesson: Lesson, layout: Layout) -> None:
    check_batch_size(layout, request.batch_size)
    if not 0 < request.count <= _MAX_COUNT:
        raise InvalidArgumentError(f"count is {request.count}. Ask for from 1 to {_MAX_COUNT:,} batches.")
    if not 0 <= request.cursor.carry < 1 or request.cursor.batches >> 63:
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
    if not student.index or student.index.table.stop < oldest:
        first = next(chunks.headers(txn, replay.id, oldest), None)
        start, frame = (first.start, first.first_frame) if first else (replay.steps, replay.frames)
        student.index = _Index(StepTable(student.layout, start, frame))
    index = student.index
    if index.table.stop < replay.steps:
        for chunk in chunks.headers(txn, replay.id, index.table.stop):
            index.table.add(chunk)
        index.table.forget(replay.first_step)
        if len(index.verified) > replay.capacity:
            index.verified.clear()
    return StudentRows(index.source(txn, replay.id), replay.first_step, lesson.settings.n_step)


def _in_messages(drawn: SampleBatchesResponse) -> Iterator[SampleBatchesResponse]:
    if not drawn.dictionaries and drawn.ByteSize() <= _MESSAGE_BYTES:
        yield drawn
        return
    for dictionary in drawn.dictionaries:
        yield SampleBatchesResponse(dictionaries=[dictionary])
    for part in drawn.parts:
        yield SampleBatchesResponse(parts=[part])


def _as_plain(drawn: SampleBatchesResponse, layout: Layout, unpacker: Unpacker) -> Iterator[SampleBatchesResponse]:
    unpacker.learn(drawn.dictionaries)
    for part in drawn.parts:
        rows = rows_from(layout, unpacker.unpack([part.packed]))
        yield SampleBatchesResponse(parts=[BatchPart(rows=rows, end=part.end if part.HasField("end") else None)])
