import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from tests.learner.toys import LENGTH, as_first_released, echo
from zpdrl.client import Recorder
from zpdrl.errors import DataLossError, FailedPreconditionError
from zpdrl.learner.algorithms.q_learning import QLearning
from zpdrl.learner.environments.lanes import make_lanes
from zpdrl.learner.hooks import checkpoints
from zpdrl.learner.runs import CHECKPOINT, SETTINGS, read_run
from zpdrl.learner.runs.checkpoint import load_checkpoint
from zpdrl.learner.settings import resolve
from zpdrl.learner.signals import StoppedError
from zpdrl.learner.training import train

# A checkpoint at step 408 falls two steps into every lane's episode.
RUN = echo("dict", record="echo", n_step=1, steps=1008, snapshot_every=200, checkpoint_every=408)

KILLED_AT_800 = f"""
import os, pathlib, sys
from zpdrl.client import connect
from zpdrl.learner.settings import resolve
from zpdrl.learner.training import train
settings = resolve({RUN!r} | {{"replay": sys.argv[3]}})
kill = lambda row: row["step"] == 800 and os.kill(os.getpid(), 9)
train(settings, connect(sys.argv[1]), pathlib.Path(sys.argv[2]), on_progress=kill)
"""


class Crash(Exception):
    pass


def crash(*_arguments):
    raise Crash


def signal_at(step, number):
    return lambda row: row["step"] == step and os.kill(os.getpid(), number)


def recorded(registry):
    """The (episode, step) of every recorded observation, in order, for each lane."""
    lanes = {}
    for steps in registry.read("echo"):
        for lane, episode, step in zip(steps.lane, steps.obs["episode"][:, 0], steps.obs["step"], strict=True):
            lanes.setdefault(lane, []).append((episode, step))
    return list(lanes.values())


@pytest.mark.parametrize("replay", ["local", "hosted"])
def test_a_killed_run_keeps_its_replay_and_doubles_or_splices_nothing(registry, address, tmp_path, monkeypatch, replay):
    command = [sys.executable, "-c", KILLED_AT_800, address, tmp_path / "run", replay]
    assert subprocess.run(command, cwd=Path(__file__).parents[2]).returncode == -signal.SIGKILL
    assert read_run(tmp_path / "run").progress[-1]["step"] == 800

    batches, update = [], QLearning.update
    monkeypatch.setattr(QLearning, "update", lambda own, batch, step: batches.append(batch) or update(own, batch, step))
    run = train(resolve(RUN | {"replay": replay}), registry, tmp_path / "run", resume=True)

    lanes = recorded(registry)
    for lane in lanes:
        assert [step for _, step in lane] == [*range(LENGTH)] * 20 + [0, 1] + [*range(LENGTH)] * 30
        assert len(set(lane)) == len(lane)
    before_the_kill = {episode for lane in lanes for episode, _ in lane[:102]}
    assert len(before_the_kill & set(batches[0].obs["episode"][:, 0])) > 15
    for batch in batches:
        assert np.array_equal(batch.obs["episode"], batch.next_obs["episode"])
        assert np.array_equal(batch.obs["step"] + 1, batch.next_obs["step"])

    assert [row["score"] for row in run.episodes] == [episode.score for episode in registry.episodes("echo")]
    assert [row["step"] for row in run.progress] == [*range(100, 1001, 100), 1008]
    assert [row["step"] for row in run.syncs] == [*range(100, 1001, 100)]
    assert [row["step"] for row in run.evaluations] == [300, 600, 900]
    assert run.end["updates"] == (1008 - 100) // 4
    assert len(registry.lessons()) == 1


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_the_very_step_and_resuming_restores_all_of_it(registry, tmp_path, number):
    settings, handler = resolve(RUN | {"snapshots": "zpd"}), signal.getsignal(number)
    with pytest.raises(StoppedError, match="step 300"):  # an evaluation phase is due here too
        train(settings, registry, tmp_path / "run", on_progress=signal_at(300, number))
    assert signal.getsignal(number) is handler
    assert not registry.teacher("echo").finished
    position, saved = load_checkpoint(tmp_path / "run" / CHECKPOINT)
    assert (position.step, position.updates, saved["optimizer"]["steps"]) == (300, 50, 50)

    env = make_lanes(settings, 1)
    agent = QLearning(settings, env.single_observation_space, env.single_action_space)
    agent.load_state_dict(saved)
    torch.testing.assert_close(agent.state_dict(), {name: saved[name] for name in agent.state_dict()}, atol=0, rtol=0)

    run = train(settings, registry, tmp_path / "run", resume=True)
    assert [row["step"] for row in run.evaluations] == [300, 600, 900]
    assert len(run.ladder) == 23
    assert all(registry.weights("echo", index).keys() == saved["online"].keys() for index in range(23))


def test_pretraining_takes_teacher_rows_before_any_step_and_resumes_where_it_stopped(registry, tmp_path, monkeypatch):
    train(resolve(echo(record="echo")), registry, tmp_path / "teacher")
    settings = resolve(echo(teacher="echo", pretrain=60, warmup=0, n_step=1, steps=40, eval_every=4))
    batches, update = [], QLearning.update

    def spy(agent, batch, step):
        batches.append(batch)
        update(agent, batch, step)
        if len(batches) == 25:  # where the target network is first synced
            os.kill(os.getpid(), signal.SIGTERM)

    monkeypatch.setattr(QLearning, "update", spy)
    with pytest.raises(StoppedError, match="step 0"):
        train(settings, registry, tmp_path / "run")
    _, saved = load_checkpoint(tmp_path / "run" / CHECKPOINT)
    torch.testing.assert_close(saved["target"], saved["online"])
    synced_after = []
    monkeypatch.setattr(QLearning, "sync", lambda _: synced_after.append(len(batches)))
    run = train(settings, registry, tmp_path / "run", resume=True)
    assert synced_after == [50, 60]
    assert run.end["updates"] == len(batches) == 60 + 40 // 4
    assert [batch.is_teacher.all() for batch in batches] == [True] * 60 + [False] * 10
    assert (run.evaluations[0]["step"], run.evaluations[0]["score"]) == (4, LENGTH)


@pytest.mark.parametrize("moment", ["before the first checkpoint", "early", "before finishing", "after finishing"])
def test_a_crash_at_either_end_of_a_run_can_be_resumed(registry, tmp_path, monkeypatch, moment):
    settings, finish = resolve(RUN | {"steps": 200}), Recorder.finish
    with monkeypatch.context() as patch, pytest.raises(Crash):
        if moment == "before the first checkpoint":
            patch.setattr(checkpoints, "save_checkpoint", crash)
        elif moment == "before finishing":
            patch.setattr(Recorder, "finish", crash)
        elif moment == "after finishing":
            patch.setattr(Recorder, "finish", lambda recorder: crash(finish(recorder)))
        train(settings, registry, tmp_path / "run", on_progress=crash if moment == "early" else lambda row: None)
    run = train(settings, registry, tmp_path / "run", resume=True)
    assert (run.end["step"], len(run.episodes), len(run.ladder), len(run.syncs)) == (200, 40, 1, 2)
    assert (registry.teacher("echo").steps, registry.teacher("echo").finished) == (200, True)


def test_a_damaged_or_newer_checkpoint_is_refused(tmp_path):
    save_file({"online/x": torch.zeros(100)}, tmp_path / "newer", {"format": "2"})
    with pytest.raises(FailedPreconditionError, match="has format 2"):
        load_checkpoint(tmp_path / "newer")
    (tmp_path / "cut").write_bytes((tmp_path / "newer").read_bytes()[:-10])
    with pytest.raises(DataLossError, match="damaged"):
        load_checkpoint(tmp_path / "cut")


def test_a_presets_run_from_the_first_release_resumes(registry, tmp_path):
    settings = resolve({"env": "CartPole-v1", "preset": "dopamine-dqn", "steps": 200, "hidden": 8, "eval_steps": 100})
    with pytest.raises(StoppedError):
        train(settings, registry, tmp_path, on_progress=signal_at(100, signal.SIGTERM))
    (tmp_path / SETTINGS).write_text(as_first_released(settings))
    assert train(settings, registry, tmp_path, resume=True).end["step"] == 200
