"""A cell counts only for the teacher, the strategy and the rules that it had."""

import shutil
import tarfile
from pathlib import Path

import gymnasium as gym
import pytest

from tests.counting import Player
from tests.study.studying import GRID, plan_of, write_study, zpdrl
from zpdrl import teaching
from zpdrl.client import connect
from zpdrl.errors import NotFoundError
from zpdrl.learner.runs import METRICS, read_run
from zpdrl.study.folder import StudyFolder
from zpdrl.study.report.results import read_results
from zpdrl.study.runner import run_study

OWN = GRID.replace("400", "200") + "pretrain = 4\n[arms]\ntaught = {}\nalone.taught = false"
NAMED = OWN.replace("[teacher]\nsteps = 200\nhidden = 8", "").replace("taught = {}", 'taught.teacher = "coach"')


@pytest.fixture
def folder(tmp_path):
    return StudyFolder(tmp_path / "study")


@pytest.fixture
def run(tmp_path, folder, address):
    """Runs a study, and says which arms and seeds that trained. It checks that no finished run is touched."""

    def run(text, seeds=(1,), registry=address, recipe="tuned"):
        finished = [path for path in folder.cells.glob(f"*/run/{METRICS}") if read_run(path.parent).end]
        before, ended = [path.read_bytes() for path in finished], []
        plan = plan_of(write_study(tmp_path, text), seeds=seeds, recipe=recipe)
        assert run_study(plan, folder, str(registry), 2, on_end=lambda cell, *_: ended.append(cell)) == []
        assert [path.read_bytes() for path in finished] == before
        assert len(read_results(folder.path).runs) == sum(cell.arm is not None for cell in plan.cells)
        return {f"{cell.arm} {cell.settings.seed}" if cell.arm else "teacher" for cell in ended}

    return run


def record_coach(registry, name="coach"):
    """Always with the same steps and scores, so that only the id tells two apart."""
    env = gym.make("CartPole-v1")
    with registry.recorder(name, env, snapshot_every=50) as recorder:
        Player(env).play(recorder, 200)
    return recorder.id


def teachers_reported(folder):
    return {read_run(folder.run(cell)).settings.teacher for cell in folder.read_plan().cells if cell.arm == "taught"}


def test_a_named_teachers_namesake_gets_students_of_its_own(run, registry, folder):
    first = record_coach(registry)
    run(NAMED)
    registry.rename("coach", "retired")
    second = record_coach(registry)
    assert run(NAMED, [1, 2]) == {"taught 1", "taught 2", "alone 2"}
    assert teachers_reported(folder) == {second}

    assert run(NAMED.replace("coach", "retired")) == set()
    assert teachers_reported(folder) == {first}


def test_a_named_teacher_is_followed_through_a_rename_and_missed_only_when_needed(run, registry, folder):
    coach = record_coach(registry)
    run(NAMED)
    registry.rename("coach", "mentor")
    assert run(NAMED, [1, 2]) == {"taught 2", "alone 2"}
    assert teachers_reported(folder) == {coach}

    registry.delete(coach)
    assert run(NAMED, [1, 2]) == set()
    with pytest.raises(NotFoundError, match="coach"):
        run(NAMED, [1, 2, 3])


def test_a_teacher_that_is_trained_again_has_none_of_the_deleted_ones_students(run, registry, folder):
    run(OWN)
    registry.rename(registry.teachers()[0].name, "renamed")
    assert run(OWN, [2]) == {"taught 2", "alone 2"}

    registry.delete("renamed")
    assert run(OWN, [1, 2]) == set()
    assert run(OWN, [1, 3]) == {"teacher", "taught 1", "taught 3", "alone 3"}
    assert teachers_reported(folder) == {registry.teachers()[0].id}


def test_each_registry_has_its_own_cells_in_one_folder(run, registry, folder, tmp_path):
    run(OWN)
    write_study(tmp_path, OWN)
    other = zpdrl("study", "study.toml", "--out", folder.path, "--registry", "other", cwd=tmp_path)
    assert "4 of 5 cells to run" in other.stdout
    assert "2 of them had finished with another teacher" in other.stdout

    assert run(OWN, [1, 2]) == {"taught 2"}
    assert teachers_reported(folder) == {registry.teachers()[0].id}
    assert run(OWN, [1, 2], tmp_path / "other") == set()
    with connect(tmp_path / "other") as second:
        assert teachers_reported(folder) == {second.teachers()[0].id}


def test_editing_a_strategys_module_runs_its_cells_again(run, registry, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    record_coach(registry)
    text, module = NAMED + '\ntaught.strategy = "edited_rule:choose"', tmp_path / "edited_rule.py"
    for answer, trained in (("0", {"taught 1", "alone 1"}), ("0 + 1", {"taught 1"}), ("0", set())):
        module.write_text(f"def choose(scores, student): return {answer}")
        assert run(text) == trained


def test_a_strategy_that_is_edited_while_the_study_runs_teaches_no_cell(registry, address, folder, tmp_path):
    record_coach(registry)
    (tmp_path / "mine.py").write_text("def choose(scores, student): return 0")
    plan = plan_of(write_study(tmp_path, NAMED + '\ntaught.strategy = "mine.py:choose"'), seeds=[1])
    (tmp_path / "mine.py").write_text("def choose(scores, student): return 1")
    (failed,) = run_study(plan, folder, address, 1, only=0)
    assert "has changed since the study began" in folder.outcome(failed).message


def test_no_cell_survives_a_change_of_the_rules(run, monkeypatch):
    everything = run(OWN)
    monkeypatch.setattr(teaching, "RULES_VERSION", teaching.RULES_VERSION + 1)
    assert run(OWN) == everything == {"teacher", "taught 1", "alone 1"}


@pytest.fixture
def released(tmp_path, monkeypatch):
    """A study of release 0.1.0, under its rules. Seed 1 has finished, and the taught seed 2 was stopped halfway."""
    monkeypatch.setattr(teaching, "RULES_VERSION", 1)
    with tarfile.open(Path(__file__).parents[1] / "released" / "format-1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return (tmp_path / "study.toml").read_text(), (1, 2), tmp_path / "study-registry", "0.1.0"


@pytest.mark.parametrize("renamed", [False, True])
def test_a_released_study_goes_on_where_it_stopped(released, run, folder, renamed):
    cells = folder.read_plan().cells
    begun = read_run(folder.run(cells[2])).progress
    if renamed:
        with connect(released[2]) as registry:
            registry.rename(cells[0].name, "renamed")
    assert run(*released) == {"taught 2", "alone 2"}
    assert [cell.name for cell in folder.read_plan().cells] == [cell.name for cell in cells]
    assert begun and read_run(folder.run(cells[2])).progress[: len(begun)] == begun
    assert run(*released) == set()


def test_a_released_studys_finished_cells_need_no_teacher(released, run):
    shutil.rmtree(released[2])
    assert run(released[0], [1], *released[2:]) == set()


def test_a_released_cell_is_not_taken_for_a_namesakes_student(released, run, folder):
    metrics = folder.run(folder.read_plan().cells[1]) / METRICS
    metrics.write_text(metrics.read_text().replace('"score": ', '"score": 1', 1))  # its teacher's first snapshot
    assert run(*released) == {"taught 1", "taught 2", "alone 2"}
