"""Lists that are made at their full length and then filled by index."""

from __future__ import annotations

import ast

from jaxrewrite.api import Block, Blocked, Poly, Predicate, Site, Update, assign, names, pack, syntax
from jaxrewrite_transforms.shared.iteration.lists import uses_of
from jaxrewrite_transforms.shared.iteration.steps import iteration_of


def as_arrays(site: Site, loop: ast.For) -> tuple[Block, ast.stmt] | None:
    for store in names.walk_scope(loop.body):
        name = syntax.root_of(store) if isinstance(store, ast.Subscript) and isinstance(store.ctx, ast.Store) else None
        made = next((s for s in reversed(site.before) if name in names.binds(s)), None) if name else None
        pair = syntax.assigned(made) if made else None
        if name and made and pair and (table := _preallocated(pair[1])):
            return _appended(site, loop, name, made, table[0]) or _filled(site, loop, name, made, *table)
    return None


def _preallocated(node: ast.expr) -> tuple[list[ast.expr], ast.expr] | None:
    """The shape and the filling of `[0] * n`, or of a comprehension of such rows."""
    match node:
        case ast.BinOp(ast.List([fill]), ast.Mult(), size) if isinstance(
            fill, ast.Constant | ast.Attribute | ast.UnaryOp | ast.Call
        ):
            return [size], fill
        case ast.ListComp(item, [ast.comprehension(target, ast.Call(ast.Name("range"), [size]), [])]):
            if names.reads(item).isdisjoint(names.binds(target)):
                shape, fill = _preallocated(item) or ([], item)
                return [size, *shape], fill
    return None


def _appended(
    site: Site, loop: ast.For, name: str, made: ast.stmt, shape: list[ast.expr]
) -> tuple[Block, ast.stmt] | None:
    """Setting each item in turn is appending."""
    users = [statement for statement in loop.body if name in names.mentions(statement)]
    steps = iteration_of(site.aside(), loop)
    whole = (
        steps.start == Poly() and steps.step == Poly.of(1) and site.facts.poly(steps.stop) == site.facts.poly(shape[0])
    )
    if len(users) != 1 or not whole or steps.reverse or steps.prelude or not site.definition(name):
        return None
    match users[0]:
        case ast.Assign([ast.Subscript(ast.Name(), ast.Name(steps.index))], value) if name not in names.reads(value):
            new = syntax.replace(loop, {users[0]: site.code("items.append(value)", items=name, value=value)}.get)
            return syntax.replace(site.replacing([new]), {made: assign(name, "[]"), new: new}.get), new
    return None


def _filled(
    site: Site, loop: ast.For, name: str, made: ast.stmt, shape: list[ast.expr], fill: ast.expr
) -> tuple[Block, ast.stmt] | None:
    """A table of numbers is an array. Every statement from its making on is changed to index it as one."""
    start = site.block.index(made)
    rest = site.block[start + 1 :]
    stored = [fill]
    filling = site.facts.value(fill)
    if filling.rank != 0:
        return None

    def place(node: ast.AST) -> ast.expr | None:
        parts: list[ast.expr] = []
        while isinstance(node, ast.Subscript) and not isinstance(node.slice, ast.Slice):
            parts.insert(0, node.slice)
            node = node.value
        return (
            syntax.join_index(syntax.replace(parts, choose))
            if syntax.path_of(node) == name and len(parts) == len(shape)
            else None
        )

    def choose(node: ast.AST) -> ast.AST | None:
        target = (
            node.target
            if isinstance(node, ast.AugAssign)
            else node.targets[0] if isinstance(node, ast.Assign) and len(node.targets) == 1 else None
        )
        if isinstance(node, ast.Assign | ast.AugAssign) and target and (index := place(target)):
            stored.append(node.value)
            value = syntax.replace(node.value, choose)
            if isinstance(node, ast.AugAssign):
                value = ast.BinOp(ast.Subscript(syntax.load(name), index, ast.Load()), node.op, value)
            return ast.copy_location(assign(name, Update(syntax.load(name), index, "set", value).node()), node)
        index = place(node) if isinstance(getattr(node, "ctx", None), ast.Load) else None
        return ast.Subscript(syntax.load(name), index, ast.Load()) if index else None

    new_rest = syntax.replace(rest, choose)
    facts = dict(site.start.after(site.block[: start + 1]).visit(rest))
    dtypes = {site.dtype(facts.get(value, site.facts).value(value)) for value in stored}
    is_complex = any(isinstance(getattr(node, "value", 0), complex) for node in names.walk(rest))
    if is_complex or "bool" in dtypes or ("float" not in dtypes and dtypes != {"int"}):
        raise Blocked(made, f"the dtype of the items of `{name}` is not known", "start from jnp.zeros with a dtype")
    # With its element accesses set aside, the table must be used only in ways that an array allows.
    others = syntax.replace(
        rest,
        lambda node: (
            ast.Pass()
            if isinstance(node, ast.Assign | ast.AugAssign) and choose(node)
            else ast.Constant(0) if place(node) else None
        ),
    )
    uses_of(site.moved([*site.block[: start + 1], *others], made), name)
    site.rely_on(Predicate.SCALAR_ITEMS, name)
    for given in sorted(names.reads(stored).intersection(site.scope.parameters)):
        if site.facts.value(syntax.load(given)).kind == "array":
            site.rely_on(Predicate.REAL, given)
    array = site.code(
        "table = jnp.full(shape, fill, dtype=kind)",
        table=name,
        shape=pack(shape),
        fill=fill,
        kind="float" if "float" in dtypes else "int",
    )
    return [*site.block[:start], *array, *new_rest], new_rest[site.index - start - 1]
