"""A run's build and circumstances, in a line each."""

from __future__ import annotations

from pathlib import PurePath

from autograd_bench.results.records import Run
from autograd_bench.stats.conditions import describe_machine
from autograd_bench.units import counted


def build_line(run: Run) -> str:
    build = run.build
    details = [
        f"commit {build.commit[:10]}" if build.commit else None,
        build.build_type,
        f"Python {build.python}",
        f"files {build.digest}" if build.digest else None,
    ]
    line = f"torch {build.version} ({', '.join(filter(None, details))})"
    settings = " ".join(f"{name}={value}" for name, value in build.environment.items())
    return f"{line} with {settings}" if settings else line


def origin(run: Run) -> str:
    """Where the worker really found torch, which an import hook or a link can decide."""
    build = run.build
    elsewhere = [
        path for path in build.library_folders if not PurePath(path).is_relative_to(build.folder)
    ]
    return f"from {build.folder}" + (f", libraries from {', '.join(elsewhere)}" * bool(elsewhere))


def setting_line(run: Run) -> str:
    cases = [result.case for result in run.results]
    parameters = {name: value for case in cases for name, value in case.parameters.items()}
    counts = [len(result.rounds) for result in run.results if result.is_timed]
    parts = [
        *(f"size {case.size}" for case in cases if case.size),
        *(f"{name}={value}" for name, value in parameters.items()),
        *(case.dtype for case in cases),
        *(f"compiled by {case.compile}" for case in cases if case.compile),
        run.device.name or run.device.kind,
        *(f"{name} {value}" for name, value in run.device.settings.items()),
        counted(run.settings.threads, "thread"),
    ]
    if counts:
        fewest = f"{min(counts)} to " if min(counts) < max(counts) else ""
        parts.append(fewest + counted(max(counts), "round"))
    return f"{', '.join(dict.fromkeys(parts))}; {describe_machine(run.machine)}"
