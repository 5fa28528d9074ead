import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from zpdrl.errors import InvalidArgumentError
from zpdrl.teaching import Strategy, select
from zpdrl.teaching.selection import by_hand, choose
from zpdrl.teaching.selectors import Ahead, Candidate, StudentReport, Zone, closest

LADDER = [-21.0, -15.0, -3.0, 8.0, 19.0, 12.0]


def test_a_tie_goes_to_the_earlier_snapshot():
    assert closest([0.0, 3.0, 7.0, 3.0], reward=5.0) == 1


@pytest.mark.parametrize(("strategy", "index"), [("ahead:0", 1), ("ahead:2", 3), ("ahead:10", 5), ("best", 4)])
def test_the_papers_strategies_pick_one_snapshot(strategy, index):
    choice = select(LADDER, -12.0, strategy)
    assert (choice.matched, choice.indices, choice.weights) == (1, (index,), (1.0,))
    assert f"snapshot {index} " in choice.reason


def test_random_draws_from_exactly_those_above_and_repeats_with_its_seed():
    draws = [select(LADDER, 8.0, "random", seed).indices for seed in range(40)]
    assert set(draws) == {(4,), (5,)}
    assert draws == [select(LADDER, 8.0, "random", seed).indices for seed in range(40)]


def zone(ladder, reward, zone_steps, sizes=None):
    candidates = [
        Candidate(score, steps=size) for score, size in zip(ladder, sizes or [100] * len(ladder), strict=True)
    ]
    return choose(Zone(zone_steps), candidates, StudentReport(reward))


def test_with_none_above_the_best_teaches():
    assert select(LADDER, 19.0, "random").indices == zone(LADDER, 19.0, zone_steps=0).indices == (4,)


def test_the_narrow_zone_weights_snapshots_by_their_lead():
    choice = zone([0.0, 12.0, 8.0, 10.0], 1.0, zone_steps=0)
    assert (choice.indices, choice.weights) == ((1, 3), (11 / 20, 9 / 20))


def test_zone_passes_over_snapshots_with_nothing_to_show():
    assert select([0, 0, 0.01, 0.02, 0.9], 0.0, "zone").indices == (4,)


def test_zone_does_not_rest_on_a_lucky_snapshot():
    lucky = [17, 16, 21, 17, 15, 14]
    assert zone(lucky, 16, zone_steps=0).indices == (2,)
    assert zone(lucky, 16, zone_steps=300).indices == (0, 2, 3)


def test_zone_counts_each_row_alike():
    choice = zone([1, 9, 10], 0, zone_steps=400, sizes=[100, 300, 100])
    assert (choice.indices, choice.weights) == ((1, 2), (0.75, 0.25))


def test_zone_widens_to_a_quarter_of_a_good_teacher_but_not_into_a_late_learners_failures():
    assert zone([0, *[8] * 10, 10], 8, zone_steps=100).indices == (9, 10, 11)
    assert zone([*[0] * 11, 10], 8, zone_steps=100).indices == (11,)


def test_a_student_that_has_passed_its_teacher_keeps_a_wide_zone():
    assert zone(LADDER, 50, zone_steps=300).indices == (3, 4, 5)


def test_a_teacher_with_few_steps_teaches_with_all_of_them():
    assert zone(LADDER, 0, zone_steps=5000).indices == (0, 1, 2, 3, 4, 5)


def test_zone_is_the_highest_ten_on_a_long_plateau_and_the_later_on_a_tie():
    assert select([0.0, 9.5, *[9.0] * 12, 8.0], 0.0, "zone").indices == (1, *range(5, 14))


scores = st.floats(-1e6, 1e6)


@settings(derandomize=True)
@given(st.lists(scores, min_size=1, max_size=30), scores)
def test_the_narrow_zone_never_teaches_from_below_while_one_is_above(ladder, reward):
    choice = zone(ladder, reward, zone_steps=0)
    assert math.isclose(sum(choice.weights), 1)
    assert all(ladder[i] > reward or ladder[i] == max(ladder) for i in choice.indices)


@settings(derandomize=True)
@given(st.lists(scores, min_size=1, max_size=30), scores, st.integers(1, 4000))
def test_a_wide_zone_is_the_best_snapshots_with_enough_steps(ladder, reward, zone_steps):
    chosen = zone(ladder, reward, zone_steps).indices
    assert sorted(ladder[i] for i in chosen) == sorted(ladder)[-len(chosen) :]
    assert 100 * len(chosen) >= min(zone_steps, 100 * len(ladder))


@pytest.mark.parametrize(
    ("before", "now", "due"),
    [(-16, -14, True), (-14, -13, False), (-13, -8, True), (-14, -20, False), (-16, -15, False)],
)
def test_the_paper_selects_again_on_crossing_the_match_or_changing_it_from_above(before, now, due):
    assert Ahead(2).is_due([*map(Candidate, LADDER)], 1, StudentReport(before), StudentReport(now)) is due


def test_any_selectors_weights_become_a_distribution_with_a_reason():
    class ByEpisodes:
        def weigh(self, candidates, student):
            more = {i: each.episodes for i, each in enumerate(candidates) if each.episodes > student.episodes}
            return more, "these have played more"

    choice = choose(ByEpisodes(), [Candidate(1, 30), Candidate(9, 2), Candidate(5, 10)], StudentReport(8, episodes=4))
    assert (choice.matched, choice.indices, choice.weights) == (1, (0, 2), (0.75, 0.25))
    assert choice.reason == "Score 8 matches snapshot 1 (9); these have played more."


def test_case_and_spaces_in_a_strategy_do_not_matter():
    assert Strategy.parse(" Ahead: 5") == Strategy("ahead", 5)


@pytest.mark.parametrize("text", ["zome", "ahead", "ahead:-1", "ahead:2.5", "", "best:1"])
def test_a_misspelt_strategy_is_refused_with_the_choices(text):
    with pytest.raises(InvalidArgumentError, match="Use zone, best, random, or ahead:K"):
        select(LADDER, 0.0, text)


@pytest.mark.parametrize(("ladder", "reward"), [([], 0.0), ([math.nan], 0.0), ([1.0], math.nan), ([1.0], math.inf)])
def test_scores_must_be_finite(ladder, reward):
    with pytest.raises(InvalidArgumentError, match="finite"):
        select(ladder, reward)


@pytest.mark.parametrize("weights", [[1], [0, 0], [2, -1], [math.nan, 1], [1, math.nan], [math.inf, 1]])
def test_a_clients_weights_must_make_a_distribution(weights):
    with pytest.raises(InvalidArgumentError, match="one finite weight for each of the 2"):
        by_hand([0.0, 1.0], 0.0, weights, "")
