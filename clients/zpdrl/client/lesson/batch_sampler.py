"""The half of a lesson that gives batches: it draws them ahead, drops the stale ones, and takes priorities."""

from functools import partial
from typing import Any

from zpdrl.client.environments.description import Description
from zpdrl.client.lesson.prefetch import Prefetcher
from zpdrl.client.lesson.reporter import Reporter
from zpdrl.client.lifecycle.state import Saved
from zpdrl.client.replay.base import Replay
from zpdrl.client.transport.interrupts import uninterrupted
from zpdrl.client.transport.rpc import Rpc
from zpdrl.errors import FailedPreconditionError, InvalidArgumentError
from zpdrl.experience.sampling.batch import Batch, TeacherWeights
from zpdrl.experience.schema.array_spec import Array
from zpdrl.experience.schema.rewards import has_rewards
from zpdrl.v1.resources_pb2 import Lesson, Recording
from zpdrl.v1.teaching_pb2 import Cursor

# Batches drawn ahead are dropped once the replay has grown by this part of itself.
_STALE_FRACTION = 16
# Far from the blended batches' cursor, so that the two draw different rows.
_FIRST_TEACHER_BATCH = 1 << 62


class BatchSampler:
    """Goes by the selection, the share and the imitation of the reporter's last reply."""

    def __init__(
        self,
        rpc: Rpc,
        lesson: Lesson,
        teacher: Recording | None,
        description: Description,
        reporter: Reporter,
        replay: Replay,
        saved: Saved,
    ) -> None:
        self._rpc, self._description, self._reporter, self._replay = rpc, description, reporter, replay
        self._capacity, layout = lesson.settings.capacity, description.layout
        self.has_teacher = teacher is not None
        self._only_imitates = teacher is not None and not has_rewards(teacher.environment.preprocessing)
        # An imported teacher may not know its action space, and then only its rows can show that they do not fit.
        fields = zip(layout.action, teacher.environment.action if teacher else (), strict=False)
        self._unbounded_actions = [spec for spec, field in fields if not (field.low and field.high)]
        self._blended = Prefetcher(layout, partial(replay.draw, False), Cursor())
        self._taught = Prefetcher(layout, partial(replay.draw, True), Cursor(batches=_FIRST_TEACHER_BATCH))
        self._prefetchers = {"blended": self._blended, "taught": self._taught}
        # The student's steps when batches were last dropped.
        self._fresh_at: int = saved.header.get("fresh_at", 0)
        for name, prefetcher in self._prefetchers.items():
            if name in saved.header:
                prefetcher.restore(saved.header[name], saved.parts[name])

    def blended(self, batch_size: int, beta: float) -> Batch:
        """The teacher's rows at their share, and the student's."""
        grown = self._reporter.steps - self._fresh_at
        if grown * _STALE_FRACTION > min(self._fresh_at, self._capacity):
            self.drop_prefetched()
        return self._take(self._blended, batch_size, beta)

    def taught(self, batch_size: int, beta: float) -> Batch:
        """The teacher's rows alone."""
        if not self.has_teacher:
            raise FailedPreconditionError("The lesson has no teacher to draw from. Open it with one.")
        return self._take(self._taught, batch_size, beta)

    def update_priorities(self, keys: Array, values: Array) -> None:
        """The first call turns priorities on."""
        if first := not self._replay.prioritized:
            self.drop_prefetched()
        if self._replay.update_priorities(keys, values) or first:
            self.drop_prefetched()

    @uninterrupted
    def drop_prefetched(self) -> None:
        """Makes the next batch follow from the replay, the priorities and the selection as they then are."""
        self._fresh_at = self._reporter.steps
        for prefetcher in self._prefetchers.values():
            prefetcher.drop()
        self._replay.settle()

    def save(self) -> Saved:
        """Its part of the lesson's state: all that decides the batches to come, but for the replay."""
        header: dict[str, Any] = {"fresh_at": self._fresh_at}
        parts = {}
        for name, prefetcher in self._prefetchers.items():
            header[name], parts[name] = prefetcher.save()
        return Saved(header, parts)

    def _take(self, prefetcher: Prefetcher, batch_size: int, beta: float) -> Batch:
        if not 0 <= beta <= 1:
            raise InvalidArgumentError(f"beta is {beta}. Use a value from 0 to 1.")
        self._reporter.send()  # Left over from a failure or a resume, and this batch depends on its reply.
        if prefetcher.unpacker.teacher_weights.imitation != self._reporter.imitation or self._only_imitates:
            prefetcher.unpacker.teacher_weights = TeacherWeights(not self._only_imitates, self._reporter.imitation)
        batch = self._rpc.retrying(lambda: prefetcher.take(batch_size), local=True)
        self._replay.weigh(batch, beta)
        for spec in self._unbounded_actions:
            if not spec.holds_action(spec.of(batch.action)):
                raise FailedPreconditionError(
                    f"The teacher took an {spec.label} outside this environment's, {spec.describe()}. "
                    "Use the environment that its data came from."
                )
        return self._description.restore(batch)
