from collections import Counter
from pathlib import Path

import gymnasium as gym
import pytest

from tests.study.studying import GRID, plan_of, read_csv, write_study, zpdrl
from zpdrl.adapters.making import make_environment
from zpdrl.adapters.policies import record_policy
from zpdrl.adapters.user_code import load_callable
from zpdrl.learner.runs import read_run
from zpdrl.study.definition import SHIPPED
from zpdrl.study.folder import StudyFolder
from zpdrl.study.runner import run_study

EXAMPLE = Path(__file__).parents[2] / "examples" / "own_strategy" / "study.toml"
CHEAP = {"hidden": 8, "batch_size": 2}


def test_the_zpd_study_has_the_papers_108_students_and_their_controls():
    plan = plan_of("zpd")
    students = [cell.settings for cell in plan.cells if cell.arm in plan.comparisons["The six strategies"]]
    assert len({(s.env, s.strategy, s.seed) for s in students}) == len(students) == 108
    assert {s.strategy for s in students} == {"ahead:0", "ahead:2", "ahead:5", "ahead:10", "best", "random"}
    assert {(s.steps, s.update_every, s.capacity, s.share) for s in students} == {(6_000_000, 2, 250_000, 0.5)}
    assert Counter(s.margin_weight for s in students) == {0.1: 72, 0.01: 36}
    assert len({s.teacher for s in students}) == 9
    controls = [cell.settings for cell in plan.cells if cell.arm and not cell.settings.teacher]
    assert Counter(s.update_every for s in controls) == {2: 18, 4: 18}


def test_every_adaptive_run_of_the_sync_study_has_both_fixed_controls():
    cells = plan_of("adaptive-sync").cells
    rules = Counter((cell.settings.agent, cell.settings.sync) for cell in cells if not cell.same_rate_as)
    expected = {("dqn", 8000): 27, ("rainbow", 8000): 27} | {("dqn", period): 6 for period in (100, 1000, 3000, 4000)}
    assert rules == {
        (agent, f"{rule}:{period}"): runs
        for (agent, period), runs in expected.items()
        for rule in ("fixed", "adaptive-paper")
    }
    adaptive = {cell.index for cell in cells if cell.settings.sync.startswith("adaptive") and not cell.same_rate_as}
    assert {index for cell in cells for index in cell.same_rate_as} == adaptive


def test_every_arm_of_any_teacher_has_greedy_evaluations_and_only_trained_teachers_give_weights():
    plan = plan_of("any-teacher")
    assert Counter(groups[0] for groups in plan.groups.values()) == {"tuning": 8, "held out": 5}
    for settings in (cell.settings for cell in plan.cells if cell.arm):
        phases = (12, 16) if settings.env.startswith("MinAtar") else (20, 10)
        assert (settings.steps / settings.eval_every, settings.eval_episodes, settings.eval_epsilon) == (*phases, 0)
    assert plan.absent == {cell.case: ["teacher's weights"] for cell in plan.cells if cell.played}
    assert len(plan.absent) == 4


# Taxi's longest optimal episode scores 3. In the others, less means that time ran out, or nearly.
@pytest.mark.parametrize(("task", "least"), [("Taxi", 3), ("MountainCar", -199), ("DoorKey", 0.85)])
def test_a_shipped_script_solves_its_task(registry, task, least):
    teacher = plan_of("any-teacher", cases=[f"{task}, scripted"]).cells[0]
    env, policy = make_environment(teacher.settings.env), load_callable(teacher.played.policy, "policy")
    record_policy(registry, env, policy, "script", episodes=50)
    assert min(episode.score for episode in registry.episodes("script")) >= least


def test_the_ppo_teacher_samples_its_actions(monkeypatch):
    act = load_callable(plan_of("any-teacher", cases=["Acrobot, PPO"]).cells[0].played.policy, "policy")
    monkeypatch.setitem(act.__globals__, "STEPS", 0)
    obs, _ = gym.make("Acrobot-v1").reset(seed=0)
    assert {int(act(obs)) for _ in range(50)} == {0, 1, 2}


@pytest.mark.parametrize("name", sorted(path.stem for path in SHIPPED.glob("*.toml")))
def test_every_arm_of_a_shipped_study_runs(tmp_path, address, name):
    env = "Breakout" if name in ("zpd", "adaptive-sync") else "Acrobot-v1"
    # An evaluation phase loads the game again, which takes longer than these runs do.
    part = {"cases": ["Acrobot, equal"]} if name == "any-teacher" else {"environments": [env]}
    plan = plan_of(name, steps=100, settings=CHEAP | {"eval_every": 0}, seeds=[1], **part)
    folder = StudyFolder(tmp_path)
    assert run_study(plan, folder, address, jobs=2) == []
    assert {cell.arm for cell in plan.cells} >= {arm for arms in plan.comparisons.values() for arm in arms}
    for cell in plan.cells:
        run = read_run(folder.run(cell))
        learning = (100 - cell.settings.warmup) // cell.settings.update_every
        assert (run.end["step"], run.end["updates"]) == (100, cell.settings.pretrain + learning)
        assert bool(run.teacher_ladder) == (cell.teacher is not None and not cell.from_teacher)


def test_the_example_strategy_chooses_in_a_study(tmp_path, address, registry):
    plan, folder = plan_of(EXAMPLE, steps=1600, settings=CHEAP | {"min_episodes": 1}, seeds=[1]), StudyFolder(tmp_path)
    assert run_study(plan, folder, address, jobs=2) == []
    assert read_run(folder.run(plan.cells[1])).selections[0]["reason"].startswith("halfway chose")
    # The registry was told neither the function nor where it lives.
    assert "manual" in {lesson.settings["strategy"] for lesson in registry.lessons()}
    assert "halfway.py" not in str(registry.lessons())


def test_the_command_reports_and_its_status_tells_of_a_failed_cell(tmp_path):
    (tmp_path / "wrong.py").write_text("def choose(scores, student): return 999")
    write_study(tmp_path, GRID + 'eval_every = 200\n[arms]\ngood = {}\nbad = { strategy = "wrong.py:choose" }')
    result = zpdrl("study", "study.toml", "--seed", 7, cwd=tmp_path)
    assert result.returncode == 1
    assert result.stderr.startswith("Error: 1 of 3 cells failed: 2.")
    assert "failed    cell 2: CartPole-v1, bad, seed 7" in result.stdout
    report = tmp_path / "studies-out" / "study" / "report"
    assert [row["state"] for row in read_csv(report, "cells")] == ["finished", "finished", "failed"]
    assert [(row["measure"], row["step"]) for row in read_csv(report, "curves-steps")] == [
        ("evaluation", "200"),
        ("evaluation", "400"),
    ]


def test_a_dry_run_lists_and_estimates_and_leaves_nothing(tmp_path):
    result = zpdrl("study", EXAMPLE, "--dry-run", "--jobs", 2, cwd=tmp_path)
    lines = [" ".join(line.split()) for line in result.stdout.splitlines()]
    assert lines[2] == "1 Acrobot-v1 halfway 1 10,000 0 unfinished"
    assert "runs 10, of which 1 train teachers; 10 are left to run" in lines
    assert [line.split()[:2] for line in lines[-4:-2]] == [["time", "about"], ["disk", "about"]]
    assert not list(tmp_path.iterdir())


def test_cells_keep_the_names_that_the_first_release_gave_them():
    teacher, student, *_ = plan_of("zpd", environments=["Alien"]).cells
    assert (teacher.name, student.name) == ("alien-v5-teacher-747b3c2306", "alien-v5-0-ahead-seed1-362b756e5f")


@pytest.mark.parametrize("name", ["zpd", "zpd-small", "adaptive-sync", "adaptive-sync-small"])
def test_a_papers_study_has_nothing_of_the_tuned_recipe_even_in_its_teachers(name):
    assert {cell.settings.recipe for cell in plan_of(name, seeds=[1]).cells} == {"plain"}
