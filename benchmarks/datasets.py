"""Time and peak memory of `zpdrl teachers export` and `import`, and of `store verify` and `backup`, at two sizes.

    python benchmarks/datasets.py [--data vectors pong] [--steps 25000 250000] [--formats npz minari dqn-replay]

"vectors" has HalfCheetah's shapes, random values and 1,000-step episodes. "pong" repeats two games of a random policy,
as 4 x 84 x 84 stacks. Each figure is one whole command, start-up included, against a registry that is running.
Imports read the export without its notes, as they would a dataset from elsewhere.
"""

import argparse
import itertools
import os
import shutil
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterator
from multiprocessing import get_context
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import gymnasium as gym
import h5py
import numpy as np
from measuring import row, table

from zpdrl.client import connect


def vectors() -> tuple[Any, Iterator[tuple[Any, ...]]]:
    env = SimpleNamespace(observation_space=gym.spaces.Box(-9, 9, (17,)), action_space=gym.spaces.Box(-1, 1, (6,)))
    rng = np.random.default_rng(0)

    def steps() -> Iterator[tuple[Any, ...]]:
        while True:
            obs, actions, rewards = rng.normal(size=(1001, 17)), rng.uniform(-1, 1, (1000, 6)), rng.normal(size=1000)
            for i in range(1000):
                yield obs[i], actions[i], rewards[i], obs[i + 1], False, i == 999

    return env, steps()


def pong() -> tuple[Any, Iterator[tuple[Any, ...]]]:
    game = gym.make("ale_py:ALE/Pong-v5", frameskip=1)
    env = gym.wrappers.FrameStackObservation(gym.wrappers.AtariPreprocessing(game), 4, padding_type="zero")
    env.action_space.seed(0)
    steps = []
    for seed in range(2):
        obs, over = env.reset(seed=seed)[0], False
        while not over:
            action = env.action_space.sample()
            next_obs, reward, over, truncated, _ = env.step(action)
            steps.append((obs, action, reward, next_obs, over, truncated))
            obs = next_obs
    return env, itertools.cycle(steps)


DATA = {"vectors": vectors, "pong": pong}


def record(registry: Path, data: str, count: int) -> None:
    env, steps = DATA[data]()
    with connect(registry) as connection, connection.recorder("teacher", env, snapshot_every=count // 10) as recorder:
        for step in itertools.islice(steps, count):
            recorder.observe(*step)


def remove_notes(path: Path) -> None:
    if path.is_dir():
        (path / "zpdrl.npz").unlink()
        return
    with zipfile.ZipFile(path, "a") as archive:
        archive.filelist = [entry for entry in archive.filelist if not entry.filename.startswith("zpdrl/")]
        archive.comment = b""  # Makes it write its table of contents again.


def as_hdf5(npz: Path, path: Path) -> None:
    """As D4RL writes it. zpdrl exports no such file."""
    with np.load(npz) as arrays, h5py.File(path, "w") as file:
        for name in arrays:
            file.create_dataset(name, data=arrays[name], compression="gzip")


def in_another_process(function: Callable[..., None], *arguments: object) -> None:
    """Because a child's peak memory starts from its parent's."""
    with get_context("spawn").Pool(1) as pool:
        pool.apply(function, arguments)


def measure(registry: Path, *arguments: object) -> str:
    command = [sys.executable, "-m", "zpdrl.cli", *map(str, arguments), "--registry", str(registry)]
    started = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        sys.exit(f"This failed: {' '.join(command)}")
    return f"{time.perf_counter() - started:.2f} s, {usage.ru_maxrss * 1024 / 1e6:.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", nargs="+", choices=DATA, default=list(DATA))
    parser.add_argument("--steps", nargs="+", type=int, default=[25_000, 250_000])
    parser.add_argument("--formats", nargs="+", default=["npz", "minari", "dqn-replay"])
    parser.add_argument("--by-return", action="store_true", help="also import sorted by return")
    arguments = parser.parse_args()
    table("Whole commands", "Data", "Steps", "Command", "Time and peak memory")
    for data, count in itertools.product(arguments.data, arguments.steps):
        with tempfile.TemporaryDirectory() as scratch, connect(registry := Path(scratch, "registry")):
            in_another_process(record, registry, data, count)
            row(data, f"{count:,}", "verify", measure(registry, "store", "verify"))
            row(data, f"{count:,}", "backup", measure(registry, "store", "backup", Path(scratch, "backup")))
            for name in arguments.formats:
                if (data, name) == ("vectors", "dqn-replay"):
                    continue
                path = Path(scratch, "out", name)
                row(
                    data,
                    f"{count:,}",
                    f"export {name}",
                    measure(registry, "teachers", "export", "teacher", path, "--format", name),
                )
                remove_notes(path)
                for flags in ([], ["--by-return"])[: 1 + arguments.by_return]:
                    figure = measure(registry, "teachers", "import", path, "--name", f"{name}{len(flags)}", *flags)
                    row(data, f"{count:,}", " ".join(["import", name, *flags]), figure)
                if (data, name) == ("vectors", "npz"):
                    in_another_process(as_hdf5, path, copy := path.with_suffix(".hdf5"))
                    row(data, f"{count:,}", "import hdf5", measure(registry, "teachers", "import", copy, "--name", "h"))
                shutil.rmtree(path.parent)


if __name__ == "__main__":
    main()
