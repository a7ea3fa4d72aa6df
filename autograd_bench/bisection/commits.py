"""Lets `git bisect` choose the commits. Given the same marks it chooses the same ones again."""

from __future__ import annotations

from collections.abc import Callable

from autograd_bench.bisection.checkout import Checkout
from autograd_bench.bisection.state import Candidate, Mark
from autograd_bench.errors import InputError


def require_order(checkout: Checkout, good: Candidate, bad: Candidate) -> None:
    """Refuse two ends that are one commit, or whose bad end is the older."""
    if good == bad:
        raise InputError("--good and --bad are the same commit")
    if checkout.git.attempt("merge-base", "--is-ancestor", bad.key, good.key) is not None:
        raise InputError("--bad is older than --good; swap them")


def suspects(
    checkout: Checkout, good: Candidate, bad: Candidate, mark_of: Callable[[Candidate, int], Mark]
) -> list[Candidate]:
    """Return the first bad commit, then any skipped commits that could be the first instead.

    `mark_of` gets a commit, and the number of those that are still in question.
    """
    git, cleared, skipped = checkout.git, [good.key], list[str]()
    forks = set((git.attempt("merge-base", "--all", good.key, bad.key) or "").split())
    git("bisect", "start", "--no-checkout", bad.key, good.key, "--")
    while True:
        left = git("rev-list", "--topo-order", bad.key, "--not", *cleared).split()
        untried = {*left, *forks} - {bad.key, *cleared, *skipped}
        if not untried:
            return [checkout.commit(suspect) for suspect in left]
        commit = checkout.commit("BISECT_HEAD")
        if commit.key not in untried:
            raise InputError("git bisect has lost its place; was it used during the search?")
        mark = mark_of(commit, len(left))
        if commit.key in forks and mark != "good":
            raise InputError(
                f"the ends' common ancestor {commit.key[:12]} is not known to be good; "
                "give a --good from which --bad descends"
            )
        # It fails, having done its work, when only skipped commits are left.
        git.attempt("bisect", mark, commit.key)
        if mark == "bad":
            bad = commit
        else:
            (cleared if mark == "good" else skipped).append(commit.key)
