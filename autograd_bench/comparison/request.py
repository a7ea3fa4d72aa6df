"""What the commands that compare builds are asked to do."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from autograd_bench.builds import finding
from autograd_bench.builds.installing import Installer
from autograd_bench.comparison.gate import Finding, Gate
from autograd_bench.engine.launch import Interpreter
from autograd_bench.errors import InputError
from autograd_bench.machine import gpu
from autograd_bench.plan import grids, validation
from autograd_bench.plan.metrics import METRICS
from autograd_bench.plan.request import JudgingRequest, checked
from autograd_bench.plan.selection import choose_workloads
from autograd_bench.plan.workloads import CHANGED

AB_BUDGET, COMPARE_BUDGET, _QUICK_BUDGET = 600, 360, 120
_ROUNDS_FOR_FIXED_CALLS = 8


@dataclass(frozen=True, kw_only=True)
class GatedRequest(JudgingRequest):
    fail_on: list[Finding] = field(default_factory=list)
    tolerance: float | None = checked(validation.percentage)

    @property
    def gate(self) -> Gate:
        return Gate.of(self.fail_on, self.tolerance, self.margin)


@dataclass(frozen=True, kw_only=True)
class InstallingRequest(JudgingRequest):
    packages: list[str] = field(default_factory=list, metadata={"flag": "--with"})

    def installer(self, builds: Iterable[str | None]) -> Installer:
        """Return an installer for this device, which adds `--with` and the models' needs."""
        if self.packages and not any(finding.is_installed_by_us(text or "") for text in builds):
            raise InputError("--with adds to a build named as torch==VERSION or a wheel; none is")
        is_for_the_cpu = not gpu.may_be_taken(self.gpu) or METRICS[self.metric].is_exact
        needed = [name for workload in choose_workloads(self) for name in workload.packages]
        packages = list(dict.fromkeys([*self.packages, *needed]))
        return Installer(is_for_the_cpu, packages)


@dataclass(frozen=True, kw_only=True)
class BuildsRequest(InstallingRequest):
    before: str | None = None
    after: list[str] = field(default_factory=list)
    before_env: list[tuple[str, str]] = field(default_factory=list)
    after_env: list[tuple[str, str]] = field(default_factory=list)

    @property
    def names_a_build(self) -> bool:
        return self.before is not None or bool(self.after or self.before_env or self.after_env)

    def interpreters(self) -> list[Interpreter]:
        """Find or install each side's build, with the baseline first."""
        later: list[str | None] = [*self.after] or [None]
        sides = [(self.before, dict(self.before_env)), *((b, dict(self.after_env)) for b in later)]
        installer = self.installer([self.before, *later])
        before, *others = finding.find_builds(sides, installer, self.benchmarks)
        return [
            replace(before, runs_the_baseline=self.compares_statements or self.compares_points),
            *others,
        ]


@dataclass(frozen=True, kw_only=True)
class AbRequest(GatedRequest, BuildsRequest):
    num_iters: int | None = checked(validation.whole_number(0))
    output: Path | None = None
    explain: bool = False

    @property
    def compares_statements(self) -> bool:
        return len(set(self.stmt)) > 1 and not self.names_a_build

    @property
    def compares_points(self) -> bool:
        has_several = len(grids.points(self.all_axes)) > 1
        return has_several and not (self.names_a_build or self.compares_statements)

    @property
    def seconds(self) -> float:
        if METRICS[self.metric].is_exact:
            return math.inf
        if self.budget or self.num_iters is not None:
            return self.budget or math.inf
        return _QUICK_BUDGET if self.quick or self.suite == CHANGED else AB_BUDGET

    @property
    def most_rounds(self) -> int:
        if self.num_iters is None:
            return self.rounds or validation.MOST_ROUNDS
        return min(self.rounds or _ROUNDS_FOR_FIXED_CALLS, self.num_iters)


@dataclass(frozen=True, kw_only=True)
class CompareRequest(GatedRequest):
    """A request of `compare`, which has the filters, the memory limit and the gate's flags."""

    budget: float | None = checked(validation.number_or_zero)
    """The seconds for the turns. With 0, the saved times alone are judged."""
