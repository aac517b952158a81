"""Writes an elementwise body on whole slices, with no function and no `vmap`.

The loop's axis goes first. That is only right if every operand that has it has the same rank, and no other has more.
"""

from __future__ import annotations

import ast
from dataclasses import dataclass, field

from jaxrewrite.api import Block, Facts, Predicate, assign, names, syntax
from jaxrewrite_transforms.shared.iteration.steps import Input
from jaxrewrite_transforms.shared.iteration.summary import Loop
from jaxrewrite_transforms.shared.lowering.windows import window


class NotElementwise(Exception):
    pass


@dataclass
class WholeArrays:
    loop: Loop
    rank: int | None
    """That of each output at one step, if its destination forces one."""
    frozen: frozenset[str]
    library: str = "jnp"
    arrays: dict[str, ast.expr] = field(default_factory=dict)
    batched: set[str] = field(default_factory=set)
    """The variables that have gained the loop's axis."""
    needs_steps: bool = False
    exact: bool = False
    _ranks: set[int | str] = field(default_factory=set)
    _shared_rank: int | None = 0

    def run(self, body: Block, inputs: list[Input], outputs: list[str]) -> Block:
        """Raises `NotElementwise` if it cannot be done."""
        for one in inputs:
            if one.axis or not isinstance(one.target, ast.Name) or one.target.id in names.binds(body):
                raise NotElementwise
            self.arrays[one.target.id] = one.array
        result = self._block(body, self.loop.inside)
        alike = len(self._ranks) <= 1 and (
            self._shared_rank == 0
            or (
                self._shared_rank is not None
                and all(isinstance(r, int) and r >= self._shared_rank for r in self._ranks)
            )
        )
        if not self.batched.issuperset(outputs) or not (self.rank is not None or alike):
            raise NotElementwise
        return result

    def _block(self, block: Block, facts: Facts) -> Block:
        result: Block = []
        for statement in block:
            if pair := syntax.assigned(statement):
                value = getattr(statement, "value", pair[1])
                new = self._expression(value, facts) if self._varies(pair[1]) else value
                if isinstance(statement, ast.AugAssign) and self._varies(pair[1]):
                    self._expression(syntax.load(pair[0]), facts)
                if self._varies(pair[1]):
                    self.batched.add(pair[0])
                elif pair[0] in self.batched:
                    raise NotElementwise
                result.append(
                    syntax.changed(statement, value=new)
                    if not isinstance(statement, ast.AnnAssign)
                    else assign(pair[0], new)
                )
            elif isinstance(statement, ast.For) and not statement.orelse and not self._varies(statement.iter):
                # The first pass finds the variables that have the axis by the second step.
                self._block(statement.body, facts.inside(statement))
                result.append(syntax.changed(statement, body=self._block(statement.body, facts.inside(statement))))
            else:
                raise NotElementwise
            facts = facts.after([statement])
        return result

    def _varies(self, node: ast.AST) -> bool:
        return not names.reads(node).isdisjoint({*self.batched, *self.arrays, self.loop.steps.index})

    def _expression(self, node: ast.expr, facts: Facts) -> ast.expr:
        site = self.loop.site
        if not self._varies(node):
            rank = site.rank(facts.value(node)) if self.rank is None else 0
            self._shared_rank = None if rank is None or self._shared_rank is None else max(rank, self._shared_rank)
            return node
        if isinstance(node, ast.Name):
            if node.id in self.batched:
                return node
            self.exact = True
            counter = node.id not in self.arrays
            return self._aligned(
                (
                    site.expr(f"{self.library}.arange(bounds)", bounds=self.loop.steps.bounds)
                    if counter
                    else self.arrays[node.id]
                ),
                node,
                0,
                facts,
            )
        if isinstance(node, ast.Subscript):
            return self._read(node, facts)
        call = facts.call(node)
        if (
            call
            and call.name == "broadcast_to"
            and syntax.is_generated(node)
            and self.rank is not None
            and self._varies(call.args[0])
        ):
            return self._expression(call.args[0], facts)
        if call and call.op.role == "elementwise" and call.library in ("jax", "torch", "method", "builtin"):
            if not any(self._varies(item) for item in call.node.keywords):
                for item in call.node.keywords:
                    self._expression(item.value, facts)
                return call.with_args([self._expression(arg, facts) for arg in call.args])
        is_plain_compare = (
            isinstance(node, ast.Compare)
            and len(node.ops) == 1
            and not isinstance(node.ops[0], ast.In | ast.NotIn | ast.Is | ast.IsNot)
        )
        if is_plain_compare or (
            isinstance(node, ast.BinOp | ast.UnaryOp) and not isinstance(node.op, ast.MatMult | ast.Not)
        ):
            return syntax.map_children(
                node, lambda part: self._expression(part, facts) if isinstance(part, ast.expr) else part
            )
        raise NotElementwise

    def _read(self, node: ast.Subscript, facts: Facts) -> ast.expr:
        array, parts = node.value, syntax.index_parts(node.slice)
        written = syntax.root_of(array) in self.loop.varying - self.frozen
        if not syntax.path_of(array) or written or facts.value(array).kind not in ("array", "unknown"):
            raise NotElementwise
        found = window(
            array, parts, self.loop, facts, frozenset({*self.batched, *self.arrays, str(self.loop.steps.index)})
        )
        if found is None or found.axis or (self.library != "jnp" and (found.backwards or found.shift)):
            raise NotElementwise
        if facts.value(array).kind == "unknown":
            self.loop.site.rely_on(Predicate.ARRAY, array)
        self.needs_steps |= found.needs_steps
        self.exact |= found.exact
        return self._aligned(found.read(self.loop), node, found.slices - 1, facts)

    def _aligned(self, whole: ast.expr, item: ast.expr, least_rank: int, facts: Facts) -> ast.expr:
        value = facts.value(item)
        if self.rank == least_rank:
            return whole
        rank = self.loop.site.rank(value)
        if self.rank is None:
            self._ranks.add(rank if rank is not None else value.like or syntax.text(item))
            return whole
        if rank is None or rank > self.rank:
            raise NotElementwise
        padding: list[ast.expr] = [ast.Constant(None)] * (self.rank - rank)
        return syntax.subscript(whole, [ast.Slice(), *padding]) if padding else whole
