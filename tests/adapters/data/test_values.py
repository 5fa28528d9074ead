import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from tests.adapters.data.datasets import Plane, episodes_as_arrays, read_all
from zpdrl.adapters.data import import_teacher
from zpdrl.errors import InvalidArgumentError


def with_spaces(observations=Plane.observation_space, actions=Plane.action_space):
    env = Plane()
    env.observation_space, env.action_space = observations, actions
    return env


def log_with(name, value):
    """Row 7 holds the value."""
    arrays = episodes_as_arrays([4, 6])
    del arrays["next_observations"]
    arrays[name] = arrays[name].astype(float)
    arrays[name][7] = value
    return arrays


@pytest.mark.parametrize(
    ("name", "value", "env", "message"),
    [
        ("observations", np.nan, None, "obs holds NaN"),
        ("observations", np.inf, None, "obs holds inf"),
        ("observations", 1e39, with_spaces(spaces.Box(-np.inf, np.inf, (2,))), r"obs holds 1e\+39"),
        ("observations", 255, with_spaces(spaces.Box(0, 9, (2,))), "obs holds 255, which is outside"),
        ("observations", 9, with_spaces(spaces.MultiDiscrete([9, 9])), "obs holds 9, which is outside"),
        ("actions", 80, with_spaces(actions=spaces.Box(-2, 2, (1,))), "action holds 80, which is outside"),
        ("actions", 2, "Plane-v0", "action holds 2, which is outside"),
        ("actions", 0.5, "Plane-v0", "action has float64 values that"),
        ("rewards", np.nan, None, "the reward is NaN"),
        ("timeouts", np.nan, None, "timeouts holds nan"),
    ],
)
def test_a_value_that_the_environment_cannot_make_is_refused_by_row(
    registry, name, value, env, message, any_piece_size
):
    with pytest.raises(InvalidArgumentError, match=f"in row 7, {message}"):
        import_teacher(registry, log_with(name, value), "demos", env=env)
    assert registry.teachers() == []


@pytest.mark.parametrize(
    ("name", "env"),
    [
        ("observations", with_spaces(spaces.Box(0, 9, (2,)))),
        ("observations", with_spaces(spaces.Box(0, 9, (2,), np.int32))),
        ("actions", with_spaces(actions=spaces.Box(-4, 4, (1,)))),
    ],
)
def test_a_value_that_overshoots_its_box_is_kept(registry, name, env):
    import_teacher(registry, log_with(name, 12), "demos", env=env)
    assert read_all(registry, "demos")["action" if name == "actions" else "obs"][7].max() == 12


def test_every_form_of_a_tuple_gives_the_same_rows(registry):
    space = gym.make("Blackjack-v1").observation_space
    hands = [(12, 3, 0), (20, 3, 1), (31, 10, 0)]
    flat = [spaces.flatten(space, hand).tolist() for hand in hands]
    forms = {"raw": hands, "flat": flat, "parts": dict(enumerate(np.transpose(hands)))}
    for name, obs in forms.items():
        log = {"obs": obs, "actions": [1, 0, 0], "rewards": [0, 1, -1], "terminated": [0, 1, 1], "truncated": [0] * 3}
        import_teacher(registry, log, name, env="Blackjack-v1")
        assert read_all(registry, name)["obs"].tolist() == flat
        registry.lesson(name, gym.make("Blackjack-v1")).close()
    with pytest.raises(InvalidArgumentError, match=r"in row 2, obs\[0\] \[32\] is outside"):
        import_teacher(registry, log | {"obs": [*hands[:2], (32, 1, 0)]}, "bust", env="Blackjack-v1")
