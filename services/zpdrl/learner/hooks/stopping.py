"""Decides when a run must stop early: at a signal, or when the registry is away or full."""

from collections.abc import Callable
from pathlib import Path

from zpdrl.client.lifecycle.state import POSTPONED
from zpdrl.errors import ZpdrlError
from zpdrl.learner.runs.folders import how_to_resume
from zpdrl.learner.runs.monitor import Monitor
from zpdrl.learner.signals import StoppedError


class Stopping:
    """Its `with` block ends at a failure of the registry, which is held back until a checkpoint has been saved."""

    def __init__(self, signalled: Callable[[], bool], monitor: Monitor) -> None:
        self._signalled, self._monitor = signalled, monitor
        self.outage: ZpdrlError | None = None

    def is_due(self) -> bool:
        """Asked at each step of training and of evaluation, which makes it the run's heartbeat."""
        self._monitor.beat()
        return self._signalled() or self.outage is not None

    def error(self, step: int, folder: Path) -> ZpdrlError:
        self._monitor.note("stopped", {"step": step, "cause": str(self.outage or "a signal")})
        advice = f"at step {step:,}. Continue with {how_to_resume(folder)}"
        return (
            type(self.outage)(f"{self.outage} The run is saved {advice}")
            if self.outage
            else StoppedError(f"Stopped {advice}")
        )

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> bool:
        if isinstance(error, POSTPONED):
            self.outage = self.outage or error
            return True
        return False
