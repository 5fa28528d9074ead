"""What an agent saw, noted from outside the adapter, and small agents to see it."""

from copy import deepcopy

import numpy as np
import pytest
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import VecEnvWrapper

from tests.counting import Transition, assert_same, naive_row


def tiny():
    """New each time, because SAC writes into it."""
    return {"policy_kwargs": {"net_arch": [8], "features_extractor_class": FlattenExtractor}}


class VecSpy(VecEnvWrapper):
    def __init__(self, venv):
        super().__init__(venv)
        self.log, self.scores = [], []

    def reset(self):
        obs = self.venv.reset()
        self.obs = deepcopy(obs)
        return obs

    def step_async(self, actions):
        self.actions = actions.copy()
        super().step_async(actions)

    def step_wait(self):
        obs, rewards, dones, infos = self.venv.step_wait()
        for lane, (done, info) in enumerate(zip(dones, infos, strict=True)):
            after = deepcopy(info["terminal_observation"] if done else of_lane(obs, lane))
            cut = info["TimeLimit.truncated"]
            self.log.append(
                Transition(
                    lane, of_lane(self.obs, lane), self.actions[lane], rewards[lane], after, done and not cut, cut
                )
            )
            self.scores += [info["episode"]["r"]] if "episode" in info else []
        self.obs = deepcopy(obs)
        return obs, rewards, dones, infos


def of_lane(obs, lane):
    return {key: part[lane] for key, part in obs.items()} if isinstance(obs, dict) else obs[lane]


def channels_first(obs):
    return np.moveaxis(obs, -1, 0)


def unchanged(value):
    return value


def assert_samples_exact(model, teacher_log, student_log, see=unchanged, pay=unchanged, act=unchanged, rows=200):
    """Checks a batch against the logs. The functions turn a logged value into what the networks should get."""
    samples = model.replay_buffer.sample(rows, model.get_vec_normalize_env())
    obs, next_obs = (
        {key: part.numpy() for key, part in side.items()} if isinstance(side, dict) else side.numpy()
        for side in (samples.observations, samples.next_observations)
    )
    assert samples.is_teacher.sum() == rows // 2
    for row, key in enumerate(samples.keys.ravel().tolist()):
        log, step = (teacher_log, -1 - key) if key < 0 else (student_log, key)
        seen, action, reward, result, discount, _ = naive_row(log, step, model.gamma, model.n_steps)
        assert samples.is_teacher[row] == (key < 0)
        assert_same(obs, row, see(seen))
        assert_same(next_obs, row, see(result))
        np.testing.assert_allclose(samples.actions[row], np.ravel(act(action)), atol=1e-6)
        found = [samples.rewards[row, 0], samples.discounts[row, 0], samples.dones[row, 0]]
        np.testing.assert_allclose(found, [pay(np.float32(reward)), discount, discount == 0], rtol=1e-5)
    return samples


def assert_scores_equal_monitors(registry, teacher_spy, model, student_spy):
    assert [episode.score for episode in registry.episodes(model.teacher)] == teacher_spy.scores != []
    assert registry.lesson_summary(model.lesson.id).score == pytest.approx(
        np.mean(student_spy.scores[-100:]), rel=1e-12
    )
