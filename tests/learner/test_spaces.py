"""`train` in environments whose spaces or arrays are out of the ordinary."""

import itertools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from tests.counting import Player
from tests.learner.toys import echo
from tests.spaces import Sampling, assert_counts_up
from zpdrl.errors import InvalidArgumentError
from zpdrl.learner.environments.actions import NumberedActions
from zpdrl.learner.settings import resolve
from zpdrl.learner.training import train


class Dials(gym.Env):
    """Pays 1 for each of two dials that is set to the number shown."""

    observation_space, action_space = spaces.Discrete(2, start=1), spaces.Box(0, 2, (2,), np.int32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown = int(self.np_random.integers(1, 3))
        return self.shown, {}

    def step(self, action):
        assert action in self.action_space
        return self.shown, float(sum(action == self.shown)), True, False, {}


gym.register("Dials-v0", Dials)
gym.register("Told-v0", lambda: Sampling(spaces.Tuple([spaces.Text(4), spaces.Discrete(3)]), spaces.Discrete(2)))


def test_a_box_of_whole_numbers_is_learnt(registry, tmp_path):
    run = train(resolve(echo(env="Dials-v0", record="dials")), registry, tmp_path / "teacher")
    assert run.evaluations[-1]["score"] == 2
    with registry.lesson("dials", gym.make("Dials-v0")) as lesson:
        assert lesson.sample(3).action.shape == (3, 2)


@pytest.mark.parametrize(
    ("space", "values"),
    [
        (spaces.Discrete(3, start=-1), [-1, 0, 1]),
        (spaces.MultiDiscrete([2, 3], start=[5, 0]), [*map(list, itertools.product([5, 6], [0, 1, 2]))]),
        (spaces.MultiBinary([1, 2]), [[[0, 0]], [[0, 1]], [[1, 0]], [[1, 1]]]),
        (spaces.Box(254, 255, (1,), np.uint8), [[254], [255]]),
    ],
)
def test_each_combination_has_one_number(space, values):
    numbered = NumberedActions(space)
    actions = numbered.at(list(range(numbered.count)))
    assert (actions.tolist(), actions.dtype) == (values, space.dtype)
    assert numbered.numbers(actions).tolist() == list(range(len(values)))


@pytest.mark.parametrize("space", [spaces.Box(-1, 1, (1,)), spaces.Box(0, 255, (2,), np.uint8)])
def test_too_many_actions_are_refused(space):
    with pytest.raises(InvalidArgumentError, match="4,096 combinations"):
        NumberedActions(space)


@pytest.mark.parametrize("name", ["Blackjack-v1", "MiniGrid-Empty-5x5-v0", "Told-v0"])
def test_tuples_and_text_pass_between_train_and_the_sdk(registry, tmp_path, name):
    settings = {"env": name, "steps": 440, "warmup": 400, "hidden": 8, "lanes": 4}
    train(resolve(settings | {"record": "own"}), registry, tmp_path / "teacher")
    with registry.lesson("own", env := gym.make(name)) as lesson:
        assert lesson.sample(4).is_teacher.all()
    with registry.recorder("sdk", env) as recorder:
        Player(env).play(recorder, 110)
    assert train(resolve(settings | {"teacher": "sdk", "pretrain": 2}), registry, tmp_path / "student").end["updates"]


def test_the_last_observation_is_the_one_that_the_agent_saw(registry, tmp_path):
    train(resolve({"env": "Reusing-v0", "steps": 60, "record": "counter"}), registry, tmp_path / "run")
    assert_counts_up(registry, "counter")
