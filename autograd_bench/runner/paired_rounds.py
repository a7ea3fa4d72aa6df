"""The schedule of `ab`: rounds in fresh pairs of workers, over the undecided rows."""

from __future__ import annotations

import random
import tempfile
import time
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from autograd_bench.plan.case import Row
from autograd_bench.plan.selection import Job
from autograd_bench.plan.tasks import Api
from autograd_bench.results.records import PairedRun, Result
from autograd_bench.runner import checking, same_data, slices
from autograd_bench.runner.bench import Crowded
from autograd_bench.runner.load import LoadMeter
from autograd_bench.runner.pair import SIDES, Pair
from autograd_bench.runner.rounds import Step, calls_in_round, may_share_its_worker
from autograd_bench.runner.slices import ResultPair, Share
from autograd_bench.stats import agreement, paired, pairing

# A round's error is its processes' luck, which only more rounds reduce, plus the noise between
# slices, which more time does. So a pair of workers is timed for about its start-up's length.
_TIMED_SECONDS_A_PAIR = 4.0
_LEAST_SECONDS_A_CASE = 0.15
# Hours of the quickest calls. Many more would not fit in a file that the readers accept.
_MOST_SAMPLES = 12_000_000


class Schedule:
    def __init__(
        self,
        pair: Pair,
        jobs: Sequence[Job],
        run: PairedRun,
        started: float,
        budget: float,
        survey: bool = False,
    ) -> None:
        """A survey gives each row every round, decided or not, and little time in each."""
        self._pair, self._run, self._is_survey = pair, run, survey
        self._jobs = {job.workload.name: job for job in jobs}
        self._started, self._budget = started, budget
        self._settings = run.before.settings
        self._decided: set[Row] = set()
        self._samples = 0

    def steps(self) -> Iterator[Step]:
        """The first round also checks each case, and is always completed."""
        with tempfile.TemporaryDirectory(prefix="autograd-bench-") as tapes:
            for index in range(max(1, self._settings.rounds)):
                if not self._open_cases() or (index and self._is_spent()):
                    break
                yield from self._round(index, Path(tapes))
        self._pair.retire()
        self._run.seconds = time.monotonic() - self._started
        self._run.before.finished = self._run.after.finished = True

    def job_of(self, model: str) -> Job:
        """With its tape, if it needed one. That lasts as long as the steps do."""
        return self._jobs[model]

    def share_done(self) -> float:
        """Of the budget or of the rounds, whichever will end first. Decisions may end it sooner."""
        rounds = len(self._run.before.readings) / len(self._jobs)
        spent = (time.monotonic() - self._started) / self._budget
        return min(1.0, max(spent, rounds / max(1, self._settings.rounds)))

    def _round(self, index: int, tapes: Path) -> Iterator[Step]:
        stage = f"round {index + 1}, {len(self._open_cases())} undecided"
        if index:  # the first round has the workers that described the builds
            self._pair.renew()
        for model in self._jobs:
            if not self._open_cases(model) or (index and self._is_spent()):
                continue
            of_model = self._results(model)
            if not index:
                yield Step("checking", model)
                self._pair.with_room_for(partial(self._check, model, tapes))
                yield Step("checking", model, [r for r in of_model if r.status != "ok"])
            if self._settings.rounds and self._open_cases(model):
                yield Step(stage, model)
                yield Step(stage, model, self._time(model, index))
            elif not index:
                yield Step("checking", model, [r for r in of_model if r.status == "ok"])
            if not self._shares_workers(model):
                self._pair.retire()

    def _check(self, model: str, tapes: Path) -> None:
        job = self._jobs[model]
        self._pair.launch(self._apis())
        if not job.tape and not same_data.draws_alike(self._pair, job):
            if taped := same_data.on_tape(self._pair, job, tapes):
                job = self._jobs[model] = taped
            elif model not in self._run.unequal_data:
                self._run.unequal_data.append(model)
        for side in SIDES:
            results = [pair[side] for pair in self._run.pairs if pair[side].case.model == model]
            if untried := [result for result in results if result.status is None]:
                with self._pair.turn(side) as bench:
                    list(checking.check(bench, job, untried))
        pairs = [pair for pair in self._run.pairs if pair[0].case.model == model]
        if any(agreement.difference(*pair) for pair in pairs):
            same_data.confirm_repeatable(self._pair, job, pairs)

    def _time(self, model: str, index: int) -> list[Result]:
        job, cases = self._jobs[model], self._open_cases(model)
        seconds = self._seconds_a_case(model)
        meter = LoadMeter(self._pair.cpu_seconds)
        if model not in self._run.by_process:
            try:
                for results in cases:
                    if index and self._is_spent():
                        break
                    share = self._share(index, seconds)
                    self._pair.launch(self._apis(), share.first)
                    slices.by_slices(self._pair, job, results, share)
            except Crowded:
                self._run.by_process.append(model)
        if model in self._run.by_process:
            due = [pair for pair in self._open_cases(model) if len(pair[0].rounds) == index]
            slices.by_processes(self._pair, job, due, self._share(index, seconds))

        reading = meter.reading(index, model)
        self._run.before.readings.append(reading)
        self._run.after.readings.append(reading)
        self._run.seconds = time.monotonic() - self._started
        self._note_decisions(model)
        self._samples += sum(len(old.rounds[-1].seconds) * 2 for old, _ in cases if old.rounds)
        return [result for results in cases for result in results]

    def _seconds_a_case(self, model: str) -> float:
        if self._is_survey:
            return 2 * _LEAST_SECONDS_A_CASE
        together = (
            filter(self._shares_workers, self._jobs) if self._shares_workers(model) else [model]
        )
        rows = sum(len(self._open_cases(other)) for other in together)
        return max(_TIMED_SECONDS_A_PAIR / rows, _LEAST_SECONDS_A_CASE)

    def _shares_workers(self, model: str) -> bool:
        return may_share_its_worker(self._jobs[model], self._results(model))

    def _results(self, model: str) -> list[Result]:
        return [result for pair in self._run.pairs for result in pair if result.case.model == model]

    def _share(self, index: int, seconds: float) -> Share:
        total = self._settings.calls
        calls = calls_in_round(total, self._settings.rounds, index) if total else None
        # Not by --seed: with one order for every table, its luck would be a bias.
        return Share(index, random.choice(SIDES), seconds, calls)

    def _note_decisions(self, model: str) -> None:
        error_rate = paired.row_error_rate(self._run)
        for before, after in self._open_cases(model):
            if before.rounds and self._settings.calls is None and not self._is_survey:
                location = paired.locate_ratio(before, after)
                if paired.is_decided(location, error_rate, self._run.margin):
                    self._decided.add(before.case.row)

    def _open_cases(self, model: str | None = None) -> list[ResultPair]:
        return [
            (before, after)
            for before, after in self._run.pairs
            if model in (None, before.case.model)
            and before.case.row not in self._decided
            and pairing.may_be_timed(before, after)
        ]

    def _apis(self) -> list[Api]:
        """Once no open row needs torch.func, workers are spared its imports."""
        return sorted({before.case.api for before, _ in self._open_cases()})

    def _is_spent(self) -> bool:
        return time.monotonic() - self._started >= self._budget or self._samples > _MOST_SAMPLES
