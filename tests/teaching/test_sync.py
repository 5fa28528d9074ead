import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from zpdrl.errors import InvalidArgumentError
from zpdrl.teaching.sync import RewardQueue, SyncRule, push


def syncs(rule, rewards, max_holds=4):
    return [check.sync for check in push(SyncRule.parse(rule), RewardQueue(), 0, rewards, max_holds)[1]]


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("fixed:2", [True, True, True, True]),
        ("adaptive:2", [True, False, True, True]),
        ("adaptive-paper:2", [False, False, False, True]),
    ],
)
def test_each_rule_on_a_filling_a_rising_a_level_and_a_falling_queue(rule, expected):
    # The weighted sums are 3, 4, 4 and 3. Unweighted, the second half would look worse than the first.
    assert syncs(rule, [3, 0, 0, 2, 2, 1, 3, 0]) == expected


@pytest.mark.parametrize("reward", [0.0, 1.0, 0.1, -1.0])
def test_constant_rewards_sync_the_default_rule_and_never_the_papers(reward):
    assert all(syncs("adaptive:7", [reward] * 700))
    assert not any(syncs("adaptive-paper:7", [reward] * 700))


def test_holds_in_a_row_are_limited():
    assert syncs("adaptive:1", range(7), max_holds=2) == [True, False, False, True, False, False, True]


@settings(derandomize=True)
@given(st.lists(st.integers(-2, 2), max_size=60), st.integers(1, 5), st.integers(1, 13))
def test_two_sums_decide_as_the_papers_queue_does_however_reports_are_split(rewards, period, report):
    def weighted(stop):
        return sum(i * reward for i, reward in enumerate(rewards[stop - period : stop], 1))

    steps = range(period, len(rewards) + 1, period)
    expected = [(step, step >= 2 * period and weighted(step) < weighted(step - period)) for step in steps]
    queue, found = RewardQueue(), []
    for start in range(0, len(rewards), report):
        queue, checks = push(SyncRule("adaptive-paper", period), queue, start, rewards[start : start + report], 4)
        found += [(check.step, check.sync) for check in checks]
    assert found == expected


@pytest.mark.parametrize("text", ["adaptive", "adaptive:0", "adaptve:10", "fixed:1.5", "fixed:-1", ""])
def test_a_misspelt_rule_is_refused_with_the_choices(text):
    with pytest.raises(InvalidArgumentError, match="Use fixed:C, adaptive:C or adaptive-paper:C"):
        SyncRule.parse(text)
