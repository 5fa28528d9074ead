"""Pretraining and fading, as a student gets them from a real registry."""

import gymnasium as gym
import numpy as np
import pytest

from tests.counting import Counting, Player, record_ladder
from zpdrl.adapters.data import import_teacher
from zpdrl.errors import InvalidArgumentError
from zpdrl.teaching.fading import HALVINGS
from zpdrl.v1 import teaching_pb2 as pb

both_replays = pytest.mark.parametrize("replay", ["local", "hosted"])
# A review is due with each report of 10 steps and 2 episodes.
QUICK = {"anneal_steps": 10 * HALVINGS, "min_episodes": 2, "report_every": 10, "share": 0.5}
ON_A_PAR, LOW = [16, 16], [1, 1]


@pytest.fixture(autouse=True)
def teacher(registry):
    record_ladder(registry, "teacher", [16, 16, 16])


def after(lesson, scores, steps=10):
    lesson.report([0] * steps, scores)
    return lesson.imitation


def with_own_rows(registry, **options):
    lesson = registry.lesson("teacher", env := Counting([99]), **QUICK | options)
    Player(env).play(lesson, 10)
    return lesson


@both_replays
def test_a_batch_has_the_lessons_imitation_on_the_teachers_rows_alone(registry, replay):
    with with_own_rows(registry, replay=replay) as lesson:
        assert lesson.sample(4).imitation.tolist() == [1, 1, 0, 0]
        assert [after(lesson, ON_A_PAR) for _ in range(2)] == [0.5, 0.25]
        batch = lesson.sample(20)
        assert 0 < batch.is_teacher.sum() < 10
        assert batch.imitation.dtype == np.float32
        assert batch.imitation.tolist() == (0.25 * batch.is_teacher).tolist()
        assert lesson.teacher_batch(2).imitation.tolist() == [0.25, 0.25]
        assert [after(lesson, ON_A_PAR) for _ in range(HALVINGS - 2)][-1] == lesson.share == 0
        assert not lesson.sample(20).is_teacher.any()


@pytest.mark.parametrize("packed", [True, False])
def test_a_client_with_only_the_protos_gets_the_imitation_with_its_batches(registry, packed):
    with with_own_rows(registry, replay="hosted") as lesson:
        after(lesson, ON_A_PAR)
        request = pb.SampleBatchesRequest(lesson=lesson.id, batch_size=4, count=2, packed=packed)
        assert {reply.imitation for reply in registry._rpc.collect(pb.SampleBatchesResponse, request)} == {0.5}


def test_a_review_waits_for_enough_episodes_and_enough_steps(registry):
    with registry.lesson("teacher", Counting(), **QUICK | {"report_every": 5}) as lesson:
        assert [after(lesson, [16]), after(lesson, [16])] == [1, 0.5]
        assert [after(lesson, ON_A_PAR, steps=5), after(lesson, [], steps=5)] == [0.5, 0.25]
        reviews = [event for event in lesson.history() if event.kind == "review"]
        assert [(event.step, event.imitation) for event in reviews] == [(20, 0.5), (30, 0.25)]
        assert registry.lesson_summary(lesson.id).imitation == 0.25


@pytest.mark.parametrize(("recovers", "imitation"), [(True, 1), (False, 0.5)])
def test_the_teacher_returns_at_a_drop_unless_that_is_turned_off(registry, recovers, imitation):
    with registry.lesson("teacher", Counting(), share_recovers=recovers, **QUICK) as lesson:
        assert [after(lesson, scores) for scores in (ON_A_PAR, LOW, LOW)][::2] == [0.5, imitation]


def test_the_papers_fading_lowers_the_share_alone(registry):
    with registry.lesson("teacher", Counting(), fading="paper", **QUICK) as lesson:
        assert {after(lesson, ON_A_PAR) for _ in range(HALVINGS + 1)} == {1}
        assert lesson.share == 0


@both_replays
@pytest.mark.parametrize("final", [False, True])
def test_a_resumed_lesson_fades_as_one_that_never_stopped(registry, replay, final):
    before, later = [ON_A_PAR] * 4 + [[1]], [[1], LOW, ON_A_PAR]  # It stops with half a review's episodes.
    with with_own_rows(registry, replay=replay) as unbroken:
        expected = [after(unbroken, scores) for scores in before + later][len(before) - 1 :]
    assert expected[0] == 1 / 16 < expected[1]
    with with_own_rows(registry, replay=replay) as lesson:
        for scores in before:
            after(lesson, scores)
        state = lesson.state_dict(final=final)
    with registry.lesson("teacher", Counting([99]), resume=state, report_every=10) as resumed:
        assert resumed.teacher_batch(1).imitation.tolist() == expected[:1]
        assert [after(resumed, scores) for scores in later] == expected[1:]


def test_the_largest_scores_can_be_tallied_saved_and_resumed(registry):
    largest = float(np.finfo(np.float32).max)
    with registry.lesson("teacher", Counting(), **QUICK | {"min_episodes": 4}) as lesson:
        after(lesson, [largest, -largest])
        state = lesson.state_dict()
    with registry.lesson("teacher", Counting(), resume=state, report_every=10) as resumed:
        assert after(resumed, [-largest, largest]) == 0.5


@both_replays
@pytest.mark.parametrize(("skip", "synced_at"), [(0, [4, 8, 10]), (5, [8, 10]), (10, [])])
def test_pretraining_gives_teacher_rows_and_syncs_by_its_count_and_at_its_end(registry, replay, skip, synced_at):
    with registry.lesson("teacher", Counting(), pretrain=10, sync="adaptive:8", replay=replay) as lesson:
        seen = [(batch, lesson.should_sync()) for batch in lesson.pretraining(3, update_every=2, skip=skip)]
    assert [batch.imitation.tolist() for batch, _ in seen] == [[1, 1, 1]] * (10 - skip)
    assert [number for number, (_, synced) in enumerate(seen, skip + 1) if synced] == synced_at


@pytest.mark.parametrize(
    ("name", "options", "steps", "count"),
    [
        (None, {"pretrain": 3}, 0, 0),
        ("teacher", {"pretrain": 3}, 1, 0),
        ("teacher", {"share": 0}, 0, 0),
        ("teacher", {"share": 0, "pretrain": 3}, 0, 3),
    ],
)
def test_pretraining_needs_a_teacher_no_step_and_a_share_or_a_number(registry, name, options, steps, count):
    with registry.lesson(name, env := Counting(), **options) as lesson:
        Player(env).play(lesson, steps)
        assert sum(batch.is_teacher.all() for batch in lesson.pretraining(2)) == count


def test_pretraining_refuses_updates_that_take_no_steps(registry):
    with registry.lesson("teacher", Counting()) as lesson, pytest.raises(InvalidArgumentError, match="update_every"):
        next(lesson.pretraining(2, update_every=0))


@pytest.mark.parametrize("by_return", [False, True])
def test_an_experts_episodes_that_differ_only_by_their_start_all_teach(registry, tmp_path, by_return):
    env, values, rows = gym.make("Taxi-v4"), np.zeros(500), []
    moves = np.array([[env.unwrapped.P[state][action][0] for action in range(6)] for state in range(500)])
    for _ in range(40):
        q = moves[..., 2] + 0.99 * values[moves[..., 1].astype(int)] * (1 - moves[..., 3])
        values = q.max(1)
    for episode in range(100):
        obs, done = env.reset(seed=episode)[0], False
        while not done:
            next_obs, reward, done, cut, _ = env.step(action := int(q[obs].argmax()))
            rows.append((obs, action, reward, next_obs, done, cut))
            obs = next_obs
    names = ("observations", "actions", "rewards", "next_observations", "terminals", "timeouts")
    np.savez(tmp_path / "taxi.npz", **dict(zip(names, zip(*rows, strict=True), strict=True)))
    import_teacher(registry, tmp_path / "taxi.npz", "expert", env="Taxi-v4", by_return=by_return)
    with registry.lesson("expert", env) as lesson:
        assert sum(each.stop - each.start for each in lesson.selection.snapshots) == len(rows)
