"""The report as one page of HTML, which needs no other file and no network."""

from __future__ import annotations

import base64
import hashlib
import math
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import jinja2
from markupsafe import Markup

from autograd_bench.comparison import footer
from autograd_bench.comparison import table as comparison_text
from autograd_bench.comparison.records import ComparedRow, Comparison
from autograd_bench.history import table as history_text
from autograd_bench.history.steps import History
from autograd_bench.markdown import printable
from autograd_bench.output import conditions, counts, environment
from autograd_bench.output.names import NameColumns
from autograd_bench.plan.arguments import label
from autograd_bench.plan.case import Row
from autograd_bench.plan.metrics import TIME, Metric
from autograd_bench.plan.workloads import built_in_workloads
from autograd_bench.report import axes, curves
from autograd_bench.report.groups import means_by
from autograd_bench.results.counts import AMOUNTS
from autograd_bench.results.records import Result, Side, Table
from autograd_bench.stats import drift
from autograd_bench.stats.ratios import reduce_round, shared_rounds
from autograd_bench.stats.summary import log_time, log_times, summarize
from autograd_bench.units import counted, format_bytes

_TEMPLATES = Path(__file__).with_name("templates")


class Rounds(NamedTuple):
    """The figure of each round, for a strip of dots."""

    times: dict[str, list[float]]
    speedups: list[float]


def comparison_page(comparison: Comparison) -> str:
    sides = comparison.sides
    results = {
        name: {result.case.row: result for result in side.results}
        for name, side in sides.items()
        if isinstance(side, Side)
    }
    domains = {workload.name: workload.domain for workload in built_in_workloads(None)}
    users = {row for side in results.values() for row in side if side[row].case.version is None}

    def domain_of(row: Row) -> str:
        if row in users:
            return "your own"
        return domains.get(row.model) or ("operators" if results else "your own")

    def rounds_of(compared: ComparedRow) -> Rounds:
        names = [next(iter(sides)), str(compared.build)] if comparison.builds else results
        row_results = {n: results[n][compared.row] for n in names if compared.row in results[n]}
        return _rounds(row_results, is_paired=comparison.paired_seconds is not None)

    plot = curves.over_builds if comparison.builds else curves.along_the_longest_axis
    return _render(
        "comparison.html",
        comparison.metric,
        title=comparison_text.tally(comparison),
        comparison=comparison,
        labels=footer.labels(comparison) if comparison.builds else {},
        findings="; ".join(comparison_text.findings(comparison)).replace("`", ""),
        rows=comparison_text.in_order(comparison),
        explanations=list(comparison_text.explanations(comparison)),
        curves=plot(comparison.rows),
        axis=axes.speedup_axis(comparison.rows, comparison.margin),
        rounds_of=rounds_of,
        grid=NameColumns(compared.row for compared in comparison.rows).axes,
        domain_of=domain_of,
        groups={
            "domain": means_by(comparison.rows, domain_of),
            "task": means_by(comparison.rows, lambda row: row.task),
            "API": means_by(comparison.rows, lambda row: row.api),
        },
        environments=_environments(sides),
        warnings=comparison.warnings,
        legend=" ".join(filter(None, [footer.legend(comparison), comparison.advice])),
    )


def run_page(side: Side) -> str:
    summaries = [summarize(result) for result in side.results]
    ends = (end for s in summaries if s for end in s.by_round)
    return _render(
        "run.html",
        side.metric,
        title=f"{counted(len(side.results), 'case')} on torch {side.build.version}",
        rows=[
            (result, summary, _rounds({"rounds": result}, is_paired=False))
            for result, summary in zip(side.results, summaries, strict=True)
        ],
        grid=NameColumns(result.case.row for result in side.results).axes,
        has_two_clocks=side.has_two_clocks,
        amounts=[amount for amount in AMOUNTS if any(map(amount.of, side.results))],
        axis=axes.around(ends, least_span=math.log(10)),
        environments=_environments({"this run": side}),
        warnings=list(conditions.warnings_of_both(side, side)),
        legend=side.metric.legend
        or "A time is that of a typical call. Its line spans the rounds, each a fresh process.",
    )


def history_page(history: History) -> str:
    digests = [(run.build.digest, run.build.project_digest) for run in history.runs]
    return _render(
        "history.html",
        history.metric,
        title=history_text.headline(history),
        history=history,
        by_last_step=sorted(
            history.series, key=lambda s: -s.steps[-1].run if s.steps else not s.is_unsure
        ),
        grid=NameColumns(series.row for series in history.series).axes,
        sensitivity=history_text.describe_sensitivity,
        rebuilt=[at for at, (old, new) in enumerate(pairwise(digests), 1) if old != new],
        run_names=[
            printable(history_text.run_name(history, at)) for at in range(len(history.runs))
        ],
        loaded=[at for at, run in enumerate(history.runs) if conditions.notable_load(run)],
        environments=_environments({"oldest": history.runs[0], "newest": history.runs[-1]}),
        warnings=history.warnings,
        legend=history_text.legend(history)
        + (" The times are adjusted for the machine's drift." if history.metric is TIME else ""),
    )


def _rounds(results: dict[str, Result], is_paired: bool) -> Rounds:
    """Return the rounds by the verdict's own estimate, so that they cannot contradict it."""
    timed = {name: result for name, result in results.items() if result.rounds}
    logs, ratios = list(map(log_times, timed.values())), []
    if len(timed) == 2 and is_paired:
        pairs = shared_rounds(*timed.values())
        ratios = [reduce_round(*pair).centre for pair in pairs]
        levels = [(log_time(old) + log_time(new)) / 2 for old, new in pairs]
        logs = [
            [level + sign * ratio / 2 for level, ratio in zip(levels, ratios, strict=True)]
            for sign in (1, -1)
        ]
    elif len(timed) == 2:
        before, after = timed.values()
        logs = drift.compare(before.rounds, after.rounds, error_rate=1, crowding=0).adjusted
    times = {name: list(map(math.exp, own)) for name, own in zip(timed, logs, strict=True)}
    return Rounds(times, list(map(math.exp, ratios)))


def _environments(sides: dict[str, Side | Table]) -> tuple[list[str], dict[str, Sequence[str]]]:
    """Return the sides' names, and each fact about their environments."""
    facts = [
        environment.facts(side) if isinstance(side, Side) else {"torch": "not recorded"}
        for side in sides.values()
    ]
    names = dict.fromkeys(name for side_facts in facts for name in side_facts)
    return list(sides), {name: [side_facts.get(name, "") for side_facts in facts] for name in names}


def _as_text(value: object) -> object:
    return printable(value) if type(value) is str else "" if value is None else value


def _render(template: str, metric: Metric, **content: object) -> str:
    def figure(value: float, like: float = 0) -> str:
        return metric.spell(value, like or value)

    pages = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_as_text,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {
        "figure": figure,
        "label": label,
        "bytes": format_bytes,
        "ratio": "{:.3f}x".format,
    }
    pages.globals |= {
        "axes": axes,
        "counts": counts,
        "metric": metric,
        "ratio_cells": comparison_text.ratio_cells,
        "ratio_text": comparison_text.ratio_text,
        "urgency": comparison_text.urgency,
    }
    style, script = ((_TEMPLATES / name).read_text("ascii") for name in ("page.css", "page.js"))
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    page = pages.get_template(template).render(
        content, style=Markup(style), script=Markup(script), script_digest=digest
    )
    # Whatever encoding it is written in, it stays what it says it is.
    return page.encode("ascii", "xmlcharrefreplace").decode()
