"""Arithmetic on loop counters alone whose rounding decides something, as that of `i * 0.1` does in `i * 0.1 <= 0.3`.

Data meets a boundary only by chance. A counter meets it exactly, so 32 bits would change the result on every run.
"""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence

from jaxrewrite.analysis.inference.callees import MAX_CALL_DEPTH, callee_of
from jaxrewrite.analysis.inference.facts import Facts
from jaxrewrite.analysis.summaries import at_entry
from jaxrewrite.language import names, syntax


def exact_decisions(
    block: Sequence[ast.stmt], start: Facts, given: Collection[str] = (), depth: int = 0
) -> Iterator[ast.expr]:
    """The tests and cuts that it reaches, with their parts, and the calls that make some. `given` are counters too."""
    points = dict(start.visit(block))
    counters = {*given, *(name for node, facts in points.items() for name in _counted_by(node, facts))}
    definitions: dict[str, list[ast.expr]] = defaultdict(list)
    for statement in (node for node in points if isinstance(node, ast.stmt)):
        for name, value in syntax.definitions_in(statement):
            definitions[name].append(value)
    changing = set(names.binds(block))

    def sources(node: ast.expr) -> list[ast.expr]:
        """It and what its variables are made of, or nothing unless that is counters and fixed Python numbers."""
        found, seen = [node], set[str]()
        for part in found:
            if any(_is_data(one, points[one], changing) for one in names.walk(part) if one in points):
                return []
            for name in names.reads(part) - seen:
                seen.add(name)
                if name in changing and name not in counters:
                    if not definitions[name] or name in names.reads(definitions[name]):
                        return []
                    found += definitions[name]
        return [] if counters.isdisjoint(seen) else found

    for node, facts in points.items() if counters else ():
        if isinstance(node, ast.expr) and _decides(node, facts):
            for part in node.args if isinstance(node, ast.Call) else [node]:
                if any(_rounds(one, points[one]) for one in names.walk(sources(part)) if one in points):
                    yield from (one for one in (node, *names.walk(part)) if isinstance(one, ast.expr))
        elif isinstance(node, ast.Call) and depth < MAX_CALL_DEPTH and (callee := callee_of(node.func, facts)):
            passed = {name: value for name, value in (callee.arguments(node) or {}).items() if sources(value)}
            if passed and not isinstance(callee.node, ast.Module):
                entry = at_entry(callee, given={name: facts.value(value) for name, value in passed.items()})
                yield from [node] * any(exact_decisions(callee.body, entry, passed, depth + 1))


def _counted_by(node: ast.AST, facts: Facts) -> Iterable[str]:
    if isinstance(node, ast.For):
        stepped = names.binds(node.target)
    elif isinstance(node, ast.While):
        stepped = [pair[0] for one in node.body if (pair := syntax.assigned(one)) and pair[0] in names.reads(pair[1])]
    else:
        return ()
    values = {name: facts.inside(node).value(syntax.load(name)) for name in stepped}
    return (name for name, value in values.items() if value.kind == "number" and value.dtype == "int")


def _is_data(node: ast.AST, facts: Facts, changing: set[str]) -> bool:
    if isinstance(node, ast.Subscript):
        return not changing.isdisjoint(names.reads(node.slice))
    if isinstance(node, ast.Name) and node.id not in changing:
        return facts.traced(node)
    return isinstance(node, ast.Call) and not facts.value(node).host


def _decides(node: ast.expr, facts: Facts) -> bool:
    if call := facts.call(node):
        return call.qualified in ("int", "round") or (call.library == "math" and call.op.jumps)
    is_cut = isinstance(node, ast.BinOp) and isinstance(node.op, ast.FloorDiv | ast.Mod)
    return isinstance(node, ast.Compare) or is_cut


def _rounds(node: ast.AST, facts: Facts) -> bool:
    """A factor of unknown type may be a time step."""
    if not isinstance(node, ast.BinOp):
        return False
    dtype = facts.value(node).dtype
    return dtype == "float" or (dtype is None and isinstance(node.op, ast.Mult | ast.Div))
