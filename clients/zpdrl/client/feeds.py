"""The two places where a lesson keeps the student's steps and blends its batches."""

from collections.abc import Collection, Mapping
from functools import partial
from typing import Protocol

import safetensors.numpy

from zpdrl.client.memory import LocalReplay, TeacherCache
from zpdrl.client.prefetch import Replies
from zpdrl.client.reporter import Reporter
from zpdrl.client.rpc import Rpc
from zpdrl.client.writer import Writer
from zpdrl.errors import FailedPreconditionError
from zpdrl.experience.batch import Batch
from zpdrl.experience.layout import Layout
from zpdrl.experience.leaf import Array
from zpdrl.experience.packer import Step
from zpdrl.experience.priorities import Priorities, PrioritizedStudentRows, PrioritizedTeacherRows, importance_weights
from zpdrl.experience.sampling import Blender, StudentRows, TeacherRows, batches_a_block
from zpdrl.v1.registry_pb2 import GetRecordingRequest, GetRecordingResponse
from zpdrl.v1.resources_pb2 import Lesson
from zpdrl.v1.teaching_pb2 import Cursor, SampleBatchesRequest, SampleBatchesResponse


class Feed(Protocol):
    @property
    def hosted_steps(self) -> int: ...
    @property
    def backlog(self) -> int: ...
    def add(self, step: Step) -> None: ...
    def draw(
        self, teacher_only: bool, batch_size: int, count: int, cursor: Cursor, known: Collection[int]
    ) -> Replies: ...
    def weigh(self, batch: Batch, beta: float) -> None: ...
    def update_priorities(self, keys: Array, values: Array) -> None: ...
    def flush(self) -> None: ...
    def save(self) -> dict[str, bytes]: ...


class HostedFeed:
    def __init__(self, rpc: Rpc, lesson: Lesson, layout: Layout, saved: Mapping[str, bytes]) -> None:
        self._rpc, self._lesson_id = rpc, lesson.id
        replay = rpc.call(GetRecordingResponse, GetRecordingRequest(recording=lesson.replay_id)).recording
        self._writer = Writer(rpc, replay, layout, saved["unsent"])

    @property
    def hosted_steps(self) -> int:
        return self._writer.acknowledged

    @property
    def backlog(self) -> int:
        return len(self._writer.outbox.requests)

    def add(self, step: Step) -> None:
        self._writer.add(step)

    def draw(self, teacher_only: bool, batch_size: int, count: int, cursor: Cursor, known: Collection[int]) -> Replies:
        self.flush()
        request = SampleBatchesRequest(
            lesson=self._lesson_id,
            batch_size=batch_size,
            count=count,
            packed=True,
            known_dictionaries=list(known),
            cursor=cursor,
            teacher_only=teacher_only,
        )
        return self._rpc.stream(SampleBatchesResponse, request)

    def weigh(self, batch: Batch, beta: float) -> None:
        """Hosted rows are drawn uniformly, so their weights stay 1."""

    def update_priorities(self, keys: Array, values: Array) -> None:
        raise FailedPreconditionError('Priorities need the replay in the learner. Open the lesson with replay="local".')

    def flush(self) -> None:
        self._writer.flush()

    def save(self) -> dict[str, bytes]:
        return {"unsent": self._writer.unsent()}


class LocalFeed:
    hosted_steps = backlog = 0

    def __init__(
        self,
        lesson: Lesson,
        layout: Layout,
        reporter: Reporter,
        cache: TeacherCache | None,
        priority_exponent: float,
        saved: Mapping[str, bytes],
    ) -> None:
        self._settings, self._layout, self._reporter, self._cache = lesson.settings, layout, reporter, cache
        self._replay = LocalReplay(layout, lesson.settings.capacity, saved["replay"])
        teacher_steps = cache.held.table.stop if cache else 0
        self._new_priorities = partial(Priorities, lesson.settings.capacity, teacher_steps, priority_exponent)
        self._priorities: Priorities | None = None
        if saved["priorities"]:
            self._priorities = self._new_priorities()
            self._priorities.restore(safetensors.numpy.load(saved["priorities"]))
        self._fetched: list[int] = []
        self._teacher_rows()
        self._last: Blender | None = None

    def add(self, step: Step) -> None:
        self._replay.packer.add(step)
        if self._replay.packer.full:
            self._replay.seal()

    def draw(self, teacher_only: bool, batch_size: int, count: int, cursor: Cursor, known: Collection[int]) -> Replies:
        student = None if teacher_only else self._student_rows()
        self._last = Blender(self._layout, self._settings, self._reporter.share, self._teacher_rows(), student)
        # Priorities change after every batch, so none is drawn ahead.
        count = 1 if self._priorities else min(count, batches_a_block(self._layout, batch_size))
        yield self._last.draw(batch_size, count, cursor, known)

    def _student_rows(self) -> StudentRows:
        self._replay.seal()
        replay = (self._replay.held.source, self._replay.first, self._settings.n_step)
        return PrioritizedStudentRows(*replay, self._priorities) if self._priorities else StudentRows(*replay)

    def _teacher_rows(self) -> TeacherRows | None:
        selection = self._reporter.selection
        if not self._cache:
            return None
        if not selection.snapshots:
            raise FailedPreconditionError("The lesson has no selection. Pass a function as `strategy`, not manual.")
        if (indices := [snapshot.index for snapshot in selection.snapshots]) != self._fetched:
            self._cache.fetch(selection)
            if self._priorities:
                self._priorities.admit_teacher(selection)
            self._fetched = indices
        source = self._cache.held.source
        if self._priorities:
            return PrioritizedTeacherRows(source, selection, self._priorities)
        return TeacherRows(source, selection)

    def weigh(self, batch: Batch, beta: float) -> None:
        if not self._priorities or not self._last:
            return
        teacher, student, taught = self._last.teacher, self._last.student, batch.is_teacher
        if isinstance(teacher, PrioritizedTeacherRows):
            ratios = teacher.uniform_over_actual(-1 - batch.key[taught], batch.snapshot[taught])
            batch.weight[taught] = importance_weights(ratios, beta)
        if isinstance(student, PrioritizedStudentRows) and student.count:
            batch.weight[~taught] = importance_weights(student.uniform_over_actual(batch.key[~taught]), beta)

    def update_priorities(self, keys: Array, values: Array) -> None:
        if not self._priorities:
            self._priorities, self._fetched = self._new_priorities(), []
            self._student_rows()
            self._teacher_rows()
        self._priorities.update(keys, values)

    def flush(self) -> None:
        """Nothing is waiting to be sent."""

    def save(self) -> dict[str, bytes]:
        saved = {"replay": self._replay.save()}
        if self._priorities:
            saved["priorities"] = safetensors.numpy.save(self._priorities.arrays())
        return saved
