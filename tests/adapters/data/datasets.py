"""Recordings and files for the tests of import and export, and the comparison of two teachers."""

import gzip

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from tests.counting import Counting, Player, stacked

COLUMNS = ("lane", "obs", "action", "reward", "next_obs", "terminated", "truncated", "first")


def read_all(registry, name):
    """Each column of a teacher as one array. The leaves of a Dict are columns of their own."""

    def leaves(column, value):
        if isinstance(value, dict):
            return [leaf for key in value for leaf in leaves(f"{column}/{key}", value[key])]
        return [(column, value)]

    pieces = [
        dict(leaf for column in COLUMNS for leaf in leaves(column, getattr(steps, column)))
        for steps in registry.read(name)
    ]
    return {column: np.concatenate([piece[column] for piece in pieces]) for column in pieces[0]}


def assert_same_teacher(registry, name, other):
    ours, theirs = read_all(registry, name), read_all(registry, other)
    assert ours.keys() == theirs.keys()
    for column, values in ours.items():
        assert (values.dtype, values.shape) == (theirs[column].dtype, theirs[column].shape), column
        assert values.tobytes() == theirs[column].tobytes(), column
    assert registry.episodes(name) == registry.episodes(other)
    assert registry.environment(name) == registry.environment(other)
    assert registry.snapshots(name) == registry.snapshots(other)
    assert registry.teacher(name).settings == registry.teacher(other).settings


def record(registry, name, env, ticks, **options):
    with registry.recorder(name, env, **options) as recorder:
        Player(env).play(recorder, ticks)


def three_lanes(mode=AutoresetMode.SAME_STEP):
    lengths = [(1, 2, 5), (7, 3), (40,)]
    makers = [lambda lane=lane: stacked(Counting(lengths[lane], lane)) for lane in range(3)]
    return SyncVectorEnv(makers, autoreset_mode=mode)


class Lives(gym.Wrapper):
    """Clips rewards, and ends an episode every second step of a game that goes on."""

    zpdrl_preprocessing = {"reward": "clipped", "life_terminal": "true", "frame_skip": "4"}  # noqa: RUF012

    def __init__(self, env):
        super().__init__(gym.wrappers.RecordEpisodeStatistics(env))
        self.over = True

    def reset(self, **options):
        if self.over:
            self.obs, _ = self.env.reset(**options)
        return self.obs, {}

    def step(self, action):
        self.obs, reward, terminated, truncated, info = self.env.step(action)
        self.over = terminated or truncated
        return self.obs, min(reward, 1.0), terminated or (reward % 2 == 0 and not truncated), truncated, info


class Plane(gym.Env):
    """Has the spaces of `episodes_as_arrays`."""

    observation_space = gym.spaces.Box(0, 999, (2,))
    action_space = gym.spaces.Discrete(2)


gym.register("Plane-v0", Plane, max_episode_steps=200)
gym.register("EndlessPlane-v0", Plane)


def scores(registry, name="demos"):
    return [episode.score for episode in registry.episodes(name)]


def episodes_as_arrays(lengths, timeouts=(), finished=True):
    """D4RL's arrays. Step n of episode e observes (e, n) and pays e + 1. `timeouts` lists episodes."""
    episode = np.repeat(np.arange(len(lengths)), lengths)
    step = np.concatenate([np.arange(length) for length in lengths])
    last = step == np.repeat(lengths, lengths) - 1
    last[-1] = finished
    return {
        "observations": np.stack([episode, step], axis=1).astype(np.float32),
        "next_observations": np.stack([episode, step + 1], axis=1).astype(np.float32),
        "actions": step % 2,
        "rewards": (episode + 1).astype(np.float32),
        "terminals": last & ~np.isin(episode, timeouts),
        "timeouts": last & np.isin(episode, timeouts),
    }


class CircularBuffer:
    """Stores rows the way Dopamine's buffer does, with junk in those that were never written."""

    def __init__(self, folder, capacity, frame_shape=(32, 32)):
        folder.mkdir(exist_ok=True)
        self.folder, self.count, self.starts_episode = folder, 0, True
        self.store = {
            "observation": np.full((capacity, *frame_shape), 99, np.uint8),
            "action": np.full(capacity, 99, np.int32),
            "reward": np.full(capacity, np.nan, np.float32),
            "terminal": np.full(capacity, 99, np.uint8),
        }

    def add(self, frame, action, reward, terminal, episode_end=False):
        for row in [(0, 0, 0, 0)] * (3 * self.starts_episode) + [(frame, action, reward, terminal)]:
            for array, value in zip(self.store.values(), row, strict=True):
                array[self.count % len(array)] = value
            self.count += 1
        self.starts_episode = bool(terminal or episode_end)

    def save(self, number, count=None):
        arrays = {f"$store$_{name}": array for name, array in self.store.items()}
        for name, array in (arrays | {"add_count": np.array(self.count if count is None else count)}).items():
            with gzip.open(self.folder / f"{name}_ckpt.{number}.gz", "wb", compresslevel=1) as file:
                np.save(file, array)
