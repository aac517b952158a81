"""Adds a padded change to a whole array, where a time loop would otherwise copy it to update its interior.

On a CPU that halves the time of a five-point stencil.
"""

from __future__ import annotations

import ast

from jaxrewrite.api import Block, Facts, Site, Update, assign, names, syntax
from jaxrewrite_transforms.shared.iteration.steps import all_of


def padded_updates(site: Site, body: Block, start: Facts) -> Block:
    """`u.at[1:-1].set(u[1:-1] + change)` becomes `u + jnp.pad(change, 1)`."""
    result: Block = []
    copies: dict[str, str] = {}
    for statement in body:
        update = Update.in_place(statement) if syntax.is_generated(statement) else None
        padded = _padded(site, update, copies, result, start.after(result)) if update else None
        result += padded or [statement]
        bound, pair = names.binds(statement), syntax.assigned(statement)
        copies = {name: source for name, source in copies.items() if name not in bound and source not in bound}
        if pair and isinstance(pair[1], ast.Name):
            copies[pair[0]] = pair[1].id
    return result


def _padded(site: Site, update: Update, copies: dict[str, str], before: Block, facts: Facts) -> Block | None:
    name, array = syntax.text(update.array), facts.value(update.array)
    margins = [_margins(part) for part in syntax.index_parts(update.index)]
    widths = [pair for pair in margins if pair]
    slots = [syntax.text(ast.Subscript(syntax.load(n), update.index)) for n in (name, copies.get(name, name))]
    change = update.value if update.method == "add" else _change(update, slots)
    if not change or array.rank != len(margins) or len(widths) != len(margins) or len(widths) < 2:
        return None
    # A change that holds a slice of the interior's shape is not stretched to fit it.
    defined = {pair[0]: pair[1] for s in before[-1:] if (pair := syntax.assigned(s))}
    operands = names.walk(syntax.substitute(change, defined), (ast.Call, ast.Subscript))
    fills = any(syntax.text(part) in slots for part in operands if isinstance(part, ast.Subscript))
    if not fills or update.keywords or site.dtype(array) != "float" or site.prefers("slices"):
        return None
    site.rank(array)
    flat = {width for pair in widths for width in pair}
    padding = str(flat.pop()) if len(flat) == 1 else str(tuple(widths))
    total = site.expr("x + jnp.pad(change, padding).astype(x.dtype)", x=name, change=change, padding=padding)
    tests = [site.expr("x.shape[k] > edge", x=name, k=k, edge=sum(pair)) for k, pair in enumerate(widths)]
    same = len({sum(pair) for pair in widths}) == 1
    guard = site.expr("min(x.shape) > edge", x=name, edge=sum(widths[0])) if same else all_of(*tests)
    return [ast.If(guard, [assign(name, total)], [])] if guard else None


def _change(update: Update, slots: list[str]) -> ast.expr | None:
    value = update.value
    if update.method != "set" or not isinstance(value, ast.BinOp) or syntax.text(value.left) not in slots:
        return None
    if isinstance(value.op, ast.Sub):
        return ast.UnaryOp(ast.USub(), value.right)
    return value.right if isinstance(value.op, ast.Add) else None


def _margins(part: ast.expr) -> tuple[int, int] | None:
    if not isinstance(part, ast.Slice) or part.step:
        return None
    before, after = (0 if bound is None else syntax.integer(bound) for bound in (part.lower, part.upper))
    if before is None or after is None or before < 0 or after > 0 or (part.upper and not after):
        return None
    return before, -after
