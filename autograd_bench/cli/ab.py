"""Compare two builds of torch, or two settings of one, by timing them in turns."""

from __future__ import annotations

import argparse
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from autograd_bench.cli import comparing, console, selecting
from autograd_bench.cli.parser import Parser, assignment, positive_number, whole_number
from autograd_bench.cli.progress import progress
from autograd_bench.errors import InputError
from autograd_bench.plan.selection import Job, Selection, choose_workloads, plan_jobs
from autograd_bench.plan.tasks import APIS
from autograd_bench.plan.workloads import Workload
from autograd_bench.results.records import PairedRun, Settings
from autograd_bench.results.writing import Output
from autograd_bench.runner import preflight
from autograd_bench.runner.bench import Crowded, Setup
from autograd_bench.runner.builds import find_build
from autograd_bench.runner.pair import AFTER, BEFORE, SIDES, Pair
from autograd_bench.runner.paired_rounds import Schedule
from autograd_bench.runner.rounds import Step
from autograd_bench.stats import conditions, paired

_DEFAULT_BUDGET, _QUICK_BUDGET = 600, 120
_MOST_ROUNDS = 10_000
_ROUNDS_FOR_FIXED_CALLS = 8
# A long run's file grows large, and writing it takes from the budget.
_SECONDS_BETWEEN_SAVES = 10


def add_arguments(parser: Parser) -> None:
    add = parser.add_argument
    for side in ("before", "after"):
        add(
            f"--{side}",
            metavar="BUILD",
            help="an interpreter, a virtualenv or conda folder, or a snapshot (default: this one)",
        )
        add(
            f"--{side}-env",
            type=assignment,
            action="append",
            default=[],
            metavar="NAME=VALUE",
            help="an environment variable for that side alone; repeatable",
        )
    add(
        "--budget",
        type=positive_number,
        metavar="SECONDS",
        help=f"stop then, even with rows undecided (default: {_DEFAULT_BUDGET})",
    )
    add("--rounds", type=whole_number(1, _MOST_ROUNDS), metavar="N", help="stop after N rounds")
    add(
        "--num-iters",
        type=whole_number(0),
        metavar="N",
        help="timed calls for each case and side, in place of sampling until decided",
    )
    add("--output", metavar="FILE", help="save the samples, for `compare FILE`")
    comparing.add_arguments(parser)
    selecting.add_arguments(parser)


def execute(parser: Parser, arguments: Sequence[str]) -> int:
    started = time.monotonic()
    options = parser.parse(arguments)
    output = Output(Path(options.output)) if options.output else None
    before = find_build(options.before, dict(options.before_env))
    after = find_build(options.after, dict(options.after_env))
    selection = selecting.selection_from(options)
    workloads = choose_workloads(selection)
    selecting.note_models_left_out(selection, workloads)
    setup = selecting.claim_machine(options)
    budget = options.budget or (_QUICK_BUDGET if options.quick else _DEFAULT_BUDGET)

    with Pair(before, after, setup) as pair:
        try:
            jobs, run = _prepare(pair, selection, workloads, options, setup)
        except Crowded:
            pair.has_room_for_both = False
            jobs, run = _prepare(pair, selection, workloads, options, setup)
        early_warnings = list(conditions.paired_warnings(run))
        for warning in early_warnings:
            console.warning(warning)
        _follow(Schedule(pair, jobs, run, started, budget).steps(), run, output, started, budget)

    comparing.show(paired.compare(run, run.margin), options.format, early_warnings)
    return selecting.exit_status([*run.before.results, *run.after.results])


def _prepare(
    pair: Pair,
    selection: Selection,
    workloads: list[Workload],
    options: argparse.Namespace,
    setup: Setup,
) -> tuple[list[Job], PairedRun]:
    pair.renew()
    pair.launch([selection.api] if selection.api else APIS)
    identities = []
    for side in SIDES:
        with pair.turn(side) as bench:
            identities.append(preflight.identify(bench))
    old_device, new_device = (device.kind for _, device in identities)
    if old_device != new_device:
        raise InputError(
            f"the before build would run on {old_device}, and the after build on {new_device}; "
            "--gpu -1 puts both on the CPU"
        )
    with pair.turn(AFTER) as bench:
        workloads = [preflight.with_parameters(bench, workload) for workload in workloads]
    jobs = plan_jobs(selection, workloads, new_device)
    settings = _settings(options, setup)
    runs = [preflight.new_run(jobs, settings, *identity, options.typed) for identity in identities]
    margin = comparing.DEFAULT_MARGIN if options.threshold is None else options.threshold
    return jobs, PairedRun(runs[BEFORE], runs[AFTER], margin)


def _settings(options: argparse.Namespace, setup: Setup) -> Settings:
    rounds = options.rounds or _MOST_ROUNDS
    if options.num_iters is not None:
        rounds = min(options.rounds or _ROUNDS_FOR_FIXED_CALLS, options.num_iters)
    return Settings(setup.threads, setup.seed, rounds, options.num_iters, options.cpus)


def _follow(
    steps: Iterator[Step], run: PairedRun, output: Output | None, started: float, budget: float
) -> None:
    has_results, saved_at = False, -float("inf")
    try:
        with progress() as report:
            for step in steps:
                now = time.monotonic()
                report(f"{step.stage}: {step.model}", min(1.0, (now - started) / budget))
                has_results = has_results or bool(step.results)
                if output and step.results and now - saved_at > _SECONDS_BETWEEN_SAVES:
                    output.save(run)
                    saved_at = now
                for result in step.results:
                    if result.status not in (None, "ok"):
                        side = "before" if any(result is r for r in run.before.results) else "after"
                        console.note(
                            f"{side}: {result.case.row}: {result.status}: {result.message}"
                        )
    finally:
        if output and has_results:
            output.save(run)
            if output.samples and not run.finished:
                console.note(f"results so far are in {output.samples}; `compare` reads them")
