"""The outcome of a search: the commit or the range, its table, and why."""

from __future__ import annotations

from collections.abc import Sequence

from autograd_bench import markdown
from autograd_bench.bisection.state import Judgement, Mark, Search
from autograd_bench.comparison import paired
from autograd_bench.comparison import table as render
from autograd_bench.explanation.causes import explain
from autograd_bench.explanation.causes_text import sentence
from autograd_bench.explanation.profiling import Findings
from autograd_bench.output import json_text
from autograd_bench.plan.case import Row
from autograd_bench.results.records import PairedRun
from autograd_bench.stats.verdicts import ComparedRow, Comparison
from autograd_bench.units import format_duration

Suspects = Sequence[tuple[str, str]]
"""Hashes and subjects. The first is known to be bad, and any others were skipped."""


_FOR_THE_WORSE = ("broken", "differs", "slower")


def judgement(mark: Mark, followed: Row, run: PairedRun, findings: Sequence[Findings]) -> Judgement:
    """The sentences are kept as text, since the profiles behind them are never stored."""
    rows = {compared.row: compared for compared in paired.compare(run, run.margin).rows}
    sentences = {
        str(row): sentence(explain(compared, *(side.profiles.get(row) for side in findings)))
        for row, compared in rows.items()
        if compared.verdict in _FOR_THE_WORSE
    }
    return Judgement(mark, _reason(mark, rows[followed]), sentences)


def step_line(commit: str, found: Judgement) -> str:
    return (
        f"{found.mark}: {commit}: {found.reason}; {format_duration(found.build_seconds)} to build, "
        f"{format_duration(found.judging_seconds)} to judge"
    )


def _reason(mark: Mark, compared: ComparedRow) -> str:
    """How the row that a search follows came out at one commit."""
    if compared.speedup:
        return f"{compared.row} {render.ratio_text(compared.speedup, compared.bounds)}"
    if mark == "good":
        return f"{compared.row} runs as at the good end"
    return f"{compared.row} {compared.verdict}: {compared.note}"


def as_markdown(
    good: str, suspects: Suspects, search: Search, comparison: Comparison, aligned: bool
) -> str:
    (bad, subject), *skipped = suspects
    heading = f"First bad commit: {bad} {markdown.literal(subject)}"
    if skipped:
        lines = [
            f"- {hash_} {markdown.literal(f'{title} ({search.judgements[hash_].reason})')}"
            for hash_, title in reversed(suspects)
        ]
        heading = (
            f"The first bad commit is one of these {len(suspects)}, as all but the last were "
            "skipped:\n\n" + "\n".join(lines)
        )
    about = f"The table is of {bad[:12]} against the good end, {good[:12]}."
    if search.symptom and search.symptom.speedup:
        at_the_end = f"{search.symptom.case.row} {render.ratio_text(search.symptom.speedup, None)}"
        about += f" At the bad end: {markdown.literal(at_the_end)}."
    paragraphs = [
        heading,
        about,
        render.as_markdown(comparison, aligned).strip(),
        *(
            f"{markdown.literal(row)}: {markdown.literal(cause)}."
            for row, cause in search.judgements[bad].sentences.items()
        ),
    ]
    return "\n\n".join(paragraphs) + "\n"


def as_json(suspects: Suspects, search: Search, comparison: Comparison) -> str:
    sentences = search.judgements[suspects[0][0]].sentences
    document = {
        "commit": suspects[0][0] if len(suspects) == 1 else None,
        "suspects": [{"commit": hash_, "subject": subject} for hash_, subject in suspects[::-1]],
        "rows": [
            render.json_row(compared, comparison.metric)
            | {"summary": sentences.get(str(compared.row))}
            for compared in comparison.rows
        ],
        "steps": [
            {"commit": hash_} | {k: v for k, v in vars(step).items() if k != "sentences"}
            for hash_, step in search.judgements.items()
        ],
        "warnings": comparison.warnings,
    }
    return json_text.dumps(document)
