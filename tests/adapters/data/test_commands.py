import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from typer.testing import CliRunner

from tests.adapters.data.datasets import CircularBuffer, assert_same_teacher, episodes_as_arrays
from zpdrl.cli.main import app
from zpdrl.errors import FailedPreconditionError, InvalidArgumentError


@pytest.fixture
def zpdrl(address):
    def run(*arguments):
        result = CliRunner().invoke(app, [*map(str, arguments), "--registry", address], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.output

    return run


def test_import_export_and_import_again(zpdrl, registry, tmp_path):
    arrays = episodes_as_arrays([7, 1, 4])
    np.savez(
        tmp_path / "demos.npz", **{name: arrays[name] for name in arrays if name[0] in "oar" or name == "terminals"}
    )
    output = zpdrl("teachers", "import", tmp_path / "demos.npz", "--name", "demos", "--by-return", "--time-limit", 0)
    assert "demos is a teacher, with 12 steps in 3 snapshots that score from 2 to 12." in output
    assert "Wrote 12 steps" in zpdrl("teachers", "export", "demos", tmp_path / "out.npz")
    zpdrl("teachers", "import", tmp_path / "out.npz", "--name", "again")
    assert_same_teacher(registry, "demos", "again")


def test_a_bad_file_is_one_line_with_no_traceback(address, tmp_path):
    (tmp_path / "demos.npz").write_bytes(b"PK\x03\x04")
    command = ["teachers", "import", "demos.npz", "--name", "demos", "--registry", address]
    result = subprocess.run([sys.executable, "-m", "zpdrl.cli", *command], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 1
    assert result.stderr.startswith("Error: Cannot import demos.npz: it is truncated or damaged")
    assert result.stderr.count("\n") == 1


def test_a_dqn_replay_folder_teaches_the_learner_on_clipped_scores(zpdrl, registry, tmp_path):
    env = gym.wrappers.AtariPreprocessing(gym.make("ale_py:ALE/SpaceInvaders-v5", frameskip=1), noop_max=0)
    buffer, clipped, (obs, _) = CircularBuffer(tmp_path / "logs", 300, (84, 84)), 0, env.reset(seed=0)
    for step in range(200):
        next_obs, reward, *_ = env.step(1)
        buffer.add(obs, 1, np.sign(reward), step == 199)
        obs, clipped = next_obs, clipped + np.sign(reward)
    buffer.save(0)
    output = zpdrl("teachers", "import", tmp_path / "logs", "--name", "dqn", "--env", "ALE/SpaceInvaders-v5")
    assert "score is lost" in output
    assert "lost" in zpdrl("teachers", "show", "dqn")
    assert registry.snapshots("dqn")[0].score == clipped > 0

    small = ["lanes=1", "hidden=8", "batch_size=4", "capacity=1000", "max_episode_steps=200", "min_episodes=1"]
    options = ["--steps", 250, "--warmup", 230, "--out", tmp_path / "run", *(f"--set={each}" for each in small)]
    zpdrl("train", "ALE/SpaceInvaders-v5", "--teacher", "dqn", *options)
    (lesson,) = registry.lessons()
    # The game pays at least 5 a hit, and 200 steps leave no time for 15 hits.
    assert (lesson.teacher, lesson.episodes) == ("dqn", 1)
    assert 0 < lesson.score < 15


def test_preprocessing_is_given_as_assignments(zpdrl, registry, tmp_path):
    np.savez(tmp_path / "demos.npz", **episodes_as_arrays([2, 3]))
    command = ["teachers", "import", tmp_path / "demos.npz", "--name", "demos", "--preprocessing"]
    with pytest.raises(InvalidArgumentError, match="--preprocessing takes KEY=VALUE, as in reward=clipped"):
        zpdrl(*command, "clipped")
    zpdrl(*command, "reward = clipped")
    assert registry.teacher("demos").preprocessing["reward"] == "clipped"


def test_an_import_keeps_its_environments_arguments(zpdrl, registry, tmp_path):
    arrays = episodes_as_arrays([2, 3]) | {"observations": np.arange(5)}
    np.savez(tmp_path / "demos.npz", **{name: arrays[name] for name in arrays if name != "next_observations"})
    command = ["teachers", "import", tmp_path / "demos.npz", "--name", "demos", "--env-arg", "is_slippery=false"]
    with pytest.raises(InvalidArgumentError, match="--env-arg needs an environment"):
        zpdrl(*command)
    zpdrl(*command, "--env", "FrozenLake-v1")
    registry.lesson("demos", gym.make("FrozenLake-v1", is_slippery=False)).close()
    with pytest.raises(FailedPreconditionError, match="is_slippery: false there, true here"):
        registry.lesson("demos", gym.make("FrozenLake-v1"))


def test_an_import_takes_a_description_and_tags(zpdrl, registry, tmp_path):
    np.savez(tmp_path / "demos.npz", **episodes_as_arrays([2, 3]))
    options = ["--name", "demos", "--description", "By hand", "--tag", "human", "--tag", "old"]
    zpdrl("teachers", "import", tmp_path / "demos.npz", *options)
    assert (registry.teacher("demos").description, registry.teacher("demos").tags) == ("By hand", ["human", "old"])
