"""Move a `scan` or a `cond` into a jitted function of its own, out of a function that cannot be jitted whole.

Outside `jit`, lax compiles a body again whenever it gets a new closure, which is on every call.
"""

from __future__ import annotations

import ast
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
    library,
    names,
    pack,
    syntax,
    tidy,
)
from jaxrewrite_transforms.shared.jitting import hazards
from jaxrewrite_transforms.shared.jitting.region import Region
from jaxrewrite_transforms.shared.jitting.statics import jit_decorator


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
        position = 0
        while position < len(block):
            statement, here = block[position], facts.after(block[:position])
            span = _span(block[position:], here)
            position += len(span) or 1
            after = names.live_before(block[position:], live)
            if span:
                done.append(self._moved(span, here, after))
            elif isinstance(statement, ast.If | ast.For | ast.While | ast.With):
                again, inside = after | names.live_before([statement], after), here.inside(statement)
                fields = [name for name in syntax.BLOCK_FIELDS if getattr(statement, name, None)]
                blocks = {name: self.block(getattr(statement, name), inside, again) for name in fields}
                done.append(syntax.changed(statement, **blocks))
            elif _compiles([statement], here):
                raise Blocked(statement, "its loop is inside a local function")
            else:
                done.append(statement)
        return done

    def _moved(self, block: Block, facts: Facts, live: frozenset[str]) -> ast.stmt:
        last = block[-1]
        outputs = [name for name in names.binds(block) if name in live]
        if not isinstance(last, ast.Return):
            block = tidy.inline([*block, ast.Return(pack(outputs))], outputs)
        if syntax.loop_exits(block[:-1]):
            raise Blocked(last, "the code around its loop may leave the function")
        fields = self._fields(block, facts)
        facts = facts.after([assign(name, path) for path, name in fields.items()])

        def passed(node: ast.AST) -> Any:
            name = fields.get(syntax.path_of(node) or "")
            return syntax.load(name) if name else None

        body = syntax.replace(block, passed)
        needed = names.live_before(body)
        order = [*self.scope.parameters, *names.binds(self.scope.body), *fields.values()]
        inputs = tuple(name for name in dict.fromkeys(order) if name in needed)
        if needed & self.scope.imports.keys():
            raise Blocked(last, "the function imports its libraries for itself")
        for name in inputs:
            kind = facts.value(syntax.load(name)).kind
            is_fresh = kind == "callable" and name not in self.scope.parameters
            if not facts.is_bound(name) or is_fresh or kind == "range":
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
        result = call(function, *(sources.get(name, name) for name in inputs))
        return ast.Return(result) if isinstance(last, ast.Return) else assign(pack(outputs), result)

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


def _span(block: Block, facts: Facts) -> Block:
    """The statements from the first on that make up one loop: its functions, and all that uses them."""
    first = block[0]
    if not isinstance(first, ast.FunctionDef):
        return [first] if not syntax.blocks_of(first) and _compiles([first], facts) else []
    functions, end = {first.name}, 0
    for position, statement in enumerate(block):
        if not functions.isdisjoint(names.reads(statement)):
            end = position
            functions.update(s.name for s in block[: end + 1] if isinstance(s, ast.FunctionDef))
    return block[: end + 1] if end and syntax.is_generated(first) and _compiles(block[: end + 1], facts) else []


def _compiles(block: Block, facts: Facts) -> bool:
    return any(
        isinstance(node, ast.Call)
        and syntax.is_generated(node)
        and (facts.qualified(node.func) or "").removeprefix("jax.lax.") in library.CONTROL_FLOW
        for node in names.walk(block)
    )
