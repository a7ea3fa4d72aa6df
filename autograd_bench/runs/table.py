"""The summary of one run, as a table or as JSON."""

from __future__ import annotations

from autograd_bench import markdown
from autograd_bench.output import json_text
from autograd_bench.output.counts import describe_fallbacks, note_on
from autograd_bench.output.environment import build_line, setting_line
from autograd_bench.output.names import NameColumns
from autograd_bench.plan.metrics import METRICS, Metric
from autograd_bench.results.counts import AMOUNTS
from autograd_bench.results.records import Result, Side
from autograd_bench.stats.summary import summarize
from autograd_bench.units import format_seconds


def as_markdown(side: Side, aligned: bool = False) -> str:
    names = NameColumns([result.case.row for result in side.results])
    measured = [side.metric.name, *([] if side.metric.is_exact else ["range of rounds", "calls"])]
    # The rarer counts get a column only where some case has any.
    amounts = [a for a in AMOUNTS if a in AMOUNTS[:3] or any(map(a.of, side.results))]
    on_gpu = ["GPU time"] if side.has_two_clocks else []
    header = [
        *names.header,
        "status",
        *measured,
        *on_gpu,
        *(amount.label for amount in amounts),
        "note",
    ]
    lines = (
        [
            *names.cells(result.case.row),
            result.status or "not reached",
            *_time_cells(result, side.metric)[: len(measured)],
            *(format_seconds(result.gpu_seconds) if result.gpu_seconds else "" for _ in on_gpu),
            *(amount.text(result) for amount in amounts),
            markdown.literal(note_on(result) or describe_fallbacks(result.fallbacks)),
        ]
        for result in side.results
    )
    paragraphs = [
        markdown.table(header, lines, aligned),
        markdown.literal(f"{build_line(side)}; {setting_line(side)}"),
        side.metric.legend,
    ]
    return markdown.document(paragraphs)


def _time_cells(result: Result, metric: Metric) -> list[str]:
    if not (summary := summarize(result)):
        return ["", "", ""]
    typical, least, most = (
        metric.spell(figure, summary.typical)
        for figure in (summary.typical, min(summary.by_round), max(summary.by_round))
    )
    return [typical, f"{least.split()[0]} to {most}", str(summary.calls)]


def json_rows(side: Side) -> list[dict[str, object]]:
    return [
        {
            **result.case.row.json,
            "status": result.status,
            **dict.fromkeys(metric.key for metric in METRICS.values()),
            "gpu_seconds": result.gpu_seconds,
            side.metric.key: summary.typical if (summary := summarize(result)) else None,
            **vars(result.counts),
            "compile_seconds": result.compile_seconds,
            "message": note_on(result),
        }
        for result in side.results
    ]


def as_json(side: Side) -> str:
    return json_text.dumps({"rows": json_rows(side), "metric": side.metric.name})
