"""Moves this process's later libraries and heap to the addresses that its round has drawn."""

from __future__ import annotations

import ctypes
import mmap
import os
import random

from autograd_bench.protocol import ADDRESS_SEED

# Linux aligns a large library to 2 MiB, which leaves it a thousand places. None of it is memory.
_SPAN, _HEAP_SPAN = 2**31, 2**25
# Larger than the holes between the libraries that are loaded so far.
_PROBE_BYTES = 2**22 + mmap.PAGESIZE


def move_to_those_of_the_round() -> None:
    """Move the heap and the mappings to places that are drawn from the round's seed, if it has one.

    The places are absolute, since the sides have allocated unlike amounts by now.
    """
    if (text := os.environ.pop(ADDRESS_SEED, None)) is None:
        return
    draw, libc = random.Random(int(text.partition(" ")[0])), ctypes.CDLL(None)
    libc.sbrk.restype = libc.mmap.restype = ctypes.c_size_t
    libc.sbrk.argtypes = [ctypes.c_ssize_t]
    libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]

    def reserve(size: int) -> int:
        return int(libc.mmap(None, size, 0, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0))

    # The heap grows upwards, and mappings grow downwards.
    heap, mappings = (draw.randrange(0, span, mmap.PAGESIZE) for span in (_HEAP_SPAN, _SPAN))
    libc.sbrk((heap - libc.sbrk(0)) % _HEAP_SPAN)
    reserve((reserve(_PROBE_BYTES) - mappings) % _SPAN)
