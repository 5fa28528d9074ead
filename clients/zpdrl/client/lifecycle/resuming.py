"""Cuts a recording or a lesson back to a checkpoint, or opens a successor to a lesson that is over."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from google.protobuf.json_format import MessageToDict

from zpdrl.client.lifecycle.state import PREDECESSOR, Saved, is_final
from zpdrl.client.queries import views
from zpdrl.client.queries.catalogue import Catalogue
from zpdrl.client.transport.rpc import M, Rpc
from zpdrl.errors import AbortedError, FailedPreconditionError, NotFoundError
from zpdrl.experience.schema.agreement import require_same, task_differences
from zpdrl.v1 import registry_pb2, teaching_pb2
from zpdrl.v1.experience_pb2 import Environment
from zpdrl.v1.resources_pb2 import Lesson, LessonSettings, Recording

# Raises if another process has taken the run over.
Guard = Callable[[], None] | None
# What a lesson has that was stored without these settings.
_FIRST_RULES = LessonSettings(fading="paper", zone_steps=0)


def arguments_of(settings: LessonSettings) -> dict[str, str]:
    fields = MessageToDict(settings, preserving_proto_field_name=True)
    return {key: "".join(str(value).split()).lower() for key, value in fields.items()}


def teacher_of(catalogue: Catalogue, saved: Saved, given: str | None) -> views.Recording | None:
    """A saved lesson's own teacher, whoever has its name now."""
    if is_final(saved):
        lesson = views.LessonSummary.of(Lesson.FromString(saved.parts[PREDECESSOR]))
    else:
        lesson = catalogue.lesson_summary(teaching_pb2.Checkpoint.FromString(saved.parts["checkpoint"]).lesson_id)
    try:
        teacher = catalogue.teacher(lesson.teacher_id) if lesson.teacher_id else None
    except NotFoundError:
        raise NotFoundError(f"The lesson's teacher, {lesson.teacher!r}, was deleted. Start a new lesson.") from None
    if given not in (lesson.teacher, lesson.teacher_id, teacher and teacher.name):
        _require_same(saved.header["arguments"], {"teacher": given})
    return teacher


def resume_recording(rpc: Rpc, saved: Saved, name: str, environment: Environment, guard: Guard) -> Recording:
    header = saved.header

    def present() -> Recording:
        lookup = registry_pb2.GetRecordingRequest(recording=header["id"])
        return rpc.call(registry_pb2.GetRecordingResponse, lookup).recording

    if name != header["name"] and name != present().name:
        _require_same(header, {"name": name})
    request = registry_pb2.ResumeRecordingRequest(
        recording=header["id"], epoch=header["epoch"], steps=header["steps"], environment=environment
    )
    return _swap(rpc, registry_pb2.ResumeRecordingResponse, request, lambda: len(present().cuts), guard).recording


def resume_lesson(rpc: Rpc, saved: Saved, wanted: teaching_pb2.OpenLessonRequest, guard: Guard) -> Lesson:
    """`wanted` has the settings that the caller gave, the environment, and what may differ in it."""
    _require_same(arguments_of(_FIRST_RULES) | saved.header["arguments"], arguments_of(wanted.settings))
    if saved.header["arguments"]["strategy"] == "manual" and not wanted.settings.HasField("strategy"):
        raise FailedPreconditionError("The lesson's strategy is a function. Pass it again to resume.")
    checkpoint = teaching_pb2.Checkpoint.FromString(saved.parts["checkpoint"])
    if is_final(saved):
        return _open_successor(rpc, saved, checkpoint, wanted)
    request = teaching_pb2.ResumeLessonRequest(
        checkpoint=checkpoint, environment=wanted.environment, allow_different=wanted.allow_different
    )

    def epoch() -> int:
        lookup = teaching_pb2.GetLessonRequest(lesson=checkpoint.lesson_id)
        return len(rpc.call(teaching_pb2.GetLessonResponse, lookup).lesson.cuts)

    lesson = _swap(rpc, teaching_pb2.ResumeLessonResponse, request, epoch, guard).lesson
    if wanted.settings.HasField("pretrain"):  # A lesson of release 0.1.0 has none: its learner kept the number.
        lesson.settings.pretrain = wanted.settings.pretrain
    return lesson


def _open_successor(
    rpc: Rpc, saved: Saved, checkpoint: teaching_pb2.Checkpoint, wanted: teaching_pb2.OpenLessonRequest
) -> Lesson:
    """As in any resume, the task is compared with the earlier lesson's, and not with the teacher's again."""
    earlier, accepted = Lesson.FromString(saved.parts[PREDECESSOR]), []
    require_same(earlier.environment, "the saved lesson", wanted.environment, wanted.allow_different)
    if earlier.teacher_id:
        lookup = registry_pb2.GetRecordingRequest(recording=earlier.teacher_id)
        teacher = rpc.call(registry_pb2.GetRecordingResponse, lookup).recording
        accepted = [each.name for each in task_differences(teacher.environment, wanted.environment)]
    settings = LessonSettings(pretrain=wanted.settings.pretrain)
    settings.MergeFrom(_FIRST_RULES)
    settings.MergeFrom(earlier.settings)
    request = teaching_pb2.OpenLessonRequest(
        teacher=earlier.teacher_id,
        environment=wanted.environment,
        settings=settings,
        name=wanted.name or earlier.name,
        id=wanted.id,
        allow_different=accepted,
        progress=checkpoint.progress,
        replay_start=saved.header.get("replay_start", 0),
    )
    return rpc.call(teaching_pb2.OpenLessonResponse, request).lesson


def _swap(rpc: Rpc, reply: type[M], request: Any, epoch: Callable[[], int], guard: Guard) -> M:
    """A compare-and-swap: any process that takes over after `guard` has passed must raise the epoch too."""
    while guard:
        request.present_epoch = epoch()
        guard()
        with suppress(AbortedError):
            return rpc.call(reply, request)
    return rpc.call(reply, request)


def _require_same(saved: Mapping[str, Any], given: Mapping[str, Any]) -> None:
    """An argument that is left out keeps its saved value. One that is newer than the state is not compared."""
    changed = [
        f"{key} was {saved[key]} and is {value}" for key, value in given.items() if saved.get(key, value) != value
    ]
    if changed:
        raise FailedPreconditionError(f"Cannot resume with other arguments: {'; '.join(changed)}. Pass the first ones.")
