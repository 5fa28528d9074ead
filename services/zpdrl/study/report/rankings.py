"""Which arm did best: wins, steps to the teacher's level, and interquartile means."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from zpdrl.learner.runs import Row
from zpdrl.study.report.exhibits import STEPS, Exhibit, add_legend, count_axis, line_style, panels, wrapped
from zpdrl.study.report.results import Results
from zpdrl.study.report.statistics import Interval, geometric_ratio, interquartile_interval, mean_interval, winner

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


def cost_of_level(results: Results, env: str, arm: str) -> list[Row]:
    """Where each run first reached the teacher's level. One that never did counts at its end."""
    measure = results.measure(env)
    scored = [run for run in results.of(env, arm) if measure in run.scores]
    return [
        (run.scores[measure].reached or run.last) | {"reached": bool(run.scores[measure].reached)} for run in scored
    ]


def steps_to_level(results: Results, arms: Sequence[str], environments: Sequence[str]) -> Exhibit:
    name, title = "level", "Steps to the teacher's level"
    levels = {env: results.levels[env] for env in environments if env in results.levels}
    if not levels:
        return Exhibit(name, title, "There is no finished teacher on the scale of these scores, and so no level.")
    titles = [f"{env}, level {level:,.4g}" for env, level in levels.items()]
    figure, grid = panels(titles, _height(arms), sharey=True)
    rows = []
    for (env, level), axes in zip(levels.items(), grid, strict=True):
        _name_rows(axes, [results.label(environments, arm) for arm in arms])
        count_axis(axes, STEPS)
        for place, arm in enumerate(arms):
            costs = cost_of_level(results, env, arm)
            row = {"environment": env, "arm": arm, "level": level, "runs": len(costs)}
            row |= {"missing": results.missing([env], arm), "reached": sum(cost["reached"] for cost in costs)}
            if costs:
                steps = mean_interval([cost["step"] for cost in costs])
                _draw_interval(axes, place, steps)
                for cost in costs:
                    axes.plot(cost["step"], place, "k|" if cost["reached"] else "kx", markersize=6, clip_on=False)
                tally = f"{row['reached']}/{len(costs)}"
                axes.text(1.02, place, tally, color="0.35", va="center", transform=axes.get_yaxis_transform())
                row |= dict(zip(("steps", "low", "high"), map(float, steps), strict=True))
                row |= {key: fmean(cost[key] for cost in costs) for key in ("updates", "seconds")}
            rows.append(row)
        axes.set_xlim(left=0)
    marks = {"|": "a run that reached it", "x": "a run that never did"}
    add_legend(figure, [(Line2D([], [], color="k", marker=mark, linestyle=""), text) for mark, text in marks.items()])
    caption = (
        "The level is 80% of the way from the teacher's weakest snapshot to its best. A dot is the mean over seeds, "
        "with its 95% interval. A run that never got there counts at its last step, which flatters its arm. "
        "On the right is how many did."
    )
    return Exhibit(name, title, caption, rows, figure)


def relative_cost(results: Results, arms: Sequence[str], environments: Sequence[str]) -> Exhibit:
    name, title = "cost", "The cost of the teacher's level"
    judged = [env for env in environments if env in results.levels and all(results.scores(env, arm) for arm in arms)]
    if not judged:
        return Exhibit(name, title, "No environment has both a level and a score for every arm.")
    rows: list[dict[str, Any]] = []
    for group in [[env] for env in judged] + [judged] * (len(judged) > 1):
        costs = {arm: [cost_of_level(results, env, arm) for env in group] for arm in arms}
        for arm in arms:
            runs = [run for by_seed in costs[arm] for run in by_seed]
            row = {"environment": group[0] if len(group) == 1 else "(all)", "arm": arm, "runs": len(runs)}
            row |= {"missing": results.missing(group, arm), "reached": sum(run["reached"] for run in runs)}
            has_ratio = arm != arms[0] and all(_comparable(results, env, (arm, arms[0])) for env in group)
            for key, noun in (("step", "steps"), ("updates", "updates")):
                own, first = ([[max(run[key], 1) for run in env] for env in costs[each]] for each in (arm, arms[0]))
                row[noun] = geometric_ratio(own)
                row[f"{noun}_ratio"] = geometric_ratio(own, first) if has_ratio else None
            rows.append(row)
    caption = (
        "Geometric means over seeds, and then over environments, with 95% intervals. Updates include pretraining. "
        f"A run that never got there counts at its end. A ratio is to the first arm, {arms[0]}. "
        "There is none where the arm with the shorter runs did not always get there."
    )
    return Exhibit(name, title, caption, rows)


def _comparable(results: Results, env: str, arms: Sequence[str]) -> bool:
    """False if an arm would look cheap only because its failed runs were stopped sooner."""
    steps = {arm: results.groups[env, arm][0].settings.steps for arm in arms}
    shorter = [arm for arm in arms if steps[arm] < max(steps.values())]
    return all(run["reached"] for arm in shorter for run in cost_of_level(results, env, arm))


def interquartile_means(results: Results, arms: Sequence[str], environments: Sequence[str]) -> Exhibit:
    figure, grid = panels(list(_CRITERIA.values()), _height(arms), sharey=True)
    ranges = {env: found for env in environments if (found := _score_range(results, env))}
    rows = []
    for criterion, axes in zip(_CRITERIA, grid, strict=True):
        _name_rows(axes, [results.label(environments, arm) for arm in arms])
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
                _draw_interval(axes, place, mean)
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


def _height(arms: Sequence[str]) -> float:
    return 0.4 + 0.3 * len(arms)


def _name_rows(axes: Axes, labels: Sequence[str]) -> None:
    axes.set_yticks(range(len(labels)), [wrapped(label) for label in labels])
    axes.set_ylim(len(labels) - 0.5, -0.5)
    axes.grid(axis="x", color="0.92")


def _draw_interval(axes: Axes, place: int, mean: Interval) -> None:
    colour = line_style(place)["color"]
    axes.plot([mean.low, mean.high], [place, place], color=colour, linewidth=7, alpha=0.35, solid_capstyle="butt")
    axes.plot(mean.value, place, "o", color=colour)
