"""What makes two runs unlike, and what each command does about it. This is the only such list."""

from __future__ import annotations

import enum
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from typing import NamedTuple

from autograd_bench.errors import InputError
from autograd_bench.grouping import grouped
from autograd_bench.plan.metrics import TIME, Metric
from autograd_bench.results.records import Machine, Result, Side, Table
from autograd_bench.units import assignments, counted, format_bytes


class Effect(enum.Flag):
    NO_RESUME = enum.auto()
    NO_MERGE = enum.auto()
    WARNING = enum.auto()
    """A comparison warns about the difference."""
    NEW_SERIES = enum.auto()
    """A history starts a new series at the difference."""
    OWN_NAME = enum.auto()
    """An export names the cases apart, so that no service draws one line through both."""
    NO_VERDICT = enum.auto()


_ONE_TABLE = Effect.NO_RESUME | Effect.NO_MERGE
_MOVES_TIMES = _ONE_TABLE | Effect.WARNING
_ANOTHER_MEASUREMENT = _MOVES_TIMES | Effect.NEW_SERIES | Effect.OWN_NAME

_WHEELS = {"cpu": "CPU only", "cu": "CUDA", "rocm": "ROCm", "xpu": "XPU"}


class Condition(NamedTuple):
    name: str
    of: Callable[[Side], object]
    """Reads the condition from a run, giving None if it is not recorded, which matches anything."""
    effects: Effect
    unsaid: object = None
    """A value that an export's names leave out. Files from before the condition have it."""
    remedy: str = ""
    """How to make a like run, with `{}` for the value."""


def _format_variables(variables: dict[str, str] | None) -> str | None:
    if variables is None:
        return None
    return assignments(variables) or "none"


def describe_machines(side: Side) -> str:
    """Describe each kind of machine of a merged run once, with the ids in the shards' order."""
    return " and ".join(
        f"{kind} (its name hashes to {' '.join(dict.fromkeys(machine.id for machine in own))})"
        for kind, own in grouped(side.machines, describe_kind).items()
    )


def describe_kind(machine: Machine) -> str:
    cores, memory = counted(machine.cores, "core"), format_bytes(machine.memory_bytes)
    return f"{machine.processor}, {cores}, {memory}, {machine.system}"


def _built_for(side: Side) -> str | None:
    """Return the device that a build was made for.

    Wheels for different devices differ on the CPU too, in their libraries and compilers.
    """
    tag = re.search(r"\+(cpu|cu|rocm|xpu)", side.build.version)
    return _WHEELS[tag[1]] if tag else side.build.built_for


def _if_timed(of: Callable[[Side], object]) -> Callable[[Side], object]:
    return lambda run: None if run.metric.is_exact else of(run)


CONDITIONS = (
    Condition(
        "torch", lambda run: f"{run.build.version} with files {run.build.digest}", _ONE_TABLE
    ),
    Condition("project's files", lambda run: run.build.project_digest, _ONE_TABLE),
    Condition("environment", lambda run: _format_variables(run.build.environment), _ONE_TABLE),
    Condition("rounds", lambda run: run.settings.rounds, _ONE_TABLE),
    Condition(
        "calls",
        lambda run: "fitted" if run.settings.calls is None else run.settings.calls,
        _ONE_TABLE,
    ),
    Condition("metric", lambda run: run.settings.metric, _ANOTHER_MEASUREMENT, unsaid="time"),
    Condition(
        "Valgrind or C library", lambda r: r.settings.counter, _MOVES_TIMES | Effect.NEW_SERIES
    ),
    Condition(
        "threads",
        lambda run: run.settings.threads,
        _ANOTHER_MEASUREMENT | Effect.NO_VERDICT,
        remedy="--num-threads {}",
    ),
    Condition(
        "allocator",
        lambda run: run.settings.allocator,
        _ANOTHER_MEASUREMENT | Effect.NO_VERDICT,
        unsaid="system",
        remedy="--allocator {}",
    ),
    Condition(
        "allocator variables",
        lambda r: _format_variables(r.settings.allocator_variables),
        _MOVES_TIMES,
    ),
    Condition(
        "timed",
        lambda run: "in_turns" if run.settings.in_turns and not run.metric.is_exact else "alone",
        Effect.OWN_NAME,
        unsaid="alone",
    ),
    Condition("seed", lambda run: run.settings.seed, _MOVES_TIMES),
    Condition("Python", lambda run: run.build.python, _MOVES_TIMES),
    Condition("build type", lambda run: run.build.build_type, _MOVES_TIMES),
    Condition("kind of build", _built_for, _MOVES_TIMES),
    Condition("device", lambda r: r.device.name or r.device.kind, _MOVES_TIMES | Effect.NEW_SERIES),
    Condition("GPU driver", lambda run: run.device.driver, Effect.WARNING),
    Condition("device settings", lambda run: _format_variables(run.device.settings), _MOVES_TIMES),
    # Shards may come from different machines, and a run may be finished on another of its kind.
    Condition("machines", _if_timed(describe_machines), Effect.WARNING),
    Condition("processor", lambda run: run.machine.processor, Effect.NO_RESUME),
    # Torch and the C library choose their kernels by the processor, which changes the counts.
    Condition("processors", lambda r: r.settings.counter and r.machine.processor, Effect.WARNING),
    Condition(
        "pinned CPUs",
        _if_timed(lambda run: run.settings.cpus or "none"),
        Effect.NO_RESUME | Effect.WARNING,
    ),
)


class Difference(NamedTuple):
    name: str
    first: object
    second: object
    remedy: str = ""


def conditions_of(side: Side, effect: Effect) -> dict[str, object]:
    """Return a run's value of each condition that has this effect, by its name."""
    return {c.name: c.of(side) for c in CONDITIONS if effect & c.effects}


def labels(side: Side) -> dict[str, object]:
    """Return the labels that set a run's cases apart from the same cases of other runs."""
    values = ((c, c.of(side)) for c in CONDITIONS if Effect.OWN_NAME & c.effects)
    return {c.name: value for c, value in values if value != c.unsaid}


def differences(first: Side, second: Side, effect: Effect) -> Iterator[Difference]:
    """Yield the conditions with this effect in which two runs differ."""
    for condition in CONDITIONS:
        old, new = condition.of(first), condition.of(second)
        if effect & condition.effects and old != new and None not in (old, new):
            yield Difference(condition.name, old, new, condition.remedy)
    if effect & _MOVES_TIMES:
        earlier, later = (
            {r.case.model: r.source_digest for r in run.results} for run in (first, second)
        )
        # One model stands for all that share its file.
        models = {(old, later.get(model, old)): model for model, old in reversed(earlier.items())}
        for (old, new), model in reversed(models.items()):
            if old != new:
                yield Difference(f"contents of the file of {model}", old, new)


def require_one_metric(runs: Sequence[Side | Table]) -> Metric:
    """Refuse to compare runs of different metrics. A classic table counts as times."""
    first, *others = {run.metric if isinstance(run, Side) else TIME for run in runs}
    if others:
        names = " and ".join(sorted(metric.name for metric in (first, *others)))
        raise InputError(f"{names} cannot be compared; give all runs one --metric")
    return first


def case_differences(first: Result, second: Result) -> list[Difference]:
    """List how two cases differ. Only cases without any are ever compared."""
    old, new = vars(first.case.canonical), vars(second.case.canonical)
    if old == new and first.inputs and second.inputs and not second.case.baseline:
        old, new = {"inputs": first.inputs}, {"inputs": second.inputs}
    return [Difference(name, old[name], new[name]) for name in old if old[name] != new[name]]


def was_redefined(first: Result, second: Result) -> bool:
    """Tell whether a benchmark was itself edited between two results."""
    return first.case.is_alike_on_all_sides and first.source_digest != second.source_digest


def series_of(side: Side, result: Result) -> tuple[object, ...]:
    """Return a key that is equal for the results of a history that lie on one line."""
    machine = side.machine_of(result)
    workload = result.case.canonical, result.inputs, result.source_digest
    cores = None if side.metric.is_exact else machine.cores
    return *workload, machine.processor, cores, *conditions_of(side, Effect.NEW_SERIES).values()


def obstacle_to_resuming(stored: Side, planned: Side) -> str | None:
    """Return the reason, if any, why stored samples are not comparable with new ones."""
    old, new = _planned_cases(stored), _planned_cases(planned)
    obstacles = [
        *differences(stored, planned, Effect.NO_RESUME),
        *(Difference(name, old[name], new.get(name)) for name in old if old[name] != new.get(name)),
    ]
    return "it had {} {}, and now it is {}".format(*obstacles[0]) if obstacles else None


def _planned_cases(side: Side) -> dict[str, object]:
    """Return what has to match for a run to resume, by the words that name each part."""
    plan: dict[str, object] = {
        "the shard": side.shard and f"{side.shard} of {side.shard.rows} rows",
        "a case count of": len(side.results),
    }
    for position, result in enumerate(side.results, 1):
        plan[f"as case {position}"] = result.case.row
        plan |= {f"for {result.case.row} the {k}": v for k, v in asdict(result.case).items()}
    return plan
