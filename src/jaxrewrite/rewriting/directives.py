"""Comments that keep code as it is: `# jaxrewrite: ignore[rule]`, `# fmt: off` and `# fmt: skip`."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence

from jaxrewrite.language.names import walk

IGNORE = re.compile(r"#\s*jaxrewrite:\s*ignore(?:\[([^\]]*)\])?")
FORMAT = re.compile(r"#\s*(?:fmt|yapf):\s*(off|on|skip|disable|enable)\b")


class Directives:
    def __init__(self, lines: Sequence[str], tree: ast.Module) -> None:
        self._ignored: dict[int, tuple[str, ...]] = {}
        self._unformatted: list[range] = []
        opened = None
        for number, line in enumerate(lines, 1):
            if "#" not in line:
                continue
            if found := IGNORE.search(line):
                # On a line of its own, it speaks of the next one.
                rules = tuple(name.strip() for name in (found[1] or "").split(","))
                self._ignored[number + line.lstrip().startswith("#")] = rules
            if found := FORMAT.search(line):
                if found[1] == "skip":
                    self._unformatted.append(range(number, number + 1))
                elif found[1] in ("off", "disable"):
                    opened = opened or number
                elif opened:
                    self._unformatted.append(range(opened, number))
                    opened = None
        if opened:
            self._unformatted.append(range(opened, len(lines) + 1))
        statements = (node for node in walk(tree, ast.expr) if isinstance(node, ast.stmt)) if self._ignored else ()
        self._spans = [(_lines(node), rules) for node in statements for rules in self._on(node)]

    def _on(self, statement: ast.stmt) -> list[tuple[str, ...]]:
        span, body = _lines(statement), getattr(statement, "body", None)
        header = range(span.start, max(body[0].lineno, statement.lineno + 1)) if body else span
        return [rules for number, rules in self._ignored.items() if number in header]

    def silence(self, statement: ast.stmt, rule: str) -> bool:
        if not hasattr(statement, "lineno"):
            return False
        own = _lines(statement)
        if any(rule.startswith(rules) and statement.lineno in span for span, rules in self._spans):
            return True
        if isinstance(statement, ast.FunctionDef) and not rule.startswith("port-"):
            own = range(statement.lineno, statement.lineno + 1)
        return any(span.start < own.stop and own.start < span.stop for span in self._unformatted)

    def protect(self, start: int, stop: int) -> bool:
        """Whether any of these lines must keep their layout."""
        return any(span.start < stop and start < span.stop for span in self._unformatted)


def _lines(statement: ast.stmt) -> range:
    first = min(
        [
            statement.lineno,
            *(node.lineno for node in getattr(statement, "decorator_list", ()) if hasattr(node, "lineno")),
        ]
    )
    return range(first, (statement.end_lineno or statement.lineno) + 1)
