"""Whether the cases can have met a change in compiled code, as far as their operators tell."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from dataclasses import replace

from autograd_bench.comparison.records import ComparedRow
from autograd_bench.engine.launch import Interpreter
from autograd_bench.engine.pool import Pool
from autograd_bench.plan.stored_flags import words_of
from autograd_bench.plan.workloads import CHANGED
from autograd_bench.results.records import Coverage, Side
from autograd_bench.units import counted, listed

_FLAGS_OF_BUILDS = ("--before", "--after", "--before-env", "--after-env", "--with", "--gpu")
_MOST_FORMULAS_OF_A_PATCH, _MOST_CHANGED_NAMED = 30, 8
ADVICE = "to time the built-in cases that run the change: "


def is_a_library(place: str) -> bool:
    return place.startswith(("torch/lib/", "torch/_C")) and not place.endswith(".py")


def command(side: Side) -> str:
    """Return the command that times the cases which run the change between the same builds."""
    words = [word.stored for word in words_of(side.arguments) if word.flag in _FLAGS_OF_BUILDS]
    return shlex.join(["autograd-bench", "ab", *words, "--suite", CHANGED])


def before_the_checks(
    pool: Pool, interpreter: Interpreter, side: Side, places: Sequence[str]
) -> Coverage | None:
    """Return the side's coverage with nothing called yet, or None if no library differs."""
    changed = changed_formulas(pool, interpreter)
    if not changed and not any(map(is_a_library, places)):
        return None
    return Coverage(command(side), len(pool.descriptions[interpreter].formulas), changed)


def changed_formulas(pool: Pool, interpreter: Interpreter) -> list[str]:
    old, new = (pool.descriptions[each].formulas for each in (pool.interpreters[0], interpreter))
    return sorted(name for name in old | new if old.get(name) != new.get(name) and old and new)


def after_the_checks(pool: Pool, interpreter: Interpreter, coverage: Coverage) -> Coverage:
    """Add the operators that the cases were seen to call."""
    called = {name.removeprefix("aten::") for name in pool.used_files[interpreter].operators}
    if formulas := pool.descriptions[interpreter].formulas:
        called &= formulas.keys()
    return replace(coverage, called=sorted({*coverage.called, *called}))


def warning(side: Side, rows: Sequence[ComparedRow]) -> str | None:
    """Return a warning if the side's rows may have missed the change."""
    is_quiet = not any(row.has_changed for row in rows)
    if side.changes and side.changes.unreached is not None:  # the rows were chosen for the change
        names = listed(side.changes.unreached, _MOST_CHANGED_NAMED)
        return (
            f"no built-in case was seen to reach {names}; time that with --stmt" if names else None
        )
    if side.changes and side.changes.warning and is_quiet:
        return side.changes.warning
    if not (coverage := side.coverage):
        return None
    advice = f"{ADVICE}{coverage.command}"
    missed = [name for name in coverage.changed if name not in coverage.called]
    if missed and (is_quiet or len(coverage.changed) <= _MOST_FORMULAS_OF_A_PATCH):
        names = listed(missed, _MOST_CHANGED_NAMED)
        return f"derivatives.yaml changed for {names}, which no case calls; {advice}"
    called = counted(len(coverage.called), "operator")
    called += f" of the {coverage.formulas} that have a derivative" if coverage.formulas else ""
    warning = f"the builds' libraries differ, but no row changed. The cases call {called}; {advice}"
    return warning if is_quiet else None
