"""The registry knows which runs are alive, and lets no one else end them by accident."""

import multiprocessing
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import grpc
import pytest

from tests.counting import Counting, Player, record_ladder
from zpdrl.client import connect
from zpdrl.client.transport import attendance
from zpdrl.errors import FailedPreconditionError, NotFoundError
from zpdrl.folder import Folder
from zpdrl.registry.api import handlers, presence
from zpdrl.registry.api import server as server_module
from zpdrl.registry.api.server import Server
from zpdrl.registry.storage import catalogue
from zpdrl.v1 import registry_pb2 as pb
from zpdrl.v1 import teaching_pb2 as teaching

RUN = """
import os, sys
from tests.counting import Counting, Player
from zpdrl.client import connect
registry = connect(sys.argv[1])
recorder, lesson = registry.recorder("run", Counting()), registry.lesson("ladder", Counting(), name="student")
Player(Counting()).play(recorder, 8)
recorder.flush()
if sys.argv[2:] and not os.fork():
    sys.stdin.read()
    os._exit(0)
print(flush=True)
sys.stdin.read()
"""


@contextmanager
def live_run(target, *forks):
    command, pipe = [sys.executable, "-c", RUN, target, *forks], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, cwd=Path(__file__).parents[2]) as process:
        try:
            assert process.stdout.readline(), process.stderr.read()
            yield process
        finally:
            process.kill()


def running(registry):
    return [registry.teacher("run").running, *(lesson.running for lesson in registry.lessons())]


def wait_until(condition):
    for _ in range(3000):
        if condition():
            return
        time.sleep(0.01)
    pytest.fail("It never came to that.")


@pytest.fixture
def long_silent(monkeypatch):
    """Every record's last write counts as long ago."""
    monkeypatch.setattr(catalogue, "SILENCE_SECONDS", 0)


def test_a_paused_and_silent_run_is_safe_from_every_command_until_it_is_killed(registry, address, long_silent):
    record_ladder(registry, "ladder", [1])
    commands = [
        lambda: registry.rename("run", "kept"),
        lambda: registry.finish("run"),
        lambda: registry.delete("run"),
        lambda: registry.delete("ladder"),
        lambda: registry.delete_lesson("student"),
    ]
    with live_run(address) as process:
        process.send_signal(signal.SIGSTOP)
        for command in commands:
            with pytest.raises(FailedPreconditionError, match="a run that is alive"):
                command()
        assert (running(registry), registry.prune_lessons(resumable=True)) == ([True, True], [])
        assert registry.edit("run", add_tags="harmless").tags == ["harmless"]
    wait_until(lambda: not any(running(registry)))
    registry.delete("ladder")
    registry.delete_lesson("student")
    assert registry.finish(registry.rename("run", "kept").name).steps == 8


def test_a_suspended_run_counts_as_running_for_six_minutes_and_again_when_it_wakes(tmp_path, monkeypatch):
    options = dict(server_module._OPTIONS)
    idle, timeouts = "grpc.keepalive_time_ms", ("grpc.keepalive_timeout_ms", "grpc.http2.ping_timeout_ms")
    # gRPC goes by the shorter timeout, and one that is left out is a minute at most.
    assert options[idle] + min(options[name] for name in timeouts) == 360_000
    hastened = options | {name: options[name] // 150 for name in (idle, *timeouts)}
    monkeypatch.setattr(server_module, "_OPTIONS", list(hastened.items()))
    server = Server(Folder(tmp_path), "127.0.0.1:0")
    with connect(server.address) as registry:
        record_ladder(registry, "ladder", [1])
        with live_run(server.address) as process:
            suspended = time.monotonic()
            process.send_signal(signal.SIGSTOP)
            wait_until(lambda: not any(running(registry)))
            assert time.monotonic() - suspended > 0.9 * hastened[timeouts[0]] / 1000
            process.send_signal(signal.SIGCONT)
            wait_until(lambda: all(running(registry)))
    server.stop()


def test_a_kill_is_known_at_once_though_a_forked_child_lives_on(registry, address):
    record_ladder(registry, "ladder", [1])
    with live_run(address, "fork") as process:
        assert running(registry) == [True, True]
        process.kill()
        wait_until(lambda: not any(running(registry)))
        assert not registry.lessons()[0].open
        process.stdin.close()
        assert process.stderr.read() == b""


def test_a_folders_next_registry_knows_of_the_kill_that_ended_the_last(tmp_path):
    with connect(tmp_path) as registry:
        record_ladder(registry, "ladder", [1])
    with live_run(str(tmp_path)):
        pass
    Folder(tmp_path).own(patience=30).close()
    with connect(tmp_path) as registry:
        assert running(registry) == [False, False]
        assert registry.finish("run").steps == 8


def test_a_forked_child_that_exits_ends_none_of_its_parents_runs(registry):
    recorder = registry.recorder("run", Counting())
    Player(Counting()).play(recorder, 8)
    child = multiprocessing.get_context("fork").Process(target=os.getpid)
    child.start()
    child.join()
    assert (child.exitcode, registry.teacher("run").running, registry.teacher("run").steps) == (0, True, 0)


def test_force_or_the_runs_own_connection_ends_a_live_run(registry, address):
    with connect(address) as own:
        recorders = [own.recorder(name, Counting()) for name in "abcd"]
        for recorder in recorders:
            Player(Counting()).play(recorder, 8)
            recorder.flush()
        own.finish("a")
        own.delete("b")
        registry.finish("c", force=True)
        registry.delete("d", force=True)
        lessons = [own.lesson("a", Counting()) for _ in range(2)]
        registry.delete("a", force=True)
        own.delete_lesson(lessons[0].id)
        registry.delete_lesson(lessons[1].id, force=True)
    assert ([each.name for each in registry.teachers(finished=True)], registry.lessons()) == (["c"], [])


def test_a_closed_run_is_stopped_at_once_and_a_paused_lesson_is_not(registry, address):
    with connect(address) as own:
        recorder, lesson = own.recorder("run", Counting()), own.lesson(None, Counting())
        lesson.state_dict()
        lesson.pause()
        assert (running(registry), registry.lessons()[0].open) == ([True, True], False)
        recorder.close()
        lesson.close()
        assert running(registry) == [False, False]


def test_a_fenced_writer_neither_owns_nor_releases_its_successors_run(registry, address):
    with connect(address) as first:
        old = first.recorder("run", Counting())
        new = registry.recorder("run", Counting(), resume=old.state_dict())
        with pytest.raises(FailedPreconditionError, match="a run that is alive"):
            first.delete("run")
    assert registry.teacher(new.id).running


def test_a_client_that_holds_no_call_goes_by_when_it_was_last_heard(registry, stock, monkeypatch):
    held = registry.recorder("held", Counting())
    with pytest.raises(grpc.RpcError, match="a run that is alive"):
        stock.DeleteRecording(pb.DeleteRecordingRequest(recording=held.id))
    environment = registry.environment("held")
    for name in ("own", "run"):
        stock.CreateRecording(pb.CreateRecordingRequest(name=name, environment=environment))
    stock.OpenLesson(teaching.OpenLessonRequest(name="student", environment=environment))
    stock.DeleteRecording(pb.DeleteRecordingRequest(recording="own"))
    commands = [lambda: registry.delete("run"), lambda: registry.delete_lesson("student")]
    assert running(registry) == [True, True]
    for command in commands:
        with pytest.raises(FailedPreconditionError, match=r"was heard from \d+ seconds ago"):
            command()
    monkeypatch.setattr(catalogue, "SILENCE_SECONDS", 0)
    for command in commands:
        command()


def test_a_silent_import_is_not_swept_while_it_is_alive(registry, long_silent):
    with registry.recorder("import", Counting(), staged=True) as staged:
        record_ladder(registry, "other", [1])
        Player(Counting()).play(staged, 8)
    assert registry.teacher("import").steps == 8


@pytest.mark.timeout(60)
def test_held_calls_take_no_stream_and_delay_no_drain_and_a_restart_opens_no_hole(tmp_path, monkeypatch, long_silent):
    monkeypatch.setattr(handlers, "MAX_STREAMS", 1)
    monkeypatch.setattr(attendance, "RENEWAL_SECONDS", 1.0)
    monkeypatch.setattr(presence, "GRACE_SECONDS", 4.0)
    server = Server(Folder(tmp_path), "127.0.0.1:0")
    with connect(server.address) as own:
        recorders = [own.recorder(name, Counting()) for name in ("run", "ends meanwhile")]
        assert [each.running for each in own.teachers()] == [True, True]
        server.stop(grace=600)
        recorders[1].close()
        server = Server(Folder(tmp_path), server.address)
        with connect(server.address) as other:
            with pytest.raises(FailedPreconditionError, match="a run that is alive"):
                other.delete("run")
            other.delete("ends meanwhile")
            with pytest.raises(NotFoundError):
                other.teacher("ends meanwhile")
    server.stop()
