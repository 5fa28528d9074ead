import json
import re
import subprocess
import sys
from datetime import date

import gymnasium as gym
import numpy as np
import pytest

from tests.counting import Counting, record_ladder
from tests.serving import Served, zpdrl


@pytest.fixture
def run(registry, address):
    record_ladder(registry, "[bold]pong", [-21, -15, -3, 8])
    return lambda *arguments: zpdrl(*arguments, ZPDRL_REGISTRY=address)


def test_select_and_teachers(run):
    choice = json.loads(run("select", "[bold]pong", "--reward", "-12", "--strategy", "ahead:2", "--json").stdout)
    assert (choice["matched"], choice["snapshots"][0]["score"], choice["weights"]) == (1, 8, [1])
    assert run("teachers", "list").stdout.splitlines()[1].split()[:6] == ["[bold]pong", "-", "finished", "80", "4", "8"]
    assert run("teachers", "show", "[bold]pong").stdout.splitlines()[-1].split()[:4] == ["3", "8", "60", "80"]
    assert run("teachers", "delete", "[bold]pong").returncode == 0
    assert "No teachers yet" in run("teachers", "list").stdout


def test_a_team_describes_tags_renames_and_finds_its_teachers(run, registry):
    settings = {"learner": json.dumps({"preset": "dqn", "hidden": [64, 64]})}
    registry.recorder("lake", gym.make("FrozenLake-v1"), settings=settings, tags="draft").close()
    run("teachers", "edit", "lake", "--description", "One.\nTwo.", "--tag", "a", "--tag", "b", "--untag", "draft")
    run("teachers", "rename", "lake", "pond")
    made = str(date.fromtimestamp(registry.teacher("pond").create_time))
    (row,) = run("teachers", "list", "--tag", "a", "--unfinished").stdout.splitlines()[1:]
    assert (row.split()[0], row.split()[-3:]) == ("pond", [made, "a", "b"])
    shown = " ".join(run("teachers", "show", "pond").stdout.split())
    assert f"description One. Two. tags a b made {made}" in shown
    assert "setting learner preset=dqn hidden=[64,64]" in shown
    assert "No teacher in" in run("teachers", "list", "lake*").stdout


def test_lessons_show_lists_selections_and_sync_decisions(run, registry):
    with registry.lesson("[bold]pong", Counting(), strategy="ahead:1", sync="adaptive:2", min_episodes=1) as lesson:
        lesson.report([0, 0, 1, 1], [-2.0])
    rows = [line.split()[:2] for line in run("lessons", "show", lesson.id[:8], "--all").stdout.splitlines()[-4:]]
    assert rows == [["0", "selection"], ["2", "sync"], ["4", "hold"], ["4", "selection"]]
    assert json.loads(run("lessons", "show", lesson.id, "--json").stdout)["events"][-1]["indices"] == [3]
    assert run("lessons", "delete", lesson.id[:8]).returncode == 0
    assert registry.lessons() == []


def test_lessons_show_counts_fixed_syncs_and_lists_the_selections(run, registry):
    with registry.lesson("[bold]pong", Counting(), strategy="ahead:1", sync="fixed:1", min_episodes=1) as lesson:
        lesson.report([0] * 30_000, [-2.0])
    summary, selections, rest = run("lessons", "show", lesson.id).stdout.split("\n\n")[-3:]
    assert summary == "Decisions: selections=2 reviews=1 syncs=30000 holds=0"
    assert rest == "--all lists the other 30,000 too.\n"
    rows = [line.split()[:2] for line in selections.splitlines()[1:]]
    assert rows == [["0", "selection"], ["30,000", "review"], ["30,000", "selection"]]


def test_a_live_run_is_shown_and_only_force_ends_it(run, registry):
    recorder = registry.recorder("live", Counting())
    assert re.search(r"running .* \d+ s ago", run("teachers", "list", "live").stdout)
    assert "--force" in run("teachers", "delete", recorder.id).stderr
    assert run("teachers", "delete", "live", "--force").returncode == 0


def test_lessons_list_shows_sizes_and_prune_says_what_it_keeps(run, registry):
    env = Counting([5], shape=(4,))
    registry.lesson(None, env, name="over").finish()
    with registry.lesson(None, env, name="saved", replay="hosted") as lesson:
        for noise in np.random.default_rng(0).random(20_000):
            lesson.observe(np.zeros(4, np.uint8), 0, noise, np.zeros(4, np.uint8), False, False)
        lesson.state_dict()
    size = f"{registry.lesson_summary('saved').stored_bytes / 1e6:.1f}"
    assert run("lessons", "list").stdout.splitlines()[-1].split()[-4] == size != "0.0"
    deleted, kept = run("lessons", "prune").stdout.splitlines()[-2:]
    assert (deleted, kept.startswith(f"Kept 1 lesson ({size} MB)")) == ("Deleted 1 lesson (0.0 MB).", True)
    assert run("lessons", "prune", "--resumable").stdout.endswith(f"Deleted 1 lesson ({size} MB).\n")


def test_backup_restore_and_verify(run, tmp_path):
    assert run("store", "backup", tmp_path / "file").returncode == 0
    assert run("store", "restore", tmp_path / "file", "--registry", tmp_path / "copy").returncode == 0
    assert "is sound" in run("store", "verify", "--registry", tmp_path / "copy").stdout
    for command in (["select", "pong", "--reward", "0"], ["store", "backup", tmp_path / "next"]):
        assert "There is no store" in run(*command, "--registry", tmp_path / "cpoy").stderr


def test_control_characters_in_a_path_are_spelt_out(run, tmp_path):
    file, folder = tmp_path / "\x1b[2Jfile", tmp_path / "\x1b[2Jfolder"
    for command in (
        ["teachers", "list", "--registry", folder],
        ["store", "backup", file],
        ["store", "restore", file, "--registry", folder],
    ):
        shown = run(*command).stdout
        assert r"\x1b[2J" in shown and "\x1b" not in shown


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["select", "pong", "--reward", "0"], "no teacher or recording 'pong'"),
        (["select", "[bold]pong", "--reward", "nan"], "finite"),
        (["teachers", "list", "--finished", "--unfinished"], "are opposites"),
        (["teachers", "edit", "[bold]pong", "--tag", "a", "--untag", "a"], "both --tag and --untag"),
        (["serve"], "needs a folder"),
        (["serve", "--listen", "50051"], "HOST:PORT"),
    ],
)
def test_an_error_is_one_message_with_no_traceback(run, arguments, message):
    result = run(*arguments)
    assert (result.returncode, result.stderr.count("\n"), message in result.stderr) == (1, 1, True), result.stderr


def test_a_second_server_takes_neither_the_port_nor_the_folder(tmp_path):
    with Served(tmp_path / "first") as served:
        assert "port is in use" in zpdrl("serve", "--registry", tmp_path / "second", "--listen", served.address).stderr
        assert "Another process" in zpdrl("serve", "--registry", served.folder, "--listen", "127.0.0.1:0").stderr


def test_help_imports_nothing_heavy():
    script = "import sys, zpdrl.cli.main; print(*{'torch', 'numpy', 'grpc', 'gymnasium'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout == b"\n"
