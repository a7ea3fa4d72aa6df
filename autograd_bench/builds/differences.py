"""Which Python functions differ between two copies of a file."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import NamedTuple

_Function = ast.FunctionDef | ast.AsyncFunctionDef


class Edits(NamedTuple):
    names: list[str]
    spans: tuple[list[list[int]], list[list[int]]]
    """The first and last lines of what changed, in the old file and in the new one."""
    is_beyond_functions: bool
    """Whether code that runs at import differs. The spans then cover the whole file."""


def edits(old: bytes, new: bytes) -> Edits:
    """Return the functions that differ between two versions of a file.

    Comments and layout do not count. It raises a SyntaxError for what does not parse.
    """
    trees = ast.parse(old), ast.parse(new)
    functions = [list(_functions(tree, "")) for tree in trees]
    dumps = [{(name, ast.dump(node)) for name, node in version} for version in functions]
    changed = {name for name, _ in dumps[0] ^ dumps[1]}
    first, second = (
        [_span(node) for name, node in version if name in changed] for version in functions
    )
    rests = {ast.dump(_WithoutFunctions().generic_visit(tree)) for tree in trees}
    if is_beyond_functions := len(rests) > 1:
        first, second = ([[1, text.count(b"\n") + 1]] for text in (old, new))
    return Edits(sorted(changed), (first, second), is_beyond_functions)


def _functions(node: ast.AST, prefix: str) -> Iterator[tuple[str, _Function]]:
    """Return the functions of a source file. A nested function is a part of the outer one."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, _Function):
            yield prefix + child.name, child
        elif isinstance(child, ast.ClassDef):
            yield from _functions(child, f"{prefix}{child.name}.")
        else:
            yield from _functions(child, prefix)


def _span(function: _Function) -> list[int]:
    first = min(node.lineno for node in (function, *function.decorator_list))
    return [first, function.end_lineno or first]


class _WithoutFunctions(ast.NodeTransformer):
    def visit(self, node: ast.AST) -> ast.AST | None:
        return None if isinstance(node, _Function) else self.generic_visit(node)
