"""The cells of a study: every run with all its settings, and what it waits for."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from hashlib import sha256
from pathlib import Path
from typing import Any

from zpdrl import teaching
from zpdrl.adapters.user_code import code_digest
from zpdrl.errors import FailedPreconditionError, InvalidArgumentError, ZpdrlError
from zpdrl.learner.environments.catalogue import usual_name
from zpdrl.learner.settings import Settings, resolve
from zpdrl.learner.settings.stored import as_stored, experiment, from_stored
from zpdrl.learner.settings.strategies import strategy_digest
from zpdrl.study.definition import Definition, Layer, overriding
from zpdrl.study.shortening import shortened

# With a student's seed, the teacher would start from that student's weights and meet its very episodes.
TEACHER_SEED = 1000
_CELL_DEFAULTS: Layer = {"threads": 1, "keep_replay": False}


@dataclass(frozen=True)
class Cell:
    """One run. A teacher has no arm. `name` is its folder's, with a digest of its settings and the rules' version.

    `origins.place` fills in the ids: that of the teacher that it learns from, and that of the one that it trained.
    """

    index: int
    name: str
    arm: str | None
    settings: Settings
    teacher: int | None = None
    same_rate_as: Sequence[int] = ()
    strategy_digest: str | None = None
    teacher_id: str | None = None
    recording_id: str | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker finds the class of a user's own settings by loading its file."""
        return Cell.from_stored, (self.as_stored(), True)

    def as_stored(self) -> Layer:
        return vars(self) | {"settings": as_stored(self.settings)}

    @classmethod
    def from_stored(cls, stored: Layer, trusted: bool = False) -> "Cell":
        return replace(cls(**stored), settings=from_stored(stored["settings"], trusted))

    @property
    def teacher_name(self) -> str | None:
        """The teacher that it trains, or else the one that it learns from."""
        return self.settings.record if self.arm is None else self.settings.teacher

    @property
    def settings_by_id(self) -> Settings:
        """Under these, no namesake can take its teacher's place."""
        return replace(self.settings, teacher=self.teacher_id or self.settings.teacher)

    @property
    def needs(self) -> list[int]:
        return [*self.same_rate_as] if self.teacher is None else [self.teacher, *self.same_rate_as]

    @property
    def label(self) -> str:
        who = "teacher" if self.arm is None else f"{self.arm}, seed {self.settings.seed}"
        return f"{self.settings.env}, {who}"


@dataclass(frozen=True)
class Plan:
    """Teachers come first and the same-rate controls last, so a cell needs only earlier ones."""

    name: str
    description: str
    comparisons: dict[str, list[str]]
    cells: list[Cell]

    def models(self, cell: Cell) -> list[Cell]:
        """The cells whose rate of syncs it copies."""
        return [self.cells[index] for index in cell.same_rate_as]

    def students(self, env: str) -> list[Cell]:
        return [cell for cell in self.cells if cell.arm is not None and cell.settings.env == env]

    def is_evaluated(self, env: str) -> bool:
        """Whether every arm there has evaluation phases."""
        return all(0 < cell.settings.phase_every <= cell.settings.steps for cell in self.students(env))


@dataclass(frozen=True)
class Changes:
    """What the command line changes in a study."""

    steps: int | None = None
    settings: Layer = field(default_factory=dict)
    environments: Sequence[str] = ()
    seeds: Sequence[int] = ()


def make_plan(study: Definition, changes: Changes) -> Plan:
    environments = list(dict.fromkeys(usual_name(name) for name in changes.environments)) or list(study.settings)
    if strangers := [env for env in environments if env not in study.settings]:
        raise InvalidArgumentError(f"The study has no {strangers[0]}. It has {', '.join(study.settings)}.")
    cells: list[Cell] = []
    teachers: dict[str, Cell] = {}
    for env in environments:
        if env in study.teachers:
            settings = _resolve(
                {"env": env, "seed": TEACHER_SEED} | study.teachers[env], changes, f"[teacher] in {env}"
            )
            name = _name([env, "teacher"], settings, [])
            teachers[env] = Cell(len(cells), name, None, replace(settings, record=name))
            cells.append(teachers[env])

    grid = [
        (env, title, seed)
        for env in environments
        for title, arm in study.arms.items()
        if env in arm.environments
        for seed in dict.fromkeys(changes.seeds or study.seeds)
    ]
    for env, title, seed in sorted(grid, key=lambda point: study.arms[point[1]].same_rate_as is not None):
        arm, teacher = study.arms[title], teachers.get(env)
        layer = {"teacher": teacher.name if teacher else None} | study.settings[env] | arm.settings
        layer |= {"env": env, "seed": seed} | ({} if arm.taught else {"teacher": None})
        settings = _resolve(layer, changes, f'[arms."{title}"] in {env}')
        if arm.taught and "strategy" in layer and not settings.teacher:
            raise InvalidArgumentError(f'[arms."{title}"] has a strategy but no teacher in {env}. Add a [teacher].')
        models = [cell for cell in cells if cell.arm and (cell.arm, cell.settings.env) == (arm.same_rate_as, env)]
        name = _name([env, title, f"seed{seed}"], settings, [title, *(model.name for model in models)])
        taught_by = teacher.index if teacher and settings.teacher == teacher.name else None
        cells.append(Cell(len(cells), name, title, settings, taught_by, [model.index for model in models]))
    digests = {text: strategy_digest(text) for text in {cell.settings.strategy for cell in cells}}
    cells = [replace(cell, strategy_digest=digests[cell.settings.strategy]) for cell in cells]
    return Plan(study.path.stem, study.description, study.comparisons, cells)


def slug(text: str) -> str:
    """Some of `text`, safe in any file name."""
    return re.sub(r"[^a-z0-9]+", "-", text.removeprefix("ALE/").lower())[:32].strip("-")


def digest(facts: object) -> str:
    return sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:10]


def _resolve(layer: Layer, changes: Changes, where: str) -> Settings:
    layer = _CELL_DEFAULTS | layer | overriding(changes.settings)
    try:
        # Phases that depend on the clock would not line up across a study's cells.
        if resolve(layer).eval_every == "auto":
            layer["eval_every"] = 0
        settings = shortened(layer, changes.steps) if changes.steps else resolve(layer)
        if settings.device not in ("auto", "cpu"):
            from zpdrl.learner.acceleration.machine import device_for

            with suppress(FailedPreconditionError):  # the cells may run on another machine
                device_for(settings)
    except ZpdrlError as error:
        raise type(error)(f"{where}: {error}") from None
    return settings


def _name(words: list[str], settings: Settings, more: list[str]) -> str:
    """A changed setting gives a new name, so an old result is never taken for the new one, nor overwritten."""
    facts = experiment(settings)
    for key, texts in settings.named_code.items():
        if files := [code_digest(text, key) for text in texts if ".py:" in text]:
            # The paths of an agent and a network follow the study's own.
            facts[key] = files if key in ("agent", "network") else [facts[key], files]
    source, _, function = settings.strategy.rpartition(":")
    if source.endswith(".py"):
        facts["strategy"] = [sha256(Path(source).read_bytes()).hexdigest(), function]
    if teaching.RULES_VERSION > 1:  # release 0.1.0 had the first rules, and left them out of its names
        facts["rules"] = teaching.RULES_VERSION
    return "-".join([*filter(None, map(slug, words)), digest([facts, more])])
