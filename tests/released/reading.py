"""Reads the fixtures into plain values. Release 0.1.0 ran this to write expected.json, and the tests run it again."""

import hashlib
import json
import sys
from unittest.mock import patch

import gymnasium as gym
import numpy as np
import safetensors.numpy

from zpdrl.cli.main import main
from zpdrl.client import Lesson

# The learning rate leaves a run's weights almost where they were, so that a resume that lost them shows on any CPU.
_TINY = {"steps": 400, "hidden": 8, "batch_size": 16, "learning_rate": 1e-5, "threads": 1, "device": "cpu"}
_STUDENT = {"teacher": "cartpole", "pretrain": 10, "min_episodes": 1}
FINISHED_RUNS = {
    "finished": {"env": "CartPole-v1", "record": "cartpole", "snapshot_every": 100, "eval_every": 200, **_TINY},
    "blackjack-teacher": {"env": "Blackjack-v1", "record": "blackjack", "snapshot_every": 100, **_TINY},
}
STOPPED_RUNS = {
    "dqn": {"env": "CartPole-v1", "agent": "dqn", "record": "student", "snapshot_every": 100, **_STUDENT, **_TINY},
    "rainbow": {"env": "CartPole-v1", "agent": "rainbow", **_TINY},
    "blackjack": {"env": "Blackjack-v1", "teacher": "blackjack", "pretrain": 10, **_TINY},
    "hosted": {"env": "CartPole-v1", "replay": "hosted", **_STUDENT, **_TINY},
    "crashed": {"env": "CartPole-v1", "record": "crashed", "snapshot_every": 100, "checkpoint_every": 200, **_TINY},
}
STOPPED_AT = 200
LESSONS = ("prioritized", "hosted")


class Pictures(gym.Env):
    """Episodes of 7, 8, 9... steps, whose frames hold their episode and step. Every other one is truncated."""

    observation_space, action_space = gym.spaces.Box(0, 255, (32, 32), np.uint8), gym.spaces.Discrete(3)
    episode = -1

    def reset(self, *, seed=None, options=None):
        self.episode, self.count = self.episode + 1 if seed is None else seed, 0
        return self._frame(), {}

    def step(self, action):
        self.count += 1
        done, odd = self.count == 7 + self.episode % 30, self.episode % 2 == 1
        return self._frame(), float(action), done and not odd, done and odd, {}

    def _frame(self):
        frame = np.zeros((32, 32), np.uint8)
        frame[self.count % 32] = self.episode + 1
        return frame


def pictures():
    return gym.wrappers.FrameStackObservation(Pictures(), 4)


def play(env, target, steps, first_episode):
    obs, _ = env.reset(seed=first_episode)
    for step in range(steps):
        next_obs, reward, terminated, truncated, info = env.step(step % 3)
        target.observe(obs, step % 3, reward, next_obs, terminated, truncated, info)
        obs = env.reset()[0] if terminated or truncated else next_obs


def digest(*arrays):
    described = [(array.dtype.str, array.shape, array.tobytes()) for array in map(np.asarray, arrays)]
    return hashlib.sha256(repr(described).encode()).hexdigest()[:8]


def rows_of(registry, name, stop=None):
    pieces = list(registry.read(name, stop=stop))
    fields = ("step", "lane", "obs", "action", "reward", "next_obs", "terminated", "truncated", "first")
    return {field: digest(np.concatenate([getattr(piece, field) for piece in pieces])) for field in fields}


def recording(registry, name):
    found = registry.teacher(name)
    weights = {each.index: registry.weights(name, each.index) for each in found.snapshots if each.has_weights}
    return {
        **{field: getattr(found, field) for field in ("id", "finished", "steps", "env_id", "create_time")},
        "snapshots": [[each.start, each.stop, each.score, each.episodes] for each in found.snapshots],
        "episodes": digest(np.array(registry.episodes(name))),
        "rows": rows_of(registry, name),
        "weights": {str(index): digest(*(named[key] for key in sorted(named))) for index, named in weights.items()},
    }


def lesson(registry, an_id):
    found = registry.lesson_summary(an_id)
    return {
        **{field: getattr(found, field) for field in ("name", "teacher", "steps", "episodes", "score", "share")},
        "events": [f"{event.step} {event.kind} {event.indices}" for event in registry.history(an_id)],
    }


def store(registry):
    return {
        "recordings": {each.name: recording(registry, each.name) for each in registry.teachers()},
        "lessons": {each.id: lesson(registry, each.id) for each in registry.lessons()},
    }


def read_state(folder, name):
    return {part: array.tobytes() for part, array in safetensors.numpy.load_file(folder / "states" / name).items()}


def resume_recorder(registry, folder):
    env, state = pictures(), read_state(folder, "recorder")
    with registry.recorder("unfinished", env, resume=state, weights=lambda: {"w": np.arange(2)}) as recorder:
        play(env, recorder, 120, first_episode=50)
    return recording(registry, "unfinished")


def resume_lesson(registry, folder, name):
    """The lesson's next batches: at once, and after each of some more steps, which pass reports and syncs."""
    env, batches = pictures(), []
    with registry.lesson("pictures", env, resume=read_state(folder, name)) as resumed:
        for round_ in range(6):
            batch = resumed.sample(16)
            batches.append(
                {
                    "keys": batch.key.tolist(),
                    "rows": digest(batch.obs, batch.action, batch.reward, batch.next_obs, batch.discount),
                    "weights": batch.weight.astype(float).round(3).tolist(),
                    "sync": resumed.should_sync(),
                }
            )
            if name == "prioritized":
                resumed.update_priorities(batch.key, 1 + np.abs(batch.key) % 5)
            play(env, resumed, 30, first_episode=60 + 5 * round_)
    return {"batches": batches, "lesson": lesson(registry, resumed.id)}


def zpdrl(*arguments):
    """The command, in this process."""
    with patch.object(sys, "argv", ["zpdrl", *map(str, arguments)]):
        try:
            main()
        except SystemExit as stop:
            assert not stop.code, stop.code


def train_arguments(settings):
    return [settings["env"], *(f"--set={key}={value}" for key, value in settings.items() if key != "env")]


def metrics(run):
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


def resume_run(address, run, *arguments):
    """How the run ends, and the rows from before the stop that it samples, by their keys."""
    old_rows, sample = {}, Lesson.sample

    def noting(*arguments, **options):
        batch = sample(*arguments, **options)
        for row in np.flatnonzero((batch.key >= 0) & (batch.key < STOPPED_AT - 20)):  # whose returns were complete
            fields = batch.obs, batch.action, batch.reward, batch.next_obs, batch.discount
            old_rows[str(batch.key[row])] = digest(*(field[row] for field in fields))
        return batch

    with patch.object(Lesson, "sample", noting):
        zpdrl("train", *arguments, "--resume", "--out", run, "--registry", address)
    rows = metrics(run)
    steps = {kind: [row["step"] for row in rows if row["kind"] == kind] for kind in ("progress", "sync", "end")}
    return {"steps": steps, "updates": rows[-1]["updates"]}, old_rows
