"""The table that leaves nothing out: every cell."""

from typing import Any

from zpdrl.study.report.exhibits import Exhibit
from zpdrl.study.report.results import Results


def cells(results: Results) -> Exhibit:
    rows = []
    for cell, outcome in zip(results.plan.cells, results.outcomes, strict=True):
        case = cell.case
        row: dict[str, Any] = {"cell": cell.index, "case": case, "arm": cell.arm or "(teacher)"}
        row |= {"seed": cell.settings.seed, "state": outcome.state}
        if cell.arm and (run := results.runs.get(cell.index)):
            row |= {"steps": run.last["step"], "updates": run.last["updates"], "seconds": run.last["seconds"]}
            if scores := run.scores.get(results.measure(case)):
                row |= {"average": scores.average, "final": scores.final}
                for teacher in results.judges(case, [cell.arm]):
                    row["steps_to_level"] = scores.reached.get(teacher.name, {}).get("step")
            row |= {"sync_rule": run.settings.sync, "syncs": run.syncs, "holds": run.holds}
        rows.append(row | {"message": outcome.message, "folder": cell.name})
    return Exhibit("cells", "Every cell", "Steps to level is empty for a run that never reached it.", rows)
