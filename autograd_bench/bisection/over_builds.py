"""A search through an ordered list of builds, which installs only those that it times."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from autograd_bench.bisection.measure import BisectRequest, Judge
from autograd_bench.bisection.outcome import Outcome
from autograd_bench.bisection.search import Searcher, folder_name
from autograd_bench.bisection.state import Candidate, Mark
from autograd_bench.builds import cache, finding, releases
from autograd_bench.builds.installing import RELEASE, Installer
from autograd_bench.builds.revisions import REVISION, Repository
from autograd_bench.builds.uv import Unavailable
from autograd_bench.engine.launch import Interpreter
from autograd_bench.engine.scratch import temporary_folder
from autograd_bench.engine.setup import claim_machine
from autograd_bench.errors import InputError
from autograd_bench.output import console
from autograd_bench.privacy import scrub
from autograd_bench.units import counted


def suspects(builds: list[Candidate], mark_of: Callable[[Candidate, int], Mark]) -> list[Candidate]:
    """Return the first bad build of a list, then any skipped builds just before it.

    `mark_of` gets a build, and how many are still in question.
    """
    good, bad, skipped = 0, len(builds) - 1, set()
    while untried := [position for position in range(good + 1, bad) if position not in skipped]:
        position = untried[len(untried) // 2]
        mark = mark_of(builds[position], bad - good)
        if mark == "skip":
            skipped.add(position)
        else:
            good, bad = (position, bad) if mark == "good" else (good, position)
    return builds[bad:good:-1]


class _OverBuilds(Searcher):
    marks_by_count = True  # a build is quickly made again

    def __init__(self, texts: list[str], installer: Installer, judge: Judge, folder: Path) -> None:
        self._texts = {_as_candidate(text): text for text in texts}
        if len(self._texts) < len(texts):
            raise InputError("--builds names one build twice")
        self.builds, self._installer = list(self._texts), installer
        super().__init__(self.builds[0], judge, folder)

    def _bisect(self, bad: Candidate) -> Sequence[Candidate]:
        found = suspects(self.builds, self._mark_of)
        return self._bisect(bad) if self._drop_unconfirmed_marks(found[0]) else found

    def _drop_unconfirmed_marks(self, culprit: Candidate) -> bool:
        """Drop the marks by count beside the culprit, and tell whether there were any.

        A count may have changed at another commit than the time, so now time gives the marks.
        """
        judgements, self.marks_by_count = self.search.judgements, False
        judged = [build.key for build in self.builds if build.key in judgements]
        goods = [key for key in judged if judgements[key].mark == "good"]
        unconfirmed = [key for key in (culprit.key, *goods[-1:]) if judgements[key].is_provisional]
        for key in unconfirmed:
            del judgements[key]
        return bool(unconfirmed)

    def _before_a_step(self) -> None:
        if finding.is_installed_by_us(text := self._texts[self.good]) or releases.name_in(text):
            finding.find_builds([(text, {})], self._installer)

    def _make_builds(self, candidate: Candidate, role: str) -> Sequence[Interpreter] | str:
        """Return the good build and the candidate, or why one cannot be installed."""
        console.note(f"trying {candidate} ({role})")
        sides = [(self._texts[each], dict[str, str]()) for each in (self.good, candidate)]
        try:
            return finding.find_builds(sides, self._installer, self.judge.request.benchmarks)
        except Unavailable as error:
            return str(error)


def _as_candidate(text: str) -> Candidate:
    label, name = finding.label_and_name(text)
    subject = Repository(name).subject(name) if name.startswith(REVISION) else ""
    return Candidate(scrub(label), subject, "build")


def search(request: BisectRequest) -> Outcome:
    """Find the first bad build among releases, revisions of a project, or a given list."""
    installer = request.installer(request.builds or [request.good, request.bad])
    judge = Judge(request, console.chosen_workloads(request), claim_machine(request))
    texts = request.builds or _builds_from(request.good, request.bad, installer)
    for text in texts:  # a misspelt one is refused now, and not after some steps
        if not (finding.is_installed_by_us(text) or releases.name_in(text)) and request.builds:
            finding.find_builds([(text, {})], installer)
    console.note(f"searching {counted(len(texts), 'build')}, from {texts[0]} to {texts[-1]}")
    with contextlib.ExitStack() as stack:
        # Any other build can change, and then what was found about it would be wrong.
        if all(text.startswith((RELEASE, REVISION)) or releases.name_in(text) for text in texts):
            question = [texts, request.packages, sys.version]
            if revisions := [text for text in texts if text.startswith(REVISION)]:
                commits = list(map(Repository(revisions[0]).commit, revisions))
                question += [commits, os.getcwd(), sys.executable]
            if any(map(releases.name_in, texts)):
                question += [sys.executable]
            cache.scratch()  # so that nobody clears the cache meanwhile
            folder = cache.folder() / "searches" / folder_name([*question], judge)
        else:
            folder = Path(stack.enter_context(temporary_folder()))
        searcher = _OverBuilds(texts, installer, judge, folder)
        return searcher.outcome(searcher.builds[-1])


def _builds_from(good: str, bad: str, installer: Installer) -> list[str]:
    """List the releases or revisions from end to end, and refuse ends of any other kind."""
    if "==" in good and good.partition("==")[0] == bad.partition("==")[0]:
        return [good, *installer.between(good, bad), bad]
    if good.startswith(REVISION) and bad.startswith(REVISION):
        return [good, *Repository(good).between(good, bad), bad]
    raise InputError(
        f"commits of torch need --repo and --build-command; without those, --good and --bad are "
        f"both {RELEASE}VERSION, both NAME==VERSION or both {REVISION}REV"
    )
