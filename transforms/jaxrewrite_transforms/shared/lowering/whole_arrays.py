"""Writes an elementwise body on whole slices, with no function and no `vmap`.

The loop's axis goes first. That is only right if every operand that has it has the same rank, and no other has more.
"""

from __future__ import annotations

import ast
from dataclasses import dataclass, field

from jaxrewrite.api import Block, Facts, Predicate, Site, Value, assign, names, syntax
from jaxrewrite_transforms.shared.iteration.steps import Input
from jaxrewrite_transforms.shared.iteration.summary import Loop
from jaxrewrite_transforms.shared.lowering.windows import Window, diagonal, window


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
    exact: bool = False
    _ranks: set[int | str] = field(default_factory=set)
    _shared_rank: int | None = 0
    _lined_up: list[Value] = field(default_factory=list)
    """What a step reads of each array, where its rank decides how it is lined up."""

    @property
    def site(self) -> Site:
        return self.loop.site

    def run(self, body: Block, inputs: list[Input], outputs: list[str]) -> Block:
        """Raises `NotElementwise` if it cannot be done."""
        for one in inputs:
            if one.axis or not isinstance(one.target, ast.Name) or one.target.id in names.binds(body):
                raise NotElementwise
            self.arrays[one.target.id] = one.array
        result = [*self._named_once(body), *self._block(body, self.loop.inside)]
        if not self.batched.issuperset(outputs) or not (self.rank is not None or self._are_ranks_alike()):
            raise NotElementwise
        # One array among scalars lines up whatever its rank.
        is_alone = len({item.like or id(item) for item in self._lined_up}) < 2 and self._shared_rank == 0
        if not (is_alone and self.rank is None):
            if any(item.rank is not None and self.site.rank(item) is None for item in self._lined_up):
                raise NotElementwise
        return result

    def _named_once(self, body: Block) -> Block:
        """Each input that is reshaped and that the body reads more than once."""
        read = [node.id for node in names.walk(body) if isinstance(node, ast.Name)]
        reshaped = [name for name, x in self.arrays.items() if getattr(getattr(x, "func", x), "attr", "") == "reshape"]
        block = [assign(n, self._expression(syntax.load(n), self.loop.inside)) for n in reshaped if read.count(n) > 1]
        self.batched.update(names.binds(block))
        return block

    def _are_ranks_alike(self) -> bool:
        shared = self._shared_rank
        is_within = shared is not None and all(isinstance(rank, int) and rank >= shared for rank in self._ranks)
        return len(self._ranks) <= 1 and (shared == 0 or is_within)

    def _block(self, block: Block, facts: Facts) -> Block:
        result: Block = []
        for statement in block:
            result.append(self._statement(statement, facts))
            facts = facts.after([statement])
        return result

    def _statement(self, statement: ast.stmt, facts: Facts) -> ast.stmt:
        if pair := syntax.assigned(statement):
            return self._assignment(statement, *pair, facts)
        match statement:
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)) if len(syntax.definitions_in(statement)) == len(
                targets
            ):
                new = [self._expression(value, facts) if self._varies(value) else value for value in values]
                for name, varies in [(name, self._varies(value)) for name, value in syntax.definitions_in(statement)]:
                    self._note(name, varies)
                return syntax.changed(statement, value=ast.Tuple(new, ast.Load()))
            case ast.For(target, source, body, []):
                if self._varies(source):
                    source = self._items(target, source, facts)
                # The first pass finds the variables that have the axis by the second step.
                self._block(body, facts.inside(statement))
                return syntax.changed(statement, iter=source, body=self._block(body, facts.inside(statement)))
        raise NotElementwise

    def _items(self, target: ast.expr, source: ast.expr, facts: Facts) -> ast.expr:
        """Of a short loop over values that are written out."""
        if not (isinstance(source, ast.Tuple | ast.List) and isinstance(target, ast.Name)):
            raise NotElementwise
        if not all(map(self._varies, source.elts)):
            raise NotElementwise
        self.batched.add(target.id)
        return syntax.changed(source, elts=[self._expression(item, facts) for item in source.elts])

    def _assignment(self, statement: ast.stmt, name: str, whole: ast.expr, facts: Facts) -> ast.stmt:
        value, varies = getattr(statement, "value", whole), self._varies(whole)
        new = self._expression(value, facts) if varies else value
        if isinstance(statement, ast.AugAssign) and varies:
            self._expression(syntax.load(name), facts)
        self._note(name, varies)
        return assign(name, new) if isinstance(statement, ast.AnnAssign) else syntax.changed(statement, value=new)

    def _note(self, name: str, varies: bool) -> None:
        if varies:
            self.batched.add(name)
        elif name in self.batched:
            raise NotElementwise

    def _varies(self, node: ast.AST) -> bool:
        return not names.reads(node).isdisjoint({*self.batched, *self.arrays, self.loop.steps.index})

    def _expression(self, node: ast.expr, facts: Facts) -> ast.expr:
        if not self._varies(node):
            rank = self.site.rank(facts.value(node)) if self.rank is None else 0
            self._shared_rank = None if rank is None or self._shared_rank is None else max(rank, self._shared_rank)
            return node
        if isinstance(node, ast.Name):
            return node if node.id in self.batched else self._aligned(self._walked(node.id), node, 0, facts)
        if isinstance(node, ast.Subscript):
            found = self._window(node, facts)
            if found is None or found.axis:
                raise NotElementwise
            return self._aligned(self._read(found, facts), node, found.slices - 1, facts)
        if (inner := fitted_value(node, facts)) and self.rank is not None and self._varies(inner):
            return self._expression(inner, facts)
        operands = self._operands(node, facts)
        result: ast.expr = syntax.replace(node, {part: self._expression(part, facts) for part in operands}.get)
        return result

    def _operands(self, node: ast.expr, facts: Facts) -> list[ast.expr]:
        """Of an elementwise operation."""
        call = facts.call(node)
        if call and call.op.role == "elementwise" and call.library in ("jax", "torch", "method", "builtin"):
            if not any(map(self._varies, call.node.keywords)):
                return [*call.args, *(item.value for item in call.node.keywords)]
        match node:
            case ast.Compare(left, [op], [right]) if not isinstance(op, ast.In | ast.NotIn | ast.Is | ast.IsNot):
                return [left, right]
            case ast.BinOp(left, op, right) if not isinstance(op, ast.MatMult):
                return [left, right]
            case ast.UnaryOp(op, operand) if not isinstance(op, ast.Not):
                return [operand]
        raise NotElementwise

    def _walked(self, name: str) -> ast.expr:
        """All that one of the loop's own variables takes."""
        self.exact = True
        return self.arrays.get(name) or self.site.expr(f"{self.library}.arange(bounds)", bounds=self.loop.steps.bounds)

    def _is_readable(self, array: ast.expr, facts: Facts) -> bool:
        written = syntax.root_of(array) in self.loop.varying - self.frozen
        return bool(syntax.path_of(array)) and not written and facts.value(array).kind in ("array", "unknown")

    def _window(self, node: ast.Subscript, facts: Facts) -> Window | None:
        if not self._is_readable(node.value, facts):
            return None
        varying = frozenset({*self.batched, *self.arrays, str(self.loop.steps.index)})
        parts = syntax.index_parts(node.slice)
        if len(parts) == 2 and syntax.same(*parts) and self.library == "jnp":
            return diagonal(node.value, parts[0], self.loop, facts, varying)
        found = window(node.value, parts, self.loop, facts, varying)
        return None if found and self.library != "jnp" and (found.backwards or found.shift) else found

    def _read(self, found: Window, facts: Facts) -> ast.expr:
        if facts.value(found.array).kind == "unknown":
            self.site.rely_on(Predicate.ARRAY, found.array)
        self.exact |= found.exact
        return found.read(self.loop)

    def _aligned(self, whole: ast.expr, item: ast.expr, least_rank: int, facts: Facts) -> ast.expr:
        value = facts.value(item)
        if self.rank == least_rank:
            return whole
        rank = value.rank
        self._lined_up.append(value)
        if self.rank is None:
            self._ranks.add(rank if rank is not None else value.like or syntax.text(item))
            return whole
        if rank is None or rank > self.rank:
            raise NotElementwise
        return with_axes(whole, self.rank - rank)


def with_axes(whole: ast.expr, count: int) -> ast.expr:
    """With so many axes of length 1 after the first."""
    return syntax.subscript(whole, [ast.Slice(), *[ast.Constant(None)] * count]) if count else whole


def fitted_value(node: ast.expr, facts: Facts) -> ast.expr | None:
    """What a rule has broadcast to the shape of its slot."""
    call = facts.call(node)
    return call.args[0] if call and call.name == "broadcast_to" and syntax.is_generated(node) else None
