import dataclasses
import math

import gymnasium as gym
import numpy as np
import pytest

from tests.counting import Counting, Player, Spy, assert_rows_exact, record_ladder, stacked
from zpdrl.client.environments.description import describe
from zpdrl.errors import (
    AbortedError,
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    ResourceExhaustedError,
)
from zpdrl.experience.encoding.packer import Step
from zpdrl.registry.api import progress

both_replays = pytest.mark.parametrize("replay", ["local", "hosted"])


@pytest.fixture
def teacher_log(registry):
    return record_ladder(registry, "ladder", [0, 4, 8, 12, 16])


def as_bytes(batch):
    return [value.tobytes() for value in dataclasses.astuple(batch)]


@both_replays
def test_batches_are_all_teacher_until_the_student_has_a_complete_row(registry, teacher_log, replay):
    env = Counting([9])
    with registry.lesson("ladder", env, n_step=3, replay=replay) as lesson:
        player, counts = Player(env), []
        for _ in range(4):
            counts.append(lesson.sample(8).is_teacher.sum())
            player.play(lesson, 1)
    assert counts == [8, 8, 8, 4]


@both_replays
def test_with_no_teacher_and_no_row_sampling_is_an_error(registry, replay):
    env = Counting([9])
    with registry.lesson(None, env, n_step=2, replay=replay) as lesson:
        player = Player(env)
        player.play(lesson, 1)
        assert not lesson.ready
        with pytest.raises(FailedPreconditionError, match="nothing to sample"):
            lesson.sample(4)
        player.play(lesson, 1)
        assert lesson.ready
        assert lesson.sample(4).key.tolist() == [0] * 4


@both_replays
def test_a_tiny_share_is_exact_across_reports(registry, teacher_log, replay):
    env = Counting()
    with registry.lesson("ladder", env, share=1 / 256, report_every=7, replay=replay) as lesson:
        player, counts = Player(env), []
        for _ in range(160):
            player.play(lesson, 3)
            counts.append(lesson.sample(32).is_teacher.sum())
    assert counts == [0, 0, 0, 0, 0, 0, 0, 1] * 20


@both_replays
def test_teacher_rows_follow_the_selections_weights(registry, teacher_log, replay):
    with registry.lesson("ladder", Counting(), replay=replay, zone_steps=0) as lesson:
        assert lesson.selection.weights == pytest.approx([3 / 7, 4 / 7])
        batch = lesson.teacher_batch(4000)
    np.testing.assert_allclose(np.bincount(batch.snapshot) / 4000, [0, 0, 0, 3 / 7, 4 / 7], atol=0.025)
    np.testing.assert_array_equal((-1 - batch.key) // 20, batch.snapshot)


@both_replays
def test_a_reply_takes_effect_at_its_reports_step(registry, teacher_log, replay):
    options = {"strategy": "ahead:1", "min_episodes": 1, "score_window": 1, "report_every": 1000, "anneal_steps": 4000}
    env = Counting([5])
    with registry.lesson("ladder", env, replay=replay, sync="fixed:10000", **options) as lesson:
        player = Player(env)
        player.play(lesson, 999)
        assert {s for _ in range(40) for s in lesson.sample(8).snapshot} == {-1, 1}
        player.play(lesson, 1)
        assert set(lesson.sample(8).snapshot) == {-1, 4}


@both_replays
def test_the_share_anneals_at_the_best_score_and_climbs_back(registry, teacher_log, replay):
    options = {"min_episodes": 1, "score_window": 1, "report_every": 10, "anneal_steps": 40, "replay": replay}
    env = Counting([99])
    with registry.lesson("ladder", env, fading="paper", **options) as lesson:
        Player(env).play(lesson, 10)
        counts = []
        for score in [16, 16, 16, 16, 16, 16, 15, 15, 15]:
            lesson.report([0] * 10, [score])
            counts.append(lesson.sample(8).is_teacher.sum())
    assert counts == [4, 3, 2, 1, 0, 0, 0, 1, 2]


def test_should_sync_is_true_from_the_decision_until_it_is_read(registry):
    with registry.lesson(None, Counting(), sync="fixed:3") as lesson:
        lesson.report([0, 0])
        assert not lesson.should_sync()
        lesson.report(0)
        lesson.report(0)
        assert [lesson.should_sync(), lesson.should_sync()] == [True, False]
        lesson.pause()
        assert not lesson.should_sync()
        assert [(event.step, event.kind) for event in lesson.history()] == [(3, "sync")]


def run(lesson, player, ticks, priorities, checkpoint_every=0):
    seen = []
    for tick in range(ticks):
        player.play(lesson, 2)
        batch = lesson.sample(8)
        if priorities:
            lesson.update_priorities(batch.key, batch.reward)
        if checkpoint_every and tick % checkpoint_every == 0:
            lesson.state_dict()
        seen.append((as_bytes(batch), lesson.should_sync()))
    return seen


@pytest.mark.parametrize("priorities", [False, True])
def test_a_seed_gives_the_same_batches_whenever_checkpoints_are_taken(registry, teacher_log, priorities):
    def batches(seed, checkpoint_every):
        env = Counting([1, 2, 5, 6])
        options = {"strategy": "random", "sync": "adaptive:30", "n_step": 2, "capacity": 300}
        with registry.lesson("ladder", env, seed=seed, **options) as lesson:
            return run(lesson, Player(env), 400, priorities, checkpoint_every)

    assert batches(1, 0) == batches(1, 0) == batches(1, 37) != batches(2, 0)


@pytest.mark.parametrize("priorities", [False, True])
def test_a_resumed_lesson_goes_on_as_the_first_would_have(registry, teacher_log, priorities):
    env = Counting([2, 4])
    first = registry.lesson("ladder", env, strategy="random", sync="adaptive:40", n_step=2, capacity=500)
    run(first, Player(env), 453, priorities)
    saved = first.state_dict()
    expected = run(first, Player(Counting([3, 5])), 200, priorities)
    history = first.history()
    with registry.lesson("ladder", env, strategy="random", resume=saved) as resumed:
        assert resumed.steps == 906
        assert run(resumed, Player(Counting([3, 5])), 200, priorities) == expected
        assert resumed.history() == history
    with pytest.raises(AbortedError, match="Another run has resumed it"):
        first.report([0] * 250)


@both_replays
def test_a_resumed_lesson_keeps_its_replay_however_far_the_run_had_gone(registry, replay):
    log = []
    env = Spy(stacked(Counting([7, 50])), log)
    first = registry.lesson(None, env, capacity=200, replay=replay)
    player = Player(env)
    for tick in range(60):
        player.play(first, 57)
        first.sample(1)
        if tick == 24:
            saved = first.state_dict()
    del log[25 * 57 :]
    with registry.lesson(None, env, replay=replay, resume=saved) as resumed:
        for _ in range(3):
            batch = resumed.sample(3000)
            assert set(batch.key) == set(range(len(log) - 200, len(log)))
            assert_rows_exact(batch, [], log)
            Player(env).play(resumed, 120)


def test_resuming_with_other_arguments_is_refused(registry, teacher_log):
    lesson = registry.lesson("ladder", Counting(), gamma=0.9)
    with pytest.raises(FailedPreconditionError, match=r"gamma was 0\.9 and is 0\.5"):
        registry.lesson("ladder", Counting(), gamma=0.5, resume=lesson.state_dict())
    lesson.report([0] * 250)
    assert registry.lesson_summary(lesson.id).steps == 250


def test_priorities_shift_rows_within_each_side_and_leave_the_share_exact(registry, teacher_log):
    env = Counting([99])
    with registry.lesson("ladder", env, strategy="best", priority_exponent=0.5) as lesson:
        Player(env).play(lesson, 3)
        lesson.update_priorities([0, 1, 2, -81], [1, 16, 256, 361])
        batch = lesson.sample(8000, beta=0.5)
    assert batch.is_teacher.sum() == 4000
    np.testing.assert_allclose(np.bincount(batch.key[4000:]) / 4000, np.array([1, 4, 16]) / 21, atol=0.02)
    assert (batch.key == -81).sum() / 4000 == pytest.approx(19 / 38, abs=0.02)
    weights = dict(zip(batch.key.tolist(), batch.weight.tolist(), strict=True))
    assert [weights[key] for key in (0, 1, 2, -82, -81)] == pytest.approx([1, 0.5, 0.25, 1, 19**-0.5])


def test_a_large_priority_acts_at_once_and_a_small_one_within_1024_rows(registry):
    env = Counting([99])
    with registry.lesson(None, env, priority_exponent=1) as lesson:
        Player(env).play(lesson, 200)
        lesson.update_priorities([0], [1])
        lesson.sample(4000)
        lesson.update_priorities([5], [2])
        waiting = lesson.sample(4000, beta=1)
        assert 5 in waiting.key and set(waiting.weight) == {1}
        lesson.update_priorities([0] * 1023, [1] * 1023)
        settled = lesson.sample(4000, beta=1)
        assert set(settled.weight[settled.key == 5]) == {0.5}
        lesson.update_priorities([7], [200])
        assert (lesson.sample(4000).key == 7).mean() == pytest.approx(0.5, abs=0.03)


def test_a_priority_for_a_row_that_has_left_does_not_go_to_its_successor(registry):
    env = Counting([99])
    with registry.lesson(None, env, capacity=4) as lesson:
        Player(env).play(lesson, 6)
        lesson.update_priorities([1], [0.0])
        assert set(lesson.sample(200).key) == {2, 3, 4, 5}


@both_replays
def test_a_users_function_selects_in_the_learner(registry, teacher_log, replay):
    def just_above(scores, reward):
        return next(i for i, score in enumerate(scores) if score > reward)

    with registry.lesson("ladder", Counting(), strategy=just_above, min_episodes=1, replay=replay) as lesson:
        assert set(lesson.sample(8).snapshot) == {1}
        lesson.report([0] * 250, [9])
        assert set(lesson.sample(8).snapshot) == {3}
        assert [event.indices for event in lesson.history() if event.kind == "selection"] == [[1], [3]]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"teacher": "lader"}, NotFoundError, "Did you mean 'ladder'"),
        ({"strategy": "zome"}, InvalidArgumentError, "Did you mean 'zone'"),
        ({"strategy": lambda scores, reward: 5}, InvalidArgumentError, "returned 5"),
        ({"strategy": "manual"}, FailedPreconditionError, "Pass a function"),
        ({"sync": "adaptive"}, InvalidArgumentError, "adaptive:1000"),
        ({"gama": 0.9}, InvalidArgumentError, "Did you mean 'gamma'"),
        ({"gamma": math.nan}, InvalidArgumentError, "gamma is nan"),
        ({"share": 1.5}, InvalidArgumentError, "share is 1.5"),
        ({"n_step": -1}, InvalidArgumentError, "n_step is -1"),
        ({"replay": "remote"}, InvalidArgumentError, "'local' or 'hosted'"),
        ({"memory_limit": 100}, ResourceExhaustedError, "Use hosted replay"),
        ({"decoded_limit": -1}, InvalidArgumentError, "decoded_limit is -1"),
        ({"memory_limit": "4G"}, InvalidArgumentError, "memory_limit is '4G'"),
        ({"preprocessing": "clipped"}, InvalidArgumentError, "Pass a dict"),
        ({"env": "CartPole-v1"}, InvalidArgumentError, "not an environment"),
        ({"env": gym.make("Blackjack-v1")}, FailedPreconditionError, "differs"),
        ({"env": Counting(shape=(8, 8))}, FailedPreconditionError, r"\(32, 32\).* there, .*\(8, 8\).* here"),
        ({"preprocessing": {"reward": "clipped"}}, FailedPreconditionError, "reward: raw there, clipped here"),
    ],
)
def test_a_bad_lesson_is_refused_and_leaves_nothing(registry, teacher_log, options, error, message):
    with pytest.raises(error, match=message):
        registry.lesson(**{"teacher": "ladder", "env": Counting(), **options})
    assert registry.lessons() == []


def test_the_game_is_compared_and_not_the_ids_spelling(registry):
    def atari(name, **options):
        return gym.make(f"ale_py:{name}", obs_type="ram", max_episode_steps=5, **options)

    env = atari("PongNoFrameskip-v4")
    with registry.recorder("pong", env) as recorder:
        Player(env).play(recorder, 5)
    same = {"frameskip": 1, "repeat_action_probability": 0}
    assert len(registry.lesson("pong", atari("ALE/Pong-v5", **same)).sample(3)) == 3
    with pytest.raises(FailedPreconditionError, match="game: pong there, qbert here"):
        registry.lesson("pong", atari("ALE/Qbert-v5", **same))
    with pytest.raises(FailedPreconditionError, match=r"frame_skip: 1 there, 4 here\s+sticky_actions: 0 there, 0.25"):
        registry.lesson("pong", atari("ALE/Pong-v5"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"obs": np.zeros((32, 31), np.uint8)}, r"obs has shape \(32, 31\), but the environment's is \(32, 32\)"),
        ({"next_obs": np.full((32, 32), 0.5)}, "float64 values that the environment's uint8 cannot hold"),
        ({"action": 3}, "outside the action space"),
        ({"action": None}, "object values"),
        ({"reward": math.nan}, "reward is NaN"),
        ({"reward": 1e300}, "finite float32"),
        ({"truncated": {}}, "The order is obs, action"),
    ],
)
def test_a_bad_step_is_refused_and_the_lesson_goes_on(registry, change, message):
    log = []
    env = Spy(Counting([9]), log)
    with registry.lesson(None, env, n_step=2) as lesson:
        player = Player(env)
        player.play(lesson, 2)
        step = {"obs": player.obs, "action": 0, "reward": 1, "next_obs": player.obs, "terminated": 0, "truncated": 0}
        with pytest.raises(InvalidArgumentError, match=message):
            lesson.observe(**step | change)
        assert player.play(lesson, 7) == [(8, 45)]
        assert_rows_exact(lesson.sample(100), [], log, n_step=2)


def test_a_strategy_that_failed_is_asked_again(registry, teacher_log):
    answers = [0, None, 4]
    lesson = registry.lesson("ladder", Counting(), strategy=lambda *_: answers.pop(0), min_episodes=1)
    with pytest.raises(InvalidArgumentError, match="returned None"):
        lesson.report([0] * 250, [9])
    assert set(lesson.sample(8).snapshot) == {4}


def test_selection_needs_a_score(registry, teacher_log):
    with pytest.raises(InvalidArgumentError, match="score is None"):
        registry.select("ladder", None)


def test_a_teacher_of_unknown_bounds_whose_actions_do_not_fit_is_refused(registry):
    environment = describe(Counting()).layout.environment
    environment.action[0].ClearField("high")
    with registry.recorder("imported", environment) as recorder:
        recorder.append([(Step(0, [bytes(1024)], np.int64(3).tobytes(), 0.0, [bytes(1024)], True, False), 0.0)])
    with pytest.raises(FailedPreconditionError, match="outside this environment's"):
        registry.lesson("imported", Counting()).sample(1)


def test_a_capacity_that_holds_no_whole_row_is_refused_but_a_stored_one_resumes(registry, monkeypatch):
    env = gym.vector.SyncVectorEnv([lambda: Counting([50])] * 4)
    with pytest.raises(InvalidArgumentError, match="4 = 12"):
        registry.lesson(None, env, n_step=3, capacity=11)
    smallest = registry.lesson(None, env, n_step=3, capacity=12)
    Player(env).play(smallest, 10)
    assert set(smallest.sample(100).key) == {28, 29, 30, 31}

    one_lane = describe(Counting()).layout
    with monkeypatch.context() as unchecked:
        unchecked.setattr(
            progress, "with_defaults", lambda given, _, fill=progress.with_defaults: fill(given, one_lane)
        )
        state = registry.lesson(None, env, n_step=3, capacity=11).state_dict()
    assert registry.lesson(None, env, capacity=11, resume=state).steps == 0
