"""Objects in a `jit` that outlives the call. As a static argument, an object would keep the values that it first had.

So the jitted function is given the class, and each attribute that its code reads. From those it builds an object of
its own, on which the user's methods run as they are.
"""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import dataclass, field

from jaxrewrite.api import (
    Blocked,
    Scope,
    Seen,
    ancestry,
    attribute_is_stored,
    attribute_may_change,
    callee_of,
    classes_of,
    facts_at,
    fresh_containers,
    has_64_bits,
    is_jitted,
    is_layer,
    names,
    origins_of,
    pack,
    places_of,
    quoted,
    syntax,
)
from jaxrewrite_transforms.shared.jitting import state
from jaxrewrite_transforms.shared.jitting.accesses import WHOLE, Access, Holder, accesses
from jaxrewrite_transforms.shared.jitting.region import Region
from jaxrewrite_transforms.shared.jitting.state import Slot, place_of

_NAMESPACES = ("argparse.Namespace", "types.SimpleNamespace")
_SEEING_ALL = ("getattr", "hasattr", "vars", "__dict__", "id")
_HOOKS = ("__getattr__", "__getattribute__", "__setattr__", "__new__", "__del__")
_PASS_VALUES = "move the arithmetic into a function that is given the values it reads"


@dataclass
class Rebuilt:
    objects: list[Holder] = field(default_factory=list)
    """Each after the one that holds it."""
    slots: list[Slot] = field(default_factory=list)
    given: frozenset[object] = frozenset()

    @property
    def roots(self) -> set[str]:
        return {holder.root for holder in self.objects}


def rebuilt_for(region: Region, roots: Sequence[str]) -> Rebuilt:
    """Raises `Blocked` unless each use of these variables is followed."""
    scope, result = region.scope.original, Rebuilt()
    own = fresh_containers(region.block, region.facts) - names.live_before(region.block)
    inside = [one for one in accesses(region.block, scope) if not (one.holder and one.holder.is_among(own, scope))]
    result.objects = [Holder(scope, root) for root in roots]
    uses: dict[tuple[Holder, str], list[Access]] = {}
    others = set()
    for access in inside:
        holder = access.holder
        if not (holder and holder.owner is scope and holder.root in roots):
            others.add(place_of(access.node, access.scope))
        elif leaf := _leaf_of(access, holder, region, result.objects):
            uses.setdefault(leaf, []).append(access)
    for holder in result.objects:
        _require_plain_class(holder, region)
    result.slots = [_slot(holder, word, found, inside, region) for (holder, word), found in uses.items()]
    _require_no_aliases(result.slots, region)
    for node, facts in region.points:
        word = getattr(node, "id", getattr(node, "attr", ""))
        if word in _SEEING_ALL:
            raise Blocked(
                region.block, f"{quoted(node)} in `{facts.scope.name}` may look at any attribute", _PASS_VALUES
            )
    settings = {slot.path for slot in result.slots if slot.kind == "setting"}
    below = (one for one in inside if one.holder and any(one.holder.path.startswith(path) for path in settings))
    others |= {place_of(one.node, one.scope) for one in below if one.holder not in result.objects}
    result.given = frozenset({place_of(one.node, one.scope) for one in inside} - others)
    return result


def is_plain_object(seen: Sequence[Seen]) -> bool:
    """Of a class of the project's, and no pytree."""

    def is_one(one: Seen) -> bool:
        is_own = ":" in one.made_by and not one.is_function
        return one.kind in ("object", "callable") and one.role != "tree" and (is_own or one.made_by in _NAMESPACES)

    return bool(seen) and all(map(is_one, seen))


def _classes(holder: Holder) -> list[ast.ClassDef]:
    origins = origins_of(pack([holder.path]), holder.owner)
    return [one.what for one in origins if isinstance(one.what, ast.ClassDef)]


def _leaf_of(access: Access, holder: Holder, region: Region, objects: list[Holder]) -> tuple[Holder, str] | None:
    """The attribute that has to be passed for this access. The objects on the way there are added."""
    here, project = Holder(holder.owner, holder.root), holder.owner.project
    for step in (*holder.steps, f".{access.word}" if isinstance(access.node, ast.Attribute) else "[]"):
        word = step[1:]
        if not step.startswith(".") or word.startswith("__"):
            raise Blocked(
                region.block,
                f"`{access.scope.name}` uses `{here.path}` as a whole, and jit can only be given its attributes",
                _PASS_VALUES,
            )
        seen = region.recorded(f"{here.path}{step}")
        if members := [member for cls in _classes(here) if (member := classes_of(project).member(cls, word))]:
            is_kept = any("cache" in name for member in members for name in member.decorators)
            is_read_only = all(member.is_property for member in members) and not access.is_store
            is_replaced = not is_read_only and (seen or attribute_is_stored(holder.owner.module, word))
            gives_object = here != holder and members[0].is_property and not all(map(_gives_an_array, members))
            if is_kept or is_replaced or gives_object:
                raise Blocked(
                    region.block,
                    f"`{here.path}{step}` is cached or can be replaced, and jit would keep the first version",
                    _PASS_VALUES,
                )
            return None
        if not is_plain_object(seen) or any(is_layer(holder.owner.module, cls) for cls in _classes(here.then(step))):
            return here, word
        here = here.then(step)
        objects += [here] * (here not in objects)
    if access.is_store:
        raise Blocked(region.block, f"it stores an object to {quoted(access.node)}", _PASS_VALUES)
    return None


def _gives_an_array(getter: Scope) -> bool:
    results = [node.value for node in getter.own_nodes if isinstance(node, ast.Return) and node.value]
    return all(facts_at(result, getter).value(result).kind == "array" for result in results)


def _require_plain_class(holder: Holder, region: Region) -> None:
    classes, found = classes_of(holder.owner.project), _classes(holder)
    family = [one for cls in found for one in classes.lineage(cls)]
    has_slots = any("slots" in syntax.text(part) for cls in family for part in _declarations(cls))
    has_hooks = any(classes.member(cls, hook) for cls in found for hook in _HOOKS)
    bases = {base for cls in found for base in ancestry(classes.homes[cls], cls)}
    is_foreign = any(base.startswith(("flax.", "haiku.", "torch.")) or base.endswith("NamedTuple") for base in bases)
    is_namespace = all(one.made_by in _NAMESPACES for one in region.recorded(holder.path))
    if has_slots or has_hooks or is_foreign or not (found or is_namespace):
        raise Blocked(
            region.block,
            f"`{holder.path}` has slots, hooks or a library's base class, so jit cannot rebuild it from its attributes",
            _PASS_VALUES,
        )


def _declarations(cls: ast.ClassDef) -> list[ast.expr]:
    return [*cls.decorator_list, *(target for one in cls.body for target in getattr(one, "targets", ()))]


def _slot(holder: Holder, word: str, uses: list[Access], inside: list[Access], region: Region) -> Slot:
    stores = [one for one in uses if one.is_store]
    is_whole = all(one.holder == holder and isinstance(one.node, ast.Attribute) for one in stores)
    is_of_items = all(one.holder == holder.then(f".{word}") and isinstance(one.node, ast.Subscript) for one in stores)
    if not (is_whole or is_of_items):
        raise Blocked(region.block, f"it stores to a part of `{holder.path}.{word}`", _PASS_VALUES)
    parts = region.recorded_parts(f"{holder.path}.{word}")
    is_read = not (stores and is_whole and state.is_set_first(stores, inside))
    reads = [one for one in uses if one.holder == holder]
    if is_read and not (parts and any((one.is_sure and not one.is_store) or state.is_made_with(one) for one in reads)):
        raise Blocked(
            region.block,
            f"`{holder.path}.{word}` is not set on every object that can get here, so it cannot be passed to jit",
            "set it in `__init__`",
        )
    kind = state.kind_stored(stores, holder.owner) if stores else _kind_read(f"{holder.path}.{word}", uses, region)
    examples = state.numbers_in(seen for _, seen in parts)
    slot = Slot(holder, word, tuple(stores), kind, bool(stores), is_read, is_always_there=True, examples=examples)
    state.require_traceable(slot, region.points, region.block)
    return slot


def _kind_read(path: str, uses: list[Access], region: Region) -> state.Kind:
    seen, scope = region.recorded(path), region.scope
    kinds, parts = {one.kind for one in seen}, [one for _, one in region.recorded_parts(path)]
    if kinds <= {"int", "float"}:
        is_fixed = not attribute_may_change(scope.module, path.rpartition(".")[2])
        is_alike = len({one.scalar for one in seen}) <= (1 if "float" in kinds else 2)
        return "setting" if is_fixed and is_alike else "number" if "float" in kinds else "count"
    if not any(one.kind in ("jax", "numpy") or one.role == "tree" for one in parts):
        return "setting"
    if any(one.kind in ("int", "float", "bool") for one in parts) and not all(one.role == "tree" for one in seen):
        raise Blocked(
            region.block,
            f"`{path}` is sometimes an array and sometimes a Python number, and jit needs one kind",
            _PASS_VALUES,
        )
    for use in uses if any(one.kind == "numpy" for one in parts) else ():
        if use.word != WHOLE and not _meets_jax_at_once(use):
            reason = f"`{use.scope.name}` computes on `{path}` with NumPy, where jit would use JAX and 32 bits"
            raise Blocked(region.block, reason, "make it a JAX array")
    return "arrays"


def _meets_jax_at_once(use: Access) -> bool:
    """Whether a NumPy array is converted where it is read, as it would be on its way into `jit`."""
    places = places_of(use.scope)
    user: ast.AST | None = use.node
    while isinstance(user, ast.Attribute | ast.Subscript | ast.keyword):
        if getattr(user, "attr", "") in ("shape", "ndim", "size"):
            return True
        user = places.parents.get(user)
    if not isinstance(user, ast.BinOp | ast.Call):
        return False
    facts = facts_at(user, use.scope)
    callee = callee_of(user.func, facts) if isinstance(user, ast.Call) else None
    is_jax = facts.value(user).kind == "array" and not facts.value(user).host
    return is_jitted(callee) if callee else is_jax or (has_64_bits(use.scope) and not facts.call(user))


def _require_no_aliases(slots: list[Slot], region: Region) -> None:
    """Two names for one object, or for one list, would become two objects."""
    module = region.scope.module
    for changed in (slot for slot in slots if slot.is_set):
        for other in (slot for slot in slots if slot is not changed):
            is_like = any(one.kind == changed.kind for one in region.recorded(other.path)) and not other.is_set
            if other.field == changed.field or (is_like and attribute_may_change(module, other.word)):
                raise Blocked(
                    region.block,
                    f"`{changed.path}` and `{other.path}` may be the same object, and jit would make two of it",
                    _PASS_VALUES,
                )
