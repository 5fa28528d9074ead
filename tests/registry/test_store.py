"""Verify, backup, restore, damage and formats."""

import gzip
import threading
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

from tests.counting import Counting, Player, Spy, assert_rows_exact, record_ladder, stacked
from tests.serving import zpdrl
from zpdrl.client import connect
from zpdrl.errors import AlreadyExistsError, DataLossError, FailedPreconditionError
from zpdrl.folder import Folder
from zpdrl.registry.api.server import Server
from zpdrl.registry.storage import restoring
from zpdrl.registry.storage.store import Store, Table

FIXTURES = Path(__file__).with_name("fixtures")


@pytest.fixture
def serve():
    servers = []

    def start(folder):
        servers.append(Server(Folder(folder)))
        return connect(Folder(folder).path)

    yield start
    for server in servers:
        server.stop(0)


def restore(file, folder):
    with file.open("rb") as stream:
        return restoring.restore(stream, Folder(folder), 0)


def problems(registry):
    return [finding.subject for finding in registry.verify() if finding.problem]


def test_a_backup_during_appends_and_sampling_verifies_and_serves(registry, serve, tmp_path):
    teacher_log, log = record_ladder(registry, "ladder", [0, 1, 2]), []
    env, stop, ticks = Spy(Counting(), log), threading.Event(), threading.Semaphore(0)
    lesson = registry.lesson("ladder", env, replay="hosted", capacity=200)

    def train():
        player = Player(env)
        while not stop.is_set():
            player.play(lesson, 50)
            lesson.sample(8)
            ticks.release()

    thread = threading.Thread(target=train)
    thread.start()
    try:
        for _ in range(10):
            assert ticks.acquire(timeout=10)
            file = registry.backup(tmp_path, keep=2)
            assert problems(registry) == []
    finally:
        stop.set()
        thread.join()
    assert len(list(tmp_path.iterdir())) == 2
    restore(file, tmp_path / "copy")
    with serve(tmp_path / "copy") as copy:
        assert (copy.teachers(), problems(copy)) == (registry.teachers(), [])
        assert copy.lessons()[0].id == lesson.id
        assert_rows_exact(copy.lesson("ladder", env, replay="hosted").sample(32), teacher_log, [])


def test_neither_backup_nor_restore_overwrites_or_leaves_half(registry, tmp_path):
    record_ladder(registry, "ladder", [0])
    file = registry.backup(tmp_path / "backup")
    with pytest.raises(AlreadyExistsError):
        registry.backup(file)
    (tmp_path / "short").write_bytes(file.read_bytes()[:-40])
    with pytest.raises(DataLossError, match="cut short"):
        restore(tmp_path / "short", tmp_path / "copy")
    assert sorted(path.name for path in (tmp_path / "copy").iterdir()) == ["clients.lock", "owner.lock"]
    restore(file, tmp_path / "copy")
    with pytest.raises(FailedPreconditionError, match="holds a store already"):
        restore(file, tmp_path / "copy")


def flip(path, marker):
    """Changes a bit in every copy of some bytes, since LMDB keeps stale pages too."""
    data = path.read_bytes()
    assert marker in data
    with path.open("r+b") as file:
        file.write(data.replace(marker, bytes([marker[0] ^ 1]) + marker[1:]))


class Noise(gym.ObservationWrapper):
    def observation(self, obs):
        return self.np_random.integers(0, 256, obs.shape, np.uint8)


def test_a_frame_damaged_while_serving_is_never_served(serve, tmp_path):
    env = Noise(Counting())
    with serve(tmp_path) as registry:
        record_ladder(registry, "sound", [0])
        with registry.recorder("noise", env) as recorder:
            Player(env).play(recorder, 20)
        with registry.lesson("noise", env, replay="hosted") as hosted:
            flip(tmp_path / "data.mdb", hosted.sample(300).obs[0].tobytes()[500:520])
            with pytest.raises(DataLossError):
                hosted.sample(301)
        with pytest.raises(DataLossError):
            registry.lesson("noise", env)
        assert problems(registry) == ["Recording 'noise'"]
        result = zpdrl("store", "verify", "--registry", tmp_path)
        assert (result.returncode, "'noise'" in result.stdout) == (1, True)
        registry.delete("noise")
        assert problems(registry) == []


def test_damaged_records_can_be_deleted(serve, tmp_path):
    with serve(tmp_path) as registry:
        doomed = registry.recorder("doomed", Counting(), settings={"note": "recording-marker"})
        lesson = registry.lesson(None, Counting(), name="lesson-marker", replay="hosted")
        flip(tmp_path / "data.mdb", b"-marker")
        assert sorted(problems(registry)) == sorted(["Recording 'doomed'", lesson.id])
        with pytest.warns(match=doomed.name):
            assert registry.teachers() == []
        registry.delete("doomed")
        registry.delete_lesson(lesson.id)
        assert [finding.subject for finding in registry.verify()] == ["The index of names"]


def test_a_damaged_hosted_replay_is_named_by_the_lesson_to_delete(serve, tmp_path):
    env = Noise(Counting())
    with serve(tmp_path) as registry:
        with registry.lesson(None, env, replay="hosted") as lesson:
            Player(env).play(lesson, 20)
            flip(tmp_path / "data.mdb", lesson.sample(1).obs[0].tobytes()[500:520])
        assert problems(registry) == [f"The hosted replay of Lesson {lesson.id!r}"]
        registry.delete_lesson(lesson.id)
        assert problems(registry) == []


@pytest.mark.parametrize("table", [Table.CHUNKS, Table.FRAMES, Table.DICTIONARIES, Table.EPISODES, Table.NAMES])
def test_verify_notices_a_lost_entry(serve, tmp_path, table):
    unpack_format_1(tmp_path)
    with Store(tmp_path) as store, store.write() as txn:
        owner = "counting" if table == Table.NAMES else bytes(txn.require(Table.NAMES, "counting")).decode()
        assert txn.drop(table, owner, txn.floor(table, owner, 10**6))
    with serve(tmp_path) as registry:
        assert problems(registry) == ["The index of names" if table == Table.NAMES else "Recording 'counting'"]


def test_a_store_that_is_cut_short_or_newer_is_refused_untouched(tmp_path):
    with Store(tmp_path) as store, store.write() as txn:
        txn.put(Table.META, "format", 0, b"2")
    data = tmp_path / "data.mdb"
    for content, message in ((data.read_bytes(), "has format 2"), (data.read_bytes()[:8192], "cut short")):
        data.write_bytes(content)
        result = zpdrl("teachers", "list", "--registry", tmp_path)
        assert (result.returncode, message in result.stderr) == (1, True), result.stderr
        assert data.read_bytes() == content


def unpack_format_1(folder):
    (folder / "data.mdb").write_bytes(gzip.decompress((FIXTURES / "format-1.mdb.gz").read_bytes()))


def play_format_1(registry):
    """What the format-1 fixtures hold. Returns the logs of the teacher and the student, and the student's state."""
    teacher_log, student_log = [], []
    env = Spy(stacked(Counting([3, 40])), teacher_log)
    with registry.recorder("counting", env, snapshot_every=300, weights=lambda: {"w": np.arange(3)}) as recorder:
        Player(env).play(recorder, 700)
    env = Spy(stacked(Counting([7], lane=1)), student_log)
    with registry.lesson(
        "counting", env, sync="adaptive:100", n_step=2, capacity=64, allow_different=["lane", "lengths"]
    ) as lesson:
        Player(env).play(lesson, 333)
        return teacher_log, student_log, lesson.state_dict()


@pytest.mark.parametrize("source", ["store", "backup"])
def test_format_1_opens_whole(registry, serve, tmp_path, source):
    teacher_log, student_log, _ = play_format_1(registry)
    if source == "store":
        unpack_format_1(tmp_path)
    else:
        restore(FIXTURES / "format-1.backup", tmp_path)
    state = {path.stem: path.read_bytes() for path in (FIXTURES / "format-1-lesson").iterdir()}
    with serve(tmp_path) as old:
        assert problems(old) == []
        assert old.snapshots("counting") == registry.snapshots("counting")
        assert old.weights("counting", 2)["w"].tolist() == [0, 1, 2]
        with old.lesson("counting", stacked(Counting()), resume=state) as lesson:
            assert (lesson.steps, lesson.score) == (333, 28)
            assert [event.step for event in lesson.history() if event.kind != "selection"] == [100, 200, 300]
            batch = lesson.sample(256)
    assert_rows_exact(batch, teacher_log, student_log, n_step=2)
