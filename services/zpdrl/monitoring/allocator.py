"""The C library's allocator, for processes that free and take large buffers many times a second."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from malloc.h


def keep_freed_memory(most_bytes: int, largest_buffer: int) -> None:
    """By default glibc hands such a buffer back to the kernel, and the next one is faulted in page by page."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_TRIM_THRESHOLD, most_bytes)
        libc.mallopt(_M_MMAP_THRESHOLD, largest_buffer)
