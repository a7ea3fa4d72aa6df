"""Which of a worker's clocks to believe, and the round that its slices then make."""

from __future__ import annotations

from collections.abc import Sequence

from autograd_bench.protocol import Timed, Usage
from autograd_bench.results.records import SHORTEST_SECONDS, Round

_NEGLIGIBLE_SHARE = 0.002
# After one sleep, all that a hypervisor took counts as blocked, and a long call is sure to sleep.
# Its wait still counts in the round's mean, while whole calls in turns would be far noisier.
_SECONDS_OF_A_LONG_CALL, _NEGLIGIBLE_IN_A_LONG_CALL = 1.0, 0.05
_NOTABLE_SHARE_LOST = 0.1
_LEAST_SHARE_UNDISTURBED = 0.25


def as_round(
    index: int, slices: Sequence[Timed], uses_cpu_time: bool, is_threaded: bool, iterations: int = 1
) -> Round:
    """Make one variant's round from its slices, on the wall clock or in CPU time.

    A rare call may block although the warm-up did not. That wait counts in the round's mean.
    """
    usages = [timed.usage for timed in slices]
    if is_threaded and not uses_cpu_time:
        usages = _undisturbed(usages)
    calls = iterations * sum(usage.calls for usage in usages)
    cpu = sum(usage.cpu_seconds + usage.other_threads_seconds for usage in usages)
    running_or_blocked = sum(usage.cpu_seconds + (usage.blocked_seconds or 0) for usage in usages)
    spent = running_or_blocked if uses_cpu_time else sum(usage.seconds for usage in usages)
    return Round(
        index,
        [[x / iterations for x in (t.cpu if uses_cpu_time else t.wall)] for t in slices],
        clock="cpu" if uses_cpu_time else "wall",
        mean_seconds=spent / calls,
        cpu_seconds=cpu / calls if cpu > SHORTEST_SECONDS * calls else None,
    )


def is_computing_alone(usages: Sequence[Usage]) -> bool:
    """Tell whether the calling thread does all the work, so that its CPU time misses nothing."""
    if any(usage.blocked_seconds is None for usage in usages):
        return False
    missed = sum((usage.blocked_seconds or 0) + usage.other_threads_seconds for usage in usages)
    is_long = all(usage.cpu_seconds > _SECONDS_OF_A_LONG_CALL * usage.calls for usage in usages)
    share = _NEGLIGIBLE_IN_A_LONG_CALL if is_long else _NEGLIGIBLE_SHARE
    return missed <= share * sum(usage.cpu_seconds for usage in usages)


def _undisturbed(usages: list[Usage]) -> list[Usage]:
    """Return the calls that were not kept from a CPU.

    A wait for a CPU cannot be subtracted from a call of several threads, as the others spin.

    Where most stretches had one, the build's own threads may be the cause, and all of them count.
    """
    clean = [each for each in usages if each.queued_seconds < _NOTABLE_SHARE_LOST * each.seconds]
    return clean if len(clean) >= _LEAST_SHARE_UNDISTURBED * len(usages) else usages
