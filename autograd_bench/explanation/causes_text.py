"""`explain` for two builds: one sentence for each cause, and under it one table of differences."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from autograd_bench import markdown
from autograd_bench.comparison import footer
from autograd_bench.comparison import table as render
from autograd_bench.comparison.records import ComparedRow, Comparison
from autograd_bench.explanation.breakdown_text import MOST_LINES, figures, json_details
from autograd_bench.explanation.causes import Cause, Explanation
from autograd_bench.output import json_text
from autograd_bench.output.counts import more_or_less
from autograd_bench.units import counted, format_bytes

_NOUNS = {
    "node": "the node ",
    "kernel": "the kernel ",
    "python": "the Python function ",
    "instructions": "the C++ function ",
}
_COUNTED = {"source": "operator call", "instructions": "instruction"}
_LEGEND = (
    "Speedup is before / after. Counts are for one call, and exact; a C++ function's include all "
    "that it calls. A share is of the change in time, or in instructions. It is rough, and a "
    "function's share includes those of its operators."
)


def sentence(explanation: Explanation) -> str:
    """Name the main cause. The figures are left to a table, so that rows can share the sentence."""
    compared, causes = explanation.compared, explanation.causes
    if compared.verdict == "differs":
        edits = [_clause(cause) for cause in causes if cause.edit][:1]
        text = ", and ".join(["the values differ", *edits])
    elif compared.speedup is None:
        text = compared.note or "it was not timed"
    elif compared.modes:  # which acts on every operator, so that none of them is to blame
        return f"A global mode of torch differs: {compared.modes}"
    elif not explanation.profiles:
        text = _clause(causes[0]) if causes else "it could not be profiled"
    elif causes:
        text, first = _clause(causes[0]), causes[0]
        is_a_mere_count = not (first.share or first.edit or first.kind == "fallback")
        if is_a_mere_count and compared.size and explanation.profiles[0].rounds:
            text = f"no part's time moved beyond its noise, but {text}"
    elif compared.size:
        text = "no cause found: the same operators run, and no part's time moved beyond its noise"
    else:
        text = "no change found: the same operators run"
    if explanation.is_in_compiled_code and explanation.way_to_tell:
        text += f"; {explanation.way_to_tell}"
    return text[0].upper() + text[1:] if text.startswith(("the ", "no ", "it ")) else text


def _name(cause: Cause) -> str:
    place = ", ".join(filter(None, [cause.file, f"line {cause.line}" if cause.line else None]))
    return _NOUNS.get(cause.kind, "") + cause.name + (f" ({place})" if place else "")


def _clause(cause: Cause) -> str:
    name, inside = _name(cause), f", inside {cause.inside}" if cause.inside else ""
    if cause.edit:
        return f"{name} was {cause.edit}"
    if cause.kind == "fallback":
        return f"vmap now {'loops over' if cause.more_calls > 0 else 'vectorizes'} {name}"
    if cause.kind == "outside":
        return f"the time is {name}"
    if cause.kind in ("instructions", "source") and cause.more_calls:
        return f"{name} runs {'more' if cause.more_calls > 0 else 'fewer'} {_COUNTED[cause.kind]}s"
    if cause.more_calls:
        return f"{name} is called {'more' if cause.more_calls > 0 else 'less'} often{inside}"
    if cause.bytes:
        return f"{name} allocates {'more' if cause.bytes > 0 else 'less'}{inside}"
    return f"{name} takes {'longer' if (cause.seconds or 0) > 0 else 'less time'}"


def as_markdown(comparison: Comparison, explanations: Sequence[Explanation], aligned: bool) -> str:
    by_row = {each.compared.row: each for each in explanations}
    rows = [replace(each.compared, summary=sentence(each)) for each in explanations]
    paragraphs = []
    for text, own in render.by_cause(replace(comparison, rows=rows)).items():
        largest = by_row[own[0].row]
        lines = [_line_on(cause) for cause in largest.causes[:MOST_LINES] if cause.kind != "values"]
        lines += _changed_counts(largest)
        if (left := len(largest.causes) - MOST_LINES) > 0:
            lines.append([f"{counted(left, 'other')}, in --format json", "", "", ""])
        subject = f"what changed in {markdown.literal(str(own[0].row))}"
        header = [subject, "before", "after", "share"]
        paragraphs += [
            f"### {markdown.prose(text)}",
            "\n".join(map(_line_on_a_row, own)),
            markdown.table(header, lines, aligned) if lines else "",
        ]
    builds = "\n".join([footer.line_on_the_builds(comparison), "", *footer.side_lines(comparison)])
    warnings = markdown.warning_lines(comparison.warnings)
    return markdown.document([*paragraphs, builds, warnings, _LEGEND])


def _line_on_a_row(compared: ComparedRow) -> str:
    parts = compared.verdict, render.ratio_text(compared.speedup, compared.bounds), compared.note
    return (
        f"- {markdown.literal(str(compared.row))}: {markdown.prose(', '.join(filter(None, parts)))}"
    )


def _line_on(cause: Cause) -> list[str]:
    details = [
        cause.edit,
        cause.inside and f"inside {cause.inside}",
        cause.bytes and f"allocates {more_or_less(cause.bytes, format_bytes)}",
    ]
    counts = [counted(count, _COUNTED.get(cause.kind, "call")) for count in cause.counts or ()]
    if cause.kind == "fallback":
        counts = ["vmap loops" if count else "no loop" for count in cause.counts or ()]
    share = cause.share and (
        f"about {5 * round(cause.share * 20)}%" if cause.share > 0.05 else "little"
    )
    name = markdown.prose(", ".join(map(str, filter(None, [_name(cause), *details]))))
    return [name, *(counts or ["", ""]), share or ""]


def _changed_counts(explanation: Explanation) -> Iterator[list[str]]:
    old, new = [*map(figures, explanation.compared.counts, explanation.profiles or ())] or ({}, {})
    for name in (name for name in old if name in new):
        (was, old_text), (now, new_text) = old[name], new[name]
        if was != now:
            is_rounded = old_text == new_text
            texts = (f"{was:,} B", f"{now:,} B") if is_rounded else (old_text, new_text)
            yield [f"{name}, in all", *texts, ""]


def as_json(comparison: Comparison, explanations: Sequence[Explanation]) -> str:
    rows = [
        {
            **render.json_row(each.compared),
            "summary": sentence(each),
            "share_explained": sum(c.share or 0 for c in each.causes if c.kind == "source") or None,
            "causes": list(map(_json_cause, each.causes)),
            **{
                name: json_details(each.compared.counts[side], (each.profiles or [None] * 2)[side])
                for side, name in enumerate(("before", "after"))
            },
        }
        for each in explanations
    ]
    return json_text.dumps({"rows": rows, "warnings": comparison.warnings})


def _json_cause(cause: Cause) -> dict[str, object]:
    fields = dict(vars(cause))
    before, after = fields.pop("counts") or (None, None)
    return fields | {"before": before, "after": after, "is_edited": bool(cause.edit)}
