"""Random draws under `vmap`. Only JAX's default keys give the numbers there that they give one at a time."""

from __future__ import annotations

import ast

from jaxrewrite.api import Block, Predicate, Scope, callee_of, has_other_keys, names, reached_from
from jaxrewrite_transforms.shared.iteration.summary import Loop


def may_be_batched(loop: Loop, body: Block) -> bool:
    """If so, and it draws, this notes what that relies on."""
    scope = loop.site.scope
    calls = ((node, facts) for node, facts in loop.inside.visit(body) if isinstance(node, ast.Call))
    callees = (callee for node, facts in calls if (callee := callee_of(node.func, facts)))
    if not _draws(body, scope) and not any(_draws(f.body, f) for f in reached_from(callees)):
        return True
    if has_other_keys(scope.module):
        return False
    loop.site.rely_on(Predicate.DEFAULT_KEYS)
    return True


def _draws(code: Block, scope: Scope) -> bool:
    called = (scope.dotted(node.func) or "" for node in names.walk(code) if isinstance(node, ast.Call))
    return any(name.startswith("jax.random.") for name in called)
