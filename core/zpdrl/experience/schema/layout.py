"""The fixed-size records in which an environment's steps and rows are kept."""

import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from zpdrl.errors import InvalidArgumentError
from zpdrl.experience.schema.array_spec import MAX_ARRAY_BYTES, Array, ArraySpec
from zpdrl.v1.experience_pb2 import Environment

MAX_LANES = 4096
MAX_FIELDS = 64
TERMINATED, TRUNCATED = 1, 2
# `back` leads to the episode's previous step, or is 0. `new_frames` counts the frames that the step brought.
_STEP_HEAD = [("lane", "<u2"), ("back", "<u2"), ("new_frames", "<u2"), ("flags", "u1"), ("reward", "<f8")]
STEP_HEAD = struct.Struct("<HHHBd")
_ROW_HEAD = [("key", "<i8"), ("snapshot", "<i4"), ("reward", "<f4"), ("discount", "<f4")]


class Layout:
    def __init__(self, environment: Environment) -> None:
        self.environment = environment
        self.lanes = environment.lanes or 1
        if self.lanes > MAX_LANES:
            raise InvalidArgumentError(f"The environment has {self.lanes} lanes. Use at most {MAX_LANES}.")
        self.obs, self.action = _specs("obs", environment.observation), _specs("action", environment.action)
        self.inline = [i for i, spec in enumerate(self.obs) if not spec.depth]
        self.framed = [i for i, spec in enumerate(self.obs) if spec.depth]
        self.row_bytes = 2 * sum(spec.size for spec in self.obs) + sum(spec.size for spec in self.action) + 32
        # A lane that is silent for longer than `gap` steps starts afresh. That bounds how far a step's frames can
        # lie before it (`reach`), and how far its return can run after it.
        self.gap = 8 * self.lanes
        self.reach = self.gap * max((spec.depth + 1 for spec in self.obs if spec.depth), default=0)
        self.depth = sum(spec.depth for spec in self.obs)

        values = [(f"action{i}", spec.dtype, spec.shape) for i, spec in enumerate(self.action)]
        for side in ("obs", "next_obs"):
            values += [(f"{side}{i}", self.obs[i].dtype, self.obs[i].shape) for i in self.inline]
        # In a step, `frames` counts back from the newest frame. In a row, it indexes the frames sent with the row.
        frames = ("frames", "<u2", (2, self.depth))
        self.step_dtype = np.dtype([*_STEP_HEAD, *values, frames])
        self.row_dtype = np.dtype([*_ROW_HEAD, *values, frames])
        # For each of a side's frames, the observation field that it belongs to.
        self.frame_fields = np.repeat(np.arange(len(self.obs)), [spec.depth for spec in self.obs])


def _specs(role: str, fields: Sequence[Any]) -> list[ArraySpec]:
    if not 0 < len(fields) <= MAX_FIELDS:
        raise InvalidArgumentError(f"The environment has {len(fields)} {role} fields. Give from 1 to {MAX_FIELDS}.")
    specs = [ArraySpec(role, field) for field in fields]
    paths = [spec.path for spec in specs]
    if any(a[: len(b)] == b for i, a in enumerate(paths) for j, b in enumerate(paths) if i != j):
        raise InvalidArgumentError(f"The {role} fields overlap: {paths}. Give each a path of its own.")
    if sum(spec.size for spec in specs) > MAX_ARRAY_BYTES:
        raise InvalidArgumentError(f"One {role} is larger than 4 MiB. Scale it down with a wrapper.")
    return specs


def nest(specs: Sequence[ArraySpec], arrays: Sequence[Array]) -> Any:
    """The arrays in the shape of their space: one array, or a dict of them."""
    if not specs[0].path:
        return arrays[0]
    tree: dict[str, Any] = {}
    for spec, array in zip(specs, arrays, strict=True):
        node = tree
        for key in spec.path[:-1]:
            node = node.setdefault(key, {})
        node[spec.path[-1]] = array
    return tree
