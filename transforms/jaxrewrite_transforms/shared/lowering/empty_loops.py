"""Decides whether the code that a loop has become needs a test for a loop of no steps.

`vmap` and `scan` take an empty axis, but they trace their body once, and a slice with a negative bound is not empty.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import replace
from enum import IntEnum

from jaxrewrite.api import (
    MAX_CALL_DEPTH,
    Block,
    Facts,
    LibraryCall,
    Poly,
    Predicate,
    Scope,
    Value,
    callee_of,
    makers,
    names,
    syntax,
    values_given,
)
from jaxrewrite_transforms.shared.iteration.lists import STACKS
from jaxrewrite_transforms.shared.iteration.summary import Loop

_LENGTHS = ("length", "axis_size")


class WithoutSteps(IntEnum):
    WORKS = 0
    RAISES = 1
    """Or gives a result of another shape or dtype, with no other number in it."""
    DIFFERS = 2


def guard_for(loop: Loop, setup: Block, run: Block, at_least: WithoutSteps) -> tuple[ast.expr | None, Block]:
    """The test that `run` has to stand under, if any, and `run` as it can be spelt then."""
    guard = loop.steps.has_steps(loop.outside)
    outcome = max(at_least, *_outcomes(loop, setup, run)) if guard else WithoutSteps.WORKS
    # A traced test keeps nothing from being traced, and under `vmap` its `lax.cond` would copy the arrays for each row.
    if loop.has_traced_bounds and outcome < WithoutSteps.DIFFERS:
        return None, run
    count, span = loop.steps.count(loop.outside), (loop.steps.stop - loop.steps.start).node()
    counts = [
        n for n in names.walk(run) if isinstance(n, ast.Call) and syntax.is_generated(n) and syntax.same(n, count)
    ]
    counts = counts if loop.steps.step == Poly.of(1) and not syntax.same(count, span) else []
    if outcome is WithoutSteps.WORKS and not counts:
        return None, run
    plain = syntax.replace(run, dict.fromkeys(counts, span).get)
    size = _size_that_is_never_zero(loop)
    if size and (outcome < WithoutSteps.DIFFERS or _raises_below_zero(loop, setup, plain)):
        loop.site.rely_on(Predicate.SOME_STEPS, size)
        return None, plain
    return (guard, plain) if outcome else (None, run)


def _outcomes(loop: Loop, setup: Block, run: Block) -> Iterator[WithoutSteps]:
    yield WithoutSteps.WORKS
    functions = [node for node in names.walk([*setup, *run]) if isinstance(node, names.Function)]
    around = _around_the_step(run, loop.outside.after(setup))
    if any(_may_be_negative(node, facts) for node, facts in around):
        yield WithoutSteps.DIFFERS
    if any(_raises(node, facts) for node, facts in around) or _fails_to_trace(loop, functions):
        yield WithoutSteps.RAISES


def _around_the_step(run: Block, start: Facts) -> list[tuple[ast.AST, Facts]]:
    inner = {part for node in names.walk(run) if isinstance(node, ast.Lambda) for part in names.walk(node)}
    return [(node, facts) for node, facts in start.visit(run) if node not in inner]


def _may_be_negative(node: ast.AST, facts: Facts) -> bool:
    """Of a slice that a rule has made. A bound that is written as a negative number is meant to count from the end."""
    if not (isinstance(node, ast.Slice) and syntax.is_generated(node)):
        return False
    bounds = (bound for bound in (node.lower, node.upper) if bound and syntax.integer(bound) is None)
    return not all(facts.ranges.proves(facts.poly(bound)) for bound in bounds)


def _raises_below_zero(loop: Loop, setup: Block, run: Block) -> bool:
    """Whether a negative count raises, and no slice goes wrong at a count of zero."""
    span = loop.steps.stop - loop.steps.start
    lengths = (item.value for item in names.walk(run) if isinstance(item, ast.keyword) and item.arg in _LENGTHS)
    known, start = loop.outside.poly(span), loop.outside.after(setup)
    if known is None or span not in map(Poly.parse, lengths):
        return False
    assumed = replace(start, ranges=start.ranges.assuming(known))
    return not any(_may_be_negative(*point) for point in _around_the_step(run, assumed))


def _raises(node: ast.AST, facts: Facts) -> bool:
    if isinstance(node, ast.Subscript):
        return _takes_an_entry_of_nothing(node, facts)
    if (call := facts.call(node)) and call.args:
        if call.name in STACKS and call.library in ("jax", "method"):
            return not isinstance(call.args[0], ast.List | ast.Tuple) and syntax.is_generated(node)
        if _may_get_none(call, facts):
            return True
    is_spread = isinstance(node, ast.Starred) and syntax.is_generated(node)
    return is_spread or isinstance(node, ast.Assert) or getattr(node, "attr", "").startswith("dynamic_")


def _may_get_none(call: LibraryCall, facts: Facts) -> bool:
    """Whether an axis that a call picks from may have no entries."""
    named = syntax.keyword(call.node, "axis")
    axis = syntax.integer(named) if named else None
    operands = map(facts.value, call.arguments_that_need_entries())
    shapes = (operand.sizes() if axis is None else [operand.size(axis)] for operand in operands)
    return any(sizes is None or not all(size and facts.ranges.proves(size - 1) for size in sizes) for sizes in shapes)


def _divides_by_the_count(node: ast.AST, facts: Facts, loop: Loop) -> bool:
    """Python raises on `1 / n`, `n**-0.5` and `math.log(n)`, where an array would get an infinity."""
    match node:
        case ast.BinOp(left, ast.Div() | ast.FloorDiv() | ast.Mod(), right):
            divisors = [] if facts.value(left).surely_traced or not loop.is_invariant(left) else [right]
        case ast.BinOp(left, ast.Pow(), ast.UnaryOp(ast.USub())):
            divisors = [left]
        case ast.Call() if (call := facts.call(node)) and call.library == "math" and call.name.startswith("log"):
            divisors = list(call.args)
        case _:
            return False
    span = loop.outside.poly(loop.steps.stop - loop.steps.start)
    sizes = (facts.poly(part) for part in names.walk(divisors) if isinstance(part, ast.expr))
    counts = (one for one in sizes if one and (one.plainly_nonnegative or (span and one.atoms & span.atoms)))
    return any(count.atoms and not facts.ranges.proves(count - 1) for count in counts)


def _takes_an_entry_of_nothing(node: ast.Subscript, facts: Facts) -> bool:
    """Any axis may be empty with the loop: a table may be square, and `jnp.array([])` has no columns."""
    source = syntax.indexed(node)
    array, parts = facts.value(source), [p for p in syntax.index_parts(node.slice) if not syntax.is_constant(p, None)]
    if array.kind in ("tuple", "dict") or getattr(source, "attr", "") == "shape":
        return False
    for position, part in enumerate(parts):
        axis = position - len(parts) if any(syntax.is_constant(p, ...) for p in parts[:position]) else position
        size, index = array.size(axis), facts.value(part)
        is_entry = not isinstance(part, ast.Slice) and index.rank == 0 and index.kind != "str"
        if is_entry and not (size and facts.ranges.proves(size - 1)):
            return True
    return False


def _fails_to_trace(loop: Loop, functions: list[names.Function]) -> bool:
    """Whether a step could fail on an array that is empty because the loop is."""
    own = {node.arg for node in names.walk(functions) if isinstance(node, ast.arg)} | loop.varying
    own.update(names.binds([part for one in functions if isinstance(one, ast.FunctionDef) for part in one.body]))
    if_empty = replace(loop.inside, ranges=loop.outside.ranges)
    for node in names.walk(functions):
        if syntax.is_generated(node) and _counts_on_a_step(node, if_empty, own):
            return True
        if isinstance(node, ast.Assert) or getattr(node, "attr", "").startswith(("dynamic_slice", "delete")):
            return True
        if isinstance(node, ast.Call) and getattr(node.func, "attr", "").startswith("dynamic_"):
            if not own.isdisjoint(names.reads(node.args[1 + ("update" in syntax.text(node.func)) :])):
                return True
        if isinstance(node, ast.Subscript) and not own.isdisjoint(names.reads(node.slice)):
            size = loop.outside.value(node.value).size() if syntax.path_of(node.value) else None
            is_filled = not isinstance(node.slice, ast.Tuple) and size and loop.outside.ranges.proves(size - 1)
            if not is_filled:
                return True
    return _needs_an_entry(loop.node.body, loop.inside, loop, set())


def _counts_on_a_step(node: ast.AST, facts: Facts, own: set[str]) -> bool:
    """Of the code that an inner loop has become. It has no test of its own if it has a step wherever this loop has."""
    if isinstance(node, ast.Subscript):
        is_fixed = syntax.path_of(syntax.indexed(node)) and own.isdisjoint(names.reads(node.slice))
        return bool(is_fixed) and _takes_an_entry_of_nothing(node, facts)
    return bool((call := facts.call(node)) and _may_get_none(call, facts))


def _needs_an_entry(block: Block, start: Facts, loop: Loop, followed: set[object]) -> bool:
    """As `x[0]` and `x.max()` do, in the step or in a function that it uses."""
    for node, inside in start.visit(block):
        if not isinstance(node, ast.Subscript | ast.Call | ast.BinOp):
            continue
        # What holds in a step says nothing of a loop that takes none.
        facts = replace(inside, ranges=loop.outside.ranges)
        if isinstance(node, ast.Subscript):
            is_walked = start is loop.inside and not names.reads(node.slice).isdisjoint(loop.varying)
            is_list = syntax.path_of(node.value) and inside.value(node.value).kind == "list"
            if not (is_walked or is_list) and _takes_an_entry_of_nothing(node, facts):
                return True
        elif _divides_by_the_count(node, facts, loop) or ((call := facts.call(node)) and _may_get_none(call, facts)):
            return True
        if isinstance(node, ast.Call) and start.depth - loop.inside.depth < MAX_CALL_DEPTH:
            if _a_callee_needs_one(node, inside, loop, followed):
                return True
    return False


def _a_callee_needs_one(call: ast.Call, facts: Facts, loop: Loop, followed: set[object]) -> bool:
    is_given_index = any(syntax.text(one) == loop.steps.index for one in names.walk(call.args, ast.Subscript))
    for callee, given in _functions_used(call, facts):
        if is_given_index and any(isinstance(part, ast.Subscript) for part in callee.nodes):
            return True
        if (key := (callee.node, *given.items())) not in followed:
            followed.add(key)
            if _needs_an_entry(callee.body, facts.inference.entry(callee, facts, given), loop, followed):
                return True
    return False


def _functions_used(call: ast.Call, facts: Facts) -> Iterator[tuple[Scope, dict[str, Value]]]:
    """What is called, and what is handed on, as to `jax.grad`."""
    if callee := callee_of(call.func, facts):
        yield callee, values_given(callee, call, facts)
    yield from ((handed, {}) for arg in call.args if syntax.path_of(arg) and (handed := callee_of(arg, facts)))


def _size_that_is_never_zero(loop: Loop) -> ast.expr | None:
    """The parameter or attribute that sets the number of steps, if all that the project gives it is positive."""
    scope, span = loop.site.scope, loop.steps.stop - loop.steps.start
    if len(span.atoms) != 1 or span.offset < 0 or loop.steps.step != Poly.of(1) or loop.site.marked("ported"):
        return None
    size = Poly.of(min(span.atoms)).node()
    root, is_rising = syntax.root_of(size), all(factor > 0 for _, factor in span.terms)
    is_given = root in scope.top.parameters and root not in names.binds(scope.top.body)
    if (
        not (is_rising and is_given and isinstance(size, ast.Name | ast.Attribute))
        or getattr(size, "attr", "") == "size"
    ):
        return None
    if loop.site.place.loops and root in loop.site.place.varying | loop.site.place.outer:
        return None
    sources = makers(size, scope.top.original)
    made = [
        syntax.integer(node) for node, at in sources if node is not size and syntax.path_of(node) not in at.parameters
    ]
    seen = [one.scalar for one in loop.site.seen(syntax.text(size))]
    return size if all(isinstance(number, int) and number > 0 for number in (*made, *seen)) else None
