"""What the calls of a function show: whether all are in sight, and which handlers wait around them."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from jaxrewrite.language.library import COSTLY
from jaxrewrite.language.syntax import text
from jaxrewrite.project.calls import Call
from jaxrewrite.project.graph import callers_of, graph_of
from jaxrewrite.project.places import places_of
from jaxrewrite.project.program import Scope, kept

MAX_CALLS = 24
"""Of one function, beyond which what its other callers pass is not looked at."""
_INCIDENTAL_ERRORS = re.compile(
    r"\b((Value|Index|Key|Lookup|Type|ZeroDivision|Overflow|FloatingPoint|Arithmetic|LinAlg)Error|\w*Warning)\b"
)
_ANY_ERROR = re.compile(r"\b(Base)?Exception\b")


@kept
def plain_calls_of(scope: Scope) -> list[Call]:
    """Those whose arguments stand in the call as the function gets them."""
    return [call for call in callers_of(scope) if not call.is_handed and all(w.compiles for w in call.wrappers)]


def knows_all_calls(scope: Scope) -> bool:
    return 0 < len(callers_of(scope)) <= MAX_CALLS and not graph_of(scope).escapes(scope)


@kept
def watching_handler(scope: Scope) -> ast.AST | None:
    """A handler, around a call of it or of a caller, that could catch an error of shapes, indices or numbers."""
    # `except Exception` mostly only reports, but is also how people retry a factorisation that fails.
    factorises = "linalg" in scope.words or not COSTLY.isdisjoint(scope.words)
    pending = [scope]
    for function in pending:
        for call in plain_calls_of(function):
            for handler, caught in _handlers_around(call):
                is_near = function is scope or factorises
                if (
                    _INCIDENTAL_ERRORS.search(caught)
                    or (is_near and not caught)
                    or (factorises and _ANY_ERROR.search(caught))
                ):
                    return handler
            if call.caller.parent and call.caller not in pending and len(pending) < MAX_CALLS:
                pending.append(call.caller)
    return None


def _handlers_around(call: Call) -> Iterator[tuple[ast.AST, str]]:
    """Each with the text of what it catches. One that only raises again changes no result."""
    below: ast.AST = call.at
    for node in places_of(call.caller).above(call.at):
        for handler in node.handlers if isinstance(node, ast.Try) and below in node.body else ():
            if not isinstance(handler.body[-1], ast.Raise):
                yield handler, text(handler.type) if handler.type else ""
        for item in node.items if isinstance(node, ast.With) else ():
            if text(getattr(item.context_expr, "func", item.context_expr)).endswith(("suppress", "raises")):
                yield node, text(item.context_expr)
        below = node
