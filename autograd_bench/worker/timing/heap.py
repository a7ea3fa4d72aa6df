"""Grows glibc's heap ahead of need, under the retaining policy.

Fragmentation makes the heap grow for several calls after the first, and the page faults slow those
by up to a third. Touching that memory at once costs much less than further calls to warm up.
"""

from __future__ import annotations

import contextlib
import ctypes
import sys
from typing import Iterator

_SHARE_OF_HEADROOM = 0.25
_BLOCK_BYTES = 2**20
_M_PERTURB, _PR_SET_THP_DISABLE, _PR_GET_THP_DISABLE = -6, 41, 42
# The memory limit is for the model, and not for this.
_MOST_BYTES = 2**28

# By its name, or a preloaded allocator would answer, whose blocks never move the heap's end.
_LIBC = ctypes.CDLL("libc.so.6") if sys.platform == "linux" else None
if _LIBC:
    _LIBC.sbrk.restype = _LIBC.malloc.restype = ctypes.c_size_t
    _LIBC.sbrk.argtypes = _LIBC.malloc.argtypes = _LIBC.free.argtypes = [ctypes.c_size_t]


class Heap:
    """What the heap has grown by since this was made. Loading a model already runs it once."""

    def __init__(self) -> None:
        self._start = self._end_with_headroom = _end_of_heap()

    def add_headroom(self) -> None:
        """Grow the heap by a share of its size, unless the last headroom has sufficed."""
        if (end := _end_of_heap()) > self._end_with_headroom:
            _grow_and_touch(min(int(_SHARE_OF_HEADROOM * (end - self._start)), _MOST_BYTES))
            self._end_with_headroom = _end_of_heap()


@contextlib.contextmanager
def zeroing(is_wanted: bool = True) -> Iterator[None]:
    """Have glibc fill new memory with zeros, so that what `torch.empty` gives is the same twice."""
    with contextlib.ExitStack() as stack:
        if _LIBC and is_wanted:
            _LIBC.mallopt(_M_PERTURB, 0xFF)  # a new block gets the complement of this byte
            stack.callback(_LIBC.mallopt, _M_PERTURB, 0)
        yield


@contextlib.contextmanager
def without_huge_pages() -> Iterator[None]:
    """Do without huge pages for a while. They make importing torch a fifth slower."""
    with contextlib.ExitStack() as stack:
        if _LIBC and not _LIBC.prctl(_PR_GET_THP_DISABLE, 0, 0, 0, 0):
            _LIBC.prctl(_PR_SET_THP_DISABLE, 1, 0, 0, 0)
            stack.callback(_LIBC.prctl, _PR_SET_THP_DISABLE, 0, 0, 0, 0)
        yield


def _end_of_heap() -> int:
    return int(_LIBC.sbrk(0)) if _LIBC else 0


def _grow_and_touch(more_bytes: int) -> None:
    assert _LIBC
    end, blocks = _end_of_heap(), []
    goal = end + more_bytes - _BLOCK_BYTES
    # The first blocks fill the heap's holes, so all are held until its end has moved.
    while _end_of_heap() < goal and (block := _LIBC.malloc(_BLOCK_BYTES)):
        blocks.append(block)
        if block > _end_of_heap():  # the heap cannot grow, so glibc maps its blocks elsewhere
            break
        if block + _BLOCK_BYTES > end:
            ctypes.memset(block, 0, _BLOCK_BYTES)
    for block in blocks:
        _LIBC.free(block)
