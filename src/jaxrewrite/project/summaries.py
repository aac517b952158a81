"""What is worked out once for each function, from its callers and its callees."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from jaxrewrite.analysis.facts import Facts
from jaxrewrite.analysis.library import COSTLY, DIFFERENTIATORS
from jaxrewrite.analysis.library.purity import HOST_MODULES
from jaxrewrite.analysis.names import Function
from jaxrewrite.analysis.obstacles import Obstacle
from jaxrewrite.analysis.quick_screen import may_need_values
from jaxrewrite.analysis.scope import Scope
from jaxrewrite.analysis.syntax import is_generated, text
from jaxrewrite.analysis.tracing import blockers
from jaxrewrite.analysis.values import Value
from jaxrewrite.project import passing
from jaxrewrite.project.graph import Call
from jaxrewrite.project.hot_spots import Heat
from jaxrewrite.project.roots import Root
from jaxrewrite.project.wrappers import ENTRY, Wrapper, decorators_of

if TYPE_CHECKING:
    from jaxrewrite.project.program import Project

MAX_CALLS = 24
"""Of one function, beyond which what its other callers pass is not looked at."""
_INCIDENTAL_ERRORS = re.compile(
    r"\b((Value|Index|Key|Lookup|Type|ZeroDivision|Overflow|FloatingPoint|Arithmetic|LinAlg)Error|\w*Warning)\b"
)
_ANY_ERROR = re.compile(r"\b(Base)?Exception\b")


class Summary:
    """Its effects and what it returns depend on the facts at a call, and are kept by its `Scope`."""

    def __init__(self, project: Project, scope: Scope) -> None:
        self._project, self._scope = project, scope

    @property
    def callers(self) -> tuple[Call, ...]:
        return () if is_generated(self._scope.node) else self._project.graph.callers(self._scope)

    @cached_property
    def roots(self) -> list[Root]:
        """The transformations that are applied to it."""
        scope, decorators = self._scope, decorators_of(self._scope)
        found = [Root(scope, tuple(decorators[: k + 1])) for k in range(len(decorators))]
        is_near = self._project.nearness.may_hold_traced_code(scope.unit.original)
        found += [Root(scope, call.wrappers) for call in (self.callers if is_near else ()) if call.is_handed]
        if self._project.is_entry(scope) and not any(wrapper.compiles for wrapper in decorators):
            found.append(Root(scope, (Wrapper(ENTRY, ast.Constant(None), scope),)))
        return [root for root in found if root.transform.name != "partial"]

    @property
    def roots_above(self) -> tuple[Root, ...]:
        """Its own, and those of the functions that may call it or that it is nested in."""

        def find() -> tuple[Root, ...]:
            around = [self._scope.parent] if self._scope.parent else []
            above = dict.fromkeys([*around, *(call.caller for call in self.callers)])
            inherited = (root for scope in above if scope.parent for root in scope.summary.roots_above)
            return tuple(dict.fromkeys([*self.roots, *inherited]))

        return self._project.memo.get((self._scope, "roots"), find, ())

    @property
    def is_traced(self) -> bool:
        """Whether there is a sign that it runs under `jit`, `vmap`, `scan` or the like."""

        def find() -> bool:
            scope = self._scope
            if scope.parent is None:
                return False
            if is_generated(scope.node) or any(wrapper.traces for wrapper in decorators_of(scope)):
                return True
            if scope.observed and (
                scope.observed.traced_calls or any(s.traced for s in scope.observed.witnessed.values())
            ):
                return True
            if not self._project.nearness.may_hold_traced_code(scope.unit.original):
                return False
            if scope.parent.is_traced and not self._is_callback():
                return True
            return any(root.transform.traces for root in self.roots) or any(map(self._traces, self.callers))

        return self._project.memo.get((self._scope, "traced"), find, False)

    def _traces(self, call: Call) -> bool:
        above = self._project.places(call.caller).above(call.at) if call.is_handed else ()
        is_callback = any(isinstance(node, ast.Call) and text(node.func).endswith("callback") for node in above)
        return call.caller.is_traced and not is_callback

    def _is_callback(self) -> bool:
        """Whether the function around it hands it to JAX to be run on the host."""
        scope = self._scope
        assert scope.parent
        if not any(word.endswith("callback") for word in scope.parent.words):
            return False
        calls = (node for node in scope.parent.nodes if isinstance(node, ast.Call) and node.args)
        handed = [call.args[0] for call in calls if text(call.func).endswith("callback")]
        return any(node is scope.node or text(node) == scope.word for node in handed)

    @property
    def only_runs_jitted(self) -> bool:
        """Whether each way to it in the project leads through a `jit`."""

        def find() -> bool:
            def is_covered(call: Call) -> bool:
                return any(one.compiles for one in call.wrappers) or call.caller.summary.only_runs_jitted

            scope, direct = self._scope, [call for call in self.callers if not call.is_handed]
            if scope.parent is None or scope.is_jitted:
                return scope.parent is not None
            calls = direct or self.callers
            return all(map(is_covered, calls)) if calls else scope.parent.summary.only_runs_jitted

        return self._project.memo.get((self._scope, "jitted"), find, False)

    @property
    def heat(self) -> Heat:
        return Heat(self._scope.unit.original)

    @property
    def compiled_by(self) -> list[Scope]:
        """The callers whose own changes trace it. Empty unless that covers all the calls that cost anything."""
        calls = [call for call in self.callers if not call.caller.summary.heat.is_negligible(call.at)]
        above = [self._project.compiled.get(place_of(call.caller, call.at)) for call in calls]
        return list(dict.fromkeys(filter(None, above))) if self.heat.is_measured and all(above) else []

    @property
    def is_differentiated(self) -> bool:
        """Whether a reverse-mode gradient may be taken through it."""
        return any(root.transform.name in DIFFERENTIATORS - {"jvp", "jacfwd"} for root in self.roots_above)

    @cached_property
    def plain_calls(self) -> list[Call]:
        """Those whose arguments stand in the call as the function gets them."""
        return [call for call in self.callers if not call.is_handed and all(w.compiles for w in call.wrappers)]

    @cached_property
    def passed(self) -> list[tuple[Call, dict[str, Value]]]:
        """What each call gives the parameters."""
        # Handing it over only binds what `partial` gives. If that is called in sight, the call says it all.
        calls = [call for call in self.callers if not call.is_handed or call.wrappers[-1].name != "partial"]
        return [(call, passing.given_by(call, call.facts)) for call in calls[:MAX_CALLS]]

    @property
    def knows_all_calls(self) -> bool:
        return 0 < len(self.callers) <= MAX_CALLS and not self._project.graph.escapes(self._scope)

    @property
    def made_static(self) -> list[str]:
        return [name for root in self.roots for name in root.made_static]

    @cached_property
    def blockers(self) -> list[Obstacle]:
        """What is sure to fail in it, or in a function inside it, as the project traces it."""
        scope = self._scope
        is_suspect = self._project.nearness.may_hold_traced_code(scope.unit) and may_need_values(scope)
        return list(blockers(scope.body, scope.entry())) if is_suspect and self.holds_traced_code else []

    @cached_property
    def holds_traced_code(self) -> bool:
        """Whether it is traced, or a function inside it is."""
        scope = self._scope
        inner = (node for node in scope.own_nodes if isinstance(node, Function) and node not in scope.module.by_node)
        return self.is_traced or any(scope.nested(node).summary.holds_traced_code for node in inner)

    @cached_property
    def is_host_code(self) -> bool:
        """Whether it reports or does input and output, so that no one means to trace it."""
        called = (self._scope.dotted(node.func) or "" for node in self._scope.own_nodes if isinstance(node, ast.Call))
        return not self.is_traced and any(name in ("print", "open") or name.startswith(HOST_MODULES) for name in called)

    @cached_property
    def closure(self) -> Facts:
        """What holds where a nested function is defined."""
        assert self._scope.parent
        return self._project.facts_at(self._scope.node, self._scope.parent)

    @cached_property
    def watching_handler(self) -> ast.AST | None:
        """A handler, around a call of it or of a caller, that could catch an error of shapes, indices or numbers."""
        # `except Exception` mostly only reports, but is also how people retry a factorisation that fails.
        factorises = "linalg" in self._scope.words or not COSTLY.isdisjoint(self._scope.words)
        pending = [self._scope]
        for function in pending:
            for call in function.summary.plain_calls:
                for handler, caught in _handlers_around(call):
                    is_near = function is self._scope or factorises
                    if (
                        _INCIDENTAL_ERRORS.search(caught)
                        or (is_near and not caught)
                        or (factorises and _ANY_ERROR.search(caught))
                    ):
                        return handler
                if call.caller.parent and call.caller not in pending and len(pending) < MAX_CALLS:
                    pending.append(call.caller)
        return None


def _handlers_around(call: Call) -> Iterator[tuple[ast.AST, str]]:
    """Each with the text of what it catches. One that only raises again changes no result."""
    below: ast.AST = call.at
    for node in call.caller.project.places(call.caller).above(call.at):
        for handler in node.handlers if isinstance(node, ast.Try) and below in node.body else ():
            if not isinstance(handler.body[-1], ast.Raise):
                yield handler, text(handler.type) if handler.type else ""
        for item in node.items if isinstance(node, ast.With) else ():
            if text(getattr(item.context_expr, "func", item.context_expr)).endswith(("suppress", "raises")):
                yield node, text(item.context_expr)
        below = node


def place_of(scope: Scope, call: ast.AST) -> tuple[Path, int, int]:
    return scope.module.file, getattr(call, "lineno", 0), getattr(call, "col_offset", 0)
