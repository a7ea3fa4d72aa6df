"""Which policy the workers' memory allocator follows.

Whether glibc hands a call's memory back to the system, and pays page faults for it again in the
next call, is luck that lasts for the whole process. It moves a large model's time by 10% or more.
The retaining policy never hands memory back.
"""

from __future__ import annotations

import platform
import re
from collections.abc import Iterable, Mapping, Sequence

from autograd_bench.errors import InputError
from autograd_bench.plan.case import Allocator

_RETAINING = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**40)}
# On aarch64, torch has mimalloc built in, for its tensors alone.
_RETAINING["MIMALLOC_PURGE_DELAY"] = "-1"
_TUNABLES, _HUGE_PAGES = "GLIBC_TUNABLES", "glibc.malloc.hugetlb=1"
# glibc's and jemalloc's variables, glibc's tunables, and another allocator in its place.
_OWN_SETTING = re.compile(r"(MI)?MALLOC_\w+=|GLIBC_TUNABLES=.*malloc|LD_PRELOAD=.*alloc")


def own_settings(environment: Mapping[str, str]) -> dict[str, str]:
    """Return the variables by which the user has chosen or tuned an allocator."""
    return {
        name: value
        for name, value in sorted(environment.items())
        if _OWN_SETTING.match(f"{name}={value}")
    }


def choose(asked: Allocator | None, environments: Iterable[Mapping[str, str]]) -> Allocator:
    """Return the policy for all sides. One side's own setting leaves them all alone."""
    has_glibc = platform.libc_ver()[0] == "glibc"
    if asked == "retain" and not has_glibc:
        raise InputError("--allocator retain needs Linux with glibc")
    has_own = any(map(own_settings, environments))
    return asked or ("retain" if has_glibc and not has_own else "system")


def variables(policy: Allocator, environments: Sequence[Mapping[str, str]]) -> dict[str, str]:
    """Return the policy's variables for every side, but for those that the user has set.

    Huge pages take the luck out of which cache lines a tensor gets. But the kernel has them only at
    times, and they are worth a tenth, so they are for sides that meet the same kernel in turns.
    """
    if policy == "system":
        return {}
    ours = {
        k: v for k, v in _RETAINING.items() if not all(k in own for own in environments or [{}])
    }
    if len(environments) > 1 and not any(_TUNABLES in own for own in environments):
        ours[_TUNABLES] = _HUGE_PAGES
    return ours
