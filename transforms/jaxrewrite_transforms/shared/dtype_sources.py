"""Which arrays an expression has its dtype from, and the assumption that they hold no short integers."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence

from jaxrewrite.api import (
    MAX_CALL_DEPTH,
    Facts,
    LibraryCall,
    Predicate,
    Scope,
    Site,
    callee_of,
    library,
    names,
    syntax,
    values_given,
    widths,
)

IsSource = Callable[[ast.expr], bool]
_SAME_DTYPE = ("T", "mT", "at", "real", "dtype")


def arrays_behind(node: ast.expr, facts: Facts, flows: Sequence[widths.Flow], is_source: IsSource) -> list[str]:
    """The sources whose dtype an expression may have. It is wide if one of them is."""
    return [syntax.text(source) for source in _sources([node], facts, flows, is_source)]


def _sources(nodes: list[ast.expr], facts: Facts, flows: Sequence[widths.Flow], is_source: IsSource) -> list[ast.expr]:
    found, pending, followed = [], list(nodes), set()
    for part in pending:
        path = syntax.path_of(part)
        if isinstance(part, ast.Attribute) and part.attr in _SAME_DTYPE:
            pending.append(part.value)
        elif not path:
            pending += _operands(part, facts)
        elif path not in followed:
            followed.add(path)
            if is_source(part):
                found.append(part)
            else:
                pending += [value for name, value in reversed(flows) if name == path] or _operands(part, facts)
    return found


def _operands(node: ast.expr, facts: Facts) -> list[ast.expr]:
    """Those that it may have its dtype from."""
    match node:
        case ast.Subscript(inner) | ast.Starred(inner) | ast.ListComp(inner) | ast.GeneratorExp(inner):
            return [inner]
        case ast.BinOp() | ast.UnaryOp() | ast.List() | ast.Tuple():
            return [child for child in names.children(node) if isinstance(child, ast.expr)]
        case ast.Dict(_, entries):
            return _arrays_among(entries, facts)
        case ast.Attribute(owner) if facts.value(owner).kind == "object":
            return [owner]
        case ast.IfExp(_, one, other):
            return [one, other]
        case ast.Call(ast.Attribute(slot)) if syntax.is_at(slot):
            return [slot]
        case ast.Call() if callee := callee_of(node.func, facts):
            return _returned_of(callee, node, facts)
        case ast.Call() if call := facts.call(node):
            return _of_library_call(call, facts)
        case ast.Call(_, args):
            return _arrays_among(args, facts)
    return []


def _of_library_call(call: LibraryCall, facts: Facts) -> list[ast.expr]:
    if dtype := call.dtype_argument():
        return [dtype] if getattr(dtype, "attr", "") == "dtype" else []
    if call.library == "builtin":
        return list(call.args) if call.name in ("abs", "max", "min", "sum", "reversed", "list") else []
    if call.op.result is None and call.name not in library.COSTLY and ".random." not in call.qualified:
        return _arrays_among(call.args[:1], facts)
    is_a_count = call.op.role == "reduction" and any(facts.value(arg).dtype == "bool" for arg in call.args[:1])
    if call.op.result != "promoted" or is_a_count:
        return []
    args = call.args[call.name in ("where", "einsum") :]
    return list(args if call.op.role == "elementwise" else args[:1])


def _arrays_among(args: Sequence[ast.expr], facts: Facts) -> list[ast.expr]:
    """Of what goes into a container or into code out of sight. The rest may be anything, such as a tree of weights."""
    return [arg for arg in args if not syntax.path_of(arg) or facts.value(arg).kind in ("array", "numpy")]


def _returned_of(callee: Scope, call: ast.Call, facts: Facts) -> list[ast.expr]:
    """The arguments, and the variables that the caller sees too, whose dtype a function may hand back."""
    given = callee.arguments(call)
    if given is None or facts.depth >= MAX_CALL_DEPTH:
        return _arrays_among(call.args, facts)
    if callee.receiver:
        is_method = isinstance(call.func, ast.Attribute) and call.func.attr == callee.word
        given[callee.receiver] = getattr(call.func, "value", call.func) if is_method else call.func
    inside = facts.inference.entry(callee, facts, values_given(callee, call, facts))
    results = [node.value for node in names.walk_scope(callee.body) if isinstance(node, ast.Return) and node.value]

    def is_in_sight(part: ast.expr) -> bool:
        root = str(syntax.root_of(part))
        homes = {(home.module, home.name) for home in (callee.home_of(root), facts.scope.home_of(root))}
        return root in given or len(homes) == 1

    parts = _sources(results, inside, widths.flows_in(callee.nodes), is_in_sight)
    return [syntax.substitute(part, given) for part in parts]


def rely_on_no_short_integers(site: Site, arrays: Sequence[str]) -> None:
    """In one of the arrays: a float, if there is one, since the others may well be bytes or a mask."""
    floats = [array for array in arrays if site.value(array).dtype == "float"]
    for array in (floats or arrays)[:1]:
        is_short_float = array in widths.given_short_floats(site.scope)
        site.rely_on(Predicate.FLOAT if is_short_float else Predicate.WIDE, array)
