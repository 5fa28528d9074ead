"""What the registry's queries return."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from zpdrl.experience.schema import rewards
from zpdrl.experience.schema.array_spec import Array
from zpdrl.teaching.messages import from_message
from zpdrl.v1 import resources_pb2 as pb


class Episode(NamedTuple):
    """The number of an episode's last step, and the game's score."""

    step: int
    score: float


@dataclass(frozen=True)
class Snapshot:
    """A window of a recording, from step `start` up to `stop`, with the mean score of its episodes."""

    index: int
    score: float
    start: int
    stop: int
    episodes: int
    has_weights: bool

    @classmethod
    def of(cls, message: pb.Snapshot) -> "Snapshot":
        """From the registry's message."""
        return cls(
            message.index, message.score, message.start, message.stop, message.episodes, message.weights_bytes > 0
        )


@dataclass(frozen=True)
class Selection:
    """The snapshots to learn from with their weights, the index of the one on a par with the student, and why."""

    matched: int
    snapshots: list[Snapshot]
    weights: list[float]
    reason: str

    @classmethod
    def of(cls, message: pb.Selection) -> "Selection":
        """From the registry's message."""
        return cls(message.matched, list(map(Snapshot.of, message.snapshots)), list(message.weights), message.reason)


@dataclass(frozen=True)
class Recording:
    """The steps of one agent in one environment. Once `finished`, it is a teacher."""

    id: str
    name: str
    finished: bool
    steps: int
    stored_bytes: int
    env_id: str
    preprocessing: dict[str, str]
    settings: dict[str, str]
    snapshots: list[Snapshot]
    create_time: float
    # Those of its environment that make the task, each as JSON.
    arguments: dict[str, str]
    description: str
    tags: list[str]
    # Whether the run that writes it is alive, and when that last wrote.
    running: bool
    last_heard: float

    @property
    def lost_score(self) -> bool:
        """Whether its scores are sums of learning rewards, because its data has lost the game's."""
        return self.preprocessing.get("score") == "learning"

    @property
    def has_rewards(self) -> bool:
        """Without them it is only imitated: its rows have `weight` 0 in a batch."""
        return rewards.has_rewards(self.preprocessing)

    @property
    def has_scores(self) -> bool:
        """Without them its snapshots and episodes all have 0, which means nothing."""
        return rewards.has_scores(self.preprocessing)

    @classmethod
    def of(cls, message: pb.Recording) -> "Recording":
        """From the registry's message."""
        return cls(
            message.id,
            message.name,
            message.finished,
            message.steps,
            message.stored_bytes,
            message.environment.id,
            dict(sorted(message.environment.preprocessing.items())),
            dict(sorted(message.settings.items())),
            list(map(Snapshot.of, message.snapshots)),
            message.create_time,
            dict(sorted(message.environment.arguments.items())),
            message.description,
            list(message.tags),
            message.running,
            message.update_time,
        )


@dataclass(frozen=True)
class LessonSummary:
    """A lesson as of its last report."""

    id: str
    name: str
    teacher: str | None
    env_id: str
    open: bool
    steps: int
    episodes: int
    score: float | None
    share: float
    selection: Selection | None
    settings: dict[str, Any]
    create_time: float
    teacher_id: str | None
    # Whether its run is alive, also if it has paused, and when that last reported.
    running: bool
    last_heard: float
    finished: bool
    # Whether a run may yet want to resume it.
    resumable: bool
    # The size of its hosted replay.
    stored_bytes: int
    imitation: float

    @classmethod
    def of(cls, message: pb.Lesson) -> "LessonSummary":
        """From the registry's message."""
        return cls(
            message.id,
            message.name,
            message.teacher_name or None,
            message.environment.id,
            message.open,
            message.progress.steps,
            message.progress.episodes,
            message.score if message.HasField("score") else None,
            message.share,
            Selection.of(message.progress.selection) if message.progress.HasField("selection") else None,
            from_message(message.settings),
            message.create_time,
            message.teacher_id or None,
            message.running,
            message.update_time,
            message.finished,
            message.resumable,
            message.stored_bytes,
            message.imitation,
        )


@dataclass(frozen=True)
class Event:
    """A decision in a lesson. `kind` is "selection", "review", "sync" or "hold"."""

    step: int
    kind: str
    score: float | None
    share: float
    reason: str
    indices: list[int]
    weights: list[float]
    imitation: float

    @classmethod
    def of(cls, message: pb.Event) -> "Event":
        """From the registry's message."""
        kind = pb.EventKind.Name(message.kind).removeprefix("EVENT_KIND_").lower()
        score = message.score if message.HasField("score") else None
        chosen = list(message.indices), list(message.weights)
        return cls(message.step, kind, score, message.share, message.reason, *chosen, message.imitation)


@dataclass(frozen=True)
class Finding:
    """What `Registry.verify` found of one recording, lesson or index. `problem` is empty if it is sound."""

    subject: str
    bytes: int
    problem: str


@dataclass(frozen=True)
class Steps:
    """Consecutive steps of a recording. `first` is true where a step does not continue its lane's last one."""

    step: Array
    lane: Array
    obs: Any
    action: Any
    reward: Array
    next_obs: Any
    terminated: Array
    truncated: Array
    first: Array
