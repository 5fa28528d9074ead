import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests import serving
from tests.learner.toys import LENGTH, echo
from zpdrl.cli.printing import score_text
from zpdrl.errors import InvalidArgumentError, NotFoundError
from zpdrl.learner import demo
from zpdrl.learner.runs import moving_average, read_run, teacher_level
from zpdrl.learner.settings import resolve

ROOT = Path(__file__).parents[2]


def train_echo(**overrides):
    settings = echo(**overrides)
    return ["train", settings.pop("env"), *(f"--set={key}={value}" for key, value in settings.items())]


def test_a_teacher_is_recorded_evaluated_and_learnt_from(zpdrl):
    recorded = zpdrl(*train_echo(), "--record", "echo", "--snapshot-every", "100")
    assert "600 steps and 125 updates" in recorded.stdout
    assert "Teacher echo: 6 snapshots" in recorded.stdout
    snapshot = ["eval", "echo", f"--set=env={echo()['env']}", "--snapshot"]
    assert json.loads(zpdrl(*snapshot, "5", "--episodes", "3", "--json").stdout) == {
        "source": "echo",
        "snapshot": 5,
        "score": LENGTH,
        "scores": [LENGTH] * 3,
    }
    taught = zpdrl(*train_echo(), "--teacher", "echo", "--strategy", "ahead:2", "--out", "student")
    assert "teacher #" in taught.stderr and "150 updates on the teacher's rows" in taught.stderr
    assert "scores 5.00 over 10 games" in zpdrl("eval", "student", "--trust").stdout
    with pytest.raises(NotFoundError):
        zpdrl(*snapshot, "6")


def test_an_evaluation_says_which_policy_played_and_refuses_an_idle_flag(zpdrl):
    assert (
        "No training episode has ended" in zpdrl("train", "Acrobot-v1", "--steps=8", "--eval-every=0", "--out=a").stdout
    )
    zpdrl("train", "CartPole-v1", "--steps=12", "--eval-every=8", "--out=b")
    for words, label in (("a", "last policy"), ("b", "best policy"), ("b --last", "last policy")):
        printed = zpdrl("eval", *words.split(), "--episodes=1").stdout
        assert printed.startswith(f"The {label} of") and printed.endswith(" in one game.\n")
    for words in (["b", "--overwrite"], ["b/policy-best.safetensors", "--last"]):
        with pytest.raises(InvalidArgumentError, match=f"{words[1]} is for"):
            zpdrl("eval", *words)


def test_repeating_a_command_takes_a_new_folder_unless_it_resumes(zpdrl):
    outputs = [zpdrl(*train_echo(steps=40), *more).stdout for more in ([], [], ["--resume"])]
    assert sorted(path.name for path in Path("runs").iterdir()) == [
        "echo-discrete-v0-ddqn-seed0",
        "echo-discrete-v0-ddqn-seed0-2",
    ]
    assert outputs[2] == outputs[1]


def test_a_dry_run_prints_the_settings_and_trains_nothing(zpdrl):
    settings = json.loads(zpdrl("train", "Pong", "--preset", "as-dqn", "--update-every", "2", "--dry-run").stdout)
    assert (settings["env"], settings["sync"], settings["update_every"]) == ("ALE/Pong-v5", "adaptive-paper:8000", 2)
    assert not Path("runs").exists()


@pytest.mark.parametrize(("words", "message"), [([], "Name the environment"), (["Pong", "--set", "x"], "KEY=VALUE")])
def test_a_malformed_command_is_explained(zpdrl, words, message):
    with pytest.raises(InvalidArgumentError, match=message):
        zpdrl("train", *words)


def test_sigterm_exits_with_an_error_and_the_folder_alone_resumes(zpdrl, address, tmp_path):
    words = [*train_echo(steps=8000, update_every=8), "--out", tmp_path / "run", "--registry", address]
    command = [sys.executable, "-m", "zpdrl.cli", *words]
    with subprocess.Popen(command, cwd=ROOT, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if "steps/s" in line)
        process.send_signal(signal.SIGTERM)
        assert "Continue with the same registry and: zpdrl train --resume --out" in process.stderr.read()
    assert process.returncode == 1
    assert read_run(tmp_path / "run").end is None
    assert "Trained for 8,000 steps" in zpdrl("train", "--resume", "--out", "run").stdout


def test_the_demo_prints_what_its_runs_measured_and_can_run_again(zpdrl, monkeypatch):
    monkeypatch.setattr(demo, "TEACHER", echo(snapshot_every=100))
    monkeypatch.setattr(demo, "STUDENT", demo.STUDENT | echo())
    for folder in (Path("runs/demo"), Path("runs/demo-2")):
        printed = zpdrl("demo").stdout
        runs = {name: read_run(folder / name) for name in ("taught", "cloned", "untaught")}
        kinds = [(bool(run.settings.teacher), run.settings.agent) for run in runs.values()]
        assert kinds == [(True, "ddqn"), (True, "clone"), (False, "ddqn")]
        assert f"Its level is {score_text(teacher_level(read_run(folder / 'teacher').ladder))}." in printed
        for name, run in runs.items():
            score = moving_average(run.episodes, 10)[-1]["score"]
            assert f"The {name} learner's last 10 episodes score {score_text(score)}." in printed
        assert (folder / "demo.png").read_bytes().startswith(b"\x89PNG")


def test_the_demos_untaught_learner_has_its_students_updates():
    student, control = resolve(demo.STUDENT | {"teacher": "t"}), resolve(demo.STUDENT | demo.UNTAUGHT)
    updates = student.pretrain + student.steps / student.update_every
    assert (control.steps - control.warmup) / control.update_every == pytest.approx(updates)


def test_pretraining_without_a_teacher_is_refused():
    command = [sys.executable, "-m", "zpdrl.cli", "train", "CartPole-v1", "--set", "pretrain=5", "--dry-run"]
    assert "Add --teacher" in subprocess.run(command, capture_output=True, text=True).stderr


def test_the_commands_load_without_the_learners_libraries():
    check = "import sys, zpdrl.cli.learning; print(*{'torch', 'numpy', 'gymnasium'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", check], text=True).strip() == ""


def test_a_run_is_not_resumed_under_another_recipe(zpdrl):
    zpdrl(*train_echo(steps=40), "--out", "runs/one")
    with pytest.raises(InvalidArgumentError, match="has the tuned recipe"):
        zpdrl("train", "--resume", "--out", "runs/one", "--set", "recipe=plain")


def test_a_teacher_with_a_slash_in_its_name_is_evaluated(zpdrl):
    zpdrl("train", "CartPole-v1", "--steps", "200", "--record", "team/x", "--out", "team/run")
    assert "of team/x scores" in zpdrl("eval", "team/x", "--episodes", "1").stdout
    with pytest.raises(NotFoundError, match=r"team/y is not the folder of a run\. There is no teacher"):
        zpdrl("eval", "team/y")
    with pytest.raises(NotFoundError, match="only a teacher has snapshots"):
        zpdrl("eval", "team/run", "--snapshot", "0")


def test_another_time_limit_is_refused_with_no_notice_until_it_is_allowed(zpdrl, address):
    zpdrl("train", "CartPole-v1", "--steps", "200", "--record", "pole")
    student = ["train", "CartPole-v1", "--steps", "40", "--teacher", "pole", "--set", "max_episode_steps=20"]
    refused = serving.zpdrl(*student, "--registry", address)
    assert refused.stderr.startswith("Error: ") and "--allow-different max_episode_steps" in refused.stderr
    assert "Trained for 40 steps" in zpdrl(*student, "--allow-different", "max_episode_steps").stdout
