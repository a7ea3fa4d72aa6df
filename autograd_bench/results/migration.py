"""Brings what earlier releases stored up to today's formats. No other code knows of those.

A field that an earlier version lacks needs nothing here if its default is what that version meant.
"""

from __future__ import annotations

import shutil
import statistics
from itertools import chain
from pathlib import Path
from typing import Any

from autograd_bench.errors import ABSENT
from autograd_bench.privacy import shown_variables

Json = dict[str, Any]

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
        for job in data["jobs"].values():
            is_operator = job["suite"] == "operators"
            job["kind"] = (
                "statement" if job.get("statement") else "operator" if is_operator else "model"
            )


def clear_away_old_folders(cache: Path) -> None:
    """Remove what earlier releases derived from the cache's contents, and no later one reads."""
    for folder in ("kept/trees", "snapshots", "bytecode"):
        shutil.rmtree(cache / folder, ignore_errors=True)
