"""From a file's text to all that there is to say about it."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from functools import partial
from typing import TypeVar

from jaxrewrite.analysis.module import Module
from jaxrewrite.analysis.parsing import check_syntax, parse, split_lines
from jaxrewrite.analysis.scope import Scope
from jaxrewrite.engine.attempts import File, attempt
from jaxrewrite.engine.candidates import candidates, findings_of, groups, with_callees
from jaxrewrite.engine.directives import Directives
from jaxrewrite.engine.registry import installed_rules
from jaxrewrite.engine.screening import Screen, may_hold_arrays
from jaxrewrite.model import Change, Finding, Observations, Options, Proposal, Refusal

Located = TypeVar("Located", Finding, Refusal)
DEFAULTS = Options()


def propose(
    text: str, options: Options = DEFAULTS, *, path: str = "<string>", observations: Observations | None = None
) -> Proposal:
    """Raises `SourceError` if the text cannot be parsed."""
    file = _read(text, options, path, observations)
    if file is None:
        return Proposal()
    attempts = [attempt(file, scope, triggers=triggers) for scope, triggers in Screen(file).scopes()]
    changes = []
    for group in groups(attempts):
        if (whole := with_callees(file, group)) and (findings := findings_of(group)):
            changes.append(Change(findings, tuple(done.scope.name for done in whole), partial(candidates, file, group)))
    sessions = [done.session for done in attempts]
    fixable = [finding for change in changes for finding in change.findings]

    def untouched(items: Iterable[Located]) -> list[Located]:
        return [item for item in items if not any(finding.line == item.line for finding in fixable)]

    remarks = untouched(remark for session in sessions for remark in session.remarks)
    return Proposal(
        changes=tuple(sorted(changes, key=lambda change: change.findings[0].line)),
        findings=_in_order([*fixable, *remarks]),
        refusals=_in_order(untouched(refusal for session in sessions for refusal in session.refusals)),
        passed_over=_in_order(untouched(passed for session in sessions for passed in session.passed_over)),
    )


def worth_recording(text: str, options: Options = DEFAULTS, *, path: str = "<string>") -> tuple[str, ...]:
    """The qualified names of the functions whose calls could inform or check a rewrite."""
    file = _read(text, options, path, None)
    if file is None:
        return ()
    scopes = [scope for scope, _ in Screen(file).scopes()]
    callers = [
        user for scope in scopes for user in file.module.users.get(scope.name.rpartition(".")[2], ()) if user.parent
    ]
    return tuple(dict.fromkeys(name for scope in (*scopes, *callers) for name in _with_nested(scope)))


def _with_nested(scope: Scope) -> Iterator[str]:
    yield scope.name
    for node in scope.own_nodes if scope.parent else ():
        if isinstance(node, ast.FunctionDef):
            yield from _with_nested(scope.nested(node))


def _read(text: str, options: Options, path: str, observations: Observations | None) -> File | None:
    if not (options.port or observations or may_hold_arrays(text, quiet=options.quiet)):
        check_syntax(text, path)
        return None
    tree = parse(text, path)
    rules = [rule for rule in installed_rules() if rule.needs != "port" or options.port]
    lines = split_lines(text)
    return File(Module(tree, lines, path, observations), lines, options, rules, Directives(lines, tree))


def _in_order(items: Iterable[Located]) -> tuple[Located, ...]:
    return tuple(sorted({(item.line, item.rule): item for item in items}.values(), key=lambda item: item.line))
