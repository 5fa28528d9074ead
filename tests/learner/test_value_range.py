import gymnasium as gym
import pytest
from gymnasium import spaces

from zpdrl.learner.algorithms.value_range import ValueRange
from zpdrl.learner.runs import CHECKPOINT
from zpdrl.learner.runs.checkpoint import load_checkpoint
from zpdrl.learner.settings import resolve
from zpdrl.learner.training import train


class Rich(gym.Env):
    """Pays 300 for naming the bit shown and 200 for the other, so every value is far above 100."""

    observation_space, action_space = spaces.Discrete(2), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bit = int(self.np_random.integers(2))
        return self.bit, {}

    def step(self, action):
        reward = 300.0 if action == self.bit else 200.0
        return self.reset()[0], reward, False, False, {}


gym.register("Rich-v0", Rich, max_episode_steps=10)
RAINBOW = {"env": "Rich-v0", "agent": "rainbow", "gamma": 0.5, "hidden": 32, "learning_rate": 0.01}


def ends_after(rewards, terminated=(), **settings):
    atoms = ValueRange(resolve(RAINBOW | settings))
    atoms.cover([0] * len(rewards), rewards, [step in terminated for step in range(len(rewards))])
    return atoms.low, atoms.high


@pytest.mark.parametrize(
    ("rewards", "terminated", "ends"),
    [
        ([40, 40, 40], [], (-100, 100)),
        ([80, 80], [], (-100, 1.5 * 120)),
        ([80, 80], [0], (-100, 100)),
        ([-400, 150], [], (1.5 * -400, 1.5 * 150)),
    ],
)
def test_the_range_covers_every_discounted_run_of_rewards(rewards, terminated, ends):
    assert ends_after(rewards, terminated) == ends


def test_an_end_that_the_user_or_a_preset_chose_stays():
    assert ends_after([-400, 400], v_min=-5) == (-5, 600)
    assert ends_after([-400, 400], preset="dopamine-rainbow") == (-100, 100)


def test_rainbow_learns_values_beyond_its_first_range(registry, tmp_path):
    settings = resolve(RAINBOW | {"steps": 800, "eval_every": 800, "eval_epsilon": 0, "record": "rich"})
    assert train(settings, registry, tmp_path / "teacher").evaluations[-1]["score"] == 3000

    def first_checkpoint(_):
        ends.append(load_checkpoint(tmp_path / "student" / CHECKPOINT)[1]["online"]["support"].numpy())

    ends = []
    train(resolve(RAINBOW | {"steps": 8, "teacher": "rich"}), registry, tmp_path / "student", on_start=first_checkpoint)
    assert ends[0][-1] >= 600
