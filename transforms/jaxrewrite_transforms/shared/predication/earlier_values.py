"""Values that are computed before a branch, at the very point that the branch steers around.

In `n = norm(v); if n > 0: v = v / n`, Python never uses `n` where `v` is zero, so the gradient is finite. A traced
branch passes a zero cotangent to `n`, and the norm turns it into NaN. So the arm computes such a value again.
"""

from __future__ import annotations

import ast

from jaxrewrite.api import Site, names, syntax
from jaxrewrite_transforms.shared.predication.safe_inputs import is_singular

MAX_REPEATED_WIDTH = 70


def risky_definitions(site: Site, tested: frozenset[str]) -> dict[str, ast.expr]:
    """The earlier variables of the block that are singular where a test of `tested` may skip their use.

    Each comes with an expression that gives it here, free of the others.
    """
    found: dict[str, ast.expr] = {}
    facts = site.start
    for statement in reversed(site.before):
        if (pair := syntax.assigned(statement)) and pair[0] in tested and site.facts.value(pair[1]).dtype == "bool":
            tested |= tested_values([pair[1]])
    for statement in site.before:
        pair, bound = syntax.assigned(statement), set(names.binds(statement))
        new = None
        if pair and not site.marks(f"rebuilt {pair[0]}"):
            inputs = names.reads(pair[1])
            related = pair[0] in tested or not inputs.isdisjoint(tested)
            if (related and is_singular(pair[1], facts)) or not inputs.isdisjoint(found):
                new = syntax.substitute(pair[1], found)
        found = {
            name: value for name, value in found.items() if name not in bound and bound.isdisjoint(names.reads(value))
        }
        if pair and new and pair[0] not in names.reads(new) and facts.value(pair[1]).dtype in ("float", None):
            has_scope = any(isinstance(node, ast.Lambda | names.Comprehension) for node in names.walk(new))
            if len(syntax.text(new)) <= MAX_REPEATED_WIDTH and not has_scope:
                found[pair[0]] = new
            elif pair[0] in tested and pair[0] in site.scope.locals:
                site.relies_on_finite_gradient(pair[0])
        facts = facts.after([statement])
    # What is used on every path has that gradient in the original too.
    used_anyway = names.live_before([s for s in site.following if not isinstance(s, ast.If)], site.place.live)
    return {
        name: value for name, value in found.items() if name not in used_anyway or name in names.binds(site.statement)
    }


def tested_values(tests: list[ast.expr]) -> frozenset[str]:
    """What the tests look at for its own sake. One of `new - old` is about convergence, and guards neither."""
    differences = {
        node: ast.Constant(0)
        for node in names.walk(tests)
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Sub) and syntax.literal(node.right) is None
        if syntax.literal(node.left) is None
    }
    return names.reads(syntax.replace(tests, differences.get))


def reads_for_value(code: names.Code) -> frozenset[str]:
    """The names that are read outside comparisons, through which no gradient flows."""
    stripped = syntax.replace(
        list(names.nodes_of(code)), lambda n: ast.Constant(True) if isinstance(n, ast.Compare) else None
    )
    return names.reads(stripped)
