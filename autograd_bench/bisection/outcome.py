"""The outcome of a search: the commit, the build or the range, its table, and why."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from autograd_bench import markdown
from autograd_bench.bisection.state import Candidate, Judgement, Mark, Search
from autograd_bench.comparison import from_turns
from autograd_bench.comparison import table as render
from autograd_bench.comparison.records import ComparedRow, Comparison
from autograd_bench.explanation.causes import explain
from autograd_bench.explanation.causes_text import sentence
from autograd_bench.explanation.profiling import Findings
from autograd_bench.output import json_text
from autograd_bench.output.counts import describe_changes
from autograd_bench.plan.case import Row
from autograd_bench.results.records import Run
from autograd_bench.units import format_duration

_KEYS_OF_A_STEP = ("mark", "reason", "build_seconds", "judging_seconds")
_FOR_THE_WORSE = ("broken", "differs", "slower")


@dataclass(frozen=True)
class Outcome:
    good: Candidate
    suspects: Sequence[Candidate]
    """The first is known to be bad, and any others were skipped."""
    search: Search
    run: Run
    """The samples of the first bad candidate against the good build."""


def comparison_of(run: Run) -> Comparison:
    """Compare a run's sides, without the advice of `ab`, whose flags `bisect` lacks."""
    return replace(from_turns.comparison(run, run.margin), advice=None)


def _culprits_comparison(outcome: Outcome) -> Comparison:
    """Return the culprit's comparison, with a warning if a good step was already slower."""
    comparison, search = comparison_of(outcome.run), outcome.search
    followed = str(search.symptom.case.row) if search.symptom and search.symptom.speedup else None
    earlier = [
        f"the slowdown came in several steps, and this is the one that passed half of it; "
        f"{key} already had {step.reason}"
        for key, step in search.judgements.items()
        if step.mark == "good" and followed in step.sentences
    ]
    return replace(comparison, warnings=[*earlier[-1:], *comparison.warnings])


def sum_up_step(mark: Mark, followed: Row, run: Run, findings: Sequence[Findings]) -> Judgement:
    """Sum up one step of the search.

    The sentences are kept as text, since the profiles behind them are never stored.
    """
    rows = {compared.row: compared for compared in from_turns.comparison(run, run.margin).rows}
    sentences = {
        str(row): sentence(
            explain(compared, findings[0].profiles.get(row), findings[1].profiles.get(row))
        )
        for row, compared in rows.items()
        if compared.verdict in _FOR_THE_WORSE
    }
    return Judgement(mark, _reason(mark, rows[followed]), sentences)


def step_line(name: str, judgement: Judgement) -> str:
    """Return the progress line for one judged commit or build."""
    return (
        f"{judgement.mark}: {name}: {judgement.reason}; "
        f"{format_duration(judgement.build_seconds)} to build, "
        f"{format_duration(judgement.judging_seconds)} to judge"
    )


def _reason(mark: Mark, compared: ComparedRow) -> str:
    """Say how the row that a search follows came out at one commit."""
    if not compared.speedup and compared.has_changed_memory:
        return f"{compared.row}: {describe_changes(*compared.counts)}"
    if compared.speedup:
        return f"{compared.row} {render.ratio_text(compared.speedup, compared.bounds)}"
    if mark == "good":
        return f"{compared.row} runs as at the good end"
    return f"{compared.row} {compared.verdict}: {compared.note}"


def as_markdown(outcome: Outcome, aligned: bool) -> str:
    (bad, *skipped), search = outcome.suspects, outcome.search
    heading = f"First bad {bad.kind}: {_name_with_remark(bad, bad.subject)}"
    if skipped:
        lines = [
            f"- {_name_with_remark(each, f'{each.subject} ({search.judgements[each.key].reason})')}"
            for each in reversed(outcome.suspects)
        ]
        heading = (
            f"The first bad {bad.kind} is one of these {len(lines)}, as all but the last were "
            "skipped:\n\n" + "\n".join(lines)
        )
    sides = [markdown.literal(each.short) for each in (bad, outcome.good)]
    about = "The table is of {} against the good end, {}.".format(*sides)
    if search.symptom and search.symptom.speedup:
        at_the_end = f"{search.symptom.case.row} {render.ratio_text(search.symptom.speedup, None)}"
        about += f" At the bad end: {markdown.literal(at_the_end)}."
    paragraphs = [
        heading,
        about,
        render.as_markdown(_culprits_comparison(outcome), aligned).strip(),
        *(
            f"{markdown.literal(row)}: {markdown.literal(cause)}."
            for row, cause in search.judgements[bad.key].sentences.items()
        ),
    ]
    return "\n\n".join(paragraphs) + "\n"


def _name_with_remark(candidate: Candidate, remark: str) -> str:
    return " ".join(markdown.literal(text) for text in (candidate.key, remark.strip()) if text)


def as_json(outcome: Outcome) -> str:
    (bad, *skipped), search = outcome.suspects, outcome.search
    comparison = _culprits_comparison(outcome)
    sentences = search.judgements[bad.key].sentences
    document = {
        **dict.fromkeys(("commit", "build")),
        bad.kind: None if skipped else bad.key,
        "suspects": [{s.kind: s.key, "subject": s.subject} for s in reversed(outcome.suspects)],
        "rows": [
            render.json_row(compared, comparison.metric)
            | {"summary": sentences.get(str(compared.row))}
            for compared in comparison.rows
        ],
        "steps": [
            {bad.kind: key} | {k: v for k, v in vars(step).items() if k in _KEYS_OF_A_STEP}
            for key, step in search.judgements.items()
        ],
        "warnings": comparison.warnings,
    }
    return json_text.dumps(document)
