"""A run's build and circumstances, in a line each or fact by fact."""

from __future__ import annotations

from pathlib import PurePath

from autograd_bench.output.conditions import other_load
from autograd_bench.results import likeness
from autograd_bench.results.records import Run
from autograd_bench.units import counted, counted_range

NOT_TIME = (
    "The figures are instructions for one call, counted by Callgrind. Instructions are not time: "
    "they miss cache misses, waits and the width of vectors."
)


def build_name(run: Run) -> str:
    return f"torch {run.build.version} {(run.build.commit or '')[:10]}".strip()


def build_line(run: Run) -> str:
    build = run.build
    details = [
        f"commit {build.commit[:10]}" if build.commit else None,
        build.build_type,
        f"Python {build.python}",
        f"files {build.digest}" if build.digest else None,
    ]
    line = f"torch {build.version} ({', '.join(filter(None, details))})"
    if build.project:
        line = f"{build.project} (files {build.project_digest}) on {line}"
    return f"{line} with {_variables(run)}" if build.environment else line


def changed_files(run: Run) -> str | None:
    """Against the first build of its comparison."""
    if not (changes := run.changes):
        return None
    rest = changes.count - len(changes.files)
    return ", ".join(changes.files) + (f" and {rest:,} more" if rest else "")


def origin(run: Run) -> str:
    """Where the worker really found torch, which an import hook or a link can decide."""
    build = run.build
    elsewhere = [
        path for path in build.library_folders if not PurePath(path).is_relative_to(build.folder)
    ]
    return f"from {build.folder}" + (
        f", libraries from {', '.join(elsewhere)}" if elsewhere else ""
    )


def setting_line(run: Run) -> str:
    return f"{_setting(run)}; {likeness.describe_machines(run)}"


def _setting(run: Run) -> str:
    cases = [result.case for result in run.results]
    parameters = {name: value for case in cases for name, value in case.parameters.items()}
    axes = {axis for case in cases for axis in case.grid}
    parameters = {k: v for k, v in parameters.items() if k not in axes and k != "--against"}
    counts = [len(result.rounds) for result in run.results if result.is_timed]
    conditions = likeness.values(run, likeness.Effect.OWN_NAME)
    del conditions["threads"], conditions["metric"]
    parts = [
        *(f"size {case.size}" for case in cases if case.size),
        *(f"{name}={value}" for name, value in parameters.items()),
        *(case.dtype for case in cases if "dtype" not in axes),
        *(f"compiled by {case.compile}" for case in cases if case.compile),
        run.device.name or run.device.kind,
        *(f"{name} {value}" for name, value in run.device.settings.items()),
        *(
            f"{name} {value} for {result.case.model}"
            for result in run.results
            for name, value in result.device_settings.items()
        ),
        *([] if "threads" in axes else [counted(run.settings.threads, "thread")]),
        *(f"{name} {value}" for name, value in conditions.items()),
        *filter(None, [run.settings.counter]),
        *(f"{name}={value}" for name, value in (run.settings.allocator_variables or {}).items()),
        *([f"shard {run.shard}"] if run.shard else []),
        *([counted(len(run.shard_machines), "shard")] if run.shard_machines else []),
    ]
    if counts:
        parts.append(counted_range(counts, "round"))
    return ", ".join(dict.fromkeys(parts))


def facts(run: Run) -> dict[str, str]:
    build = run.build
    found = {
        "torch": build.version,
        "commit": build.commit,
        "digest of the files": build.digest,
        "project": build.project,
        "files that differ": changed_files(run),
        "build type": build.build_type,
        "loaded": origin(run),
        "variables": _variables(run),
        "Python": build.python,
        "setting": _setting(run),
        "seed": str(run.settings.seed),
        "machine": likeness.describe_machines(run),
        "pinned CPUs": ",".join(map(str, run.settings.cpus or ())),
        "governor": run.machine.governor,
        "other load": f"{other_load(run):.1f} cores",
        "started": run.started,
    }
    return {name: fact for name, fact in found.items() if fact}


def _variables(run: Run) -> str:
    return " ".join(f"{name}={value}" for name, value in run.build.environment.items())
