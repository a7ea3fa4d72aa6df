"""The steps of a search, over commits or builds: make one, mark it, and keep what was found."""

from __future__ import annotations

import abc
import json
import shutil
import time
from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path

from autograd_bench.bisection import marks, outcome, state
from autograd_bench.bisection.measure import Judge
from autograd_bench.bisection.state import Candidate, Judgement, Mark, Symptom
from autograd_bench.digests import short_hash
from autograd_bench.engine.launch import Interpreter, Unloadable
from autograd_bench.errors import InputError, trying_to
from autograd_bench.output import console
from autograd_bench.plan.selection import Selection
from autograd_bench.privacy import scrub
from autograd_bench.results.reading import read_samples
from autograd_bench.results.records import Run
from autograd_bench.results.writing import Output

_REMEDY = "run the same command with a larger --budget"


class Inconclusive(Exception):
    """The search cannot go on without guessing."""

    def __init__(self, message: str, run: Run) -> None:
        super().__init__(message)
        self.run = run


class Searcher(abc.ABC):
    marks_by_count = False
    """Whether a count may mark a step at once. The two last steps are then made again, for time."""

    def __init__(self, good: Candidate, judge: Judge, folder: Path) -> None:
        self.good, self.judge, self.folder = good, judge, folder
        self._file, self._snapshot = folder / "search.json", folder / "good"
        if self._file.exists():
            console.note(f"going on from {folder}; delete it to search afresh")
        with trying_to(f"write to {folder}"):
            folder.mkdir(parents=True, exist_ok=True)
        self.search = state.load(self._file)

    @abc.abstractmethod
    def _bisect(self, bad: Candidate) -> Sequence[Candidate]:
        """Bisect, and return the first bad candidate with the skipped ones that may precede it."""

    @abc.abstractmethod
    def _make_builds(self, candidate: Candidate, role: str) -> Sequence[Interpreter] | str:
        """Return the good build and the candidate's build, or the reason why it cannot be made."""

    def _before_a_step(self) -> None:
        """Do the preparations that should not count towards a candidate's time."""
        return

    def _require_unchanged(self, candidate: Candidate) -> None:
        """Refuse to go on with a build that has changed since it was made."""
        return

    def _remove_the_snapshot(self) -> None:
        """Remove the copy of the good end, which only further steps would have needed."""
        shutil.rmtree(self._snapshot, ignore_errors=True)

    def outcome(self, bad: Candidate) -> outcome.Outcome:
        """Run the whole search from its bad end, reusing the steps that were stored."""
        end = self._judge_or_recall(bad, "the bad end")
        if end.mark == "skip":
            raise InputError(f"the bad end cannot be judged, as {end.reason}")
        suspects = self._bisect(bad)
        # A build can fail by chance, so the next attempt tries the range's skipped ones again.
        retried = {candidate.key for candidate in suspects[1:]}
        kept = {key: step for key, step in self.search.judgements.items() if key not in retried}
        state.save(replace(self.search, judgements=kept), self._file)
        if not retried:
            self._remove_the_snapshot()
        run = read_samples(self._file_of(suspects[0], ".json"))
        if not run.is_paired:
            raise InputError(f"{self._file_of(suspects[0], '.json')} holds no paired run")
        return outcome.Outcome(self.good, suspects, self.search, run)

    def _file_of(self, candidate: Candidate, ending: str) -> Path:
        return self.folder / (candidate.stem + ending)

    def _mark_of(self, candidate: Candidate, left: int) -> Mark:
        role = f"{left} {candidate.kind}s are still in question"
        return self._judge_or_recall(candidate, role).mark

    def _judge_or_recall(self, candidate: Candidate, role: str) -> Judgement:
        """Return a candidate's stored judgement, or else build, time and store it."""
        judgement = self.search.judgements.get(candidate.key)
        if judgement is None:
            self._before_a_step()
            started = time.monotonic()
            made = self._make_builds(candidate, role)
            built = time.monotonic()
            judgement = replace(
                Judgement("skip", made)
                if isinstance(made, str)
                else self._time_and_mark(candidate, made),
                build_seconds=round(built - started, 1),
                judging_seconds=round(time.monotonic() - built, 1),
            )
            if self.search.symptom:  # an end that failed gets another try
                self.search.judgements[candidate.key] = judgement
                state.save(self.search, self._file)
        console.note(outcome.step_line(str(candidate), judgement))
        return judgement

    def _time_and_mark(
        self, candidate: Candidate, interpreters: Sequence[Interpreter]
    ) -> Judgement:
        """Time and mark a candidate. The first one is the bad end, and sets the symptom."""
        try:
            run, findings = self.judge.time_against_the_good_end(
                interpreters, self.search.symptom, self.marks_by_count
            )
        except Unloadable as error:
            if error.interpreter != interpreters[1]:
                raise
            return Judgement("skip", scrub(str(error)))
        self._require_unchanged(candidate)
        Output(self._file_of(candidate, ".json")).save(run)
        is_a_step = self.search.symptom is not None
        if symptom := self.search.symptom:
            mark = self._mark_or_give_up(run, symptom, candidate)
        else:
            mark, symptom = "bad", self._find_symptom(run)
            self.search.symptom = symptom
        is_provisional = self.marks_by_count and is_a_step and not marks.mark(run, symptom)
        judgement = outcome.sum_up_step(mark, symptom.case.row, run, findings)
        return replace(judgement, is_provisional=is_provisional)

    def _mark_or_give_up(self, run: Run, symptom: Symptom, candidate: Candidate) -> Mark:
        """Return the mark that the samples allow, or raise Inconclusive."""
        if marks.followed_pair(run, symptom)[0].status != "ok":
            raise Inconclusive(f"{symptom.case.row} now fails at the good end; try again", run)
        for way in (marks.mark, marks.mark_by_count, marks.mark_when_time_is_up):
            if mark := way(run, symptom):
                return mark
        raise Inconclusive(f"still unsure of {candidate}; {_REMEDY}", run)

    def _find_symptom(self, run: Run) -> Symptom:
        """Return how the bad end is worse, or raise Inconclusive with the reason."""
        sought = self.judge.request.sought
        if symptom := marks.symptom_of(run, sought, is_last_chance=True):
            setup = self.judge.setup
            return replace(
                symptom,
                timeout=setup.timeout,
                memory_limit=setup.memory_limit,
                allocator=marks.allocator_of(run, symptom) or setup.allocator,
            )
        if not any(result.status == "ok" for result in run.before.results):
            raise Inconclusive("no selected case runs at the good end", run)
        if "slower" in sought.fail_on and not marks.is_no_worse(run):
            doubt = "too few rounds to know by how much the ends differ, if at all"
            raise Inconclusive(f"{doubt}; {_REMEDY}", run)
        if cost := marks.describe_hidden_cost(run):
            raise Inconclusive(f"no typical call is slower at the bad end, but {cost}", run)
        self._remove_the_snapshot()
        asked = self.judge.request.fail_on
        worse = f"fails on {','.join(asked)}" if asked else "is slower, broken or different"
        raise Inconclusive(f"no case {worse} at the bad end", run)


def folder_name(question: list[object], judge: Judge) -> str:
    """Name a search's folder after its arguments, so that the same command finds it again."""
    return short_hash(json.dumps([*question, _arguments_that_must_match(judge)]).encode())


def _arguments_that_must_match(judge: Judge) -> list[object]:
    """Return the arguments that must be equal for a stored search to be resumed.

    A new flag's default changes nothing.
    """
    request, setup = judge.request, judge.setup
    chosen = {field.name: getattr(request, field.name) for field in fields(Selection)}
    return [
        sorted(flag for flag in chosen.items() if flag[1] != getattr(Selection(), flag[0])),
        [workload.version or workload.source_digest for workload in judge.workloads],
        [setup.threads, setup.gpu, setup.seed, request.margin, *filter(None, [request.allocator])],
        *([[request.fail_on, request.tolerance]] if request.fail_on else []),
    ]
