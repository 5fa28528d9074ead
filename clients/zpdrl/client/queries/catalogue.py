"""Looks up and administers what a registry holds."""

import math
import os
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import date, datetime
from fnmatch import fnmatchcase
from pathlib import Path

import safetensors.numpy
from google.protobuf.message import Message

from zpdrl.client.lesson.lesson import history
from zpdrl.client.lifecycle.endings import end_dropped, is_written_by
from zpdrl.client.queries.backups import save_backup
from zpdrl.client.queries.reading import read_steps
from zpdrl.client.queries.views import Episode, Event, Finding, LessonSummary, Recording, Selection, Snapshot, Steps
from zpdrl.client.transport.rpc import M, Rpc, build
from zpdrl.errors import DataLossError, FailedPreconditionError, InvalidArgumentError, NotFoundError
from zpdrl.experience.schema.array_spec import Array
from zpdrl.v1 import registry_pb2 as pb
from zpdrl.v1 import resources_pb2, teaching_pb2
from zpdrl.v1.experience_pb2 import Environment

Words = str | Iterable[str]


class Catalogue:
    """The queries of a `Registry`. Wherever a teacher or a lesson is named, its id works too."""

    def __init__(self, rpc: Rpc) -> None:
        self._rpc = rpc

    def select(self, teacher: str, reward: float, strategy: str = "zone", seed: int | None = None) -> Selection:
        """The snapshots that suit a student whose score is `reward`, and why."""
        if reward is None:  # Protobuf would take it for 0.
            raise InvalidArgumentError("The student's score is None. Pass a number.")
        request = build(pb.SelectTeacherRequest, teacher=teacher, reward=reward, strategy=strategy, seed=seed)
        return Selection.of(self._rpc.call(pb.SelectTeacherResponse, request).selection)

    def teachers(
        self,
        name: str | None = None,
        *,
        env: str | None = None,
        tags: Words = (),
        since: date | str | None = None,
        before: date | str | None = None,
        finished: bool | None = None,
    ) -> list[Recording]:
        """The recordings, finished or not, that pass every filter given.

        `name` and `env` are patterns such as "ALE/*". A recording must have all of `tags`. `since` and `before` bound
        when it was begun, in local time unless they have a zone.
        """
        wanted, period = set(one_or_more(tags)), (_seconds(since, -math.inf), _seconds(before, math.inf))
        replies = self._listing(pb.ListRecordingsResponse, pb.ListRecordingsRequest())
        return [
            each
            for each in (Recording.of(reply.recording) for reply in replies)
            if _fits(each.name, name)
            and _fits(each.env_id, env)
            and wanted.issubset(each.tags)
            and period[0] <= each.create_time < period[1]
            and finished in (None, each.finished)
        ]

    def teacher(self, name: str) -> Recording:
        """A recording, finished or not."""
        return Recording.of(self._recording(name))

    def environment(self, name: str) -> Environment:
        """A recording's game, spaces, preprocessing and lanes."""
        return self._recording(name).environment

    def snapshots(self, name: str) -> list[Snapshot]:
        """A recording's snapshots, in training order."""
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
        """The last step and the score of each of a recording's episodes, in order."""
        replies = self._rpc.collect(pb.ListEpisodesResponse, build(pb.ListEpisodesRequest, recording=name))
        return [Episode(episode.step, episode.score) for reply in replies for episode in reply.episodes]

    def read(self, name: str, start: int = 0, stop: int | None = None) -> Iterator[Steps]:
        """A recording's steps as the agent took them, in pieces."""
        recording = self._recording(name)
        window = build(pb.ReadChunksRequest, start=start, stop=recording.steps if stop is None else stop)
        return read_steps(self._rpc, recording, window.start, min(window.stop, recording.steps))

    def rename(self, name: str, new_name: str, *, force: bool = False) -> Recording:
        """Gives a recording a free name. Its lessons and stopped runs keep to it, also under the old name."""
        return self._update(name, force, name=new_name)

    def edit(
        self, name: str, *, description: str | None = None, add_tags: Words = (), remove_tags: Words = ()
    ) -> Recording:
        """Changes a recording's description or tags."""
        return self._update(
            name,
            force=False,
            description=description,
            add_tags=one_or_more(add_tags),
            remove_tags=one_or_more(remove_tags),
        )

    def finish(self, name: str, *, force: bool = False) -> Recording:
        """Makes a teacher of a recording whose run has stopped. Only `force` ends another's live run."""
        end_dropped()
        recording = self._recording(name)
        request = pb.FinishRecordingRequest(
            recording=recording.id, epoch=len(recording.cuts), if_running=self._if_running(recording, force)
        )
        return Recording.of(self._rpc.call(pb.FinishRecordingResponse, request).recording)

    def delete(self, name: str, *, force: bool = False) -> None:
        """Deletes a recording for good. Only `force` deletes one that another's live run writes, or a lesson uses."""
        end_dropped()
        request = build(pb.DeleteRecordingRequest, recording=name, if_running=self._if_running(None, force))
        with suppress(DataLossError):  # Deleting is a remedy for a damaged one.
            recording = self._recording(name)
            request.recording, request.if_running = recording.id, self._if_running(recording, force)
        self._rpc.call(pb.DeleteRecordingResponse, request)

    def lessons(self) -> list[LessonSummary]:
        """Every lesson, oldest first."""
        replies = self._listing(teaching_pb2.ListLessonsResponse, teaching_pb2.ListLessonsRequest())
        return [LessonSummary.of(reply.lesson) for reply in replies]

    def lesson_summary(self, lesson: str) -> LessonSummary:
        """A lesson's settings and its state, as of its last report."""
        return LessonSummary.of(self._lesson(lesson))

    def history(self, lesson: str) -> list[Event]:
        """A lesson's selections and sync decisions."""
        return history(self._rpc, build(teaching_pb2.ListEventsRequest, lesson=lesson))

    def finish_lesson(self, lesson: str) -> None:
        """Says that a stopped run is over, which frees its hosted replay for good. A running one is refused."""
        found = self._lesson(lesson)
        if found.running:
            raise FailedPreconditionError(
                f"The lesson {lesson!r} is running. Let its run finish it, or stop that first."
            )
        request = teaching_pb2.CloseLessonRequest(lesson=found.id, epoch=len(found.cuts), finish=True)
        self._rpc.call(teaching_pb2.CloseLessonResponse, request)

    def delete_lesson(self, lesson: str, *, force: bool = False) -> None:
        """Deletes a lesson and its hosted replay for good. Only `force` deletes that of another's live run."""
        request = build(teaching_pb2.DeleteLessonRequest, lesson=lesson, if_running=self._if_running(None, force))
        with suppress(DataLossError):
            found = self._lesson(lesson)
            request.lesson, request.if_running = found.id, self._if_running(found, force)
        self._rpc.call(teaching_pb2.DeleteLessonResponse, request)

    def prune_lessons(
        self,
        name: str | None = None,
        *,
        teacher: str | None = None,
        before: date | str | None = None,
        resumable: bool = False,
        dry_run: bool = False,
    ) -> list[LessonSummary]:
        """Deletes the lessons whose runs are over and that pass every filter given, and returns them.

        `name` and `teacher` are patterns, and `before` bounds when a lesson was last heard. With `resumable`, those
        that a stopped run could still resume go too. A running one never does.
        """
        end_dropped()
        limit, pruned = _seconds(before, math.inf), []
        for each in self.lessons():
            over = not each.running and (resumable or not each.resumable)
            if over and _fits(each.name, name) and _fits(each.teacher or "", teacher) and each.last_heard < limit:
                request = teaching_pb2.DeleteLessonRequest(lesson=each.id, if_running=resources_pb2.IF_RUNNING_REFUSE)
                with suppress(FailedPreconditionError, NotFoundError):  # It has been resumed or deleted since.
                    if not dry_run:
                        self._rpc.call(teaching_pb2.DeleteLessonResponse, request)
                    pruned.append(each)
        return pruned

    def verify(self) -> list[Finding]:
        """Checks the whole store. A finding's `problem` is empty where its subject is sound."""
        replies = self._rpc.collect(pb.VerifyStoreResponse, pb.VerifyStoreRequest(), whole_store=True)
        return [Finding(reply.subject, reply.bytes, reply.problem) for reply in replies]

    def backup(self, path: str | os.PathLike[str], keep: int | None = None) -> Path:
        """Copies the store as of one moment to a new file, or into a folder, where `keep` of its backups remain."""
        return save_backup(self._rpc, path, keep)

    def _recording(self, name: str) -> resources_pb2.Recording:
        return self._rpc.call(pb.GetRecordingResponse, build(pb.GetRecordingRequest, recording=name)).recording

    def _lesson(self, reference: str) -> resources_pb2.Lesson:
        request = build(teaching_pb2.GetLessonRequest, lesson=reference)
        return self._rpc.call(teaching_pb2.GetLessonResponse, request).lesson

    def _update(self, reference: str, force: bool, **changes: object) -> Recording:
        recording = self._recording(reference)
        # By id, so that a retry finds the same recording whatever has become of its name.
        request = build(
            pb.UpdateRecordingRequest, recording=recording.id, if_running=self._if_running(recording, force), **changes
        )
        return Recording.of(self._rpc.call(pb.UpdateRecordingResponse, request).recording)

    def _if_running(
        self, record: resources_pb2.Recording | resources_pb2.Lesson | None, force: bool
    ) -> "resources_pb2.IfRunning.ValueType":
        """A connection may always end its own runs."""
        own = record and not record.finished and is_written_by(self._rpc, record.id, len(record.cuts))
        return resources_pb2.IF_RUNNING_FORCE if force or own else resources_pb2.IF_RUNNING_REFUSE

    def _listing(self, reply: type[M], request: Message) -> list[M]:
        """The sound records, with a warning that names the damaged ones."""

        def attempt() -> list[M]:
            replies: list[M] = []
            try:
                replies += self._rpc.stream(reply, request)  # Keeps what came before an error.
            except DataLossError as error:
                warnings.warn(str(error), stacklevel=2)
            return replies

        return self._rpc.retrying(attempt)


def one_or_more(words: Words) -> Iterable[str]:
    """A lone string is one word, not its letters."""
    return [words] if isinstance(words, str) else words


def _fits(text: str, pattern: str | None) -> bool:
    """Itself too, since a name may hold the characters that patterns use."""
    return pattern is None or text == pattern or fnmatchcase(text, pattern)


def _seconds(moment: date | str | None, default: float) -> float:
    try:
        return default if moment is None else datetime.fromisoformat(str(moment)).timestamp()
    except (ValueError, OverflowError):
        raise InvalidArgumentError(f"{moment!r} is no date. Write it as 2026-03-31, or 2026-03-31T14:00.") from None
