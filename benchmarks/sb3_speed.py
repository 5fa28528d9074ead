"""What recording and teaching cost Stable-Baselines3's DQN on Pong, in steps a second.

    python benchmarks/sb3_speed.py

The agent is DQN with its defaults (Nature CNN, batch 32, an update every 4 steps) on make_atari_env and VecFrameStack.
The variants take turns in short rounds, so that noise falls on all alike. The registry is a folder on the same cores.
"""

import argparse
import tempfile
import time
from collections.abc import Callable

import numpy as np
import torch
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack

from zpdrl.adapters.sb3 import RecordTeacher, TaughtDQN
from zpdrl.client import connect

SETTINGS = {"buffer_size": 20_000, "exploration_initial_eps": 0.05, "seed": 0}
# DQN's defaults, where a student's would change the cost of a step.
SETTINGS |= {"exploration_final_eps": 0.05, "n_steps": 1, "target_update_interval": 10_000}


def pong() -> VecEnv:
    return VecFrameStack(make_atari_env("ale_py:PongNoFrameskip-v4", seed=0), 4)


def rounds_of(model: DQN, steps: int, callback: RecordTeacher | None = None) -> Callable[[], float]:
    """A function that trains for one more round and returns its seconds."""

    def one_round() -> float:
        start = time.perf_counter()
        model.learn(steps, callback, reset_num_timesteps=False)
        return time.perf_counter() - start

    one_round()  # Opens the lesson or the recording, and passes the warm-up.
    return one_round


def compare(title: str, variants: dict[str, Callable[[], float]], rounds: int, steps: int) -> None:
    rng, seconds = np.random.default_rng(0), {name: np.zeros(rounds) for name in variants}
    for turn in range(rounds):
        for name in rng.permutation(list(variants)):
            seconds[name][turn] = variants[name]()
    print(title)
    plain, resampled = seconds["plain"], rng.integers(rounds, size=(10_000, rounds))
    for name, times in seconds.items():
        low, high = np.percentile(plain[resampled].sum(1) / times[resampled].sum(1), [2.5, 97.5])
        print(
            f"  {name:10} {rounds * steps / times.sum():6.1f} steps/s, {plain.sum() / times.sum():.3f} of plain "
            f"(95% bootstrap interval over rounds {low:.3f} to {high:.3f})",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=32)
    parser.add_argument("--threads", type=int, default=1, help="for PyTorch")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    with tempfile.TemporaryDirectory() as folder, connect(folder) as registry:

        def pair(name: str, steps: int, **settings: int) -> tuple[dict[str, Callable[[], float]], RecordTeacher]:
            # One snapshot's weights in the run, which is more often than in any run of a real length.
            recording = RecordTeacher(name, registry, finish=False, snapshot_every=options.rounds * steps * 3 // 5)
            plain, recorded = (DQN("CnnPolicy", pong(), **SETTINGS, **settings) for _ in range(2))
            return {"plain": rounds_of(plain, steps), "recording": rounds_of(recorded, steps, recording)}, recording

        variants, teacher = pair("teacher", 256, gradient_steps=0)
        compare("acting only, which bounds the cost for any agent", variants, options.rounds, 256)
        teacher.finish()

        variants, _ = pair("recorded", 128)
        # The share stays at a half, though the teacher is untrained. Pretraining is no part of a step's cost.
        lesson = {"teacher": "teacher", "registry": registry, "lesson_kwargs": {"share_floor": 0.5, "pretrain": 0}}
        variants["taught"] = rounds_of(TaughtDQN("CnnPolicy", pong(), **SETTINGS, **lesson), 128)
        compare("training", variants, options.rounds, 128)


if __name__ == "__main__":
    main()
