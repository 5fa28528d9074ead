"""Looks up and administers what a registry holds."""

import math
import os
from collections.abc import Iterable, Iterator
from datetime import date, datetime
from fnmatch import fnmatchcase
from pathlib import Path

import safetensors.numpy

from zpdrl.client.backups import save_backup
from zpdrl.client.lesson import history
from zpdrl.client.reading import read_steps
from zpdrl.client.rpc import Rpc, build
from zpdrl.client.views import Episode, Event, Finding, LessonSummary, Recording, Selection, Snapshot, Steps
from zpdrl.errors import FailedPreconditionError, InvalidArgumentError
from zpdrl.experience.leaf import Array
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
        replies = self._rpc.collect(pb.ListRecordingsResponse, pb.ListRecordingsRequest())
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

    def rename(self, name: str, new_name: str) -> Recording:
        """Gives a recording a free name. Its lessons and stopped runs keep to it, also under the old name."""
        return self._update(name, name=new_name)

    def edit(
        self, name: str, *, description: str | None = None, add_tags: Words = (), remove_tags: Words = ()
    ) -> Recording:
        """Changes a recording's description or tags."""
        return self._update(
            name, description=description, add_tags=one_or_more(add_tags), remove_tags=one_or_more(remove_tags)
        )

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

    def _recording(self, name: str) -> resources_pb2.Recording:
        return self._rpc.call(pb.GetRecordingResponse, build(pb.GetRecordingRequest, recording=name)).recording

    def _update(self, reference: str, **changes: object) -> Recording:
        # By id, so that a retry finds the same recording whatever has become of its name.
        request = build(pb.UpdateRecordingRequest, recording=self._recording(reference).id, **changes)
        return Recording.of(self._rpc.call(pb.UpdateRecordingResponse, request).recording)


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
