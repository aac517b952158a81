"""Gives a stencil in a time loop a second buffer. XLA copies an array that one step both reads and updates."""

from __future__ import annotations

import ast
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile

from jaxrewrite.api import Block, Facts, Site, Update, Value, assign, names, syntax
from jaxrewrite_transforms.shared.devices import Fast

TAKING_TURNS = "buffers take turns"
"""A hint that each step hands one buffer on to the place of another."""
_SLOW_RANK = 3
"""From so many axes on, a CPU takes five times as long for `.at[].set` of a block as for `dynamic_update_slice`."""


@dataclass
class Spares:
    """`u = u.at[1:-1].set(f(u))` becomes `u, spare_u = spare_u.at[1:-1].set(f(u)), u`.

    That is the same array as long as the spare has the edges of `u`, which are copied if a step can change them.
    """

    site: Site
    body: Block
    carries: list[str]
    made: dict[str, str] = field(default_factory=dict)
    """The name of each field's spare."""

    @property
    def unroll(self) -> int:
        """After two steps each buffer is back in its place, and only then does XLA copy neither."""
        return 2 if self.made or self._swapped or TAKING_TURNS in self.site.place.hints else 1

    @cached_property
    def _swapped(self) -> set[str]:
        """The buffers of a stencil that the code itself exchanges after each step."""
        sources = {name: name for name in self.carries}
        for statement in self.body:
            copies = {new: sources.get(syntax.text(old), "") for new, old in syntax.definitions_in(statement)}
            is_copy = bool(copies) and all(copies.values())
            sources |= (
                copies if is_copy else {} if _writes_inside(statement) else dict.fromkeys(names.binds(statement), "")
            )
        swapped = {name for name in self.carries if sources[name] != name and sources.get(sources[name]) == name}
        written = {syntax.text(update.array) for one in self.body if (update := _writes_inside(one))}
        return swapped if swapped & written and Fast.TWO_BUFFERS.is_chosen(self.site) else set()

    @property
    def starts(self) -> Block:
        return [assign(spare, name) for name, spare in self.made.items()]

    def without_detours(self, block: Block, live: frozenset[str]) -> Block:
        """`new = u` ... `new, spare = f(u), new` and then `u = new` need no second name."""
        for carry in self.made:
            for name in self._aliases(carry) - {carry} - live:
                uses = [statement for statement in block if name in names.mentions(statement)]
                ends = [syntax.text(statement) for statement in (*uses[:1], *uses[-1:])]
                if len(uses) == 3 and ends == [f"{name} = {carry}", f"{carry} = {name}"]:
                    between = block[block.index(uses[0]) : block.index(uses[2])]
                    if between[-1] is uses[1] and carry not in names.binds(between):
                        block = syntax.substitute([s for s in block if s not in uses[::2]], {name: carry})
        return block

    def run(self, start: Facts) -> Block:
        """A copy of a JAX array is that array, and is taken for it if a spare comes of that."""
        written = self.body
        self.body = [self._without_copy(statement, start) for statement in written]
        new = self._block(self.body, start)
        return new if self.unroll > 1 else written

    def _without_copy(self, statement: ast.stmt, facts: Facts) -> ast.stmt:
        found = facts.call(statement.value) if isinstance(statement, ast.Assign) else None
        if found and found.name in ("copy", "array") and found.library in ("jax", "method") and not found.node.keywords:
            if len(found.args) == 1 and syntax.path_of(array := found.args[0]) in self.carries:
                return syntax.changed(statement, value=array) if facts.value(array).kind == "array" else statement
        return statement

    def _block(self, block: Block, start: Facts) -> Block:
        result: Block = []
        for position, statement in enumerate(block):
            facts = start.after(block[:position])
            if isinstance(statement, ast.If) and not statement.orelse and syntax.is_generated(statement):
                result.append(syntax.changed(statement, body=self._block(statement.body, facts)))
            else:
                result += self._taking_turns(statement, facts) or [statement]
        return result

    def _taking_turns(self, statement: ast.stmt, facts: Facts) -> Block | None:
        if not (update := _writes_inside(statement)):
            return None
        name, margins = syntax.text(update.array), _all_margins(update.index)
        if name in self._swapped and update.method == "set":
            named, new = self._stored(name, update, update.value, facts)
            return [*named, syntax.changed(statement, value=new)]
        aliases = self._aliases(name)
        fields = aliases.intersection(self.carries)
        if len(fields) != 1 or not self._reads_neighbours(aliases, statement, update):
            return None
        carry, array = min(fields), facts.value(update.array)
        others = [one for one in self._assignments_to(aliases) if one is not statement and not _is_copy(one, aliases)]
        if not aliases.issubset(names.binds(self.body)) or not all(map(Update.in_place, others)):
            return None
        # Added to integers, a fraction would be cut off before the sum and not after it.
        cuts = update.method == "add" and array.dtype in ("int", "bool")
        if carry in self.made or cuts or not Fast.TWO_BUFFERS.is_chosen(self.site):
            return None
        spare = self.made[carry] = self.site.fresh(f"spare_{carry}")
        edges = self._edges(spare, name, margins) if others else []
        value = update.value
        if update.method == "add":
            value = ast.BinOp(ast.Subscript(update.array, update.index, ast.Load()), ast.Add(), value)
        named, new = self._stored(spare, update, value, facts)
        [turn] = self.site.code("x, spare = new, x", x=name, spare=spare, new=new)
        return [*edges, *named, turn if syntax.is_generated(statement) else ast.copy_location(turn, statement)]

    def _stored(self, buffer: str, update: Update, value: ast.expr, facts: Facts) -> tuple[Block, ast.expr]:
        array, margins = facts.value(update.array), _all_margins(update.index)
        widths = [sum(pair) for pair in margins]
        if (array.rank or 0) >= _SLOW_RANK and self._fills(value, widths, array, facts) and self.site.rank(array):
            corner = [*(before for before, _ in margins), *[0] * ((array.rank or 0) - len(margins))]
            template = "lax.dynamic_update_slice(x, value.astype(x.dtype), (corner,))"
            name = syntax.path_of(value) or self.site.fresh("interior")
            named = [] if syntax.path_of(value) else [assign(name, value)]
            return named, self.site.expr(template, x=buffer, value=name, corner=corner)
        return [], self.site.expr("x.at[index].set(value)", x=buffer, index=update.index, value=value)

    def _fills(self, value: ast.expr, widths: list[int], array: Value, facts: Facts) -> bool:
        """Whether it is elementwise in a window as large as the place where it goes, and so is not broadcast there."""
        match value:
            case ast.Subscript(source, index):
                is_alike = facts.value(source).like == array.like != ""
                return is_alike and [sum(pair) for pair in _all_margins(index)] == widths
            case ast.BinOp(left, op, right) if not isinstance(op, ast.MatMult):
                parts = [left, right]
            case ast.Name(name):
                parts = [new for one in self._assignments_to({name}) for _, new in syntax.definitions_in(one)]
                first, *later = parts or [value]
                is_kept = all(isinstance(new, ast.BinOp) and _starts_with(new, name) for new in later)
                is_own = is_kept and name not in (*self.carries, *names.reads(first))
                parts = [first] if is_own and len(parts) == len(self._assignments_to({name})) else []
            case _:
                found = facts.call(value)
                parts = list(found.args) if found and found.op.role == "elementwise" else []
        return any(self._fills(part, widths, array, facts) for part in parts)

    def _aliases(self, name: str) -> set[str]:
        """The names that plain copies tie to this one."""
        pairs = (
            pair
            for node in names.walk_scope(self.body)
            if isinstance(node, ast.stmt)
            for pair in syntax.definitions_in(node)
        )
        copies = [{new, old.id} for new, old in pairs if isinstance(old, ast.Name)]
        return {name}.union(*(pair for pair in copies if name in pair))

    def _assignments_to(self, aliases: set[str]) -> list[ast.stmt]:
        simple = (n for n in names.walk_scope(self.body) if isinstance(n, ast.stmt) and not isinstance(n, ast.If))
        return [statement for statement in simple if not aliases.isdisjoint(names.binds(statement))]

    def _reads_neighbours(self, aliases: set[str], statement: ast.stmt, update: Update) -> bool:
        """Of the array as it was before the update. A read of the new one does not keep it from being made in place."""
        earlier = takewhile(lambda node: node is not statement, names.walk_scope(self.body))
        reads = (node for node in (*earlier, *names.walk(statement)) if isinstance(node, ast.Subscript))
        windows = (node.slice for node in reads if syntax.path_of(node.value) in aliases)
        return any(
            all(isinstance(part, ast.Slice) for part in syntax.index_parts(window))
            for window in windows
            if not syntax.same(window, update.index)
        )

    def _edges(self, spare: str, name: str, margins: list[tuple[int, int]]) -> Block:
        block: Block = []
        for axis, (before, after) in enumerate(margins):
            cuts = [ast.Slice(upper=ast.Constant(before))] * bool(before)
            cuts += [ast.Slice(lower=self.site.expr("k", k=-after))] * bool(after)
            for index in (syntax.join_index([*[ast.Slice()] * axis, cut]) for cut in cuts):
                block += self.site.code("spare = spare.at[index].set(x[index])", spare=spare, index=index, x=name)
        return block


def _starts_with(node: ast.expr, name: str) -> bool:
    if isinstance(node, ast.BinOp) and not isinstance(node.op, ast.MatMult):
        return _starts_with(node.left, name)
    return syntax.path_of(node) == name


def _writes_inside(statement: ast.stmt) -> Update | None:
    """An update of all of an array but for margins of fixed width."""
    update = Update.in_place(statement)
    is_plain = update and not update.keywords and update.method in ("set", "add")
    return update if update and is_plain and _all_margins(update.index) else None


def _all_margins(index: ast.expr) -> list[tuple[int, int]]:
    margins = list(map(_margins, syntax.index_parts(index)))
    return [pair for pair in margins if pair] if all(margins) else []


def _is_copy(statement: ast.stmt, aliases: set[str]) -> bool:
    pair = syntax.assigned(statement)
    return pair is not None and syntax.path_of(pair[1]) in aliases


def _margins(part: ast.expr) -> tuple[int, int] | None:
    if not isinstance(part, ast.Slice) or part.step:
        return None
    before, after = (0 if bound is None else syntax.integer(bound) for bound in (part.lower, part.upper))
    if before is None or after is None or before < 0 or after > 0 or (part.upper and not after):
        return None
    return before, -after
