"""Runs each example as a user would, in a process of its own."""

import difflib
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.counting import record_ladder

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"


def program(name):
    found = shutil.which(name)
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not on PATH")
    return found


@pytest.fixture
def run(address, tmp_path):
    def run(*command):
        environment = os.environ | {"ZPDRL_REGISTRY": address}
        done = subprocess.run(list(map(str, command)), cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def scores(output):
    return [float(score) for score in re.findall(r"score (-?[\d.]+)", output)]


def test_a_plain_dqn_teaches_another_and_torchrl(run, registry):
    run(sys.executable, EXAMPLES / "dqn.py", "--steps", 20_000, "--record", "acrobot")
    ladder = [snapshot.score for snapshot in registry.snapshots("acrobot")]
    assert min(ladder) < -400 and max(ladder) > -280

    student = scores(run(sys.executable, EXAMPLES / "dqn.py", "--steps", 5000, "--teacher", "acrobot", "--seed", 1))
    assert sum(student[-5:]) / 5 > -300
    assert scores(run(sys.executable, EXAMPLES / "torchrl_dqn.py", "--steps", 4000, "--teacher", "acrobot"))[-1] > -350


def test_a_plain_loop_changes_in_eight_lines():
    code = (EXAMPLES / "dqn.py").read_text().split('"""')[2].splitlines()
    marked = [line for line in code if line.endswith("# zpdrl")]
    assert len(marked) <= 8
    assert {line for line in code if re.search(r"zpdrl|lesson|imitation|\.weight", line)} <= set(marked)


def test_sac_records_a_teacher_and_learns_from_it(run, registry):
    assert scores(run(sys.executable, EXAMPLES / "sb3_sac_plain.py", "--steps", 110))[0] < -900
    run(sys.executable, EXAMPLES / "sb3_sac_teacher.py", "--steps", 3000)
    assert registry.snapshots("pendulum")[-1].stop == 3000
    assert scores(run(sys.executable, EXAMPLES / "sb3_sac_student.py", "--steps", 1200, "--seed", 1))[0] > -700


@pytest.mark.parametrize("name", ["sb3_sac_teacher.py", "sb3_sac_student.py"])
def test_an_sb3_script_changes_in_two_lines(name):
    plain, changed = ((EXAMPLES / each).read_text().splitlines()[1:] for each in ("sb3_sac_plain.py", name))
    difference = [line[0] for line in difflib.ndiff(plain, changed) if line[1:].strip()]
    assert difference.count("+") == 2 >= difference.count("-")


def test_grpcurl_selects(run, registry, address):
    program("grpcurl")
    record_ladder(registry, "ladder", [-21, -10, 0, 12])
    selection = json.loads(run(EXAMPLES / "select.sh", address, "ladder", -12, "ahead:2"))["selection"]
    assert (selection["matched"], [snapshot["score"] for snapshot in selection["snapshots"]]) == (1, [12])


def test_node_learns_the_shortest_path_and_sooner_when_taught(run, registry, address, tmp_path):
    node, npm = program("node"), program("npm")
    shutil.copytree(EXAMPLES / "node", tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("node_modules"))
    run(npm, "ci", "--ignore-scripts", "--no-audit", "--prefer-offline")
    output = run(node, "learner.js", "--registry", address, "--protos", ROOT / "proto")
    alone, taught = map(int, re.findall(r"at step (\d+)", output))
    assert scores(output) == [-16, -16]
    assert taught < alone / 2
    assert [lesson.steps for lesson in registry.lessons()] == [10_000, 1500]
