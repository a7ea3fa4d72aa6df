"""Compare two saved runs, and print a table for the pull request."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path

from autograd_bench.cli import comparing
from autograd_bench.cli.parser import Parser
from autograd_bench.errors import InputError
from autograd_bench.results import samples_file, writing
from autograd_bench.results.reading import read
from autograd_bench.results.records import PairedRun, Run, Table
from autograd_bench.stats import paired, saved_runs
from autograd_bench.stats.verdicts import Comparison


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
    add("--output", metavar="FILE", help="write the table here too")
    comparing.add_arguments(parser)


def execute(parser: Parser, arguments: Sequence[str]) -> int:
    options = parser.parse(arguments)
    paths = _paths(options)
    comparison = compared(paths, options.threshold)
    if options.output:
        output = Path(options.output)
        _refuse_to_overwrite_inputs(output, paths)
        writing.write_in_place(output, comparing.FORMATS[options.format](comparison))
    comparing.show(comparison, options.format)
    return comparing.gate_status(comparison, options.fail_on)


def _paths(options: argparse.Namespace) -> list[Path]:
    if not options.files:
        return [options.before or Path("before.txt"), options.after or Path("after.txt")]
    if options.before or options.after or len(options.files) > 2:
        raise InputError("give two files: either BEFORE AFTER, or --before and --after")
    return list(options.files)


def compared(paths: Sequence[Path | Run], threshold: float | None) -> Comparison:
    sides: list[Run | Table] = []
    for source in paths:
        content, path = ([source], "that") if isinstance(source, Run) else (read(source), source)
        holds_both = isinstance(content, PairedRun) or len(content) == 2
        if len(paths) == 1 and not holds_both:
            raise InputError(f"{path} holds one run; give the other file too")
        if len(paths) == 2 and holds_both:
            raise InputError(f"{path} holds both sides of a comparison; give it alone")
        if isinstance(content, PairedRun):
            return paired.compare(content, content.margin if threshold is None else threshold)
        sides.extend(content)
    before, after = sides
    margin = comparing.DEFAULT_MARGIN if threshold is None else threshold
    return saved_runs.compare(before, after, margin)


def _refuse_to_overwrite_inputs(output: Path, paths: list[Path]) -> None:
    writing.require_writable(output)
    for path in (*paths, *map(samples_file.path_beside, paths)):
        if output.exists() and path.exists() and output.samefile(path):
            raise InputError(f"--output would overwrite the results in {path}")
