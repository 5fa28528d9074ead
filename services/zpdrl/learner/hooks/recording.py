"""Records a run as a teacher."""

from typing import Any

from zpdrl.client import Recorder
from zpdrl.learner.algorithms.base import Algorithm
from zpdrl.learner.hooks.base import Hook, Transition
from zpdrl.learner.hooks.zpd_snapshots import ZpdSnapshots
from zpdrl.learner.networks.tensors import Sections
from zpdrl.learner.runs.checkpoint import RECORDER, as_section
from zpdrl.learner.runs.metrics import Metrics


class Recording(Hook):
    def __init__(self, algorithm: Algorithm[Any], recorder: Recorder, metrics: Metrics, saved: Sections) -> None:
        self._recorder, self._metrics, settings = recorder, metrics, algorithm.settings
        self._by_hand = None
        if settings.snapshots == "zpd":
            steps = settings.schedule_steps or settings.steps
            self._by_hand = ZpdSnapshots(steps, algorithm.weights, saved.get("zpd_snapshots", {}))

    def resumed(self) -> None:
        self._recorder.flush()
        self._cut_snapshots()

    def observed(self, transition: Transition) -> None:
        self._recorder.observe(*transition)
        self._cut_snapshots()

    def _cut_snapshots(self) -> None:
        if self._by_hand:
            self._by_hand.advance(self._recorder, self._metrics.position.step, self._metrics.position.recent_scores)

    def state(self) -> Sections:
        by_hand = {"zpd_snapshots": self._by_hand.state()} if self._by_hand else {}
        return {RECORDER: as_section(self._recorder.state_dict()), **by_hand}

    def finish(self) -> None:
        self._metrics.write_ladder("snapshot", self._recorder.finish())
