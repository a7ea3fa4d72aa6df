"""A search through a checkout of torch, which builds each commit with the user's command."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from pathlib import Path

from autograd_bench.bisection import commits
from autograd_bench.bisection.checkout import Checkout
from autograd_bench.bisection.measure import BisectRequest, Judge
from autograd_bench.bisection.outcome import Outcome
from autograd_bench.bisection.search import Searcher, folder_name
from autograd_bench.bisection.state import Candidate
from autograd_bench.builds import snapshots
from autograd_bench.builds.finding import MANIFEST, find_build
from autograd_bench.engine.launch import Interpreter, Unloadable
from autograd_bench.engine.pool import Pool
from autograd_bench.engine.setup import claim_machine
from autograd_bench.errors import InputError
from autograd_bench.output import console
from autograd_bench.privacy import scrub


class _OverCommits(Searcher):
    def __init__(
        self, checkout: Checkout, good: Candidate, build: Interpreter, judge: Judge, folder: Path
    ) -> None:
        super().__init__(good, judge, folder)
        self._checkout, self._interpreter = checkout, build

    def _bisect(self, bad: Candidate) -> Sequence[Candidate]:
        return commits.suspects(self._checkout, self.good, bad, self._mark_of)

    def _make_builds(self, candidate: Candidate, role: str) -> Sequence[Interpreter] | str:
        failure = self._build(candidate, role)
        return failure or (find_build(str(self._snapshot)), self._interpreter)

    def _build(self, commit: Candidate, role: str) -> str | None:
        """Build a commit, and return the reason if that fails."""
        console.note(f"building {commit} ({role})")
        log = self._file_of(commit, ".log")
        status = self._checkout.build(commit, self.judge.request.build_command, log)
        return f"its build exited with {status}; see {scrub(str(log))}" if status else None

    def _before_a_step(self) -> None:
        """Build the good end and take its snapshot, unless that has been done."""
        if (self._snapshot / MANIFEST).exists():
            return
        if failure := self._build(self.good, "the good end"):
            raise InputError(f"the good end cannot be kept, as {failure}")
        self._remove_the_snapshot()
        console.note("keeping a snapshot of it")
        snapshots.take(self._interpreter, self.judge.setup, self._snapshot)

    def _require_unchanged(self, candidate: Candidate) -> None:
        self._checkout.require_at(candidate)


def search(request: BisectRequest) -> Outcome:
    """Find the first bad commit of a checkout of torch, and put the checkout back as it was."""
    assert request.repo
    interpreter = find_build(request.build)
    if interpreter.snapshot:
        raise InputError("--build names a snapshot or a kept run, which no command builds into")
    judge = Judge(request, console.chosen_workloads(request), claim_machine(request))
    with Checkout(request.repo) as checkout:
        good, bad = checkout.commit(request.good), checkout.commit(request.bad)
        commits.require_order(checkout, good, bad)
        for file in (Path(__file__), *(workload.path for workload in judge.workloads)):
            if checkout.tracks(file):
                raise InputError(f"{file} would change with each commit; use a copy outside git")

        question: list[object] = [good.key, bad.key, request.build_command, interpreter.python]
        folder = checkout.store / folder_name(question, judge)
        if not folder.exists():
            _refuse_bad_usage_early(interpreter, judge)
            console.note(f"the logs go to {folder}; the same command resumes the search")
        return _OverCommits(checkout, good, interpreter, judge, folder).outcome(bad)


def _refuse_bad_usage_early(interpreter: Interpreter, judge: Judge) -> None:
    """Refuse mistakes such as a misspelt getter before an hour is spent on building.

    There may be no torch yet.
    """
    with contextlib.suppress(Unloadable), Pool(judge.setup, [interpreter]) as pool:
        judge.prepare(pool)
