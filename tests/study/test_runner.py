import shutil
from dataclasses import replace

import gymnasium as gym
import pytest

from tests.counting import Player
from tests.learner.toys import as_first_released
from tests.study.studying import GRID, plan_of, write_study
from zpdrl.errors import AlreadyExistsError, FailedPreconditionError, InvalidArgumentError, NotFoundError
from zpdrl.learner.runs import read_run
from zpdrl.learner.training import train
from zpdrl.study.folder import StudyFolder
from zpdrl.study.report.curves import learning_curves
from zpdrl.study.report.results import read_results
from zpdrl.study.runner import run_study
from zpdrl.study.teachers import is_trained

ONE_ARM = GRID.replace("[1, 2]", "[1]") + "[arms.a]"


@pytest.fixture
def folder(tmp_path):
    return StudyFolder(tmp_path / "out")


@pytest.fixture
def run(folder, address):
    """Runs a plan, and gives the state of each cell that this took up."""

    def run(plan, folder=folder, only=None):
        ended = {}
        run_study(plan, folder, address, 2, only, on_end=lambda cell, end, left: ended.update({cell.index: end.state}))
        return ended

    return run


def test_a_teacher_is_reused_only_if_its_settings_match(tmp_path, run, registry):
    plan = plan_of(write_study(tmp_path, ONE_ARM))
    assert run(plan) == {0: "finished", 1: "finished"}
    assert run(plan) == {}

    other = StudyFolder(tmp_path / "other")
    assert run(plan, other) == {1: "finished"}
    assert "Reused" in other.outcome(plan.cells[0]).message
    assert len(registry.teachers()) == 1

    changed = plan_of(write_study(tmp_path, ONE_ARM.replace("[teacher]", "[teacher]\ngamma = 0.5")))
    assert run(changed) == {0: "finished", 1: "finished"}
    assert len(registry.teachers()) == 2


def test_a_teacher_that_only_has_the_name_is_not_reused(tmp_path, run, registry, folder):
    plan = plan_of(write_study(tmp_path, ONE_ARM))
    train(replace(plan.cells[0].settings, gamma=0.5), registry, tmp_path / "impostor")
    assert run(plan) == {0: "failed", 1: "failed"}
    assert "zpdrl teachers delete" in folder.outcome(plan.cells[0]).message


@pytest.mark.parametrize(("layer_norm", "reused"), [(False, True), (True, False)])
def test_a_teacher_from_the_first_release_lacks_only_the_later_settings(tmp_path, registry, layer_norm, reused):
    cell, env = plan_of(write_study(tmp_path, ONE_ARM), recipe="0.1.0").cells[0], gym.make("CartPole-v1")
    with registry.recorder(cell.name, env, settings={"learner": as_first_released(cell.settings)}) as recorder:
        Player(env).play(recorder, cell.settings.steps)
    assert is_trained(replace(cell, settings=replace(cell.settings, layer_norm=layer_norm)), registry) == reused


def test_a_deleted_teacher_is_trained_again_only_if_a_student_needs_it(tmp_path, run, registry, folder):
    plan = plan_of(write_study(tmp_path, ONE_ARM))
    run(plan)
    registry.delete(plan.cells[0].name)
    assert run(plan) == {}
    shutil.rmtree(folder.of(plan.cells[1]))
    assert run(plan) == {0: "finished", 1: "finished"}


def test_the_control_syncs_at_the_measured_rate(tmp_path, run, folder):
    text = """
    environments = ["Taxi-v4", "CartPole-v1"]
    seeds = [1, 2]
    settings = { steps = 400, hidden = 8, update_every = 8, max_episode_steps = 20 }
    arms.adaptive.sync = "adaptive-paper:20"
    arms.control.same_rate_as = "adaptive"
    """
    plan = plan_of(write_study(tmp_path, text))
    run(plan)
    runs = [read_run(folder.run(cell)) for cell in plan.cells]
    syncs = len(runs[0].syncs) + len(runs[1].syncs)
    assert 8 < syncs < 32  # of 40 checks
    assert [control.settings.sync for control in runs[4:6]] == [f"fixed:{round(800 / syncs)}"] * 2
    # CartPole's reward is constant, so the paper's rule never syncs, and neither may its control.
    assert [len(run.syncs) for run in runs[2:4] + runs[6:8]] == [0, 0, 0, 0]


def test_a_failure_takes_down_only_the_cells_that_need_it_and_is_tried_again(tmp_path, run, folder):
    broken = tmp_path / "broken"
    (tmp_path / "mine.py").write_text(
        f"import os\ndef choose(scores, student):\n    return 1 // (not os.path.exists({str(broken)!r}))\n"
    )
    text = ONE_ARM + '\n[arms.mine]\nstrategy = "mine.py:choose"\n[arms.control]\nsame_rate_as = "mine"'
    plan = plan_of(write_study(tmp_path, text))
    broken.touch()
    assert run(plan) == {0: "finished", 1: "finished", 2: "failed", 3: "failed"}
    outcomes = folder.outcomes(plan)
    assert "ZeroDivisionError" in outcomes[2].message
    assert "mine.py" in folder.log(plan.cells[2]).read_text()
    assert outcomes[3].message == "It needs cell 2 (CartPole-v1, mine, seed 1), which failed."

    broken.unlink()
    assert run(plan) == {2: "finished", 3: "finished"}


def test_a_killed_worker_is_a_failed_cell(tmp_path, run, folder):
    (tmp_path / "mine.py").write_text("import os\ndef choose(scores, student):\n    os.kill(os.getpid(), 9)\n")
    plan = plan_of(write_study(tmp_path, ONE_ARM + '\nstrategy = "mine.py:choose"'))
    assert run(plan) == {0: "finished", 1: "failed"}
    assert "killed by signal 9" in folder.outcome(plan.cells[1]).message


def test_one_cell_runs_alone_and_never_waits(tmp_path, run):
    plan = plan_of(write_study(tmp_path, GRID + "[arms.a]"))
    with pytest.raises(FailedPreconditionError, match=r"Cell 2 needs cell 0 \(CartPole-v1, teacher\)"):
        run(plan, only=2)
    with pytest.raises(InvalidArgumentError, match="The cells are 0 to 2"):
        run(plan, only=3)
    assert run(plan, only=0) == {0: "finished"}
    # A student finds its teacher in the registry, even from a machine with another disk.
    assert run(plan, StudyFolder(tmp_path / "elsewhere"), only=2) == {2: "finished"}
    assert run(plan, only=2) == {2: "finished"}
    assert run(plan) == {1: "finished"}


def test_a_misspelt_teacher_is_refused_before_anything_runs(tmp_path, run, folder):
    with pytest.raises(NotFoundError, match="nobody"):
        run(plan_of(write_study(tmp_path, ONE_ARM + '\nteacher = "nobody"')))
    assert not folder.path.exists()


def test_a_folder_of_other_files_is_refused(tmp_path, run):
    with pytest.raises(AlreadyExistsError, match="holds no study"):
        run(plan_of(write_study(tmp_path, ONE_ARM)), StudyFolder(tmp_path))


def test_scores_of_learning_rewards_are_never_compared_with_the_games(tmp_path, run, registry, folder):
    env = gym.make("CartPole-v1")
    with registry.recorder("lost", env, snapshot_every=50, preprocessing={"score": "learning"}) as recorder:
        Player(env).play(recorder, 200)
    text = 'environments = ["CartPole-v1"]\nseeds = [1]\nsettings = { steps = 200, hidden = 8 }\n'
    file = write_study(tmp_path, text + 'arms = { taught.teacher = "lost", alone = {} }')
    with pytest.raises(FailedPreconditionError, match=r"'lost' has lost the game's score.*eval_every"):
        run(plan_of(file))

    assert run(plan_of(file, settings={"eval_every": 100, "eval_episodes": 1})) == {0: "finished", 1: "finished"}
    results = read_results(folder.path)
    assert [(teacher.name, teacher.level) for teacher in results.teachers] == [("lost", None)]
    figures = learning_curves(results, ["taught", "alone"], ["CartPole-v1"])
    assert {row["measure"] for figure in figures for row in figure.rows} == {"evaluation"}
