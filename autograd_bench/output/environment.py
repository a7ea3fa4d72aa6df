"""A run's build and circumstances, in a line each or fact by fact."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from pathlib import PurePath

from autograd_bench.output.conditions import other_load
from autograd_bench.plan.case import AGAINST, AGAINST_POINT
from autograd_bench.plan.tasks import BENCHMARK
from autograd_bench.results import likeness
from autograd_bench.results.records import Side
from autograd_bench.units import assignments, counted, counted_range, listed

_ALLOCATORS = {"retain": "an allocator that keeps freed memory", "system": "the system's allocator"}
_WRT = {"parameters": "the parameters", "inputs": "the inputs, not the parameters"}


def build_name(side: Side) -> str:
    return f"torch {side.build.version} {(side.build.commit or '')[:10]}".strip()


def short_name(side: Side) -> str:
    """Name a side's build by its library, its torch and its variables."""
    build = side.build
    own = build.project or (build.package and build.package.partition(" from ")[0])
    name = f"{own} on torch {build.version}" if own else f"torch {build.version}"
    return f"{name} with {assignments(build.environment)}" if build.environment else name


def build_line(side: Side) -> str:
    """Describe a side's build in one line: torch, Python, files, project and variables."""
    build = side.build
    details = [
        f"commit {build.commit[:10]}" if build.commit else None,
        build.build_type and f"a {build.build_type} build",
        f"Python {build.python}",
        f"checksum {build.digest}" if build.digest else None,
    ]
    line = f"torch {build.version} ({', '.join(filter(None, details))})"
    if build.project:
        line = f"{build.project} (checksum {build.project_digest}) on {line}"
    if build.package:
        line = f"{build.package} on {line}"
    return f"{line} with {assignments(build.environment)}" if build.environment else line


def changed_files(side: Side) -> str | None:
    """Describe the files in which a build differs from the baseline."""
    if not (changes := side.changes):
        return None
    rest = changes.count - len(changes.files)
    return ", ".join(changes.files) + (f" and {rest:,} more" if rest else "")


def origin(side: Side) -> str:
    """Say where the worker really found torch, which an import hook or a link can decide."""
    build = side.build
    elsewhere = ", ".join(
        path for path in build.library_folders if not PurePath(path).is_relative_to(build.folder)
    )
    return f"from {build.folder}" + (f", libraries from {elsewhere}" if elsewhere else "")


def setting_line(side: Side) -> str:
    """Describe a run's cases, threads, rounds and machine in one line."""
    machines = dict.fromkeys(map(likeness.describe_kind, side.machines))
    return f"{_describe_settings(side)}; {' and '.join(machines)}"


def _describe_settings(side: Side) -> str:
    cases = [result.case for result in side.results]
    parameters = {name: value for case in cases for name, value in case.parameters.items()}
    axes = {axis for case in cases for axis in case.grid}
    parameters = {k: v for k, v in parameters.items() if k not in (*axes, AGAINST, AGAINST_POINT)}
    counts = [len(result.rounds) for result in side.results if result.is_timed]
    parts = [
        *(f"{case.size} models" for case in cases if case.size),
        *(f"{name}={value}" for name, value in parameters.items()),
        *(case.dtype for case in cases if "dtype" not in axes and case.task != BENCHMARK),
        *(f"compiled by {case.compile}" for case in cases if case.compile),
        side.device.name or side.device.kind,
        *([f"driver {side.device.driver}"] if side.device.driver else []),
        *(f"{name} {value}" for name, value in side.device.settings.items()),
        *_settings_of_single_models(side),
        *([] if "threads" in axes else [counted(side.settings.threads, "thread")]),
        _ALLOCATORS[side.settings.allocator],
        *filter(None, [side.settings.counter]),
        *(f"{name}={value}" for name, value in (side.settings.allocator_variables or {}).items()),
        *([f"shard {side.shard}"] if side.shard else []),
        *([counted(len(side.shard_machines), "shard")] if side.shard_machines else []),
    ]
    if counts:
        parts.append(counted_range(counts, "round"))
    return "; ".join([", ".join(dict.fromkeys(parts)), *_what_was_differentiated(side)])


def _settings_of_single_models(side: Side) -> Iterator[str]:
    models: dict[tuple[str, str], dict[str, None]] = {}
    for result in side.results:
        for setting in result.device_settings.items():
            models.setdefault(setting, {})[result.case.model] = None
    for (name, value), own in models.items():
        yield f"{name} {value} for {listed(list(own), 3)}"


def _what_was_differentiated(side: Side) -> Iterator[str]:
    kinds = Counter(model for model, wrt in {(r.case.model, r.wrt) for r in side.results} if wrt)
    for wrt, words in _WRT.items():
        names = dict.fromkeys(
            case.model if kinds[case.model] == 1 else f"{case.model} {case.task}"
            for case in (result.case for result in side.results if result.wrt == wrt)
        )
        if names:
            yield f"differentiated {', '.join(names)} with respect to {words}"
    if tiny := sum(result.has_only_a_tiny_sample for result in side.results):
        yield f"{counted(tiny, 'row')} had only a tiny sample, which shows overhead and no kernel"


def facts(side: Side) -> dict[str, str]:
    """Return each known fact about a run's build and machine, by its label on the page."""
    build = side.build
    entries = {
        "torch": build.version,
        "commit": build.commit,
        "digest of the files": build.digest,
        "project": build.project,
        "package": build.package,
        "files that differ": changed_files(side),
        "build type": build.build_type,
        "loaded": origin(side),
        "variables": assignments(build.environment),
        "Python": build.python,
        "setting": _describe_settings(side),
        "seed": str(side.settings.seed),
        "machine": likeness.describe_machines(side),
        "pinned CPUs": ",".join(map(str, side.settings.cpus or ())),
        "governor": side.machine.governor,
        "other load": f"{other_load(side):.1f} cores",
        "started": side.started,
    }
    return {name: fact for name, fact in entries.items() if fact}
