"""What holds at the first statement of a function. This closes the inference's recursion."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from dataclasses import dataclass, field

from jaxrewrite.analysis.inference import expressions, parameter_values, points
from jaxrewrite.analysis.inference.facts import Facts, Inference
from jaxrewrite.analysis.values import UNKNOWN, Value, label_for, revised
from jaxrewrite.language.syntax import is_generated
from jaxrewrite.project.program import Project, Scope, kept
from jaxrewrite.project.roots import is_traced

_MAX_CALLER_DEPTH = 10


@dataclass
class _Known:
    """Of one function, without what its callers show and with it."""

    evidence: dict[bool, Mapping[str, Value] | None] = field(default_factory=dict)
    entries: dict[bool, Facts] = field(default_factory=dict)


class Entries:
    """The `Inference` of one project."""

    def __init__(self, _: Project) -> None:
        self._depth = 0
        """How many callers up the search for facts is."""

    def value(self, node: ast.expr, facts: Facts) -> Value:
        return expressions.infer(node, facts)

    def entry(
        self,
        scope: Scope,
        outer: Facts | None = None,
        given: Mapping[str, Value] | None = None,
        with_callers: bool = True,
    ) -> Facts:
        known: _Known = scope.kept.get(_Known) or scope.kept.setdefault(_Known, _Known())
        with_callers = with_callers and given is None and self._has_evidence(scope, known, with_callers=True)
        is_plain = outer is None and given is None
        if is_plain and with_callers in known.entries:
            return known.entries[with_callers]
        is_known = self._has_evidence(scope, known, with_callers)
        own = dict(known.evidence[with_callers] or {})
        for name, value in (given or {}).items():
            own[name] = parameter_values.merged(own.get(name, UNKNOWN), value).labelled(label_for(name, scope.node))
        own |= {name: UNKNOWN.labelled(label_for(name, scope.node)) for name in scope.parameters if name not in own}
        if outer is None:
            facts = Facts(self, scope, own)
            return known.entries.setdefault(with_callers, facts) if is_plain and is_known else facts
        if scope.parent is scope.module.scope and not isinstance(scope.node, ast.Lambda):
            return Facts(self, scope, own, depth=outer.depth + 1)
        around = outer if _sees(outer.scope, scope) else _where_defined(scope, self)
        hidden = around.binding(dict.fromkeys(scope.locals, UNKNOWN)).bound
        visible = {path: value for path, value in hidden.items() if path not in scope.locals}
        if scope.parent and is_traced(scope) and not is_generated(scope.node) and not is_traced(scope.parent):
            # What it closes over was computed before tracing began.
            visible |= {path: revised(value, doubtful=True) for path, value in visible.items() if value.traced}
        return Facts(self, scope, visible | own, around.unsure - scope.locals, around.ranges, outer.depth + 1)

    def _has_evidence(self, scope: Scope, known: _Known, with_callers: bool) -> bool:
        """Gathers it if need be. There is none while that is going on, as in a function that calls itself."""
        if with_callers not in known.evidence:
            if with_callers and self._depth >= _MAX_CALLER_DEPTH:
                return False
            known.evidence[with_callers] = None
            self._depth += with_callers
            try:
                known.evidence[with_callers] = parameter_values.gather(scope, with_callers, self)
            finally:
                self._depth -= with_callers
        return known.evidence[with_callers] is not None


def _sees(user: Scope | None, function: Scope) -> bool:
    """Whether code in one scope has a function's closure variables in sight."""
    if user is None or user is function.parent:
        return user is not None
    return _sees(user.parent if user is not user.top else None, function)


@kept
def _where_defined(scope: Scope, inference: Inference) -> Facts:
    assert scope.parent
    return points.facts_at(scope.node, scope.parent, inference)
