"""Takes out conversions, casts and broadcasts of what already is what they would make it."""

from __future__ import annotations

import ast
from functools import partial

from jaxrewrite.analysis.inference.facts import Facts
from jaxrewrite.analysis.inference.result_shapes import shape_given
from jaxrewrite.analysis.needs import table_kind
from jaxrewrite.analysis.summaries import facts_at
from jaxrewrite.analysis.values import Shape, Value
from jaxrewrite.language.library import LibraryCall
from jaxrewrite.language.names import binds, reads
from jaxrewrite.language.syntax import (
    Block,
    Update,
    changed,
    index_parts,
    is_at,
    is_constant,
    is_full_slice,
    is_generated,
    join_index,
    keyword,
    load,
    root_of,
    subscript,
    text,
)
from jaxrewrite.project.places import places_of
from jaxrewrite.project.run import PYTHON_NUMBERS
from jaxrewrite.rewriting.finish.context import Context
from jaxrewrite.rewriting.finish.expressions import with_one_replaced
from jaxrewrite.rewriting.session import Mark
from jaxrewrite.rewriting.site import Site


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
        return _whole_update(site, update, facts)
    if isinstance(node, ast.Subscript):
        return _to_the_end(node, facts)
    if call is None or not call.args or call.library not in ("jax", "method"):
        return None
    operand, dtype = call.args[0], call.dtype_argument()
    value = facts.value(operand)
    if call.name in ("array", "asarray", "astype") and _is_jax_array(value):
        if _may_be_numpy(context, operand, facts) or _was_a_python_number(site, operand):
            return None
        is_kept = dtype is None or (text(dtype) == "bool" and value.sure_dtype == "bool")
        return operand if is_kept else None
    if call.name == "broadcast_to" and _is_jax_array(value) and site.asserted_rank(value):
        return operand if _has_sizes(value, shape_given(facts.value(call.args[1]))) else None
    return None


def _has_sizes(value: Value, sizes: Shape | None) -> bool:
    return sizes is not None and None not in sizes and value.sizes() == sizes


def _may_be_numpy(context: Context, operand: ast.expr, facts: Facts) -> bool:
    """An argument of a port is taken for a JAX array only because of the very conversion that is in question."""
    is_ported = Mark("ported") in context.session.ledger and root_of(operand) in facts.scope.top.parameters
    return is_ported or table_kind(operand, facts) == "numpy"


def _was_a_python_number(site: Site, operand: ast.expr) -> bool:
    """A value that is traced under the project's `jit` may be a plain number in another call."""
    return any(seen.kind in PYTHON_NUMBERS for _, seen in site.scope.run.passed(text(operand)))


def _is_jax_array(value: Value) -> bool:
    return value.kind == "array" and value.traced and not value.weak


def _stack_of_an_array(context: Context, site: Site, call: LibraryCall, facts: Facts) -> ast.expr | None:
    """The user's `jnp.stack(rows)`, where a rule has made `rows` an array."""
    name = root_of(call.args[0]) if len(call.args) == 1 else None
    value = facts.value(call.args[0]) if call.args else None
    is_ours = name in _made_here(context, site) or (len(call.args) == 1 and _is_mapped(call.args[0], facts))
    if not (value and _is_jax_array(value) and is_ours and _was_a_list(context, call)):
        return None
    axis, options = keyword(call.node, "axis"), len(call.node.keywords)
    if call.name in ("array", "asarray", "stack") and not options:
        return call.args[0]
    if call.name == "vstack" and not options and site.asserted_rank(value) == 2:
        return call.args[0]
    return (
        site.expr("jnp.moveaxis(x, 0, axis)", x=call.args[0], axis=axis)
        if call.name == "stack" and axis and options == 1
        else None
    )


def _is_mapped(node: ast.expr, facts: Facts) -> bool:
    maker = facts.call(node.func) if isinstance(node, ast.Call) and is_generated(node) else None
    return maker is not None and maker.name == "vmap"


def _was_a_list(context: Context, call: LibraryCall) -> bool:
    function, node = context.function, call.args[0]
    if node not in context.written or function.parent is None:
        return node not in context.written
    scope = places_of(function).scope_of(node)
    return facts_at(node, scope).value(node).kind == "list"


def _whole_update(site: Site, update: Update, facts: Facts) -> ast.expr | None:
    """`x.at[:].set(v)` is `v` in the dtype of `x`, if it has the same shape."""
    is_whole = all(is_full_slice(part) or is_constant(part, ...) for part in index_parts(update.index))
    made = site.definition(text(update.array)) if is_whole and update.method in ("set", "add") else None
    start, old, new = made and facts.call(made[1]), facts.value(update.array), facts.value(update.value)
    if not (start and start.op.role in ("constructor", "like") and start.name != "full" and _is_jax_array(new)):
        return None
    if update.method == "add" and not start.name.startswith("zeros"):
        return None
    is_alike = (old.like and old.like == new.like) or _has_sizes(new, old.sizes())
    if not is_alike or site.asserted_rank(new) != site.asserted_rank(old) or new.ragged or keyword(start.node, "shape"):
        return None
    dtype = start.dtype_argument()
    if dtype is None:
        dtype = load("float") if start.op.role == "constructor" else site.expr("x.dtype", x=start.args[0])
    between = site.before[site.before.index(made[0]) :] if made else []
    is_an_array = start.dtype_argument() or start.op.role == "constructor" or facts.value(start.args[0]).kind == "array"
    if not is_an_array or not reads(dtype).isdisjoint(binds(between)):
        return None
    return site.expr("x.astype(dtype)", x=update.value, dtype=dtype)


def _to_the_end(node: ast.Subscript, facts: Facts) -> ast.expr | None:
    """`x[1:n]` is `x[1:]` if `n` is the length of `x`."""
    is_update = is_at(node)
    array, parts = getattr(node.value, "value", node.value) if is_update else node.value, index_parts(node.slice)
    for position, part in enumerate(parts):
        if not (isinstance(part, ast.Slice) and part.upper and is_generated(part) and reads(part.upper)):
            continue
        if any(is_constant(other, None) or facts.value(other).dtype == "bool" for other in parts):
            return None
        axis = position - len(parts) if any(is_constant(other, ...) for other in parts[:position]) else position
        size = facts.value(array).size(axis)
        if size is not None and size == facts.poly(part.upper) and not facts.traced(part.upper):
            parts[position] = changed(part, upper=None)
            return changed(node, slice=join_index(parts)) if is_update else subscript(array, parts)
    return None
