"""An argument that sets a shape or a trip count is added to the static arguments of the `jit` that is there."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from jaxrewrite.api import (
    Assumption,
    Predicate,
    Restaged,
    Rewrite,
    Root,
    Rule,
    Site,
    calls_at,
    made_static,
    names,
    pack,
    roots_of,
    syntax,
)
from jaxrewrite_transforms.shared.subexpressions import STATEMENTS


def rewrite_jit(site: Site) -> Rewrite | None:
    for root in _roots(site):
        if (wanted := made_static(root)) and Restaged(root) not in site.session.ledger:
            site.session.ledger.append(Restaged(root))
            for name in wanted:
                told = Predicate.STATIC_OBJECT if name == root.function.receiver else Predicate.STATIC_ARGUMENT
                site.session.ledger.append(Assumption.that(told, name, function=root.function.name))
            new = syntax.replace(site.statement, {root.transform.node: _with_static(site, root)}.get)
            listed = " and ".join(f"`{name}`" for name in wanted)
            message = f"jit traces {listed} of `{root.function.name}`, which needs a Python value there: make it static"
            return Rewrite(site.replacing([new]), message, form="static", gain=4)
    return None


def _roots(site: Site) -> Iterator[Root]:
    """Those whose `jit` is spelt in the statement."""
    statement, scope = site.statement, site.scope
    if isinstance(statement, ast.FunctionDef):
        own = scope.nested(statement).original
        if own.unit is site.session.scope.unit:  # The module's own statements hold every function too.
            yield from (root for root in roots_of(own) if root.transform.node in statement.decorator_list)
        return
    for node in names.walk(syntax.header_of(statement)):
        if isinstance(node, ast.Call) and not syntax.is_generated(node) and "jit" in syntax.text(node.func):
            calls = calls_at(node, scope.original)
            yield from (Root(call.callee, call.wrappers) for call in calls if call.is_handed and len(calls) == 1)


def _with_static(site: Site, root: Root) -> ast.expr:
    """JAX fills in the names from the numbers, or the numbers from the names, but not if it is given both."""
    jit, wanted = root.transform, made_static(root)
    numbers = [root.position(name) for name in wanted]
    by_number = jit.option("static_argnums") is not None or root.function.receiver in wanted
    options: dict[str, list[ast.expr]] = {}
    if by_number and None not in numbers:
        options["static_argnums"] = [ast.Constant(number) for number in numbers]
    if not options or jit.option("static_argnames") is not None:
        options["static_argnames"] = [ast.Constant(name) for name in wanted]
    node = jit.node if isinstance(jit.node, ast.Call) else site.expr("partial(jit)", jit=jit.node)
    assert isinstance(node, ast.Call)
    keywords = [item for item in node.keywords if item.arg not in options]
    for option, more in options.items():
        given = jit.option(option)
        keywords.append(ast.keyword(option, pack([*(getattr(given, "elts", [given]) if given else ()), *more])))
    return syntax.changed(node, keywords=keywords)


RULE = Rule(
    name="concrete-static-argument",
    summary="An argument that sets a shape or a trip count becomes a static argument of its `jit`.",
    explanation="The need may be in any function below the jit. Every call in the project must pass something that can "
    "be hashed, and each new value compiles again. Strings, functions and objects that are no pytree become static "
    "too, since jit cannot take them otherwise.",
    example="""
        import jax
        import jax.numpy as jnp


        @jax.jit
        def ramp(top, steps):
            return jnp.linspace(0.0, top, steps)
        """,
    statements=(*STATEMENTS, ast.FunctionDef),
    apply=rewrite_jit,
    trigger=lambda node: "jit" in getattr(node, "attr", getattr(node, "id", "")),
    sign="jit",
    priority=3,
    prepares=True,
)
