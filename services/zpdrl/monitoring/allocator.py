"""The C library's allocator, for processes that free and take large buffers many times a second."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # from malloc.h


def keep_freed_memory(most_bytes: int, largest_buffer: int) -> None:
    """By default glibc hands such a buffer back to the kernel, and the next one is faulted in page by page."""
    _set(_M_TRIM_THRESHOLD, most_bytes)
    _set(_M_MMAP_THRESHOLD, largest_buffer)


def limit_arenas(most: int) -> None:
    _set(_M_ARENA_MAX, most)


def _set(parameter: int, value: int) -> None:
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(parameter, value)
