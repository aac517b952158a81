"""Lets a loop carry a dict of its function's own, whose entries it updates by key, or whose order matters."""

from __future__ import annotations

import ast

from jaxrewrite.api import Block, Site, assign, names, syntax, values


def rebuilt_at_each_store(site: Site, loop: ast.For) -> tuple[Block, ast.stmt] | None:
    """`totals[key] += value` becomes `totals = totals | {key: totals[key] + value}`."""
    stores = [node for node in names.walk_scope(loop.body) if _store(node)]
    for name in dict.fromkeys(found[0] for node in stores if (found := _store(node)) and not syntax.path_of(found[1])):
        made = site.definition(name)
        if made and isinstance(made[1], ast.Dict | ast.DictComp) and _is_only_indexed(name, loop):
            rebuilt = {
                node: site.code("table = table | {key: value}", table=name, key=found[1].slice, value=found[2])
                for node in stores
                if (found := _store(node)) and found[0] == name
            }
            new = syntax.replace(loop, rebuilt.get)
            # JAX would sort the keys of a plain dict.
            ordered = assign(name, site.expr("collections.OrderedDict(table)", table=name))
            return site.replacing([ordered, new, *site.code("table = dict(table)", table=name)]), new
    return None


def kept_in_order(site: Site, loop: ast.For) -> tuple[Block, ast.stmt] | None:
    """A dict that each step writes out afresh, and that is walked. If a step reorders it, `scan` raises."""
    for name in names.live_before(loop.body).intersection(names.binds(loop.body)):
        first = site.facts.value(syntax.load(name))
        stores = [s for s in names.walk_scope(loop.body) if isinstance(s, ast.stmt) and not syntax.blocks_of(s)]
        made = [syntax.assigned(store) for store in stores if name in names.binds(store)]
        written = [pair[1] for pair in made if pair and isinstance(pair[1], ast.Dict | ast.DictComp)]
        if first.definition != values.ORDERED and len(written) == len(made) and walk_of(name, site):
            ordered = {value: site.expr("collections.OrderedDict(table)", table=value) for value in written}
            new = syntax.replace(loop, ordered.get)
            start = assign(name, site.expr("collections.OrderedDict(table)", table=name))
            return site.replacing([start, new, *site.code("table = dict(table)", table=name)]), new
    return None


def walk_of(name: str, site: Site) -> ast.expr | None:
    """Where the function goes through a dict in the order of its keys."""
    for node in site.scope.nodes:
        if isinstance(node, ast.For | ast.comprehension) and syntax.path_of(node.iter) == name:
            return node.iter
        if isinstance(node, ast.Attribute) and syntax.path_of(node) in (f"{name}.values", f"{name}.items"):
            return node
    return None


def _store(node: ast.AST) -> tuple[str, ast.Subscript, ast.expr] | None:
    match node:
        case ast.Assign([ast.Subscript(ast.Name(name)) as place], value):
            return name, place, value
        case ast.AugAssign(ast.Subscript(ast.Name(name)) as place, op, value):
            return name, place, ast.BinOp(syntax.changed(place, ctx=ast.Load()), op, value)
    return None


def _is_only_indexed(name: str, loop: ast.For) -> bool:
    """Whether nothing in the loop could keep a second reference to the dict."""
    nodes = list(names.walk(loop))
    harmless = [node.value for node in nodes if isinstance(node, ast.Subscript | ast.Attribute)]
    harmless += [node.iter for node in nodes if isinstance(node, ast.For | ast.comprehension)]
    return all(node in harmless for node in nodes if isinstance(node, ast.Name) and node.id == name)
