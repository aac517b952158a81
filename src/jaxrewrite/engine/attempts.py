"""Runs the rules over one function, and turns the outcome into edits."""

from __future__ import annotations

import ast
import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from jaxrewrite.analysis.module import Module
from jaxrewrite.analysis.obstacles import Blocked
from jaxrewrite.analysis.scope import Scope
from jaxrewrite.analysis.syntax import Block, changed
from jaxrewrite.analysis.values import Value
from jaxrewrite.api import Rule
from jaxrewrite.emit.aliases import import_line
from jaxrewrite.emit.render import Layout
from jaxrewrite.emit.splice import indent_of, splice
from jaxrewrite.emit.templates import expand
from jaxrewrite.engine.directives import Directives
from jaxrewrite.model import Edit, Import, Options, Refusal
from jaxrewrite.rewriting import composition
from jaxrewrite.rewriting.composition import port_function, rewrite_block, rewrite_function
from jaxrewrite.rewriting.session import Demand, Session
from jaxrewrite.rewriting.site import Place

MAX_NESTING = 16
MAX_STATEMENTS = 2000


@dataclass(frozen=True)
class File:
    module: Module
    lines: Sequence[str]
    options: Options
    rules: Sequence[Rule]
    directives: Directives


@dataclass(frozen=True)
class Attempt:
    """One function, or the module's own body, as the rules would have it."""

    session: Session
    old: Block
    new: Block

    @property
    def scope(self) -> Scope:
        return self.session.scope

    @property
    def differs(self) -> bool:
        return self.old != self.new

    @property
    def demands(self) -> list[Demand]:
        return [entry for entry in self.session.ledger if isinstance(entry, Demand)]


def attempt(
    file: File,
    scope: Scope,
    form: str = "",
    demanded: Mapping[str, Value] | None = None,
    skipped: frozenset[int] = frozenset(),
    triggers: Collection[Callable[[ast.AST], bool]] | None = None,
) -> Attempt:
    """`skipped` holds the lines of sites to leave alone."""

    def silenced(statement: ast.stmt, rule: str) -> bool:
        return getattr(statement, "lineno", 0) in skipped or file.directives.silence(statement, rule)

    def start() -> Session:
        return Session(composition, scope, file.options, file.rules, silenced, form, triggers)

    old: Block = [scope.node] if isinstance(scope.node, ast.stmt) else scope.body
    try:
        _check_size(scope)
        session = start()
        return Attempt(session, old, _rewritten(session, demanded))
    except Blocked as obstacle:
        reason, advice = obstacle.reason, obstacle.advice
    except Exception as error:
        if is_debugging():
            raise
        reason, advice = (f"internal error: {type(error).__name__}: {error}", "please report this, with the function")
    session, line = start(), old[0].lineno
    where = {"line": line, "end_line": line, "column": 0, "blocking_line": line}
    session.refusals.append(Refusal(rule="analysis", function=scope.name, reason=reason, advice=advice, **where))
    return Attempt(session, old, old)


def is_debugging() -> bool:
    """Whether an internal error should be raised, and not turned into a refusal."""
    return bool(os.environ.get("JAXREWRITE_DEBUG"))


def _check_size(scope: Scope) -> None:
    statements = [node for node in scope.nodes if isinstance(node, ast.stmt)]
    if len(statements) > MAX_STATEMENTS:
        raise Blocked([], f"it has more than {MAX_STATEMENTS} statements", "split it up")
    if (
        _nesting(
            scope.body if scope.parent else [s for s in scope.body if not isinstance(s, ast.FunctionDef | ast.ClassDef)]
        )
        > MAX_NESTING
    ):
        raise Blocked(
            [], f"it is nested too deeply: the limit is {MAX_NESTING} levels, and a loop counts twice", "split it up"
        )


def _nesting(block: Block) -> int:
    depths = [0]
    for statement in block:
        weight = 2 if isinstance(statement, ast.For | ast.While) else 1
        depths += [weight + _nesting(statement.body)] if hasattr(statement, "body") else []
        depths.append(_nesting(getattr(statement, "orelse", [])))
    return max(depths)


def _rewritten(session: Session, demanded: Mapping[str, Value] | None) -> Block:
    function = session.scope.node
    if session.options.port and isinstance(function, ast.FunctionDef):
        session.demanded = frozenset(demanded or ())
        if ported := port_function(session):
            return ported
    body = rewrite_function(session, demanded)
    if not isinstance(function, ast.FunctionDef):
        return body if isinstance(function, ast.Module) else [changed(function, body=body)]  # type: ignore[list-item]
    # Rules for a whole function, such as adding `jit`, see it after the rules for its statements.
    function = changed(function, body=body)
    top = session.scope.module.scope
    top.adopt(function, session.scope)
    return rewrite_block(session, [function], top.entry(), Place(falls_through=False))


def edits_of(file: File, done: Attempt) -> tuple[list[Edit], list[Import]]:
    new, imports = done.new, done.session.aliases.needed_by(done.new)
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
    layout = Layout(file.lines, file.options.line_length, "    ")
    return list(splice(done.old, new, replace(layout, unit=next(_units(done.old, layout), "    ")))), imports


def _units(block: Block, layout: Layout) -> Iterator[str]:
    for statement in block:
        if inner := getattr(statement, "body", None):
            if unit := indent_of(inner[0], layout).removeprefix(indent_of(statement, layout)):
                yield unit
