"""The Python SDK. Start with `connect`."""

from typing import TYPE_CHECKING, Any

from zpdrl.client.lesson.lesson import Lesson
from zpdrl.client.queries.views import Episode, Event, Finding, LessonSummary, Recording, Selection, Snapshot, Steps
from zpdrl.client.recording.recorder import Recorder
from zpdrl.client.registry import Registry
from zpdrl.client.transport.connecting import connect
from zpdrl.experience.sampling.batch import Batch

if TYPE_CHECKING:
    from zpdrl.client.recording.wrappers import record

__all__ = [
    "Batch",
    "Episode",
    "Event",
    "Finding",
    "Lesson",
    "LessonSummary",
    "Recorder",
    "Recording",
    "Registry",
    "Selection",
    "Snapshot",
    "Steps",
    "connect",
    "record",
]


def __getattr__(name: str) -> Any:
    # On demand, because queries have no need of Gymnasium and it is slow to import.
    if name == "record":
        from zpdrl.client.recording.wrappers import record

        return record
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
