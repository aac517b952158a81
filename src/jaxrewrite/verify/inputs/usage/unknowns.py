"""What is known of an input before any value is chosen for it."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass, field

from jaxrewrite.language.naming import is_guessed
from jaxrewrite.verify.inputs.usage.roles import Role


class Dim:
    """The length of an axis. Those that the code ties together are joined."""

    def __init__(self, fixed: int | None = None) -> None:
        self._parent = self
        self.fixed = fixed
        self.least = 0
        self.looped = False
        self.windowed = False
        """A loop over it stops short of its end, as one that slides a window does."""

    @property
    def root(self) -> Dim:
        while self._parent._parent is not self._parent:
            self._parent = self._parent._parent
        return self._parent

    def join(self, other: Dim) -> None:
        a, b = self.root, other.root
        if a is b or (a.fixed and b.fixed and a.fixed != b.fixed):
            return
        b._parent = a
        a.fixed, a.least = a.fixed or b.fixed, max(a.least, b.least)
        a.looped, a.windowed = a.looped or b.looped, a.windowed or b.windowed


@dataclass(eq=False)
class Hole:
    """An input, or a part of one, named by its path."""

    path: str
    name: str = ""
    roles: set[Role] = field(default_factory=set)
    least_rank: int = 0
    rank: int | None = None
    likely_rank: int = 0
    axes: dict[int, Dim] = field(default_factory=dict)
    """Counted from the front, or if negative from the back."""
    dtype: str = ""
    bound: Dim | None = None
    numbers: list[float] = field(default_factory=list)
    """What it is compared with."""
    strings: list[str] = field(default_factory=list)
    example: ast.expr | None = None
    """Its default, or what a caller passes."""
    keys: dict[str, Hole] = field(default_factory=dict)
    attributes: dict[str, Hole] = field(default_factory=dict)
    parts: list[Hole] = field(default_factory=list)
    """What it is unpacked into."""
    stacked: list[Hole] = field(default_factory=list)
    """Former parts, once it is taken for an array."""
    element: Hole | None = None
    """What each item is like, if it is a list or a dict of structures."""
    cls: str | None = None
    construct: bool = True
    results: int = 1
    """How many values a callable returns."""

    def axis(self, position: int) -> Dim:
        return self.axes.setdefault(position, Dim())

    def named(self, kind: str) -> bool:
        return is_guessed(self.name, kind)

    def has(self, *roles: Role) -> bool:
        return not self.roles.isdisjoint(roles)

    def key(self, key: str) -> Hole:
        return self.keys.setdefault(key, Hole(f"{self.path}[{key!r}]", key))

    def attribute(self, name: str) -> Hole:
        return self.attributes.setdefault(name, Hole(f"{self.path}.{name}", name))

    def item(self) -> Hole:
        self.element = self.element or Hole(f"{self.path}[*]", self.name)
        return self.element

    def family(self) -> Iterator[Hole]:
        yield self
        for child in (*self.keys.values(), *self.attributes.values(), *self.parts, self.element):
            yield from child.family() if child else ()


@dataclass(frozen=True)
class View:
    """A hole with some of its leading axes indexed away."""

    hole: Hole
    dropped: frozenset[int] = frozenset()

    def position(self, axis: int) -> int:
        return axis if axis < 0 else [k for k in range(axis + len(self.dropped) + 1) if k not in self.dropped][axis]

    def axis(self, axis: int) -> Dim:
        return self.hole.axis(self.position(axis))

    def without(self, axes: list[int]) -> View:
        return View(self.hole, self.dropped | {self.position(axis) for axis in axes})

    def at_least(self, rank: int) -> None:
        self.hole.least_rank = max(self.hole.least_rank, rank + len(self.dropped))

    def likely(self, rank: int) -> None:
        self.hole.likely_rank = max(self.hole.likely_rank, rank + len(self.dropped))

    def exactly(self, rank: int) -> None:
        self.hole.rank = rank + len(self.dropped)


@dataclass
class Demands:
    """All that reading the code has shown."""

    holes: dict[str, Hole] = field(default_factory=dict)
    """By parameter or global."""
    by_line: dict[int, set[Hole]] = field(default_factory=dict)
    """The inputs that reach each line."""
    spelt: dict[tuple[str, str], tuple[frozenset[Hole], View | None]] = field(default_factory=dict)
    """For a function and a name or path in it: the inputs that reach it, and the one that it is, if any."""
    shapes: dict[tuple[str, str], View] = field(default_factory=dict)
    """For the same keys: what has its shape, be that an input or an array that the code makes."""
    meetings: list[tuple[View, int, View, int]] = field(default_factory=list)
    """Axes that line up, counted from the back, if both exist once the ranks are chosen."""
    products: list[tuple[View, View]] = field(default_factory=list)
    constants: list[float] = field(default_factory=list)
    expects_nan: bool = False
