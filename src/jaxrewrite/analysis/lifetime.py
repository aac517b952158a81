"""What can change while some code runs. A `jit` that lasts no longer may close over all the rest."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from jaxrewrite.analysis.inference import mutation
from jaxrewrite.analysis.summaries import inference_of
from jaxrewrite.language.names import bound_anywhere, walk
from jaxrewrite.project.graph import members_of, origins_of
from jaxrewrite.project.origins import function_in
from jaxrewrite.project.places import places_of
from jaxrewrite.project.program import Module, Scope
from jaxrewrite.project.reads import reads_of_variable

Write = tuple[ast.AST, Scope]


@dataclass(frozen=True)
class Lifetime:
    """The time in which one statement of a function runs, which is most often a loop."""

    statement: ast.stmt
    scope: Scope

    def writes_to_attribute(self, module: Module, name: str) -> list[Write]:
        """On any object."""
        mentions = list(mutation.mentions_of_attribute(module, name))
        stores = [(node, scope) for node, scope in mentions if not isinstance(node.ctx, ast.Load)]
        return [*self._during(stores), *self._other_writes(mentions, name, of_module=False)]

    def writes_to_variable(self, owner: Scope, name: str) -> list[Write]:
        reads = list(reads_of_variable(owner, name))
        units = dict.fromkeys([self.scope.unit, *(function.unit for function in self._reached)])
        named = ((node, places_of(unit)) for unit in units for node in places_of(unit).names.get(name, ()))
        mentions = ((node, places.scope_of(node)) for node, places in named)
        own = ((node, scope) for node, scope in mentions if scope.home_of(name) is owner)
        stores = [one for one in (*own, *reads) if isinstance(getattr(one[0], "ctx", None), ast.Store | ast.Del)]
        if name not in bound_anywhere([self.statement]):  # A rule has taken out those that changed nothing.
            stores = [one for one in stores if one[1] is not self.scope]
        return [*self._during(stores), *self._other_writes(reads, name, of_module=True)]

    def _other_writes(self, reads: Sequence[tuple[ast.expr, Scope]], name: str, *, of_module: bool) -> Iterator[Write]:
        if mutation.lives_elsewhere(reads):
            yield self.statement, self.scope
        yield from self._during(mutation.writes_in_place(reads, inference_of(self.scope)))
        for function in (self.scope, *self._reached):
            if not {(of_module, name), (of_module, None)}.isdisjoint(
                mutation.set_by_name(function, inference_of(function))
            ):
                yield function.node, function

    def _during(self, writes: Iterable[Write]) -> Iterator[Write]:
        for node, scope in writes:
            is_inside = scope.unit is self.scope.unit and getattr(node, "lineno", 0) in self._lines
            if is_inside or scope in self._reached or _may_run_unseen(scope):
                yield node, scope

    @cached_property
    def _lines(self) -> range:
        lines = [line for node in walk(self.statement) if (line := getattr(node, "lineno", 0))]
        return range(min(lines, default=0), max(lines, default=0) + 1)

    @cached_property
    def _reached(self) -> frozenset[Scope]:
        """The functions that it calls, and those that it names, since a library may call them."""
        found = set[Scope]()
        pending: list[tuple[ast.AST | list[ast.stmt], Scope]] = [(self.statement, self.scope)]
        for code, scope in pending:
            for node in (node for node in walk(code) if isinstance(node, ast.Name | ast.Attribute)):
                origins = origins_of(node, scope)
                functions = [*filter(None, map(function_in, origins))]
                if isinstance(node, ast.Attribute):
                    functions += members_of(node.value, node.attr, scope)
                for function in (one for one in functions if one not in found):
                    inner = (function.nested(part) for part in function.own_nodes if isinstance(part, ast.FunctionDef))
                    for one in (function, *inner):
                        found.add(one)
                        pending.append((one.body, one))
        return frozenset(found)


def _may_run_unseen(function: Scope) -> bool:
    """A generator goes on, and a method such as `__next__` is called, where nothing names it."""
    is_special = function.word.startswith("__") and function.word not in (*mutation.CONSTRUCTORS, "__call__")
    return is_special or any(isinstance(node, ast.Yield | ast.YieldFrom) for node in function.own_nodes)
