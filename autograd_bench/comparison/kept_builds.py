"""The two builds behind two saved runs, ready to be timed in turns."""

from __future__ import annotations

import sysconfig
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from autograd_bench.builds import cache, keeping, kept, restoring, store
from autograd_bench.builds.kept import KeptRun
from autograd_bench.builds.restoring import NotRestorable
from autograd_bench.digests import short_hash
from autograd_bench.engine import repeating
from autograd_bench.engine.launch import Interpreter
from autograd_bench.engine.matches import Match
from autograd_bench.engine.pool import Lane, Pool
from autograd_bench.engine.setup import Setup
from autograd_bench.machine import host
from autograd_bench.plan.case import Case
from autograd_bench.plan.selection import Job
from autograd_bench.privacy import scrub
from autograd_bench.results.records import Side

_MAKE_THEM_HERE = "make both runs on this machine with --output, or use autograd-bench ab"


@dataclass(frozen=True)
class KeptBuilds:
    names: Sequence[str]
    records: Sequence[KeptRun]
    interpreters: Sequence[Interpreter]
    setup: Setup

    def jobs(self, cases: Iterable[Case]) -> list[Job]:
        return self.records[1].jobs_for(cases)

    def digest_beside_torch(self, side: int) -> str:
        """Return a digest of all that the side used besides torch, wherever its own files lay."""
        record = self.records[side]
        keys = [record.outside_listing, *sorted(record.own_files.values())]
        return short_hash(keys)

    def proof(self, pool: Pool, cases: Collection[Case]) -> Callable[[Lane, Sequence[Match]], None]:
        """Return a probe that refuses a build which no longer does just what its run did."""
        known = [{*store.read_listing(r.outside_listing)} for r in self.records]
        pythons, ours = (
            sysconfig.get_path("stdlib"),
            (str(cache.kept_folder().resolve()), str(pool.scratch)),
        )

        def prove(lane: Lane, matches: Sequence[Match]) -> None:
            matches = [match for match in matches if match.results[0].case in cases]
            if changed := matches and repeating.first_change(lane, matches):
                contestant, change = changed
                name = self.names[self.interpreters.index(contestant.interpreter)]
                raise NotRestorable(
                    f"on the kept build of {name}, {contestant.result.case.row} {change}, so "
                    "something outside that build has changed; make that run again"
                )
            for side, interpreter in enumerate(self.interpreters):
                with pool.lock:
                    used = pool.used_files[interpreter]
                    newly_used = replace(
                        used, others=[f for f in used.others if f not in known[side]]
                    )
                    files = keeping.outside_files(newly_used, self.records[side].own_files)
                    known[side].update(newly_used.others)
                for file in files:
                    is_pythons = file.startswith(pythons) and "-packages" not in file
                    if not (is_pythons or file.startswith(ours)):
                        raise NotRestorable(
                            f"the kept build of {self.names[side]} now uses {scrub(file)}, which "
                            "its run did not; make that run again"
                        )

        return prove


def find(runs: Sequence[Side], names: Sequence[str]) -> list[KeptRun]:
    """Return the cache's records of both runs, if their builds can take turns."""
    records = list(map(kept.find, runs))
    if missing := [name for name, record in zip(names, records, strict=True) if not record]:
        whose = f"the builds of {' and '.join(missing)} are" if missing[1:] else ""
        subject = whose or f"the build of {missing[0]} is"
        raise NotRestorable(f"{subject} not in this user's cache; {_MAKE_THEM_HERE}")
    if records[0] == records[1]:
        raise NotRestorable("both files hold the same run; make the second one after the change")
    before, after = (run.settings for run in runs)
    # A side's own allocator variables make its policy the system's, and are themselves put back.
    has_own_allocator = before.allocator_variables or after.allocator_variables
    for flag, differs in {
        "--seed": before.seed != after.seed,
        "--cpus": before.cpus != after.cpus,
        "--gpu": runs[0].device.name != runs[1].device.name,
        "--allocator": before.allocator != after.allocator and not has_own_allocator,
    }.items():
        if differs:
            raise NotRestorable(f"the runs differ in {flag}; give both the same")
    return list(filter(None, records))


def restore(runs: Sequence[Side], names: Sequence[str], records: Sequence[KeptRun]) -> KeptBuilds:
    """Make both runs' builds ready to start, or raise NotRestorable."""
    before, after = (run.settings for run in runs)
    if any(record.models_digest != keeping.models_digest() for record in records):
        raise NotRestorable("the built-in models have changed since; make both runs again")
    interpreters = []
    for run, name, record in zip(runs, names, records, strict=True):
        interpreter = restoring.restore(record, name)
        threads = {"OMP_NUM_THREADS": str(run.settings.threads)}
        interpreters.append(
            replace(
                interpreter,
                settings=threads if before.threads != after.threads else {},
                model_files={name: str(job.file) for name, job in record.jobs.items()},
            )
        )
    if after.cpus:
        host.pin_to(after.cpus)
    allocator = after.allocator if before.allocator == after.allocator else "system"
    setup = records[1].setup(replace(after, allocator=allocator))
    return KeptBuilds(names, records, restoring.with_their_differences(interpreters), setup)
