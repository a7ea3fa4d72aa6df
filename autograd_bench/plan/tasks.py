"""The table of tasks.

A recipe is handed its API's module, so the controller reads this table without importing torch.
It takes the module, the function `f`, its inputs `x` and the direction `v`, and returns the
derivative. None is strict: `strict=True` does the same work, but rejects valid functions, such as
a linear one for the vhp.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Callable, Literal, Sequence, Union

Api = Literal["autograd", "func"]
APIS: tuple[Api, ...] = ("autograd", "func")
API_NAMES = {"autograd": "torch.autograd.functional", "func": "torch.func"}
BENCHMARK, STATEMENT, STEP = "benchmark", "statement", "step"

Wrt = Union[Literal["parameters", "inputs"], Sequence[int], None]
"""What to differentiate by. None is the floating-point inputs, or failing those the parameters."""

Recipe = Callable[[Any, Callable[..., Any], Sequence[Any], Any], Any]


@dataclass(frozen=True)
class Task:
    name: str
    summary: str
    autograd: Recipe | None
    func: Recipe | None
    direction: Literal["output", "inputs", "samples"] | None = None
    """What `v` is shaped like. With "samples" it holds those, and `f(sample)` is one's loss."""
    needs_scalar: bool = False
    needs_rows: bool = False
    """Whether the function has to take one matrix, or a row of it, and treat each row alone."""
    dense_elements: Callable[[int, int], int] | None = None
    """A lower bound on the elements held at once, given the numbers of inputs and outputs."""
    checked_against: str | None = None
    """The task of torch.func with the same result, for a task that torch.func lacks."""
    uses_forward_mode: bool = False
    """Whether any API computes the task in forward mode."""
    batch: int = 0
    """The number of stacked copies of each input that the recipe gets, or 0 for no stacking."""
    cost: float = 10
    """The task's rough cost, as a number of vjps. It only balances the shards."""

    @property
    def is_general(self) -> bool:
        """Whether a glob, or --run-slow-tasks, adds it to any model."""
        is_special = self.direction == "samples" or self.needs_rows or self.batch
        return bool(self.func or self.autograd) and not is_special

    def has(self, api: Api) -> bool:
        """Tell whether an API has this task.

        A task without a recipe is the worker's own, on plain autograd.
        """
        return bool(self.recipe(api)) or (api == "autograd" and not self.func)

    def recipe(self, api: Api) -> Recipe | None:
        return self.autograd if api == "autograd" else self.func


def _all_positions(inputs: Sequence[Any]) -> tuple[int, ...]:
    return tuple(range(len(inputs)))


def _hessian_elements(inputs: int, _outputs: int) -> int:
    return 2 * inputs * inputs  # the result, and its rows or its basis


def _hessians_of_rows(api: Any, f: Callable[..., Any], x: Sequence[Any], _v: Any) -> Any:
    """Compute the Hessian of each row of a batch.

    Rows do not interact, so the derivative of their sum holds each row's own.
    """

    def row_jacobians(function: Callable[..., Any], rows: Any, create_graph: bool) -> Any:
        summed = api.jacobian(lambda r: function(r).sum(0), rows, create_graph, vectorize=True)
        return summed.movedim(-2, 0)

    return row_jacobians(lambda rows: row_jacobians(f, rows, True), x[0], False)


_TABLE = (
    Task(
        "vjp",
        "vector-Jacobian product",
        lambda api, f, x, v: api.vjp(f, x, v)[1],
        lambda api, f, x, v: api.vjp(f, *x)[1](v),
        direction="output",
        cost=1,
    ),
    Task(
        "vhp",
        "vector-Hessian product",
        lambda api, f, x, v: api.vhp(f, x, v)[1],
        lambda api, f, x, v: api.vjp(api.grad_and_value(f, _all_positions(x)), *x, has_aux=True)[1](
            v
        ),
        direction="inputs",
        needs_scalar=True,
        cost=3.5,
    ),
    Task(
        "jvp",
        "Jacobian-vector product",
        lambda api, f, x, v: api.jvp(f, x, v)[1],
        lambda api, f, x, v: api.jvp(f, x, v)[1],
        direction="inputs",
        uses_forward_mode=True,
        cost=2,
    ),
    Task(
        "hvp",
        "Hessian-vector product",
        lambda api, f, x, v: api.hvp(f, x, v)[1],
        lambda api, f, x, v: api.jvp(api.grad_and_value(f, _all_positions(x)), x, v)[1][0],
        direction="inputs",
        needs_scalar=True,
        uses_forward_mode=True,
        cost=5,
    ),
    Task(
        "jacobian",
        "Jacobian, in a Python loop of one backward pass for each output",
        lambda api, f, x, v: api.jacobian(f, x),
        None,
        dense_elements=lambda inputs, outputs: inputs * outputs,
        checked_against="jacrev",
    ),
    Task(
        "hessian",
        "Hessian; a Python loop under autograd",
        lambda api, f, x, v: api.hessian(f, x),
        lambda api, f, x, v: api.hessian(f, _all_positions(x))(*x),
        uses_forward_mode=True,
        needs_scalar=True,
        dense_elements=_hessian_elements,
    ),
    Task(
        "hessian_fwdrev",
        "Hessian, vectorized, forward over reverse",
        lambda api, f, x, v: api.hessian(
            f, x, vectorize=True, outer_jacobian_strategy="forward-mode"
        ),
        lambda api, f, x, v: api.jacfwd(api.jacrev(f, _all_positions(x)), _all_positions(x))(*x),
        uses_forward_mode=True,
        needs_scalar=True,
        dense_elements=_hessian_elements,
    ),
    Task(
        "hessian_revrev",
        "Hessian, vectorized, reverse over reverse",
        lambda api, f, x, v: api.hessian(f, x, vectorize=True),
        lambda api, f, x, v: api.jacrev(api.jacrev(f, _all_positions(x)), _all_positions(x))(*x),
        needs_scalar=True,
        dense_elements=_hessian_elements,
    ),
    Task(
        "jacfwd",
        "Jacobian, vectorized, forward mode",
        lambda api, f, x, v: api.jacobian(f, x, vectorize=True, strategy="forward-mode"),
        lambda api, f, x, v: api.jacfwd(f, _all_positions(x))(*x),
        uses_forward_mode=True,
        dense_elements=lambda inputs, outputs: inputs * (inputs + outputs),
    ),
    Task(
        "jacrev",
        "Jacobian, vectorized, reverse mode",
        lambda api, f, x, v: api.jacobian(f, x, vectorize=True),
        lambda api, f, x, v: api.jacrev(f, _all_positions(x))(*x),
        dense_elements=lambda inputs, outputs: outputs * (inputs + outputs),
    ),
    Task(
        "per_sample_grad",
        "gradient of each sample's loss, by vmap",
        None,
        lambda api, f, x, v: api.vmap(lambda sample: api.grad(f(sample), _all_positions(x))(*x))(v),
        direction="samples",
        cost=2,
    ),
    Task(
        "batched_hessian",
        "Hessian at each row of the input",
        _hessians_of_rows,
        lambda api, f, x, v: api.vmap(api.hessian(f))(x[0]),
        needs_rows=True,
        uses_forward_mode=True,
    ),
    Task(
        "vmap_grad",
        "gradient under vmap, over two copies of the inputs",
        None,
        lambda api, f, x, v: api.vmap(api.grad(f, _all_positions(x)))(*x),
        needs_scalar=True,
        batch=2,
        cost=3,
    ),
    Task(STEP, "a training step: the forward pass and loss.backward()", None, None, cost=1),
    Task("forward", "the forward pass alone, recording its graph", None, None, cost=0.4),
    Task("backward", "the backward pass alone, on a graph that is kept", None, None, cost=0.6),
    Task(STATEMENT, "a statement, as for timeit", None, None, cost=1),
    Task(BENCHMARK, "what a test hands to its fixture, with --pytest", None, None, cost=1),
)

TASKS = {task.name: task for task in _TABLE}
GENERAL_TASKS = [task.name for task in _TABLE if task.is_general]
