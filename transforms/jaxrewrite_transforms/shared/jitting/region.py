"""Code that is about to go under `jit`, with the functions of the project that it reaches."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from jaxrewrite.api import Block, Facts, Scope, Seen, Site, names

MAX_CALLEES = 40


@dataclass(frozen=True)
class Region:
    site: Site
    block: Block
    facts: Facts
    """What holds at its start, before it is jitted."""
    inputs: tuple[str, ...]
    """The names that become arguments."""

    @property
    def scope(self) -> Scope:
        return self.facts.scope

    @cached_property
    def points(self) -> list[tuple[ast.AST, Facts]]:
        """Each node that may run, in its local functions and its callees too, with what holds there."""
        found: list[tuple[ast.AST, Facts]] = []
        pending, entered = [(self.block, self.facts)], {self.scope.node}
        while pending and len(entered) <= MAX_CALLEES:
            block, start = pending.pop(0)
            for node, facts in start.visit(block):
                found.append((node, facts))
                callee, given = _entered_at(node, facts), None
                if callee and callee.node not in entered:
                    entered.add(callee.node)
                    if isinstance(node, ast.Call):
                        given = callee.given_by(node, facts)
                    pending.append((callee.body, callee.entry(facts, given, with_callers=False)))
        return found

    def recorded(self, name: str) -> list[Seen]:
        """The values that an input was seen to have."""
        observed = self.scope.observed
        if observed is None:
            return []
        samples = observed.entries if name in self.scope.parameters else observed.exits
        return [sample[name] for sample in samples if name in sample]

    def recorded_parts(self, name: str) -> Iterator[tuple[str, Seen]]:
        """The recorded values of an input and of all that it holds, by path."""
        for sample in self.scope.observed.entries if self.scope.observed else ():
            yield from ((path, seen) for path, seen in sample.items() if re.split(r"[.\[]", path)[0] == name)

    def annotation(self, name: str) -> ast.expr | None:
        node = self.scope.node
        declared = [] if isinstance(node, ast.Module) else names.parameters(node)
        return next((arg.annotation for arg in declared if arg.arg == name), None)


def _entered_at(node: ast.AST, facts: Facts) -> Scope | None:
    if isinstance(node, ast.FunctionDef):
        return facts.scope.nested(node)
    if isinstance(node, ast.Call):
        return facts.scope.callee(node.func, facts)
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
        return facts.scope.callee(node, facts)
    return None
