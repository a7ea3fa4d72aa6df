"""Say where a case's time and memory go or, given two builds, what changed between them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from autograd_bench.cli import comparing, selecting
from autograd_bench.cli.parser import Parser, request_from
from autograd_bench.explanation import traces
from autograd_bench.explanation.measure import (
    DEFAULT_ROUNDS,
    Explained,
    ExplainRequest,
    explain_cases,
)
from autograd_bench.output import console
from autograd_bench.results import writing


def add_arguments(parser: Parser) -> None:
    add = parser.add_argument
    add(
        "runs",
        nargs="*",
        metavar="FILE",
        help="the BEFORE and AFTER of `compare`, for their builds and cases",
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

    record = explain_cases(request_from(options, ExplainRequest), deliver)
    return selecting.exit_status(record.sides[-1].results)
