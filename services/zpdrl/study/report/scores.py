"""Each arm's scores beside random play and the teacher's level, and how many times the others' the first arm's are."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from zpdrl.study.report.exhibits import Exhibit
from zpdrl.study.report.results import CRITERIA, Results
from zpdrl.study.report.statistics import mean_interval, ratio_of_means


def by_case(results: Results, arms: Sequence[str], cases: Sequence[str]) -> Exhibit:
    rows = []
    for case in cases:
        rows += [_row(results, case, arm, arms) for arm in results.among(case, arms)]
    caption = "Means over seeds, with 95% intervals. A run's average is the mean of its curve."
    for measure, final in (("evaluation", "the mean of the last fifth of them"), ("training", "the last")):
        if there := [case for case in cases if results.measure(case) == measure]:
            where = "" if len(there) == len(cases) else f" in {'; '.join(there)}"
            caption += f" These are {measure} scores{where}, and a final score is {final}."
    caption += (
        " Lowest after level is a run's lowest score once it has reached the teacher's level, where 0 is random play "
        "and 1 is that level."
    )
    if len(arms) > 1:
        caption += f" A row is marked where the whole interval of {arms[0]} lies below that row's."
    return Exhibit("scores", "Scores", caption, rows)


def ratios(results: Results, arms: Sequence[str], cases: Sequence[str]) -> Exhibit:
    name, title, first = "ratios", f"Ratios of {arms[0]} to the others", arms[0]
    cases = [case for case in cases if results.random_score(case) is not None and results.scores(case, first)]
    if not cases:
        return Exhibit(name, title, f"No case has both a score of {first} and one of random play.")
    groups: dict[str, list[str]] = {}
    for case in cases:
        for group in results.plan.groups.get(case, []):
            groups.setdefault(group, []).append(case)
    rows = [
        {"group": group} | row
        for group, members in [*groups.items(), ("(all)", cases)]
        for other in (None, *arms[1:])
        if (row := _ratio(results, members, first, other))
    ]
    caption = (
        f"In each case, ({first} - random play) / (the other - random play), of the means over seeds. These are their "
        "geometric means over a group's cases, with 95% intervals. A case has no ratio where a side is not above "
        "random play. The teacher's score is its level."
    )
    return Exhibit(name, title, caption, rows)


def _row(results: Results, case: str, arm: str, arms: Sequence[str]) -> dict[str, Any]:
    runs, random = results.scores(case, arm), results.random_score(case)
    row: dict[str, Any] = {"case": case, "arm": arm, "runs": len(runs), "missing": results.missing([case], arm)}
    if not runs:
        return row
    row |= {criterion: mean_interval(results.values(case, arm, criterion)) for criterion in CRITERIA}
    firsts = {criterion: results.values(case, arms[0], criterion) for criterion in CRITERIA}
    behind = [each for each, scores in firsts.items() if scores and mean_interval(scores).high < row[each].low]
    row |= {"first_arm_behind": ", ".join(behind), "random": random}
    own = [arm] if results.teacher_name(case, arm) else arms
    for teacher in results.judges(case, own)[:1]:
        lowest = [run.lowest_since[teacher.name] for run in runs if teacher.name in run.lowest_since]
        row |= {"level": teacher.level, "reached": len(lowest), "lowest_after_level": None}
        if lowest and random is not None and teacher.level is not None and teacher.level > random:
            row["lowest_after_level"] = mean_interval([(low - random) / (teacher.level - random) for low in lowest])
    return row


def _ratio(results: Results, cases: Sequence[str], first: str, other: str | None) -> dict[str, Any] | None:
    """To another arm, or with None to the teacher. There is no row if no case has both sides."""
    row: dict[str, Any] = {"against": other or "(the teacher)"}
    notes = []
    for criterion in CRITERIA:
        sides = {}
        for case in cases:
            random = results.random_score(case) or 0.0
            levels = [teacher.level or 0.0 for teacher in results.judges(case, [first])]
            if theirs := results.values(case, other, criterion) if other else levels:
                ours = results.values(case, first, criterion)
                sides[case] = [[score - random for score in side] for side in (ours, theirs)]
        if not sides:
            return None
        kept = [pair for pair in sides.values() if min(map(fmean, pair)) > 0]
        row[criterion] = ratio_of_means(*zip(*kept, strict=True)) if kept else None
        row[f"{criterion}_cases"] = len(kept)
        for case, pair in sides.items():
            if low := [who for who, side in zip((first, row["against"]), pair, strict=True) if fmean(side) <= 0]:
                notes.append(f"{case} ({criterion}: {', '.join(low)})")
    missing = (results.missing(cases, arm) for arm in (first, other) if arm)
    return row | {"missing": "; ".join(filter(None, missing)), "not_above_random": "; ".join(notes)}
