"""What a case on a real library consists of."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Case:
    """One benchmark of a library: a statement, a getter for the task `step`, or pytest's."""

    requirement: str
    """The release on PyPI, as in "einops==0.8.1"."""
    package: str
    """The folder that it installs, which is copied into a git repository."""
    file: str
    """The file of that folder to which the two edits are appended."""
    slower: str
    """Code that makes the call about 30% slower. `_slowed(function, share)` is defined for it."""
    wrong: str
    """Code that gives the call another result."""
    setup: str = ""
    """With a statement, its setup. Without one, a file that defines the getter `model`."""
    statement: str = ""
    suite: tuple[str, str] | None = None
    """An outside suite's folder, and the path in it to give to pytest."""
    edited_tests: str = ""
    """What `-k` selects of a suite when an edit is planted."""
