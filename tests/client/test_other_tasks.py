"""A student must be in its teacher's task, whatever that is called."""

from types import SimpleNamespace

import ale_py
import gymnasium as gym
import pytest
import torch
from gymnasium import spaces
from gymnasium.envs.box2d import LunarLander
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.wrappers import FrameStackObservation, RecordEpisodeStatistics, TimeLimit

from tests.counting import Player
from zpdrl.client.environments.description import describe
from zpdrl.errors import FailedPreconditionError

gym.register_envs(ale_py)
MAP = ["SFFF", "FHFH", "FFFH", "HFFG"]


class Corridor(gym.Env):
    observation_space, action_space = spaces.Box(0, 99, (1,)), spaces.Discrete(2)

    def __init__(self, length=5, layout=None, api_key="", seed=0, **options):
        self.length = length

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 1.0, True, False, {}


class Mapped(Corridor):
    def __init__(self, rows):
        self.rows = rows


class Scale(gym.RewardWrapper):
    def __init__(self, env, factor):
        super().__init__(RecordEpisodeStatistics(env))
        self.factor = factor

    def reward(self, reward):
        return self.factor * reward


def namesake():
    class Corridor(globals()["Corridor"]):
        """Another task, with the same name and spaces."""

    return Corridor


gym.register("Corridor-v0", Corridor)
gym.register("Hallway-v3", Corridor)
gym.register("Maze-v0", namesake())
gym.register("Made-v0", lambda slope=0.0: Corridor(length=7))
gym.register("Pole-v7", "gymnasium.envs.classic_control:CartPoleEnv", max_episode_steps=500)


def make(name, **arguments):
    return lambda: gym.make(name, **arguments)


def teach(registry, env):
    with registry.recorder("teacher", env) as recorder:
        Player(env).play(recorder, 5)
        recorder.snapshot(0, 5, score=0.0)


@pytest.mark.filterwarnings("ignore:.*out of date")
@pytest.mark.parametrize(
    ("teacher", "student", "names"),
    [
        (make("FrozenLake-v1", is_slippery=False), make("FrozenLake-v1"), ["is_slippery"]),
        (make("FrozenLake-v1", desc=["SHFG", *MAP[1:]]), make("FrozenLake-v1"), ["desc"]),
        (make("LunarLander-v3"), make("LunarLander-v3", gravity=-2.0, enable_wind=True), ["enable_wind", "gravity"]),
        (lambda: LunarLander(gravity=-2.0), LunarLander, ["gravity"]),
        (make("CartPole-v1", sutton_barto_reward=True), make("CartPole-v1"), ["sutton_barto_reward"]),
        (make("CartPole-v0"), make("CartPole-v1"), ["max_episode_steps"]),
        (make("CartPole-v1"), lambda: TimeLimit(gym.make("CartPole-v1"), 50), ["max_episode_steps"]),
        (make("CartPole-v1"), CartPoleEnv, ["max_episode_steps"]),
        (make("ALE/Breakout-v5", mode=12, difficulty=1), make("ALE/Breakout-v5"), ["difficulty", "mode"]),
        (make("minigrid:MiniGrid-Empty-5x5-v0"), make("minigrid:MiniGrid-Empty-6x6-v0"), ["size"]),
        (make("Corridor-v0"), make("Corridor-v0", wind=2), ["wind"]),
        (make("Corridor-v0", layout={"walls": [1]}), make("Corridor-v0", layout={"walls": [2]}), ["layout"]),
        (make("Corridor-v0", layout="#" * 999), make("Corridor-v0", layout="#" * 998), ["layout"]),
        *(
            (make("Corridor-v0", layout=there), make("Corridor-v0", layout=here), ["layout"])
            for there, here in [
                ({(1, 1)}, {(2, 2)}),
                (torch.ones(2), torch.zeros(2)),
                (SimpleNamespace(walls=1), SimpleNamespace(walls=2)),
                ({"walls": 1, "other": object()}, {"walls": 2, "other": object()}),
                (min, max),
            ]
        ),
        (lambda: Mapped(["S.G"]), lambda: Mapped(["G.S"]), ["rows"]),
        (lambda: Scale(Corridor(), 0.1), lambda: Scale(Corridor(), -10), ["Scale.factor"]),
        (make("Corridor-v0"), make("Maze-v0"), ["game"]),
        (make("Made-v0"), make("Made-v0", slope=0.5), ["slope"]),
        (lambda: Corridor(length=6), Corridor, ["length"]),
        (
            lambda: FrameStackObservation(gym.make("CartPole-v1"), 2, padding_type="zero"),
            lambda: FrameStackObservation(gym.make("CartPole-v1"), 2),
            ["stack_padding"],
        ),
    ],
)
def test_a_difference_is_refused_by_name_unless_it_is_named_as_intended(registry, teacher, student, names):
    teach(registry, teacher())
    with pytest.raises(FailedPreconditionError) as refusal:
        registry.lesson("teacher", student())
    assert [line.split(":")[0].strip() for line in str(refusal.value).splitlines()[1:]] == names
    assert f"allow_different={names}" in str(refusal.value)
    with pytest.raises(FailedPreconditionError, match=names[0]):
        registry.lesson("teacher", student(), allow_different=[*names[1:], "another"])
    with registry.lesson("teacher", student(), allow_different=names) as lesson:
        assert lesson.sample(4).is_teacher.all()


@pytest.mark.parametrize(
    ("teacher", "student"),
    [
        (make("CartPole-v1", render_mode="rgb_array"), make("Pole-v7", sutton_barto_reward=False)),
        (make("CartPole-v1"), lambda: TimeLimit(CartPoleEnv(), 500)),
        (make("CartPole-v1"), lambda: gym.make_vec("CartPole-v1", 2)),
        (make("LunarLander-v3", gravity=-10), lambda: TimeLimit(LunarLander(), 1000)),
        (make("FrozenLake-v1", desc=tuple(MAP), map_name=None), make("FrozenLake-v1")),
        (make("FrozenLake8x8-v1"), make("FrozenLake-v1", map_name="8x8", max_episode_steps=200)),
        (make("ALE/Breakout-v5", mode=0, difficulty=0), make("ALE/Breakout-v5")),
        (make("Corridor-v0", seed=1, api_key="a", layout=object()), make("Hallway-v3", seed=2, api_key="b")),
    ],
)
def test_the_same_task_is_accepted_under_any_name(registry, teacher, student):
    teach(registry, teacher())
    with registry.lesson("teacher", student()) as lesson:
        assert lesson.sample(4).is_teacher.all()


def test_other_spaces_cannot_be_allowed(registry):
    teach(registry, gym.make("FrozenLake8x8-v1"))
    with pytest.raises(FailedPreconditionError, match="observations") as refusal:
        registry.lesson("teacher", gym.make("FrozenLake-v1"), allow_different=["observations", "desc", "map_name"])
    assert "allow_different" not in str(refusal.value)


def test_arguments_that_a_teacher_lacks_are_not_compared(registry):
    environment = describe(gym.make("Corridor-v0")).layout.environment
    for field in ("arguments", "implementation"):
        environment.ClearField(field)
    with registry.recorder("teacher", environment) as recorder:
        Player(Corridor()).play(recorder, 5)
    with registry.lesson("teacher", gym.make("Corridor-v0", length=9, wind=2)) as lesson:
        assert lesson.sample(4).is_teacher.all()


def test_a_file_counts_by_its_content_and_no_path_or_secret_is_stored(registry, tmp_path):
    here, there = tmp_path / "here.txt", tmp_path / "there.txt"
    here.write_text("##."), there.write_text("##.")
    teach(registry, gym.make("Corridor-v0", layout=here, api_key="hunter2", service={"password": "hunter2"}))
    assert not any(word in str(registry.environment("teacher")) for word in ("hunter2", "here.txt"))
    registry.lesson("teacher", gym.make("Corridor-v0", layout=str(there), service={})).close()
    here.write_text("#..")
    with pytest.raises(FailedPreconditionError, match="layout"):
        registry.lesson("teacher", gym.make("Corridor-v0", layout=here, service={}))


def test_a_lesson_resumes_only_in_its_own_task(registry):
    with registry.lesson(None, gym.make("Corridor-v0")) as lesson:
        state = lesson.state_dict()
    with pytest.raises(FailedPreconditionError, match="length: 5 there, 6 here"):
        registry.lesson(None, gym.make("Corridor-v0", length=6), resume=state)
