"""Flags that contradict the time limit, next_obs or the data's own boundaries."""

import gymnasium as gym
import numpy as np
import pytest

from tests.adapters.data.datasets import episodes_as_arrays, read_all, scores
from zpdrl.adapters.data import import_teacher, survey
from zpdrl.errors import FailedPreconditionError, InvalidArgumentError


@pytest.fixture
def imported(registry, any_piece_size):
    def run(arrays, without=(), name="demos", **options):
        import_teacher(registry, {key: arrays[key] for key in arrays if key not in without}, name, **options)
        return read_all(registry, name)

    return run


def timed_out(length, count):
    return episodes_as_arrays([length] * count, timeouts=range(count))


def test_an_ids_limit_fills_in_timeouts_once_the_data_shows_it(registry, imported):
    arrays = timed_out(200, 3)
    arrays["timeouts"][199] = False
    imported(arrays, ["next_observations"], env="Plane-v0")
    assert scores(registry) == [200, 400, 600]


def test_timeouts_that_fit_a_longer_limit_as_well_are_refused(registry, imported):
    with pytest.raises(InvalidArgumentError, match="in row 200, an episode runs on past the time limit of 200"):
        imported(timed_out(400, 2), ["next_observations"], env="Plane-v0")
    imported(timed_out(400, 2), ["next_observations"], env="Plane-v0", time_limit=400)
    assert scores(registry) == [400, 800]


def test_missing_timeouts_need_a_limit(imported):
    arrays = timed_out(5, 6)
    arrays["timeouts"][9] = False
    with pytest.raises(InvalidArgumentError, match="every 5 steps, but an episode has 10"):
        imported(arrays, ["next_observations"])


def test_timeouts_that_come_early_are_refused(imported):
    arrays = timed_out(5, 4)
    with pytest.raises(InvalidArgumentError, match="in row 3 and others, a flag comes one row before"):
        imported(arrays | {"timeouts": np.roll(arrays["timeouts"], -1)})


def test_the_teacher_keeps_the_limit_that_its_data_shows_and_not_the_ids(registry, imported):
    imported(timed_out(7, 3), env="Plane-v0")
    with pytest.raises(FailedPreconditionError, match="max_episode_steps: 7 there, 200 here"):
        registry.lesson("demos", gym.make("Plane-v0"))
    registry.lesson("demos", gym.make("Plane-v0", max_episode_steps=7)).close()


@pytest.mark.parametrize("time_limit", [None, 7])
def test_a_game_that_ends_its_own_episodes_gets_no_limit_that_its_students_lack(registry, imported, time_limit):
    imported(timed_out(7, 3), env="EndlessPlane-v0", time_limit=time_limit)
    registry.lesson("demos", gym.make("EndlessPlane-v0")).close()


def test_an_id_stands_for_its_default_arguments_and_an_environment_for_its_own(registry, imported):
    arrays = episodes_as_arrays([2, 3]) | {"observations": np.arange(5)}
    imported(arrays, ["next_observations"], env="FrozenLake-v1")
    imported(arrays, ["next_observations"], "firm", env=gym.make("FrozenLake-v1", is_slippery=False))
    registry.lesson("demos", gym.make("FrozenLake-v1", max_episode_steps=50)).close()
    with pytest.raises(FailedPreconditionError, match="desc: "):
        registry.lesson("demos", gym.make("FrozenLake-v1", desc=["SFFF", "FFFF", "HHHF", "GFFF"]))
    with pytest.raises(FailedPreconditionError, match="is_slippery: false there, true here"):
        registry.lesson("firm", gym.make("FrozenLake-v1"))


def test_one_flag_on_episodes_of_one_length_needs_a_limit(imported):
    arrays = timed_out(5, 3)
    arrays["dones"] = arrays["timeouts"]
    with pytest.raises(InvalidArgumentError, match="3 episodes end after 5 steps"):
        imported(arrays, ["terminals", "timeouts"])
    assert imported(arrays, ["terminals", "timeouts"], time_limit=0)["terminated"].sum() == 3
    assert imported(arrays, ["terminals", "timeouts"], "timed", time_limit=5)["terminated"].sum() == 0


def with_goals(arrays):
    episode, step = arrays["observations"].T
    return arrays | {"terminals": (step >= 10 + episode) & (step < 17) & (episode > 0)}


@pytest.mark.parametrize("without", [(), ("next_observations",)])
def test_a_goal_flag_between_regular_timeouts_ends_nothing(registry, imported, without):
    steps = imported(with_goals(timed_out(20, 4)), without)
    assert (scores(registry), steps["terminated"].sum()) == ([20, 40, 60, 80], 0)


def test_a_goal_flag_with_no_other_sign_of_an_end_is_refused(imported):
    with pytest.raises(InvalidArgumentError, match="in row 31 and others, the terminal flag may mark a goal"):
        imported(with_goals(timed_out(20, 4)), ["next_observations", "timeouts"], time_limit=0)


def test_lone_terminals_between_regular_timeouts_are_refused(imported):
    arrays = timed_out(200, 2)
    arrays["terminals"][50] = True
    with pytest.raises(InvalidArgumentError, match="in row 50 and others, the terminal flag may mark a goal"):
        imported(arrays, ["next_observations"], env="Plane-v0")


def test_a_goal_that_is_first_reached_after_the_surveyed_observations(registry, imported, monkeypatch):
    monkeypatch.setattr(survey, "_FEWEST_BYTES", 1)
    arrays = timed_out(20, 8)
    arrays |= {name: arrays[name] + 0.5 for name in ("observations", "next_observations")}
    arrays["terminals"][145] = True
    imported(arrays)
    assert scores(registry) == [20 * number for number in range(1, 9)]


def test_a_lost_life_ends_an_episode_inside_a_game(registry, imported):
    arrays = episodes_as_arrays([6]) | {"terminals": [0, 1, 0, 0, 0, 1], "episode": [0] * 6}
    imported(arrays, preprocessing={"life_terminal": True})
    assert scores(registry) == [2, 4]


def test_a_task_whose_first_steps_pay_nothing_has_no_dummy_rows(imported):
    arrays = episodes_as_arrays([4, 6, 5, 7, 3, 8])
    assert len(imported(arrays | {"rewards": arrays["terminals"]}, ["next_observations"])["reward"]) == 33


def test_rows_that_may_be_dummies_or_first_steps_are_refused(imported):
    arrays = episodes_as_arrays([4, 6, 5])
    arrays |= {"rewards": arrays["terminals"], "next_observations": np.roll(arrays["observations"], -1, axis=0)}
    with pytest.raises(InvalidArgumentError, match=r"row 4 and the others .* dummy steps"):
        imported(arrays)


def test_a_real_next_step_autoreset_leaves_no_row(registry, imported):
    env, log = gym.make_vec("CartPole-v1", 1, "sync"), []
    env = gym.wrappers.vector.RecordEpisodeStatistics(env)
    env.action_space.seed(0)
    obs, _ = env.reset(seed=0)
    for _ in range(150):
        next_obs, *outcome, _ = env.step(action := env.action_space.sample())
        log.append((obs, action, next_obs, *outcome))
        obs = next_obs
    names = ("obs", "action", "next_obs", "reward", "terminated", "truncated")
    steps = imported(dict(zip(names, zip(*log, strict=True), strict=True)), env="CartPole-v1")
    assert (steps["reward"] == 1).all()
    assert scores(registry) == list(env.return_queue)


def test_a_log_that_starts_within_an_episode_does_not_score_it(registry, imported):
    imported(episodes_as_arrays([2, 3]) | {"episode_starts": [0, 0, 1, 0, 0]})
    assert scores(registry) == [6]
