"""Whether a comparison may pass in CI."""

from __future__ import annotations

from collections.abc import Collection

from autograd_bench.results.records import Table
from autograd_bench.stats.verdicts import Comparison, Verdict


def objections(comparison: Comparison, fail_on: Collection[Verdict]) -> list[str]:
    """A line for each row that trips the gate. A gate that could not have tripped fails too."""
    tripped = [row for row in comparison.rows if row.verdict in fail_on]
    if tripped or not fail_on:
        return [
            f"{row.row}: {row.verdict}"
            + (f" (speedup {row.speedup:.3g}x)" if row.speedup else f" ({row.note})")
            for row in tripped
        ]
    if all(row.verdict == "unpaired" for row in comparison.rows):
        return ["there was no row to compare"]
    if isinstance(comparison.before, Table) or isinstance(comparison.after, Table):
        return ["a classic table gives no verdicts; keep the .json that a run writes beside it"]
    if {"slower", "faster"} & set(fail_on) and not any(row.bounds for row in comparison.rows):
        return ["no row had rounds enough for an interval; raise --rounds or --budget"]
    return []
