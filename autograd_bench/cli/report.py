"""Show saved results as a page or a table, or export them to another tool."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from autograd_bench.cli import flags
from autograd_bench.errors import InputError, require_package
from autograd_bench.plan.validation import one_of
from autograd_bench.report import formats
from autograd_bench.results import writing

_BY_ENDING = {".html": "html", ".csv": "csv", ".json": "json", ".md": "markdown", "": "markdown"}


FLAGS = flags.THRESHOLD | {
    "files FILE +": "one run, a saved ab, BEFORE and AFTER, or more runs for their history",
    "--format FORMAT": f"{', '.join(formats.FORMATS)} (default: by --output's ending, or markdown)",
    "--output FILE": "write here, in place of standard output",
}
READERS = {"files": Path, "--format": one_of(formats.FORMATS)}


def execute(options: argparse.Namespace) -> int:
    writing.require_spare({"--output": options.output}, options.files)
    ending = options.output.suffix.lower() if options.output else ""
    format_name = options.format or _BY_ENDING.get(ending)
    if not format_name:
        raise InputError(f"the ending {ending} does not name a format; give --format")
    if format_name == "html":
        require_package("jinja2")
    subject = formats.subject_of(options.files, options.threshold)
    text = formats.text(subject, format_name, not options.output and sys.stdout.isatty())
    if options.output:
        writing.write_in_place(options.output, text)
    else:
        sys.stdout.write(text)
    return 0
