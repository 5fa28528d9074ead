import json

import numpy as np
import pytest

from zpdrl.learner.runs import first_to_reach, moving_average, read_run, teacher_level


def rows(*scores):
    return [{"step": step, "score": score} for step, score in enumerate(scores)]


def test_one_lucky_snapshot_does_not_raise_the_level():
    assert teacher_level(rows(0, 0, 0, 99, 0, 0, 0, 10, 10, 10, 10, 10)) <= 10
    assert teacher_level(rows(0, 0, 0.1, 0.1, 0.1, 0.1, 0.1, 0.1)) == 0.1
    assert teacher_level(rows(7)) == 7


LUCK = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "rare jackpots": lambda rng, shape: (rng.random(shape) < 0.1) / 0.3,
    "rare accidents": lambda rng, shape: -rng.exponential(size=shape),
}


@pytest.mark.parametrize("luck", LUCK)
@pytest.mark.parametrize("snapshots", [2, 3, 8, 24])
def test_an_optimal_teachers_level_is_on_average_its_mean(luck, snapshots):
    ladders = LUCK[luck](np.random.default_rng(0), (1000, snapshots))  # each has a deviation of 1
    excess = [teacher_level(rows(*ladder.tolist())) - ladder.mean() for ladder in ladders]
    assert abs(np.mean(excess)) < 0.05


SKILL = {
    "levels off": np.minimum(np.linspace(0, 200, 24), 100),
    "learns late": np.repeat([0, 100], [21, 3]),
    "collapses": np.concatenate([np.linspace(0, 100, 10), [100] * 5, [20] * 9]),
    "still rises": np.linspace(0, 100, 24),
}


@pytest.mark.parametrize("course", SKILL)
def test_an_improving_teachers_level_is_the_true_score_of_its_best_snapshots(course):
    ladders = SKILL[course] + np.random.default_rng(0).normal(0, 5, (300, 24))
    level = np.mean([teacher_level(rows(*ladder.tolist())) for ladder in ladders])
    assert level == pytest.approx(np.sort(SKILL[course])[-3:].mean(), abs=1)


def test_a_moving_average_smooths_a_lucky_episode():
    smooth = moving_average(rows(0, 8, 0, 6, 6), window=2)
    assert smooth == rows(0, 4, 4, 3, 6)
    assert first_to_reach(smooth, 6)["step"] == 4
    assert first_to_reach(rows(None, 5), 6) is None


def test_a_row_that_is_still_being_written_is_left_out(tmp_path):
    (tmp_path / "settings.json").write_text(json.dumps({"env": "CartPole-v1"}))
    (tmp_path / "metrics.jsonl").write_text('{"kind": "episode", "score": 3}\n{"kind": "end", "st')
    run = read_run(tmp_path)
    assert (run.episodes, run.end) == ([{"score": 3}], None)
