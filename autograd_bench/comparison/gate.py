"""Whether a comparison may pass in CI."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from autograd_bench.results.likeness import Effect, differences
from autograd_bench.results.records import Side, Table
from autograd_bench.stats.verdicts import ComparedRow, Comparison, Verdict
from autograd_bench.units import counted


def needs_intervals(fail_on: Collection[Verdict]) -> bool:
    """Tell whether a gate is on a verdict that only timed rounds can give."""
    return bool({"slower", "faster"} & set(fail_on))


def objections(comparison: Comparison, fail_on: Collection[Verdict]) -> list[str]:
    """Return a line for each row that trips the gate.

    A gate that could not have tripped fails too.
    """
    tripped = [row for row in comparison.rows if {row.verdict, row.suspected} & set(fail_on)]
    if tripped or not fail_on:
        return [f"{comparison.name_of(row)}: {_describe_verdict(row)}" for row in tripped]
    verdicts = set(comparison.counts)
    if "fixed" in verdicts and verdicts <= {"fixed", "unpaired"}:
        return []  # a new feature with its benchmark has nothing to be slower than
    if all(row.verdict == "unpaired" for row in comparison.rows):
        return ["there was no row to compare"]
    if isinstance(comparison.before, Table) or isinstance(comparison.after, Table):
        return ["a classic table gives no verdicts; keep the .json that a run writes beside it"]
    if needs_intervals(fail_on) and not any(row.bounds for row in comparison.rows):
        if unlike := list(differences(comparison.before, comparison.after, Effect.NO_VERDICT)):
            return [f"no row could be judged, as the runs differ in their {unlike[0].name}"]
        if not any(row.speedup for row in comparison.rows):
            first = comparison.rows[0]
            return [f"no row could be timed; {first.row}: {first.verdict} ({first.note})"]
        return ["no row had rounds enough for an interval; time them again, for longer"]
    return []


def _describe_verdict(row: ComparedRow) -> str:
    if row.suspected:
        return f"{row.verdict}, and may well be {row.suspected} ({row.note})"
    return row.verdict + (f" (speedup {row.speedup:.3g}x)" if row.speedup else f" ({row.note})")


def reservations(comparison: Comparison) -> Iterator[str]:
    """Say what a gate that passed could not check."""
    counts = comparison.counts
    if bad := [f"{counts[v]} {v}" for v in ("broken", "differs", "slower") if counts[v]]:
        yield f"--fail-on lets {' and '.join(bad)} through"
    if undecided := [f"{counts[v]} {v}" for v in ("unsure", "unpaired") if counts[v]]:
        yield f"it could not judge {' and '.join(undecided)} of {counted(counts.total(), 'row')}"
    if isinstance(comparison.after, Side) and comparison.after.shard:
        yield f"this is shard {comparison.after.shard} alone"
