"""`explain` for one build: where each case's time and memory go."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import islice

from autograd_bench import markdown
from autograd_bench.engine.instructions import ByFunction, total
from autograd_bench.explanation.breakdown import breakdown
from autograd_bench.explanation.records import CaseProfile
from autograd_bench.output import json_text
from autograd_bench.output.counts import describe_fallbacks, native_name
from autograd_bench.output.environment import build_line, setting_line
from autograd_bench.plan.case import Row
from autograd_bench.plan.tasks import API_NAMES, STATEMENT, TASKS
from autograd_bench.results.counts import AMOUNTS, Counts
from autograd_bench.results.profiles import Profile, Tally
from autograd_bench.results.records import Result, Side
from autograd_bench.units import format_bytes, format_seconds

MOST_LINES = 10


def figures(counts: Counts, case_profile: CaseProfile) -> dict[str, tuple[int, str]]:
    """Return the exact figures that are known, by name, each as a number and as text."""
    counts = replace(counts, saved_bytes=case_profile.saved_bytes)
    amounts = {
        "FLOPs": case_profile.flops,
        "allocations": case_profile.counted.allocations,
        "Python calls": sum(case_profile.python_calls.values()) or None,
        "instructions": round(total(case_profile.instructions or {})) or None,
    }
    known = {a.label: (n, a.text(counts)) for a in AMOUNTS if (n := a.of(counts)) is not None}
    return known | {name: (n, f"{n:,}") for name, n in amounts.items() if n is not None}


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
    timing = breakdown(case_profile)
    exact = figures(result.counts, case_profile)
    parts = [
        title,
        _opening_sentences(result, case_profile, timing),
        markdown.table(list(exact), [[text for _, text in exact.values()]], aligned),
    ]
    if timing:
        parts += [
            _table("operator", timing.operators, timing, aligned),
            _table("autograd node", timing.nodes, timing, aligned),
            _table("GPU kernel", timing.kernels, timing, aligned),
        ]
    if costs := case_profile.instructions:
        lines = [
            [markdown.literal(native_name(name)), f"{own:,.0f}", f"{own / total(costs):.1%}"]
            for name, own in islice(_largest_first(costs).items(), MOST_LINES)
        ]
        parts.append(markdown.table(["function", "own instructions", "share"], lines, aligned))
    return parts


def _opening_sentences(result: Result, case_profile: CaseProfile, timing: Profile | None) -> str:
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
            f"Under the profiler it takes {format_seconds(timing.seconds)}, of which "
            f"{timing.outside_seconds / timing.seconds:.0%} is outside any operator: in "
            "Python, dispatch and the engine."
        )
    if result.fallbacks:
        sentences.append(
            f"It is not fully vectorized: {markdown.literal(describe_fallbacks(result.fallbacks))}."
        )
    elif result.fallbacks is not None:
        sentences.append("No vmap had to loop over an operator.")
    return " ".join(sentences)


def _table(kind: str, tallies: dict[str, Tally], timing: Profile, aligned: bool) -> str:
    """Lay out the longest parts of one kind, and the sum of the rest."""
    parts = [(markdown.literal(name), tally) for name, tally in tallies.items()]
    if len(rest := parts[MOST_LINES:]) > 1:
        parts[MOST_LINES:] = [(f"{len(rest)} others", sum((tally for _, tally in rest), Tally()))]
    lines = [
        [
            name,
            f"{tally.calls:,}",
            format_seconds(tally.seconds),
            f"{tally.seconds / timing.seconds:.0%}",
            format_seconds(tally.total_seconds or tally.seconds),
            format_bytes(tally.bytes) if tally.bytes else "",
        ]
        for name, tally in parts
    ]
    header = [kind, "calls", "self time", "share", "with what it calls", "allocated"]
    return markdown.table(header, lines, aligned) if lines else ""


def _largest_first(costs: ByFunction) -> dict[str, float]:
    return {name: costs[name].own for name in sorted(costs, key=lambda name: -costs[name].own)}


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
        "profiled_seconds": timing and timing.seconds,
        "outside_seconds": timing and timing.outside_seconds,
        "operators": timing and _json_tallies(timing.operators),
        "nodes": timing and _json_tallies(timing.nodes),
        "kernels": timing and _json_tallies(timing.kernels),
        "instructions": round(total(instructions)) if instructions else None,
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
