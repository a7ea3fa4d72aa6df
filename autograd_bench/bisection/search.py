"""The steps of a search: build a commit, mark it, and keep what was found."""

from __future__ import annotations

import contextlib
import hashlib
import json
import shutil
import time
from dataclasses import dataclass, field, fields, replace
from pathlib import Path

from autograd_bench.bisection import commits, marks, outcome, state
from autograd_bench.bisection.checkout import Checkout, Commit
from autograd_bench.bisection.measure import BisectRequest, Judge
from autograd_bench.bisection.state import Judgement, Mark, Search, Symptom
from autograd_bench.builds import snapshots
from autograd_bench.builds.finding import MANIFEST, find_build
from autograd_bench.engine import preflight
from autograd_bench.engine.launch import Interpreter
from autograd_bench.engine.pool import Pool
from autograd_bench.engine.setup import claim_machine
from autograd_bench.errors import InputError
from autograd_bench.output import console
from autograd_bench.plan.selection import Selection
from autograd_bench.privacy import scrub
from autograd_bench.results.reading import read_samples
from autograd_bench.results.records import PairedRun
from autograd_bench.results.writing import Output

_REMEDY = "run the same command with a larger --budget"


class Inconclusive(Exception):
    """The search cannot go on without guessing."""

    def __init__(self, message: str, run: PairedRun) -> None:
        super().__init__(message)
        self.run = run


@dataclass
class Searcher:
    checkout: Checkout
    good: Commit
    interpreter: Interpreter
    judge: Judge
    folder: Path
    search: Search = field(init=False)

    def __post_init__(self) -> None:
        self.folder.mkdir(exist_ok=True)
        self._snapshot, self._file = self.folder / "good", self.folder / "search.json"
        self.search = state.load(self._file)

    def suspects(self, bad: Commit) -> list[Commit]:
        end = self._judgement(bad, "the bad end")
        if end.mark == "skip":
            raise InputError(f"the bad end cannot be judged, as {end.reason}")
        found = commits.suspects(
            self.checkout,
            self.good,
            bad,
            lambda commit, left: (
                self._judgement(commit, f"{left} commits are still in question").mark
            ),
        )
        # A build can fail by chance, so the next attempt tries the range's skipped commits again.
        retried = {commit.hash for commit in found[1:]}
        kept = {h: found for h, found in self.search.judgements.items() if h not in retried}
        state.save(replace(self.search, judgements=kept), self._file)
        if not retried:
            self._discard_the_snapshot()
        return found

    def run_at(self, commit: Commit) -> PairedRun:
        run = read_samples(self._of(commit, ".json"))
        if not isinstance(run, PairedRun):
            raise InputError(f"{self._of(commit, '.json')} holds no paired run")
        return run

    def _of(self, commit: Commit, ending: str) -> Path:
        return self.folder / (commit.hash[:12] + ending)

    def _judgement(self, commit: Commit, role: str) -> Judgement:
        judgement = self.search.judgements.get(commit.hash)
        if judgement is None:
            self._keep_the_good_end()
            started = time.monotonic()
            failure = self._build(commit, role)
            built = time.monotonic()
            judgement = replace(
                Judgement("skip", failure) if failure else self._measured(commit),
                build_seconds=round(built - started, 1),
                judging_seconds=round(time.monotonic() - built, 1),
            )
            if self.search.symptom:  # an end that failed gets another try
                self.search.judgements[commit.hash] = judgement
                state.save(self.search, self._file)
        console.note(outcome.step_line(str(commit), judgement))
        return judgement

    def _build(self, commit: Commit, role: str) -> str | None:
        """Why it failed, if it did."""
        console.note(f"building {commit} ({role})")
        log = self._of(commit, ".log")
        status = self.checkout.build(commit, self.judge.request.build_command, log)
        return f"its build exited with {status}; see {scrub(str(log))}" if status else None

    def _keep_the_good_end(self) -> None:
        if (self._snapshot / MANIFEST).exists():
            return
        if failure := self._build(self.good, "the good end"):
            raise InputError(f"the good end cannot be kept, as {failure}")
        self._discard_the_snapshot()
        console.note("keeping a snapshot of it")
        snapshots.take(self.interpreter, self.judge.setup, self._snapshot)

    def _discard_the_snapshot(self) -> None:
        shutil.rmtree(self._snapshot, ignore_errors=True)

    def _measured(self, commit: Commit) -> Judgement:
        interpreters = find_build(str(self._snapshot), {}), self.interpreter
        try:
            run, findings = self.judge.measure(interpreters, self.search.symptom)
        except preflight.Unloadable as error:
            if error.interpreter != self.interpreter:
                raise
            return Judgement("skip", scrub(str(error)))
        self.checkout.require_at(commit)
        Output(self._of(commit, ".json")).save(run)
        if symptom := self.search.symptom:
            mark = self._mark(run, symptom, commit)
        else:
            mark, symptom = "bad", self._symptom(run)
            self.search.symptom = symptom
        return outcome.judgement(mark, symptom.case.row, run, findings)

    def _mark(self, run: PairedRun, symptom: Symptom, commit: Commit) -> Mark:
        if marks.followed(run, symptom)[0].status != "ok":
            raise Inconclusive(f"{symptom.case.row} now fails at the good end; try again", run)
        if mark := marks.mark(run, symptom):
            return mark
        raise Inconclusive(f"still unsure of {commit}; {_REMEDY}", run)

    def _symptom(self, run: PairedRun) -> Symptom:
        if symptom := marks.symptom_of(run):
            setup = self.judge.setup
            return replace(
                symptom,
                timeout=setup.timeout,
                memory_limit=setup.memory_limit,
                allocator=setup.allocator,
            )
        if not any(result.status == "ok" for result in run.before.results):
            raise Inconclusive("no selected case runs at the good end", run)
        if not marks.is_no_worse(run):
            raise Inconclusive(f"the ends do not differ clearly enough; {_REMEDY}", run)
        if cost := marks.hidden_cost(run):
            raise Inconclusive(f"no typical call is slower at the bad end, but {cost}", run)
        self._discard_the_snapshot()
        raise Inconclusive("no case is slower, broken or different at the bad end", run)


def search(request: BisectRequest) -> tuple[Searcher, list[Commit]]:
    """The searcher with all that it found, and the suspects."""
    interpreter = find_build(request.build, {})
    if interpreter.snapshot:
        raise InputError("--build names a snapshot, which no command builds into")
    judge = Judge(request, console.chosen_workloads(request), claim_machine(request))
    with Checkout(request.repo, console.note) as checkout:
        good, bad = checkout.commit(request.good), checkout.commit(request.bad)
        commits.require_order(checkout, good, bad)
        for file in (Path(__file__), *(workload.path for workload in judge.workloads)):
            if checkout.tracks(file):
                raise InputError(f"{file} would change with each commit; use a copy outside git")

        question = [good.hash, bad.hash, request.build_command, interpreter.python, _asked(judge)]
        folder = checkout.store / hashlib.sha256(json.dumps(question).encode()).hexdigest()[:12]
        if folder.exists():
            console.note(f"going on from {folder}; delete it to search afresh")
        else:
            _refuse_bad_usage_early(interpreter, judge)
            console.note(f"the logs go to {folder}; the same command resumes the search")
        searcher = Searcher(checkout, good, interpreter, judge, folder)
        return searcher, searcher.suspects(bad)


def _asked(judge: Judge) -> list[object]:
    """What a resumed search shares with the stored one. A new flag's default changes nothing."""
    request, setup = judge.request, judge.setup
    chosen = {field.name: getattr(request, field.name) for field in fields(Selection)}
    return [
        sorted(flag for flag in chosen.items() if flag[1] != getattr(Selection(), flag[0])),
        [workload.version or workload.source_digest for workload in judge.workloads],
        [setup.threads, setup.gpu, setup.seed, request.margin, *filter(None, [request.allocator])],
    ]


def _refuse_bad_usage_early(interpreter: Interpreter, judge: Judge) -> None:
    """Such as a misspelt getter, before an hour of building. There may be no torch yet."""
    with contextlib.suppress(preflight.Unloadable), Pool(judge.setup, [interpreter]) as pool:
        judge.prepare(pool)
