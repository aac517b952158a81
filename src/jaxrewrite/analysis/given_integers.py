"""Which integers the project, or a recording, gives to an expression."""

from __future__ import annotations

import ast

from jaxrewrite.analysis.summaries import facts_at
from jaxrewrite.language.syntax import path_of
from jaxrewrite.project.graph import origins_of
from jaxrewrite.project.makers import makers
from jaxrewrite.project.program import Scope


def integers_of(node: ast.expr, scope: Scope) -> list[int]:
    """Those that the project's text or a recording shows it to be, on some call."""
    found = []
    for origin in origins_of(node, scope):
        if isinstance(origin.what, ast.Constant | ast.BinOp | ast.UnaryOp):
            poly = facts_at(origin.what, origin.scope).poly(origin.what)
            found += [] if poly is None or poly.constant is None else [poly.constant]
    seen = (one.scalar for path, one in scope.run.passed() if path == path_of(node))
    return [*found, *(scalar for scalar in seen if isinstance(scalar, int))]


def is_given_integers(node: ast.expr, scope: Scope) -> bool:
    """Whether the project or a recording shows it to be an integer, and not always one that is written out."""
    made = makers(node, scope.original)
    written = [one for one in made if hasattr(one[0], "lineno")]
    if written and all(isinstance(maker, ast.Constant) for maker, _ in written):
        return False
    dtypes = (facts_at(maker, where).value(maker).dtype for maker, where in written)
    return bool(integers_of(node, scope.original)) or "int" in dtypes
