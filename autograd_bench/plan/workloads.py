"""The models, built-in or the user's, as far as they can be known without importing them."""

from __future__ import annotations

import ast
import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from autograd_bench.errors import InputError
from autograd_bench.plan import overhead, statements
from autograd_bench.plan.filters import select
from autograd_bench.plan.statements import Statement
from autograd_bench.plan.tasks import APIS, GENERAL_TASKS, STATEMENT, TASKS, Api, Wrt
from autograd_bench.privacy import scrub

SIZES = {
    "tiny": "narrow and shallow, for a quick look",
    "small": "the default: the full architectures, with small batches and inputs",
    "classic": "the classic tool's inputs; some models need many gigabytes",
}
SUITES = ("classic", "modern", "overhead")
TORCHVISION = "torchvision:"
_USER_TASKS = ("vjp", "vhp", "jvp")


@dataclass(frozen=True)
class Workload:
    name: str
    """Of its rows."""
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
    """Stands in for the version that a user's file lacks."""
    suite: str | None = None
    wrt: Wrt = field(default=None, hash=False)
    fixed_arguments: dict[str, object] = field(default_factory=dict, hash=False)
    """For the getter, at any size."""
    domain: str | None = None
    seconds: dict[str, float] = field(default_factory=dict, hash=False)
    """By size, a rough guess at a vjp's time on two cores. It only balances the shards."""
    statement: Statement | None = None
    """What is timed, where there is no getter."""
    packages: tuple[str, ...] = ()
    """What a built-in model imports besides torch."""

    @property
    def is_built_in(self) -> bool:
        return self.version is not None

    def apis_of(self, task: str) -> list[Api]:
        return [self.statement.api] if self.statement else list(filter(TASKS[task].has, APIS))

    def has_changed(self) -> bool:
        """Each fresh worker reads a user's file again, so an edit would mix two workloads."""
        try:
            return bool(self.source_digest) and _digest(self.path) != self.source_digest
        except OSError:
            return True


def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()[:12]


def models_folder() -> Path:
    package = Path(__file__).resolve().parent.parent
    installed = package / "models"
    return installed if installed.is_dir() else package.parent / "models"


def built_in_workloads(suite: str | None = "classic") -> list[Workload]:
    """Of one suite, or with None of all."""
    found = [_read_built_in(path) for path in models_folder().glob("[a-z]*.py")]
    found.sort(key=lambda entry: entry[0])
    workloads = [*(workload for _, workload in found), *_overhead_workloads()]
    return [workload for workload in workloads if suite in (None, workload.suite)]


def _overhead_workloads() -> list[Workload]:
    return [
        replace(
            _of_statement(name, statement),
            parameters=("n",),
            fixed_arguments={"n": overhead.ELEMENTS},
            summary=summary,
            version=overhead.VERSION,
            suite="overhead",
            domain="overhead",
        )
        for name, (summary, statement) in overhead.CASES.items()
    ]


def _of_statement(name: str, statement: Statement) -> Workload:
    return Workload(name, models_folder(), "", (STATEMENT,), statement=statement)


def statement_workloads(
    codes: Sequence[str], setup: str, against_the_first: bool
) -> list[Workload]:
    """A row is named by its statement."""
    statements.require_valid(setup, "--setup")
    for code in codes:
        statements.require_valid(code, "--stmt")
        if not code.strip():
            raise InputError("--stmt is empty")
    baseline, codes = (codes[0], codes[1:]) if against_the_first else (None, codes)
    return [
        _of_statement(
            scrub(statements.on_one_line(code)), Statement(code, setup, baseline=baseline)
        )
        for code in codes
    ]


def _read_built_in(path: Path) -> tuple[int, Workload]:
    module = ast.parse(path.read_bytes())
    facts = next(
        ast.literal_eval(node.value)
        for node in module.body
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "WORKLOAD"
    )
    getter = next(
        node for node in module.body if isinstance(node, ast.FunctionDef) and node.name == path.stem
    )
    return facts["position"], Workload(
        name=path.stem,
        path=path,
        getter=path.stem,
        tasks=tuple(select(facts["tasks"], GENERAL_TASKS, "task", list(TASKS))),
        parameters=tuple(argument.arg for argument in getter.args.args[1:]),
        packages=tuple(facts.get("packages", ())),
        summary=ast.get_docstring(module) or "",
        version=facts["version"],
        sizes=facts["sizes"],
        suite=facts.get("suite", "classic"),
        wrt=facts.get("wrt"),
        domain=facts["domain"],
        seconds=facts["seconds"],
    )


def user_workload(reference: str) -> Workload:
    """The workload that `--model path/to/file.py:getter`, or `--model torchvision:NAME`, names."""
    file_name, _, getter = reference.rpartition(":")
    if not file_name or not getter.isidentifier():
        raise InputError(f"--model takes FILE.py:GETTER, not {reference!r}")
    if reference.startswith(TORCHVISION):
        found = _through("torchvision_classifier", f"torchvision_{getter}", name=getter)
        return replace(found, parameters=("batch", "side"), wrt="parameters")
    path = Path(os.path.expanduser(file_name))
    try:
        digest = _digest(path)
    except OSError as error:
        raise InputError(f"cannot read the model file {file_name}: {error.strerror}") from error
    return Workload(getter, path.absolute(), getter, _USER_TASKS, source_digest=digest)


def pickled_workload(name: str, file: Path) -> Workload:
    """A function that was defined on the spot; see `models/_outside.py` for the file."""
    return _through("pickled", name, file=str(file))


def _through(getter: str, row_name: str, **arguments: object) -> Workload:
    path = models_folder() / "_outside.py"
    return Workload(
        row_name,
        path,
        getter,
        _USER_TASKS,
        (),
        source_digest=_digest(path),
        fixed_arguments=arguments,
    )
