"""The calls of the Teaching service. Each method is named after its call."""

import hashlib
import time
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from zpdrl.errors import FailedPreconditionError, InvalidArgumentError
from zpdrl.experience.encoding.checks import check_episodes, check_rewards, check_step_count
from zpdrl.experience.schema.agreement import require_agreement, require_same
from zpdrl.experience.schema.layout import Layout
from zpdrl.experience.schema.rewards import has_scores
from zpdrl.monitoring.logs import log
from zpdrl.registry.api import progress, recordings
from zpdrl.registry.api.hosted import HostedSampler
from zpdrl.registry.api.presence import Presence
from zpdrl.registry.storage import catalogue, writers
from zpdrl.registry.storage.catalogue import label
from zpdrl.registry.storage.store import Store, Table, Transaction
from zpdrl.teaching.selection import by_hand
from zpdrl.v1 import teaching_pb2 as pb
from zpdrl.v1.resources_pb2 import EVENT_KIND_SYNC, REPLAY_HOSTED, Event, Lesson, Recording

_EVENTS_A_PART = 1000
_MAX_REASON_LENGTH = 500
_MOST_STEPS = 10**14  # A row's key has 48 bits for its step.


class _Teacher(NamedTuple):
    ladder: progress.Ladder
    has_scores: bool


class Lessons:
    def __init__(self, store: Store, presence: Presence) -> None:
        self._store, self._presence = store, presence
        self._sampler = HostedSampler(store)
        self.sample_batches = self._sampler.stream

    def open_lesson(self, request: pb.OpenLessonRequest) -> pb.OpenLessonResponse:
        if request.name:
            writers.check_name(request.name)
        settings = progress.with_defaults(request.settings, Layout(request.environment))
        lesson = Lesson(
            id=writers.new_id(request.id),
            name=request.name,
            environment=request.environment,
            settings=settings,
            progress=request.progress,
            create_time=time.time(),
        )
        replay = Recording(
            id=_replay_id(lesson.id),
            environment=request.environment,
            capacity=settings.capacity,
            steps=request.replay_start,
            first_step=request.replay_start,
            create_time=lesson.create_time,
        )
        recordings.check_environment(replay)
        if not request.replay_start <= request.progress.steps < _MOST_STEPS:
            raise InvalidArgumentError(
                f"replay_start is {request.replay_start:,} and progress.steps {request.progress.steps:,}. Pass the "
                "earlier lesson's progress as the registry returned it, and a start among its steps."
            )
        with self._store.write() as txn:
            if catalogue.is_taken(txn, lesson.id) or catalogue.is_taken(txn, replay.id):
                earlier = txn.message(Lesson, Table.LESSONS, lesson.id)
                if not earlier or earlier.progress.steps != lesson.progress.steps or earlier.settings != settings:
                    raise writers.id_taken(lesson.id)
                return pb.OpenLessonResponse(lesson=earlier)
            catalogue.require_room(txn, Table.LESSONS)
            if request.teacher:
                teacher = catalogue.find_teacher(txn, request.teacher)
                require_agreement(
                    teacher.environment, f"teacher {teacher.name!r}", request.environment, request.allow_different
                )
                lesson.teacher_id, lesson.teacher_name = teacher.id, teacher.name
            if settings.replay == REPLAY_HOSTED:
                lesson.replay_id = replay.id
                catalogue.save(txn, replay)
            _save(txn, lesson, progress.begin(lesson, *_teacher(txn, lesson)))
        log("lesson opened", id=lesson.id, name=lesson.name, teacher=lesson.teacher_name)
        return pb.OpenLessonResponse(lesson=lesson)

    def report_rewards(self, request: pb.ReportRewardsRequest) -> pb.ReportRewardsResponse:
        rewards = list(request.rewards)
        check_step_count(len(rewards))
        check_rewards(rewards)
        check_episodes(request.episodes, request.offset, request.offset + len(rewards))
        receipt = writers.fingerprint(request)
        with self._store.write() as txn:
            lesson = catalogue.find_ongoing_lesson(txn, request.lesson, request.epoch)
            if request.offset != lesson.progress.steps:
                last = bytes(txn.get(Table.RECEIPTS, lesson.id) or b"")
                if not last.startswith(receipt):
                    raise writers.wrong_offset(label(lesson), lesson.progress.steps, request.offset)
                return pb.ReportRewardsResponse.FromString(last.removeprefix(receipt))
            ladder, is_scored = _teacher(txn, lesson)
            events = progress.advance(lesson, ladder, rewards, [each.score for each in request.episodes], is_scored)
            _save(txn, lesson, events)
            reply = pb.ReportRewardsResponse(
                progress=lesson.progress,
                selection=lesson.progress.selection if lesson.progress.HasField("selection") else None,
                share=lesson.share,
                imitation=lesson.imitation,
                sync=any(event.kind == EVENT_KIND_SYNC for event in events),
                score=lesson.score if lesson.HasField("score") else None,
                level=progress.level(lesson, ladder if is_scored else []),
                events=events,
            )
            txn.put(Table.RECEIPTS, lesson.id, 0, receipt + reply.SerializeToString())
        return reply

    def set_selection(self, request: pb.SetSelectionRequest) -> pb.SetSelectionResponse:
        with self._store.write() as txn:
            lesson = catalogue.find_ongoing_lesson(txn, request.lesson, request.epoch)
            if lesson.settings.strategy != "manual" or not lesson.teacher_id:
                raise FailedPreconditionError(
                    f"{label(lesson)} does not take a client's selection. Open it with a teacher and strategy manual."
                )
            ladder = _teacher(txn, lesson).ladder
            scores, reason = [snapshot.score for snapshot in ladder], request.reason[:_MAX_REASON_LENGTH]
            choice = by_hand(scores, progress.level(lesson, ladder), request.weights, reason)
            _save(txn, lesson, progress.adopt(lesson, ladder, choice))
        return pb.SetSelectionResponse(progress=lesson.progress)

    def checkpoint_lesson(self, request: pb.CheckpointLessonRequest) -> pb.CheckpointLessonResponse:
        with self._store.write() as txn:
            lesson = catalogue.find_ongoing_lesson(txn, request.lesson, request.epoch)
            if lesson.finished:
                lesson.finished = False
                catalogue.save(txn, lesson)
            checkpoint = pb.Checkpoint(lesson_id=lesson.id, epoch=request.epoch, progress=lesson.progress)
            if lesson.replay_id:
                replay = catalogue.find_recording(txn, lesson.replay_id)
                checkpoint.replay_steps = replay.checkpoint_step = replay.steps
                catalogue.save(txn, replay)
        return pb.CheckpointLessonResponse(checkpoint=checkpoint)

    def resume_lesson(self, request: pb.ResumeLessonRequest) -> pb.ResumeLessonResponse:
        checkpoint = request.checkpoint
        present = request.present_epoch if request.HasField("present_epoch") else None
        with self._store.write() as txn:
            lesson = catalogue.find_ongoing_lesson(txn, checkpoint.lesson_id, present)
            if request.HasField("environment"):
                require_same(lesson.environment, label(lesson), request.environment, request.allow_different)
            steps = checkpoint.progress.steps
            writers.start_epoch(label(lesson), lesson.cuts, lesson.progress.steps, checkpoint.epoch, steps)
            progress.check_restored(checkpoint.progress, lesson, _teacher(txn, lesson).ladder)
            if lesson.replay_id:
                replay = catalogue.find_recording(txn, lesson.replay_id)
                recordings.resume(txn, replay, checkpoint.epoch, checkpoint.replay_steps)
            txn.drop(Table.EVENTS, lesson.id, checkpoint.progress.events)
            lesson.progress.CopyFrom(checkpoint.progress)
            lesson.ClearField("attendance")
            progress.refresh(lesson)
            _save(txn, lesson, [])
        log("lesson resumed", id=lesson.id, name=lesson.name, steps=steps)
        return pb.ResumeLessonResponse(lesson=lesson)

    def close_lesson(self, request: pb.CloseLessonRequest) -> pb.CloseLessonResponse:
        with self._store.write() as txn:
            lesson = catalogue.find_lesson(txn, request.lesson, request.epoch)
            lesson.open = False
            if request.finish:
                if lesson.replay_id:
                    catalogue.erase(txn, lesson.replay_id)
                lesson.finished, lesson.replay_id = True, ""
            catalogue.save(txn, lesson)
        self._sampler.forget(lesson.id)
        return pb.CloseLessonResponse()

    def get_lesson(self, request: pb.GetLessonRequest) -> pb.GetLessonResponse:
        with self._store.read() as txn:
            return pb.GetLessonResponse(lesson=self._shown(txn, catalogue.find_lesson(txn, request.lesson)))

    def list_lessons(self, request: pb.ListLessonsRequest) -> Iterator[pb.ListLessonsResponse]:
        with self._store.read() as txn:
            found = {an_id: catalogue.if_sound(txn, Lesson, an_id) for an_id in txn.owners(Table.LESSONS)}
            lessons = [self._shown(txn, lesson) for lesson in found.values() if lesson]
        for lesson in sorted(lessons, key=lambda lesson: lesson.create_time):
            yield pb.ListLessonsResponse(lesson=lesson)
        catalogue.require_undamaged([an_id for an_id, lesson in found.items() if not lesson], "lessons")

    def _shown(self, txn: Transaction, lesson: Lesson) -> Lesson:
        """With the fields that are worked out, and not stored."""
        lesson.running = self._presence.is_running(lesson)
        lesson.open &= lesson.running
        lesson.imitation = progress.imitation(lesson)  # which release 0.1.0 did not store
        lesson.resumable = not lesson.finished and not catalogue.has_lost_teacher(txn, lesson)
        if lesson.replay_id and (replay := catalogue.if_sound(txn, Recording, lesson.replay_id)):
            lesson.stored_bytes = replay.stored_bytes
        return lesson

    def list_events(self, request: pb.ListEventsRequest) -> Iterator[pb.ListEventsResponse]:
        reference, start = request.lesson, request.skip
        while True:
            with self._store.read() as txn:
                reference = catalogue.find_lesson(txn, reference).id
                found = islice(txn.scan(Table.EVENTS, reference, start), _EVENTS_A_PART)
                events = [Event.FromString(bytes(value)) for _, value in found]
            if not events:
                return
            yield pb.ListEventsResponse(events=events)
            start += len(events)

    def delete_lesson(self, request: pb.DeleteLessonRequest) -> pb.DeleteLessonResponse:
        def delete(txn: Transaction) -> str:
            an_id = catalogue.lesson_id(txn, request.lesson)
            if lesson := catalogue.if_sound(txn, Lesson, an_id):
                self._presence.require_stopped(lesson, request.if_running, "deleting it would lose that")
            catalogue.erase(txn, _replay_id(an_id))
            catalogue.erase(txn, an_id)
            return an_id

        an_id = self._presence.guarded(delete)
        self._sampler.forget(an_id)
        log("lesson deleted", id=an_id)
        return pb.DeleteLessonResponse()


def _teacher(txn: Transaction, lesson: Lesson) -> _Teacher:
    teacher = catalogue.teacher_of(txn, lesson) if lesson.teacher_id else Recording()
    return _Teacher(teacher.snapshots, has_scores(teacher.environment.preprocessing))


def _replay_id(lesson_id: str) -> str:
    """Follows from the lesson's id, so that deleting a damaged lesson finds its replay too."""
    return hashlib.sha256(lesson_id.encode()).hexdigest()[:32]


def _save(txn: Transaction, lesson: Lesson, events: Sequence[Event]) -> None:
    for event in events:
        txn.put(Table.EVENTS, lesson.id, lesson.progress.events, event.SerializeToString())
        lesson.progress.events += 1
    lesson.open, lesson.finished = True, False
    catalogue.save(txn, lesson)
