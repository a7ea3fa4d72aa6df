"""`run`, `compare` and `rank` for a script or a notebook. A keyword means what its flag does."""

from __future__ import annotations

import os
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, Literal, TypedDict, TypeVar, cast

from autograd_bench.comparison import stored
from autograd_bench.comparison import table as comparison_text
from autograd_bench.errors import InputError, Status, require_package
from autograd_bench.plan.case import Allocator, Dtype
from autograd_bench.plan.request import JudgingRequest
from autograd_bench.plan.tasks import Api, Wrt
from autograd_bench.plan.workloads import pickled_workload
from autograd_bench.ranking import measure as ranking
from autograd_bench.ranking import table as ranking_text
from autograd_bench.results import records
from autograd_bench.results.reading import read
from autograd_bench.runs import measure as runs
from autograd_bench.runs import table as run_text
from autograd_bench.stats.verdicts import Verdict

__all__ = ["Comparison", "InputError", "Ranking", "Run", "compare", "rank", "run"]

Size = Literal["tiny", "small", "classic"]
Names = str | Sequence[str]
File = str | os.PathLike[str]


class _Row(TypedDict):
    model: str
    task: str
    api: Api


class RunRow(_Row):
    status: Status | None
    message: str | None
    seconds: float | None
    peak_bytes: int | None
    operator_calls: int | None
    allocated_bytes: int | None
    fallbacks: list[str] | None


class RankingRow(RunRow):
    parameters: dict[str, Any]
    strategy: str
    rank: int | None
    relative: float | None
    low: float | None
    high: float | None
    checked: bool
    compile_seconds: float | None
    calls_to_repay: int | None
    code: str | None
    recommended: bool


class ComparisonRow(_Row):
    verdict: Verdict
    speedup: float | None
    low: float | None
    high: float | None
    note: str | None
    before_seconds: float | None
    after_seconds: float | None
    before_peak_bytes: int | None
    after_peak_bytes: int | None
    before_operator_calls: int | None
    after_operator_calls: int | None
    before_allocated_bytes: int | None
    after_allocated_bytes: int | None
    before_fallbacks: list[str] | None
    after_fallbacks: list[str] | None


Row = TypeVar("Row")


@dataclass(frozen=True, repr=False)
class _Table(Generic[Row]):
    rows: list[Row]
    """As `--format json` has them."""
    _markdown: str
    _aligned: str

    def __repr__(self) -> str:
        return self._aligned

    def _repr_markdown_(self) -> str:
        return self._markdown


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


def run(
    model: Names = (),
    *,
    suite: Literal["classic", "modern"] | None = None,
    task_filter: Names = (),
    api: Api | None = None,
    size: Size | None = None,
    parameters: Mapping[str, object] | None = None,
    wrt: Wrt | int = None,
    compile: bool | str = False,
    dtype: Dtype | None = None,
    seed: int | None = None,
    rounds: int | None = None,
    num_iters: int | None = None,
    num_threads: int | None = None,
    gpu: int | None = None,
    timeout: float | None = None,
    max_memory: int | str | None = None,
    allocator: Allocator | None = None,
    output: File | None = None,
    progress: bool = False,
) -> Run:
    """Time this interpreter's torch on built-in models, or on `"file.py:getter"`."""
    request = runs.RunRequest(
        **_given(
            model=_listed(model),
            suite=suite,
            task_filter=",".join(_listed(task_filter)),
            api=api,
            size=size,
            parameters=dict(parameters or {}),
            wrt=wrt,
            compile=_backend(compile),
            dtype=dtype,
            seed=seed,
            rounds=rounds,
            num_iters=num_iters,
            num_threads=num_threads,
            gpu=gpu,
            timeout=timeout,
            max_memory=max_memory,
            allocator=allocator,
            output=Path(output) if output else None,
        )
    )
    record = runs.measure(request, shows_progress=progress)
    markdown, aligned = (run_text.as_markdown(record, aligned) for aligned in (False, True))
    return Run(cast(list[RunRow], run_text.json_rows(record)), markdown, aligned, record)


def compare(
    before: Run | File, after: Run | File | None = None, *, threshold: float | None = None
) -> Comparison:
    """Compare two runs, or their files; or one file that `ab` saved. `threshold` is in percent."""
    percent = None if threshold is None else JudgingRequest(threshold=threshold).threshold
    sides = [before] if after is None else [before, after]
    named = [
        ("that", [side._record]) if isinstance(side, Run) else (Path(side), read(Path(side)))
        for side in sides
    ]
    found = stored.compare(named, percent)
    rows = cast(list[ComparisonRow], [comparison_text.json_row(row) for row in found.rows])
    markdown, aligned = (comparison_text.as_markdown(found, aligned) for aligned in (False, True))
    return Comparison(rows, markdown, aligned, found.warnings)


def rank(
    function: Callable[..., object] | str,
    inputs: object = None,
    want: str = "gradient",
    *,
    wrt: Wrt | int = None,
    strategy: Names = (),
    api: Api | None = None,
    compile: bool | str = False,
    check: bool = True,
    size: Size | None = None,
    parameters: Mapping[str, object] | None = None,
    sweep: Mapping[str, Sequence[object]] | None = None,
    dtype: Dtype | None = None,
    seed: int | None = None,
    rounds: int | None = None,
    budget: float | None = None,
    threshold: float | None = None,
    num_threads: int | None = None,
    gpu: int | None = None,
    timeout: float | None = None,
    max_memory: int | str | None = None,
    allocator: Allocator | None = None,
    progress: bool = False,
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
    if not is_named and (torch := sys.modules.get("torch")):
        num_threads = num_threads or torch.get_num_threads()
        gpu = _gpu_of(inputs) if gpu is None else gpu
        dtype = dtype or ("float64" if torch.get_default_dtype() == torch.float64 else None)
    request = ranking.RankRequest(
        **_given(
            model=[function] if is_named else [],
            want=want,
            wrt=wrt,
            strategy=_listed(strategy),
            api=api,
            compile=_backend(compile),
            no_check=not check,
            size=size,
            parameters=dict(parameters or {}),
            sweep=next(((name, list(values)) for name, values in (sweep or {}).items()), None),
            dtype=dtype,
            seed=seed,
            rounds=rounds,
            budget=budget,
            threshold=threshold,
            num_threads=num_threads,
            gpu=gpu,
            timeout=timeout,
            max_memory=max_memory,
            allocator=allocator,
        )
    )
    with tempfile.TemporaryDirectory(prefix="autograd-bench-") as folder:
        file, workloads = Path(folder, "function.pickle"), []
        if not is_named:
            _pickle(function, inputs, file)
            workloads = [pickled_workload(_name_of(function), file)]
        rankings, record = ranking.measure(request, workloads, shows_progress=progress)
    rows = cast(list[RankingRow], [row for r in rankings for row in ranking_text.json_rows(r)])
    markdown, aligned = (
        ranking_text.as_markdown(rankings, record, next(iter(sweep or ()), None), aligned)
        for aligned in (False, True)
    )
    return Ranking(rows, markdown, aligned, ranking_text.all_warnings(rankings, record))


def _pickle(function: object, inputs: object, file: Path) -> None:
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


def _name_of(function: object) -> str:
    return str(getattr(function, "__name__", type(function).__name__)).replace(
        "<lambda>", "function"
    )


def _gpu_of(inputs: object) -> int:
    """As `--gpu` has it, which for the CPU is what `get_device` gives."""
    if isinstance(inputs, Mapping):
        inputs = list(inputs.values())
    if isinstance(inputs, list | tuple):
        return max(map(_gpu_of, inputs), default=-1)
    return int(getattr(inputs, "get_device", lambda: -1)())


def _listed(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _backend(compile: bool | str) -> str | None:
    return "inductor" if compile is True else compile or None


def _given(**values: object) -> dict[str, Any]:
    """None leaves a request's own default."""
    return {name: value for name, value in values.items() if value is not None}
