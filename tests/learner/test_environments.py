from contextlib import closing

import numpy as np
import pytest

from zpdrl.learner.environments.lanes import make_lanes
from zpdrl.learner.settings import resolve


def first_game(**overrides):
    """The steps of a random game of Space Invaders, which has three lives and rewards above 1."""
    rng, steps = np.random.default_rng(0), []
    with closing(make_lanes(resolve({"env": "SpaceInvaders"} | overrides), 1)) as env:
        env.reset(seed=0)
        while not steps or "episode" not in steps[-1][4]:
            steps.append(env.step(rng.integers(6, size=1)))
    return steps


def test_clipping_and_lives_leave_the_games_score_intact():
    raw, learning = first_game(clip_rewards=False), first_game(life_terminal=True)
    rewards = [step[1][0] for step in raw]
    assert [step[1][0] for step in learning] == list(np.sign(rewards))
    assert learning[-1][4]["episode"]["r"][0] == sum(rewards) > np.count_nonzero(rewards)
    assert sum(step[2][0] for step in raw) == 1
    *lost_lives, _game_over = [step for step in learning if step[2][0]]
    assert len(lost_lives) == 2
    assert all(np.array_equal(info["final_obs"], obs) for obs, *_, info in lost_lives)


def test_the_episode_limit_truncates():
    steps = first_game(max_episode_steps=50, noop_max=0, fire_reset=False)
    assert (len(steps), steps[-1][2][0], steps[-1][3][0]) == (50, False, True)


def test_tuple_observations_are_flattened():
    with closing(make_lanes(resolve({"env": "Blackjack-v1"}), 2)) as env:
        assert env.reset(seed=0)[0].shape == (2, 32 + 11 + 2)


def test_minatar_needs_no_registration():
    pytest.importorskip("minatar")
    with closing(make_lanes(resolve({"env": "MinAtar/Breakout-v1"}), 2)) as env:
        assert env.reset(seed=0)[0].shape == (2, 10, 10, 4)


def test_every_game_starts_under_sticky_actions():
    """In Breakout, an agent that does nothing loses the ball within 40 steps, if there is one."""
    with closing(make_lanes(resolve({"env": "Breakout", "max_episode_steps": 45, "threads": 1}), 12)) as env:
        env.reset(seed=0)
        for _game in range(2):
            fewest, first = np.full(12, 5), []
            for _ in range(45):
                fewest = np.minimum(fewest, env.step(actions := np.zeros(12, np.int64))[4]["lives"])
                first.append(actions[0])
            assert fewest.tolist() == [4] * 12
            assert first[:3] == [1, 1, 0]
