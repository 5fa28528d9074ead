import json

import gymnasium as gym
import numpy as np
import pytest
from typer.testing import CliRunner

from tests.adapters.data.datasets import (
    CircularBuffer,
    Plane,
    assert_same_teacher,
    episodes_as_arrays,
    read_all,
    scores,
)
from zpdrl.adapters.data import export_teacher, import_teacher
from zpdrl.cli.main import app
from zpdrl.errors import InvalidArgumentError
from zpdrl.learner.runs import read_run
from zpdrl.learner.settings import resolve
from zpdrl.learner.training import train
from zpdrl.study.report.results import read_results
from zpdrl.study.shipped.policies import mountain_car

NONE = {"reward": "none"}
PAID = episodes_as_arrays([7, 1, 4], timeouts=[0])
UNPAID = {name: array for name, array in PAID.items() if name != "rewards"}
EPISODE = np.repeat([0, 1, 2], [7, 1, 4])
EPISODES = [{name: array[number == EPISODE] for name, array in UNPAID.items()} for number in range(3)]


def save_drives(path, count):
    """Scripted MountainCar episodes, as imitation saves trajectories that have no rewards."""
    env, obs, acts, ends = gym.make("MountainCar-v0"), [], [], []
    for seed in range(count):
        obs.append(env.reset(seed=seed)[0])
        terminated = False
        while not terminated:
            acts.append(mountain_car.act(obs[-1]))
            seen, _, terminated, _, _ = env.step(acts[-1])
            obs.append(seen)
        ends.append(len(acts))
    np.savez(path, obs=obs, acts=acts, infos=[{}] * len(acts), terminal=[True] * count, indices=ends[:-1])
    return ends


@pytest.fixture
def demos(registry):
    return import_teacher(registry, UNPAID, "demos", env="Plane-v0", preprocessing=NONE)


def play(lesson, score, episodes):
    """Episodes of one step."""
    for _ in range(episodes):
        lesson.observe(np.zeros(2, np.float32), 0, score, np.ones(2, np.float32), True, False, {})


@pytest.mark.parametrize("data", [UNPAID, EPISODES, PAID], ids=["arrays", "episodes", "discarded"])
def test_the_steps_are_the_same_as_with_rewards_in_one_snapshot(registry, data):
    import_teacher(registry, PAID, "paid")
    teacher = import_teacher(registry, data, "demos", preprocessing=NONE)
    assert (teacher.has_rewards, teacher.has_scores, scores(registry)) == (False, False, [0, 0, 0])
    assert [(each.start, each.stop) for each in teacher.snapshots] == [(0, 12)]
    np.testing.assert_equal(read_all(registry, "demos"), read_all(registry, "paid") | {"reward": np.zeros(12)})


def test_imitations_trajectories_import_with_a_warning(registry, tmp_path):
    ends = save_drives(tmp_path / "drives.npz", 3)
    with pytest.warns(UserWarning, match="no rewards"):
        assert not import_teacher(registry, tmp_path / "drives.npz", "demos", env="MountainCar-v0").has_rewards
    assert (np.flatnonzero(read_all(registry, "demos")["terminated"]) + 1).tolist() == ends


def test_a_log_may_close_an_episode_with_its_last_observation(registry):
    log = {"episode": [0, 0, 0, 1, 1], "obs": [[0.0], [1], [2], [5], [6]], "action": [0, 1, None, 1, None]}
    import_teacher(registry, log | {"done": [0, 1, None, 1, None]}, "demos", preprocessing=NONE, time_limit=0)
    assert read_all(registry, "demos")["next_obs"].ravel().tolist() == [1, 2, 6]


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (UNPAID | {"payoff": PAID["rewards"]}, {}, "no 'rewards', and payoff would not be read.*reward=none"),
        (UNPAID, {"preprocessing": {"reward": "clipped"}}, "no 'rewards'. If it has"),
        (UNPAID, {"preprocessing": NONE, "by_return": True}, "no scores.*episode_returns"),
        (UNPAID, {"preprocessing": NONE, "snapshot_every": 3}, "no scores.*episode_returns"),
        (UNPAID | {"episode": EPISODE, "episode_returns": [1, 2]}, {"preprocessing": NONE}, "do not match"),
        ([EPISODES[0], EPISODES[1] | {"rewards": [1]}], {"preprocessing": NONE}, "only one of them has rewards"),
    ],
)
def test_what_may_be_a_mistake_is_refused(registry, data, options, message):
    with pytest.raises(InvalidArgumentError, match=message):
        import_teacher(registry, data, "demos", **options)


@pytest.mark.usefixtures("any_piece_size")
def test_given_scores_make_a_ladder(registry):
    data = UNPAID | {"episode": EPISODE, "episode_returns": [5, -2.5, 0]}
    teacher = import_teacher(registry, data, "demos", preprocessing=NONE, by_return=True)
    assert (teacher.has_rewards, teacher.has_scores) == (False, True)
    assert [(each.score, each.stop) for each in teacher.snapshots] == [(-2.5, 1), (0, 5), (5, 12)]
    assert not read_all(registry, "demos")["reward"].any()


@pytest.mark.parametrize("format", ["npz", "minari", "dqn-replay"])
def test_an_export_comes_back_without_rewards(registry, tmp_path, format):
    buffer = CircularBuffer(tmp_path / "logs", 20)
    for step in range(6):
        buffer.add(step + 1, 1, 7.0, step % 3 == 2)
    buffer.save(0)
    import_teacher(registry, tmp_path / "logs", "demos", preprocessing=NONE)
    export_teacher(registry, "demos", tmp_path / "out", format=format)
    assert not import_teacher(registry, tmp_path / "out", "again").has_rewards
    assert_same_teacher(registry, "demos", "again")
    if format == "npz":
        with np.load(tmp_path / "out") as arrays:
            assert "rewards" not in arrays


def test_no_command_shows_a_score(address, tmp_path):
    def zpdrl(*arguments):
        return CliRunner().invoke(app, [*arguments, "--registry", address], catch_exceptions=False).stdout

    np.savez(path := str(tmp_path / "demos.npz"), **UNPAID)
    assert "and no scores" in zpdrl("teachers", "import", path, "--name", "demos", "--preprocessing", "reward=none")
    assert dict(zip(*map(str.split, zpdrl("teachers", "list").splitlines()), strict=False))["best"] == "-"
    for command in (("teachers", "show", "demos"), ("select", "demos", "--reward", "3")):
        assert zpdrl(*command).splitlines()[-1].split()[:2] == ["0", "-"]
        assert json.loads(zpdrl(*command, "--json"))["snapshots"][0]["score"] is None
    assert zpdrl(*command).startswith("The teacher has no scores")


@pytest.mark.parametrize("replay", ["local", "hosted"])
def test_the_teachers_rows_are_only_imitated(registry, demos, replay):
    clipped = {"reward": "clipped", "score": "learning"}
    with registry.lesson("demos", Plane(), replay=replay, preprocessing=clipped, pretrain=1) as lesson:
        (batch,) = lesson.pretraining(4)
        assert (batch.weight.tolist(), batch.imitation.tolist()) == ([0] * 4, [1] * 4)
        play(lesson, 1.0, 5)
        batch = lesson.sample(4)
        assert (batch.weight.tolist(), batch.imitation.tolist()) == ([0, 0, 1, 1], [1, 1, 0, 0])
        assert lesson.teacher_score is None


def test_the_teachers_rows_take_no_priorities(registry, demos):
    with registry.lesson("demos", Plane()) as lesson:
        play(lesson, 1.0, 5)
        keys = lesson.sample(4).key
        lesson.update_priorities(keys[:1], [1e9])
        lesson.update_priorities(keys[-1:], [1e9])
        batch = lesson.sample(400)
    assert len(set(batch.key[:200])) == 12
    assert set(batch.key[200:]) == {keys[-1]}
    assert (batch.weight > 0).tolist() == [False] * 200 + [True] * 200


def test_a_review_goes_by_the_students_scores_alone(registry, demos):
    with registry.lesson("demos", Plane(), anneal_steps=100, report_every=10) as lesson:
        play(lesson, 1.0, 10)
        assert lesson.imitation == pytest.approx(0.5**0.5)
        play(lesson, 0.5, 10)
        assert lesson.imitation == 1


def test_the_papers_share_has_no_score_to_anneal_by(registry, demos):
    with registry.lesson("demos", Plane(), fading="paper", anneal_steps=10, report_every=10) as lesson:
        play(lesson, 1.0, 40)
        assert lesson.share == 0.5


def test_a_student_reaches_the_goal_after_pretraining(registry, tmp_path):
    save_drives(tmp_path / "drives.npz", 20)
    import_teacher(registry, tmp_path / "drives.npz", "demos", env="MountainCar-v0", preprocessing=NONE)
    settings = resolve({"env": "MountainCar-v0", "teacher": "demos", "steps": 1, "pretrain": 1000, "device": "cpu"})
    run = read_run(train(settings, registry, tmp_path / "run").folder)
    assert np.median(run.end["scores"]) > -180  # It is -200 for a car that never arrives.
    assert (run.progress[-1]["teacher_score"], read_results(run.folder).teachers) == (None, [])
    assert run.teacher_ladder == []
