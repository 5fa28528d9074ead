"""The settings that every run has, whatever its algorithm."""

import json
from dataclasses import asdict, dataclass, field
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

from annotated_types import Interval

from zpdrl.errors import InvalidArgumentError
from zpdrl.learner.environments.identity import Family, Identity, identify
from zpdrl.learner.settings.schedule import Schedule
from zpdrl.learner.settings.strategies import load_strategy
from zpdrl.settings import Count, Fraction, PositiveCount
from zpdrl.teaching.settings import PRIORITY_EXPONENT, LessonSettings, lesson_defaults

Layer = dict[str, Any]

# These change how a run is computed, watched or kept, and never what it learns, so a resume may change them.
MACHINE = frozenset({"device", "precision", "threads", "capture", "overlap", "log_every", "checkpoint_every"})
EVALUATION = frozenset({"eval_every", "eval_episodes", "eval_steps", "eval_epsilon"})
# A recipe only chooses the defaults of other settings, and `allow_different` only lifts a refusal.
NO_EXPERIMENT = MACHINE | {"recipe", "allow_different", "keep_replay"}

_PIXELS: Layer = {
    "steps": 1_000_000,
    "lanes": 8,
    "warmup": 10_000,
    "update_every": 4,
    "batch_size": 32,
    "checkpoint_every": 100_000,
}
_FAMILIES: dict[Family, Layer] = {
    "vector": {},
    "grid": _PIXELS | {"steps": 500_000, "warmup": 5_000},
    "pixels": _PIXELS,
    "atari": _PIXELS | {"max_episode_steps": 27_000},
}


class Situation(NamedTuple):
    """What a run's defaults may depend on."""

    family: Family
    recipe: str
    # Whether it has a teacher's rows.
    taught: bool
    # What the user and the preset have set, which wins over any default.
    chosen: Layer


@dataclass(frozen=True, kw_only=True)
class Settings(LessonSettings):
    """An algorithm's settings are a subclass. Build them with `resolve`; docs/settings.md says what each means."""

    env: str
    env_args: dict[str, Any] = field(default_factory=dict)
    wrappers: list[str] = field(default_factory=list)
    agent: str = "ddqn"
    network: str | None = None
    preset: str | None = None
    start_from: str | None = None
    steps: PositiveCount = 100_000
    schedule_steps: Count = 0
    lanes: Annotated[int, Interval(ge=1, le=4096)] = 4

    # Being taught
    teacher: str | None = None
    allow_different: list[str] = field(default_factory=list)
    recipe: Literal["tuned", "plain", "0.1.0"] = "tuned"

    # Becoming a teacher
    record: str | None = None
    snapshots: Literal["even", "zpd"] = "even"
    snapshot_every: PositiveCount = 1  # resolved to 1/24 of the run

    # Updates
    warmup: Count = 1_000
    update_every: PositiveCount | Annotated[float, Interval(ge=0.001)] = 2
    batch_size: PositiveCount = 64
    prioritized: bool = False
    priority_exponent: Fraction = PRIORITY_EXPONENT
    priority_beta: str = "0:0.4,100%:1"

    # Atari only
    sticky_actions: Fraction = 0.0
    clip_rewards: bool = True
    life_terminal: bool = False
    fire_reset: bool = True
    noop_max: Annotated[int, Interval(ge=0, le=10**6)] = 30

    # Episodes and evaluation
    max_episode_steps: Annotated[int, Interval(ge=0, le=10**8)] = 0
    eval_every: Count | Literal["auto"] = "auto"
    eval_episodes: PositiveCount = 10
    eval_steps: Count = 0
    eval_epsilon: Fraction = 0.0

    # The machine
    device: str = "auto"
    precision: Literal["auto", "bf16", "fp32"] = "auto"
    threads: Annotated[int, Interval(ge=0, le=1024)] = 0
    capture: Literal["auto", "on", "off"] = "auto"
    overlap: bool = False
    log_every: PositiveCount = 1_000
    checkpoint_every: PositiveCount = 25_000
    keep_replay: bool = True

    # The settings that decide the policy's network. A run that starts from another's weights takes them over.
    NETWORK: ClassVar[frozenset[str]] = frozenset({"agent", "network"})
    # The settings that are schedules.
    SCHEDULES: ClassVar[frozenset[str]] = frozenset({"priority_beta"})

    @classmethod
    def defaults(cls, situation: Situation) -> Layer:
        """Those that depend on the environment or on having a teacher. They replace the fields' own."""
        rules: Layer = {} if situation.recipe == "tuned" else {"fading": "paper", "zone_steps": 0}
        fading = (rules | situation.chosen).get("fading", cls.fading)
        layer = _FAMILIES[situation.family] | lesson_defaults(situation.family, fading) | rules
        pretrains = situation.taught and situation.recipe != "plain"
        return layer | ({"warmup": 0, "score_window": 20} if pretrains else {"pretrain": 0})

    def check(self) -> None:
        super().check()
        load_strategy(self.strategy)
        for name in self.SCHEDULES:
            self.schedule(name)
        if self.prioritized and self.replay == "hosted":
            raise InvalidArgumentError("Prioritized replay is local only. Use replay=local, or prioritized=false.")

    def schedule(self, name: str) -> Schedule:
        """A setting as a function of the step. In an extended run, its percentages stay those of the first length."""
        return Schedule.parse(name, getattr(self, name), self.schedule_steps or self.steps)

    @property
    def identity(self) -> Identity:
        """What is known of the environment. The first use makes one."""
        return identify(self.env, self.env_args, self.wrappers)

    @property
    def phase_every(self) -> int:
        """Steps between evaluation phases, or 0 unless they come at fixed steps."""
        return 0 if self.eval_every == "auto" else self.eval_every

    @property
    def named_code(self) -> dict[str, list[str]]:
        """The user's code that the environment and the policy need, by the setting that names it."""
        wrappers = [wrapper.partition("(")[0].strip() for wrapper in self.wrappers]  # without their arguments
        names = {"env": [self.env], "wrappers": wrappers, "agent": [self.agent], "network": [self.network or ""]}
        return {key: code for key, texts in names.items() if (code := [text for text in texts if ":" in text])}

    def differences(self, other: "Settings") -> dict[str, tuple[object, object]]:
        """The settings that make `other` learn differently, each with both values."""
        ours, theirs = (json.loads(json.dumps(asdict(each))) for each in (self, other))  # as a run's folder has them
        ignored = NO_EXPERIMENT | EVALUATION
        return {k: (v, theirs.get(k)) for k, v in ours.items() if v != theirs.get(k) and k not in ignored}
