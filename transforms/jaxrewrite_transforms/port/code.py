"""Small helpers for reading and rebuilding in-place code."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Sequence

from jaxrewrite.api import METADATA, Block, Facts, at_entry, names, syntax

HOST_LIBRARIES = ("numpy", "scipy", "numba")


def facts_at(block: Sequence[ast.stmt], facts: Facts) -> dict[ast.AST, Facts]:
    """What holds at each statement and expression, in local functions too."""
    found: dict[ast.AST, Facts] = {}
    for node, here in facts.visit(block):
        found[node] = here
        if isinstance(node, ast.FunctionDef):
            found |= facts_at(node.body, at_entry(here.scope.nested(node), here, with_callers=False))
    return found


def each_statement(block: Block, change: Callable[[ast.stmt], Block]) -> Block:
    """Outermost first, put `change(statement)` for each statement, in local functions too."""
    result = []
    for statement in (new for old in block for new in change(old)):
        fields = [name for name in syntax.BLOCK_FIELDS if getattr(statement, name, None)]
        inner = {name: each_statement(getattr(statement, name), change) for name in fields}
        result.append(syntax.changed(statement, **inner))
    return result


def in_place_of(original: ast.stmt, statement: ast.stmt) -> ast.stmt:
    """The statement, marked as standing on the original's line, so that comments and refusals follow it."""
    return ast.copy_location(statement, original) if not syntax.is_generated(original) else statement


def loaded(target: ast.expr) -> ast.expr:
    return syntax.changed(target, ctx=ast.Load())


def whole(array: ast.expr) -> ast.expr:
    """`array[...]` as a target."""
    return ast.Subscript(array, ast.Constant(...), ast.Store())


def is_whole(index: ast.expr) -> bool:
    parts = syntax.index_parts(index)
    return all(syntax.is_full_slice(part) or syntax.is_constant(part, ...) for part in parts)


def stored(statement: ast.AST) -> ast.expr | None:
    """What a statement changes in place, if that is an array: the target of `a[i] = v` or of `a += v`."""
    match statement:
        case ast.Assign([ast.Subscript() as target]) | ast.AugAssign(target):
            return target
    return None


def array_of(target: ast.expr) -> str | None:
    """The name of the array that a target such as `a[i].T[j]` is a part of. None if an object holds it."""
    while isinstance(target, ast.Subscript | ast.Attribute | ast.Call):
        if isinstance(target, ast.Attribute) and target.attr not in ("T", "ravel", "reshape"):
            return None
        if isinstance(target, ast.Subscript) and syntax.path_of(target):
            return None
        target = target.func if isinstance(target, ast.Call) else target.value
    return target.id if isinstance(target, ast.Name) else None


def values_read(node: ast.AST) -> Iterator[str]:
    """The names whose values, and not just whose shapes, the code reads."""
    if isinstance(node, ast.Name):
        yield node.id
    elif not is_metadata(node):
        for child in names.children(node):
            yield from values_read(child)


def is_metadata(node: ast.AST) -> bool:
    if isinstance(node, ast.Call):
        return getattr(node.func, "attr", getattr(node.func, "id", "")) in ("len", "shape", "ndim", "size")
    return isinstance(node, ast.Attribute) and node.attr in METADATA


def flows(block: Sequence[ast.stmt]) -> list[tuple[str, ast.expr]]:
    """Each name with each expression that its value may come from, whatever the order of the statements."""
    found = []
    for node in names.walk(block):
        if isinstance(node, ast.stmt) and (pairs := syntax.definitions_in(node)):
            found += pairs
        elif isinstance(node, ast.Assign | ast.AugAssign):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            roots = [*names.binds(targets), *filter(None, map(syntax.root_of, targets))]
            found += [(name, node.value) for name in roots]
        elif isinstance(node, ast.For | ast.comprehension):
            found += [(name, node.iter) for name in names.binds(node.target)]
    return found


def sources(wanted: set[str], block: Sequence[ast.stmt]) -> set[str]:
    """These names, and all that they are computed from."""
    found, pairs = set(wanted), flows(block)
    while more := {read for name, value in pairs if name in found for read in values_read(value)} - found:
        found |= more
    return found


def dependents(given: set[str], block: Sequence[ast.stmt]) -> set[str]:
    """These names, and all that is computed from them."""
    found, pairs = set(given), flows(block)
    while more := {name for name, value in pairs if not found.isdisjoint(values_read(value))} - found:
        found |= more
    return found


def is_scalar(part: ast.expr, facts: Facts) -> bool:
    value = facts.value(part)
    return value.rank == 0 and value.dtype != "bool"


def is_basic(part: ast.expr, facts: Facts) -> bool:
    """Whether a part of an index is one that NumPy answers with a view."""
    plain = isinstance(part, ast.Slice) or syntax.is_constant(part, ...) or facts.value(part).kind == "none"
    return plain or is_scalar(part, facts)
