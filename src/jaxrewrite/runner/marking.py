"""Makes chosen statements of a module report that they ran."""

from __future__ import annotations

import ast
from collections.abc import Collection

from .watching import NAME, statements_at


def mark(tree: ast.Module, path: str, lines: Collection[int]) -> None:
    def marked(statement: ast.stmt) -> list[ast.stmt]:
        report = f"{NAME}.ran({path!r}, {statement.lineno})" * (statement.lineno in lines)
        return [*statements_at(report, statement), statement]

    for node in ast.walk(tree):
        for field in ("body", "orelse", "finalbody"):
            if isinstance(block := getattr(node, field, None), list):
                block[:] = [part for statement in block for part in marked(statement)]
