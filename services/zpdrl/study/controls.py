"""The control for an adaptive sync rule: a fixed rule that syncs as often."""

from collections.abc import Iterable

from zpdrl.learner.runs import Run
from zpdrl.teaching.sync import SyncRule


def same_rate_rule(adaptive: Iterable[Run]) -> SyncRule:
    """The period is the runs' steps over their syncs. If they never synced, it is too long to sync either."""
    steps, syncs = zip(*((run.settings.steps, len(run.syncs)) for run in adaptive), strict=True)
    return SyncRule("fixed", round(sum(steps) / sum(syncs)) if any(syncs) else 2 * max(steps))
