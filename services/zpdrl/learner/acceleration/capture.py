"""Calls a function of tensors with NumPy arrays: eagerly, or by replaying a capture of its kernels."""

import gc
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from itertools import zip_longest
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from zpdrl.errors import FailedPreconditionError
from zpdrl.learner.acceleration.cpu_graph import CpuGraph
from zpdrl.learner.acceleration.guards import Guards

Arrays = Sequence[NDArray[Any]]
Function = Callable[[list[Tensor]], Tensor]

# cuDNN and cuBLAS choose kernels and take workspaces in their first calls, which a graph must not hold.
_CUDA_WARMUPS = 3
# The calls that are recorded afresh and compared. Guards can't see a number that a clock or a generator gives.
_RECORDED_CALLS = frozenset({1, 2, 64, 4096, 262_144})


class StaleCaptureError(FailedPreconditionError):
    """A replay would not do what the function now does."""

    def __init__(self, cause: str) -> None:
        super().__init__(
            f"A captured function depends on a Python value that has changed: {cause}. Pass a number that changes in "
            "an array and a branch as a keyword, or use --set capture=off."
        )


def called_with_arrays(
    function: Callable[..., Tensor], device: torch.device, generators: Sequence[torch.Generator], capture: bool
) -> Callable[..., Tensor]:
    """`function` gets a list of tensors, and any keywords as they are. A call may overwrite the last result.

    To be captured it must keep its state in tensors, change those in place, and branch only on its keywords.
    """
    if capture:
        return _Captured(function, device, generators)
    return lambda arrays, /, **branches: function(_to_device(arrays, device), **branches)


def _to_device(arrays: Arrays, device: torch.device) -> list[Tensor]:
    """Still in their own dtypes: pixels travel as bytes."""
    return [torch.from_numpy(array).to(device) for array in arrays]


class _Captured:
    """Keeps one capture for each set of input shapes and branches."""

    def __init__(
        self, function: Callable[..., Tensor], device: torch.device, generators: Sequence[torch.Generator]
    ) -> None:
        self._function, self._device, self._generators = function, device, generators
        self._captures: dict[Hashable, tuple[Guards, _OnCpu | _OnCuda]] = {}

    def __call__(self, arrays: Arrays, /, **branches: bool) -> Tensor:
        key = (*[(array.shape, array.dtype) for array in arrays], *branches.items())
        if (capture := self._captures.get(key)) is None:
            return self._first_call(key, arrays, branches)
        if cause := capture[0].changed():
            raise StaleCaptureError(cause)
        return capture[1](arrays)

    def _first_call(self, key: Hashable, arrays: Arrays, branches: dict[str, bool]) -> Tensor:
        """It is eager, so that whatever the function sets up once is not replayed."""
        if not all(type(branch) is bool for branch in branches.values()):
            raise StaleCaptureError(f"the keywords {branches} are not all True or False")
        function, inputs = (
            partial(self._function, **branches),
            _to_device([each.copy() for each in arrays], self._device),
        )
        guards = Guards()
        with guards.learning(self._function):
            result = function(inputs)
        on_gpu = self._device.type == "cuda"
        self._captures[key] = (
            guards,
            _OnCuda(function, inputs, self._generators) if on_gpu else _OnCpu(function, inputs),
        )
        return result


class _OnCpu:
    _result: Tensor

    def __init__(self, function: Function, inputs: list[Tensor]) -> None:
        self._function, self._inputs, self._graph = function, inputs, CpuGraph()
        self._buffers = [tensor.numpy() for tensor in inputs]
        self._calls = 0

    def __call__(self, arrays: Arrays) -> Tensor:
        for buffer, array in zip(self._buffers, arrays, strict=True):
            np.copyto(buffer, array)
        self._calls += 1
        if self._calls not in _RECORDED_CALLS:
            self._graph.replay()
            return self._result
        earlier, self._graph = self._graph.kernels, CpuGraph()
        with self._graph:
            self._result = self._function(self._inputs)
        for old, new in zip_longest(earlier, self._graph.kernels) if earlier else ():
            if old != new:
                raise StaleCaptureError(f"it ran {old}, and now runs {new}")
        return self._result


class _OnCuda:
    def __init__(self, function: Function, inputs: list[Tensor], generators: Sequence[torch.Generator]) -> None:
        self._function, self._inputs = function, inputs
        self._graph, self._stream = torch.cuda.CUDAGraph(), torch.cuda.Stream(inputs[0].device)  # type: ignore[no-untyped-call, unused-ignore]
        for generator in generators:
            self._graph.register_generator_state(generator)
        self._calls = 0

    def __call__(self, arrays: Arrays) -> Tensor:
        for tensor, array in zip(self._inputs, arrays, strict=True):
            # PyTorch reuses a pinned block only once its copy is done, so the host never waits.
            tensor.copy_(torch.from_numpy(array).pin_memory(), non_blocking=True)
        self._calls += 1
        if self._calls <= _CUDA_WARMUPS:
            # These are real calls, so there is no state to put back afterwards.
            caller = torch.cuda.current_stream(self._stream.device)
            self._stream.wait_stream(caller)
            with torch.cuda.stream(self._stream):
                self._result = self._function(self._inputs)
            caller.wait_stream(self._stream)
            return self._result
        if self._calls == _CUDA_WARMUPS + 1:
            gc.collect()  # freeing an earlier run's graph would spoil this capture
            with torch.cuda.graph(self._graph, stream=self._stream):
                self._result = self._function(self._inputs)
        self._graph.replay()
        return self._result
