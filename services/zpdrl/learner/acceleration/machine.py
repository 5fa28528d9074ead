"""The device, precision and threads of a run."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch

from zpdrl.errors import FailedPreconditionError, InvalidArgumentError
from zpdrl.learner.acceleration.cores import threads_for
from zpdrl.learner.settings import Settings

_LARGEST_CAPTURED_BATCH = 256


def device_for(settings: Settings) -> torch.device:
    if settings.device == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    kind, _, index = settings.device.partition(":")
    if kind not in ("cpu", "cuda") or not (index or "0").isdecimal():
        raise InvalidArgumentError(f"device must be auto, cpu, cuda or cuda:N, not {settings.device!r}.")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise FailedPreconditionError(f"PyTorch finds no GPU {settings.device}. Use --device cpu, or auto.")
    return torch.device(settings.device)


def dtype_for(settings: Settings, device: torch.device) -> torch.dtype:
    """`auto` is bf16 for our convolutional networks on hardware that has it. A small dense network gains nothing."""
    if settings.precision != "auto":
        return torch.bfloat16 if settings.precision == "bf16" else torch.float32
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native and settings.identity.family != "vector" and not settings.network else torch.float32


def captures(settings: Settings, device: torch.device) -> bool:
    """`auto` leaves out CUDA graphs, which have not run on a GPU, batches whose memory is better not held, and a
    user's network, which need not have been written for it."""
    if settings.capture != "auto":
        return settings.capture == "on"
    return device.type == "cpu" and settings.batch_size <= _LARGEST_CAPTURED_BATCH and not settings.network


@contextmanager
def tuned_for(settings: Settings) -> Iterator[None]:
    """Sets up the process for many small updates, and seeds PyTorch. The caller's own random numbers go on after."""
    device, threads = device_for(settings), torch.get_num_threads()
    torch.set_num_threads(threads_for(settings))
    torch.set_flush_denormal(True)  # the moments of dead units decay into denormal numbers, which are slow
    try:
        with torch.cuda.device(device) if device.type == "cuda" else nullcontext(), seeded(settings.seed):
            yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(threads)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """The block has random numbers of its own, from PyTorch's generator on the CPU."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield
