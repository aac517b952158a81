"""What is known at one point of a function, and how each statement changes that."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Protocol

from jaxrewrite.analysis.inference.recorded import as_witnessed, seen_as
from jaxrewrite.analysis.poly import Poly
from jaxrewrite.analysis.ranges import Ranges
from jaxrewrite.analysis.values import (
    ARRAY,
    UNKNOWN,
    Stage,
    Value,
    chosen_by,
    container,
    derived,
    element,
    join,
    label_for,
    number,
    sequence,
)
from jaxrewrite.language.library import ARRAY_METHODS, LibraryCall, library_of
from jaxrewrite.language.names import Comprehension, Function, always_leaves, binds, children, reads, walk_scope
from jaxrewrite.language.syntax import blocks_of, header_of, is_generated, loop_exits, path_of, root_of
from jaxrewrite.project.program import Scope
from jaxrewrite.project.wrappers import wrapped_in


class Inference(Protocol):
    """The two questions by which the inference calls itself."""

    def value(self, node: ast.expr, facts: Facts) -> Value: ...

    def entry(
        self,
        scope: Scope,
        outer: Facts | None = None,
        given: Mapping[str, Value] | None = None,
        with_callers: bool = True,
    ) -> Facts: ...


@dataclass(frozen=True, eq=False)
class Facts:
    inference: Inference
    scope: Scope
    bound: Mapping[str, Value]
    """By name, or by path such as `self.w`."""
    unsure: frozenset[str] = frozenset()
    """The names in `bound` that some path leaves unbound."""
    ranges: Ranges = field(default_factory=Ranges)
    depth: int = 0
    """How many calls deep the analysis is."""
    _values: dict[ast.AST, Value] = field(default_factory=dict, init=False, repr=False)
    _successors: dict[ast.AST, Facts] = field(default_factory=dict, init=False, repr=False)
    _entries: dict[ast.AST, Facts] = field(default_factory=dict, init=False, repr=False)
    _heads: dict[tuple[ast.AST, bool], Facts] = field(default_factory=dict, init=False, repr=False)
    _steps: dict[tuple[ast.AST, bool], Facts] = field(default_factory=dict, init=False, repr=False)

    def value(self, node: ast.expr) -> Value:
        if (known := self._values.get(node)) is None:
            known = self._values[node] = self.inference.value(node, self)
        return known

    def traced(self, node: ast.expr | None) -> bool:
        return node is not None and self.value(node).traced

    def is_off(self, test: ast.expr) -> bool:
        """Whether the call that is being followed has switched a test off."""
        if isinstance(test, ast.BoolOp):
            return (any if isinstance(test.op, ast.And) else all)(map(self.is_off, test.values))
        return isinstance(test, ast.Name) and self.bound.get(test.id, UNKNOWN).is_off

    def is_bound(self, name: str) -> bool:
        return name in self.bound and name not in self.unsure

    def qualified(self, node: ast.expr) -> str | None:
        """The dotted name of something imported, such as `jax.numpy.sum`, or the name of a builtin."""
        if isinstance(node, ast.Attribute):
            base = self.qualified(node.value)
            return f"{base}.{node.attr}" if base else None
        if isinstance(node, ast.Name) and node.id not in self.bound:
            return self.scope.qualified(node.id)
        return None

    def call(self, node: ast.AST) -> LibraryCall | None:
        """The node as a call of a library function, a builtin or an array method."""
        if not isinstance(node, ast.Call):
            return None
        if name := self.qualified(node.func):
            if self.scope.project.resolve(self.scope.module, name):
                return None
            return LibraryCall(node, library_of(name), name, name.rpartition(".")[2], tuple(node.args))
        match node.func:
            case ast.Attribute(ast.Subscript(ast.Attribute(_, "at"))):
                return None
            case ast.Attribute(base, method) if method in ARRAY_METHODS:
                if self.value(base).numeric or self.value(base).kind == "unknown":
                    return LibraryCall(node, "method", method, method, (base, *node.args))
        return None

    def poly(self, written: Poly | ast.expr) -> Poly | None:
        """The value of an integer expression, in terms that can be compared across statements."""
        return self.value(written.node() if isinstance(written, Poly) else written).poly

    def proves(self, nonnegative: Poly) -> bool:
        """Whether an expression, as written at this point, is at least 0."""
        return self.ranges.proves(self.poly(nonnegative))

    def spell(self, poly: Poly) -> Poly | None:
        """The inverse of `poly`: an expression of trace-time values, if the variables here can express it."""
        written: dict[str, Poly] = {}
        for path, value in self.bound.items():
            if path in self.unsure:
                continue
            if value.poly and not value.traced:
                if value.poly.atoms and (poly - value.poly).constant is not None:
                    return Poly.of(path) + (poly - value.poly)
                written |= {atom: Poly.of(path) for atom in value.poly.atoms if value.poly == Poly.of(atom)}
            for axis in range(value.rank or 4) if value.like and value.items is None else ():
                if (size := value.size(axis)) and len(size.atoms) == 1 and size == Poly.of(min(size.atoms)):
                    written.setdefault(min(size.atoms), Poly.of(f"{path}.shape[{axis}]" if axis else f"len({path})"))
        return poly.substitute(written) if poly.atoms <= written.keys() else None

    def binding(self, values: Mapping[str, Value]) -> Facts:
        kept = {path: value for path, value in self.bound.items() if path.isidentifier() or _root(path) not in values}
        unsure = self.unsure.difference(values)
        return Facts(self.inference, self.scope, {**kept, **values}, unsure, self.ranges, self.depth)

    def storing(self, target: ast.expr, value: Value) -> Facts:
        if isinstance(target, ast.Tuple | ast.List):
            facts = self
            exact = value.items is not None and len(value.items) == len(target.elts)
            for position, part in enumerate(target.elts):
                if isinstance(part, ast.Starred):
                    facts = facts.storing(part.value, derived([value], kind="list"))
                else:
                    facts = facts.storing(part, value.items[position] if exact and value.items else element(value))
            return facts
        if path := path_of(target):
            labelled = as_witnessed(self.scope, path, value).labelled(label_for(path, target))
            if isinstance(target, ast.Name):
                return self.binding({path: labelled})
            return replace(self, bound={**self.bound, path: labelled})
        return self._mutating(target, value)

    def _mutating(self, holder: ast.expr, value: Value) -> Facts:
        name = root_of(holder)
        if name is None or name not in self.bound:
            return self
        old = self.bound[name]
        if old.numeric:
            return self.binding({name: replace(old, stage=max(old.stage, value.stage))})
        return self.binding({name: container(old.kind, [old, value], definition=old.definition)})

    def after(self, block: Iterable[ast.stmt]) -> Facts:
        facts = self
        for statement in block:
            if statement not in facts._successors:
                facts._successors[statement] = facts._step(statement)
            facts = facts._successors[statement]
        return facts

    def _step(self, statement: ast.stmt) -> Facts:
        match statement:
            case ast.Assign(targets, value):
                facts = self._learning_rank(targets[0], value)
                result = facts.value(value)
                for target in targets:
                    facts = facts.storing(target, result)
                facts = facts._as_recorded(statement, self) if isinstance(value, ast.Call) else facts
                return facts._forgetting(binds(value), statement) if self.scope.module.has_walrus else facts
            case ast.AnnAssign(target, _, ast.expr() as value):
                return self.storing(target, self.value(value))
            case ast.AugAssign(target, op, value):
                return self.storing(target, self.value(ast.BinOp(target, op, value)))
            case ast.Expr(ast.Call(ast.Attribute(ast.Name(name) as base, method), args)) if name in self.bound:
                old = self.bound[name]
                if method == "append" and old.items is not None and len(args) == 1:
                    return self.binding({name: sequence("list", (*old.items, self.value(args[0])))})
                return self._mutating(base, derived(map(self.value, args))) if old.kind in ("list", "dict") else self
            case ast.FunctionDef(name):
                return self.binding({name: closure(statement, self.scope)})
            case ast.If(test, body, orelse):
                arms = [self.after(arm) for arm in (body, orelse) if not always_leaves(arm)] or [self]
                return arms[0].joined(arms[-1], statement, self.value(test))
            case ast.For() | ast.While():
                at_head = self.at_loop_head(statement)
                return at_head.joined(at_head.after(statement.orelse), statement)
            case ast.With(items, body):
                after = self._forgetting(binds(items), statement).after(body)
                computed = binds(body) if self.evaluates_at_once(statement) else ()
                known = (name for name in computed if name in after.bound)
                return after.binding({name: replace(after.bound[name], stage=Stage.STATIC) for name in known})
            case ast.Import() | ast.ImportFrom():
                return self
        facts = self._forgetting(binds(statement), statement)
        return replace(facts, unsure=facts.unsure | {name for name in binds(statement) if not self.is_bound(name)})

    def _as_recorded(self, statement: ast.Assign, before: Facts) -> Facts:
        """With what a function that cannot be seen into was seen to return."""
        samples = self.scope.run.bound_at(getattr(statement, "lineno", 0))
        if not samples or is_generated(statement.value):
            return self
        # What Python computes from a traced counter is traced, whatever it was in the run.
        counts = any(one.traced and one.host for one in map(before.bound.get, reads(statement.value)) if one)
        bound, targets = dict(self.bound), binds(statement.targets)
        for path in (path for path in samples[0] if _root(path) in targets and all(path in one for one in samples)):
            known = bound.get(path) or derived([bound[_root(path)]], doubtful=bound[_root(path)].traced)
            if (value := seen_as(known, path, samples, keeps_stage=counts)) is not known:
                bound[path] = value.labelled(label_for(path, statement.value))
        return replace(self, bound=bound)

    def evaluates_at_once(self, statement: ast.With) -> bool:
        """Whether JAX computes inside it even while it traces."""
        call = self.call(statement.items[0].context_expr)
        return call is not None and call.qualified == "jax.ensure_compile_time_eval"

    def _forgetting(self, names: Sequence[str], node: ast.AST) -> Facts:
        return self.binding({name: UNKNOWN.labelled(label_for(name, node)) for name in names}) if names else self

    def _learning_rank(self, target: ast.expr, value: ast.expr) -> Facts:
        """`rows, cols = x.shape` tells the rank of `x`, and of all that has its shape."""
        match target, value:
            case ast.Tuple(targets), ast.Tuple(values) if len(targets) == len(values):
                return reduce(lambda facts, pair: facts._learning_rank(*pair), zip(targets, values, strict=True), self)
            case ast.Tuple(parts), ast.Attribute(array, "shape") if not any(isinstance(p, ast.Starred) for p in parts):
                known, path = self.value(array), path_of(array)
                if known.like and path and (known.shape is None or known.basis):
                    shape = known.shape if known.rank == len(parts) else (None,) * len(parts)
                    twins = {p: v for p, v in {**self.bound, path: known}.items() if v.like == known.like}
                    ranked = {
                        p: replace(v, shape=shape, basis=frozenset(a for a in v.basis if a.kind != "rank"))
                        for p, v in twins.items()
                    }
                    return replace(self, bound={**self.bound, **ranked})
        return self

    def joined(self, other: Facts, node: ast.AST, on_data: Value | bool = False) -> Facts:
        """What holds where two paths meet. `on_data` is the test that chose between them, or says that it is traced."""
        bound = {**self.bound, **other.bound}
        test = on_data if isinstance(on_data, Value) else ARRAY if on_data else UNKNOWN
        for path, value in bound.items():
            if (mine := self.bound.get(path, value)) is not value and mine != value:
                merged = join(mine, value).labelled(label_for(path, node))
                bound[path] = chosen_by(test, merged)
        for path in self.bound.keys() ^ other.bound.keys():
            if not path.isidentifier():
                bound[path] = derived([bound[path], UNKNOWN], kind=bound[path].kind)
        unsure = self.unsure | other.unsure | (self.bound.keys() ^ other.bound.keys())
        return replace(self, bound=bound, unsure=unsure)

    def at_loop_head(self, loop: ast.For | ast.While, traced: bool = False) -> Facts:
        """What holds before each step of a loop, and after the last."""
        if (loop, traced) not in self._heads:
            self._heads[loop, traced] = self._widened(loop, traced)
        return self._heads[loop, traced]

    def at_header(self, node: ast.AST) -> Facts:
        """What holds in its test or its iterable. That of a `while` runs again after each step."""
        return self.at_loop_head(node) if isinstance(node, ast.While) else self

    def _widened(self, loop: ast.For | ast.While, traced: bool) -> Facts:
        facts = self
        for _ in range(4):
            inside = facts.in_step(loop, traced)
            widened = facts.joined(inside.after(loop.body), loop)
            for statement in loop.body if loop_exits(loop.body) else ():
                inside = inside.after([statement]) if not isinstance(statement, ast.If) else inside
                for arm in blocks_of(statement) if isinstance(statement, ast.If) else ():
                    widened = widened.joined(inside.after(arm), loop, inside.value(header_of(statement)[0]))
            settled = all(widened.bound[path] == value for path, value in facts.bound.items())
            facts = widened
            if settled:
                return facts
        return facts._forgetting([name for name in binds(loop) if name in self.bound], loop)

    def in_step(self, loop: ast.For | ast.While | ast.comprehension, traced: bool = False) -> Facts:
        """With the loop's targets bound. If `traced`, as they are once the loop is a `scan` or a `vmap`."""
        if (loop, traced) not in self._steps:
            self._steps[loop, traced] = (
                self if isinstance(loop, ast.While) else self._taking(loop.target, loop.iter, traced)
            )
        return self._steps[loop, traced]

    def _taking(self, target: ast.expr, iterable: ast.expr, traced: bool) -> Facts:
        call = self.call(iterable)
        name, args = (call.qualified, call.args) if call and call.args else ("", ())
        if name in ("reversed", "list", "tuple"):
            return self._taking(target, args[0], traced)
        if name == "range":
            bounds = [self.poly(arg) for arg in args]
            start, stop, step = ([Poly(), *bounds] if len(args) == 1 else bounds)[:2] + (bounds[2:] or [Poly.of(1)])
            if start is None or stop is None or step is None:
                return self._counting(target, None, traced)
            if step.constant is not None and step.constant < 0:
                return self._counting(target, (stop + 1, start), traced)
            # A range from 0 or above, by a step that is not written as a negative number, is meant to count up.
            # The loop rules print that as an assumption.
            meant_to_rise = (
                (start.constant or 0) >= 0 and not start.atoms and all(factor > 0 for _, factor in step.terms)
            )
            rising = meant_to_rise or self.ranges.proves(step) or self.ranges.assuming(-step - 1).proves(stop - start)
            return self._counting(target, (start, stop - 1) if rising else None, traced)
        if call and isinstance(target, ast.Tuple):
            if name == "enumerate" and len(target.elts) == 2:
                first = self.poly(call.argument(1, "start") or ast.Constant(0))
                count = self.value(args[0]).size()
                span = (first, first + count - 1) if first is not None and count is not None else None
                return self._taking(target.elts[1], args[0], traced)._counting(target.elts[0], span, traced)
            if name in ("zip", "itertools.product") and len(target.elts) == len(args):
                facts = self
                for part, arg in zip(target.elts, args, strict=True):
                    facts = facts._taking(part, arg, traced)
                return facts
        source = self.value(iterable)
        if source.kind == "dict" and (view := getattr(getattr(iterable, "func", None), "attr", "keys")) != "values":
            key = Value(Stage.STATIC)
            return self.storing(target, sequence("tuple", [key, element(source)]) if view == "items" else key)
        if traced and source.kind in ("unknown", "numpy"):
            source = replace(source, kind="array", host=source.kind == "numpy")
        item = element(source)
        return self.storing(target, replace(item.as_traced(), weak=False) if traced else item)

    def _counting(self, target: ast.expr, span: tuple[Poly, Poly] | None, traced: bool) -> Facts:
        atom = label_for("index", target)
        index = number("int", Poly.of(atom))
        facts = self.storing(target, replace(index.as_traced(), weak=False) if traced else index)
        return replace(facts, ranges=facts.ranges.with_index(atom, *span)) if span else facts

    def inside(self, statement: ast.stmt) -> Facts:
        """What holds at the start of a compound statement's blocks."""
        if isinstance(statement, ast.For | ast.While):
            return self.at_loop_head(statement).in_step(statement)
        if isinstance(statement, ast.With):
            return self._forgetting(binds(statement.items), statement)
        return self if isinstance(statement, ast.If) else self._forgetting(binds(statement), statement)

    def in_comprehension(self, node: Comprehension) -> Facts:
        facts = self
        for generator in node.generators:
            facts = facts.in_step(generator)
        return facts

    def visit(self, block: Sequence[ast.stmt]) -> Iterator[tuple[ast.AST, Facts]]:
        """Each statement and expression that runs as part of the block, with what holds there.

        Lambdas are entered. A nested `def` is not: it matters only where it is called.
        """
        facts = self
        for statement in block:
            yield statement, facts
            if not isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
                for expression in header_of(statement):
                    yield from facts.at_header(statement).visit_expression(expression)
                for inner in blocks_of(statement)[isinstance(statement, ast.If) and facts.is_off(statement.test) :]:
                    yield from facts.inside(statement).visit(inner) if inner else ()
            facts = facts.after([statement])

    def in_function(self, function: Function) -> Facts:
        """What holds at the start of a function that is defined here."""
        if function not in self._entries:
            self._entries[function] = self.inference.entry(self.scope.nested(function), self)
        return self._entries[function]

    def visit_expression(self, node: ast.AST) -> Iterator[tuple[ast.AST, Facts]]:
        yield node, self
        for child in children(node):
            if not isinstance(child, ast.operator | ast.cmpop | ast.boolop | ast.unaryop | ast.arguments):
                yield from self.for_child(node, child).visit_expression(child)

    def for_child(self, node: ast.AST, child: ast.AST) -> Facts:
        """What holds in a part of an expression, which differs inside a lambda or a comprehension."""
        if isinstance(node, ast.Lambda) and child is node.body:
            return self.in_function(node)
        if isinstance(node, Comprehension):
            return self.in_comprehension(node)
        return self

    def closures_in(self, code: Sequence[ast.AST]) -> Iterator[Function]:
        """The local functions that the code refers to by name."""
        for node in walk_scope(code):
            if isinstance(node, ast.Name) and (value := self.bound.get(node.id)):
                if isinstance(function := getattr(value.definition, "node", None), Function):
                    yield function
                yield from wrapped_in(self.scope).get(node.id, ())


def closure(node: Function, scope: Scope) -> Value:
    return Value(Stage.STATIC, "callable", definition=scope.nested(node))


def _root(path: str) -> str:
    return path.partition(".")[0].partition("[")[0]
