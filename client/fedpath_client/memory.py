"""How the C library holds this process's memory.

Left alone, glibc hands each large tensor back to the kernel, and the next one is paid for again
page by page. That takes up to 40% of a network's time on a CPU.
"""

import ctypes
import sys

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8


def keep_freed_memory() -> None:
    """Call it before any thread starts."""
    if sys.platform == "linux":
        for option, value in ((_M_TRIM_THRESHOLD, 2**31 - 1), (_M_MMAP_MAX, 0), (_M_ARENA_MAX, 1)):
            ctypes.CDLL(None).mallopt(option, value)


def return_freed_memory() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).malloc_trim(0)
