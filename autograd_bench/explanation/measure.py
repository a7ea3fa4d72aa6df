"""`explain`: profiles of one build, or of two in the rounds that give their verdict."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from autograd_bench.comparison import in_turns, paired
from autograd_bench.comparison.hidden_costs import CALLS_IN_A_ROW
from autograd_bench.comparison.stopping import Paired
from autograd_bench.engine import callgrind, checks, instructions, preflight
from autograd_bench.engine.launch import Interpreter
from autograd_bench.engine.matches import Match, between_builds
from autograd_bench.engine.pool import Pool
from autograd_bench.engine.setup import claim_machine
from autograd_bench.engine.turns import Pace
from autograd_bench.errors import InputError
from autograd_bench.explanation import breakdown_text, causes_text, profiling
from autograd_bench.explanation.causes import explain
from autograd_bench.explanation.profiling import Findings
from autograd_bench.output import conditions, console, progress
from autograd_bench.plan import validation
from autograd_bench.plan.request import checked
from autograd_bench.plan.selection import Job
from autograd_bench.results.records import PairedRun, Run

DEFAULT_ROUNDS = 5
_SECONDS_A_CASE, _MOST_SECONDS_A_CASE = 0.15, 1.0


@dataclass(frozen=True, kw_only=True)
class ExplainRequest(in_turns.BuildsRequest):
    rounds: int = checked(validation.round_count, DEFAULT_ROUNDS)
    instructions: bool = False
    trace: Path | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "after", self.after[-1:])  # as with any flag given twice
        if self.instructions and max(self.grid_threads, default=1) > 1:
            raise InputError("instructions are counted on one thread; leave the threads out")


@dataclass
class Explained:
    record: Run | PairedRun
    findings: list[Findings]

    def text(self, format_name: str, aligned: bool) -> str:
        if isinstance(self.record, Run):
            warnings = [*conditions.setup_warnings(self.record), *self._limits()]
            parts = self.record, self.findings[0].profiles, warnings
            if format_name == "json":
                return breakdown_text.as_json(*parts)
            return breakdown_text.as_markdown(*parts, aligned)
        comparison = paired.compare(self.record, self.record.margin)
        comparison.warnings.extend(self._limits())
        explanations = [
            explain(compared, *(of_side.profiles.get(compared.row) for of_side in self.findings))
            for compared in comparison.rows
        ]
        if format_name == "json":
            return causes_text.as_json(comparison, explanations)
        return causes_text.as_markdown(comparison, explanations, aligned)

    @property
    def traces(self) -> dict[str, Path]:
        labels = ["before: ", "after: "] if len(self.findings) > 1 else [""]
        return {
            f"{label}{row}": file
            for label, findings in zip(labels, self.findings, strict=True)
            for row, file in findings.traces.items()
        }

    def _limits(self) -> Iterator[str]:
        if self.record.sides[0].device.kind != "cpu":
            yield "an operator's time is the host's; --trace shows its GPU kernels"
        gaps = {row: gap for of_side in self.findings for row, gap in of_side.gaps.items()}
        for row, gap in gaps.items():
            yield f"{row} could not be profiled in full: {gap}"


class _ShortRounds(Paired):
    def pace(self, match: Match, open_matches: int, seconds_left: float) -> Pace:
        return Pace(_SECONDS_A_CASE, CALLS_IN_A_ROW, _MOST_SECONDS_A_CASE)


def measure(request: ExplainRequest, deliver: Callable[[Explained], None]) -> Run | PairedRun:
    """`deliver` is called after an interruption too, with what was found until then."""
    if request.instructions:
        callgrind.versions("--instructions")
    workloads = console.chosen_workloads(request)
    is_paired = request.names_a_build or request.packages
    interpreters = request.interpreters() if is_paired else [Interpreter()]
    setup = claim_machine(request, interpreters)
    with contextlib.ExitStack() as stack:
        traces = Path(stack.enter_context(tempfile.TemporaryDirectory())) if request.trace else None
        pool = stack.enter_context(Pool(setup, interpreters, request.imports))
        settings = setup.settings(request.rounds if len(interpreters) > 1 else 1)
        jobs, runs = preflight.prepare(pool, request, workloads, settings, request.arguments)
        if request.instructions and runs[0].device.kind != "cpu":
            raise InputError("--instructions counts on the CPU alone; add --gpu -1")
        record = PairedRun(runs[0], runs[1], request.margin) if len(runs) > 1 else runs[0]
        found = Explained(record, [Findings(traces) for _ in runs])
        try:
            matches = _profile(pool, jobs, found)
            pool.close()
            if request.instructions:
                rows = set.intersection(*(set(of_side.profiles) for of_side in found.findings))
                due = [match for match in matches if match.results[0].case.row in rows]
                with progress.shown() as show:
                    instructions.count(setup, due, show, partial(profiling.keep, found.findings))
        finally:
            if record.finished or found.findings[-1].profiles:
                deliver(found)
    return record


def _profile(pool: Pool, jobs: Sequence[Job], found: Explained) -> list[Match]:
    record, probe = found.record, partial(profiling.probe, found.findings)
    if isinstance(record, PairedRun):
        in_turns.announce(record)
    with progress.shown() as show:
        if isinstance(record, PairedRun):
            started = pool.launcher.now()
            return in_turns.measure(pool, jobs, record, _ShortRounds(record), show, started, probe)
        pool.keep_to_one_lane()  # its times are shown, and nothing would cancel a neighbour's work
        matches = between_builds(jobs, pool.interpreters, [record])
        checks.check(pool, matches, show, probe, compares_values=False)
        record.finished = True
        return matches
