"""A final state opens a new lesson that goes on as the old one would have."""

import gymnasium as gym
import pytest

from tests.client.test_lesson import both_replays
from tests.counting import Counting, Player, Spy, assert_rows_exact, record_ladder, stacked
from zpdrl.errors import FailedPreconditionError


def lanes(log):
    return gym.vector.SyncVectorEnv(
        [lambda lane=lane: Spy(stacked(Counting([7, 30], lane)), log, lane) for lane in (0, 1)]
    )


@both_replays
@pytest.mark.parametrize("ticks", [0, 20, 1500])
def test_a_successor_has_the_very_rows_of_a_deleted_lesson_and_so_has_its_own_successor(registry, replay, ticks):
    log = []
    lesson = registry.lesson(None, lanes(log), replay=replay, capacity=200, name="run")
    Player(lanes(log)).play(lesson, ticks)
    for more in (0, 3, 300):
        state = lesson.state_dict(final=True)
        lesson.finish()
        registry.delete_lesson(lesson.id)
        lesson = registry.lesson(None, lanes(log), resume=state)
        lesson = registry.lesson(None, lanes(log), resume=lesson.state_dict())
        Player(lanes(log)).play(lesson, more)
        assert [(each.name, each.settings["replay"]) for each in registry.lessons()] == [("run", replay)]
        assert lesson.steps == len(log)
        if log:
            batch = lesson.sample(4000)
            assert set(batch.key) == set(range(len(log))[-200:])
            assert_rows_exact(batch, [], log)
    assert not any(finding.problem for finding in registry.verify())


@both_replays
def test_a_successor_decides_and_draws_as_a_resumed_lesson_does(registry, replay):
    record_ladder(registry, "ladder", [0, 4, 8, 12, 16])
    settings = {"sync": "adaptive:30", "strategy": "random", "anneal_steps": 900, "n_step": 3, "capacity": 150}
    first = registry.lesson("ladder", Counting([9]), replay=replay, report_every=20, **settings)
    Player(Counting([9])).play(first, 400)
    first.sample(7)
    final, usual, earlier = first.state_dict(final=True), first.state_dict(), len(first.history())

    def goes_on(state, skip):
        with registry.lesson("ladder", Counting(), resume=state, report_every=20) as lesson:
            player, seen = Player(Counting([2, 4, 8])), []
            for _ in range(20):
                player.play(lesson, 10)
                batch = lesson.sample(7)
                seen += [batch.key.tolist(), batch.reward.tolist(), lesson.share, lesson.score, lesson.should_sync()]
            return seen, lesson.history(skip)

    assert goes_on(final, 0) == goes_on(usual, earlier)


def test_a_successor_keeps_its_renamed_teacher_and_the_differences_that_were_allowed(registry):
    earth, moon = gym.make("Pendulum-v1"), gym.make("Pendulum-v1", g=1.6)
    with registry.recorder("earth", earth) as recorder:
        Player(earth).play(recorder, 200)
    state = registry.lesson("earth", moon, allow_different="g").state_dict(final=True)
    registry.rename("earth", "home")
    for name in ("earth", "home"):
        assert registry.lesson(name, moon, resume=state).sample(4).is_teacher.all()
    for env, settings, message in ((earth, {}, "g: 1.6 there, 10 here"), (moon, {"gamma": 0.5}, "gamma was 0.99")):
        with pytest.raises(FailedPreconditionError, match=message):
            registry.lesson("home", env, resume=state, **settings)
    assert len(registry.lessons()) == 3
