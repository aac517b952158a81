"""Rewrites an expression, from its leaves up, into ordinary code or a selection."""

from __future__ import annotations

import ast
from typing import Any

from jaxrewrite.api import LibraryCall, Predicate, Update, callee_of, names, quoted, syntax
from jaxrewrite_transforms.masks import callees, calls, elementwise, products, shapes, updates
from jaxrewrite_transforms.masks.broadcasting import Operand
from jaxrewrite_transforms.masks.indexing import slot_of
from jaxrewrite_transforms.masks.lanes import thin
from jaxrewrite_transforms.masks.selection import Coordinates, Escapes, Selection, Term, is_plain, or_plain
from jaxrewrite_transforms.masks.sources import coordinate, selects
from jaxrewrite_transforms.masks.windows import indexed
from jaxrewrite_transforms.masks.writer import Writer

FIXED_SIZE = "keep the whole array with its mask, or fix the size with `jnp.nonzero(mask, size=..., fill_value=...)`"


def plain(out: Writer, node: ast.expr) -> ast.expr:
    """The expression rewritten, where its size must not depend on the data."""
    term = evaluate(out, node)
    if not isinstance(term, ast.expr):
        raise Escapes(node, f"the shape of {quoted(node)} depends on the data", FIXED_SIZE)
    return term


def operand(out: Writer, node: ast.expr) -> Operand:
    term = evaluate(out, node)
    if not isinstance(term, ast.expr | Selection):
        raise Escapes(node, f"{quoted(node)} holds arrays whose shapes depend on the data", FIXED_SIZE)
    return term


def evaluate(out: Writer, node: ast.expr) -> Term:
    if isinstance(node, ast.Name):
        return out.selections.get(node.id, node)
    if isinstance(node, ast.Constant):
        return node
    with out.using(at=node if not syntax.is_generated(node) or syntax.is_generated(out.at) else out.at):
        return _evaluate(out, node)


def _evaluate(out: Writer, node: ast.expr) -> Term:
    if update := Update.of(node):
        return _update(out, node, update)
    match node:
        case ast.Subscript(ast.Attribute(array, "shape"), index) if (axis := syntax.integer(index)) is not None:
            if isinstance(term := operand(out, array), Selection):
                return shapes.length(out, term, axis)
            return syntax.changed(node, value=syntax.changed(node.value, value=term))
        case ast.Subscript() | ast.Call() if target := indexed(node):
            return _subscript(out, node, *target)
        case ast.Call():
            return _call(out, node)
        case ast.Attribute():
            return _attribute(out, node)
        case ast.BinOp():
            return _binary(out, node)
        case ast.UnaryOp(op, inner) if not isinstance(op, ast.Not):
            if isinstance(term := operand(out, inner), Selection):
                name = elementwise.OPERATORS.get(type(op), "")
                return elementwise.apply(out, name, [term], lambda parts: syntax.changed(node, operand=parts[0]))
            return syntax.changed(node, operand=term)
        case ast.Compare(left, [op], [right]) if not isinstance(op, ast.Is | ast.IsNot | ast.In | ast.NotIn):
            with out.using(differentiable=False):
                sides = [operand(out, left), operand(out, right)]

            def build(parts: Any) -> ast.expr:
                return syntax.changed(node, left=parts[0], comparators=parts[1:])

            return build(sides) if all(map(is_plain, sides)) else elementwise.apply(out, "", sides, build)
        case ast.Tuple(items) | ast.List(items):
            terms = [evaluate(out, item) for item in items]
            return syntax.changed(node, elts=terms) if all(map(is_plain, terms)) else tuple(terms)
        case ast.IfExp():
            return _conditional(out, node)
        case ast.BoolOp(_, [first, *others]):
            head = plain(out, first)
            with out.using(hoists=False):
                return syntax.changed(node, values=[head, *(plain(out, other) for other in others)])
        case ast.Lambda() | ast.ListComp() | ast.SetComp() | ast.GeneratorExp() | ast.DictComp():
            return _nested_scope(out, node)
    rebuilt: ast.expr = _with_plain_parts(out, node)
    return rebuilt


def _with_plain_parts(out: Writer, node: Any) -> Any:
    return syntax.map_children(
        node, lambda child: plain(out, child) if isinstance(child, ast.expr) else _with_plain_parts(out, child)
    )


def _nested_scope(out: Writer, node: ast.Lambda | names.Comprehension) -> ast.expr:
    if isinstance(node, ast.Lambda):
        own, facts = [arg.arg for arg in names.parameters(node)], out.facts.for_child(node, node.body)
    else:
        own, facts = names.binds([g.target for g in node.generators]), out.facts.in_comprehension(node)
        if not out.selections.keys().isdisjoint(set(own) & names.reads(node)):
            out.refuse(f"{quoted(node)} goes through a selection one entry at a time")
    versions = out.versions.copy()
    versions.update(own)
    visible = {name: term for name, term in out.selections.items() if name not in own}
    used = [term for name, term in visible.items() if name in names.reads(node)]
    if any(not names.reads(parts_of(term)).isdisjoint(own) for term in used):
        out.refuse(f"{quoted(node)} reuses the name of a mask")
    with out.using(hoists=False, facts=facts, versions=versions, selections=visible):
        result: ast.expr = _with_plain_parts(out, node)
    return result


def parts_of(term: Selection | Coordinates) -> list[ast.expr]:
    return [term.lanes.mask] if isinstance(term, Coordinates) else [term.full, *(lanes.mask for lanes in term.lanes)]


def _conditional(out: Writer, node: ast.IfExp) -> Term:
    test = plain(out, node.test)
    with out.using(hoists=False):
        yes, no = operand(out, node.body), operand(out, node.orelse)
    if isinstance(yes, ast.expr) and isinstance(no, ast.expr):
        return syntax.changed(node, test=test, body=yes, orelse=no)
    if not isinstance(yes, Selection) or not isinstance(no, Selection) or yes.dims != no.dims:
        out.refuse(f"the two sides of {quoted(node)} select different entries", "write it as an `if` statement")
    return Selection(syntax.changed(node, test=test, body=yes.full, orelse=no.full), yes.dims)


def _binary(out: Writer, node: ast.BinOp) -> Term:
    left, right = operand(out, node.left), operand(out, node.right)
    if isinstance(left, ast.expr) and isinstance(right, ast.expr):
        if isinstance(node.op, ast.Mult) and _counts(out, left) and _counts(out, right):
            out.rely_on(Predicate.FITS_32_BITS, node)
        return syntax.changed(node, left=left, right=right)
    if isinstance(node.op, ast.MatMult):
        return products.matrix_product(
            out, left, right, lambda parts: syntax.changed(node, left=parts[0], right=parts[1])
        )
    return elementwise.binary(out, node, left, right)


def _counts(out: Writer, node: ast.expr) -> bool:
    return bool(out.counts) and any(
        out.key(part) in out.counts for part in names.walk(node, ast.Call) if isinstance(part, ast.expr)
    )


def _attribute(out: Writer, node: ast.Attribute) -> Term:
    base = operand(out, node.value)
    if not isinstance(base, Selection):
        return syntax.changed(node, value=base)
    match node.attr:
        case "size":
            return shapes.size(out, base)
        case "T":
            return shapes.transposed(out, base)
        case "dtype":
            return syntax.changed(node, value=base.full)
        case "real" | "imag":
            return Selection(syntax.changed(node, value=base.full), base.dims, finite=base.finite)
        case "shape" | "ndim" if base.rest is None:
            sizes = [shapes.length(out, base, axis) for axis in range(len(base.dims))]
            return ast.Tuple(sizes, ast.Load()) if node.attr == "shape" else ast.Constant(len(sizes))
    raise Escapes(node, f"{quoted(node)} depends on how many entries are selected", FIXED_SIZE)


def _index(out: Writer, index: ast.expr) -> list[Term]:
    with out.using(differentiable=False):
        parts = [evaluate(out, part) for part in syntax.index_parts(index)]
    return list(parts[0]) if len(parts) == 1 and isinstance(index, ast.Tuple) and isinstance(parts[0], tuple) else parts


def _subscript(out: Writer, node: ast.expr, array: ast.expr, index: ast.expr) -> Term:
    grid = out.facts.call(index)
    if grid and grid.name == "ix_" and len(grid.args) == 2 and isinstance(node, ast.Subscript):
        terms = [evaluate(out, part) for part in grid.args]
        if not all(map(is_plain, terms)):
            for lanes in (one for term in terms if isinstance(term, Selection) for one in term.lanes):
                thin(out, lanes)
            return evaluate(out, out.expr("x[rows][:, columns]", x=array, rows=grid.args[0], columns=grid.args[1]))
    base, parts = evaluate(out, array), _index(out, index)
    if isinstance(base, Coordinates | tuple):
        position = syntax.integer(index)
        if isinstance(base, tuple) and position is not None and -len(base) <= position < len(base):
            return base[position]
        if isinstance(base, Coordinates) and position is not None:
            return coordinate(out, base.lanes, position)
        out.refuse(f"{quoted(node)} picks among arrays whose shapes depend on the data")
    if isinstance(base, ast.expr) and not selects(out, base, parts):
        return _rebuilt(node, array, index, base, parts)
    return or_plain(slot_of(out, base, parts).result)


def _rebuilt(
    node: ast.expr, array: ast.expr, index: ast.expr, base: Term, parts: list[Term], more: Any = None
) -> ast.expr:
    new_index = syntax.changed(index, elts=parts) if isinstance(index, ast.Tuple) else parts[0]
    result: ast.expr = syntax.replace(node, ({array: base, index: new_index} | (more or {})).get)
    return result


def _update(out: Writer, node: ast.expr, update: Update) -> Term:
    base, parts = operand(out, update.array), _index(out, update.index)
    value = operand(out, update.value)
    if isinstance(base, Selection) or selects(out, base, parts):
        return updates.updated(out, update, base, parts, value)
    if isinstance(value, Selection):
        with out.using(data_windows=True):
            if selects(out, base, parts):
                return updates.updated(out, update, base, parts, value)
        raise Escapes(node, f"{quoted(node)} stores a selection in a slot of fixed size", FIXED_SIZE)
    return _rebuilt(node, update.array, update.index, base, parts, {update.value: value})


def _call(out: Writer, node: ast.Call) -> Term:
    function, receiver = node.func, list[Term]()
    if isinstance(function, ast.Attribute) and not out.facts.qualified(function):
        owner = operand(out, function.value)
        receiver = [owner] if isinstance(owner, Selection) else []
        function = syntax.changed(function, value=owner.full if isinstance(owner, Selection) else owner)
    elif not isinstance(function, ast.Attribute):
        function = plain(out, function)
    args = [evaluate(out, arg) for arg in node.args]
    options = [evaluate(out, item.value) for item in node.keywords]
    new = syntax.changed(
        node,
        func=function,
        args=[term if isinstance(term, ast.expr) else old for old, term in zip(node.args, args, strict=True)],
        keywords=[
            syntax.changed(item, value=term) if isinstance(term, ast.expr) else item
            for item, term in zip(node.keywords, options, strict=True)
        ],
    )
    found = out.facts.call(new)
    if all(map(is_plain, [*receiver, *args, *options])):
        return _plain_call(out, new, found)
    named = {str(item.arg): term for item, term in zip(node.keywords, options, strict=True)}
    if found:
        with out.using(differentiable=out.differentiable and found.op.result not in ("bool", "int")):
            return calls.library_call(
                out,
                found,
                [*receiver, *args] if receiver or found.library != "method" else [found.args[0], *args],
                named,
            )
    if (inner := out.facts.call(function)) and inner.qualified == "jax.vmap":
        return calls.mapped(out, new, inner, args)
    callee = None if receiver else callee_of(function, out.facts)
    if callee and callee.arguments(node) is not None:
        given = dict(zip(callee.positional, args, strict=False)) | named
        if len(operands := {n: t for n, t in given.items() if isinstance(t, ast.expr | Selection)}) == len(given):
            return callees.called(out, new, callee, operands, evaluate)
    raise Escapes(
        node,
        f"{quoted(node.func)} is given a masked array, and may depend on which entries are there",
        "if it treats each entry on its own, call it on the whole array and select afterwards",
    )


def _plain_call(out: Writer, node: ast.Call, found: LibraryCall | None) -> Term:
    if found is None:
        return node
    try:
        made = calls.source(out, found)
    except shapes.Fixed as fixed:
        out.sources.append(out.at)
        return fixed.node
    if made is None and out.counts and (needed := [a for a in found.concrete_arguments() if out.facts.traced(a)]):
        raise Escapes(
            node, f"{quoted(node.func)} needs {quoted(needed[0])} at trace time, and the data decides it", FIXED_SIZE
        )
    return node if made is None else made
