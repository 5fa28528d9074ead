import numpy as np
import pytest

from zpdrl.study.report.curves import mean_curve
from zpdrl.study.report.statistics import (
    geometric_ratio,
    interquartile_interval,
    interquartile_mean,
    mean_interval,
    winner,
)


def test_the_interquartile_mean_ignores_both_tails():
    assert interquartile_mean([1000, 2, 3, -50, 4, 7, 900, 0]) == 4  # of 2, 3, 4 and 7


def test_two_seeds_give_their_range_and_one_gives_no_interval():
    assert mean_interval([2, 6]) == (4, 2, 6)
    value, low, high = mean_interval([5])
    assert value == 5
    assert np.isnan([low, high]).all()


def test_many_seeds_give_the_textbook_interval():
    runs = np.random.default_rng(1).normal(size=400)
    value, low, high = mean_interval(runs)
    assert (value - low, high - value) == pytest.approx([1.96 * runs.std() / 20] * 2, rel=0.1)


def test_seeds_are_resampled_within_their_environment():
    # Pooled resampling would mix the two in varying shares, and give a wide interval.
    assert interquartile_interval([[0, 0, 0, 0], [1, 1, 1, 1]]) == (0.5, 0.5, 0.5)
    assert interquartile_interval([[0, 1]]) == (0.5, 0, 1)


def test_a_tie_is_no_win():
    assert winner({"a": 1, "b": 3, "c": 2}) == "b"
    assert winner({"a": 3, "b": 3, "c": 2}) is None


def test_a_mean_curve_covers_only_what_every_run_does():
    early = {"seconds": np.array([0.0, 2, 4, 6]), "score": np.array([0.0, 20, 40, 60])}
    late = {"seconds": np.array([1.0, 5]), "score": np.array([100.0, 100])}
    x, mean = mean_curve([early, late], "seconds")
    assert x.tolist() == [1, 2, 4, 5]
    assert mean.value.tolist() == [55, 60, 70, 75]


def test_a_geometric_ratio_weighs_each_environment_alike():
    assert geometric_ratio([[2, 8], [9, 9, 9]]).value == pytest.approx(6)
    assert geometric_ratio([[4, 4], [900]], [[1, 4], [50, 50]]) == pytest.approx((6, 18**0.5, 72**0.5))
