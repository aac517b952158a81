"""Why a piece of code has to stay as it is."""

from __future__ import annotations

import ast

from jaxrewrite.analysis.names import Code
from jaxrewrite.analysis.syntax import line_of, text
from jaxrewrite.assumptions import excerpt


class Blocked(Exception):
    """A rewrite would be wrong, or cannot be shown to be right. `at` is the code that blocks it."""

    def __init__(self, at: Code, reason: str, advice: str = "") -> None:
        super().__init__(reason)
        self.line, self.reason, self.advice = line_of(at), reason, advice

    def within(self, call: ast.Call, same_file: bool) -> Blocked:
        """The same obstacle, as seen from a call of the function that holds it."""
        place = f" (line {self.line})" if self.line and same_file else ""
        return Blocked(call, f"in {quoted(call.func)}{place}, {self.reason}", self.advice)


class PassedOver(Blocked):
    """The code is fine as it is. Only `--verbose` mentions it."""


def quoted(node: ast.AST) -> str:
    """A short excerpt for a message."""
    return excerpt(text(node))
