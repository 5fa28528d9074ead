"""Learning curves: each arm's mean over its seeds, with an interval."""

from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.lines import Line2D

from zpdrl.study.report.exhibits import SECONDS, STEPS, UPDATES, Exhibit, add_legend, count_axis, line_style, panels
from zpdrl.study.report.results import Columns, Measure, Results
from zpdrl.study.report.statistics import Interval, Numbers, mean_interval

SCORE_LABELS = {"evaluation": "Evaluation score", "training": "Training score"}
_AXES = {"step": ("steps", STEPS), "updates": ("updates", UPDATES), "seconds": ("time", SECONDS)}
_TEACHER_DASHES = ("--", ":", "-.", (0, (8, 2)), (0, (6, 2, 1, 2, 1, 2)))
_NOTES = {
    "step": "A thin grey line joins a teacher's snapshots, each at the middle of its window.",
    "updates": "The warm-up, which has no updates, is the point at 0.",
    "seconds": "Time leaves out evaluation and the teacher's training, and includes any wait for a busy core.",
}


def learning_curves(results: Results, arms: Sequence[str], cases: Sequence[str]) -> Iterator[Exhibit]:
    for axis in _AXES:
        yield _curves(results, arms, cases, axis, None)
    one_scale = [case for case in cases if not results.has_lost_score(case)]
    if any(results.measure(case) == "evaluation" for case in one_scale):
        yield _curves(results, arms, one_scale, "step", "training")


def mean_curve(curves: Sequence[Columns], axis: str) -> tuple[Numbers, Interval]:
    """The mean where every run has a score, so that no point is an average of fewer runs than the next."""
    start, stop = max(curve[axis][0] for curve in curves), min(curve[axis][-1] for curve in curves)
    longest = max((curve[axis] for curve in curves), key=len)
    grid = np.unique(np.clip(longest, start, stop)) if start <= stop else np.empty(0)
    return grid, mean_interval([np.interp(grid, curve[axis], curve["score"]) for curve in curves])


def _curves(results: Results, arms: Sequence[str], cases: Sequence[str], axis: str, measure: Measure | None) -> Exhibit:
    noun, x_label = _AXES[axis]
    figure, grid = panels(cases)
    legend: list[tuple[Artist, str]] = [
        (Line2D([], [], **line_style(place)), results.label(cases, arm)) for place, arm in enumerate(arms)
    ]
    rows = []
    teacher_lines: dict[str, Line2D] = {}
    ladder_line = None
    for case, axes in zip(cases, grid, strict=True):
        used = measure or results.measure(case)
        axes.set_ylabel(SCORE_LABELS[used])
        count_axis(axes, x_label)
        for place, arm in enumerate(arms):
            if not (curves := [scores.curve for scores in results.scores(case, arm, used)]):
                continue
            x, mean = mean_curve(curves, axis)
            axes.plot(x, mean.value, linewidth=1.4, marker="." if len(x) < 5 else "", **line_style(place))
            axes.fill_between(x, mean.low, mean.high, color=line_style(place)["color"], alpha=0.13, linewidth=0)
            same = {"case": case, "arm": arm, "measure": used, "runs": len(curves)}
            same["missing"] = results.missing([case], arm)
            rows += [
                same | dict(zip((axis, "mean", "low", "high"), at, strict=True)) for at in zip(x, *mean, strict=True)
            ]
        axes.set_xlim(axes.get_xlim())  # a teacher may have trained for much longer
        for teacher in results.judges(case, arms):
            label = ": ".join(filter(None, ("teacher's level", results.distinction(teacher))))
            dashes = _TEACHER_DASHES[[*teacher_lines, label].index(label) % len(_TEACHER_DASHES)]
            teacher_lines[label] = axes.axhline(teacher.level or 0, color="k", linestyle=dashes, linewidth=1)
            if axis == "step" and len(teacher.ladder) > 1:
                middles = [(snapshot["start"] + snapshot["stop"]) / 2 for snapshot in teacher.ladder]
                scores = [snapshot["score"] for snapshot in teacher.ladder]
                (ladder_line,) = axes.plot(middles, scores, color="0.65", linewidth=0.8, zorder=1)
    legend += [(line, label) for label, line in teacher_lines.items()]
    add_legend(figure, legend + ([(ladder_line, "teacher's snapshots")] if ladder_line else []))
    note = _NOTES[axis] if axis != "step" or ladder_line else ""
    what = "Training scores" if measure else "Learning curves"
    caption = f"The mean over seeds, with its 95% interval. {note}"
    return Exhibit(f"{measure or 'curves'}-{noun}", f"{what} against {noun}", caption, rows, figure)
