"""Compare builds of torch, revisions of your project, or two settings, by timing them in turns."""

from __future__ import annotations

import argparse
import math

from autograd_bench.cli import comparing, flags, resuming
from autograd_bench.cli.parser import request_from
from autograd_bench.comparison import from_turns
from autograd_bench.comparison.ab import compare_builds
from autograd_bench.comparison.request import AB_BUDGET, AbRequest
from autograd_bench.explanation.measure import add_summaries
from autograd_bench.results.records import Run, exit_status

FLAGS = flags.BUILDS | {
    "--budget SECONDS": f"stop then, even with rows undecided (default: {AB_BUDGET})",
    "--rounds N": "stop after N rounds",
    "--num-iters N": "timed calls for each case and side, in place of sampling until decided",
    "--output FILE": "save the samples, for `compare FILE`",
    "--resume": "add time to the comparison in --output, or finish it",
    "--explain": "add a sentence on the cause of each changed row",
}
FLAGS |= comparing.FLAGS | flags.CASES | flags.COMPILE | flags.METRIC | flags.SHARD | flags.MACHINE
READERS = comparing.READERS


def execute(options: argparse.Namespace) -> int:
    stored = resuming.read_run_to_resume(options, "ab") if options.resume else None
    if stored:
        options = _options_for_resuming(options, stored)
    statuses = []

    def deliver(run: Run, warned_of: list[str]) -> None:
        comparison = from_turns.comparison(run, run.margin)
        comparing.print_comparison(comparison, options.format, warned_of=warned_of)
        if run.finished:
            statuses.append(comparing.gate_status(comparison, options))

    explain = add_summaries if options.explain else None
    run = compare_builds(request_from(options, AbRequest), stored, deliver, explain=explain)
    # What fails on the old build alone is `fixed`, which is no failure.
    later = [result for side in run.sides[1:] for result in side.results]
    return statuses[0] if options.fail_on else exit_status(later)


def _options_for_resuming(typed: argparse.Namespace, stored: Run) -> argparse.Namespace:
    """Return the options to resume a comparison with.

    An interrupted comparison gets the rest of its budget, and one that ended gets it again.
    """
    options = resuming.with_stored_flags(typed.parser, typed.typed, stored)
    if typed.after:  # or they would be further builds
        options.after = typed.after
    if stored.finished and options.num_iters is None:
        options.rounds = typed.rounds
    if (
        not stored.finished
        and not typed.budget
        and (seconds := request_from(options, AbRequest).seconds) < math.inf
    ):
        options.budget = seconds - stored.seconds % seconds
    return options
