"""Calls a function of tensors with NumPy arrays: plainly, or by replaying a capture of its kernels."""

import gc
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from zpdrl.learner.tape import Tape

Arrays = Sequence[NDArray[Any]]
Function = Callable[[list[Tensor]], Tensor]

# cuDNN and cuBLAS choose kernels and take workspaces in their first calls, which a graph must not hold.
_CUDA_WARMUPS = 3


def called_with_arrays(
    function: Function, device: torch.device, generators: Sequence[torch.Generator], capture: bool
) -> Callable[[Arrays], Tensor]:
    """`function` must change its state in place, and not branch on values. A call may overwrite the last result."""
    return _Captured(function, device, generators) if capture else lambda arrays: function(_to_device(arrays, device))


def _to_device(arrays: Arrays, device: torch.device) -> list[Tensor]:
    """Still in their own dtypes: pixels travel as bytes."""
    return [torch.from_numpy(array).to(device) for array in arrays]


class _Captured:
    """Keeps one capture for each set of input shapes."""

    def __init__(self, function: Function, device: torch.device, generators: Sequence[torch.Generator]) -> None:
        self._function, self._device, self._generators = function, device, generators
        self._replays: dict[Hashable, _Taped | _Graph] = {}

    def __call__(self, arrays: Arrays) -> Tensor:
        key = tuple([(array.shape, array.dtype) for array in arrays])
        if (replay := self._replays.get(key)) is None:
            inputs = _to_device([array.copy() for array in arrays], self._device)
            on_gpu = self._device.type == "cuda"
            replay = _Graph(self._function, inputs, self._generators) if on_gpu else _Taped(self._function, inputs)
            self._replays[key] = replay
        return replay(arrays)


class _Taped:
    def __init__(self, function: Function, inputs: list[Tensor]) -> None:
        self._function, self._inputs, self._tape = function, inputs, Tape()
        self._buffers = [tensor.numpy() for tensor in inputs]
        self._result: Tensor | None = None

    def __call__(self, arrays: Arrays) -> Tensor:
        for buffer, array in zip(self._buffers, arrays, strict=True):
            np.copyto(buffer, array)
        if self._result is None:
            with self._tape:
                self._result = self._function(self._inputs)
        else:
            self._tape.replay()
        return self._result


class _Graph:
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
