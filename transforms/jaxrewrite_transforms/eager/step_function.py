"""Statements that go into a jitted function of their own: what that takes, returns and leaves to its caller."""

from __future__ import annotations

import ast
import keyword
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from jaxrewrite.api import (
    Block,
    Blocked,
    Facts,
    PassedOver,
    Seen,
    Site,
    is_written_in_place,
    names,
    origins_of,
    pack,
    quoted,
    syntax,
    tidy,
)
from jaxrewrite_transforms.eager import ragged
from jaxrewrite_transforms.eager.host_results import host_results
from jaxrewrite_transforms.shared.iteration.summary import unconditional
from jaxrewrite_transforms.shared.jitting import hazards, host_numbers, key_order
from jaxrewrite_transforms.shared.jitting.accesses import Holder
from jaxrewrite_transforms.shared.jitting.region import Region
from jaxrewrite_transforms.shared.jitting.tracing import made_traceable


@dataclass(frozen=True)
class Span:
    """Some statements of a block, in their place."""

    site: Site
    block: Block
    facts: Facts
    live: frozenset[str]
    """The names that are read after it."""
    varying: frozenset[str]
    """Those that the Python loops around it change."""
    is_hot: bool = False
    taken_from: Mapping[str, str] = field(default_factory=dict)

    def region(self, block: Block, facts: Facts, inputs: Sequence[str] = (), **details: Any) -> Region:
        numbers = (
            name for name in self.varying.intersection(inputs) if facts.value(syntax.load(name)).kind == "number"
        )
        details |= {"counters": frozenset(numbers), "is_hot": self.is_hot, "taken_from": self.taken_from}
        return Region(self.site, block, facts, tuple(inputs), **details)


@dataclass(frozen=True)
class Helper:
    region: Region
    """Its body, which returns what the code after it needs."""
    static: list[str]
    targets: list[ast.expr]
    """What the call assigns to. Empty if the call is returned."""
    objects: tuple[Holder, ...] = ()
    """Those that it builds from its arguments."""
    padded: tuple[ragged.Padded, ...] = ()

    @property
    def arguments(self) -> list[str]:
        """A step may still be reading a NumPy array when the code after it writes to that."""
        region = self.region
        return [region.paths.get(name, name) + ".copy()" * _is_a_buffer(name, region) for name in region.inputs]


def _is_a_buffer(name: str, region: Region) -> bool:
    source, scope = region.taken_from.get(name) or region.paths.get(name, name), region.scope.original
    is_numpy = any(seen.kind == "numpy" and seen.shape for seen in region.recorded(name))
    return is_numpy and is_written_in_place(pack([source]), scope)


def body_of(span: Span, fields: dict[str, str]) -> tuple[Block, Facts, list[ast.expr]]:
    """With a variable for each of these paths, and a `return`. Also what holds at its start, and the call's targets."""
    block, facts, last = span.block, span.facts, span.block[-1]
    if syntax.loop_exits(block[:-1] if isinstance(last, ast.Return) else block):
        raise Blocked(last, "a `return`, `break` or `continue` in it cannot move into a jitted function")
    if "super" in names.reads(block):
        raise Blocked(block, "`super()` only works in the method itself")
    for node in names.walk(block):
        if (grown := syntax.appended(node)) and grown[0] in span.live and grown[0] in names.live_before(block):
            raise Blocked(node, f"it appends to `{grown[0]}`, and a jitted function would get a copy of that list")
    stored = [path for path in fields if is_stored(path, block)]
    inside = facts.binding({name: facts.value(pack([path])) for path, name in fields.items()})
    body = syntax.replace(block, lambda node: as_variable(node, fields))
    if isinstance(last, ast.Return):
        if stored:
            raise Blocked(last, "it sets an attribute and then returns, and a jitted function cannot do both")
        return body, inside, []
    outputs = [name for name in names.binds(block) if name in span.live]
    results, after = [*outputs, *(fields[path] for path in stored)], inside.after(body)
    arrays = {
        name for statement in block if was_seen_to_give_arrays(statement, facts) for name in names.binds(statement)
    }
    for name in results:
        kind = after.value(syntax.load(name)).kind
        if kind in ("number", "callable") or (kind == "numpy" and name not in arrays) or not after.is_bound(name):
            raise Blocked(last, f"`{name}` is not always a JAX array, and jit returns nothing else")
    for name in filter(_other_names(block).__contains__, outputs):
        seen = [one[name].kind for s in block for one in facts.scope.run.bound_at(syntax.line_of(s)) if name in one]
        is_array = set(seen) == {"jax"} if seen else after.value(syntax.load(name)).kind == "array"
        if not is_array and is_written_in_place(syntax.load(name), facts.scope.original):
            raise Blocked(last, f"`{name}` is another name for what is changed in place, and jit would return a copy")
    plain = [name for name in results if after.value(syntax.load(name)).kind != "dict"]
    # Only the last statement: one after it may call a method that changes what it reads.
    body[-1:] = tidy.inline([body[-1], ast.Return(pack(results))], plain if len(results) == 1 else ())
    return body, inside, [pack([target]) for target in (*outputs, *stored)]


def _other_names(block: Block) -> set[str]:
    """The variables that it may set to something that was there before it."""
    pairs = (pair for node in names.walk(block) if isinstance(node, ast.stmt) for pair in syntax.definitions_in(node))
    found, own = set[str](), set(names.binds(block))
    for name, value in pairs:
        root = syntax.root_of(value) if isinstance(value, ast.Name | ast.Attribute | ast.Subscript) else None
        found.update([name] if root and (root not in own or root in found) else ())
    return found


def was_seen_to_give_arrays(statement: ast.stmt, facts: Facts) -> bool:
    """Whether all that an assignment gave its variables in the run was JAX arrays, or pytrees of them."""
    samples = facts.scope.run.bound_at(getattr(statement, "lineno", 0)) if isinstance(statement, ast.Assign) else ()

    def is_array(name: str, sample: Mapping[str, Seen]) -> bool:
        kinds = {seen.kind for path, seen in sample.items() if re.split(r"[.\[]", path)[0] == name}
        is_tree = "jax" in kinds and kinds <= {"jax", "list", "tuple", "dict", "none"}
        return is_tree or (name in sample and sample[name].role == "tree")

    bound = names.binds(statement)
    return bool(samples and bound) and all(is_array(name, sample) for sample in samples for name in bound)


def finished(region: Region, targets: list[ast.expr], static: Sequence[str] = ()) -> Helper:
    """Raises `Blocked` if it cannot go under `jit`."""
    last = region.block[-1]
    is_idle = syntax.is_generated(last) and syntax.is_constant(getattr(last, "value", last), None)
    if is_idle and not any(slot.is_set for slot in region.slots):
        raise PassedOver(region.block, "nothing reads what it computes")
    if converted := next(host_results(region.block, region.facts), None):
        raise Blocked(converted, f"{quoted(converted)} is not a JAX array, and jit returns nothing else")
    _require_no_other_name(region)
    is_ragged = region.is_hot and ragged.meets_many_shapes(region)
    region, padded = ragged.with_padding(region) if is_ragged else (region, ())
    try:
        region = made_traceable(region, ()) if region.is_hot else region
        region = _with_host_arithmetic_outside(region)
        needed = hazards.check(region, static)
    except Blocked as obstacle:
        if padded:
            given = next(iter(padded[0].wholes.values()))
            obstacle.reason = f"`{given}` keeps changing its length, and if it were padded, {obstacle.reason}"
            obstacle.advice = ragged.PAD_IT
        raise
    key_order.require_unordered_state(region, targets)
    return Helper(region, needed, targets, padded=padded)


def _require_no_other_name(region: Region) -> None:
    """A list or a dict that is passed twice becomes two, and a change to one would not show in the other."""
    scope = region.scope.original
    for slot in (slot for slot in region.slots if slot.is_set and slot.kind in ("list", "dict")):
        made = {one.what for one in origins_of(pack([slot.path]), scope)}
        for name in (name for name in region.inputs if region.paths.get(name) != slot.path):
            if any(seen.kind == slot.kind for _, seen in region.recorded_parts(name)):
                own = {one.what for one in origins_of(region.source_of(syntax.load(name)), scope)}
                if not (made and own and made.isdisjoint(own)):
                    reason = f"`{name}` may hold the same {slot.kind} as `{slot.path}`, and jit would make two of it"
                    raise Blocked(region.block, reason, "reach it by one name")


def _with_host_arithmetic_outside(region: Region) -> Region:
    """What Python computes from the inputs alone, and more exactly, is computed by the call."""
    inner = names.bound_anywhere(region.block)
    own, moved, paths = set(names.walk(region.block)), {}, dict(region.paths)
    for node, _ in host_numbers.narrowed(replace(region, site=region.site.aside()), region.inputs):
        if node in own and inner.isdisjoint(names.reads(node)) and _can_go_first(node, region.block):
            spelt = syntax.text(region.source_of(node))
            name = next((name for name, path in paths.items() if path == spelt), None)
            name = name or region.site.fresh(*_names_for(node))
            own -= set(names.walk(node))
            moved[node], paths[name] = syntax.load(name), spelt
    if not moved:
        return region
    block = syntax.replace(region.block, moved.get)
    added = {syntax.text(new): region.facts.value(node) for node, new in moved.items()}
    needed = names.live_before(block) | (set(region.inputs) - names.live_before(region.block))
    inputs = tuple(name for name in (*region.inputs, *added) if name in needed)
    varying = region.varying.union(added)
    return replace(region, block=block, facts=region.facts.binding(added), inputs=inputs, paths=paths, varying=varying)


def _can_go_first(node: ast.expr, block: Block) -> bool:
    """The call computes it always. It must not raise where a test or a loop of no steps would have skipped it."""
    if node in unconditional([one for one in block if not syntax.blocks_of(one)]):
        return True
    branches = (one for one in names.walk(block) if isinstance(one, ast.If | ast.IfExp | ast.While))
    tests = [one.test for one in branches if not syntax.is_generated(one.test)]
    tests += [one.values[0] for one in names.walk(block) if isinstance(one, ast.BoolOp)]
    shields = [test for test in tests if node not in names.walk(test)]
    parts = list(names.walk(node))
    if any(isinstance(part, ast.Subscript) and (shields or not syntax.path_of(part)) for part in parts):
        return False
    is_partial = any(isinstance(part, ast.Call) or _divides(part) for part in parts)
    return not shields or (not is_partial and names.reads(shields).isdisjoint(names.reads(node)))


def _divides(node: ast.AST) -> bool:
    match node:
        case ast.BinOp(_, ast.Div() | ast.FloorDiv() | ast.Mod(), divisor):
            return not syntax.literal(divisor)
    return False


def _names_for(node: ast.expr) -> list[str]:
    match node:
        case ast.BinOp(ast.Constant(1), ast.Sub(), ast.Name(name)):
            return [f"one_minus_{name}"]
        case ast.BinOp(ast.Name(left), ast.Sub(), ast.Name(right)):
            return [f"{left}_minus_{right}"]
        case ast.BinOp(_, op):
            return [{ast.Sub: "difference", ast.Mod: "remainder", ast.Mult: "product"}.get(type(op), "given")]
    return ["holds"]


def parameter_for(path: str, span: Span, taken: set[str]) -> str:
    """The last word of a path, if that is free."""
    scope, words = span.facts.scope, re.findall(r"[^\W\d]\w*", path)
    root, word = words[0], str(words[-1].strip("_") or words[-1])
    taken = taken | names.mentions(span.block) | scope.locals | scope.module.scope.locals
    if word in taken or keyword.iskeyword(word) or span.facts.qualified(syntax.load(word)):
        prefix = "own" if root == scope.receiver else root if len(words) > 1 else "given"
        wish = f"{prefix}_{word}"
        return span.site.fresh(wish) if wish in taken else span.site.parameter(wish)
    return word


def as_variable(node: ast.AST, fields: dict[str, str]) -> ast.AST | None:
    name = fields.get(syntax.path_of(node) or "")
    if name is None:
        return None
    variable = ast.Name(name, getattr(node, "ctx", ast.Load()))
    return variable if syntax.is_generated(node) else ast.copy_location(variable, node)


def is_stored(path: str, block: Block) -> bool:
    return any(isinstance(getattr(n, "ctx", None), ast.Store) and syntax.path_of(n) == path for n in names.walk(block))
