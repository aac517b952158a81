"""Gets rid of a view that is written through, or sees a later write, by spelling it out at each use."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from typing import Any

from jaxrewrite.api import Block, Facts, Site, assign, names, syntax
from jaxrewrite_transforms.port.code import array_of, facts_at, in_place_of, is_basic, stored


def without_view(site: Site, body: Block, entry: Facts, name: str) -> Block | None:
    """The body with one definition of `name` as a view put in place of its uses. None if there is no such."""
    return _in_block(site, body, name, frozenset(), facts_at(body, entry), body)


def _in_block(
    site: Site, block: Block, name: str, live: frozenset[str], facts: Mapping[ast.AST, Facts], body: Block
) -> Block | None:
    for position, statement in enumerate(block):
        rest = block[position + 1 :]
        match statement:
            case ast.Assign([ast.Name(defined)], value) if defined == name:
                if (
                    is_view(value, facts[statement], body, name)
                    and name not in names.reads(value)
                    and (new := _spelt_out(site, statement, rest, name, live, facts)) is not None
                ):
                    return [*block[:position], *new]
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)) if name in names.binds(statement):
                if len(targets) == len(values) and names.reads(values).isdisjoint(names.binds(statement)):
                    apart = [in_place_of(statement, ast.Assign([t], v)) for t, v in zip(targets, values, strict=True)]
                    return [*block[:position], *apart, *rest]
            case ast.If() | ast.For() | ast.While():
                after = names.live_before(rest, live)
                if not isinstance(statement, ast.If):
                    after |= names.live_before([statement], after)
                for part in ("body", "orelse"):
                    if (new := _in_block(site, getattr(statement, part), name, after, facts, body)) is not None:
                        return [*block[:position], syntax.changed(statement, **{part: new}), *rest]
    return None


def is_view(node: ast.expr, facts: Facts, body: Block, name: str = "") -> bool:
    """Whether NumPy certainly answers it with the same memory. `name` is what it is bound to."""
    match node:
        case ast.Name():
            value = facts.value(node)
            indexed = any(syntax.path_of(getattr(n, "value", n)) in (name, node.id) for n in _subscripts(body))
            return value.kind not in ("list", "dict") and (bool(value.rank) or indexed)
        case ast.Attribute(base, "T"):
            return _is_place(base, facts, body)
        case ast.Subscript(base, index):
            parts = syntax.index_parts(index)
            keeps_axis = any(isinstance(p, ast.Slice) or syntax.is_constant(p, ...) for p in parts)
            basic = all(is_basic(part, facts) for part in parts)
            return (
                basic
                and _is_place(base, facts, body)
                and (keeps_axis or bool(facts.value(node).rank) or _is_stored_into(name, body))
            )
        case ast.Call(ast.Attribute(ast.Name(base), "ravel" | "reshape"), _, []):
            return _is_contiguous(base, facts, body)
    return False


def _is_stored_into(name: str, body: Block) -> bool:
    """Whether a variable that is bound once is assigned into, which no single element allows."""
    bindings = [
        node
        for node in names.walk(body)
        if isinstance(node, ast.Assign | ast.For) and name in names.binds(getattr(node, "target", node))
    ]
    stores = (node for node in _subscripts(body) if isinstance(node.ctx, ast.Store))
    return len(bindings) == 1 and any(syntax.path_of(node.value) == name for node in stores)


def _is_place(node: ast.expr, facts: Facts, body: Block) -> bool:
    if isinstance(node, ast.Name):
        return facts.value(node).kind not in ("list", "dict", "tuple")
    return is_view(node, facts, body)


def _subscripts(body: Block) -> list[ast.Subscript]:
    return [node for node in names.walk(body) if isinstance(node, ast.Subscript)]


def _is_contiguous(name: str, facts: Facts, body: Block) -> bool:
    """Reshaping copies unless the array is laid out in order, as a new one is."""
    made = [node for node in names.walk(body) if isinstance(node, ast.Assign) and name in names.binds(node)]
    calls = [facts.call(node.value) for node in made]
    fresh = all(call and call.name in ("zeros", "ones", "full", "eye", "arange") for call in calls)
    return bool(made) and fresh and name not in facts.scope.parameters


def _spelt_out(
    site: Site, definition: ast.Assign, rest: Block, name: str, live: frozenset[str], facts: Mapping[ast.AST, Facts]
) -> Block | None:
    end = next((k for k, statement in enumerate(rest) if name in _rebound([statement], facts)), len(rest))
    if end < len(rest) and not isinstance(rest[end], ast.Assign) and name in names.live_before(rest[end:], live):
        return None
    if end == len(rest) and name in live:
        return None
    if name in live and syntax.loop_exits(rest[:end]):
        return None
    reach = rest[: end + 1] if end < len(rest) and isinstance(rest[end], ast.Assign) else rest[:end]
    last = max((k for k, statement in enumerate(reach) if name in names.reads(statement)), default=-1)
    reach = reach[: last + 1]
    # What a final plain assignment binds, it binds after it has read the view.
    before_use = reach[:-1] if reach and isinstance(reach[-1], ast.Assign) else reach
    changing = _rebound(before_use, facts)
    value, setup = definition.value, []
    if array_of(value) in changing:
        return None
    written = {array_of(target) for node in names.walk(reach) if (target := stored(node))}
    for bound in _index_values(value):
        if not names.reads(bound).isdisjoint(changing | written):
            held = site.fresh(f"{name}_index")
            setup.append(in_place_of(definition, assign(held, bound)))
            value = syntax.replace(value, {bound: syntax.load(held)}.get)
    return [*setup, *_substituted(reach, name, value), *rest[len(reach) :]]


def _index_values(node: ast.expr) -> list[ast.expr]:
    if isinstance(node, ast.Subscript):
        parts = syntax.index_parts(node.slice)
        bounds = [b for p in parts for b in ((p.lower, p.upper, p.step) if isinstance(p, ast.Slice) else (p,)) if b]
        return [*_index_values(node.value), *bounds]
    if isinstance(node, ast.Call):
        return list(node.args)
    return _index_values(node.value) if isinstance(node, ast.Attribute) else []


def _rebound(block: Block, facts: Mapping[ast.AST, Facts]) -> set[str]:
    """The names that get another object. `+=` on an array does not count."""

    def keeps_object(node: ast.AST) -> Any:
        if isinstance(node, ast.AugAssign) and node in facts:
            value = facts[node].value(node.target)
            return [] if value.kind != "number" and value.rank != 0 else None
        return None

    return set(names.binds(syntax.replace(block, keeps_object)))


def _substituted(block: Block, name: str, value: ast.expr) -> Block:
    def in_place(node: ast.AST) -> ast.AST | None:
        if isinstance(node, ast.AugAssign) and syntax.path_of(node.target) == name:
            target = value
            if not isinstance(value, ast.Name | ast.Subscript):
                target = ast.Subscript(value, ast.Constant(...), ast.Load())
            return syntax.changed(node, target=syntax.changed(target, ctx=ast.Store()))
        return None

    result: Block = syntax.substitute(syntax.replace(block, in_place), {name: value})
    return result
