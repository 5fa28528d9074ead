"""Writes a run's episodes, progress and the lesson's decisions to its metrics."""

import math
from collections.abc import Callable
from typing import Any

from zpdrl.client import Lesson
from zpdrl.learner.algorithms.base import Algorithm, DivergedError
from zpdrl.learner.hooks.base import Every, Hook, Transition
from zpdrl.learner.runs import Row
from zpdrl.learner.runs.metrics import Metrics


class Logs(Hook):
    def __init__(
        self, algorithm: Algorithm[Any], lesson: Lesson, metrics: Metrics, on_progress: Callable[[Row], None]
    ) -> None:
        self._algorithm, self._lesson, self._metrics, self._on_progress = algorithm, lesson, metrics, on_progress
        self._settings, self._position = algorithm.settings, metrics.position
        self._is_due, self._last = Every(self._settings.log_every, self._position.step), metrics.now()

    def observed(self, transition: Transition) -> None:
        position = self._position
        for episode in self._lesson.ended:
            position.recent_scores = [*position.recent_scores, float(episode.score)][-self._settings.score_window :]
            self._metrics.write("episode", self._metrics.now() | {"score": position.recent_scores[-1]})

    def learned(self) -> None:
        step = self._position.step
        if self._is_due(step) or step >= self._settings.steps:
            self.write_progress()

    def write_progress(self) -> None:
        """Unless this step has its row."""
        before, now, chosen = self._last, self._metrics.now(), self._lesson.selection
        if now["step"] == before["step"]:
            return
        own = self._algorithm.progress(now["step"])
        if not math.isfinite(own.get("loss") or 0):
            raise DivergedError(now["step"])
        row = now | {
            "score": self._position.score,
            "share": float(self._lesson.share) if chosen else 0.0,
            "imitation": float(self._lesson.imitation),
            "teacher_score": self._lesson.teacher_score,
            "snapshots": [snapshot.index for snapshot in chosen.snapshots] if chosen else [],
            **{name: None if value is None else float(value) for name, value in own.items()},
            "steps_per_second": (now["step"] - before["step"]) / (now["seconds"] - before["seconds"]),
        }
        self._metrics.write("progress", row)
        self._last = now
        self._on_progress(row)

    def write_decisions(self) -> None:
        for event in self._lesson.history(skip=self._position.events_written):
            row = {"step": event.step, "score": event.score, "share": event.share, "reason": event.reason}
            row |= {"imitation": event.imitation} if event.kind == "review" else {}
            chosen = {"indices": list(event.indices), "weights": list(event.weights)}
            self._metrics.write(event.kind, row | chosen if event.kind == "selection" else row)
            self._position.events_written += 1
