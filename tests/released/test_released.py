"""What users stored with release 0.1.0 opens and resumes whole. make_fixtures.py says what that is."""

import csv
import json
import pkgutil

import gymnasium as gym
import numpy as np
import pytest
from safetensors.numpy import load_file

from tests.released import reading
from tests.released.reading import STOPPED_AT, STOPPED_RUNS, metrics, train_arguments, zpdrl
from zpdrl.client import connect
from zpdrl.errors import FailedPreconditionError
from zpdrl.learner import load_policy
from zpdrl.registry.api import progress
from zpdrl.study.folder import StudyFolder


def assert_whole(registry, expected):
    assert reading.store(registry) == expected["store"]
    assert registry.teacher("pictures").settings["note"] == "é"
    assert [finding for finding in registry.verify() if finding.problem] == []


def test_a_store_reads_as_the_release_read_it(registry, expected):
    assert_whole(registry, expected)


def test_a_backup_restores_the_same_store(released, expected):
    (backup,) = (released / "backups").iterdir()
    zpdrl("store", "restore", backup, "--registry", released / "restored")
    with connect(released / "restored") as restored:
        assert_whole(restored, expected)


def test_a_recorder_resumes_into_the_same_teacher(registry, released, expected):
    assert reading.resume_recorder(registry, released) == expected["recorder"]


@pytest.mark.parametrize("name", reading.LESSONS)
def test_a_lesson_resumes_with_the_same_batches_and_decisions(registry, released, expected, name):
    assert reading.resume_lesson(registry, released, name) == expected["lessons"][name]


def online_weights(run):
    tensors = load_file(run / "checkpoint.safetensors")
    return {name: tensor for name, tensor in tensors.items() if name.startswith("online/") and name != "online/support"}


@pytest.mark.parametrize("command", ["its first command", "its folder alone"])
@pytest.mark.parametrize("name", STOPPED_RUNS)
def test_a_stopped_run_keeps_all_it_had_and_ends_as_in_the_release(
    registry, address, released, expected, name, command
):
    run, settings = released / "runs" / name, STOPPED_RUNS[name]
    weights = online_weights(run)
    episodes = [row for row in metrics(run) if row["kind"] == "episode" and row["step"] <= STOPPED_AT]

    arguments = train_arguments(settings) if command == "its first command" else []
    ending, old_rows = reading.resume_run(address, run, *arguments)

    released_ending, released_rows = expected["runs"][name]
    assert ending == released_ending
    sampled_by_both = old_rows.keys() & released_rows.keys()
    assert len(sampled_by_both) > 50
    assert [key for key in sampled_by_both if old_rows[key] != released_rows[key]] == []
    assert [row for row in metrics(run) if row["kind"] == "episode"][: len(episodes)] == episodes
    for key, after in online_weights(run).items():
        np.testing.assert_allclose(after, weights.pop(key), atol=0.01)
    assert not weights
    assert len(registry.lessons()) == len(expected["store"]["lessons"])
    if recorded := settings.get("record"):
        assert (registry.teacher(recorded).finished, registry.teacher(recorded).steps) == (True, 400)
        assert reading.rows_of(registry, recorded, STOPPED_AT) == expected["rows_before_the_stop"][recorded]


def test_a_stopped_run_is_found_by_its_first_command_alone(address, released, monkeypatch):
    monkeypatch.chdir(released)
    run = (released / "runs/rainbow").rename(released / "runs/cartpole-v1-rainbow-seed0")
    zpdrl("train", *train_arguments(STOPPED_RUNS["rainbow"]), "--resume", "--registry", address)
    assert (metrics(run)[-1]["kind"], metrics(run)[-1]["step"]) == ("end", 400)


def test_a_lesson_keeps_the_papers_fading_and_cannot_be_given_another(registry, released):
    assert {each.imitation for each in registry.lessons() if each.teacher} == {1}
    state = reading.read_state(released, "hosted")
    with pytest.raises(FailedPreconditionError, match="fading was paper"):
        registry.lesson("pictures", reading.pictures(), resume=state, fading="evidence")
    with registry.lesson("pictures", reading.pictures(), resume=state) as lesson:
        final = lesson.state_dict(final=True)
    with registry.lesson("pictures", reading.pictures(), resume=final) as successor:
        settings = registry.lesson_summary(successor.id).settings
    assert (settings["fading"], settings["zone_steps"]) == ("paper", 0)


def test_a_lesson_that_stopped_before_its_first_step_pretrains_as_its_learner_says(registry, monkeypatch):
    def as_released(*arguments):
        settings = with_defaults(*arguments)
        for name in ("pretrain", "fading", "zone_steps"):
            settings.ClearField(name)
        return settings

    with_defaults = progress.with_defaults
    monkeypatch.setattr(progress, "with_defaults", as_released)
    with registry.lesson("pictures", reading.pictures()) as lesson:
        state = lesson.state_dict()
    with registry.lesson("pictures", reading.pictures(), resume=state, pretrain=10) as resumed:
        assert len(list(resumed.pretraining(2, skip=4))) == 6


@pytest.mark.parametrize(
    ("teacher", "env"), [("cartpole", "CartPole-v1"), ("imported", "CartPole-v1"), ("blackjack", "Blackjack-v1")]
)
def test_a_teacher_teaches_a_new_run(address, released, teacher, env):
    settings = {"env": env, "teacher": teacher, "steps": 40, "hidden": 8}
    zpdrl("train", *train_arguments(settings), "--out", released / "new", "--registry", address)
    rows = metrics(released / "new")
    assert next(row["share"] for row in rows if row["kind"] == "progress") == 0.5
    assert (rows[-1]["kind"], rows[-1]["step"]) == ("end", 40)


@pytest.mark.parametrize("source", ["cartpole", "blackjack", "runs/finished", "runs/rainbow"])
def test_the_weights_of_a_teacher_or_a_run_play(address, released, monkeypatch, capsys, source):
    monkeypatch.chdir(released)
    zpdrl("eval", source, "--episodes=3", "--json", "--registry", address)
    assert len(json.loads(capsys.readouterr().out)["scores"]) == 3


def test_resuming_a_finished_run_changes_nothing(address, released):
    run = released / "runs/finished"
    before = metrics(run), (run / "checkpoint.safetensors").read_bytes()
    zpdrl("train", *train_arguments(reading.FINISHED_RUNS["finished"]), "--resume", "--out", run, "--registry", address)
    assert (metrics(run), (run / "checkpoint.safetensors").read_bytes()) == before


def test_a_part_finished_study_is_reported(released):
    zpdrl("report", released / "study")
    tables = [path.read_text().splitlines() for path in (released / "study/report").rglob("*.csv")]
    assert {"taught", "alone"} <= {cell for table in tables for row in csv.reader(table) for cell in row}


def test_a_part_finished_study_keeps_its_cells_and_goes_on(released, monkeypatch, capsys):
    monkeypatch.chdir(released)
    folder = StudyFolder(released / "study")
    before = {cell.name: metrics(folder.run(cell)) for cell in folder.read_plan().cells[:4]}
    zpdrl("study", "study.toml", "--out=study", "--registry=study-registry", "--cell=2")
    zpdrl("study", "study.toml", "--out=study", "--registry=study-registry")
    assert "1 of 5 cells to run" in capsys.readouterr().out.split("cells to run", 1)[1]
    cells = folder.read_plan().cells
    assert [folder.outcome(cell).state for cell in cells] == ["finished"] * 5
    assert [metrics(folder.run(cell)) == before[cell.name] for cell in cells[:4]] == [True, True, False, True]
    assert {cell.settings.recipe for cell in cells} == {"0.1.0"}


@pytest.mark.parametrize("name", [*STOPPED_RUNS, *reading.FINISHED_RUNS])
def test_a_run_loads_as_a_policy_with_its_last_weights(released, name):
    policy = load_policy(run := released / "runs" / name)
    for key, weights in online_weights(run).items():
        np.testing.assert_array_equal(policy.network.state_dict()[key.removeprefix("online/")], weights)
    env = gym.make(policy.settings.env)
    assert policy.act(env.reset(seed=0)[0]) in env.action_space


def test_a_stopped_run_can_be_extended_and_a_finished_one_starts_another(address, released):
    zpdrl("train", "--resume", "--out", released / "runs/dqn", "--steps=600", "--registry", address)
    assert load_policy(released / "runs/dqn").step == 600
    finished = released / "runs/finished"
    with pytest.raises(AssertionError, match="--from"):
        zpdrl("train", "--resume", "--out", finished, "--steps=100000", "--registry", address)
    start = [load_policy(finished).settings.env, "--from", finished, "--steps=8", "--warmup=8"]
    zpdrl("train", *start, "--out", released / "next", "--registry", address)
    np.testing.assert_equal(online_weights(released / "next"), online_weights(finished))


@pytest.mark.parametrize(
    "path",
    [
        *("client:connect", "client:record", "errors:ZpdrlError", "teaching:select", "adapters.margin:large_margin"),
        *("adapters.data:import_teacher", "adapters.data:export_teacher", "adapters.torchrl:LessonBuffer"),
        *("adapters.torchrl:LessonUpdate", "adapters.sb3:RecordTeacher", "adapters.sb3:TaughtDQN"),
        *("learner.settings:resolve", "learner.settings:Settings", "learner.training:train", "learner.runs:read_run"),
        *("learner.runs:teacher_level", "learner.runs:first_to_reach", "learner.runs:moving_average"),
        *("learner.signals:StoppedError", "learner.attempts:ReplacedError"),
    ],
)
def test_an_import_of_the_releases_manual_works(path):
    assert callable(pkgutil.resolve_name(f"zpdrl.{path}"))
