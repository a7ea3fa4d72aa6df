"""`--suite operators`, on PyTorch's real list."""

import json
import math
import os
import re

import pytest
from commands import refusal, tool

from autograd_bench.results.reading import read

SUITE = ("--suite", "operators", "--gpu", -1)
FAMILIES = {
    "elementwise": "sin,add,special.ndtri",
    "reduction and scan": "sum,logsumexp,cumprod",
    "matrix": "matmul,linalg.eigh,linalg.solve",
    "indexing": "gather,index_select,embedding",
    "convolution and pooling": "conv2d,conv_transpose1d,avg_pool2d",
    "normalization and loss": "nn.functional.layer_norm,nn.functional.batch_norm,cross_entropy",
}
# It edits torch as each worker imports PyTorch's list, as a rebuild would.
REBUILT = """
import ctypes, sys, torch

def edited(name, backward=lambda gradient: gradient, saves=False):
    right = getattr(torch, name)
    def function(x, *args, **kwargs):
        y = right(x, *args, **kwargs)
        if y.requires_grad:
            y.register_hook(backward)
        return y * torch.ones_like(y) if saves else y
    setattr(torch, name, function)

edited("cos", lambda gradient: 1.01 * gradient)
edited("tan", lambda gradient: ctypes.string_at(0))
edited("neg", saves=True)

from torch.testing._internal.common_methods_invocations import op_db
ops = {op.name: op for op in op_db}
ops["sin"].sample_inputs_func = lambda *_, **__: 1 / 0
ops["exp2"].name = "exp_of_two"
"""


def test_each_family_has_large_inputs_and_all_four_derivatives(tmp_path):
    names, output = ",".join(FAMILIES.values()), tmp_path / "run.json"
    flags = ("--model-filter", f"{names},dropout", "--num-iters", 0, "--output", output)
    done = tool("run", *SUITE, *flags)
    results = read(output).before.results
    assert done.returncode == 0 and len(results) == 4 * (names.count(",") + 2)
    for result in results:
        shapes = re.findall(r"\[([\d, ]+)\]", result.inputs)
        assert max(math.prod(json.loads(f"[{shape}]")) for shape in shapes) > 500, result.case
        assert (
            not result.has_only_a_tiny_sample and result.saved_bytes is not None
        ) or result.status != "ok"
    refused = {str(result.case.row) for result in results if result.status != "ok"}
    assert refused == {
        f"nn.functional.{name} vmap_grad (func)" for name in ("batch_norm", "dropout")
    }
    assert all(result.repeats for result in results if result.status == "ok")


def test_changed_operators_are_named_and_both_sides_get_one_sample(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(REBUILT)
    cases = ("--model-filter", "sin,cos,tan,neg,exp2,exp_of_two", "--task-filter", "vjp")
    flags = ("--after-env", f"PYTHONPATH={tmp_path}", "--num-iters", 1, "--format", "json")
    rows = {
        row["model"]: row for row in json.loads(tool("ab", *SUITE, *cases, *flags).stdout)["rows"]
    }
    assert {name: row["verdict"] for name, row in rows.items()} == {
        "cos": "differs",
        "tan": "broken",
        "sin": "unsure",
        "neg": "unsure",
        "exp2": "unpaired",
        "exp_of_two": "unpaired",
    }
    assert rows["exp_of_two"]["note"] == "only after"
    assert rows["neg"]["after_saved_bytes"] > rows["neg"]["before_saved_bytes"] == 0


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("raise ModuleNotFoundError(name='expecttest')", "pip install numpy expecttest setuptools"),
        ("raise AttributeError('moved')", "this torch has no list of operators"),
    ],
)
def test_a_build_that_cannot_list_its_operators_gets_one_line(tmp_path, source, cause):
    (tmp_path / "expecttest.py").write_text(source)
    done = tool("list", "--suite", "operators", env=os.environ | {"PYTHONPATH": str(tmp_path)})
    assert cause in refusal(done)
