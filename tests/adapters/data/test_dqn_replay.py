import pickle

import numpy as np
import pytest

from tests.adapters.data.datasets import CircularBuffer, read_all, scores
from tests.counting import Counting, Player, Spy, stacked
from zpdrl.adapters.data import import_teacher
from zpdrl.errors import InvalidArgumentError


class Nobody:
    def observe(self, *_):
        return []


def play(ticks, lengths=(1, 2, 5, 9), truncates=lambda episode: False):
    log = []
    Player(Spy(stacked(Counting(lengths, truncates=truncates)), log)).play(Nobody(), ticks)
    return log


def add(buffer, step):
    buffer.add(step.obs[-1], step.action, 1.0, step.terminated, step.truncated)


def assert_steps_are(registry, expected):
    steps = read_all(registry, "dqn")
    assert len(steps["reward"]) == len(expected)
    for i, step in enumerate(expected):
        np.testing.assert_array_equal(steps["obs"][i], step.obs)
        np.testing.assert_array_equal(steps["next_obs"][i], step.obs if step.terminated else step.next_obs)
        assert (steps["action"][i], steps["terminated"][i]) == (step.action, step.terminated)


@pytest.mark.parametrize("saves", [[40], [10, 25, 40]], ids=["one", "overlapping"])
def test_stacks_are_rebuilt_as_the_agent_saw_them(registry, tmp_path, saves, any_piece_size):
    log, buffer = play(40), CircularBuffer(tmp_path / "replay_logs", 100)
    for count, step in enumerate(log, 1):
        add(buffer, step)
        if count in saves:
            buffer.save(count)
    teacher = import_teacher(registry, tmp_path, "dqn")
    assert_steps_are(registry, log[:-1])  # The last step has no next frame.
    assert scores(registry, "dqn") == [1, 2, 5, 9, 1, 2, 5, 9, 1, 2]
    known = {"life_terminal": "false", "reward": "clipped", "score": "learning", "stack_padding": "zero"}
    assert teacher.preprocessing == known


def logged(folder, log):
    """As DQN Replay was logged: whenever the buffer is one row short of a lap, and at the end."""
    buffer, saved = CircularBuffer(folder, 20), 0
    for step in log:
        add(buffer, step)
        if buffer.count % 20 == 19:
            buffer.save(saved)
            saved += 1
    buffer.save(saved, count=buffer.count % 20)


def test_episodes_run_on_across_checkpoints(registry, tmp_path, any_piece_size):
    log = play(60, lengths=[12])
    logged(tmp_path, log)
    # Three checkpoints hold rows 0 to 58, and the last one starts at 60. Row 59 was step 47.
    import_teacher(registry, tmp_path, "dqn")
    assert_steps_are(registry, log[:46] + log[48:])
    assert scores(registry, "dqn") == [12] * 4


def test_checkpoints_are_read_in_numeric_order(registry, tmp_path):
    log = play(233, lengths=[233])
    buffer = CircularBuffer(tmp_path, 20)
    for step in log:
        add(buffer, step)
        if buffer.count % 20 == 19 or step.terminated:
            buffer.save(buffer.count // 20)
    import_teacher(registry, tmp_path, "dqn")
    assert_steps_are(registry, log)


def test_an_episode_whose_start_was_overwritten_has_no_score(registry, tmp_path):
    log, buffer = play(28, lengths=[14]), CircularBuffer(tmp_path, 25)
    for step in log:
        add(buffer, step)
    buffer.save(0)
    import_teacher(registry, tmp_path, "dqn")
    assert_steps_are(registry, log[9:])
    assert scores(registry, "dqn") == [14]


def test_a_time_limit_without_a_terminal_leads_nowhere(registry, tmp_path, any_piece_size):
    log, buffer = play(12, lengths=[4], truncates=lambda episode: episode == 1), CircularBuffer(tmp_path, 50)
    for step in log:
        add(buffer, step)
    buffer.save(0)
    (tmp_path / "episode_end_indices_ckpt.0.gz").write_bytes(pickle.dumps({6, 13, 20}))
    import_teacher(registry, tmp_path, "dqn")
    assert_steps_are(registry, log[:7] + log[8:])
    assert np.flatnonzero(read_all(registry, "dqn")["truncated"]).tolist() == [6]
    assert scores(registry, "dqn") == [4, 4, 4]


def test_a_terminal_on_the_time_limit_is_a_time_limit(registry, tmp_path):
    log, buffer = play(10, lengths=[4, 6]), CircularBuffer(tmp_path, 50)
    for step in log:
        add(buffer, step)
    buffer.save(0)
    assert import_teacher(registry, tmp_path, "dqn", time_limit=6).arguments == {}  # Atari's limit is in frames.
    assert_steps_are(registry, log[:-1])
    assert scores(registry, "dqn") == [4, 6]


def test_a_black_screen_is_not_padding(registry, tmp_path):
    buffer = CircularBuffer(tmp_path, 50)
    for shade in [5, 0, 0, 0, 0, 6]:
        buffer.add(shade, 0, 0.0, terminal=shade == 6)
    buffer.save(0)
    assert import_teacher(registry, tmp_path, "dqn").steps == 6


def test_unclipped_rewards_have_to_be_declared(registry, tmp_path):
    buffer = CircularBuffer(tmp_path, 9)
    buffer.add(1, 0, 7.0, True)
    buffer.save(0)
    with pytest.raises(InvalidArgumentError, match="reward=raw"):
        import_teacher(registry, tmp_path, "dqn")
    teacher = import_teacher(registry, tmp_path, "dqn", preprocessing={"reward": "raw"})
    assert (teacher.preprocessing["score"], scores(registry, "dqn")) == ("game", [7])
