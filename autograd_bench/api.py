"""`run`, `ab`, `compare` and `rank` for a script or a notebook. A keyword means its flag."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Literal, TypedDict, TypeVar, cast

from autograd_bench.comparison import from_turns
from autograd_bench.comparison import records as compared
from autograd_bench.comparison import table as comparison_text
from autograd_bench.comparison.ab import compare_builds
from autograd_bench.comparison.compare import of_builds
from autograd_bench.comparison.request import AbRequest, CompareRequest
from autograd_bench.engine.scratch import temporary_folder
from autograd_bench.errors import InputError, Status, require_package, suggestion
from autograd_bench.output import console
from autograd_bench.plan.case import Allocator, Dtype
from autograd_bench.plan.metrics import MetricName
from autograd_bench.plan.request import AUTOCAST_DTYPES
from autograd_bench.plan.tasks import Api, Wrt
from autograd_bench.plan.workloads import pickled_workload
from autograd_bench.ranking import measure as ranking
from autograd_bench.ranking import table as ranking_text
from autograd_bench.results import records
from autograd_bench.results.reading import read
from autograd_bench.runs import measure as runs
from autograd_bench.runs import table as run_text
from autograd_bench.stats.verdicts import Verdict

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["Comparison", "InputError", "Ranking", "Run", "ab", "compare", "rank", "run"]

Size = Literal["tiny", "small", "classic"]
Names = str | Sequence[str]
File = str | os.PathLike[str]


class _Row(TypedDict):
    model: str
    task: str
    api: Api
    parameters: dict[str, Any]


class _Outcome(_Row):
    status: Status | None
    message: str | None
    seconds: float | None
    peak_bytes: int | None
    operator_calls: int | None
    allocated_bytes: int | None
    saved_bytes: int | None
    retained_bytes: int | None
    compilations: int | None
    compile_seconds: float | None
    launches: int | None
    synchronizations: int | None
    devices: list[str] | None
    fallbacks: list[str] | None


class RunRow(_Outcome):
    gpu_seconds: float | None
    instructions: float | None


class RankingRow(_Outcome):
    strategy: str
    rank: int | None
    relative: float | None
    low: float | None
    high: float | None
    checked: bool
    set_up_seconds: float | None
    calls_to_repay: int | None
    code: str | None
    recommended: bool


class ComparisonRow(_Row):
    verdict: Verdict
    reason: str
    speedup: float | None
    low: float | None
    high: float | None
    note: str | None
    unchecked: str | None
    summary: str | None
    build: str | None
    before_seconds: float | None
    after_seconds: float | None
    before_instructions: float | None
    after_instructions: float | None
    before_peak_bytes: int | None
    after_peak_bytes: int | None
    before_operator_calls: int | None
    after_operator_calls: int | None
    before_allocated_bytes: int | None
    after_allocated_bytes: int | None
    before_saved_bytes: int | None
    after_saved_bytes: int | None
    before_retained_bytes: int | None
    after_retained_bytes: int | None
    before_compilations: int | None
    after_compilations: int | None
    before_gpu_seconds: float | None
    after_gpu_seconds: float | None
    before_launches: int | None
    after_launches: int | None
    before_synchronizations: int | None
    after_synchronizations: int | None
    before_devices: list[str] | None
    after_devices: list[str] | None
    before_fallbacks: list[str] | None
    after_fallbacks: list[str] | None


Row = TypeVar("Row")


@dataclass(frozen=True, repr=False)
class _Table(Generic[Row]):
    rows: list[Row]
    """The table's rows, as `--format json` prints them."""
    _text: Callable[[bool], str] = field(compare=False)
    """The function that writes the table, aligned or not."""

    def __repr__(self) -> str:
        return self._text(True)

    def _repr_markdown_(self) -> str:
        return self._text(False)


@dataclass(frozen=True, repr=False)
class Run(_Table[RunRow]):
    _record: records.Run = field(compare=False)


@dataclass(frozen=True, repr=False)
class Comparison(_Table[ComparisonRow]):
    warnings: list[str]


@dataclass(frozen=True, repr=False)
class Ranking(_Table[RankingRow]):
    warnings: list[str]

    @property
    def best(self) -> RankingRow | None:
        """The recommended strategy, with its `code`; in a sweep, at the last value."""
        return next((row for row in reversed(self.rows) if row["recommended"]), None)


class Options(TypedDict, total=False):
    """The keywords that `run`, `ab` and `rank` share."""

    api: Api | None
    size: Size | None
    parameters: Mapping[str, object] | None
    wrt: Wrt | int
    compile: bool | str
    dtype: Dtype | None
    seed: int | None
    rounds: int | None
    num_threads: int | None
    gpu: int | None
    timeout: float | None
    max_memory: int | str | None
    allocator: Allocator | None


class Cases(Options, total=False):
    """The keywords that `run` and `ab` share."""

    suite: Literal["classic", "modern", "overhead", "operators"] | None
    task_filter: Names
    pytest: Names
    pytest_args: str
    stmt: Names
    setup: str
    grid: Mapping[str, Sequence[object]] | None
    metric: MetricName | None
    autocast: bool | str
    num_iters: int | None
    output: File | None


def _shared_fields(options: Options, keywords: Collection[str]) -> dict[str, Any]:
    """Convert keyword arguments to the fields of a request, and refuse any unknown one."""
    if unknown := sorted(options.keys() - set(keywords)):
        hint = suggestion(unknown[0], keywords)
        raise TypeError(f"unexpected keyword argument {unknown[0]!r}; {hint}")
    backend = options.get("compile")
    return {
        **options,
        "parameters": dict(options.get("parameters") or {}),
        "compile": "inductor" if backend is True else backend or None,
    }


def _request_fields(model: Names, cases: Cases) -> dict[str, Any]:
    """Convert the API's keyword arguments to the fields of a request."""
    shared = _shared_fields(cases, Cases.__annotations__)
    autocast, output, grid = cases.get("autocast"), cases.get("output"), cases.get("grid") or {}
    if any(isinstance(values, str) or not isinstance(values, Iterable) for values in grid.values()):
        raise InputError("grid takes a list of values for each name, as in {'n': [8, 512]}")
    converted = {
        "model": _as_list(model),
        "task_filter": ",".join(_as_list(cases.get("task_filter", ()))),
        "pytest": _as_list(cases.get("pytest", ())),
        "stmt": _as_list(cases.get("stmt", ())),
        "setup": _as_list(cases.get("setup") or ()),
        "grid": None,
        "axes": {name: list(values) for name, values in grid.items()},
        "autocast": AUTOCAST_DTYPES[0] if autocast is True else autocast or None,
        "output": Path(output) if output else None,
    }
    return _without_none(**shared | converted)


def run(
    model: Names = (), *, keep: bool = True, progress: bool = False, **cases: Unpack[Cases]
) -> Run:
    """Time this interpreter's torch on built-in models, on `"file.py:getter"`, or on `stmt`."""
    request = runs.RunRequest(**_request_fields(model, cases), no_keep=not keep)
    with console.telling(progress):
        record = runs.time_build(request)
    rows = cast(list[RunRow], run_text.json_rows(record.before))
    return Run(rows, partial(run_text.as_markdown, record.before), record)


def ab(
    model: Names = (),
    *,
    before: File | None = None,
    after: File | Sequence[File] | None = None,
    before_env: Mapping[str, str] | None = None,
    after_env: Mapping[str, str] | None = None,
    packages: Names = (),
    budget: float | None = None,
    threshold: float | None = None,
    progress: bool = False,
    **cases: Unpack[Cases],
) -> Comparison:
    """Time builds in turns; or, with no build named, several `stmt` against the first."""
    later = [after] if isinstance(after, str | os.PathLike) else after or []
    sides = _without_none(
        before=before and os.fspath(before),
        after=[os.fspath(build) for build in later],
        packages=_as_list(packages),
        before_env=[(name, str(value)) for name, value in (before_env or {}).items()],
        after_env=[(name, str(value)) for name, value in (after_env or {}).items()],
        budget=budget,
        threshold=threshold,
    )
    with console.telling(progress):
        record = compare_builds(AbRequest(**sides, **_request_fields(model, cases)))
    return _as_public_comparison(from_turns.comparison(record, record.margin))


def _as_public_comparison(table: compared.Comparison) -> Comparison:
    rows = cast(list[ComparisonRow], comparison_text.json_rows(table))
    return Comparison(rows, partial(comparison_text.as_markdown, table), table.warnings)


def compare(
    before: Run | File,
    after: Run | File | None = None,
    *,
    threshold: float | None = None,
    budget: float | None = None,
    progress: bool = False,
) -> Comparison:
    """Compare two runs or their files, one with the present build, or a file that `ab` saved.

    Where both runs' builds were kept, they are timed in turns. A `budget` of 0 leaves that out.
    """
    request = CompareRequest(threshold=threshold, budget=budget)
    sides = [before] if after is None else [before, after]
    named = [
        (f"the {name} run", side._record)
        if isinstance(side, Run)
        else (str(side), read(Path(side)))
        for name, side in zip(("before", "after"), sides, strict=False)
    ]
    with console.telling(progress):
        return _as_public_comparison(of_builds(named, request))


def rank(
    function: Callable[..., object] | str,
    inputs: object = None,
    want: str = "gradient",
    *,
    strategy: Names = (),
    then_backward: bool = False,
    check: bool = True,
    sweep: Mapping[str, Sequence[object]] | None = None,
    budget: float | None = None,
    threshold: float | None = None,
    progress: bool = False,
    **options: Unpack[Options],
) -> Ranking:
    """Rank the ways to differentiate `function(*inputs)`, or a model named as for `run`.

    `inputs` is one tensor, or a tuple of the function's arguments. The function and what it refers
    to are copied into worker processes, which take this process's threads and the inputs' device.
    """
    is_named = isinstance(function, str)
    if is_named == (inputs is not None) or not (is_named or callable(function)):
        raise InputError("rank takes a function and its inputs, or a model's name alone")
    if len(sweep or ()) > 1 or not all(map(len, (sweep or {}).values())):
        raise InputError("a sweep varies one parameter, over one or more values")
    fields = _without_none(
        **_shared_fields(options, Options.__annotations__),
        model=[function] if is_named else [],
        want=want,
        strategy=_as_list(strategy),
        then_backward=then_backward,
        no_check=not check,
        sweep=next(((name, list(values)) for name, values in (sweep or {}).items()), None),
        budget=budget,
        threshold=threshold,
    )
    if not is_named and (torch := sys.modules.get("torch")):
        dtype = "float64" if torch.get_default_dtype() == torch.float64 else "float32"
        callers = {"num_threads": torch.get_num_threads(), "gpu": _gpu_of(inputs), "dtype": dtype}
        fields = callers | fields
    request = ranking.RankRequest(**fields)
    with temporary_folder() as folder, console.telling(progress):
        file, workloads = Path(folder, "function.pickle"), []
        if not is_named:
            _pickle_to_file(function, inputs, file)
            workloads = [pickled_workload(_row_name_of(function), file)]
        rankings, record = ranking.rank_strategies(request, workloads)
    rows = cast(list[RankingRow], [row for r in rankings for row in ranking_text.json_rows(r)])
    text = partial(ranking_text.as_markdown, rankings, record, next(iter(sweep or ()), None))
    return Ranking(rows, text, ranking_text.all_warnings(rankings, record))


def _pickle_to_file(function: object, inputs: object, file: Path) -> None:
    require_package("cloudpickle")
    import cloudpickle

    try:
        with file.open("wb") as stream:
            # First, so that the worker can import what the function takes from other modules.
            cloudpickle.dump([os.path.abspath(entry) for entry in sys.path], stream)
            cloudpickle.dump((function, inputs), stream)
    except Exception as error:  # each unpicklable type has an exception of its own
        cause = str(error).partition("\n")[0].partition(". ")[0]
        raise InputError(
            f"cannot copy the function into a worker: {cause}; write a getter that makes it, and "
            'pass "file.py:getter"'
        ) from error


def _row_name_of(function: object) -> str:
    return str(getattr(function, "__name__", type(function).__name__)).replace(
        "<lambda>", "function"
    )


def _gpu_of(inputs: object) -> int:
    """Convert a device to the value of `--gpu`, which for the CPU is what `get_device` gives."""
    if isinstance(inputs, Mapping):
        inputs = list(inputs.values())
    if isinstance(inputs, list | tuple):
        return max(map(_gpu_of, inputs), default=-1)
    return int(getattr(inputs, "get_device", lambda: -1)())


def _as_list(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _without_none(**values: object) -> dict[str, Any]:
    """Drop the arguments that are None, so that the request's own defaults apply."""
    return {name: value for name, value in values.items() if value is not None}
