"""Which Python functions differ between two copies of a file."""

from __future__ import annotations

import ast
import copy
from collections.abc import Iterator
from typing import NamedTuple

_Function = ast.FunctionDef | ast.AsyncFunctionDef


class Edits(NamedTuple):
    names: list[str]
    spans: tuple[list[list[int]], list[list[int]]]
    """The first and last lines of what changed, in the old file and in the new one."""
    is_beyond_functions: bool
    """Whether code that runs at import differs. The spans then cover the whole file."""


class Definition(NamedTuple):
    name: str
    """The function's qualified name."""
    first_line: int
    last_line: int
    code: str
    """The function's syntax tree, without its docstring and the bodies of the functions in it."""


def edits(old: bytes, new: bytes) -> Edits:
    """Return the names and lines of the functions that differ, and whether other code does.

    If it does, the lines are those of the whole file. Docstrings of functions, comments and layout
    do not count. Bad Python raises a SyntaxError.
    """
    trees = ast.parse(old), ast.parse(new)
    functions = [list(definitions(tree)) for tree in trees]
    was, now = ({(each.name, each.code) for each in version} for version in functions)
    changed = {name for name, _ in was ^ now}
    first, second = (
        [[each.first_line, each.last_line] for each in version if each.name in changed]
        for version in functions
    )
    if is_beyond_functions := _changes_what_import_does(*trees):
        first, second = ([[1, text.count(b"\n") + 1]] for text in (old, new))
    return Edits(sorted(changed), (first, second), is_beyond_functions)


def _changes_what_import_does(old: ast.Module, new: ast.Module) -> bool:
    """Tell whether the code outside the functions differs, by more than binding new names."""
    known = {getattr(node, part, None) for node in ast.walk(old) for part in ("id", "name", "attr")}

    def only_binds_new_names(statement: ast.stmt) -> bool:
        if isinstance(statement, (ast.Import, ast.ImportFrom)):
            return not known & {alias.asname or alias.name for alias in statement.names}
        if isinstance(statement, (ast.Assign, ast.AnnAssign)):
            targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
            calls = any(isinstance(node, ast.Call) for node in ast.walk(statement))
            return not calls and all(isinstance(t, ast.Name) and t.id not in known for t in targets)
        return isinstance(statement, ast.ClassDef) and statement.name not in known

    new.body = [statement for statement in new.body if not only_binds_new_names(statement)]
    return len({ast.dump(_WithoutFunctions().generic_visit(tree)) for tree in (old, new)}) > 1


def definitions(node: ast.AST, prefix: str = "") -> Iterator[Definition]:
    """Yield every function in a syntax tree, with methods and nested functions."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, _Function):
            name = prefix + child.name
            first = min(part.lineno for part in (child, *child.decorator_list))
            yield Definition(name, first, child.end_lineno or first, _dump_own_code(child))
            yield from definitions(child, f"{name}.<locals>.")
        elif isinstance(child, ast.ClassDef):
            yield from definitions(child, f"{prefix}{child.name}.")
        else:
            yield from definitions(child, prefix)


def _dump_own_code(function: _Function) -> str:
    own = copy.deepcopy(function)
    own.body = own.body[ast.get_docstring(own) is not None :]
    for node in ast.walk(own):
        if isinstance(node, _Function) and node is not own:
            node.body = []
    return ast.dump(own)


class _WithoutFunctions(ast.NodeTransformer):
    def visit(self, node: ast.AST) -> ast.AST | None:
        return None if isinstance(node, _Function) else self.generic_visit(node)
