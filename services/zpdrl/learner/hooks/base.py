"""The moments at which the loop calls its hooks."""

from typing import Any

from zpdrl.learner.networks.tensors import Sections

# obs, action, reward, next_obs, terminated, truncated and info, of all lanes.
Transition = tuple[Any, ...]


class Hook:
    def resumed(self) -> None:
        """Before the first step of a start or a resume. What an outage cut short is completed here."""

    def observed(self, transition: Transition) -> None:
        """After every lane has taken a step."""

    def learned(self) -> None:
        """After the updates for that step. Only here is the run in a state to be saved or judged."""

    def state(self) -> Sections:
        """Its part of a checkpoint."""
        return {}

    def finish(self) -> None:
        """After the last checkpoint of a run that has taken all its steps."""


class Hooks(list[Hook]):
    """Calls each in turn."""

    def resumed(self) -> None:
        for hook in self:
            hook.resumed()

    def observed(self, transition: Transition) -> None:
        for hook in self:
            hook.observed(transition)

    def learned(self) -> None:
        for hook in self:
            hook.learned()


class Every:
    """True once each time that the step reaches another multiple of a period."""

    def __init__(self, period: int, step: int) -> None:
        self._period, self._passed = period, step // period

    def __call__(self, step: int) -> bool:
        before, self._passed = self._passed, step // self._period
        return self._passed > before
