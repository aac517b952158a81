"""A free view in NumPy is a copy in eager JAX. Collapse chains of them, and drop those that nothing needs."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable
from dataclasses import replace

from jaxrewrite.api import (
    Block,
    Facts,
    LibraryCall,
    Poly,
    Predicate,
    Rewrite,
    Rule,
    Site,
    is_traced,
    names,
    quoted,
    syntax,
    uses_jax,
)
from jaxrewrite_transforms.eager.views import View, view_of

STRETCHES = ("broadcast_to", "tile", "repeat")
MOVES = ("moveaxis", "swapaxes", "transpose", "reshape", "ravel", "flatten", "T")
STATEMENTS = (ast.Assign, ast.AugAssign, ast.Return)
Simplifier = Callable[[ast.expr, Site, Facts], "ast.expr | None"]


def remove_copies(site: Site) -> Rewrite | None:
    if site.required or site.scope.parent is None or not site.scope.words.intersection((*STRETCHES, *MOVES)):
        return None
    # If a later statement can absorb this one, it sees more of the chain.
    if (pair := syntax.assigned(site.statement)) and _is_view(pair[1]):
        user = next((later for later in site.following if pair[0] in names.reads(later)), None)
        if (
            isinstance(user, STATEMENTS)
            and (rewrite := _simplified(site.moved(site.block, user)))
            and site.statement not in rewrite.block
        ):
            return rewrite
    return _simplified(site)


def _simplified(site: Site) -> Rewrite | None:
    # Under jit the compiler does all this itself, but for the batch axis that a broadcast gives to an einsum.
    eager = not is_traced(site.scope) and (
        not site.options.quiet or site.options.jit or bool(site.scope.run.eager_calls)
    )
    steps: list[tuple[str, Simplifier]] = [("eager-broadcast", _einsum)]
    steps += [("eager-broadcast", _arithmetic), ("eager-view-chain", _chain)] if eager else []
    temporaries = _temporaries(site)
    for rule, simplify in steps:
        for node in names.walk(syntax.header_of(site.statement), (ast.Lambda, ast.ListComp, ast.GeneratorExp)):
            if not isinstance(node, ast.Call | ast.BinOp | ast.Compare | ast.Attribute):
                continue
            whole, absorbed = _with_temporaries(node, temporaries)
            mark = len(site.session.ledger)
            if (new := simplify(whole, site, site.facts)) is None:
                del site.session.ledger[mark:]
                continue
            block = site.replacing([syntax.replace(site.statement, {node: new}.get)])
            message = {
                "eager-broadcast": (f"{quoted(whole)} copies an array to a shape that broadcasting gives for free"),
                "eager-view-chain": f"{quoted(whole)} makes a copy at each step, where one will do",
            }
            return Rewrite([s for s in block if s not in absorbed], message[rule], rule, gain=0.5)
    return None


def _is_view(node: ast.expr) -> bool:
    function = node.func if isinstance(node, ast.Call) else node
    if isinstance(node, ast.Subscript):
        parts = syntax.index_parts(node.slice)
        return any(syntax.is_constant(part, None) or getattr(part, "attr", "") == "newaxis" for part in parts)
    return getattr(function, "attr", getattr(function, "id", "")) in (*STRETCHES, *MOVES, "expand_dims")


def _temporaries(site: Site) -> dict[str, ast.Assign]:
    """The earlier views that only this statement reads, directly or through one another, and only once."""
    found: dict[str, ast.Assign] = {}
    for position in reversed(range(site.index)):
        statement, between = site.block[position], site.block[position + 1 : site.index]
        match statement:
            case ast.Assign([ast.Name(name)], value) if _is_view(value):
                pass
            case _:
                continue
        uses = [n for n in names.walk([*between, site.statement]) if isinstance(n, ast.Name) and n.id == name]
        dies = name not in site.live or (isinstance(site.statement, ast.Assign) and name in names.binds(site.statement))
        read = [use for use in uses if isinstance(use.ctx, ast.Load)]
        changed = names.reads(value).union([name]).intersection(names.binds(between))
        if dies and len(read) == 1 and not changed and name not in found and all(map(_is_plain, between)):
            found[name] = statement
    return found


def _is_plain(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Assign) and all(isinstance(t, ast.Name | ast.Tuple) for t in statement.targets)


def _with_temporaries(node: ast.expr, temporaries: dict[str, ast.Assign]) -> tuple[ast.expr, Block]:
    absorbed: Block = []
    for name, statement in temporaries.items():
        if name in names.reads(node):
            node = syntax.substitute(node, {name: statement.value})
            absorbed.append(statement)
    return node, absorbed


def _chain(node: ast.expr, site: Site, facts: Facts) -> ast.expr | None:
    if not _is_view(node):
        return None
    outer = facts.call(node)
    if (
        outer
        and _is_reshape(outer)
        and (inner := facts.call(outer.args[0]))
        and _is_reshape(inner)
        and (facts.value(inner.args[0]).kind == "array" or inner.library == outer.library)
    ):
        return outer.with_args([inner.args[0], *outer.args[1:]])
    view = view_of(node, site, facts)
    if view is None or view.copies < 2 or not _is_jax(view, node, site, facts):
        return None
    order = [axis.source for axis in view.axes if axis.source is not None]
    stretches = any(axis.size is not None for axis in view.axes)
    # Permuting the small array first is a gain even where the number of steps stays.
    last_is_stretch = bool(outer and outer.name in STRETCHES)
    if view.copies == 2 and stretches and order != sorted(order) and last_is_stretch:
        return None
    return view.node(site)


def _is_reshape(call: LibraryCall) -> bool:
    plain = call.library in ("jax", "method") and bool(call.args) and not call.node.keywords
    return plain and call.name in ("reshape", "ravel", "flatten") and len(call.args) > (call.name == "reshape")


def _is_jax(view: View, node: ast.expr, site: Site, facts: Facts) -> bool:
    """Whether the base is a JAX array, as the chain's result is."""
    base, path = facts.value(view.base), syntax.path_of(view.base)
    if base.kind == "unknown" and path and facts.traced(node):
        site.rely_on(Predicate.ARRAY, path)
        return True
    return base.kind == "array" and uses_jax(site.scope)


def _arithmetic(node: ast.expr, site: Site, facts: Facts) -> ast.expr | None:
    call = facts.call(node)
    if isinstance(node, ast.BinOp) and not isinstance(node.op, ast.MatMult):
        operands = [node.left, node.right]
    elif isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.Lt | ast.LtE | ast.Gt | ast.GtE | ast.Eq):
        operands = [node.left, *node.comparators] if len(node.ops) == 1 else []
    else:
        operands = list(call.args) if call and call.library == "jax" and call.op.role == "elementwise" else []
    if len(operands) < 2 or not any(map(_is_view, operands)):
        return None
    views = [view_of(operand, site, facts) if _is_view(operand) else None for operand in operands]
    new = list(operands)
    for position, view in enumerate(views):
        others = [(new[k], views[k]) for k in range(len(new)) if k != position]
        if view and view.repeats and _is_jax(view, operands[position], site, facts):
            if _keeps_shape(view, others, site, facts):
                views[position] = replace(view, axes=tuple(replace(axis, size=None) for axis in view.axes))
                new[position] = view.compact(site, leading=not any(v or facts.value(o).like for o, v in others))
        elif (plain := _broadcast_like(operands[position], others, facts)) is not None:
            new[position] = plain
    if new == operands:
        return None
    result: ast.expr = syntax.map_children(node, lambda child: dict(zip(operands, new, strict=True)).get(child, child))
    return result


def _broadcast_like(operand: ast.expr, others: list[tuple[ast.expr, View | None]], facts: Facts) -> ast.expr | None:
    """The `x` of `broadcast_to(x, y.shape)`, where `y` is another operand."""
    call = facts.call(operand)
    if not call or call.qualified != "jax.numpy.broadcast_to" or len(call.args) != 2:
        return None
    like = facts.value(call.args[1]).like
    partner = any(facts.value(other).like == like and facts.value(other).kind == "array" for other, _ in others)
    fits = facts.value(call.args[0]).kind in ("array", "unknown", "number")
    return call.args[0] if like and partner and fits and facts.value(call.args[1]).kind == "tuple" else None


def _keeps_shape(view: View, others: list[tuple[ast.expr, View | None]], site: Site, facts: Facts) -> bool:
    """Whether the other operands have every length that the view was stretched to."""
    rank = len(view.axes)
    for position, axis in enumerate(view.axes):
        wanted = view.length(position, facts)
        if axis.size is None or (axis.source is not None and wanted == facts.value(view.base).size(axis.source)):
            continue
        if (
            wanted is None or not any(_has_length(*other, position, rank, wanted, site, facts) for other in others)
        ) and (axis.source is None or not _assume_length(view, position, site)):
            return False
    return True


def _has_length(
    node: ast.expr, view: View | None, position: int, rank: int, wanted: Poly, site: Site, facts: Facts
) -> bool:
    if view:
        return len(view.axes) == rank and view.length(position, facts) == wanted
    value, path = facts.value(node), syntax.path_of(node)
    if site.rank(value) is not None:
        return value.rank == rank and value.size(position) == wanted
    if path is None or wanted not in (value.size(position), value.size(position - rank)):
        return False
    site.rely_on(Predicate.RANK, path, value=rank)
    return True


def _assume_length(view: View, position: int, site: Site) -> bool:
    """Take an axis of the base to have the length that it is broadcast to, and not to be stretched from 1."""
    axis = view.axes[position]
    assert axis.size is not None
    if site.prefers("general"):
        return False
    site.rely_on(Predicate.NOT_STRETCHED, view.base, axis.size, value=axis.source)
    return True


def _einsum(node: ast.expr, site: Site, facts: Facts) -> ast.expr | None:
    call = facts.call(node)
    if not call or call.qualified != "jax.numpy.einsum" or len(call.args) < 3:
        return None
    spec = getattr(call.args[0], "value", None)
    if not isinstance(spec, str) or not re.fullmatch(r"[a-zA-Z, ]+->[a-zA-Z ]*", spec):
        return None
    inputs, output = spec.replace(" ", "").split("->")
    terms, operands = inputs.split(","), list(call.args[1:])
    for position, term in enumerate(terms if len(terms) == len(operands) else ()):
        view = view_of(operands[position], site, facts, len(term)) if _is_view(operands[position]) else None
        if not view or not view.repeats or len(view.axes) != len(term) or len(set(term)) < len(term):
            continue
        others = [(operands[k], terms[k]) for k in range(len(terms)) if k != position]
        kept = sorted((axis.source, k) for k, axis in enumerate(view.axes) if axis.source is not None)
        lost = [k for k in range(len(term)) if not _label_survives(view, k, term[k], others, site, facts)]
        if len(kept) < len(term) and all(view.axes[k].source is not None for k in lost):
            # An axis of length 1 may have been stretched. That is cheap while the new axes stay out.
            shape = [view.axes[k].size or site.expr("x.shape[k]", x=view.base, k=source) for source, k in kept]
            base = site.expr("jnp.broadcast_to(x, (shape,))", x=view.base, shape=shape) if lost else view.base
            terms[position], operands[position] = "".join(term[k] for _, k in kept), base
            return call.with_args([ast.Constant(f"{','.join(terms)}->{output}"), *operands])
    return None


def _label_survives(
    view: View, position: int, label: str, others: list[tuple[ast.expr, str]], site: Site, facts: Facts
) -> bool:
    """Whether an index of the einsum keeps its range once the view's base stands in for the view."""
    axis, wanted = view.axes[position], view.length(position, facts)
    sharers = [(other, term.index(label)) for other, term in others if label in term]
    if wanted is not None and any(facts.value(other).size(k) == wanted for other, k in sharers):
        return True
    if axis.source is not None:
        return axis.size is None or wanted == facts.value(view.base).size(axis.source)
    sharer = next(((other, k) for other, k in sharers if not _is_view(other)), None)
    if sharer is None or axis.size is None or site.prefers("general"):
        return sharer is not None and axis.size is None
    site.rely_on(Predicate.NOT_STRETCHED, sharer[0], axis.size, value=sharer[1])
    return True


def _mentions_view(node: ast.AST) -> bool:
    return isinstance(node, ast.Attribute | ast.Name) and getattr(node, "attr", getattr(node, "id", "")) in (
        *STRETCHES,
        *MOVES,
    )


RULES = (
    Rule(
        name="eager-view-chain",
        summary="A chain of `broadcast_to`, `moveaxis`, `transpose` and `reshape` becomes one step.",
        explanation="In NumPy these are free views. In JAX outside jit each one copies the whole array.",
        example="""
            import jax.numpy as jnp


            def per_member(weights, members):
                wide = jnp.broadcast_to(weights[:, None], (weights.shape[0], members))
                return jnp.transpose(wide)
            """,
        statements=STATEMENTS,
        apply=remove_copies,
        sign="|".join((*STRETCHES, *MOVES)),
        trigger=_mentions_view,
        priority=80,
    ),
    Rule(
        name="eager-broadcast",
        summary="A `broadcast_to`, `tile` or `repeat` that only feeds arithmetic or `einsum` is dropped.",
        explanation=(
            "Arithmetic broadcasts by itself, with no copy. In an `einsum`, the repeated axis turns one"
            " matrix product into a batch of small ones, which is slow under jit too."
        ),
        example="""
            import jax.numpy as jnp


            def centre(table, means):
                return table - jnp.tile(means[None, :], (table.shape[0], 1))
            """,
        statements=STATEMENTS,
        apply=remove_copies,
        sign="|".join((*STRETCHES, *MOVES)),
        trigger=_mentions_view,
        priority=80,
    ),
)
