"""Compare builds of torch, revisions of your project, or two settings, by timing them in turns."""

from __future__ import annotations

import argparse
import math
from collections.abc import Sequence

from autograd_bench.cli import comparing, resuming, selecting
from autograd_bench.cli.parser import Parser, file_or_none, request_from
from autograd_bench.comparison import paired
from autograd_bench.comparison.measure import DEFAULT_BUDGET, AbRequest, measure
from autograd_bench.results.records import PairedRun


def add_arguments(parser: Parser) -> None:
    add = parser.add_argument
    selecting.add_builds(parser, takes_several=True)
    add(
        "--budget",
        metavar="SECONDS",
        help=f"stop then, even with rows undecided (default: {DEFAULT_BUDGET})",
    )
    add("--rounds", metavar="N", help="stop after N rounds")
    add(
        "--num-iters",
        metavar="N",
        help="timed calls for each case and side, in place of sampling until decided",
    )
    add("--output", type=file_or_none, metavar="FILE", help="save the samples, for `compare FILE`")
    add(
        "--resume", action="store_true", help="add time to the comparison in --output, or finish it"
    )
    comparing.add_arguments(parser)
    selecting.add_arguments(parser, with_shard=True, with_metric=True)


def execute(parser: Parser, arguments: Sequence[str]) -> int:
    if "--resume" in arguments:
        parser.hints = {**parser.hints, "": "the file to resume is named with --output"}
    options, stored = parser.parse(arguments), None
    if options.resume:
        stored = resuming.stored(options, PairedRun)
        options = _resumed(parser, options, stored)
    statuses = []

    def deliver(run: PairedRun, warned_of: list[str]) -> None:
        comparison = paired.compare(run, run.margin)
        comparing.show(comparison, options.format, warned_of=warned_of)
        if run.finished:
            statuses.append(comparing.gate_status(comparison, options.fail_on))

    run = measure(request_from(options, AbRequest), stored, deliver)
    return max(*statuses, selecting.exit_status([r for side in run.sides for r in side.results]))


def _resumed(parser: Parser, typed: argparse.Namespace, stored: PairedRun) -> argparse.Namespace:
    """An interrupted comparison gets the rest of its budget, and one that ended gets it again."""
    options = resuming.with_stored_flags(parser, typed.typed, stored.before)
    if typed.after:  # or they would be further builds
        options.after = typed.after
    elif not stored.further and options.after:
        options.after = options.after[-1:]  # in version 1, the last one counted
    has_ended = stored.finished or any(r.last_look is not None for r in stored.before.results)
    if has_ended and options.num_iters is None:
        options.rounds = typed.rounds
    if (
        not stored.finished
        and not typed.budget
        and (seconds := request_from(options, AbRequest).seconds) < math.inf
    ):
        options.budget = seconds - stored.seconds % seconds
    return options
