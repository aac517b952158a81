"""Which names some cells read."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable

from jaxrewrite.ipython.cells import Cell
from jaxrewrite.runner.toplevel import free_in, own_nodes


def held_by(statements: Iterable[ast.stmt]) -> set[str]:
    """The names that are read when the statements run, and not only when what they define is called."""
    nodes = (node for one in statements for node in own_nodes(one))
    return {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}


def statements_in(cells: Iterable[Cell]) -> list[ast.stmt]:
    return [statement for cell in cells for statement in cell.statements]


def free_names(cells: Iterable[Cell]) -> set[str]:
    return {name for statement in statements_in(cells) for name in free_in(statement)}


def closure(start: Iterable[str], following: Callable[[str], Iterable[str]]) -> set[str]:
    found = sorted(start)
    for name in found:
        found += sorted(set(following(name)).difference(found))
    return set(found)
