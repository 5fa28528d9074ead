"""Films one game of an evaluation: the first of its first lane."""

import os
import warnings
from contextlib import closing, suppress
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorWrapper
from numpy.typing import NDArray

from zpdrl.errors import FailedPreconditionError, InvalidArgumentError
from zpdrl.learner.environments.atari import FRAME_SKIP
from zpdrl.learner.environments.lanes import Lanes, make_lanes
from zpdrl.learner.policies.evaluation import play
from zpdrl.learner.policies.outputs import drafted
from zpdrl.learner.policies.policy import Policy
from zpdrl.learner.settings import Settings

_ATARI_FPS, _UNSTATED_FPS = 60, 20  # The second is MinAtar's, which its metadata leaves out.
_SCREEN = {"img_height": 210, "img_width": 160, "grayscale": False, "stack_num": 1, "maxpool": False}
_TWIN = _SCREEN | {"num_envs": 1, "num_threads": 1, "frameskip": 1, "autoreset_mode": "NextStep"}
# A smaller picture is enlarged by a whole number, or players would blur it.
_SMALLEST_SIDE = 400


def play_on_video(
    policy: Policy, settings: Settings, rng: np.random.Generator, target: str | os.PathLike[str], overwrite: bool
) -> tuple[list[float], float]:
    """The scores that `play` gives, and that of the game in the video."""
    with drafted(target, ".mp4", overwrite) as draft, closing(_Film(draft)) as film:
        scores = play(policy, settings, rng, make=film.lanes, on_score=film.stop_at_first_score)
    assert scores and film.score is not None
    return scores, film.score


class _Film:
    def __init__(self, path: Path) -> None:
        self._container = av.open(path, "w")
        self._stream: Any = None
        self.score: float | None = None

    def lanes(self, settings: Settings, lanes: int) -> Lanes:
        if settings.identity.family == "atari":
            return _AtariCamera(make_lanes(settings, lanes), self)
        env: Any = _rendering_lanes(settings, lanes)
        env.envs[0] = _Camera(env.envs[0], settings.env, self)
        return env  # type: ignore[no-any-return]

    def stop_at_first_score(self, lane: int, score: float) -> None:
        if lane == 0 and self.score is None:
            self.score = score

    def add(self, picture: NDArray[np.uint8], fps: float) -> None:
        if (zoom := -(-_SMALLEST_SIDE // max(picture.shape[:2]))) > 1:
            picture = picture.repeat(zoom, 0).repeat(zoom, 1)
        # The colour format that every player has needs even sides.
        picture = np.pad(picture, [(0, picture.shape[0] % 2), (0, picture.shape[1] % 2), (0, 0)], "edge")
        if self._stream is None:
            rate, (height, width) = Fraction(float(fps)).limit_denominator(1001), picture.shape[:2]
            self._stream = self._container.add_stream(
                "libx264", rate, {"crf": "18", "preset": "veryfast"}, width=width, height=height, pix_fmt="yuv420p"
            )
        self._container.mux(self._stream.encode(av.VideoFrame.from_ndarray(picture, "rgb24")))

    def close(self) -> None:
        with self._container:
            if self._stream is not None:
                self._container.mux(self._stream.encode())


def _rendering_lanes(settings: Settings, lanes: int) -> Lanes:
    """A user's function need not take `render_mode`, and most environments read it only when they draw."""
    env: Any
    try:
        with warnings.catch_warnings(action="ignore"):  # Gymnasium's, of a mode that the metadata does not list
            env = make_lanes(replace(settings, env_args=settings.env_args | {"render_mode": "rgb_array"}), lanes)
    except InvalidArgumentError:
        env = make_lanes(settings, lanes)
    for lane in env.envs:
        with suppress(AttributeError):
            lane.unwrapped.render_mode = "rgb_array"
    return env  # type: ignore[no-any-return]


class _Camera(gym.Wrapper[Any, Any, Any, Any]):
    """Inside the lane, where a game's last state can be seen before the reset."""

    def __init__(self, env: gym.Env[Any, Any], name: str, film: _Film) -> None:
        super().__init__(env)
        self._name, self._film = name, film

    def step(self, action: Any) -> Any:
        self._shoot()
        outcome = self.env.step(action)
        if outcome[2] or outcome[3]:
            self._shoot()
        return outcome

    def _shoot(self) -> None:
        if self._film.score is not None:
            return
        try:
            picture = _as_rgb(self.env.render())
        except gym.error.DependencyNotInstalled as error:
            raise FailedPreconditionError(f"{self._name} needs another package to render: {error}") from error
        except Exception as error:
            raise FailedPreconditionError(
                f"{self._name} can't render ({error!r:.300}). Leave out --video, or make its render() return a "
                'picture when render_mode is "rgb_array".'
            ) from error
        self._film.add(picture, self.metadata.get("render_fps") or _UNSTATED_FPS)


def _as_rgb(rendered: Any) -> NDArray[np.uint8]:
    """From grey, RGB or RGBA, in bytes or in fractions as MinAtar has it."""
    picture = np.asarray(rendered)
    if picture.dtype.kind not in "biuf" or picture.ndim < 2 or picture.shape[2:] not in ((), (1,), (3,), (4,)):
        raise ValueError(f"render() gave {f'the shape {picture.shape}' if picture.ndim else repr(rendered)}")
    if picture.dtype.kind in "bf" and picture.max() <= 1:
        picture = np.rint(picture * 255.0)
    if picture.dtype != np.uint8:
        picture = picture.clip(0, 255).astype(np.uint8)
    return np.broadcast_to(np.atleast_3d(picture)[..., :3], (*picture.shape[:2], 3))


class _AtariCamera(VectorWrapper):
    """ALE's vector environment can't render. A twin of the first lane, with the same seed and actions, plays the same
    game, and its observations are the whole screen at every frame."""

    def __init__(self, env: Lanes, film: _Film) -> None:
        super().__init__(env)
        self.autoreset_mode, self._film = AutoresetMode.SAME_STEP, film
        spec = env.unwrapped.spec
        assert spec
        self._twin = gym.make_vec(replace(spec, kwargs=spec.kwargs | _TWIN))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self._film.add(self._twin.reset(seed=seed)[0][0, 0], _ATARI_FPS)
        return self.env.reset(seed=seed, options=options)

    def step(self, actions: Any) -> Any:
        outcome = self.env.step(actions)  # first, as it may write FIRE into them
        for _ in range(FRAME_SKIP if self._film.score is None else 0):
            screens, _, terminated, truncated, _ = self._twin.step(actions[:1])
            self._film.add(screens[0, 0], _ATARI_FPS)
            if terminated[0] or truncated[0]:
                break
        return outcome

    def close(self, **options: Any) -> None:
        self._twin.close()
        super().close(**options)
