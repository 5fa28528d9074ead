from datetime import UTC, date, datetime, timedelta

import gymnasium as gym
import pytest

from tests.counting import Counting, Player, record_ladder
from zpdrl.errors import AlreadyExistsError, FailedPreconditionError, InvalidArgumentError, NotFoundError


def names(recordings):
    return [each.name for each in recordings]


def test_a_description_and_tags_are_stored_and_can_be_changed(registry):
    with registry.recorder("run", Counting(), description="First try", tags=["b", "a", "b"]) as recorder:
        Player(Counting()).play(recorder, 5)
    assert (registry.teacher("run").description, registry.teacher("run").tags) == ("First try", ["a", "b"])
    edited = registry.edit("run", add_tags="paper", remove_tags="a")
    assert (edited.description, edited.tags) == ("First try", ["b", "paper"])
    registry.edit("run", description="")
    assert (registry.teacher("run").description, registry.teacher("run").tags) == ("", ["b", "paper"])


@pytest.mark.parametrize("tag", ["", "two words", "a,b", "\x1b[0m", "x" * 65])
def test_a_bad_tag_is_refused(registry, tag):
    with pytest.raises(InvalidArgumentError, match="cannot be a tag"):
        registry.recorder("run", Counting(), tags=[tag])


def test_teachers_are_filtered_by_name_environment_tags_date_and_state(registry):
    record_ladder(registry, "count[1]", [1])
    between = datetime.now(UTC)
    registry.recorder("pole-a", gym.make("CartPole-v1"), tags=["dqn", "paper"]).close()
    registry.recorder("pole-b", gym.make("CartPole-v1"), tags="dqn").close()
    assert names(registry.teachers("pole-*")) == names(registry.teachers(env="Cart*")) == ["pole-a", "pole-b"]
    assert names(registry.teachers(tags="dqn")) == names(registry.teachers(since=between)) == ["pole-a", "pole-b"]
    assert names(registry.teachers(tags=["dqn", "paper"], finished=False)) == ["pole-a"]
    assert names(registry.teachers("count[1]")) == names(registry.teachers(finished=True)) == ["count[1]"]
    assert names(registry.teachers(before=between)) == ["count[1]"]
    assert registry.teachers(since=date.today() + timedelta(days=2)) == registry.teachers(before="2001-01-01") == []
    with pytest.raises(InvalidArgumentError, match="no date"):
        registry.teachers(since="last week")


def test_a_rename_frees_the_old_name_and_takes_no_other(registry):
    record_ladder(registry, "old", [1])
    record_ladder(registry, "other", [2])
    with pytest.raises(AlreadyExistsError):
        registry.rename("old", "other")
    with pytest.raises(InvalidArgumentError, match="cannot be a name"):
        registry.rename("old", "")
    registry.rename("old", "new")
    assert (names(registry.teachers()), registry.snapshots("new")[0].score) == (["new", "other"], 1)
    assert not any(finding.problem for finding in registry.verify())


def test_a_lesson_keeps_to_its_renamed_teacher_and_never_takes_the_namesake(registry):
    record_ladder(registry, "old", [1])
    lesson = registry.lesson("old", Counting())
    state = lesson.state_dict()
    registry.rename("old", "new")
    Player(Counting()).play(lesson, 300)
    assert registry.lessons()[0].teacher == "new"
    assert registry.lesson("old", Counting(), resume=state).selection.snapshots[0].score == 1

    record_ladder(registry, "old", [99])
    record_ladder(registry, "other", [99])
    for name in ("old", "new", registry.teacher("new").id):
        with registry.lesson(name, Counting(), resume=state) as resumed:
            assert resumed.selection.snapshots[0].score == 1
    for name in ("other", None):
        with pytest.raises(FailedPreconditionError, match="teacher was old"):
            registry.lesson(name, Counting(), resume=state)
    registry.delete("new")
    with pytest.raises(NotFoundError, match="'new', was deleted"):
        registry.lesson("old", Counting(), resume=state)


def test_a_renamed_recording_resumes_again_and_again_under_either_name(registry):
    recorder = registry.recorder("old", Counting())
    Player(Counting()).play(recorder, 8)
    state = recorder.state_dict()
    recorder.close()
    registry.rename("old", "new")
    record_ladder(registry, "old", [99])
    for name in ("old", "old", "new"):
        recorder = registry.recorder(name, Counting(), resume=state)
        Player(Counting()).play(recorder, 8)
        state = recorder.state_dict()
    assert (recorder.finish().name, registry.teacher("new").steps, registry.teacher("old").steps) == ("new", 32, 20)
