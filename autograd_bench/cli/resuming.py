"""`--resume`: the stored run, and the flags that it was started with."""

from __future__ import annotations

import argparse
from typing import TypeVar

from autograd_bench import privacy
from autograd_bench.cli.parser import Parser
from autograd_bench.errors import InputError
from autograd_bench.results import samples_file
from autograd_bench.results.records import PairedRun, Run
from autograd_bench.results.text import read_text
from autograd_bench.results.writing import Output

Record = TypeVar("Record", Run, PairedRun)


def stored(options: argparse.Namespace, kind: type[Record]) -> Record:
    samples = options.output and Output(options.output).samples
    if not samples:
        raise InputError("--resume needs the --output of the run to finish")
    if not samples.exists():
        raise InputError(f"nothing to resume: there is no {samples}")
    record = samples_file.loads(read_text(samples), str(samples))
    if not isinstance(record, kind):
        held, command = ("one run", "run") if isinstance(record, Run) else ("a paired run", "ab")
        raise InputError(f"cannot resume {samples}: it holds {held}; use {command} --resume")
    return record


def with_stored_flags(parser: Parser, typed: list[str], run: Run) -> argparse.Namespace:
    """Those typed now come last, and so count. The stored allocator may be a default."""
    earlier = [f"--allocator={run.settings.allocator}", *map(privacy.restore, run.arguments)]
    return parser.parse([*earlier, *typed])
