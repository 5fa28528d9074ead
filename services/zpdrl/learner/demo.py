"""A teacher, then a taught and an untaught student with the same number of updates a step."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from matplotlib.figure import Figure

from zpdrl.client import Registry
from zpdrl.errors import AlreadyExistsError
from zpdrl.learner.runs import Row, Run, first_to_reach, moving_average, teacher_level
from zpdrl.learner.settings import Settings, resolve
from zpdrl.learner.training import train

Watcher = Callable[[str, Settings], AbstractContextManager[Callable[[Row], None]]]

ENV = "Acrobot-v1"
TEACHER = {"env": ENV, "steps": 30_000, "eval_every": 0}
WINDOW = 10
STUDENT = {"env": ENV, "steps": 10_000, "score_window": WINDOW, "eval_every": 0}
# The fastest settings that were found for Acrobot without a teacher. The taught student has the defaults.
UNTAUGHT = {"n_step": 3, "warmup": 200, "epsilon": "0:1,500:0.05"}


@dataclass(frozen=True)
class Demo:
    teacher: Run
    students: dict[str, Run]
    plot: Path

    @property
    def level(self) -> float:
        return teacher_level(self.teacher.ladder)

    def needed(self, student: str) -> Row | None:
        """The episode with which a student's last WINDOW episodes first averaged the teacher's level."""
        return first_to_reach(moving_average(self.students[student].episodes, WINDOW)[WINDOW - 1 :], self.level)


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
    students = {"taught": run("taught", student | {"teacher": name}), "untaught": run("untaught", student | UNTAUGHT)}
    demo = Demo(teacher, students, folder / "demo.png")
    _draw(demo).savefig(demo.plot, dpi=130)
    return demo


def _points(rows: list[Row], step: str = "step") -> tuple[list[float], list[float]]:
    return [row[step] / 1000 for row in rows], [row["score"] for row in rows]


def _draw(demo: Demo) -> Figure:
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    ladder, race = figure.subplots(1, 2, sharey=True, width_ratios=(2, 3))
    ladder.set(title=f"The teacher's snapshots on {ENV}", xlabel="Teacher's steps (thousands)", ylabel="Score")
    race.set(title="Two students, each with an update every 2 steps", xlabel="Student's steps (thousands)")
    for axes in (ladder, race):
        axes.axhline(
            demo.level, color="0.4", linestyle="--", linewidth=1, label="teacher's level" if axes is ladder else ""
        )
        axes.spines[["top", "right"]].set_visible(False)
    ladder.legend(loc="lower right", frameon=False)
    ladder.plot(*_points(demo.teacher.ladder, "stop"), "o-", color="0.25", ms=4)
    for (label, run), colour in zip(demo.students.items(), ("#0072b2", "#d55e00"), strict=True):
        needed = demo.needed(label)
        outcome = f"at the level after {needed['step']:,} steps" if needed else "never at the level"
        race.plot(*_points(run.episodes), ".", color=colour, alpha=0.25, ms=4)
        race.plot(*_points(moving_average(run.episodes, WINDOW)), color=colour, label=f"{label}: {outcome}")
        if needed:
            race.plot(*_points([needed]), "o", color=colour)
    race.set_xlim(left=0)
    race.legend(title=f"Mean of the last {WINDOW} episodes", loc="lower right", frameon=False)
    return figure
