"""Batches gathered from decoded frames, against those decoded as they are drawn."""

import math

import pytest

from tests.client.test_lesson import as_bytes
from tests.counting import Counting, Player, record_ladder
from zpdrl.client.replay.local import DecodedFrames

FRAME_BYTES = 32 * 32


def lesson_of(registry, strategy, **options):
    return registry.lesson(
        "ladder",
        Counting([3, 9]),
        strategy=strategy,
        capacity=60,
        n_step=2,
        min_episodes=1,
        score_window=1,
        report_every=20,
        **options,
    )


@pytest.mark.parametrize(("room", "empties"), [(1000, 1), (140, 2), (50, 0)], ids=["roomy", "tight", "too small"])
def test_the_batches_are_the_same_whatever_room_there_is(registry, monkeypatch, room, empties):
    record_ladder(registry, "ladder", range(0, 40, 4))
    made, empty = [], DecodedFrames._empty
    monkeypatch.setattr(DecodedFrames, "_empty", lambda self: made.append(self) or empty(self))

    def batches(limit):
        turn = iter(range(10**6))
        with lesson_of(registry, lambda scores, _: next(turn) % len(scores), decoded_limit=limit) as lesson:
            player, seen = Player(Counting([3, 9, 5])), []
            for _ in range(250):
                player.play(lesson, 5)
                seen += [as_bytes(lesson.sample(2)), as_bytes(lesson.teacher_batch(1))]
            return seen

    assert batches(room * FRAME_BYTES) == batches(0)
    # 1,250 steps pass through the roomy one, so it reuses the places of forgotten frames.
    assert min(len(made), 2) == empties


def test_batches_drawn_ahead_outlive_the_steps_that_the_replay_drops(registry):
    def batches(checkpoint):
        with registry.lesson(None, Counting([7]), capacity=2000, report_every=60_000, sync="fixed:9") as lesson:
            player, seen = Player(Counting([7])), []
            player.play(lesson, 3000)
            for _ in range(300):
                player.play(lesson, 10)
                seen.append(as_bytes(lesson.sample(16)))
                if checkpoint:
                    lesson.state_dict()
            return seen

    assert batches(checkpoint=True) == batches(checkpoint=False)


@pytest.mark.parametrize("limit", [10**15, math.inf])
def test_a_limit_may_be_more_than_the_machine_has(registry, limit):
    record_ladder(registry, "ladder", [0, 4])
    with lesson_of(registry, "zone", decoded_limit=limit, memory_limit=limit) as ample:
        assert as_bytes(ample.sample(8)) == as_bytes(lesson_of(registry, "zone", decoded_limit=0).sample(8))
