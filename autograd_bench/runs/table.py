"""The summary of one run, as a table or as JSON."""

from __future__ import annotations

from autograd_bench import markdown
from autograd_bench.output import json_text
from autograd_bench.output.counts import loops
from autograd_bench.output.environment import build_line, setting_line
from autograd_bench.results.counts import AMOUNTS
from autograd_bench.results.records import Result, Run
from autograd_bench.stats.summary import summarize
from autograd_bench.units import format_seconds, time_unit

_HEADER = (
    *("model", "task", "status", "time", "range of rounds", "calls"),
    *(amount.label for amount in AMOUNTS),
    "note",
)


def as_markdown(run: Run, aligned: bool = False) -> str:
    footer = markdown.literal(f"{build_line(run)}; {setting_line(run)}")
    return f"{markdown.table(_HEADER, map(_cells, run.results), aligned)}\n\n{footer}\n"


def _cells(result: Result) -> list[str]:
    timing = ["", "", ""]
    if summary := summarize(result):
        unit = time_unit(summary.seconds)
        fastest, slowest = summary.fastest_round, summary.slowest_round
        timing = [
            format_seconds(summary.seconds, unit),
            f"{format_seconds(fastest, unit).split()[0]} to {format_seconds(slowest, unit)}",
            str(summary.calls),
        ]
    return [
        markdown.literal(result.case.model),
        markdown.literal(result.case.row.task_label),
        result.status or "not reached",
        *timing,
        *(amount.text(result) for amount in AMOUNTS),
        markdown.literal(result.message or loops(result.fallbacks)),
    ]


def json_rows(run: Run) -> list[dict[str, object]]:
    return [
        {
            **result.case.row._asdict(),
            "status": result.status,
            "seconds": summary.seconds if (summary := summarize(result)) else None,
            **vars(result.counts),
            "message": result.message,
        }
        for result in run.results
    ]


def as_json(run: Run) -> str:
    return json_text.dumps({"rows": json_rows(run)})
