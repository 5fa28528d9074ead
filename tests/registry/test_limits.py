"""A full disk, a limit on address space, and file systems whose locks differ."""

import errno
import fcntl
import os
import shutil
import subprocess
import sys

import pytest

from tests.counting import Counting, Player, assert_rows_exact, record_ladder
from tests.registry.test_store import Noise, problems
from tests.serving import Served
from zpdrl.client import connect
from zpdrl.errors import FailedPreconditionError, ResourceExhaustedError
from zpdrl.folder import Folder, FolderInUseError

ZPDRL = f"'{sys.executable}' -m zpdrl.cli"
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces ulimit -v")


def on_a_small_disk(folder, size):
    """What to put before a command, for which `folder` is then a disk of its own."""
    folder.mkdir()
    mount = f'mount -t tmpfs -o size={size} none "{folder}" && exec "$@"'
    prefix = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "sh"]
    if not shutil.which("unshare") or subprocess.run([*prefix, "true"], capture_output=True, check=False).returncode:
        pytest.skip("needs a mount namespace for a small disk")
    return prefix


def with_address_space(megabytes):
    # With one thread, what NumPy reserves is the same on any machine.
    return ["sh", "-c", f'ulimit -v {megabytes * 1024} && OMP_NUM_THREADS=1 exec "$@"', "sh"]


def shell(prefix, script, cwd):
    return subprocess.run([*prefix, "sh", "-c", script], cwd=cwd, capture_output=True, text=True, check=False)


def test_near_a_full_disk_appends_are_refused_and_all_else_goes_on(tmp_path):
    prefix = on_a_small_disk(folder := tmp_path / "small", "90m")
    env = Noise(Counting(shape=(100, 100)))
    with Served(folder, prefix=prefix) as served, connect(served.address) as registry:
        log = record_ladder(registry, "ladder", [0, 1])
        with registry.recorder("large", env) as large:
            Player(env).play(large, 1000)
        recorder = registry.recorder("filler", env)
        with pytest.raises(ResourceExhaustedError, match="nearly full"):
            Player(env).play(recorder, 10_000)
        saved, steps = recorder.state_dict(), recorder.steps

        with registry.lesson("ladder", Counting()) as lesson:
            lesson.report([1.0] * 1000)
            assert lesson.should_sync()
            assert_rows_exact(lesson.sample(8), log, [])
        registry.delete("large")
        with registry.recorder("filler", env, resume=saved) as resumed:
            Player(env).play(resumed, 300)
        assert (registry.teacher("filler").steps, problems(registry)) == (steps + 300, [])


@pytest.mark.parametrize("store", ["new", "without its lock file"])
def test_on_a_full_disk_a_registry_names_the_cause_and_starts_once_there_is_room(tmp_path, store):
    with connect(tmp_path / "old") as registry:
        record_ladder(registry, "ladder", [0])
    script = f"""
        mkdir small/store; {"" if store == "new" else "cp old/data.mdb small/store"}
        cat /dev/zero > small/filler 2> /dev/null
        {ZPDRL} teachers list --registry small/store
        rm small/filler
        {ZPDRL} teachers list --registry small/store
    """
    result = shell(on_a_small_disk(tmp_path / "small", "4m"), script, tmp_path)
    assert "did not start: The registry's disk is full" in result.stderr
    assert (result.returncode, "ladder" in result.stdout) == (0, store != "new")


def test_a_backup_or_a_restore_that_does_not_fit_names_the_cause_and_leaves_nothing(registry, address, tmp_path):
    env = Noise(Counting(shape=(100, 100)))
    with registry.recorder("large", env) as recorder:
        Player(env).play(recorder, 300)
    registry.backup(tmp_path / "backup")
    script = f"""
        {ZPDRL} store backup small --registry {address}
        {ZPDRL} store restore backup --registry small/store
        find small -type f -size +0
    """
    result = shell(on_a_small_disk(tmp_path / "small", "2m"), script, tmp_path)
    of_backup, of_restore = result.stderr.splitlines()
    assert ("does not fit into small" in of_backup, "disk is full" in of_restore, result.stdout) == (True, True, "")


@on_linux
def test_a_lesson_reserves_no_more_than_its_address_space_allows(tmp_path):
    (tmp_path / "learn.py").write_text("""
from tests.counting import Counting, Player, assert_rows_exact, record_ladder
from zpdrl.client import connect

with connect() as registry:
    log = record_ladder(registry, "ladder", [0, 1])
    for replay in ("local", "hosted"):
        with registry.lesson("ladder", Counting(), replay=replay, decoded_limit=10**12) as lesson:
            assert_rows_exact(lesson.sample(32), log, [])
""")
    result = shell(with_address_space(4096), f"PYTHONPATH='{os.getcwd()}' '{sys.executable}' learn.py", tmp_path)
    assert result.returncode == 0, result.stderr


@on_linux
@pytest.mark.filterwarnings("ignore:The registry is away or full")
def test_a_store_that_outgrows_its_address_space_says_so_and_loses_nothing(tmp_path):
    env, folder = Noise(Counting(shape=(500, 500))), tmp_path / "store"
    with Served(folder, prefix=with_address_space(900)) as served, connect(served.address) as registry:
        recorder = registry.recorder("large", env)
        with pytest.raises(ResourceExhaustedError, match=r"ulimit -v.*Raise the limit"):
            Player(env).play(recorder, 4000)
        saved, steps = recorder.state_dict(), recorder.steps
        assert registry.teacher("large").stored_bytes > 100e6
    refused = shell(with_address_space(500), f"{ZPDRL} teachers list --registry store", tmp_path)
    assert "did not start: The store has outgrown" in refused.stderr
    with Served(folder) as served, connect(served.address) as registry:
        assert registry.recorder("large", env, resume=saved).finish().steps == steps


def test_a_folder_can_be_locked_where_an_exclusive_lock_needs_a_file_that_is_open_for_writing(tmp_path, monkeypatch):
    monkeypatch.setattr(fcntl, "flock", fcntl.lockf)  # As Linux does on NFS.
    folder = Folder(tmp_path)
    for lock in (folder.own(0), folder.try_to_attach(), folder.try_to_shut_out_clients()):
        lock.close()


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP])
def test_a_file_system_without_locks_is_named_as_the_cause(tmp_path, monkeypatch, code):
    def refuse(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", refuse)
    for use in (lambda: connect(tmp_path), lambda: Folder(tmp_path).own(0)):
        with pytest.raises(FailedPreconditionError, match=r"does not lock files.*local disk") as caught:
            use()
        assert not isinstance(caught.value, FolderInUseError)
