"""Steps to the teacher's level, taught against untaught, for Stable-Baselines3's DQN and for examples/dqn.py.

    python benchmarks/sb3_teaching.py

A run has reached the level at the first evaluation, 10 greedy episodes, whose mean does. Evaluations are at step 250,
and then a quarter further each time. A run that is stopped at the cap counts as the cap, which gives a lower bound.
"""

import argparse
import io
import math
import os
import sys
import tempfile
from collections.abc import Callable
from contextlib import redirect_stdout, suppress
from functools import partial
from pathlib import Path
from subprocess import run
from typing import Any
from unittest.mock import patch

import gymnasium as gym
import numpy as np
import torch
from measuring import row, table
from stable_baselines3 import DQN

from zpdrl.adapters.sb3 import TaughtDQN
from zpdrl.adapters.sb3.recipe import learning_settings
from zpdrl.client import connect
from zpdrl.study import __file__ as study_package
from zpdrl.teaching.levels import level_of

EXAMPLE = Path(__file__).parents[1] / "examples" / "dqn.py"
SCRIPTED = Path(study_package).parent / "shipped" / "policies" / "mountain_car.py"
# The command that makes each task's teacher, as the study any-teacher has it.
TEACHERS = {
    "CartPole-v1": ["train", "--steps", "8000", "--record"],
    "Acrobot-v1": ["train", "--steps", "20000", "--record"],
    "MountainCar-v0": ["teachers", "record", "--policy", f"{SCRIPTED}:act", "--episodes", "20", "--name"],
}
EPISODES, EVALUATION_SEED = 10, 1000
FIRST_EVALUATION, GROWTH = 250, 1.25
# Student's t at 97.5%, by degrees of freedom.
T_QUANTILE = {1: 12.71, 2: 4.30, 3: 3.18, 4: 2.78, 5: 2.57, 6: 2.45, 7: 2.36, 8: 2.31, 9: 2.26}


class Reached(Exception):
    pass


class Examiner(gym.Wrapper):
    """A learner's environment, which evaluates its `network` now and then, and stops it at the level."""

    network: Callable[[torch.Tensor], torch.Tensor]

    def __init__(self, task: str, level: float, cap: int) -> None:
        super().__init__(gym.make(task))
        self.steps, self._due, self._level, self._cap = 0, FIRST_EVALUATION, level, cap
        self._copies = [gym.make(task) for _ in range(EPISODES)]

    def step(self, action: Any) -> Any:
        self.steps += 1
        if self.steps == self._due:
            if self._evaluate() >= self._level:
                raise Reached
            self._due = min(math.ceil(self._due * GROWTH), self._cap)
        return super().step(action)

    @torch.no_grad()
    def _evaluate(self) -> float:
        playing = {env: env.reset(seed=EVALUATION_SEED + self.steps + n)[0] for n, env in enumerate(self._copies)}
        total = 0.0
        while playing:
            actions = self.network(torch.as_tensor(np.stack(list(playing.values())))).argmax(1).tolist()
            for env, action in zip(list(playing), actions, strict=True):
                playing[env], reward, terminated, truncated, _ = env.step(action)
                total += float(reward)
                if terminated or truncated:
                    del playing[env]
        return total / EPISODES


def learn(model: DQN, env: Examiner, cap: int) -> None:
    env.network = model.q_net
    model.learn(cap)


def taught_dqn(env: Examiner, teacher: str, seed: int, cap: int) -> None:
    learn(TaughtDQN("MlpPolicy", env, seed=seed, teacher=teacher), env, cap)


def plain_dqn(env: Examiner, _teacher: str, seed: int, cap: int) -> None:
    learn(DQN("MlpPolicy", env, seed=seed), env, cap)


def tuned_dqn(env: Examiner, _teacher: str, seed: int, cap: int) -> None:
    """It learns by a student's settings, and explores as DQN does, having nobody to follow."""
    learn(DQN("MlpPolicy", env, seed=seed, **learning_settings(env.observation_space)), env, cap)


def example(env: Examiner, teacher: str, seed: int, cap: int, *, taught: bool) -> None:
    """Runs the script as it is, in this environment."""
    script: dict[str, Any] = {}
    env.network = lambda obs: script["online"](obs)
    argv = [EXAMPLE.name, f"--steps={cap}", f"--seed={seed}", *([f"--teacher={teacher}"] if taught else [])]
    with patch.object(sys, "argv", argv), patch.object(gym, "make", lambda _: env), redirect_stdout(io.StringIO()):
        exec(compile(EXAMPLE.read_text(), EXAMPLE, "exec"), script)


# Each student, and then its controls.
LEARNERS = {
    "sb3": {"TaughtDQN": taught_dqn, "DQN": plain_dqn, "DQN, a student's settings": tuned_dqn},
    "example": {"dqn.py, taught": partial(example, taught=True), "dqn.py": partial(example, taught=False)},
}


def steps_to_level(learner: Callable[..., None], task: str, level: float, seed: int, cap: int) -> float:
    """Infinite for a run that is stopped at the cap."""
    env = Examiner(task, level, cap)
    with suppress(Reached):
        learner(env, task, seed, cap)
        return math.inf
    return env.steps


def gain(taught: list[float], untaught: list[float], cap: int) -> str:
    """The geometric mean of the ratios over seeds, with its 95% t interval unless the cap has hidden every control."""
    if math.inf in taught:
        return "unknown: a student missed the level"
    logs = np.log(np.minimum(untaught, cap) / taught)
    half = T_QUANTILE[min(len(logs) - 1, 9)] * logs.std(ddof=1) / math.sqrt(len(logs))
    ratio, low, high = np.exp(logs.mean() + np.array([0, -half, half]))
    interval = "" if min(untaught) == math.inf else f" ({low:.1f} to {high:.1f})"
    return f"{'over ' if math.inf in untaught else ''}{ratio:.1f}{interval}"


def level_of_teacher(task: str, scratch: str) -> float:
    """Makes the teacher, unless the registry has one that is named after the task."""
    with connect() as registry:
        if task not in [teacher.name for teacher in registry.teachers()]:
            run(
                [sys.executable, "-m", "zpdrl.cli", *TEACHERS[task], task, task],
                cwd=scratch,
                stdout=sys.stderr,
                check=True,
            )
        return level_of([snapshot.score for snapshot in registry.snapshots(task)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tasks", nargs="+", choices=TEACHERS, default=list(TEACHERS))
    parser.add_argument("--learners", nargs="+", choices=LEARNERS, default=list(LEARNERS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--cap", type=int, default=8000, help="the most steps of a run")
    parser.add_argument("--registry", type=Path, help="a folder in which to keep the teachers between calls")
    options = parser.parse_args()
    if len(options.seeds) < 2:
        parser.error("an interval needs at least two seeds")
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["ZPDRL_REGISTRY"] = str(options.registry.resolve() if options.registry else Path(scratch, "data"))
        levels = {task: level_of_teacher(task, scratch) for task in options.tasks}
        table("Steps to the teacher's level", "Task", "Level", "Learner", "Steps, by seed", "Times the student's")
        for task, level in levels.items():
            for group in options.learners:
                taught: list[float] = []
                for name, learner in LEARNERS[group].items():
                    steps = [steps_to_level(learner, task, level, seed, options.cap) for seed in options.seeds]
                    each = "; ".join(f"{one:,}" if one < math.inf else "cap" for one in steps)
                    row(task, f"{level:.0f}", name, each, gain(taught, steps, options.cap) if taught else "")
                    taught = taught or steps


if __name__ == "__main__":
    main()
