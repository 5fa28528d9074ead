"""The tables of scores and ratios, on evaluations that are written out here."""

import math

import pytest

from tests.study.studying import columns, plan_of, read_csv, write_run, write_study
from zpdrl.study.folder import Outcome, StudyFolder
from zpdrl.study.report.page import write_report
from zpdrl.study.report.statistics import ratio_of_means

STUDY = """
seeds = [1, 2]
teacher.steps = 400
settings = { steps = 1000, eval_every = 100 }
arms = { ours = {}, alone.taught = false }
cases.pole = { env = "CartPole-v1", groups = ["easy"] }
cases.swing = { env = "Acrobot-v1", groups = ["easy", "below zero"] }
cases.car = { env = "MountainCar-v0", groups = ["below zero"] }
"""
# Random play, and the teacher's level.
BASES = {"pole": (10, 50), "swing": (-500, -400), "car": (-200, -100)}
CURVES = {
    ("pole", "ours"): ([10, 60, 30, 50, 50, 50, 50, 50, 80, 100], [20, 20, 20, 50, 70, 70, 70, 70, 90, 90]),
    ("pole", "alone"): ([20] * 10, [40] * 10),
    ("swing", "ours"): ([-310] * 10, [-290] * 10),
    ("swing", "alone"): ([-500] * 8 + [-280] * 2, [-500] * 8 + [-220] * 2),
    ("car", "ours"): ([-100] * 10, [-100] * 10),
    ("car", "alone"): ([-200] * 10, [-200] * 10),
}


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    scratch = tmp_path_factory.mktemp("scores")
    plan, folder = plan_of(write_study(scratch, STUDY)), StudyFolder(scratch / "out")
    folder.write_plan(plan)
    for cell in plan.cells:
        random, level = BASES[cell.case]
        if cell.arm:
            write_run(folder.run(cell), cell.settings, CURVES[cell.case, cell.arm][cell.settings.seed - 1], [level])
        folder.write_outcome(cell, Outcome("finished", random_score=random if cell.arm else None))
    return write_report(folder.path).parent


def test_the_final_score_is_the_mean_of_the_last_fifth(report):
    rows = columns(read_csv(report, "scores"), "case", "arm", "average", "final", "random", "level")
    assert rows[:2] == [("pole", "ours", "55", "90", "10", "50"), ("pole", "alone", "30", "30", "10", "50")]


def test_the_first_arm_is_behind_only_where_the_intervals_part(report):
    assert [row["first_arm_behind"] for row in read_csv(report, "scores")] == ["", "", "", "final", "", ""]


def test_the_lowest_score_after_the_level_counts_from_random_play(report):
    rows = columns(read_csv(report, "scores"), "reached", "lowest_after_level", "lowest_after_level_low")
    assert rows[:2] == [("2", "0.75", "0.5"), ("0", "", "")]  # (30 - 10) / 40 and (50 - 10) / 40


def test_ratios_count_from_random_play_and_are_averaged_geometrically_in_each_group(report):
    rows = {(row["group"], row["against"]): row for row in read_csv(report, "ratios")}
    assert float(rows["easy", "alone"]["final"]) == pytest.approx(math.sqrt(80 / 20 * 200 / 250))
    assert float(rows["easy", "alone"]["average"]) == pytest.approx(math.sqrt(45 / 20 * 200 / 50))
    assert float(rows["(all)", "(the teacher)"]["final"]) == pytest.approx((2 * 2 * 1) ** (1 / 3))
    without_car = rows["below zero", "alone"]
    assert (without_car["final"], without_car["final_cases"]) == ("0.8", "1")
    assert "car (final: alone)" in without_car["not_above_random"]


def test_a_ratio_has_no_upper_end_if_the_other_side_may_be_no_better_than_random():
    assert tuple(map(float, ratio_of_means([[4, 4]], [[-1, 5]]))) == pytest.approx((2, 0.8, math.inf))
