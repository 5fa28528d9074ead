"""Steps to the teacher's level: taught Stable-Baselines3 against plain, with the same settings and updates.

    python benchmarks/sb3_teaching.py Acrobot-v1
    python benchmarks/sb3_teaching.py MountainCarContinuous-v0

The teacher is a plain run with a seed of its own. Its level is 80% of the way from its weakest snapshot to its best.
A run reaches it at the first evaluation, 10 greedy episodes, whose mean does. One that never does counts as the budget.
"""

import argparse
import math
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, dataclass
from multiprocessing import get_context
from statistics import mean
from typing import Any

import numpy as np
import torch
from stable_baselines3 import DQN, SAC
from stable_baselines3.common.callbacks import EvalCallback, StopTrainingOnRewardThreshold
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.noise import OrnsteinUhlenbeckActionNoise

from zpdrl.adapters.sb3 import RecordTeacher, TaughtDQN, TaughtSAC
from zpdrl.client import connect
from zpdrl.learner.runs import teacher_level

EPISODES = 10
TEACHER_SEED = 100
EVALUATION_SEED = 1000
# Student's t at 97.5%, by degrees of freedom.
T_QUANTILE = {1: 12.71, 2: 4.30, 3: 3.18, 4: 2.78, 5: 2.57, 6: 2.45, 7: 2.36, 8: 2.31, 9: 2.26}


@dataclass(frozen=True)
class Task:
    plain: type
    taught: type
    steps: int
    evaluate_every: int
    settings: dict[str, Any]


TASKS = {
    "Acrobot-v1": Task(
        DQN,
        TaughtDQN,
        steps=60_000,
        evaluate_every=500,
        settings={
            "learning_rate": 1e-3,
            "batch_size": 128,
            "train_freq": 4,
            "target_update_interval": 250,
            "exploration_fraction": 0.05,
            "policy_kwargs": {"net_arch": [64, 64]},
        },
    ),
    "MountainCarContinuous-v0": Task(
        SAC,
        TaughtSAC,
        steps=12_000,
        evaluate_every=250,
        settings={
            "learning_rate": 3e-3,
            "batch_size": 128,
            "train_freq": 32,
            "gradient_steps": 32,
            "tau": 0.02,
            "n_steps": 10,
            "ent_coef": 0.05,
            "action_noise": OrnsteinUhlenbeckActionNoise(np.zeros(1), np.full(1, 0.5)),
            "policy_kwargs": {"net_arch": [64, 64]},
        },
    ),
    "Pendulum-v1": Task(
        SAC,
        TaughtSAC,
        steps=6_000,
        evaluate_every=100,
        settings={
            "learning_rate": 3e-3,
            "batch_size": 128,
            "gamma": 0.98,
            "tau": 0.02,
            "n_steps": 3,
            "policy_kwargs": {"net_arch": [64, 64]},
        },
    ),
}


def record_teacher(name: str, folder: str) -> None:
    torch.set_num_threads(1)
    task = TASKS[name]
    model = task.plain("MlpPolicy", name, seed=TEACHER_SEED, **task.settings)
    model.learn(task.steps, RecordTeacher(name, folder))


def steps_to_level(name: str, folder: str, level: float, seed: int, taught: bool) -> tuple[int, bool]:
    torch.set_num_threads(1)
    task = TASKS[name]
    evaluation = EvalCallback(
        make_vec_env(name, EPISODES, EVALUATION_SEED),
        callback_on_new_best=StopTrainingOnRewardThreshold(level),
        n_eval_episodes=EPISODES,
        eval_freq=task.evaluate_every,
        verbose=0,
    )
    if taught:
        model = task.taught("MlpPolicy", name, seed=seed, teacher=name, registry=folder, **task.settings)
    else:
        model = task.plain("MlpPolicy", name, seed=seed, **task.settings)
    return model.learn(task.steps, evaluation).num_timesteps, evaluation.best_mean_reward >= level


def report(plain: list[tuple[int, bool]], taught: list[tuple[int, bool]]) -> None:
    for label, runs in (("plain", plain), ("taught", taught)):
        each = ", ".join(f"{steps:,}" if reached else f"over {steps:,}" for steps, reached in runs)
        print(f"{label}: {each}; mean {mean(steps for steps, _ in runs):,.0f}")
    logs = np.log([ours / theirs for (ours, _), (theirs, _) in zip(taught, plain, strict=True)])
    half = T_QUANTILE[min(len(logs) - 1, 9)] * logs.std(ddof=1) / math.sqrt(len(logs))
    ratio, low, high = np.exp(logs.mean() + np.array([0, -half, half]))
    print(f"taught / plain: {ratio:.2f} (geometric mean over seeds; 95% t interval {low:.2f} to {high:.2f})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--registry", help="a folder in which to keep the teacher between calls")
    options = parser.parse_args()
    if len(options.seeds) < 2:
        parser.error("an interval needs at least two seeds")
    with tempfile.TemporaryDirectory() as scratch, connect(folder := options.registry or scratch) as registry:
        if options.task not in [teacher.name for teacher in registry.teachers()]:
            record_teacher(options.task, folder)
        ladder = registry.snapshots(options.task)
        level = teacher_level([asdict(snapshot) for snapshot in ladder])
        print(f"ladder: {' '.join(f'{snapshot.score:.0f}' for snapshot in ladder)}; level {level:.1f}", flush=True)
        with ProcessPoolExecutor(2, get_context("spawn")) as pool:
            plain, taught = (
                [pool.submit(steps_to_level, options.task, folder, level, seed, arm) for seed in options.seeds]
                for arm in (False, True)
            )
            report([run.result() for run in plain], [run.result() for run in taught])


if __name__ == "__main__":
    main()
