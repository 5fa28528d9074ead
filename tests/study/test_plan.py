import re

import pytest

from tests.study.studying import GRID, plan_of, write_study
from zpdrl.errors import InvalidArgumentError
from zpdrl.study.estimates import makespan

ARMS = """
[arms]
control = { same_rate_as = "adaptive" }
adaptive = { sync = "adaptive:50", gamma = 0.9 }
alone = { taught = false }
"""


def names(folder, text, **changes):
    return [cell.name for cell in plan_of(write_study(folder, text), **changes).cells]


def test_a_cell_needs_only_earlier_ones(tmp_path):
    cells = plan_of(write_study(tmp_path, GRID + ARMS)).cells
    assert [(cell.arm, cell.settings.seed, cell.needs) for cell in cells] == [
        (None, 1000, []),
        ("adaptive", 1, [0]),
        ("adaptive", 2, [0]),
        ("alone", 1, []),
        ("alone", 2, []),
        ("control", 1, [0, 1, 2]),
        ("control", 2, [0, 1, 2]),
    ]
    assert [cell.settings.teacher for cell in cells[2:4]] == [cells[0].settings.record, None]
    assert cells[5].settings.gamma == 0.9
    assert {cell.settings.threads for cell in cells} == {1}


def test_a_changed_setting_renames_the_cells_that_it_reaches(tmp_path):
    before = names(tmp_path, GRID + ARMS)

    def renamed(text, **changes):
        return [index for index, name in enumerate(names(tmp_path, text, **changes)) if name not in before]

    assert renamed(GRID.replace("[teacher]", "[teacher]\ngamma = 0.5") + ARMS) == [0, 1, 2, 5, 6]
    assert renamed(GRID + ARMS.replace("0.9", "0.8")) == [1, 2, 5, 6]
    assert renamed(GRID + ARMS, seeds=[1]) == [3]  # the control's rate is of other runs now
    assert renamed(GRID + ARMS, settings={"device": "cpu", "checkpoint_every": 7}) == []


def test_editing_a_strategy_renames_its_cells(tmp_path):
    text = GRID + '[arms.mine]\nstrategy = "mine.py:choose"'
    (tmp_path / "mine.py").write_text("def choose(scores, student): return 0")
    before = names(tmp_path, text)
    (tmp_path / "mine.py").write_text("def choose(scores, student): return 1")
    assert [old == new for old, new in zip(before, names(tmp_path, text), strict=True)] == [True, False, False]


def test_any_arm_has_a_safe_folder_of_its_own(tmp_path):
    arms = ["../../up", "a/b", "a b", "A B", "教師", "x" * 300]
    found = names(tmp_path, GRID + "".join(f'[arms."{arm}"]\n' for arm in arms))
    assert len(set(found)) == 1 + 2 * len(arms)
    assert all(re.fullmatch(r"[a-z0-9-]{1,100}", name) for name in found)


def test_a_rehearsal_cuts_only_what_does_not_fit():
    def first(steps):
        settings = plan_of("adaptive-sync", steps=steps, environments=["Alien"], seeds=[1]).cells[1].settings
        return settings.steps, settings.sync, settings.max_episode_steps, settings.eval_every, settings.warmup

    assert first(400) == (400, "adaptive-paper:100", 100, 100, 100)
    assert first(2_000_000) == (2_000_000, "adaptive-paper:8000", 27_000, 250_000, 20_000)


def test_a_rehearsal_never_lengthens_an_episode():
    assert plan_of("zpd-small", steps=400).cells[0].settings.max_episode_steps == 25  # a quarter, over four lanes
    assert plan_of("zpd-small", steps=40_000).cells[0].settings.max_episode_steps == 0


def test_the_time_estimate_has_students_wait_for_their_teacher(tmp_path):
    cells = plan_of(write_study(tmp_path, GRID + "[arms.a]")).cells
    assert [makespan(cells, [10, 3, 4], jobs) for jobs in (1, 2, 8)] == [17, 14, 14]
    assert makespan(cells[1:], [3, 4], jobs=2) == 4


def test_an_arm_may_list_intended_differences_which_rename_no_cell(tmp_path):
    text = GRID + '[arms.a]\nallow_different = ["gravity", "map_name"]'
    assert plan_of(write_study(tmp_path, text)).cells[1].settings.allow_different == ["gravity", "map_name"]
    assert names(tmp_path, text) == names(tmp_path, GRID + "[arms.a]")


def test_a_control_with_the_same_updates_makes_up_for_pretraining_and_its_warm_up(tmp_path):
    arms = """pretrain = 100
[arms]
student = {}
alone = { taught = false, warmup = 100, same_updates = true }
weights = { from_teacher = true, warmup = 40, same_updates = true }
"""
    student, *controls = (cell.settings for cell in plan_of(write_study(tmp_path, GRID + arms), seeds=[1]).cells[1:])
    assert student.pretrain + (400 - student.warmup) / student.update_every == 150
    assert [(each.pretrain, each.update_every) for each in controls] == [(0, 300 / 150), (0, 360 / 150)]


def test_the_same_updates_are_refused_for_a_student(tmp_path):
    with pytest.raises(InvalidArgumentError, match="taught = false"):
        plan_of(write_study(tmp_path, GRID + "[arms]\nstudent = { same_updates = true }"))
