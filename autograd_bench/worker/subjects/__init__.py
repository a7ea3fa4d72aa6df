"""The kinds of thing that a worker can time. Each is a `Subject`, in a file of its own."""

from __future__ import annotations

from autograd_bench.worker.subjects.base import Subject
from autograd_bench.worker.subjects.benchmark import Benchmark
from autograd_bench.worker.subjects.model import Model
from autograd_bench.worker.subjects.operator import Operator
from autograd_bench.worker.subjects.statement import Statement

KINDS: dict[str, type[Subject]] = {
    "benchmark": Benchmark,
    "model": Model,
    "operator": Operator,
    "statement": Statement,
}
