"""What is known of a value without running the code. "Unknown" is always an answer."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum
from itertools import count
from typing import Any, Literal
from weakref import WeakKeyDictionary

from jaxrewrite.analysis.poly import SIZE, Poly
from jaxrewrite.assumptions import Assumption, IfFalse
from jaxrewrite.language.library import Dtype


class Stage(IntEnum):
    STATIC = 0
    """Known at trace time."""
    OPEN = 1
    """Comes from a parameter: the caller may pass a Python value or a tracer."""
    TRACED = 2


Kind = Literal[
    "unknown", "number", "array", "numpy", "list", "tuple", "range", "dict", "str", "none", "callable", "object"
]
Shape = tuple[Poly | None, ...]


@dataclass(frozen=True)
class Value:
    stage: Stage = Stage.OPEN
    kind: Kind = "unknown"
    dtype: Dtype | None = None
    shape: Shape | None = None
    like: str = ""
    """Values with the same label have the same shape, even where that shape is unknown."""
    poly: Poly | None = None
    """The value of an integer."""
    items: tuple[Value, ...] | None = None
    """The items of a list or tuple of known length."""
    host: bool = True
    """Whether the original code may compute it in Python or NumPy, with their precision."""
    weak: bool = False
    """Whether it may still be a scalar that it started as, and grow to another shape or dtype later."""
    definition: Any = None
    """The `Scope` of a function, or the `ast.ClassDef` of a class or of its instance."""
    basis: frozenset[Assumption] = frozenset()
    """The evidence on which its rank and dtype rest."""
    kin: frozenset[tuple[str, int]] = frozenset()
    """The labels of arrays that it was computed from, each with how many axes it has at least gained since."""
    ragged: bool = False
    """Whether its shape may depend on the data, unless it is a scalar."""
    doubtful: bool = False
    """Whether it only counts as traced because traced values went into code, or a container, that it came out of."""
    sometimes: Kind | None = None
    """The container that it is on some paths, where its kind differs between them."""
    outline: Value | None = None
    """How the values of a dict were nested when it was written down. It may have changed since."""
    wide: bool = False
    """Whether on some path it comes from NumPy or another host library, with 64 bits."""
    is_off: bool = False
    """Whether it is a parameter that the call being followed gives as False, None or 0."""

    @property
    def rank(self) -> int | None:
        return None if self.shape is None else len(self.shape)

    @property
    def sure_dtype(self) -> Dtype | None:
        """As far as the function's own text shows it, whatever it is called with."""
        return None if any(told.is_on_dtype for told in self.basis) else self.dtype

    @property
    def sure_rank(self) -> int | None:
        """The same for its rank."""
        is_assumed = any(told.kind == "rank" and told.if_false is IfFalse.GUARDED for told in self.basis)
        return None if is_assumed else self.rank

    def settled(self) -> Value:
        """With a dtype that does not depend on those of its operands."""
        return revised(self, basis=frozenset(t for t in self.basis if not t.is_on_dtype)) if self.basis else self

    @property
    def traced(self) -> bool:
        return self.stage == Stage.TRACED

    @property
    def surely_traced(self) -> bool:
        return self.stage == Stage.TRACED and not self.doubtful

    @property
    def numeric(self) -> bool:
        return self.kind in ("number", "array", "numpy")

    @property
    def may_be_numpy(self) -> bool:
        return self.kind == "numpy" or (self.wide and self.rank != 0)

    @property
    def possible_container(self) -> Kind | None:
        return self.kind if self.kind in ("list", "tuple", "dict") else self.sometimes

    def size(self, axis: int = 0) -> Poly | None:
        """The length of an axis, or of a list."""
        if self.items is not None:
            return Poly.of(len(self.items)) if axis == 0 else None
        if self.shape is not None:
            if not -len(self.shape) <= axis < len(self.shape):
                return None
            if (known := self.shape[axis]) is not None:
                return known
            axis %= len(self.shape)
        return Poly.of(f"{SIZE}{self.like}[{axis}]") if self.like else None

    def sizes(self) -> Shape | None:
        return None if self.shape is None else tuple(self.size(axis) for axis in range(len(self.shape)))

    def labelled(self, label: str) -> Value:
        """With a name for its unknown shape and, if it may be an integer, for its unknown value."""
        integral = self.dtype in ("int", None) and not self.shape and self.kind in ("unknown", "number", "array")
        poly = self.poly or (Poly.of(label) if integral else None)
        return revised(self, like=self.like or label, poly=poly)

    def as_traced(self) -> Value:
        """The value after it has passed through a loop carry or a branch."""
        items = None if self.items is None else tuple(item.as_traced() for item in self.items)
        kind = "array" if self.numeric else self.kind
        weak = self.weak or self.kind == "number"
        return revised(self, stage=Stage.TRACED, kind=kind, items=items, weak=weak, doubtful=False, is_off=False)


def revised(value: Value, **fields: Any) -> Value:
    """`dataclasses.replace`, five times as fast. Analysis spends much of its time here."""
    twin = object.__new__(Value)
    object.__setattr__(twin, "__dict__", value.__dict__ | fields)
    return twin


UNKNOWN = Value()
ORDERED = "OrderedDict"
"""The `definition` of a dict whose keys JAX leaves in their order."""
ARRAY = Value(Stage.TRACED, "array", host=False)


def number(dtype: Dtype | None, poly: Poly | None = None, stage: Stage = Stage.STATIC) -> Value:
    return revised(UNKNOWN, stage=stage, kind="number", dtype=dtype, shape=(), poly=poly)


def latest(values: Iterable[Value]) -> Stage:
    return max((value.stage for value in values), default=Stage.STATIC)


def sequence(kind: Kind, items: Iterable[Value]) -> Value:
    parts = tuple(items)
    stage, host = latest(parts), all(part.host for part in parts)
    return revised(UNKNOWN, stage=stage, kind=kind, items=parts, host=host, doubtful=_is_mixed(parts))


def container(kind: Kind, values: Iterable[Value], **fields: Any) -> Value:
    """A dict, a list or an object that holds these, at places that are not kept apart."""
    parts = tuple(values)
    return derived(parts, kind=kind, doubtful=_is_mixed(parts), **fields)


def _is_mixed(parts: tuple[Value, ...]) -> bool:
    return any(part.traced for part in parts) and not all(part.surely_traced for part in parts)


def opaque(values: Iterable[Value], **fields: Any) -> Value:
    """What code that is not analysed makes of these."""
    result = derived([*values, UNKNOWN], **fields)
    return revised(result, doubtful=result.traced)


def chosen_by(test: Value, value: Value) -> Value:
    """A value that depends on which way a test went."""
    if not test.traced:
        return value
    items = None if value.items is None else tuple(chosen_by(test, item) for item in value.items)
    return revised(value, stage=Stage.TRACED, items=items, doubtful=test.doubtful and not value.surely_traced)


def promoted(dtypes: Iterable[Dtype | None]) -> Dtype | None:
    found = set(dtypes)
    if "float" in found:
        return "float"
    return None if None in found or not found else "int" if "int" in found else found.pop()


def derived(values: Iterable[Value], **fields: Any) -> Value:
    """A value computed from these, of which nothing more is known than `fields`."""
    stage, host, ragged, basis = Stage.STATIC, True, False, UNKNOWN.basis
    sure = wide = False
    for part in values:
        wide = wide or part.wide
        sure = sure or (part.stage == Stage.TRACED and not part.doubtful)
        stage = part.stage if part.stage > stage else stage
        host = host and part.host
        ragged = ragged or (part.ragged and part.rank != 0)
        basis = basis | part.basis if part.basis else basis
    doubtful = stage == Stage.TRACED and not sure
    known = {"stage": stage, "host": host, "ragged": ragged, "basis": basis, "doubtful": doubtful, "wide": wide}
    return revised(UNKNOWN, **(known | fields))


def broadcast(values: list[Value], dtype: Dtype | None) -> Value:
    """The result of an elementwise operation."""
    kinds = {value.kind for value in values}
    order: tuple[Kind, ...] = ("array", "unknown", "numpy", "number")
    kind = next((kind for kind in order if kind in kinds), "unknown")
    shaped = [value for value in values if value.rank != 0]
    shape: Shape | None = None
    like = ""
    if shaped and all(value.like and value.like == shaped[0].like for value in shaped):
        shape, like = shaped[0].shape, shaped[0].like
    elif all(value.shape is not None for value in shaped):
        rank = max((value.rank or 0 for value in shaped), default=0)
        columns = [{v.size(axis) for v in shaped if (v.rank or 0) >= -axis} for axis in range(-rank, 0)]
        sizes = [(column - {Poly.of(1)}) or column for column in columns]
        shape = tuple(column.pop() if len(column) == 1 else None for column in sizes)
    weak = any(value.weak for value in values) and all(v.weak or v.kind != "array" for v in values)
    kin = frozenset().union(*map(kin_of, shaped))
    wide = any(value.wide for value in values) and all(value.wide or value.kind != "array" for value in values)
    result = derived(values, kind=kind, dtype=dtype, shape=shape, like=like, weak=weak, kin=kin, wide=wide)
    is_settled = result.basis and dtype == "float" and any(value.sure_dtype == "float" for value in values)
    return result.settled() if is_settled else result


def kin_of(value: Value, gained: int = 0) -> frozenset[tuple[str, int]]:
    """The `kin` of a result that has `gained` more axes than this value."""
    own = {(value.like, 0)} if value.like else set()
    return frozenset((label, axes + gained) for label, axes in value.kin | own if abs(axes + gained) < 3)


def join(left: Value, right: Value) -> Value:
    """What holds of a value that is either of the two."""
    if left == right:
        return left
    kind: Kind = left.kind if left.kind == right.kind else "array" if left.numeric and right.numeric else "unknown"
    shape = items = None
    if left.shape is not None and left.rank == right.rank:
        shape = tuple(a if a == b else None for a, b in zip(left.sizes() or (), right.sizes() or (), strict=True))
    if left.items is not None and right.items is not None and len(left.items) == len(right.items):
        items = tuple(map(join, left.items, right.items))
    return derived(
        (left, right),
        kind=kind,
        dtype=left.dtype if left.dtype == right.dtype else None,
        shape=shape,
        like=left.like if left.like == right.like else "",
        poly=left.poly if left.poly == right.poly else None,
        items=items,
        weak=left.weak or right.weak or (left.kind != right.kind and "number" in (left.kind, right.kind)),
        definition=left.definition if left.definition is right.definition else None,
        wide=left.wide or right.wide or "numpy" in (left.kind, right.kind),
        sometimes=(left.possible_container or right.possible_container) if kind == "unknown" else None,
    )


def entry_of(mapping: Value) -> Value:
    """A value of a dict."""

    def outlined(outline: Value) -> Value:
        if outline.kind == "tuple" and outline.items:
            return sequence("tuple", map(outlined, outline.items))
        return derived([mapping], sometimes=outline.possible_container)

    return outlined(mapping.outline or UNKNOWN)


def element(value: Value) -> Value:
    """An item of an array or a sequence, at an unknown position."""
    if value.items:
        result = value.items[0]
        for item in value.items[1:]:
            result = join(result, item)
        return result
    if value.kind == "range":
        return number("int", stage=value.stage)
    if value.kind in ("array", "numpy", "unknown"):
        sizes = value.sizes()
        like = f"{value.like}[:]" if value.like and value.kind != "unknown" else ""
        return derived([value], kind=value.kind, dtype=value.dtype, shape=sizes[1:] if sizes else None, like=like)
    return entry_of(value) if value.kind == "dict" else derived([value])


_SERIALS: WeakKeyDictionary[ast.AST, int] = WeakKeyDictionary()
_NEXT_SERIAL = count()


def label_for(name: str, node: ast.AST) -> str:
    """A name for the unknown that this node gives, the same on every pass over it.

    Labels are sorted, so they go by the order of first use: an address would differ from run to run, and be reused.
    """
    if (serial := _SERIALS.get(node)) is None:
        serial = _SERIALS[node] = next(_NEXT_SERIAL)
    return f"{name}@{serial:010x}"
