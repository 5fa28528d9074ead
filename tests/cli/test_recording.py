"""`zpdrl teachers record`."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import SAC

from tests.spaces import assert_counts_up
from zpdrl.errors import AlreadyExistsError, InvalidArgumentError, NotFoundError

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def record(zpdrl):
    def run(env, code, *words):
        Path("mine.py").write_text(code)
        return zpdrl("teachers", "record", env, "--policy", "mine.py:act", "--name", "demos", *words)

    return run


def test_a_scripted_controller_becomes_a_teacher_of_train(record, zpdrl, registry):
    printed = record("MountainCar-v0", "def act(obs): return 2.0 * (obs[1] > 0)", "--episodes=3", "--tag=pump").stdout
    teacher, scores = registry.teacher("demos"), [episode.score for episode in registry.episodes("demos")]
    assert len(set(scores)) > 1 and min(scores) > -200 and "in 3 episodes" in printed
    assert [(each.stop, each.episodes) for each in teacher.snapshots] == [(-sum(scores), 3)]
    assert (teacher.tags, teacher.settings["policy"]) == (["pump"], "mine.py:act")
    (steps,) = registry.read("demos")
    np.testing.assert_array_equal(steps.action, 2 * (steps.obs[:, 1] > 0))
    assert "Trained" in zpdrl("train", "MountainCar-v0", "--teacher", "demos", "--steps", "40").stdout
    with pytest.raises(AlreadyExistsError):
        record("MountainCar-v0", "def act(obs): return 0")


def test_the_stable_baselines3_example_records_its_models_actions(zpdrl, registry):
    (model := SAC("MlpPolicy", "Pendulum-v1", policy_kwargs={"net_arch": [8]}, buffer_size=1)).save("model.zip")
    zpdrl("teachers", "record", "Pendulum-v1", f"--policy={EXAMPLES}/sb3_policy.py:act", "--episodes=1", "--name=sac")
    (steps,) = registry.read("sac")
    np.testing.assert_allclose(steps.action, model.predict(steps.obs, deterministic=True)[0], atol=1e-5)
    assert len(steps.step) == 200


def test_actions_are_clipped_and_a_policy_with_a_memory_is_reset(record, registry):
    code = """
class Ramp:
    def reset(self):
        self.torque = 0
    def __call__(self, obs):
        self.torque += 1
        return self.torque
act = Ramp()
"""
    record("Pendulum-v1", code, "--episodes=2", "--env-arg=max_episode_steps=3", "--env-arg=g=3.5")
    assert next(registry.read("demos")).action.ravel().tolist() == [1, 2, 2] * 2
    registry.lesson("demos", gym.make("Pendulum-v1", g=3.5, max_episode_steps=3)).close()


def test_an_environment_of_the_users_own_may_reuse_its_array(record, registry):
    record("mine.py:Reusing", "from tests.spaces import Reusing\ndef act(obs): return 0", "--episodes=2")
    assert_counts_up(registry, "demos")


def test_an_atari_game_is_recorded_as_train_sees_it(record, zpdrl, registry):
    record("ALE/Breakout-v5", "def act(obs): return int(obs.shape == (4, 84, 84))", "--episodes=1")
    assert {*np.concatenate([steps.action for steps in registry.read("demos")])} == {1}
    small = ["--steps=8", "--set=hidden=8", "--set=batch_size=2", "--set=threads=1", "--set=eval_every=0"]
    assert "Trained" in zpdrl("train", "Breakout", "--teacher=demos", *small).stdout


@pytest.mark.parametrize(
    ("code", "error", "message"),
    [
        ("def act(obs): return 0, None", InvalidArgumentError, "predict"),
        ("def act(obs): return 0.5", InvalidArgumentError, "one action of Discrete"),
        ("def act(obs): return 7", InvalidArgumentError, "one action of Discrete"),
        ("def act(obs): pass", InvalidArgumentError, "returned None"),
        ("def act(obs): return 1 / 0", InvalidArgumentError, "ZeroDivisionError"),
        ("def acts(obs): return 0", NotFoundError, "Did you mean 'acts'"),
        ("import nothing_like_it", InvalidArgumentError, "ModuleNotFoundError"),
    ],
)
def test_a_bad_policy_is_refused_and_leaves_nothing(record, registry, code, error, message):
    with pytest.raises(error, match=message):
        record("CartPole-v1", code)
    assert not registry.teachers()


def test_the_steps_before_a_failure_are_kept(record, registry):
    with pytest.raises(InvalidArgumentError, match="StopIteration") as failure:
        record("CartPole-v1", "actions = iter([0] * 30)\ndef act(obs): return next(actions)")
    assert "teachers finish" in failure.value.__notes__[0]
    assert registry.finish("demos").steps == 30
