"""Scripts that close nothing, and what becomes of hosted replays when their runs end."""

import gc
import subprocess
import sys
from datetime import datetime
from pathlib import Path

import pytest

from tests.counting import Counting, Player, record_ladder
from zpdrl.client import connect
from zpdrl.errors import FailedPreconditionError

IMPORTS = """
import gc, multiprocessing, sys
from tests.counting import Counting, Player
from zpdrl.client import connect, record
"""
UNCLOSED = """
def run():
    registry = connect(sys.argv[1])
    wrapper = record(Counting([2000]), registry, "wrapped")
    wrapper.reset()
    for _ in range(1100):
        wrapper.step(0)
    writers = [wrapper, registry.recorder("plain", Counting()), registry.lesson(None, Counting(), replay="hosted")]
    for writer in writers[1:]:
        Player(Counting()).play(writer, 1100)
    return writers
"""


def run_script(script, target):
    command = [sys.executable, "-c", IMPORTS + script, target]
    return subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2], check=False)


@pytest.mark.parametrize(
    ("ending", "last_words"),
    [
        ("kept = run()", []),
        ("run()", []),
        ("cycle = run(); cycle.append(cycle); del cycle; gc.collect()", []),
        ("multiprocessing.get_context('fork').Process(target=run).start()", []),
        ("kept = run(); 1 / 0", ["ZeroDivisionError: division by zero"]),
    ],
    ids=["kept", "dropped", "collected", "worker", "crash"],
)
def test_a_script_that_closes_nothing_stores_every_step_and_makes_no_teacher(tmp_path, ending, last_words):
    assert run_script(UNCLOSED + ending, tmp_path).stderr.splitlines()[-1:] == last_words
    with connect(tmp_path) as registry:
        assert [(each.steps, each.finished, each.running) for each in registry.teachers()] == [(1100, False, False)] * 2
        assert [(each.steps, each.running, each.stored_bytes) for each in registry.lessons()] == [(1100, False, 0)]


def test_a_collected_recorders_last_steps_are_in_the_teacher(registry):
    Player(Counting()).play(registry.recorder("run", Counting()), 8)
    gc.collect()
    assert registry.finish("run").steps == 8


def test_a_script_that_never_took_a_state_leaves_no_replay_behind(tmp_path):
    script = """
with connect(sys.argv[1]) as registry, registry.lesson(None, Counting(), replay="hosted") as lesson:
    Player(Counting()).play(lesson, 300)
"""
    assert run_script(script, tmp_path).stderr == ""
    with connect(tmp_path) as registry:
        assert [(each.steps, each.finished, each.stored_bytes) for each in registry.lessons()] == [(300, True, 0)]
        assert sum(finding.bytes for finding in registry.verify() if "replay" in finding.subject) == 0


def test_a_long_process_frees_each_replay_when_it_opens_the_next(registry):
    def run():
        with registry.lesson(None, Counting(), replay="hosted") as lesson:
            Player(Counting()).play(lesson, 20)

    for _ in range(3):
        run()
    assert [each.stored_bytes > 0 for each in registry.lessons()] == [False, False, True]


@pytest.mark.parametrize("replay", ["local", "hosted"])
def test_a_state_taken_after_the_lesson_and_its_connection_closed_resumes_whole(registry, address, replay):
    with connect(address) as own, own.lesson(None, Counting(), replay=replay) as lesson:
        Player(Counting()).play(lesson, 16)
    state = lesson.state_dict()
    del lesson
    assert registry.prune_lessons() == []
    assert len(set(registry.lesson(None, Counting(), resume=state).sample(1000).key)) == 16


def test_finishing_a_lesson_frees_its_replay_and_keeps_its_history(registry):
    lesson = registry.lesson(None, Counting(), replay="hosted", sync="fixed:10")
    Player(Counting()).play(lesson, 16)
    state = lesson.state_dict()
    assert registry.lessons()[0].stored_bytes > 0
    lesson.finish()
    (summary,) = registry.lessons()
    assert (summary.finished, summary.stored_bytes, summary.settings["replay"]) == (True, 0, "hosted")
    assert [event.step for event in registry.history(lesson.id)] == [10]
    assert [finding.problem for finding in registry.verify()] == ["", ""]  # the lesson and the names
    for call in (lesson.state_dict, lambda: registry.lesson(None, Counting(), resume=state)):
        with pytest.raises(FailedPreconditionError, match="is finished"):
            call()


def test_pruning_spares_live_lessons_and_by_default_resumable_ones(registry):
    def pruned(*pattern, **filters):
        return [each.name for each in registry.prune_lessons(*pattern, **filters)]

    for teacher in ("kept", "deleted"):
        record_ladder(registry, teacher, [1])
    registry.lesson("kept", Counting(), name="early").finish()
    between = datetime.now()
    registry.lesson(None, Counting(), name="late").finish()
    for teacher, name in (("kept", "stopped"), ("deleted", "orphan")):
        with registry.lesson(teacher, Counting(), name=name) as lesson:
            lesson.state_dict()
    registry.delete("deleted")
    live = registry.lesson("kept", Counting(), name="live")
    assert pruned(before=between, dry_run=True) == pruned(teacher="kept", dry_run=True) == ["early"]
    assert pruned("l*") == ["late"]
    assert pruned() == ["early", "orphan"]
    assert pruned(resumable=True) == ["stopped"]
    assert [each.id for each in registry.lessons()] == [live.id]
