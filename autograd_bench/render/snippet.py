"""A strategy as a few lines to paste: the very code that was checked and timed."""

from __future__ import annotations

from autograd_bench.plan.strategies import Strategy
from autograd_bench.plan.wants import WANTS
from autograd_bench.results.contest import Contest


def code(contest: Contest, strategy: Strategy) -> str:
    assert contest.form
    want = WANTS[contest.want]
    name = want.function_name
    imports, _, definition = strategy.code.rpartition("\n\n")
    ending = []
    if want.has_vector:
        vector = "tuple(map(torch.rand_like, x))" if contest.form.is_tuple else "torch.rand_like(x)"
        ending.append(f"v = {vector}  # your vector")
    if strategy.backend:
        backend = f", backend={strategy.backend!r}" * (strategy.backend != "inductor")
        ending.append(f"{name} = torch.compile({name}{backend}, dynamic=False)")
    ending.append(f"result = {name}({', '.join(strategy.arguments)})")
    blocks = [
        f"import torch\n{imports}".rstrip(),
        definition,
        f"{_getter_call(contest)}\n{contest.form.source}",
        "\n".join(ending),
    ]
    return "\n\n".join(blocks) + "\n"


def _getter_call(contest: Contest) -> str:
    """Only a user's own getter is at hand where the code is pasted."""
    workload, case = contest.job.workload, contest.job.cases[0]
    if workload.is_built_in or workload.fixed_arguments:
        return "# function(*inputs) is what you differentiate"
    given = [f"{name}={value}" for name, value in case.parameters.items() if name != "--wrt"]
    arguments = ", ".join([f'torch.device("{case.device}")', *given])
    dtype = "torch.set_default_dtype(torch.float64)\n" * (case.dtype == "float64")
    return f"{dtype}function, inputs = {workload.getter}({arguments})"
