import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv

from tests.counting import Counting, Player, record_ladder
from zpdrl.client import record
from zpdrl.client.recording import weights
from zpdrl.errors import AbortedError, AlreadyExistsError, FailedPreconditionError, InvalidArgumentError, NotFoundError
from zpdrl.registry.storage.store import MAX_VALUE_BYTES


def windows(registry, name):
    return [(snapshot.start, snapshot.stop) for snapshot in registry.snapshots(name)]


def test_a_taken_name_is_never_overwritten(registry):
    record_ladder(registry, "taken", [1, 2])
    before = registry.teacher("taken")
    with pytest.raises(AlreadyExistsError, match="Choose another name"):
        registry.recorder("taken", Counting())
    assert registry.teachers() == [before]


@pytest.mark.parametrize("name", ["", " padded", "line\nbreak", "x" * 129, "a" * 32])
def test_a_bad_name_is_refused(registry, name):
    with pytest.raises(InvalidArgumentError, match="cannot be a name"):
        registry.recorder(name, Counting())


@pytest.mark.parametrize(
    ("steps", "expected"),
    [(200, [(0, 100), (100, 200)]), (250, [(0, 100), (100, 200), (200, 250)]), (205, [(0, 100), (100, 205)])],
)
def test_the_remainder_is_a_snapshot_unless_it_is_a_sliver(registry, steps, expected):
    env = Counting([5])
    with registry.recorder("run", env, snapshot_every=100) as recorder:
        Player(env).play(recorder, steps)
    assert windows(registry, "run") == expected


def test_each_snapshot_gets_the_weights_of_its_own_moment(registry):
    env, large = Counting([5, 5, 25, 5]), np.arange(2_000_000, dtype=np.float32).reshape(1000, -1).T

    def weights():
        return {"step": np.array(recorder.steps), "large": large}

    with registry.recorder("run", env, snapshot_every=10, weights=weights) as recorder:
        Player(env).play(recorder, 41)
    assert [registry.weights("run", i)["step"] for i in range(3)] == [10, 35, 41]
    np.testing.assert_array_equal(registry.weights("run", 2)["large"], large)


def test_snapshots_by_hand_may_overlap_and_take_the_windows_mean(registry):
    env = Counting([2, 3])
    with registry.recorder("run", env) as recorder:
        Player(env).play(recorder, 10)
        recorder.snapshot(0, 5)
        assert recorder.snapshot(3, 9, score=-1.0, weights={"w": np.ones(2)}).has_weights
        with pytest.raises(InvalidArgumentError, match="not recorded yet"):
            recorder.snapshot(5, 11)
    assert [snapshot.score for snapshot in registry.snapshots("run")] == [4.5, -1.0]
    with pytest.raises(NotFoundError, match="has no weights"):
        registry.weights("run", 0)


def test_a_crash_never_finishes_a_recording_but_keeps_its_steps(registry):
    env = Counting([5])
    with pytest.raises(ZeroDivisionError), registry.recorder("run", env, snapshot_every=10) as recorder:
        Player(env).play(recorder, 17)
        _ = 1 / 0
    assert (registry.teacher("run").finished, registry.teacher("run").steps) == (False, 17)
    with pytest.raises(FailedPreconditionError, match="unfinished"):
        registry.select("run", 0)
    assert registry.finish("run").finished
    assert windows(registry, "run") == [(0, 10), (10, 17)]


@pytest.mark.parametrize("options", [{}, {"snapshot_every": 3, "weights": lambda: {"w": 1}}])
def test_a_recording_in_which_no_episode_ended_is_scored_by_its_rewards_so_far(registry, options):
    env = SyncVectorEnv([lambda: Counting([50])] * 2)
    with registry.recorder("run", env, **options) as recorder:
        Player(env).play(recorder, 4)  # each lane earns 1 + 2 + 3 + 4
        Player(env).play(recorder, 3)  # and after a reset, 1 + 2 + 3
        if not options:
            with pytest.raises(FailedPreconditionError, match="No episode"):
                recorder.snapshot(0, 4)
    (snapshot,) = registry.snapshots("run")
    assert (snapshot.stop, snapshot.score, snapshot.episodes, snapshot.has_weights) == (14, 8, 0, bool(options))
    assert registry.lesson("run", env).sample(4).is_teacher.all()


def test_a_lost_life_does_not_divide_the_score_of_an_unfinished_game(registry):
    env = Counting([2], truncates=lambda _: False)
    with registry.recorder("run", env, preprocessing={"life_terminal": "true"}) as recorder:
        Player(env).play(recorder, 5)
    assert registry.snapshots("run")[0].score == 3 + 3 + 1


def test_a_recording_with_no_steps_is_no_teacher(registry):
    with pytest.raises(FailedPreconditionError, match="has no steps"):
        registry.recorder("run", Counting()).finish()


@pytest.mark.parametrize("crash", [False, True])
def test_closing_the_wrapper_makes_the_teacher_unless_the_run_crashed(registry, crash):
    env = record(SyncVectorEnv([lambda: Counting([2])] * 2), registry, "run")
    env.reset()
    for _ in range(5):
        env.step(np.array([0, 1]))
    try:
        try:
            _ = 1 / (not crash)
        finally:
            env.close()
    except ZeroDivisionError:
        pass
    assert (registry.teacher("run").finished, registry.teacher("run").steps) == (not crash, 8)


def test_resuming_cuts_back_fences_the_old_writer_and_splices_nothing(registry):
    env = Counting([5])
    old = registry.recorder("run", env, snapshot_every=10)
    player = Player(env)
    player.play(old, 12)
    early = old.state_dict()
    player.play(old, 30)
    late = old.state_dict()

    new = registry.recorder("run", env, resume=early)
    assert (new.steps, windows(registry, "run"), len(registry.episodes("run"))) == (12, [(0, 10)], 2)
    with pytest.raises(AbortedError, match="Another run has resumed it"):
        player.play(old, 10)
    Player(Counting([5], lane=1)).play(new, 30)
    new.flush()
    with pytest.raises(FailedPreconditionError, match="no longer holds"):
        registry.recorder("run", env, resume=late)
    new.finish()
    (steps,) = registry.read("run")
    assert steps.obs[:, 0, 0].tolist() == [1] * 12 + [2] * 30
    assert np.flatnonzero(steps.first).tolist() == [0, 5, 10, 12, 17, 22, 27, 32, 37]
    assert {episode.score for episode in registry.episodes("run")} == {15}


def test_a_staged_recording_appears_whole_or_not_at_all(registry):
    env = Counting([5])
    with pytest.raises(ZeroDivisionError), registry.recorder("import", env, staged=True) as failed:
        Player(env).play(failed, 2000)
        _ = 1 / 0
    with pytest.raises(NotFoundError):
        registry.teacher(failed.id)
    with registry.recorder("import", env, staged=True) as recorder:
        Player(env).play(recorder, 2000)
        assert registry.teachers() == []
    assert registry.teacher("import").steps == 2000


def test_a_teacher_with_an_open_lesson_cannot_be_deleted(registry):
    record_ladder(registry, "ladder", [1, 2])
    with registry.lesson("ladder", Counting()), pytest.raises(FailedPreconditionError, match="teaching open lessons"):
        registry.delete("ladder")
    registry.delete("ladder")
    assert registry.teachers() == []
    record_ladder(registry, "ladder", [3])
    assert registry.snapshots("ladder")[0].score == 3


def test_weights_that_cannot_be_saved_are_refused_at_the_first_step(registry):
    recorder = registry.recorder("run", Counting(), snapshot_every=10**6, weights=lambda: [1, 2])
    with pytest.raises(InvalidArgumentError, match="weights cannot be saved"):
        Player(Counting()).play(recorder, 1)


def test_weights_that_are_too_large_are_refused_at_the_first_step_and_leave_the_name_free(registry):
    options = {"snapshot_every": 10**6, "weights": lambda: {"w": np.zeros(MAX_VALUE_BYTES, np.uint8)}}
    with pytest.raises(InvalidArgumentError, match="at most 256"), registry.recorder("run", Counting(), **options) as r:
        Player(Counting()).play(r, 1)
    assert (r.steps, registry.teachers(), weights.MAX_BYTES) == (0, [], MAX_VALUE_BYTES)


@pytest.mark.parametrize("failing", [lambda: {"w": np.zeros(1000)}, lambda: 1 / 0], ids=["grown", "raising"])
def test_weights_that_fail_later_cost_only_their_snapshots_weights(registry, monkeypatch, failing):
    monkeypatch.setattr(weights, "MAX_BYTES", 1000)
    env, steps = Counting([5]), lambda: recorder.steps
    options = {"snapshot_every": 10, "weights": lambda: {"w": 1} if steps() in (0, 10, 30) else failing()}
    recorder = registry.recorder("run", env, **options)
    with pytest.warns(match="Snapshot 1 of 'run' has no weights"):
        Player(env).play(recorder, 25)
    recorder = registry.recorder("run", env, resume=recorder.state_dict(), **options)
    Player(env).play(recorder, 10)
    with pytest.warns(match="Snapshot 3 of 'run' has no weights"):
        assert [snapshot.has_weights for snapshot in recorder.finish().snapshots] == [True, False, True, False]
