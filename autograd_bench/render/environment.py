"""A run's build and circumstances, in a line each."""

from __future__ import annotations

from autograd_bench.results.records import Run
from autograd_bench.stats.conditions import describe_machine
from autograd_bench.units import counted


def build_line(run: Run) -> str:
    build = run.build
    details = [
        f"commit {build.commit[:10]}" if build.commit else None,
        build.build_type,
        f"Python {build.python}",
        f"files {build.digest}",
    ]
    return f"torch {build.version} ({', '.join(filter(None, details))})"


def setting_line(run: Run) -> str:
    cases = [result.case for result in run.results]
    parameters = {name: value for case in cases for name, value in case.parameters.items()}
    rounds = max((len(result.rounds) for result in run.results), default=0)
    parts = [
        *(f"size {case.size}" for case in cases if case.size),
        *(f"{name}={value}" for name, value in parameters.items()),
        *(case.dtype for case in cases),
        run.device.name or run.device.kind,
        *(f"{name} {value}" for name, value in run.device.settings.items()),
        counted(run.settings.threads, "thread"),
        counted(rounds, "round"),
    ]
    return f"{', '.join(dict.fromkeys(parts))}; {describe_machine(run.machine)}"
