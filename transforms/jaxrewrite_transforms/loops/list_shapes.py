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


def appends_for_inserts(site: Site, loop: ast.For) -> Normalised | None:
    """`items.insert(0, x)` is appending to the reversed list."""
    for statement in loop.body:
        match statement:
            case ast.Expr(ast.Call(ast.Attribute(ast.Name(name), "insert"), [ast.Constant(0), item])):
                items = site.facts.value(syntax.load(name)).items
                reads = [node for node in names.walk(loop) if isinstance(node, ast.Name) and node.id == name]
                fronts = [
                    n
                    for n in names.walk(loop)
                    if isinstance(n, ast.Subscript) and n.value in reads and syntax.integer(n.slice) == 0
                ]
                if items is None or len(items) > 1 or len(reads) > len(fronts) + 1 or name in site.scope.parameters:
                    continue
                latest: dict[ast.AST, ast.AST | Block] = dict.fromkeys(fronts, site.expr("items[-1]", items=name))
                added = site.code("items.append(item)", items=name, item=syntax.replace(item, latest.get))
                new = syntax.replace(loop, {**latest, statement: added}.get)
                return site.replacing([new, *site.code("items.reverse()", items=name)]), new
    return None


def lists_out_of_dict(site: Site, loop: ast.For) -> Normalised | None:
    """`log["loss"].append(x)`, where `log` is a dict of lists that is only ever read by key."""
    for node in names.walk_scope(loop.body):
        match node:
            case ast.Call(ast.Attribute(ast.Subscript(ast.Name(name), ast.Constant(str())), "append")):
                made = site.definition(name)
                if made and isinstance(table := made[1], ast.Dict) and name not in site.place.live:
                    return _without_dict(site, loop, name, made[0], table)
    return None


def _without_dict(site: Site, loop: ast.For, name: str, made: ast.stmt, table: ast.Dict) -> Normalised | None:
    keys = [getattr(key, "value", None) for key in table.keys]
    if not all(isinstance(key, str) for key in keys):
        return None
    variables = {
        f"{name}[{key!r}]": site.fresh(f"{name}_{'_'.join(re.findall(r'[A-Za-z0-9_]+', str(key)))}") for key in keys
    }

    def choose(node: ast.AST) -> ast.AST | None:
        if isinstance(node, ast.Subscript) and (variable := variables.get(syntax.path_of(node) or "")):
            return ast.Name(variable, node.ctx)
        match node:
            case ast.DictComp(
                ast.Name(key), value, [ast.comprehension(ast.Tuple([ast.Name(k), ast.Name(v)]), source, [])]
            ):
                if key == k and syntax.text(source) == f"{name}.items()":
                    entries = zip(table.keys, variables.values(), strict=True)
                    return ast.Dict(
                        table.keys,
                        [syntax.substitute(value, {k: own or source, v: syntax.load(n)}) for own, n in entries],
                    )
        return None

    start = site.block.index(made)
    rest = syntax.replace(site.block[start + 1 :], choose)
    if name in names.mentions(rest):
        return None
    lists = [assign(variable, value) for variable, value in zip(variables.values(), table.values, strict=True)]
    return [*site.block[:start], *lists, *rest], rest[site.block.index(loop) - start - 1]


def lists_for_tuples(site: Site, loop: ast.For) -> Normalised | None:
    """`pairs.append((a, b))` and then `firsts, seconds = zip(*pairs)` fills two lists."""
    for statement in loop.body:
        found = syntax.appended(statement)
        made = site.definition(found[0]) if found else None
        if not found or not made or not isinstance(found[2], ast.Tuple) or syntax.text(made[1]) != "[]":
            continue
        name, users = found[0], [s for s in site.following if found[0] in names.mentions(s)]
        match users:
            case [ast.Assign([ast.Tuple(targets)], value) as unzip] if syntax.text(value) == f"zip(*{name})":
                columns = names.binds(targets)
                between = [loop, *site.following[: site.following.index(unzip)]]
                alone = sum(name in names.mentions(s) for s in loop.body) == 1 and name not in site.place.live
                if (
                    alone
                    and len(columns) == len(targets) == len(found[2].elts)
                    and names.mentions(between).isdisjoint(columns)
                ):
                    added = [
                        s
                        for c, item in zip(columns, found[2].elts, strict=True)
                        for s in site.code("c.append(item)", c=c, item=item)
                    ]
                    new = syntax.replace(loop, {statement: added}.get)
                    block = site.replacing([*(assign(column, "[]") for column in columns), new])
                    return [other for other in block if other not in (made[0], unzip)], new
    return None
