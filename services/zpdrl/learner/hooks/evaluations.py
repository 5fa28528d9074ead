"""Evaluates a run's policy now and then, keeps the best, and gives the run its closing score."""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from statistics import fmean
from typing import Any

import numpy as np

from zpdrl.learner.algorithms.base import Algorithm
from zpdrl.learner.hooks.base import Every, Hook
from zpdrl.learner.policies.descriptions import read_description
from zpdrl.learner.policies.evaluation import play
from zpdrl.learner.policies.files import load_policy, policy_bytes
from zpdrl.learner.runs import Row
from zpdrl.learner.runs.metrics import Metrics
from zpdrl.learner.runs.ownership import FolderOwner
from zpdrl.learner.runs.reading import POLICIES
from zpdrl.learner.settings import Settings

# With eval_every=auto, a phase may come at each of so many points, if all phases stay within this part of the time.
_POINTS, _TIME_SHARE = 25, 0.09
# They keep the phases' random numbers apart from the training's, and the closing evaluation's from both.
_PHASE_STREAM, _CLOSING_STREAM = 1, 2


class Evaluations(Hook):
    """With environments and randomness of its own, and off the clock, a phase leaves training as it would be."""

    def __init__(
        self, algorithm: Algorithm[Any], metrics: Metrics, owner: FolderOwner, must_stop: Callable[[], bool]
    ) -> None:
        self._algorithm, self._metrics, self._owner, self._must_stop = algorithm, metrics, owner, must_stop
        self._settings: Settings = algorithm.settings
        self._position = metrics.position
        best = owner.folder / POLICIES["best"]
        self._best_score = read_description(best).selection_score if best.exists() else None
        self._is_point = Every(math.ceil(self._settings.steps / _POINTS), self._position.step)
        self._began, self._spent, self._expected = metrics.now()["seconds"], 0.0, 0.0

    @property
    def is_owed(self) -> bool:
        """Whether a phase at a fixed step has yet to be played."""
        every = self._settings.phase_every
        return every > 0 and self._position.step // every > self._position.evaluated_at // every

    def learned(self) -> None:
        step = self._position.step
        if self._settings.eval_every == "auto":
            if self._is_point(step) and step < self._settings.steps and self._position.updates:
                self._phase_if_affordable()
        elif self.is_owed:
            self._phase(self._must_stop)

    def _phase_if_affordable(self) -> None:
        """One that outlasts its allowance is given up, and the next waits for twice as much."""
        allowance = _TIME_SHARE * (self._metrics.now()["seconds"] - self._began) - self._spent
        if allowance > self._expected:
            began = time.perf_counter()
            ended = self._phase(lambda: self._must_stop() or time.perf_counter() > began + allowance)
            cost = time.perf_counter() - began
            self._spent, self._expected = self._spent + cost, cost * (1.25 if ended else 2)

    def _phase(self, cancelled: Callable[[], bool], logged: bool = True) -> bool:
        """Returns whether it was played to its end."""
        step = self._position.step
        with self._metrics.off_the_clock() as row:
            policy = self._algorithm.policy(step)
            scores = play(policy, self._settings, self._rng(_PHASE_STREAM), cancelled)
            if not scores:
                return False
            if logged:
                self._metrics.write("evaluation", row | {"score": fmean(scores), "scores": scores})
            self._position.evaluated_at = step
            # A tie goes to the later policy, which has learnt more.
            if self._best_score is None or fmean(scores) >= self._best_score:
                self._best_score = fmean(scores)
                self._owner.replace(POLICIES["best"], policy_bytes(policy, self._best_score)).close()
        return True

    def closing_score(self) -> Row | None:
        """That of the policy which `load_policy` gives, in games that had no part in choosing it. None if stopped."""
        position = self._position
        if self._settings.eval_every == 0:
            return {"score": position.score}
        # The last policy gets its chance to be the best, but adds no row to phases that come at fixed steps.
        untried = position.evaluated_at < position.step and self._best_score is not None
        if untried and not self._phase(self._must_stop, logged=not self._settings.phase_every):
            return None
        policy, greedy = load_policy(self._owner.folder, trust=True), replace(self._settings, eval_epsilon=0.0)
        scores = play(policy, greedy, self._rng(_CLOSING_STREAM), self._must_stop)
        return {"score": fmean(scores), "scores": scores, "policy_step": policy.step} if scores else None

    def _rng(self, stream: int) -> np.random.Generator:
        return np.random.default_rng([self._settings.seed, self._position.step, stream])
