"""From a diff of PyTorch's C++ to the functions that were edited, and to their operators."""

import pytest

from autograd_bench.builds import compiled_edits
from autograd_bench.builds.differences import edits

SOURCE = """#include <ATen/ATen.h>

namespace at::native {

constexpr int kUnroll = 4;

template <typename T = float>
static T helper(T x) {
  return x * kUnroll; // unrolled
}

void log_sigmoid_backward_kernel(TensorIterator& iter) {
  helper(1);
}

auto Engine::evaluate_function(Node* fn) -> void {
  call(fn);
}

TORCH_LIBRARY_IMPL(aten, FuncTorchBatched, m) {
  VMAP_SUPPORT(log, log_batch_rule);
  VMAP_SUPPORT(cumsum, cumsum_batch_rule);
}
}
"""
OPERATORS = {"log", "log_sigmoid", "cumsum"}


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("helper(1)", "helper(2)", {"log_sigmoid_backward_kernel": {"log_sigmoid"}}),
        ("x * kUnroll", "x + kUnroll", {"helper": {"log_sigmoid"}}),
        ("= 4", "= 8", {"kUnroll": {"log_sigmoid"}}),
        ("call(fn)", "call(fn, 1)", {"Engine::evaluate_function": set()}),
        ("  VMAP_SUPPORT(cumsum, cumsum_batch_rule);\n", "", {"": {"cumsum"}}),
        ("// unrolled", "// by four", {}),
    ],
)
def test_an_edit_leads_to_its_operators(old, new, expected):
    after = SOURCE.replace(old, new)
    near = compiled_edits.definitions(after)
    found = {
        name: compiled_edits.operators_of(name, lines, near, OPERATORS)
        for name, lines in compiled_edits.edited(SOURCE, after).items()
    }
    assert found == expected


@pytest.mark.parametrize(
    ("line", "acts_at_import"),
    [
        ("import math", False),
        ("NEW = 3", False),
        ("OLD = 3", True),
        ("f()", True),
        ("x = f()", True),
    ],
)
def test_a_new_name_at_the_top_level_of_a_python_file_is_no_edit_by_itself(line, acts_at_import):
    old = "OLD = 2\ndef f():\n    return OLD\n"
    assert edits(old.encode(), f"{old}{line}\n".encode()).is_beyond_functions == acts_at_import
