"""Describes a TorchRL environment by its specs, its transforms and the Gymnasium wrappers below them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torchrl import data, envs

from zpdrl.client.environments.description import Findings, Outline, clipping, survey
from zpdrl.errors import FailedPreconditionError, InvalidArgumentError, did_you_mean
from zpdrl.experience.schema.array_spec import as_array

_NORMALIZERS = (envs.ObservationNorm, envs.VecNorm, envs.VecNormV2)
_LOST_SCORE = (
    "The environment has lost the game's score: {cause}. Change rewards with TorchRL transforms that follow a "
    "RewardSum, and let an episode be a whole game."
)


@dataclass
class _Lane:
    findings: Findings
    observation_keys: list[str]
    is_dict: bool
    # Where a RewardSum puts the game's score.
    score_key: Any = None
    # Gymnasium's name for each key that TorchRL has renamed.
    gymnasium_keys: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Entries:
    """The entries of a TensorDict that make an observation or an action, and their stored form."""

    # One lane's, by key.
    specs: dict[str, Any]
    # The key of each in a Dict space. None for one entry that is the whole space.
    names: dict[str, str] | None

    @property
    def space(self) -> Any:
        space = self._stored({key: _space(spec) for key, spec in self.specs.items()})
        return spaces.Dict(space) if self.names else space

    def read(self, steps: Any) -> Any:
        return self._stored({key: _to_stored(steps[key], spec) for key, spec in self.specs.items()})

    def keyed(self, stored: Any) -> dict[str, Any]:
        """The inverse of `read`."""
        names = self.names
        return {key: _from_stored(stored[names[key]] if names else stored, spec) for key, spec in self.specs.items()}

    def _stored(self, parts: dict[str, Any]) -> Any:
        return {name: parts[key] for key, name in self.names.items()} if self.names else parts.popitem()[1]


@dataclass(frozen=True)
class Schema:
    """An environment's outline, and where its TensorDicts keep each part of a step."""

    outline: Outline
    observation: Entries
    action: Entries
    score_key: Any


def schema(env: Any, observation_keys: Sequence[str] | None, lanes: int | None) -> Schema:
    if not isinstance(env, envs.EnvBase):
        raise InvalidArgumentError(f"{env!r:.100} is not a TorchRL environment. Wrap it in torchrl.envs.GymWrapper.")
    lane = _survey(env)
    observations, actions = env.full_observation_spec_unbatched, _numeric(env.full_action_spec_unbatched)
    known = [key for key in observations.keys() if isinstance(key, str)]  # noqa: SIM118
    keys = list(observation_keys or lane.observation_keys)
    for key in keys:
        if key not in known:
            raise InvalidArgumentError(
                f"The environment has no observation {key!r}.{did_you_mean(key, known)} "
                f"Pass observation_keys, from {', '.join(known)}."
            )
    specs = _numeric({key: observations[key] for key in keys})
    names = {key: lane.gymnasium_keys.get(key, key) for key in specs}
    observation = Entries(specs, names if lane.is_dict or len(specs) != 1 else None)
    action = Entries(actions, None if list(actions) == ["action"] else {key: key for key in actions})
    outline = Outline(lane.findings, observation.space, action.space, lanes or math.prod(env.batch_size), "Disabled")
    return Schema(outline, observation, action, lane.score_key)


def _numeric(specs: Any) -> dict[str, Any]:
    """Without text, which is not stored."""
    return {key: spec for key, spec in specs.items() if not isinstance(spec, data.NonTensor)}


def _to_stored(value: Any, spec: Any) -> Any:
    """Tensors as arrays. One-hot values become indices, as Gymnasium has them."""
    if isinstance(spec, data.Composite):
        return {key: _to_stored(value[key], part) for key, part in _numeric(spec).items()}
    return (spec.to_categorical(value) if isinstance(spec, data.OneHot) else value).numpy(force=True)


def _from_stored(value: Any, spec: Any) -> Any:
    if isinstance(spec, data.Composite):
        return {key: _from_stored(value[key], part) for key, part in _numeric(spec).items()}
    tensor = torch.from_numpy(value)
    if isinstance(spec, data.OneHot):
        return spec.to_categorical_spec().to_one_hot(tensor).to(spec.dtype)
    return tensor


def _survey(env: Any) -> _Lane:
    if isinstance(env, envs.TransformedEnv):
        lane = _survey(env.base_env)
        _note(env.transform, lane)
        return lane
    if isinstance(env, envs.SerialEnv | envs.ParallelEnv):
        one = env.create_env_fn[0](**env.create_env_kwargs[0])
        try:
            return _survey(one)
        finally:
            one.close()
    keys = list(env.observation_spec.keys())
    if not isinstance(env, envs.GymWrapper):
        return _Lane(Findings(), keys, is_dict=False)
    findings = survey(env._env)
    # TorchRL drops `info`, and with it the statistics of any Gymnasium wrapper.
    findings.statistics = None
    if findings.altered:
        findings.lost = _LOST_SCORE.format(cause="a Gymnasium wrapper changes rewards or terminals")
    if env.wrapper_frame_skip > 1:
        findings.skip_frames(env.wrapper_frame_skip)
    space = getattr(env._env, "single_observation_space", env._env.observation_space)
    if isinstance(space, spaces.Dict):
        renamed = {"state": "observation"} if "state" in space.spaces and "state" not in keys else {}
        originals = {new: old for old, new in renamed.items()}
        return _Lane(findings, [renamed.get(key, key) for key in space], True, gymnasium_keys=originals)
    return _Lane(findings, [key for key in ("observation", "pixels") if key in keys], is_dict=False)


def _note(transform: Any, lane: _Lane) -> None:
    findings, name = lane.findings, type(transform).__name__
    if isinstance(transform, envs.Compose):
        for each in transform:
            _note(each, lane)
    elif isinstance(transform, _NORMALIZERS):
        raise FailedPreconditionError(
            f"{name} would put the student's rows on another scale than the teacher's. "
            "Take it out of the environment, and normalise in the networks."
        )
    elif isinstance(transform, envs.RewardSum):
        if not findings.altered and "reward" in transform.in_keys:
            findings.statistics, lane.score_key = "episode", transform.out_keys[transform.in_keys.index("reward")]
    elif isinstance(transform, envs.FrameSkipTransform):
        findings.skip_frames(transform.frame_skip)
    elif isinstance(transform, envs.StepCounter) and transform.max_steps:
        findings.limit_time(transform.max_steps)
    elif isinstance(transform, envs.CatFrames):
        constant = "zero" if transform.padding_value == 0 else "custom"
        findings.preprocessing["stack_padding"] = "reset" if transform.padding == "same" else constant
    elif "reward" in transform.out_keys:
        if isinstance(transform, envs.RewardClipping):
            findings.change_reward(clipping(transform.clamp_min.item(), transform.clamp_max.item()))
        else:
            findings.change_reward(clipping(-1, 1) if isinstance(transform, envs.SignTransform) else name)
        if not lane.score_key:
            findings.lost = _LOST_SCORE.format(cause=f"{name} changes the rewards")


def _space(spec: Any) -> spaces.Space[Any]:
    if isinstance(spec, data.Composite):
        return spaces.Dict({key: _space(part) for key, part in _numeric(spec).items()})
    if isinstance(spec, data.MultiOneHot | data.MultiCategorical):
        return spaces.MultiDiscrete(as_array(spec.nvec))
    if isinstance(spec, data.Binary):
        return spaces.MultiBinary(tuple(spec.shape))
    if isinstance(spec, data.OneHot | data.Categorical):
        # Several choices of the same size are one spec.
        shape = tuple(spec.shape[:-1] if isinstance(spec, data.OneHot) else spec.shape)
        return spaces.MultiDiscrete(np.full(shape, spec.n)) if shape else spaces.Discrete(spec.n)
    if not isinstance(spec, data.Bounded | data.Unbounded):
        raise InvalidArgumentError(f"A {type(spec).__name__} spec can't be stored. Leave it out of observation_keys.")
    dtype: Any = torch.empty(0, dtype=spec.dtype).numpy().dtype
    if isinstance(spec, data.Bounded):
        return spaces.Box(spec.low.numpy(force=True), spec.high.numpy(force=True), tuple(spec.shape), dtype)
    low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.kind in "iu" else (-np.inf, np.inf)
    return spaces.Box(low, high, tuple(spec.shape), dtype)
