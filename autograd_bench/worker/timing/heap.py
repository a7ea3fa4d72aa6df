"""Grows glibc's heap ahead of need, under the retaining policy.

Fragmentation makes the heap grow for several calls after the first, and the page faults slow those
by up to a third. Touching that memory at once costs much less than further calls to warm up.
"""

from __future__ import annotations

import contextlib
import ctypes
from typing import Iterator

_SHARE_OF_HEADROOM = 0.25
_BLOCK_BYTES = 2**20
# The memory limit is for the model, and not for this.
_MOST_BYTES = 2**28


@contextlib.contextmanager
def with_headroom() -> Iterator[None]:
    """Afterwards, grow the heap by a share of what it grew within."""
    libc = ctypes.CDLL(None)
    libc.sbrk.restype = libc.malloc.restype = ctypes.c_size_t
    libc.sbrk.argtypes = libc.malloc.argtypes = libc.free.argtypes = [ctypes.c_size_t]
    start = libc.sbrk(0)
    yield
    end, blocks = libc.sbrk(0), []
    goal = end + min(_SHARE_OF_HEADROOM * (end - start), _MOST_BYTES) - _BLOCK_BYTES
    # The first blocks fill the heap's holes, so all are held until its end has moved.
    while libc.sbrk(0) < goal and (block := libc.malloc(_BLOCK_BYTES)):
        blocks.append(block)
        if block > libc.sbrk(0):  # another allocator has taken glibc's place
            break
        if block + _BLOCK_BYTES > end:
            ctypes.memset(block, 0, _BLOCK_BYTES)
    for block in blocks:
        libc.free(block)
