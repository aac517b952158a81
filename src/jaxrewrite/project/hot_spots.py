"""What a recorded command says of the cost of some code."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from jaxrewrite.language.names import Code, walk
from jaxrewrite.language.syntax import line_of
from jaxrewrite.model import Costs
from jaxrewrite.project.graph import callers_of
from jaxrewrite.project.program import Scope

_TELLING = 0.5
"""Seconds in JAX below which a command says nothing of where time goes."""
_NEGLIGIBLE_SHARE, _NEGLIGIBLE_SECONDS = 0.01, 0.05
_HOT_SHARE, _HOT_SECONDS = 0.03, 0.2
"""Compiling a small function takes about as long as this."""
MANY_SIGNATURES = 7


@dataclass(frozen=True)
class Heat:
    """Of one top-level function, or of a module's own statements."""

    scope: Scope

    @property
    def _costs(self) -> Costs:
        observed = self.scope.observed
        return observed.costs if observed and observed.costs else Costs(self.scope.project.seconds_in_jax)

    @property
    def is_measured(self) -> bool:
        return self._costs.of_command >= _TELLING

    @property
    def calls(self) -> int:
        """Outside jit."""
        return self.scope.observed.eager_calls if self.scope.observed else 0

    def repeats(self, statement: ast.stmt) -> int | None:
        """How often the command may have begun a statement, going by the loops around it. None if nothing shows."""
        scope, line = self.scope, line_of(statement)
        count = max(scope.run.calls, 1)
        for node in self.scope.nodes:
            if isinstance(node, ast.For | ast.While | ast.FunctionDef) and node.lineno < line <= (node.end_lineno or 0):
                scope = scope.nested(node) if isinstance(node, ast.FunctionDef) else scope
                count = scope.run.calls if scope.node is node else count * (scope.run.step_count(node.lineno) or 0)
        return count if count and self.is_measured else None

    def seconds(self, code: Code) -> float:
        return sum(costs.in_jax.get(line, 0.0) for costs, line in self._entries(code))

    def avoidable(self, code: Code) -> float:
        """Padding or a mask also saves what goes on compiling for new shapes."""
        spent = (
            (costs.in_jax if line in costs.reshaping else costs.avoidable).get(line, 0.0)
            for costs, line in self._entries(code)
        )
        return sum(spent)

    def _entries(self, code: Code) -> Iterator[tuple[Costs, int]]:
        """A line of a local function counts unless a line that led to it does."""
        lines = _lines(code)
        yield from ((self._costs, line) for line in lines)
        for way, costs in self._costs.in_local_functions.items():
            yield from ((costs, line) for line in lines if lines.isdisjoint(way))

    def is_negligible(self, code: Code) -> bool:
        limit = min(_NEGLIGIBLE_SECONDS, self._costs.of_command * _NEGLIGIBLE_SHARE)
        return self.is_measured and self.seconds(code) < limit

    def is_costly(self, code: Code) -> bool:
        return _matters(self.seconds(code), self._costs)

    def is_hot(self, code: Code) -> bool:
        """Whether a `jit` around it would save more than it costs."""
        return _matters(self.avoidable(code), self._costs)

    def pays_for_compiling(self, code: Code, times: int = 1) -> bool:
        """For a part of what is hot. Several parts add up, so each need not matter alone."""
        least = _HOT_SECONDS * times if times > 1 else max(_HOT_SECONDS / 2, self._costs.of_command * _NEGLIGIBLE_SHARE)
        return self.avoidable(code) >= least

    def meets_new_shapes(self, code: Code) -> bool:
        return any(line in costs.reshaping for costs, line in self._entries(code))

    @property
    def has_many_shapes(self) -> bool:
        """Whether its arguments change shape so often that compiling for each would not pay."""
        observed = self.scope.observed
        return observed is not None and self._is_many(observed.shapes)

    @property
    def is_traced_for_many_shapes(self) -> bool:
        return self.scope.observed is not None and self.scope.observed.shapes >= MANY_SIGNATURES

    def has_many_objects(self, parameter: str) -> bool:
        return self._is_many(self.scope.run.objects_in(parameter))

    def _is_many(self, count: int) -> bool:
        saved = self.avoidable(self.scope.body)
        return self.calls > 0 and count >= MANY_SIGNATURES and (count >= 32 or count * _HOT_SECONDS > saved / 2)


def _lines(code: Code) -> set[int]:
    return {number for node in walk(code) if (number := getattr(node, "lineno", 0))}


def is_costly(costs: Costs, lines: Iterable[int]) -> bool:
    """Compiling counts too, which a `jit` would not save and a scan would."""
    return _matters(sum(costs.in_jax.get(line, 0.0) for line in lines), costs)


def _matters(seconds: float, costs: Costs) -> bool:
    return seconds >= max(_HOT_SECONDS, costs.of_command * _HOT_SHARE)


def heat_of(scope: Scope) -> Heat:
    return Heat(scope.original.unit.original)


def compiled_by(scope: Scope) -> list[Scope]:
    """The callers whose own changes trace it. Empty unless that covers all the calls that cost anything."""
    calls = [call for call in callers_of(scope) if not heat_of(call.caller).is_negligible(call.at)]
    above = [scope.project.compiled.get(place_of(call.caller, call.at)) for call in calls]
    return list(dict.fromkeys(filter(None, above))) if heat_of(scope).is_measured and all(above) else []


def place_of(scope: Scope, call: ast.AST) -> tuple[Path, int, int]:
    return scope.module.file, getattr(call, "lineno", 0), getattr(call, "col_offset", 0)
