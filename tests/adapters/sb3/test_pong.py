"""Teachers pass between Stable-Baselines3 and `zpdrl train`."""

import pytest
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.vec_env import VecFrameStack

from tests.adapters.sb3.spying import tiny
from zpdrl.adapters.sb3 import RecordTeacher, TaughtDQN
from zpdrl.errors import FailedPreconditionError
from zpdrl.learner.settings import resolve
from zpdrl.learner.training import train

# What make_atari_env does with a NoFrameskip-v4 game.
MATCHING = {"env": "ALE/Pong-v5", "sticky_actions": 0, "life_terminal": True}
SHORT = {"lanes": 1, "threads": 1, "steps": 120, "warmup": 100, "hidden": 16, "batch_size": 8, "max_episode_steps": 50}


def pong(name="PongNoFrameskip-v4", **wrapper):
    lanes = make_atari_env(f"ale_py:{name}", env_kwargs={"max_episode_steps": 200}, wrapper_kwargs=wrapper)
    return VecFrameStack(lanes, 4)


def test_an_sb3_teacher_teaches_zpdrl_train(registry, tmp_path):
    DQN("MlpPolicy", pong(), buffer_size=2, **tiny()).learn(100, RecordTeacher("sb3", registry))
    run = train(resolve(MATCHING | SHORT | {"teacher": "sb3"}), registry, tmp_path / "matching")
    assert run.end["updates"] > 0
    assert run.progress[-1]["share"] == 0.5

    with pytest.raises(FailedPreconditionError) as refusal:
        train(resolve(SHORT | {"env": "ALE/Pong-v5", "teacher": "sb3"}), registry, tmp_path / "default")
    assert "life_terminal: true there, false here" in str(refusal.value)


def test_a_zpdrl_train_teacher_teaches_sb3(registry, tmp_path):
    train(resolve(MATCHING | SHORT | {"record": "own"}), registry, tmp_path / "teacher")
    taught = {"teacher": "own", "registry": registry, "learning_starts": 20, "n_steps": 1}
    taught["lesson_kwargs"] = {"pretrain": 2}
    model = TaughtDQN("CnnPolicy", pong(), **taught).learn(28)
    assert model.logger.name_to_value["train/imitation_loss"] > 0

    # Both sides draw the same court, so a swapped axis or a reversed stack would show.
    rows = model.replay_buffer.sample(64)
    newest, teachers = rows.next_observations[:, -1, 14:].float(), rows.is_teacher.ravel()
    assert (newest[teachers].median(0).values - newest[~teachers].median(0).values).abs().mean() < 3
    assert rows.next_observations[:, :3].equal(rows.observations[:, 1:])

    with pytest.raises(FailedPreconditionError) as refusal:
        TaughtDQN("MlpPolicy", pong("ALE/Pong-v5", screen_size=42, clip_reward=False), **taught | tiny()).learn(1)
    for difference in ("frame_skip: 4 there, 16 here", "reward: clipped there, raw here", "(4, 84, 84)", "(4, 42, 42)"):
        assert difference in str(refusal.value)
