"""Small cases of the faults that replay systems have shipped. Exact rows are in test_exact_rows.py."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import ClipReward, RecordEpisodeStatistics

from tests.counting import Counting, Player, Spy, assert_rows_exact, record_ladder, stacked
from zpdrl.client import record
from zpdrl.errors import FailedPreconditionError, InvalidArgumentError

both_replays = pytest.mark.parametrize("replay", ["local", "hosted"])


def row_of(lesson, key):
    batch = lesson.sample(500)
    row = batch.key.tolist().index(key)
    return batch.reward[row], batch.discount[row], batch.next_obs[row].flat[1:4].tolist()


@both_replays
def test_a_frame_stack_does_not_cross_an_episodes_end(registry, replay):
    log = []
    env = Spy(stacked(Counting([1, 2, 5], truncates=lambda _: True)), log)
    with registry.lesson(None, env, replay=replay) as lesson:
        Player(env).play(lesson, 8)
        batch = lesson.sample(200)
    assert set(batch.key) == set(range(8))
    assert_rows_exact(batch, [], log)


@both_replays
def test_a_time_limit_is_not_a_terminal_state(registry, replay):
    env = Counting([3], truncates=lambda _: True)
    with registry.lesson(None, env, gamma=0.5, replay=replay) as lesson:
        Player(env).play(lesson, 5)
        assert row_of(lesson, 2) == (3, 0.5, [0, 0, 3])


@both_replays
@pytest.mark.parametrize(("truncated", "discount"), [(True, 0.25), (False, 0.0)])
def test_a_short_return_gets_a_short_discount(registry, replay, truncated, discount):
    env = Counting([2], truncates=lambda _: truncated)
    with registry.lesson(None, env, gamma=0.5, n_step=3, replay=replay) as lesson:
        Player(env).play(lesson, 6)
        assert row_of(lesson, 0) == (2, discount, [0, 0, 2])


@pytest.mark.parametrize("mode", list(AutoresetMode))
@pytest.mark.parametrize("kind", [SyncVectorEnv, AsyncVectorEnv])
def test_lanes_stay_apart_and_autoreset_steps_are_not_stored(registry, kind, mode):
    lengths = [2, 3, 5]
    env = kind([lambda i=i: Counting([lengths[i]], lane=i) for i in range(3)], autoreset_mode=mode)
    with registry.recorder("lanes", env) as recorder:
        ended = Player(env).play(recorder, 30)
    env.close()
    (steps,) = registry.read("lanes")
    before, after = steps.obs[:, 0, :4], steps.next_obs[:, 0, :4]
    np.testing.assert_array_equal(after - before, [[0, 0, 0, 1]] * len(before))
    np.testing.assert_array_equal(before[:, 0], steps.lane + 1)
    assert registry.episodes("lanes") == ended
    assert {(steps.lane[step], score) for step, score in ended} == {(0, 3), (1, 6), (2, 15)}


def test_a_reset_by_hand_is_not_taken_for_an_autoreset(registry):
    env = SyncVectorEnv([lambda: Counting([2])])
    with registry.recorder("reset", env) as recorder:
        ended = Player(env).play(recorder, 2) + Player(env).play(recorder, 2)
    assert ended == [(1, 3), (3, 3)]


@both_replays
def test_a_resumed_run_is_not_glued_to_the_cut_episode(registry, replay):
    env = Counting([4])
    lesson = registry.lesson(None, env, gamma=0.5, n_step=3, replay=replay)
    Player(env).play(lesson, 2)
    with registry.lesson(None, env, replay=replay, resume=lesson.state_dict()) as resumed:
        assert Player(env).play(resumed, 4) == [(5, 1 + 2 + 3 + 4)]
        assert row_of(resumed, 0) == (2, 0.25, [0, 0, 2])


class InPlace(gym.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.array = np.zeros(env.observation_space.shape, np.uint8)

    def observation(self, obs):
        self.array[:] = obs
        return self.array


def test_a_reused_array_does_not_change_stored_steps(registry):
    env = record(InPlace(Counting([3])), registry, "reused")
    env.reset()
    for _ in range(3):
        env.step(0)
    env.reset()
    env.close()
    (steps,) = registry.read("reused")
    assert (steps.obs[:, 0, 3].tolist(), steps.next_obs[:, 0, 3].tolist()) == ([0, 1, 2], [1, 2, 3])


def test_an_obs_that_is_overwritten_before_it_is_observed_is_refused(registry):
    env = InPlace(Counting([9]))
    with pytest.raises(InvalidArgumentError, match="Copy obs before step"), registry.recorder("late", env) as recorder:
        Player(env).play(recorder, 3)


class EpisodicLifeEnv(gym.Wrapper):
    """A life ends every second step, and only the end of the game resets it."""

    over = True

    def step(self, action):
        self.obs, reward, terminated, truncated, info = self.env.step(action)
        self.over = terminated or truncated
        return self.obs, reward, terminated or self.unwrapped.count % 2 == 0, truncated, info

    def reset(self, **options):
        return self.env.reset(**options) if self.over else (self.obs, {})


def arcade():
    return ClipReward(EpisodicLifeEnv(RecordEpisodeStatistics(Counting([6]))), -1, 1)


@pytest.mark.parametrize("mode", [None, *AutoresetMode])
def test_the_score_is_the_games_under_lives_and_clipping(registry, mode):
    env = SyncVectorEnv([arcade, arcade], autoreset_mode=mode) if mode else arcade()
    with registry.recorder("arcade", env) as recorder:
        Player(env).play(recorder, 30)
    assert [snapshot.score for snapshot in registry.snapshots("arcade")] == [21]
    with registry.lesson("arcade", env, report_every=1) as lesson:
        Player(env).play(lesson, 30)
        assert lesson.score == 21
        assert set(lesson.sample(64).reward) == {1}


@pytest.mark.parametrize("mode", list(AutoresetMode))
def test_statistics_above_the_lanes_count_every_reward(registry, mode):
    """Gymnasium before 1.4 drops an episode's first under same-step autoreset."""
    env = gym.wrappers.vector.RecordEpisodeStatistics(SyncVectorEnv([lambda: Counting([6])] * 2, autoreset_mode=mode))
    with registry.recorder("lanes", env) as recorder:
        Player(env).play(recorder, 30)
    assert {episode.score for episode in registry.episodes("lanes")} == {21}


def test_a_teacher_that_lost_the_score_is_matched_on_its_own_scale(registry):
    env = arcade()
    with registry.recorder("clipped", env, preprocessing={"score": "learning"}) as recorder:
        Player(env).play(recorder, 30)
    with registry.lesson("clipped", env, report_every=1) as lesson:
        Player(env).play(lesson, 30)
        assert lesson.score == registry.snapshots("clipped")[0].score == 2


@pytest.mark.parametrize(
    "make",
    [lambda: ClipReward(Counting(), -1, 1), lambda: RecordEpisodeStatistics(EpisodicLifeEnv(Counting()))],
)
def test_an_environment_that_has_lost_the_score_is_refused(registry, make):
    with pytest.raises(FailedPreconditionError, match="lost the game's score"):
        registry.recorder("lost", make())
    assert registry.teachers() == []


def test_ales_vector_environment_is_refused_while_it_clips(registry):
    with pytest.raises(FailedPreconditionError, match="reward_clipping=False"):
        registry.recorder("lost", gym.make_vec("ale_py:ALE/Pong-v5", 1, num_threads=1))


def test_a_clipping_environment_needs_info(registry):
    env = arcade()
    obs, _ = env.reset()
    with pytest.raises(InvalidArgumentError, match="Pass `info`"):
        registry.recorder("arcade", env).observe(obs, 0, 1.0, obs, False, False)


def test_one_lucky_episode_does_not_skip_the_curriculum(registry):
    record_ladder(registry, "ladder", [0, 10, 20, 30])
    with registry.lesson("ladder", Counting(), strategy="ahead:1", report_every=1, anneal_steps=10) as lesson:
        for _ in range(9):
            lesson.report([0.0], [30.0])
            assert (lesson.selection.matched, lesson.share) == (0, 0.5)
        lesson.report([0.0], [30.0])
        assert lesson.selection.matched == 3


@pytest.mark.parametrize(("rule", "expected"), [("adaptive:50", 20), ("adaptive-paper:50", 0)])
def test_the_target_syncs_under_constant_reward(registry, rule, expected):
    env, syncs = gym.make("CartPole-v1"), 0
    with registry.lesson(None, env, sync=rule) as lesson:
        player = Player(env)
        for _ in range(1000):
            player.play(lesson, 1)
            syncs += lesson.should_sync()
    assert syncs == expected


def test_a_snapshots_score_is_of_its_own_window(registry):
    env = Counting([2] * 5 + [5] * 2 + [25, 5, 5])
    with registry.recorder("ladder", env, snapshot_every=10) as recorder:
        Player(env).play(recorder, 52)
    windows = [(s.start, s.stop, s.score, s.episodes) for s in registry.snapshots("ladder")]
    assert windows == [(0, 10, 3, 5), (10, 20, 15, 2), (20, 45, 325, 1), (45, 52, 15, 1)]
