"""Whether a comparison may pass in CI. The gate keeps an account, in which every row has a place.

A row trips the gate, is cleared by its evidence, is exempt for a reason that was observed, or else
is in doubt. Only the second and the third pass.
"""

from __future__ import annotations

import math
import typing
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from autograd_bench.comparison.records import ComparedRow, Comparison
from autograd_bench.grouping import grouped
from autograd_bench.output.counts import describe_changes
from autograd_bench.plan.validation import MOST_ROUNDS
from autograd_bench.results.counts import Counts
from autograd_bench.results.likeness import Effect, differences
from autograd_bench.results.records import Side
from autograd_bench.stats.verdicts import Decision, Reason, Verdict
from autograd_bench.units import counted

TRIPPED, NOT_CLEARED = 1, 3
"""The exit statuses of a gate that found a bad verdict, and of one that could not rule one out."""
DEFAULT_TOLERANCE = 0.1

Finding = Verdict | Literal["memory"]
FINDINGS: tuple[Finding, ...] = (*typing.get_args(Verdict), "memory")

_MEND_IT = "mend it, or leave it out with the filters"
_REMEDIES = {
    **dict.fromkeys((Reason.FAILURE, Reason.VALUES, Reason.OTHER_API), _MEND_IT),
    **dict.fromkeys((Reason.BOTH_FAILED, Reason.BASELINE_FAILED), _MEND_IT),
    Reason.NOT_REACHED: "finish the run with --resume",
    Reason.UNLIKE_CASES: "time the same workload on both sides",
    Reason.NO_SAMPLES: "keep the .json that a run writes beside its table",
    Reason.NO_CALLS: "leave out --num-iters 0",
}
_TIME_THEM_IN_TURNS = "time the builds in turns, with two new runs on this machine or with ab"


class Doubt(NamedTuple):
    """Why a row was not cleared."""

    cause: str
    remedy: str | None = None
    """What would clear it, unless more time may."""


@dataclass
class Account:
    """The rows of a comparison, each in exactly one of these."""

    tripped: list[tuple[ComparedRow, str]] = field(default_factory=list)
    in_doubt: list[tuple[ComparedRow, Doubt]] = field(default_factory=list)
    exempt: list[ComparedRow] = field(default_factory=list)
    cleared: list[ComparedRow] = field(default_factory=list)

    @property
    def wants_more_time(self) -> bool:
        """Whether further rounds could still change the gate's outcome."""
        return not self.tripped and any(not doubt.remedy for _, doubt in self.in_doubt)


@dataclass(frozen=True)
class Gate:
    fail_on: list[Finding] = field(default_factory=list)
    tolerance: float = DEFAULT_TOLERANCE
    """The slowdown that each row has to rule out, and the growth of memory that it may have."""

    @classmethod
    def of(cls, fail_on: list[Finding], tolerance: float | None, margin: float) -> Gate:
        """Return the gate that these flags ask for, with `--tolerance` in percent."""
        return cls(
            fail_on, max(DEFAULT_TOLERANCE, margin) if tolerance is None else tolerance / 100
        )

    @property
    def needs_no_times(self) -> bool:
        return self.fail_on == ["memory"]

    def waits_for(self, decision: Decision) -> bool:
        """Tell whether a row that is being timed has neither tripped the gate nor been cleared."""
        has_tripped = "slower" in (decision.verdict, decision.suspected)
        if not self.fail_on or self.needs_no_times or has_tripped:
            return False
        return not decision.bounds or (
            "slower" in self.fail_on and decision.slowdown > self.tolerance
        )

    def account(self, comparison: Comparison) -> Account:
        """Give each row its place."""
        account = Account()
        for row in comparison.rows if self.fail_on else ():
            if finding := self._finding(row):
                account.tripped.append((row, finding))
            elif row.exemption:
                account.exempt.append(row)
            elif doubt := self._doubt(row):
                account.in_doubt.append((row, doubt))
            else:
                account.cleared.append(row)
        return account

    def _finding(self, row: ComparedRow) -> str | None:
        """Describe what the gate fails on in a row. A failure on the later build fails any gate."""
        if row.suspected in self.fail_on:
            return f"{row.verdict}, and may well be {row.suspected} ({row.note})"
        if row.label in self.fail_on or row.has_failed:
            return row.verdict + (
                f" (speedup {row.speedup:.3g}x)" if row.speedup else f" ({row.note})"
            )
        if "memory" in self.fail_on and row.counts[1].memory_beyond(row.counts[0], self.tolerance):
            old, new = (Counts(c.peak_bytes, retained_bytes=c.retained_bytes) for c in row.counts)
            return f"memory ({describe_changes(old, new)})"
        return None

    def _doubt(self, row: ComparedRow) -> Doubt | None:
        remedy, asks_for_times = _REMEDIES.get(row.reason), {"slower", "faster"} & set(self.fail_on)
        if not row.has_run or row.reason is Reason.UNLIKE_CASES:
            return Doubt(
                row.note or ("a classic table gives no verdicts" if remedy else row.label), remedy
            )
        if "differs" in self.fail_on and row.unchecked and row.unchecked.may_hide_a_change:
            cause = f"its values were not compared, as {row.unchecked.value}"
            return Doubt(cause, "leave it out with the filters, or leave differs out of --fail-on")
        old, new = row.counts
        if "memory" in self.fail_on and new.memory_beyond(old, math.inf) is None:
            cause = f"its memory was not counted ({row.remark or row.note or 'a file lacks it'})"
            return Doubt(cause, None if row.reason is Reason.EDITED_BENCHMARK else _MEND_IT)
        is_due = asks_for_times or (row.reason is Reason.NOT_TIMED and not self.needs_no_times)
        if is_due and not row.bounds:
            return Doubt(f"it has no interval ({row.note or row.label})", remedy)
        if "slower" in self.fail_on and row.slowdown > self.tolerance:
            if row.slowdown < math.inf:
                return Doubt(f"its interval allows a slowdown of {row.slowdown:.0%}")
            return Doubt(row.note or "it may be slower by more than the threshold")
        return None

    def verdict_on(self, comparison: Comparison) -> tuple[int, list[str]]:
        """Return the exit status, and the lines that say why. The last one has the account."""
        if not self.fail_on:
            return 0, []
        account, name = self.account(comparison), comparison.name_of
        if account.tripped:
            status = TRIPPED
            lines = [f"gate failed: {name(row)}: {why}" for row, why in account.tripped]
        elif doubts := account.in_doubt:
            row, doubt = min(doubts, key=lambda entry: entry[0].bounds or (0, 0))
            others = f" and {counted(len(doubts) - 1, 'other row')}" if doubts[1:] else ""
            remedy = doubt.remedy or _how_to_get_more_time(comparison)
            status = NOT_CLEARED
            lines = [f"gate not cleared for {name(row)}{others}: {doubt.cause}; {remedy}"]
        elif not account.cleared and not comparison.counts["fixed"]:
            status, lines = TRIPPED, ["gate failed: there was no row to compare"]
        else:
            status, lines = 0, ["gate passed"]
        lines[-1] += ". " + "; ".join(_words_of(account, comparison))
        return status, lines


def _how_to_get_more_time(comparison: Comparison) -> str:
    before, after = comparison.before, comparison.after
    if comparison.how_to_go_on and isinstance(after, Side) and after.settings.rounds < MOST_ROUNDS:
        return "more time may clear it: leave out --rounds and --num-iters"
    if comparison.how_to_go_on or not (isinstance(before, Side) and isinstance(after, Side)):
        return f"more time may clear it: {comparison.how_to_go_on}"
    unlike = next(differences(before, after, Effect.NO_VERDICT), None)
    return f"give both runs {unlike.remedy.format(unlike.first)}" if unlike else _TIME_THEM_IN_TURNS


def _words_of(account: Account, comparison: Comparison) -> Iterator[str]:
    """Say how many rows were cleared, which were exempt, and what the gate did not look at."""
    yield f"Cleared {len(account.cleared)} of {counted(len(comparison.rows), 'row')}"
    for why, rows in grouped(account.exempt, lambda row: row.exemption).items():
        yield f"exempt as {why and why.value}: {', '.join(map(comparison.name_of, rows))}"
    if comparison.may_have_missed:
        yield "no case is known to have run the edit"
    if bad := [row.verdict for row in account.cleared if row.verdict in ("differs", "slower")]:
        tally = (f"{bad.count(verdict)} {verdict}" for verdict in sorted(set(bad)))
        yield f"--fail-on lets {' and '.join(tally)} through"
    if unchecked := sum(bool(row.unchecked) for row in account.cleared):
        yield f"the values of {counted(unchecked, 'row')} were not compared"
    if isinstance(comparison.after, Side) and comparison.after.shard:
        yield f"this is shard {comparison.after.shard} alone"
