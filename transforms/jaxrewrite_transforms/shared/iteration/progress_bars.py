"""Takes out of a loop what only makes sense while Python runs its steps: a progress bar, and `del`."""

from __future__ import annotations

import ast

from jaxrewrite.api import Block, Site, call, is_under_jit, names, syntax

_SHOWING = ("set_postfix", "set_postfix_str", "set_description", "set_description_str", "refresh", "close")


def without_progress_bar(site: Site) -> Site:
    """Under jit, a bar follows the tracing and not the work."""
    loop = site.statement
    assert isinstance(loop, ast.For)
    name = loop.iter.id if isinstance(loop.iter, ast.Name) else ""
    made = site.definition(name) if name else None
    bar = site.facts.call(made[1] if made else loop.iter)
    if not (bar and bar.qualified.startswith("tqdm.") and bar.args and is_under_jit(site.scope)) or name in site.live:
        return site
    if made and not names.reads(made[1]).isdisjoint(names.changes(site.before[site.before.index(made[0]) :])):
        return site
    body = _without_showing(loop.body, name, site)
    if not body or name in names.reads(body) or bar.name not in ("tqdm", "trange"):
        return site
    new = syntax.changed(loop, iter=call("range", list(bar.args)) if bar.name == "trange" else bar.args[0], body=body)
    site.note("The progress bar is gone: under jit it would only show the tracing.")
    return site.moved([one for one in site.replacing([new]) if not (made and one is made[0])], new)


def _without_showing(block: Block, bar: str, site: Site) -> Block:
    def only_shows(statement: ast.stmt) -> bool:
        match statement:
            case ast.Expr(ast.Call(ast.Attribute(ast.Name(name), method))):
                return name == bar and method in _SHOWING and has_no_effects(statement)
            case ast.If(_, body, orelse):
                return all(map(only_shows, [*body, *orelse])) and has_no_effects(statement)
        return False

    def has_no_effects(statement: ast.stmt) -> bool:
        calls = (node for node in names.walk(statement) if isinstance(node, ast.Call))
        return all(site.facts.call(node) or syntax.root_of(node.func) == bar for node in calls)

    return [statement for statement in block if not only_shows(statement)]


def without_deletions(site: Site, loop: ast.For) -> tuple[Block, ast.stmt] | None:
    """The variables of a step end with it, once that is a function."""

    def is_idle(statement: ast.stmt) -> bool:
        deleted = [syntax.text(target) for target in statement.targets] if isinstance(statement, ast.Delete) else []
        own = names.always_binds(loop.body[: loop.body.index(statement)]) | set(names.binds(loop.target))
        return bool(deleted) and own.issuperset(deleted) and site.live.isdisjoint(deleted)

    body = [statement for statement in loop.body if not is_idle(statement)]
    new = syntax.changed(loop, body=body)
    return (site.replacing([new]), new) if body and len(body) < len(loop.body) else None
