"""`--suite changed`: finds the built-in cases that run what differs between the builds.

A Python function is watched, and an operator is seen to be called. What a C++ function is for is
read from its name. All this only chooses rows, and never makes one `same`.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from autograd_bench.builds import compiled_edits
from autograd_bench.comparison import changes, coverage
from autograd_bench.engine import discovery, preflight
from autograd_bench.engine.launch import Interpreter
from autograd_bench.engine.pool import Lane, Pool
from autograd_bench.errors import InputError
from autograd_bench.output import console
from autograd_bench.plan import operators
from autograd_bench.plan.case import Row
from autograd_bench.plan.request import Request
from autograd_bench.plan.selection import Job, plan_jobs, rows_picked, with_only_rows
from autograd_bench.plan.workloads import CHANGED, Workload, built_in_workloads, operator_workload
from autograd_bench.results.records import Changes, Run, Settings
from autograd_bench.units import counted

_SECONDS_TO_SEARCH, _SECONDS_OF_A_LIGHT_MODEL, _MOST_ROWS = 40, 0.005, 40
_FORMULAS = "tools/autograd/derivatives.yaml"
_NATIVE_FUNCTIONS = "aten/src/ATen/native/native_functions.yaml"


@dataclass
class _Edit:
    """What differs between the builds, as far as cases can be seen to reach it."""

    functions: list[str] = field(default_factory=list)
    operators: set[str] = field(default_factory=set)
    is_vague: bool = False
    """Whether compiled code differs that serves no known operator, as the engine does."""


def prepare(
    pool: Pool,
    request: Request,
    workloads: Sequence[Workload],
    settings: Settings,
    rows: Iterable[Row] | None = None,
) -> tuple[list[Job], Run]:
    """Return the jobs of any suite, and their run. For this one, `rows` spares the search."""
    if request.suite != CHANGED:
        jobs, run = preflight.prepare(pool, request, workloads, settings, request.arguments)
        changes.record(pool, jobs, run)
        return jobs, run
    descriptions, edit = preflight.describe_builds(pool), _Edit()
    for interpreter in pool.interpreters[1:]:
        _add_edit_of(pool, interpreter, edit)
    if not (edit.functions or edit.operators or edit.is_vague):
        raise InputError("the builds have the same code, so no case changed; was it rebuilt?")
    search = _Search(pool, request, edit)
    chosen = list(rows or search.run())
    if not chosen:
        raise InputError(f"no built-in case reaches {search.unreached[0]}; time that with --stmt")
    jobs = plan_jobs(request, search.candidates, descriptions[0].device.kind)
    jobs = with_only_rows(jobs, rows_picked(chosen, request))
    run = preflight.new_run(pool, jobs, settings, descriptions, request.arguments)
    changes.record(pool, jobs, run)
    for side in run.sides[1:]:
        side.changes = replace(side.changes or Changes(0, []), unreached=search.unreached)
    return jobs, run


def _add_edit_of(pool: Pool, interpreter: Interpreter, edit: _Edit) -> None:
    places, own = changes.differing_places(pool, interpreter), pool.descriptions[interpreter]
    if len(places) > changes.MOST_FILES_OF_A_PATCH:
        raise InputError(f"--suite changed is for a patch, and {len(places):,} files differ")
    edit.functions += changes.watch_edits(pool, [], interpreter)[0]
    edit.operators.update(formulas := coverage.changed_formulas(pool, interpreter))
    sources = changes.differing_sources(pool, interpreter)
    edit.is_vague |= any(map(coverage.is_a_library, places)) and not (sources or formulas)
    users = changes.source_text(own.sources, _FORMULAS)
    near = compiled_edits.definitions("\n\n".join([users, *(new for _, new in sources.values())]))
    native = compiled_edits.definitions(changes.source_text(own.sources, _NATIVE_FUNCTIONS))
    known = {*own.formulas, *(name for name, _ in native)}
    for old, new in sources.values():
        found = {
            name: compiled_edits.operators_of(name, lines, near, known)
            for name, lines in compiled_edits.edited(old, new).items()
        }
        edit.operators.update(*found.values())
        edit.is_vague |= not found or not all(found[name] for name in found if name)


class _Search:
    """A look at the cases at their least size, the likeliest first, until the edit is reached."""

    def __init__(self, pool: Pool, request: Request, edit: _Edit) -> None:
        self._pool, self._request, self._edit = pool, request, edit
        self._found: set[Row] = set()
        self._reached: set[str] = set()
        try:
            each_operator = discovery.listed(pool, [operator_workload()], request.dtype)
        except InputError as lack:
            console.warning(f"the operators' suite is left out, as {lack}")
            each_operator = []
        names = [workload.name for workload in each_operator]
        named = {name for op in edit.operators for name in operators.matching(op, names)}
        models = sorted(built_in_workloads(None), key=lambda w: w.seconds.get("small", 0))
        light = [w for w in models if w.seconds.get("small", 0) < _SECONDS_OF_A_LIGHT_MODEL]
        self._named, self._light = [w for w in each_operator if w.name in named], light
        self._others = [*models[len(light) :], *(w for w in each_operator if w.name not in named)]
        self.candidates = [*self._named, *light, *self._others]

    @property
    def unreached(self) -> list[str]:
        functions = self._edit.functions
        missed = [name for name in functions if name.rpartition(".")[2] not in self._reached]
        if any(name.rpartition(".")[2] in self._reached for name in functions) or self._found:
            missed = [name for name in missed if not name.startswith(changes.TOP_LEVEL)]
        return [*missed, *sorted(self._edit.operators - self._reached)]

    def run(self) -> list[Row]:
        """Return the rows to time, and say how they were found."""
        deadline = self._pool.launcher.now() + _SECONDS_TO_SEARCH
        with self._pool.watching_files():
            self._look_at([*self._named, *self._light], float("inf"))
            is_open = bool(self.unreached) or (self._edit.is_vague and not self._found)
            others = [w for w in self._others if self.unreached or w.is_an_operator]
            left = self._look_at(others, deadline) if is_open else 0
        self._pool.end_workers()
        self._pool.used_files.clear()
        general = {case.row for job in self._jobs(self._light) for case in job.cases}
        every = [case.row for job in self._jobs(self.candidates) for case in job.cases]
        rows = [row for row in every if row in self._found][:_MOST_ROWS]
        parts = [f"{counted(len(self._found), 'case')} met the change"]
        parts += [f"the first {_MOST_ROWS} are timed"] * (len(self._found) > _MOST_ROWS)
        if self._edit.is_vague:
            parts.append("the overhead suite and the light models stand for other compiled code")
            rows += [row for row in every if row in general and row not in rows]
        parts += [f"there was no time to try {left} more models and operators"] * bool(left)
        console.note("; ".join(parts))
        return rows

    def _jobs(self, workloads: Sequence[Workload]) -> list[Job]:
        device = self._pool.descriptions[self._pool.interpreters[0]].device.kind
        return (
            plan_jobs(replace(self._request, size="tiny"), workloads, device) if workloads else []
        )

    def _look_at(self, workloads: Sequence[Workload], deadline: float) -> int:
        """Survey the workloads' cases until a deadline, and return how many were left out."""
        work = {job.name: partial(self._survey, job) for job in self._jobs(workloads)}
        return self._pool.deal_out(work, lambda: self._pool.launcher.now() < deadline)

    def _survey(self, job: Job, lane: Lane) -> None:
        for case in job.cases:
            surveys = changes.survey(job, case, lane)
            called = {name.removeprefix("aten::") for _, _, names in surveys for name in names}
            reached = {name for _, names, _ in surveys for name in names}
            reached |= called & self._edit.operators
            if reached or any(counts.differs_from(surveys[0][0]) for counts, _, _ in surveys):
                self._found.add(case.row)
                self._reached |= reached
