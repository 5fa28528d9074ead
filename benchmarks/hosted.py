"""Hosted Atari batches beside Reverb's, each over loopback gRPC from a server in another process.

Both hold the same frames. Reverb's settings are swept, and its best ones are then timed in turn with zpdrl.
"""

import argparse
import itertools
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import ale_py
import gymnasium as gym
import numpy as np

from zpdrl.client import Lesson, Recorder, connect

PEER = Path(__file__).with_name("reverb_peer.py")
LANES = 4


@contextmanager
def process(*command: object) -> Iterator[subprocess.Popen[str]]:
    pipe = subprocess.PIPE
    with subprocess.Popen(
        list(map(str, command)), stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, text=True
    ) as child:
        try:
            yield child
        finally:
            child.kill()


def ask(child: subprocess.Popen[str], *words: object) -> list[str]:
    assert child.stdin and child.stdout
    if words:
        print(*words, file=child.stdin, flush=True)
    if not (answer := child.stdout.readline().split()):
        sys.exit(f"{child.args} stopped. Run it by itself to see why.")
    return answer


def play(env: gym.vector.VectorEnv, target: Recorder | Lesson, steps: int, seed: int) -> np.ndarray:
    """Random play. Returns the newest frame of each step, one lane after another."""
    env.action_space.seed(seed)
    obs, frames = env.reset(seed=seed)[0], []
    for _ in range(steps // LANES):
        action = env.action_space.sample()
        next_obs, reward, terminated, truncated, info = env.step(action)
        target.observe(obs, action, reward, next_obs, terminated, truncated, info)
        frames.append(next_obs[:, -1].copy())
        obs = next_obs
    return np.stack(frames, axis=1).reshape(-1, 84, 84)


def rate(lesson: Lesson, batch: int, seconds: float) -> float:
    start, rows = time.perf_counter(), 0
    while time.perf_counter() - start < seconds:
        rows += len(lesson.sample(batch).obs)
    return rows / (time.perf_counter() - start)


def spread(rates: list[float]) -> str:
    return f"{statistics.median(rates):,.0f} ({min(rates):,.0f} to {max(rates):,.0f})"


def compare(game: str, options: argparse.Namespace) -> None:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        serve = (sys.executable, "-m", "zpdrl.cli", "serve", "--registry", folder, "--listen", "127.0.0.1:0")
        registry = stack.enter_context(connect(ask(stack.enter_context(process(*serve)))[-1]))
        env = gym.make_vec(f"ALE/{game}-v5", LANES, reward_clipping=False, num_threads=2)
        with registry.recorder("teacher", env, snapshot_every=options.steps // 4) as recorder:
            taught = play(env, recorder, options.steps, seed=0)
        lesson = stack.enter_context(registry.lesson("teacher", env, replay="hosted", anneal_steps=10**12))
        np.save(folder / "frames.npy", np.concatenate([taught, play(env, lesson, options.steps, seed=1)]))

        port = ask(stack.enter_context(process(options.reverb_python, PEER, "serve")))[0]
        peer = stack.enter_context(process(options.reverb_python, PEER, "sample", port, folder / "frames.npy"))
        lengths = ask(peer)
        for batch in options.batch:
            grid = itertools.product(lengths, (1, 2), (2 * batch, max(8 * batch, 1024)))
            best = max(grid, key=lambda settings: float(ask(peer, *settings, batch, 0.7)[0]))
            ours, theirs = [], []
            for _ in range(options.repeats):
                rate(lesson, batch, 0.3)
                ours.append(rate(lesson, batch, options.seconds))
                lesson.sample(1)  # Ends the stream, so that the registry is idle while Reverb is timed.
                theirs.append(float(ask(peer, *best, batch, options.seconds)[0]))
            ratio = statistics.median(ours) / statistics.median(theirs)
            print(
                f"| {game} | {batch} | {spread(ours)} | {spread(theirs)} | {ratio:.1f}x | {', '.join(map(str, best))} |"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reverb-python", default=".venv-reverb/bin/python")
    parser.add_argument("--games", nargs="+", default=["Pong", "Seaquest", "Alien"])
    parser.add_argument("--batch", nargs="+", type=int, default=[32, 512])
    parser.add_argument("--steps", type=int, default=20_000, help="of the teacher, and again of the student")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=1.5)
    options = parser.parse_args()
    gym.register_envs(ale_py)
    print("| Game | Batch | zpdrl rows/s | Reverb rows/s | Ratio | Reverb's chunk length, streams, rows in flight |")
    print("|---|---|---|---|---|---|")
    for game in options.games:
        compare(game, options)


if __name__ == "__main__":
    main()
