"""Code whose text does not show what it does. A trial trace on the recorded state settles that, if there is one."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from jaxrewrite.analysis.inference.facts import Facts
from jaxrewrite.analysis.obstacles import Blocked, quoted
from jaxrewrite.assumptions import Assumption, IfFalse, Predicate
from jaxrewrite.language.names import Comprehension, Function, binds, children, reads, walk
from jaxrewrite.language.syntax import changed, header_of, is_generated, line_of, text
from jaxrewrite.model import Effect, TrialTrace
from jaxrewrite.project.program import Scope

MOVE_IT = "move it out of the loop or branch, or collect the values and handle them afterwards"
_DOES: dict[Effect, str] = {
    "prints": "prints",
    "draws": "draws random numbers on the host",
    "clock": "reads the clock",
    "world": "uses a file, a socket or a process",
    "catches": "catches the error that a traced value causes, and so takes another path",
    "varies": "gives another result each time",
}


@dataclass(frozen=True, eq=False)
class Doubt:
    node: ast.Call | ast.With | ast.Try
    facts: Facts
    untried: Blocked | Assumption
    """What the text alone has to say of it."""
    calls: tuple[tuple[ast.Call, bool], ...] = ()
    """Those that lead to it, innermost first, each with whether it stays in one file."""
    is_likely: bool = False
    """Whether there is a sign of an effect, and not only no sign of none."""
    can_be_tried: bool = True

    def within(self, call: ast.Call, same_file: bool) -> Doubt:
        return replace(self, calls=(*self.calls, (call, same_file)))

    def settled(self, *, is_under_jit: bool) -> Blocked | Assumption:
        """Code under jit already runs only once for all its calls, so without a trial the check decides."""
        trace = _trial(self.node, self.facts) if self.can_be_tried and self.facts.scope.run.can_trace else None
        found = self._judged(trace) if trace else self.untried
        if not trace and is_under_jit and not self.is_likely and isinstance(self.node, ast.Call):
            found = found if isinstance(found, Assumption) and found.if_false is IfFalse.OUTSIDE else self._trusted()
        for call, same_file in self.calls:
            found = found.within(call, same_file) if isinstance(found, Blocked) else found
        return found

    def _trusted(self) -> Assumption:
        assert isinstance(self.node, ast.Call)
        return Assumption.that(Predicate.PURE_AS_TRACED, text(self.node.func), function=self.facts.scope.name)

    def _judged(self, trace: TrialTrace) -> Blocked | Assumption:
        node = self.node
        part = node.func if isinstance(node, ast.Call) else next(iter(header_of(node)), node)
        subject = "its `try`" if part is node else quoted(part)
        if trace.error and (trace.failed_at or isinstance(node, ast.Try)):
            return self.untried  # The rules may yet mend that.
        if trace.error:
            return Blocked(node, f"{subject} cannot be traced: JAX raises {trace.error}", MOVE_IT)
        if trace.effects:
            return Blocked(node, f"{subject} {_DOES[trace.effects[0]]}, as a trial showed", MOVE_IT)
        if trace.mutated and not isinstance(node, ast.Try):  # What the statements of a `try` store is in the text.
            return Blocked(node, f"{subject} changes `{trace.mutated[0]}`, as a trial showed", MOVE_IT)
        return Assumption.that(
            Predicate.PURE_AS_TRIED, "try" if part is node else text(part), function=self.facts.scope.name
        )


def _trial(node: ast.Call | ast.With | ast.Try, facts: Facts) -> TrialTrace | None:
    """Of the node as the user wrote it, since only those names are in the recording."""
    scope = _as_written(facts.scope)
    way = _way_to(node, scope.body) if not is_generated(node) else []
    if not way:
        return None
    start = max(k for k, part in enumerate(way) if isinstance(part, ast.stmt))
    # A lambda or a comprehension has variables of its own, so it is run whole, and a lambda by what it is given to.
    inner = next((k for k in range(start, len(way)) if isinstance(way[k], Comprehension | ast.Lambda)), len(way) - 1)
    takers = [part for part in way[start:inner] if isinstance(part, ast.Call)]
    if isinstance(way[inner], ast.Lambda | ast.GeneratorExp) and not takers:
        return None
    code = takers[0] if isinstance(way[inner], ast.Lambda | ast.GeneratorExp) else way[inner]
    statement = changed(code, body=[ast.Pass()]) if isinstance(code, ast.With) else code
    assert isinstance(statement, ast.expr | ast.stmt)
    block = [statement if isinstance(statement, ast.stmt) else ast.Expr(statement)]
    traced = (name for name in reads(block) if name in facts.bound and facts.bound[name].surely_traced)
    return trial_of(block, line_of(way[start]), scope, traced)


def trial_of(block: Sequence[ast.stmt], line: int, scope: Scope, traced: Iterable[str]) -> TrialTrace | None:
    """Of a block, on the state that was recorded before the statement at a line."""
    used = reads(block)
    imports = (one for one in scope.top.nodes if isinstance(one, ast.Import | ast.ImportFrom)) if scope.parent else ()
    code = "\n".join(map(text, [*(one for one in imports if used.intersection(binds(one))), *block]))
    return scope.run.trace(line, code, traced)


def _as_written(scope: Scope) -> Scope:
    while scope.parent and scope.original is scope and (is_generated(scope.node) or isinstance(scope.node, ast.Lambda)):
        scope = scope.parent
    return scope.original


def _way_to(node: ast.Call | ast.With | ast.Try, body: list[ast.stmt]) -> list[ast.AST]:
    """The nodes around the one at the same place, outermost first, and that one last."""
    place = _place(node)
    way: list[ast.AST] = []
    level: list[ast.AST] = list(body)
    while holder := next((one for one in level if any(_place(part) == place for part in walk(one))), None):
        if isinstance(holder, Function) and not isinstance(holder, ast.Lambda):
            return []
        way.append(holder)
        level = [] if _place(holder) == place else children(holder)
    return way


def _place(node: ast.AST) -> tuple[object, ...]:
    return type(node), *(getattr(node, name, None) for name in ("lineno", "col_offset", "end_lineno", "end_col_offset"))
