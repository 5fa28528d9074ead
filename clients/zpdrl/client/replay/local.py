"""Keeps a student's steps in the learner, and blends its batches there."""

from collections.abc import Mapping
from functools import partial

import safetensors.numpy

from zpdrl.client.lesson.prefetch import Replies
from zpdrl.client.lesson.reporter import Reporter
from zpdrl.client.lifecycle.state import Saved
from zpdrl.client.replay.memory import ReplayBuffer, TeacherCache
from zpdrl.errors import FailedPreconditionError
from zpdrl.experience.encoding.packer import Step
from zpdrl.experience.sampling.batch import Batch, Unpacker
from zpdrl.experience.sampling.blending import STUDENT, TEACHER, blend
from zpdrl.experience.sampling.decoded import DecodedFrames, Gathered
from zpdrl.experience.sampling.draws import Draw, batches_a_block
from zpdrl.experience.sampling.picking import StudentRows, TeacherRows
from zpdrl.experience.sampling.priorities import (
    Odds,
    Priorities,
    PrioritizedStudentRows,
    PrioritizedTeacherRows,
    weigh,
)
from zpdrl.experience.schema.array_spec import Array
from zpdrl.experience.schema.layout import Layout
from zpdrl.v1.resources_pb2 import Lesson, Progress
from zpdrl.v1.teaching_pb2 import Cursor

_MOST_DECODED_FRAMES = 2**31 - 2  # Their places are 32-bit numbers.


class LocalReplay:
    hosted_steps = backlog = 0

    def __init__(
        self,
        lesson: Lesson,
        layout: Layout,
        reporter: Reporter,
        cache: TeacherCache | None,
        priority_exponent: float,
        decoded_limit: int,
        saved: Mapping[str, bytes],
    ) -> None:
        self._settings, self._layout, self._reporter, self._cache = lesson.settings, layout, reporter, cache
        self._buffer = ReplayBuffer(layout, lesson.settings.capacity, saved)
        self._decoded_limit = decoded_limit
        self._decoded: DecodedFrames | None = None
        sizes = [lesson.settings.capacity, *([cache.held.table.stop] if cache else [])]
        uniform = [TEACHER] if cache and not cache.has_rewards else []  # Its TD errors mean nothing.
        self._new_priorities = partial(Priorities, sizes, priority_exponent, uniform)
        self._priorities: Priorities | None = None
        if saved["priorities"]:
            self._priorities = self._new_priorities()
            self._priorities.restore(safetensors.numpy.load(saved["priorities"]))
        self._fetched: list[int] = []
        self._teacher: tuple[Progress, TeacherRows] | None = None
        self._teacher_rows()

    @property
    def prioritized(self) -> bool:
        return self._priorities is not None

    def add(self, step: Step) -> None:
        self._buffer.packer.add(step)
        if self._buffer.packer.full:
            self._buffer.seal()

    def draw(self, teacher_only: bool, batch_size: int, count: int, cursor: Cursor, unpacker: Unpacker) -> Replies:
        layout, student = self._layout, None if teacher_only else self._student_rows()
        mixture = blend(layout, self._settings, self._reporter.share, self._teacher_rows(), student)
        draw = mixture.draw(batch_size, min(count, batches_a_block(layout, batch_size)), cursor)
        self._decoded = self._decoded_if_all_fit(draw)
        if self._decoded or not layout.framed:
            yield Gathered(draw, self._decoded, unpacker)
        else:
            # As one message, so that a checkpoint holds the whole draw.
            first, *rest = draw.packed(unpacker.decompressors)
            for reply in rest:
                first.MergeFrom(reply)
            yield first

    def _decoded_if_all_fit(self, draw: Draw) -> DecodedFrames | None:
        """Rows are drawn from everywhere, so keeping only some of their frames would cost more than it saves."""
        if len(self._layout.framed) != 1:
            return None
        frame_size = self._layout.obs[self._layout.framed[0]].frame_size
        room = min(self._decoded_limit // frame_size, _MOST_DECODED_FRAMES)
        needed = self._buffer.frames_when_full + (self._cache.selected_frames if self._cache else 0)
        if max(needed, draw.frame_ids.size) > room:
            return None
        return self._decoded or DecodedFrames(frame_size, room)

    def _student_rows(self) -> StudentRows:
        self._buffer.seal()
        self._buffer.forget()
        replay = (self._buffer.held.source, self._buffer.first, self._settings.n_step)
        return PrioritizedStudentRows(*replay, self._priorities, STUDENT) if self._priorities else StudentRows(*replay)

    def _teacher_rows(self) -> TeacherRows | None:
        if not self._cache:
            return None
        if self._teacher and self._teacher[0] is self._reporter.progress:
            return self._teacher[1]
        selection = self._reporter.selection
        if not selection.snapshots:
            raise FailedPreconditionError("The lesson has no selection. Pass a function as `strategy`, not manual.")
        if (indices := [snapshot.index for snapshot in selection.snapshots]) != self._fetched:
            self._cache.fetch(selection)
            if self._priorities:
                self._priorities.admit_snapshots(TEACHER, selection)
            self._fetched = indices
        taught = (self._cache.held.source, selection)
        rows = PrioritizedTeacherRows(*taught, self._priorities, TEACHER) if self._priorities else TeacherRows(*taught)
        self._teacher = self._reporter.progress, rows
        return rows

    def weigh(self, batch: Batch, beta: float) -> None:
        if not self._priorities:
            return
        teacher = self._teacher_rows()
        odds: dict[int, Odds] = {TEACHER: teacher.odds} if isinstance(teacher, PrioritizedTeacherRows) else {}
        weigh(batch, odds | {STUDENT: self._priorities.replay_odds(STUDENT)}, beta)

    def update_priorities(self, keys: Array, values: Array) -> bool:
        """Returns whether the batches that were drawn ahead are now too far off to use."""
        if not self._priorities:
            self._priorities, self._fetched, self._teacher = self._new_priorities(), [], None
            self._student_rows()
        teacher = self._teacher_rows()
        selected = [teacher.total] if isinstance(teacher, PrioritizedTeacherRows) else []
        return self._priorities.update(keys, values, [self._priorities.trees[STUDENT].total, *selected])

    def settle(self) -> None:
        """Does what had to wait while batches that were drawn ahead depended on the replay and its priorities."""
        self._buffer.forget()
        if self._priorities:
            self._priorities.settle()
            self._teacher = None

    def flush(self) -> None:
        """Nothing is waiting to be sent."""

    def save(self, final: bool) -> Saved:
        saved = self._buffer.save()
        if self._priorities:
            saved["priorities"] = safetensors.numpy.save(self._priorities.arrays())
        return Saved({}, saved)
