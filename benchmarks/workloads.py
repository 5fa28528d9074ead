"""The data that zpdrl and its peers are given. Run this file to make all of it, which is then kept in .bench/."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import gymnasium as gym
import numpy as np

from zpdrl.client import Lesson, Recorder, Registry, connect
from zpdrl.learner.environments.lanes import make_lanes
from zpdrl.learner.settings import resolve

FOLDER = Path(".bench")
STEPS, EPISODE, LANES, TRAINING_STEPS = 40_000, 1000, 8, 100_000
ZPD_GAMES = ("Alien", "BeamRider", "Boxing", "Breakout", "Pong", "Qbert", "Robotank", "Seaquest", "SpaceInvaders")
TRAINED = ("Breakout-trained", "Seaquest-trained")
ATARI = ("Pong", "Alien", *TRAINED)
OTHERS = ("MinAtar", "vectors", "noise")


@dataclass(frozen=True)
class Workload:
    """One lane of frames. An observation is `depth` of them, or one with no axis for depth."""

    file: Path
    frames: np.ndarray
    depth: int

    @property
    def steps(self) -> int:
        return len(self.frames) - self.depth

    @property
    def observations(self) -> np.ndarray:
        if self.depth == 1:
            return self.frames
        return np.moveaxis(np.lib.stride_tricks.sliding_window_view(self.frames, self.depth, 0), -1, 1)

    @property
    def env(self) -> Any:
        obs = self.observations
        space = gym.spaces.Box(0, 255 if obs.dtype == np.uint8 else 1, obs.shape[1:], obs.dtype.type)
        return SimpleNamespace(observation_space=space, action_space=gym.spaces.Discrete(6))

    def transitions(self, start: int, stop: int) -> Iterator[tuple[Any, ...]]:
        obs = self.observations
        return ((obs[i], i % 6, 0.0, obs[i + 1], False, (i + 1) % EPISODE == 0) for i in range(start, stop))

    def play(self, into: Recorder | Lesson, start: int, stop: int) -> None:
        for transition in self.transitions(start, stop):
            into.observe(*transition)

    def record(self, registry: Registry, name: str, steps: int) -> None:
        with registry.recorder(name, self.env, snapshot_every=steps) as recorder:
            self.play(recorder, 0, steps)

    def record_lanes(self, registry: Registry, name: str, steps: int) -> None:
        """As LANES parts of the recording, played at once."""
        spaces = {f"single_{key}": space for key, space in vars(self.env).items()}
        env = SimpleNamespace(**spaces, num_envs=LANES, autoreset_mode=gym.vector.AutoresetMode.DISABLED)
        ticks, obs = steps // LANES, self.observations
        action, reward, never, always = (
            np.arange(LANES) % 6,
            np.zeros(LANES),
            np.zeros(LANES, bool),
            np.ones(LANES, bool),
        )
        with registry.recorder(name, env, snapshot_every=steps) as recorder:
            for tick in range(ticks):
                before, after = (obs[at : at + steps : ticks][:LANES] for at in (tick, tick + 1))
                recorder.observe(before, action, reward, after, never, never if (tick + 1) % EPISODE else always)

    def lesson(self, registry: Registry, **options: Any) -> AbstractContextManager[Lesson]:
        """Half of the steps are the teacher's, and half are the student's."""
        half, name = self.steps // 2, f"teacher-{len(registry.teachers())}"
        self.record(registry, name, half)
        lesson = registry.lesson(name, self.env, capacity=half, anneal_steps=10**12, **options)
        self.play(lesson, half, self.steps)
        return lesson


def _random_play(env_id: str) -> np.ndarray:
    env, rng = make_lanes(resolve({"env": env_id}), LANES), np.random.default_rng(0)
    env.reset(seed=0)
    ticks = (env.step(rng.integers(env.single_action_space.n, size=LANES))[0] for _ in range(STEPS // LANES))
    return np.stack([(obs[:, -1] if obs.dtype == np.uint8 else obs).copy() for obs in ticks], axis=1)


def _trained_play(game: str) -> np.ndarray:
    """The last steps of a short training run."""
    with connect(FOLDER / "registry") as registry:
        if game not in [teacher.name for teacher in registry.teachers() if teacher.finished]:
            places = ["--registry", FOLDER / "registry", "--out", FOLDER / game, "--resume", "--record", game]
            recipe = ["--steps", TRAINING_STEPS, "--set=recipe=plain", "--set=n_step=3", "--set=learning_rate=2.5e-4"]
            subprocess.run(
                list(map(str, [sys.executable, "-m", "zpdrl.cli", "train", game, *places, *recipe])), check=True
            )
        frames = np.concatenate([steps.next_obs[:, -1].copy() for steps in registry.read(game, TRAINING_STEPS - STEPS)])
    return frames.reshape(-1, LANES, 84, 84).swapaxes(0, 1)


def _make(name: str) -> np.ndarray:
    rng = np.random.default_rng(0)
    if name == "vectors":
        return rng.random((STEPS, 17), np.float32)
    if name == "noise":
        return rng.integers(256, size=(STEPS // 4, 84, 84, 3), dtype=np.uint8)
    if name in TRAINED:
        return np.concatenate(_trained_play(name.removesuffix("-trained")))
    return np.concatenate(_random_play("MinAtar/Breakout-v1" if name == "MinAtar" else name))


def load(name: str) -> Workload:
    file = FOLDER / f"{name}.npy"
    if not file.exists():
        FOLDER.mkdir(exist_ok=True)
        np.save(draft := FOLDER / "draft.npy", _make(name))
        draft.rename(file)
    return Workload(file, np.load(file), 1 if name in OTHERS else 4)


if __name__ == "__main__":
    for each in (*ZPD_GAMES, *TRAINED, *OTHERS):
        load(each)
