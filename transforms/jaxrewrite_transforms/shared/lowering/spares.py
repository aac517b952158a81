"""Gives a stencil in a time loop a second buffer. XLA copies an array that one step both reads and updates."""

from __future__ import annotations

import ast
from dataclasses import dataclass, field

from jaxrewrite.api import Block, Facts, Site, Update, assign, names, syntax
from jaxrewrite_transforms.shared.devices import Fast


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

    def run(self, block: Block, start: Facts) -> Block:
        result: Block = []
        for position, statement in enumerate(block):
            facts = start.after(block[:position])
            if isinstance(statement, ast.If) and not statement.orelse and syntax.is_generated(statement):
                result.append(syntax.changed(statement, body=self.run(statement.body, facts)))
            else:
                result += self._taking_turns(statement, facts) or [statement]
        return result

    def _taking_turns(self, statement: ast.stmt, facts: Facts) -> Block | None:
        update = Update.in_place(statement) if syntax.is_generated(statement) else None
        if not update or update.keywords or update.method not in ("set", "add"):
            return None
        name, margins = syntax.text(update.array), list(map(_margins, syntax.index_parts(update.index)))
        aliases = self._aliases(name)
        fields = aliases.intersection(self.carries)
        if len(fields) != 1 or not all(margins) or not self._reads_neighbours(aliases, update):
            return None
        carry, array = min(fields), facts.value(update.array)
        others = [one for one in self._assignments_to(aliases) if one is not statement and not _is_copy(one, aliases)]
        if not aliases.issubset(names.binds(self.body)) or not all(map(Update.in_place, others)):
            return None
        if carry in self.made or array.dtype in ("int", "bool") or not Fast.TWO_BUFFERS.is_chosen(self.site):
            return None
        spare = self.made[carry] = self.site.fresh(f"spare_{carry}")
        edges = self._edges(spare, name, [pair for pair in margins if pair]) if others else []
        value = update.value
        if update.method == "add":
            value = ast.BinOp(ast.Subscript(update.array, update.index, ast.Load()), ast.Add(), value)
        new = self.site.expr("spare.at[index].set(value)", spare=spare, index=update.index, value=value)
        return [*edges, *self.site.code("x, spare = new, x", x=name, spare=spare, new=new)]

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

    def _reads_neighbours(self, aliases: set[str], update: Update) -> bool:
        reads = (node for node in names.walk_scope(self.body) if isinstance(node, ast.Subscript))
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
