"""Named cases, teachers that are played, arms that start from a teacher's weights, and studies run in parts."""

from statistics import fmean

import gymnasium as gym
import numpy as np
import pytest

from tests.counting import Player
from tests.study.studying import columns, plan_of, read_csv, write_study, zpdrl
from zpdrl.errors import InvalidArgumentError
from zpdrl.learner import load_policy
from zpdrl.study.folder import StudyFolder
from zpdrl.study.report.results import read_results
from zpdrl.study.runner import run_study
from zpdrl.study.teachers import CELL_NOTE

STUDY = """
seeds = [1]
teacher = { steps = 400, hidden = 4, update_every = 8 }
settings = { steps = 200, hidden = 8, update_every = 8, pretrain = 4, eval_every = 100, eval_episodes = 1 }
cases.trained.env = "CartPole-v1"
cases.played = { env = "CartPole-v1", teacher = { policy = "noisy.py:act", episodes = 5 } }

[arms]
taught = {}
alone.taught = false
onward = { from_teacher = true, learning_rate = 1e-12 }
"""
NOISY = """
import random, numpy, torch
def act(obs):
    return int(random.random() + numpy.random.rand() + torch.rand(()) > 1.5)
"""


@pytest.fixture
def file(tmp_path):
    (tmp_path / "noisy.py").write_text(NOISY)
    return write_study(tmp_path, STUDY)


@pytest.fixture
def folder(tmp_path):
    return StudyFolder(tmp_path / "out")


@pytest.fixture
def run(file, folder, address):
    """Runs a part, and says which arms that took up."""

    def run(case, arm, **changes):
        ended, plan = [], plan_of(file, cases=[case], arms=[arm], **changes)
        assert run_study(plan, folder, address, 1, on_end=lambda cell, *_: ended.append(cell.arm or "teacher")) == []
        return ended

    return run


def test_cases_share_their_untaught_runs_and_a_played_teacher_has_no_weights(file):
    names = {(cell.case, cell.arm): cell.name for cell in plan_of(file).cells}
    assert names["trained", "alone"] == names["played", "alone"]
    assert names["trained", "taught"] != names["played", "taught"]
    assert [case for case, arm in names if arm == "onward"] == ["trained"]


def test_a_part_that_names_nothing_is_refused(file):
    with pytest.raises(InvalidArgumentError, match=r"no case 'playd'. Did you mean 'played'"):
        plan_of(file, cases=["playd"])
    with pytest.raises(InvalidArgumentError, match="no arm 'alon'"):
        plan_of(file, arms=["alon"])
    with pytest.raises(InvalidArgumentError, match="None of these arms runs in these cases"):
        plan_of(file, cases=["played"], arms=["onward"])


def test_a_played_teacher_repeats_and_is_played_again_only_when_its_file_changes(run, registry, tmp_path, folder):
    assert run("played", "taught") == ["teacher", "taught"]
    assert run("played", "taught", settings={"gamma": 0.5}) == ["taught"]
    (tmp_path / "noisy.py").write_text(NOISY + "# edited")
    assert run("played", "taught") == ["teacher", "taught"]
    first, second = ([episode.score for episode in registry.episodes(each.id)] for each in registry.teachers())
    assert first == second and len(first) == 5 and len(set(first)) > 1
    assert read_results(folder.path).teachers[0].level == pytest.approx(fmean(first))


def test_a_played_teacher_that_was_stopped_starts_afresh(run, file, registry):
    name, env = plan_of(file, cases=["played"]).cells[0].name, gym.make("CartPole-v1")
    recorder = registry.recorder(name, env, settings={CELL_NOTE: name})
    Player(env).play(recorder, 3)
    recorder.close()
    assert run("played", "taught") == ["teacher", "taught"]
    assert len(registry.episodes(name)) == 5


def test_an_arm_trains_on_from_the_best_snapshot_of_its_very_teacher(run, registry, folder):
    assert run("trained", "onward") == ["teacher", "onward"]
    (teacher,) = registry.teachers()
    best = max(teacher.snapshots, key=lambda snapshot: snapshot.score)
    policy = load_policy(folder.run(folder.read_plan().cells[1]), "last")
    assert policy.settings.teacher is None and best != teacher.snapshots[-1]
    for name, weights in registry.weights(teacher.id, best.index).items():
        np.testing.assert_allclose(policy.network.state_dict()[name], weights, atol=1e-7)

    registry.delete(teacher.id)
    assert run("trained", "onward") == []
    assert run("trained", "onward", seeds=[1, 2]) == ["teacher", "onward", "onward"]


def test_parts_add_up_in_one_report_beside_random_play(file, tmp_path, address):
    def part(*choice):
        result = zpdrl("study", file, *choice, "--registry", address, cwd=tmp_path)
        assert result.returncode == 0, result.stderr
        return result.stdout.split()[0], read_csv(tmp_path / "studies-out" / "study" / "report", "scores")

    count, rows = part("--case", "trained", "--arm", "alone")
    assert (count, columns(rows, "case", "arm")) == ("1", [("trained", "alone")])  # no teacher was trained
    count, rows = part("--case", "played")
    assert count == "2"
    assert columns(rows, "case", "arm", "runs") == [
        ("trained", "alone", "1"),
        ("played", "taught", "1"),
        ("played", "alone", "1"),
    ]
    (random,) = {float(row["random"]) for row in rows}
    assert random == pytest.approx(22.2, abs=4)  # CartPole's, within three standard errors
