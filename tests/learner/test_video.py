"""Videos, decoded again."""

import json

import av
import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from typer.testing import CliRunner

from tests.learner.exportable import untrained
from zpdrl.cli.main import app
from zpdrl.errors import AlreadyExistsError, FailedPreconditionError
from zpdrl.learner.policies import video
from zpdrl.learner.policies.evaluation import play
from zpdrl.learner.policies.files import policy_bytes
from zpdrl.learner.policies.video import play_on_video


class Fading(gym.Env):
    """It takes no `render_mode`. Its picture has odd sides, and is redder by 40 at each of its 5 steps."""

    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(2)

    def __init__(self, renders_until=5):
        self.metadata, self.renders_until = {"render_fps": 12.5}, renders_until

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return 0, {}

    def step(self, action):
        assert self.renders_until >= 0, "a game was played"
        self.steps += 1
        return 0, 1.0, self.steps == 5, False, {}

    def render(self):
        if self.render_mode == "rgb_array" and self.steps <= self.renders_until:
            return np.full((401, 33, 3), [40 * self.steps, 0, 90], np.uint8)
        return None


def decoded(path):
    with av.open(path) as file:
        return np.array([frame.to_ndarray(format="rgb24") for frame in file.decode()]), file.streams[0].average_rate


def filmed(path, **overrides):
    policy = untrained(**{"eval_episodes": 3} | overrides)
    scores, score = play_on_video(policy, policy.settings, np.random.default_rng(0), path, overwrite=False)
    assert scores == play(policy, policy.settings, np.random.default_rng(0))
    assert score in scores
    return score, *decoded(path)


def test_a_users_game_is_filmed_from_its_first_state_to_its_last(tmp_path):
    _, frames, fps = filmed(tmp_path / "v.mp4", env=f"{__file__}:Fading", eval_episodes=20)
    assert (frames.shape, fps) == ((6, 402, 34, 3), 12.5)
    np.testing.assert_allclose(frames.mean((1, 2)), [[40 * step, 0, 90] for step in range(6)], atol=4)


@pytest.mark.parametrize("renders_until", [-1, 2])
def test_an_environment_that_cannot_render_is_refused_and_leaves_no_file(tmp_path, renders_until):
    with pytest.raises(FailedPreconditionError, match=r"can't render .*gave None"):
        filmed(tmp_path / "v.mp4", env=f"{__file__}:Fading", env_args={"renders_until": renders_until})
    assert not any(tmp_path.iterdir())


def test_minatars_fractions_become_large_coloured_cells(tmp_path):
    _, frames, fps = filmed(tmp_path / "v.mp4", env="MinAtar/Breakout-v1")
    assert (frames.shape[1:], fps) == ((400, 400, 3), 20)
    assert frames[0, 60, 200].min() > 150 > 10 > frames[0, 20, 200].max()  # a brick, and the space above it


def test_an_atari_video_shows_every_frame_of_the_game_that_the_policy_saw(tmp_path, monkeypatch):
    screens, seen = [], []
    add = video._Film.add
    monkeypatch.setattr(video._Film, "add", lambda *given: (screens.append(given[1].copy()), add(*given)))
    # Whole screens as observations, so that they can be compared.
    overrides = {"env_args": video._SCREEN, "max_episode_steps": 20, "eval_epsilon": 1, "eval_episodes": 2}
    policy = untrained(env="ALE/Breakout-v5", hidden=4, **overrides)
    act = policy.act_batch
    policy.act_batch = lambda obs: (seen.append(obs[0, 0].copy()), act(obs))[1]
    play_on_video(policy, policy.settings, np.random.default_rng(0), tmp_path / "v.mp4", overwrite=False)
    frames, fps = decoded(tmp_path / "v.mp4")
    assert (frames.shape, fps) == ((81, 420, 320, 3), 60)
    assert np.array_equal(screens[:-1:4], seen)
    np.testing.assert_allclose(frames[0, 120, 160], [200, 72, 72], atol=8)  # the red bricks


def test_the_command_names_the_score_of_the_game_that_it_filmed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "p.safetensors").write_bytes(policy_bytes(untrained()))
    words = ["eval", "p.safetensors", "--video", "v.mp4", "--epsilon", "1"]
    result = json.loads(CliRunner().invoke(app, [*words, "--json"]).stdout)
    frames, fps = decoded(tmp_path / "v.mp4")
    assert (frames.shape, fps) == ((result["video_score"] + 1, 400, 600, 3), 50)
    assert isinstance(CliRunner().invoke(app, words).exception, AlreadyExistsError)
    again = CliRunner().invoke(app, [*words, "--overwrite"]).stdout
    assert f"v.mp4 shows one of those games, which scores {result['video_score']:g}" in again
