"""A strategy as a few lines to paste: the very code that was checked and timed."""

from __future__ import annotations

from autograd_bench.plan.arguments import is_literal
from autograd_bench.plan.selection import Job
from autograd_bench.plan.wants import LOSS_OF_ONE, LOSS_OF_SEVERAL, WANTS, Form, Want
from autograd_bench.ranking.records import Contest
from autograd_bench.ranking.strategies import Strategy, depth_of


def code(contest: Contest, strategy: Strategy) -> str:
    """Return the code that a user can paste.

    `f` and `x` stay inside a function: the user's own code is likely to have such names too.
    """
    assert contest.form
    want = WANTS[contest.want]
    imports, _, definition = strategy.code.rpartition("\n\n")
    if strategy.backend:
        backend = "" if strategy.backend == "inductor" else f"backend={strategy.backend!r}, "
        definition = f"@torch.compile({backend}dynamic=False)\n{definition}"
    source = contest.form.source
    if "samples" not in strategy.arguments:
        source = source.partition("\nsamples = [")[0]
    lines = list(filter(None, source.splitlines()))
    if want.has_vector:
        vector = "tuple(map(torch.rand_like, x))" if contest.form.is_tuple else "torch.rand_like(x)"
        lines.append(f"v = {vector}  # your vector")
    call = f"{want.function_name}({', '.join(strategy.arguments)})"
    if strategy.has_set_up:
        lines.append(f"product = {call}  # once for this point; then call it for each vector")
        call = "product(v)"
    if contest.form.trains:
        loss = LOSS_OF_SEVERAL if depth_of(want, contest.form) else LOSS_OF_ONE
        lines += [f"result = {call}", f"loss = {loss}  # your loss", "loss.backward()"]
        call = "result"
    lines += _returned(call, want, contest.form)
    blocks = [
        f"import torch\n{imports}".rstrip(),
        definition,
        "\n    ".join(["def differentiate(function, inputs):", *lines]),
        _call(contest.job),
    ]
    return "\n\n\n".join(blocks) + "\n"


def _returned(call: str, want: Want, form: Form) -> list[str]:
    """Return the code of the result.

    A result that is shaped like the inputs, or like the outputs, gets their complex numbers.
    """
    if want.needs_scalar or want.by_sample or (want.is_gram and want.has_vector):
        indices, is_tuple = form.complex_inputs, form.is_tuple
    elif want.has_vector:
        indices, is_tuple = form.complex_outputs, form.output_tensors > 1
    elif form.complex_inputs or form.complex_outputs:
        return ["# A complex tensor has a last axis of 2: real and imaginary.", f"return {call}"]
    else:
        indices, is_tuple = (), False
    if not indices:
        return [f"return {call}"]
    if not is_tuple:
        return [f"return as_complex({call})"]
    each = f"as_complex(t) if i in {list(indices)} else t for i, t in enumerate(result)"
    return [f"result = {call}", f"return tuple({each})"]


def _call(job: Job) -> str:
    """Return the code that calls the function.

    Only a user's own getter is at hand where the code is pasted.
    """
    workload, case = job.workload, job.cases[0]
    if workload.is_built_in or workload.fixed_arguments:
        return "result = differentiate(function, inputs)  # the two that were ranked"
    given = [
        f"{name}={value if is_literal(value) else case.parameters[name]}"
        for name, value in job.arguments.items()
    ]
    arguments = ", ".join([f'torch.device("{case.device}")', *given])
    dtype = f"torch.set_default_dtype(torch.{case.dtype})\n" if case.dtype != "float32" else ""
    return f"{dtype}result = differentiate(*{workload.getter}({arguments}))"
