"""A CUDA stream for the updates, so that they run while the learner acts and steps its environments."""

import torch


class UpdateStream:
    """The kernels of its `with` block come after all that the caller has launched. Without a GPU they run in line."""

    def __init__(self, device: torch.device | None) -> None:
        self._stream = torch.cuda.Stream(device) if device and device.type == "cuda" else None  # type: ignore[no-untyped-call, unused-ignore]

    def __enter__(self) -> None:
        if self._stream is not None:
            self._callers = torch.cuda.current_stream(self._stream.device)
            self._stream.wait_stream(self._callers)
            torch.cuda.set_stream(self._stream)

    def __exit__(self, *_: object) -> None:
        if self._stream is not None:
            torch.cuda.set_stream(self._callers)

    def wait(self) -> None:
        """The caller's next kernels come after the updates."""
        if self._stream is not None:
            torch.cuda.current_stream(self._stream.device).wait_stream(self._stream)
