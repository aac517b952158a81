"""A draft describes one input compactly enough to vary it: structure, sizes, and a style for each array."""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from jaxrewrite.runner.messages import Case, Instance, Items, Leaf, Library, Node, Pickled, Table, Value
from jaxrewrite.verify.inputs.slots import FILLED, Kind, Slot, fill
from jaxrewrite.verify.inputs.ties import Ties
from jaxrewrite.verify.inputs.usage.unknowns import Hole


@dataclass(frozen=True)
class Choice:
    """A place in the structure that can be filled in several ways. The first is the likeliest."""

    path: str
    options: tuple[Any, ...]
    hole: Hole
    guess: bool = False
    """Whether the options are rival guesses at one meaning, rather than all meant by the code."""


@dataclass(frozen=True)
class Axis:
    """What the code does with the axes that share one length."""

    fixed: bool = False
    looped: bool = False
    windowed: bool = False


@dataclass(frozen=True, kw_only=True)
class Draft:
    positional: tuple[tuple[str, Any], ...]
    keywords: tuple[tuple[str, Any], ...]
    globals: tuple[tuple[str, Any], ...]
    slots: Mapping[str, Slot]
    sizes: Mapping[str, int]
    axes: Mapping[str, Axis]
    choices: Mapping[str, int] = field(default_factory=dict)
    seed: int = 0
    recorded: bool = False
    """Whether it is, or derives from, a recorded call."""
    array_library: Library = "jax"
    wide: bool = False
    """Whether JAX is in 64-bit mode."""
    ties: Ties = field(default_factory=Ties)
    """An integer among them has its value in `sizes`."""

    def with_slots(self, slots: Iterable[Slot], **changes: Any) -> Draft:
        """One that the code fills itself keeps its data and its dtype."""
        free = (one.path for one in slots if self.slots[one.path].style != FILLED or "dims" in changes)
        changed = {path: replace(self.slots[path], **changes) for path in free}
        draft = replace(self, slots={**self.slots, **changed})
        tied = changed.keys() & self.ties.members.keys() if changes.get("centre") is not None else ()
        return draft.with_sizes({path: int(changes["centre"]) for path in sorted(tied)}) if tied else draft

    def with_sizes(self, sizes: Mapping[str, int]) -> Draft:
        ties = self.ties.towards(sizes)
        return replace(self, sizes={**self.sizes, **sizes, **ties.sizes}, ties=ties)

    def with_choice(self, path: str, option: int) -> Draft:
        return replace(self, choices={**self.choices, path: option})

    def with_own_axis(self, slot: Slot, axis: int, size: int) -> Draft:
        """Give one axis of one array a length that it shares with no other, unless the code ties it to others."""
        name, dims = f"{slot.path}.{axis}'", list(self.slots[slot.path].dims)
        if dims[axis] in self.ties.members:
            return self.with_sizes({dims[axis]: size})
        axes = {**self.axes, name: self.axes[dims[axis]]}
        dims[axis] = name
        return replace(self.with_slots([slot], dims=tuple(dims)).with_sizes({name: size}), axes=axes)

    def with_new_axis(self, slots: Iterable[Slot], size: int, *, front: bool) -> Draft:
        name = f"new {len(self.sizes)}"
        draft = replace(self.with_sizes({name: size}), axes={**self.axes, name: Axis()})
        for slot in slots:
            dims = (name, *slot.dims) if front else (*slot.dims, name)
            library = slot.library if slot.library != "python" else self.array_library
            dtype = slot.dtype if slot.library != "python" else default_dtype(slot.kind, library, self.wide)
            draft = draft.with_slots([slot], dims=dims, library=library, dtype=dtype, centre=None)
        return draft

    def shape(self, slot: Slot) -> tuple[int, ...]:
        return tuple(self.sizes[dim] for dim in slot.dims)

    def _resolve(self, node: Any, slots: dict[str, Slot], choices: list[Choice]) -> Node:
        match node:
            case Choice(path, options):
                choices.append(node)
                return self._resolve(options[self.choices.get(path, 0)], slots, choices)
            case Leaf(path):
                path = self.slots[path].same_as or path
                slots[path] = self.slots[path]
                return Leaf(path)
            case Items(kind, items):
                return Items(kind, tuple(self._resolve(item, slots, choices) for item in items))
            case Table(items):
                return Table(tuple((key, self._resolve(item, slots, choices)) for key, item in items))
            case Instance(cls, fields, construct):
                return Instance(cls, tuple((n, self._resolve(item, slots, choices)) for n, item in fields), construct)
            case Pickled(paths=paths):
                slots.update({path: self.slots[path] for path in paths})
        resolved: Node = node
        return resolved

    def _resolved(self) -> tuple[list[tuple[tuple[str, Node], ...]], list[Slot], list[Choice]]:
        slots: dict[str, Slot] = {}
        choices: list[Choice] = []
        groups = (self.positional, self.keywords, self.globals)
        nodes = [tuple((name, self._resolve(node, slots, choices)) for name, node in group) for group in groups]
        return nodes, list(slots.values()), choices

    def live(self, kind: Kind | None = None, *, arrays: bool | None = None) -> list[Slot]:
        """The slots that the current choices reach."""
        return [s for s in self._resolved()[1] if kind in (None, s.kind) and arrays in (None, bool(s.dims))]

    def open_choices(self) -> list[Choice]:
        return self._resolved()[2]

    def free_dims(self) -> list[str]:
        dims = (dim for slot in self.live() for dim in slot.dims)
        return [dim for dim in dict.fromkeys(dims) if not self.axes[dim].fixed]

    def elements(self) -> int:
        return sum(int(np.prod(self.shape(slot))) for slot in self.live())

    def case(self) -> Case:
        (positional, keywords, globals_), slots, _ = self._resolved()
        filled = tuple(slot.path for slot in slots if slot.style == FILLED)
        return Case(positional, keywords, globals_, {slot.path: self.value(slot) for slot in slots}, filled)

    def value(self, slot: Slot) -> Value:
        if slot.path in self.ties.members:
            slot = replace(slot, style="plain", centre=self.sizes[slot.path], sprinkle=())
        # A new Python float is a new constant in the rewrite's loops, which then have to be compiled again.
        seed = 0 if slot.library == "python" else self.seed
        random = np.random.default_rng([seed, zlib.crc32(slot.path.encode())])
        data = fill(slot, self.shape(slot), self.sizes.get(slot.bound or ""), random)
        return Value(slot.library, slot.dtype, data.shape, data)


def default_dtype(kind: Kind, library: Library, wide: bool) -> str:
    if kind in ("bool", "key"):
        return "bool" if kind == "bool" else "uint32"
    if library == "python":
        return kind
    return kind + (
        "64" if library == "numpy" or (library == "jax" and wide) or (library, kind) == ("torch", "int") else "32"
    )


def fingerprint(case: Case) -> int:
    values = [(p, v.library, v.dtype, v.shape, v.data is not None and v.data.tobytes()) for p, v in case.values.items()]
    return hash((case.positional, case.keywords, case.globals, tuple(values)))
