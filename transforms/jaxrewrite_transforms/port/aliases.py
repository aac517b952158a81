"""Which names may share memory at each point, and the first write that another name would see.

The relation is kept as pairs, so that swapping two buffers leaves them apart. The caller's hold on a
parameter `p` is one more name, `@p`, that is always live.
"""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from jaxrewrite.api import METADATA, Block, Facts, at_entry, callee_of, library, names, syntax
from jaxrewrite_transforms.port.code import array_of, facts_at, stored
from jaxrewrite_transforms.port.results import Interface

Pairs = frozenset[frozenset[str]]
CALLER = "@"
NONE: frozenset[str] = frozenset()
HOLDERS = ("list", "tuple", "zip", "enumerate", "reversed", "dict", "sorted", "next", "iter")


@dataclass
class Conflict(Exception):
    """A write to `written` that would also be seen through `other`."""

    statement: ast.stmt
    written: str
    other: str


@dataclass
class Sharing:
    """One pass over a function's body. `run` raises the first `Conflict`."""

    body: Block
    entry: Facts
    pure_callees: Mapping[str, Interface]
    rotating: Collection[str] = ()
    """The names that only ever swap buffers among themselves."""
    written: dict[str, ast.stmt] = field(default_factory=dict)
    """The parameters and globals whose arrays it changes, each with the first statement that does."""

    def run(self) -> None:
        self._facts = facts_at(self.body, self.entry)
        closures = [node for node in names.walk(self.body) if isinstance(node, names.Function)]
        self._captured = frozenset().union(*map(names.captures, closures))
        self._jumps: list[Pairs] = []
        outside = (names.reads(self.body) - set(names.binds(self.body))).union(self.entry.scope.parameters)
        self._block(self.body, frozenset(frozenset([name, CALLER + name]) for name in outside), NONE, NONE)

    def _block(self, block: Block, pairs: Pairs, live: frozenset[str], jump: frozenset[str]) -> Pairs:
        for position, statement in enumerate(block):
            after = names.live_before(block[position + 1 :], live, jump)
            pairs = self._statement(statement, pairs, after, jump)
        return pairs

    def _statement(self, node: ast.stmt, pairs: Pairs, live: frozenset[str], jump: frozenset[str]) -> Pairs:
        facts = self._facts[node]
        match node:
            case ast.If(_, body, orelse):
                return self._block(body, pairs, live, jump) | self._block(orelse, pairs, live, jump)
            case ast.For() | ast.While():
                return self._block(node.orelse, self._loop(node, pairs, live), live, jump)
            case ast.Break() | ast.Continue():
                self._jumps.append(pairs)
            case ast.Expr(ast.Call(ast.Attribute(ast.Name(items), "append" | "extend" | "insert"), args)):
                return _joined(pairs, items, self._roots(args, facts))
            case ast.Assign([bound], value) | ast.AnnAssign(bound, _, ast.expr() as value) if not stored(node):
                self._check_call(node, value, pairs, facts)
                return self._bind(bound, value, pairs, facts)
        target = stored(node)
        if target is None or (name := array_of(target) or syntax.root_of(target)) is None:
            return pairs
        whole = facts.value(syntax.load(name))
        if whole.kind in ("list", "dict"):
            return _joined(pairs, name, self._roots([getattr(node, "value", target)], facts))
        if isinstance(target, ast.Name) and (whole.kind in ("number", "tuple", "str") or whole.rank == 0):
            return frozenset(pair for pair in pairs if name not in pair)
        for other in sorted(_partners(pairs, name)):
            owner = other.removeprefix(CALLER)
            if other == CALLER + name or (other != owner and name in self.rotating and owner in self.rotating):
                self.written.setdefault(owner, node)
            elif other != owner or other in live or other in self._captured:
                raise Conflict(node, name, other)
        return pairs

    def _loop(self, loop: ast.For | ast.While, pairs: Pairs, live: frozenset[str]) -> Pairs:
        again = names.live_before([loop], live) | live
        outer, self._jumps = self._jumps, []
        while True:
            start = pairs
            if isinstance(loop, ast.For):
                inside = self._facts[loop].inside(loop)
                held = self._roots([loop.iter], self._facts[loop])
                items = {n: held if _may_share(syntax.load(n), inside) else NONE for n in names.binds(loop.target)}
                start = _rebound(pairs, items)
            widened = pairs.union(self._block(loop.body, start, again, again), *self._jumps)
            if widened == pairs:
                self._jumps = outer
                return pairs
            pairs = widened

    def _bind(self, target: ast.expr, value: ast.expr, pairs: Pairs, facts: Facts) -> Pairs:
        parts = [(target, value)]
        if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple) and len(target.elts) == len(value.elts):
            parts = list(zip(target.elts, value.elts, strict=True))
        after = facts.storing(target, facts.value(value))
        new = {
            name: self._roots([source], facts) if _may_share(syntax.load(name), after) else NONE
            for part, source in parts
            for name in names.binds(part)
        }
        return _rebound(pairs, new)

    def _check_call(self, statement: ast.stmt, node: ast.expr, pairs: Pairs, facts: Facts) -> None:
        """The pure form of a callee takes its arrays to be apart."""
        if isinstance(node, ast.Call) and (callee := self.pure_callees.get(syntax.path_of(node.func) or "")):
            held = {p: self._roots([value], facts) for p, value in (callee.scope.arguments(node) or {}).items()}
            for parameter in callee.written:
                reach = {other for root in held[parameter] for other in _partners(pairs, root) | {root}}
                for other, roots in held.items():
                    if other != parameter and (shared := reach & roots):
                        raise Conflict(statement, min(held[parameter]), min(shared))

    def _roots(self, nodes: Iterable[ast.expr], facts: Facts) -> frozenset[str]:
        return frozenset().union(*(self._roots_of(node, facts) for node in nodes))

    def _roots_of(self, node: ast.expr, facts: Facts) -> frozenset[str]:
        """The names with which the value may share memory."""
        if not _may_share(node, facts):
            return NONE
        match node:
            case ast.Name(name):
                return NONE if facts.qualified(node) else frozenset([name])
            case ast.Subscript(base, index):
                parts = [] if facts.value(base).kind in ("list", "dict") else syntax.index_parts(index)
                gathers = any(_is_advanced(part, facts) for part in parts)
                return NONE if gathers else self._roots_of(base, facts)
            case ast.Attribute(base, attribute):
                return NONE if attribute in METADATA else self._roots_of(base, facts)
            case ast.Call():
                return self._roots_of_call(node, facts)
            case ast.BinOp(left, _, right):
                return self._roots([left, right], facts) if facts.value(node).kind in ("list", "tuple") else NONE
            case ast.ListComp(item) | ast.GeneratorExp(item):
                inner = self._roots_of(item, facts.in_comprehension(node))
                return inner | (self._roots([g.iter for g in node.generators], facts) if inner else NONE)
            case ast.IfExp(_, body, orelse):
                return self._roots([body, orelse], facts)
            case ast.Tuple() | ast.List() | ast.Dict() | ast.BoolOp() | ast.Starred():
                return self._roots([c for c in names.children(node) if isinstance(c, ast.expr)], facts)
        return NONE

    def _roots_of_call(self, node: ast.Call, facts: Facts) -> frozenset[str]:
        arguments = [*node.args, *(item.value for item in node.keywords)]
        if call := facts.call(node):
            copies = not syntax.is_constant(syntax.keyword(node, "copy"), False)
            if call.name == "einsum" and len(call.args) > 2:
                return NONE
            shares = call.name in (HOLDERS if call.library == "builtin" else library.VIEWS) or not copies
            return self._roots([*call.args, *arguments], facts) if shares else NONE
        if callee := callee_of(node.func, facts):
            given = callee.arguments(node)
            interface = self.pure_callees.get(callee.name)
            returned = _returned_parameters(callee.body, at_entry(callee, facts, {}), interface)
            outside = frozenset(returned).difference(callee.parameters)
            passed = arguments if given is None else [given[name] for name in returned if name in given]
            return self._roots(passed, facts) | outside
        # A record holds on to what it is given. A function that is passed in is taken to compute a new value.
        return self._roots(arguments, facts) if facts.value(node).kind == "object" else NONE


def _returned_parameters(body: Block, entry: Facts, interface: Interface | None) -> set[str]:
    """The parameters and outer names that a function's result may be, or be a view of."""
    if entry.depth > 4:
        return set(entry.scope.parameters)
    inner = Sharing(body, entry, {})
    held: dict[str, frozenset[str]] = {}
    found: set[str] = set()
    for node, facts in entry.visit(body):
        value = getattr(node, "value", None)
        if isinstance(node, ast.Assign | ast.Return) and value is not None:
            if interface and isinstance(node, ast.Return):
                items = getattr(value, "elts", [value])
                value = ast.Tuple([v for v, slot in zip(items, interface.slots, strict=False) if not slot], ast.Load())
            roots = frozenset().union(*(held.get(root, {root}) for root in inner._roots_of(value, facts)))
            found.update(roots if isinstance(node, ast.Return) else ())
            for name in names.binds(node):
                kept = NONE if node in body else held.get(name, frozenset({name} & set(entry.scope.parameters)))
                held[name] = kept | roots
    return found - (entry.scope.locals - set(entry.scope.parameters))


def _may_share(node: ast.expr, facts: Facts) -> bool:
    value = facts.value(node)
    return value.rank != 0 and value.kind not in ("number", "str", "none", "range", "callable")


def _is_advanced(part: ast.expr, facts: Facts) -> bool:
    value = facts.value(part)
    if isinstance(part, ast.Slice):
        return False
    return value.kind == "list" or bool(value.rank) or value.dtype == "bool"


def _partners(pairs: Pairs, name: str) -> set[str]:
    return {other for pair in pairs if name in pair for other in pair if other != name}


def _joined(pairs: Pairs, name: str, roots: frozenset[str]) -> Pairs:
    reach = {other for root in roots for other in _partners(pairs, root) | {root}} - {name}
    return pairs.union(frozenset([name, other]) for other in reach)


def _rebound(pairs: Pairs, new: Mapping[str, frozenset[str]]) -> Pairs:
    """After all these names are bound at once, each to something that shares memory with its roots."""
    reach = {name: {o for root in roots for o in _partners(pairs, root) | {root}} for name, roots in new.items()}
    result = {pair for pair in pairs if pair.isdisjoint(new)}
    for name in new:
        result.update(frozenset([name, other]) for other in reach[name] - new.keys())
        result.update(frozenset([name, other]) for other in new if other != name and reach[name] & new[other])
    return frozenset(result)
