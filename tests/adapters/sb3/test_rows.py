"""Sampled rows equal what the agent saw, under each of Stable-Baselines3's wrappers."""

from contextlib import closing
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3 import A2C, DQN, PPO
from stable_baselines3.common.atari_wrappers import ClipRewardEnv
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack, VecMonitor, VecNormalize

from tests.adapters.sb3.spying import VecSpy, assert_samples_exact, assert_scores_equal_monitors, channels_first, tiny
from tests.counting import Counting, Player, Spy
from tests.spaces import Reusing, Sampling, assert_counts_up
from zpdrl.adapters.sb3 import RecordTeacher, TaughtDQN, TaughtSAC, TaughtTD3
from zpdrl.adapters.sb3.environments import outline
from zpdrl.client.environments.description import describe
from zpdrl.errors import FailedPreconditionError

LENGTHS = [(1, 2, 5), (7, 3), (4,)]
WHOLE = {"snapshot_every": None}


def counting(lane, shape=(32, 32, 1)):
    return Monitor(Counting(LENGTHS[lane], lane, shape))


def stacked_lanes():
    return VecSpy(VecFrameStack(DummyVecEnv([partial(counting, lane) for lane in range(3)]), 4))


def record_ppo(registry, env, steps=120, policy="MlpPolicy", **arguments):
    model = PPO(policy, env, n_steps=steps // env.num_envs, batch_size=steps, n_epochs=1, seed=0, **tiny() | arguments)
    model.learn(steps, RecordTeacher("teacher", registry, **WHOLE))


def student(registry, env, kind=TaughtDQN, policy="MlpPolicy", **arguments):
    # Until ten thousand episodes have ended, the share stays at a half.
    taught = {"teacher": "teacher", "registry": registry, "lesson_kwargs": {"min_episodes": 10_000, "pretrain": 0}}
    return kind(policy, env, seed=1, batch_size=8, **tiny() | taught | arguments)


@pytest.mark.parametrize("n_steps", [1, 3])
def test_stacked_lanes_of_the_counting_environment(registry, n_steps):
    record_ppo(registry, teacher := stacked_lanes())
    model = student(registry, env := stacked_lanes(), n_steps=n_steps, gamma=0.5).learn(120)
    assert_samples_exact(model, teacher.log, env.log, channels_first)
    assert_scores_equal_monitors(registry, teacher, model, env)


def test_a_second_learn_starts_a_new_episode_or_goes_on(registry):
    record_ppo(registry, teacher := stacked_lanes())
    model = student(registry, env := stacked_lanes(), n_steps=1)  # The log does not show where a reset cuts a return.
    model.learn(24).learn(24).learn(24, reset_num_timesteps=False)
    assert model.lesson.steps == 72
    assert_samples_exact(model, teacher.log, env.log, channels_first)
    assert_scores_equal_monitors(registry, teacher, model, env)


def test_real_atari_in_subprocesses_with_lives_and_clipped_rewards(registry, tmp_path):
    # With a folder, each Monitor holds an open file, so a lane can't be pickled.
    lanes = make_atari_env("ale_py:SpaceInvadersNoFrameskip-v4", 2, 0, 0, str(tmp_path), vec_env_cls=SubprocVecEnv)
    with closing(lanes):
        teacher, env = (VecSpy(VecFrameStack(lanes, 4)) for _ in range(2))
        DQN("MlpPolicy", teacher, buffer_size=2, learning_starts=9999, seed=0, **tiny()).learn(
            1600, RecordTeacher("teacher", registry, **WHOLE)
        )
        model = student(registry, env, learning_starts=1590).learn(1600)
        by_lane = lanes.env_method("get_episode_rewards")
    assert registry.teacher("teacher").preprocessing == {
        "reward": "clipped",
        "life_terminal": "true",
        "frame_skip": "4",
        "sticky_actions": "0",
        "stack_padding": "zero",
        "score": "game",
    }
    assert sorted(teacher.scores + env.scores) == sorted(by_lane[0] + by_lane[1])
    assert sum(step.terminated for step in env.log) > len(env.scores)
    assert max(env.scores) > sum(step.reward for step in env.log) > 0
    assert_samples_exact(model, teacher.log, env.log, channels_first)
    assert_scores_equal_monitors(registry, teacher, model, env)


@pytest.mark.parametrize("kind", [TaughtSAC, TaughtTD3])
def test_originals_are_stored_and_sampling_normalises_and_scales_them(registry, kind):
    def pendulums():
        spy = VecSpy(make_vec_env("Pendulum-v1", 2, env_kwargs={"max_episode_steps": 7}))
        # So tight that terminal observations can't be unnormalised.
        return spy, VecNormalize(spy, clip_obs=0.5)

    (teacher, normalized), (spy, env) = pendulums(), pendulums()
    record_ppo(registry, normalized, policy_kwargs={"log_std_init": 1})
    actions = np.concatenate([steps.action for steps in registry.read("teacher")])
    assert (actions.min(), actions.max()) == (-2, 2)

    evaluation = EvalCallback(pendulums()[1], n_eval_episodes=1, eval_freq=50, verbose=0)
    model = student(registry, env, kind).learn(120, evaluation)
    assert_samples_exact(model, teacher.log, spy.log, env.normalize_obs, env.normalize_reward, lambda a: a / 2)
    assert_scores_equal_monitors(registry, teacher, model, spy)


@pytest.mark.parametrize("norm_obs", [False, True])
def test_normalised_images_with_a_monitor_above_that_sees_scaled_rewards(registry, norm_obs):
    record_ppo(registry, teacher := stacked_lanes())
    normalizer = VecNormalize(spy := stacked_lanes(), norm_obs=norm_obs)
    with pytest.warns(UserWarning, match="already wrapped"):
        model = student(registry, VecMonitor(normalizer)).learn(120)
    see = normalizer.normalize_obs if norm_obs else channels_first
    assert_samples_exact(model, teacher.log, spy.log, see, normalizer.normalize_reward)
    assert_scores_equal_monitors(registry, teacher, model, spy)


def test_dict_observations(registry):
    def lane():
        env = counting(0, (36, 36, 1))
        space = spaces.Dict(image=env.observation_space, count=spaces.Box(0, 255, (1,), np.float32))
        return gym.wrappers.TransformObservation(env, lambda o: {"image": o, "count": np.float32(o[-1, -1])}, space)

    teacher, env = (VecSpy(VecFrameStack(DummyVecEnv([lane]), 4)) for _ in range(2))
    A2C("MultiInputPolicy", teacher).learn(30, RecordTeacher("teacher", registry))
    model = student(registry, env, policy="MultiInputPolicy", policy_kwargs={}, learning_starts=20).learn(28)
    assert_samples_exact(model, teacher.log, env.log, lambda obs: obs | {"image": channels_first(obs["image"])})


def test_colour_images_keep_the_layout_of_a_teacher_recorded_from_gymnasium(registry):
    teacher = Spy(counting(0, (32, 40, 3)), log := [])
    with registry.recorder("teacher", teacher) as recorder:
        Player(teacher).play(recorder, 40)
    model = student(registry, env := VecSpy(DummyVecEnv([partial(counting, 1, (32, 40, 3))]))).learn(40)
    assert_samples_exact(model, log, env.log, channels_first)


def test_lanes_with_no_wrapper_or_monitor_are_scored_by_their_rewards(registry):
    record_ppo(registry, DummyVecEnv([Counting]), steps=8)
    assert [episode.score for episode in registry.episodes("teacher")] == [1, 3, 15]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: VecMonitor(DummyVecEnv([lambda: ClipRewardEnv(Counting())])), "VecMonitor sees the learning rewards"),
        (lambda: DummyVecEnv([lambda: ClipRewardEnv(Counting())]), "lost the game's score"),
        (lambda: VecFrameStack(VecNormalize(make_vec_env("CartPole-v1")), 2), r"VecNormalize\(VecFrameStack"),
    ],
)
def test_wrappers_in_an_order_that_loses_the_score_or_the_stack_are_refused(make, message):
    with pytest.raises(FailedPreconditionError, match=message):
        describe(outline(make()))


@pytest.mark.parametrize(
    ("kind", "lane"),
    [
        (DummyVecEnv, Reusing),
        (partial(SubprocVecEnv, start_method="fork"), Reusing),
        (partial(SubprocVecEnv, start_method="fork"), lambda: Monitor(Reusing())),
    ],
)
def test_a_reset_does_not_overwrite_the_last_observation(registry, kind, lane):
    with closing(kind([lane, lane])) as env:
        record_ppo(registry, env, 24)
    assert_counts_up(registry, "teacher")


def test_a_box_of_whole_numbers_gets_and_stores_whole_numbers(registry):
    def lanes(log):
        return DummyVecEnv([lambda: Spy(Sampling(spaces.Box(-1, 1, (3,)), spaces.Box(0, 8, (2,), np.int32)), log)])

    record_ppo(registry, lanes(teacher_log := []), 20)
    model = student(registry, lanes(student_log := []), TaughtSAC, learning_starts=5).learn(20)
    assert {step.action.dtype for step in teacher_log + student_log} == {np.dtype(np.int32)}
    assert_samples_exact(model, teacher_log, student_log, act=lambda action: action / 4 - 1)
