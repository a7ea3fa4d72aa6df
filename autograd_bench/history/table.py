"""The steps in a history, as Markdown or JSON."""

from __future__ import annotations

import math

from autograd_bench import markdown
from autograd_bench.comparison.gate import DEFAULT_TOLERANCE
from autograd_bench.comparison.table import ratio_cells
from autograd_bench.history.steps import History, Series, Step
from autograd_bench.output import conditions, json_text
from autograd_bench.output.environment import build_name
from autograd_bench.output.names import NameColumns
from autograd_bench.stats.verdicts import TABLE_ERROR_RATE
from autograd_bench.units import counted

_HEADER = ("speedup", "interval", "verdict", "from", "to", "note")


def headline(history: History) -> str:
    steps = sum(len(series.steps) for series in history.series)
    cases, runs = counted(len(history.series), "case"), counted(len(history.runs), "run")
    if 0 < (stepped := sum(bool(series.steps) for series in history.series)) < len(history.series):
        cases = f"{stepped} of {cases}"
    unsure = sum(series.verdict == "unsure" for series in history.series)
    text = f"{counted(steps, 'step')} in {cases} over {runs}"
    return f"{text}; {counted(unsure, 'case')} unsure" if unsure else text


def describe_sensitivity(series: Series) -> str:
    """Say how large a step had to be for these runs to show it."""
    if series.least_visible == math.inf:
        return "too few like runs or rounds to see a step"
    return f"the smallest step that could have been seen at every run is {series.least_visible:.0%}"


def run_name(history: History, position: int) -> str:
    """Name a run by its number and its files, since two builds may share a version and a commit."""
    run = history.runs[position]
    started, load = run.started[:16].replace("T", " "), conditions.notable_load(run)
    name = f"run {position + 1}, {started}, {build_name(run)}, files {run.build.digest}"
    return f"{name}, under a load of {load:.1f} cores" if load else name


def legend(history: History) -> str:
    text = (
        f"A step is a change of more than {100 * history.margin:g}% that neither noise nor the "
        "machine's drift accounts for, or any change of an exact count. A case without one is "
        f"unsure if its runs leave room for one of {max(history.margin, DEFAULT_TOLERANCE):.0%}. "
        "Speedup is before / after. The "
        f"intervals hold together with {1 - TABLE_ERROR_RATE:.0%} confidence. Values are not "
        "compared."
    )
    if history.metric.is_exact:
        text = f"A step is a change of more than {100 * history.margin:g}%. {history.metric.legend}"
    if broken := sum(len(series.stretches) > 1 for series in history.series):
        text += (
            f" For {counted(broken, 'case')} the workload, the threads, the allocator or the kind "
            "of machine changed along the way, and only like runs are compared."
        )
    return text


def as_markdown(history: History, aligned: bool = False) -> str:
    steps = [(step, series.row) for series in history.series for step in series.steps]
    unsure = [series for series in history.series if series.verdict == "unsure"]
    names = NameColumns([*(row for _, row in steps), *(series.row for series in unsure)])
    lines = [
        [
            *names.cells(row),
            *ratio_cells(step.speedup, step.bounds),
            f"**{step.verdict}**",
            *(markdown.literal(run_name(history, at)) for at in (step.since, step.run)),
            markdown.literal(step.note or ""),
        ]
        for step, row in sorted(steps, key=lambda entry: -entry[0].run)
    ]
    lines += (
        [*names.cells(series.row), "", "", "unsure", "", "", describe_sensitivity(series)]
        for series in unsure
    )
    paragraphs = [
        f"**{headline(history)}**",
        markdown.table([*names.header, *_HEADER], lines, aligned, optional=_HEADER)
        if lines
        else "",
        markdown.warning_lines(history.warnings),
        legend(history),
    ]
    return markdown.document(paragraphs)


def as_json(history: History) -> str:
    rows = [
        {
            **series.row.json,
            history.metric.key: [times.get(run) for run in range(len(history.runs))],
            "verdict": series.verdict,
            "least_visible_step": None
            if math.isinf(series.least_visible)
            else series.least_visible,
            "steps": list(map(_json_step, series.steps)),
        }
        for series in history.series
        for times in [{point.run: point.measured for point in series.points}]
    ]
    runs = [{"started": run.started, **vars(run.build)} for run in history.runs]
    return json_text.dumps({"rows": rows, "runs": runs, "warnings": history.warnings})


def _json_step(step: Step) -> dict[str, object]:
    fields = dict(vars(step))
    low, high = fields.pop("bounds") or (None, None)
    return fields | {"low": low, "high": high}
