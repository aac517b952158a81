"""The state of a step that lives in objects and containers: where it is, and what kind of value."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from jaxrewrite.api import (
    Block,
    Blocked,
    Facts,
    Lifetime,
    Scope,
    Seen,
    callee_of,
    classes_of,
    facts_at,
    is_traced,
    members_named,
    names,
    origins_of,
    places_of,
    quoted,
    syntax,
)
from jaxrewrite_transforms.shared.jitting.accesses import EACH, Access, Holder, accesses

_KEEP_IT = "give the value to the method and have it returned"
_DEEPEST = 3


Kind = Literal["arrays", "count", "number", "list", "dict", "setting"]
"""A `list` or a `dict` is changed in place. A `count` only goes up by one, and a `setting` is a static argument."""


@dataclass(frozen=True)
class Slot:
    """An attribute of one object or of each in a list, or else all the items of a list or a dict."""

    holder: Holder
    field: str | None
    stores: tuple[Access, ...]
    """All that are made while the step's `jit` lasts, as far as that is a loop, and else those of the step."""
    kind: Kind
    is_set: bool
    """Whether the step stores to it, and does not only read what the rest of the loop has stored."""
    is_read: bool
    """Whether the step may need what was there before."""
    is_always_there: bool
    examples: tuple[float, ...] = ()
    """Of a number, as recorded."""

    @property
    def path(self) -> str:
        return f"{self.holder.path}.{self.field}" if self.field else self.holder.path

    @property
    def word(self) -> str:
        return self.field or self.stores[0].word

    @property
    def has_dicts(self) -> bool:
        return any(seen.kind == "dict" for store in self.stores for _, seen in _after(store))

    @property
    def is_plain(self) -> bool:
        """Whether it can be read and assigned like a variable."""
        return bool(self.field) and EACH not in self.holder.steps and (self.is_always_there or not self.is_read)


def place_of(node: ast.AST, scope: Scope) -> tuple[object, ...]:
    """It names a node in the user's tree and in a rewritten one alike."""
    return scope.module.file, type(node), *(getattr(node, name, 0) for name in node._attributes)


def slots_of(block: Block, points: Sequence[ast.AST], lifetime: Lifetime, own: frozenset[str]) -> list[Slot]:
    """What the loop stores to, of all that a part of its body reads or stores. `own` names what that part makes."""
    scope = lifetime.scope
    inside = [one for one in accesses(block, scope) if not (one.holder and one.holder.is_among(own, scope))]
    read = [node for node in points if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load)]
    words = {node.attr for node in read}
    around = (one for one in accesses(lifetime.statement, scope) if one.is_store and one.word in words)
    around = (one for one in around if not (one.holder and one.holder.is_among(own, scope)))
    grouped: dict[tuple[Holder, str | None], list[Access]] = {}
    for store in dict.fromkeys([*(one for one in inside if one.is_store), *around]):
        grouped.setdefault((_placed(store, lifetime), getattr(store.node, "attr", None)), []).append(store)
    followed = {place_of(one.node, scope) for one in inside}
    unfollowed = {node.attr for node in read if place_of(node, scope) not in followed}
    return [
        Slot(
            holder,
            field,
            tuple(stores),
            kind_stored(stores, scope),
            is_set=any(store in inside for store in stores),
            is_read=not field or field in unfollowed or not is_set_first(stores, inside),
            examples=numbers_in(seen for store in stores for _, seen in _after(store)),
            is_always_there=is_made_with(stores[0]) or _is_set_before(holder, stores[0].word, lifetime),
        )
        for (holder, field), stores in grouped.items()
    ]


def numbers_in(values: Iterable[Seen]) -> tuple[float, ...]:
    return tuple(seen.scalar for seen in values if isinstance(seen.scalar, int | float))


def _placed(store: Access, lifetime: Lifetime) -> Holder:
    holder, scope, is_item = store.holder, lifetime.scope, isinstance(store.node, ast.Subscript)
    if (
        holder is None
        or scope.home_of(holder.root) is not holder.owner
        or holder.root in names.binds(lifetime.statement)
        or holder.steps.count(EACH) > (not is_item)
        or _is_replaced(holder, lifetime)
    ):
        reason = f"`{store.scope.name}` stores to {quoted(store.node)}, which may be another object at each step"
        raise Blocked(lifetime.statement, reason, _KEEP_IT)
    if any(one.is_property for one in members_named(store.scope.module, store.word)):
        raise Blocked(lifetime.statement, f"{quoted(store.node)} is a property, and its setter may do more", _KEEP_IT)
    return holder


def _is_replaced(holder: Holder, lifetime: Lifetime) -> bool:
    """Whether the loop puts another object there. A trace keeps which names led to the same one."""
    words = (step[1:] for step in holder.steps if step.startswith("."))
    writes = (write for word in words for write, _ in lifetime.writes_to_attribute(lifetime.scope.module, word))
    return any(
        isinstance(getattr(write, "ctx", None), ast.Store) and isinstance(write, ast.Attribute) for write in writes
    )


def is_set_first(stores: Sequence[Access], inside: Sequence[Access]) -> bool:
    """Whether the step is sure to store the attribute before it reads it, as with a result left for a later method."""
    own = [one for one in inside if one.word == stores[0].word and (one in stores or not one.is_store)]
    if not (own and own[0].is_store and own[0].holder):
        return False
    if EACH not in own[0].holder.steps:
        return own[0].is_sure
    # The objects of a list may be of several classes, and each class has to set what its own methods read.
    classes, having = classes_of(own[0].scope.project), set[ast.ClassDef | None]()
    for one in own:
        if one.is_store and one.sweep and not classes.overrides(one.scope):
            having.add(one.scope.owner)
        elif not (one.sweep and one.holder == own[0].holder and one.scope.owner in having):
            return False
    return True


def is_made_with(access: Access) -> bool:
    """Whether every class that the object may have is sure to give it that attribute."""
    classes = classes_of(access.scope.project)

    def sets(cls: ast.ClassDef, method: Scope, depth: int = 0) -> bool:
        if _always_sets(method.body, f"{method.receiver}.{access.word}"):
            return True
        plain = itertools.takewhile(lambda one: not syntax.loop_exits([one]), method.body if depth < _DEEPEST else ())
        calls = (one.value.func for one in plain if isinstance(one, ast.Expr) and isinstance(one.value, ast.Call))
        own = (
            one.attr for one in calls if isinstance(one, ast.Attribute) and syntax.text(one.value) == method.receiver
        )
        return any(sets(cls, helper, depth + 1) for word in own if (helper := classes.member(cls, word)))

    def has_it(cls: ast.ClassDef) -> bool:
        makers = [maker for one in classes.lineage(cls) if (maker := classes.member(one, "__init__"))]
        for maker in makers:
            if sets(cls, maker):
                return True
            if "__init__" not in maker.words:
                return False
        return not makers and any(name == access.word for name, _, _ in classes.fields(cls))

    found = [origin.what for origin in origins_of(access.node.value, access.scope)]
    return bool(found) and all(
        isinstance(cls, ast.ClassDef) and (classes.is_abstract(cls) or has_it(cls)) for cls in found
    )


def _is_set_before(holder: Holder, word: str, lifetime: Lifetime) -> bool:
    earlier = [one for one in lifetime.scope.body if (one.end_lineno or 0) < syntax.line_of(lifetime.statement)]
    return _always_sets(earlier, f"{holder.path}.{word}")


def _always_sets(block: Block, path: str) -> bool:
    def sets(statement: ast.stmt) -> bool:
        if isinstance(statement, ast.If):
            return all(names.always_leaves(a) or _always_sets(a, path) for a in (statement.body, statement.orelse))
        nodes = () if syntax.blocks_of(statement) else names.walk(statement)
        return any(isinstance(getattr(n, "ctx", None), ast.Store) and syntax.path_of(n) == path for n in nodes)

    return any(map(sets, block))


def require_traceable(slot: Slot, points: Sequence[tuple[ast.AST, Facts]], at: Block) -> None:
    """A Python number becomes a tracer, of which the analysis of the callees knows nothing."""
    if slot.kind not in ("number", "count"):
        return
    if not slot.is_plain or (slot.is_set and slot.kind == "number"):
        reason = f"Python keeps `{slot.path}` in 64 bits, and a compiled step would keep 32"
        raise Blocked(at, reason, "update it in the loop itself")
    if slot.is_set and is_traced(slot.holder.owner):
        reason = f"`{slot.path}` is a Python integer, and under the caller's jit a step could not hand it back as one"
        raise Blocked(at, reason, "count outside the step")
    for node, facts in points:
        needs = [*names.nodes_of(getattr(node, "test", [])), *names.nodes_of(getattr(node, "iter", []))]
        needs += [node.slice] if isinstance(node, ast.Subscript) else []
        if (call := facts.call(node)) and not callee_of(call.node.func, facts):
            needs += call.concrete_arguments() if call.library == "jax" else call.args
        if read := next((part for part in names.walk(needs) if getattr(part, "attr", "") == slot.field), None):
            reason = f"in `{facts.scope.name}`, Python needs the value of {quoted(read)}, which keeps changing"
            raise Blocked(at, reason, "make that test in the loop itself")


def kind_stored(stores: Sequence[Access], scope: Scope) -> Kind:
    """`jit` takes and returns only arrays, in containers that it rebuilds."""
    target, seen = stores[0].node, [pair for store in stores for pair in _after(store)]
    wholes = {one.kind for is_whole, one in seen if is_whole}
    values = [_stored_kind(store) for store in stores]
    if isinstance(target, ast.Attribute) and wholes and wholes <= {"int", "float"}:
        return "count" if wholes == {"int"} and all(map(_counts, stores)) else "number"
    trees = [one for is_whole, one in seen if is_whole and one.role == "tree"]
    is_odd = not trees and any(one.kind not in ("jax", "list", "tuple", "dict", "none") for _, one in seen)
    is_container = isinstance(target, ast.Attribute) or wholes in ({"list"}, {"dict"})
    if is_odd or not is_container or {"number", "numpy", "str", "callable"} & {*values} or not (seen or all(values)):
        reason = f"`{stores[0].scope.name}` stores to {quoted(target)} a value that is not always a JAX array"
        raise Blocked(target if stores[0].scope is scope else [], reason, "keep that store outside the step")
    return "arrays" if isinstance(target, ast.Attribute) else "list" if "list" in wholes else "dict"


def _after(store: Access) -> Iterator[tuple[bool, Seen]]:
    """What the run had there when the function that stores ended: the whole, and its parts."""
    path = syntax.path_of(store.node if isinstance(store.node, ast.Attribute) else store.node.value)
    parts = store.scope.run.parts_left(path) if path else ()
    return ((other == path, seen) for other, seen in parts)


def _statement_of(store: Access) -> ast.AST | None:
    above = places_of(store.scope).above(store.node)
    return next((node for node in above if isinstance(node, ast.stmt)), None)


def _stored_kind(store: Access) -> str:
    """By the text. Empty if that does not show it to be traced, or else what it is."""
    statement = _statement_of(store)
    if not isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign) or statement.value is None:
        return ""
    value = facts_at(statement.value, store.scope).value(statement.value)
    is_added = isinstance(statement, ast.AugAssign) and value.kind in ("number", "numpy")
    return "" if is_added or (value.kind == "unknown" and not value.traced) else value.kind


def _counts(store: Access) -> bool:
    """`self.steps += 1`, which 32 bits hold exactly for as long as a loop in Python can run."""
    match _statement_of(store):
        case ast.AugAssign(_, ast.Add(), step):
            return syntax.integer(step) == 1
        case ast.Assign([target], ast.BinOp(left, ast.Add(), step)):
            return syntax.same(target, left) and syntax.integer(step) == 1
    return False
