"""Plain tensors, for clients that have nothing but the protos."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from zpdrl.errors import InvalidArgumentError
from zpdrl.experience.encoding.checks import check_lanes, check_rewards, check_step_count
from zpdrl.experience.encoding.packer import Step
from zpdrl.experience.sampling.batch import Batch
from zpdrl.experience.schema.layout import Layout
from zpdrl.experience.schema.leaf import Leaf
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
    for leaf, tensor in zip(layout.action, steps.action, strict=True):
        leaf.check_action(np.frombuffer(tensor.data, leaf.dtype).reshape(count, *leaf.shape))
    return map(Step, lanes, obs, map(b"".join, actions), steps.reward, next_obs, steps.terminated, steps.truncated)


def _split(name: str, leaves: Sequence[Leaf], tensors: Sequence[Tensor], count: int) -> Iterator[list[bytes]]:
    if len(tensors) != len(leaves):
        raise InvalidArgumentError(f"{name} has {len(tensors)} tensors. Send {len(leaves)}, one per field.")
    columns = [(leaf, tensor.data) for leaf, tensor in zip(leaves, tensors, strict=True)]
    for leaf, data in columns:
        if len(data) != count * leaf.size:
            raise InvalidArgumentError(
                f"A tensor of {name} has the wrong shape or dtype: it has {len(data)} bytes, but {count} values of "
                f"{leaf.dtype} {leaf.shape} have {count * leaf.size}."
            )
        leaf.check_not_nan(data)
    return ([data[i * leaf.size : (i + 1) * leaf.size] for leaf, data in columns] for i in range(count))


def rows_from(layout: Layout, batch: Batch) -> Rows:
    def tensors(leaves: Sequence[Leaf], value: Any) -> list[Tensor]:
        return [Tensor(data=leaf.coerce(value, (len(batch),)).tobytes()) for leaf in leaves]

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
