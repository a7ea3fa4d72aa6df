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
from autograd_bench.results.records import Result, Side
from autograd_bench.stats.summary import Summary, summarize

_SUITE = "functional-autograd-benchmark"


def _measured_results(side: Side) -> Iterator[tuple[Result, Summary]]:
    return ((result, summary) for result in side.results if (summary := summarize(result)))


def _identity(result: Result, side: Side) -> dict[str, str]:
    """Return all that makes two cases unlike, so that no service draws one line through both."""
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
        **likeness.labels(side),
        "threads": case.threads or side.settings.threads,
        "dtype": case.dtype,
        "device": result.device.partition(":")[0],
    }
    return {key: str(value) for key, value in parts.items() if value is not None}


def _series_name(result: Result, side: Side) -> str:
    row = result.case.row
    _model, _task, _api, *details = (f"{k}={v}" for k, v in _identity(result, side).items())
    return f"{row.model} {row.task_label} [{' '.join(details)}]"


def _metric_key(side: Side) -> str:
    return "latency_ms" if side.metric is TIME else side.metric.key


def github_action_benchmark(side: Side) -> str:
    """Export a run for github-action-benchmark's tool `customSmallerIsBetter`.

    The unit is fixed, as it compares bare numbers.
    """
    extra, (unit, scale) = f"{build_line(side)}\n{setting_line(side)}", side.metric.unit("ms")
    return json_text.dumps(
        [
            {
                "name": _series_name(result, side),
                "unit": unit,
                "value": summary.typical * scale,
                "range": " to ".join(f"{end(summary.by_round) * scale:.4g}" for end in (min, max)),
                "extra": extra,
            }
            for result, summary in _measured_results(side)
        ]
    )


def bencher(side: Side) -> str:
    """Return Bencher Metric Format, which `bencher run --adapter json` reads."""
    _, scale = side.metric.unit("ns")
    return json_text.dumps(
        {
            _series_name(result, side): {
                "latency" if side.metric is TIME else side.metric.key: {
                    "value": summary.typical * scale,
                    "lower_value": min(summary.by_round) * scale,
                    "upper_value": max(summary.by_round) * scale,
                }
            }
            for result, summary in _measured_results(side)
        }
    )


def torchbench(side: Side) -> str:
    """Return the times and peak memory as TorchBench's JSON of metrics."""
    metrics = {}
    for result, summary in _measured_results(side):
        metrics[f"{_series_name(result, side)} {_metric_key(side)}"] = (
            summary.typical * side.metric.unit("ms")[1]
        )
        if result.peak_bytes is not None:
            metrics[f"{_series_name(result, side)} peak_bytes"] = float(result.peak_bytes)
    environ = {
        "metrics_version": "v0.1",
        "pytorch_git_version": side.build.commit or "",
        "pytorch_version": side.build.version,
    }
    return json_text.dumps({"name": _SUITE, "environ": environ, "metrics": metrics})


def pytorch_v3(side: Side) -> str:
    """Export a run for PyTorch's benchmark database, with a record for each case and metric."""
    records = []
    for result, summary in _measured_results(side):
        case = result.case
        metrics = {
            _metric_key(side): [figure * side.metric.unit("ms")[1] for figure in summary.by_round]
        }
        if result.peak_bytes is not None:
            metrics["peak_bytes"] = [result.peak_bytes]
        extra = _identity(result, side) | {"torch": side.build.version}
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


EXPORTERS: dict[str, Callable[[Side], str]] = {
    "github-action-benchmark": github_action_benchmark,
    "bencher": bencher,
    "torchbench": torchbench,
    "pytorch-v3": pytorch_v3,
}


def benchstat(runs: Mapping[str, Side]) -> str:
    """Export a run in Go's benchmark format, with a line for each process.

    The build is a comment: as a key it would split the table.
    """
    lines = [f"pkg: {_SUITE}"]
    for metric in {run.metric for run in runs.values() if run.metric.is_exact}:
        lines.append(f"Unit {metric.key}/op assume=exact")  # or one sample would get no comparison
    for label, run in runs.items():
        lines += [f"# {printable(build_line(run))}", f"cpu: {printable(run.machine.processor)}"]
        if len(runs) > 1:
            lines.append(f"run: {printable(label)}")
        unit, scale = run.metric.unit("ns")
        for result, summary in _measured_results(run):
            parts = (
                f"/{_escape_for_benchstat(k)}={_escape_for_benchstat(v)}"
                for k, v in _identity(result, run).items()
            )
            name = f"BenchmarkAutograd{''.join(parts)}"
            memory = "" if result.peak_bytes is None else f" {result.peak_bytes} peak-B"
            calls = [len(round_.seconds) for round_ in result.rounds] or [1]
            lines += [
                f"{name} {count} {figure * scale:.1f} {unit}/op{memory}"
                for count, figure in zip(calls, summary.by_round, strict=True)
            ]
    return "\n".join(lines) + "\n"


def _escape_for_benchstat(text: str) -> str:
    """Escape, as in a URL, whatever would end a benchmark's name or a part of it."""
    return re.sub(r"[\s/=%]", lambda mark: quote(mark[0], safe=""), printable(text))
