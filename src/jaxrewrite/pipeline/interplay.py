"""Which changes in one file meet at run time, so that checking each alone is not enough."""

from __future__ import annotations

import ast
import warnings
from collections import defaultdict
from collections.abc import Iterable

from jaxrewrite.analysis.parsing import module_tree


class Mentions:
    """Who may call whom in a module, judged by names alone."""

    def __init__(self, text: str) -> None:
        self._names: dict[str, set[str]] = defaultdict(set)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = module_tree(text)
        for node in ast.walk(tree):
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                self._names[node.name] |= _mentioned(node)
        for statement in tree.body:
            if isinstance(statement, ast.Assign):  # such as `fast = jax.jit(slow)`
                for name in _mentioned(statement.targets[0]):
                    self._names[name] |= _mentioned(statement.value)
            if not isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
                self._names["<module>"] |= _mentioned(statement)

    def reaches(self, callers: Iterable[str], callees: Iterable[str]) -> bool:
        pending = [name.rpartition(".")[2] for name in callers]
        reached: set[str] = set()
        while pending:
            fresh = self._names[pending.pop()] - reached
            reached |= fresh
            pending += fresh
        return any(name.rpartition(".")[2] in reached for name in callees)


def _mentioned(root: ast.AST) -> set[str]:
    nodes = (node for node in ast.walk(root) if isinstance(node, ast.Name | ast.Attribute))
    return {node.id if isinstance(node, ast.Name) else node.attr for node in nodes}
