"""DQN on Pong: `zpdrl train` beside Stable-Baselines3, with the same network, batch, lanes and update ratio.

    python benchmarks/training.py [--repeats 5] [--seconds 6]

Every timing is a fresh process, and the contenders take turns. The clock runs while they act, step the emulator,
store, sample and update, and leaves out start-up, warm-up and the first updates.
Stable-Baselines3 is first tried with both of its vector environments and with ALE's, and runs with the fastest.
"""

import argparse
import os
import platform
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

LANES, BATCH, UPDATE_EVERY, SYNC_EVERY, CAPACITY = 8, 32, 4, 1000, 20_000
WARMUP, UNTIMED, EPSILON, LEARNING_RATE = 4000, 4160, 0.05, 1e-4
SB3_VARIANTS = ("sb3 in-process", "sb3 subprocess", "sb3 ale-vector")


class Finished(Exception):
    pass


class Stopwatch:
    """Measures steps per second from step UNTIMED on, and ends the run when its time is up."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.first: tuple[int, float] | None = None

    def __call__(self, step: int) -> None:
        now = time.perf_counter()
        if self.first is None:
            self.first = (step, now) if step >= UNTIMED else None
        elif now - self.first[1] >= self.seconds:
            raise Finished((step - self.first[0]) / (now - self.first[1]))


def run_zpdrl(precision: str, stopwatch: Stopwatch) -> None:
    from zpdrl.client import connect
    from zpdrl.learner.settings import resolve
    from zpdrl.learner.training import train

    settings = resolve(
        {
            "env": "PongNoFrameskip-v4",
            "agent": "dqn",
            "loss": "huber",
            "precision": precision,
            "lanes": LANES,
            "batch_size": BATCH,
            "update_every": UPDATE_EVERY,
            "sync": f"fixed:{SYNC_EVERY}",
            "capacity": CAPACITY,
            "warmup": WARMUP,
            "epsilon": EPSILON,
            "learning_rate": LEARNING_RATE,
            "log_every": 80,
        }
    )
    with tempfile.TemporaryDirectory() as folder, connect(f"{folder}/data") as registry:
        train(settings, registry, Path(folder, "run"), on_progress=lambda row: stopwatch(row["step"]))


def sb3_on_ale_vector() -> Any:
    """ALE's C++ vector environment, which zpdrl uses, behind Stable-Baselines3's interface."""
    from ale_py.vector_env import AtariVectorEnv
    from stable_baselines3.common.vec_env import VecEnv

    ale = AtariVectorEnv("pong", LANES, num_threads=min(LANES, os.cpu_count() or 1), autoreset_mode="SameStep")

    class AleVecEnv(VecEnv):
        def reset(self) -> Any:
            return ale.reset(seed=0)[0]

        def step_async(self, actions: Any) -> None:
            ale.send(actions)

        def step_wait(self) -> Any:
            obs, reward, terminated, truncated, info = ale.recv()
            done = terminated | truncated
            infos = [{"terminal_observation": info["final_obs"][lane]} if done[lane] else {} for lane in range(LANES)]
            return obs, reward, done, infos

        def get_attr(self, *_: Any) -> list[None]:
            return [None] * LANES

        close = set_attr = env_method = env_is_wrapped = get_attr

    return AleVecEnv(LANES, ale.single_observation_space, ale.single_action_space)


def run_sb3(vector: str, stopwatch: Stopwatch) -> None:
    from stable_baselines3 import DQN
    from stable_baselines3.common.env_util import make_atari_env
    from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack

    if vector == "ale-vector":
        env = sb3_on_ale_vector()
    else:
        kind = SubprocVecEnv if vector == "subprocess" else DummyVecEnv
        env = VecFrameStack(make_atari_env("ale_py:PongNoFrameskip-v4", LANES, seed=0, vec_env_cls=kind), 4)
    model = DQN(
        "CnnPolicy",
        env,
        learning_rate=LEARNING_RATE,
        buffer_size=CAPACITY,
        learning_starts=WARMUP,
        batch_size=BATCH,
        train_freq=1,  # in ticks of all the lanes
        gradient_steps=LANES // UPDATE_EVERY,
        target_update_interval=SYNC_EVERY,
        exploration_initial_eps=EPSILON,
        exploration_final_eps=EPSILON,
        policy_kwargs={"optimizer_kwargs": {"fused": True}},
        seed=0,
    )

    def on_step(*_: Any) -> bool:
        stopwatch(model.num_timesteps)
        return True

    try:
        model.learn(10**9, on_step)
    finally:
        env.close()


def steps_per_second(contender: str, seconds: float) -> float:
    command = [sys.executable, __file__, "--one", contender, "--seconds", str(seconds)]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        sys.exit(f"{contender} failed:\n{result.stderr}")
    return float(result.stdout.split()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=6.0, help="timed seconds per repeat")
    parser.add_argument("--one", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.one:
        library, variant = arguments.one.split()
        try:
            (run_sb3 if library == "sb3" else run_zpdrl)(variant, Stopwatch(arguments.seconds))
        except Finished as finished:
            print(finished)
        return

    print(f"{platform.machine()}, {os.cpu_count()} cores; {LANES} lanes, batch {BATCH}, {UPDATE_EVERY} steps an update")
    trials = {variant: steps_per_second(variant, arguments.seconds / 2) for variant in SB3_VARIANTS}
    print("Trials:", ", ".join(f"{variant} {rate:.0f}" for variant, rate in trials.items()), flush=True)
    peer = max(trials, key=trials.__getitem__)
    rates: dict[str, list[float]] = {peer: [], "zpdrl fp32": [], "zpdrl auto": []}
    for _ in range(arguments.repeats):
        for contender, measured in rates.items():
            measured.append(steps_per_second(contender, arguments.seconds))
    print(f"{'':16}{'steps/s':>8}{'range':>12}{'ratio':>8}")
    for contender, measured in rates.items():
        spread = f"{min(measured):.0f}-{max(measured):.0f}"
        print(f"{contender:16}{median(measured):8.0f}{spread:>12}{median(measured) / median(rates[peer]):7.2f}x")


if __name__ == "__main__":
    main()
