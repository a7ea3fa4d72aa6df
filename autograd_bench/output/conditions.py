"""Warnings about what spoils a run, or makes two runs unlike. Each has a figure and a remedy."""

from __future__ import annotations

import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise

from autograd_bench.grouping import grouped
from autograd_bench.plan.case import Row
from autograd_bench.plan.metrics import TIME
from autograd_bench.results import likeness
from autograd_bench.results.records import Run, Side
from autograd_bench.units import counted, listed

# An idle machine's daemons stay well below this many cores.
_NOTABLE_LOAD = 0.25
_BUSY_SHARE = 0.5
_NOTABLE_THROTTLED_SHARE = 0.02
# Ticks of 10 ms cannot measure the load over less.
_SHORTEST_READING_SECONDS = 1.0


def setup_warnings(side: Side) -> Iterator[str]:
    """Return the warnings that are known before the first case is timed."""
    if side.build.is_debug:
        yield (
            f"torch is a debug build ({side.build.build_type}), whose times say little about a "
            "release; rebuild with DEBUG=0"
        )
    if side.metric.is_exact:
        return
    if side.settings.threads > (cores := min(machine.cores for machine in side.machines)):
        yield (
            f"{side.settings.threads} threads share {counted(cores, 'core')} and will wait for "
            f"each other; use --num-threads {cores}"
        )
    for governor in sorted({m.governor for m in side.machines if m.governor} - {"performance"}):
        yield (
            f"the CPU frequency governor is {governor}, so the clock speed follows the load; to "
            "steady it, run: cpupower frequency-set -g performance"
        )


def other_load(side: Side) -> float:
    """Return how many cores other processes kept busy, on average."""
    seconds = sum(reading.seconds for reading in side.readings)
    if seconds < _SHORTEST_READING_SECONDS:
        return 0.0
    return sum(reading.other_load * reading.seconds for reading in side.readings) / seconds


def notable_load(side: Side) -> float | None:
    """Return how many cores other processes kept busy, or None if that is negligible."""
    return load if (load := other_load(side)) > _NOTABLE_LOAD else None


def load_warnings(side: Side) -> Iterator[str]:
    """Yield the warnings about what was measured along the way."""
    if load := notable_load(side):
        pinning = "pick idler CPUs" if side.settings.cpus else "keep to idle CPUs with --cpus"
        yield f"other processes kept {load:.1f} cores busy; stop them, or {pinning}"
    seconds = max(sum(reading.seconds for reading in side.readings), _SHORTEST_READING_SECONDS)
    throttled = sum(reading.throttled_seconds for reading in side.readings) / seconds
    if throttled > _NOTABLE_THROTTLED_SHARE:
        yield (
            f"a CPU quota or the hypervisor throttled the run for {throttled:.0%} of the time; "
            "use fewer threads, or a machine with cores of its own"
        )
    yield from _gpu_warnings(side)


def _gpu_warnings(side: Side) -> Iterator[str]:
    timed = [r for r in side.results if r.gpu_seconds and side.metric is TIME]
    shares = [(r.gpu_seconds or 0) / statistics.median(r.rounds[-1].seconds) for r in timed]
    if 2 * (bound := sum(share < _BUSY_SHARE for share in shares)) > len(timed):
        has_sizes = any(result.case.size in ("tiny", "small") for result in timed)
        yield (
            f"the GPU was idle for most of a call in {bound} of {counted(len(timed), 'row')}, "
            f"whose wall time is the host's; for the kernels, try --metric gpu-time or "
            f"{'--size classic' if has_sizes else 'larger inputs'}"
        )
    states = [reading.gpu for reading in side.readings if reading.gpu]
    if others := max((state.other_processes for state in states), default=0):
        yield f"{counted(others, 'other program')} used the GPU; choose an idle one with --gpu"
    if throttled := [state.megahertz for state in states if state.is_throttled]:
        yield (
            f"heat or the power cap lowered the GPU's clock at {len(throttled)} of {len(states)} "
            f"looks, to {min(throttled)} MHz; nvidia-smi --lock-gpu-clocks steadies it"
        )


def paired_warnings(run: Run) -> Iterator[str]:
    """Return the warnings about a comparison's builds, naming those that each applies to."""
    labels: dict[str, list[str]] = {}
    for label, side in zip(run.labels[1:], run.sides[1:], strict=True):
        for warning in dict.fromkeys(_pair_warnings(run, side)):
            labels.setdefault(warning, []).append(label)
    for warning, own in labels.items():
        yield warning if len(own) == len(run.sides) - 1 else f"for {', '.join(own)}: {warning}"


def are_identical(sides: Sequence[Side]) -> bool:
    """Tell whether the sides of a paired run have the same files, Python, settings and calls."""
    settings = [(side.build.python, side.build.environment) for side in sides]
    return _run_the_same_code(sides) and settings.count(settings[0]) == len(settings)


def _run_the_same_code(sides: Sequence[Side]) -> bool:
    """Tell whether the sides are known to have the same files, and make the same calls."""
    digests = {(side.build.digest, side.build.project_digest) for side in sides}
    # A package has no digest until the checks have loaded it.
    is_known = all(side.build.project_digest or not side.build.package for side in sides)
    is_alike = len(digests) == 1 and not any(side.changes for side in sides)
    compares_statements = any(result.case.baseline for result in sides[-1].results)
    return is_alike and is_known and not compares_statements


def _pair_warnings(run: Run, after: Side) -> Iterator[str]:
    """Yield the warnings about one candidate and the baseline."""
    old, new = run.before.build, after.build
    if _run_the_same_code([run.before, after]):
        copies = "the same files" if old.folder == new.folder else "identical copies"
        finding, hint = f"both sides loaded {copies} of torch", "; was it rebuilt?"
        if new.project or new.package:
            finding, hint = "the project's files are the same on both sides", ""
        if are_identical([run.before, after]):
            yield f"{finding}: this is one build against itself{hint}"
        else:
            yield f"{finding}: only their settings differ"
    if run.by_process:
        place, remedy = "in memory", "; a larger --max-memory avoids that"
        if run.before.device.kind != "cpu":
            place, remedy = "on the GPU", ""
        yield (
            f"two workers of {', '.join(run.by_process)} did not fit {place}, so the sides took "
            f"turns by whole processes, which is noisier{remedy}"
        )
    if run.unequal_data:
        yield (
            f"the builds draw random numbers differently, and the data of "
            f"{', '.join(run.unequal_data)} could not be made the same"
        )
    yield from warnings_of_both(run.before, after, are_paired=True)


def warnings_of_both(before: Side, after: Side, are_paired: bool = False) -> Iterator[str]:
    """Yield the warnings about two runs, naming the side where only one is concerned."""
    before_warnings, after_warnings = (
        [*setup_warnings(run), *load_warnings(run), *_warn_if_interrupted(run)]
        for run in (before, after)
    )
    for warning in dict.fromkeys(before_warnings + after_warnings):
        shared = warning in before_warnings and warning in after_warnings
        side = "" if shared else "before: " if warning in before_warnings else "after: "
        yield side + warning

    yield from warnings_of_differences(before, after, are_paired)


def warnings_of_many(sides: Sequence[Side]) -> list[str]:
    """Return the warnings about a history's runs, each with the number that it applies to."""
    counts = Counter(
        text for side in sides for text in [*setup_warnings(side), *_warn_if_interrupted(side)]
    )
    warnings = [f"in {count} of {len(sides)} runs, {text}" for text, count in counts.items()]
    if loads := list(filter(None, map(notable_load, sides))):
        warnings.append(
            f"in {len(loads)} of {len(sides)} runs, other processes kept up to {max(loads):.1f} "
            "cores busy, which can hide a step; make the runs on an idle machine"
        )
    if copies := sum(old == new for old, new in pairwise(sides)):
        warnings.append(f"the same run was given again {counted(copies, 'time')}")
    return warnings


def warnings_of_differences(before: Side, after: Side, are_paired: bool = False) -> Iterator[str]:
    for difference in likeness.differences(before, after, likeness.Effect.WARNING):
        text = f"different {difference.name}: {difference.first} before, {difference.second} after"
        if difference.remedy and not are_paired:
            flags = difference.remedy.format(difference.first)
            text += f"; for verdicts, make the after run again with {flags}"
        yield text


def unlike_pasts(before: Side, after: Side) -> Iterator[str]:
    """Warn if two runs timed different cases of one model.

    A model's cases share a worker, so each meets the allocator that the earlier ones left.
    """
    old, new = _rows_sharing_a_worker(before), _rows_sharing_a_worker(after)
    if models := sorted({row.model for row in old if old[row] != new.get(row, old[row])}):
        yield (
            f"the runs timed different tasks of {listed(models)} together, which can move their "
            "times; give both the same filters and shards, or use autograd-bench ab"
        )


def _rows_sharing_a_worker(side: Side) -> dict[Row, set[Row]]:
    timed = (result for result in side.results if result.is_timed)
    by_worker = grouped(timed, lambda result: (result.case.row.subject, result.shard))
    return {r.case.row: {each.case.row for each in own} for own in by_worker.values() for r in own}


def _warn_if_interrupted(side: Side) -> Iterator[str]:
    if not side.finished and any(result.status for result in side.results):
        yield "the run was interrupted before it had all of its samples"
