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
# Every size of which glibc caches freed blocks. Large blocks go first, to save calls.
_LARGE_BLOCK, _CACHED_SIZES, _ALIGNMENT = 2**14, range(1032, 23, -16), 16
# Below the 128 KiB from which glibc maps a block apart from the heap.
_SPAN_OF_THE_TOP = 2**16
_MOST_BYTES_OF_HOLES = 2**25


def take_seed() -> int | None:
    """Return the seed of this process's addresses, or None where the kernel draws them."""
    text = os.environ.pop(ADDRESS_SEED, None)
    return None if text is None else int(text.partition(" ")[0])


def shift(seed: int) -> None:
    """Move the heap and the mappings to places that are drawn from the seed.

    The places are absolute, since the sides have allocated unlike amounts by now.
    """
    draw, libc = random.Random(seed), _libc()

    def reserve(size: int) -> int:
        return int(libc.mmap(None, size, 0, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0))

    # The heap grows upwards, and mappings grow downwards.
    heap, mappings = (draw.randrange(0, span, mmap.PAGESIZE) for span in (_HEAP_SPAN, _SPAN))
    libc.sbrk((heap - libc.sbrk(0)) % _HEAP_SPAN)
    reserve((reserve(_PROBE_BYTES) - mappings) % _SPAN)


def fill_the_heaps_holes(seed: int) -> None:
    """Fill the heap's holes, so that later blocks come from its top, at a drawn offset.

    Importing torch leaves over a thousand holes, where a call's small blocks would go. They depend
    on such things as the length of torch's path, so they would favour one side in every round.
    """
    libc = _libc()
    end = libc.sbrk(0)
    for size in (_LARGE_BLOCK, *_CACHED_SIZES):
        for _ in range(_MOST_BYTES_OF_HOLES // size):
            if not 0 < libc.malloc(size) < end:
                break
    offset = random.Random(seed).randrange(0, _SPAN_OF_THE_TOP, _ALIGNMENT)
    libc.malloc(_LARGE_BLOCK + (offset - libc.malloc(_LARGE_BLOCK)) % _SPAN_OF_THE_TOP)


def _libc() -> ctypes.CDLL:
    libc = ctypes.CDLL("libc.so.6")  # by its name, or a preloaded allocator would answer
    libc.sbrk.restype = libc.mmap.restype = libc.malloc.restype = ctypes.c_size_t
    libc.sbrk.argtypes, libc.malloc.argtypes = [ctypes.c_ssize_t], [ctypes.c_size_t]
    libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
    return libc
