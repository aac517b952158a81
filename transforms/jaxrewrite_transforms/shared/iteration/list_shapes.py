"""Other ways to build lists, brought to the one that the lowering knows: `name.append(array)`."""

from __future__ import annotations

import ast
import re

from jaxrewrite.api import Block, Site, assign, names, syntax

Normalised = tuple[Block, ast.stmt]


def plain_appends(site: Site, loop: ast.For) -> Normalised | None:
    """`items += [x]` and `items.extend([x, y])`."""

    def choose(node: ast.AST) -> Block | None:
        match node:
            case ast.AugAssign(ast.Name(name), ast.Add(), ast.List(items)) if (
                site.facts.value(syntax.load(name)).kind == "list"
            ):
                pass
            case ast.Assign(
                [ast.Name(name)], ast.BinOp(ast.Name(same), ast.Add(), ast.List(items))
            ) if name == same and site.definition(name):
                pass
            case ast.Expr(ast.Call(ast.Attribute(ast.Name(name), "extend"), [ast.List(items) | ast.Tuple(items)])):
                pass
            case _:
                return None
        if any(isinstance(item, ast.Starred) for item in items) or (len(items) > 1 and name in names.reads(items)):
            return None
        return [statement for item in items for statement in site.code("items.append(item)", items=name, item=item)]

    new = syntax.replace(loop, choose)
    return None if new is loop else (site.replacing([new]), new)


def lists_for_tuples(site: Site, loop: ast.For) -> Normalised | None:
    """`pairs.append((a, b))` and then `firsts, seconds = zip(*pairs)` fills two lists."""
    for statement in loop.body:
        found = syntax.appended(statement)
        made = site.definition(found[0]) if found else None
        if not found or not made or found[1] != "append" or syntax.text(made[1]) != "[]":
            continue
        name, item = found[0], found[2]
        if name in site.place.live or sum(name in names.mentions(s) for s in loop.body) > 1:
            continue
        if (apart := _columns(site, loop, name, item)) is None:
            continue
        columns, following = apart
        added: Block = []
        parts = list(item.elts) if isinstance(item, ast.Tuple) else []
        if len(parts) != len(columns) or any(isinstance(part, ast.Starred) for part in parts):
            parts = [syntax.load(site.fresh(column.removesuffix("s"), f"{column}_row")) for column in columns]
            added.append(assign(ast.Tuple(parts, ast.Load()), item))
        for column, part in zip(columns, parts, strict=True):
            added += site.code("column.append(item)", column=column, item=part)
        new = syntax.replace(loop, {statement: added}.get)
        before = [other for other in site.before if other is not made[0]]
        return [*before, *(assign(column, "[]") for column in columns), new, *following], new
    return None


def lists_for_fields(site: Site, loop: ast.For) -> Normalised | None:
    """`fits.append(fit)` and then `[fit["slope"] for fit in fits]` fills a list for each field that is picked."""
    for statement in loop.body:
        found = syntax.appended(statement)
        made = site.definition(found[0]) if found and found[1] == "append" else None
        if not found or not made or syntax.text(made[1]) != "[]":
            continue
        name, record = found[0], site.fresh("record", f"{found[0]}_item")
        picks = {node: field for node in names.walk(site.following) if (field := _field(node, name, record))}
        if not picks or name in site.place.live or sum(name in names.mentions(s) for s in loop.body) > 1:
            continue
        if name in names.mentions(
            [found[2], *syntax.replace(site.following, dict.fromkeys(picks, syntax.load("_")).get)]
        ):
            continue
        # Each pick gets a list of its own, as it did before.
        columns = {
            node: site.fresh(f"{name}_" + re.findall(r"\w+", syntax.text(field))[-1]) for node, field in picks.items()
        }
        added = [assign(record, found[2])]
        for node, column in columns.items():
            added += site.code("column.append(item)", column=column, item=picks[node])
        new = syntax.replace(loop, {statement: added}.get)
        before = [*(s for s in site.before if s is not made[0]), *(assign(column, "[]") for column in columns.values())]
        following = syntax.replace(site.following, {node: syntax.load(column) for node, column in columns.items()}.get)
        return [*before, new, *following], new
    return None


def _field(node: ast.AST, name: str, record: str) -> ast.expr | None:
    """What `[item.field for item in name]` or `[item["key"] for item in name]` takes, as a part of `record`."""
    match node:
        case ast.ListComp(
            ast.Attribute() | ast.Subscript() as value, [ast.comprehension(ast.Name(item), ast.Name(source), [])]
        ):
            is_numbered = isinstance(value, ast.Subscript) and syntax.integer(value.slice) is not None
            if (
                source == name
                and syntax.path_of(value.value if is_numbered else value)
                and syntax.root_of(value) == item
            ):
                field: ast.expr = syntax.substitute(value, {item: record})
                return field
    return None


def _columns(site: Site, loop: ast.For, name: str, item: ast.expr) -> tuple[list[str], Block] | None:
    """A name for each column of a list of tuples, and the statements after the loop, reading those instead."""
    match [statement for statement in site.following if name in names.mentions(statement)]:
        case [ast.Assign([ast.Tuple(targets) | ast.List(targets)], value) as unzip] if syntax.text(
            value
        ) == f"zip(*{name})" and all(isinstance(target, ast.Name) for target in targets):
            columns, between = names.binds(targets), [loop, *site.following[: site.following.index(unzip)]]
            rest = [statement for statement in site.following if statement is not unzip]
            return (columns, rest) if names.mentions(between).isdisjoint(columns) else None
    count = len(site.facts.inside(loop).after(loop.body[:-1]).value(item).items or ())
    picks = {node: k for node in names.walk(site.following) if (k := _picked(node, name, count)) is not None}
    if not picks or name in names.mentions(syntax.replace(site.following, dict.fromkeys(picks, syntax.load("_")).get)):
        return None
    columns = [site.fresh(f"{name}_{k}") for k in range(count)]
    return columns, syntax.replace(site.following, {node: syntax.load(columns[k]) for node, k in picks.items()}.get)


def _picked(node: ast.AST, name: str, count: int) -> int | None:
    """The column that `[pair[0] for pair in name]` or `[first for first, _ in name]` takes."""
    match node:
        case ast.ListComp(value, [ast.comprehension(target, ast.Name(source), [])]) if source == name:
            if isinstance(value, ast.Subscript) and syntax.same(value.value, target):
                position = syntax.integer(value.slice)
                return position % count if position is not None and -count <= position < count else None
            parts = [syntax.text(part) for part in getattr(target, "elts", ())]
            return (
                parts.index(syntax.text(value))
                if parts.count(syntax.text(value)) == 1 and len(parts) == count
                else None
            )
    return None
