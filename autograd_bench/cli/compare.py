"""Compare two runs by timing their kept builds in turns, and print the table."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from autograd_bench.cli import comparing
from autograd_bench.cli.parser import Parser, file_or_none, flag_type
from autograd_bench.comparison import gate, stored
from autograd_bench.comparison.kept_runs import DEFAULT_BUDGET, Turns
from autograd_bench.errors import InputError
from autograd_bench.plan import validation
from autograd_bench.results import writing
from autograd_bench.results.reading import read, without_the_collector


def add_arguments(parser: Parser) -> None:
    parser.classic_flags = ("--before", "--after", "--output")
    add = parser.add_argument
    add(
        "files",
        nargs="*",
        type=Path,
        metavar="FILE",
        help="BEFORE and AFTER, or one file that holds both sides",
    )
    add("--before", type=Path, metavar="FILE", help="(default: before.txt)")
    add("--after", type=Path, metavar="FILE", help="(default: after.txt)")
    add("--output", type=file_or_none, metavar="FILE", help="write the table here too")
    add(
        "--budget",
        type=flag_type(validation.number_or_zero),
        metavar="SECONDS",
        help="for the turns, or to add to saved ones; 0 judges the runs' own times "
        f"(default: {DEFAULT_BUDGET})",
    )
    comparing.add_arguments(parser, reads_files=True)


def execute(parser: Parser, arguments: Sequence[str]) -> int:
    options = parser.parse(arguments)
    paths = _files_to_compare(options)
    with without_the_collector():
        named = [(path, read(path)) for path in paths]
    writing.require_spare({"--output": options.output}, paths)
    show = partial(comparing.print_comparison, format_name=options.format, output=options.output)
    turns = Turns(options.budget, True, gate.needs_intervals(options.fail_on), interrupted=show)
    comparison = stored.compare(named, options.threshold, turns)
    show(comparison)
    return comparing.gate_status(comparison, options.fail_on)


def _files_to_compare(options: argparse.Namespace) -> list[Path]:
    if not options.files:
        return [options.before or Path("before.txt"), options.after or Path("after.txt")]
    if options.before or options.after or len(options.files) > 2:
        raise InputError("give two files: either BEFORE AFTER, or --before and --after")
    return list(options.files)
