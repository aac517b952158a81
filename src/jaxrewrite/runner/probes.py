"""Instrument the original: where it goes, what it compares, how much rounding moves it, when to stop it."""

from __future__ import annotations

import ast
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from .messages import Overrun, Site, Trace
from .rounding import EXACT, Rounding, is_round, jitter
from .toplevel import decorator_name

NAME = "_jaxrewrite_probe_"
_COMPILERS = ("jit.script", "njit", "numba.jit", "torch.compile")
_MOST_PAIRS = 24
_STEPS_PER_WHILE_TRIP = 20


class Exhausted(BaseException):
    """The code ran for too long. Not an Exception, so that its own handlers let it through."""


def instrument(tree: ast.Module) -> ast.Module:
    imports_numba = any(isinstance(n, ast.ImportFrom) and n.module == "numba" for n in tree.body)
    instrumented: ast.Module = _Instrumenter((*_COMPILERS, "jit") if imports_numba else _COMPILERS).visit(tree)
    return ast.fix_missing_locations(instrumented)


def _call(method: str, at: ast.expr | ast.stmt, *args: ast.expr) -> ast.expr:
    site: Any = (at.lineno, at.col_offset)
    function = ast.Attribute(ast.Name(NAME, ast.Load()), method, ast.Load())
    return ast.copy_location(ast.Call(function, [ast.Constant(site), *args], []), at)


class _Instrumenter(ast.NodeTransformer):
    def __init__(self, compilers: tuple[str, ...]) -> None:
        self.compilers = compilers

    def generic_visit(self, node: ast.AST) -> ast.AST:
        # Annotations and patterns are not run as ordinary expressions.
        kept = {f: getattr(node, f) for f in ("annotation", "returns", "pattern") if getattr(node, f, None)}
        for name in kept:
            setattr(node, name, None)
        super().generic_visit(node)
        vars(node).update(kept)
        for name in ("body", "orelse", "finalbody"):
            block = getattr(node, name, None)
            if isinstance(block, list) and not isinstance(node, ast.Module | ast.ClassDef):
                setattr(node, name, [part for statement in block for part in self._marked(statement)])
        return node

    def _marked(self, statement: ast.stmt) -> list[ast.stmt]:
        if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant):
            return [statement]
        return [ast.copy_location(ast.Expr(_call("step", statement)), statement), statement]

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        decorators, node.decorator_list = node.decorator_list, []
        self.generic_visit(node)
        for decorator in decorators:
            name = decorator_name(decorator)
            if name != "jax.jit" and f".{name}".endswith(tuple(f".{c}" for c in self.compilers)):
                continue  # These would drop the probes or choke on them.
            node.decorator_list.append(
                _call("optional", decorator, decorator) if name in ("jit", "jax.jit") else decorator
            )
        return node

    def visit_If(self, node: ast.If | ast.IfExp) -> ast.AST:
        test = node.test
        self.generic_visit(node)
        node.test = _call("test", test, node.test)
        return node

    visit_IfExp = visit_If

    def visit_While(self, node: ast.While) -> ast.AST:
        self.generic_visit(node)
        node.test = _call("again", node.test, node.test)
        return node

    def visit_For(self, node: ast.For | ast.comprehension) -> ast.AST:
        self.generic_visit(node)
        node.iter = _call("loop", node.iter, node.iter)
        if isinstance(node, ast.comprehension):
            node.ifs = [_call("test", test, test) for test in node.ifs]
        return node

    visit_comprehension = visit_For

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        if not any(isinstance(op, ast.Is | ast.IsNot | ast.In | ast.NotIn) for op in node.ops):
            node.left = _call("left", node, node.left)
            node.comparators = [
                _call("right", node, operand, ast.Constant(not isinstance(op, ast.Eq | ast.NotEq)))
                for op, operand in zip(node.ops, node.comparators, strict=True)
            ]
        return node

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        slices = [part for part in getattr(node.slice, "elts", [node.slice]) if isinstance(part, ast.Slice)]
        from_end = any(isinstance(bound, ast.UnaryOp) for part in slices for bound in (part.lower, part.upper))
        self.generic_visit(node)
        if isinstance(node.ctx, ast.Load):
            array = (
                node.value.value if isinstance(node.value, ast.Attribute) and node.value.attr == "at" else node.value
            )
            node.value = _call("watch", node, array, ast.Constant(array is not node.value), ast.Constant(from_end))
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        return _call("rounded", node, node)


def _numbers(value: Any) -> Any:
    """As a NumPy array, if it is a concrete and small array of real numbers."""
    if isinstance(value, jax.core.Tracer):
        return None
    if hasattr(value, "detach"):
        value = value.detach().cpu().numpy()
    if not isinstance(value, bool | int | float | np.ndarray | np.generic | jax.Array):
        return None
    if getattr(getattr(value, "dtype", np.dtype(int)), "kind", "?") not in "biuf" or np.size(value) > 1 << 16:
        return None
    array = np.asarray(value)
    return array if array.dtype.kind != "O" else None


class Probe:
    """Receives the calls that `instrument` put in."""

    def __init__(self) -> None:
        self.has_jit = self.skip_jit = False
        self.bounded: tuple[Site, ...] = ()
        """Where a slice that leaves its array counts as an overrun."""
        self.reset(fuel=20_000)

    def reset(self, fuel: int, rounding: Rounding = EXACT) -> None:
        self.trace, self.fuel, self.rounding = Trace(), fuel, rounding
        self.paths: dict[int, str] = {}
        """Of the input arrays, by identity."""
        self.close_calls: list[tuple[float, float, bool]] | None = None
        """If a list, it gets the operands of `<` and `>` that nearly tie, and whether both are Python's."""
        self._left: dict[Site, Any] = {}
        self._while_trips: dict[Site, int] = {}

    def optional(self, site: Site, jit: Callable[..., Any]) -> Callable[..., Any]:
        """A `jit` decorator that `skip_jit` turns off."""
        self.has_jit = True

        def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
            jitted = jit(function)

            @functools.wraps(function)
            def either(*args: Any, **kwargs: Any) -> Any:
                return (function if self.skip_jit else jitted)(*args, **kwargs)

            return either

        return decorate

    def step(self, site: Site) -> None:
        self.trace.reached.add((site, "ran"))
        self._spend()

    def _spend(self) -> None:
        self.trace.steps += 1
        if self.trace.steps > self.fuel:
            raise Exhausted

    def test(self, site: Site, value: Any) -> bool:
        taken = bool(value)
        self.trace.reached.add((site, "true" if taken else "false"))
        return taken

    def again(self, site: Site, value: Any) -> bool:
        going = bool(value)
        trips = self._while_trips[site] = self._while_trips.get(site, 0) + 1 if going else 0
        self.trace.trips[site] = max(self.trace.trips.get(site, 0), trips)
        if trips * _STEPS_PER_WHILE_TRIP > self.fuel:
            raise Exhausted
        return going

    def loop(self, site: Site, items: Iterable[Any]) -> Iterator[Any]:
        trace = self.trace
        trace.trips.setdefault(site, 0)
        for trips, item in enumerate(items, 1):
            trace.trips[site] = max(trace.trips[site], trips)
            self._spend()
            yield item

    def left(self, site: Site, value: Any) -> Any:
        self._left[site] = value
        return value

    def right(self, site: Site, value: Any, ordering: bool) -> Any:
        other, self._left[site] = self._left.get(site), value
        pairs = self.trace.operands.setdefault(site, [])
        if len(pairs) >= _MOST_PAIRS and self.close_calls is None:
            return value
        a, b = _numbers(other), _numbers(value)
        if a is None or b is None:
            return value
        try:
            a, b = (np.ravel(side).astype(float) for side in np.broadcast_arrays(a, b))
        except ValueError:
            return value
        pairs += itertools.islice(zip(a[:8].tolist(), b[:8].tolist(), strict=True), max(0, _MOST_PAIRS - len(pairs)))
        if ordering and self.close_calls is not None:
            python = all(type(side) in (int, float) for side in (other, value))
            close = (np.abs(a - b) <= 1e-6 * np.abs(a)) & ~(is_round(a) & is_round(b) & (a == b))
            self.close_calls += [(x, y, python) for x, y in zip(a[close], b[close], strict=True)]
        return value

    def rounded(self, site: Site, value: Any) -> Any:
        return value if self.rounding is EXACT else jitter(value, self.rounding)

    def watch(self, site: Site, value: Any, at: bool, from_end: bool) -> Any:
        if isinstance(value, jax.Array | np.ndarray):
            return _Watched(self, site, value, at, from_end)
        return value.at if at else value

    def indexed(self, site: Site, array: Any, key: Any, from_end: bool) -> None:
        parts = key if type(key) is tuple else (key,)
        axis = 0
        for position, part in enumerate(parts):
            if part is Ellipsis:
                axis = array.ndim - sum(later is not None for later in parts[position + 1 :])
            elif type(part) is slice:
                if site in self.bounded and axis < array.ndim:
                    self._sliced_axis(site, array, axis, part, from_end)
                axis += 1
            elif part is not None:
                axis += self._indexed_axis(site, array, axis, part if type(part) is int else _numbers(part))

    def _sliced_axis(self, site: Site, array: Any, axis: int, part: slice, from_end: bool) -> None:
        length = array.shape[axis]
        for bound in (int(b) for b in map(_numbers, (part.start, part.stop)) if b is not None and b.size == 1):
            if abs(bound) > length or (bound < 0 and not from_end):
                path = self.paths.get(id(array))
                self.trace.overruns[site, axis] = Overrun(site, path, axis, length, abs(bound), sliced=True)

    def _indexed_axis(self, site: Site, array: Any, axis: int, index: Any) -> int:
        """Note one index, and return how many axes it takes."""
        if index is None or not 0 <= axis < array.ndim:
            return 1
        if type(index) is int:
            needed = index + 1 if index >= 0 else -index
        else:
            boolean = index.dtype.kind == "b"
            if index.ndim:
                self.trace.reached.add((site, "some" if (index.any() if boolean else index.size) else "none"))
            if boolean or not index.size or index.dtype.kind == "f":
                return int(index.ndim) if boolean else 1
            needed = max(int(index.max()) + 1, -int(index.min()))
        known = self.trace.overruns.get((site, axis))
        if needed > max(array.shape[axis], known.needed if known else 0):
            overrun = Overrun(site, self.paths.get(id(array)), axis, array.shape[axis], needed)
            self.trace.overruns[site, axis] = overrun
        return 1


@dataclass
class _Watched:
    probe: Probe
    site: Site
    array: Any
    at: bool
    from_end: bool

    def __getitem__(self, key: Any) -> Any:
        self.probe.indexed(self.site, self.array, key, self.from_end)
        return (self.array.at if self.at else self.array)[key]
