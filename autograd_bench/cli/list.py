"""Show the models, tasks and sizes."""

from __future__ import annotations

import sys
from collections.abc import Sequence

from autograd_bench.cli.parser import Parser
from autograd_bench.output import catalogue
from autograd_bench.plan.workloads import SUITES, Workload, built_in_workloads, operator_workload


def add_arguments(parser: Parser) -> None:
    parser.add_argument("--suite", choices=SUITES, default="classic", help="(default: classic)")
    parser.add_format()


def execute(parser: Parser, arguments: Sequence[str]) -> int:
    options = parser.parse(arguments)
    workloads = built_in_workloads(options.suite) or _operators()
    if options.format == "json":
        sys.stdout.write(catalogue.as_json(workloads))
    else:
        sys.stdout.write(catalogue.as_markdown(workloads, aligned=sys.stdout.isatty()))
        others = " or ".join(suite for suite in SUITES if suite != options.suite)
        print(f"\nThere are more models in --suite {others}.")
    return 0


def _operators() -> list[Workload]:
    """List the operators of this interpreter's torch.

    Only this needs the engine, which is slow to import.
    """
    from autograd_bench.engine import discovery, preflight
    from autograd_bench.engine.launch import Interpreter
    from autograd_bench.engine.pool import Pool
    from autograd_bench.engine.setup import Setup
    from autograd_bench.machine import host

    with Pool(Setup(host.default_memory_limit()), [Interpreter()]) as pool:
        preflight.describe_builds(pool, with_digest=False)
        return discovery.listed(pool, [operator_workload()])
