import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import replace

import pytest

from tests.learner.toys import echo
from zpdrl.errors import FailedPreconditionError
from zpdrl.learner import demo
from zpdrl.learner.runs.folders import default_folder
from zpdrl.learner.runs.reading import STRATEGY
from zpdrl.learner.settings import resolve
from zpdrl.learner.signals import StoppedError
from zpdrl.learner.training import train

FIRST, LAST = (f"def choose(scores, student): return {answer}" for answer in ("0", "len(scores) - 1"))


@pytest.mark.parametrize("resume", [False, True])
def test_runs_that_start_together_get_a_folder_each(tmp_path, resume):
    settings = resolve(echo())
    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(lambda _: default_folder(settings, resume, tmp_path / "runs"), range(8)))) == 8


def test_a_refused_run_leaves_no_folder(tmp_path, address):
    command = [sys.executable, "-m", "zpdrl.cli", "train", "CartPole-v1", "--teacher", "nobody", "--registry", address]
    assert "nobody" in subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr
    assert not list(tmp_path.iterdir())


def test_a_demo_whose_teachers_name_is_taken_as_it_starts_picks_the_next(tmp_path, registry, monkeypatch):
    monkeypatch.setattr(demo, "TEACHER", echo(steps=100))
    monkeypatch.setattr(demo, "STUDENT", echo(steps=100))

    def watch(label, settings):
        if settings.record == "demo-1":
            train(settings, registry, tmp_path / "another demo")
        return nullcontext(lambda row: None)

    assert demo.run_demo(registry, tmp_path / "demo", 0, watch).students["taught"].settings.teacher == "demo-2"


@pytest.fixture
def stopped(tmp_path, registry, monkeypatch):
    """Starts a student of a strategy, and stops it. Gives its settings."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own_rule.py").write_text(FIRST)
    (tmp_path / "forwarding.py").write_text("from own_rule import choose")
    train(resolve(echo(steps=100, record="echo")), registry, tmp_path / "teacher")

    def stop(row):
        raise StoppedError("Stopped.")

    def start(strategy):
        settings = resolve(echo(steps=200, teacher="echo", strategy=strategy))
        with pytest.raises(StoppedError):
            train(settings, registry, tmp_path / "run", on_progress=stop)
        return settings

    yield start
    for module in ("own_rule", "forwarding"):
        sys.modules.pop(module, None)


@pytest.mark.parametrize("source", ["own_rule.py", "own_rule", "forwarding"])
def test_a_run_resumes_only_under_the_strategy_that_it_began_with(stopped, tmp_path, registry, source):
    settings = stopped(f"{source}:choose")
    (tmp_path / "own_rule.py").write_text(LAST)
    with pytest.raises(FailedPreconditionError, match=r"has changed since the run.*Undo the edit"):
        train(settings, registry, tmp_path / "run", resume=True)
    (tmp_path / "own_rule.py").write_text(FIRST)
    assert train(settings, registry, tmp_path / "run", resume=True).end


def test_a_strategys_file_may_move(stopped, tmp_path, registry):
    settings = stopped("own_rule.py:choose")
    (tmp_path / "own_rule.py").rename(tmp_path / "moved.py")
    assert train(replace(settings, strategy="moved.py:choose"), registry, tmp_path / "run", resume=True).end


def test_a_run_that_noted_no_strategy_resumes_and_is_held_to_it_from_then_on(stopped, tmp_path, registry):
    settings = stopped("own_rule.py:choose")
    (tmp_path / "run" / STRATEGY).unlink()
    assert train(settings, registry, tmp_path / "run", resume=True).end
    (tmp_path / "own_rule.py").write_text(LAST)
    with pytest.raises(FailedPreconditionError, match="has changed"):
        train(settings, registry, tmp_path / "run", resume=True)
