"""The models, built-in or the user's, as far as they can be known without importing them."""

from __future__ import annotations

import ast
import json
import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from autograd_bench.digests import short_hash
from autograd_bench.errors import InputError, trying_to
from autograd_bench.plan import operators, overhead, statements
from autograd_bench.plan.benchmarks import Benchmarks
from autograd_bench.plan.case import Source
from autograd_bench.plan.filters import select
from autograd_bench.plan.statements import Statement
from autograd_bench.plan.tasks import APIS, BENCHMARK, GENERAL_TASKS, STATEMENT, TASKS, Api, Wrt
from autograd_bench.privacy import HIDDEN, scrub

SIZES = {
    "tiny": "narrow and shallow, for a quick look",
    "small": "the default: the full architectures, with small batches and inputs",
    "classic": "the classic tool's inputs; some models need many gigabytes",
}
SUITES = ("classic", "modern", "overhead", operators.SUITE)
CHANGED = "changed"
"""The suite of those cases of all others that run what differs between two builds."""
TORCHVISION = "torchvision:"
_USER_TASKS = ("vjp", "vhp", "jvp")


@dataclass(frozen=True)
class Workload:
    name: str
    """The model name that the workload's rows show."""
    path: Path
    getter: str
    tasks: tuple[str, ...]
    """The recommended tasks."""
    parameters: tuple[str, ...] | None = None
    """What `--set` can set; None when it may be anything."""
    summary: str = ""
    version: int | None = None
    sizes: dict[str, dict[str, object]] = field(default_factory=dict, hash=False)
    source_digest: str | None = None
    """A hash of a user's file, which stands in for the version that it lacks."""
    suite: str | None = None
    wrt: Wrt = field(default=None, hash=False)
    fixed_arguments: dict[str, object] = field(default_factory=dict, hash=False)
    """The arguments that the getter gets at every size."""
    domain: str | None = None
    seconds: dict[str, float] = field(default_factory=dict, hash=False)
    """A rough guess at a vjp's time on two cores, for each size. It only balances the shards."""
    statement: Statement | None = None
    """What is timed, where there is no getter."""
    packages: tuple[str, ...] = ()
    """What a built-in model imports besides torch."""
    kind: str = "model"
    """The name of the worker's `Subject` that sets it up."""
    benchmarks: Benchmarks | None = field(default=None, hash=False)
    """The pytest benchmarks of which its getter names one."""
    is_new: bool = False
    """Whether the baseline's own benchmarks were collected, and this is not among them."""
    committed_files: dict[str, str] = field(default_factory=dict, hash=False)
    """A copy of the baseline's version of each edited file of the benchmarks, by its path."""
    runs_as_committed: bool = False

    @property
    def is_built_in(self) -> bool:
        return self.version is not None

    @property
    def is_known_to_repeat(self) -> bool:
        """Whether its values are the same in every process, without that being checked."""
        return self.is_built_in and self.kind != "operator"

    @property
    def is_an_operator(self) -> bool:
        return self.kind == "operator"

    @property
    def is_listed_by_each_build(self) -> bool:
        """Whether the builds may have different subjects for its glob, and there are very many."""
        return self.kind in ("operator", "benchmark")

    @property
    def shares_fixtures(self) -> bool:
        """Whether it costs less straight after its neighbour, with which it shares a setup."""
        return self.kind == "benchmark"

    @property
    def takes_any_task(self) -> bool:
        return self.kind == "model"

    @property
    def listing(self) -> str:
        """What listing its subjects is called, in a message that says that this failed."""
        listings = {"operator": "list torch's operators", "benchmark": "collect the benchmarks"}
        return listings.get(self.kind, f"import {self.path.name}")

    @property
    def has_to_be_listed(self) -> bool:
        """Whether only a worker can tell its names, or which parameters it takes."""
        return self.stands_for_several or (self.parameters is None and self.kind == "model")

    @property
    def stands_for_several(self) -> bool:
        """Whether its getter is a glob, which only a worker can turn into names."""
        is_a_glob = any(mark in self.getter for mark in "*?[")
        return self.getter == "*" if self.benchmarks else is_a_glob

    def named(self, name: str, parameters: Sequence[str] | None) -> Workload:
        """Return the workload of one of the subjects that a worker has listed for this one."""
        own = None if parameters is None else tuple(parameters)
        named = replace(self, name=name, getter=name, parameters=own)
        return with_source_digest(replace(named, name=scrub(name))) if self.benchmarks else named

    def source(self, runs_the_baseline: bool = False) -> Source:
        """Say what a worker has to load, apart from the arguments and the run's settings."""
        source = Source(self.kind, str(self.path), self.getter, self.name, is_ours=self.is_built_in)
        if self.benchmarks:
            files = self.committed_files if self.runs_as_committed else {}
            texts = {"benchmarks": asdict(self.benchmarks), "committed": files}
            return replace(source, texts={key: json.dumps(text) for key, text in texts.items()})
        if not (typed := self.statement):
            return source
        code = (runs_the_baseline and typed.baseline) or typed.code
        # Statements with one setup get the same data.
        return replace(source, name="", texts={"setup": typed.setup, "code": code})

    def takes(self, parameter: str) -> bool:
        return self.parameters is None or parameter in self.parameters

    def apis_of(self, task: str) -> list[Api]:
        if self.kind == "operator":
            return [operators.TASKS[task]]
        return [self.statement.api] if self.statement else list(filter(TASKS[task].has, APIS))

    def has_changed(self) -> bool:
        """Tell whether the model's file has been edited.

        Each fresh worker reads a user's file again, so an edit would mix two workloads.
        """
        try:
            return bool(self.source_digest) and self._present_digest() != self.source_digest
        except OSError:
            return True

    def _present_digest(self) -> str:
        return self.benchmarks.digest(self.getter) if self.benchmarks else _digest(self.path)


def _digest(path: Path) -> str:
    return short_hash(path.read_bytes())


def with_source_digest(workload: Workload) -> Workload:
    """Return a user's workload with the digest of its file as that is now, if it has a file."""
    is_a_users = not workload.is_built_in and (workload.benchmarks or workload.path.is_file())
    return replace(workload, source_digest=workload._present_digest()) if is_a_users else workload


def told_apart(workloads: Sequence[Workload]) -> list[Workload]:
    """Add a hash to the names that masking has made alike, since each has to name one row."""
    names = Counter(workload.name for workload in workloads)
    return [
        replace(w, name=f"{w.name} #{short_hash([w.getter, repr(w.statement)], 6)}")
        if names[w.name] > 1 and HIDDEN in w.name
        else w
        for w in workloads
    ]


def models_folder() -> Path:
    package = Path(__file__).resolve().parent.parent
    installed = package / "models"
    return installed if installed.is_dir() else package.parent / "models"


def built_in_workloads(suite: str | None = "classic") -> list[Workload]:
    """Return the built-in workloads of one suite, or of all suites for None."""
    built_in = [_read_built_in(path) for path in models_folder().glob("[a-z]*.py")]
    built_in.sort(key=lambda entry: entry[0])
    workloads = [*(workload for _, workload in built_in), *_overhead_workloads()]
    return [workload for workload in workloads if suite in (None, workload.suite)]


def operator_workload(name: str = "*") -> Workload:
    return Workload(
        name,
        models_folder(),
        name,
        tuple(operators.TASKS),
        parameters=("elements",),
        version=operators.VERSION,
        sizes={size: {"elements": count} for size, count in operators.ELEMENTS.items()},
        suite=operators.SUITE,
        packages=operators.PACKAGES,
        kind="operator",
    )


def benchmark_workload(benchmarks: Benchmarks) -> Workload:
    """Return the workload that stands for all of a project's pytest benchmarks."""
    workload = Workload("*", benchmarks.places[0], "*", (BENCHMARK,), (), packages=("pytest",))
    return with_source_digest(replace(workload, kind="benchmark", benchmarks=benchmarks))


def _overhead_workloads() -> list[Workload]:
    return [
        replace(
            _statement_workload(name, statement),
            parameters=("n",),
            fixed_arguments={"n": overhead.ELEMENTS},
            summary=summary,
            version=overhead.VERSION,
            suite="overhead",
            domain="overhead",
        )
        for name, (summary, statement) in overhead.CASES.items()
    ]


def _statement_workload(name: str, statement: Statement) -> Workload:
    return Workload(name, models_folder(), "", (STATEMENT,), statement=statement, kind="statement")


def statement_workloads(
    codes: Sequence[str], setup: str, against_the_first: bool
) -> list[Workload]:
    """Return a workload for each statement, named after the statement."""
    statements.require_valid(setup, "--setup")
    for code in codes:
        statements.require_valid(code, "--stmt")
        if not code.strip():
            raise InputError("--stmt is empty")
    baseline, codes = (codes[0], codes[1:]) if against_the_first else (None, codes)
    return [
        _statement_workload(
            scrub(statements.on_one_line(code)), Statement(code, setup, baseline=baseline)
        )
        for code in codes
    ]


def _read_built_in(path: Path) -> tuple[int, Workload]:
    """Read a built-in model's position and facts from its source, without importing it.

    Its literal `WORKLOAD` has its `position` in tables, its `domain` in reports, and its default
    `tasks` as a filter. `sizes` has the getter's arguments for each size. Raise its `version`
    whenever the work changes, so that old runs are no longer compared with new ones. `wrt` is
    "parameters" if the getter returns a module. The other keys are fields of `Workload`.
    """
    module = ast.parse(path.read_bytes())
    facts = next(
        ast.literal_eval(node.value)
        for node in module.body
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "WORKLOAD"
    )
    getter = next(
        node for node in module.body if isinstance(node, ast.FunctionDef) and node.name == path.stem
    )
    return facts.pop("position"), Workload(
        name=path.stem,
        path=path,
        getter=path.stem,
        tasks=tuple(select(facts.pop("tasks"), GENERAL_TASKS, "task", list(TASKS))),
        parameters=tuple(argument.arg for argument in getter.args.args[1:]),
        packages=tuple(facts.pop("packages", ())),
        summary=ast.get_docstring(module) or "",
        suite=facts.pop("suite", "classic"),
        **facts,
    )


def user_workload(reference: str) -> Workload:
    """Return the workload that `--model` names: FILE.py, FILE.py:GETTER or torchvision:NAME."""
    file_name, _, getter = reference.rpartition(":")
    if reference.endswith(".py"):
        file_name, getter = reference, "*"
    if "::" in reference or os.path.isdir(reference):
        raise InputError(f"--model takes a file of getters; for tests, use --pytest {reference}")
    if not file_name or not re.fullmatch(r"[\w*?\[\]!-]+", getter):
        raise InputError(f"--model takes FILE.py or FILE.py:GETTER, not {reference!r}")
    if reference.startswith(TORCHVISION):
        workload = _outside_workload("torchvision_classifier", f"torchvision_{getter}", name=getter)
        return replace(workload, parameters=("batch", "side"), wrt="parameters")
    path = Path(os.path.expanduser(file_name))
    with trying_to(f"read the model file {file_name}"):
        return Workload(getter, path.absolute(), getter, _USER_TASKS, source_digest=_digest(path))


def pickled_workload(name: str, file: Path) -> Workload:
    """Return the workload of a pickled function, which `models/_outside.py` loads."""
    return _outside_workload("pickled", name, file=str(file))


def _outside_workload(getter: str, row_name: str, **arguments: object) -> Workload:
    """Return a workload whose model a getter in `models/_outside.py` fetches."""
    path = models_folder() / "_outside.py"
    workload = Workload(row_name, path, getter, _USER_TASKS, (), fixed_arguments=arguments)
    return with_source_digest(workload)
