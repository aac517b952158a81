"""Which arrays an expression has its dtype from, and the assumption that they hold no short integers."""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping

from jaxrewrite.api import Facts, LibraryCall, Predicate, Site, names, syntax, widths


def arrays_behind(
    node: ast.expr, facts: Facts, definitions: Mapping[str, ast.expr], is_source: Callable[[ast.expr], bool]
) -> list[str]:
    """The sources whose dtype an expression may have. It is wide if one of them is."""
    earlier, found, pending = dict(definitions), [], [node]
    for part in pending:
        path, call = syntax.path_of(part), facts.call(part)
        if isinstance(part, ast.Attribute) and part.attr == "T":
            pending.append(part.value)
        elif path and is_source(part):
            found.append(path)
        elif path in earlier:
            pending.append(earlier.pop(path))
        elif isinstance(part, ast.Subscript):
            pending.append(part.value)
        elif isinstance(part, ast.BinOp | ast.UnaryOp):
            pending += [child for child in names.children(part) if isinstance(child, ast.expr)]
        elif call and call.args and _keeps_the_dtype(call):
            pending.append(call.args[call.name == "where" and len(call.args) > 1])
    return found


def _keeps_the_dtype(call: LibraryCall) -> bool:
    return call.qualified in ("reversed", "list") or (call.dtype_argument() is None and call.op.result == "promoted")


def rely_on_no_short_integers(site: Site, array: str) -> None:
    is_short_float = array in widths.given_short_floats(site.scope)
    site.rely_on(Predicate.FLOAT if is_short_float else Predicate.WIDE, array)
