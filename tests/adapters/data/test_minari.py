import json
import sys

import gymnasium as gym
import h5py
import minari
import numpy as np
import pytest
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer

from tests.adapters.data.datasets import Plane, read_all, record, three_lanes
from tests.counting import Counting, Player, Spy
from zpdrl.adapters.data import export_teacher, import_teacher
from zpdrl.errors import FailedPreconditionError, InvalidArgumentError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # Minari asks for authors and descriptions.


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    return tmp_path


def written_by_minari(env, episodes=4, **options):
    env.action_space.seed(0)
    buffers = []
    for seed in range(episodes):
        observations, ticks = [env.reset(seed=seed)[0]], []
        while not ticks or not any(ticks[-1][2:]):
            action = env.action_space.sample()
            obs, reward, terminated, truncated, _ = env.step(action)
            observations.append(obs)
            ticks.append((action, reward, terminated, truncated))
        columns = dict(
            zip(["actions", "rewards", "terminations", "truncations"], map(list, zip(*ticks, strict=True)), strict=True)
        )
        buffers.append(EpisodeBuffer(observations=observations, **columns))
    known = {"env": env} if env.spec else {"observation_space": env.observation_space, "action_space": env.action_space}
    return minari.create_dataset_from_buffers("mine/demos-v0", buffers, **known, **options)


def edit_metadata(dataset, **changes):
    path = dataset.storage.data_path / "metadata.json"
    metadata = json.loads(path.read_text()) | changes
    path.write_text(json.dumps({key: value for key, value in metadata.items() if value is not None}))


def assert_holds(dataset, steps):
    episodes = list(dataset.iterate_episodes())
    for column, pick in {
        "obs": lambda episode: episode.observations[:-1],
        "next_obs": lambda episode: episode.observations[1:],
        "action": lambda episode: episode.actions,
        "reward": lambda episode: episode.rewards,
        "terminated": lambda episode: episode.terminations,
        "truncated": lambda episode: episode.truncations,
    }.items():
        np.testing.assert_array_equal(np.concatenate([pick(each) for each in episodes]), steps[column], strict=True)


@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
@pytest.mark.parametrize(
    ("make", "jpeg"),
    [(lambda: gym.make("CartPole-v1"), True), (Counting, True), (Counting, False)],
    ids=["cartpole", "jpeg", "images"],
)
def test_a_dataset_written_by_minari_imports(registry, make, jpeg, data_format, any_piece_size):
    dataset = written_by_minari(make(), jpeg_encoding=jpeg, data_format=data_format)
    import_teacher(registry, "mine/demos-v0", "demos")
    assert_holds(dataset, read_all(registry, "demos"))
    assert [each.score for each in registry.episodes("demos")] == [each.rewards.sum() for each in dataset]
    with registry.lesson("demos", make()) as lesson:
        assert lesson.sample(4).is_teacher.all()


def test_the_game_and_its_reward_wrappers_are_read_from_the_spec(registry):
    dataset = written_by_minari(gym.wrappers.ClipReward(gym.make("CartPole-v1"), -1, 1))
    teacher = import_teacher(registry, dataset.storage.data_path, "demos")
    assert teacher.env_id == "CartPole-v1"
    assert teacher.preprocessing == {"life_terminal": "false", "reward": "clipped", "score": "learning"}
    with pytest.raises(FailedPreconditionError, match="is of CartPole-v1, not Acrobot-v1"):
        import_teacher(registry, "mine/demos-v0", "other", env="Acrobot-v1")


def test_an_entry_point_is_never_imported(registry, root, monkeypatch):
    dataset = written_by_minari(gym.make("CartPole-v1"))
    (root / "planted.py").write_text("")
    monkeypatch.syspath_prepend(root)
    spec = json.loads(dataset.env_spec.to_json()) | {"entry_point": "planted:Env"}
    edit_metadata(dataset, env_spec=json.dumps(spec), observation_space=None, action_space=None)
    with pytest.raises(InvalidArgumentError, match="does not list its spaces"):
        import_teacher(registry, "mine/demos-v0", "demos")
    assert import_teacher(registry, "mine/demos-v0", "demos", env="CartPole-v1").steps == dataset.total_steps
    assert "planted" not in sys.modules


def shorten_observations(dataset, path):
    with h5py.File(path, "a") as file:
        file["episode_2/observations"].resize(3, axis=0)


def link_to_another_file(dataset, path):
    with h5py.File(path, "a") as file, h5py.File(path.with_name("other.hdf5"), "w") as other:
        other["rewards"] = file["episode_1"].pop("rewards")[()]
        file["episode_1/rewards"] = h5py.ExternalLink("other.hdf5", "rewards")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda _, path: path.write_bytes(path.read_bytes()[:-999]), "main_data.hdf5: it is truncated or damaged"),
        (lambda _, path: path.unlink(), "main_data.hdf5: .*No such file"),
        (lambda _, path: path.with_name("metadata.json").write_text("{"), "metadata.json: it is truncated"),
        (lambda dataset, _: edit_metadata(dataset, total_steps=5), "metadata.json says 5"),
        (lambda dataset, _: edit_metadata(dataset, total_episodes=3), "4 episodes, but metadata.json says 3"),
        (shorten_observations, r"\(episode 2\): observations has shape \(3, 4\)"),
        (link_to_another_file, r"\(episode 1\): its 'rewards' points elsewhere"),
    ],
)
def test_a_damaged_dataset_is_refused(registry, damage, message):
    dataset = written_by_minari(gym.make("CartPole-v1"))
    damage(dataset, dataset.storage.data_path / "main_data.hdf5")
    with pytest.raises(InvalidArgumentError, match=message):
        import_teacher(registry, "mine/demos-v0", "demos")
    assert registry.teachers() == []


@pytest.mark.parametrize("make", [Counting, lambda: gym.make("Pendulum-v1")], ids=["images", "continuous"])
def test_an_export_loads_in_minari_with_identical_arrays(registry, root, make, any_piece_size):
    env = make()
    record(registry, "teacher", env, 230)
    export_teacher(registry, "teacher", root / "mine" / "out-v0", format="minari")
    dataset = minari.load_dataset("mine/out-v0")
    assert (dataset.spec.dataset_id, dataset.total_steps) == ("out-v0", 230)
    assert (dataset.observation_space, dataset.action_space) == (env.observation_space, env.action_space)
    assert_holds(dataset, read_all(registry, "teacher"))


def test_lanes_become_episodes_of_their_own(registry, root):
    record(registry, "teacher", three_lanes(), 9)
    export_teacher(registry, "teacher", root / "out", format="minari")
    lanes = [each.observations[:, -1, 0, 0].tolist() for each in minari.load_dataset("out")]
    assert lanes == [[1] * 2, [2] * 8, [3] * 10, [1] * 3, [1] * 6, [2] * 3, [1] * 2]


def test_dict_spaces_load_in_minari(registry, root):
    space = spaces.Dict(
        bits=spaces.MultiBinary(3),
        deep=spaces.Dict(dice=spaces.MultiDiscrete([6, 4], start=[1, 1]), side=spaces.Discrete(3, start=-1)),
    )
    log = []
    env = Spy(gym.wrappers.TransformObservation(Counting(), lambda _: space.sample(), space), log)
    with registry.recorder("teacher", env) as recorder:
        Player(env).play(recorder, 8)
    export_teacher(registry, "teacher", root / "out", format="minari")
    dataset = minari.load_dataset("out")
    assert dataset.observation_space == space
    assert dataset[2].observations["deep"]["dice"][1:].tolist() == [
        s.next_obs["deep"]["dice"].tolist() for s in log[3:]
    ]


def halved():
    return gym.wrappers.ClipReward(gym.wrappers.RecordEpisodeStatistics(gym.make("CartPole-v1")), 0, 0.5)


class SquaredReward(gym.RewardWrapper, gym.utils.RecordConstructorArgs):
    def __init__(self, env):
        gym.utils.RecordConstructorArgs.__init__(self)
        super().__init__(env)

    def reward(self, reward):
        return reward**2


@pytest.mark.parametrize(
    "make",
    [
        halved,
        lambda: SquaredReward(gym.wrappers.RecordEpisodeStatistics(gym.make("CartPole-v1"))),
        lambda: gym.wrappers.FrameStackObservation(gym.make("CartPole-v1"), 2, padding_type="zero"),
        lambda: gym.make("FrozenLake-v1", desc=["SF", "HG"], max_episode_steps=9),
        lambda: gym.wrappers.AtariPreprocessing(gym.make("ale_py:ALE/Pong-v5", frameskip=1, max_episode_steps=60)),
    ],
    ids=["clipped", "own-wrapper", "stacked", "own-map", "atari"],
)
def test_a_dataset_teaches_the_environment_that_made_it(registry, make):
    written_by_minari(make())
    for name, env in (("unnamed", None), ("named", make())):
        import_teacher(registry, "mine/demos-v0", name, env=env)
        registry.lesson(name, make()).close()


@pytest.mark.parametrize(
    ("make", "named", "message"),
    [
        (lambda: gym.wrappers.RescaleAction(gym.make("Pendulum-v1"), -1, 1), lambda: "Pendulum-v1", r"from \[-1.\]"),
        (halved, lambda: gym.make("CartPole-v1"), "reward: clipped to 0..0.5 in the dataset, raw"),
        (lambda: gym.make("CartPole-v1"), halved, "reward: raw in the dataset"),
        (lambda: gym.make("Pendulum-v1", g=3), lambda: gym.make("Pendulum-v1"), "g: 3 in the dataset, 10"),
        (lambda: gym.make("CartPole-v1", max_episode_steps=9), lambda: gym.make("CartPole-v1"), "steps: 9 in"),
        (lambda: gym.wrappers.NormalizeObservation(gym.make("CartPole-v1")), lambda: None, "running statistics"),
    ],
    ids=["bounds", "wrapper", "no-wrapper", "argument", "time-limit", "drift"],
)
def test_a_named_environment_hides_nothing_that_the_dataset_says(registry, make, named, message):
    written_by_minari(make(), episodes=1)
    with pytest.raises(FailedPreconditionError, match=message):
        import_teacher(registry, "mine/demos-v0", "demos", env=named())


def test_with_an_id_the_datasets_arguments_and_that_ids_other_defaults_are_kept(registry):
    written_by_minari(gym.make("FrozenLake-v1", is_slippery=False, max_episode_steps=9))
    arguments = import_teacher(registry, "mine/demos-v0", "demos", env="FrozenLake-v1").arguments
    assert (arguments["is_slippery"], arguments["max_episode_steps"]) == ("false", "9")
    assert "SFFF" in arguments["desc"]


@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
def test_text_is_left_out_and_a_tuple_is_flattened_with_no_environment(registry, data_format):
    space = spaces.Dict(task=spaces.Text(8), at=spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 9, (1,))]))
    seen = {"task": ["fetch"] * 2, "at": (np.array([1, 0]), np.array([[3], [4]], np.float32))}
    episode = EpisodeBuffer(observations=seen, actions=[0], rewards=[1.0], terminations=[True], truncations=[False])
    known = {"observation_space": space, "action_space": spaces.Discrete(2), "data_format": data_format}
    minari.create_dataset_from_buffers("task-v0", [episode], **known)
    import_teacher(registry, "task-v0", "demos")
    steps = read_all(registry, "demos")
    assert (steps["obs"].tolist(), steps["next_obs"].tolist()) == ([[0, 1, 3]], [[1, 0, 4]])


def test_an_environment_may_leave_keys_out(registry):
    space = spaces.Dict(task=spaces.Text(8), at=spaces.Discrete(5), goal=spaces.Discrete(5))
    seen = {"task": ["fetch"] * 2, "at": np.array([1, 2]), "goal": np.array([4, 4])}
    episode = EpisodeBuffer(observations=seen, actions=[0], rewards=[1.0], terminations=[True], truncations=[False])
    env = Plane()
    minari.create_dataset_from_buffers("task-v0", [episode], observation_space=space, action_space=env.action_space)
    env.observation_space = spaces.Dict(at=space["at"])
    import_teacher(registry, "task-v0", "demos", env=env)
    assert [list(field.path) for field in registry.environment("demos").observation] == [["at"]]
