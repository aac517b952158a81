"""The signs that a function works on JAX arrays."""

from __future__ import annotations

import ast
from typing import TYPE_CHECKING

from jaxrewrite.analysis import parameter_values
from jaxrewrite.analysis.imports import imported_names
from jaxrewrite.analysis.values import Value

if TYPE_CHECKING:
    from jaxrewrite.analysis.scope import Scope


def shows_jax(scope: Scope) -> bool:
    if scope.observed and scope.summary.heat.is_hot(scope.body):
        return True
    if not scope.module.mentions_jax:
        return scope.is_traced
    if scope.updates_with_at or scope.names_jax:
        return True
    if scope.parent is None:
        return False
    if scope.module.is_layer(scope.owner):
        return True
    if (scope.parent.parent and scope.parent.uses_jax) or scope.transforms or parameter_values.names_jax_arrays(scope):
        return True
    outer = [scope.outer_value(word) for word in scope.words if word.isidentifier()]
    if any(value.kind == "array" and not value.host for value in outer):
        return True
    helpers = [value.definition for value in outer]
    helpers.append(scope.module.method(scope.owner, "__init__"))
    # The methods that it may call, on itself or on an object that it makes.
    classes = [cls for cls in (scope.owner, *helpers) if isinstance(cls, ast.ClassDef)]
    helpers += [f for f in scope.module.functions if f.owner in classes and f.word in scope.words]
    if any(getattr(helper, "uses_jax", False) for helper in helpers):
        return True
    if scope.is_traced or not any(call.caller.uses_jax for call in scope.summary.callers):
        return scope.is_traced
    return any(_brings_jax(value) for _, given in scope.summary.passed for value in given.values())


def may_use_jax(scope: Scope) -> bool:
    """A weaker sign: JAX is the only array library of its file, and nothing says that it gets anything else."""
    top, module = scope.top, scope.module.scope
    libraries = {path.partition(".")[0] for path in imported_names(module.body).values()}
    if scope.uses_jax or not scope.parent or libraries & {"jax", "numpy", "torch", "pandas"} != {"jax"}:
        return scope.uses_jax
    kinds = {top.entry().bound[name].kind for name in top.parameters}
    # An import that no code names can only be there for the sake of the arguments.
    idle = not any(one.names_jax for one in (module, *scope.module.functions))
    return "array" in kinds or (idle and kinds <= {"unknown", "number", "callable", "object"})


def _brings_jax(value: Value) -> bool:
    return value.traced or getattr(value.definition, "names_jax", False)
