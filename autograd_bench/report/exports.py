"""One build's times, in the formats of the services that track them over time."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from urllib.parse import quote

from autograd_bench.markdown import printable
from autograd_bench.output import json_text
from autograd_bench.output.environment import build_line, setting_line
from autograd_bench.plan.metrics import TIME
from autograd_bench.results import likeness
from autograd_bench.results.records import Result, Run
from autograd_bench.stats.summary import Summary, summarize

_SUITE = "functional-autograd-benchmark"
_SCALES = {"ns": 1e9, "ms": 1e3}


def _timed(run: Run) -> Iterator[tuple[Result, Summary]]:
    return ((result, found) for result in run.results if (found := summarize(result)))


def _identity(result: Result, run: Run) -> dict[str, str]:
    """All that makes two cases unlike, so that no service draws one line through both."""
    is_users = result.case.version is None
    case = result.case.canonical if is_users else result.case
    parts = {
        "model": case.model,
        "task": case.task,
        "api": case.api,
        "size": case.size,
        "version": case.version,
        **{f"set.{name}": value for name, value in sorted(case.parameters.items())},
        "inputs": result.inputs if is_users else None,
        "compile": case.compile,
        **likeness.labels(run),
        "threads": case.threads or run.settings.threads,
        "dtype": case.dtype,
        "device": case.device,
    }
    return {key: str(value) for key, value in parts.items() if value is not None}


def _name(result: Result, run: Run) -> str:
    row = result.case.row
    _model, _task, _api, *details = (f"{k}={v}" for k, v in _identity(result, run).items())
    return f"{row.model} {row.task_label} [{' '.join(details)}]"


def _unit(run: Run, of_time: str) -> tuple[str, float]:
    """Its name, and the factor that converts a figure to it."""
    return (of_time, _SCALES[of_time]) if run.metric is TIME else ("instructions", 1)


def _key(run: Run) -> str:
    return "latency_ms" if run.metric is TIME else "instructions"


def github_action_benchmark(run: Run) -> str:
    """For its tool `customSmallerIsBetter`. The unit is fixed, as it compares bare numbers."""
    extra, (unit, scale) = f"{build_line(run)}\n{setting_line(run)}", _unit(run, "ms")
    return json_text.dumps(
        [
            {
                "name": _name(result, run),
                "unit": unit,
                "value": found.typical * scale,
                "range": " to ".join(f"{end(found.by_round) * scale:.4g}" for end in (min, max)),
                "extra": extra,
            }
            for result, found in _timed(run)
        ]
    )


def bencher(run: Run) -> str:
    """Version 0 of its format, which projects of either version take through `json_v0`."""
    _, scale = _unit(run, "ns")
    return json_text.dumps(
        {
            _name(result, run): {
                "latency" if run.metric is TIME else "instructions": {
                    "value": found.typical * scale,
                    "lower_value": min(found.by_round) * scale,
                    "upper_value": max(found.by_round) * scale,
                }
            }
            for result, found in _timed(run)
        }
    )


def torchbench(run: Run) -> str:
    metrics = {}
    for result, found in _timed(run):
        metrics[f"{_name(result, run)} {_key(run)}"] = found.typical * _unit(run, "ms")[1]
        if result.peak_bytes is not None:
            metrics[f"{_name(result, run)} peak_bytes"] = float(result.peak_bytes)
    environ = {
        "metrics_version": "v0.1",
        "pytorch_git_version": run.build.commit or "",
        "pytorch_version": run.build.version,
    }
    return json_text.dumps({"name": _SUITE, "environ": environ, "metrics": metrics})


def pytorch_v3(run: Run) -> str:
    records = []
    for result, found in _timed(run):
        case = result.case
        metrics = {_key(run): [figure * _unit(run, "ms")[1] for figure in found.by_round]}
        if result.peak_bytes is not None:
            metrics["peak_bytes"] = [result.peak_bytes]
        extra = _identity(result, run) | {"torch": run.build.version}
        records += [
            {
                "benchmark": {
                    "name": _SUITE,
                    "mode": case.row.task_label,
                    "dtype": case.dtype,
                    "extra_info": extra,
                },
                "model": {
                    "name": case.model,
                    "type": "model",
                    "backend": case.compile or "eager",
                    "origins": [_SUITE if case.version else "user"],
                },
                "metric": {"name": name, "benchmark_values": values},
            }
            for name, values in metrics.items()
        ]
    return json_text.dumps(records)


OF_ONE_BUILD: dict[str, Callable[[Run], str]] = {
    "github-action-benchmark": github_action_benchmark,
    "bencher": bencher,
    "torchbench": torchbench,
    "pytorch-v3": pytorch_v3,
}


def benchstat(runs: Mapping[str, Run]) -> str:
    """A line for each process. The build is a comment: as a key it would split the table."""
    lines = [f"pkg: {_SUITE}"]
    if any(run.metric is not TIME for run in runs.values()):
        lines.append("Unit instructions/op assume=exact")  # or one sample would get no comparison
    for label, run in runs.items():
        lines += [f"# {printable(build_line(run))}", f"cpu: {printable(run.machine.processor)}"]
        if len(runs) > 1:
            lines.append(f"run: {printable(label)}")
        unit, scale = _unit(run, "ns")
        for result, found in _timed(run):
            parts = (f"/{_word(k)}={_word(v)}" for k, v in _identity(result, run).items())
            name = f"BenchmarkAutograd{''.join(parts)}"
            memory = "" if result.peak_bytes is None else f" {result.peak_bytes} peak-B"
            calls = [len(round_.seconds) for round_ in result.rounds] or [1]
            lines += [
                f"{name} {count} {figure * scale:.1f} {unit}/op{memory}"
                for count, figure in zip(calls, found.by_round, strict=True)
            ]
    return "\n".join(lines) + "\n"


def _word(text: str) -> str:
    """With what would end a part of the name, or the name, escaped as in a URL."""
    return re.sub(r"[\s/=%]", lambda mark: quote(mark[0], safe=""), printable(text))
