"""Say where a case's time and memory go or, given two builds, what changed between them."""

from __future__ import annotations

import argparse
from dataclasses import replace
from functools import partial
from pathlib import Path

from autograd_bench.builds import unstored_flags
from autograd_bench.cli import ab, flags, resuming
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
from autograd_bench.results.records import Run, exit_status

FLAGS = flags.BUILDS | {
    "runs FILE *": "BEFORE and AFTER, BEFORE alone, or saved samples, as for `compare`",
    "--rounds N": f"fresh pairs of processes, for two builds (default: {DEFAULT_ROUNDS})",
    "--instructions": "count instructions too, under Callgrind",
    "--trace FILE": "write one call of each case here, for Perfetto",
    "--output FILE": "write the explanation here too",
}
FLAGS |= flags.THRESHOLD | flags.FORMAT | flags.CASES | flags.MACHINE
READERS = {"--trace": Path}


def execute(options: argparse.Namespace) -> int:
    writing.require_spare({"--trace": options.trace, "--output": options.output})

    def deliver(explained: Explained) -> None:
        console.deliver(partial(explained.text, options.format), options.output)
        if options.trace:
            writing.write_in_place(options.trace, traces.joined(explained.traces))
            console.note(f"open {options.trace} in https://ui.perfetto.dev")

    record = explain_cases(_request(options), deliver)
    return exit_status(record.sides[-1].results)


def _request(options: argparse.Namespace) -> ExplainRequest:
    """Return the request. A saved comparison gives its own builds and cases."""
    saved = read(Path(options.runs[0])) if len(options.runs) == 1 else None
    own = request_from(options, ExplainRequest)
    if not (isinstance(saved, Run) and saved.is_paired):
        return own
    if saved.further:
        raise InputError(f"{own.runs[0]} compares {len(saved.sides)} builds, and explain takes two")
    comparison = compare.of_saved([(own.runs[0], saved)], request_from(options, CompareRequest))
    if saved.is_of_kept_runs:
        return replace(own, runs=saved.before.arguments[1::2], saved=comparison)
    if not unstored_flags.was_made_here(saved.before):
        raise InputError(
            f"{own.runs[0]} was not made by this user, so its flags are not run; name the builds "
            "with --before and --after"
        )
    stored = request_from(resuming.with_stored_flags(Parser(ab), [], saved), ExplainRequest)
    typed = {name: getattr(own, name) for name in ("metric", "rounds", "instructions", "trace")}
    return replace(stored, **typed, saved=comparison)
