"""Which arm did best: wins, and interquartile means."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from zpdrl.study.report.exhibits import Exhibit, draw_interval, name_rows, panels, row_height
from zpdrl.study.report.results import Results
from zpdrl.study.report.statistics import interquartile_interval, winner

_CRITERIA = {"average": "Average score", "final": "Final score"}


def wins(results: Results, arms: Sequence[str], environments: Sequence[str]) -> Exhibit:
    decided = [env for env in environments if not any(results.missing([env], arm) for arm in arms)]
    won = {
        criterion: Counter(
            winner({arm: fmean(getattr(run, criterion) for run in results.scores(env, arm)) for arm in arms})
            for env in decided
        )
        for criterion in _CRITERIA
    }
    names: dict[str | None, str] = {arm: results.label(environments, arm) for arm in arms} | {None: "(a tie)"}
    rows: list[dict[str, Any]] = [
        {"arm": name} | {f"wins_by_{criterion}_score": won[criterion][arm] for criterion in _CRITERIA}
        for arm, name in names.items()
        if arm or any(counts[None] for counts in won.values())
    ]
    caption = "How many environments each arm won, by its mean over seeds. A win need not exceed the noise."
    if undecided := [env for env in environments if env not in decided]:
        rows.append({"arm": "(undecided)"} | {f"wins_by_{criterion}_score": len(undecided) for criterion in _CRITERIA})
        caption += f" Undecided, because a run is missing: {', '.join(undecided)}."
    return Exhibit("wins", "Wins", caption, rows)


def interquartile_means(results: Results, arms: Sequence[str], environments: Sequence[str]) -> Exhibit:
    figure, grid = panels(list(_CRITERIA.values()), row_height(arms), sharey=True)
    ranges = {env: found for env in environments if (found := _score_range(results, env))}
    rows = []
    for criterion, axes in zip(_CRITERIA, grid, strict=True):
        name_rows(axes, [results.label(environments, arm) for arm in arms])
        axes.set_xlabel("Interquartile mean of normalized scores")
        for place, arm in enumerate(arms):
            by_environment = [
                [(getattr(run, criterion) - lowest) / span for run in results.scores(env, arm)]
                for env, (lowest, span) in ranges.items()
            ]
            row = {"arm": arm, "score": criterion, "runs": sum(map(len, by_environment))}
            row["missing"] = results.missing(environments, arm)
            # An arm that lacks a whole environment would be judged on other tasks than the rest.
            if by_environment and all(by_environment):
                mean = interquartile_interval(by_environment)
                draw_interval(axes, place, mean)
                row |= dict(zip(("iqm", "low", "high"), map(float, mean), strict=True))
            rows.append(row)
    caption = (
        "Over all seeds and environments, with a 95% interval from resampling seeds within each environment. "
        "0 is the lowest point of any run's curve in an environment, and 1 is the highest."
    )
    return Exhibit("iqm", "Interquartile means", caption, rows, figure)


def _score_range(results: Results, env: str) -> tuple[float, float] | None:
    curves = [run.curve["score"] for arm in results.arms_in(env) for run in results.scores(env, arm)]
    if not curves:
        return None
    lowest, highest = min(curve.min() for curve in curves), max(curve.max() for curve in curves)
    return lowest, highest - lowest or 1.0
