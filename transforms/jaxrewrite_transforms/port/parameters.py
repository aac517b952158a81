"""What each parameter of a NumPy function will be in JAX: an array, a traced scalar, or static."""

from __future__ import annotations

import ast
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace

from jaxrewrite.api import (
    ARRAY_ATTRIBUTES,
    Block,
    Facts,
    Named,
    Scope,
    Stage,
    Steers,
    Value,
    at_entry,
    callee_of,
    flags_in,
    least_ranks,
    names,
    rows_taken,
    steering,
    syntax,
)
from jaxrewrite_transforms.port.code import dependents, flows, sources, stored, values_read

CONTAINERS = ("str", "callable", "dict", "object", "tuple")


@dataclass(frozen=True)
class Parameters:
    scope: Scope
    arrays: tuple[str, ...]
    """Those that are certainly arrays."""
    scalars: frozenset[str]
    """Those that are certainly not."""
    static: tuple[str, ...]
    ranks: Mapping[str, int]
    """What the code's own indexing suggests, where nothing else tells."""
    strides: tuple[str, ...]
    """Those that are the step of a range that plainly counts up."""

    def is_doubtful(self, name: str, body: Block) -> bool:
        """Whether nothing shows if a parameter is a number or an array."""
        if self.ranks.get(name) != 0 or name in self.static or Named.SCALAR.fits(name):
            return False
        return _compared(body).isdisjoint(dependents({name}, body))

    def facts(self, scope: Scope, presumed: Collection[str] = (), demanded: Collection[str] = ()) -> Facts:
        """At the entry of a ported version of the function."""
        known, entry = at_entry(self.scope).bound, at_entry(scope)
        bound = dict(entry.bound)
        for name in self.scope.parameters:
            value = known[name]
            if name in presumed:
                value = replace(value, shape=(None,) * self.ranks[name])
            if name in self.static and name not in demanded:
                bound[name] = replace(value, stage=Stage.STATIC, kind="number" if value.numeric else value.kind)
            elif name in self.arrays:
                bound[name] = replace(value, stage=Stage.TRACED, kind="array", host=False, poly=None)
            elif name in self.scalars or name in presumed:
                bound[name] = replace(value, stage=Stage.TRACED, kind="array", shape=(), host=False)
            elif value.kind not in CONTAINERS:
                kind = "list" if value.kind == "list" else "unknown"
                bound[name] = replace(value, stage=Stage.TRACED, kind=kind, host=False)  # type: ignore[arg-type]
            elif value.kind in ("dict", "tuple"):
                bound[name] = replace(value, stage=Stage.TRACED, host=False)
        positive = [poly - 1 for name in self.strides if (poly := bound[name].poly)]
        return replace(entry, bound=bound, ranges=entry.ranges.assuming(*positive))


def classify(scope: Scope, body: Block, callees: Mapping[Scope, Parameters]) -> Parameters:
    facts = at_entry(scope)
    passed = list(_passed(scope, callees))
    ranks = least_ranks(scope)
    scalars = {name for name in scope.parameters if _is_scalar(scope, name, facts.bound[name])}
    used_as_arrays = {*_array_uses(body, facts), *_changed_in_place(scope, body, scalars)}
    used_as_arrays |= {name for value, callee, p in passed if p in callee.arrays for name in _whole(value)}
    arrays = [
        name
        for name in scope.parameters
        if name not in scalars
        and facts.bound[name].kind not in CONTAINERS
        and not _holds_objects(scope, name)
        and (name in used_as_arrays or facts.bound[name].rank or _is_declared_array(scope, name))
    ]
    needs = [*_needed_on_host(body, facts), *(value for value, callee, p in passed if p in callee.static)]
    data = dependents(set(arrays) | _built_arrays(body, facts), body)
    wanted = {name for need in needs if data.isdisjoint(values_read(need)) for name in values_read(need)}
    on_host = _host_sources(wanted, data, body)
    static = [
        name
        for name in scope.parameters
        if name not in arrays and (name in on_host or facts.bound[name].kind in ("str", "callable"))
    ]
    # What is indexed only by constants, and sets no size, is a short array.
    arrays += [
        name
        for name in scope.parameters
        if ranks.get(name)
        and name not in (*arrays, *static, *scalars)
        and facts.bound[name].kind in ("unknown", "numpy")
    ]
    unranked = [name for name in scope.parameters if facts.bound[name].rank is None]
    guesses = {name: max(ranks.get(name, 0), int(name in arrays)) for name in unranked if name not in scalars}
    guesses = {name: rank for name, rank in guesses.items() if facts.bound[name].kind not in (*CONTAINERS, "list")}
    ranges = [call for node in names.walk(body) if (call := facts.call(node)) and call.name == "range"]
    rising = [call.args[2] for call in ranges if len(call.args) == 3 and isinstance(call.args[0], ast.Constant)]
    strides = tuple(name for name in static if name in map(syntax.path_of, rising))
    return Parameters(scope, tuple(arrays), frozenset(scalars), tuple(static), guesses, strides)


def _passed(scope: Scope, callees: Mapping[Scope, Parameters]) -> Iterator[tuple[ast.expr, Parameters, str]]:
    facts = at_entry(scope)
    for node in scope.nodes:
        if isinstance(node, ast.Call) and (callee := callee_of(node.func, facts)) and callee in callees:
            for name, value in (callee.arguments(node) or {}).items():
                yield value, callees[callee], name


def _whole(value: ast.expr) -> list[str]:
    return [value.id] if isinstance(value, ast.Name) else []


def _is_scalar(scope: Scope, name: str, value: Value) -> bool:
    if value.rank is not None:
        return value.rank == 0
    return value.kind == "number" or syntax.literal(scope.defaults.get(name)) is not None


def _is_declared_array(scope: Scope, name: str) -> bool:
    assert isinstance(scope.node, ast.FunctionDef)
    hint = next(arg.annotation for arg in names.parameters(scope.node) if arg.arg == name)
    return hint is not None and bool(re.search(r"ndarray|NDArray|ArrayLike", syntax.text(hint)))


def _holds_objects(scope: Scope, name: str) -> bool:
    """Whether a recorded list holds anything but numbers, so that it may not make an array."""
    parts = [seen for path, seen in scope.run.passed(name) if path.startswith(f"{name}[")]
    return any(seen.kind not in ("int", "float", "bool", "list") for seen in parts)


def _array_uses(body: Block, facts: Facts) -> Iterator[str]:
    for node in names.walk(body):
        match node:
            case ast.Attribute(ast.Name(name), attribute) if attribute in (*ARRAY_ATTRIBUTES, "size", "copy"):
                yield name
            case ast.Subscript(ast.Name(name), index):
                constant = isinstance(index, ast.Constant) or syntax.integer(index) is not None
                yield from [name] if not constant or isinstance(node.ctx, ast.Store) else []
            case ast.BinOp(left, ast.MatMult(), right):
                yield from (*_whole(left), *_whole(right))
            case ast.For(target, iterable) | ast.comprehension(target, iterable):
                yield from (name for _, array in rows_taken(target, iterable, facts) for name in _whole(array))
            case ast.Call(function, [first, *_]) if name := facts.qualified(function) or "":
                whole = name == "len" or name.endswith(("_like", ".copy", ".dot", ".outer", ".roll", ".pad"))
                yield from _whole(first) if whole or name.startswith(("numpy.linalg.", "numpy.fft.")) else ()


def _compared(body: Block) -> set[str]:
    """The names whose comparison Python takes the truth of, which only works on scalars."""
    tests = [node.test for node in names.walk(body) if isinstance(node, ast.If | ast.While)]
    comparisons = [node for node in names.walk(tests, ast.Call) if isinstance(node, ast.Compare)]
    operands = names.walk(comparisons, (ast.Call, ast.Subscript, ast.Attribute))
    return {node.id for node in operands if isinstance(node, ast.Name)}


def _changed_in_place(scope: Scope, body: Block, scalars: Collection[str]) -> Iterator[str]:
    """`x += v` on a parameter changes the caller's array, unless the code plainly treats `x` as a number."""
    compared = _compared(body)
    for node in names.walk_scope(body):
        for name in _whole(target) if (target := stored(node)) else ():
            if name in scope.parameters and name not in {*scalars, *compared} and not Named.SCALAR.fits(name):
                yield name


def _built_arrays(body: Block, facts: Facts) -> set[str]:
    return {
        name
        for name, value in flows(body)
        for node in names.walk(value)
        if (call := facts.call(node)) and call.library == "numpy"
        if call.op.role in ("constructor", "like") or call.name in ("arange", "linspace", "eye", "array")
    }


def _needed_on_host(body: Block, facts: Facts) -> Iterator[ast.expr]:
    for node in names.walk(body):
        yield from steering(node, facts, Steers.SIZE | Steers.SLICE)
        match node:
            case ast.Assert(test):
                yield test
            case ast.If(test, arm) if any(isinstance(part, ast.Raise) for part in arm):
                yield test
            case ast.If(test) | ast.IfExp(test):
                yield from (flag for flag in flags_in(test) if syntax.path_of(flag) in facts.scope.parameters)
            case ast.Call() if call := facts.call(node):
                yield from call.args if call.name == "prange" else call.args[1:] if call.name == "reshape" else ()
                yield from (item.value for item in node.keywords if item.arg == "dtype")


def _host_sources(wanted: set[str], data: set[str], body: Block) -> set[str]:
    on_host: Block = [
        ast.Assign([ast.Name(name, ast.Store())], value) for name, value in flows(body) if name not in data
    ]
    return sources(wanted, on_host)
