"""A jitted step that is defined just before its loop. It closes over all that the loop leaves alone, such as a model,
an optimiser or `self`, and so is compiled again each time that the loop starts."""

from __future__ import annotations

import ast
import math
from dataclasses import replace

from jaxrewrite.api import Block, Blocked, Lifetime, fresh_containers, names, syntax
from jaxrewrite_transforms.eager.step_call import Passing
from jaxrewrite_transforms.eager.step_function import Helper, Span, body_of, finished, parameter_for
from jaxrewrite_transforms.shared.jitting.region import Region
from jaxrewrite_transforms.shared.jitting.state import Slot, require_traceable, slots_of

_LARGE = 10_000
"""Elements from which on an array is passed: as a constant, XLA would copy it and compute on it while compiling."""


def helper_for(span: Span, lifetime: Lifetime) -> Helper:
    whole = Region(span.site, span.block, span.facts, ())
    own = fresh_containers(span.block, span.facts) - names.live_before(span.block)
    slots = slots_of(span.block, [node for node, _ in whole.points], lifetime, own)
    fields: dict[str, str] = {}
    for slot in (slot for slot in slots if _is_only_spelt_here(slot, whole)):
        fields[slot.path] = parameter_for(slot.path, span, set(fields.values()))
    slots = [slot for slot in slots if slot.path not in fields]
    if any(slot.is_set for slot in slots) and isinstance(span.block[-1], ast.Return):
        raise Blocked(span.block[-1], "it sets an attribute and then returns, and a jitted function cannot do both")
    for slot in slots:
        require_traceable(slot, whole.points, span.block)
    body, inside, targets = body_of(span, fields)
    held = {slot.holder.root for slot in slots}
    variables = (name for name in _in_order(body, span) if name not in held and _is_passed(name, whole, lifetime))
    inputs = tuple(dict.fromkeys([*(name for name in fields.values() if name in names.live_before(body)), *variables]))
    if unbound := next((name for name in inputs if not inside.is_bound(name)), None):
        raise Blocked(body, f"`{unbound}` may have no value yet where the jitted step would be called")
    paths = {name: path for path, name in fields.items()}
    region = span.region(body, inside, inputs, paths=paths, varying=frozenset(inputs))
    return finished(replace(region, lifetime=lifetime, slots=tuple(slots), is_hot=True), targets)


def _in_order(body: Block, span: Span) -> list[str]:
    """The variables that it needs. Those that it also sets come first, as they do in its result."""
    needed = names.live_before(body) & (span.facts.bound.keys() | span.facts.scope.locals)
    read = [node.id for node in names.walk(body) if isinstance(node, ast.Name)]
    return [name for name in dict.fromkeys([*names.binds(span.block), *read]) if name in needed]


def _is_passed(name: str, region: Region, lifetime: Lifetime) -> bool:
    scope, seen = lifetime.scope, region.recorded(name)
    if not scope.owner_of(name) or name in names.binds(lifetime.statement) or name in names.binds(region.block):
        return True
    if seen and all(one.kind == "jax" for one in seen) and any(math.prod(one.shape) >= _LARGE for one in seen):
        return True
    is_data = bool(seen) and all(one.kind in ("jax", "numpy", "list", "dict", "int", "float") for one in seen)
    return is_data and bool(lifetime.writes_to_variable(scope.home_of(name), name))


def _is_only_spelt_here(slot: Slot, region: Region) -> bool:
    """Then a plain variable can stand for it."""
    own = set(names.walk(region.block))
    uses = [node for node, _ in region.points if isinstance(node, ast.Attribute) and node.attr == slot.field]
    is_kept = slot.is_set and slot.kind != "arrays"
    return bool(uses) and not is_kept and all(node in own and syntax.path_of(node) == slot.path for node in uses)


def written(helper: Helper, what: str, padding: str) -> tuple[Block, Block]:
    """The definitions that go before the loop, and the statements that call the step."""
    # `jax.jit(f)` would be shorter, but it finds what an earlier run of the loop has compiled for `f`.
    passing, name = Passing(helper, padding), helper.region.site.fresh(what, f"compiled_{what}")
    return [*passing.accessors, passing.definition(name)], passing.calling(name)
