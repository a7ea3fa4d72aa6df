"""The flags shared by the commands that time something."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from autograd_bench.cli.parser import Parser, flag_type
from autograd_bench.plan import validation
from autograd_bench.plan.metrics import METRICS
from autograd_bench.plan.request import ALLOCATORS, AUTOCAST_DTYPES, DTYPES
from autograd_bench.plan.tasks import APIS
from autograd_bench.plan.workloads import CHANGED, SIZES, SUITES
from autograd_bench.results.records import Result

_CLASSIC_FLAGS = (
    "--output",
    "--num-iters",
    "--gpu",
    "--run-slow-tasks",
    "--model-filter",
    "--task-filter",
    "--num-threads",
    "--seed",
)


def add_arguments(
    parser: Parser,
    with_tasks: bool = True,
    with_compile: bool = True,
    with_shard: bool = False,
    with_metric: bool = False,
    allocator: str = "retain",
    threads: str = "1",
) -> None:
    parser.classic_flags = _CLASSIC_FLAGS
    rank_flags = dict.fromkeys(
        ("--want", "--strategy"), "here, choose with --task-filter and --api"
    )
    parser.hints = {"": "a model is named with --model", **rank_flags, **parser.hints}
    add = parser.add_argument_group("what to time").add_argument
    add(
        "--suite",
        choices=[*SUITES, CHANGED],
        help="of built-in models; changed finds those that run an edit (default: classic)",
    )
    add_filters(add, with_tasks)
    if with_tasks:
        add("--run-slow-tasks", action="store_true", help="every task, not only the default ones")
    add("--size", choices=SIZES, help="of the built-in models (default: small)")
    add("--quick", action="store_true", help="a quick look: tiny models and little sampling")
    add(
        "--model",
        action="append",
        metavar="FILE.py[:GETTER]",
        help="your getters, torchvision:NAME or a built-in model's name; repeatable",
    )
    add(
        "--set",
        action="append",
        metavar="NAME=VALUE",
        help="a keyword parameter of the getters that have it; repeatable",
    )
    add(
        "--wrt",
        metavar="WHAT",
        help="an nn.Module's parameters, the inputs (default), or some of those, such as 0,2",
    )
    if with_compile:
        add(
            "--compile",
            nargs="?",
            const="inductor",
            metavar="BACKEND",
            help="under torch.compile (default backend: inductor)",
        )
    add("--dtype", choices=DTYPES, metavar="DTYPE", help=f"{', '.join(DTYPES)} (default: float32)")
    if with_tasks:
        _add_statements_and_grids(add)
    if with_metric:
        add(
            "--metric",
            choices=METRICS,
            help="gpu-time needs a GPU, and instructions Valgrind (default: time)",
        )
    add("--seed", metavar="N", help="(default: 0)")

    add = parser.add_argument_group("where, and within what limits").add_argument
    if with_shard:
        add(
            "--shard",
            type=flag_type(validation.parse_shard),
            metavar="I/N",
            help="only part I of N; `merge` joins them",
        )
    add(
        "--gpu",
        metavar="N",
        help="a GPU's number, -1 for the CPU, or -2 for CUDA's GPU 0 if there is one (default)",
    )
    add(
        "--num-threads",
        metavar="N",
        help=f"(default: OMP_NUM_THREADS, else {threads})",
    )
    add(
        "--cpus",
        type=flag_type(validation.cpu_list),
        metavar="LIST",
        help="keep to these CPUs, such as 2,4-7",
    )
    add(
        "--timeout",
        metavar="SECONDS",
        help="for one case in one round (default: 600; 20 for an operator; 60 for a test)",
    )
    add_memory_limit(add)
    add(
        "--allocator",
        choices=ALLOCATORS,
        help=f"retain keeps freed memory, which steadies the times (default: {allocator})",
    )


def add_filters(add: Callable[..., object], with_tasks: bool = True) -> None:
    add("--model-filter", metavar="NAMES", help="models, by name or glob; !NAME leaves one out")
    if with_tasks:
        add("--task-filter", metavar="NAMES", help="tasks, by name or glob")
    add("--api", choices=APIS, help="torch.autograd.functional or torch.func (default: both)")


def add_benchmarks(add: Callable[..., object]) -> None:
    add(
        "--pytest",
        action="append",
        metavar="PATH",
        help="your tests that use pytest-benchmark's fixture, in place of a model; repeatable",
    )
    add("--pytest-args", metavar="TEXT", help="further flags for pytest, such as '-k set'")


def add_memory_limit(add: Callable[..., object]) -> None:
    add(
        "--max-memory",
        metavar="SIZE",
        help="for all workers together, such as 4G (default: 85%% of the free memory)",
    )


def _add_statements_and_grids(add: Callable[..., object]) -> None:
    add(
        "--autocast",
        nargs="?",
        const=AUTOCAST_DTYPES[0],
        choices=AUTOCAST_DTYPES,
        help="run the forward pass under torch.autocast (default dtype: bfloat16)",
    )
    add_benchmarks(add)
    add(
        "--stmt",
        action="append",
        metavar="CODE",
        help="a statement, in place of a model; repeatable",
    )
    add("--setup", action="append", metavar="CODE", help="runs once before it, with torch imported")
    add(
        "--grid",
        action="append",
        metavar="NAME=A,B,C",
        help="a row for each value of a parameter, dtype or threads; repeatable",
    )


def add_builds(parser: Parser, takes_several: bool = False) -> None:
    parser.hints = {"": "builds are named with --before and --after, and a model with --model"}
    add = parser.add_argument
    add(
        "--before",
        metavar="BUILD",
        help="torch==VERSION, a wheel, git:REV or NAME==VERSION of your library, an interpreter, "
        "its environment, a snapshot, or a run's result file (default: this interpreter)",
    )
    more = "; repeatable, and LABEL=BUILD heads a column" if takes_several else ""
    add("--after", action="append", metavar="BUILD", help=f"as --before{more}")
    for side in ("before", "after"):
        add(
            f"--{side}-env",
            type=flag_type(validation.parse_assignment),
            action="append",
            metavar="NAME=VALUE",
            help="an environment variable for that side alone; repeatable",
        )
    add_packages(parser)


def add_packages(parser: Parser) -> None:
    parser.add_argument(
        "--with",
        dest="packages",
        action="append",
        metavar="PACKAGE",
        help="install this beside each torch==VERSION or wheel; repeatable",
    )


def exit_status(results: Sequence[Result]) -> int:
    """Return 1 if any case failed or none is supported, and else 0."""
    none_ran = all(result.status == "unsupported" for result in results)
    return int(none_ran or any(result.has_failed for result in results))
