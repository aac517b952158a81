"""An edge of the call graph, and what the analyses that build the graph ask of it in turn."""

from __future__ import annotations

import ast
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

from jaxrewrite.project.program import Scope
from jaxrewrite.project.wrappers import Wrapper, bound_by, decorators_of


@dataclass(frozen=True)
class Call:
    at: ast.expr
    """The call, or the attribute that reads a property."""
    caller: Scope
    callee: Scope
    wrappers: tuple[Wrapper, ...] = ()
    """Those between the two, innermost first."""
    is_handed: bool = False
    """Whether `at` only hands the callee to the last wrapper, which makes the calls."""
    names_its_receiver: bool = False
    """As `Base.step(self, x)` does."""

    @property
    def gives_arrays(self) -> bool:
        """Whether a transformation makes arrays of the Python scalars in the result anyway."""
        return any(wrapper.name != "partial" for wrapper in (*decorators_of(self.callee.original), *self.wrappers))

    @cached_property
    def node(self) -> ast.Call:
        return self.at if isinstance(self.at, ast.Call) else ast.copy_location(ast.Call(self.at, [], []), self.at)

    @cached_property
    def arguments(self) -> dict[str, tuple[ast.expr, Scope]]:
        """What is known to be passed for each parameter, with the scope that computes it."""
        found, free = bound_by(self.callee, self.wrappers)
        if self.is_handed:
            return found
        given = self.node.args[1:] if self.names_its_receiver else self.node.args
        for name, argument in zip(free, given, strict=False):
            if isinstance(argument, ast.Starred):
                break
            found[name] = argument, self.caller
        return found | {item.arg: (item.value, self.caller) for item in self.node.keywords if item.arg}

    @property
    def hides_arguments(self) -> bool:
        node = self.node
        return any(isinstance(arg, ast.Starred) for arg in node.args) or any(not item.arg for item in node.keywords)


class Edges(Protocol):
    """Which function a call runs depends on what its caller was passed, so `graph` hands itself to its parts."""

    def at(self, node: ast.expr, scope: Scope) -> tuple[Call, ...]: ...

    def callers(self, function: Scope) -> tuple[Call, ...]: ...

    def constructions(self, cls: ast.ClassDef) -> tuple[tuple[ast.Call, Scope], ...]: ...
