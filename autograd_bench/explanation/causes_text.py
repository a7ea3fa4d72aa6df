"""`explain` for two builds: one sentence for each case, and under it what changed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from autograd_bench import markdown
from autograd_bench.comparison import footer
from autograd_bench.comparison import table as render
from autograd_bench.comparison.records import ComparedRow, Comparison
from autograd_bench.explanation.breakdown_text import MOST_LINES, figures, json_details
from autograd_bench.explanation.causes import (
    Cause,
    Explanation,
    instruction_totals,
    python_call_totals,
)
from autograd_bench.output import json_text
from autograd_bench.output.counts import describe_bytes_change, more_or_less, native_name
from autograd_bench.units import counted, format_bytes, format_seconds, listed

Quote = Callable[[str], str]
"""A function that escapes a name, which may be the user's, so that it stays text."""

# A smaller change of the peak is left to the table.
_NOTABLE_CHANGE_IN_PEAK = 0.05
_NOTABLE_SHARE, _MOST_IN_A_SENTENCE = 0.1, 3


def sentence(explanation: Explanation, quote: Quote = str) -> str:
    """Say what changed in a case: first where in the edited code, and then in which operator."""
    compared, sources = explanation.compared, [c for c in explanation.causes if c.kind == "source"]
    edited = [cause for cause in sources if cause.is_edited]
    if compared.verdict == "differs":
        names = listed([_function_and_line(cause, quote) for cause in edited], _MOST_IN_A_SENTENCE)
        ran = f"; the edited code that ran is {names}" if edited else ""
        return f"The values differ: {quote(compared.note or '')}{ran}"
    if compared.speedup is None:
        return quote(compared.note or "")
    if compared.modes:  # which acts on every operator, so that none of them is to blame
        return f"The sides differ in a global mode of torch: {quote(compared.modes)}"
    explanation = replace(
        explanation, causes=[cause for cause in explanation.causes if cause.kind != "source"]
    )
    clauses = list(
        filter(
            None,
            [
                _describe_first_cause(explanation, quote),
                _describe_python_calls(explanation),
                _describe_peak_memory(compared),
                _describe_saved_bytes(compared),
            ],
        )
    )
    if edited:
        return ". ".join(
            filter(None, [_describe_edited_functions(sources, compared, quote), "; ".join(clauses)])
        )
    return "; ".join(clauses) or _say_that_no_cause_was_found(explanation)


def _function_and_line(cause: Cause, quote: Quote) -> str:
    return f"{quote(cause.name)} ({quote(cause.file or '')}, line {cause.line})"


def _describe_edited_functions(sources: list[Cause], compared: ComparedRow, quote: Quote) -> str:
    """Name the first edited function, and then the others that explain most."""
    first, *others = sources
    notable = (cause for cause in others if (cause.share or 0) >= _NOTABLE_SHARE)
    others = sorted(notable, key=lambda cause: -(cause.share or 0)) or [
        cause for cause in others if cause.is_edited
    ]
    named = [first, *others][:_MOST_IN_A_SENTENCE]
    clauses = []
    for cause in named:
        old, new = cause.counts or (0, 0)
        facts = [f"{counted(new, 'operator call')}, was {old:,}"] if old != new else []
        facts += [_share_of_change(cause.share, compared)] if cause.share else []
        edited = ", which was edited" if cause.is_edited else ""
        clauses.append(
            ": ".join(filter(None, [_function_and_line(cause, quote) + edited, ", ".join(facts)]))
        )
    if sum(bool(cause.share) for cause in named) > 1:
        clauses.append(f"together, {_share_of_change(share_explained(named), compared)}")
    return "; ".join(clauses)


def share_explained(causes: Sequence[Cause]) -> float:
    return sum(cause.share or 0 for cause in causes if cause.kind == "source")


def _describe_saved_bytes(compared: ComparedRow) -> str | None:
    old, new = (counts.saved_bytes for counts in compared.counts)
    if old is None or new is None or old == new:
        return None
    return f"saved for backward {describe_bytes_change(old, new)}"


def _describe_first_cause(explanation: Explanation, quote: Quote) -> str | None:
    if not explanation.causes:
        return None
    cause, (_, new) = explanation.causes[0], explanation.causes[0].counts or (0, 0)
    name = quote(cause.name)
    if cause.kind == "fallback":
        return f"vmap now {'loops over' if new else 'vectorizes'} {name}"
    if cause.kind == "instructions":
        function = quote(native_name(cause.name))
        return f"{_describe_instructions(explanation)}, most of all in {function}"
    if cause.kind == "outside":
        share = _share_of_change(cause.share or 0, explanation.compared)
        return f"{_describe_time_outside_operators(explanation, quote)}; {share}"
    if cause.kind == "python":
        return f"No operator changed, but Python did, most of all in {name}"
    return _describe_operator(cause, explanation, quote)


def _describe_operator(cause: Cause, explanation: Explanation, quote: Quote) -> str:
    compared, is_timed = (
        explanation.compared,
        bool(explanation.profiles and explanation.profiles[0].rounds),
    )
    name, (old, new) = quote(cause.name), cause.counts or (0, 0)
    calls = counted(new, "call")
    text = f"{name}: {calls}, was {old:,}" if old != new else f"{name}: {calls} as before"
    if cause.inside:
        text += f", inside {quote(cause.inside)}"
    if old == new and cause.bytes:
        text += f", allocating {more_or_less(cause.bytes, format_bytes)}"
    elif old == new and cause.seconds:
        text += f", taking {more_or_less(cause.seconds, format_seconds)}"
    if cause.share:
        return f"{text}; {_share_of_change(cause.share or 0, compared)}"
    if compared.verdict in ("faster", "slower") and is_timed:
        return f"No part's time moved beyond its noise, but a count did: {text}"
    return text


def _describe_python_calls(explanation: Explanation) -> str | None:
    """Describe the change in time spent in Python.

    Added operators bring their own Python, so it is news only where they are not the cause.
    """
    first = explanation.causes[0] if explanation.causes else None
    if not (explanation.profiles and first) or (first.kind not in ("outside", "python")):
        return None
    old, new = python_call_totals(*explanation.profiles)
    return f"{counted(new, 'Python call')}, was {old:,}" if old != new else None


def _describe_time_outside_operators(explanation: Explanation, quote: Quote) -> str:
    text = "No operator changed: the time is outside them"
    if any(cause.kind == "operator" for cause in explanation.causes):
        text = "The time is outside the operators"
    functions = [
        cause.name for cause in explanation.causes if cause.kind == "python" and cause.share
    ]
    return f"{text}, most of all in {quote(functions[0])}" if functions else text


def _share_of_change(share: float, compared: ComparedRow) -> str:
    change = "slowdown" if compared.verdict == "slower" else "gain"
    if share < 0:
        return f"that works against the {change}"
    if share > 0.95:
        return f"more than the whole {change}" if share > 1.25 else f"about all of the {change}"
    return f"{_roughly(share)} of the {change}"


def _roughly(share: float) -> str:
    """Format a figure no more exactly than a profiler's times deserve."""
    return "under 5%" if abs(share) < 0.05 else f"about {5 * round(share * 20)}%"


def _describe_peak_memory(compared: ComparedRow) -> str | None:
    old, new = (counts.peak_bytes for counts in compared.counts)
    if old is None or new is None or abs(new - old) <= _NOTABLE_CHANGE_IN_PEAK * old:
        return None
    return f"peak memory {describe_bytes_change(old, new)}"


def _describe_instructions(explanation: Explanation) -> str | None:
    if not (totals := explanation.profiles and instruction_totals(*explanation.profiles)):
        return None
    old, new = totals
    return f"{new:,} instructions, was {old:,} ({new / old - 1:+.2%})"


def _say_that_no_cause_was_found(explanation: Explanation) -> str:
    if not explanation.profiles:
        return "No cause found: it could not be profiled"
    if explanation.compared.verdict in ("faster", "slower"):
        return (
            "No cause found: the same operators run, and no part's time moved beyond its noise; "
            "explain with more --rounds may find one"
        )
    return "No cause found: the same operators run, and no change in time was shown"


def as_markdown(comparison: Comparison, explanations: Sequence[Explanation], aligned: bool) -> str:
    ordered = sorted(explanations, key=lambda explanation: render.urgency(explanation.compared))
    paragraphs = [
        paragraph
        for explanation in ordered
        for paragraph in _paragraphs_for_case(explanation, aligned)
    ]
    paragraphs += [
        "\n".join([footer.line_on_the_builds(comparison), "", *footer.side_lines(comparison)]),
        markdown.warning_lines(comparison.warnings),
        "Speedup is before / after. Counts are for one call, and exact. A part's time is from "
        "under a profiler, and is shown only where both the case and that part moved beyond their "
        "noise.",
    ]
    return markdown.document(paragraphs)


def _paragraphs_for_case(explanation: Explanation, aligned: bool) -> list[str]:
    def causes_of(*kinds: str) -> list[Cause]:
        return [cause for cause in explanation.causes if cause.kind in kinds]

    parts = causes_of("operator", "node", "outside")
    exact, timed = ([c for c in parts if c.is_exact == wanted] for wanted in (True, False))
    tables = [
        (
            ["in your code", "operator calls before", "after", "allocated", "time", "share"],
            _source_lines(causes_of("source")),
        ),
        (["count", "before", "after"], _lines_of_changed_counts(explanation)),
        (
            ["what changed", "calls before", "calls after", "allocated", "time", "share"],
            [*_first_lines(exact, _part_line), *_first_lines(timed, _part_line)],
        ),
        (
            ["Python function", "calls before", "calls after", "self time", "share"],
            _first_lines(causes_of("python"), _python_line),
        ),
        (
            ["native function", "instructions before", "after", "share"],
            _first_lines(causes_of("instructions"), _instructions_line),
        ),
    ]
    compared = explanation.compared
    return [
        f"### {markdown.literal(str(compared.row))}: {_verdict_and_speedup(compared)}",
        f"{sentence(explanation, markdown.literal)}.",
        *(markdown.table(header, lines, aligned) for header, lines in tables if lines),
    ]


def _verdict_and_speedup(compared: ComparedRow) -> str:
    speedup = render.ratio_text(compared.speedup, compared.bounds)
    return ", ".join(filter(None, [compared.verdict, speedup]))


def _lines_of_changed_counts(explanation: Explanation) -> list[list[str]]:
    lines = []
    if explanation.profiles:
        old, new = map(figures, explanation.compared.counts, explanation.profiles)
        for name in old:
            (was, old_text), (now, new_text) = old[name], new[name]
            if None not in (was, now) and was != now:
                alike = old_text == new_text  # a size, rounded
                lines.append(
                    [name, *([f"{was:,} B", f"{now:,} B"] if alike else [old_text, new_text])]
                )
        if totals := instruction_totals(*explanation.profiles):
            change = f"{totals[1] / totals[0] - 1:+.2%}"
            lines.append(["instructions", f"{totals[0]:,}", f"{totals[1]:,} ({change})"])
    for cause in explanation.causes:
        if cause.kind == "fallback":
            states = ("loops" if count else "no loop" for count in cause.counts or ())
            lines.append([f"vmap over {markdown.literal(cause.name)}", *states])
    return lines


def _first_lines(causes: list[Cause], line_of: Callable[[Cause], list[str]]) -> list[list[str]]:
    lines = [line_of(cause) for cause in causes[:MOST_LINES]]
    if left := len(causes) - len(lines):
        lines.append([f"{counted(left, 'other')}, in --format json", *[""] * (len(lines[0]) - 1)])
    return lines


def _timing_cells(cause: Cause) -> list[str]:
    if cause.seconds is None or cause.share is None:
        return ["", ""]
    return [more_or_less(cause.seconds, format_seconds), _roughly(cause.share)]


def _part_line(cause: Cause) -> list[str]:
    name = markdown.literal(cause.name) + (" (node)" if cause.kind == "node" else "")
    return [
        f"{name}, inside {markdown.literal(cause.inside)}" if cause.inside else name,
        *([f"{count:,}" for count in cause.counts] if cause.counts else ["", ""]),
        more_or_less(cause.bytes, format_bytes) if cause.bytes else "",
        *_timing_cells(cause),
    ]


def _source_lines(causes: list[Cause]) -> list[list[str]]:
    """Show the edited functions first. Of many, show those that matter most, and always the sum."""
    by_size = sorted(causes[1:], key=lambda cause: -abs(cause.share or 0))
    shown = {*causes[:1], *by_size[: MOST_LINES - 1]}
    lines = _first_lines(sorted(causes, key=lambda cause: cause not in shown), _source_line)
    if sum(bool(cause.share) for cause in causes) > 1:
        lines.append(["all of these", "", "", "", "", _roughly(share_explained(causes))])
    return lines


def _source_line(cause: Cause) -> list[str]:
    name = _function_and_line(cause, markdown.literal) + (", edited" if cause.is_edited else "")
    return [name, *_part_line(cause)[1:]]


def _python_line(cause: Cause) -> list[str]:
    calls = [f"{count:,}" for count in cause.counts] if cause.counts else ["", ""]
    return [markdown.literal(cause.name), *calls, *_timing_cells(cause)]


def _instructions_line(cause: Cause) -> list[str]:
    counts = (f"{count:,}" for count in cause.counts or ())
    return [markdown.literal(native_name(cause.name)), *counts, f"{cause.share:.0%}"]


def as_json(comparison: Comparison, explanations: Sequence[Explanation]) -> str:
    rows = [
        {
            **render.json_row(explanation.compared),
            "summary": sentence(explanation),
            "share_explained": share_explained(explanation.causes) or None,
            "causes": [_json_cause(cause) for cause in explanation.causes],
            **{
                name: json_details(
                    explanation.compared.counts[side], (explanation.profiles or [None] * 2)[side]
                )
                for side, name in enumerate(("before", "after"))
            },
        }
        for explanation in explanations
    ]
    return json_text.dumps({"rows": rows, "warnings": comparison.warnings})


def _json_cause(cause: Cause) -> dict[str, object]:
    fields = dict(vars(cause))
    before, after = fields.pop("counts") or (None, None)
    return fields | {"before": before, "after": after}
