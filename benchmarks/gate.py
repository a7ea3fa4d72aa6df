"""Whether the gate passes an unchanged build, busy or not, and fails three bad changes to torch."""

import subprocess
import time
from contextlib import nullcontext

from benchmarks import lines
from benchmarks.method import conditions
from benchmarks.method.conditions import TOOL, WRAPPER, copy_torch_and_append
from benchmarks.method.trials import GUARDED, SIX

CHANGES = {
    "a 10% slowdown": ("vjp = _slowed(vjp, 0.1)", "slower"),
    "a crash": ("vjp = lambda *_: __import__('ctypes').string_at(0)", "broken"),
    "a wrong gradient": ("vjp = lambda f, x, v, right=vjp: right(f, x, 1.01 * v)", "differs"),
}


def _gate(*flags):
    """Return a gate's exit status, its wall time and its last line."""
    started = time.monotonic()
    command = [*TOOL, "ab", *flags, *SIX, *GUARDED, "--fail-on", "slower,broken,differs"]
    done = subprocess.run(command, capture_output=True, text=True)
    return done.returncode, round(time.monotonic() - started), done.stderr.splitlines()[-1]


def _unchanged(load, tables, folder):
    builds = conditions.OLD_BUILD, conditions.NEW_BUILD
    before, after = (conditions.make_real_build(folder / build, build) for build in builds)
    with load():
        gates = [_gate("--before", before, "--after", after) for _ in range(tables)]
    return "".join(f"\n  status {status} in {seconds} s: {line}" for status, seconds, line in gates)


def unchanged(tables, folder):
    return _unchanged(nullcontext, tables, folder)


def unchanged_and_busy(tables, folder):
    return _unchanged(conditions.one_busy_process, tables, folder)


def bad_changes(_tables, folder):
    switch = "exec(__import__('os').environ.get('CHANGE', ''))\n"
    copy_torch_and_append(copy := folder / "torch", "autograd/functional.py", WRAPPER + switch)
    said = ""
    for name, (change, verdict) in CHANGES.items():
        status, seconds, line = _gate("--after", copy, "--after-env", f"CHANGE={change}")
        is_right = status == 1 and f": {verdict}" in line
        said += f"\n  {name}: {'right' if is_right else 'MISSED'} in {seconds} s: {line}"
    return said


if __name__ == "__main__":
    lines.main(
        "gate", __doc__, {f.__name__: f for f in (unchanged, unchanged_and_busy, bad_changes)}
    )
