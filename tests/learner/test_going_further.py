"""Extending a run, and starting one from another's weights."""

import os
import signal

import pytest
import torch

from tests.learner.toys import LENGTH, echo
from zpdrl.errors import FailedPreconditionError
from zpdrl.learner import load_policy
from zpdrl.learner.algorithms.q_learning import QLearning
from zpdrl.learner.hooks.checkpoints import Checkpoints
from zpdrl.learner.runs import read_run, read_settings
from zpdrl.learner.signals import StoppedError

SIZED = {key: value for key, value in echo().items() if key not in ("warmup", "log_every")}


def test_a_finished_run_goes_further_with_its_replay_and_its_schedules(run, registry, monkeypatch):
    settings = SIZED | {"record": "echo", "epsilon": "0:1,100%:0.5"}
    first = run(settings)
    batches, update = [], QLearning.update
    monkeypatch.setattr(QLearning, "update", lambda own, batch, step: batches.append(batch) or update(own, batch, step))
    longer = run(settings | {"steps": 1200}, resume=True)

    assert longer.progress[: len(first.progress)] == first.progress
    assert {row["epsilon"] for row in longer.progress[len(first.progress) :]} == {0.5}
    assert (longer.end["step"], longer.end["updates"]) == (1200, (1200 - 150) // 4)
    assert (batches[0].key < 600).mean() > 0.9
    assert [row["step"] for row in longer.evaluations] == [300, 600, 900, 1200]
    assert [row["step"] for row in longer.syncs] == [*range(100, 1201, 100)]
    assert longer.ladder == first.ladder and registry.teacher("echo").steps == 600
    assert load_policy(longer.folder, "last").step == 1200
    assert run(settings | {"steps": 1200}, resume=True) == longer


@pytest.mark.parametrize("replay", ["local", "hosted"])
@pytest.mark.parametrize("pruned", [False, True])
def test_a_finished_run_leaves_no_replay_in_the_registry_and_still_goes_further(
    run, registry, monkeypatch, replay, pruned
):
    settings = SIZED | {"replay": replay, "steps": 200}
    run(settings)
    assert [(each.finished, each.stored_bytes) for each in registry.lessons()] == [(True, 0)]
    if pruned:
        assert len(registry.prune_lessons()) == 1
    batches, update = [], QLearning.update
    monkeypatch.setattr(QLearning, "update", lambda own, batch, step: batches.append(batch) or update(own, batch, step))
    longer = run(settings | {"steps": 400}, resume=True)
    assert (batches[0].key < 200).mean() > 0.8
    assert [row["step"] for row in longer.syncs] == [100, 200, 300, 400]
    assert [(each.finished, each.stored_bytes) for each in registry.lessons()] == [(True, 0)] * (2 - pruned)


@pytest.mark.parametrize("keep_replay", [False, True])
def test_a_run_that_died_after_its_last_checkpoint_finishes_its_lesson_when_resumed(
    run, registry, monkeypatch, keep_replay
):
    settings = echo(replay="hosted", steps=40, keep_replay=keep_replay)
    with monkeypatch.context() as dying, pytest.raises(ZeroDivisionError):
        dying.setattr(Checkpoints, "finish", lambda _: 1 / 0)
        run(settings)
    assert registry.lessons()[0].stored_bytes > 0
    assert run(settings, resume=True).end["step"] == 40
    assert [(each.finished, each.stored_bytes) for each in registry.lessons()] == [(True, 0)]


def test_an_extension_can_be_stopped_resumed_and_extended_again_without_its_teacher(run, registry):
    run(SIZED | {"record": "echo", "steps": 200})
    registry.delete("echo")
    longer = SIZED | {"record": "echo", "steps": 400}
    with pytest.raises(StoppedError, match="step 300"):
        run(longer, resume=True, on_progress=lambda row: row["step"] == 300 and os.kill(os.getpid(), signal.SIGTERM))
    assert run(longer, resume=True).end["step"] == 400
    result = run(longer | {"steps": 600}, resume=True)
    assert (result.end["step"], result.settings.schedule_steps, result.settings.warmup) == (600, 200, 50)


def test_a_stopped_run_that_is_given_more_steps_records_them_too(run, registry):
    with pytest.raises(StoppedError):
        run(echo(record="echo"), on_progress=lambda _: os.kill(os.getpid(), signal.SIGTERM))
    run(echo(record="echo", steps=800), resume=True)
    assert registry.teacher("echo").steps == 800


@pytest.mark.parametrize(
    ("first", "then", "message"),
    [
        ({"keep_replay": False}, {"steps": 80}, "has not kept its replay.*--from"),
        ({}, {"steps": 20}, "steps was 40 and is now 20"),
        ({}, {"steps": 80, "gamma": 0.25}, "other settings: gamma was 0.5 and is now 0.25. Choose"),
    ],
)
def test_a_refused_extension_leaves_the_run_as_it_was(run, first, then, message):
    finished = run(echo(steps=40, **first))
    with pytest.raises(FailedPreconditionError, match=message):
        run(echo(**then), resume=True)
    assert read_run(finished.folder) == finished


def test_a_new_run_starts_from_anothers_weights_and_network(run):
    source = run(echo(agent="rainbow", noisy=False, layer_norm=True, hidden=24), "source").folder
    only_the_task = {"env": echo()["env"], "start_from": str(source), "steps": 400, "warmup": 400, "eval_every": 0}
    result = run(only_the_task)
    assert (result.settings.agent, result.settings.hidden, result.settings.epsilon) == ("rainbow", 24, "0.05")
    assert result.end["score"] > LENGTH - 0.5  # its warm-up is by the policy, and not at random
    ours, theirs = (load_policy(folder).network.state_dict() for folder in (result.folder, source))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
    assert read_settings(result.folder).start_from == str(source)


@pytest.mark.parametrize(
    ("changes", "message"), [({"hidden": 7}, "don't fit"), ({"env": "CartPole-v1"}, "observations are Discrete")]
)
def test_weights_that_do_not_fit_are_refused_and_leave_nothing(run, tmp_path, changes, message):
    source = run(echo(steps=8), "source").folder
    with pytest.raises(FailedPreconditionError, match=message):
        run(echo(start_from=str(source)) | changes)
    assert not (tmp_path / "run").exists()
