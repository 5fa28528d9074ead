"""A connection to a registry."""

import uuid
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, Self, Unpack

from zpdrl.client.environments.description import Description, as_declared, describe
from zpdrl.client.lesson.lesson import Lesson
from zpdrl.client.lesson.options import LessonKeywords, parse_keywords
from zpdrl.client.lifecycle import endings, resuming, state
from zpdrl.client.queries.catalogue import Catalogue, Words, one_or_more
from zpdrl.client.recording.recorder import Recorder
from zpdrl.client.recording.weights import Weights
from zpdrl.client.transport.embedded import Attachment
from zpdrl.client.transport.rpc import Rpc, build
from zpdrl.errors import (
    InvalidArgumentError,
    ZpdrlError,
)
from zpdrl.experience.schema.layout import Layout
from zpdrl.v1 import registry_pb2 as pb
from zpdrl.v1 import teaching_pb2
from zpdrl.v1.experience_pb2 import Environment


class Registry(Catalogue):
    """Made by `connect`. Wherever a teacher or a lesson is named, its id works too."""

    def __init__(self, rpc: Rpc, attachment: Attachment | None = None) -> None:
        super().__init__(rpc)
        self._attachment = attachment

    def recorder(
        self,
        name: str,
        env: Any,
        *,
        snapshot_every: int | None = None,
        weights: Callable[[], Weights] | None = None,
        description: str = "",
        tags: Words = (),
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
        described = Description(Layout(env), None, False, None) if given else describe(env, preprocessing)
        environment = described.layout.environment
        saved = state.nothing() if resume is None else state.load("recorder", resume)
        if resume is None:
            endings.end_dropped()
            request = build(
                pb.CreateRecordingRequest,
                name=name,
                environment=environment,
                snapshot_every=snapshot_every,
                settings=settings,
                staged=staged,
                description=description,
                tags=one_or_more(tags),
                id=uuid.uuid4().hex,
            )
            recording = self._rpc.call(pb.CreateRecordingResponse, request).recording
        else:
            recording = resuming.resume_recording(self._rpc, saved, name, environment, guard)
        return Recorder(self._rpc, name, recording, described, weights, saved)

    def lesson(
        self,
        teacher: str | None,
        env: Any,
        *,
        name: str = "",
        preprocessing: Mapping[str, object] | None = None,
        allow_different: Words = (),
        resume: Mapping[str, bytes] | None = None,
        guard: resuming.Guard = None,
        **settings: Unpack[LessonKeywords],
    ) -> Lesson:
        """Starts a lesson, or resumes one from its `state_dict()`. With no teacher it gives replay and sync alone.

        docs/sdk.md describes the `settings`. One that is left out has its default, or in a resume its saved value.
        `allow_different` names what differs on purpose, such as "gravity": from the teacher's environment, or in a
        resume from the lesson's own. `guard` is as a recorder's.
        """
        if teacher == "":
            raise InvalidArgumentError("The teacher's name is empty. Pass None for a lesson with no teacher.")
        chosen, options, strategy = parse_keywords(settings)
        saved = state.nothing() if resume is None else state.load("lesson", resume)
        if resume is None:
            taught_by = None if teacher is None else self.teacher(teacher)
        else:
            taught_by = resuming.teacher_of(self, saved, teacher)
        if taught_by and taught_by.lost_score:
            # That teacher has lost the game's score, so the student is scored on the same scale.
            preprocessing = {"score": "learning", **as_declared(preprocessing)}
        description = describe(env, preprocessing)
        request = build(
            teaching_pb2.OpenLessonRequest,
            teacher=taught_by and taught_by.id,
            environment=description.layout.environment,
            settings=chosen,
            name=name,
            allow_different=one_or_more(allow_different),
            id=uuid.uuid4().hex,
        )
        if resume is None:
            endings.end_dropped()
            opened = self._rpc.call(teaching_pb2.OpenLessonResponse, request).lesson
        else:
            opened = resuming.resume_lesson(self._rpc, saved, request, guard)
        try:
            arguments = {"teacher": teacher} | resuming.arguments_of(opened.settings)
            return Lesson(self._rpc, opened, description, options, strategy, arguments, saved)
        except Exception:
            if resume is None or state.is_final(saved):
                with suppress(ZpdrlError):
                    self.delete_lesson(opened.id, force=True)
            raise

    def close(self) -> None:
        """Closes the recorders and lessons that are still open, so that their last steps are kept, and disconnects."""
        try:
            endings.end_connection(self._rpc)
        finally:
            self._rpc.close()
            if self._attachment:
                self._attachment.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            for writer in endings.runs_of(self._rpc):
                if isinstance(writer, Recorder) and writer.ends_with_connection:
                    writer.__exit__(kind)
        finally:
            self.close()
