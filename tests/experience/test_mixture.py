"""Mixtures of five sources, against plain lists of their transitions."""

import numpy as np
import pytest

from tests.counting import Counting, Spy, assert_same, naive_row, stacked
from zpdrl.client.environments.description import describe
from zpdrl.client.lifecycle.state import nothing
from zpdrl.client.replay.memory import ReplayBuffer
from zpdrl.errors import InvalidArgumentError
from zpdrl.experience.encoding.packer import Step
from zpdrl.experience.sampling import keys
from zpdrl.experience.sampling.batch import Unpacker
from zpdrl.experience.sampling.decoded import DecodedFrames, Gathered
from zpdrl.experience.sampling.mixture import Component, Mixture
from zpdrl.experience.sampling.picking import StudentRows, TeacherRows
from zpdrl.experience.sampling.priorities import Priorities, PrioritizedStudentRows, PrioritizedTeacherRows, weigh
from zpdrl.v1.resources_pb2 import LessonSettings, Selection, Snapshot
from zpdrl.v1.teaching_pb2 import Cursor

LAYOUT = describe(stacked(Counting())).layout
SETTINGS = LessonSettings(gamma=0.9, n_step=2, seed=1)
STEPS, CAPACITY = 400, 30
# In the order of a batch's rows.
WEIGHTS, TEACHERS = {3: 0.3, 1: 0.05, 4: 0.0, 0: 0.4, 2: 1.25}, (3, 1)
SELECTION = Selection(snapshots=[Snapshot(index=7, start=360, stop=380)], weights=[1])


def played(number):
    """Every frame shows its source, and there are enough of them for each to have a dictionary of its own."""
    log, buffer = [], ReplayBuffer(LAYOUT, STEPS, nothing().parts)
    env = Spy(stacked(Counting([5 + number, 3], lane=number)), log)
    env.reset()
    for step in range(STEPS):
        ended = any(env.step(step % 3)[2:4])
        _, obs, action, reward, next_obs, *flags = log[-1]
        buffer.packer.add(Step(0, [obs.tobytes()], np.int64(action).tobytes(), reward, [next_obs.tobytes()], *flags))
        if buffer.packer.full or step == STEPS - 1:
            buffer.seal()
        if ended:
            env.reset()
    assert buffer.held.dictionaries
    return log, buffer.held.source


@pytest.fixture(scope="module")
def recordings():
    return {number: played(number) for number in WEIGHTS}


def mixture_of(recordings, priorities=None):
    def picker(number):
        source = recordings[number][1]
        if number not in TEACHERS:
            replay = source, STEPS - CAPACITY, SETTINGS.n_step
            return PrioritizedStudentRows(*replay, priorities, number) if priorities else StudentRows(*replay)
        if not priorities:
            return TeacherRows(source, SELECTION)
        priorities.admit_snapshots(number, SELECTION)
        return PrioritizedTeacherRows(source, SELECTION, priorities, number)

    return Mixture(LAYOUT, SETTINGS, [Component(number, weight, picker(number)) for number, weight in WEIGHTS.items()])


def unpacked(draw):
    unpacker = Unpacker(LAYOUT)
    for reply in draw.packed(known=()):
        unpacker.learn(reply.dictionaries)
        yield from (unpacker.unpack([part.packed]) for part in reply.parts)


def gathered(draw):
    batches = Gathered(draw, DecodedFrames(32 * 32, room=5000), Unpacker(LAYOUT))
    while batches:
        yield batches.take()[0]


def test_keys_by_hand():
    assert [keys.row_keys(source, np.array([5])).item() for source in range(4)] == [5, -6, -6 - 2**48, -6 - 2**49]
    assert keys.dictionary_keys(np.arange(4), np.array(5)).tolist() == [10, 11, 10 + 2**49, 11 + 2**49]
    for source, step in ((0, 0), (1, 0), (0, 2**48 - 1), (1, 2**48 - 1), (2, 0), (1001, 77)):
        key = keys.row_keys(source, np.array([step]))
        assert (keys.sources_of(key), keys.steps_of(key), keys.steps_in(source, key)) == (source, step, step)
        assert keys.split_dictionary_key(keys.dictionary_keys(source, step)) == (source, step)


@pytest.mark.parametrize("decoded", [unpacked, gathered])
def test_every_row_is_the_one_that_its_key_names(recordings, decoded):
    batches = list(decoded(mixture_of(recordings).draw(16, 20, Cursor())))
    assert len(batches) == 20 and {source for batch in batches for source in batch.source} == {0, 1, 2, 3}
    for batch in batches:
        assert batch.source.tolist() == sorted(batch.source, key=list(WEIGHTS).index)
        for row, (source, step) in enumerate(zip(batch.source, batch.step, strict=True)):
            obs, action, reward, next_obs, discount, complete = naive_row(recordings[source][0], step, 0.9, 2)
            taught = source in TEACHERS
            assert complete and (360 <= step < 380 if taught else step >= STEPS - CAPACITY)
            assert (batch.is_teacher[row], batch.snapshot[row]) == (taught, 7 if taught else -1)
            assert_same(batch.obs, row, obs)
            assert_same(batch.next_obs, row, next_obs)
            assert (batch.action[row], batch.reward[row], batch.discount[row]) == pytest.approx(
                (action, reward, discount)
            )


@pytest.mark.parametrize("size", [1, 7, 32])
def test_each_source_keeps_to_its_weight_however_the_batches_are_split_into_draws(recordings, size):
    def sources(count):
        mixture, cursor, found = mixture_of(recordings), Cursor(), []
        for _ in range(120 // count):
            draw = mixture.draw(size, count, cursor)
            cursor = draw.cursors[-1]
            found += keys.sources_of(draw.rows["key"]).reshape(count, size).tolist()
        return found

    assert sources(1) == sources(120)
    for source, weight in WEIGHTS.items():
        so_far = (np.array(sources(120)) == source).sum(axis=1).cumsum()
        assert np.abs(so_far - np.arange(1, 121) * size * weight / sum(WEIGHTS.values())).max() < (3 if weight else 0.5)


def test_each_source_has_priorities_of_its_own_also_once_restored(recordings):
    sizes = [STEPS if number in TEACHERS else CAPACITY for number in range(5)]
    first = Priorities(sizes, exponent=1)
    mixture_of(recordings, first)
    # The same steps in every source, so that a priority in the wrong tree would show.
    given = {(source, step): 10.0 * (1 + (source + step) % 4) for source in range(4) for step in range(372, 376)}
    updated = np.array([keys.row_keys(source, step) for source, step in given])
    assert first.update(updated, np.array([*given.values()]), [tree.total for tree in first.trees])
    for foreign in (keys.row_keys(5, 0), keys.row_keys(2, STEPS), 2**48):
        with pytest.raises(InvalidArgumentError, match="not from this lesson"):
            first.update(np.array([foreign]), np.ones(1), [0] * 5)
    priorities = Priorities(sizes, exponent=1)
    priorities.restore(first.arrays())
    priorities.settle()

    mixture = mixture_of(recordings, priorities)
    odds = {n: rows.odds if n in TEACHERS else priorities.replay_odds(n) for n, _, rows in mixture.components}
    draw = mixture.draw(2000, 30, Cursor())
    batch = next(gathered(draw))
    weigh(batch, odds, beta=1)
    for source in range(4):
        steps = range(360, 380) if source in TEACHERS else range(STEPS - CAPACITY, STEPS)
        naive = np.array([given.get((source, step), 1.0) for step in steps])
        drawn = keys.steps_of(draw.rows["key"][keys.sources_of(draw.rows["key"]) == source]) - steps[0]
        np.testing.assert_allclose(
            np.bincount(drawn, minlength=len(steps)) / len(drawn), naive / naive.sum(), atol=0.04
        )
        own = naive[batch.step[batch.source == source] - steps[0]]
        np.testing.assert_allclose(batch.weight[batch.source == source], own.min() / own, rtol=1e-6)
