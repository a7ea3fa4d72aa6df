"""Show the models, tasks and sizes."""

from __future__ import annotations

import sys
from collections.abc import Sequence

from autograd_bench.cli.parser import Parser
from autograd_bench.output import catalogue
from autograd_bench.plan.workloads import SUITES, built_in_workloads


def add_arguments(parser: Parser) -> None:
    parser.add_argument("--suite", choices=SUITES, default="classic", help="(default: classic)")
    parser.add_format()


def execute(parser: Parser, arguments: Sequence[str]) -> int:
    options = parser.parse(arguments)
    workloads = built_in_workloads(options.suite)
    if options.format == "json":
        sys.stdout.write(catalogue.as_json(workloads))
    else:
        sys.stdout.write(catalogue.as_markdown(workloads, aligned=sys.stdout.isatty()))
        others = " or ".join(suite for suite in SUITES if suite != options.suite)
        print(f"\nThere are more models in --suite {others}.")
    return 0
