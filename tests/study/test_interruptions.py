import os
import signal
import subprocess
import time
from contextlib import suppress

import pytest

from tests.study.studying import GRID, command, plan_of, write_study
from zpdrl.learner.runs import METRICS, read_run
from zpdrl.study.folder import StudyFolder
from zpdrl.study.runner import run_study

# The slow arm crawls for as long as a file exists, so that it is surely midway when the signal comes.
STRATEGY = """
import os, time
def crawl(scores, student):
    time.sleep(0.5 * os.path.exists(os.path.join(os.path.dirname(__file__), "slow")))
    return 0
"""
ARMS = '[arms]\nquick = {}\nslow = { strategy = "crawl.py:crawl", steps = 6000, update_every = 100 }\nlast = {}'


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_gone(group):
    listing = subprocess.run(["ps", "-A", "-o", "pgid=,stat="], capture_output=True, text=True, check=True).stdout
    return not any(int(pgid) == group and state[0] != "Z" for pgid, state in map(str.split, listing.splitlines()))


@pytest.mark.parametrize("how", ["Ctrl-C", "kill -9"])
def test_a_stopped_study_leaves_no_worker_and_redoes_nothing(tmp_path, address, how):
    (tmp_path / "crawl.py").write_text(STRATEGY)
    (tmp_path / "slow").touch()
    file = write_study(tmp_path, GRID.replace("[1, 2]", "[1]") + ARMS)
    plan, folder = plan_of(file), StudyFolder(tmp_path / "out")
    metrics = [folder.run(cell) / METRICS for cell in plan.cells]
    study = subprocess.Popen(
        command("study", file, "--out", folder.path, "--registry", address, "--jobs", 1),
        start_new_session=True,
        stderr=subprocess.PIPE,
        text=True,
    )
    try:
        wait_until(lambda: metrics[2].exists() and read_run(folder.run(plan.cells[2])).progress)
        if how == "Ctrl-C":
            os.killpg(study.pid, signal.SIGINT)
        else:
            study.kill()
        errors = study.communicate(timeout=30)[1]
        wait_until(lambda: is_gone(study.pid))
    finally:
        with suppress(ProcessLookupError):
            os.killpg(study.pid, signal.SIGKILL)
    if how == "Ctrl-C":
        assert (study.returncode, errors) == (
            1,
            "Error: Stopped, with 2 of 4 cells left. The same command continues.\n",
        )
    assert [outcome.state for outcome in folder.outcomes(plan)] == ["finished"] * 2 + ["unfinished"] * 2

    written, begun = [path.stat().st_mtime_ns for path in metrics[:2]], metrics[2].read_text()
    (tmp_path / "slow").unlink()
    assert run_study(plan, folder, address, jobs=2) == []
    assert [path.stat().st_mtime_ns for path in metrics[:2]] == written
    assert metrics[2].read_text().startswith(begun)  # with its timings, so those steps were not taken again
    assert [read_run(folder.run(cell)).end["step"] for cell in plan.cells] == [400, 400, 6000, 400]
