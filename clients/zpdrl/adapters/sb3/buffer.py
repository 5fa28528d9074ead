"""A lesson's batches, as Stable-Baselines3 samples them from a replay buffer."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.vec_env import VecNormalize
from torch import Tensor

from zpdrl.adapters.sb3.environments import lane_space, original
from zpdrl.adapters.sb3.images import is_channel_last, rearrange, stored_space
from zpdrl.client import Batch, Lesson
from zpdrl.errors import FailedPreconditionError


class TaughtSamples(NamedTuple):
    """The fields of ReplayBufferSamples, and the lesson's `is_teacher`, `key`, `weight` and `imitation`."""

    observations: Any
    actions: Tensor
    next_observations: Any
    dones: Tensor
    rewards: Tensor
    discounts: Tensor
    is_teacher: Tensor
    keys: Tensor
    weights: Tensor
    imitation: Tensor


class LessonBuffer:
    """It has no `add`: a callback shows the steps to the lesson. `weighs_rows` is whether the loss uses `weights`."""

    def __init__(self, lesson: Lesson, model: OffPolicyAlgorithm, weighs_rows: bool) -> None:
        assert model.env
        self._weighs_rows, self._algorithm = weighs_rows, type(model).__name__
        self._next: Batch | None = None
        self._lesson, self._device, self._capacity = lesson, model.device, model.buffer_size
        self._lane, self._original = lane_space(model.env), original(model.env).observation_space
        self._stored, self._seen = stored_space(self._lane, self._original), model.observation_space
        self._scale = model.policy.scale_action if isinstance(model.action_space, spaces.Box) else None

    def size(self) -> int:
        return min(self._lesson.steps, self._capacity)

    def pretraining(self, batch_size: int, update_every: float) -> Iterator[None]:
        """Pauses at each of the lesson's batches for pretraining, which the next `sample` then gives."""
        for batch in self._lesson.pretraining(batch_size, update_every=update_every):
            self._next = batch
            yield

    def sample(self, batch_size: int, env: VecNormalize | None = None) -> TaughtSamples:
        """A blended batch. `env` normalises teacher and student rows alike, with its present statistics."""
        batch, self._next = self._next or self._lesson.sample(batch_size), None
        if not self._weighs_rows and not batch.weight.all():
            raise FailedPreconditionError(
                f"The teacher has no rewards, and {self._algorithm} learns from rewards alone. "
                "Import the teacher again with its rewards, or use one that has them."
            )
        action = self._scale(batch.action).astype(np.float32) if self._scale else batch.action
        return TaughtSamples(
            observations=self._observations(batch.obs, env),
            actions=self._columns(action),
            next_observations=self._observations(batch.next_obs, env),
            dones=self._columns((batch.discount == 0).astype(np.float32)),
            rewards=self._columns(env.normalize_reward(batch.reward) if env else batch.reward),
            discounts=self._columns(batch.discount),
            is_teacher=self._columns(batch.is_teacher),
            keys=self._columns(batch.key),
            weights=self._columns(batch.weight),
            imitation=self._columns(batch.imitation),
        )

    def _observations(self, obs: Any, normalizer: VecNormalize | None) -> Any:
        if normalizer:
            obs = normalizer.normalize_obs(rearrange(obs, self._stored, self._original))
        obs = rearrange(obs, self._original if normalizer else self._stored, self._seen)
        if isinstance(self._lane, spaces.Dict) and isinstance(obs, dict):
            return {key: self._observation(part, self._lane.get(key)) for key, part in obs.items()}
        return self._observation(obs, self._lane)

    def _observation(self, array: Any, lane: spaces.Space[Any] | None) -> Tensor:
        if array.ndim == 1:
            return self._columns(array)
        tensor = torch.as_tensor(array, device=self._device)
        if tensor.ndim == 4 and tensor.dtype == torch.uint8 and lane and is_channel_last(lane):
            # The policy gets this memory order when it acts, so it copes with it, and convolutions are faster in it.
            return tensor.contiguous(memory_format=torch.channels_last)
        return tensor

    def _columns(self, array: Any) -> Tensor:
        return torch.as_tensor(array.reshape(len(array), -1), device=self._device)
