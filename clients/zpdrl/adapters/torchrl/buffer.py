"""A lesson, in the place of a TorchRL replay buffer."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from gymnasium import spaces
from tensordict import TensorDict, TensorDictBase

from zpdrl.adapters.torchrl.environments import schema
from zpdrl.client import Lesson, Registry
from zpdrl.errors import InvalidArgumentError


class LessonBuffer:
    """`extend` takes what a collector yields, and `sample` gives blended TensorDicts with an `is_teacher` mask.

    Other options are those of `Registry.lesson`. With `n_step`, `gamma` must be the loss's. `lanes` is for a collector
    that runs several copies of `env`.
    """

    # Trainers look here for a device, and take the CPU if there is none.
    storage = None

    def __init__(
        self,
        registry: Registry,
        teacher: str | None,
        env: Any,
        *,
        batch_size: int | None = None,
        prioritized: bool = False,
        beta: float = 0.5,
        observation_keys: Sequence[str] | None = None,
        lanes: int | None = None,
        capacity: int = 100_000,
        gamma: float = 0.99,
        n_step: int = 1,
        **options: Any,
    ) -> None:
        self.batch_size, self.beta, self._prioritized = batch_size, beta, prioritized
        self._registry, self._schema = registry, schema(env, observation_keys, lanes)
        self._open = partial(
            registry.lesson, teacher, self._schema.outline, capacity=capacity, gamma=gamma, n_step=n_step, **options
        )
        self.lesson: Lesson = self._open()
        self._capacity, self._discounts = capacity, gamma ** np.arange(1, n_step + 1)

    @property
    def write_count(self) -> int:
        return self.lesson.steps

    def __len__(self) -> int:
        """The student's own steps in the replay."""
        return min(self.lesson.steps, self._capacity)

    def extend(self, steps: TensorDictBase) -> None:
        """Stores and reports steps of the shape (lanes, time), or the same flattened."""
        lanes, score_key = self._schema.outline.lanes, self._schema.score_key
        if steps.numel() % lanes or (steps.ndim > 1 and math.prod(steps.shape[:-1]) != lanes):
            raise InvalidArgumentError(
                f"Got steps of the shape {tuple(steps.shape)} for {lanes} lanes. Pass them as the collector yields "
                "them, and give LessonBuffer the number of environments that it runs as `lanes`."
            )
        steps = steps.reshape(lanes, -1).cpu()
        after, one_hot = steps["next"], self._schema.one_hot
        obs, next_obs = self._observations(steps), self._observations(after)
        action = _arrays(steps["action"] if one_hot is None else one_hot.to_categorical(steps["action"]))
        reward, done, terminated = (_arrays(after[key]) for key in ("reward", "done", "terminated"))
        # Not "truncated", which trainers set at the end of every batch while the episode goes on.
        columns = (obs, action, reward, next_obs, terminated, done & ~terminated)
        scores = _arrays(after[score_key]) if score_key else None
        for tick in range(steps.shape[1]):
            info = None if scores is None else {"episode": {"r": scores[:, tick]}, "_episode": done[:, tick].ravel()}
            seen, chosen, paid, result, ended, cut_short = (_at(column, tick) for column in columns)
            self.lesson.observe(seen, chosen, paid, result, ended, cut_short, info)

    def add(self, step: TensorDictBase) -> None:
        """Stores and reports one step of every lane."""
        self.extend(step.unsqueeze(-1))

    def sample(self, batch_size: int | None = None) -> TensorDict:
        """Rows for a TD(0) loss. A time limit is no end there, so "done" equals "terminated"."""
        size = batch_size or self.batch_size
        if size is None:
            raise InvalidArgumentError("The batch size is not set. Pass batch_size to LessonBuffer or to sample().")
        batch, one_hot = self.lesson.sample(size, self.beta), self._schema.one_hot
        ended = (batch.discount == 0)[:, None]
        rows = {
            **self._keyed(batch.obs),
            "action": batch.action if one_hot is None else one_hot.encode(torch.from_numpy(batch.action)),
            "next": {
                **self._keyed(batch.next_obs),
                "reward": batch.reward[:, None],
                "done": ended,
                "terminated": ended,
            },
            "is_teacher": batch.is_teacher,
            "snapshot": batch.snapshot,
            "index": batch.key,
        }
        if len(self._discounts) > 1:
            # The loss raises its own gamma to this power.
            rows["steps_to_next_obs"] = 1 + np.abs(batch.discount[:, None] - self._discounts).argmin(1, keepdims=True)
        if self._prioritized:
            rows["priority_weight"] = batch.weight
        return TensorDict(rows, [size])

    def __iter__(self) -> Iterator[TensorDict]:
        while True:
            yield self.sample()

    def update_tensordict_priority(self, rows: TensorDictBase) -> None:
        """Takes priorities from the "td_error" that a loss wrote into sampled rows, if the buffer is `prioritized`."""
        if self._prioritized:
            errors = _arrays(rows["td_error"]).reshape(len(rows), -1)
            self.lesson.update_priorities(_arrays(rows["index"]), errors.max(1))

    def state_dict(self) -> dict[str, torch.Tensor]:
        """The lesson with its replay, as byte tensors, which every checkpoint format takes."""
        return {name: torch.tensor(np.frombuffer(part, np.uint8)) for name, part in self.lesson.state_dict().items()}

    def load_state_dict(self, state: Mapping[str, torch.Tensor]) -> None:
        """Resumes the saved lesson. The one that this buffer opened is deleted if it is still empty."""
        replaced = self.lesson
        replaced.close()
        self.lesson = self._open(resume={name: _arrays(part).tobytes() for name, part in state.items()})
        if replaced.id != self.lesson.id and not replaced.steps:
            self._registry.delete_lesson(replaced.id)

    def close(self) -> None:
        self.lesson.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.lesson.__exit__(kind)

    def _observations(self, steps: TensorDictBase) -> Any:
        parts = {key: _arrays(steps[key]) for key in self._schema.observation_keys}
        return parts if isinstance(self._schema.outline.observation_space, spaces.Dict) else parts.popitem()[1]

    def _keyed(self, obs: Any) -> dict[str, Any]:
        return obs if isinstance(obs, dict) else {self._schema.observation_keys[0]: obs}


def _arrays(value: Any) -> Any:
    if isinstance(value, TensorDictBase):
        return {key: _arrays(part) for key, part in value.items()}
    return value.numpy(force=True)


def _at(column: Any, tick: int) -> Any:
    return {key: _at(part, tick) for key, part in column.items()} if isinstance(column, dict) else column[:, tick]
