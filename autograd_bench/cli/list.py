"""Show the models, tasks and sizes."""

from __future__ import annotations

import argparse
import sys

from autograd_bench.cli import flags
from autograd_bench.cli.parser import request_from
from autograd_bench.output import catalogue
from autograd_bench.plan.request import Request
from autograd_bench.plan.workloads import SUITES, Workload, built_in_workloads

FLAGS = {flags.choice("--suite", SUITES): "(default: classic)"} | flags.PYTEST | flags.FORMAT


def execute(options: argparse.Namespace) -> int:
    request, suite = request_from(options, Request), options.suite or "classic"
    names_tests = request.pytest or request.pytest_args
    workloads = (not names_tests and built_in_workloads(suite)) or _listed_by_a_worker(request)
    if options.format == "json":
        sys.stdout.write(catalogue.as_json(workloads))
    elif names_tests:
        sys.stdout.write(catalogue.as_names(workloads, aligned=sys.stdout.isatty()))
    else:
        sys.stdout.write(catalogue.as_markdown(workloads, aligned=sys.stdout.isatty()))
        others = " or ".join(other for other in SUITES if other != suite)
        print(f"\nThere are more models in --suite {others}.")
    return 0


def _listed_by_a_worker(request: Request) -> list[Workload]:
    # Only this needs the engine, which is slow to import.
    from autograd_bench.engine import discovery
    from autograd_bench.engine.launch import Interpreter

    return discovery.on_one_build(request, Interpreter())
