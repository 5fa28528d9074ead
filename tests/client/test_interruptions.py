"""Ctrl-C, and connections that end before their writers."""

import contextlib
import io
import os
import random
import signal
import threading
from dataclasses import replace

import numpy as np
import pytest

from tests.counting import Counting, Player, Spy, assert_rows_exact, assert_same, stacked
from tests.serving import Served
from zpdrl.client import connect, record
from zpdrl.client.transport.interrupts import uninterrupted
from zpdrl.errors import AbortedError, DataLossError, InvalidArgumentError, UnavailableError


@pytest.fixture(autouse=True)
def usual_ctrl_c():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def test_one_ctrl_c_waits_for_the_call_and_a_second_does_not():
    done = []

    @uninterrupted
    def call(presses):
        for _ in range(presses):
            signal.raise_signal(signal.SIGINT)
        done.append(presses)

    for presses in (1, 2, 1):
        with pytest.raises(KeyboardInterrupt):
            call(presses)
    assert (done, signal.getsignal(signal.SIGINT)) == ([1, 1], signal.default_int_handler)


@pytest.mark.parametrize("replay", ["local", "hosted"])
def test_ctrl_c_at_random_moments_leaves_every_row_right(tmp_path, replay):
    log, rng = [], random.Random(0)
    env = Spy(stacked(Counting([3, 30])), log)
    Player(env).play(type("Nobody", (), {"observe": lambda *_: []})(), 30_000)
    with Served(tmp_path / "store") as served, connect(served.address) as registry:
        lesson, recorder = registry.lesson(None, env, replay=replay), registry.recorder("run", env)
        for _ in range(60):
            with pytest.raises(KeyboardInterrupt):
                threading.Timer(rng.uniform(0.001, 0.01), os.kill, (os.getpid(), signal.SIGINT)).start()
                while True:
                    for writer in (lesson, recorder):
                        if writer.steps < len(log):
                            writer.observe(*log[writer.steps][1:])
                    lesson.sample(2)
        assert_rows_exact(lesson.sample(3000), [], log)
        assert recorder.finish().steps == recorder.steps > 0
        for piece in registry.read("run"):
            assert_same(piece.next_obs[None], 0, np.stack([log[step].next_obs for step in piece.step]))


def test_a_wrapper_that_carries_on_through_an_outage_stores_only_real_steps(tmp_path):
    with Served(tmp_path / "store") as served, connect(served.address, patience=0) as registry:
        env = record(Counting([200]), registry, "run", snapshot_every=50)
        env.reset()
        served.kill()
        for _ in range(200):
            with contextlib.suppress(UnavailableError):
                env.step(0)
        saved = env.recorder.state_dict()
        env.recorder.ends_with_connection = False
        served.start()
        with connect(served.address) as again:
            again.recorder("run", env, resume=saved).finish()
            (steps,) = again.read("run")
            assert (steps.obs[:, 0, 3].tolist(), again.snapshots("run")[0].score) == (list(range(200)), 20_100)


def test_the_end_of_a_connection_keeps_the_last_steps(address, registry):
    with connect(address) as short:
        wrapper = record(Counting([5]), short, "wrapped")
        wrapper.reset()
        for _ in range(5):
            wrapper.step(0)
        recorder, lesson = short.recorder("plain", Counting()), short.lesson(None, Counting())
        for writer in (recorder, lesson):
            Player(Counting()).play(writer, 7)
    wrapper.close()
    assert [(each.name, each.steps, each.finished) for each in registry.teachers()] == [
        ("plain", 7, False),
        ("wrapped", 5, True),
    ]
    assert [(each.steps, each.open) for each in registry.lessons()] == [(7, False)]


def test_state_survives_a_torch_checkpoint_and_damage_is_noticed(registry):
    torch = pytest.importorskip("torch")
    env, file = Counting(), io.BytesIO()
    lesson = registry.lesson(None, env, strategy="best", replay="hosted")
    Player(env).play(lesson, 7)
    torch.save([lesson.state_dict(), registry.recorder("run", env).state_dict()], file)
    saved = torch.load(io.BytesIO(file.getvalue()))
    assert registry.lesson(None, env, gamma=0.99, resume=saved[0]).steps == 7
    assert registry.recorder("run", env, resume=saved[1]).steps == 0
    with pytest.raises(DataLossError, match="'checkpoint'"):
        registry.lesson(None, env, resume=saved[0] | {"checkpoint": b"x"})
    with pytest.raises(InvalidArgumentError, match="not the state of a lesson"):
        registry.lesson(None, env, resume=saved[1])


@pytest.mark.parametrize("fenced", ["before it closed", "after it closed"])
def test_a_fenced_lesson_gives_no_state_to_write_over_its_successors(address, registry, fenced):
    with connect(address) as own:
        with contextlib.suppress(AbortedError), own.lesson(None, Counting()) as old:
            old.report([1.0] * 20)
            saved = old.state_dict()
            if fenced == "after it closed":
                old.close()
            registry.lesson(None, Counting(), resume=saved)
        with pytest.raises(AbortedError):
            old.state_dict()
    if fenced == "before it closed":
        with pytest.raises(AbortedError):
            old.state_dict()


@pytest.mark.parametrize("resumed", [False, True])
def test_a_window_that_closes_in_an_outage_gets_the_first_weights_after_it(tmp_path, resumed):
    env, now = Counting([5, 900], shape=(4,)), {"step": np.array([100])}
    player, options = Player(env), {"snapshot_every": 100, "weights": lambda: now}
    with Served(tmp_path / "store") as served, connect(served.address, patience=0) as registry:
        recorder = registry.recorder("run", env, **options)
        player.play(recorder, 99)
        served.kill()
        with pytest.raises(UnavailableError):
            player.play(recorder, 1)
        saved = recorder.state_dict()
        served.start()
        registry._rpc._reach = replace(registry._rpc._reach, patience=30)
        if resumed:
            recorder = registry.recorder("run", env, resume=saved, **options)
        for step in range(101, 110):
            now["step"][0] = step
            player.play(recorder, 1)
        recorder.flush()
        assert registry.weights("run", 0)["step"] == 101
