"""The flags and the output shared by the commands that print a comparison."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from autograd_bench.cli import flags
from autograd_bench.comparison import gate
from autograd_bench.comparison import table as render
from autograd_bench.comparison.records import Comparison
from autograd_bench.output import console
from autograd_bench.plan.filters import select
from autograd_bench.privacy import without_folders

FORMATS = {"markdown": render.as_markdown, "classic": render.as_classic, "json": render.as_json}
FLAGS = flags.GATE | {flags.choice("--format", FORMATS): "(default: markdown)"}
READERS = {"--fail-on": lambda text: select(text, gate.FINDINGS, "verdict")}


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
    if is_markdown:
        console.deliver(partial(render.as_markdown, comparison), output)
    else:
        console.deliver(lambda _: FORMATS[format_name](comparison), output)


def gate_status(comparison: Comparison, options: argparse.Namespace) -> int:
    """Print whether the comparison passes `--fail-on`, and return the exit status for that."""
    own = gate.Gate.of(options.fail_on or [], options.tolerance, comparison.margin)
    status, lines = own.verdict_on(comparison)
    for line in lines:
        console.note(line)
    return status
