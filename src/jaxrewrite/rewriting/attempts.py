"""Runs the rules over one function, and turns the outcome into edits."""

from __future__ import annotations

import ast
import os
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace

from jaxrewrite.analysis.obstacles import Blocked
from jaxrewrite.analysis.result_uses import Conversion
from jaxrewrite.analysis.summaries import at_entry
from jaxrewrite.analysis.tracing import blockers_of
from jaxrewrite.analysis.values import Value
from jaxrewrite.emit.aliases import import_line
from jaxrewrite.emit.render import Layout
from jaxrewrite.emit.splice import indent_of, splice
from jaxrewrite.emit.templates import expand
from jaxrewrite.language.syntax import Block, changed
from jaxrewrite.model import INTERNAL_ERROR, Edit, Import, Refusal
from jaxrewrite.project.hot_spots import compiled_by, heat_of
from jaxrewrite.project.program import Module, Scope
from jaxrewrite.project.roots import is_jitted, is_traced
from jaxrewrite.rewriting.assertions import with_assertions
from jaxrewrite.rewriting.composition import Composition
from jaxrewrite.rewriting.conversions import converted
from jaxrewrite.rewriting.finish.passes import simplified
from jaxrewrite.rewriting.session import Demand, Mark, Restaged, Session
from jaxrewrite.rewriting.site import Place
from jaxrewrite.rewriting.workspace import File, Workspace

MAX_NESTING = 20
MAX_STATEMENTS = 2000
MAX_LOOPS, MAX_ARMS = 250, 64
_FEW_STEPS = 16


@dataclass(frozen=True)
class Attempt:
    """One function, or the module's own body, as the rules would have it."""

    workspace: Workspace
    file: File
    session: Session
    old: Block
    new: Block
    only_converts: bool = False

    @property
    def scope(self) -> Scope:
        return self.session.scope

    @property
    def differs(self) -> bool:
        return self.old != self.new

    @property
    def recompiles(self) -> bool:
        """Whether it has a loop that each call outside `jit` would compile afresh."""
        marks = {entry.name for entry in self.session.ledger if isinstance(entry, Mark)}
        is_below_jit = bool(self.scope.observed and compiled_by(self.scope))
        return "recompiles" in marks and "jitted" not in marks and not (is_jitted(self.scope) or is_below_jit)

    @property
    def demands(self) -> list[Demand]:
        return [entry for entry in self.session.ledger if isinstance(entry, Demand)]

    @property
    def conversions(self) -> list[Conversion]:
        return [entry for entry in self.session.ledger if isinstance(entry, Conversion)]

    @property
    def made_static(self) -> list[Scope]:
        """The functions of which it makes an argument static."""
        return [entry.root.function.unit for entry in self.session.ledger if isinstance(entry, Restaged)]

    @property
    def is_incidental(self) -> bool:
        """Whether it only adapts to other functions, so that there is nothing of its own to compare."""
        jits = [entry.root.transform for entry in self.session.ledger if isinstance(entry, Restaged)]
        only_calls = bool(jits) and len(jits) == len(self.session.fixed) and not any(jit.is_decorator for jit in jits)
        return self.only_converts or only_calls

    @property
    def companions(self) -> list[Scope]:
        """The other functions that have to change with it."""
        callees = (callee for demand in self.demands for callee in (demand.callee, *demand.bodies))
        return [*callees, *(one.caller.unit for one in self.conversions)]

    def file_of(self, module: Module) -> File:
        return self.workspace.open(module, self.file.options)


def attempt(
    workspace: Workspace,
    file: File,
    scope: Scope,
    form: str = "",
    demanded: Mapping[str, Value] | None = None,
    skipped: frozenset[tuple[str, int]] = frozenset(),
    triggers: Collection[Callable[[ast.AST], bool]] | None = None,
    conversions: Collection[Conversion] = (),
) -> Attempt:
    """`skipped` holds the places of sites to leave alone. The rules see the function with its `conversions` made."""

    def is_silenced(function: Scope, statement: ast.stmt, rule: str) -> bool:
        # A port works on a module of its own making, which has the lines of this file.
        home = file if function.module.file == file.module.file else workspace.open(function.module, file.options)
        is_skipped = (function.module.path, getattr(statement, "lineno", 0)) in skipped
        return is_skipped or home.directives.silence(statement, rule)

    def start(*, may_recompile: bool = True) -> Session:
        return Session(scope, file.options_for(scope), is_silenced, form, triggers, may_recompile)

    def run(session: Session) -> Attempt:
        new = _rewritten(Composition(file.rules), session, demanded, converted(scope.body, conversions))
        return Attempt(workspace, file, session, old, new)

    old = _statements(scope, scope.body)
    try:
        _check_size(scope)
        done = run(start())
        return run(start(may_recompile=False)) if demanded is None and _is_left_without_jit(done) else done
    except Blocked as obstacle:
        refusal = _refusal(scope, "analysis", obstacle.reason, obstacle.advice)
    except Exception as error:
        if is_debugging():
            raise
        refusal = fault_in(scope, error)
    session = start()
    session.refusals.append(refusal)
    return Attempt(workspace, file, session, old, old)


def _is_left_without_jit(done: Attempt) -> bool:
    """Whether a loop of lax's would be compiled too often, or for too few steps. Python's can still get a step."""
    scope = done.scope
    if not done.recompiles or is_traced(scope) or blockers_of(scope) or done.session.options.port:
        return False
    lines = (finding.line for finding, _ in done.session.fixed)
    steps = [count for line in lines if (count := scope.run.step_count(line)) is not None]
    is_short = bool(steps) and max(steps) <= _FEW_STEPS
    heat = heat_of(scope)
    # In a file that the user has named, a run that spends little there may only be a test.
    is_telling = heat.is_measured if done.session.options.quiet else heat.is_hot(scope.body)
    return is_telling and (scope.run.eager_calls > 1 or is_short)


def fault_in(scope: Scope, error: Exception) -> Refusal:
    reason = f"internal error: {type(error).__name__}: {error}"
    return _refusal(scope, INTERNAL_ERROR, reason, "please report this, with the function")


def _refusal(scope: Scope, rule: str, reason: str, advice: str) -> Refusal:
    line = getattr(scope.node, "lineno", 1)
    where = {"line": line, "end_line": line, "column": 0, "blocking_line": line}
    return Refusal(rule=rule, function=scope.name, reason=reason, advice=advice, **where)


def tidied(done: Attempt, *, only_names: bool = False) -> Attempt:
    """After the simplifier. A fault in that costs nothing but its work."""
    if not done.differs or done.only_converts:
        return done
    session = done.session.copy()
    try:
        return replace(done, session=session, new=simplified(session, done.new, only_names=only_names))
    except Exception:
        if is_debugging():
            raise
        return done


def converting(workspace: Workspace, file: File, scope: Scope, conversions: Collection[Conversion]) -> Attempt:
    """A caller with its conversions, and nothing else changed."""
    session = Session(scope, file.options, lambda *_: True)
    new = _statements(scope, converted(scope.body, conversions))
    return Attempt(workspace, file, session, _statements(scope, scope.body), new, only_converts=True)


def _statements(scope: Scope, body: Block) -> Block:
    return [changed(scope.node, body=body)] if isinstance(scope.node, ast.stmt) else body


def is_debugging() -> bool:
    """Whether an internal error should be raised, and not turned into a refusal."""
    return bool(os.environ.get("JAXREWRITE_DEBUG"))


def _check_size(scope: Scope) -> None:
    statements = [node for node in scope.nodes if isinstance(node, ast.stmt)]
    own = scope.body if scope.parent else [s for s in scope.body if not isinstance(s, ast.FunctionDef | ast.ClassDef)]
    if len(statements) > MAX_STATEMENTS:
        raise Blocked([], f"it has more than {MAX_STATEMENTS} statements", "split it up")
    if sum(isinstance(node, ast.For | ast.While) for node in statements) > MAX_LOOPS:
        raise Blocked([], f"it has more than {MAX_LOOPS} loops", "split it up")
    if any(_arms(node) > MAX_ARMS for node in statements):
        raise Blocked([], f"it has a branch of more than {MAX_ARMS} arms", "look the cases up in a table")
    if _nesting(own) > MAX_NESTING:
        reason = f"it is nested too deeply: the limit is {MAX_NESTING} levels, and a loop counts twice"
        raise Blocked([], reason, "split it up")


def _arms(statement: ast.stmt) -> int:
    count = 0
    while isinstance(statement, ast.If) and len(statement.orelse) == 1:
        count, statement = count + 1, statement.orelse[0]
    return count + 1


def _nesting(block: Block) -> int:
    depths = [0]
    for statement in block:
        weight = 2 if isinstance(statement, ast.For | ast.While) else 1
        depths += [weight + _nesting(statement.body)] if hasattr(statement, "body") else []
        depths.append(_nesting(getattr(statement, "orelse", [])))
    return max(depths)


def _rewritten(composition: Composition, session: Session, demanded: Mapping[str, Value] | None, body: Block) -> Block:
    function = session.scope.node
    if session.options.port and isinstance(function, ast.FunctionDef):
        session.demanded = frozenset(demanded or ())
        if ported := composition.port_function(session):
            return ported
    body = composition.rewrite_function(session, demanded, body)
    if not isinstance(function, ast.FunctionDef):
        return _statements(session.scope, body)
    # Rules for a whole function, such as adding `jit`, see it after the rules for its statements.
    function = changed(function, body=body)
    top = session.scope.module.scope
    top.adopt(function, session.scope)
    return composition.rewrite_block(session, [function], at_entry(top), Place(falls_through=False))


def edits_of(done: Attempt) -> tuple[list[Edit], list[Import]]:
    new = with_assertions(done.new, done.session)
    imports = done.session.aliases.needed_by(new)
    function = new[-1] if done.scope.parent else None
    if isinstance(function, ast.FunctionDef) and imports and not function.decorator_list:
        # A function that imports jax for itself may be in a module that has to load without it.
        own = [
            k
            for k, s in enumerate(function.body)
            if isinstance(s, ast.Import | ast.ImportFrom) and "jax" in ast.unparse(s)
        ]
        if own and len(new) == 1:
            added = expand("\n".join(map(import_line, imports)), {}, done.session.aliases)
            new, imports = [changed(function, body=[*function.body[: own[0]], *added, *function.body[own[0] :]])], []
    layout = Layout(done.file.module.lines, done.file.options.line_length, "    ")
    return list(splice(done.old, new, replace(layout, unit=next(_units(done.old, layout), "    ")))), imports


def _units(block: Block, layout: Layout) -> Iterator[str]:
    for statement in block:
        if inner := getattr(statement, "body", None):
            if unit := indent_of(inner[0], layout).removeprefix(indent_of(statement, layout)):
                yield unit
