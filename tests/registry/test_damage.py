"""One damaged record stops no work on the others."""

import pytest

from tests.counting import Counting, record_ladder
from zpdrl.client import connect
from zpdrl.folder import Folder
from zpdrl.registry.api.server import Server


@pytest.fixture
def damaged(tmp_path):
    """A connection to a store with two teachers and two lessons, and a function that flips a bit in a text."""

    def flip(text):
        with (tmp_path / "data.mdb").open("r+b") as file:
            data = file.read()
            file.seek(0)
            file.write(data.replace(text, text[:-1] + bytes([text[-1] ^ 1])))

    server = Server(Folder(tmp_path), "127.0.0.1:0")
    with connect(server.address) as registry:
        for name in ("hurt", "sound"):
            record_ladder(registry, name, [1])
            registry.edit(name, description=f"{name} teacher")
            registry.lesson(name, Counting(), name=f"{name} lesson").finish()
        yield registry, flip
    server.stop()


def test_the_other_teachers_are_listed_and_the_damaged_one_is_named(damaged):
    registry, flip = damaged
    flip(b"hurt teacher")
    with pytest.warns(match="Damaged, and so not listed: 'hurt'"):
        assert [each.name for each in registry.teachers()] == ["sound"]
    assert len(registry.lessons()) == 2
    registry.delete("hurt")
    assert [each.name for each in registry.teachers()] == ["sound"]


def test_the_other_lessons_are_listed_renamed_and_pruned_and_the_damaged_one_is_named(damaged):
    registry, flip = damaged
    hurt = registry.lesson_summary("hurt lesson").id
    flip(b"hurt lesson")
    registry.rename("sound", "renamed")
    with pytest.warns(match=hurt):
        assert [each.teacher for each in registry.prune_lessons()] == ["renamed"]
    registry.delete_lesson(hurt)
    assert registry.lessons() == []


def test_a_teacher_whose_entry_in_the_index_of_names_is_damaged_is_still_found(damaged, tmp_path):
    registry, flip = damaged
    an_id, data = registry.teacher("hurt").id.encode(), (tmp_path / "data.mdb").read_bytes()
    key = data.index(b"hurt" + bytes(9))
    flip(data[key : data.index(an_id, key) + len(an_id)])
    assert [each.subject for each in registry.verify() if each.problem] == ["The index of names"]
    assert [each.name for each in registry.teachers()] == ["hurt", "sound"]
    registry.delete("hurt")
    assert not any(each.problem for each in registry.verify())
