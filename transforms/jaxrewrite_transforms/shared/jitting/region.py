"""Code that is about to go under `jit`, with the functions of the project that it reaches."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property

from jaxrewrite.api import (
    Block,
    Facts,
    Lifetime,
    Scope,
    Seen,
    Site,
    Value,
    at_entry,
    callee_of,
    calls_at,
    classes_of,
    facts_at,
    function_in,
    given_by,
    has_64_bits,
    makers,
    module_tree,
    names,
    origins_of,
    passed_to,
    syntax,
    values_given,
)
from jaxrewrite_transforms.shared.jitting.accesses import used_whole
from jaxrewrite_transforms.shared.jitting.state import Slot

MAX_CALLEES = 40
_NO_OPERATORS = ("init", "post_init", "new", "del", "repr", "str", "getstate", "setstate", "enter", "exit")


@dataclass(frozen=True)
class Region:
    site: Site
    block: Block
    facts: Facts
    """What holds at its start, before it is jitted."""
    inputs: tuple[str, ...]
    """The names that become arguments."""
    paths: Mapping[str, str] = field(default_factory=dict)
    """For an input that stands for a field, such as `self.w`, that field."""
    varying: frozenset[str] = frozenset()
    """The inputs that a Python loop around it changes."""
    counters: frozenset[str] = frozenset()
    """Those of them that are Python integers, and so are better traced than static where they end a slice."""
    is_hot: bool = False
    """Whether a command was measured to lose time in it. Its recording is then taken to show what it gets."""
    taken_from: Mapping[str, str] = field(default_factory=dict)
    """For a variable that a rule has made for an item or a slice, the array or list. No run has seen it."""
    lifetime: Lifetime | None = None
    """The loop that its `jit` is made for, and does not outlive. Without one it lasts as long as the program."""
    slots: tuple[Slot, ...] = ()
    """The state in objects that it is given and returns."""
    given: frozenset[object] = frozenset()
    """The places at which it reads an attribute of an object that it has built from its arguments."""

    @contextmanager
    def with_callees_rewritten(self) -> Iterator[None]:
        project = self.scope.project
        before, project.stand_ins = project.stand_ins, self.site.demanded_bodies
        try:
            yield
        finally:
            project.stand_ins = before

    @property
    def scope(self) -> Scope:
        return self.facts.scope

    @cached_property
    def has_64_bits(self) -> bool:
        return has_64_bits(self.scope)

    @cached_property
    def points(self) -> list[tuple[ast.AST, Facts]]:
        """Each node that may run, in its local functions and its callees too, with what holds there."""
        found: list[tuple[ast.AST, Facts]] = []
        bodies = self.site.demanded_bodies
        pending, entered = [(self.block, self.facts)], {self.scope.node}
        while pending and len(entered) <= MAX_CALLEES:
            block, start = pending.pop(0)
            for node, facts in start.visit(block):
                found.append((node, facts))
                held = self._held_in(node) if facts.scope.top is self.scope.top else ()
                for callee, given in (*_entered_at(node, facts), *_special_methods(node, facts), *held):
                    if callee.node not in entered:
                        entered.add(callee.node)
                        pending.append(
                            (bodies.get(callee, callee.body), at_entry(callee, facts, given, with_callers=False))
                        )
        return found

    def _held_in(self, node: ast.AST) -> Iterator[tuple[Scope, None]]:
        """The functions that a field may hold, where an input stands for that field."""
        if isinstance(node, ast.Name) and node.id in self.paths:
            found = origins_of(self.source_of(syntax.load(node.id)), self.scope.original)
            yield from ((function, None) for origin in found if (function := function_in(origin)))

    def recorded(self, name: str) -> list[Seen]:
        """The values that an input was seen to have."""
        return [seen for path, seen in self.recorded_parts(name) if path == self.paths.get(name, name)]

    def recorded_parts(self, name: str) -> list[tuple[str, Seen]]:
        """The recorded values of an input and of all that it holds, by path."""
        line, run = syntax.line_of(self.block), self.scope.run
        if table := self.taken_from.get(name):
            arrays = [(name, seen) for seen in run.at(line, table) if seen.kind in ("numpy", "jax")]
            return arrays or [
                (name + path.removeprefix(f"{table}[0]"), s) for path, s in run.parts_at(line, f"{table}[0]")
            ]
        return run.parts_at(line, self.paths.get(name, name))

    def passed(self, name: str) -> list[Value]:
        """What the project's calls give an input that is a parameter."""
        return [given[name] for _, given in passed_to(self.scope) if name in given]

    def makers(self, name: str) -> list[tuple[ast.expr, Facts]]:
        """The expressions anywhere in the project that may have made an input."""
        found = makers(self.source_of(syntax.load(name)), self.scope)
        written = ((node, scope) for node, scope in found if not syntax.is_generated(node))
        return [(node, facts_at(node, scope)) for node, scope in written]

    def source_of(self, node: ast.expr) -> ast.expr:
        """An expression of the region as the function around it spells it."""
        fields = {name: module_tree(path).body[0].value for name, path in self.paths.items()}  # type: ignore[attr-defined]
        result: ast.expr = syntax.substitute(node, fields)
        return result

    def annotation(self, name: str) -> ast.expr | None:
        node = self.scope.node
        declared = [] if isinstance(node, ast.Module) else names.parameters(node)
        return next((arg.annotation for arg in declared if arg.arg == name), None)


def _entered_at(node: ast.AST, facts: Facts) -> list[tuple[Scope, Mapping[str, Value] | None]]:
    scope = facts.scope
    if isinstance(node, ast.FunctionDef):
        return [(scope.nested(node), None)]
    if isinstance(node, ast.Call) and (callee := callee_of(node.func, facts)):
        return [(callee, values_given(callee, node, facts))]
    if isinstance(node, ast.Call) and not syntax.is_generated(node) and not facts.call(node):
        return [(call.callee, given_by(call, facts)) for call in calls_at(node, scope)]
    if isinstance(node, ast.Attribute) and not syntax.is_generated(node):
        return [(call.callee, None) for call in calls_at(node, scope)]
    is_read = isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)
    return [(callee, None)] if is_read and (callee := callee_of(node, facts)) else []  # type: ignore[arg-type]


def _special_methods(node: ast.AST, facts: Facts) -> Iterator[tuple[Scope, None]]:
    """Those that `table[i]`, `len(table)` or `a * b` may run, where an object is of a class of the project."""
    project = facts.scope.project
    wholes = (whole for whole in used_whole(node) if not (syntax.is_generated(whole) or facts.value(whole).numeric))
    origins = (origin for whole in wholes for origin in origins_of(whole, facts.scope) if origin.is_instance)
    for cls in dict.fromkeys(origin.what for origin in origins if isinstance(origin.what, ast.ClassDef)):
        defined = (
            one for base in classes_of(project).lineage(cls) for one in base.body if isinstance(one, ast.FunctionDef)
        )
        special = (
            one.name for one in defined if one.name.startswith("__") and one.name.strip("_") not in _NO_OPERATORS
        )
        yield from ((method, None) for name in special if (method := classes_of(project).member(cls, name)))
