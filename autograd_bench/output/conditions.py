"""Warnings about what spoils a run, or makes two runs unlike. Each has a figure and a remedy."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise

from autograd_bench.plan.case import Row
from autograd_bench.results import likeness
from autograd_bench.results.records import PairedRun, Run
from autograd_bench.stats import values
from autograd_bench.units import counted

# An idle machine's daemons stay well below this many cores.
_NOTABLE_LOAD = 0.25
_NOTABLE_THROTTLED_SHARE = 0.02
# Ticks of 10 ms cannot measure the load over less.
_SHORTEST_READING_SECONDS = 1.0


def setup_warnings(run: Run) -> Iterator[str]:
    """What is known before the first case."""
    if run.build.is_debug:
        yield (
            f"torch is a debug build ({run.build.build_type}), whose times say little about a "
            "release; rebuild with DEBUG=0"
        )
    if run.settings.metric != "time":
        return
    if run.settings.threads > (cores := min(machine.cores for machine in run.machines)):
        yield (
            f"{run.settings.threads} threads share {counted(cores, 'core')} and will wait for each "
            f"other; use --num-threads {cores}"
        )
    for governor in sorted({m.governor for m in run.machines if m.governor} - {"performance"}):
        yield (
            f"the CPU frequency governor is {governor}, so the clock speed follows the load; to "
            "steady it, run: cpupower frequency-set -g performance"
        )


def other_load(run: Run) -> float:
    """The cores that other processes kept busy, on average."""
    seconds = sum(reading.seconds for reading in run.readings)
    if seconds < _SHORTEST_READING_SECONDS:
        return 0.0
    return sum(reading.other_load * reading.seconds for reading in run.readings) / seconds


def load_warnings(run: Run) -> Iterator[str]:
    """What was measured along the way."""
    if (load := other_load(run)) > _NOTABLE_LOAD:
        pinning = "pick idler CPUs" if run.settings.cpus else "keep to idle CPUs with --cpus"
        yield f"other processes kept {load:.1f} cores busy; stop them, or {pinning}"
    seconds = max(sum(reading.seconds for reading in run.readings), _SHORTEST_READING_SECONDS)
    throttled = sum(reading.throttled_seconds for reading in run.readings) / seconds
    if throttled > _NOTABLE_THROTTLED_SHARE:
        yield (
            f"a CPU quota or the hypervisor throttled the run for {throttled:.0%} of the time; "
            "use fewer threads, or a machine with cores of its own"
        )


def paired_warnings(run: PairedRun) -> Iterator[str]:
    """Of several builds, a warning that is not of them all names its own."""
    of_sides = [list(_of_a_pair(run, side)) for side in run.sides[1:]]
    for warning in dict.fromkeys(warning for of_side in of_sides for warning in of_side):
        labels = [
            label for label, own in zip(run.labels[1:], of_sides, strict=True) if warning in own
        ]
        yield warning if len(labels) == len(of_sides) else f"for {', '.join(labels)}: {warning}"


def _of_a_pair(run: PairedRun, after: Run) -> Iterator[str]:
    old, new = run.before.build, after.build
    is_alike = (old.digest, old.project_digest) == (new.digest, new.project_digest)
    if is_alike and not any(result.case.baseline for result in after.results):
        copies = "the same files" if old.folder == new.folder else "identical copies"
        all_alike = (old.python, old.environment) == (new.python, new.environment)
        outcome = "this is one build against itself" if all_alike else "only their settings differ"
        if new.project:
            yield f"the project's Python files are the same on both sides: {outcome}"
        else:
            yield f"both sides loaded {copies} of torch: {outcome}"
    if after.changes and after.changes.warning:
        yield after.changes.warning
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
    yield from warnings_of_both(run.before, after)


def warnings_of_both(before: Run, after: Run) -> Iterator[str]:
    of_before, of_after = (
        [*setup_warnings(run), *load_warnings(run), *_unfinished(run)] for run in (before, after)
    )
    for warning in dict.fromkeys(of_before + of_after):
        shared = warning in of_before and warning in of_after
        side = "" if shared else "before: " if warning in of_before else "after: "
        yield side + warning

    yield from differences(before, after)
    yield from _values_not_compared(before, after)


def warnings_of_many(runs: Sequence[Run]) -> list[str]:
    """Not of load, which comes and goes, and which a history allows for."""
    counts = Counter(text for run in runs for text in [*setup_warnings(run), *_unfinished(run)])
    found = [f"in {count} of {len(runs)} runs, {text}" for text, count in counts.items()]
    if copies := sum(old == new for old, new in pairwise(runs)):
        found.append(f"the same run was given again {counted(copies, 'time')}")
    return found


def differences(before: Run, after: Run) -> Iterator[str]:
    for found in likeness.differences(before, after, likeness.Effect.WARNING):
        text = f"different {found.name}: {found.first} before, {found.second} after"
        if found.remedy:
            text += (
                f"; for verdicts, make the after run again with {found.remedy.format(found.first)}"
            )
        yield text


def _values_not_compared(before: Run, after: Run) -> Iterator[str]:
    earlier = {result.case.canonical: result for result in before.results if result.fingerprint}
    doubts = {
        result.case.model: doubt
        for result in after.results
        if (old := earlier.get(result.case.canonical)) and (doubt := values.doubt(old, result))
    }
    for doubt in dict.fromkeys(doubts.values()):
        models = ", ".join(model for model in doubts if doubts[model] == doubt)
        yield f"the values of {models} were not compared: {doubt}"


def unlike_pasts(before: Run, after: Run) -> Iterator[str]:
    """A model's cases share a worker, so each meets the allocator that the earlier ones left."""
    old, new = _companions(before), _companions(after)
    if models := sorted({row.model for row in old if old[row] != new.get(row, old[row])}):
        yield (
            f"the runs timed different tasks of {', '.join(models)} together, which can move their "
            "times; give both the same filters and shards, or use autograd-bench ab"
        )


def _companions(run: Run) -> dict[Row, set[Row]]:
    of_workers: dict[tuple[str, int | None], set[Row]] = {}
    for result in run.results:
        if result.is_timed:
            of_workers.setdefault((result.case.row.subject, result.shard), set()).add(
                result.case.row
            )
    return {row: rows for rows in of_workers.values() for row in rows}


def _unfinished(run: Run) -> Iterator[str]:
    if not run.finished and any(result.status for result in run.results):
        yield "the run was interrupted before it had all of its samples"
