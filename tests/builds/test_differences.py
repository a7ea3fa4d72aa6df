import pytest

from autograd_bench.builds.differences import edits

OLD = """import os

class Shape:
    @property
    def area(self):
        return 1

    def name(self):
        return lambda: "a"
"""


@pytest.mark.parametrize(
    ("old", "new", "names", "spans"),
    [
        ("return 1", "return  1  # the same", [], ([], [])),
        ("return 1", "x = 2\n        return x", ["Shape.area"], ([[4, 6]], [[4, 7]])),
        ('"a"', '"b"', ["Shape.name"], ([[8, 9]], [[8, 9]])),
        ("def name", "def label", ["Shape.label", "Shape.name"], ([[8, 9]], [[8, 9]])),
    ],
)
def test_the_changed_functions_are_named_with_their_lines(old, new, names, spans):
    assert edits(OLD.encode(), OLD.replace(old, new).encode()) == (names, spans, False)


def test_a_change_outside_functions_may_concern_any_of_the_file():
    limited = f"{OLD}LIMIT = 2\n".encode()
    assert edits(limited, limited.replace(b"LIMIT = 2", b"LIMIT = 3")) == (
        [],
        ([[1, 11]], [[1, 11]]),
        True,
    )
    assert edits(OLD.encode(), limited) == ([], ([], []), False)  # nothing reads a new name
