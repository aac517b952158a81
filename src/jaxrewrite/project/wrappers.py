"""`jit`, `vmap`, `partial` and the like around a function: how each is spelt, and what it does to the parameters."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import dataclass

from jaxrewrite.language.library import NNX, WRAPPERS, transform_named
from jaxrewrite.language.names import Function, binds, walk
from jaxrewrite.language.syntax import integer, is_constant, keyword, text
from jaxrewrite.project.program import Scope, kept_for_each_version

ENTRY = "entry"
"""The name of the `jit` that `--entry` imagines."""
APPLY = "apply"
"""The name of Flax's `module.apply`, which calls `__call__` with all but its first argument."""


@dataclass(frozen=True)
class Wrapper:
    name: str
    node: ast.expr
    """The call or decorator that holds its options."""
    scope: Scope
    is_decorator: bool = False

    @property
    def traces(self) -> bool:
        """Whether what it calls gets values that Python cannot look at. Outside jit, `grad` lets it."""
        return self.name not in ("partial", "tree", APPLY, "grad", "value_and_grad", "filter_grad")

    @property
    def is_of_nnx(self) -> bool:
        """Whether it carries the state of NNX modules in and out."""
        spelt = (self.scope.dotted(node) for node in walk(self.node) if isinstance(node, ast.Name | ast.Attribute))
        return f"{NNX}{self.name}" in spelt

    @property
    def compiles(self) -> bool:
        return self.name.endswith("jit") or self.name == ENTRY

    def option(self, name: str, position: int | None = None) -> ast.expr | None:
        """Its value, looking through a constant of the module."""
        if not isinstance(self.node, ast.Call):
            return None
        given = self.node.args[position:] if position and self.node.args else []
        value = keyword(self.node, name) or next(iter(given), None)
        return self.scope.module.constants.get(value.id, value) if isinstance(value, ast.Name) else value

    def picked(self, free: Sequence[str], everything: Sequence[str]) -> set[str]:
        """The parameters that its options mark as static. All, if those are computed."""
        options = ("static_argnames", "static_argnums", "static_broadcasted_argnums")
        items = [item for name in options if (value := self.option(name)) for item in getattr(value, "elts", [value])]
        numbers = [number for item in items if (number := integer(item)) is not None]
        words = {str(item.value) for item in items if isinstance(item, ast.Constant)}
        if any(not isinstance(item, ast.Constant) and integer(item) is None for item in items):
            return set(everything)
        return {*(free[k] for k in numbers if -len(free) <= k < len(free)), *words.intersection(everything)}

    def unmapped(self, free: Sequence[str]) -> set[str]:
        axes = self.option("in_axes", 1)
        listed = axes.elts if isinstance(axes, ast.Tuple | ast.List) else []
        return {name for name, axis in zip(free, listed, strict=False) if is_constant(axis, None)}


def wrapper_of(function: ast.expr, node: ast.expr, scope: Scope, *, is_decorator: bool = False) -> Wrapper | None:
    """The wrapper that `function` stands for, where `node` applies it: `jax.jit`, `partial(jax.jit, ...)`, an alias."""
    dotted = scope.dotted(function)
    if dotted:
        name = transform_named(dotted)
        return Wrapper(name, node, scope, is_decorator) if name else None
    if isinstance(function, ast.Name) and scope.owner_of(function.id) is scope.module.scope:
        alias = scope.module.constants.get(function.id)
        if isinstance(alias, ast.Attribute) or (isinstance(alias, ast.Call) and _awaits_function(alias, scope)):
            return wrapper_of(alias, node, scope.module.scope, is_decorator=is_decorator)
    if isinstance(function, ast.Call) and (is_decorator or _awaits_function(function, scope)):
        outer = wrapper_of(function.func, function, scope, is_decorator=is_decorator)
        if outer and outer.name == "partial" and function.args:
            return wrapper_of(function.args[0], function, scope, is_decorator=is_decorator)
        return outer
    return None


def _awaits_function(call: ast.Call, scope: Scope) -> bool:
    """Whether it has only been given its options, as `partial(jax.jit, static_argnums=1)` has."""
    name = transform_named(scope.dotted(call.func) or "")
    if name == "partial" and len(call.args) == 1:
        return transform_named(scope.dotted(call.args[0]) or "") is not None
    return name is not None and not call.args and not keyword(call, "fun") and not keyword(call, "f")


def decorators_of(function: Scope) -> list[Wrapper]:
    """Innermost first."""
    around = function.parent or function
    nodes = reversed(getattr(function.node, "decorator_list", []))
    return [found for node in nodes if (found := wrapper_of(node, node, around, is_decorator=True))]


def bound_by(function: Scope, wrappers: Sequence[Wrapper]) -> tuple[dict[str, tuple[ast.expr, Scope]], list[str]]:
    """What `partial` has already given the parameters, and the positional ones that are left."""
    bound: dict[str, tuple[ast.expr, Scope]] = {}
    free = list(function.positional)
    for wrapper in wrappers:
        if wrapper.name == APPLY:
            free = ["", *free]
        elif wrapper.name == "partial" and isinstance(wrapper.node, ast.Call):
            given = dict(zip(free, wrapper.node.args[1:], strict=False))
            given |= {item.arg: item.value for item in wrapper.node.keywords if item.arg}
            bound |= {name: (value, wrapper.scope) for name, value in given.items()}
            free = [name for name in free if name not in given]
    return bound, free


@kept_for_each_version
def wrapped_in(scope: Scope) -> dict[str, list[Function]]:
    """The local functions that a name holds indirectly, as `g` does after `g = jax.grad(loss)`."""
    found: dict[str, list[Function]] = {}
    for node in scope.own_nodes if scope.parent else ():
        if isinstance(node, ast.FunctionDef):
            found[node.name] = [node]
        elif isinstance(node, ast.Assign) and _may_hold_function(node.value):
            parts = list(walk(node.value, ast.Lambda))
            inside = [part for part in parts if isinstance(part, ast.Lambda)]
            named = [f for part in parts if isinstance(part, ast.Name) for f in found.get(part.id, ())]
            found |= {name: [*inside, *named] for name in binds(node) if inside or named}
    return {name: held for name, held in found.items() if getattr(held[0], "name", "") != name}


def _may_hold_function(value: ast.expr) -> bool:
    if isinstance(value, ast.Call):
        return text(value.func).rpartition(".")[2] in WRAPPERS
    return isinstance(value, ast.List | ast.Tuple | ast.Dict)
