"""The test of a search over tensors, for all elements at once. TorchScript has no `vmap`, so it must be elementwise."""

from __future__ import annotations

import ast
from dataclasses import dataclass, field
from functools import reduce

from jaxrewrite.api import Block, Blocked, Facts, Predicate, assign, callee_of, names, quoted, syntax, tidy
from jaxrewrite_transforms.searches.libraries import TORCH
from jaxrewrite_transforms.searches.paths import Paths
from jaxrewrite_transforms.shared.iteration.steps import Input
from jaxrewrite_transforms.shared.iteration.summary import Loop
from jaxrewrite_transforms.shared.lowering.empty_loops import WithoutSteps, guard_for
from jaxrewrite_transforms.shared.lowering.whole_arrays import NotElementwise, WholeArrays

ROW_REDUCTIONS = {"max": "amax", "min": "amin", "amax": "amax", "amin": "amin"}
ROW_REDUCTIONS |= {name: name for name in ("sum", "mean", "any", "all", "prod", "std", "var", "argmax", "argmin")}
ALONG_AN_AXIS = frozenset({"softmax", "log_softmax", "cumsum", "sum", "mean", "amax", "amin", "logsumexp"})


@dataclass
class _WholeTensors(WholeArrays):
    """Also takes what reduces a whole element, picks an entry of it, or works along one of its last axes."""

    reduced: set[ast.AST] = field(default_factory=set)

    def run(self, body: Block, inputs: list[Input], outputs: list[str]) -> Block:
        values = {pair[0]: pair[1] for statement in body if (pair := syntax.assigned(statement))}
        block = super().run(body, inputs, outputs)
        for node in self.reduced:
            # A reduced value has lost axes that the element still has, so the two would not line up.
            inside = list(names.walk(names.children(node)))
            for part in inside:
                inside += names.walk(values.pop(part.id, [])) if isinstance(part, ast.Name) else ()
            if not self.reduced.isdisjoint(inside):
                raise NotElementwise
        return block

    def _expression(self, node: ast.expr, facts: Facts) -> ast.expr:
        site = self.loop.site
        if isinstance(node, ast.Subscript) and self._varies(node.value) and syntax.integer(node.slice) is not None:
            self.reduced.add(node)
            return site.expr("rows[:, k]", rows=self._expression(node.value, facts), k=node.slice)
        if not isinstance(node, ast.Call) or not isinstance(node.func, ast.Attribute) or not self._varies(node):
            return super()._expression(node, facts)
        is_method, name = not facts.qualified(node.func), node.func.attr
        operand, *others = [node.func.value, *node.args] if is_method else node.args
        options = [*others, *(item.value for item in node.keywords)]
        along = name in ALONG_AN_AXIS and len(options) == 1 and (syntax.integer(options[0]) or 0) < 0
        if not along and (options or name not in (*ROW_REDUCTIONS, "norm")):
            return super()._expression(node, facts)
        whole = self._expression(operand, facts)
        if len(names.reads(operand) - {self.loop.steps.index, "torch"}) > 1:
            site.rely_on(Predicate.TENSORS_ALIKE, operand)
        if along:
            self.reduced.update([node] if "softmax" not in name and name != "cumsum" else [])
            result: ast.expr = syntax.replace(node, {operand: whole}.get)
            return result
        self.reduced.add(node)
        rows = site.expr("x.unsqueeze(-1).flatten(1)", x=whole)
        return site.expr("rows.norm(2, 1)" if name == "norm" else f"rows.{ROW_REDUCTIONS[name]}(1)", rows=rows)


def tensor_hits(loop: Loop, paths: Paths, hits: str) -> tuple[Block, ast.expr | None, Block]:
    """Setup, a guard, and statements that give `hits` an entry for each step."""
    test = paths.test()
    if not isinstance(test, ast.expr) or loop.steps.reverse:
        raise Blocked(loop.node, "its test is not one expression")
    test = syntax.replace(test, lambda node: _inlined(loop, node))
    # The loop's variables keep their meaning for the hit, so the whole-tensor ones get names of their own.
    renames = {name: loop.site.fresh(f"all_{name}") for name in names.binds(paths.opening)}
    body = syntax.substitute([*paths.opening, assign(hits, _with_operators(loop, test))], renames)
    direct = _WholeTensors(loop, 0, frozenset(), library="torch")
    try:
        block = direct.run(body, list(loop.steps.inputs), [hits])
    except NotElementwise:
        raise Blocked(test, f"{quoted(test)} is not elementwise") from None
    # Reducing a row needs a row.
    guard, block = guard_for(loop, [], block, WithoutSteps(bool(direct.reduced)))
    return list(loop.steps.prelude), guard, tidy.inline(block, renames.values(), [hits])


def _inlined(loop: Loop, node: ast.AST) -> ast.expr | None:
    """What a call of a local function returns, if that is one expression."""
    scope = loop.site.scope
    callee = callee_of(node.func, loop.inside) if isinstance(node, ast.Call) else None
    if not isinstance(node, ast.Call) or not callee or callee.parent is not scope or callee.decorators:
        return None
    given = callee.arguments(node) or {}
    match callee.body:
        case [ast.Return(ast.expr() as value)] if set(given) == set(callee.parameters):
            result: ast.expr = syntax.substitute(value, given)
            return result
    return None


def _with_operators(loop: Loop, test: ast.expr) -> ast.expr:
    match test:
        case ast.BoolOp(op, values):
            joined = ast.BitAnd() if isinstance(op, ast.And) else ast.BitOr()
            return reduce(lambda a, b: ast.BinOp(a, joined, b), [_with_operators(loop, value) for value in values])
        case ast.UnaryOp(ast.Not(), operand) if not loop.is_invariant(operand):
            return loop.site.expr(TORCH.negation, test=_with_operators(loop, operand))
        case ast.Compare(left, ops, rights) if len(ops) > 1:
            links = [ast.Compare(a, [op], [b]) for a, op, b in zip([left, *rights], ops, rights, strict=False)]
            return _with_operators(loop, ast.BoolOp(ast.And(), list(links)))
        case ast.Call(ast.Name("bool"), [operand]) | ast.Call(ast.Attribute(operand, "item"), []):
            return _with_operators(loop, operand)
    if loop.is_invariant(test):
        raise Blocked(test, f"{quoted(test)} is the same for every element")
    plain = syntax.replace(
        test,
        lambda node: (
            node.func.value
            if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr == "item"
            else None
        ),
    )
    return plain if loop.inside.value(test).dtype == "bool" else ast.Compare(plain, [ast.NotEq()], [ast.Constant(0)])
