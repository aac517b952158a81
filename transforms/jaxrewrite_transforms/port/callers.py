"""What a function's callers do that would break, or go wrong, once it works on JAX arrays."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator

from jaxrewrite.api import Blocked, Scope, callers_of, library, names, quoted, syntax

Writes = Callable[[ast.Call], list[ast.expr]]


def writes_to_result(call: ast.Call, code: list[ast.stmt], passed: Writes) -> ast.AST | None:
    """The first place where the code writes to what the call returned, or to a view of it."""
    held: set[str | None] = set()
    for node in names.walk(code):
        if isinstance(node, ast.Assign | ast.AnnAssign | ast.For):
            value = node.iter if isinstance(node, ast.For) else node.value
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            parts = [part for target in targets for part in getattr(target, "elts", [target])]
            sources = getattr(value, "elts", [value])
            if any(source and (_base(source) is call or _holder(source) in held) for source in sources):
                held.update(path for part in parts if (path := syntax.path_of(part)))
    arrays = _written(code, passed)
    return next((at for at, array in arrays if _base(array) is call or _holder(array) in held), None)


def writes_to_argument(call: ast.Call, code: list[ast.stmt], passed: Writes) -> bool:
    """Whether the code may change an array that it has passed, while JAX is still reading it."""
    given = {_holder(value) for value in (*call.args, *(item.value for item in call.keywords))} - {None}
    loops = [n for n in names.walk(code) if isinstance(n, ast.For | ast.While) and call in names.walk(n)]
    start = min(node.lineno for node in (call, *loops))
    augmented = [(node, node.target) for node in names.walk(code) if isinstance(node, ast.AugAssign)]
    return any(
        _holder(array) in given and syntax.line_of(at) >= start and call not in names.walk(at)
        for at, array in (*_written(code, passed), *augmented)
    )


def _written(code: list[ast.stmt], passed: Writes) -> Iterator[tuple[ast.AST, ast.expr]]:
    for node in names.walk(code):
        if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store) and not syntax.path_of(node):
            yield node, node.value
        elif isinstance(node, ast.Call):
            arrays = [*passed(node), *(item.value for item in node.keywords if item.arg == "out")]
            if isinstance(node.func, ast.Attribute):
                arrays += [node.func.value] if node.func.attr in library.IN_PLACE_METHODS else []
                arrays += node.args[:1] if node.func.attr in library.IN_PLACE_FUNCTIONS else []
            yield from ((node, array) for array in arrays)


def _base(node: ast.expr) -> ast.expr:
    """The array that an expression is a view of."""
    while True:
        if (isinstance(node, ast.Subscript) and not syntax.path_of(node)) or (
            isinstance(node, ast.Attribute) and node.attr in ("T", "flat", "real", "imag")
        ):
            node = node.value
        elif isinstance(node, ast.Call) and getattr(node.func, "attr", "") in ("reshape", "ravel", "copy", "astype"):
            # In JAX a copy is no more writable than its original.
            node = getattr(node.func, "value", node.func)
        else:
            return node


def _holder(node: ast.expr) -> str | None:
    return syntax.path_of(_base(node))


def require_no_writer_elsewhere(scope: Scope) -> None:
    """Raises `Blocked` if another file of the project writes to the function's result."""
    for call, caller in calls_of(scope):
        if caller.module is not scope.module and (at := writes_to_result(call, own_code(caller), lambda _: [])):
            raise refusal(scope.node, at, f"{caller.module.file.name}:{syntax.line_of(at)}")


def calls_of(scope: Scope) -> list[tuple[ast.Call, Scope]]:
    """Each with the top-level function, or the module, that it is in."""
    return [(call.node, call.caller.unit) for call in callers_of(scope) if not call.is_handed]


def own_code(scope: Scope) -> list[ast.stmt]:
    return [s for s in scope.body if scope.parent or not isinstance(s, ast.FunctionDef | ast.ClassDef)]


def refusal(where: ast.AST, write: ast.AST, place: str) -> Blocked:
    reason = f"its result would be a JAX array, and a caller writes to it: {quoted(write)} at {place}"
    return Blocked(where, reason, "wrap that call in np.array(...)")
