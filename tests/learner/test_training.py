import json
from itertools import pairwise
from statistics import fmean

import gymnasium
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.counting import Player
from tests.learner.toys import LENGTH, echo
from zpdrl.errors import AlreadyExistsError, DataLossError, FailedPreconditionError, InvalidArgumentError, NotFoundError
from zpdrl.learner.hooks.zpd_snapshots import windows
from zpdrl.learner.runs import CHECKPOINT, first_to_reach, read_run, teacher_level
from zpdrl.learner.runs.checkpoint import load_checkpoint
from zpdrl.learner.runs.folders import default_folder
from zpdrl.learner.settings import resolve


@pytest.mark.parametrize(
    "overrides",
    [
        echo(agent="dqn", loss="huber", optimizer="rmsprop", optimizer_epsilon=1e-5),
        echo(agent="ddqn", replay="hosted"),
        echo(agent="rainbow", epsilon=0, steps=1200),
        echo(agent="rainbow", double=False, dueling=False, noisy=False),
        echo("dict"),
        echo("picture", learning_rate=1e-3, lanes=4),
    ],
    ids=["dqn", "ddqn-hosted", "rainbow", "dopamine-rainbow", "dict", "picture"],
)
def test_every_agent_learns_a_trivial_environment(run, overrides):
    assert run(overrides).evaluations[-1]["scores"] == [LENGTH] * 10


@pytest.mark.parametrize("agent", ["dqn", "ddqn", "rainbow"])
def test_every_agent_learns_from_a_teacher_under_every_sync_rule(run, agent):
    run(echo(record="echo"), "teacher")
    for rule in ("fixed", "adaptive", "adaptive-paper"):
        student = run(echo(agent=agent, teacher="echo", sync=f"{rule}:50", steps=300), rule)
        assert student.evaluations[-1]["score"] == LENGTH
        assert sorted(check["step"] for check in student.syncs + student.holds) == list(range(50, 301, 50))
        assert bool(student.holds) == (rule != "fixed")
        assert student.progress[0]["share"] == 0.5


def test_the_folder_tells_the_whole_story(run, registry):
    teacher = run(echo(record="echo", snapshot_every=100, score_window=20))
    assert (teacher.end["step"], teacher.end["updates"]) == (600, (600 - 100) / 4)
    assert [row["score"] for row in teacher.episodes] == [episode.score for episode in registry.episodes("echo")]
    assert len(teacher.episodes) == 600 / LENGTH
    assert teacher.end["training_score"] == fmean(row["score"] for row in teacher.episodes[-20:])
    assert [(row["start"], row["stop"]) for row in teacher.ladder] == list(pairwise(range(0, 601, 100)))
    assert [row["step"] for row in teacher.progress] == list(range(100, 601, 100))
    board = EventAccumulator(str(teacher.folder / "tensorboard")).Reload()
    assert [event.value for event in board.Scalars("evaluation/score")] == [row["score"] for row in teacher.evaluations]
    assert json.loads(registry.teacher("echo").settings["learner"])["snapshot_every"] == 100

    student = run(echo(teacher="echo", strategy="best"), "student")
    assert student.teacher_ladder == teacher.ladder
    assert student.progress[0]["teacher_score"] == max(row["score"] for row in teacher.ladder)


def test_a_seed_fixes_the_run_whatever_is_evaluated_or_saved(run):
    run(echo("dict", record="echo"), "teacher")
    student = echo("dict", teacher="echo", agent="rainbow", steps=300, eval_every=0)
    variants = {"a": {}, "b": {"eval_every": 100, "checkpoint_every": 120}, "c": {"seed": 1}}
    a, b, c = (load_checkpoint(run(student | v, name).folder / CHECKPOINT)[1]["online"] for name, v in variants.items())
    assert all(torch.equal(a[name], b[name]) for name in a)
    assert [name for name in a if torch.equal(a[name], c[name])] == ["support"]


def test_a_users_own_strategy_selects(run, tmp_path):
    run(echo(record="echo", snapshot_every=100), "teacher")
    (tmp_path / "mine.py").write_text("def fourth(scores, reward):\n    return 3\n")
    student = run(echo(teacher="echo", strategy=f"{tmp_path}/mine.py:fourth", steps=200))
    assert [row["snapshots"] for row in student.progress] == [[3], [3]]


@pytest.mark.parametrize(
    ("overrides", "error"),
    [
        (echo(teacher="nobody", record="new"), NotFoundError),
        (echo(record="taken"), AlreadyExistsError),
        (echo("dict", teacher="taken", record="new"), FailedPreconditionError),
        (echo(device="tpu", record="new"), InvalidArgumentError),
    ],
)
def test_bad_input_leaves_nothing_behind(run, registry, tmp_path, overrides, error):
    run(echo(record="taken", steps=40), "teacher")
    with pytest.raises(error):
        run(overrides, "runs/bad")
    assert not (tmp_path / "runs").exists()
    assert [(teacher.name, teacher.steps) for teacher in registry.teachers()] == [("taken", 40)]
    assert len(registry.lessons()) == 1


def test_a_run_never_takes_over_anothers_folder(run, tmp_path):
    def intrude(_row):
        with pytest.raises(AlreadyExistsError, match="--resume"):
            run(echo(steps=40))
        with pytest.raises(FailedPreconditionError, match="other settings"):
            run(echo(steps=40, seed=1), resume=True)

    first = run(echo(steps=40), on_progress=intrude)
    with pytest.raises(AlreadyExistsError, match="--resume"):
        run(echo(steps=40))
    with pytest.raises(FailedPreconditionError, match="seed was 0 and is now 1"):
        run(echo(steps=40, seed=1), resume=True)
    with pytest.raises(AlreadyExistsError, match="not empty"):
        run(echo(steps=40), ".", resume=True)
    assert run(echo(steps=40), resume=True) == first


def test_a_diverged_run_stops_and_says_so(run):
    with pytest.raises(FailedPreconditionError, match="Lower learning_rate"):
        run(echo(learning_rate=1e30))


def test_the_papers_windows_are_centred_on_its_steps():
    paper = windows(6_000_000)
    assert len(paper) == 23
    assert paper[:2] == [(275_000, 400_000, 525_000), (625_000, 750_000, 875_000)]
    assert paper[-2:] == [(5_625_000, 5_750_000, 5_875_000), (5_775_000, 5_900_000, 6_000_000)]


def test_the_papers_snapshots_shrink_with_the_run_and_score_the_last_episodes(run):
    teacher = run(echo(record="echo", snapshots="zpd", lanes=1, score_window=10))
    assert [(row["start"], row["stop"]) for row in teacher.ladder] == [(w.start, w.stop) for w in windows(600)]
    for row, window in zip(teacher.ladder, windows(600), strict=True):
        assert row["score"] == fmean([e["score"] for e in teacher.episodes if e["step"] <= window.centre][-10:])


def test_on_the_demos_task_selection_advances_and_the_share_anneals(run):
    # The teacher stops early, so that its students soon pass it.
    acrobot = {"env": "Acrobot-v1", "hidden": 64, "update_every": 4, "n_step": 3, "learning_rate": 2e-3, "lanes": 2}
    acrobot |= {"recipe": "plain", "threads": 1, "eval_every": 0}
    teacher = run(acrobot | {"record": "acrobot", "steps": 10_000, "epsilon": "0:1,100%:0.5"}, "teacher")
    student = acrobot | {
        "teacher": "acrobot",
        "steps": 12_000,
        "score_window": 10,
        "anneal_steps": 1000,
    }
    for replay in ("local", "hosted"):
        progress = run(student | {"replay": replay, "seed": 1}, replay).progress
        assert progress[0]["teacher_score"] < progress[-1]["teacher_score"]
        assert first_to_reach(progress, teacher_level(teacher.ladder))
        shares = [row["share"] for row in progress]
        assert shares[0] == 0.5 and min(shares) == 0 and any(0 < share < 0.5 for share in shares)


def test_the_zpd_presets_teach_on_real_atari(run, registry):
    tiny = {"env": "Breakout", "update_every": 100, "threads": 1, "eval_every": 0}
    teacher = run(tiny | {"preset": "zpd-teacher", "steps": 600, "record": "breakout"}, "teacher")
    assert len(teacher.ladder) == 23
    # A game is five lives, each an episode to learn from; only whole games are scored.
    lives = sum(int(steps.terminated.sum()) for steps in registry.read("breakout"))
    assert len(teacher.episodes) == lives // 5 > 0
    student = run(tiny | {"preset": "zpd-student", "steps": 400, "teacher": "breakout", "replay": "hosted"}, "student")
    assert student.end["updates"] == 3
    assert student.progress[-1]["share"] == 0.5


def test_a_diverged_network_never_replaces_the_last_checkpoint(run, tmp_path):
    with pytest.raises(FailedPreconditionError, match="Lower learning_rate"):
        run(echo(learning_rate=1e30, max_grad_norm=0, log_every=10_000, checkpoint_every=300, eval_every=0))
    weights = load_checkpoint(tmp_path / "run" / CHECKPOINT)[1]["online"]
    assert all(tensor.isfinite().all() for tensor in weights.values())


@pytest.mark.parametrize(("noisy", "epsilon"), [(True, "0"), (False, "0:1,10%:0.05")])
def test_rainbow_explores_with_epsilon_when_it_has_no_noise(noisy, epsilon):
    assert resolve({"env": "CartPole-v1", "agent": "rainbow", "noisy": noisy}).epsilon == epsilon


def test_resuming_with_other_settings_is_refused_rather_than_started_anew(run, tmp_path):
    first = default_folder(resolve(echo(steps=100)), resume=False, root=tmp_path)
    run(echo(steps=100), first.name)
    changed = echo(steps=100, gamma=0.25)
    with pytest.raises(FailedPreconditionError, match=r"gamma was .* and is now 0\.25"):
        run(changed, default_folder(resolve(changed), resume=True, root=tmp_path).name, resume=True)


@pytest.mark.parametrize("name", ["settings.json", "metrics.jsonl"])
def test_a_damaged_run_is_refused_by_name(run, tmp_path, name):
    run(echo(steps=100))
    (tmp_path / "run" / name).write_text("[1,\n")
    with pytest.raises(DataLossError, match=name):
        read_run(tmp_path / "run")


def test_a_run_says_when_its_scores_are_not_the_games(run, registry):
    env = gymnasium.make(echo()["env"])
    with registry.recorder("clipped", env, preprocessing={"score": "learning"}) as recorder:
        Player(env).play(recorder, 50)
    assert (run(echo(steps=100, teacher="clipped")).lost_score, run(echo(steps=100), "alone").lost_score) == (
        True,
        False,
    )
