"""Makes any off-policy learner a student."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from statistics import fmean
from typing import Any, Self

import numpy as np

from zpdrl.client.environments.description import Description
from zpdrl.client.environments.observer import Info, Observer
from zpdrl.client.lesson.batch_sampler import BatchSampler
from zpdrl.client.lesson.options import LearnerOptions
from zpdrl.client.lesson.reporter import Reporter, StrategyFunction
from zpdrl.client.lesson.step_writer import StepWriter
from zpdrl.client.lifecycle import state
from zpdrl.client.lifecycle.endings import Run
from zpdrl.client.queries.views import Episode, Event, Selection
from zpdrl.client.replay.base import Replay
from zpdrl.client.replay.hosted import HostedReplay
from zpdrl.client.replay.local import LocalReplay
from zpdrl.client.replay.memory import TeacherCache, decoded_bytes
from zpdrl.client.transport.interrupts import uninterrupted
from zpdrl.client.transport.rpc import Rpc
from zpdrl.errors import AbortedError, FailedPreconditionError, InvalidArgumentError, ZpdrlError
from zpdrl.experience.sampling.batch import Batch
from zpdrl.experience.schema.array_spec import as_array
from zpdrl.experience.schema.rewards import has_scores
from zpdrl.teaching.sync import SyncRule
from zpdrl.v1 import resources_pb2
from zpdrl.v1 import teaching_pb2 as pb
from zpdrl.v1.registry_pb2 import GetRecordingRequest, GetRecordingResponse


def history(rpc: Rpc, request: pb.ListEventsRequest) -> list[Event]:
    return [Event.of(event) for reply in rpc.collect(pb.ListEventsResponse, request) for event in reply.events]


class Lesson(Run):
    """Takes a student's steps and gives its batches. Made by `Registry.lesson`, for use from one thread."""

    def __init__(
        self,
        rpc: Rpc,
        lesson: resources_pb2.Lesson,
        description: Description,
        options: LearnerOptions,
        strategy: StrategyFunction | None,
        arguments: Mapping[str, Any],
        saved: state.Saved,
    ) -> None:
        self.id, self._rpc, self._arguments, self._opened = lesson.id, rpc, arguments, lesson
        self._hosted, self._observer, layout = bool(lesson.replay_id), Observer(description), description.layout
        teacher = None
        if lesson.teacher_id:
            teacher = rpc.call(GetRecordingResponse, GetRecordingRequest(recording=lesson.teacher_id)).recording
        ladder = [snapshot.score for snapshot in teacher.snapshots] if teacher else []
        self._has_scores = teacher is not None and has_scores(teacher.environment.preprocessing)
        self._reporter = Reporter(rpc, lesson, options.report_every, ladder, strategy, saved)
        self._replay: Replay
        if lesson.replay_id:
            self._replay = HostedReplay(rpc, lesson, layout, saved)
        else:
            cache = TeacherCache(rpc, teacher, lesson.settings.n_step, options.memory_limit) if teacher else None
            limit = decoded_bytes(options.decoded_limit)
            self._replay = LocalReplay(
                lesson, layout, self._reporter, cache, options.priority_exponent, limit, saved.parts
            )
        self._sampler = BatchSampler(rpc, lesson, teacher, description, self._reporter, self._replay, saved)
        self._writer = StepWriter(lesson, self._reporter, self._replay, self._sampler.drop_prefetched, saved)
        # Whether a state of it exists, from which a run may want to resume.
        self._has_state, self._finished = bool(saved.header) and not state.is_final(saved), False
        self._fenced: AbortedError | None = None
        # The episodes that the last `observe` ended, even if it raised.
        self.ended: list[Episode] = []
        self._begin(self._reporter.epoch)

    @property
    def steps(self) -> int:
        """The student's steps so far, over all copies of its environment."""
        return self._reporter.steps

    @property
    def score(self) -> float | None:
        """The mean of the student's last episodes, as of the last report."""
        return self._reporter.score

    @property
    def share(self) -> float:
        """The teacher's part of each batch, as of the last report."""
        return self._reporter.share

    @property
    def imitation(self) -> float:
        """The weight of imitation on the teacher's rows, from 1 down to 0, as of the last report."""
        return self._reporter.imitation

    @property
    def teacher_score(self) -> float | None:
        """The weighted score of the snapshots that teach. None without a teacher, or with one that has no scores."""
        chosen = self.selection
        return fmean([each.score for each in chosen.snapshots], chosen.weights) if chosen and self._has_scores else None

    @property
    def selection(self) -> Selection | None:
        """The snapshots that teach, as of the last report. None without a teacher."""
        return Selection.of(self._reporter.selection) if self._reporter.selection.snapshots else None

    @property
    def ready(self) -> bool:
        """Whether `sample` has something to draw from."""
        return self._sampler.has_teacher or self._writer.has_row

    @uninterrupted
    def observe(
        self, obs: Any, action: Any, reward: Any, next_obs: Any, terminated: Any, truncated: Any, info: Info = None
    ) -> list[Episode]:
        """Stores and reports what one call of `env.step` took and returned. Returns the episodes that ended."""
        self.ended = []
        self._check_open()
        self._writer.make_room()
        self._writer.write(
            self._observer.observe(obs, action, reward, next_obs, terminated, truncated, info), self.ended
        )
        return self.ended

    def restart(self, lanes: Iterable[int] | None = None) -> None:
        """Says that the environment was reset. Needed only if its first observation may equal the last one."""
        self._observer.restart(lanes)

    @uninterrupted
    def report(self, rewards: Any, scores: Any = ()) -> None:
        """For a learner with a buffer of its own: its new steps' rewards, and the scores of episodes that ended."""
        self._check_open()
        self._writer.make_room()
        self._writer.report(_numbers("rewards", rewards).tolist(), _numbers("scores", scores).tolist())

    def pretraining(
        self, batch_size: int, beta: float = 0.5, *, update_every: float = 4, skip: int = 0
    ) -> Iterator[Batch]:
        """Batches of teacher rows to learn from before the first step: none after it, or without a teacher.

        Meanwhile `should_sync` counts each batch as `update_every` steps, and is true at the last. `skip` is the number
        that a resumed learner has had.
        """
        if not update_every > 0:
            raise InvalidArgumentError(f"update_every is {update_every}. Pass the steps for each update, above 0.")
        settings = self._opened.settings
        count = settings.pretrain if self._sampler.has_teacher and not self.steps else 0
        period = max(int(SyncRule.parse(settings.sync).period // update_every), 1)
        for number in range(skip + 1, count + 1):
            batch = self.sample(batch_size, beta)
            self._reporter.sync_pending |= number % period == 0 or number == count
            yield batch

    @uninterrupted
    def sample(self, batch_size: int, beta: float = 0.5) -> Batch:
        """A blended batch. `beta` is the exponent of the importance weights, once priorities are in use."""
        self._check_open()
        return self._sampler.blended(batch_size, beta)

    @uninterrupted
    def teacher_batch(self, batch_size: int, beta: float = 0.5) -> Batch:
        """Rows of the selected snapshots alone. `share` says how many of a batch they should be."""
        self._check_open()
        return self._sampler.taught(batch_size, beta)

    @uninterrupted
    def update_priorities(self, keys: Any, values: Any) -> None:
        """Gives rows of earlier batches their priorities, such as absolute TD errors. The first call turns them on."""
        self._sampler.update_priorities(as_array(keys), _numbers("priorities", values))

    def should_sync(self) -> bool:
        """Whether to copy the online network to the target now. True from a sync decision until it is read."""
        pending, self._reporter.sync_pending = self._reporter.sync_pending, False
        return pending

    def history(self, skip: int = 0) -> list[Event]:
        """The selections, reviews and sync decisions so far, without the first `skip`."""
        return history(self._rpc, pb.ListEventsRequest(lesson=self.id, skip=skip))

    @uninterrupted
    def state_dict(self, *, final: bool = False) -> state.State:
        """What `Registry.lesson(..., resume=)` needs, with the local replay, compressed. It leaves the run as it is.

        What the registry cannot take now is kept in it. A `final` state closes the lesson first, and holds a hosted
        replay too. It outlives `finish()` and the lesson's deletion, because resuming from it opens a new lesson.
        """
        reporter = self._reporter
        if self._fenced:
            raise self._fenced
        if self._finished:
            raise FailedPreconditionError("The lesson is finished, and cannot be resumed. Take states before finish().")
        if final:
            self.close()
        if not self._rpc.closed:
            with suppress(*state.POSTPONED):
                self._replay.flush()
        with suppress(*state.POSTPONED), self._rpc.reopened() as rpc:
            if not self._rpc.closed:
                reporter.send()
            # This keeps a hosted replay, and stops a fenced learner before it overwrites a checkpoint.
            rpc.call(pb.CheckpointLessonResponse, pb.CheckpointLessonRequest(lesson=self.id, epoch=reporter.epoch))
        self._has_state = True
        checkpoint = pb.Checkpoint(
            lesson_id=self.id, epoch=reporter.epoch, progress=reporter.progress, replay_steps=self._replay.hosted_steps
        )
        written, drawn = self._writer.save(final), self._sampler.save()
        header = {"arguments": self._arguments, **written.header, **drawn.header}
        parts = {"checkpoint": checkpoint.SerializeToString(), **written.parts, **drawn.parts}
        return state.dump(
            "lesson", header, parts | ({state.PREDECESSOR: self._opened.SerializeToString()} if final else {})
        )

    def pause(self) -> None:
        """Sends the last steps. The lesson stops counting as open until its next report, though its run is alive."""
        self._check_open()
        self._send_last_steps(finish=False)

    @uninterrupted
    def _send_last_steps(self, finish: bool) -> None:
        self._writer.flush()
        self._mark_closed(finish)

    def _mark_closed(self, finish: bool) -> None:
        with self._rpc.reopened() as rpc:
            rpc.call(pb.CloseLessonResponse, pb.CloseLessonRequest(lesson=self.id, epoch=self._epoch, finish=finish))

    def close(self) -> None:
        """Sends the last steps. The lesson stays in the registry, and can be resumed."""
        if not self._closed:
            try:
                # With no hosted replay to lose, that is undone if a state is taken after all.
                self._send_last_steps(finish=not self._has_state and not self._hosted)
            except AbortedError as error:
                self._fenced = error  # For `state_dict`, which can't ask once the connection is closed too.
                raise
            self._end()

    def finish(self) -> None:
        """Says that the run is over: closes the lesson, and frees its hosted replay for good."""
        self.close()
        if not self._finished:
            self._mark_closed(finish=True)
            self._finished = True

    def _has_work_left(self) -> bool:
        return not self._closed or (self._hosted and not self._has_state and not self._finished)

    def _abandon(self) -> None:
        """No state can be taken any more, so without one nothing can resume the hosted replay."""
        self.close()
        if self._has_work_left():
            self.finish()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            self.close()
        except ZpdrlError:
            if not kind:  # Otherwise the first error is the one to show.
                raise
        finally:
            self._end()

    def _check_open(self) -> None:
        if self._closed:
            raise FailedPreconditionError("The lesson is closed. Open another, or resume this one from its state.")


def _numbers(name: str, values: Any) -> np.ndarray:
    try:
        return np.ravel(as_array(values)).astype(float, copy=False)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InvalidArgumentError(f"The {name} are not numbers ({error}). Pass a list or a NumPy array.") from None
