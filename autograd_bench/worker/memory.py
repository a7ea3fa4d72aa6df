"""The most tensor memory that a call holds at once, beyond its inputs."""

from __future__ import annotations

from itertools import accumulate
from typing import Callable

import torch


def peak_bytes(call: Callable[[], object], device: torch.device) -> int:
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        held_before = torch.cuda.memory_allocated(device)
        call()
        return torch.cuda.max_memory_allocated(device) - held_before

    # Only the profiler sees CPU tensors: tracemalloc misses them, and RSS includes torch itself.
    with torch.autograd.profiler.profile(profile_memory=True, use_kineto=True) as profile:
        call()
    assert profile.kineto_results is not None
    # The events come in the order of time. A release has a negative size.
    events = profile.kineto_results.events()
    changes = (event.nbytes() for event in events if event.name() == "[memory]")
    return max(accumulate(changes, initial=0))
