"""A ranking as Markdown, which ends with the winner's code, or as JSON."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from autograd_bench import markdown
from autograd_bench.output import conditions, json_text
from autograd_bench.output.counts import describe_fallbacks
from autograd_bench.output.environment import build_line, setting_line
from autograd_bench.plan.arguments import as_json as as_value
from autograd_bench.plan.remedies import READS_VALUES
from autograd_bench.ranking import accuracy, snippet
from autograd_bench.ranking.order import Ranked, Standing, crossings
from autograd_bench.ranking.records import Contest, Entry
from autograd_bench.results.records import Side
from autograd_bench.units import counted, counted_range, format_bytes, format_seconds

_HEADER = (
    *("rank", "strategy", "status", "time", "relative", "interval", "peak memory"),
    *("compile time", "set-up", "repaid after", "note"),
)


def as_markdown(rankings: Sequence[Ranked], side: Side, swept: str | None, aligned: bool) -> str:
    paragraphs = [
        paragraph for ranked in rankings for paragraph in _paragraphs_for_contest(ranked, aligned)
    ]
    if swept and len(rankings) > 1:
        paragraphs += _sweep_paragraphs(rankings, swept, aligned)
    paragraphs += [
        markdown.literal(f"{build_line(side)}; {setting_line(side)}"),
        markdown.warning_lines(list(conditions.setup_warnings(side))),
        _legend(rankings),
        *_recommendations(rankings),
    ]
    return markdown.document(paragraphs)


def _getter_settings(contest: Contest) -> dict[str, str]:
    given = contest.job.cases[0].parameters
    return {name: literal for name, literal in given.items() if name != "--wrt"}


def title(contest: Contest) -> str:
    case = contest.job.cases[0]
    settings = [f"size {case.size}"] if case.size else []
    settings += [f"{name}={value}" for name, value in _getter_settings(contest).items()]
    return ", ".join([case.model, *settings])


def _paragraphs_for_contest(ranked: Ranked, aligned: bool) -> list[str]:
    contest = ranked.contest
    heading = f"### {contest.want} of {markdown.literal(title(contest))}"
    heading += ", then backward" if contest.then_backward else ""
    if contest.failure:
        return [
            heading,
            f"**{contest.failure.status}**: {markdown.literal(contest.failure.message)}",
        ]
    if not (form := contest.form):
        return [heading, "Not reached."]
    count = form.samples or form.batch
    samples = f", for {counted(count, 'sample')}" if count else ""
    if form.trains:
        reached = "the parameters" if form.trains == "parameters" else "the same"
        samples += (
            f". Each time includes a backward pass from the result's mean square to {reached}"
        )
    lines = [_cells_of_standing(standing) for standing in ranked.standings]
    inputs = form.signature.partition(", shapes ")[0]  # their digest says nothing to a reader
    return [
        heading,
        f"With respect to {form.subject} ({markdown.literal(inputs)}){samples}."
        + _describe_the_check(contest),
        markdown.table(_HEADER, lines, aligned, optional=_HEADER),
        markdown.warning_lines(warnings(contest)),
    ]


def _describe_the_check(contest: Contest) -> str:
    reference = next((e.evidence.reference for e in contest.entries if e.evidence), None)
    if not reference or contest.unchecked:
        return ""
    source = " of the gradient, which was checked likewise" if reference.uses_gradient else ""
    has_both = contest.then_backward and not contest.gradients_unchecked
    subject = "Each result, with its gradients," if has_both else "Each result"
    return f" {subject} was checked against finite differences in float64{source}."


def warnings(contest: Contest) -> list[str]:
    """Return the reasons to doubt a ranking, such as a check that could not be made."""
    lines = [*contest.warnings, *contest.unmatched]
    if contest.unchecked:
        lines = [text for text in lines if text not in contest.unchecked]
        lines.append(f"no check was possible, so a result may be wrong: {contest.unchecked}")
    elif contest.gradients_unchecked:
        lines.append(f"the backward pass could not be checked: {contest.gradients_unchecked}")
    if any(entry.evidence and entry.evidence.reference.is_zero for entry in contest.entries):
        lines.append("as far as finite differences can tell, this derivative is zero")
    if contest.sound and (blocked := _blocked_by_the_function(contest)):
        name = blocked.strategy.name
        lines.append(f"{name} may well be faster, and only you can mend it: {blocked.message}")
    if any(entry.dissents for entry in contest.entries):
        lines.append(
            "the strategies disagree with each other, and only those that agree with "
            f"{contest.anchor.strategy.name if contest.anchor else 'the first'} are ranked"
        )
    lines += contest.causes
    is_unexplained = contest.finished and not (contest.sound or contest.causes)
    if is_unexplained and any(entry.evidence for entry in contest.entries):
        lines.append(
            "no strategy agrees with finite differences: does the function compute some part "
            "outside torch? If that is meant, --no-check ranks them"
        )
    if not contest.finished:
        lines.append("the ranking was interrupted")
    return lines


def _blocked_by_the_function(contest: Contest) -> Entry | None:
    """Return a vectorized strategy that the function ruled out, if a loop had to stand in."""
    if any("vmap" in entry.strategy.name for entry in contest.sound):
        return None
    vectorized = (entry for entry in contest.entries if entry.strategy.name.startswith("vmap"))
    return next((e for e in vectorized if re.search(READS_VALUES, e.message or "")), None)


def _cells_of_standing(standing: Standing) -> list[str]:
    entry = standing.entry
    repaid = counted(standing.calls_to_repay, "call") if standing.calls_to_repay else "no gain"
    return [
        f"{standing.rank}{'=' if standing.is_tied else ''}" if standing.rank else "",
        entry.strategy.name,
        "**wrong**" if entry.status == "wrong" else entry.status or "not reached",
        _time_cell(standing),
        f"{_format_factor(standing.relative)}x" if standing.relative else "",
        " to ".join(map(_format_factor, standing.bounds or ())),
        "" if entry.counts.peak_bytes is None else format_bytes(entry.counts.peak_bytes),
        format_seconds(entry.compile_seconds) if entry.compile_seconds else "",
        format_seconds(entry.set_up_seconds) if entry.set_up_seconds and standing.seconds else "",
        repaid if standing.seconds and (entry.compile_seconds or not standing.rank) else "",
        markdown.literal(_note_cell(standing) or ""),
    ]


def _time_cell(standing: Standing) -> str:
    if not standing.seconds:
        return ""
    return ("about " if standing.is_rough else "") + format_seconds(standing.seconds)


def _format_factor(value: float) -> str:
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def _note_cell(standing: Standing) -> str | None:
    entry = standing.entry
    remark = entry.evidence and entry.status == "ok" and accuracy.remark(entry.evidence)
    parts = [entry.message, remark, describe_fallbacks(entry.counts.fallbacks)]
    return "; ".join(part for part in parts if part) or None


def _legend(rankings: Sequence[Ranked]) -> str:
    standings = [standing for ranked in rankings for standing in ranked.standings]
    sentences = []
    if counts := sorted({len(ranked.contest.rounds) for ranked in rankings} - {0}):
        span = counted_range(counts, "round")
        sentences.append(f"The strategies took turns in {span} of fresh processes.")
    if any(standing.is_tied for standing in standings):
        sentences.append("= marks a tie with the first of that rank; more --rounds may break it.")
    if any(standing.is_rough for standing in standings):
        sentences.append('A time after "about" is from a few calls, and had no rounds.')
    if any(standing.entry.compile_seconds for standing in standings):
        sentences.append("A compilation is repaid against the best uncompiled strategy.")
    if any(standing.seconds and not standing.rank for standing in standings):
        sentences.append("A strategy with a set-up serves one point only, so it has no rank.")
    return " ".join(sentences)


def swept_value(ranked: Ranked, name: str) -> str:
    return ranked.contest.job.cases[0].parameters[name]


def _sweep_paragraphs(rankings: Sequence[Ranked], name: str, aligned: bool) -> list[str]:
    def label(ranked: Ranked) -> str:
        return markdown.literal(f"{name}={swept_value(ranked, name)}")

    def cell(standing: Standing | None) -> str:
        if not (standing and standing.seconds):
            return standing.entry.status or "" if standing else ""
        time = _time_cell(standing)
        return f"**{time}**" if standing.rank == 1 else time

    columns = [{s.entry.strategy.name: s for s in ranked.standings} for ranked in rankings]
    strategies = dict.fromkeys(strategy for column in reversed(columns) for strategy in column)
    lines = [[s, *(cell(column.get(s)) for column in columns)] for s in strategies]
    changes = [
        f"Between {label(earlier)} and {label(later)}, the lead goes from {outgoing} to "
        f"{_name_of_winner(later)}."
        for earlier, later, outgoing in crossings(rankings)
    ]
    header = ["strategy", *map(label, rankings)]
    return [
        f"### By {markdown.literal(name)}",
        markdown.table(header, lines, aligned),
        " ".join(["The winners are in bold.", *(changes or ["The lead does not change hands."])]),
    ]


def _name_of_winner(ranked: Ranked) -> str:
    assert ranked.recommended
    return ranked.recommended.entry.strategy.name


def _recommendations(rankings: Sequence[Ranked]) -> Iterator[str]:
    """Return the recommendations.

    In a sweep each winner has one, at the last value at which it wins.
    """
    last = {(r.contest.job.workload.name, _name_of_winner(r)): r for r in rankings if r.recommended}
    for ranked in last.values():
        best, plain = ranked.recommended, ranked.best_uncompiled
        assert best
        if (prepared := ranked.best_with_set_up) and prepared.calls_to_repay:
            name = prepared.entry.strategy.name
            yield (
                f"For {counted(prepared.calls_to_repay, 'vector')} or more at one point, "
                f"{name} repays "
                f"its set-up; `--strategy '{name}'` prints its code."
            )
        text = f"For {markdown.literal(title(ranked.contest))}, use **{best.entry.strategy.name}**"
        if best.calls_to_repay and plain:
            text += (
                f", or {plain.entry.strategy.name} for under {counted(best.calls_to_repay, 'call')}"
            )
        elif others := len(ranked.winners) - 1:
            text += f", the quickest in a tie with {counted(others, 'other')}"
        yield f"{text}:\n\n```python\n{snippet.code(ranked.contest, best.entry.strategy)}```"


def _is_checked(entry: Entry, contest: Contest) -> bool:
    needed = [entry.evidence, *([entry.evidence_of_gradients] if contest.then_backward else [])]
    return all(evidence and accuracy.is_checked(evidence) for evidence in needed)


def json_rows(ranked: Ranked) -> list[dict[str, object]]:
    contest = ranked.contest
    return [
        {
            "model": contest.job.workload.name,
            "task": contest.want,
            "api": standing.entry.strategy.api,
            "parameters": {name: as_value(v) for name, v in _getter_settings(contest).items()},
            "strategy": standing.entry.strategy.name,
            "status": standing.entry.status,
            "rank": standing.rank,
            "seconds": standing.seconds,
            "relative": standing.relative,
            "low": standing.bounds[0] if standing.bounds else None,
            "high": standing.bounds[1] if standing.bounds else None,
            **vars(standing.entry.counts),
            "checked": _is_checked(standing.entry, contest),
            "set_up_seconds": standing.entry.set_up_seconds,
            "compile_seconds": standing.entry.compile_seconds,
            "calls_to_repay": standing.calls_to_repay,
            "message": _note_cell(standing),
            "code": snippet.code(contest, standing.entry.strategy) if standing.seconds else None,
            "recommended": standing is ranked.recommended,
        }
        for standing in ranked.standings
    ]


def all_warnings(rankings: Sequence[Ranked], side: Side) -> list[str]:
    lines = []
    for contest in (ranked.contest for ranked in rankings):
        own = [contest.failure.message] if contest.failure else warnings(contest)
        lines += [f"{title(contest)}: {text}" for text in own] if len(rankings) > 1 else own
    return [*lines, *conditions.setup_warnings(side)]


def as_json(rankings: Sequence[Ranked], side: Side) -> str:
    rows = [row for ranked in rankings for row in json_rows(ranked)]
    return json_text.dumps({"rows": rows, "warnings": all_warnings(rankings, side)})
