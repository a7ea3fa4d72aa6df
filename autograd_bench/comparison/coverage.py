"""Whether the cases can have met a change in compiled code, as far as their operators tell."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from dataclasses import replace

from autograd_bench.comparison.records import ComparedRow
from autograd_bench.engine import discovery
from autograd_bench.engine.launch import Interpreter
from autograd_bench.engine.pool import Pool
from autograd_bench.errors import InputError
from autograd_bench.plan import operators
from autograd_bench.plan.stored_flags import words_of
from autograd_bench.plan.workloads import operator_workload
from autograd_bench.results.records import Coverage, Side
from autograd_bench.units import counted, listed

_FLAGS_OF_BUILDS = ("--before", "--after", "--before-env", "--after-env", "--with", "--gpu")
_MOST_FOR_A_FILTER, _MOST_CHANGED_NAMED = 30, 8


def before_the_checks(
    pool: Pool, interpreter: Interpreter, side: Side, places: Sequence[str]
) -> Coverage | None:
    """Return the side's coverage with nothing called yet, or None if no library differs."""
    first = pool.interpreters[0]
    old, new = (pool.descriptions[each].formulas for each in (first, interpreter))
    changed = sorted(name for name in old | new if old.get(name) != new.get(name) and old and new)
    if not changed and not any(
        place.startswith(("torch/lib/", "torch/_C")) and place[-3:] != ".py" for place in places
    ):
        return None
    words = [word.stored for word in words_of(side.arguments) if word.flag in _FLAGS_OF_BUILDS]
    if first.restored and interpreter.restored:
        words = ["--before", first.restored.name, "--after", interpreter.restored.name]
    words += ["--suite", operators.SUITE, *_model_filter_for(pool, changed)]
    return Coverage(shlex.join(["autograd-bench", "ab", *words]), len(new), changed)


def _model_filter_for(pool: Pool, changed: Sequence[str]) -> list[str]:
    """Return the flags that pick these operators, unless the suite has one under no known name."""
    if not 0 < len(changed) <= _MOST_FOR_A_FILTER:
        return []
    try:
        known = [each.name for each in discovery.listed(pool, [operator_workload()])]
    except InputError:  # the suite will say what it lacks
        return ["--model-filter", ",".join(changed)]
    matches = [operators.matching(name, known) for name in changed]
    names = dict.fromkeys(name for own in matches for name in own)
    return ["--model-filter", ",".join(names)] if all(matches) else []


def after_the_checks(pool: Pool, interpreter: Interpreter, coverage: Coverage) -> Coverage:
    """Add the operators that the cases were seen to call."""
    called = {name.removeprefix("aten::") for name in pool.used_files[interpreter].operators}
    if formulas := pool.descriptions[interpreter].formulas:
        called &= formulas.keys()
    return replace(coverage, called=sorted({*coverage.called, *called}))


def warning(side: Side, rows: Sequence[ComparedRow]) -> str | None:
    """Return a warning if the side's rows may have missed the change."""
    is_quiet = not any(row.has_changed for row in rows)
    if side.changes and side.changes.warning and is_quiet:
        return side.changes.warning
    if not (coverage := side.coverage):
        return None
    advice = f"to time each operator by itself, run: {coverage.command}"
    missed = [name for name in coverage.changed if name not in coverage.called]
    if missed and (is_quiet or len(coverage.changed) <= _MOST_FOR_A_FILTER):
        names = listed(missed, _MOST_CHANGED_NAMED)
        return f"derivatives.yaml changed for {names}, which no case calls; {advice}"
    called = counted(len(coverage.called), "operator")
    called += f" of the {coverage.formulas} that have a derivative" if coverage.formulas else ""
    warning = f"the builds' libraries differ, but no row changed. The cases call {called}; {advice}"
    return warning if is_quiet else None
