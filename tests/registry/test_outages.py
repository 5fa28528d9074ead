"""A registry that is killed, stalled or gone. `make chaos` runs the first test with 200 kills."""

import dataclasses
import hashlib
import os
import random
import signal
import threading
import time

import pytest

from tests.counting import Counting, Player, Spy, assert_rows_exact, assert_same, record_ladder, stacked
from tests.serving import Served
from zpdrl.client import connect
from zpdrl.client.transport.channels import silence_for
from zpdrl.errors import UnavailableError
from zpdrl.registry.storage import catalogue

pytestmark = pytest.mark.filterwarnings("ignore:The registry is away")
KILLS = int(os.environ.get("ZPDRL_TEST_KILLS", "5"))


class Both:
    def __init__(self, *targets):
        self.targets = targets

    def observe(self, *step):
        return [episode for target in self.targets for episode in target.observe(*step)]


def study(registry, name, keep_going):
    """Records a run while a local and a hosted lesson learn from it. Most of its time goes into calls."""
    log, decisions, env_options = [], [], {"lengths": [1, 2, 3, 4, 5, 6]}
    env = Spy(Counting(**env_options), log)
    options = {"strategy": "random", "sync": "adaptive:30", "report_every": 10, "score_window": 3, "capacity": 300}
    with (
        registry.recorder(name, env, snapshot_every=1000, weights=lambda: {"steps": recorder.steps}) as recorder,
        registry.lesson("ladder", env, **options) as lesson,
        registry.lesson("ladder", env, replay="hosted", **options) as hosted,
    ):
        player = Player(env)
        while keep_going(len(decisions)):
            player.play(Both(recorder, lesson, hosted), 7)
            recorder.flush()
            batch = b"".join(value.tobytes() for value in dataclasses.astuple(lesson.sample(4)))
            decisions.append((hashlib.sha256(batch).digest(), lesson.should_sync()))
            assert_rows_exact(hosted.sample(2), registry.ladder_log, log)
        return log, decisions, lesson.history()


@pytest.mark.timeout(120 + 10 * KILLS)
def test_kills_at_random_moments_lose_double_and_change_nothing(tmp_path, registry):
    rng = random.Random(0)
    with Served(tmp_path / "store") as served, connect(served.address) as disturbed:

        def kill_often():
            for _ in range(KILLS):
                before = rounds[0]
                while rounds[0] == before and not finished.is_set():  # So that each kill meets a busy registry.
                    time.sleep(0.005)
                time.sleep(rng.uniform(0, 0.1))
                served.kill()
                served.start()

        def keep_going(done):
            rounds[0] = done
            return killer.is_alive()

        for each in (disturbed, registry):
            each.ladder_log = record_ladder(each, "ladder", [0, 4, 8, 12, 16])
        rounds, finished, killer = [0], threading.Event(), threading.Thread(target=kill_often)
        killer.start()
        try:
            log, decisions, history = study(disturbed, "run", keep_going)
        finally:
            finished.set()
            killer.join()

        assert (decisions, history) == study(registry, "run", lambda done: done < len(decisions))[1:]
        assert disturbed.snapshots("run") == registry.snapshots("run")
        assert disturbed.episodes("run") == registry.episodes("run")
        assert disturbed.teacher("run").steps == len(log)
        for piece in disturbed.read("run"):
            for row, step in enumerate(piece.step):
                assert_same(piece.next_obs, row, log[step].next_obs)
        assert not any(finding.problem for finding in disturbed.verify())
        print(f"{KILLS} kills over {len(log):,} steps and {len(history):,} decisions")


def test_a_stalled_registry_blocks_the_recorder_and_nothing_is_dropped(tmp_path):
    env = Counting()
    with Served(tmp_path / "store") as served, connect(served.address) as registry:
        recorder = registry.recorder("run", env)
        served.freeze()
        thread = threading.Thread(target=Player(env).play, args=(recorder, 5000))
        thread.start()
        thread.join(1.5)
        assert thread.is_alive()
        assert 0 < recorder.steps <= 1024
        served.process.send_signal(signal.SIGCONT)
        thread.join()
        assert recorder.finish().steps == 5000


@pytest.mark.parametrize("replay", ["local", "hosted"])
def test_a_checkpoint_taken_while_the_registry_is_gone_loses_nothing(tmp_path, replay):
    log = []
    env = Spy(stacked(Counting([5])), log)
    with Served(tmp_path / "store") as served:
        with connect(served.address, patience=0.3) as registry:
            recorder = registry.recorder("run", env, snapshot_every=400, weights=lambda: {"w": 1})
            lesson = registry.lesson(None, env, sync="fixed:500", replay=replay)
            player = Player(env)
            player.play(Both(lesson, recorder), 399)
            served.kill()
            with pytest.raises(UnavailableError, match="Bring it back and resume"):
                player.play(Both(lesson, recorder), 1)
            saved = lesson.state_dict(), recorder.state_dict()
        served.start()
        with connect(served.address) as registry:
            lesson = registry.lesson(None, env, replay=replay, resume=saved[0])
            with registry.recorder("run", env, weights=lambda: {"w": 2}, resume=saved[1]) as recorder:
                Player(env).play(Both(lesson, recorder), 100)
            assert (lesson.steps, lesson.should_sync(), registry.teacher("run").steps) == (500, True, 500)
            assert [(s.episodes, s.has_weights) for s in registry.snapshots("run")] == [(80, True), (20, True)]
            batch = lesson.sample(6000)
            assert len(set(batch.key)) == 500
            assert_rows_exact(batch, [], log)


def test_a_writer_that_ignores_failures_stops_taking_steps(tmp_path):
    with Served(tmp_path / "store") as served, connect(served.address, patience=0) as registry:
        lesson = registry.lesson(None, Counting(), report_every=1)
        served.kill()
        for _ in range(100):
            with pytest.raises(UnavailableError):
                lesson.report(0)
    assert lesson.steps == 16


@pytest.mark.timeout(55)  # Under every deadline of a call, so only the pings can end these.
@pytest.mark.parametrize("kind", ["one reply", "stream", "whole store", "upload", "begun", "batches"])
def test_patience_bounds_the_wait_for_a_frozen_registry(tmp_path, kind):
    env = Counting([5], shape=(4,))
    with Served(tmp_path / "store") as served, connect(served.address, patience=2) as registry:
        recorder, lesson = registry.recorder("run", env), registry.lesson(None, env, replay="hosted")
        Player(env).play(lesson, 250)
        lesson.state_dict()
        calls = {
            "one reply": lambda: registry.teacher("run"),
            "stream": registry.teachers,
            "whole store": registry.verify,
            "upload": lambda: recorder._put_weights(0, bytes(8 << 20)),
            "begun": lambda: Player(env).play(recorder, 3000),
            "batches": lambda: lesson.sample(4),
        }
        served.freeze()
        with pytest.raises(UnavailableError, match="has not answered for 2 seconds"):
            calls[kind]()
        served.kill()


def test_patience_does_not_cut_short_a_call_that_the_registry_is_working_on(address, monkeypatch):
    def slow(txn):
        time.sleep(silence_for(0) + 2)
        return {}

    monkeypatch.setattr(catalogue, "named_recordings", slow)
    with connect(address, patience=0) as registry:
        assert registry.teachers() == []
