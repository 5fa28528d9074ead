"""Inside the runs: the teachers' ladders, who taught when, and when the target network was synced."""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from zpdrl.learner.settings import Settings
from zpdrl.study.report.exhibits import BLUE, GREEN, RED, STEPS, Exhibit, add_legend, count_axis, panels
from zpdrl.study.report.levels import LEVEL
from zpdrl.study.report.results import MOST_CHECKS, Result, Results
from zpdrl.teaching.sync import SyncRule

_SHARE_GREY = "0.88"
_LEVEL_LINE: dict[str, Any] = {"color": "0.4", "linestyle": ":"}


def ladders(results: Results) -> Exhibit:
    name, title = "ladders", "Snapshot ladders"
    if not results.teachers:
        return Exhibit(name, title, "There is no finished teacher, and so no ladder.")
    figure, grid = panels(list(map(results.title, results.teachers)), 2.2)
    rows = []
    for teacher, axes in zip(results.teachers, grid, strict=True):
        ladder = teacher.ladder
        (dots,) = axes.plot([s["index"] for s in ladder], [s["score"] for s in ladder], "o-", color=BLUE, markersize=4)
        if teacher.level is not None:
            axes.axhline(teacher.level, **_LEVEL_LINE)
        axes.set(xlabel="Snapshot", ylabel="Score")
        axes.locator_params(axis="x", integer=True)
        rows += [{"case": teacher.case, "teacher": teacher.name} | snapshot for snapshot in ladder]
    add_legend(figure, [(dots, "snapshots"), (Line2D([], [], **_LEVEL_LINE), "teacher's level")])
    return Exhibit(name, title, f"The score of each snapshot, in training order. {LEVEL}", rows, figure)


def teaching(results: Results, case: str) -> Exhibit:
    name, title = "teaching", "Student, teacher and teacher share"
    shown = _first_seeds(results, case, lambda settings: settings.teacher is not None)
    if not shown:
        return Exhibit(name, title, "No finished run here had a teacher.")
    figure, grid = panels([f"{arm}, seed {run.settings.seed}" for arm, run in shown.items()], 2.1, sharey=True)
    rows = []
    for (arm, run), axes in zip(shown.items(), grid, strict=True):
        step, score, teacher_score, share = run.teaching.values()
        (student,) = axes.plot(step, score, color=BLUE)
        (teacher,) = axes.plot(step, teacher_score, color=RED, drawstyle="steps-post")
        axes.fill_between(step, share, color=_SHARE_GREY, linewidth=0, transform=axes.get_xaxis_transform())
        axes.set_xlim(0, step[-1])
        count_axis(axes, STEPS)
        spec = axes.get_subplotspec()
        if spec and spec.is_first_col():
            axes.set_ylabel("Training score")
        if spec and spec.is_last_col():
            right = axes.twinx()
            right.spines["right"].set_visible(True)
            right.set(ylim=(0, 1), yticks=[0, 0.5, 1], ylabel="Teacher share")
        same = {"case": case, "arm": arm, "seed": run.settings.seed}
        rows += [same | dict(zip(run.teaching, at, strict=True)) for at in zip(*run.teaching.values(), strict=True)]
    add_legend(
        figure,
        [(student, "student"), (teacher, "selected snapshots"), (Patch(color=_SHARE_GREY), "teacher share (right)")],
    )
    caption = "One seed of each taught arm. Where several snapshots teach at once, their weighted mean score is shown."
    return Exhibit(name, title, caption, rows, figure)


def sync_marks(results: Results, case: str) -> Exhibit:
    name, title = "syncs", "Returns, with syncs and holds"
    shown = _first_seeds(results, case, lambda settings: SyncRule.parse(settings.sync).name != "fixed")
    shown = shown or dict(list(_first_seeds(results, case, lambda settings: True).items())[:1])
    if not shown:
        return Exhibit(name, title, "No run here has finished.")
    figure, grid = panels([f"{arm}, seed {run.settings.seed}" for arm, run in shown.items()], 2.1, columns=2)
    marks: dict[str, dict[str, Any]] = {"sync": {"color": GREEN, "marker": "o"}, "hold": {"color": RED, "marker": "x"}}
    rows = []
    for (arm, run), axes in zip(shown.items(), grid, strict=True):
        step, score = run.returns.values()
        (returns,) = axes.plot(step, score, color="0.55", linewidth=0.8)
        start, stop = run.stretch
        axes.set(ylabel="Episode return", xlim=(start, stop + (stop - start) / 50))
        count_axis(axes, f"{STEPS}, under {run.settings.sync}")
        same = {"case": case, "arm": arm, "seed": run.settings.seed}
        rows += [same | {"event": "episode", "step": x, "score": y} for x, y in zip(step, score, strict=True)]
        for event, style in marks.items():
            at = [check["step"] for check in run.checks if check["sync"] == (event == "sync")]
            axes.plot(at, np.interp(at, step, score) if len(step) else np.zeros(len(at)), ls="", ms=4.5, **style)
            rows += [same | {"event": event, "step": x} for x in at]
    keys = [(Line2D([], [], linestyle="", **style), event) for event, style in marks.items()]
    add_legend(figure, [(returns, "episode return"), *keys])
    caption = (
        "One seed of each arm with an adaptive rule, or else of the first arm. A mark is a check of the rule. "
        f"A run with over {MOST_CHECKS} checks shows {MOST_CHECKS}, from up to a quarter of the way through."
    )
    return Exhibit(name, title, caption, rows, figure)


def _first_seeds(results: Results, case: str, wanted: Callable[[Settings], bool]) -> dict[str, Result]:
    """Each wanted arm's first finished run: a choice that does not look at scores."""
    firsts = {arm: runs[0] for arm in results.arms_in(case) if (runs := results.of(case, arm))}
    return {arm: run for arm, run in firsts.items() if wanted(run.settings)}
