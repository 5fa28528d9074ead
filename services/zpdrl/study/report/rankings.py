"""Which arm did best: wins, and interquartile means."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from zpdrl.study.report.exhibits import Exhibit, draw_interval, name_rows, panels, row_height
from zpdrl.study.report.results import CRITERIA, Results
from zpdrl.study.report.statistics import interquartile_interval, winner


def wins(results: Results, arms: Sequence[str], cases: Sequence[str]) -> Exhibit:
    decided = [case for case in cases if not any(results.missing([case], arm) for arm in arms)]
    won = {
        criterion: Counter(winner(_means(results, case, arms, criterion)) for case in decided) for criterion in CRITERIA
    }
    names: dict[str | None, str] = {arm: results.label(cases, arm) for arm in arms} | {None: "(a tie)"}
    rows: list[dict[str, Any]] = [
        {"arm": name} | {f"wins_by_{criterion}_score": won[criterion][arm] for criterion in CRITERIA}
        for arm, name in names.items()
        if arm or any(counts[None] for counts in won.values())
    ]
    caption = "How many of its cases each arm won, by its mean over seeds. A win need not exceed the noise."
    if undecided := [case for case in cases if case not in decided]:
        rows.append({"arm": "(undecided)"} | {f"wins_by_{criterion}_score": len(undecided) for criterion in CRITERIA})
        caption += f" Undecided, because a run is missing: {', '.join(undecided)}."
    return Exhibit("wins", "Wins", caption, rows)


def interquartile_means(results: Results, arms: Sequence[str], cases: Sequence[str]) -> Exhibit:
    figure, grid = panels(list(CRITERIA.values()), row_height(arms), sharey=True)
    ranges = {case: found for case in cases if (found := _score_range(results, case))}
    rows = []
    for criterion, axes in zip(CRITERIA, grid, strict=True):
        name_rows(axes, [results.label(cases, arm) for arm in arms])
        axes.set_xlabel("Interquartile mean of normalized scores")
        for place, arm in enumerate(arms):
            by_case = [
                [(score - lowest) / span for score in results.values(case, arm, criterion)]
                for case, (lowest, span) in ranges.items()
            ]
            row = {"arm": arm, "score": criterion, "runs": sum(map(len, by_case))}
            row["missing"] = results.missing(cases, arm)
            # An arm that lacks a whole case would be judged on other tasks than the rest.
            if by_case and all(by_case):
                mean = interquartile_interval(by_case)
                draw_interval(axes, place, mean)
                row |= dict(zip(("iqm", "low", "high"), map(float, mean), strict=True))
            rows.append(row)
    caption = (
        "Over all seeds and cases, with a 95% interval from resampling seeds within each case. "
        "0 is the lowest point of any run's curve in a case, and 1 is the highest. An arm that lacks a case has none."
    )
    return Exhibit("iqm", "Interquartile means", caption, rows, figure)


def _means(results: Results, case: str, arms: Sequence[str], criterion: str) -> dict[str, float]:
    return {arm: fmean(results.values(case, arm, criterion)) for arm in results.among(case, arms)}


def _score_range(results: Results, case: str) -> tuple[float, float] | None:
    curves = [run.curve["score"] for arm in results.arms_in(case) for run in results.scores(case, arm)]
    if not curves:
        return None
    lowest, highest = min(curve.min() for curve in curves), max(curve.max() for curve in curves)
    return lowest, highest - lowest or 1.0
