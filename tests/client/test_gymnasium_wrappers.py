import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers

from tests.counting import Counting, Player
from zpdrl.client import record
from zpdrl.errors import FailedPreconditionError, InvalidArgumentError


def test_the_autoreset_wrappers_dummy_steps_are_left_out(registry):
    env = record(wrappers.Autoreset(Counting([2])), registry, "run")
    env.reset()
    for _ in range(9):
        env.step(0)
    env.close()
    (steps,) = registry.read("run")
    assert steps.obs[:, 0, 3].tolist() == [0, 1] * 3


@pytest.mark.parametrize("vector", [False, True])
def test_rewards_on_different_scales_are_refused(registry, vector):
    def scaled(factor):
        if vector:
            lanes = wrappers.vector.RecordEpisodeStatistics(gym.vector.SyncVectorEnv([Counting] * 2))
            return wrappers.vector.TransformReward(lanes, lambda rewards: rewards * factor)
        return wrappers.TransformReward(wrappers.RecordEpisodeStatistics(Counting()), lambda reward: reward * factor)

    env = scaled(2)
    with registry.recorder("run", env) as recorder:
        Player(env).play(recorder, 9)
    assert registry.lesson("run", scaled(2)).ready
    with pytest.raises(FailedPreconditionError, match=r"become -200, 0, 2, 200 there, .* become -50, 0, 0\.5, 50 here"):
        registry.lesson("run", scaled(0.5))


@pytest.mark.parametrize("wrapper", [wrappers.NormalizeReward, wrappers.NormalizeObservation])
def test_running_statistics_are_refused(registry, wrapper):
    with pytest.raises(FailedPreconditionError, match="Observe below it"):
        registry.recorder("run", wrapper(wrappers.RecordEpisodeStatistics(Counting())))


def test_a_time_limit_that_hides_the_score_is_not_passed_over(registry):
    env = wrappers.ClipReward(wrappers.TimeLimit(wrappers.RecordEpisodeStatistics(Counting([9])), 3), -1, 1)
    with pytest.raises(InvalidArgumentError, match="above any time limit"):
        Player(env).play(registry.lesson(None, env), 3)


def test_a_list_of_infos_is_refused_at_once(registry):
    env = wrappers.vector.DictInfoToList(gym.vector.SyncVectorEnv([Counting]))
    with pytest.raises(InvalidArgumentError, match="DictInfoToList"):
        Player(env).play(registry.lesson(None, env), 1)


def test_an_overwritten_obs_is_noticed_through_a_view_and_a_cast(registry):
    state = np.zeros((32, 32))

    def in_place(obs):
        state[:] = obs
        return state[:]

    env = wrappers.TransformObservation(Counting([9]), in_place, gym.spaces.Box(0, 255, (32, 32), np.float32))
    with pytest.raises(InvalidArgumentError, match="Copy obs before step"):
        Player(env).play(registry.lesson(None, env), 3)
