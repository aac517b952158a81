"""A write that every arm of a branch makes moves after it, so that the arms only pick the value."""

from __future__ import annotations

import ast
from collections.abc import Container
from dataclasses import replace

from jaxrewrite.api import Block, Site, Update, assign, names, syntax


def sunk(site: Site, statement: ast.If) -> Block | None:
    return _sunk_last(site, statement) or _sunk_append(site, statement)


def _sunk_last(site: Site, statement: ast.If) -> Block | None:
    """Where every arm ends by writing to one place, the write moves after the branch and the arms pick its value."""
    lasts = _last_statements([statement])
    if not lasts or not all(lasts):
        return None
    written = [_written(last) for last in lasts if last]
    if not all(written) or len({found[0] for found in written if found}) > 1:
        return None
    name = site.fresh("value", "entry")
    values = {last: assign(name, found[1]) for last, found in zip(lasts, written, strict=True) if found}
    model = lasts[0]
    assert model and written[0]
    return [syntax.replace(statement, values.get), syntax.replace(model, {written[0][1]: syntax.load(name)}.get)]


def _sunk_append(site: Site, statement: ast.If) -> Block | None:
    """Where every arm adds one item to a list, wherever it does so, the list grows after the branch."""
    appends = {node: found for node in names.walk_scope(statement) if (found := syntax.appended(node))}
    for name in reversed(dict.fromkeys(found[0] for found in appends.values())):
        own = {node: found[2] for node, found in appends.items() if found[:2] == (name, "append")}
        mentions = sum(isinstance(node, ast.Name) and node.id == name for node in names.walk(statement))
        if (
            mentions == len(own)
            and _times_run([statement], own) == 1
            and site.facts.value(syntax.load(name)).kind == "list"
        ):
            item = site.fresh(name.removesuffix("s"), f"{name}_entry")
            new = syntax.replace(statement, {node: assign(item, value) for node, value in own.items()}.get)
            return [new, *site.code("items.append(item)", items=name, item=item)]
    return None


def _times_run(block: Block, chosen: Container[ast.AST]) -> int | None:
    """How many of these statements run, if that is the same on every path."""
    total = 0
    for statement in block:
        if isinstance(statement, ast.If):
            count = _times_run(statement.body, chosen)
            if count is None or count != _times_run(statement.orelse, chosen):
                return None
            total += count
        elif statement in chosen:
            total += 1
        elif any(node in chosen for node in names.walk(statement)):
            return None
    return total


def _last_statements(block: Block) -> list[ast.stmt | None]:
    last = block[-1] if block else None
    return _last_statements(last.body) + _last_statements(last.orelse) if isinstance(last, ast.If) else [last]


def _written(statement: ast.stmt) -> tuple[str, ast.expr] | None:
    if update := Update.in_place(statement):
        return syntax.text(replace(update, value=ast.Constant(0)).node()), update.value
    found = syntax.appended(statement)
    return (found[0], found[2]) if found and found[1] == "append" else None
