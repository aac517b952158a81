"""One loop as the rules see it: its steps, what varies, and what holds inside once it is traced."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass, replace

from jaxrewrite.api import Block, Facts, Site, Stage, Value, callee_of, concrete_paths, names, syntax, values
from jaxrewrite_transforms.shared.iteration.forced_ranks import with_forced_ranks
from jaxrewrite_transforms.shared.iteration.steps import Iteration


@dataclass(frozen=True)
class Loop:
    site: Site
    node: ast.For
    steps: Iteration
    outside: Facts
    inside: Facts
    varying: frozenset[str]
    """The names that the loop binds."""
    live: frozenset[str]
    """The names that are read after the loop."""

    @staticmethod
    def of(site: Site, node: ast.For, steps: Iteration) -> Loop:
        outside = with_forced_ranks(site, site.facts.after(steps.prelude), node)
        live = site.live
        if site.scope.parent is None:
            live |= {name for name in names.binds(node.body) if name in outside.bound and not site.place.loops}
        inside = with_carries(outside, node).in_step(node, traced=True)
        return Loop(site, node, steps, outside, inside, frozenset(names.binds(node)), live)

    @property
    def has_traced_bounds(self) -> bool:
        return any(self.outside.traced(bound.node()) for bound in self.steps.bounds)

    def is_invariant(self, node: ast.AST) -> bool:
        return self.varying.isdisjoint(names.reads(node))

    def is_static(self, node: ast.expr, facts: Facts) -> bool:
        return not facts.traced(node) and self.is_invariant(node)

    def even_if_empty(self, facts: Facts) -> Facts:
        """`facts`, without what follows from the loop's having a step."""
        index = self.inside.bound.get(self.steps.index or "")
        return replace(facts, ranges=facts.ranges.without(min(index.poly.atoms))) if index and index.poly else facts


def with_carries(outside: Facts, node: ast.For | ast.While) -> Facts:
    """What holds at the start of a step, with each variable that passes from step to step traced."""
    head = _with_staged_elements(outside, node).at_loop_head(node, traced=True)
    carries = {}
    for name in names.binds(node.body):
        if first := outside.bound.get(name):
            carries[name] = _carried(first, head.bound[name])
    return head.binding(
        {
            name: value.labelled(values.label_for(f"{name} carried", node))
            for name, value in carries.items()
            if name not in head.unsure
        }
    )


def _carried(first: Value, later: Value) -> Value:
    if first.kind == "none" or first.kind == "list":
        return later
    # A carry keeps its shape, or the loop fails to trace. Only a scalar is expected to grow.
    settled = later if first.rank == 0 or first.kind == "tuple" else replace(first, dtype=later.dtype)
    host = later.host and first.stage == Stage.STATIC
    traced = settled.as_traced()
    return replace(traced, poly=None, host=host, weak=traced.weak or (first.rank == 0 and later.rank != 0))


def unconditional(block: Block) -> Iterator[ast.AST]:
    """The expressions that are evaluated whenever the block runs, or its inner loops do."""
    for statement in block:
        if isinstance(statement, ast.FunctionDef):
            continue
        for expression in syntax.header_of(statement):
            yield from _always(expression)
        # The tests that the rules add only cut off steps at the ends of a range that the original ran over.
        if isinstance(statement, ast.For) or (isinstance(statement, ast.If) and syntax.is_generated(statement.test)):
            yield from unconditional(statement.body)
        if any(not isinstance(leave, ast.Return | ast.Break) for leave in syntax.loop_exits([statement])):
            return


def _always(node: ast.AST) -> Iterator[ast.AST]:
    yield node
    children = names.children(node)
    limit = 1 if isinstance(node, ast.IfExp) else 2 if isinstance(node, ast.BoolOp) else len(children)
    for child in (children[:limit] if not isinstance(node, names.Comprehension) or not node.generators[0].ifs else ()):
        yield from _always(child)


def _is_element_of_argument(node: ast.Subscript, facts: Facts) -> bool:
    base = facts.value(node.value)
    is_argument = bool(syntax.path_of(node.value)) and base.kind == "unknown" and base.stage != Stage.STATIC
    return is_argument and not syntax.path_of(node) and facts.value(node.slice).dtype == "int"


def _with_staged_elements(facts: Facts, loop: ast.For | ast.While) -> Facts:
    """Inside a traced body, even `x[0]` is traced if `x` is an array. Only sizes are taken not to be."""
    nodes = list(facts.in_step(loop).visit(loop.body))
    read = {n.value for n, here in nodes if isinstance(n, ast.Subscript) and _is_element_of_argument(n, here)}
    sizes: list[ast.AST] = [node for node, _ in nodes if isinstance(node, ast.Slice)]
    for node, here in nodes:
        if call := here.call(node):
            sizes += call.concrete_arguments()
        elif isinstance(node, ast.Call) and (callee := callee_of(node.func, here)):
            needed = concrete_paths(callee)
            sizes += [value for name, value in (callee.arguments(node) or {}).items() if name in needed]
    kept = {syntax.text(node.value) for node in names.walk(sizes) if isinstance(node, ast.Subscript)}
    staged = {syntax.text(node) for node in read if isinstance(node, ast.Name)} - kept - set(names.binds(loop))
    return facts.binding(
        {name: replace(facts.bound[name], stage=Stage.TRACED, host=False) for name in staged & facts.bound.keys()}
    )


def steered(block: Block, facts: Facts) -> frozenset[str]:
    """The names whose values follow the data, or which way a test of it went, though Python may compute them."""
    found: set[str] = set()
    points = list(facts.visit(block))
    for node, here in points:
        if isinstance(node, ast.If) and (test := here.value(node.test)).traced and not test.host:
            found.update(names.binds(node))
        elif isinstance(node, ast.Subscript) and _is_element_of_argument(node, here):
            found.update(names.reads(node.value))
    for node, _ in points * 2:
        if isinstance(node, ast.Assign | ast.AugAssign) and not found.isdisjoint(names.reads(node)):
            found.update(names.binds(node))
    return frozenset(found)
