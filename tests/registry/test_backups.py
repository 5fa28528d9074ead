"""Whose backups `keep` deletes, which one is the latest, and what damage costs."""

import shutil
import tarfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.counting import Counting, Player, record_ladder
from tests.registry.test_store import flip, problems, restore
from tests.serving import zpdrl
from zpdrl.client import connect
from zpdrl.errors import DataLossError, FailedPreconditionError, NotFoundError
from zpdrl.folder import Folder, backup_file
from zpdrl.registry.api.server import Server
from zpdrl.registry.storage.latest_backup import latest_backup
from zpdrl.registry.storage.store import Store, Table


@contextmanager
def serving(folder, *new_teachers):
    server = Server(Folder(folder))
    try:
        with connect(folder) as registry:
            for name in new_teachers:
                record_ladder(registry, name, [0, 1])
            yield registry
    finally:
        server.stop(0)


@pytest.fixture
def backups(tmp_path):
    (tmp_path / "backups").mkdir(exist_ok=True)
    return tmp_path / "backups"


@pytest.fixture
def of_the_release(tmp_path, backups):
    """A backup with no identity. Its store is in `registry`."""
    with tarfile.open(Path(__file__).parents[1] / "released/format-1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return next(backups.iterdir())


def choices_in(folder):
    with pytest.raises(FailedPreconditionError, match="Name the file") as refusal:
        latest_backup(folder)
    return [line.strip() for line in str(refusal.value).splitlines()[1:]]


def test_two_stores_that_share_a_folder_each_keep_their_own(tmp_path, backups):
    made = {"a": [], "b": []}
    for night in range(3):
        for name, files in made.items():
            with serving(tmp_path / name, f"{name}{night}") as registry:
                files.append(registry.backup(backups, keep=2))
    assert set(backups.iterdir()) == {*made["a"][1:], *made["b"][1:]}
    assert choices_in(backups) == [f"{made['a'][2]}: 'a0', 'a1', 'a2'", f"{made['b'][2]}: 'b0', 'b1', 'b2'"]


def test_the_new_store_after_a_lost_volume_neither_deletes_nor_hides_the_lost_ones_backups(tmp_path, backups):
    with serving(tmp_path / "store", "lost") as registry:
        of_the_lost = [registry.backup(backups, keep=2) for _ in range(2)]
    shutil.rmtree(tmp_path / "store")
    with serving(tmp_path / "store") as registry:
        empty = [registry.backup(backups, keep=1) for _ in range(3)][-1]
        assert set(backups.iterdir()) == {*of_the_lost, empty}
        result = zpdrl("store", "restore", backups, "--registry", tmp_path / "restored")
        assert (result.returncode, of_the_lost[1].name in result.stdout) == (0, True)

        registry.lesson(None, Counting()).close()
        used = registry.backup(backups, keep=1)
    assert choices_in(backups) == [f"{of_the_lost[1]}: 'lost'", f"{used}: lessons alone"]


@pytest.mark.parametrize("how", ["restored", "copied"])
def test_a_copy_that_runs_beside_its_original_is_another_store(tmp_path, backups, how):
    with serving(tmp_path / "original", "ladder") as registry:
        original = registry.backup(backups, keep=1)
    if how == "restored":
        restore(original, tmp_path / "copy")
    else:
        shutil.copytree(tmp_path / "original", tmp_path / "copy")
    with serving(tmp_path / "copy") as registry:
        copy = [registry.backup(backups, keep=1) for _ in range(2)][-1]
    assert set(backups.iterdir()) == {original, copy}
    assert len(choices_in(backups)) == 2

    with serving((tmp_path / "original").rename(tmp_path / "moved")) as registry:
        moved = registry.backup(backups, keep=1)
    assert set(backups.iterdir()) == {moved, copy}


def test_the_releases_backups_are_never_deleted_and_give_way_to_one_that_holds_all_they_do(
    tmp_path, backups, of_the_release
):
    older = shutil.copy(of_the_release, backups / "zpdrl-20200101T000000.000000Z.backup")
    of_the_release = of_the_release.rename(backups / "zpdrl-20200102T000000.000000Z.backup")
    assert latest_backup(backups) == of_the_release
    for _ in range(2):
        with serving(tmp_path / "registry") as upgraded:
            latest = upgraded.backup(backups, keep=1)
    assert (set(backups.iterdir()), latest_backup(backups)) == ({older, of_the_release, latest}, latest)


def test_a_backup_of_the_release_is_not_hidden_by_another_stores(registry, backups, of_the_release):
    record_ladder(registry, "ladder", [0])
    files = {of_the_release, registry.backup(backups, keep=1)}
    assert {Path(choice.partition(": ")[0]) for choice in choices_in(backups)} == files


def test_a_clock_that_was_set_back_never_costs_the_new_backup(registry, backups):
    with pytest.raises(NotFoundError, match="holds no backup"):
        latest_backup(backups)
    first = registry.backup(backups)
    first.rename(backups / first.name.replace("zpdrl-2", "zpdrl-9"))
    named_by_hand, new = registry.backup(backups / "before-the-upgrade.backup"), registry.backup(backups, keep=1)
    assert set(backups.iterdir()) == {named_by_hand, new}


def record_marked(registry, name):
    with registry.recorder(name, env := Counting(), settings={"note": f"{name}-marker"}) as recorder:
        Player(env).play(recorder, 20)


def test_one_damaged_record_costs_only_itself_and_is_named(tmp_path, backups):
    with serving(tmp_path / "store", "good") as registry:
        record_marked(registry, "hurt")
        good = registry.teacher("good")
        flip(tmp_path / "store/data.mdb", b"hurt-marker")
        backed_up = zpdrl("store", "backup", backups, "--registry", tmp_path / "store")
    restored = zpdrl("store", "restore", backups, "--registry", tmp_path / "copy")
    for result in (backed_up, restored):
        assert (result.returncode, "without what is damaged: Recording 'hurt'. " in result.stderr) == (1, True)
    with serving(tmp_path / "copy") as copy:
        assert (copy.teachers(), problems(copy)) == ([good], [])


def test_backups_of_a_damaged_store_never_push_out_the_last_complete_one(tmp_path, backups):
    with serving(tmp_path / "store") as registry:
        record_marked(registry, "hurt")
        complete = [registry.backup(backups, keep=2) for _ in range(2)][-1]
        flip(tmp_path / "store/data.mdb", b"hurt-marker")
        for keep in (2, 2, 2, 1):
            with pytest.raises(DataLossError, match="Wrote") as error:
                registry.backup(backups, keep=keep)
            kept, incomplete = sorted(backups.iterdir())
            assert (kept, str(incomplete) in str(error.value)) == (complete, True)
        assert incomplete.name.endswith("-incomplete.backup")


def test_a_changed_byte_in_any_entry_of_a_backup_costs_at_most_what_it_belongs_to(registry, tmp_path):
    record_ladder(registry, "good", [0])
    record_ladder(registry, "hurt", [0])
    with registry.lesson(None, env := Counting(), name="hosted", replay="hosted") as lesson:
        Player(env).play(lesson, 20)
    file = registry.backup(tmp_path / "backup")
    with file.open("rb") as stream:
        ends = {entry[:2]: stream.tell() for entry in backup_file.read(stream)}
    ids = {each.id: each.name for each in registry.teachers()}
    assert {table for table, _ in ends} >= {"store", "names", "recordings", "frames", "episodes", "lessons"}
    for number, ((table, owner), end) in enumerate(ends.items()):
        data = bytearray(file.read_bytes())
        data[end - 5] ^= 1  # The last before its checksum.
        (tmp_path / "bad").write_bytes(data)
        lost = set() if table in ("store", "names") else {ids.get(owner, "hosted")}
        assert bool(restore(tmp_path / "bad", tmp_path / str(number))) == bool(lost)
        with serving(tmp_path / str(number)) as copy:
            assert {each.name for each in [*copy.teachers(), *copy.lessons()]} == {"good", "hurt", "hosted"} - lost
            assert len(copy.verify()) == 5 - sum(2 if name == "hosted" else 1 for name in lost)
            assert problems(copy) == []


@pytest.mark.parametrize("marker", [b"format\0", b"identity\0", b"ladder\0"])
def test_a_damaged_entry_of_the_stores_own_costs_nothing(tmp_path, marker):
    with serving(tmp_path / "store", "ladder") as registry:
        teachers = registry.teachers()
    flip(tmp_path / "store/data.mdb", marker)
    with serving(tmp_path / "store") as registry:
        assert restore(registry.backup(tmp_path / "backup"), tmp_path / "copy") == []
    with serving(tmp_path / "copy") as copy:
        assert (copy.teachers(), problems(copy)) == (teachers, [])


def test_a_lost_entry_makes_a_backup_incomplete_though_every_checksum_holds(tmp_path):
    with serving(tmp_path / "store", "good", "hurt") as registry:
        hurt = registry.teacher("hurt").id
    with Store(tmp_path / "store") as store, store.write() as txn:
        txn.drop(Table.FRAMES, hurt)
    with serving(tmp_path / "store") as registry, pytest.raises(DataLossError, match="Recording 'hurt'"):
        registry.backup(tmp_path / "backup")
    assert restore(tmp_path / "backup", tmp_path / "copy") == ["Recording 'hurt'"]
