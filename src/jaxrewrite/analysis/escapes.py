"""Whether a Python scalar may become an array: some of its later uses would notice."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from jaxrewrite.analysis import widths
from jaxrewrite.analysis.inference.facts import Facts
from jaxrewrite.analysis.inference.steering import value_paths
from jaxrewrite.analysis.obstacles import Blocked, quoted
from jaxrewrite.language.limits import LARGE_FACTOR
from jaxrewrite.language.names import binds, walk
from jaxrewrite.language.syntax import Update, assigned, index_parts, integer, is_constant
from jaxrewrite.project.roots import is_traced

NOTICING_BUILTINS = ("isinstance", "type", "str", "repr", "hash", "format", "round", "set")
_BY_KEY = ("get", "setdefault", "add", "discard")
_BY_TYPE = (ast.MatchSingleton, ast.MatchClass)


class Notice(NamedTuple):
    """An operand that gives another result as an array than as a Python scalar."""

    operand: ast.expr
    why: str
    only_if_traced: bool = False
    """Whether a concrete array would do, and a tracer raises."""


def scalar_uses(names: Iterable[str], block: Sequence[ast.stmt], facts: Facts) -> Iterator[Blocked]:
    """The uses in the block that work on these Python scalars and would not on arrays. `facts` are the original's."""
    tainted = set(names)
    for statement in block:
        if not tainted:
            return
        # Inside a later loop, its own variables hide those of the same names.
        hidden, inside = (
            (binds(statement.target), set(walk(statement.body))) if isinstance(statement, ast.For) else ([], set())
        )
        for node, here in facts.visit([statement]):
            # Where tracing has begun, such a use failed before too, and is a site of its own.
            notices = (one for one in noticed(node, here) if not (one.only_if_traced and is_traced(here.scope)))
            for operand, why, _ in notices:
                if used := tainted.intersection(value_paths(operand, here)).difference(
                    hidden if node in inside else ()
                ):
                    reason = f"`{min(used)}` would become an array, and {quoted(node)} {why}"
                    yield Blocked(node, reason, "convert it there with int(), float() or bool()")
            if isinstance(node, ast.stmt) and (pair := assigned(node)) and here.value(pair[1]).host:
                tainted.update([pair[0]] if tainted.intersection(value_paths(pair[1], here)) else [])
        if isinstance(statement, ast.Assign) and not tainted.intersection(value_paths(statement.value, facts)):
            tainted.difference_update(binds(statement))
        facts = facts.after([statement])


def noticed(node: ast.AST, facts: Facts) -> Iterator[Notice]:
    match node:
        case ast.Compare(left, [ast.Is() | ast.IsNot()], [right]) if not is_constant(right, None):
            yield from (Notice(side, "tests its identity") for side in (left, right))
        case ast.Compare(left, [ast.In() | ast.NotIn()], [right]):
            if isinstance(right, ast.Set) or facts.value(right).kind == "dict":
                yield Notice(left, "hashes it")
        case ast.Dict(keys):
            yield from (Notice(key, "uses it as a key") for key in keys if key)
        case ast.DictComp(key) | ast.SetComp(key):
            yield Notice(key, "hashes it")
        case ast.Set(items):
            yield from (Notice(item, "hashes it") for item in items)
        case ast.Match(subject, cases) if any(isinstance(case.pattern, _BY_TYPE) for case in cases):
            yield Notice(subject, "tells the two apart")
        case ast.Subscript(base, index):
            if (kind := facts.value(base).kind) in ("dict", "list", "tuple", "str", "numpy"):
                yield Notice(index, "needs it in Python", only_if_traced=kind != "dict")
            cuts = (part for part in index_parts(index) if isinstance(part, ast.Slice) and not facts.traced(part))
            yield from (Notice(cut, "needs it at trace time", only_if_traced=True) for cut in cuts)
        case ast.FormattedValue(value) if facts.value(value).dtype not in ("int", "bool") or node.conversion != -1:
            yield Notice(value, "formats it")
        case ast.BinOp(left, _, right):
            yield from (Notice(factor, "could pass 32 bits") for factor in _overflowing(node, facts))
            yield from _beside_short_integers(left, right, facts)
        case ast.AugAssign(left, _, right):
            yield from _beside_short_integers(left, right, facts)
        case ast.Call() if call := facts.call(node):
            is_serialiser = call.qualified.startswith(("json.", "yaml."))
            if is_serialiser or (call.library == "builtin" and call.name in NOTICING_BUILTINS):
                yield from (Notice(argument, "tells the two apart") for argument in call.args)
            if call.qualified == "print":
                yield from (Notice(a, "prints it") for a in call.args if facts.value(a).dtype not in ("int", "bool"))
            yield from (Notice(one, "needs it at trace time", only_if_traced=True) for one in call.concrete_arguments())
        case ast.Call(ast.Attribute(_, method), [key, *_]) if method in _BY_KEY and not Update.of(node):
            yield Notice(key, "may hash it")


def _beside_short_integers(left: ast.expr, right: ast.expr, facts: Facts) -> Iterator[Notice]:
    """A Python integer takes the dtype of the array that it meets, and wraps around with it."""
    for scalar, other in ((left, right), (right, left)):
        value = facts.value(scalar)
        if value.kind == "number" and value.dtype == "int" and facts.value(other).kind in ("array", "unknown"):
            if widths.carries(other, widths.short_integers(facts.scope.original)):
                yield Notice(scalar, "would no longer wrap around in fewer than 32 bits")


def _overflowing(node: ast.BinOp, facts: Facts) -> list[ast.expr]:
    """The operands of a product of Python integers that a count of ordinary size would take past 32 bits."""
    value = facts.value(node)
    if value.kind != "number" or value.dtype == "float":
        return []
    if isinstance(node.op, ast.Pow | ast.LShift):
        return [] if isinstance(node.op, ast.Pow) and integer(node.right) in (0, 1, 2) else [node.left, node.right]
    factors = _factors(node)
    constants = [poly.constant if (poly := facts.poly(factor)) else None for factor in factors]
    is_large = any(abs(constant or 0) > LARGE_FACTOR for constant in constants)
    return factors if len(factors) > 1 and (is_large or constants.count(None) > 2) else []


def _factors(node: ast.expr) -> list[ast.expr]:
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult):
        return [*_factors(node.left), *_factors(node.right)]
    return [node]
