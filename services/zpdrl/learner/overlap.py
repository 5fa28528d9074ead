"""A CUDA stream for the updates, so that they run while the learner acts and steps its environments."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


class UpdateStream:
    """It and the caller's stream wait for each other on the device. Without a GPU, everything runs in line."""

    def __init__(self, device: torch.device | None) -> None:
        self._stream = torch.cuda.Stream(device) if device and device.type == "cuda" else None  # type: ignore[no-untyped-call, unused-ignore]

    @contextmanager
    def running(self) -> Iterator[None]:
        """The block's kernels come after all that the caller has launched so far."""
        if self._stream is None:
            yield
            return
        self._stream.wait_stream(torch.cuda.current_stream(self._stream.device))
        with torch.cuda.stream(self._stream):
            yield

    def wait(self) -> None:
        """The caller's next kernels come after the updates."""
        if self._stream is not None:
            torch.cuda.current_stream(self._stream.device).wait_stream(self._stream)
