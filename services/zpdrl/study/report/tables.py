"""The tables that leave nothing out: every arm, and every cell."""

from statistics import fmean
from typing import Any

from zpdrl.study.report.exhibits import Exhibit
from zpdrl.study.report.levels import costs, mean_steps
from zpdrl.study.report.results import Results
from zpdrl.study.report.statistics import mean_interval


def summary(results: Results) -> Exhibit:
    rows = []
    for env in results.environments:
        for arm in results.arms_in(env):
            scores, runs = results.scores(env, arm), results.of(env, arm)
            row: dict[str, Any] = {"environment": env, "arm": arm, "runs": len(scores)}
            row["missing"] = results.missing([env], arm)
            if scores:
                row["average"] = mean_interval([run.average for run in scores])
                row["final"] = mean_interval([run.final for run in scores])
                for teacher in results.judges(env, [arm]):
                    ends = costs(results, teacher, arm)
                    row |= {"level": teacher.level, "reached_level": sum(end["reached"] for end in ends)}
                    row["steps_to_level"] = mean_steps(ends)
                row |= {"sync_rule": runs[0].settings.sync, "syncs": fmean(run.syncs for run in runs)}
            rows.append(row)
    measures = {env: results.measure(env) for env in results.environments}
    judged = "; ".join(
        f"{measure} scores in {', '.join(env for env in measures if measures[env] == measure)}"
        for measure in dict.fromkeys(measures.values())
    )
    caption = (
        "Means over seeds, with 95% intervals. A run's average is the mean of its curve, and its final score is the "
        f"curve's last point. These are {judged}. The level is that of an arm's own teacher, or else of the "
        "environment's first. Steps to it are a lower bound (≥) if some runs never reached it, and empty if none did."
    )
    return Exhibit("summary", "Every arm", caption, rows)


def cells(results: Results) -> Exhibit:
    rows = []
    for cell, outcome in zip(results.plan.cells, results.outcomes, strict=True):
        env = cell.settings.env
        row: dict[str, Any] = {"cell": cell.index, "environment": env, "arm": cell.arm or "(teacher)"}
        row |= {"seed": cell.settings.seed, "state": outcome.state}
        if cell.arm and (run := results.runs.get(cell.index)):
            row |= {"steps": run.last["step"], "updates": run.last["updates"], "seconds": run.last["seconds"]}
            if scores := run.scores.get(results.measure(env)):
                row |= {"average": scores.average, "final": scores.final}
                for teacher in results.judges(env, [cell.arm]):
                    row["steps_to_level"] = scores.reached.get(teacher.name, {}).get("step")
            row |= {"syncs": run.syncs, "holds": run.holds}
        rows.append(row | {"message": outcome.message, "folder": cell.name})
    return Exhibit("cells", "Every cell", "Steps to level is empty for a run that never reached it.", rows)
