"""A connection to a registry."""

import os
import uuid
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Self
from weakref import WeakSet

import safetensors.numpy

from zpdrl.client import resuming, state
from zpdrl.client.backups import save_backup
from zpdrl.client.embedded import Attachment
from zpdrl.client.environments import Description, as_declared, describe
from zpdrl.client.lesson import LearnerOptions, Lesson, history
from zpdrl.client.reading import read_steps
from zpdrl.client.recorder import Recorder, Weights
from zpdrl.client.reporter import StrategyFunction
from zpdrl.client.rpc import Rpc, build
from zpdrl.client.views import Episode, Event, Finding, LessonSummary, Recording, Selection, Snapshot, Steps
from zpdrl.errors import (
    FailedPreconditionError,
    InvalidArgumentError,
    ResourceExhaustedError,
    UnavailableError,
    ZpdrlError,
)
from zpdrl.experience.layout import Layout
from zpdrl.experience.leaf import Array
from zpdrl.v1 import registry_pb2 as pb
from zpdrl.v1 import resources_pb2, teaching_pb2
from zpdrl.v1.experience_pb2 import Environment

_REPLAYS = {None: None, "local": resources_pb2.REPLAY_LOCAL, "hosted": resources_pb2.REPLAY_HOSTED}


class Registry:
    """Made by `connect`. Wherever a teacher or a lesson is named, its id works too."""

    def __init__(self, rpc: Rpc, attachment: Attachment | None = None) -> None:
        self._rpc, self._attachment = rpc, attachment
        self._writers: WeakSet[Recorder | Lesson] = WeakSet()

    def recorder(
        self,
        name: str,
        env: Any,
        *,
        snapshot_every: int | None = None,
        weights: Callable[[], Weights] | None = None,
        settings: Mapping[str, str] | None = None,
        preprocessing: Mapping[str, object] | None = None,
        staged: bool = False,
        resume: Mapping[str, bytes] | None = None,
        guard: resuming.Guard = None,
    ) -> Recorder:
        """Starts a recording under a free name, or resumes one from a recorder's `state_dict()`.

        `weights` is called whenever a snapshot is cut; `network.state_dict` fits. A `staged` recording is all or
        nothing: it appears when it is finished, and is deleted if it is not. `guard` raises if another process has
        taken the run over; a resume then never fences that one.
        """
        if weights is not None and not callable(weights):
            raise InvalidArgumentError("`weights` is called at each snapshot. Pass a function, such as net.state_dict.")
        # An importer has a description already, and no environment.
        given = isinstance(env, Environment)
        description = Description(Layout(env), None, False, None) if given else describe(env, preprocessing)
        environment = description.layout.environment
        saved = state.nothing() if resume is None else state.load("recorder", resume)
        if resume is None:
            request = build(
                pb.CreateRecordingRequest,
                name=name,
                environment=environment,
                snapshot_every=snapshot_every,
                settings=settings,
                staged=staged,
                id=uuid.uuid4().hex,
            )
            recording = self._rpc.call(pb.CreateRecordingResponse, request).recording
        else:
            recording = resuming.resume_recording(self._rpc, saved, name, environment, guard)
        recorder = Recorder(self._rpc, recording, description, weights, saved)
        self._writers.add(recorder)
        return recorder

    def lesson(
        self,
        teacher: str | None,
        env: Any,
        *,
        strategy: str | StrategyFunction | None = None,
        replay: str | None = None,
        name: str = "",
        report_every: int = 250,
        priority_exponent: float = 0.5,
        memory_limit: int | None = None,
        decoded_limit: int | None = None,
        preprocessing: Mapping[str, object] | None = None,
        allow_different: str | Iterable[str] = (),
        resume: Mapping[str, bytes] | None = None,
        guard: resuming.Guard = None,
        **settings: Any,
    ) -> Lesson:
        """Starts a lesson, or resumes one from its `state_dict()`. With no teacher it gives replay and sync alone.

        `strategy` defaults to "zone" and `replay` to "local". `settings` are those of zpdrl.v1.LessonSettings: sync,
        seed, gamma, n_step, capacity, share, anneal_steps, share_floor, share_recovers, min_episodes, score_window and
        max_holds. `allow_different` names what differs from the teacher's environment on purpose, such as "gravity".
        """
        if replay not in _REPLAYS:
            raise InvalidArgumentError(f'replay is {replay!r}. Use "local" or "hosted".')
        if teacher == "":
            raise InvalidArgumentError("The teacher's name is empty. Pass None for a lesson with no teacher.")
        function, rule = (strategy, "manual") if callable(strategy) else (None, strategy)
        options = LearnerOptions(function, report_every, priority_exponent, memory_limit, decoded_limit)
        chosen = build(resources_pb2.LessonSettings, strategy=rule, replay=_REPLAYS[replay], **settings)
        if teacher is not None and self.teacher(teacher).lost_score:
            # That teacher has lost the game's score, so the student is scored on the same scale.
            preprocessing = {"score": "learning", **as_declared(preprocessing)}
        description = describe(env, preprocessing)
        environment = description.layout.environment

        saved = state.nothing() if resume is None else state.load("lesson", resume)
        if resume is None:
            request = build(
                teaching_pb2.OpenLessonRequest,
                teacher=teacher,
                environment=environment,
                settings=chosen,
                name=name,
                allow_different=[allow_different] if isinstance(allow_different, str) else allow_different,
                id=uuid.uuid4().hex,
            )
            opened = self._rpc.call(teaching_pb2.OpenLessonResponse, request).lesson
        else:
            opened = resuming.resume_lesson(
                self._rpc, saved, resuming.arguments_of(teacher, chosen), environment, guard
            )
        try:
            lesson = Lesson(
                self._rpc, opened, description, options, resuming.arguments_of(teacher, opened.settings), saved
            )
        except Exception:
            if resume is None:
                with suppress(ZpdrlError):
                    self.delete_lesson(opened.id)
            raise
        self._writers.add(lesson)
        return lesson

    def select(self, teacher: str, reward: float, strategy: str = "zone", seed: int | None = None) -> Selection:
        """The snapshots that suit a student whose score is `reward`, and why."""
        if reward is None:  # Protobuf would take it for 0.
            raise InvalidArgumentError("The student's score is None. Pass a number.")
        request = build(pb.SelectTeacherRequest, teacher=teacher, reward=reward, strategy=strategy, seed=seed)
        return Selection.of(self._rpc.call(pb.SelectTeacherResponse, request).selection)

    def teachers(self) -> list[Recording]:
        """Every named recording, finished or not."""
        replies = self._rpc.collect(pb.ListRecordingsResponse, pb.ListRecordingsRequest())
        return [Recording.of(reply.recording) for reply in replies]

    def teacher(self, name: str) -> Recording:
        return Recording.of(self._recording(name))

    def environment(self, name: str) -> Environment:
        """A recording's game, spaces, preprocessing and lanes."""
        return self._recording(name).environment

    def snapshots(self, name: str) -> list[Snapshot]:
        return self.teacher(name).snapshots

    def weights(self, name: str, index: int) -> dict[str, Array]:
        """The network's weights at a snapshot."""
        parts = self._rpc.collect(pb.GetWeightsResponse, build(pb.GetWeightsRequest, recording=name, index=index))
        try:
            return safetensors.numpy.load(b"".join(part.data for part in parts))
        except safetensors.SafetensorError:
            raise FailedPreconditionError(
                f"The weights of {name!r} are not a safetensors file. Read them with the client that stored them."
            ) from None

    def episodes(self, name: str) -> list[Episode]:
        replies = self._rpc.collect(pb.ListEpisodesResponse, build(pb.ListEpisodesRequest, recording=name))
        return [Episode(episode.step, episode.score) for reply in replies for episode in reply.episodes]

    def read(self, name: str, start: int = 0, stop: int | None = None) -> Iterator[Steps]:
        """A recording's steps as the agent took them, in pieces."""
        recording = self._recording(name)
        window = build(pb.ReadChunksRequest, start=start, stop=recording.steps if stop is None else stop)
        return read_steps(self._rpc, recording, window.start, min(window.stop, recording.steps))

    def finish(self, name: str) -> Recording:
        """Makes a teacher of a recording whose run has stopped."""
        recording = self._recording(name)
        request = pb.FinishRecordingRequest(recording=recording.id, epoch=len(recording.cuts))
        return Recording.of(self._rpc.call(pb.FinishRecordingResponse, request).recording)

    def delete(self, name: str) -> None:
        self._rpc.call(pb.DeleteRecordingResponse, build(pb.DeleteRecordingRequest, recording=name))

    def lessons(self) -> list[LessonSummary]:
        replies = self._rpc.collect(teaching_pb2.ListLessonsResponse, teaching_pb2.ListLessonsRequest())
        return [LessonSummary.of(reply.lesson) for reply in replies]

    def lesson_summary(self, lesson: str) -> LessonSummary:
        request = build(teaching_pb2.GetLessonRequest, lesson=lesson)
        return LessonSummary.of(self._rpc.call(teaching_pb2.GetLessonResponse, request).lesson)

    def history(self, lesson: str) -> list[Event]:
        """A lesson's selections and sync decisions."""
        return history(self._rpc, build(teaching_pb2.ListEventsRequest, lesson=lesson))

    def delete_lesson(self, lesson: str) -> None:
        request = build(teaching_pb2.DeleteLessonRequest, lesson=lesson)
        self._rpc.call(teaching_pb2.DeleteLessonResponse, request)

    def verify(self) -> list[Finding]:
        """Checks the whole store. A finding's `problem` is empty where its subject is sound."""
        replies = self._rpc.collect(pb.VerifyStoreResponse, pb.VerifyStoreRequest(), whole_store=True)
        return [Finding(reply.subject, reply.bytes, reply.problem) for reply in replies]

    def backup(self, path: str | os.PathLike[str], keep: int | None = None) -> Path:
        """Copies the store as of one moment to a new file, or into a folder, where `keep` of its backups remain."""
        return save_backup(self._rpc, path, keep)

    def close(self) -> None:
        """Closes the recorders and lessons that are still open, so that their last steps are kept, and disconnects."""
        self._rpc.stop_retrying()
        try:
            for writer in list(self._writers):
                self._writers.discard(writer)
                try:
                    writer.close()
                except (UnavailableError, ResourceExhaustedError):
                    warnings.warn(
                        f"The registry is away or full, and lacks the last steps of {writer.id}.", stacklevel=2
                    )
                except ZpdrlError:  # It has been resumed, finished or deleted since.
                    pass
        finally:
            self._rpc.close()
            if self._attachment:
                self._attachment.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            for writer in list(self._writers):
                if isinstance(writer, Recorder) and writer.ends_with_connection:
                    writer.__exit__(kind)
        finally:
            self.close()

    def _recording(self, name: str) -> resources_pb2.Recording:
        return self._rpc.call(pb.GetRecordingResponse, build(pb.GetRecordingRequest, recording=name)).recording
