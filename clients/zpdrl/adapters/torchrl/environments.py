"""Describes a TorchRL environment by its specs, its transforms and the Gymnasium wrappers below them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torchrl import data, envs

from zpdrl.client.environments import Findings, Outline, clipping, survey
from zpdrl.errors import FailedPreconditionError, InvalidArgumentError, did_you_mean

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


@dataclass(frozen=True)
class Schema:
    """An environment's outline, and where its TensorDicts keep each part of a step."""

    outline: Outline
    # One lane's specs: the stored observations' by key, and the action's.
    observations: dict[str, Any]
    action: Any
    score_key: Any


def schema(env: Any, observation_keys: Sequence[str] | None, lanes: int | None) -> Schema:
    if not isinstance(env, envs.EnvBase):
        raise InvalidArgumentError(f"{env!r:.100} is not a TorchRL environment. Wrap it in torchrl.envs.GymWrapper.")
    lane = _survey(env)
    observations, action = env.full_observation_spec_unbatched, env.action_spec_unbatched
    known = [key for key in observations.keys() if isinstance(key, str)]  # noqa: SIM118
    keys = list(observation_keys or lane.observation_keys)
    for key in keys:
        if key not in known:
            raise InvalidArgumentError(
                f"The environment has no observation {key!r}.{did_you_mean(key, known)} "
                f"Pass observation_keys, from {', '.join(known)}."
            )
    parts = {key: _space(observations[key]) for key in keys}
    space = spaces.Dict(parts) if lane.is_dict or len(keys) > 1 else parts[keys[0]]
    outline = Outline(lane.findings, space, _space(action), lanes or math.prod(env.batch_size), "Disabled")
    return Schema(outline, {key: observations[key] for key in keys}, action, lane.score_key)


def to_stored(value: Any, spec: Any) -> Any:
    """Tensors as arrays. One-hot values become indices, as Gymnasium has them."""
    if isinstance(spec, data.Composite):
        return {key: to_stored(value[key], part) for key, part in spec.items()}
    return (spec.to_categorical(value) if isinstance(spec, data.OneHot) else value).numpy(force=True)


def from_stored(value: Any, spec: Any) -> Any:
    """The inverse of `to_stored`."""
    if isinstance(spec, data.Composite):
        return {key: from_stored(value[key], part) for key, part in spec.items()}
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
        return _Lane(findings, ["observation" if key == "state" and key not in keys else key for key in space], True)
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
    elif "reward" in transform.out_keys:
        if isinstance(transform, envs.RewardClipping):
            findings.change_reward(clipping(transform.clamp_min.item(), transform.clamp_max.item()))
        else:
            findings.change_reward(clipping(-1, 1) if isinstance(transform, envs.SignTransform) else name)
        if not lane.score_key:
            findings.lost = _LOST_SCORE.format(cause=f"{name} changes the rewards")


def _space(spec: Any) -> spaces.Space[Any]:
    if isinstance(spec, data.Composite):
        return spaces.Dict({key: _space(part) for key, part in spec.items()})
    if isinstance(spec, data.MultiOneHot | data.MultiCategorical):
        return spaces.MultiDiscrete(np.asarray(spec.nvec))
    if isinstance(spec, data.Binary):
        return spaces.MultiBinary(tuple(spec.shape))
    if isinstance(spec, data.OneHot | data.Categorical):
        return spaces.Discrete(spec.n)
    if not isinstance(spec, data.Bounded | data.Unbounded):
        raise InvalidArgumentError(f"A {type(spec).__name__} spec can't be stored. Leave it out of observation_keys.")
    dtype: Any = torch.empty(0, dtype=spec.dtype).numpy().dtype
    if isinstance(spec, data.Bounded):
        return spaces.Box(spec.low.numpy(force=True), spec.high.numpy(force=True), tuple(spec.shape), dtype)
    low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.kind in "iu" else (-np.inf, np.inf)
    return spaces.Box(low, high, tuple(spec.shape), dtype)
