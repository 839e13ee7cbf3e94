"""Giving freed memory back to the system."""

import ctypes
import gc
import platform


def release() -> None:
    """For after large networks are dropped. glibc keeps what one thread freed from the others."""
    gc.collect()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
