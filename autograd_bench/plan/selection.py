"""From what the user asked for to the cases that will run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain

from autograd_bench.errors import InputError, suggestion
from autograd_bench.plan import arguments, benchmarks, grids, operators
from autograd_bench.plan.arguments import Argument
from autograd_bench.plan.benchmarks import Benchmarks
from autograd_bench.plan.case import AGAINST, AGAINST_POINT, Case, Row, Source
from autograd_bench.plan.filters import only_excludes, select, select_among_long_names
from autograd_bench.plan.metrics import MetricName
from autograd_bench.plan.statements import on_one_line
from autograd_bench.plan.stored_flags import is_a_secret_parameter
from autograd_bench.plan.tasks import (
    APIS,
    BENCHMARK,
    GENERAL_TASKS,
    STATEMENT,
    STEP,
    TASKS,
    Api,
    Wrt,
)
from autograd_bench.plan.workloads import (
    CHANGED,
    Workload,
    benchmark_workload,
    built_in_workloads,
    operator_workload,
    statement_workloads,
    told_apart,
    user_workload,
)
from autograd_bench.privacy import HIDDEN, scrub


@dataclass(frozen=True)
class Selection:
    """The flags that choose cases, under their own names."""

    model: list[str] = field(default_factory=list)
    model_filter: str = ""
    task_filter: str = ""
    run_slow_tasks: bool = False
    api: Api | None = None
    size: str = "small"
    dtype: str = "float32"
    set: list[str] = field(default_factory=list)
    suite: str | None = None
    wrt: Wrt = None
    compile: str | None = None
    shard: tuple[int, int] | None = None
    """The shard's number, counted from 1, and the number of shards."""
    pytest: list[str] = field(default_factory=list)
    pytest_args: str = ""
    stmt: list[str] = field(default_factory=list)
    setup: list[str] = field(default_factory=list)
    grid: list[str] = field(default_factory=list)
    autocast: str | None = None
    metric: MetricName = "time"
    parameters: dict[str, object] = field(default_factory=dict)
    axes: dict[str, list[object]] = field(default_factory=dict)
    """The values of `set` and `grid`, where they come from Python."""
    names: list[str] | None = None
    """The only models that a saved table's rows may be of, where a worker has listed some."""

    @property
    def names_a_build(self) -> bool:
        return False

    @property
    def compares_statements(self) -> bool:
        """Whether the others are timed against the first, on one build."""
        return False

    @property
    def compares_points(self) -> bool:
        """Whether the other points of the grid are timed against the first, on one build."""
        return False

    @property
    def benchmarks(self) -> Benchmarks | None:
        return Benchmarks.from_flags(self.pytest, self.pytest_args) if self.pytest else None

    @property
    def all_axes(self) -> grids.Axes:
        return grids.axes_of(self.grid, self.axes)

    @property
    def apis(self) -> tuple[Api, ...]:
        return (self.api,) if self.api else APIS

    @property
    def imports(self) -> tuple[str, ...]:
        """The parts of torch that the first parents import ahead."""
        if self.suite in (operators.SUITE, CHANGED):
            return *self.apis, operators.SUITE
        return () if self.stmt or self.pytest else self.apis


@dataclass(frozen=True)
class Job:
    """A job is one model with its cases, which a worker loads once."""

    workload: Workload
    cases: tuple[Case, ...]
    arguments: dict[str, str] = field(hash=False)
    """The getter's keyword arguments, as `plan/arguments.py` encodes them."""
    least_arguments: dict[str, str] = field(hash=False)
    """The same at the model's least size."""
    wrt: Wrt = field(default=None, hash=False)
    recording: str | None = None
    """A file through which two builds get the same random data."""
    first_point: Job | None = None
    """What the before side runs instead, where one build's points are compared."""

    @property
    def name(self) -> str:
        return self.cases[0].row.subject

    def source(self, arguments: dict[str, str], seed: int, runs_the_baseline: bool) -> Source:
        """Say what a worker has to load for this job, with these arguments."""
        case, source = self.cases[0], self.workload.source(runs_the_baseline)
        source = replace(source, arguments=arguments, wrt=self.wrt, seed=seed, dtype=case.dtype)
        is_only_stepped = all(case.task == STEP for case in self.cases)
        autocast = case.parameters.get("--autocast")
        return replace(source, autocast=autocast, is_only_stepped=is_only_stepped)

    def as_committed(self) -> Job:
        """Return the job with its benchmark as the baseline has it, where that is another."""
        if not self.workload.committed_files:
            return self
        return replace(self, workload=replace(self.workload, runs_as_committed=True))

    def imports(self, case: Case) -> tuple[str, ...]:
        if self.workload.is_an_operator:
            return case.api, operators.SUITE
        if self.workload.benchmarks:
            return ()
        return self.workload.statement.imports if self.workload.statement else (case.api,)

    @property
    def backend(self) -> str | None:
        return self.cases[0].compile

    @property
    def shares_its_worker(self) -> bool:
        """Whether the next model may follow this one in the same process.

        What a model leaves in the allocator changes the next one's time, and a user's file may
        change torch's settings. The tiny models leave little, and starting is most of their time.
        Tests are written to share a process, and on a GPU a new one costs a context.
        """
        is_tiny = self.cases[0].size == "tiny" or self.workload.suite == "overhead"
        is_on_a_gpu = self.cases[0].device != "cpu"
        return (
            is_tiny or is_on_a_gpu or self.workload.is_listed_by_each_build
        ) and not self.backend


def choose_workloads(selection: Selection) -> list[Workload]:
    """Return the selected workloads. Some may stand for several, until a worker has named those."""
    if named := selection.benchmarks:
        return [_benchmark_workload(selection, named)]
    if selection.pytest_args:
        raise InputError("--pytest-args goes with --pytest PATH, which names the benchmarks")
    if selection.stmt:
        return _statement_workloads(selection)
    if selection.setup:
        raise InputError("--setup prepares a statement; give that with --stmt")
    files = list(filter(_names_a_file, dict.fromkeys(selection.model)))
    if files and selection.suite:
        raise InputError("--model takes the place of the built-in models; leave out --suite")
    if selection.suite == CHANGED and (selection.shard or not selection.names_a_build):
        raise InputError("--suite changed is for ab or explain, with --before and without --shard")
    if selection.suite in (operators.SUITE, CHANGED):
        return [operator_workload()]
    workloads = [user_workload(reference) for reference in files] or built_in_workloads(None)
    if any(workload.stands_for_several for workload in workloads):
        return workloads
    return filtered(selection, workloads)


def filtered(selection: Selection, workloads: Sequence[Workload]) -> list[Workload]:
    """Return those of the workloads that the selection's suite and model filters pick."""
    # To the classic tool, `--model resnet18` is an abbreviation of --model-filter.
    words = [text for text in selection.model if not _names_a_file(text)]
    text = " ".join([*words, selection.model_filter]).strip()
    names = [w.name for w in workloads if w.suite in (None, selection.suite or "classic")]
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(f"two models are named {name}; a row takes its getter's name")
    if text and selection.suite == operators.SUITE:
        names = select_among_long_names(text, names, "operator", operators.matching)
    elif text and selection.pytest:
        names = select_among_long_names(text, names, "test", benchmarks.matching)
    elif text:
        others = [] if selection.suite else [workload.name for workload in workloads]
        names = select(text, names, "model", others)
    picked = set(names)
    return [workload for workload in workloads if workload.name in picked]


def _benchmark_workload(selection: Selection, named: Benchmarks) -> Workload:
    usual = Selection()
    for name in ("model", "suite", "stmt", "setup", "wrt", "compile", "dtype", "autocast", "api"):
        if getattr(selection, name) != getattr(usual, name):
            raise InputError(f"with --pytest the tests say what is timed, so leave out --{name}")
    if "dtype" in selection.all_axes:
        raise InputError("with --pytest the tests choose their dtypes, so leave that grid out")
    return benchmark_workload(named)


def _statement_workloads(selection: Selection) -> list[Workload]:
    for name in ("model", "model_filter", "suite", "wrt", "compile"):
        if getattr(selection, name):
            raise InputError(f"--stmt has no model, so leave out --{name.replace('_', '-')}")
    codes, setup = list(dict.fromkeys(selection.stmt)), "\n".join(dict.fromkeys(selection.setup))
    workloads = told_apart(statement_workloads(codes, setup, selection.compares_statements))
    if len({workload.name for workload in workloads}) < len(workloads):
        raise InputError("two statements differ only in their layout; add a comment to one")
    return workloads


def _names_a_file(text: str) -> bool:
    return any(mark in text for mark in (":", "/", "\\", ".py"))


def choose_tasks(selection: Selection, workloads: Sequence[Workload]) -> dict[str, list[str]]:
    """Return the tasks to run on each model.

    As in the classic tool, a filter narrows a built-in model's recommended tasks. But a task that
    would then run on no model at all is taken as a wish to run it on each.
    """
    recommended = {task for model in workloads if model.is_built_in for task in model.tasks}
    at_hand = [task for task in TASKS if task in GENERAL_TASKS or task in recommended]
    text = selection.task_filter
    named = select(text, at_hand, "task", list(TASKS)) if text else []

    def runs(workload: Workload, task: str) -> bool:
        if named and task not in named:
            return False
        if not workload.takes_any_task or task in (STATEMENT, BENCHMARK):
            return task in workload.tasks
        insisted_on = not only_excludes(text) and not (workload.is_built_in and task in recommended)
        is_slow_task = selection.run_slow_tasks and task in GENERAL_TASKS
        return is_slow_task or task in workload.tasks or insisted_on

    return {model.name: [task for task in TASKS if runs(model, task)] for model in workloads}


def plan_jobs(selection: Selection, workloads: Sequence[Workload], device: str) -> list[Job]:
    """Return a job for each model and point of the grid, with its selected cases."""
    settings = _getter_arguments(selection, workloads)
    tasks = choose_tasks(selection, workloads)
    jobs, axes = [], selection.all_axes.items()
    for workload in workloads:
        own = {name: x for name, x in axes if name in grids.RUN_AXES or workload.takes(name)}
        on_the_grid = (
            _job(selection, workload, tasks[workload.name], settings, point, device)
            for point in grids.points(own)
        )
        with_cases = [job for job in on_the_grid if job.cases]
        jobs += _against_the_first(with_cases) if selection.compares_points else with_cases
    names = Counter(job.cases[0].row.flat_subject for job in jobs)
    if twins := [name for name, count in names.items() if count > 1]:
        raise InputError(f"two rows would both be named {twins[0]}; give the grid other values")
    if not jobs:
        chosen = ", ".join(dict.fromkeys(chain(*tasks.values())))
        if not chosen:
            raise InputError(f"the task filter {selection.task_filter!r} leaves no default task")
        raise InputError(
            f"nothing to run: --api {selection.api} has no {chosen}; try the other API"
        )
    return jobs


def _against_the_first(points: Sequence[Job]) -> list[Job]:
    """Return a model's jobs at its later points, each of which names the first as its baseline."""

    def against(case: Case) -> Case:
        baseline = {AGAINST_POINT: points[0].cases[0].row.place}
        return replace(case, parameters=case.parameters | baseline)

    return [
        replace(job, cases=tuple(map(against, job.cases)), first_point=points[0])
        for job in points[1:]
    ]


def _job(
    selection: Selection,
    workload: Workload,
    tasks: Sequence[str],
    settings: dict[str, Argument],
    point: grids.Point,
    device: str,
) -> Job:
    """Return a model's job at one point of the grid, with a case for each task and API."""
    given = settings | {name: x for name, x in point.items() if name not in grids.RUN_AXES}
    given = {name: value for name, value in given.items() if workload.takes(name)}
    shown = _without_secret_values(given) | _flags_that_change_the_work(selection, workload)
    size = selection.size if workload.sizes else None
    dtype = str(arguments.as_json(point["dtype"].shown)) if "dtype" in point else selection.dtype
    grid = _without_secret_values(point)
    if workload.statement and selection.compile:
        raise InputError(f"--compile takes models, and {workload.name} is a statement")
    cases = tuple(
        Case(
            workload.name,
            task,
            api,
            size,
            shown,
            dtype,
            device,
            workload.version,
            selection.compile,
            grid,
        )
        for task in tasks
        for api in workload.apis_of(task)
        if api in selection.apis or selection.stmt
    )
    encoded = {name: value.encoded for name, value in given.items()}
    own, least = (_arguments_at_size(workload, name) | encoded for name in (selection.size, "tiny"))
    return Job(workload, cases, own, least, selection.wrt or workload.wrt)


def _without_secret_values(given: dict[str, Argument]) -> dict[str, str]:
    return {
        name: repr(f"{HIDDEN}>") if is_a_secret_parameter(name, value.shown) else scrub(value.shown)
        for name, value in given.items()
    }


def _flags_that_change_the_work(selection: Selection, workload: Workload) -> dict[str, str]:
    """Return the flags that change a case's work.

    As parameters, they keep unlike cases from being compared.
    """
    typed = workload.statement if selection.stmt else None
    flags = {
        "--wrt": format_wrt(selection.wrt),
        "--autocast": selection.autocast,
        "--setup": typed and on_one_line(typed.setup),
        AGAINST: typed and on_one_line(typed.baseline or ""),
    }
    return {flag: scrub(value) for flag, value in flags.items() if value}


def format_wrt(wrt: Wrt) -> str:
    return wrt if isinstance(wrt, str) else ",".join(map(str, wrt or ()))


def _arguments_at_size(workload: Workload, size: str) -> dict[str, str]:
    values = workload.fixed_arguments | workload.sizes.get(size, {})
    return {name: repr(value) for name, value in values.items()}


def _getter_arguments(selection: Selection, workloads: Sequence[Workload]) -> dict[str, Argument]:
    """Parse `--set`, and refuse it or a grid's axis if no model has that parameter."""
    settings = {}
    for assignment in selection.set:
        name, equals, text = assignment.partition("=")
        if not equals or not name.isidentifier():
            raise InputError(f"--set takes NAME=VALUE, not {assignment!r}")
        settings[name] = arguments.from_text(text)
    settings |= {name: arguments.from_value(value) for name, value in selection.parameters.items()}
    axes = [name for name in selection.all_axes if name not in grids.RUN_AXES]
    if both := [name for name in axes if name in settings]:
        raise InputError(f"{both[0]} has both a --set and a --grid")
    for name in [*settings, *axes]:
        if not any(workload.takes(name) for workload in workloads):
            known = dict.fromkeys(name for model in workloads for name in model.parameters or ())
            raise InputError(
                f"no selected model has a parameter {name!r}; {suggestion(name, known)}"
            )
    return settings


def with_only_rows(jobs: Sequence[Job], rows: Collection[Row]) -> list[Job]:
    """Return the jobs with only the cases of these rows."""
    kept = (replace(job, cases=tuple(c for c in job.cases if c.row in rows)) for job in jobs)
    return [job for job in kept if job.cases]


def rows_picked(rows: Sequence[Row], selection: Selection) -> set[Row]:
    """Return those of a saved table's rows that the selection's filters pick."""
    if selection.names and not (rows := [row for row in rows if row.model in selection.names]):
        raise InputError("none of the tests that pytest selects has a row in these files")
    getters = (text.rpartition(":")[2] for text in selection.model)
    if text := " ".join([*getters, selection.model_filter]).strip():
        names = list(dict.fromkeys(row.model for row in rows))
        is_plain = all(map(str.isidentifier, names))
        models = (
            select(text, names, "model")
            if is_plain
            else select_among_long_names(text, names, "model", _matching_any_name)
        )
        rows = [row for row in rows if row.model in models]
    if selection.task_filter:
        tasks = select(selection.task_filter, [row.task for row in rows], "task")
        rows = [row for row in rows if row.task in tasks]
    if not (picked := {row for row in rows if row.api in selection.apis}) and selection.api:
        raise InputError(f"none of those cases is under --api {selection.api}")
    return picked


def _matching_any_name(word: str, names: Sequence[str]) -> list[str]:
    return operators.matching(word, names) or benchmarks.matching(word, names)
