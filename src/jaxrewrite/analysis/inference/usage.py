"""What the way that a function uses its parameters says about them."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace

from jaxrewrite.analysis.inference.facts import Facts, Inference
from jaxrewrite.analysis.values import ARRAY, Stage, Value, number
from jaxrewrite.assumptions import Assumption, Predicate, Source
from jaxrewrite.language.library import ARRAY_METHODS, METADATA
from jaxrewrite.language.names import binds, children, reads, walk
from jaxrewrite.language.naming import Named, last_word
from jaxrewrite.language.syntax import (
    assigned,
    definitions_in,
    index_parts,
    integer,
    is_generated,
    path_of,
    root_of,
    text,
)
from jaxrewrite.project.program import Scope

ARRAY_ATTRIBUTES = (ARRAY_METHODS - {"copy"}) | {"shape", "ndim", "size", "dtype", "at", "T"}
_LOCATORS = ("numpy.where", "numpy.nonzero", "numpy.flatnonzero", "numpy.argwhere")


def _own_path(scope: Scope, node: ast.AST) -> str | None:
    is_own = root_of(node) in scope.parameters and getattr(node, "attr", "") not in METADATA
    return path_of(node) if is_own else None


def from_use(scope: Scope, inference: Inference) -> Iterator[tuple[str, Value]]:
    facts = Facts(inference, scope, {})
    # What is done with a name after it has been given a new value says nothing of the argument.
    last_line = {
        name: statement.end_lineno or 0
        for statement in reversed(scope.body)
        if not is_generated(statement)
        for name in binds(statement)
    }
    on_host: list[tuple[str, Value]] = []
    definitions = dict(pair for node in scope.nodes if isinstance(node, ast.stmt) and (pair := assigned(node)))

    counters, selectors = _counters(scope), set(_shared_selectors(scope))

    def path(node: ast.AST) -> str | None:
        fresh = getattr(node, "lineno", 0) <= last_line.get(root_of(node) or "", 1 << 30)
        return _own_path(scope, node) if fresh else None

    for node in scope.nodes:
        match node:
            case ast.Attribute(base, name) if name in ARRAY_ATTRIBUTES and (where := path(base)):
                yield where, ARRAY
            case ast.Attribute(base, "items" | "keys" | "values" | "get") if where := path(base):
                yield where, Value(kind="dict")
            case ast.Attribute(base, "append" | "extend") if where := path(base):
                yield where, Value(kind="list")
            case ast.Subscript(base, index):
                if (where := path(base)) and isinstance(index, ast.Tuple):
                    yield where, ARRAY
                elif where and isinstance(index, ast.Constant) and isinstance(index.value, str):
                    yield where, Value(kind="dict")
                for part in index_parts(index):
                    terms = list(_terms_of(part, definitions))
                    if not counters.isdisjoint(map(path_of, terms)):
                        yield from ((where, Value(dtype="int")) for where in map(path, terms) if where)
                    for where in filter(None, map(path, _masks_in(part, definitions, part in selectors))):
                        source: Source = "use" if _is_combined(where, scope) else "name"
                        told = Assumption.that(Predicate.BOOLEAN, where, function=scope.name, source=source)
                        yield where, replace(ARRAY, dtype="bool", basis=frozenset([told]))
            case ast.BinOp(left, ast.MatMult(), right):
                yield from ((where, ARRAY) for where in map(path, (left, right)) if where)
            case ast.Call(function, args):
                call = facts.call(node) if facts.qualified(function) else None
                if call and call.library == "numpy" and args and (where := path(args[0])):
                    if args[0] not in call.concrete_arguments():
                        on_host.append((where, Value(kind="numpy")))
                elif call and call.qualified == "range":
                    yield from ((where, number("int", stage=Stage.OPEN)) for where in map(path, args) if where)
                    summed = (term for arg in args if not path(arg) for term in _terms_of(arg, definitions))
                    yield from ((where, Value(dtype="int")) for where in map(path, summed) if where)
                elif isinstance(function, ast.Name) and (where := path(function)):
                    yield where, Value(Stage.STATIC, "callable")
    yield from ((where, value) for node, value in _ranks_from_use(scope, facts) if (where := path(node)))
    yield from on_host if "at" not in scope.words else ()


def _counters(scope: Scope) -> set[str]:
    loops = (node for node in scope.nodes if isinstance(node, ast.For | ast.comprehension))
    calls = ((loop, loop.iter.func) for loop in loops if isinstance(loop.iter, ast.Call))
    return {text(loop.target) for loop, function in calls if scope.dotted(function) == "range"}


def _terms_of(index: ast.expr, definitions: Mapping[str, ast.expr]) -> Iterator[ast.expr]:
    """What an index adds up or multiplies. If any of it were a float, the index would be one."""
    if isinstance(index, ast.BinOp) and isinstance(index.op, ast.Add | ast.Sub | ast.Mult):
        yield from (term for side in (index.left, index.right) for term in _terms_of(side, definitions))
    elif isinstance(index, ast.Call) and text(index.func) in ("min", "max") and len(index.args) > 1:
        # An operand that is only a name may be an infinity that stands for no limit.
        yield from (term for arg in index.args if isinstance(arg, ast.BinOp) for term in _terms_of(arg, definitions))
    elif isinstance(index, ast.Name) and index.id in definitions:
        yield from _terms_of(definitions[index.id], {n: v for n, v in definitions.items() if n != index.id})
    else:
        yield index


def _ranks_from_use(scope: Scope, facts: Facts) -> Iterator[tuple[ast.expr, Value]]:
    """Python takes the truth only of a single value, and `range(x.size)` counts the items only of a vector."""
    loops = [node for node in scope.nodes if isinstance(node, ast.For | ast.comprehension)]
    counters = _counters(scope)
    rows = (pair for loop in loops for pair in rows_taken(loop.target, loop.iter, facts))
    walked = {text(item): array for item, array in rows if path_of(array)}
    counters |= {
        name
        for node in scope.nodes
        if isinstance(node, ast.AugAssign) and integer(node.value) is not None and (name := path_of(node.target))
    }
    bindings = Counter(
        node.id for node in scope.nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
    )

    definitions: dict[str, list[ast.expr]] = {}
    for statement in scope.nodes:
        for name, value in definitions_in(statement) if isinstance(statement, ast.stmt) else ():
            definitions.setdefault(name, []).append(value)
    # A variable that is set afresh in several places may be another thing each time.
    definitions = {
        n: values for n, values in definitions.items() if sum(bool(reads(v)) and n not in reads(v) for v in values) <= 1
    }

    def ranked(node: ast.expr, rank: int) -> tuple[ast.expr, Value]:
        told = Assumption.that(Predicate.RANK, text(node), function=scope.name, value=rank, source="use")
        return node, Value(shape=(None,) * rank, basis=frozenset([told]))

    for loop in loops:
        called = {node.func for node in walk(loop.iter) if isinstance(node, ast.Call)}
        sizes = [n for n in walk(loop.iter) if isinstance(n, ast.Attribute) and n.attr == "size" and n not in called]
        for size in sizes if text(loop.target) in counters else ():
            if any(
                isinstance(node, ast.Subscript) and path_of(node.value) == path_of(size.value) for node in scope.nodes
            ):
                yield ranked(size.value, 1)
    for node in scope.nodes:
        compares = (
            walk(node.test, (ast.Call, ast.Subscript)) if isinstance(node, ast.If | ast.While | ast.IfExp) else ()
        )
        pending = [
            c
            for c in compares
            if isinstance(c, ast.Compare) and isinstance(c.ops[0], ast.Lt | ast.LtE | ast.Gt | ast.GtE)
        ]
        operands = [part for compare in pending for part in elementwise_operands(compare, facts)]
        for operand in operands:
            # Each definition of a variable that is tested gives a scalar too, unless a later one reduces it.
            found = definitions.pop(getattr(operand, "id", ""), [])
            parts = [part for value in found for part in elementwise_operands(value, facts)]
            if not any(text(operand) in reads(part) and not isinstance(part, ast.Name) for part in parts):
                operands += parts
            if isinstance(operand, ast.Name) and operand.id in walked and bindings[operand.id] == 1:
                yield ranked(walked[operand.id], 1)
            elif isinstance(operand, ast.Subscript) and text(operand.slice) in counters:
                yield ranked(operand.value, 1)
            elif path_of(operand):
                yield ranked(operand, 0)


def rows_taken(target: ast.expr, iterable: ast.expr, facts: Facts) -> Iterator[tuple[ast.expr, ast.expr]]:
    """Each target of a loop with the array whose rows it takes."""
    if not isinstance(iterable, ast.Call):
        yield target, iterable
    elif (name := facts.qualified(iterable.func)) == "reversed" and iterable.args:
        yield from rows_taken(target, iterable.args[0], facts)
    elif name in ("zip", "enumerate") and isinstance(target, ast.Tuple):
        for part, source in zip(target.elts[name == "enumerate" :], iterable.args, strict=False):
            yield from rows_taken(part, source, facts)


def elementwise_operands(node: ast.expr, facts: Facts) -> Iterator[ast.expr]:
    call = facts.call(node) if isinstance(node, ast.Call) and facts.qualified(node.func) else None
    if call and call.op.role == "elementwise":
        parts = list(call.args)
    elif isinstance(node, ast.Compare | ast.UnaryOp) or (
        isinstance(node, ast.BinOp) and not isinstance(node.op, ast.MatMult)
    ):
        parts = [child for child in children(node) if isinstance(child, ast.expr)]
    else:
        yield node
        return
    for part in parts:
        yield from elementwise_operands(part, facts)


def _masks_in(index: ast.expr, definitions: Mapping[str, ast.expr], sure: bool = False) -> Iterator[ast.expr]:
    """What an index is made from that has to be boolean, going by its name or by what it is combined with."""
    match index:
        case ast.UnaryOp(ast.Invert(), operand):
            yield from _masks_in(operand, definitions, True)
        case ast.BinOp(left, ast.BitAnd() | ast.BitOr(), right):
            sure = any(isinstance(side, ast.Compare) or _is_mask_name(path_of(side) or "_") for side in (left, right))
            for side in (left, right):
                yield from _masks_in(side, definitions, sure)
        case ast.Call(ast.Attribute(array, "reshape" | "ravel" | "flatten" | "squeeze")):
            yield from _masks_in(array, definitions, sure)
        case ast.Call(ast.Attribute(_, "asarray" | "array"), [array], []):
            yield from _masks_in(array, definitions, sure)
        case _ if where := path_of(index):
            sure = sure or _is_mask_name(where)
            yield from [index] if sure else ()
            if where in definitions:
                others = {name: value for name, value in definitions.items() if name != where}
                yield from _masks_in(definitions[where], others, sure)
        case ast.Subscript(array) if sure or Named.HOLDS_MASKS.fits(path_of(array) or ""):
            yield from _masks_in(array, definitions, sure)


def _is_combined(path: str, scope: Scope) -> bool:
    """Whether it meets a comparison in `&` or `|`, or is an index under `~`."""
    for node in scope.nodes:
        match node:
            case ast.Subscript(_, ast.UnaryOp(ast.Invert(), operand)) if path_of(operand) == path:
                return True
            case ast.BinOp(left, ast.BitAnd() | ast.BitOr(), right) if path in map(path_of, (left, right)):
                if isinstance(left, ast.Compare) or isinstance(right, ast.Compare):
                    return True
    return False


def _is_mask_name(path: str) -> bool:
    return Named.MASK.fits(last_word(path)) and not Named.POSITIONS.fits(last_word(path))


def _shared_selectors(scope: Scope) -> Iterator[ast.expr]:
    """Indices that are masks: those that `where` also turns into positions, and states such as `infected`."""
    calls = (node for node in scope.nodes if isinstance(node, ast.Call) and len(node.args) == 1)
    located = {text(call.args[0]) for call in calls if (scope.dotted(call.func) or "").endswith(_LOCATORS)}
    picks: dict[str, dict[str, ast.expr]] = {}
    for node in scope.nodes:
        if isinstance(node, ast.Subscript) and (index := path_of(node.slice)):
            picks.setdefault(index, {})[text(node.value)] = node.slice
    for index, arrays in picks.items():
        if index in located or (len(arrays) > 1 and Named.STATE_OF_EACH.fits(last_word(index))):
            yield from arrays.values()
