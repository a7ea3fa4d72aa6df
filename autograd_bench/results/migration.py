"""Brings what earlier releases stored up to today's formats. No other code knows of those.

A field that an earlier version lacks needs nothing here if its default is what that version meant.
"""

from __future__ import annotations

import shutil
import statistics
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from autograd_bench.errors import ABSENT
from autograd_bench.privacy import shown_variables
from autograd_bench.results.records import Fingerprint, TensorSketch

Json = dict[str, Any]
Sketches = list[TensorSketch]

_NOT_LISTED = "this build does not list the operator"


def of_samples(data: Json, version: int) -> None:
    """Migrate a result file."""
    if version >= 3:
        return
    is_paired = data["kind"] == "paired"
    for side in [data["before"], data["after"], *data.get("further", ())] if is_paired else [data]:
        for result in side["results"]:
            for fingerprint in filter(None, map(result.get, ("fingerprint", "fine_fingerprint"))):
                fingerprint["covers"] = (
                    "gradients" if fingerprint.get("has_gradients") else "returned"
                )
            for round_ in result.get("rounds", ()) if version == 1 else ():
                round_["mean_seconds"] = statistics.fmean(chain(*round_["slices"]))
            if result.get("message") == _NOT_LISTED:
                result["message"] = ABSENT
            for round_ in result.get("rounds", ()) if is_paired else ():
                _migrate_paired_round(round_, result.get("allocator"))
        if variables := side["build"].get("environment"):  # fewer values were masked
            side["build"]["environment"] = shown_variables(variables)
    if version == 1 and is_paired:
        data["before"]["arguments"] = _with_the_last_after(data["before"]["arguments"])


def _migrate_paired_round(round_: Json, allocator: str | None) -> None:
    """Join each two slices, as the sides took them in the order A, B, B, A."""
    slices = round_["slices"]
    round_["slices"] = [[*chain(*slices[i : i + 2])] for i in range(0, len(slices), 2)]
    round_["allocator"] = allocator
    round_["elapsed"] = round_.get("elapsed") or 3 * sum(map(sum, slices))


def _with_the_last_after(arguments: list[str]) -> list[str]:
    """Drop each `--after` but the last, since a repeated one did not add a build."""
    places = [i for i, word in enumerate(arguments) if word.partition("=")[0] == "--after"][:-1]
    dropped = {*places, *(i + 1 for i in places if arguments[i] == "--after")}
    return [word for i, word in enumerate(arguments) if i not in dropped]


def as_first_digested(fields: Json) -> Json:
    """Return a record's fields as they were when kept runs were first named by their digest."""
    return fields | {"has_gradients": True} if fields.pop("covers", "") == "gradients" else fields


def of_kept_run(data: Json, version: int) -> None:
    """Migrate the record of a kept run. Version 1 did not see which variables were read."""
    if version == 1:
        data["read_variables"] = list(data["variables"])
    for job in data["jobs"].values() if version < 3 else ():
        code, wrt = job.get("statement"), job["wrt"]
        kind = "statement" if code else "operator" if job["suite"] == "operators" else "model"
        job["workload"] = {"kind": kind, "tasks": [], **job, "name": job["model"], "wrt": None}
        statement = {"code": code, "setup": job.get("setup", ""), "imports": job.get("imports", [])}
        job["workload"]["statement"] = statement if code else None
        job["cases"] = []
        job["wrt"] = [*map(int, wrt.split(","))] if wrt[:1].isdigit() else wrt or None


def of_cached_build(data: Json, _version: int) -> None:
    """Migrate the record of a build. That of a snapshot is cleared away like an unused run's."""
    if data.get("kind") == "snapshot":
        data["kind"] = "kept"


def comparable(old: Fingerprint, new: Fingerprint) -> tuple[Sketches, Sketches, bool]:
    """Return the tensors of the calls that both took, and whether they were taken alike."""
    calls, sees_nan = {1, min(old.calls, new.calls)}, old.covers == new.covers
    first, second = (
        [
            t if sees_nan else replace(t, non_finite=0)
            for t in own.of_every_call()
            if t.call in calls
        ]
        for own in (old, new)
    )
    return first, second, sees_nan and old.calls == new.calls


def clear_away_old_folders(cache: Path) -> None:
    """Remove what earlier releases derived from the cache's contents, and no later one reads."""
    for folder in ("kept/trees", "snapshots", "bytecode"):
        shutil.rmtree(cache / folder, ignore_errors=True)
