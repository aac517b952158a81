"""Small steps that bring a loop nearer to the plain form. Each returns the statements for the loop, or None."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from functools import reduce

from jaxrewrite.api import Block, Poly, Predicate, Site, Update, assign, call, names, syntax
from jaxrewrite_transforms.shared.iteration import (
    bindings,
    collections,
    dicts,
    filter_loops,
    fixed_ranges,
    histories,
    list_shapes,
    list_tables,
    padding,
    positions,
    progress_bars,
    respelling,
    segments,
    skipped_reads,
)
from jaxrewrite_transforms.shared.iteration.steps import iteration_of
from jaxrewrite_transforms.shared.predication.exits import folded
from jaxrewrite_transforms.shared.predication.state import promote

MAX_ROUNDS = 8
Normalised = tuple[Block, ast.stmt]
"""The site's whole block, and the loop in it."""


def _with(site: Site, loop: ast.stmt, before: Block | None = None, after: Block | None = None) -> Normalised:
    return site.replacing([*(before or []), loop, *(after or [])]), loop


def _without_continue(site: Site, loop: ast.For) -> Normalised | None:
    if not syntax.loop_exits(loop.body):
        return _with(site, syntax.changed(loop, orelse=[]), after=loop.orelse) if loop.orelse else None
    return _with(site, syntax.changed(loop, body=folded(loop.body, lambda _: [])))


def _product_as_nest(site: Site, loop: ast.For) -> Normalised | None:
    found = site.facts.call(loop.iter)
    targets = list(getattr(loop.target, "elts", ()))
    if not found or found.qualified not in ("itertools.product", "numpy.ndindex", "itertools.combinations"):
        return None
    if found.name == "combinations":
        counted = site.facts.call(found.args[0])
        if not (counted and counted.qualified == "range" and len(counted.args) == 1 and len(targets) == 2):
            return None
        sources = [
            counted.node,
            site.expr("range(first + 1, stop)", first=syntax.text(targets[0]), stop=counted.args[0]),
        ]
    elif found.name == "ndindex":
        whole = len(found.args) == 1 and (len(targets) > 1 or isinstance(found.args[0], ast.Starred))
        sizes = (
            [site.expr("shape[k]", shape=_unstarred(found.args[0]), k=k) for k in range(len(targets))]
            if whole
            else found.args
        )
        sources = [call("range", size) for size in sizes]
    else:
        sources = list(found.args) * (syntax.integer(syntax.keyword(found.node, "repeat")) or 1)
    if any(isinstance(node, ast.Starred) for node in names.walk(sources)):
        return None
    if len(sources) != len(targets) or not targets or not names.reads(loop.iter).isdisjoint(names.binds(loop)):
        return None
    pairs = list(zip(targets, sources, strict=True))
    body = reduce(lambda inner, pair: [ast.For(pair[0], pair[1], inner, [])], reversed(pairs[1:]), loop.body)
    return _with(site, syntax.changed(loop, target=pairs[0][0], iter=pairs[0][1], body=body))


def _unstarred(node: ast.expr) -> ast.expr:
    return node.value if isinstance(node, ast.Starred) else node


def _targets_left_alone(site: Site, loop: ast.For) -> Normalised | None:
    """In `for x in xs: x = f(x)`, the second `x` is a variable of the body."""
    renames = {n: site.fresh(f"{n}_in") for n in names.binds(loop.target) if n in names.binds(loop.body) and n != "_"}
    copies = [assign(name, new) for name, new in renames.items()]
    target = syntax.substitute(loop.target, renames)
    return _with(site, syntax.changed(loop, target=target, body=[*copies, *loop.body])) if renames else None


def _one_row_left_out(site: Site, loop: ast.For) -> Normalised | None:
    """`jnp.concatenate([x[:i], x[i + 1 :]])` has one shape, though its parts have not."""
    counted, index = site.facts.call(loop.iter), syntax.text(loop.target)
    if not (counted and counted.qualified == "range" and len(counted.args) == 1) or index in names.binds(loop.body):
        return None

    def choose(node: ast.AST) -> ast.expr | None:
        found = site.facts.call(node)
        axis = found and found.library == "jax" and found.argument(1 + (found.name == "delete"), "axis")
        if not found or found.library != "jax" or not found.args or syntax.is_generated(node):
            return None
        match found.name, found.args[0]:
            case "concatenate" | "concat", ast.List([ast.Subscript(array), _]) | ast.Tuple([ast.Subscript(array), _]):
                parts = site.expr("[x[:i], x[i + 1 :]]", x=array, i=index)
                is_row = all(map(syntax.same, names.children(found.args[0])[:2], names.children(parts)[:2]))
                is_row &= not axis or syntax.integer(axis) == 0
            case "delete", array:
                is_row = bool(axis) and syntax.integer(axis or node) == 0 and syntax.path_of(found.args[1]) == index
            case _:
                return None
        if not is_row or not syntax.path_of(array) or syntax.root_of(array) in names.binds(loop):
            return None
        size, count = site.facts.value(array).size(), site.facts.poly(counted.args[0])
        if not (size and count and site.facts.ranges.proves(size - count)):
            site.rely_on(Predicate.HAS_ENTRIES, array, counted.args[0], value=0)
        return site.expr("jnp.delete(x, i, axis=0, assume_unique_indices=True)", x=array, i=index)

    new = syntax.replace(loop, choose)
    return None if new is loop else _with(site, new)


def _state_in_variables(site: Site, loop: ast.For) -> Normalised | None:
    promotion = promote(site)
    return _with(site, promotion.statement, promotion.loads, promotion.stores) if promotion else None


def _counter_in_closed_form(site: Site, loop: ast.For) -> Normalised | None:
    """`count += 1` at each step stays a Python integer."""
    for position, statement in enumerate(loop.body):
        if (
            not isinstance(statement, ast.AugAssign)
            or not isinstance(statement.op, ast.Add)
            or not isinstance(statement.target, ast.Name)
        ):
            continue
        name, others = statement.target.id, [*loop.body[:position], *loop.body[position + 1 :]]
        values = [site.facts.value(node) for node in (syntax.load(name), statement.value)]
        if any(v.kind != "number" or v.dtype != "int" for v in values) or name in names.binds(others) or not others:
            continue
        if not names.reads(statement.value).isdisjoint(names.binds(loop)) or name in names.reads(loop.iter):
            continue
        inner = [node for node in names.walk(loop.body) if isinstance(node, names.Function | names.Comprehension)]
        if name in names.reads(inner):
            continue
        steps, amount = iteration_of(site.aside(), loop), Poly.parse(statement.value)
        if name in names.reads(others) and not (steps.index or steps.reverse or steps.prelude):
            target = ast.Tuple([ast.Name(site.fresh("position", "k"), ast.Store()), loop.target], ast.Store())
            return _with(site, syntax.changed(loop, target=target, iter=call("enumerate", loop.iter)))
        if steps.prelude or (
            name in names.reads(others) and (not steps.index or steps.reverse or steps.step != Poly.of(1))
        ):
            continue
        made = site.definition(name) if name not in site.live else None
        first = made[1] if made and syntax.integer(made[1]) is not None else syntax.load(name)
        before = Poly.parse(first) + amount * (Poly.of(steps.index or "_") - steps.start)
        body = [
            *syntax.substitute(loop.body[:position], {name: before.node()}),
            *syntax.substitute(loop.body[position + 1 :], {name: (before + amount).node()}),
        ]
        total = syntax.changed(statement, value=(amount * Poly.parse(steps.count(site.facts))).node())
        block, new = _with(site, syntax.changed(loop, body=body), after=[total] if name in site.live else [])
        return [one for one in block if not (made and one is made[0] and first is made[1])], new
    return None


def _ragged_tail_apart(site: Site, loop: ast.For) -> Normalised | None:
    """In `for lo in range(0, n, size)`, the last `x[lo:lo + size]` may be short. It gets a step of its own."""
    found = site.facts.call(loop.iter)
    if not found or found.qualified != "range" or len(found.args) != 3 or syntax.integer(found.args[0]) != 0:
        return None
    index, (_, stop, size) = syntax.text(loop.target), found.args
    end = Poly.of(index) + Poly.parse(size)
    cuts = [
        n
        for n in names.walk(loop.body)
        if isinstance(n, ast.Slice) and n.lower and n.upper and syntax.text(n.lower) == index
    ]
    if syntax.is_generated(loop.iter) or not any(cut.upper and Poly.parse(cut.upper) == end for cut in cuts):
        return None
    if not names.reads(loop.iter).isdisjoint(names.binds(loop)) or site.facts.traced(loop.iter):
        return None
    if not site.facts.proves(Poly.parse(stop)):
        return None
    whole = syntax.changed(loop, iter=call("range", 0, Poly.parse(stop) - Poly.parse(size) + 1, size))
    tail = site.code(
        "if stop % size:\n    index = stop - stop % size\n    body",
        stop=stop,
        size=size,
        index=index,
        body=list(loop.body),
    )
    return _with(site, whole, after=tail)


def _bounds_named(site: Site, loop: ast.For) -> Normalised | None:
    """`range(len(x))` is read once, even if the body goes on to change `x`."""
    found = site.facts.call(loop.iter)
    found = site.facts.call(found.args[0]) if found and found.qualified == "reversed" else found
    if not found or found.qualified != "range":
        return None
    changing = [
        arg for arg in found.args if not names.reads(arg).isdisjoint(names.binds(loop)) or _has_unknown_call(arg)
    ]
    held = {
        arg: syntax.load(site.fresh("count" if arg is found.args[len(found.args) > 1] else "start", "stop"))
        for arg in changing
    }
    return (
        _with(
            site,
            syntax.changed(loop, iter=syntax.replace(loop.iter, held.get)),
            [assign(name, arg) for arg, name in held.items()],
        )
        if held
        else None
    )


def _sizes_named(site: Site, loop: ast.For) -> Normalised | None:
    """The size of an array that the loop only updates with `.at` is the same at every step."""
    bound = [s for s in names.walk_scope(loop.body) if isinstance(s, ast.stmt) and not syntax.blocks_of(s)]
    inner = [node for node in names.walk_scope(loop.body) if isinstance(node, ast.For | ast.comprehension)]
    reshaped = set(names.binds([*(s for s in bound if not Update.in_place(s)), *(node.target for node in inner)]))
    updated = {name for name in names.binds(loop.body) if name not in reshaped and site.facts.is_bound(name)}
    held: dict[str, str] = {}

    def choose(node: ast.AST) -> ast.AST | None:
        match node:
            case ast.Subscript(ast.Attribute(ast.Name(name), "shape"), ast.Constant(int(axis))) if name in updated:
                wish = ("rows", "cols", "depth")[min(axis, 2)]
            case ast.Call(ast.Name("len"), [ast.Name(name)]) if name in updated:
                wish = "rows"
            case _:
                return node if isinstance(node, names.Function) else None
        if syntax.text(node) not in held:
            held[syntax.text(node)] = site.fresh(wish, f"{name}_{wish}")
        return syntax.load(held[syntax.text(node)])

    bounds = {node.iter: syntax.replace(node.iter, choose) for node in (loop, *inner) if inner}
    starts = [assign(name, size) for size, name in held.items()]
    return _with(site, syntax.replace(loop, bounds.get), starts) if held else None


def _has_unknown_call(node: ast.expr) -> bool:
    return any(
        isinstance(part, ast.Call) and syntax.text(part.func) not in ("len", "min", "max", "int")
        for part in names.walk(node)
    )


def _static_bounds(site: Site, loop: ast.For) -> Normalised | None:
    new = fixed_ranges.with_static_bounds(site, loop)
    return _with(site, new) if new else None


STEPS: tuple[Callable[[Site, ast.For], Normalised | None], ...] = (
    progress_bars.without_deletions,
    _one_row_left_out,
    bindings.plainly_bound,
    padding.padded_to_its_last_length,
    collections.starred_rows_as_array,
    collections.numbered_dict_as_arrays,
    segments.from_segment_sums,
    _without_continue,
    _product_as_nest,
    _targets_left_alone,
    respelling.with_joined_indices,
    respelling.in_order_of_the_axes,
    dicts.rebuilt_at_each_store,
    dicts.kept_in_order,
    positions.with_scalar_positions,
    list_shapes.plain_appends,
    list_shapes.lists_for_tuples,
    list_shapes.lists_for_fields,
    list_tables.as_arrays,
    _state_in_variables,
    _sizes_named,
    _static_bounds,
    _bounds_named,
    _ragged_tail_apart,
    _counter_in_closed_form,
    histories.recent_items_in_variables,
    filter_loops.with_full_starts,
    skipped_reads.from_padded_arrays,
)


def as_nest(site: Site) -> Site:
    return _after(site, [_product_as_nest])


def with_plain_bounds(site: Site) -> Site:
    return _after(site, [_static_bounds, _bounds_named])


def normalised(site: Site) -> Site:
    """The site of the loop once no step applies."""
    for _ in range(MAX_ROUNDS):
        before, site = site, _after(site, STEPS)
        if site is before:
            break
    return site


def _after(site: Site, steps: Sequence[Callable[[Site, ast.For], Normalised | None]]) -> Site:
    for step in steps:
        loop = site.statement
        assert isinstance(loop, ast.For)
        if result := step(site, loop):
            site = site.moved(*result)
    return site
