"""Turn the builtin `min` and `max` on traced values into array operations that treat ties and NaN alike.

The builtins keep the earlier value unless the later one beats it. `jnp.maximum` instead passes NaN on, and halves
the gradient at a tie, so it serves only for integers.
"""

from __future__ import annotations

import ast

from jaxrewrite.api import Predicate, Rewrite, Rule, Site, Stage, names, quoted, syntax
from jaxrewrite_transforms.branches.expressions import selected
from jaxrewrite_transforms.shared.predication.data_tests import is_meant_for_jit, looks_like_data
from jaxrewrite_transforms.shared.predication.earlier_values import risky_definitions
from jaxrewrite_transforms.shared.predication.safe_inputs import is_singular
from jaxrewrite_transforms.shared.subexpressions import STATEMENTS, Occurrence, occurrences


def rewrite_extremum(site: Site) -> Rewrite | None:
    if not site.wants_tracing:
        return None
    everything = list(occurrences(site))
    among_arrays = is_meant_for_jit(site) or any(found.facts.traced(found.node) for found in everything)
    for found in everything:
        call = found.facts.call(found.node) if _is_extremum(found.node) else None
        if call is None or call.library != "builtin" or call.node.keywords:
            continue
        items = list(getattr(call.args[0], "elts", call.args)) if len(call.args) == 1 else list(call.args)
        value = found.facts.value(found.node)
        is_data = (
            among_arrays
            and value.stage == Stage.OPEN
            and value.dtype != "int"
            and looks_like_data(site, ast.Tuple(items), found.facts)
        )
        if not items or any(isinstance(item, ast.Starred) for item in items) or not (value.traced or is_data):
            continue
        if any(found.facts.value(item).kind in ("list", "tuple", "dict", "str") for item in items[len(items) == 1 :]):
            continue
        if len(items) == 1 and (isinstance(items[0], ast.GeneratorExp) or found.facts.value(items[0]).kind == "dict"):
            continue
        site.require_pure([ast.Return(found.node)], found.facts)
        new = _of_array(found, call.name, items[0]) if len(items) == 1 else _of_several(found, call.name, items)
        message = f"{quoted(found.node)} compares traced values in Python, which fails under jit"
        return Rewrite(found.replaced_by(new), message, form="where", gain=3)
    return None


def rewrite_walk(site: Site) -> Rewrite | None:
    """Outside jit the builtins work, but dispatch a comparison for each item."""
    for found in occurrences(site) if site.heat.is_measured and not site.wants_tracing else ():
        call = found.facts.call(found.node) if _is_extremum(found.node) else None
        if call and call.library == "builtin" and len(call.args) == 1 and not call.node.keywords:
            value = found.facts.value(call.args[0])
            if value.kind == "array" and value.traced and not value.host:
                new = _of_array(found, call.name, call.args[0])
                message = f"{quoted(found.node)} takes the items of a JAX array one by one"
                return Rewrite(found.replaced_by(new), message, form="where", gain=3)
    return None


def _is_extremum(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and getattr(node.func, "id", "") in ("min", "max") and bool(node.args)


def _of_several(found: Occurrence, name: str, items: list[ast.expr]) -> ast.expr:
    site, best = found.site, items[0]
    for item in items[1:]:
        if all(found.facts.value(part).sure_dtype == "int" for part in (best, item)):
            best = site.expr(f"jnp.{name}imum(best, item)", best=best, item=item)
        else:
            if {found.facts.value(part).dtype for part in (best, item)} == {"int", "float"}:
                if all(syntax.integer(part) is None for part in (best, item)):
                    site.rely_on(Predicate.FLOAT_WILL_DO, found.node)
            held = found.named(best, "highest" if name == "max" else "lowest", "current"), found.named(
                item, "candidate", "other"
            )
            test = ast.Compare(held[1], [ast.Gt() if name == "max" else ast.Lt()], [held[0]])
            # The loser gets a zero cotangent, which a singular function would turn into NaN.
            risky = risky_definitions(site, names.reads([best, item])) if found.hoistable else {}
            values = [syntax.substitute(part, risky) for part in (best, item)]
            values = [v if is_singular(v, found.facts) else plain for v, plain in zip(values, held, strict=True)]
            best = selected(site, found, test, values[1], values[0])
    return best


def _of_array(found: Occurrence, name: str, items: ast.expr) -> ast.expr:
    site, value = found.site, found.facts.value(items)
    if value.kind != "array":
        items = site.expr("jnp.asarray(items)", items=items)
    if value.sure_dtype in ("int", "bool") and value.kind == "array":
        return site.expr(f"items.{name}(axis=0)", items=items)
    # A NaN wins only if it comes first, and so does a tie.
    template = f"items[jnp.arg{name}(jnp.where(jnp.isnan(items), items[0], items))]"
    return site.expr(template, items=found.named(items, "values"))


RULE = Rule(
    name="branch-min-max",
    summary="The builtin `min` and `max` on traced values become array operations.",
    explanation="The builtins compare in Python, which jit refuses. "
    "The rewrite keeps their results on ties and NaN, and "
    "their gradients, which `jnp.minimum` and `jnp.maximum` would not.",
    example="""
        import jax
        import jax.numpy as jnp


        @jax.jit
        def clipped(gradient, limit):
            norm = jnp.linalg.norm(gradient)
            return gradient * limit / max(norm, limit)
        """,
    statements=STATEMENTS,
    apply=rewrite_extremum,
    traced_only=True,
    trigger=_is_extremum,
    priority=61,
)
WALK = Rule(
    name="eager-min-max",
    summary="Where `--run` measures its cost, the builtin `min` or `max` of a JAX array becomes one lookup.",
    explanation="The builtins take the items one by one, and each comparison is an operation of JAX. The rewrite keeps"
    " their result on NaN, and their gradient at a tie. If neither can occur, `x.max()` is shorter.",
    example="""
        import jax.numpy as jnp


        def span(count):
            times = jnp.linspace(0.0, 1.0, count) ** 2
            return max(times) - min(times)
        """,
    statements=STATEMENTS,
    apply=rewrite_walk,
    trigger=_is_extremum,
    priority=62,
    needs="run",
)
