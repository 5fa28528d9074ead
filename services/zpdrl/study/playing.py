"""The games of a study in which nothing learns: a teacher that is a function, and random play."""

import random
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from zpdrl.adapters.making import make_environment
from zpdrl.adapters.policies import record_policy
from zpdrl.adapters.user_code import code_digest, load_callable
from zpdrl.client import Registry
from zpdrl.errors import FailedPreconditionError
from zpdrl.learner.acceleration.machine import seeded
from zpdrl.learner.environments.lanes import make_lanes
from zpdrl.learner.policies.evaluation import play
from zpdrl.learner.policies.files import load_policy
from zpdrl.learner.settings import Settings
from zpdrl.learner.signals import StoppedError, stop_requests
from zpdrl.study.folder import StudyFolder
from zpdrl.study.plan import Cell, Played, digest, game_of
from zpdrl.study.teachers import CELL_NOTE

RANDOM_EPISODES = 100


def play_teacher(cell: Cell, played: Played, registry: Registry) -> None:
    """Record it, with the environment and the global generators of Python, NumPy and torch all seeded."""
    name, seed = str(cell.teacher_name), cell.settings.seed
    if code_digest(played.policy, "policy") != played.digest:
        raise FailedPreconditionError(
            f"The code of the policy {played.policy!r} has changed since the study began. Run the study again."
        )
    policy = load_callable(played.policy, "policy")
    notes = {"policy": Path(played.policy).name, "episodes": str(played.episodes), "seed": str(seed), CELL_NOTE: name}
    with closing(_own_environment(cell.settings)) as env, stop_requests() as stop_requested, seeded(seed):
        random.seed(seed)
        np.random.seed(seed % 2**32)

        def go_on(episodes: int, steps: int) -> None:
            if stop_requested():
                raise StoppedError(f"Stopped after {episodes} episodes.")

        record_policy(registry, env, policy, name, episodes=played.episodes, seed=seed, progress=go_on, settings=notes)


def score_of_random_play(cell: Cell, folder: StudyFolder, cancelled: Callable[[], bool]) -> float:
    """In a finished student's environment: an evaluation like its own, but with every action at random."""

    def measure() -> float:
        settings = replace(cell.settings, eval_epsilon=1.0, eval_episodes=RANDOM_EPISODES, eval_steps=0)
        policy = load_policy(folder.run(cell), "last", trust=True)
        if not (scores := play(policy, settings, np.random.default_rng(0), cancelled)):
            raise StoppedError("Stopped during random play.")
        return fmean(scores)

    return folder.random_score(digest(game_of(cell.settings)), measure)


def _own_environment(settings: Settings) -> Any:
    """With observations as its user knows them, and not as a network takes them."""
    if settings.identity.family == "atari":
        return make_lanes(settings, 1)
    limit = {"max_episode_steps": settings.max_episode_steps} if settings.max_episode_steps else {}
    return make_environment(settings.env, settings.env_args | limit, settings.wrappers)
