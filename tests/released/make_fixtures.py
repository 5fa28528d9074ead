"""Makes format-1.tar.xz with release 0.1.0, and expected.json from what that release reads and goes on to produce.

With commit 7f84553 installed in OLD/.venv (`make install` there), from this repository's root:

    OLD/.venv/bin/python -m tests.released.make_fixtures
"""

import json
import os
import re
import shutil
import signal
import tarfile
import tempfile
from contextlib import chdir, contextmanager, suppress
from pathlib import Path

import gymnasium as gym
import numpy as np
import safetensors.numpy

from tests.released import reading
from tests.released.reading import FINISHED_RUNS, STOPPED_AT, STOPPED_RUNS, pictures, play, zpdrl
from zpdrl.client import connect
from zpdrl.folder import Folder
from zpdrl.learner.settings import resolve
from zpdrl.learner.signals import StoppedError
from zpdrl.learner.training import train
from zpdrl.registry.server import Server
from zpdrl.study.folder import StudyFolder

HERE = Path(__file__).resolve().parent
STUDY = """\
environments = ["CartPole-v1"]
seeds = [1, 2]

[teacher]
steps = 400
hidden = 8

[settings]
steps = 400
hidden = 8
update_every = 8
min_episodes = 1

[arms]
taught = { pretrain = 10 }
alone = { taught = false }
"""


class Crash(Exception):
    pass


@contextmanager
def serving(folder):
    server = Server(Folder(folder), "127.0.0.1:0")
    try:
        with connect(server.address) as registry:
            yield registry, server.address
    finally:
        server.stop(0)


def save_state(name, state):
    Path("states").mkdir(exist_ok=True)
    arrays = {part: np.frombuffer(data, np.uint8) for part, data in state.items()}
    safetensors.numpy.save_file(arrays, Path("states", name))


def make_recordings(registry, address):
    env = pictures()

    def weights():
        return {"w": np.arange(3.0) + recorder.steps, "b": np.int32([recorder.steps])}

    with registry.recorder("pictures", env, snapshot_every=150, weights=weights, settings={"note": "é"}) as recorder:
        play(env, recorder, 600, first_episode=0)
    recorder = registry.recorder("unfinished", env, snapshot_every=100, weights=weights)
    play(env, recorder, 130, first_episode=0)
    save_state("recorder", recorder.state_dict())
    play(env, recorder, 90, first_episode=20)  # which a resume cuts off
    recorder.close()

    rows, cartpole = [], gym.make("CartPole-v1")
    for seed in range(12):
        obs, done = cartpole.reset(seed=seed)[0], False
        while not done:
            next_obs, reward, done, *_ = cartpole.step(action := int(obs[2] > 0.02 * seed))
            rows.append((obs, action, reward, next_obs, done, False))
            obs = next_obs
    names = ("observations", "actions", "rewards", "next_observations", "terminals", "timeouts")
    np.savez("demos.npz", **dict(zip(names, zip(*rows, strict=True), strict=True)))
    options = ("--name=imported", "--env=CartPole-v1", "--by-return", "--snapshot-every=100", "--registry", address)
    zpdrl("teachers", "import", "demos.npz", *options)
    os.remove("demos.npz")


def make_lessons(registry):
    settings = {"strategy": "ahead:1", "sync": "adaptive:50", "n_step": 3, "capacity": 150, "min_episodes": 1}
    for name, replay in zip(reading.LESSONS, ("local", "hosted"), strict=True):
        env = pictures()
        with registry.lesson("pictures", env, name=name, replay=replay, **settings) as lesson:
            for round_ in range(7):
                play(env, lesson, 33, first_episode=3 * round_)
                keys = lesson.sample(16).key
                if replay == "local":
                    lesson.update_priorities(keys, 1 + np.abs(keys) % 7)
            save_state(name, lesson.state_dict())
            play(env, lesson, 40, first_episode=40)  # which a resume cuts off


def stop(row):
    if row["step"] == STOPPED_AT:
        os.kill(os.getpid(), signal.SIGTERM)


def crash(row):
    if row["step"] == STOPPED_AT + 120:
        raise Crash


def make_runs(registry):
    for name, settings in FINISHED_RUNS.items():
        train(resolve(settings), registry, Path("runs", name))
    for name, settings in STOPPED_RUNS.items():
        with suppress(StoppedError, Crash):
            train(resolve(settings), registry, Path("runs", name), on_progress=crash if name == "crashed" else stop)


def make_study(registry, address):
    """Of its five cells three are finished, one is stopped halfway and one has not begun."""
    Path("study.toml").write_text(STUDY)
    for index in (0, 1, 3):
        zpdrl("study", "study.toml", "--out=study", "--cell", index, "--registry", address)
    folder = StudyFolder(Path("study"))
    cell = folder.read_plan().cells[2]
    with suppress(StoppedError):
        train(cell.settings, registry, folder.run(cell), on_progress=stop)


def expected(folder):
    """Each from a fresh copy, as the tests have them."""

    @contextmanager
    def copy():
        with tempfile.TemporaryDirectory() as scratch:
            root = shutil.copytree(folder, Path(scratch, "copy"))
            with serving(root / "registry") as (registry, address):
                yield root, registry, address

    with copy() as (root, registry, _):
        found = {"store": reading.store(registry), "recorder": reading.resume_recorder(registry, root)}
        found["lessons"] = {name: reading.resume_lesson(registry, root, name) for name in reading.LESSONS}
    with copy() as (root, registry, address):
        recorded = ("student", "crashed")
        found["rows_before_the_stop"] = {name: reading.rows_of(registry, name, STOPPED_AT) for name in recorded}
        found["runs"] = {name: reading.resume_run(address, root / "runs" / name) for name in STOPPED_RUNS}
    return found


def without_locks_or_owner(member):
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return None if member.name.endswith((".lock", "lock.mdb")) else member


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        with serving("registry") as (registry, address):
            make_recordings(registry, address)
            make_lessons(registry)
            make_runs(registry)
            os.mkdir("backups")
            registry.backup("backups")
        with serving("study-registry") as (registry, address):
            make_study(registry, address)
        with tarfile.open(HERE / "format-1.tar.xz", "w:xz") as archive:
            for name in sorted(os.listdir()):
                archive.add(name, filter=without_locks_or_owner)
        # Each innermost list or mapping on one line.
        text = json.dumps(expected(scratch), indent=1)
        text = re.sub(r"[\[{]\n[^\n]*[^\[{\n](\n[^\n]*[^\[{\n])*?\n *[\]}]", lambda it: " ".join(it[0].split()), text)
        (HERE / "expected.json").write_text(text + "\n")
