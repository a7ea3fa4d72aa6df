"""Say where a case's time and memory go or, given two builds, what changed between them."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from autograd_bench.builds import unstored_flags
from autograd_bench.cli import ab, comparing, resuming, selecting
from autograd_bench.cli.parser import Parser, request_from
from autograd_bench.comparison import compare
from autograd_bench.comparison.request import CompareRequest
from autograd_bench.errors import InputError
from autograd_bench.explanation import traces
from autograd_bench.explanation.measure import (
    DEFAULT_ROUNDS,
    Explained,
    ExplainRequest,
    explain_cases,
)
from autograd_bench.output import console
from autograd_bench.results import writing
from autograd_bench.results.reading import read
from autograd_bench.results.records import Run


def add_arguments(parser: Parser) -> None:
    add = parser.add_argument
    add(
        "runs",
        nargs="*",
        metavar="FILE",
        help="BEFORE and AFTER, BEFORE alone, or saved samples, as for `compare`",
    )
    selecting.add_builds(parser)
    add(
        "--rounds",
        metavar="N",
        help=f"fresh pairs of processes, for two builds (default: {DEFAULT_ROUNDS})",
    )
    comparing.add_threshold(parser)
    add("--instructions", action="store_true", help="count instructions too, under Callgrind")
    add("--trace", type=Path, metavar="FILE", help="write one call of each case here, for Perfetto")
    add("--output", type=Path, metavar="FILE", help="write the explanation here too")
    parser.add_format()
    selecting.add_arguments(parser, with_compile=False)


def execute(parser: Parser, arguments: Sequence[str]) -> int:
    options = parser.parse(arguments)
    writing.require_spare({"--trace": options.trace, "--output": options.output})

    def deliver(explained: Explained) -> None:
        console.deliver(partial(explained.text, options.format), options.output)
        if options.trace:
            writing.write_in_place(options.trace, traces.joined(explained.traces))
            console.note(f"open {options.trace} in https://ui.perfetto.dev")

    record = explain_cases(_request(parser, options), deliver)
    return selecting.exit_status(record.sides[-1].results)


def _request(parser: Parser, options: argparse.Namespace) -> ExplainRequest:
    """Return the request. A saved comparison gives its own builds and cases."""
    saved = read(Path(options.runs[0])) if len(options.runs) == 1 else None
    if not (isinstance(saved, Run) and saved.is_paired):
        return request_from(options, ExplainRequest)
    if saved.further:
        raise InputError(
            f"{options.runs[0]} compares {len(saved.sides)} builds, and explain takes two"
        )
    own = request_from(options, ExplainRequest)
    comparison = compare.of_saved([(own.runs[0], saved)], request_from(options, CompareRequest))
    if saved.is_of_kept_runs:
        return replace(own, runs=saved.before.arguments[1::2], saved=comparison)
    if not unstored_flags.was_made_here(saved.before):
        raise InputError(
            f"{own.runs[0]} was not made by this user, so its flags are not run; name the builds "
            "with --before and --after"
        )
    ab.add_arguments(of_ab := Parser(prog=parser.prog))
    stored = request_from(resuming.with_stored_flags(of_ab, [], saved), ExplainRequest)
    return replace(
        stored,
        metric="time",
        rounds=own.rounds,
        instructions=own.instructions,
        trace=own.trace,
        saved=comparison,
    )
