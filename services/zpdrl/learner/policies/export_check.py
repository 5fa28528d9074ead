"""Runs an exported graph in onnxruntime, and compares it with its policy on sampled observations."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import reduce
from typing import Any

import numpy as np
import onnx
import onnxruntime
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array
from numpy.typing import NDArray
from torch.overrides import TorchFunctionMode

from zpdrl.client.environments.spaces import parts_of
from zpdrl.errors import FailedPreconditionError
from zpdrl.experience.schema.array_spec import as_array
from zpdrl.learner.environments.observations import ARRAY_SPACES
from zpdrl.learner.policies.policy import Policy

_BATCH_SIZES = (64, 1)
# Values may differ by this part of the largest, since the two libraries sum in different orders.
_ROUNDING = 1e-3


class GraphInputs:
    """One for each array in an observation: "obs", a Dict's keys, or paths such as "obs.0" and "arm.angle"."""

    def __init__(self, policy: Policy) -> None:
        self._view, own = policy.view, policy.observation_space
        if not all(isinstance(part, ARRAY_SPACES) for _, part in parts_of(own)):
            own = self._view.space  # A OneOf has no batches, so it comes flattened.
        self._paths, self.spaces = zip(*parts_of(own), strict=True)
        self.is_nested = any(self._paths)
        root = () if isinstance(own, spaces.Dict) else ("obs",)
        self.names = [".".join(map(str, root + path)) for path in self._paths]

    def sample(self, rows: int) -> tuple[list[NDArray[Any]], Any]:
        """A batch as the graph takes it, and the same as `Policy.act_batch` does."""
        samplers = [_sampler(part, seed) for seed, part in enumerate(self.spaces)]
        parts = [np.array([each.sample() for _ in range(rows)], each.dtype) for each in samplers]
        if not self.is_nested:
            return parts, parts[0]
        seen = [self._observation(values) for values in zip(*parts, strict=True)]
        batch: Any = create_empty_array(self._view.space, rows)
        return parts, concatenate(self._view.space, seen, batch)

    def _observation(self, values: Sequence[Any]) -> Any:
        tree: dict[Any, Any] = {}
        for path, value in zip(self._paths, values, strict=True):
            reduce(lambda node, key: node.setdefault(key, {}), path[:-1], tree)[path[-1]] = value
        return self._view.convert(tree) if self._view.convert else tree


def _sampler(space: Any, seed: int) -> Any:
    """A Box is cut down to its values near 0, because bounds such as 1e38 stand for none, and would overflow."""
    if isinstance(space, spaces.Box) and space.dtype.kind != "b":
        low, high, reach = space.low.astype(float), space.high.astype(float), 10 if space.dtype.kind == "f" else 255
        middle = np.clip(0, low, high)
        low, high = (np.clip(middle + end, low, high).astype(space.dtype) for end in (-reach, reach))
        space = spaces.Box(np.asarray(low), np.asarray(high), dtype=space.dtype.type)
    space = deepcopy(space)
    space.seed(seed)
    return space


def require_same_actions(model: onnx.ModelProto, policy: Policy, inputs: GraphInputs) -> None:
    """The values that the actions are chosen by are compared too, as a policy may answer all noise with one action."""
    probed = deepcopy(model)
    probed.graph.output.extend(
        onnx.ValueInfoProto(name=node.input[0]) for node in model.graph.node if node.op_type == "ArgMax"
    )
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # Its errors are raised as well.
    for rows in _BATCH_SIZES:
        parts, obs = inputs.sample(rows)
        with _ArgmaxInputs() as chosen_by:
            expected = policy.act_batch(obs)
        try:
            session = onnxruntime.InferenceSession(probed.SerializeToString(), options, ["CPUExecutionProvider"])
            actions, *values = session.run(None, dict(zip(inputs.names, parts, strict=True)))
        except Exception as error:  # onnxruntime's errors have no other base
            raise FailedPreconditionError(
                f"onnxruntime can't run the exported network ({error!s:.300}). Write it with operations and dtypes "
                "that onnxruntime has."
            ) from error
        if not _agree(expected, chosen_by.values, actions, values):
            raise FailedPreconditionError(
                "In onnxruntime the exported network acts otherwise than the policy, so no file was written. Make the "
                "network's output depend on the observation alone, with no randomness and no state."
            )


def _agree(expected: Any, ours: list[Any], actions: Any, theirs: list[Any]) -> bool:
    if actions.shape != expected.shape:
        return False
    if [each.shape for each in ours] == [each.shape for each in theirs] and not all(
        _close(a, b).all() for a, b in zip(ours, theirs, strict=True)
    ):
        return False
    rows = len(expected)
    same = _close(expected, actions) if expected.dtype.kind == "f" else expected == actions
    excused = same.reshape(rows, -1).all(1)
    for values in (np.sort(each) for each in ours if len(each) == rows and each.shape[-1] > 1):
        excused |= _close(values[..., -1], values[..., -2]).reshape(rows, -1).any(1)  # a near-tie
    return bool(excused.all())


def _close(ours: NDArray[Any], theirs: NDArray[Any]) -> NDArray[np.bool_]:
    largest = np.abs(ours[np.isfinite(ours)]).max(initial=0)  # A masked action's value is -inf.
    return np.asarray(np.isclose(ours, theirs, rtol=0, atol=_ROUNDING * largest))


class _ArgmaxInputs(TorchFunctionMode):
    """Finds the values that any network chooses by, such as Q-values or logits."""

    def __init__(self) -> None:
        self.values: list[NDArray[Any]] = []

    def __torch_function__(self, func: Callable[..., Any], types: object, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        chooses = func.__name__ == "argmax" or (func.__name__ == "max" and isinstance(result, tuple))
        if chooses and args and args[0].ndim > 1:
            self.values.append(as_array(args[0].float()).copy())
        return result
