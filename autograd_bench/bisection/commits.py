"""Lets `git bisect` choose the commits. Given the same marks it chooses the same ones again."""

from __future__ import annotations

from collections.abc import Callable

from autograd_bench.bisection.checkout import Checkout, Commit
from autograd_bench.bisection.state import Mark
from autograd_bench.errors import InputError


def require_order(checkout: Checkout, good: Commit, bad: Commit) -> None:
    if good == bad:
        raise InputError("--good and --bad are the same commit")
    if checkout.git.attempt("merge-base", "--is-ancestor", bad.hash, good.hash) is not None:
        raise InputError("--bad is older than --good; swap them")


def suspects(
    checkout: Checkout, good: Commit, bad: Commit, mark_of: Callable[[Commit, int], Mark]
) -> list[Commit]:
    """The first bad commit; or, newest first, a bad one and the skipped ones that may come first.

    `mark_of` gets a commit, and the number of those that are still in question.
    """
    git, cleared, skipped = checkout.git, [good.hash], list[str]()
    forks = set((git.attempt("merge-base", "--all", good.hash, bad.hash) or "").split())
    git("bisect", "start", "--no-checkout", bad.hash, good.hash, "--")
    while True:
        left = git("rev-list", "--topo-order", bad.hash, "--not", *cleared).split()
        untried = {*left, *forks} - {bad.hash, *cleared, *skipped}
        if not untried:
            return [checkout.commit(suspect) for suspect in left]
        commit = checkout.commit("BISECT_HEAD")
        if commit.hash not in untried:
            raise InputError("git bisect has lost its place; was it used during the search?")
        mark = mark_of(commit, len(left))
        if commit.hash in forks and mark != "good":
            raise InputError(
                f"the ends' common ancestor {commit.hash[:12]} is not known to be good; "
                "give a --good from which --bad descends"
            )
        # It fails, having done its work, when only skipped commits are left.
        git.attempt("bisect", mark, commit.hash)
        if mark == "bad":
            bad = commit
        else:
            (cleared if mark == "good" else skipped).append(commit.hash)
