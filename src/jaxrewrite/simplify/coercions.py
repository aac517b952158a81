"""Takes out conversions, casts and broadcasts of what already is what they would make it."""

from __future__ import annotations

import ast
from functools import partial

from jaxrewrite.analysis.facts import Facts
from jaxrewrite.analysis.library import LibraryCall
from jaxrewrite.analysis.names import binds, reads
from jaxrewrite.analysis.needs import table_kind
from jaxrewrite.analysis.poly import Poly
from jaxrewrite.analysis.syntax import (
    Block,
    Update,
    changed,
    index_parts,
    is_constant,
    is_full_slice,
    is_generated,
    join_index,
    keyword,
    path_of,
    root_of,
    subscript,
    text,
)
from jaxrewrite.analysis.values import Value
from jaxrewrite.assumptions import Assumption, Predicate
from jaxrewrite.rewriting.session import Mark
from jaxrewrite.rewriting.site import Site
from jaxrewrite.simplify.context import Context
from jaxrewrite.simplify.expressions import with_one_replaced


def without_coercions(context: Context, site: Site) -> Block | None:
    if site.statement in context.written and reads(site.statement).isdisjoint(_made_here(context, site)):
        return None
    return with_one_replaced(site, partial(_plain, context, site))


def _made_here(context: Context, site: Site) -> list[str]:
    return binds([statement for statement in site.before if statement not in context.written])


def _plain(context: Context, site: Site, node: ast.expr, facts: Facts) -> ast.expr | None:
    call = facts.call(node)
    if not is_generated(node):
        return _stack_of_an_array(context, site, call, facts) if call and call.library == "jax" else None
    if update := Update.of(node):
        return _whole_update(context, site, update, facts)
    if isinstance(node, ast.Subscript):
        return _to_the_end(context, node, facts)
    if call is None or not call.args or call.library not in ("jax", "method"):
        return None
    operand, dtype = call.args[0], call.dtype_argument()
    value = facts.value(operand)
    if call.name in ("array", "asarray", "astype") and _is_jax_array(value):
        if _may_be_numpy(context, operand, facts):
            return None
        return operand if dtype is None or _has_dtype(context, site, value, dtype, facts) else None
    if call.name == "broadcast_to" and context.nothing_stretches and (target := root_of(call.args[1])):
        if _is_jax_array(value) and value.rank == len(facts.value(call.args[1]).items or ()) > 0:
            context.assume(Predicate.FITS_AS_IT_IS, target)
            return operand
    if call.name in ("sum", "prod") and dtype and (kept := facts.call(dtype)) and kept.name == "result_type":
        if value.dtype == "float" and context.floats_are_alike:
            site.dtype(value)
            return changed(call.node, keywords=[item for item in call.node.keywords if item.arg != "dtype"])
    return None


def _may_be_numpy(context: Context, operand: ast.expr, facts: Facts) -> bool:
    """An argument of a port is taken for a JAX array only because of the very conversion that is in question."""
    is_ported = Mark("ported") in context.session.ledger and root_of(operand) in facts.scope.top.parameters
    return is_ported or table_kind(operand, facts) == "numpy"


def _is_jax_array(value: Value) -> bool:
    return value.kind == "array" and value.traced and not value.weak


def _has_dtype(context: Context, site: Site, value: Value, dtype: ast.expr, facts: Facts) -> bool:
    if text(dtype) == "bool":
        return site.dtype(value) == "bool"
    if not isinstance(dtype, ast.Attribute) or dtype.attr != "dtype":
        return False
    if context.floats_are_alike and value.dtype == facts.value(dtype.value).dtype == "float":
        context.assume(Predicate.FITS_AS_IT_IS, text(dtype.value))
        return True
    return False


def _stack_of_an_array(context: Context, site: Site, call: LibraryCall, facts: Facts) -> ast.expr | None:
    """The user's `jnp.stack(rows)`, where a rule has made `rows` an array."""
    name = root_of(call.args[0]) if len(call.args) == 1 else None
    value = facts.value(call.args[0]) if call.args else None
    if not (value and _is_jax_array(value) and name in _made_here(context, site) and _was_a_list(context, call)):
        return None
    axis, options = keyword(call.node, "axis"), len(call.node.keywords)
    if call.name in ("array", "asarray", "stack") and not options:
        return call.args[0]
    if call.name == "vstack" and not options and site.rank(value) == 2:
        return call.args[0]
    return (
        site.expr("jnp.moveaxis(x, 0, axis)", x=call.args[0], axis=axis)
        if call.name == "stack" and axis and options == 1
        else None
    )


def _was_a_list(context: Context, call: LibraryCall) -> bool:
    function, node = context.function, call.args[0]
    if node not in context.written or function.parent is None:
        return node not in context.written
    scope = function.project.places(function).scope_of(node)
    return function.project.facts_at(node, scope).value(node).kind == "list"


def _whole_update(context: Context, site: Site, update: Update, facts: Facts) -> ast.expr | None:
    """`x.at[:].set(v)` is `v`, if that needs neither a cast nor a broadcast."""
    if not all(is_full_slice(part) or is_constant(part, ...) for part in index_parts(update.index)):
        return None
    old, new = facts.value(update.array), facts.value(update.value)
    is_alike = old.dtype == "float" and new.dtype in ("float", None) and context.floats_are_alike
    if update.method not in ("set", "add") or not is_alike or not path_of(update.array):
        return None
    has_its_shape = old.rank and new.rank in (old.rank, None) and context.nothing_stretches
    if not (has_its_shape and new.traced and new.kind in ("array", "unknown") and not new.weak):
        return None
    context.assume(Predicate.FITS_AS_IT_IS, text(update.array))
    return update.value if update.method == "set" else ast.BinOp(update.array, ast.Add(), update.value)


def _to_the_end(context: Context, node: ast.Subscript, facts: Facts) -> ast.expr | None:
    """`x[1:n]` is `x[1:]` if `n` is the length of `x`."""
    is_update = getattr(node.value, "attr", "") == "at"
    array, parts = getattr(node.value, "value", node.value) if is_update else node.value, index_parts(node.slice)
    for position, part in enumerate(parts):
        if not (isinstance(part, ast.Slice) and part.upper and is_generated(part) and reads(part.upper)):
            continue
        if any(is_constant(other, None) or facts.value(other).dtype == "bool" for other in parts):
            return None
        axis = position - len(parts) if any(is_constant(other, ...) for other in parts[:position]) else position
        margin = _margin(context, array, axis, part.upper, facts)
        if margin is not None:
            parts[position] = changed(part, upper=Poly.of(-margin).node() if margin else None)
            return changed(node, slice=join_index(parts)) if is_update else subscript(array, parts)
    return None


def _margin(context: Context, array: ast.expr, axis: int, stop: ast.expr, facts: Facts) -> int | None:
    """How far a bound stays short of the end. Arguments that were always seen to be as long are taken to be."""
    size, end = facts.value(array).size(axis), facts.poly(stop)
    if size is None or end is None or facts.traced(stop) or (size - end).constant == 0:
        return 0 if size and end and (size - end).constant == 0 else None
    entry, path = context.function.entry().bound, path_of(array) or ""
    lengths = context.recorded_lengths(path, axis) if path in entry and entry[path].size(axis) == size else []
    for other, value in entry.items() if len(set(lengths)) > 1 and not any(lengths.count(k) for k in (0, 1)) else ():
        for along, length in enumerate(value.sizes() or ()):
            margin = (length - end).constant if length else None
            if margin in (0, 1, 2) and other != path and context.recorded_lengths(other, along) == lengths:
                context.assume(Predicate.SAME_LENGTH, path, f"{other}.shape[{along}]", value=axis)
                _forget(context, Predicate.LONG_ENOUGH, path)
                return margin
    return None


def _forget(context: Context, predicate: Predicate, subject: str) -> None:
    ledger = context.session.ledger
    ledger[:] = [
        e for e in ledger if not (isinstance(e, Assumption) and (e.predicate, e.subject) == (predicate, subject))
    ]
