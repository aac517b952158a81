"""Move a `scan` or a `cond` into a jitted function of its own, out of a function that cannot be jitted whole.

Outside `jit`, lax compiles a body again whenever it gets a new closure, which is on every call.
"""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from jaxrewrite.api import (
    METADATA,
    Block,
    Blocked,
    Facts,
    Scope,
    Site,
    assign,
    call,
    define,
    names,
    pack,
    syntax,
)
from jaxrewrite_transforms.eager import hazards
from jaxrewrite_transforms.eager.region import Region

CONTROL_FLOW = ("scan", "fori_loop", "while_loop", "cond", "switch", "map")


def jit_decorator(site: Site, static: Sequence[str]) -> ast.expr:
    if not static:
        return site.expr("jax.jit")
    return site.expr("partial(jax.jit, static_argnames=NAMES)", NAMES=pack([ast.Constant(n) for n in static]))


def with_loops_moved(site: Site, scope: Scope) -> Block:
    """The site's block, with a new function for each loop. Raises `Blocked` unless all of them can move."""
    mover = _Mover(site, scope)
    body = mover.block(scope.body, scope.entry(), frozenset())
    if not mover.helpers:
        raise Blocked(site.statement, "its loop is inside a local function")
    return site.replacing([*mover.helpers, syntax.changed(site.statement, body=body)])


@dataclass
class _Mover:
    site: Site
    scope: Scope
    helpers: Block = field(default_factory=list)

    def block(self, block: Block, facts: Facts, live: frozenset[str]) -> Block:
        done: Block = []
        for position, statement in enumerate(block):
            here, after = facts.after(block[:position]), names.live_before(block[position + 1 :], live)
            if isinstance(statement, ast.If | ast.For | ast.While | ast.With):
                again = after | names.live_before([statement], after)
                inside = here.inside(statement)
                fields = [name for name in syntax.BLOCK_FIELDS if getattr(statement, name, None)]
                blocks = {name: self.block(getattr(statement, name), inside, again) for name in fields}
                done.append(syntax.changed(statement, **blocks))
                continue
            closures = _closures(statement, done)
            if isinstance(statement, ast.FunctionDef) or not _compiles([*closures, statement], here):
                done.append(statement)
                continue
            done = [other for other in done if other not in closures]
            if shared := (after | names.reads(done)).intersection(names.binds(closures)):
                raise Blocked(statement, f"`{min(shared)}` is used outside the loop too")
            done.append(self._moved([*closures, statement], here, after))
        return done

    def _moved(self, block: Block, facts: Facts, live: frozenset[str]) -> ast.stmt:
        last = block[-1]
        if not isinstance(last, ast.Assign | ast.AugAssign | ast.Return) or last.value is None:
            raise Blocked(last, "its loop is in a statement that cannot be moved")
        fields = self._fields(block, facts)
        facts = facts.after([assign(name, path) for path, name in fields.items()])

        def passed(node: ast.AST) -> Any:
            name = fields.get(syntax.path_of(node) or "")
            return syntax.load(name) if name else None

        body = syntax.replace([*block[:-1], ast.Return(last.value)], passed)
        needed = names.reads(body).difference(names.binds(body), self.scope.imports)
        order = [*self.scope.parameters, *names.binds(self.scope.body), *fields.values()]
        inputs = tuple(name for name in dict.fromkeys(order) if name in needed)
        if needed & self.scope.imports.keys() or self.scope.imports.keys() & names.reads(body):
            raise Blocked(last, "the function imports its libraries for itself")
        for name in inputs:
            if not facts.is_bound(name) or facts.value(syntax.load(name)).kind in ("callable", "range"):
                raise Blocked(last, f"`{name}` cannot be passed to a jitted function")
        static = hazards.check(Region(self.site, body, facts, inputs))
        stem = self.scope.name.rpartition(".")[2].strip("_")
        name = self.site.fresh(f"_{stem}_loop")
        decorators = [jit_decorator(self.site, static)]
        function: ast.expr = syntax.load(name)
        if self.scope.owner:
            if "staticmethod" in self.scope.decorators or not self.scope.parameters:
                raise Blocked(last, "a static method cannot reach a helper of its class")
            decorators.insert(0, syntax.load("staticmethod"))
            function = ast.Attribute(syntax.load(self.scope.parameters[0]), name, ast.Load())
        self.helpers.append(syntax.changed(define(name, inputs, body), decorator_list=decorators))
        sources = {name: path for path, name in fields.items()}
        return syntax.changed(last, value=call(function, *(sources.get(name, name) for name in inputs)))

    def _fields(self, block: Block, facts: Facts) -> dict[str, str]:
        """A parameter for each attribute of `self` that is read, so that a later change to it is seen."""
        if not self.scope.owner or not self.scope.parameters:
            return {}
        found: dict[str, str] = {}
        called = {node.func for node in names.walk(block) if isinstance(node, ast.Call)}
        for node in names.walk(block):
            if isinstance(node, ast.Attribute) and syntax.path_of(node.value) == self.scope.parameters[0]:
                if node in called or node.attr in METADATA:
                    raise Blocked(node, "the loop calls a method, which may read state that jit would freeze")
                if syntax.text(node) not in found:
                    free = node.attr not in self.scope.locals and not facts.qualified(syntax.load(node.attr))
                    free &= node.attr not in {n.id for n in names.walk(block) if isinstance(n, ast.Name)}
                    found[syntax.text(node)] = node.attr if free else self.site.fresh(f"own_{node.attr}")
        return found


def _closures(statement: ast.stmt, earlier: Block) -> Block:
    """The local functions among the earlier statements that the statement reaches, in order."""
    wanted, found = names.reads(statement), []
    for other in reversed(earlier):
        if isinstance(other, ast.FunctionDef) and other.name in wanted:
            found.append(other)
            wanted = (wanted - {other.name}) | names.reads(other)
    return list(reversed(found))


def _compiles(block: Block, facts: Facts) -> bool:
    return any(
        isinstance(node, ast.Call)
        and syntax.is_generated(node)
        and (facts.qualified(node.func) or "").removeprefix("jax.lax.") in CONTROL_FLOW
        for node in names.walk(block)
    )
