"""Whether `ab` and `explain` find known edits to two real libraries with custom backward passes."""

import re
import shutil
import subprocess
import sys

from uv import find_uv_bin

from benchmarks import lines
from benchmarks.method.conditions import ROOT

STEP = ("--model", "bench.py:adjoint", "--task-filter", "step", *lines.ONE_THREAD)
_ENTMAX = """
import entmax, torch

def adjoint(device):
    layers = [torch.nn.Linear(32, 32), entmax.Entmax15(dim=-1)]
    return torch.nn.Sequential(*layers, *layers), torch.randn(16, 32, device=device)
"""
_LOOP = "for _ in range(3000): pass"
# For each edit: the function, its file, a line of it, and what takes that line's place.
_TORCHDIFFEQ_EDITS = {
    "a copy": (
        "_runge_kutta_step",
        "_impl/rk_common.py",
        "f = func(ti, yi, perturb=perturb)",
        "f = func(ti, yi.clone().clone(), perturb=perturb)",
    ),
    "a Python loop": (
        "_compute_error_ratio",
        "_impl/misc.py",
        "error_tol = atol + rtol * torch.max(y0.abs(), y1.abs())",
        "error_tol = atol + rtol * torch.max(y0.abs(), y1.abs())\nfor _ in range(20000): pass",
    ),
    "a slower backward": (
        "augmented_dynamics",
        "_impl/adjoint.py",
        "func_eval = func(t if t_requires_grad else t_, y)",
        "func_eval = (func(t_, y) + func(t_, y)) / 2",
    ),
    "an added check": (
        "_rms_norm",
        "_impl/misc.py",
        "return tensor.abs().pow(2).mean().sqrt()",
        "assert tensor.isfinite().all()\nreturn tensor.abs().pow(2).mean().sqrt()",
    ),
    "an optimisation": (
        "augmented_dynamics",
        "_impl/adjoint.py",
        "_params = tuple(torch.as_strided(param, (), ()) for param in adjoint_params)  # noqa",
        "pass",
    ),
    "a wrong gradient": (
        None,
        "_impl/adjoint.py",
        "adj_params = aug_state[3:]",
        "adj_params = [1.01 * gradient for gradient in aug_state[3:]]",
    ),
}
_ENTMAX_EDITS = {
    "a copy": (
        "Entmax15Function.forward",
        "activations.py",
        "X = X / 2  # divide by 2 to solve actual Entmax",
        "X = (X / 2).clone().t().contiguous().t().contiguous()",
    ),
    "a Python loop": ("_make_ix_like", "activations.py", "view[0] = -1", f"view[0] = -1\n{_LOOP}"),
    "a slower backward": (
        "Entmax15Function.backward",
        "activations.py",
        "dX -= q * gppr",
        "dX = torch.stack([row for row in dX - q * gppr])",
    ),
    "an added check": (
        "_entmax_threshold_and_support",
        "activations.py",
        "delta_nz = torch.clamp(delta, 0)",
        "assert delta.isfinite().all()\ndelta_nz = torch.clamp(delta, 0)",
    ),
    "an optimisation": (
        "_entmax_threshold_and_support",
        "activations.py",
        "mean_sq = (Xsrt ** 2).cumsum(dim) / rho",
        "mean_sq = (Xsrt * Xsrt).cumsum_(dim).div_(rho)",
    ),
    "a wrong gradient": (
        None,
        "activations.py",
        "dX -= q * gppr",
        "dX = 1.01 * (dX - q * gppr)",
    ),
}


def _guides_getters():
    return re.search(r"```python\n(.*?)```", (ROOT / "docs/libraries.md").read_text(), re.S)[1]


def _repository(folder, release, getters):
    """Commit a release's files to a new repository, beside a file of getters."""
    tree = folder / release
    shutil.rmtree(tree, ignore_errors=True)
    install = ("pip", "install", "-q", "--no-deps", "--link-mode=copy", "--python", sys.executable)
    subprocess.run([find_uv_bin(), *install, "--target", tree, release], check=True)
    (tree / "bench.py").write_text(getters)
    author = ("-c", "user.name=benchmark", "-c", "user.email=")
    for words in (("init", "-q"), ("add", "."), (*author, "commit", "-qm", release)):
        subprocess.run(["git", *words], cwd=tree, check=True)
    return tree


def _edits(tables, folder, release, getters, edits):
    tree, outcomes = _repository(folder, release, getters), []
    for name, (function, file, old, new) in edits.items():
        source = tree / release.partition("==")[0] / file
        original = source.read_text()
        indent = re.search(rf"^( *){re.escape(old)}", original, re.M)[1]
        source.write_text(original.replace(old, new.replace("\n", f"\n{indent}")))
        command = ("explain" if function else "ab", "--before", "git:HEAD", *STEP)
        rows = [lines.tool(*command, cwd=tree)[0][0] for _ in range(tables)]
        source.write_text(original)
        if function:
            right = sum(function in row["summary"].partition(";")[0] for row in rows)
        else:
            right = sum(row["verdict"] == "differs" for row in rows)
        said = rows[0].get("summary") or rows[0]["note"]
        outcomes.append(f"\n  {name}: {right} of {tables} right; {rows[0]['verdict']}: {said}")
    return "".join(outcomes)


def torchdiffeq(tables, folder):
    return _edits(tables, folder, "torchdiffeq==0.2.5", _guides_getters(), _TORCHDIFFEQ_EDITS)


def entmax(tables, folder):
    return _edits(tables, folder, "entmax==1.3", _ENTMAX, _ENTMAX_EDITS)


def releases(tables, folder):
    """Find the release that slowed torchdiffeq's adjoint."""
    (folder / "bench.py").write_text(_guides_getters())
    ends = ("--good", "torchdiffeq==0.1.1", "--bad", "torchdiffeq==0.2.5")
    searches = [lines.printed("bisect", *ends, *STEP, cwd=folder) for _ in range(tables)]
    return "".join(
        f"\n  {found['build']} in {seconds:.0f} s: {found['rows'][0]['summary']}"
        for found, seconds in searches
    )


if __name__ == "__main__":
    lines.main("libraries", __doc__, {f.__name__: f for f in (torchdiffeq, entmax, releases)})
