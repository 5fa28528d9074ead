"""What a run shows an operator: log events, Prometheus metrics and its health."""

import math
import os
import time

from prometheus_client import CollectorRegistry, Gauge, ProcessCollector

from zpdrl.access import read_token
from zpdrl.learner.runs import Row
from zpdrl.monitoring.endpoint import Endpoint
from zpdrl.monitoring.logs import log

# Far longer than a checkpoint, the download of a selection or the default wait for a registry.
STALLED_SECONDS = 900.0
# A learner has no certificate, so a scrape is not encrypted. This spares it from carrying the registry's token.
TOKEN_VARIABLE = "ZPDRL_MONITOR_TOKEN"

# By the kind of row and its field.
_GAUGES = {
    ("started", "steps"): ("planned_steps", "Steps that the run is to take."),
    ("progress", "step"): ("steps", "Steps so far, over all resumes."),
    ("progress", "updates"): ("updates", "Gradient updates so far."),
    ("progress", "steps_per_second"): ("steps_per_second", "Speed since the last progress row."),
    ("progress", "score"): ("score", "Mean score of the last episodes."),
    ("progress", "teacher_score"): ("teacher_score", "Weighted score of the selected snapshots."),
    ("progress", "share"): ("teacher_share", "Part of a batch that is the teacher's."),
    ("progress", "loss"): ("loss", "Mean loss since the last progress row."),
    ("progress", "epsilon"): ("epsilon", "Chance of a random action."),
    ("evaluation", "score"): ("evaluation_score", "Mean score of the last evaluation phase."),
    ("checkpoint", "step"): ("checkpoint_step", "Step of the last checkpoint that this process saved."),
}


class Monitor:
    """With an address to `listen` on, it serves /healthz and /metrics."""

    def __init__(self, listen: str | None = None) -> None:
        collectors = CollectorRegistry()
        ProcessCollector(registry=collectors)
        self._gauges = {
            source: Gauge(f"zpdrl_learner_{name}", meaning, registry=collectors)
            for source, (name, meaning) in _GAUGES.items()
        }
        for gauge in self._gauges.values():
            gauge.set(math.nan)
        self.beat()
        self.endpoint = None
        if listen:
            self.endpoint = Endpoint(listen, read_token(os.environ.get(TOKEN_VARIABLE)), collectors, self._is_moving)
            log("monitoring", address=self.endpoint.address)

    def beat(self) -> None:
        """Say that the run is moving."""
        self._last_beat = time.monotonic()

    def note(self, event: str, row: Row) -> None:
        log(event, **row)
        for field, value in row.items():
            if gauge := self._gauges.get((event, field)):
                gauge.set(math.nan if value is None else value)

    def close(self) -> None:
        if self.endpoint:
            self.endpoint.close()

    def _is_moving(self) -> bool:
        return time.monotonic() - self._last_beat < STALLED_SECONDS
