"""What `observe` takes and a batch gives, for spaces and values that are not plain arrays."""

from contextlib import closing
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.vector.utils import iterate
from gymnasium.wrappers import FlattenObservation

from tests.counting import Player, Spy
from tests.spaces import Reusing, Sampling, assert_counts_up
from zpdrl.client.environments.spaces import Flattening
from zpdrl.errors import InvalidArgumentError

BOX = spaces.Box(-1, 1, (2,))
NESTED = spaces.Tuple(
    [
        spaces.Discrete(3, start=-1),
        spaces.Dict(b=BOX, a=spaces.MultiDiscrete([[2, 3], [4, 5]], start=[[0, 1], [2, 3]]), sort_keys=False),
        spaces.Tuple([spaces.MultiBinary(2), spaces.Box(0, 255, (2, 2), np.uint8)]),
    ]
)


def test_a_tuple_is_stored_as_gymnasium_flattens_it():
    flattening = Flattening("obs", NESTED)
    assert flattening.flat_space == spaces.flatten_space(NESTED)
    NESTED.seed(0)
    for value in (NESTED.sample() for _ in range(20)):
        np.testing.assert_array_equal(flattening.flatten(value), spaces.flatten(NESTED, value), strict=True)


@pytest.mark.parametrize("mode", [None, *AutoresetMode])
def test_a_batch_of_tuples_has_the_environments_own_layout(registry, mode):
    log, actions = [], spaces.Tuple([spaces.Discrete(2), BOX])
    env = Spy(Sampling(NESTED, actions), log)
    env = SyncVectorEnv([lambda lane=env: lane], autoreset_mode=mode) if mode else env
    with registry.lesson(None, env) as lesson:
        Player(env).play(lesson, 12)
        batch = lesson.sample(30)
    for field, space in (("obs", NESTED), ("next_obs", NESTED), ("action", actions)):
        rows = iterate(gym.vector.utils.batch_space(space, 30), getattr(batch, field))
        for key, row in zip(batch.key, rows, strict=True):
            assert data_equivalence(row, getattr(log[key], field), exact=True)


def test_a_teacher_serves_students_that_flatten_its_tuples_and_those_that_do_not(registry):
    log = []
    with registry.recorder("cards", env := Spy(gym.make("Blackjack-v1"), log)) as recorder:
        Player(env).play(recorder, 40)
    with registry.lesson("cards", env) as raw, registry.lesson("cards", FlattenObservation(env)) as flat:
        hands, vectors = raw.teacher_batch(16), flat.teacher_batch(16)
    assert list(zip(*hands.obs, strict=True)) == [log[~key].obs for key in hands.key]
    assert vectors.obs.tolist() == [
        spaces.flatten(env.observation_space, log[~key].obs).tolist() for key in vectors.key
    ]


def test_text_is_left_out(registry):
    env = gym.make("minigrid:MiniGrid-Empty-5x5-v0")
    with registry.lesson(None, env) as lesson:
        Player(env).play(lesson, 3)
        assert set(lesson.sample(2).obs) == {"direction", "image"}
    env = Sampling(spaces.Tuple([spaces.Text(5), spaces.Discrete(1, start=4)]), BOX)
    with registry.lesson(None, env) as lesson:
        Player(env).play(lesson, 3)
        text, number = lesson.sample(2).obs
    assert (text, number.tolist()) == (None, [4, 4])
    with pytest.raises(InvalidArgumentError, match="only text"):
        registry.lesson(None, Sampling(spaces.Text(5), BOX))


@pytest.mark.parametrize("size", [2, 500])
@pytest.mark.parametrize("field", ["obs", "action", "next_obs"])
def test_nan_is_refused_and_nothing_of_its_step_is_kept(registry, field, size):
    box = spaces.Box(-1, 1, (size,))
    step = {name: box.sample() for name in ("obs", "action", "next_obs")}
    step[field][-1] = np.nan
    with registry.lesson(None, Sampling(box, box)) as lesson:
        with pytest.raises(InvalidArgumentError, match=f"{field.removeprefix('next_')} holds NaN"):
            lesson.observe(reward=0.0, terminated=False, truncated=False, **step)
        assert lesson.steps == 0


def test_tensors_that_require_grad_are_taken_as_their_values(registry):
    value = torch.tensor([0.5, 0.25], requires_grad=True)
    with registry.lesson(None, Sampling(BOX, BOX)) as lesson:
        lesson.observe(value, -value, value.sum(), (value / 2).bfloat16(), torch.tensor(False), False)
        batch = lesson.sample(2)
        lesson.update_priorities(torch.from_numpy(batch.key), value)
        lesson.report([value[0]], value[:1])
    assert (batch.obs[0, 0], batch.action[0, 0], batch.reward[0], batch.next_obs[0, 0]) == (0.5, -0.5, 0.75, 0.25)


@pytest.mark.parametrize(
    ("space", "wrap"),
    [
        (BOX, lambda tensor: tensor),
        (spaces.Dict(x=BOX), lambda tensor: {"x": tensor}),
        (spaces.Tuple([spaces.Discrete(2), BOX]), lambda tensor: (0, tensor)),
    ],
)
def test_a_tensor_that_is_overwritten_before_it_is_observed_is_refused(registry, space, wrap):
    shown = torch.zeros(2)
    with registry.lesson(None, Sampling(space, BOX)) as lesson, pytest.raises(InvalidArgumentError, match="Copy obs"):
        for _ in range(2):
            obs = wrap(shown)
            shown += 0.25
            lesson.observe(obs, [0, 0], 0.0, wrap(shown), False, False)


@pytest.mark.parametrize("kind", [SyncVectorEnv, partial(AsyncVectorEnv, context="spawn")])
def test_a_same_step_reset_does_not_overwrite_the_last_observation(registry, kind):
    env = kind([Reusing] * 2, autoreset_mode=AutoresetMode.SAME_STEP)
    with closing(env), registry.recorder("counter", env) as recorder:
        Player(env).play(recorder, 12)
    assert_counts_up(registry, "counter")
