"""Which operators a filter picks."""

import pytest

from autograd_bench.errors import InputError
from autograd_bench.plan import filters, operators

NAMES = [
    *("add", "cumprod", "linalg.eig", "linalg.eigh", "max.binary", "max.reduction_with_dim"),
    *("nn.functional.conv2d", "nn.functional.gelu", "nn.functional.layer_norm"),
]


def select(text, names):
    return filters.select_among_long_names(text, names, "operator", operators.matching)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("linalg.*", ["linalg.eig", "linalg.eigh"]),
        ("linalg.eig, add", ["add", "linalg.eig"]),
        ("max !*binary", ["max.reduction_with_dim"]),
        ("conv2d", ["nn.functional.conv2d"]),
        ("_linalg_eigh aten::gelu_backward", ["linalg.eigh", "nn.functional.gelu"]),
        ("native_layer_norm", ["nn.functional.layer_norm"]),
    ],
)
def test_a_filter_takes_globs_short_names_and_those_of_aten(text, expected):
    assert select(text, NAMES) == expected


@pytest.mark.parametrize(
    ("text", "cause"), [("cumprd", "did you mean cumprod"), ("!*", "leaves no")]
)
def test_a_filter_that_picks_nothing_is_refused(text, cause):
    with pytest.raises(InputError, match=cause):
        select(text, NAMES)
