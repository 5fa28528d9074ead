"""A lesson, in the place of a TorchRL replay buffer."""

import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from gymnasium import spaces
from tensordict import TensorDict, TensorDictBase

from zpdrl.adapters.torchrl.collectors import CollectorCheck
from zpdrl.adapters.torchrl.environments import schema
from zpdrl.client import Batch, Lesson, Registry
from zpdrl.errors import InvalidArgumentError


class LessonBuffer:
    """`extend` takes what a collector yields, and `sample` gives blended TensorDicts with `imitation` weights.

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
        self._check = CollectorCheck(bool(self._schema.score_key), self._schema.observation.specs)
        if not isinstance(self._schema.action.space, spaces.Discrete):
            # Fading by evidence needs a loss that imitates, and the adapter has one only for DQN.
            options.setdefault("fading", "paper")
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
        self._check(steps)
        after = steps["next"]
        obs, next_obs = self._schema.observation.read(steps), self._schema.observation.read(after)
        action = self._schema.action.read(steps)
        reward, done, terminated = (after[key].numpy(force=True) for key in ("reward", "done", "terminated"))
        # Not "truncated", which trainers set at the end of every batch while the episode goes on.
        columns = (obs, action, reward, next_obs, terminated, done & ~terminated)
        scores = after[score_key].numpy(force=True) if score_key else None
        for tick in range(steps.shape[1]):
            info = None if scores is None else {"episode": {"r": scores[:, tick]}, "_episode": done[:, tick].ravel()}
            seen, chosen, paid, result, ended, cut_short = (_at(column, tick) for column in columns)
            self.lesson.observe(seen, chosen, paid, result, ended, cut_short, info)

    def add(self, step: TensorDictBase) -> None:
        """Stores and reports one step of every lane."""
        self.extend(step.unsqueeze(-1))

    def sample(self, batch_size: int | None = None) -> TensorDict:
        """Rows for a TD(0) loss. A time limit is no end there, so "done" equals "terminated"."""
        return self._rows(self.lesson.sample(self._size(batch_size), self.beta))

    def pretrain(
        self, loss_module: Any, optimizer: torch.optim.Optimizer, updater: Any, batch_size: int | None = None
    ) -> None:
        """Learns from the teacher's rows, as a trainer would. It does nothing after the first step, or untaught."""
        device = next(loss_module.parameters()).device
        for batch in self.lesson.pretraining(self._size(batch_size), self.beta):
            losses = loss_module(self._rows(batch).to(device))
            optimizer.zero_grad()
            torch.autograd.backward([value for key, value in losses.items() if key.startswith("loss")])
            optimizer.step()
            updater.step()

    def _size(self, batch_size: int | None) -> int:
        if (size := batch_size or self.batch_size) is None:
            raise InvalidArgumentError("The batch size is not set. Pass batch_size to LessonBuffer or to this call.")
        return size

    def _rows(self, batch: Batch) -> TensorDict:
        ended = (batch.discount == 0)[:, None]
        rows = {
            **self._schema.observation.keyed(batch.obs),
            **self._schema.action.keyed(batch.action),
            "next": {
                **self._schema.observation.keyed(batch.next_obs),
                "reward": batch.reward[:, None],
                "done": ended,
                "terminated": ended,
            },
            "is_teacher": batch.is_teacher,
            "imitation": batch.imitation,
            "snapshot": batch.snapshot,
            "index": batch.key,
        }
        if len(self._discounts) > 1:
            # The loss raises its own gamma to this power.
            rows["steps_to_next_obs"] = 1 + np.abs(batch.discount[:, None] - self._discounts).argmin(1, keepdims=True)
        if self._prioritized:
            rows["priority_weight"] = batch.weight
        if not batch.weight.all():
            # TorchRL's losses leave out what this masks. They would divide by the sum of weights, which may be 0.
            rows["collector"] = {"mask": batch.weight > 0}
        return TensorDict(rows, [len(batch)])

    def __iter__(self) -> Iterator[TensorDict]:
        while True:
            yield self.sample()

    def update_tensordict_priority(self, rows: TensorDictBase) -> None:
        """Takes priorities from the "td_error" that a loss wrote into sampled rows, if the buffer is `prioritized`."""
        if self._prioritized:
            errors = rows["td_error"].numpy(force=True).reshape(len(rows), -1)
            self.lesson.update_priorities(rows["index"].numpy(force=True), errors.max(1))

    def state_dict(self) -> dict[str, torch.Tensor]:
        """The lesson with its replay, as byte tensors, which every checkpoint format takes.

        They share the replay's memory, so do not write into them.
        """
        state = self.lesson.state_dict()
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # That the bytes are not writable.
            return {name: torch.frombuffer(part, dtype=torch.uint8) for name, part in state.items()}

    def load_state_dict(self, state: Mapping[str, torch.Tensor]) -> None:
        """Resumes the saved lesson. The one that this buffer opened is deleted if it is still empty."""
        replaced = self.lesson
        replaced.close()
        self.lesson = self._open(resume={name: part.numpy(force=True).tobytes() for name, part in state.items()})
        self._check.restart()
        if replaced.id != self.lesson.id and not replaced.steps:
            self._registry.delete_lesson(replaced.id)

    def close(self) -> None:
        self.lesson.close()

    def finish(self) -> None:
        """Says that the run is over, which frees a hosted replay that was kept for a checkpoint."""
        self.lesson.finish()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.lesson.__exit__(kind)


def _at(column: Any, tick: int) -> Any:
    return {key: _at(part, tick) for key, part in column.items()} if isinstance(column, dict) else column[:, tick]
