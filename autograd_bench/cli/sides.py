"""The flags that name two builds, and the start of a run on both."""

from __future__ import annotations

import argparse

from autograd_bench.cli import console
from autograd_bench.cli.parser import Parser, assignment
from autograd_bench.plan.selection import Job, Selection
from autograd_bench.plan.workloads import Workload
from autograd_bench.render.environment import build_line, origin
from autograd_bench.results.records import PairedRun, Settings
from autograd_bench.runner import preflight
from autograd_bench.runner.builds import Launcher, find_build
from autograd_bench.runner.pair import Pair
from autograd_bench.stats import conditions


def add_arguments(parser: Parser) -> None:
    for side in ("before", "after"):
        parser.add_argument(
            f"--{side}",
            metavar="BUILD",
            help="an interpreter, a virtualenv or conda folder, or a snapshot (default: this one)",
        )
        parser.add_argument(
            f"--{side}-env",
            type=assignment,
            action="append",
            default=[],
            metavar="NAME=VALUE",
            help="an environment variable for that side alone; repeatable",
        )


def are_named(options: argparse.Namespace) -> bool:
    return any(flag is not None for flag in (options.before, options.after)) or bool(
        options.before_env or options.after_env
    )


def launchers(options: argparse.Namespace) -> tuple[Launcher, Launcher]:
    return (
        find_build(options.before, dict(options.before_env)),
        find_build(options.after, dict(options.after_env)),
    )


def prepare(
    pair: Pair,
    selection: Selection,
    workloads: list[Workload],
    settings: Settings,
    options: argparse.Namespace,
) -> tuple[list[Job], PairedRun]:
    plan = selection, workloads, settings, options.typed
    jobs, (old, new) = pair.with_room_for(lambda: preflight.prepare_pair(pair, *plan))
    return jobs, PairedRun(old, new, options.threshold)


def announce(run: PairedRun) -> list[str]:
    """Say what each side loaded, and return the warnings that were given."""
    for name, side in (("before", run.before), ("after", run.after)):
        console.note(f"{name}: {build_line(side)} {origin(side)}")
    warnings = list(conditions.paired_warnings(run))
    for warning in warnings:
        console.warning(warning)
    return warnings
