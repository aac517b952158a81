"""Turn `a if c else b`, `and`, `or`, `not` and chained comparisons on traced values into array operations."""

from __future__ import annotations

import ast

from jaxrewrite.api import Predicate, Rewrite, Role, Rule, Site, Stage, names, quoted, syntax
from jaxrewrite_transforms.shared.predication import arm_shapes
from jaxrewrite_transforms.shared.predication.arm_shapes import Remedy
from jaxrewrite_transforms.shared.predication.arms import choose
from jaxrewrite_transforms.shared.predication.conditions import Side, is_boolean, truth
from jaxrewrite_transforms.shared.predication.data_tests import keeps_python_values, on_data
from jaxrewrite_transforms.shared.predication.earlier_values import reads_for_value, risky_definitions, tested_values
from jaxrewrite_transforms.shared.predication.safe_inputs import Gates
from jaxrewrite_transforms.shared.subexpressions import STATEMENTS, Occurrence, occurrences


def rewrite_expression(site: Site) -> Rewrite | None:
    # A test that Python goes on to branch on gains nothing from this.
    if (site.options.quiet and not site.wants_tracing) or isinstance(site.statement, ast.If | ast.While):
        return None
    for found in occurrences(site):
        is_wanted = _asks_truth(found.node) and (site.wants_tracing or _is_condition_of_where(site, found))
        if is_wanted and (new := _converted(site, found)):
            site.require_pure([ast.Return(found.node)], found.facts)
            message = f"{quoted(found.node)} asks Python for the truth of a traced value, which fails under jit"
            return Rewrite(found.replaced_by(new), message, form="where", gain=3)
    return None


def _asks_truth(node: ast.AST) -> bool:
    negates = isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not)
    return negates or isinstance(node, ast.IfExp | ast.BoolOp) or (isinstance(node, ast.Compare) and len(node.ops) > 1)


def _converted(site: Site, found: Occurrence) -> ast.expr | None:
    node, facts = found.node, found.facts
    if isinstance(node, ast.IfExp):
        if not on_data(site, node.test, facts):
            return None
        if not any(map(facts.traced, (node.test, node.body, node.orelse))) and keeps_python_values(site):
            return None
        return selected(site, found, node.test, node.body, node.orelse)
    if isinstance(node, ast.BoolOp):
        first, *others = node.values
        if not any(map(facts.traced, node.values[:-1])):
            return None
        if not all(is_boolean(value, facts) for value in node.values):
            # The result is one of the operands, and not just its truth.
            rest = others[0] if len(others) == 1 else ast.BoolOp(node.op, others)
            if not facts.traced(first):
                return None
            return selected(site, found, first, *((rest, first) if isinstance(node.op, ast.And) else (first, rest)))
    if not facts.traced(node) and _is_condition_of_where(site, found):
        given = {name: facts.value(syntax.load(name)) for name in names.reads(node)}
        facts = facts.binding({name: value.as_traced() for name, value in given.items() if value.stage == Stage.OPEN})
    if not facts.traced(node):
        return None
    new = truth(site, node, facts)
    return None if syntax.same(new, node) else new


def _is_condition_of_where(site: Site, found: Occurrence) -> bool:
    """Whoever writes `jnp.where(0 < x < 1, ...)` means `x` to be an array."""
    calls = filter(None, map(found.facts.call, names.walk(site.statement)))
    is_first = (call.library == "jax" and call.name == "where" and call.args[:1] == (found.node,) for call in calls)
    return isinstance(found.node, ast.Compare) and any(is_first)


def selected(site: Site, found: Occurrence, written: ast.expr, yes: ast.expr, no: ast.expr) -> ast.expr:
    test = truth(site, written, found.facts)
    if found.hoistable:
        yes, no = syntax.substitute([yes, no], risky_definitions(site, tested_values([written])))
    passing = reads_for_value(yes), reads_for_value(no)
    probes = [Gates.of(Side(site, test, taken), written, passing[taken]) for taken in (True, False)]
    for probe, arm in zip(probes, (yes, no), strict=True):
        probe.hoists = False
        probe.gate(arm, found.facts)
    if any(probe.count for probe in probes):
        test = found.named(test, "condition", role=Role.TEST, source=syntax.text(written))
    arms = []
    for taken, arm in ((True, yes), (False, no)):
        gates = Gates.of(Side(site, test, taken), written, passing[taken])
        gates.hoists = found.hoistable and not any(isinstance(part, ast.IfExp) for part in names.walk(arm))
        arms.append(gates.gate(arm, found.facts))
        found.add(gates.take_prelude())
    side, values = Side(site, test, True), list(map(arm_shapes.with_tested_scalars(site, found.facts).value, (yes, no)))
    if isinstance(found.node, ast.Call):
        return side.select(arms[0], arms[1], found.facts)
    remedy = arm_shapes.remedy_for(site, values) if isinstance(found.node, ast.IfExp) else Remedy.NONE
    if isinstance(found.node, ast.IfExp) and {value.rank for value in values} != {0}:
        site.rely_on(Predicate.SIDES_ALIKE, found.node)
    if remedy is Remedy.ASSERT_SCALAR and found.hoistable:
        for position in (k for k, value in enumerate(values) if value.sure_rank != 0):
            arms[position] = found.named(arms[position], "chosen", "value")
            found.add(arm_shapes.scalar_assertion(site, arms[position]))
    elif remedy in (Remedy.ASSERT_SCALAR, Remedy.NONE_EXISTS):
        site.rely_on(Predicate.ARMS_BROADCAST, found.node)
    choice = choose(side, arms[0], arms[1], found.facts)
    return arm_shapes.as_select(site, choice, test, found.facts) if remedy is Remedy.SELECT else choice


RULE = Rule(
    name="branch-expression",
    summary="Conditional expressions, `and`, `or`, `not` and chained comparisons become array operations.",
    explanation="Each of these asks Python for the truth of a value, which a tracer does not have.",
    example="""
        import jax
        import jax.numpy as jnp


        @jax.jit
        def reward(height, speed):
            upright = 0.8 < height < 2.0 and not jnp.isnan(speed)
            return speed if upright else -1.0
        """,
    statements=STATEMENTS,
    apply=rewrite_expression,
    traced_only=True,
    trigger=_asks_truth,
    priority=60,
)
