"""Replaces `break` and `return` in a loop's body with a flag that says the loop is done."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import dataclass

from jaxrewrite.api import Block, Blocked, PassedOver, Site, assign, names, syntax, tidy
from jaxrewrite_transforms.shared.iteration.summary import Loop, steered
from jaxrewrite_transforms.shared.predication.exits import folded

MAX_PLACEHOLDER_NODES = 300
ZEROS: dict[str | None, float] = {"float": 0.0, "int": 0, "bool": False}


@dataclass(frozen=True)
class Flagged:
    done: str
    before: Block
    body: Block
    after: Block
    """The returns that were put off until the loop has ended, and its `else` block."""


def require_traced_exit(loop: Loop, body: Block) -> None:
    as_written = loop.outside.inside(loop.node).visit(body)
    tests = ((node, facts.value(node.test)) for node, facts in as_written if isinstance(node, ast.If))
    on_arrays = {
        node for node, test in tests if test.surely_traced or (test.traced and (test.numeric or not test.host))
    }
    for node, facts in loop.inside.visit(body):
        if isinstance(node, ast.If) and syntax.loop_exits([node]):
            test = facts.value(node.test)
            on_data = not test.host or not steered(body, loop.inside).isdisjoint(names.reads(node.test))
            is_sure = any(obstacle.node is node for obstacle in loop.site.blockers)
            is_likely = test.traced and on_data and (node in on_arrays or not loop.site.options.quiet)
            if loop.site.required or is_sure or is_likely:
                return
    raise PassedOver(loop.node, "when it stops is known at trace time")


def require_fixed_lists(loop: ast.For | ast.While) -> None:
    for node in names.walk_scope(loop.body):
        if (found := syntax.appended(node)) and found[0] not in names.binds(loop.body):
            raise Blocked(
                node, f"the length of `{found[0]}` depends on when the loop stops", "fill an array of fixed size"
            )


def completed(site: Site, statements: Block) -> Block:
    """The site's block with these statements for its own, once they and the returns among them can be traced."""
    returns = bool(syntax.loop_exits(statements))
    if returns and not site.place.falls_through:
        raise PassedOver(site.statement, "it returns from inside another loop")
    starts = [
        found[0]
        for name in names.binds(statements)
        if (found := site.definition(name)) and syntax.literal(found[1]) is not None
    ]
    before = [statement for statement in site.before if statement not in starts]
    rest = [*site.following, *site.place.later] if returns else []
    live = () if returns else site.live
    lowered = site.lower([*starts, *statements, *rest], site.start.after(before), live)
    lowered = tidy.inline(tidy.drop_dead(lowered, live), {"hits", "found_at"} - site.scope.locals, live)
    return [*before, *lowered, *([] if returns else site.following)]


def flagged(site: Site, loop: ast.For | ast.While) -> Flagged:
    site.mark("stops early")
    done = site.fresh("done", "stopped")
    exits = [leave for leave in syntax.loop_exits(loop.body) if not isinstance(leave, ast.Continue)]
    returns = {syntax.text(leave): leave for leave in exits if isinstance(leave, ast.Return)}
    if returns and not site.place.falls_through and not site.place.loops:
        raise Blocked(next(iter(returns.values())), "it returns from inside a loop that stays in Python")
    one_way_out = len(returns) + any(isinstance(leave, ast.Break) for leave in exits) == 1
    flags = {source: done if one_way_out else site.fresh("returned") for source in returns}

    def leaf(leave: ast.stmt | None) -> Block:
        if leave is None or isinstance(leave, ast.Continue):
            return []
        return [assign(flag, True) for flag in dict.fromkeys([done, flags.get(syntax.text(leave), done)])]

    after: Block = [ast.If(syntax.load(flags[source]), [leave], []) for source, leave in returns.items()]
    if loop.orelse:
        after += loop.orelse if returns and one_way_out else [ast.If(site.expr("not done", done=done), loop.orelse, [])]
    starts = [assign(flag, False) for flag in dict.fromkeys([done, *flags.values()])]
    return Flagged(done, starts, folded(_without_inner_returns(site, loop), leaf), after)


def _without_inner_returns(site: Site, loop: ast.For | ast.While) -> Block:
    """The body, with the returns of inner loops moved out to it by a flag of their own."""
    body: Block = []
    for statement in loop.body:
        returns = syntax.loop_exits([statement]) if isinstance(statement, ast.For | ast.While) else []
        for leave in returns:
            flag = site.fresh("found")
            statement = syntax.replace(statement, {leave: [assign(flag, True), ast.Break()]}.get)
            if _is_nested_deeper(statement, flag):
                raise Blocked(leave, "it returns from more than two loops deep")
            body.append(assign(flag, False))
        flags = names.binds(body[len(body) - len(returns) :]) if returns else []
        body += [
            statement,
            *(ast.If(syntax.load(flag), [leave], []) for flag, leave in zip(flags, returns, strict=True)),
        ]
    return body


def _is_nested_deeper(loop: ast.stmt, flag: str) -> bool:
    inner = [node for node in names.walk_scope(getattr(loop, "body", [])) if isinstance(node, ast.For | ast.While)]
    return flag in names.binds(inner)


def placeholders(site: Site, body: Block, needed: frozenset[str], targets: Block) -> Block:
    """Starting values, of the right shape, for the variables that only the body binds and that are read after the loop.

    `targets` binds the loop's own variables as the first step does.
    """
    missing = [name for name in names.binds(body) if name in needed and not site.facts.is_bound(name)]
    values: dict[str, ast.expr] = {}
    first: dict[str, ast.expr] = {}
    for statement in names.walk([*targets, *body], (ast.expr, ast.FunctionDef)) if missing else ():
        defined = syntax.definitions_in(statement) if isinstance(statement, ast.stmt) else []
        if not defined and isinstance(statement, ast.Assign) and isinstance(statement.targets[0], ast.Tuple):
            parts = statement.targets[0].elts
            defined = [
                (p.id, site.expr("value[k]", value=statement.value, k=k))
                for k, p in enumerate(parts)
                if isinstance(p, ast.Name)
            ]
        for name, value in [(name, syntax.substitute(value, values)) for name, value in defined]:
            first.setdefault(name, value)
            # A variable that has a value before the loop keeps its shape, so that value will do.
            if not site.facts.is_bound(name) or statement in targets:
                values.setdefault(name, value)
    block: Block = []
    for name in missing:
        value = first.get(name)
        if (
            value is None
            or sum(1 for _ in names.walk(value)) > MAX_PLACEHOLDER_NODES
            or not all(map(_has_value(site, body), names.reads(value)))
        ):
            raise Blocked(
                site.statement, f"`{name}` has no value of a known shape before the loop", "give it a starting value"
            )
        known = site.facts.value(value)
        if known.rank == 0 and known.dtype in ZEROS and not known.basis:
            block.append(assign(name, ast.Constant(ZEROS[known.dtype])))
        else:
            plain = known.numeric or isinstance(value, ast.BinOp)
            block += site.code(
                "name = jnp.zeros_like(value)" if plain else "name = jax.tree.map(jnp.zeros_like, value)",
                name=name,
                value=value,
            )
    return block


def _has_value(site: Site, body: Block) -> Callable[[str], bool]:
    bound = names.binds(body)
    return lambda name: name not in bound or site.facts.is_bound(name)
