"""The value of an expression, from the values of its parts."""

from __future__ import annotations

import ast

from jaxrewrite.analysis.inference import call_results
from jaxrewrite.analysis.inference.callees import result_of_call
from jaxrewrite.analysis.inference.facts import Facts, closure
from jaxrewrite.analysis.inference.outer_names import imported_value, outer_value
from jaxrewrite.analysis.inference.result_shapes import matrix_product
from jaxrewrite.analysis.poly import SIZE, Poly
from jaxrewrite.analysis.ranges import quotient
from jaxrewrite.analysis.values import (
    UNKNOWN,
    Kind,
    Stage,
    Value,
    broadcast,
    chosen_by,
    container,
    derived,
    element,
    entry_of,
    join,
    kin_of,
    number,
    promoted,
    revised,
    sequence,
)
from jaxrewrite.language.library import Dtype
from jaxrewrite.language.names import children
from jaxrewrite.language.syntax import index_parts, integer, is_constant, is_full_slice, path_of
from jaxrewrite.project.classes import ancestry, members_named, method_of
from jaxrewrite.project.graph import calls_at, origins_of
from jaxrewrite.project.program import Scope
from jaxrewrite.project.roots import is_traced

NUMBER_NAMES = ("pi", "e", "inf", "nan", "tau", "euler_gamma")
CONTAINERS = ("list", "tuple", "str", "dict")


def infer(node: ast.expr, facts: Facts) -> Value:
    if (path := path_of(node)) and (known := facts.bound.get(path)):
        return known if known.stage != Stage.OPEN or isinstance(node, ast.Name) else _in_its_whole(known, node, facts)
    match node:
        case ast.Constant(constant):
            return _constant(constant)
        case ast.Name(name):
            return outer_value(facts.scope, name, facts.inference)
        case ast.Attribute():
            return _attribute(node, facts)
        case ast.Subscript():
            return _subscript(node, facts)
        case ast.Call():
            return call_results.result_of(node, facts)
        case ast.BinOp(left, op, right):
            return _binary(facts.value(left), op, facts.value(right))
        case ast.UnaryOp(op, operand):
            value = facts.value(operand)
            if isinstance(op, ast.Not):
                return derived([value], kind="number", dtype="bool", shape=())
            poly = -value.poly if isinstance(op, ast.USub) and value.poly else None
            return revised(broadcast([value], value.dtype), poly=poly)
        case ast.Compare(left, ops, others):
            values = [facts.value(part) for part in (left, *others)]
            if isinstance(ops[0], ast.Is | ast.IsNot) or any(v.kind in ("str", "none") for v in values):
                return number("bool")
            if isinstance(ops[0], ast.In | ast.NotIn):
                return derived(
                    values[:1] if values[1].kind == "dict" else values, kind="number", dtype="bool", shape=()
                )
            return broadcast(values, "bool").settled()
        case ast.BoolOp(_, parts):
            emptiness = tests_of_emptiness(node)
            return element(
                sequence("tuple", (Value(Stage.STATIC) if p in emptiness else facts.value(p) for p in parts))
            )
        case ast.IfExp(test, body, orelse):
            return chosen_by(facts.value(test), join(facts.value(body), facts.value(orelse)))
        case ast.Tuple(parts) | ast.List(parts):
            kind: Kind = "tuple" if isinstance(node, ast.Tuple) else "list"
            value = sequence(kind, map(facts.value, parts))
            return revised(value, items=None) if any(isinstance(p, ast.Starred) for p in parts) else value
        case ast.ListComp(item) | ast.GeneratorExp(item):
            return derived([facts.in_comprehension(node).value(item)], kind="list")
        case ast.Dict(_, parts):
            entries = sequence("tuple", map(facts.value, parts))
            return container("dict", entries.items or (), outline=element(entries))
        case ast.DictComp(_, item):
            return derived([facts.in_comprehension(node).value(item)], kind="dict")
        case ast.JoinedStr():
            return Value(Stage.STATIC, "str")
        case ast.Lambda():
            return closure(node, facts.scope)
    return derived(facts.value(child) for child in children(node) if isinstance(child, ast.expr))


def tests_of_emptiness(node: ast.BoolOp) -> list[ast.expr]:
    """As in `isinstance(rows, list) and rows and ...`, which looks at no item of `rows`, traced or not."""
    containers: set[str | None] = set()
    found = []
    for part in node.values[:-1] if isinstance(node.op, ast.And) else ():
        match part:
            case ast.Call(ast.Name("isinstance"), [subject, classes]) if path_of(subject):
                if all(path_of(one) in CONTAINERS for one in getattr(classes, "elts", [classes])):
                    containers.add(path_of(subject))
            case _ if path_of(part) in containers:
                found.append(part)
    return found


def _in_its_whole(known: Value, node: ast.expr, facts: Facts) -> Value:
    """A field of a traced pytree is traced, whatever its annotation says."""
    assert isinstance(node, ast.Attribute | ast.Subscript)
    if not facts.value(node.value).surely_traced or not (known.numeric or known.kind == "unknown"):
        return known
    if isinstance(node, ast.Subscript) or _is_named_tuple(node.value, facts):
        return revised(known.as_traced(), host=False, weak=False)
    return known


def _constant(constant: object) -> Value:
    if isinstance(constant, bool):
        return number("bool")
    if isinstance(constant, int):
        return number("int", Poly.of(constant))
    if isinstance(constant, float | complex):
        return number("float")
    return Value(Stage.STATIC, "none" if constant is None else "str" if isinstance(constant, str) else "object")


def _attribute(node: ast.Attribute, facts: Facts) -> Value:
    if qualified := facts.qualified(node):
        if (own := imported_value(facts.scope.module, qualified, facts.inference)) is not UNKNOWN:
            return own
        holder = facts.value(node.value).definition
        if method := method_of(facts.scope.module, holder, node.attr):
            return Value(Stage.STATIC, "callable", definition=method)
        if node.attr in NUMBER_NAMES:
            return number("float")
        return Value(Stage.STATIC, "none" if node.attr == "newaxis" else "unknown")
    base = facts.value(node.value)
    if base.numeric or base.kind == "unknown":
        match node.attr:
            case "shape":
                sizes = base.sizes()
                items = None if sizes is None else tuple(number("int", size) for size in sizes)
                return Value(Stage.STATIC, "tuple", items=items, like=base.like, basis=base.basis)
            case "size":
                total = Poly.of(f"{SIZE}{base.like}.size") if base.like else None
                return revised(number("int", base.size() if base.rank == 1 else total), basis=base.basis)
            case "ndim":
                return number("int")
            case "dtype":
                return Value(Stage.STATIC, "object", base.dtype, basis=base.basis)
            case "T" | "mT":
                sizes = base.sizes()
                shape = sizes[::-1] if sizes is not None and (node.attr == "T" or len(sizes) == 2) else None
                return derived([base], kind=base.kind, dtype=base.dtype, shape=shape)
            case "real" | "imag" | "at":
                return revised(base, poly=None)
    if method := method_of(facts.scope.module, base.definition, node.attr):
        return Value(Stage.STATIC, "callable", definition=method)
    if getter := _getter(node, facts):
        return result_of_call(getter, ast.Call(node, [], []), facts)
    part = _part(base, node.attr)
    # Other pytrees, and arrays themselves, have attributes that stay static.
    return revised(part, doubtful=True) if part.surely_traced and not _is_named_tuple(node.value, facts) else part


def _getter(node: ast.Attribute, facts: Facts) -> Scope | None:
    scope = facts.scope
    if not any(member.is_property for member in members_named(scope.module, node.attr)):
        return None
    calls = calls_at(node, scope)
    return calls[0].callee if len(calls) == 1 else None


def _is_named_tuple(node: ast.expr, facts: Facts) -> bool:
    scope = facts.scope
    classes = [origin.what for origin in origins_of(node, scope)] if is_traced(scope) else []
    return any(name.endswith("NamedTuple") for cls in classes for name in ancestry(scope.module, cls))


def _part(base: Value, name: str) -> Value:
    """An attribute or an entry of a structure."""
    part = derived([base, UNKNOWN] if base.kind == "object" else [base], sometimes=entry_of(base).possible_container)
    return part.labelled(f"{base.like}.{name}") if base.like else part


def _subscript(node: ast.Subscript, facts: Facts) -> Value:
    base, index = facts.value(node.value), facts.value(node.slice)
    position = index.poly.constant if index.poly else None
    if isinstance(node.value, ast.Attribute) and node.value.attr == "shape":
        if isinstance(node.slice, ast.Slice):
            return Value(Stage.STATIC, "tuple", items=_sliced_items(base, node.slice), basis=base.basis)
        return number("int", None if position is None else facts.value(node.value.value).size(position))
    if isinstance(node.slice, ast.Constant) and isinstance(node.slice.value, str):
        return _part(base, node.slice.value)
    if base.kind in CONTAINERS:
        if isinstance(node.slice, ast.Slice):
            return derived([base, index], kind=base.kind, items=_sliced_items(base, node.slice))
        if base.items and position is not None and -len(base.items) <= position < len(base.items):
            return base.items[position]
        item = element(base)
        return revised(chosen_by(index, item), poly=None) if index.traced else item
    kind: Kind = "array" if base.kind == "unknown" and index.traced else base.kind
    parts = index_parts(node.slice)
    result = derived([base, index], kind=kind, dtype=base.dtype, host=base.host and kind != "array")
    if len(parts) == 1 and index.rank == 0 and index.dtype != "bool" and kind != "unknown":
        return revised(result, shape=element(base).shape, like=element(revised(base, kind=kind)).like)
    if any(_varies_in_size(part, facts) for part in parts):
        result = revised(result, ragged=True)
    points = [part for part in parts if not isinstance(part, ast.Slice) and not is_constant(part, ...)]
    if all(integer(part) is not None or is_constant(part, None) for part in points):
        result = revised(result, kin=kin_of(base, sum(1 if is_constant(p, None) else -1 for p in points)))
    return revised(result, shape=indexed_shape(base, parts, facts))


def _varies_in_size(part: ast.expr, facts: Facts) -> bool:
    value = facts.value(part)
    if isinstance(part, ast.Slice):
        return value.traced and not (part.lower and part.upper)
    return value.dtype == "bool" and value.kind in ("array", "unknown") and value.stage != Stage.STATIC


def _sliced_items(base: Value, cut: ast.Slice) -> tuple[Value, ...] | None:
    bounds = [cut.lower, cut.upper, cut.step]
    if base.items is None or any(bound is not None and not integer(bound) for bound in bounds):
        return None
    return base.items[slice(*map(integer, bounds))]


def indexed_shape(base: Value, parts: list[ast.expr], facts: Facts) -> tuple[Poly | None, ...] | None:
    """The shape of `base[parts]`, where each part is a scalar, a slice, `None`, `...` or one integer array."""
    sizes = base.sizes()
    if sizes is None:
        return None
    remaining: list[Poly | None] = list(sizes)
    shape: list[Poly | None] = []
    arrays = 0
    for position, part in enumerate(parts):
        value = facts.value(part)
        if is_constant(part, ...):
            later = sum(facts.value(other).kind != "none" for other in parts[position + 1 :])
            cut = max(len(remaining) - later, 0)
            shape, remaining = shape + remaining[:cut], remaining[cut:]
        elif value.kind == "none":
            shape.append(Poly.of(1))
        elif not remaining:
            return None
        elif isinstance(part, ast.Slice):
            shape.append(_slice_length(part, remaining.pop(0), facts))
        elif value.shape is None or value.dtype == "bool":
            return None
        else:
            arrays += bool(value.shape)
            shape += value.sizes() or ()
            remaining.pop(0)
    if arrays > 1:
        return None
    return tuple(shape + remaining) if not arrays or len(parts) == 1 else (None,) * len(shape + remaining)


def _slice_length(cut: ast.Slice, size: Poly | None, facts: Facts) -> Poly | None:
    if is_full_slice(cut) or (cut.lower is None and cut.upper is None and integer(cut.step) == -1):
        return size
    start = facts.poly(cut.lower) if cut.lower else Poly()
    stop = facts.poly(cut.upper) if cut.upper else size
    if cut.step or start is None or stop is None or size is None:
        return None
    start, stop = (bound + size if (bound.constant or 0) < 0 else bound for bound in (start, stop))
    return stop - start if all(map(facts.ranges.proves, (start, stop - start, size - stop))) else None


def _binary(left: Value, op: ast.operator, right: Value) -> Value:
    for side in (left, right):
        if side.kind in CONTAINERS and "array" not in (left.kind, right.kind):
            both = isinstance(op, ast.Add) and left.items is not None and right.items is not None
            items = (left.items or ()) + (right.items or ()) if both else None
            return derived([left, right], kind=side.kind, items=items)
    dtype: Dtype | None = "float" if isinstance(op, ast.Div) else promoted([left.dtype, right.dtype])
    if isinstance(op, ast.MatMult):
        return matrix_product(left, right)
    if dtype == "bool" and left.kind == right.kind == "number" and isinstance(op, ast.Add | ast.Sub | ast.Mult):
        dtype = "int"
    result = broadcast([left, right], dtype)
    result = result.settled() if isinstance(op, ast.Div) else result
    if left.poly is None or right.poly is None:
        return result
    match op:
        case ast.Add():
            return revised(result, poly=left.poly + right.poly)
        case ast.Sub():
            return revised(result, poly=left.poly - right.poly)
        case ast.Mult() if _is_small(left.poly, right.poly):
            return revised(result, poly=left.poly * right.poly)
        case ast.Pow() if (base := left.poly.constant) is not None and 0 < (power := right.poly.constant or 0) <= 64:
            return revised(result, poly=Poly.of(base**power)) if abs(base) < 1 << 16 else result
        case ast.FloorDiv():
            return revised(result, poly=quotient(left.poly, right.poly))
        case ast.Mod():
            return revised(result, poly=left.poly - right.poly * quotient(left.poly, right.poly))
    return result


def _is_small(left: Poly, right: Poly) -> bool:
    """Whether their product is worth keeping. Squaring again and again would double its size each time."""
    terms = [*left.terms, *right.terms]
    is_short = all(len(atoms) <= 4 and abs(factor) < 1 << 64 for atoms, factor in terms)
    return is_short and len(left.terms) * len(right.terms) <= 16
