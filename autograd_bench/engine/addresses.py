"""Gives the parents of one round the same random addresses.

Where the kernel happens to put a process's libraries, heap and stack moves a short call's time by
a few percent. Drawn for each side, that luck is most of a round's error. Drawn once for the round,
it cancels as far as the builds are alike. It is still drawn anew for every round, because any one
layout could favour one of two builds for good.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import random
import sys
from collections.abc import Iterator, Sequence

import psutil

from autograd_bench.protocol import ADDRESS_SEED

_ADDR_NO_RANDOMIZE, _ONLY_ASK = 0x0040000, 0xFFFFFFFF
_SPAN_OF_THE_STACK, _ALIGNMENT = 2**14, 16


@contextlib.contextmanager
def drawn_from(
    seed: int | None, command: Sequence[str], environment: dict[str, str]
) -> Iterator[dict[str, str]]:
    """Yield the environment for starting a process whose addresses are drawn from a seed.

    Where a sandbox keeps the kernel's random addresses, the process still moves its heap and its
    later libraries.
    """
    if seed is None or sys.platform != "linux" or _is_address_space_limited():
        yield environment
        return
    personality = ctypes.CDLL(None).personality
    personality.argtypes = [ctypes.c_ulong]
    usual = personality(_ONLY_ASK)
    personality(usual | _ADDR_NO_RANDOMIZE)
    try:
        yield environment | {ADDRESS_SEED: f"{seed} {_padding(seed, command, environment)}"}
    finally:
        personality(usual)


def _is_address_space_limited() -> bool:
    """Tell whether the address space is limited.

    A process reaches its place by reserving up to 2 GiB, which `ulimit -v` would count.
    """
    return bool(psutil.Process().rlimit(psutil.RLIMIT_AS)[0] != psutil.RLIM_INFINITY)


def _padding(seed: int, command: Sequence[str], environment: dict[str, str]) -> str:
    """Return the padding that gives the stacks of two processes the same address.

    The stack begins below the program's name, the arguments and the environment.
    """
    texts = [*command, *(f"{name}={value}" for name, value in environment.items())]
    pointers = len(texts) // 2 * _ALIGNMENT  # the kernel aligns them in pairs
    taken = len(os.fsencode("\0".join([command[0], *texts]))) + pointers
    return "-" * ((random.Random(seed).randrange(_SPAN_OF_THE_STACK) - taken) % _SPAN_OF_THE_STACK)
