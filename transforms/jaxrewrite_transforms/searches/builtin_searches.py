"""Spell `any`, `all`, `next` and `in` over traced values as the loops that they are, for the search rule."""

from __future__ import annotations

import ast
from dataclasses import replace

from jaxrewrite.api import Block, Blocked, PassedOver, Rewrite, Rule, Site, assign, quoted, syntax, tidy
from jaxrewrite_transforms.searches.libraries import JAX, library_of
from jaxrewrite_transforms.shared.iteration.nesting import Listing, nest
from jaxrewrite_transforms.shared.subexpressions import STATEMENTS, Occurrence, occurrences

_FAILS = "{} asks Python for the truth of each element, which fails under jit"


def rewrite_builtin(site: Site) -> Rewrite | None:
    library = library_of(site)
    if library is None or (library is JAX and not site.wants_tracing):
        return None
    for found in occurrences(site):
        if not _is_search(found.node):
            continue
        if library is JAX and (whole := _on_array(found)):
            return Rewrite(found.replaced_by(whole), _FAILS.format(quoted(found.node)), form="any", gain=4)
        if found.hoistable and (spelt := _as_loop(found, flat=library is JAX)):
            name, statements = spelt
            found.prelude += statements
            try:
                with site.tentatively():
                    rewrite = site.delegate(found.replaced_by(syntax.load(name)), statements[-1])
            except PassedOver:
                found.prelude = []
                if library is not JAX or not (whole := _unrolled(found)):
                    raise
                return Rewrite(found.replaced_by(whole), _FAILS.format(quoted(found.node)), form="any", gain=4)
            return replace(rewrite, block=tidy.inline(rewrite.block, [name], site.place.live))
    return None


def _is_search(node: ast.AST) -> bool:
    if isinstance(node, ast.Compare):
        return len(node.ops) == 1 and isinstance(node.ops[0], ast.In | ast.NotIn)
    return isinstance(node, ast.Call) and getattr(node.func, "id", "") in ("any", "all", "next") and bool(node.args)


def _on_array(found: Occurrence) -> ast.expr | None:
    site, node, facts = found.site, found.node, found.facts
    if isinstance(node, ast.Compare):
        items = facts.value(node.comparators[0])
        numbers = bool(items.items) and all(item.rank == 0 for item in items.items or ())
        if (
            facts.value(node.left).kind in ("tuple", "list")
            or not facts.traced(node)
            or not (items.numeric or numbers or (items.kind == "unknown" and facts.traced(node.left)))
        ):
            return None
        array = node.comparators[0] if items.kind == "array" else site.expr("jnp.asarray(x)", x=node.comparators[0])
        return site.expr(
            "jnp.any(array == item)" if isinstance(node.ops[0], ast.In) else "jnp.all(array != item)",
            array=array,
            item=node.left,
        )
    call = facts.call(node)
    if not call or call.qualified not in ("any", "all") or not facts.traced(node) or isinstance(call.args[0], Listing):
        return None
    plain = facts.value(call.args[0]).kind == "array"
    return site.expr(f"jnp.{call.name}(x)" if plain else f"jnp.{call.name}(jnp.asarray(x))", x=call.args[0])


def _unrolled(found: Occurrence) -> ast.expr | None:
    """Over a few separate things, such as the leaves of a pytree, the loop stays and only its verdict is traced."""
    call = found.facts.call(found.node)
    source = call.args[0] if call and call.name != "next" else None
    if not call or not isinstance(source, Listing):
        return None
    inside = found.facts.in_comprehension(source)
    verdict = inside.value(source.elt)
    if (verdict.kind, verdict.dtype) != ("array", "bool") or any(
        inside.traced(test) for one in source.generators for test in one.ifs
    ):
        return None
    found.site.require_pure([ast.Return(source)], found.facts)
    tests = ast.ListComp(source.elt, source.generators)
    return found.site.expr(f"jnp.{call.name}(jnp.array(tests))", tests=tests)


def _as_loop(found: Occurrence, flat: bool) -> tuple[str, Block] | None:
    site, call = found.site, found.facts.call(found.node)
    if not call or call.library != "builtin" or not isinstance(source := call.args[0], Listing):
        return None
    if flat and len(source.generators) > 1 and call.name != "next":
        inner = ast.Call(call.node.func, [ast.GeneratorExp(source.elt, source.generators[1:])], [])
        source = ast.GeneratorExp(inner, source.generators[:1])
    if len(source.generators) > 1:
        return None
    name = site.fresh("found" if call.name == "any" else "holds" if call.name == "all" else "chosen")
    if call.name == "next":
        if len(call.args) == 1:
            raise Blocked(
                call.node,
                "with no hit it raises StopIteration, and traced code cannot raise on data",
                "give `next` a default",
            )
        return name, [
            assign(name, call.args[1]),
            *nest(site, source, lambda item: site.code("name = item\nbreak", name=name, item=item)),
        ]
    template = (
        "if item:\n    name = True\n    break" if call.name == "any" else "if not item:\n    name = False\n    break"
    )
    return name, [
        assign(name, call.name == "all"),
        *nest(site, source, lambda item: site.code(template, name=name, item=item)),
    ]


RULE = Rule(
    name="search-builtin",
    summary="The builtin `any`, `all`, `next` and `in` over traced values become array operations.",
    explanation="Each asks Python for the truth of one element at a time, which jit refuses.",
    example="""
        import jax
        import jax.numpy as jnp


        @jax.jit
        def is_feasible(loads, limits):
            return all(jnp.abs(loads) <= limits)
        """,
    statements=STATEMENTS,
    apply=rewrite_builtin,
    traced_only=True,
    trigger=_is_search,
    priority=25,
)
