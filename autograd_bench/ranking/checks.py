"""The untimed pass of `rank`: does each strategy run, is it right, and is it worth timing?"""

from __future__ import annotations

import contextlib
import math
import re
import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from autograd_bench import protocol
from autograd_bench.engine.handle import Worker
from autograd_bench.engine.launch import Interpreter
from autograd_bench.engine.pool import Lane, Pool
from autograd_bench.engine.progress import Activity, Listener
from autograd_bench.errors import CaseFailure, InputError
from autograd_bench.plan.remedies import REMEDIES
from autograd_bench.protocol import Reference
from autograd_bench.ranking import accuracy, fitting
from autograd_bench.ranking.records import PLAIN, Contest, Entry, Measurement
from autograd_bench.results.records import SHORTEST_SECONDS
from autograd_bench.units import format_bytes, format_duration

Reply = TypeVar("Reply")

# A first call is cold, and may set off imports. Past both of these it cannot be a contender.
_LEAST_PATIENCE_SECONDS, _PATIENCE_IN_BEST_CALLS = 3.0, 10
_FOR_AN_ESTIMATE = protocol.Slice(calls=5, seconds=0.03)
# A first call that is this long, and this far behind, is all the time that a strategy gets.
_LONG_SECONDS, _FAR_BEHIND = 0.5, 5


def pose(worker: Worker, contest: Contest) -> None:
    """Have the worker ready for the contest's strategies."""
    worker.load(contest.job)
    posed = worker.remote.pose(contest.want, contest.then_backward)
    contest.form, contest.warnings, contest.where_modes_part = posed


def warm_the_compiler(backend: str, lane: Lane) -> None:
    """Let torch do its once-only work, such as probing the CPU, which is no strategy's cost."""
    worker = lane.worker(_interpreter_with_cache(str(lane.pool.scratch / "warm")))
    try:
        worker.start()
        worker.remote.try_compiling(backend)
    except CaseFailure as failure:
        raise InputError(f"torch.compile does not work here: {failure.message}") from None


def _interpreter_for_compiling(pool: Pool) -> Interpreter:
    """Return an interpreter with a cache of its own, so that its first compilation is whole."""
    cache, warm = tempfile.mkdtemp(dir=pool.scratch), pool.scratch / "warm"
    if warm.exists():
        shutil.copytree(warm, cache, dirs_exist_ok=True)
    return _interpreter_with_cache(cache)


def _interpreter_with_cache(folder: str) -> Interpreter:
    return Interpreter(settings={"TORCHINDUCTOR_CACHE_DIR": folder})


class Checks:
    def __init__(self, pool: Pool, contest: Contest, listener: Listener) -> None:
        self._pool, self._contest, self._listener = pool, contest, listener
        self._references: dict[tuple[tuple[float, ...], bool], Reference] = {}
        self._may_check_gradients = True
        self._room = pool.setup.memory_limit - pool.resident_bytes()
        """The memory that is left for a call's tensors, beside torch and the model."""

    def run(self, backend: str | None = None) -> None:
        """Check every strategy.

        Remedies, chunk sizes and compiled strategies add entries of their own.
        """
        contest, entries = self._contest, self._contest.entries
        for entry in list(entries):
            self._try_with_remedies(entry)
        fitting.search_chunk_sizes(contest, self._try_with_remedies)
        if any(entry.evidence_of_gradients for entry in entries):
            contest.gradients_unchecked = None
            for entry in [each for each in contest.sound if not each.evidence_of_gradients]:
                self._check_in_its_worker(entry)
        self._judge_again()
        if any(entry.status == "wrong" for entry in entries):
            self._pool.untimed(self._find_causes_of_errors, contest.job.workload.name)
        for twin in [entry for entry in entries if backend and not entry.strategy.has_set_up]:
            entries.append(entry := Entry(twin.strategy.compiled(str(backend))))
            if twin in contest.sound:
                self._listener(Activity("compiling", entry.strategy.name))
                entry.interpreter = _interpreter_for_compiling(self._pool)
                self._check_in_its_worker(entry)
            else:
                entry.status, entry.was_hopeless = twin.status, twin.was_hopeless
                entry.dissents = twin.dissents
                entry.message = f"not tried, as {twin.strategy.name} has no rank"
        self._judge_again()
        self._note_what_differs()

    def _try_with_remedies(self, entry: Entry) -> None:
        """Try a strategy, and try it again with a remedy if one is known for its failure."""
        self._listener(Activity("checking", entry.strategy.name))
        self._check_in_its_worker(entry)
        lacks = [entry.message or ""] if entry.status == "unsupported" else entry.counts.fallbacks
        for remedy in REMEDIES:
            is_called_for = any(re.search(remedy.pattern, lack) for lack in lacks or ())
            if is_called_for and remedy not in entry.strategy.remedies and self._contest.form:
                self._contest.entries.append(
                    other := Entry(entry.strategy.with_remedy(remedy, self._contest.form))
                )
                self._try_with_remedies(other)
                return

    def _find_causes_of_errors(self, lane: Lane) -> None:
        worker = lane.worker(PLAIN)
        with contextlib.suppress(CaseFailure):
            pose(worker, self._contest)
            self._contest.causes = worker.remote.rank.diagnose()

    def _check_in_its_worker(self, entry: Entry) -> None:
        model, interpreter = self._contest.job.workload.name, entry.interpreter
        self._pool.untimed(
            lambda lane: self._check(entry, lane.worker(interpreter)), model, alone=interpreter
        )

    def _check(self, entry: Entry, worker: Worker) -> None:
        """Run one strategy, and record its error, its counts, a rough time and its status."""
        try:
            limit = self._pool.setup.memory_limit
            self._require_room(entry.strategy.least_bytes, limit, "not tried: it needs at least")
            reference = self._reference(worker)
            first_seconds = self._time_first_call(worker, entry)
            entry.answer = worker.remote.rank.project_first_call()
            entry.data = tuple(worker.load(self._contest.job).output)
            is_hopeless = self._is_far_behind(entry, first_seconds)
            self._estimate_time(worker, entry, first_seconds, is_hopeless)
            entry.evidence, entry.noise = self._measure_error(worker, entry, reference, False)
            if not is_hopeless:
                counts = self._ask_if_it_can(worker, entry, worker.remote.count)
                entry.counts = counts or entry.counts
            self._require_room(entry.counts.peak_bytes or 0, self._room, "a call holds")
            if fault := entry.evidence and accuracy.fault(entry.evidence):
                raise self._failure_for_fault(entry, fault)
            if self._contest.then_backward:
                self._check_the_gradients(worker, entry)
            entry.status = "ok"
        except CaseFailure as failure:
            entry.fail(failure)
            if failure.status == "failed":
                self._excuse_if_unsupported(entry, failure.message)

    def _excuse_if_unsupported(self, entry: Entry, message: str) -> None:
        """Excuse a failure as a limit of torch's if plain backpropagation does not meet it."""
        if entry.strategy.has_set_up:
            entry.status = "unsupported"  # the function cannot be traced
        goes_back = self._contest.then_backward and entry.strategy.uses_forward_mode
        if goes_back and "modified by an inplace operation" in message:
            cause = "a forward-mode formula, such as log_softmax's, overwrites what backward needs"
            entry.fail(CaseFailure("unsupported", cause))

    def _is_far_behind(self, entry: Entry, first_seconds: float) -> bool:
        is_slow_at_first = entry.strategy.backend or entry.strategy.has_set_up
        return not is_slow_at_first and first_seconds > max(
            _LONG_SECONDS, _FAR_BEHIND * self._best_seconds
        )

    @property
    def _best_seconds(self) -> float:
        return min((entry.estimate or math.inf for entry in self._contest.rivals), default=math.inf)

    def _estimate_time(self, worker: Worker, entry: Entry, first: float, is_hopeless: bool) -> None:
        """Store rough times for a strategy's call, set-up and compilation in its entry."""
        samples = [first] if is_hopeless else worker.remote.time(_FOR_AN_ESTIMATE).wall
        entry.estimate = min(first, *samples)
        if entry.strategy.has_set_up:
            # The first one imports. Either holds a product too.
            whole = first if first > _LEAST_PATIENCE_SECONDS else worker.remote.rank.time_set_up()
            entry.set_up_seconds = max(whole - entry.estimate, SHORTEST_SECONDS)
        if entry.strategy.backend:
            entry.compile_seconds = first - min(samples)
            is_compiled = worker.remote.count_compiled_graphs()
            entry.message = None if is_compiled else "torch compiled none of it"

    def _check_the_gradients(self, worker: Worker, entry: Entry) -> None:
        """Check the gradients through each result against the first right strategy's in float64."""
        reference = self._reference(worker, entry)
        examined = self._measure_error(worker, entry, reference, for_gradients=True)
        entry.evidence_of_gradients, entry.noise_of_gradients = examined
        if fault := examined[0] and accuracy.fault(examined[0]):
            raise self._failure_for_fault(
                entry, f"the gradients from its backward pass are {fault}"
            )

    def _require_room(self, needed: int, room: int, start: str) -> None:
        """Fail a strategy whose peak memory is over the limit.

        The guard looks only now and then, so a brief peak can slip past it.
        """
        limit = self._pool.setup.memory_limit
        if needed > room > 0 and self._contest.job.cases[0].device == "cpu":
            left = (
                f", of which torch and the model leave {format_bytes(room)}" if room < limit else ""
            )
            raise CaseFailure(
                "out-of-memory",
                f"{start} {format_bytes(needed)}, and the limit is {format_bytes(limit)} "
                f"(--max-memory){left}",
            )

    def _reference(self, worker: Worker, for_gradients: Entry | None = None) -> Reference | None:
        """Return the reference for this worker's data, which a getter may draw without a seed."""
        contest = self._contest
        if contest.unchecked or (for_gradients and not self._may_check_gradients):
            return None
        key = tuple(worker.load(contest.job).output), bool(for_gradients)
        if key not in self._references:
            pose(worker, contest)
            if for_gradients:
                worker.choose(contest.job, contest.call_of(for_gradients))
            try:
                self._references[key] = worker.remote.rank.finite_differences(bool(for_gradients))
            except CaseFailure as failure:
                context = "finite differences in float64 could not be taken: "
                cause = (context if failure.tried else "") + failure.message
                if for_gradients:
                    contest.gradients_unchecked = cause
                    is_its_own_fault = failure.tried and failure.status in ("failed", "unsupported")
                    self._may_check_gradients = is_its_own_fault
                else:
                    contest.unchecked = cause
        return self._references.get(key)

    def _time_first_call(self, worker: Worker, entry: Entry) -> float:
        """Time a strategy's first call, and stop it if it is hopelessly slow."""
        timeout = worker.setup.timeout
        worker.choose(self._contest.job, self._contest.call_of(entry))
        best = self._best_seconds
        # A set-up may import torch.fx, and trace.
        least = _LEAST_PATIENCE_SECONDS * (3 if entry.strategy.has_set_up else 1)
        patience = max(least, _PATIENCE_IN_BEST_CALLS * best)
        may_give_up = patience < timeout and not entry.strategy.backend
        worker.allow(patience if may_give_up else timeout)
        try:
            seconds = worker.remote.rank.time_first_call()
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

    def _measure_error(
        self, worker: Worker, entry: Entry, reference: Reference | None, for_gradients: bool
    ) -> tuple[Measurement | None, float]:
        """Measure a result's error or, without a reference, how far rounding moves the result."""
        assert self._contest.form and entry.answer
        actual = entry.answer.gradients if for_gradients else entry.answer.projections
        gathered = reference and Measurement(reference, self._contest.form.epsilon, actual)
        if gathered and accuracy.agrees_with_reference(gathered):
            return gathered, 0.0
        attempt, ask = worker.remote.rank.attempt, partial(self._ask_if_it_can, worker, entry)
        nudges = (partial(attempt.projections, sign, for_gradients) for sign in (1, -1))
        nudged = list(filter(None, map(ask, nudges)))
        if not gathered:
            return None, max((math.dist(actual, other) for other in nudged), default=0.0)
        gathered.nudged = nudged
        gathered.in_float64 = ask(partial(attempt.projections_in_float64, for_gradients))
        return gathered, 0.0

    def _ask_if_it_can(
        self, worker: Worker, entry: Entry, ask: Callable[[], Reply]
    ) -> Reply | None:
        """Ask for a figure about a strategy, where a failure costs the figure and not the row."""
        with contextlib.suppress(CaseFailure):
            worker.choose(self._contest.job, self._contest.call_of(entry))
            return ask()
        return None

    def _judge_again(self) -> None:
        """Judge the results again, now that the accuracy possible in this dtype is known."""
        judged = {entry: entry.evidence for entry in self._contest.sound if entry.evidence}
        least = accuracy.least_error(judged.values())
        for entry, gathered in judged.items():
            if fault := accuracy.fault(gathered, least):
                entry.fail(self._failure_for_fault(entry, fault))
        if self._contest.unchecked or self._contest.gradients_unchecked:
            self._compare_with_each_other()

    def _failure_for_fault(self, entry: Entry, fault: str) -> CaseFailure:
        if entry.strategy.uses_forward_mode and self._contest.where_modes_part:
            return CaseFailure("unsupported", self._contest.where_modes_part)
        when = ", at its second product" if entry.strategy.has_set_up else ""
        return CaseFailure("wrong", fault + when)

    def _compare_with_each_other(self) -> None:
        """Deny a rank to the strategies that disagree with backpropagation."""
        anchor, contest = self._contest.anchor, self._contest
        for entry in contest.sound:
            assert anchor and contest.form
            # A compiler draws its own random numbers, and a getter may draw other data each time.
            if entry.data != anchor.data or (entry.strategy.backend and contest.form.is_random):
                continue
            if distance := accuracy.disagreement(entry, anchor, contest):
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
