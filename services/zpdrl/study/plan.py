"""The cells of a study: every run with all its settings, and what it waits for."""

import json
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from hashlib import sha256
from pathlib import Path
from typing import Any

from zpdrl import teaching
from zpdrl.adapters.user_code import code_digest
from zpdrl.errors import FailedPreconditionError, InvalidArgumentError, ZpdrlError, did_you_mean
from zpdrl.learner.environments.identity import usual_name
from zpdrl.learner.settings import Settings, resolve
from zpdrl.learner.settings.stored import as_stored, experiment, from_stored
from zpdrl.learner.settings.strategies import strategy_digest
from zpdrl.study.definition import Case, Definition, Layer, overriding
from zpdrl.study.shortening import shortened

# With a student's seed, the teacher would start from that student's weights and meet its very episodes.
TEACHER_SEED = 1000
_CELL_DEFAULTS: Layer = {"threads": 1, "keep_replay": False}
# The settings that decide what a policy meets when it plays.
_GAME = ("env", "env_args", "wrappers", "max_episode_steps", "sticky_actions", "fire_reset", "noop_max")


@dataclass(frozen=True)
class Played:
    """A teacher that is a function, played and not trained. `digest` is that of its code."""

    policy: str
    episodes: int
    digest: str


@dataclass(frozen=True)
class Cell:
    """One run. A teacher has no arm. `name` is its folder's, with a digest of its settings and the rules' version.

    `origins.place` fills in the ids: that of the teacher that it learns from, and that of the one that it trained.
    """

    index: int
    name: str
    case: str
    arm: str | None
    settings: Settings
    teacher: int | None = None
    same_rate_as: Sequence[int] = ()
    strategy_digest: str | None = None
    teacher_id: str | None = None
    recording_id: str | None = None
    played: Played | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker finds the class of a user's own settings by loading its file."""
        return Cell.from_stored, (self.as_stored(), True)

    def as_stored(self) -> Layer:
        return vars(self) | {"settings": as_stored(self.settings), "played": self.played and asdict(self.played)}

    @classmethod
    def from_stored(cls, stored: Layer, trusted: bool = False) -> "Cell":
        settings, played = from_stored(stored["settings"], trusted), stored.get("played")
        values: Layer = {"case": settings.env} | stored  # release 0.1.0 had no cases but its environments
        return replace(cls(**values), settings=settings, played=Played(**played) if played else None)

    @property
    def from_teacher(self) -> bool:
        """Whether it starts from the weights of the study's teacher, which its `start_from` then names."""
        return self.teacher is not None and not self.settings.teacher

    @property
    def source(self) -> str | None:
        """The teacher that it learns from, or starts from."""
        return self.settings.start_from if self.from_teacher else self.settings.teacher

    @property
    def teacher_name(self) -> str | None:
        """The teacher that it makes, or else its source."""
        return self.settings.record if self.arm is None else self.source

    @property
    def settings_by_id(self) -> Settings:
        """Under these, no namesake can take its teacher's place."""
        if self.from_teacher:
            return replace(self.settings, start_from=self.teacher_id or self.source)
        return replace(self.settings, teacher=self.teacher_id or self.source)

    @property
    def needs(self) -> list[int]:
        return [*self.same_rate_as] if self.teacher is None else [self.teacher, *self.same_rate_as]

    @property
    def label(self) -> str:
        who = "teacher" if self.arm is None else f"{self.arm}, seed {self.settings.seed}"
        return f"{self.case}, {who}"


@dataclass(frozen=True)
class Plan:
    """Teachers come first and the same-rate controls last, so a cell needs only earlier ones."""

    name: str
    description: str
    comparisons: dict[str, list[str]]
    cells: list[Cell]
    # Each case's groups, and the arms that belong to it but have no cell: skipped ones, and those of other parts.
    groups: dict[str, list[str]] = field(default_factory=dict)
    absent: dict[str, list[str]] = field(default_factory=dict)
    # The cells that are here only for the report, and run only if another needs them.
    carried: list[int] = field(default_factory=list)
    # That of the cells which name none. A study goes on with the recipe that it began with.
    recipe: str = Settings.recipe

    def models(self, cell: Cell) -> list[Cell]:
        """The cells whose rate of syncs it copies."""
        return [self.cells[index] for index in cell.same_rate_as]

    def students(self, case: str) -> list[Cell]:
        return [cell for cell in self.cells if cell.arm is not None and cell.case == case]

    def is_evaluated(self, case: str) -> bool:
        """Whether every arm there has evaluation phases."""
        return all(0 < cell.settings.phase_every <= cell.settings.steps for cell in self.students(case))


@dataclass(frozen=True)
class Changes:
    """What the command line changes in a study."""

    steps: int | None = None
    settings: Layer = field(default_factory=dict)
    environments: Sequence[str] = ()
    seeds: Sequence[int] = ()
    cases: Sequence[str] = ()
    arms: Sequence[str] = ()
    recipe: str = Settings.recipe


def make_plan(study: Definition, changes: Changes, earlier: Collection[tuple[str, str | None]] = ()) -> Plan:
    """The part that `changes` choose. It carries the `earlier` pairs of case and arm that the study still has."""
    chosen_cases = _chosen_cases(study, changes)
    _require_known(changes.arms, study.arms, "arm")
    models = [study.arms[arm].same_rate_as or arm for arm in changes.arms]
    chosen_arms: list[str | None] = [*changes.arms, *models] if changes.arms else [None, *study.arms]
    chosen = {(case, arm) for case in chosen_cases for arm in chosen_arms}
    wanted = {*chosen, *earlier}
    wanted |= {(case, study.arms[arm].same_rate_as) for case, arm in wanted if arm and arm in study.arms}
    cases = {name: case for name, case in study.cases.items() if any(name == there for there, _ in wanted)}

    cells: list[Cell] = []
    teachers: dict[str, Cell] = {}
    for name, case in cases.items():
        if case.teacher is not None:
            teachers[name] = _teacher(len(cells), name, case, case.teacher, changes)
            cells.append(teachers[name])
    grid = []
    absent: dict[str, list[str]] = {}
    for name, title in ((name, title) for name in cases for title, arm in study.arms.items() if name in arm.cases):
        has_weights = name in teachers and not teachers[name].played
        if (name, title) in wanted and (has_weights or not study.arms[title].from_teacher):
            grid.append((name, title))
        else:
            absent.setdefault(name, []).append(title)
    if changes.arms and chosen.isdisjoint(grid):
        raise InvalidArgumentError("None of these arms runs in these cases. --dry-run with no --arm lists the cells.")
    for name, title in sorted(grid, key=lambda point: study.arms[point[1]].same_rate_as is not None):
        for seed in dict.fromkeys(changes.seeds or study.seeds):
            cells.append(_student(study, name, title, seed, teachers.get(name), cells, changes))

    digests = {text: strategy_digest(text) for text in {cell.settings.strategy for cell in cells}}
    cells = [replace(cell, strategy_digest=digests[cell.settings.strategy]) for cell in cells]
    groups = {name: case.groups for name, case in cases.items()}
    carried = [cell.index for cell in cells if (cell.case, cell.arm) not in chosen]
    return Plan(study.path.stem, study.description, study.comparisons, cells, groups, absent, carried, changes.recipe)


def game_of(settings: Settings) -> Layer:
    """What makes a run's environment the one that it is."""
    facts = _facts(settings)
    return {key: facts[key] for key in _GAME if key in facts}


def slug(text: str) -> str:
    """Some of `text`, safe in any file name."""
    return re.sub(r"[^a-z0-9]+", "-", text.removeprefix("ALE/").lower())[:32].strip("-")


def digest(facts: object) -> str:
    return sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:10]


def _chosen_cases(study: Definition, changes: Changes) -> list[str]:
    environments = [usual_name(name) for name in changes.environments]
    _require_known(environments, dict.fromkeys(case.env for case in study.cases.values()), "environment")
    _require_known(changes.cases, study.cases, "case")
    chosen = [name for name, case in study.cases.items() if name in changes.cases or case.env in environments]
    return chosen or list(study.cases)


def _require_known(names: Sequence[str], known: Collection[str], kind: str) -> None:
    for name in names:
        if name not in known:
            raise InvalidArgumentError(
                f"The study has no {kind} {name!r}.{did_you_mean(name, known)} It has {', '.join(map(repr, known))}."
            )


def _teacher(index: int, title: str, case: Case, layer: Layer, changes: Changes) -> Cell:
    where, own = f"[teacher] in {title}", {"env": case.env, "seed": layer.get("seed", TEACHER_SEED)}
    if "policy" in layer:
        # It plays in its students' environment. Their other settings do not concern it.
        settings, policy = _resolve(case.settings | own | {"teacher": None}, changes, where), str(layer["policy"])
        played = Played(policy, layer["episodes"], code_digest(policy, "policy"))
        facts = game_of(settings) | {"seed": settings.seed, "policy": played.digest, "episodes": played.episodes}
    else:
        settings, played = _resolve(own | layer, changes, where), None
        facts = _facts(settings)
    name = _name([case.env, "teacher"], facts, [])
    return Cell(index, name, title, None, replace(settings, record=name), played=played)


def _student(
    study: Definition, case: str, title: str, seed: int, teacher: Cell | None, cells: list[Cell], changes: Changes
) -> Cell:
    arm, env = study.arms[title], study.cases[case].env
    layer = {"teacher": teacher.name if teacher else None} | study.cases[case].settings | arm.settings
    layer, where = layer | {"env": env, "seed": seed}, f'[arms."{title}"] in {case}'
    pretraining = _resolve(layer, changes, where).pretrain if arm.same_updates else 0
    layer |= {} if arm.taught else {"teacher": None}
    if teacher and arm.from_teacher:
        layer |= {key: getattr(teacher.settings, key) for key in teacher.settings.NETWORK - arm.settings.keys()}
        layer["start_from"] = teacher.name
    settings = _resolve(layer, changes, where)
    if pretraining:
        updates = pretraining + settings.steps // settings.update_every
        settings = replace(settings, update_every=round((settings.steps - settings.warmup) / updates, 4))
    if arm.taught and "strategy" in layer and not settings.teacher:
        raise InvalidArgumentError(f'[arms."{title}"] has a strategy but no teacher in {case}. Add a [teacher].')
    models = [cell for cell in cells if cell.arm and (cell.arm, cell.case) == (arm.same_rate_as, case)]
    # The case is no part of the name, so cases that differ only in their teachers share their untaught runs.
    name = _name([env, title, f"seed{seed}"], _facts(settings), [title, *(model.name for model in models)])
    source = teacher.index if teacher and teacher.name in (settings.teacher, settings.start_from) else None
    return Cell(len(cells), name, case, title, settings, source, [model.index for model in models])


def _resolve(layer: Layer, changes: Changes, where: str) -> Settings:
    layer = _CELL_DEFAULTS | layer | overriding(changes.settings)
    if not layer.get("preset"):
        layer.setdefault("recipe", changes.recipe)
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


def _name(words: list[str], facts: Layer, more: list[str]) -> str:
    """A changed setting gives a new name, so an old result is never taken for the new one, nor overwritten."""
    if teaching.RULES_VERSION > 1:  # release 0.1.0 had the first rules, and left them out of its names
        facts = facts | {"rules": teaching.RULES_VERSION}
    return "-".join([*filter(None, map(slug, words)), digest([facts, more])])


def _facts(settings: Settings) -> Layer:
    """The experiment, with the contents of the files that it names."""
    facts = experiment(settings)
    for key, texts in settings.named_code.items():
        if files := [code_digest(text, key) for text in texts if ".py:" in text]:
            # The paths of an agent and a network follow the study's own.
            facts[key] = files if key in ("agent", "network") else [facts[key], files]
    source, _, function = settings.strategy.rpartition(":")
    if source.endswith(".py"):
        facts["strategy"] = [sha256(Path(source).read_bytes()).hexdigest(), function]
    return facts
