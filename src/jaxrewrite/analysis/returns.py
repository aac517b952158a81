"""What a function's body returns, as its caller may know it."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping, Sequence

from jaxrewrite.analysis.facts import Facts
from jaxrewrite.analysis.names import always_leaves, walk_scope
from jaxrewrite.analysis.syntax import blocks_of
from jaxrewrite.analysis.values import UNKNOWN, Stage, Value, chosen_by, element, revised, sequence


def result_of(body: Sequence[ast.stmt], entry: Facts, given: Mapping[str, Value]) -> Value:
    ends = [] if always_leaves(body) else [Value(Stage.STATIC, "none")]
    return _anonymous(element(sequence("tuple", [*_returned(body, entry), *ends])), given)


def _returned(block: Sequence[ast.stmt], facts: Facts) -> Iterator[Value]:
    for statement in block:
        if isinstance(statement, ast.Return):
            yield facts.value(statement.value or ast.Constant(None))
        elif not isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            test = facts.value(statement.test) if isinstance(statement, ast.If) else UNKNOWN
            for inner in blocks_of(statement):
                if any(isinstance(node, ast.Return) for node in walk_scope(inner)):
                    for value in _returned(inner, facts.inside(statement)):
                        yield chosen_by(test, value)
        facts = facts.after([statement])


def _anonymous(value: Value, given: Mapping[str, Value]) -> Value:
    """Without the names of the callee's own unknowns, which stand for other values in each call."""
    labels = {part.like for part in given.values() if part.like}
    atoms = {atom for part in given.values() if part.poly for atom in part.poly.atoms}

    def shared(atom: str) -> bool:
        return atom in atoms or atom[1:].rpartition("[")[0] in labels

    def strip(part: Value) -> Value:
        sizes = part.sizes()
        shape = None if sizes is None else tuple(s if s and all(map(shared, s.atoms)) else None for s in sizes)
        poly = part.poly if part.poly and all(map(shared, part.poly.atoms)) else None
        items = None if part.items is None else tuple(map(strip, part.items))
        return revised(part, shape=shape, poly=poly, items=items, like=part.like if part.like in labels else "")

    return strip(value)
