"""Time this build of torch, in rounds of fresh processes."""

from __future__ import annotations

import argparse
import sys

from autograd_bench.cli import flags, resuming
from autograd_bench.cli.parser import request_from
from autograd_bench.results.records import exit_status
from autograd_bench.runs import table
from autograd_bench.runs.measure import DEFAULT_ROUNDS, RunRequest, time_build

FLAGS = {
    "--output FILE": "write the classic table here, and the samples beside it",
    "--no-keep": "do not keep the build for `compare` to time again",
    "--resume": "finish the interrupted run in --output",
    "--rounds N": f"fresh processes for each case (default: {DEFAULT_ROUNDS}; 2 for long calls)",
    "--num-iters N": "timed calls for each case, over all rounds (default: as time allows)",
}
FLAGS |= flags.FORMAT | flags.CASES | flags.COMPILE | flags.METRIC | flags.SHARD | flags.MACHINE


def execute(options: argparse.Namespace) -> int:
    stored = resuming.read_run_to_resume(options, "run") if options.resume else None
    if stored:
        options = resuming.with_stored_flags(options.parser, options.typed, stored)
    is_markdown = options.format == "markdown"
    side = time_build(request_from(options, RunRequest), stored, prints_results=is_markdown).before
    if is_markdown:
        sys.stdout.write("\n" + table.as_markdown(side, aligned=sys.stdout.isatty()))
    else:
        sys.stdout.write(table.as_json(side))
    return exit_status(side.results)
