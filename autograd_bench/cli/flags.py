"""The flags that several commands share, each as `--help` shows it, with its help.

Their defaults and checks are those of the request's fields, which have the same names.
"""

from collections.abc import Iterable

from autograd_bench.plan.metrics import METRICS
from autograd_bench.plan.request import ALLOCATORS, DTYPES
from autograd_bench.plan.tasks import APIS
from autograd_bench.plan.workloads import CHANGED, SIZES, SUITES


def choice(flag: str, words: Iterable[str]) -> str:
    """Return the usage of a flag that takes one of some words."""
    return f"{flag} {{{','.join(words)}}}"


CLASSIC = (
    *("--output", "--num-iters", "--gpu", "--run-slow-tasks"),
    *("--model-filter", "--task-filter", "--num-threads", "--seed"),
)
MODEL_FILTERS = {
    "--model-filter NAMES": "models, by name or glob; !NAME leaves one out",
    choice("--api", APIS): "torch.autograd.functional or torch.func (default: both)",
}
FILTERS = MODEL_FILTERS | {"--task-filter NAMES": "tasks, by name or glob"}
MODELS = MODEL_FILTERS | {
    choice("--suite", [*SUITES, CHANGED]): "of built-in models; changed finds those that run an "
    "edit (default: classic)",
    choice("--size", SIZES): "of the built-in models (default: small)",
    "--quick": "a quick look: tiny models and little sampling",
    "--model FILE.py[:GETTER] ...": "your getters, torchvision:NAME or a built-in model's name",
    "--set NAME=VALUE ...": "a keyword parameter of the getters that have it",
    "--wrt WHAT": "an nn.Module's parameters, the inputs (default), or some of those, such as 0,2",
    "--dtype DTYPE": f"{', '.join(DTYPES)} (default: float32)",
    "--seed N": "(default: 0)",
}
PYTEST = {
    "--pytest PATH ...": "your tests that use pytest-benchmark's fixture, in place of a model",
    "--pytest-args TEXT": "further flags for pytest, such as '-k set'",
}
CASES = (MODELS | FILTERS | PYTEST) | {
    "--run-slow-tasks": "every task, not only the default ones",
    "--autocast [DTYPE]": "run the forward pass under torch.autocast: bfloat16 (default), float16",
    "--stmt CODE ...": "a statement, in place of a model",
    "--setup CODE ...": "runs once before it, with torch imported",
    "--grid NAME=A,B,C ...": "a row for each value of a parameter, dtype or threads",
}
COMPILE = {"--compile [BACKEND]": "under torch.compile (default backend: inductor)"}
METRIC = {choice("--metric", METRICS): "gpu-time needs a GPU, and instructions Valgrind"}
SHARD = {"--shard I/N": "only part I of N; `merge` joins them"}
MEMORY = {"--max-memory SIZE": "for all workers, such as 4G (default: 85%% of the free memory)"}
MACHINE = MEMORY | {
    "--gpu N": "a GPU's number, -1 for the CPU, or -2 for CUDA's GPU 0 if there is one (default)",
    "--num-threads N": "(default: OMP_NUM_THREADS, else 1; for rank, the cores, up to 10)",
    "--cpus LIST": "keep to these CPUs, such as 2,4-7",
    "--timeout SECONDS": "for one call (default: 600; 20 for an operator; 60 for a test)",
    choice("--allocator", ALLOCATORS): "retain keeps freed memory, which steadies the times "
    "(default: retain; for rank, system)",
}
HEADINGS = {
    "what to time": CASES | COMPILE | METRIC,
    "where, and within what limits": SHARD | MACHINE,
}
PACKAGES = {"--with PACKAGE ...": "install this beside each torch==VERSION or wheel"}
BUILDS = PACKAGES | {
    "--before BUILD": "torch==VERSION, a wheel, git:REV or NAME==VERSION of your library, an "
    "interpreter, its environment, a snapshot, or a run's result file (default: this interpreter)",
    "--after BUILD ...": "as --before; LABEL=BUILD heads a column of ab",
    "--before-env NAME=VALUE ...": "an environment variable for that side alone",
    "--after-env NAME=VALUE ...": "the same for the other sides",
}
THRESHOLD = {
    "--threshold PERCENT": "a smaller change counts as none (default: 2; 0.3 for instructions; "
    "a saved ab's own)"
}
GATE = THRESHOLD | {
    "--fail-on VERDICTS": "exit with 1 if a row has one of these verdicts, such as "
    "slower,broken,differs, or with memory if it holds more",
    "--tolerance PERCENT": "the slowdown that --fail-on slower has to rule out, or else exit with "
    "3, and the growth that --fail-on memory allows (default: 10, or the threshold if more)",
}
FORMAT = {choice("--format", ["markdown", "json"]): "(default: markdown)"}
