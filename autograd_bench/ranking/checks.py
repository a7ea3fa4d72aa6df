"""The untimed pass of `rank`: does each strategy run, is it right, and is it worth timing?"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from autograd_bench import protocol
from autograd_bench.engine.handle import Worker
from autograd_bench.engine.launch import Interpreter
from autograd_bench.engine.pool import Lane, Pool
from autograd_bench.engine.schedule import Listener, Step
from autograd_bench.errors import CaseFailure
from autograd_bench.protocol import Reference
from autograd_bench.ranking import accuracy
from autograd_bench.ranking.records import Contest, Entry, Evidence
from autograd_bench.results.counts import Counts
from autograd_bench.units import format_bytes, format_duration

Reply = TypeVar("Reply")

# A first call is cold, and may set off imports. Past both of these it cannot be a contender.
_LEAST_PATIENCE_SECONDS, _PATIENCE_IN_BEST_CALLS = 5.0, 30
_FOR_AN_ESTIMATE = protocol.Time(calls=5, seconds=0.3)


def pose(worker: Worker, contest: Contest) -> None:
    """Have the worker ready for the contest's strategies."""
    worker.load(contest.job)
    posed = worker.ask(protocol.Pose(contest.want))
    contest.form, contest.warnings = posed.form, posed.warnings
    contest.where_modes_part = posed.where_modes_part


class Checks:
    def __init__(
        self, pool: Pool, contest: Contest, interpreter_of: Callable[[Entry], Interpreter]
    ) -> None:
        self._pool, self._contest, self._interpreter_of = pool, contest, interpreter_of
        self._references: dict[tuple[float, ...], Reference] = {}

    def run(self, listener: Listener) -> None:
        """The compiled strategies come last."""
        entries, model = self._contest.entries, self._contest.job.workload.name
        plain = {entry.strategy.code: entry for entry in entries if not entry.strategy.backend}
        for entry in plain.values():
            listener(Step("checking", entry.strategy.name))
            self._pool.with_room(partial(self._check, entry), model)
        self._judge_again()
        if any(entry.status == "wrong" for entry in entries):
            self._pool.with_room(self._diagnose, model)
        self._pool.first.end_workers()
        for entry in (entry for entry in entries if entry.strategy.backend):
            twin = plain[entry.strategy.code]
            if twin not in self._contest.sound:
                entry.status, entry.was_hopeless = twin.status, twin.was_hopeless
                entry.dissents = twin.dissents
                entry.message = f"not tried, as {twin.strategy.name} has no rank"
                continue
            listener(Step("compiling", entry.strategy.name))
            self._pool.with_room(partial(self._check, entry), model)
        self._judge_again()
        self._note_what_differs()

    def _diagnose(self, lane: Lane) -> None:
        worker = lane.worker(self._pool.interpreters[0])
        with contextlib.suppress(CaseFailure):
            pose(worker, self._contest)
            self._contest.causes = worker.ask(protocol.Diagnose())

    def _check(self, entry: Entry, lane: Lane) -> None:
        interpreter = self._interpreter_of(entry)
        lane.keep_only([interpreter])
        worker = lane.worker(interpreter)
        try:
            self._refuse_if_too_large(entry)
            reference = self._reference(worker)
            first_seconds = self._first_call(worker, entry)
            entry.answer = worker.ask(protocol.ProjectFirstCall())
            entry.data, found = (
                tuple(worker.load(self._contest.job).output),
                entry.answer.projections,
            )
            samples = worker.ask(_FOR_AN_ESTIMATE).wall
            entry.estimate = min(first_seconds, *samples)
            if entry.strategy.backend:
                entry.compile_seconds = first_seconds - min(samples)
                is_compiled = worker.ask(protocol.CountCompiledGraphs())
                entry.message = None if is_compiled else "torch compiled none of it"
            if reference:
                entry.evidence = self._evidence(worker, entry, reference, found)
            else:
                nudged = self._nudged(worker, entry)
                entry.noise = max((math.dist(found, other) for other in nudged), default=0.0)
            entry.counts = self._ask_if_it_can(worker, entry, protocol.Count()) or Counts()
            if fault := entry.evidence and accuracy.fault(entry.evidence):
                raise self._failure(entry, fault)
            entry.status = "ok"
        except CaseFailure as failure:
            entry.fail(failure)

    def _refuse_if_too_large(self, entry: Entry) -> None:
        needed, limit = entry.strategy.least_bytes, self._pool.setup.memory_limit
        if needed > limit and self._contest.job.cases[0].device == "cpu":
            raise CaseFailure(
                "out-of-memory",
                f"not tried: it needs at least {format_bytes(needed)}, and the limit is "
                f"{format_bytes(limit)} (--max-memory)",
            )

    def _reference(self, worker: Worker) -> Reference | None:
        """For the data that this worker has: a getter may draw some that no seed governs."""
        if self._contest.unchecked:
            return None
        pose(worker, self._contest)
        data = tuple(worker.load(self._contest.job).output)
        if data not in self._references:
            try:
                self._references[data] = worker.ask(protocol.TakeDifferences())
            except CaseFailure as failure:
                context = "finite differences in float64 could not be taken: "
                self._contest.unchecked = (context if failure.tried else "") + failure.message
        return self._references.get(data)

    def _first_call(self, worker: Worker, entry: Entry) -> float:
        timeout = worker.setup.timeout
        worker.choose(self._contest.job, self._contest.call_of(entry))
        best = min((other.estimate or timeout for other in self._contest.sound), default=timeout)
        patience = max(_LEAST_PATIENCE_SECONDS, _PATIENCE_IN_BEST_CALLS * best)
        may_give_up = patience < timeout and not entry.strategy.backend
        worker.allow(patience if may_give_up else timeout)
        try:
            seconds = worker.ask(protocol.MakeFirstCall())
        except CaseFailure as failure:
            if may_give_up and failure.status == "timeout":
                entry.was_hopeless = True
                failure.message = (
                    f"stopped after {format_duration(patience)}, which is "
                    f"{patience / best:,.0f} times the best so far"
                )
            raise
        worker.allow(timeout)
        return seconds

    def _evidence(
        self, worker: Worker, entry: Entry, reference: Reference, found: list[float]
    ) -> Evidence:
        assert self._contest.form
        gathered = Evidence(reference, self._contest.form.epsilon, found)
        if not accuracy.agrees(gathered):
            in_float64 = protocol.Project(in_float64=True)
            gathered.in_float64 = self._ask_if_it_can(worker, entry, in_float64)
            gathered.nudged = self._nudged(worker, entry)
        return gathered

    def _nudged(self, worker: Worker, entry: Entry) -> list[list[float]]:
        found = (self._ask_if_it_can(worker, entry, protocol.Project(sign)) for sign in (1, -1))
        return list(filter(None, found))

    def _ask_if_it_can(
        self, worker: Worker, entry: Entry, request: protocol.Request[Reply]
    ) -> Reply | None:
        """What only looks into a strategy costs, when it fails, that figure and not the row."""
        with contextlib.suppress(CaseFailure):
            worker.choose(self._contest.job, self._contest.call_of(entry))
            return worker.ask(request)
        return None

    def _judge_again(self) -> None:
        """Now that it is known how accurate a strategy can be in the function's own dtype."""
        judged = {entry: entry.evidence for entry in self._contest.sound if entry.evidence}
        least = accuracy.least_error(judged.values())
        for entry, gathered in judged.items():
            if fault := accuracy.fault(gathered, least):
                entry.fail(self._failure(entry, fault))
        if self._contest.unchecked:
            self._compare_with_each_other()

    def _failure(self, entry: Entry, fault: str) -> CaseFailure:
        if entry.strategy.uses_forward_mode and self._contest.where_modes_part:
            return CaseFailure("unsupported", self._contest.where_modes_part)
        return CaseFailure("wrong", fault)

    def _compare_with_each_other(self) -> None:
        anchor, contest = self._contest.anchor, self._contest
        for entry in contest.sound:
            assert anchor and contest.form
            # A compiler draws its own random numbers, and a getter may draw other data each time.
            if entry.data != anchor.data or (entry.strategy.backend and contest.form.is_random):
                continue
            if distance := accuracy.disagreement(entry, anchor, contest.form.epsilon):
                entry.dissents = True
                entry.remark(
                    f"not ranked, as it differs from {anchor.strategy.name} by a relative "
                    f"{distance:.1g}"
                )
                if entry.strategy.uses_forward_mode and contest.where_modes_part:
                    entry.remark(contest.where_modes_part)

    def _note_what_differs(self) -> None:
        anchor, parting = self._contest.anchor, self._contest.where_modes_part
        for entry in self._contest.sound:
            assert anchor and anchor.answer and entry.answer
            if entry.answer.dtype != anchor.answer.dtype:
                entry.remark(
                    f"returns {entry.answer.dtype}, where {anchor.strategy.name} returns "
                    f"{anchor.answer.dtype}"
                )
            if parting and entry.strategy.uses_forward_mode:
                entry.remark(f"it may differ on other data, as {parting}")
