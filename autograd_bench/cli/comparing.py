"""The flags and the output shared by the commands that print a comparison."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from autograd_bench.cli.parser import Parser, flag_type
from autograd_bench.comparison import gate
from autograd_bench.comparison import table as render
from autograd_bench.comparison.records import Comparison
from autograd_bench.output import console
from autograd_bench.plan.filters import select
from autograd_bench.plan.validation import percentage
from autograd_bench.privacy import without_folders

FORMATS = {"markdown": render.as_markdown, "classic": render.as_classic, "json": render.as_json}


def add_arguments(parser: Parser, reads_files: bool = False) -> None:
    add_threshold(parser, reads_files)
    add_gate(
        parser,
        "exit with 1 if a row has one of these verdicts, such as slower,broken,differs, or holds "
        "more memory",
        "the slowdown that --fail-on slower has to rule out in each row, or else exit with 3, and ",
    )
    parser.add_format(FORMATS)


def add_gate(parser: Parser, what_it_does: str, what_else_is_tolerated: str = "") -> None:
    parser.add_argument(
        "--fail-on",
        type=lambda text: select(text, gate.FINDINGS, "verdict"),
        default=[],
        metavar="VERDICTS",
        help=what_it_does,
    )
    parser.add_argument(
        "--tolerance",
        type=flag_type(percentage),
        metavar="PERCENT",
        help=f"{what_else_is_tolerated}the growth that --fail-on memory allows "
        "(default: 10, or the threshold if that is more)",
    )


def add_threshold(parser: Parser, reads_files: bool = False) -> None:
    file_default = ", or a saved ab's own" if reads_files else ""
    parser.add_argument(
        "--threshold",
        type=flag_type(percentage),
        metavar="PERCENT",
        help=f"a smaller change counts as none (default: 2; 0.3 for instructions{file_default})",
    )


def print_comparison(
    comparison: Comparison,
    format_name: str,
    output: Path | None = None,
    warned_of: Sequence[str] = (),
) -> None:
    """Print a comparison and write it to `output`. New warnings go to standard error too."""
    is_markdown = format_name == "markdown"
    # Or the warnings are part of the text that the user is looking at, though without their paths.
    is_in_view = is_markdown and sys.stdout.isatty()
    for warning in comparison.warnings:
        if warning not in warned_of and not (is_in_view and without_folders(warning) == warning):
            console.warning(warning)
    console.deliver(
        lambda aligned: (
            render.as_markdown(comparison, aligned)
            if is_markdown
            else FORMATS[format_name](comparison)
        ),
        output,
    )


def gate_status(comparison: Comparison, options: argparse.Namespace) -> int:
    """Print whether the comparison passes `--fail-on`, and return the exit status for that."""
    own = gate.Gate.of(options.fail_on, options.tolerance, comparison.margin)
    status, lines = own.verdict_on(comparison)
    for line in lines:
        console.note(line)
    return status
