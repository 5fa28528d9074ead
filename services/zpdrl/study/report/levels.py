"""What it cost each arm to reach its teacher's level."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from matplotlib.lines import Line2D

from zpdrl.learner.runs import Row
from zpdrl.study.report.exhibits import (
    STEPS,
    Exhibit,
    add_legend,
    count_axis,
    draw_interval,
    name_rows,
    panels,
    row_height,
)
from zpdrl.study.report.results import Results, Teacher
from zpdrl.study.report.statistics import bounded, geometric_ratio, mean_interval

LEVEL = (
    "A teacher's level is the mean score of its best snapshots, picked by their neighbours' scores to rule out luck."
)


@dataclass(frozen=True)
class Race:
    """The arms that one teacher's level judges: its students, and those with no teacher."""

    teacher: Teacher
    arms: tuple[str, ...]


def costs(results: Results, teacher: Teacher, arm: str) -> list[Row]:
    """Where each run first reached the teacher's level. One that never did counts at its end."""
    measure = results.measure(teacher.case)
    scored = [run for run in results.of(teacher.case, arm) if measure in run.scores]
    reached = [run.scores[measure].reached.get(teacher.name) for run in scored]
    return [(row or run.last) | {"reached": bool(row)} for run, row in zip(scored, reached, strict=True)]


def steps_to_level(results: Results, arms: Sequence[str], cases: Sequence[str]) -> Exhibit:
    name, title = "level", "Steps to the teacher's level"
    if not (judged := races(results, arms, cases)):
        return Exhibit(name, title, "There is no finished teacher on the scale of these scores, and so no level.")
    titles = [f"{results.title(race.teacher)}\nlevel {race.teacher.level:,.4g}" for race in judged]
    figure, grid = panels(titles, row_height(arms), sharey=True)
    rows = []
    for race, axes in zip(judged, grid, strict=True):
        name_rows(axes, [results.label(cases, arm) for arm in arms])
        count_axis(axes, STEPS)
        for arm in race.arms:
            place, runs = arms.index(arm), costs(results, race.teacher, arm)
            row = _heading(results, [race.teacher], arm, runs) | {"level": race.teacher.level}
            for run in runs:
                axes.plot(run["step"], place, "k|" if run["reached"] else "kx", markersize=6, clip_on=False, zorder=3)
            if runs:
                tally = f"{row['reached']}/{len(runs)}"
                axes.text(1.02, place, tally, color="0.35", va="center", transform=axes.get_yaxis_transform())
            if row["reached"]:
                steps = mean_interval([run["step"] for run in runs])
                row |= dict(zip(("steps", "low", "high"), map(float, steps), strict=True))
                row |= {key: fmean(run[key] for run in runs) for key in ("updates", "seconds")} | {"bound": ""}
                if _is_capped(runs):
                    row |= {"high": None, "bound": "at least"}
                    draw_interval(axes, place, steps._replace(high=steps.value), ">")
                else:
                    draw_interval(axes, place, steps)
            rows.append(row)
        axes.set_xlim(left=0)
    marks = {"|": "a run that reached it", "x": "a run that never did", "o": "mean", ">": "the mean is at least this"}
    add_legend(figure, [(Line2D([], [], color="k", marker=mark, linestyle=""), text) for mark, text in marks.items()])
    caption = (
        f"{LEVEL} It judges that teacher's students, and the arms with no teacher. A mean over seeds has its 95% "
        "interval. A run that never got there counts at its last step, which makes the mean a lower bound. On the "
        "right is how many did."
    )
    return Exhibit(name, title, caption, rows, figure)


def relative_cost(results: Results, arms: Sequence[str], cases: Sequence[str]) -> Exhibit:
    name, title = "cost", "The cost of the teacher's level"
    teachers_by_arms: dict[tuple[str, ...], list[Teacher]] = {}
    for race in races(results, arms, cases):
        if all(results.scores(race.teacher.case, arm) for arm in race.arms):
            teachers_by_arms.setdefault(race.arms, []).append(race.teacher)
    if not teachers_by_arms:
        return Exhibit(name, title, "No case has both a level and a score for every arm.")
    rows = [
        _relative_cost(results, group, arm, rivals[0])
        for rivals, teachers in teachers_by_arms.items()
        for group in [[teacher] for teacher in teachers] + [teachers] * (len(teachers) > 1)
        for arm in rivals
    ]
    caption = (
        "Geometric means over seeds, and then over cases, with 95% intervals. Updates include pretraining. "
        "A ratio is to the first arm that the same level judges. A run that never got there counts at its end, so "
        "its arm's figures are only bounds, marked ≥ or ≤. Two such arms have no ratio. Runs that get there at "
        "the same evaluation count as equal."
    )
    return Exhibit(name, title, caption, rows)


def _relative_cost(results: Results, teachers: Sequence[Teacher], arm: str, first: str) -> dict[str, Any]:
    ours, theirs = ([costs(results, teacher, each) for teacher in teachers] for each in (arm, first))
    runs = [run for by_seed in ours for run in by_seed]
    too_low, too_high = _is_capped(runs), any(map(_is_capped, theirs))
    row = _heading(results, teachers, arm, runs)
    for key, noun in (("step", "steps"), ("updates", "updates")):
        own, other = ([[max(run[key], 1) for run in by_seed] for by_seed in side] for side in (ours, theirs))
        row[noun] = bounded(geometric_ratio(own), too_low) if row["reached"] else None
        row[f"{noun}_ratio"] = None if arm == first else bounded(geometric_ratio(own, other), too_low, too_high)
    notes = [] if row["reached"] else ["No run reached it."]
    if arm != first and too_low and too_high:
        notes.append("No ratio: both arms fell short.")
    return row | {"note": " ".join(notes)}


def races(results: Results, arms: Sequence[str], cases: Sequence[str]) -> list[Race]:
    return [
        Race(
            teacher,
            tuple(arm for arm in results.among(case, arms) if results.teacher_name(case, arm) in (teacher.name, None)),
        )
        for case in cases
        for teacher in results.judges(case, arms)
    ]


def _heading(results: Results, teachers: Sequence[Teacher], arm: str, runs: Sequence[Row]) -> dict[str, Any]:
    where = [teacher.case for teacher in teachers]
    row: dict[str, Any] = {"case": where[0] if len(where) == 1 else f"(the {len(where)} above)"}
    row["teacher"] = results.distinction(teachers[0]) if len(where) == 1 else ""
    row |= {"arm": arm, "runs": len(runs), "missing": results.missing(where, arm)}
    return row | {"reached": sum(run["reached"] for run in runs)}


def _is_capped(runs: Sequence[Row]) -> bool:
    return not all(run["reached"] for run in runs)
