"""Records built from given numbers, for testing what comes after the measuring."""

import math
from datetime import datetime, timedelta, timezone

from autograd_bench.plan.case import Case
from autograd_bench.results.records import (
    Build,
    DeviceDescription,
    Machine,
    Reading,
    Result,
    Round,
    Run,
    Settings,
    Side,
)
from autograd_bench.results.writing import Output

# The rounds of a steady case, as multiples of its typical time.
STEADY = (1.000, 1.002, 0.998, 1.001, 0.999, 1.003, 0.997, 1.000)
_FIRST_DAY = datetime(2026, 1, 1, tzinfo=timezone.utc)
AWKWARD_NAMES = ("<script>alert(1)</script>", "a|b", "`tick`", "@name", "=1+1", 'x" onclick="y/z')


def result(
    model, seconds=(), task="vjp", api="autograd", status="ok", message=None, control=(), **case
):
    """`seconds` holds a time for each round, and `control` the time of its control work."""
    identity = {
        "size": "small",
        "parameters": {},
        "dtype": "float32",
        "device": "cpu",
        "version": 1,
    }
    rounds = [
        Round(index, [[time]], {"interpreter": control[index] if control else 1e-3})
        for index, time in enumerate(seconds)
    ]
    return Result(Case(model, task, api, **identity | case), status, message, rounds=rounds)


def steady(model, seconds, **details):
    return result(model, [seconds * factor for factor in STEADY], **details)


def run(*results, threads=2, digest="0123456789ab", load=0.0, **replaced):
    readings = [
        Reading(index, model, 1.7e9, 1.0, load, 0.0)
        for model in dict.fromkeys(result.case.model for result in results)
        for index in range(len(STEADY))
    ]
    parts = {
        "started": "2026-01-01T00:00:00+00:00",
        "arguments": [],
        "settings": Settings(threads, seed=0, rounds=len(STEADY), calls=None),
        "build": Build("2.13.0", "f" * 40, "3.11.7", "Release", "~/pytorch/torch", digest),
        "device": DeviceDescription("cpu", None, {}),
        "machine": Machine("Some CPU", 4, 4, 2**34, "Linux x86_64", "ab12"),
        "results": list(results),
        "readings": readings,
        "finished": True,
    }
    return Side(**parts | replaced)


def paired_run(log_speedups, margin=0.02, seconds=60.0, finished=True):
    """`log_speedups` holds, for each model, one for each round."""
    before = [result(model, [1e-3] * len(logs)) for model, logs in log_speedups.items()]
    after = [
        result(model, [1e-3 / math.exp(log) for log in logs])
        for model, logs in log_speedups.items()
    ]
    sides = run(*before, finished=finished), run(*after, finished=finished, digest="ba9876543210")
    return Run(list(sides), margin, seconds)


def save(record, path):
    Output(path).save(Run([record]) if isinstance(record, Side) else record)
    return path


def nightly(*of_each_run):
    """Runs on successive days, each of the given results and with a build of its own."""
    return [
        run(*results, digest=f"{day:012}", started=(_FIRST_DAY + timedelta(day)).isoformat())
        for day, results in enumerate(of_each_run)
    ]
