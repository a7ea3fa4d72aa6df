"""Whether a comparison may pass in CI. It passes only if every row has been cleared."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from autograd_bench.comparison.records import ComparedRow, Comparison
from autograd_bench.results.likeness import Effect, differences
from autograd_bench.results.records import Side
from autograd_bench.stats.verdicts import Decision, Reason, Verdict
from autograd_bench.units import counted

TRIPPED, NOT_CLEARED = 1, 3
"""The exit statuses of a gate that found a bad verdict, and of one that could not rule one out."""
DEFAULT_TOLERANCE = 0.1

# Such a row has nothing to be slower than.
_NOTHING_TO_CLEAR = (Reason.ONE_SIDE, Reason.UNSUPPORTED, Reason.BOTH_FAILED)
# Such a row has a verdict, but no time. A call that never ends is among them.
_NOT_TIMEABLE = (Reason.FAILURE, Reason.VALUES, Reason.OTHER_API)
# Such a row was not compared at all, so it is cleared for no gate.
_NOT_COMPARED = (Reason.NOT_TIMED, Reason.NOT_REACHED, Reason.UNLIKE_CASES, Reason.NO_SAMPLES)
_REMEDIES = {
    **dict.fromkeys(_NOT_TIMEABLE, "mend it, or leave it out with the filters"),
    Reason.NOT_REACHED: "finish the run with --resume",
    Reason.UNLIKE_CASES: "time the same workload on both sides",
    Reason.NO_SAMPLES: "keep the .json that a run writes beside its table",
    Reason.NO_CALLS: "leave out --num-iters 0",
}
_TIME_THEM_IN_TURNS = "time the builds in turns, with two new runs on this machine or with ab"


@dataclass(frozen=True)
class Gate:
    fail_on: list[Verdict] = field(default_factory=list)
    tolerance: float = DEFAULT_TOLERANCE
    """The slowdown, as a fraction, that each row's interval has to rule out."""

    @classmethod
    def of(cls, fail_on: list[Verdict], tolerance: float | None, margin: float) -> Gate:
        """Return the gate that these flags ask for, with `--tolerance` in percent."""
        return cls(
            fail_on, max(DEFAULT_TOLERANCE, margin) if tolerance is None else tolerance / 100
        )

    @property
    def slowdown_to_rule_out(self) -> float | None:
        """The tolerance for the sampling to aim at, which is any for a gate on `faster` alone."""
        if "slower" in self.fail_on:
            return self.tolerance
        return math.inf if self.fail_on else None

    def tripped(self, comparison: Comparison) -> list[ComparedRow]:
        return [row for row in comparison.rows if {row.verdict, row.suspected} & set(self.fail_on)]

    def uncleared(self, comparison: Comparison) -> list[tuple[ComparedRow, str]]:
        """Return each row that could hide what the gate looks for, with the reason."""
        doubts = ((row, self._doubt(row)) for row in comparison.rows if self.fail_on)
        return [(row, doubt) for row, doubt in doubts if doubt]

    def wants_more_time(self, comparison: Comparison) -> bool:
        """Tell whether further rounds could still turn the gate's outcome into a pass."""
        rows = (row for row, _ in self.uncleared(comparison) if row.reason not in _REMEDIES)
        return not self.tripped(comparison) and any(not self._lacks_values(row) for row in rows)

    def _lacks_values(self, row: ComparedRow) -> bool:
        return "differs" in self.fail_on and bool(row.unchecked and row.unchecked.may_hide_a_change)

    def _doubt(self, row: ComparedRow) -> str | None:
        if row.reason in _NOTHING_TO_CLEAR or row.verdict == "fixed":
            return None
        if row.reason in _NOT_TIMEABLE:
            return f"it has no time ({row.note})" if "slower" in self.fail_on else None
        if row.reason in _NOT_COMPARED:
            return row.note or "a classic table gives no verdicts"
        if row.unchecked and self._lacks_values(row):
            return f"its values were not compared, as {row.unchecked.value}"
        if not row.bounds and {"slower", "faster"} & set(self.fail_on):
            return row.note or "it has no interval"
        if "slower" not in self.fail_on or not _allows_a_slowdown(row, self.tolerance):
            return None
        low = row.bounds[0] if row.bounds else 1
        return row.note or f"its interval allows a slowdown of {1 / low - 1:.0%}"

    def verdict_on(self, comparison: Comparison) -> tuple[int, list[str]]:
        """Return the exit status, and the lines that say why. The last one says most."""
        if tripped := self.tripped(comparison):
            lines = [f"{comparison.name_of(row)}: {_describe_verdict(row)}" for row in tripped]
            return TRIPPED, [f"gate failed: {line}" for line in lines]
        if uncleared := self.uncleared(comparison):
            row, doubt = min(uncleared, key=lambda entry: entry[0].bounds or (0, 0))
            others = f" and {counted(len(uncleared) - 1, 'other row')}" if uncleared[1:] else ""
            remedy = self._remedy(row, comparison)
            line = f"gate not cleared for {comparison.name_of(row)}{others}: {doubt}; {remedy}"
            return NOT_CLEARED, [line]
        if self.fail_on and not any(map(_has_run, comparison.rows)):
            return TRIPPED, ["gate failed: there was no row to compare"]
        reservations = ", and ".join(_reservations(comparison))
        return 0, [f"gate passed{reservations and '; but '}{reservations}"] * bool(self.fail_on)

    def _remedy(self, row: ComparedRow, comparison: Comparison) -> str:
        before, after = comparison.before, comparison.after
        if row.reason in _REMEDIES:
            return _REMEDIES[row.reason]
        if self._lacks_values(row):
            return "give both sides the same data, or leave differs out of --fail-on"
        if not comparison.how_to_go_on and isinstance(before, Side) and isinstance(after, Side):
            unlike = next(differences(before, after, Effect.NO_VERDICT), None)
            return (
                f"give both runs {unlike.remedy.format(unlike.first)}"
                if unlike
                else _TIME_THEM_IN_TURNS
            )
        return f"more time or a larger --tolerance would clear it: {comparison.how_to_go_on}"


def _has_run(row: ComparedRow) -> bool:
    """Tell whether a row was compared at all. A `fixed` one has nothing to be slower than."""
    return row.verdict != "unpaired" or row.reason is Reason.NO_CALLS


def _allows_a_slowdown(row: ComparedRow | Decision, tolerance: float) -> bool:
    """Tell whether a row's evidence leaves room for a slowdown beyond the tolerance."""
    return not row.bounds or row.reason is Reason.FEW_CALLS or row.bounds[0] * (1 + tolerance) < 1


def needs_more_time(decision: Decision, tolerance: float) -> bool:
    """Tell whether a row that is being timed has neither tripped a gate nor been cleared."""
    is_slower = "slower" in (decision.verdict, decision.suspected)
    return not is_slower and _allows_a_slowdown(decision, tolerance)


def _describe_verdict(row: ComparedRow) -> str:
    if row.suspected:
        return f"{row.verdict}, and may well be {row.suspected} ({row.note})"
    return row.verdict + (f" (speedup {row.speedup:.3g}x)" if row.speedup else f" ({row.note})")


def _reservations(comparison: Comparison) -> Iterator[str]:
    """Say what a gate that passed did not look at."""
    counts = comparison.counts
    if bad := [f"{counts[v]} {v}" for v in ("broken", "differs", "slower") if counts[v]]:
        yield f"--fail-on lets {' and '.join(bad)} through"
    if counts["unpaired"]:
        yield f"{counts['unpaired']} of {counted(counts.total(), 'row')} had nothing to compare"
    if unchecked := sum(bool(row.unchecked) for row in comparison.rows):
        yield f"the values of {counted(unchecked, 'row')} were not compared"
    if isinstance(comparison.after, Side) and comparison.after.shard:
        yield f"this is shard {comparison.after.shard} alone"
