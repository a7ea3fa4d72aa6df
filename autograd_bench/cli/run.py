"""Time this build of torch, in rounds of fresh processes."""

from __future__ import annotations

import sys
from collections.abc import Sequence

from autograd_bench.cli import resuming, selecting
from autograd_bench.cli.parser import Parser, file_or_none, request_from
from autograd_bench.runs import table
from autograd_bench.runs.measure import DEFAULT_ROUNDS, RunRequest, time_build


def add_arguments(parser: Parser) -> None:
    add = parser.add_argument
    add(
        "--output",
        type=file_or_none,
        metavar="FILE",
        help="write the classic table here, and the samples beside it",
    )
    add("--no-keep", action="store_true", help="do not keep the build for `compare` to time again")
    add("--resume", action="store_true", help="finish the interrupted run in --output")
    add(
        "--rounds",
        metavar="N",
        help=f"fresh processes for each case (default: {DEFAULT_ROUNDS}; 2 for long calls)",
    )
    add(
        "--num-iters",
        metavar="N",
        help="timed calls for each case, over all rounds (default: fitted to a time budget)",
    )
    parser.add_format()
    selecting.add_arguments(parser, with_shard=True, with_metric=True)


def execute(parser: Parser, arguments: Sequence[str]) -> int:
    options, stored = parser.parse(arguments), None
    if options.resume:
        stored = resuming.read_run_to_resume(options, "run")
        options = resuming.with_stored_flags(parser, options.typed, stored)
    is_markdown = options.format == "markdown"
    (side,) = time_build(
        request_from(options, RunRequest), stored, prints_results=is_markdown
    ).sides
    if is_markdown:
        sys.stdout.write("\n" + table.as_markdown(side, aligned=sys.stdout.isatty()))
    else:
        sys.stdout.write(table.as_json(side))
    return selecting.exit_status(side.results)
