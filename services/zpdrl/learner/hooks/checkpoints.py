"""Saves all that a resume needs, and the last policy beside it."""

from typing import Any

from zpdrl.client import Lesson
from zpdrl.learner.algorithms.base import Algorithm
from zpdrl.learner.hooks.base import Every, Hook, Hooks
from zpdrl.learner.hooks.logs import Logs
from zpdrl.learner.hooks.stopping import Stopping
from zpdrl.learner.policies.files import policy_bytes
from zpdrl.learner.runs.checkpoint import ENDED_LESSON, FINAL_LESSON, LESSON, as_section, save_checkpoint
from zpdrl.learner.runs.metrics import Metrics
from zpdrl.learner.runs.ownership import FolderOwner
from zpdrl.learner.runs.reading import POLICIES


class Checkpoints(Hook):
    def __init__(
        self,
        algorithm: Algorithm[Any],
        lesson: Lesson,
        hooks: Hooks,
        logs: Logs,
        metrics: Metrics,
        owner: FolderOwner,
        stopping: Stopping,
    ) -> None:
        self._algorithm, self._lesson, self._hooks, self._logs = algorithm, lesson, hooks, logs
        self._metrics, self._owner, self._stopping = metrics, owner, stopping
        self._settings, self._position = algorithm.settings, metrics.position
        self._is_due = Every(self._settings.checkpoint_every, self._position.step)

    def learned(self) -> None:
        if self._is_due(self._position.step) and self._position.step < self._settings.steps:
            self.save()

    def save(self, last: bool = False) -> None:
        """The last ends the lesson, unless the registry is away, and keeps its replay only to extend the run."""
        position, lesson = self._position, self._lesson
        policy = self._algorithm.policy(position.step)  # first, as a diverged one must not replace a good checkpoint
        sections = self._algorithm.state_dict()
        with self._stopping:
            if last:
                lesson.close()
            self._logs.write_decisions()
            if last and self._settings.keep_replay and not self._stopping.outage:
                sections[FINAL_LESSON] = as_section(lesson.state_dict(final=True))
        if self._stopping.outage or not last:
            sections[LESSON] = as_section(lesson.state_dict())
        else:
            sections[ENDED_LESSON] = as_section({"id": lesson.id.encode()})
        for hook in self._hooks:
            sections |= hook.state()
        position.seconds, position.metrics_bytes = self._metrics.now()["seconds"], self._metrics.make_durable()
        self._owner.replace(POLICIES["last"], policy_bytes(policy)).close()
        save_checkpoint(self._owner, position, sections)
        self._metrics.monitor.note("checkpoint", {"step": position.step})

    def finish(self) -> None:
        self._lesson.finish()
