"""`explain` for one build: where each case's time and memory go."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import islice

from autograd_bench import markdown
from autograd_bench.explanation.breakdown import Breakdown, breakdown
from autograd_bench.explanation.records import CaseProfile
from autograd_bench.output import json_text
from autograd_bench.output.counts import describe_fallbacks, native_name
from autograd_bench.output.environment import build_line, setting_line
from autograd_bench.plan.case import Row
from autograd_bench.plan.tasks import API_NAMES, STATEMENT, TASKS
from autograd_bench.results.counts import AMOUNTS, Counts
from autograd_bench.results.profiles import Tally
from autograd_bench.results.records import Result, Side
from autograd_bench.units import format_bytes, format_seconds

MOST_LINES = 10


def figures(counts: Counts, case_profile: CaseProfile) -> dict[str, tuple[int | None, str]]:
    """Return each exact figure by its name, as a number and as text."""
    amounts = {
        "FLOPs": case_profile.flops,
        "allocations": case_profile.counted.allocations,
        "Python calls": sum(case_profile.python_calls.values()) or None,
    }
    sizes = {"saved for backward": case_profile.saved_bytes}
    return {
        **{a.label: (a.of(counts), a.text(counts) or "unknown") for a in AMOUNTS},
        **{name: (n, "unknown" if n is None else f"{n:,}") for name, n in amounts.items()},
        **{name: (n, "unknown" if n is None else format_bytes(n)) for name, n in sizes.items()},
    }


def as_markdown(
    side: Side, profiles: Mapping[Row, CaseProfile], warnings: Sequence[str], aligned: bool
) -> str:
    paragraphs = [
        paragraph
        for result in side.results
        for paragraph in _paragraphs_for_case(result, profiles.get(result.case.row), aligned)
    ]
    paragraphs += [
        markdown.literal(f"{build_line(side)}; {setting_line(side)}"),
        markdown.warning_lines(warnings),
        "Counts are for one call, and exact. The profiler slows a call, mostly outside the "
        "operators. FLOPs are those of matrix products and convolutions.",
    ]
    return markdown.document(paragraphs)


def _paragraphs_for_case(
    result: Result, case_profile: CaseProfile | None, aligned: bool
) -> list[str]:
    title = f"### {markdown.literal(str(result.case.row))}"
    if result.status is None:
        return [title, "Not reached."]
    if result.status != "ok":
        return [title, f"**{result.status}**: {markdown.literal(result.message or '')}"]
    if not case_profile:
        return [title, "It runs, but could not be profiled."]
    timing, exact = breakdown(case_profile), figures(result.counts, case_profile)
    parts = [
        title,
        _opening_sentences(result, case_profile, timing),
        markdown.table(list(exact), [[text for _, text in exact.values()]], aligned),
    ]
    if timing:
        parts += [_operators_table(timing, aligned), _nodes_table(timing, aligned)]
    if case_profile.instructions:
        parts += _instructions_table(case_profile.instructions, aligned)
    return parts


def _opening_sentences(result: Result, case_profile: CaseProfile, timing: Breakdown | None) -> str:
    case, times = result.case, case_profile.seconds / case_profile.forward_seconds
    sentences = [
        f"The task: {TASKS[case.task].summary}, through {API_NAMES[case.api]}.",
        f"A call takes {format_seconds(case_profile.seconds)}, which is "
        f"{times:,.{int(times < 100)}f} times the plain forward pass.",
    ]
    if case.task == STATEMENT:
        sentences = [f"A call takes about {format_seconds(case_profile.seconds)}."]
    if timing:
        sentences.append(
            f"Under the profiler it takes {format_seconds(timing.profiled_seconds)}, of which "
            f"{timing.outside_seconds / timing.profiled_seconds:.0%} is outside any operator: in "
            "Python, dispatch and the engine."
        )
    if result.fallbacks:
        sentences.append(
            f"It is not fully vectorized: {markdown.literal(describe_fallbacks(result.fallbacks))}."
        )
    elif result.fallbacks is not None:
        sentences.append("No vmap had to loop over an operator.")
    return " ".join(sentences)


def _longest_and_the_rest(tallies: dict[str, Tally]) -> list[tuple[str, Tally]]:
    lines = [(markdown.literal(name), tally) for name, tally in tallies.items()]
    if len(rest := lines[MOST_LINES:]) > 1:
        lines[MOST_LINES:] = [(f"{len(rest)} others", sum((tally for _, tally in rest), Tally()))]
    return lines


def _timing_cells(tally: Tally, timing: Breakdown) -> list[str]:
    share = tally.seconds / timing.profiled_seconds
    return [f"{tally.calls:,}", format_seconds(tally.seconds), f"{share:.0%}"]


def _operators_table(timing: Breakdown, aligned: bool) -> str:
    lines = [
        [name, *_timing_cells(tally, timing), format_bytes(tally.bytes) if tally.bytes else ""]
        for name, tally in _longest_and_the_rest(timing.operators)
    ]
    return markdown.table(["operator", "calls", "self time", "share", "allocated"], lines, aligned)


def _nodes_table(timing: Breakdown, aligned: bool) -> str:
    lines = [
        [name, *_timing_cells(tally, timing), format_seconds(tally.total_seconds)]
        for name, tally in _longest_and_the_rest(timing.nodes)
    ]
    header = ["autograd node", "calls", "self time", "share", "with its operators"]
    return markdown.table(header, lines, aligned) if lines else ""


def _instructions_table(instructions: dict[str, float], aligned: bool) -> list[str]:
    total = sum(instructions.values())
    lines = [
        [markdown.literal(native_name(name)), f"{cost:,.0f}", f"{cost / total:.1%}"]
        for name, cost in islice(_largest_first(instructions).items(), MOST_LINES)
    ]
    return [
        f"A call runs {total:,.0f} instructions, on one thread.",
        markdown.table(["function", "own instructions", "share"], lines, aligned),
    ]


def _largest_first(instructions: dict[str, float]) -> dict[str, float]:
    return dict(sorted(instructions.items(), key=lambda entry: -entry[1]))


def json_details(counts: Counts, case_profile: CaseProfile | None) -> dict[str, object]:
    timing = case_profile and breakdown(case_profile)
    instructions = case_profile and case_profile.instructions
    return {
        **vars(counts),
        "seconds": case_profile and case_profile.seconds,
        "forward_seconds": case_profile and case_profile.forward_seconds,
        "flops": case_profile and case_profile.flops,
        "allocations": case_profile and case_profile.counted.allocations,
        "python_calls": case_profile and sum(case_profile.python_calls.values()),
        "saved_bytes": case_profile and case_profile.saved_bytes,
        "profiled_seconds": timing and timing.profiled_seconds,
        "outside_seconds": timing and timing.outside_seconds,
        "operators": timing and _json_tallies(timing.operators),
        "nodes": timing and _json_tallies(timing.nodes),
        "instructions": round(sum(instructions.values())) if instructions else None,
        "instructions_by_function": _largest_first(instructions) if instructions else None,
    }


def _json_tallies(tallies: dict[str, Tally]) -> list[dict[str, object]]:
    return [{"name": name, **vars(tally)} for name, tally in tallies.items()]


def as_json(side: Side, profiles: Mapping[Row, CaseProfile], warnings: Sequence[str]) -> str:
    rows = [
        {
            **result.case.row.json,
            "status": result.status,
            "message": result.message,
            **json_details(result.counts, profiles.get(result.case.row)),
        }
        for result in side.results
    ]
    return json_text.dumps({"rows": rows, "warnings": warnings})
