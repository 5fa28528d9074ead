"""The training loop, as in the ZPD paper's Algorithm 1: act, observe, sample, update, sync."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from zpdrl.client import Batch, Lesson
from zpdrl.learner.algorithms.base import Algorithm, DivergedError
from zpdrl.learner.environments.lanes import Lanes, start
from zpdrl.learner.hooks.base import Hooks
from zpdrl.learner.runs.checkpoint import Position


@dataclass
class Loop:
    env: Lanes
    algorithm: Algorithm[Any]
    lesson: Lesson
    position: Position
    hooks: Hooks
    must_stop: Callable[[], bool]

    def __post_init__(self) -> None:
        self.settings = self.algorithm.settings
        self._priority_beta = self.settings.schedule("priority_beta")

    def run(self, rng: np.random.Generator) -> None:
        settings, position, algorithm = self.settings, self.position, self.algorithm
        obs = start(self.env, rng)
        self.pretrain()
        self.catch_up()
        while position.step < settings.steps and not self.must_stop():
            action = algorithm.act(obs, position.step, rng)
            next_obs, reward, terminated, truncated, info = self.env.step(action)
            transition = obs, action, reward, next_obs, terminated, truncated, info
            obs, position.step = next_obs, position.step + settings.lanes
            algorithm.observe(reward, terminated)
            try:
                self.lesson.observe(*transition)
            finally:  # a lesson that can't reach the registry has still taken the step
                self.hooks.observed(transition)
            self.learn()

    def learn(self) -> None:
        """Takes the updates and the sync that the steps so far call for."""
        settings, position, lesson = self.settings, self.position, self.lesson
        due = (position.step - settings.warmup) // settings.update_every
        while max(position.updates - settings.pretrain, 0) < due and lesson.ready:
            self.update(lesson.sample(settings.batch_size, self._priority_beta(position.step)))
        if lesson.should_sync():
            self.algorithm.sync()
        self.hooks.learned()

    def pretrain(self) -> None:
        """Updates on teacher rows before the first step."""
        settings, beta, done = self.settings, self._priority_beta(0), self.position.updates
        for batch in self.lesson.pretraining(settings.batch_size, beta, update_every=settings.update_every, skip=done):
            self.update(batch)
            if self.lesson.should_sync():
                self.algorithm.sync()
            if self.must_stop():
                return

    def catch_up(self) -> None:
        """Completes the step that an outage or a signal cut short, before another is taken."""
        self.lesson.report([])
        self.hooks.resumed()
        self.learn()

    def update(self, batch: Batch) -> None:
        step = self.position.step
        self.algorithm.update(batch, step)
        self.position.updates += 1
        if self.settings.prioritized:
            if not np.isfinite(priorities := self.algorithm.priorities()).all():
                raise DivergedError(step)
            self.lesson.update_priorities(batch.key, priorities)
