import random
import statistics
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from zpdrl.teaching.fading import HALVINGS, Standing, Tally, imitation_at, review

TEACHER = 100


def halvings(scores, best=None, teacher=TEACHER):
    return review(Tally().plus(scores), None if best is None else Standing(best, best), teacher).halvings


def course(reviews):
    """The weight of imitation after each review."""
    done, standing, weights = 0, None, []
    for scores in reviews:
        change, standing, _ = review(Tally().plus(scores), standing, TEACHER)
        done = min(max(done + change, 0), HALVINGS)
        weights.append(imitation_at(done / HALVINGS))
    return weights


def test_a_tally_has_the_count_the_mean_and_the_squared_deviations():
    assert Tally().plus([2, 4, 9]) == Tally(3, 5, 9 + 1 + 16)


@settings(derandomize=True)
@given(st.lists(st.floats(width=32, allow_nan=False, allow_infinity=False), min_size=1), st.sets(st.integers(0, 30)))
def test_a_tally_is_the_same_however_the_scores_are_split_into_reports(scores, cuts):
    tally = Tally()
    for start, stop in pairwise([0, *sorted(cuts), None]):
        tally = tally.plus(scores[start:stop])
    assert tally == Tally().plus(scores)
    largest = max(map(abs, scores))
    assert tally.mean == pytest.approx(statistics.mean(scores), abs=1e-12 * largest)
    assert tally.spread == pytest.approx(statistics.pvariance(scores) * len(scores), abs=1e-12 * largest**2)
    assert tally.spread >= 0


def test_the_teacher_fades_fastest_on_a_par_slower_behind_and_returns_at_a_drop():
    on_a_par, behind, dropped = halvings([100, 100], best=50), halvings([50, 50], best=50), halvings([40, 40], best=50)
    assert on_a_par > behind > 0 > dropped


def test_a_difference_that_may_be_chance_does_not_count():
    assert halvings([70, 110]) == halvings([100, 100]) != halvings([89, 91])
    assert halvings([20, 60], best=50) == halvings([50, 50], best=50) != halvings([39, 41], best=50)


def test_a_drop_does_not_recall_a_teacher_that_is_no_better():
    assert halvings([100, 100], best=500) == halvings([100, 100])


def test_the_first_review_is_never_a_drop_and_a_teacher_without_a_level_is_never_reached():
    assert halvings([-1e9]) == halvings([1e9], teacher=None) == halvings([50, 50], best=50)


def test_imitation_halves_and_then_ends():
    assert [imitation_at(count / HALVINGS) for count in (0, 1, 2, HALVINGS)] == pytest.approx([1, 0.5, 0.25, 0])


def test_a_teacher_that_is_never_reached_is_let_go_and_returns_when_the_student_falls():
    weights = course([[50] * 10] * 60 + [[10] * 10] * 20)
    assert weights[:60] == sorted(weights[:60], reverse=True)
    assert (weights[59], weights[-1]) == (0, 1)


NOISE = {
    "normal": lambda rng: rng.gauss(50, 10),
    "skewed": lambda rng: rng.expovariate(1 / 10),
    "win or lose": lambda rng: float(rng.random() < 0.4),
}


@pytest.mark.parametrize("noise", NOISE)
def test_a_lucky_review_seldom_keeps_a_teacher_that_is_never_reached(noise):
    students = [random.Random(seed) for seed in range(100)]
    courses = [course([NOISE[noise](rng) for _ in range(10)] for _ in range(100)) for rng in students]
    assert sum(0 in weights for weights in courses) >= 85


def test_a_real_drop_shows_through_noise():
    for rng in map(random.Random, range(20)):
        weights = course([rng.gauss(mean, 10) for _ in range(10)] for mean in [50] * 60 + [30] * 20)
        assert weights[-1] == 1
