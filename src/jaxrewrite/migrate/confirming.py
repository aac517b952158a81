"""Where a function cannot be replayed alone, the user's command is its check."""

from __future__ import annotations

import ast
import difflib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from jaxrewrite.language.parsing import parse, split_lines
from jaxrewrite.migrate.suite import SuiteRun
from jaxrewrite.migrate.tree import Key, Tree
from jaxrewrite.pipeline.outcomes import Outcome, Result
from jaxrewrite.source import load
from jaxrewrite.source.lines import first_line
from jaxrewrite.verify import Verdict

Lines = dict[str, set[int]]
"""By real path."""


def on_trial(result: Result) -> Result:
    """With those rewrites accepted for now that only the command can judge."""
    outcomes = (
        replace(one, state="accepted", awaits_command=True) if one.suits_the_command else one for one in result.outcomes
    )
    return replace(result, outcomes=tuple(outcomes))


def off_trial(outcome: Outcome) -> Outcome:
    is_undecided = outcome.awaits_command and outcome.accepted
    return replace(outcome, state="unchecked", awaits_command=False) if is_undecided else outcome


def lines_to_mark(tree: Tree, applied: Sequence[Key]) -> Lines:
    found: Lines = {}
    for key in (key for key in applied if tree.outcome(key).awaits_command):
        for path, lines in _new_lines(tree, key, applied).items():
            found.setdefault(path, set()).update(lines)
    return found


def judged(tree: Tree, key: Key, applied: Sequence[Key], command: str, before: SuiteRun, after: SuiteRun) -> Outcome:
    """`after` ran with the rewrites of `applied`, and broke nothing."""
    outcome, new = tree.outcome(key), _new_lines(tree, key, applied)
    idle = sorted((path, line) for path, lines in new.items() for line in lines - set(after.ran.get(path, ())))
    ground = after.what_is_the_same(before)
    if idle or not ground or not any(new.values()):
        doubt = (
            f"never ran line {idle[0][1]} of the new {Path(idle[0][0]).name}" if idle else "gives nothing to compare"
        )
        reason = f"{outcome.verdict.reason}; and the command {doubt}"
        return replace(off_trial(outcome), verdict=replace(outcome.verdict, reason=reason))
    verdict = Verdict(
        status="confirmed",
        function=outcome.verdict.function,
        reason=f"`{command}` ran every new line, with the {ground}",
        notes=(f"No other input was compared, as {outcome.verdict.reason}.",),
    )
    return replace(outcome, verdict=verdict, awaits_command=False)


def _new_lines(tree: Tree, key: Key, applied: Sequence[Key]) -> Lines:
    """Where the statements of one rewrite start, in the files as they are with all of `applied`."""
    sources = tree.sources(applied)
    without: Mapping[str, bytes] = tree.originals() | tree.sources([other for other in applied if other != key])
    found = {}
    for path in (path for path, content in sources.items() if content != without[path]):
        old, new = (load(content, path).text for content in (without[path], sources[path]))
        hunks = difflib.SequenceMatcher(None, split_lines(old), split_lines(new), autojunk=False).get_opcodes()
        edited = {line for tag, _, _, start, stop in hunks if tag != "equal" for line in range(start + 1, stop + 1)}
        found[path] = set(_statements_on(parse(new, path), edited))
    return found


def _statements_on(tree: ast.Module, lines: set[int]) -> Iterator[int]:
    """A function with a new decorator or signature counts as run when its body is entered."""
    for node in filter(_does_something, ast.walk(tree)):
        assert isinstance(node, ast.stmt)
        body = [one for one in getattr(node, "body", ()) if _does_something(one)]
        start = first_line(node)
        stop = max(body[0].lineno, start + 1) if body else (node.end_lineno or start) + 1
        if not lines.isdisjoint(range(start, stop)):
            yield body[0].lineno if body and isinstance(node, ast.FunctionDef) else node.lineno


def _does_something(node: ast.AST) -> bool:
    is_prose = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    is_declaration = isinstance(node, ast.Import | ast.ImportFrom | ast.Global | ast.Nonlocal)
    return isinstance(node, ast.stmt) and not (is_prose or is_declaration)
