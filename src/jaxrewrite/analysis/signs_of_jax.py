"""The signs that a function works on JAX arrays."""

from __future__ import annotations

import ast

from jaxrewrite.analysis.summaries import at_entry, outer_value, passed_to
from jaxrewrite.analysis.values import Value
from jaxrewrite.language.imports import imported_names
from jaxrewrite.language.library import is_array_api
from jaxrewrite.language.names import parameters, walk
from jaxrewrite.language.syntax import is_at
from jaxrewrite.project.classes import is_layer, method_of
from jaxrewrite.project.graph import callers_of
from jaxrewrite.project.hot_spots import heat_of
from jaxrewrite.project.memo import Memo
from jaxrewrite.project.program import Project, Scope
from jaxrewrite.project.roots import is_traced, transforms_of


def uses_jax(scope: Scope) -> bool:
    return scope.project.part(_signs).get(scope, lambda: _shows_jax(scope), False)


def _signs(_: Project) -> Memo:
    """Apart, so that a long search for a sign does not cut short the questions that legality rests on."""
    return Memo()


def _shows_jax(scope: Scope) -> bool:
    if scope.observed and heat_of(scope).is_hot(scope.body):
        return True
    if not scope.module.mentions_jax:
        return is_traced(scope)
    if updates_with_at(scope) or scope.names_jax:
        return True
    if scope.parent is None:
        return False
    if is_layer(scope.module, scope.owner):
        return True
    if (scope.parent.parent and uses_jax(scope.parent)) or transforms_of(scope) or _names_jax_arrays(scope):
        return True
    outer = [outer_value(scope, word) for word in scope.words if word.isidentifier()]
    if any(value.kind == "array" and not value.host for value in outer):
        return True
    helpers = [value.definition for value in outer]
    helpers.append(method_of(scope.module, scope.owner, "__init__"))
    # The methods that it may call, on itself or on an object that it makes.
    classes = [cls for cls in (scope.owner, *helpers) if isinstance(cls, ast.ClassDef)]
    helpers += [f for f in scope.module.functions if f.owner in classes and f.word in scope.words]
    if any(isinstance(helper, Scope) and uses_jax(helper) for helper in helpers):
        return True
    if is_traced(scope) or not any(uses_jax(call.caller) for call in callers_of(scope)):
        return is_traced(scope)
    return any(_brings_jax(value) for _, given in passed_to(scope) for value in given.values())


def may_use_jax(scope: Scope) -> bool:
    """A weaker sign: JAX is the only array library of its file, and nothing says that it gets anything else."""
    top, module = scope.top, scope.module.scope
    libraries = {path.partition(".")[0] for path in imported_names(module.body).values()}
    if uses_jax(scope) or not scope.parent or libraries & {"jax", "numpy", "torch", "pandas"} != {"jax"}:
        return uses_jax(scope)
    kinds = {at_entry(top).bound[name].kind for name in top.parameters}
    # An import that no code names can only be there for the sake of the arguments.
    idle = not any(one.names_jax for one in (module, *scope.module.functions))
    return "array" in kinds or (idle and kinds <= {"unknown", "number", "callable", "object"})


def _brings_jax(value: Value) -> bool:
    return value.traced or getattr(value.definition, "names_jax", False)


def _names_jax_arrays(scope: Scope) -> bool:
    """Whether an annotation or a recorded call shows a JAX array."""
    if any(seen.kind == "jax" for _, seen in scope.run.passed()):
        return True
    hints = [] if isinstance(scope.node, ast.Module) else [arg.annotation for arg in parameters(scope.node)]
    names = (node.id for hint in hints if hint for node in walk(hint) if isinstance(node, ast.Name))
    return any(_is_array_type(scope.qualified(name) or "") for name in names)


def _is_array_type(dotted: str) -> bool:
    return is_array_api(dotted) or dotted.startswith(("jaxtyping", "chex"))


def updates_with_at(scope: Scope) -> bool:
    """Whether it has `x.at[...]`, as opposed to NumPy's `np.add.at(...)`."""
    return "at" in scope.words and any(map(is_at, scope.nodes))


def uses_torch(scope: Scope) -> bool:
    if not any(path.startswith("torch") for path in (*scope.module.scope.imports.values(), *scope.imports.values())):
        return False
    is_passed = any(seen.kind == "torch" for _, seen in scope.run.passed())
    spelt = (node.id for node in walk(scope.node) if isinstance(node, ast.Name))
    return is_passed or any((scope.qualified(name) or "").startswith("torch") for name in spelt)
