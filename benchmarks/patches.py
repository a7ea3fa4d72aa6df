"""Changes of known kinds to a copy of torch. `CHANGE=name` in the environment switches one on."""

from pathlib import Path

from benchmarks.method.conditions import copy_torch_and_append

# Appended to torch/autograd/__init__.py. Every backward pass, under either API, goes through here.
SOURCE = """

def _changed(change, run_backward=_engine_run_backward):
    def cloned(gradients):
        return tuple(None if gradient is None else gradient.clone() for gradient in gradients)

    def cloning(outputs, gradients, *args, **kwargs):
        nodes, seen = [output.grad_fn for output in outputs], set()
        while nodes and len(seen) < 12:
            if (node := nodes.pop()) is not None and node.next_functions and node not in seen:
                seen.add(node)
                node.register_prehook(cloned)
                nodes += [following for following, _ in node.next_functions]
        return run_backward(outputs, gradients, *args, **kwargs)

    def with_temporary(*args, **kwargs):
        temporary = torch.ones(2**20)
        return run_backward(*args, **kwargs)

    def dawdle(steps):
        for _ in range(steps):
            pass

    def dawdling(*args, **kwargs):
        dawdle(steps)
        return run_backward(*args, **kwargs)

    def scaling(*args, **kwargs):
        gradients = list(run_backward(*args, **kwargs))
        middle = len(gradients) // 2
        gradients[middle] = gradients[middle] * 1.01
        return tuple(gradients)

    name, _, number = change.partition(":")
    steps = int(number or 0)
    changes = {"clone": cloning, "temporary": with_temporary, "python": dawdling, "scale": scaling}
    return changes[name] if name else run_backward


_engine_run_backward = _changed(__import__("os").environ.get("CHANGE", ""))
"""


def make_changeable_torch(folder: Path) -> None:
    copy_torch_and_append(folder, "autograd/__init__.py", SOURCE)
