"""The models, built-in or the user's, as far as they can be known without importing them."""

from __future__ import annotations

import ast
import hashlib
import os
from dataclasses import dataclass, field
from pathlib import Path

from autograd_bench.errors import InputError
from autograd_bench.plan.filters import select
from autograd_bench.plan.tasks import TASKS

SIZES = {
    "tiny": "narrow and shallow, for a quick look",
    "small": "the default: the full architectures, with small batches and inputs",
    "classic": "the classic tool's inputs; some models need many gigabytes",
}
_USER_TASKS = ("vjp", "vhp", "jvp")


@dataclass(frozen=True)
class Workload:
    name: str
    """The name of the getter, and of its rows."""
    path: Path
    tasks: tuple[str, ...]
    """The recommended tasks."""
    parameters: tuple[str, ...] | None = None
    """What `--set` can set; None when it may be anything."""
    summary: str = ""
    version: int | None = None
    sizes: dict[str, dict[str, object]] = field(default_factory=dict, hash=False)
    source_digest: str | None = None
    """Stands in for the version that a user's file lacks."""

    @property
    def is_built_in(self) -> bool:
        return self.version is not None

    def has_changed(self) -> bool:
        """Each fresh worker reads a user's file again, so an edit would mix two workloads."""
        try:
            return not self.is_built_in and _digest(self.path) != self.source_digest
        except OSError:
            return True


def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()[:12]


def models_folder() -> Path:
    package = Path(__file__).resolve().parent.parent
    installed = package / "models"
    return installed if installed.is_dir() else package.parent / "models"


def built_in_workloads() -> list[Workload]:
    found = [_read_built_in(path) for path in models_folder().glob("[a-z]*.py")]
    return [workload for _, workload in sorted(found, key=lambda entry: entry[0])]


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
        tasks=tuple(select(facts["tasks"], list(TASKS), "task")),
        parameters=tuple(argument.arg for argument in getter.args.args[1:]),
        summary=ast.get_docstring(module) or "",
        version=facts["version"],
        sizes=facts["sizes"],
    )


def user_workload(reference: str) -> Workload:
    """The workload that `--model path/to/file.py:getter` names."""
    file_name, _, getter = reference.rpartition(":")
    if not file_name or not getter.isidentifier():
        raise InputError(f"--model takes FILE.py:GETTER, not {reference!r}")
    path = Path(os.path.expanduser(file_name))
    try:
        digest = _digest(path)
    except OSError as error:
        raise InputError(f"cannot read the model file {file_name}: {error.strerror}") from error
    return Workload(getter, path.absolute(), _USER_TASKS, source_digest=digest)
