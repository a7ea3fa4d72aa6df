"""What can be timed: models, tasks and sizes."""

from __future__ import annotations

from collections.abc import Sequence

from autograd_bench import markdown
from autograd_bench.output import json_text
from autograd_bench.plan.tasks import APIS, GENERAL_TASKS, TASKS
from autograd_bench.plan.workloads import SIZES, Workload


def as_markdown(workloads: Sequence[Workload], aligned: bool = False) -> str:
    models = [
        [
            model.name,
            "all" if list(model.tasks) == GENERAL_TASKS else " ".join(model.tasks),
            model.summary,
            " ".join(model.parameters or ()),
        ]
        for model in workloads
    ]
    tasks = [
        [task.name, " ".join(api for api in APIS if task.has(api)), task.summary]
        for task in TASKS.values()
    ]
    tables = [
        (("model", "default tasks", "what it is", "parameters for --set"), models),
        (("task", "APIs", "what it computes"), tasks),
        (("size", "what it is"), [list(size) for size in SIZES.items()]),
    ]
    return "\n\n".join(markdown.table(*table, aligned=aligned) for table in tables) + "\n"


def as_names(workloads: Sequence[Workload], aligned: bool = False) -> str:
    """Return a table of the models and their tasks alone."""
    lines = ([markdown.literal(model.name), " ".join(model.tasks)] for model in workloads)
    return markdown.table(("model", "task"), lines, aligned=aligned) + "\n"


def as_json(workloads: Sequence[Workload]) -> str:
    rows = [
        {"model": model.name, "task": task.name, "api": api, "default": task.name in model.tasks}
        for model in workloads
        for task in TASKS.values()
        for api in APIS
        if task.name in model.tasks or (task.is_general and model.takes_any_task)
        if api in model.apis_of(task.name)
    ]
    sizes = {model.name: model.sizes for model in workloads}
    return json_text.dumps({"rows": rows, "sizes": sizes})
