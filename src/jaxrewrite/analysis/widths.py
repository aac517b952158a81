"""Dtypes of 8 or 16 bits, as they are passed or as the code names them. They round and wrap where wider ones do not."""

from __future__ import annotations

import ast
from collections.abc import Iterable

from jaxrewrite.language import names, syntax
from jaxrewrite.project.graph import origins_of_variable
from jaxrewrite.project.program import Scope, kept_for_each_version

Flow = tuple[str, ast.expr]
_FLOATS = frozenset({"float16", "bfloat16"})
_INTEGERS = frozenset({"int8", "uint8", "int16", "uint16"})


def has_short_floats(scope: Scope) -> bool:
    """A running total in 16 bits rounds at each step, and stalls where `sum` and `cumsum` go on."""
    return bool(given_short_floats(scope)) or _names_one(scope.top.body, _FLOATS)


def given_short_floats(scope: Scope) -> set[str]:
    return _passed(scope, _FLOATS)


def given_integer_arrays(scope: Scope) -> set[str]:
    return _passed(scope, _INTEGERS | {"int32", "uint32", "int64"})


@kept_for_each_version
def has_short_numbers(scope: Scope) -> bool:
    """Whether a form that asserts 32 bits would raise on what the project gives it."""
    return has_short_floats(scope) or bool(short_integers(scope))


@kept_for_each_version
def short_integers(scope: Scope) -> set[str]:
    """The variables that may hold them."""
    found, flows = _passed(scope, _INTEGERS), flows_in(scope.nodes)
    while more := {name for name, value in flows if carries(value, found)} - found:
        found |= more
    return found


def flows_in(nodes: Iterable[ast.AST]) -> list[Flow]:
    """Each variable with each value that it is given, or that it takes its entries from."""
    flows = []
    for node in nodes:
        match node:
            case ast.Assign(targets, value):
                flows += [flow for target in targets for flow in _unpacked(target, value)]
            case ast.For(target, value) | ast.comprehension(target, value) | ast.AugAssign(target, _, value):
                flows += _unpacked(target, value)
            case ast.AnnAssign(target, _, ast.expr() as value):
                flows += _unpacked(target, value)
    return flows


def _unpacked(target: ast.expr, value: ast.expr) -> list[Flow]:
    match target, value:
        case ast.Tuple([_, item]), ast.Call(ast.Name("enumerate"), [walked, *_]):
            return _unpacked(item, walked)
        case ast.Tuple(items), ast.Tuple(parts) | ast.Call(ast.Name("zip"), parts) if len(items) == len(parts):
            return [pair for item, part in zip(items, parts, strict=True) for pair in _unpacked(item, part)]
    return [(name, value) for name in names.binds(target)]


def carries(node: ast.AST, narrow: set[str]) -> bool:
    match node:
        case ast.Call(ast.Attribute(_, "astype"), args) if "dtype" not in syntax.text(ast.Tuple(args)):
            return _names_one(args, _INTEGERS)
        case ast.Attribute(_, "shape" | "size" | "ndim") | ast.Call(ast.Name("len" | "int")):
            return False
        case ast.Subscript(array):
            return carries(array, narrow)
    spelt = syntax.path_of(node) in narrow or _word(node) in _INTEGERS
    return spelt or any(carries(child, narrow) for child in names.children(node))


def _passed(scope: Scope, dtypes: frozenset[str]) -> set[str]:
    """The parameters that a recording or a call in the project shows to be so narrow."""
    scope = scope.original
    found = {path for path, seen in scope.run.passed() if seen.dtype in dtypes}
    for name in scope.parameters:
        makers = (origin.what for origin in origins_of_variable(scope, name))
        if any(_makes_one(maker, dtypes) for maker in makers):
            found.add(name)
    return found


def _makes_one(maker: object, dtypes: frozenset[str]) -> bool:
    """Arithmetic with a Python number keeps the dtype."""
    if isinstance(maker, ast.BinOp | ast.UnaryOp):
        return any(_makes_one(operand, dtypes) for operand in names.children(maker))
    return isinstance(maker, ast.Call) and _names_one(_type_arguments(maker), dtypes)


def _type_arguments(call: ast.Call) -> list[ast.AST]:
    """The parts of a call that may name the dtype of its result."""
    parts = [call.func, *call.args, *(item.value for item in call.keywords)]
    return [ast.Constant(str(_word(part))) for part in parts]


def _names_one(code: names.Code, dtypes: frozenset[str]) -> bool:
    return any(_word(node) in dtypes for node in names.walk(code))


def _word(node: ast.AST) -> object:
    return node.value if isinstance(node, ast.Constant) else getattr(node, "attr", getattr(node, "id", None))
