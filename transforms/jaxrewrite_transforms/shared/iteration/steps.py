"""What a `for` loop walks over: a counter, arrays that are read row by row, or both."""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from jaxrewrite.api import (
    ARRAY_ATTRIBUTES,
    Block,
    Blocked,
    Facts,
    Named,
    PassedOver,
    Poly,
    Predicate,
    Site,
    assign,
    call,
    is_a,
    names,
    quoted,
    syntax,
    uses_jax,
    uses_torch,
)


@dataclass(frozen=True)
class Input:
    """An array with one row for each step."""

    target: ast.expr
    array: ast.expr
    axis: int = 0
    exact: bool = True
    """Whether its length is certain to be the number of steps."""


@dataclass(frozen=True)
class Iteration:
    """The steps in rising order of the counter. If `reverse`, they run from the last to the first."""

    start: Poly
    stop: Poly
    step: Poly = field(default_factory=lambda: Poly.of(1))
    index: str | None = None
    inputs: tuple[Input, ...] = ()
    reverse: bool = False
    prelude: tuple[ast.stmt, ...] = ()

    @property
    def bounds(self) -> list[Poly]:
        """The arguments of `range`."""
        if self.step != Poly.of(1):
            return [self.start, self.stop, self.step]
        return [self.stop] if self.start == Poly() else [self.start, self.stop]

    def count(self, facts: Facts) -> ast.expr:
        span = (self.stop - self.start).node()
        is_length = (found := facts.call(span)) and found.qualified == "len"
        if self.step == Poly.of(1) and (is_length or facts.proves(self.stop - self.start)):
            return span
        return (
            call("max", self.stop - self.start, 0)
            if self.step == Poly.of(1)
            else call("len", call("range", self.bounds))
        )

    def has_steps(self, facts: Facts) -> ast.expr | None:
        """A test that the loop runs at all, or None if it always does."""
        span = self.stop - self.start
        if not (self.step.constant or 0) > 0 and not facts.proves(self.step):
            return call("range", self.bounds)
        if facts.proves(span - 1):
            return None
        factor = math.gcd(*(times for atoms, times in span.terms if atoms)) or 1
        scaled = Poly(frozenset((atoms, times // factor) for atoms, times in span.terms if atoms))
        span = scaled - (-span.offset // factor)
        plus = Poly(frozenset(term for term in span.terms if term[1] > 0 and term[0]))
        plus = plus if plus.terms else Poly.of(span.offset)
        return ast.Compare(plus.node(), [ast.Gt()], [(plus - span).node()])

    def at(self, site: Site, position: ast.expr) -> Block:
        """Statements that give the loop's variables their values at a step, counted in rising order."""
        counter = (self.start + self.step * Poly.parse(position)).node()
        rows = [assign(one.target, syntax.subscript(one.array, [position])) for one in self.inputs]
        return [assign(self.index, counter), *rows] if self.index else rows


def all_of(*guards: ast.expr | None) -> ast.expr | None:
    """One test for these, leaving out `n > 0` where there is `n > 1`."""
    strictest: dict[str, ast.expr] = {}
    for test in (part for guard in guards if guard for part in syntax.conjuncts(guard)):
        key, limit = syntax.text(test), _limit(test)
        key = syntax.text(test.left) if isinstance(test, ast.Compare) and limit is not None else key
        if key not in strictest or (limit or 0) > (_limit(strictest[key]) or 0):
            strictest[key] = test
    tests = list(strictest.values())
    return ast.BoolOp(ast.And(), tests) if len(tests) > 1 else next(iter(tests), None)


def _limit(test: ast.expr) -> int | None:
    is_lower_bound = isinstance(test, ast.Compare) and len(test.ops) == 1 and isinstance(test.ops[0], ast.Gt)
    return syntax.integer(test.comparators[0]) if isinstance(test, ast.Compare) and is_lower_bound else None


def iteration_of(site: Site, loop: ast.For) -> Iteration:
    return _iteration(site, loop, loop.target, loop.iter)


def _iteration(site: Site, loop: ast.For, target: ast.expr, iterable: ast.expr) -> Iteration:
    found = site.facts.call(iterable)
    name = found.qualified if found and not any(isinstance(arg, ast.Starred) for arg in found.args) else ""
    parts = list(target.elts) if isinstance(target, ast.Tuple | ast.List) else []
    if found and name == "range" and isinstance(target, ast.Name):
        for step in found.args[2:] if syntax.integer(found.args[0]) is not None else ():
            if (known := site.facts.poly(step)) and known.atoms and all(factor > 0 for _, factor in known.terms):
                if not site.facts.ranges.proves(known):
                    site.rely_on(Predicate.POSITIVE, step)
        return _counted(target.id, [Poly.parse(arg) for arg in found.args])
    if found and name in ("list", "tuple") and len(found.args) == 1:
        return _iteration(site, loop, target, found.args[0])
    if found and name == "reversed":
        inner = _iteration(site, loop, target, found.args[0])
        return replace(inner, reverse=not inner.reverse)
    if found and name == "enumerate" and len(parts) == 2 and isinstance(parts[0], ast.Name):
        first = Poly.parse(found.argument(1, "start") or ast.Constant(0))
        inner = _as_rows(site, _iteration(site, loop, parts[1], found.args[0]))
        return replace(inner, index=parts[0].id, start=first, stop=first + inner.stop)
    if found and name == "zip" and len(parts) == len(found.args) > 0:
        sources = [_as_rows(site, _iteration(site, loop, *pair)) for pair in zip(parts, found.args, strict=True)]
        return _zipped(site, sources, strict=syntax.is_constant(syntax.keyword(found.node, "strict"), True))
    array = _as_array(site, loop, target, iterable)
    prelude: tuple[ast.stmt, ...] = ()
    if isinstance(iterable, ast.Call | ast.BinOp) or not names.reads(iterable).isdisjoint(names.binds(loop)):
        held = site.fresh(f"{(word := getattr(target, 'id', 'row')).rstrip('s')}s", f"{word}_values")
        prelude, array, iterable = (assign(held, array),), syntax.load(held), syntax.load(held)
    return Iteration(Poly(), Poly.parse(call("len", iterable)), inputs=(Input(target, array),), prelude=prelude)


def _counted(index: str, bounds: list[Poly]) -> Iteration:
    start, stop, step = [*([Poly(), *bounds] if len(bounds) == 1 else bounds), Poly.of(1)][:3]
    if step == Poly.of(-1):
        return Iteration(stop + 1, start + 1, index=index, reverse=True)
    return Iteration(start, stop, step, index)


def _as_rows(site: Site, iteration: Iteration) -> Iteration:
    """The same steps, counted from 0 in the order that they run, with the counter as one more array."""
    inputs = list(iteration.inputs)
    if iteration.index:
        inputs.insert(
            0, Input(ast.Name(iteration.index, ast.Store()), site.expr("jnp.arange(bounds)", bounds=iteration.bounds))
        )
    if iteration.reverse:
        inputs = [replace(one, array=site.expr("array[::-1]", array=one.array)) for one in inputs]
    count = Poly.parse(iteration.count(site.facts.after(iteration.prelude)))
    return Iteration(Poly(), count, inputs=tuple(inputs), prelude=iteration.prelude)


def _zipped(site: Site, sources: list[Iteration], strict: bool) -> Iteration:
    prelude = tuple(statement for source in sources for statement in source.prelude)
    facts = site.facts.after(prelude)
    inputs = tuple(one for source in sources for one in source.inputs)
    lengths = {facts.poly(source.stop) or source.stop: source.stop for source in reversed(sources)}
    if strict or len(lengths) == 1:
        return Iteration(Poly(), sources[0].stop, inputs=inputs, prelude=prelude)
    count = site.fresh("count", "shortest")
    shortest = assign(count, call("min", list(lengths.values())[::-1]))
    inputs = tuple(replace(one, array=site.expr("array[:count]", array=one.array, count=count)) for one in inputs)
    return Iteration(Poly(), Poly.of(count), inputs=inputs, prelude=(*prelude, shortest))


def _as_array(site: Site, loop: ast.For, target: ast.expr, iterable: ast.expr) -> ast.expr:
    value = site.facts.value(iterable)
    if any(isinstance(node, ast.Starred | ast.Attribute | ast.Subscript) for node in names.walk(target)):
        raise PassedOver(target, "its target is not a plain name or tuple")
    if value.kind == "array":
        return iterable
    if uses_torch(site.scope) and not uses_jax(site.scope):
        raise PassedOver(iterable, f"nothing shows that {quoted(iterable)} is a tensor")
    if value.kind not in ("numpy", "unknown"):
        raise PassedOver(iterable, f"{is_a(iterable, value.kind, site.facts)}, and only an array can be mapped over")
    base = iterable.value if isinstance(iterable, ast.Subscript) and not syntax.path_of(iterable) else iterable
    if value.kind == "unknown":
        _require_array_like(site, loop, target, base)
        site.rely_on(Predicate.ARRAY_OR_ROWS, base)
    return site.expr("jnp.asarray(items)", items=iterable)


def _require_array_like(site: Site, loop: ast.For, target: ast.expr, iterable: ast.expr) -> None:
    """With no better evidence, go by the name and by what the body does with an item."""
    path = syntax.path_of(iterable)
    if path is None and not site.facts.traced(iterable) and not _is_arithmetic(iterable):
        raise PassedOver(iterable, f"nothing shows that {quoted(iterable)} is an array")
    word = re.findall(r"\w+", path or "_")[-1].lower()
    is_ragged = Named.COLLECTION.fits(word) or (site.options.quiet and Named.MAYBE_COLLECTION.fits(word))
    if path and is_ragged and not _taken_whole(site, path):
        raise PassedOver(iterable, f"{quoted(iterable)} looks like a collection of separate things")
    items = set(names.binds(target))
    if why := used_as_object(site, loop.body, lambda node: getattr(node, "id", None) in items):
        raise PassedOver(iterable, why)
    products = [
        n for n in names.walk(loop.body) if isinstance(n, ast.MatMult) or getattr(n, "attr", "") in ("dot", "matmul")
    ]
    carried = names.live_before(loop.body).intersection(names.binds(loop.body))
    if len(items) > 1 and products and carried:
        advice = "annotate it as an array, or let --run record a call"
        raise Blocked(iterable, f"{quoted(iterable)} may be a list of layers of different sizes", advice)


def _is_arithmetic(node: ast.expr) -> bool:
    """Whether it is made with an operator that no list or set has."""
    if not isinstance(node, ast.BinOp):
        return False
    scales = any(isinstance(getattr(side, "value", 0), float | complex) for side in (node.left, node.right))
    own = scales or isinstance(node.op, ast.Div | ast.Pow | ast.MatMult)
    return own or _is_arithmetic(node.left) or _is_arithmetic(node.right)


def _taken_whole(site: Site, path: str) -> bool:
    """Whether the function hands it to a part of jax.numpy that takes no list."""
    calls = filter(None, map(site.facts.call, site.scope.nodes))
    return any(
        found.qualified.startswith("jax.numpy.")
        and (found.op.role in ("elementwise", "reduction") or found.name.endswith("_like"))
        and path in map(syntax.path_of, found.args[:1])
        for found in calls
    )


def used_as_object(site: Site, body: Block, is_item: Callable[[ast.AST], bool]) -> str | None:
    """Why an item cannot be a row of an array, going by what the body does with it."""
    for node in names.walk(body):
        if isinstance(node, ast.Call) and is_item(node.func):
            return "it calls its element"
        if isinstance(node, ast.Attribute) and is_item(node.value) and node.attr not in ARRAY_ATTRIBUTES:
            return "it reads its element's attributes"
        if isinstance(node, ast.Subscript) and is_item(node.value) and isinstance(getattr(node.slice, "value", 0), str):
            return "its element is a dict"
        if isinstance(node, ast.Compare) and is_item(node.left) and isinstance(node.comparators[0], ast.Constant):
            if not isinstance(node.comparators[0].value, int | float):
                return "its element may be None or a string"
        if (
            isinstance(node, ast.Call)
            and any(map(is_item, node.args))
            and syntax.text(node.func) in ("isinstance", "getattr", "hasattr")
        ):
            return "its elements may differ in type"
    return None
