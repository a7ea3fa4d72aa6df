"""`explain` for two builds: one sentence for each case, and under it what changed."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from autograd_bench import markdown
from autograd_bench.comparison import table as render
from autograd_bench.explanation.breakdown_text import MOST_LINES, figures, json_details
from autograd_bench.explanation.causes import Cause, Explanation, instruction_totals, python_totals
from autograd_bench.output import json_text
from autograd_bench.output.counts import bytes_change, more_or_less, native_name
from autograd_bench.stats.verdicts import ComparedRow, Comparison
from autograd_bench.units import counted, format_bytes, format_seconds

Quote = Callable[[str], str]
"""Keeps a name, which may be the user's, as text."""

# A smaller change of the peak is left to the table.
_NOTABLE_CHANGE_IN_PEAK = 0.05


def sentence(found: Explanation, quote: Quote = str) -> str:
    compared = found.compared
    if compared.verdict == "differs":
        return f"The values differ: {compared.note}"
    if compared.speedup is None:
        return quote(compared.note or "")
    clauses = list(filter(None, [_first_cause(found, quote), _python(found), _peak(compared)]))
    return "; ".join(clauses) or _no_cause(found)


def _first_cause(found: Explanation, quote: Quote) -> str | None:
    if not found.causes:
        return None
    cause, (_, new) = found.causes[0], found.causes[0].counts or (0, 0)
    name = quote(cause.name)
    if cause.kind == "fallback":
        return f"vmap now {'loops over' if new else 'vectorizes'} {name}"
    if cause.kind == "instructions":
        return f"{_instruction_change(found)}, most of all in {quote(native_name(cause.name))}"
    if cause.kind == "outside":
        return f"{_outside(found, quote)}; {_share_of_change(cause, found.compared)}"
    if cause.kind == "python":
        return f"No operator changed, but Python did, most of all in {name}"
    return _operator_cause(cause, found, quote)


def _operator_cause(cause: Cause, found: Explanation, quote: Quote) -> str:
    compared, is_timed = found.compared, bool(found.profiles and found.profiles[0].rounds)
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
        return f"{text}; {_share_of_change(cause, compared)}"
    if compared.verdict in ("faster", "slower") and is_timed:
        return f"No part's time moved beyond its noise, but a count did: {text}"
    return text


def _python(found: Explanation) -> str | None:
    """Added operators bring their own Python, so it is news only where they are not the cause."""
    first = found.causes[0] if found.causes else None
    if not (found.profiles and first) or (first.kind not in ("outside", "python")):
        return None
    old, new = python_totals(*found.profiles)
    return f"{counted(new, 'Python call')}, was {old:,}" if old != new else None


def _outside(found: Explanation, quote: Quote) -> str:
    text = "No operator changed: the time is outside them"
    if any(cause.kind == "operator" for cause in found.causes):
        text = "The time is outside the operators"
    functions = [cause.name for cause in found.causes if cause.kind == "python" and cause.share]
    return f"{text}, most of all in {quote(functions[0])}" if functions else text


def _share_of_change(cause: Cause, compared: ComparedRow) -> str:
    change, share = "slowdown" if compared.verdict == "slower" else "gain", cause.share or 0
    if share < 0:
        return f"that works against the {change}"
    if share > 0.95:
        return f"more than the whole {change}" if share > 1.25 else f"about all of the {change}"
    return f"{_roughly(share)} of the {change}"


def _roughly(share: float) -> str:
    """No more exactly than a profiler's times deserve."""
    return "under 5%" if abs(share) < 0.05 else f"about {5 * round(share * 20)}%"


def _peak(compared: ComparedRow) -> str | None:
    old, new = (counts.peak_bytes for counts in compared.counts)
    if old is None or new is None or abs(new - old) <= _NOTABLE_CHANGE_IN_PEAK * old:
        return None
    return f"peak memory {bytes_change(old, new)}"


def _instruction_change(found: Explanation) -> str | None:
    if not (totals := found.profiles and instruction_totals(*found.profiles)):
        return None
    old, new = totals
    return f"{new:,} instructions, was {old:,} ({new / old - 1:+.2%})"


def _no_cause(found: Explanation) -> str:
    if not found.profiles:
        return "No cause found: it could not be profiled"
    if found.compared.verdict in ("faster", "slower"):
        return (
            "No cause found: the same operators run, and no part's time moved beyond its noise; "
            "explain with more --rounds may find one"
        )
    return "No cause found: the same operators run, and no change in time was shown"


def as_markdown(comparison: Comparison, explanations: Sequence[Explanation], aligned: bool) -> str:
    ordered = sorted(explanations, key=lambda found: render.urgency(found.compared))
    paragraphs = [paragraph for found in ordered for paragraph in _section(found, aligned)]
    paragraphs += [
        "\n".join(render.side_lines(comparison)),
        markdown.warning_lines(comparison.warnings),
        "Speedup is before / after. Counts are for one call, and exact. A part's time is from "
        "under a profiler, and is shown only where both the case and that part moved beyond their "
        "noise.",
    ]
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def _section(found: Explanation, aligned: bool) -> list[str]:
    def of_kinds(*kinds: str) -> list[Cause]:
        return [cause for cause in found.causes if cause.kind in kinds]

    parts = of_kinds("operator", "node", "outside")
    exact, timed = ([c for c in parts if c.is_exact == wanted] for wanted in (True, False))
    tables = [
        (["count", "before", "after"], _changed_figures(found)),
        (
            ["what changed", "calls before", "calls after", "allocated", "time", "share"],
            [*_first_lines(exact, _part_line), *_first_lines(timed, _part_line)],
        ),
        (
            ["Python function", "calls before", "calls after", "self time", "share"],
            _first_lines(of_kinds("python"), _python_line),
        ),
        (
            ["native function", "instructions before", "after", "share"],
            _first_lines(of_kinds("instructions"), _instructions_line),
        ),
    ]
    return [
        f"### {markdown.literal(str(found.compared.row))}: {_outcome(found.compared)}",
        f"{sentence(found, markdown.literal)}.",
        *(markdown.table(header, lines, aligned) for header, lines in tables if lines),
    ]


def _outcome(compared: ComparedRow) -> str:
    speedup = render.ratio_text(compared.speedup, compared.bounds)
    return ", ".join(filter(None, [compared.verdict, speedup]))


def _changed_figures(found: Explanation) -> list[list[str]]:
    lines = []
    if found.profiles:
        old, new = map(figures, found.compared.counts, found.profiles)
        for name in old:
            (was, old_text), (now, new_text) = old[name], new[name]
            if None not in (was, now) and was != now:
                alike = old_text == new_text  # a size, rounded
                lines.append(
                    [name, *([f"{was:,} B", f"{now:,} B"] if alike else [old_text, new_text])]
                )
        if totals := instruction_totals(*found.profiles):
            change = f"{totals[1] / totals[0] - 1:+.2%}"
            lines.append(["instructions", f"{totals[0]:,}", f"{totals[1]:,} ({change})"])
    for cause in found.causes:
        if cause.kind == "fallback":
            states = ("loops" if count else "no loop" for count in cause.counts or ())
            lines.append([f"vmap over {markdown.literal(cause.name)}", *states])
    return lines


def _first_lines(causes: list[Cause], line_of: Callable[[Cause], list[str]]) -> list[list[str]]:
    lines = [line_of(cause) for cause in causes[:MOST_LINES]]
    if left := len(causes) - len(lines):
        lines.append([f"{counted(left, 'other')}, in --format json", *[""] * (len(lines[0]) - 1)])
    return lines


def _timing(cause: Cause) -> list[str]:
    if cause.seconds is None or cause.share is None:
        return ["", ""]
    return [more_or_less(cause.seconds, format_seconds), _roughly(cause.share)]


def _part_line(cause: Cause) -> list[str]:
    name = markdown.literal(cause.name) + (" (node)" if cause.kind == "node" else "")
    return [
        f"{name}, inside {markdown.literal(cause.inside)}" if cause.inside else name,
        *([f"{count:,}" for count in cause.counts] if cause.counts else ["", ""]),
        more_or_less(cause.bytes, format_bytes) if cause.bytes else "",
        *_timing(cause),
    ]


def _python_line(cause: Cause) -> list[str]:
    calls = [f"{count:,}" for count in cause.counts] if cause.counts else ["", ""]
    return [markdown.literal(cause.name), *calls, *_timing(cause)]


def _instructions_line(cause: Cause) -> list[str]:
    counts = (f"{count:,}" for count in cause.counts or ())
    return [markdown.literal(native_name(cause.name)), *counts, f"{cause.share:.0%}"]


def as_json(comparison: Comparison, explanations: Sequence[Explanation]) -> str:
    rows = [
        {
            **render.json_row(found.compared),
            "summary": sentence(found),
            "causes": [_json_cause(cause) for cause in found.causes],
            **{
                name: json_details(
                    found.compared.counts[side], (found.profiles or [None] * 2)[side]
                )
                for side, name in enumerate(("before", "after"))
            },
        }
        for found in explanations
    ]
    return json_text.dumps({"rows": rows, "warnings": comparison.warnings})


def _json_cause(cause: Cause) -> dict[str, object]:
    fields = dict(vars(cause))
    before, after = fields.pop("counts") or (None, None)
    return fields | {"before": before, "after": after}
