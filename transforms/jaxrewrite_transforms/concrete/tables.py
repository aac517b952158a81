"""A NumPy array, a list or a tuple that a tracer indexes becomes a JAX array, and a list of functions a `switch`."""

from __future__ import annotations

import ast

from jaxrewrite.api import (
    Blocked,
    Facts,
    Named,
    Predicate,
    Rewrite,
    Rule,
    Site,
    at_entry,
    facts_at,
    holds_traced_code,
    is_traced,
    limits,
    names,
    origins_of,
    quoted,
    syntax,
    table_kind,
)
from jaxrewrite_transforms.shared.subexpressions import STATEMENTS, Occurrence, occurrences


def rewrite_lookup(site: Site) -> Rewrite | None:
    if not (site.required or holds_traced_code(site.scope.top)):
        return None
    for found in occurrences(site):
        lookup = found.node.func if isinstance(found.node, ast.Call) else found.node
        if isinstance(lookup, ast.Subscript) and _has_traced_index(found, lookup):
            new = _table(found, lookup) if lookup is found.node else _switch(found, lookup)
            if new:
                message = f"a traced value indexes {quoted(lookup.value)} on the host, which fails under jit"
                return Rewrite(found.replaced_by(new), message, gain=3)
    return None


def _has_traced_index(found: Occurrence, lookup: ast.Subscript) -> bool:
    parts = [found.facts.value(part) for part in syntax.index_parts(lookup.slice)]
    if found.site.required:
        return isinstance(lookup.ctx, ast.Load) and any(part.traced for part in parts)
    return isinstance(lookup.ctx, ast.Load) and is_traced(found.facts.scope) and any(p.surely_traced for p in parts)


def _table(found: Occurrence, lookup: ast.Subscript) -> ast.expr | None:
    site, table = found.site, lookup.value
    kind = table_kind(table, found.facts)
    if kind not in ("numpy", "list", "tuple", "dict") or (kind != "numpy" and isinstance(lookup.slice, ast.Slice)):
        return None
    if kind != "numpy" and not _holds_numbers(site, table, found.facts):
        return None
    _require_32_bits(site, table, found.facts)
    site.rely_on(Predicate.INDICES_IN_RANGE, table)
    if kind != "numpy" and found.facts.value(lookup.slice).dtype == "bool":
        # Python counts a truth value as 0 or 1, and JAX takes it for a mask.
        lookup = syntax.changed(lookup, slice=site.expr("jnp.asarray(x, dtype=int)", x=lookup.slice))
    if kind != "dict":
        return syntax.changed(lookup, value=site.expr("jnp.asarray(x)", x=table))
    if not _has_keys_from_zero(table, found.facts):
        return None
    if isinstance(table, ast.Dict) and [syntax.integer(key) for key in table.keys] == list(range(len(table.keys))):
        return syntax.changed(lookup, value=site.expr("jnp.array(x)", x=ast.List(table.values, ast.Load())))
    rows = site.expr("jnp.array([x[k] for k in range(len(x))])", x=table, k=site.parameter("k"))
    return syntax.changed(lookup, value=rows)


def _made_by(table: ast.expr, facts: Facts) -> list[tuple[ast.expr, Facts]]:
    """The expressions that give the table, or its items."""
    origins = (origin for origin in origins_of(table, facts.scope) if hasattr(origin.what, "lineno"))
    return [(o.what, facts_at(o.what, o.scope)) for o in origins if isinstance(o.what, ast.expr)]


def _holds_numbers(site: Site, table: ast.expr, facts: Facts) -> bool:
    """Numbers of one kind, or arrays or rows of them. An int among floats loses nothing as a float."""
    items = facts.value(table).items
    leaves = [*items] if items else [here.value(node) for node, here in _made_by(table, facts)]
    while any(leaf.items for leaf in leaves):
        if len({len(leaf.items or ()) for leaf in leaves}) > 1:
            return False
        leaves = [item for leaf in leaves for item in leaf.items or ()]
    if not leaves or not all(leaf.numeric for leaf in leaves) or len({leaf.dtype for leaf in leaves} - {"int"}) > 1:
        return False
    if any(leaf.rank != 0 for leaf in leaves):
        site.rely_on(Predicate.ITEMS_ALIKE, table)
    return True


def _has_keys_from_zero(table: ast.expr, facts: Facts) -> bool:
    module = facts.scope.module
    written = module.constants.get(table.id) if isinstance(table, ast.Name) and table.id not in facts.bound else table
    if not isinstance(written, ast.Dict):
        return False
    keys = [poly.constant if key and (poly := at_entry(module.scope).poly(key)) else None for key in written.keys]
    return set(keys) == set(range(len(keys)))


def _require_32_bits(site: Site, table: ast.expr, facts: Facts) -> None:
    if any(seen.dtype == "float64" and seen.kind == "jax" for _, seen in site.scope.run.passed()):
        return
    numbers = (syntax.integer(part) or 0 for node, _ in _made_by(table, facts) for part in names.walk(node))
    if any(abs(number) > limits.LARGEST_INT32 for number in numbers) or Named.CLOCK_TIME.fits(syntax.text(table)):
        reason = f"{quoted(table)} holds values that need 64 bits, and a JAX array has 32"
        raise Blocked(table, reason, "subtract an offset first, or enable x64 and convert it yourself")


def _switch(found: Occurrence, lookup: ast.Subscript) -> ast.expr | None:
    call, facts = found.node, found.facts
    assert isinstance(call, ast.Call)
    if call.keywords or table_kind(lookup.value, facts) not in ("list", "tuple"):
        return None
    found.site.require_pure([ast.Return(call)], facts)
    found.site.rely_on(Predicate.INDICES_IN_RANGE, lookup.value)
    found.site.rely_on(Predicate.RESULTS_ALIKE)
    # Python counts a negative index from the end, where `switch` would take the first.
    index = "index" if facts.ranges.proves(facts.poly(lookup.slice)) else "index % len(arms)"
    template = f"lax.switch({index}, arms, operands)"
    return found.site.expr(template, index=lookup.slice, arms=lookup.value, operands=call.args)


RULE = Rule(
    name="concrete-table",
    summary="A NumPy array, list or tuple that a tracer indexes becomes a JAX array.",
    explanation="Python and NumPy need the value of an index. JAX clamps one that is out of range where they would "
    "raise, so that is printed as an assumption. A table of values that need 64 bits is refused. A list of functions "
    "becomes `lax.switch`.",
    example="""
        import jax
        import numpy as np

        FARES = np.array([1.5, 2.8, 4.1])


        def fare(zone):
            return FARES[zone]


        takings = jax.jit(lambda zones: jax.vmap(fare)(zones).sum())
        """,
    statements=STATEMENTS,
    apply=rewrite_lookup,
    trigger=lambda node: isinstance(node, ast.Subscript) and bool(names.reads(node.slice)),
    traced_only=True,
    priority=63,
    prepares=True,
)
