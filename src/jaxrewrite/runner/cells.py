"""Watches the cells that an IPython kernel runs. A kernel is not told which notebook they come from."""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping
from typing import Any

from .watching import statement_key

Watch = Callable[[ast.Module, str, ast.Module], ast.Module]
"""Instruments a cell, given the path and the whole code of its notebook."""


def watch_cells(shell_module: Any, notebooks: Mapping[str, str], watch: Watch) -> None:
    trees = {path: ast.parse(text) for path, text in notebooks.items()}
    keys = {path: set(map(statement_key, tree.body)) for path, tree in trees.items()}
    matches = dict.fromkeys(trees, 0)
    transform = shell_module.InteractiveShell.transform_ast

    def watched(shell: Any, node: ast.AST) -> Any:
        cell = transform(shell, node)
        own = set(map(statement_key, cell.body)) if isinstance(cell, ast.Module) else set()
        for path in matches:
            matches[path] += len(own & keys[path])
        path = max(matches, key=lambda path: (len(own & keys[path]), matches[path]))
        return watch(cell, path, trees[path]) if own & keys[path] else cell

    shell_module.InteractiveShell.transform_ast = watched
