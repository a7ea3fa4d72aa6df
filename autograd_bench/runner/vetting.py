"""The untimed pass of `rank`: does each strategy run, is it right, and is it worth timing?"""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator
from typing import Any

from autograd_bench.errors import CaseFailure
from autograd_bench.plan.wants import Form
from autograd_bench.results.contest import Contest, Entry, Evidence, Reference
from autograd_bench.results.records import Counts
from autograd_bench.runner.bench import Bench
from autograd_bench.runner.contestants import Contestants
from autograd_bench.runner.rounds import Step
from autograd_bench.stats import evidence
from autograd_bench.units import format_bytes, format_duration

# A first call is cold, and may set off imports. Past both of these it cannot be a contender.
_LEAST_PATIENCE_SECONDS, _PATIENCE_IN_BEST_CALLS = 5.0, 30
_CALLS_FOR_AN_ESTIMATE, _SECONDS_FOR_AN_ESTIMATE = 5, 0.3


def pose(bench: Bench, contest: Contest) -> None:
    """Have the bench ready for the contest's strategies."""
    bench.load(contest.job)
    found = bench.ask("pose", want=contest.want)
    contest.form, contest.warnings = Form(**found["form"]), found["warnings"]


def attempt(bench: Bench, entry: Entry) -> None:
    """Make this the strategy that requests speak of."""
    strategy = entry.strategy
    bench.allow(bench.setup.timeout)
    bench.ask("attempt", code=strategy.code, arguments=strategy.arguments, backend=strategy.backend)


class Vetting:
    def __init__(self, contestants: Contestants, contest: Contest, checks_values: bool) -> None:
        self._contestants, self._contest = contestants, contest
        self._references: dict[tuple[float, ...], Reference] = {}
        if not checks_values:
            contest.unchecked = "--no-check was given"

    def steps(self) -> Iterator[Step]:
        """The compiled strategies come last."""
        entries = self._contest.entries
        plain = {entry.strategy.code: entry for entry in entries if not entry.strategy.backend}
        for entry in plain.values():
            yield Step("checking", entry.strategy.name)
            self._vet(self._contestants.fresh(), entry)
        self._contestants.retire_used()
        self._judge_again()
        for entry in (entry for entry in entries if entry.strategy.backend):
            twin = plain[entry.strategy.code]
            if twin.status != "ok":
                entry.status, entry.was_hopeless = twin.status, twin.was_hopeless
                entry.message = f"not tried, as {twin.strategy.name} is not ok"
                continue
            yield Step("compiling", entry.strategy.name)
            with self._contestants.compiling(entry) as bench:
                self._vet(bench, entry)
        self._judge_again()

    def _vet(self, bench: Bench, entry: Entry) -> None:
        try:
            self._refuse_if_too_large(entry)
            reference = self._reference(bench)
            pose(bench, self._contest)
            self._contestants.wait_for_the_others()
            first_seconds = self._first_call(bench, entry)
            found = bench.ask("projections_of_first_call")
            samples = bench.ask(
                "time", calls=_CALLS_FOR_AN_ESTIMATE, seconds=_SECONDS_FOR_AN_ESTIMATE
            )
            entry.estimate = min(first_seconds, *samples)
            if entry.strategy.backend:
                entry.compile_seconds = first_seconds - min(samples)
                entry.message = (
                    None if bench.ask("compiled_graphs") else "torch compiled none of it"
                )
            if reference:
                entry.evidence = self._evidence(bench, entry, reference, found)
            entry.counts = Counts(**self._ask_if_it_can(bench, entry, "counts") or {})
            if fault := entry.evidence and evidence.fault(entry.evidence):
                raise CaseFailure("wrong", fault)
            entry.status = "ok"
        except CaseFailure as failure:
            entry.fail(failure)

    def _refuse_if_too_large(self, entry: Entry) -> None:
        needed, limit = entry.strategy.least_bytes, self._contestants.setup.memory_limit
        if needed > limit and self._contest.job.cases[0].device == "cpu":
            raise CaseFailure(
                "out-of-memory",
                f"not tried: it needs at least {format_bytes(needed)}, and the limit is "
                f"{format_bytes(limit)} (--max-memory)",
            )

    def _reference(self, bench: Bench) -> Reference | None:
        """For the data that this worker has: a getter may draw some that no seed governs."""
        if self._contest.unchecked:
            return None
        pose(bench, self._contest)
        data = tuple(bench.load(self._contest.job).output)
        if data not in self._references:
            try:
                self._references[data] = Reference(**bench.ask("reference"))
            except CaseFailure as failure:
                context = "finite differences in float64 could not be taken: " * failure.tried
                self._contest.unchecked = context + failure.message
        return self._references.get(data)

    def _first_call(self, bench: Bench, entry: Entry) -> float:
        started, timeout = time.perf_counter(), bench.setup.timeout
        attempt(bench, entry)
        best = min((other.estimate or timeout for other in self._contest.sound), default=timeout)
        patience = max(_LEAST_PATIENCE_SECONDS, _PATIENCE_IN_BEST_CALLS * best)
        may_give_up = patience < timeout and not entry.strategy.backend
        bench.allow(patience if may_give_up else timeout)
        try:
            bench.ask("first_call")
        except CaseFailure as failure:
            if may_give_up and failure.status == "timeout":
                entry.was_hopeless = True
                failure.message = (
                    f"stopped after {format_duration(patience)}, which is "
                    f"{patience / best:,.0f} times the best so far"
                )
            raise
        bench.allow(timeout)
        return time.perf_counter() - started

    def _evidence(
        self, bench: Bench, entry: Entry, reference: Reference, found: list[float]
    ) -> Evidence:
        assert self._contest.form
        gathered = Evidence(reference, self._contest.form.epsilon, found)
        if not evidence.agrees(gathered):
            gathered.in_float64 = self._ask_if_it_can(bench, entry, "projections_in_float64")
            nudged = (self._ask_if_it_can(bench, entry, "projections", nudge=n) for n in (1, -1))
            gathered.nudged = list(filter(None, nudged))
        return gathered

    def _ask_if_it_can(
        self, bench: Bench, entry: Entry, operation: str, **arguments: object
    ) -> Any:
        """What only looks into a strategy costs, when it fails, that figure and not the row."""
        with contextlib.suppress(CaseFailure):
            pose(bench, self._contest)
            attempt(bench, entry)
            return bench.ask(operation, **arguments)
        return None

    def _judge_again(self) -> None:
        """Now that it is known how accurate a strategy can be in the function's own dtype."""
        judged = {entry: entry.evidence for entry in self._contest.sound if entry.evidence}
        least = evidence.least_error(judged.values())
        for entry, gathered in judged.items():
            if fault := evidence.fault(gathered, least):
                entry.fail(CaseFailure("wrong", fault))
