"""What the operators' suite says of a copy of torch, of five known changes, and of two releases."""

import shutil
import subprocess
import time
from collections import Counter

from autograd_bench.results.counts import NAMES
from benchmarks import lines
from benchmarks.method.conditions import TOOL, WRAPPER, copy_torch_and_append

SUITE = ("--suite", "operators", *lines.ONE_THREAD)
# Appended to torch/__init__.py. It replaces kernels in the dispatcher, as a rebuild would. Each is
# used by one operator's derivative alone.
_KERNELS = """
def _change_five_kernels(library):
    def replace(name, change, key="CPU"):
        kernel = torch.library.get_kernel(f"aten::{name}", key).call_boxed
        library.impl(name, change(kernel), key, with_keyset=True)

    replace("hardswish_backward", lambda kernel: lambda *args: kernel(*args).clone())
    replace("mish_backward", lambda kernel: _slowed(kernel, 0.3))
    replace("softshrink_backward", lambda kernel: lambda *args: kernel(*args).mul_(1.01))
    replace("glu_backward", lambda _kernel: lambda *_: __import__("ctypes").string_at(0))

    @torch.library.custom_op("unbatched::hardsigmoid_backward", mutates_args=())
    def unbatched(gradient: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
        return torch.ops.aten.hardsigmoid_backward(gradient, x)

    looping = lambda _kernel: lambda _keys, *args: unbatched(*args)
    replace("hardsigmoid_backward", looping, "FuncTorchBatched")


if __import__("os").environ.get("CHANGED") == "1":
    _changed_kernels = torch.library.Library("aten", "IMPL")
    with __import__("warnings").catch_warnings(action="ignore"):
        _change_five_kernels(_changed_kernels)
"""
CHANGED = ("hardswish", "mish", "softshrink", "glu", "hardsigmoid")


def _changeable_torch(folder):
    if not (copy := folder / "torch").exists():
        copy_torch_and_append(copy, "__init__.py", WRAPPER + _KERNELS)
    return copy


def _plain_copy(folder):
    if not (copy := folder / "copy").exists():
        subprocess.run([*TOOL, "snapshot", copy], check=True, capture_output=True)
    return copy


def _is_named(row):
    has_other_counts = any(row[f"before_{count}"] != row[f"after_{count}"] for count in NAMES)
    return row["verdict"] not in ("same", "unsure", "unpaired") or has_other_counts


def _summary(rows, seconds):
    verdicts = Counter(row["verdict"] for row in rows)
    named = [f"{r['model']} {r['task']} {r['verdict']}" for r in filter(_is_named, rows)]
    operators = len({row["model"] for row in rows})
    return f"{operators} operators in {seconds:.0f} s, {dict(verdicts)}; named: {named}"


def _whole_suite(tables, output, *flags):
    flags = (*SUITE, *flags, "--threshold", 5, "--output", output)
    return "".join(
        "\n  " + _summary(*lines.tool("ab", *flags, may_fail=True)) for _ in range(tables)
    )


def copy(tables, folder):
    return _whole_suite(tables, folder / "copy.json", "--after", _plain_copy(folder))


def _changed_sides(folder):
    build = _changeable_torch(folder)
    sides = ("--before", build, "--before-env", "CHANGED=0")
    return (*sides, "--after", build, "--after-env", "CHANGED=1")


def five_changes(tables, folder):
    return _whole_suite(tables, folder / "changed.json", *_changed_sides(folder))


def causes(_tables, folder):
    cases = ("--model-filter", ",".join(CHANGED), "--task-filter", "vjp,vmap_grad")
    rows, _ = lines.tool("explain", *SUITE, *_changed_sides(folder), *cases, may_fail=True)
    return "".join(f"\n  {r['model']} {r['task']}: {r['verdict']}: {r['summary']}" for r in rows)


def one_operator(tables, folder):
    flags = (*SUITE, "--model-filter", "cumprod", "--after", _plain_copy(folder))
    return "".join("\n  " + _summary(*lines.tool("ab", *flags)) for _ in range(tables))


def page(_tables, folder):
    """Open and filter the page of the line `copy` in Chromium."""
    from playwright.sync_api import sync_playwright

    html = folder / "copy.html"
    subprocess.run([*TOOL, "report", folder / "copy.json", "--output", html], check=True)
    with sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        started = time.monotonic()
        tab.goto(html.as_uri())
        tab.screenshot()
        opened = time.monotonic()
        tab.fill("input[type=search]", "linalg.*")
        tab.screenshot()
        filtered = time.monotonic()
    return f"opens in {opened - started:.2f} s, and filters in {filtered - opened:.2f} s"


if __name__ == "__main__":
    every_line = (copy, five_changes, causes, one_operator, page)
    lines.main("operators", __doc__, {line.__name__: line for line in every_line})
