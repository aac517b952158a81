"""Arithmetic that Python or NumPy does on the arguments, exactly or in 64 bits, and that `jit` would do in 32."""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from jaxrewrite.api import (
    Blocked,
    Facts,
    Named,
    Predicate,
    Scope,
    callee_of,
    calls_at,
    limits,
    names,
    quoted,
    syntax,
    value_paths,
)
from jaxrewrite_transforms.shared.jitting.region import Region

NEAR = 9e-4
_FAR_FROM_ONE = 1e12
"""The product of a few such numbers, or of their reciprocals, leaves the range of 32 bits."""


@dataclass(frozen=True)
class Numbers:
    """What is known of a Python number that `jit` would trace."""

    examples: frozenset[float] = frozenset()
    is_data: bool = False
    """Whether the project computes it or reads it in, so that next time it may be anything."""
    is_float: bool = False
    is_state: bool = False
    """Whether it is read from an object, which code that we cannot follow may set."""

    def __or__(self, other: Numbers) -> Numbers:
        flags = self.is_data or other.is_data, self.is_float or other.is_float, self.is_state or other.is_state
        return Numbers(self.examples | other.examples, *flags)


def require_same_numbers(region: Region, traced: Sequence[str]) -> None:
    for name in () if region.has_64_bits else traced:
        _require_narrow(region, name)
    for _, obstacle in narrowed(region, traced):
        raise obstacle


def narrowed(region: Region, traced: Sequence[str]) -> Iterator[tuple[ast.expr, Blocked]]:
    """Each operation that could give another number, outermost first."""
    loose: dict[Scope, dict[str, Numbers]] = defaultdict(dict)
    loose[region.scope] = {name: _given(region, name) for name in traced if _may_be_a_number(region, name)}

    fields = {
        slot.word: Numbers(frozenset(slot.examples), is_float=slot.kind == "number", is_state=True)
        for slot in region.slots
        if slot.kind in ("number", "count")
    }

    def numbers(node: ast.expr, facts: Facts) -> Numbers | None:
        """None unless Python computes it today from such inputs, and from nothing that is an array."""
        found = None
        for path in value_paths(node, facts):
            owner = region.scope if path in traced and path not in facts.scope.locals else facts.scope.owner_of(path)
            own = loose[region.scope if owner is region.scope or owner is None else owner].get(path)
            own = own or fields.get(path.rpartition(".")[2] if "." in path else "")
            if own is None and facts.traced(syntax.load(path)):
                return None
            found = own if found is None else found | own if own else found
        arrays = (part for part in names.walk(node) if isinstance(part, ast.Call | ast.Subscript))
        return None if any(not facts.value(part).host for part in arrays) else found

    for node, facts in region.points:
        if isinstance(node, ast.stmt):
            for name, value in syntax.definitions_in(node):
                if found := numbers(value, facts):
                    loose[facts.scope][name] = found | Numbers(is_float=facts.value(value).dtype == "float")
        elif isinstance(node, ast.Call) and (callee := callee_of(node.func, facts)):
            given = ((name, numbers(value, facts)) for name, value in (callee.arguments(node) or {}).items())
            loose[callee] |= {name: found for name, found in given if found}
        elif isinstance(node, ast.Call) and facts.qualified(node.func) in ("jax.random.PRNGKey", "jax.random.key"):
            if node.args and numbers(node.args[0], facts):
                region.site.rely_on(Predicate.SEED, node.args[0])
        elif isinstance(node, ast.BinOp | ast.Compare) and numbers(node, facts):
            sides = (node.left, node.right if isinstance(node, ast.BinOp) else node.comparators[0])
            left, right = (numbers(side, facts) for side in sides)
            is_kept = region.has_64_bits and any(side and side.is_float for side in (left, right))
            if not is_kept and (reason := _why_it_differs(node, left, right, facts)):
                yield node, Blocked(node, f"{quoted(node)} {reason}", "compute it in the caller")


def _may_be_a_number(region: Region, name: str) -> bool:
    passed = (value.kind == "number" for value in region.passed(name))
    seen = (one.kind in ("int", "float") for one in region.recorded(name))
    return region.facts.value(syntax.load(name)).host or any(passed) or any(seen)


def _given(region: Region, name: str) -> Numbers:
    seen = [one for one in region.recorded(name) if one.kind in ("int", "float")]
    made = [(syntax.literal(node), facts.value(node)) for node, facts in region.makers(name)]
    numbers = [*(number for number, _ in made if number is not None), *(one.scalar for one in seen)]
    is_number = bool(seen) or any(value.kind == "number" for _, value in made)
    return Numbers(
        frozenset(number for number in numbers if isinstance(number, int | float)),
        is_data=is_number and (not made or any(number is None and value.host for number, value in made)),
        is_float=any(one.kind == "float" for one in seen) or any(v.host and v.dtype == "float" for _, v in made),
        is_state=isinstance(region.source_of(syntax.load(name)), ast.Attribute | ast.Subscript),
    )


def _why_it_differs(node: ast.BinOp | ast.Compare, left: Numbers | None, right: Numbers | None, facts: Facts) -> str:
    both = (left or Numbers()) | (right or Numbers())
    rounds = "is computed by Python in 64 bits, and in 32 it could come out otherwise"
    if isinstance(node, ast.Compare):
        is_computed = any(isinstance(side, ast.BinOp) for side in (node.left, *node.comparators))
        is_exact = isinstance(node.ops[0], ast.Eq | ast.NotEq) and both.is_data
        is_large = any(abs(number) > limits.EXACT_IN_FLOAT32 for number in both.examples)
        return rounds if both.is_float and (is_computed or is_exact or is_large) else ""
    if both.is_float or facts.value(node).dtype == "float":
        firsts, seconds = (
            side.examples if side else {syntax.literal(part)} - {None}
            for side, part in ((left, node.left), (right, node.right))
        )
        match node.op:
            case ast.FloorDiv() | ast.Mod():
                return rounds
            case ast.Sub():
                is_near = any(a and b and 0 < abs(a - b) < NEAR * abs(a) for a in firsts for b in seconds)
                may_be_near = both.is_data or (left and right and both.is_state)
                return rounds if is_near or (may_be_near and both.is_float) else ""
        is_extreme = any(n and not 1 / _FAR_FROM_ONE < abs(n) < _FAR_FROM_ONE for n in both.examples)
        return rounds if is_extreme and not isinstance(node.op, ast.Add) else ""
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Pow) and _is_a_decay(node.left, facts):
        return ""
    factors = [syntax.integer(side) or 0 for side in (node.left, node.right)]
    is_large = both.is_data or any(abs(number) >= limits.LARGE_FACTOR for number in both.examples)
    grows = isinstance(node.op, ast.Pow | ast.LShift) and (right is not None or is_large)
    if grows or (
        isinstance(node.op, ast.Mult)
        and (max(map(abs, factors)) >= limits.LARGE_FACTOR or (left and right and is_large))
    ):
        return "is exact in Python, and could overflow or truncate in 32 bits"
    return ""


def _is_a_decay(base: ast.expr, facts: Facts) -> bool:
    """Such as Adam's `beta`, whose powers shrink. It is far enough from 1 to be told from that in 32 bits."""
    seen = facts.scope.run.at(syntax.line_of(base), path) if (path := syntax.path_of(base)) else ()
    return bool(seen) and all(isinstance(one.scalar, float) and 0 < one.scalar < 1 - NEAR for one in seen)


def _require_narrow(region: Region, name: str) -> None:
    """An argument is cut to 32 bits on the way in, so the original must not have used its full width."""
    value = region.facts.value(syntax.load(name))
    seen = [one for _, one in region.recorded_parts(name)]
    node = region.scope.node
    documentation = (ast.get_docstring(node) or "") if isinstance(node, ast.FunctionDef) else ""
    if seen:
        wide = any(
            (one.kind == "numpy" and one.dtype.endswith(("64", "128")))
            or (isinstance(one.scalar, int | float) and limits.EXACT_IN_FLOAT32 < abs(one.scalar) < float("inf"))
            for one in seen
        )
    else:
        described = re.search(rf"\b{name}\b.*(numpy|float64|int64)", documentation, re.IGNORECASE)
        wide = bool(value.kind == "numpy" or described or Named.CLOCK_TIME.fits(name))
    wide = wide or any(
        (one.kind == "numpy" or one.wide) and one.rank != 0
        for one in region.passed(name)
        if not seen or seen[0].kind == "jax"
    )
    use = next(_bare_uses(region, name), None)
    if wide and use:
        reason = f"{quoted(use)} is computed in 64 bits, and jit would first round `{name}` to 32"
        raise Blocked(use, reason, "do that step in the caller, and jit the rest")
    if use and not seen and value.kind != "number":
        region.site.rely_on(Predicate.ARRAY_OR_NARROW, name)


def _bare_uses(region: Region, name: str) -> Iterator[ast.expr]:
    """The operations on an input in which no JAX array takes part, in the functions that it is passed to as well."""
    bare = {name}

    def is_bare(node: ast.expr, facts: Facts) -> bool:
        calls = (part for part in names.walk(node) if isinstance(part, ast.Call))
        is_converted = any(_is_of_jax(call, facts) or _callees(call, facts) for call in calls)
        operands = [
            part for part in names.walk(node, ast.Attribute | ast.Call | ast.Subscript) if isinstance(part, ast.expr)
        ]
        is_converted |= isinstance(node, ast.BinOp) and any(is_jax_array(part, facts) for part in operands)
        read = (word for word in bare & names.reads(node) if not _is_made_by_jax(word, facts))
        return any(read) and not is_converted and facts.value(node).stage > 0

    def is_jax_array(node: ast.expr, facts: Facts) -> bool:
        path = syntax.path_of(node)
        if isinstance(node, ast.Subscript) and not path:
            path = syntax.path_of(node.value)
        parts = facts.scope.run.parts_at(syntax.line_of(node), path) if path and path not in bare else ()
        kinds = {seen.kind for _, seen in parts}
        return "jax" in kinds and kinds <= {"jax", "list", "tuple", "dict"}

    for node, facts in region.points:
        if isinstance(node, ast.Assign) and is_bare(node.value, facts):
            bare.update(names.binds(node.targets))
        elif isinstance(node, ast.BinOp | ast.Compare) and is_bare(node, facts):
            partners = names.reads(node) - bare
            is_met = any(is_jax_array(part, facts) for part in names.children(node) if isinstance(part, ast.expr))
            if not (is_met or any(one.kind == "jax" for other in partners for one in region.recorded(other))):
                yield node
        elif isinstance(node, ast.Call) and (callees := _callees(node, facts)):
            for callee in callees:
                given = callee.arguments(node) or dict.fromkeys(callee.parameters, node)
                bare.update(word for word, value in given.items() if value is node or is_bare(value, facts))
        elif isinstance(node, ast.Call) and is_bare(node, facts) and not _only_arranges(node, facts):
            yield node


def _is_made_by_jax(name: str, facts: Facts) -> bool:
    """By now, in a function that has set the variable anew."""
    value = facts.value(syntax.load(name))
    is_guessed = any(told.kind == "array" for told in value.basis)
    is_sure = value.kind == "array" and value.surely_traced and not (value.host or is_guessed)
    return is_sure and name in names.binds(facts.scope.body)


def _only_arranges(node: ast.Call, facts: Facts) -> bool:
    call = facts.call(node)
    return call is not None and call.name in ("reshape", "flatten", "ravel", "squeeze", "transpose", "len", "zip")


def _is_of_jax(call: ast.Call, facts: Facts) -> bool:
    """Or of what one of its transformations has made."""
    function = call.func.func if isinstance(call.func, ast.Call) else call.func
    return (facts.qualified(function) or "").startswith(("jax", "flax.linen."))


def _callees(call: ast.Call, facts: Facts) -> list[Scope]:
    is_written = not (syntax.is_generated(call) or facts.call(call))
    return [edge.callee for edge in calls_at(call, facts.scope)] if is_written else []
