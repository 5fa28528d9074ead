"""A half-trained teacher, and then its student, its clone and an untaught learner, each with as many updates."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from statistics import fmean

from matplotlib.figure import Figure

from zpdrl.client import Registry
from zpdrl.errors import AlreadyExistsError
from zpdrl.learner.runs import Row, Run, moving_average, teacher_level
from zpdrl.learner.settings import Settings, resolve
from zpdrl.learner.settings.run import Layer
from zpdrl.learner.training import train

Watcher = Callable[[str, Settings], AbstractContextManager[Callable[[Row], None]]]

ENV = "CartPole-v1"
TEACHER = {"env": ENV, "steps": 8_000, "recipe": "plain", "n_step": 3, "epsilon": "0:1,10%:0.01", "eval_every": 0}
STUDENT = {"env": ENV, "steps": 16_000, "eval_every": 0}
# With the student's last epsilon, and its pretraining's updates spread over the run.
UNTAUGHT = {"epsilon": "0:1,10%:0.01", "update_every": 15_000 / 9_000}
# The episodes in a score.
WINDOW = 10


@dataclass(frozen=True)
class Demo:
    teacher: Run
    students: dict[str, Run]
    plot: Path

    @property
    def level(self) -> float:
        return teacher_level(self.teacher.ladder)

    def final_score(self, student: str) -> float:
        return fmean(episode["score"] for episode in self.students[student].episodes[-WINDOW:])


def run_demo(registry: Registry, folder: Path, seed: int, watch: Watcher) -> Demo:
    def run(label: str, overrides: dict[str, object]) -> Run:
        settings = resolve(overrides)
        with watch(label, settings) as on_progress:
            return train(settings, registry, folder / label, on_progress=on_progress)

    def free_name() -> str:
        taken = {recording.name for recording in registry.teachers()}
        return next(name for number in count(1) if (name := f"demo-{number}") not in taken)

    teacher = None
    while teacher is None:
        name = free_name()
        try:
            teacher = run("teacher", TEACHER | {"seed": 2 * seed, "record": name})
        except AlreadyExistsError:
            if free_name() == name:  # or else a demo that began at the same moment has taken it
                raise
    # With the teacher's seed, a student would start from its weights and meet its very episodes.
    student = STUDENT | {"seed": 2 * seed + 1}
    kinds: dict[str, Layer] = {"taught": {"teacher": name}, "cloned": {"teacher": name, "agent": "clone"}}
    students = {label: run(label, student | own) for label, own in (kinds | {"untaught": UNTAUGHT}).items()}
    demo = Demo(teacher, students, folder / "demo.png")
    _draw(demo).savefig(demo.plot, dpi=130)
    return demo


def _points(rows: list[Row], step: str = "step") -> tuple[list[float], list[float]]:
    return [row[step] / 1000 for row in rows], [row["score"] for row in rows]


def _draw(demo: Demo) -> Figure:
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    ladder, race = figure.subplots(1, 2, sharey=True, width_ratios=(2, 3))
    ladder.set(title=f"The teacher's snapshots on {ENV}", xlabel="Teacher's steps (thousands)", ylabel="Score")
    race.set(title="Three learners, with as many updates each", xlabel="Learner's steps (thousands)")
    for axes in (ladder, race):
        axes.axhline(
            demo.level, color="0.4", linestyle="--", linewidth=1, label="teacher's level" if axes is ladder else ""
        )
        axes.spines[["top", "right"]].set_visible(False)
    ladder.legend(loc="lower right", frameon=False)
    ladder.plot(*_points(demo.teacher.ladder, "stop"), "o-", color="0.25", ms=4)
    for (label, run), colour in zip(demo.students.items(), ("#0072b2", "#009e73", "#d55e00"), strict=True):
        race.plot(*_points(run.episodes), ".", color=colour, alpha=0.25, ms=4)
        race.plot(*_points(moving_average(run.episodes, WINDOW)), color=colour, label=label)
    race.set_xlim(left=0)
    race.legend(title=f"Mean of the last {WINDOW} episodes", loc="lower right", frameon=False)
    return figure
