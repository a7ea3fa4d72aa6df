"""What nvidia-smi says of a GPU: its driver, its clock, and who else is using it."""

from __future__ import annotations

import contextlib
import shutil
import subprocess

from autograd_bench.results.records import GpuState

_SECONDS_TO_ANSWER = 10
# NVML's reasons for a lowered clock: the power cap, and the slowdowns for heat or power.
_THROTTLED = 0x4 | 0x8 | 0x20 | 0x40 | 0x80


def may_be_taken(gpu: int) -> bool:
    """Tell whether a value of `--gpu` may lead to a GPU, before any torch has been asked."""
    return gpu >= 0 or (gpu == -2 and any(map(shutil.which, ("nvidia-smi", "rocm-smi"))))


def _query_nvidia_smi(uuid: str, query: str) -> list[list[str]]:
    command = ["nvidia-smi", f"--id={uuid}", query, "--format=csv,noheader,nounits"]
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        done = subprocess.run(
            command, capture_output=True, text=True, timeout=_SECONDS_TO_ANSWER, check=True
        )
        return [line.split(", ") for line in done.stdout.splitlines()]
    return []


def driver_version(uuid: str) -> str | None:
    return next((line[0] for line in _query_nvidia_smi(uuid, "--query-gpu=driver_version")), None)


def state(uuid: str, own_processes: int) -> GpuState | None:
    """Return None where nvidia-smi is missing, or does not tell.

    In a container it gives other process ids than ours, so the processes are only counted.
    """
    try:
        ((megahertz, reasons),) = _query_nvidia_smi(
            uuid, "--query-gpu=clocks.sm,clocks_throttle_reasons.active"
        )
        is_throttled = bool(int(reasons, 16) & _THROTTLED)
        processes = len(_query_nvidia_smi(uuid, "--query-compute-apps=pid"))
        return GpuState(int(megahertz), is_throttled, max(0, processes - own_processes))
    except ValueError:
        return None
