"""An environment whose frames hold their own lane, episode and step, and a naive replay to compare with."""

from collections import namedtuple
from copy import deepcopy

import gymnasium as gym
import numpy as np
from gymnasium import spaces

Transition = namedtuple("Transition", "lane obs action reward next_obs terminated truncated")


class Counting(gym.Env):
    """Episodes have the given lengths in turn. Step n of an episode pays n. Odd episodes end by a time limit."""

    def __init__(self, lengths=(1, 2, 5), lane=0, shape=(32, 32), truncates=lambda episode: episode % 2 == 1):
        self.observation_space = spaces.Box(0, 255, shape, np.uint8)
        self.action_space = spaces.Discrete(3)
        # Not kept as `lengths`, so that a lesson takes any two of these for one task.
        self.plan, self.lane, self.truncates = lengths, lane, truncates
        self.episode = -1

    def frame(self):
        frame = np.zeros(self.observation_space.shape, np.uint8)
        frame.flat[:4] = self.lane + 1, self.episode // 256, self.episode % 256, self.count % 256
        frame.flat[-1] = self.count % 256
        return frame

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episode, self.count = self.episode + 1, 0
        return self.frame(), {}

    def step(self, action):
        self.count += 1
        done = self.count == self.plan[self.episode % len(self.plan)]
        truncated = done and self.truncates(self.episode)
        return self.frame(), float(self.count), done and not truncated, truncated, {}


class Spy(gym.Wrapper):
    """Notes each real transition from below any vector environment, so it knows nothing of autoreset modes."""

    def __init__(self, env, log, lane=0):
        super().__init__(env)
        self.log, self.lane = log, lane

    def reset(self, **options):
        obs, info = self.env.reset(**options)
        self.obs = deepcopy(obs)
        return obs, info

    def step(self, action):
        obs, reward, terminated, truncated, info = self.env.step(action)
        self.log.append(Transition(self.lane, self.obs, deepcopy(action), reward, deepcopy(obs), terminated, truncated))
        self.obs = deepcopy(obs)
        return obs, reward, terminated, truncated, info


def stacked(env, padding="zero"):
    return gym.wrappers.FrameStackObservation(env, 4, padding_type=padding)


class Player:
    """Steps an environment at random, and shows each tick to a recorder or a lesson."""

    def __init__(self, env, seed=0):
        self.env = env
        env.action_space.seed(seed)
        self.obs, _ = env.reset(seed=seed)

    def play(self, target, ticks):
        env, ended = self.env, []
        for _ in range(ticks):
            action = env.action_space.sample()
            next_obs, reward, terminated, truncated, info = env.step(action)
            ended += target.observe(self.obs, action, reward, next_obs, terminated, truncated, info)
            self.obs, done = next_obs, np.logical_or(terminated, truncated)
            if not isinstance(env, gym.vector.VectorEnv):
                self.obs = env.reset()[0] if done else next_obs
            elif env.unwrapped.autoreset_mode == gym.vector.AutoresetMode.DISABLED and done.any():
                self.obs, _ = env.reset(options={"reset_mask": done})
        return ended


def naive_row(log, step, gamma, n_step):
    """obs, action, reward, next_obs and discount of the row at a step, and whether the row is complete."""
    first, reward, count = log[step], 0.0, 0
    for last in (each for each in log[step:] if each.lane == first.lane):
        reward += gamma**count * last.reward
        count += 1
        if last.terminated or last.truncated or count == n_step:
            break
    complete = bool(last.terminated or last.truncated or count == n_step)
    return first.obs, first.action, reward, last.next_obs, 0.0 if last.terminated else gamma**count, complete


def assert_same(batched, row, expected):
    if isinstance(expected, dict):
        assert batched.keys() == expected.keys()
        for key in expected:
            assert_same(batched[key], row, expected[key])
    else:
        expected = np.asarray(expected)
        assert (batched.dtype, batched[row].shape) == (expected.dtype, expected.shape)
        assert batched[row].tobytes() == expected.tobytes()


def assert_rows_exact(batch, teacher_log, student_log, gamma=0.99, n_step=1):
    for row, key in enumerate(batch.key.tolist()):
        log, step = (teacher_log, -1 - key) if key < 0 else (student_log, key)
        obs, action, reward, next_obs, discount, complete = naive_row(log, step, gamma, n_step)
        assert complete or key < 0
        assert batch.is_teacher[row] == (key < 0) == (batch.snapshot[row] >= 0)
        assert_same(batch.obs, row, obs)
        assert_same(batch.action, row, action)
        assert_same(batch.next_obs, row, next_obs)
        np.testing.assert_allclose([batch.reward[row], batch.discount[row]], [reward, discount], rtol=1e-6)


def record_ladder(registry, name, scores, window=20):
    """A teacher on the plain counting environment, whose snapshots have the given scores. Returns its log."""
    log = []
    env = Spy(Counting(), log)
    with registry.recorder(name, env) as recorder:
        Player(env).play(recorder, window * len(scores))
        for index, score in enumerate(scores):
            recorder.snapshot(index * window, (index + 1) * window, score)
    return log
