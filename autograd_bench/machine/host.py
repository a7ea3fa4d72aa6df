"""What this machine is, and how much of it a run may use."""

from __future__ import annotations

import contextlib
import os
import platform
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import psutil

from autograd_bench.digests import short_hash
from autograd_bench.errors import InputError
from autograd_bench.grouping import grouped
from autograd_bench.machine.cgroup import Cgroup, text_or_nothing
from autograd_bench.plan.validation import cpu_list
from autograd_bench.results.records import Machine

# The rest is room for the controller, and for what a worker takes between two looks at it.
_SHARE_OF_FREE_MEMORY = 0.85


def allowed_cpus() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


_AT_THE_START = allowed_cpus()


@contextlib.contextmanager
def unpinned() -> Iterator[None]:
    """Allow every CPU that we were given, for starting work that is not timed, such as a build."""
    with contextlib.ExitStack() as stack:
        if sys.platform == "linux":
            stack.callback(os.sched_setaffinity, 0, allowed_cpus())
            os.sched_setaffinity(0, _AT_THE_START)
        yield


def pin_to(cpus: list[int]) -> None:
    """Keep this process, and so the workers that it starts, on these CPUs."""
    if not hasattr(os, "sched_setaffinity"):
        raise InputError("--cpus needs Linux")
    allowed = allowed_cpus()
    if missing := sorted(set(cpus) - set(allowed)):
        choices = ",".join(map(str, allowed))
        raise InputError(f"--cpus: CPU {missing[0]} is not one of ours, which are {choices}")
    os.sched_setaffinity(0, cpus)


def usable_cores() -> int:
    cpus = len(allowed_cpus())
    cores = _performance_cores() or psutil.cpu_count(logical=False) or cpus
    return max(1, int(min(cpus, cores, Cgroup().cores() or cpus)))


def _performance_cores() -> int | None:
    """Count the performance cores.

    On Apple Silicon, a thread on an efficiency core would hold up all the others.
    """
    if platform.system() != "Darwin":
        return None
    command = ["/usr/sbin/sysctl", "-n", "hw.perflevel0.physicalcpu"]
    return parse_thread_count(subprocess.run(command, capture_output=True, text=True).stdout)


def online_cpus() -> list[int]:
    """List the online CPUs in the order of the system's statistics, which skip offline ones."""
    listed = text_or_nothing(Path("/sys/devices/system/cpu/online")).strip()
    return cpu_list(listed) if listed else list(range(os.cpu_count() or 1))


def parse_thread_count(variable: str | None) -> int | None:
    # OpenMP takes a list, with a count for each level of nesting.
    asked = (variable or "").partition(",")[0].strip()
    return int(asked) or None if asked.isdecimal() and len(asked) < 5 else None


def default_memory_limit() -> int:
    free = [psutil.virtual_memory().available, Cgroup().free_bytes()]
    return int(_SHARE_OF_FREE_MEMORY * min(count for count in free if count is not None))


def describe() -> Machine:
    named = re.search(r"^model name\s*: (.+)", text_or_nothing(Path("/proc/cpuinfo")), re.MULTILINE)
    identity = text_or_nothing(Path("/etc/machine-id")) + platform.node()
    governor = Path(f"/sys/devices/system/cpu/cpu{allowed_cpus()[0]}/cpufreq/scaling_governor")
    return Machine(
        processor=named.group(1) if named else platform.processor() or platform.machine(),
        cores=usable_cores(),
        cpus=len(allowed_cpus()),
        memory_bytes=psutil.virtual_memory().total,
        system=f"{platform.system()} {platform.machine()}",
        # Short enough that countless names share each value.
        id=short_hash(identity.encode(), 4),
        governor=text_or_nothing(governor).strip() or None,
    )


def physical_cores() -> list[list[int]]:
    """Return the allowed CPUs, grouped by physical core."""
    siblings = "/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
    cores = grouped(allowed_cpus(), lambda cpu: text_or_nothing(Path(siblings.format(cpu))) or cpu)
    return list(cores.values())
