"""Time the builds of two runs in turns, or that of one run against the build as it is now."""

from __future__ import annotations

import argparse
from pathlib import Path

from autograd_bench.cli import comparing, flags
from autograd_bench.cli.parser import request_from
from autograd_bench.comparison import compare
from autograd_bench.comparison.records import Comparison
from autograd_bench.comparison.request import COMPARE_BUDGET, CompareRequest
from autograd_bench.errors import InputError
from autograd_bench.output import console
from autograd_bench.results import writing
from autograd_bench.results.reading import read

FLAGS = {
    "files FILE *": "BEFORE and AFTER; BEFORE alone, for the build as it is now; or a saved ab",
    "--before FILE": "(default: before.txt)",
    "--after FILE": "(default: after.txt)",
    "--output FILE": "write the table here too, or to FILE.json the samples",
    "--budget SECONDS": "for the turns, or to add to saved ones; 0 judges the runs' own times "
    f"(default: {COMPARE_BUDGET})",
}
FLAGS |= comparing.FLAGS | flags.FILTERS | flags.PYTEST | flags.MEMORY
READERS = comparing.READERS | dict.fromkeys(("files", "--before", "--after"), Path)
CLASSIC_FLAGS = ("--before", "--after", "--output")


def execute(options: argparse.Namespace) -> int:
    paths, request = _files_to_compare(options), request_from(options, CompareRequest)
    named = [(str(path), read(path)) for path in paths]
    writing.require_spare({"--output": options.output}, paths)
    # With --format json, such a file is for the table.
    is_for_samples = (
        options.output and options.output.suffix.lower() == ".json" and options.format != "json"
    )
    samples = writing.Output(options.output, console.note) if is_for_samples else None

    def show(comparison: Comparison) -> None:
        comparing.print_comparison(comparison, options.format, None if samples else options.output)
        if samples and not comparison.samples:
            raise InputError(
                f"the builds took no turns, so there are no samples for {options.output}"
            )
        if samples and comparison.samples:
            samples.save(comparison.samples)

    comparison = compare.of_builds(named, request, interrupted=show)
    show(comparison)
    return comparing.gate_status(comparison, options)


def _files_to_compare(options: argparse.Namespace) -> list[Path]:
    if not options.files:
        return [options.before or Path("before.txt"), options.after or Path("after.txt")]
    if options.before or options.after or len(options.files) > 2:
        raise InputError("give two files: either BEFORE AFTER, or --before and --after")
    return list(options.files)
