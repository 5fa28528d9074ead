"""Studies tell the rules apart by RULES_VERSION, so it must change whenever their behaviour does."""

import random
from hashlib import sha256
from itertools import product

import pytest

from tests.counting import Counting
from zpdrl.client.environments.description import describe
from zpdrl.registry.api import progress
from zpdrl.teaching import RULES_VERSION, blend, windows
from zpdrl.v1 import resources_pb2 as pb

# Never edit an entry for a change of behaviour: raise RULES_VERSION, and add one.
BEHAVIOUR = {1: {"paper": "c91de6a747dbf151", "evidence": "3c638c3e7a140f02"}}
RULES = {"paper": {"fading": "paper", "zone_steps": 0}, "evidence": {"fading": "evidence", "zone_steps": 250}}


def lessons(rng, rules):
    """Every decision for students who rise past their teachers and fall back, with ties among scores and rewards."""
    strategies, syncs = ("zone", "best", "random", "ahead:0", "ahead:3"), ("fixed", "adaptive", "adaptive-paper")
    layout = describe(Counting()).layout
    for strategy, sync, recovers, snapshots in product(strategies, syncs, (True, False), (1, 6, 60)):
        ladder = [pb.Snapshot(index=i, score=100 * i // snapshots + rng.randrange(25)) for i in range(snapshots)]
        for each in ladder:
            each.stop = 50 + 20 * (each.index % 4)
        settings = pb.LessonSettings(strategy=strategy, sync=f"{sync}:4", share_recovers=recovers, **rules)
        settings.MergeFrom(pb.LessonSettings(anneal_steps=40, share_floor=0.1, score_window=3, max_holds=2))
        lesson = pb.Lesson(teacher_id="teacher", settings=progress.with_defaults(settings, layout))
        events = progress.begin(lesson, ladder)
        for skill in [*range(0, 160, 4), *range(160, 40, -8)]:
            rewards = [rng.randrange(2) for _ in range(5)]
            events += progress.advance(lesson, ladder, rewards, [skill + rng.randrange(9)] * rng.randrange(3))
            chosen = lesson.progress.selection
            yield from [lesson.imitation] if settings.fading == "evidence" else []
            yield from (lesson.share, *chosen.weights, *(snapshot.index for snapshot in chosen.snapshots))
        yield from (number for event in events for number in (event.step, event.kind))


def batches():
    for share, size in product((0.01, 0.1, 0.5, 1), (1, 7, 32)):
        carry = 0
        for _ in range(20):
            rows, carry = blend.teacher_rows(share, size, carry)
            yield rows


def snapshots():
    for steps, episode in product((10, 95, 1000, 1003), (3, 70)):
        every = windows.window_for(steps)
        cut = windows.full_windows(0, steps, every, lambda step, episode=episode: step + -step % episode)
        yield from (every, *(step for window in cut for step in window))
    yield from (windows.stands_alone(rest, episodes, 100) for rest, episodes in product(range(100), (0, 1)))


@pytest.mark.parametrize("name", RULES)
def test_the_rules_behave_as_their_version_says(name):
    decisions = [*lessons(random.Random(0), RULES[name]), *batches(), *snapshots()]
    numbers = " ".join(f"{number:.6f}" for number in decisions)
    assert sha256(numbers.encode()).hexdigest()[:16] == BEHAVIOUR.get(RULES_VERSION, {}).get(name), (
        "The teaching rules have changed. Add 1 to RULES_VERSION, and add the new digest to BEHAVIOUR."
    )
