"""Plain tensors, for clients that have nothing but the protos."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from zpdrl.errors import InvalidArgumentError
from zpdrl.experience.encoding.checks import check_lanes, check_rewards, check_step_count
from zpdrl.experience.encoding.packer import Step
from zpdrl.experience.sampling.batch import Batch
from zpdrl.experience.schema.array_spec import ArraySpec
from zpdrl.experience.schema.layout import Layout
from zpdrl.v1.experience_pb2 import Rows, Steps, Tensor


def steps_from(layout: Layout, steps: Steps) -> Iterator[Step]:
    """The message's steps. All of them are checked before the first is returned."""
    count = len(steps.reward)
    check_step_count(count)
    check_rewards(steps.reward)
    lanes = steps.lane or [0] * count
    for name, values in (("terminated", steps.terminated), ("truncated", steps.truncated), ("lane", lanes)):
        if len(values) != count:
            raise InvalidArgumentError(f"There are {count} rewards but {len(values)} in {name}. Send one per step.")
    check_lanes(layout, np.array(lanes))
    obs = _split("obs", layout.obs, steps.obs, count)
    next_obs = _split("next_obs", layout.obs, steps.next_obs, count)
    actions = _split("action", layout.action, steps.action, count)
    for spec, tensor in zip(layout.action, steps.action, strict=True):
        spec.check_action(np.frombuffer(tensor.data, spec.dtype).reshape(count, *spec.shape))
    return map(Step, lanes, obs, map(b"".join, actions), steps.reward, next_obs, steps.terminated, steps.truncated)


def _split(name: str, specs: Sequence[ArraySpec], tensors: Sequence[Tensor], count: int) -> Iterator[list[bytes]]:
    if len(tensors) != len(specs):
        raise InvalidArgumentError(f"{name} has {len(tensors)} tensors. Send {len(specs)}, one per field.")
    columns = [(spec, tensor.data) for spec, tensor in zip(specs, tensors, strict=True)]
    for spec, data in columns:
        if len(data) != count * spec.size:
            raise InvalidArgumentError(
                f"A tensor of {name} has the wrong shape or dtype: it has {len(data)} bytes, but {count} values of "
                f"{spec.dtype} {spec.shape} have {count * spec.size}."
            )
        spec.check_not_nan(data)
    return ([data[i * spec.size : (i + 1) * spec.size] for spec, data in columns] for i in range(count))


def rows_from(layout: Layout, batch: Batch) -> Rows:
    def tensors(specs: Sequence[ArraySpec], value: Any) -> list[Tensor]:
        return [Tensor(data=spec.coerce(value, (len(batch),)).tobytes()) for spec in specs]

    return Rows(
        obs=tensors(layout.obs, batch.obs),
        action=tensors(layout.action, batch.action),
        reward=batch.reward.tolist(),
        next_obs=tensors(layout.obs, batch.next_obs),
        discount=batch.discount.tolist(),
        is_teacher=batch.is_teacher.tolist(),
        snapshot=batch.snapshot.tolist(),
        key=batch.key.tolist(),
    )
