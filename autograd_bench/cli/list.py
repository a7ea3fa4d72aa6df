"""Show the models, tasks and sizes."""

from __future__ import annotations

import sys
from collections.abc import Sequence

from autograd_bench.cli.parser import Parser
from autograd_bench.plan.workloads import built_in_workloads
from autograd_bench.render import catalogue


def add_arguments(parser: Parser) -> None:
    parser.add_argument("--format", choices=("markdown", "json"), default="markdown")


def execute(parser: Parser, arguments: Sequence[str]) -> int:
    options, workloads = parser.parse(arguments), built_in_workloads()
    if options.format == "json":
        sys.stdout.write(catalogue.as_json(workloads))
    else:
        sys.stdout.write(catalogue.as_markdown(workloads, aligned=sys.stdout.isatty()))
    return 0
