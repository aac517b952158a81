"""The one abstraction for a value whose size depends on the data: a full array, and which of its lanes count."""

from __future__ import annotations

import ast
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import TypeAlias

from jaxrewrite.api import Blocked, Poly


@dataclass(frozen=True)
class Span:
    """Neighbouring lanes, as a slice selects them."""

    steps: ast.expr
    """The numbers of all lanes."""
    first: ast.expr
    end: ast.expr
    """The number of the first selected lane, and that of the one after the last."""
    backwards: bool = False
    window: str = ""
    """Names the window of fixed length that the lanes stand for, if they are not those of a whole axis."""
    tail: str = ""
    """Names the bounds, where they select the same lanes in two arrays only if those have one length."""


@dataclass(frozen=True)
class Lanes:
    """One axis of the original's array. The full array has as many axes in its place as the mask has."""

    key: str
    """Equal keys select the same entries in the same order."""
    mask: ast.expr = field(compare=False)
    rank: int | None
    span: Span | None = field(default=None, compare=False)

    @property
    def thick(self) -> bool:
        return self.rank != 1

    @property
    def ndim(self) -> Poly:
        return Poly.of(self.rank) if self.rank else Poly.parse(ast.Attribute(self.mask, "ndim", ast.Load()))


@dataclass(frozen=True)
class Rest:
    """An unknown number of ordinary axes."""

    origin: str
    taken: int = 0
    """How many axes have been split off since its origin."""


class Axis(Enum):
    PLAIN = auto()
    ONE = auto()
    """Made by indexing with `None`."""


Dim: TypeAlias = Lanes | Rest | Axis


@dataclass(frozen=True)
class Selection:
    full: ast.expr
    dims: tuple[Dim, ...]
    """The axes of the original's array. At most one is a `Rest`."""
    fill: float | None = None
    """What the dropped lanes hold, as long as the other operands on its way were finite."""
    exact: bool = False
    """Whether they hold that whatever the other operands were."""
    finite: bool = False
    gated: bool = False
    """Whether the last thing done to it was to overwrite the dropped lanes, which also stops their gradient."""
    variable: str = ""
    """Names the assignment that it was read from."""
    ramp: bool = False
    """Whether it counts the selected entries: 0, 1, 2 and so on."""
    coordinate: int | None = None
    """The axis of the mask along which it gives the selected positions, as `nonzero` does."""
    is_argwhere: bool = False

    @property
    def lanes(self) -> list[Lanes]:
        return [dim for dim in self.dims if isinstance(dim, Lanes)]

    @property
    def rest(self) -> int | None:
        return next((k for k, dim in enumerate(self.dims) if isinstance(dim, Rest)), None)

    @property
    def front(self) -> int:
        """The position of the first lanes."""
        return next(k for k, dim in enumerate(self.dims) if isinstance(dim, Lanes))

    @property
    def floats(self) -> bool:
        """Whether an unknown number of axes follows the lanes, so that broadcasting does not find them."""
        return self.rest is not None and bool(self.lanes) and self.rest > self.front

    def rearranged(self, full: ast.expr, dims: tuple[Dim, ...] | None = None) -> Selection:
        """The same entries in other places."""
        return replace(
            self, full=full, dims=dims or self.dims, variable="", ramp=False, coordinate=None, is_argwhere=False
        )


@dataclass(frozen=True)
class Coordinates:
    """What `nonzero` returns."""

    lanes: Lanes


Term: TypeAlias = "ast.expr | Selection | Coordinates | tuple[Term, ...]"


def is_plain(term: Term | None) -> bool:
    return term is None or isinstance(term, ast.expr)


def full_of(term: ast.expr | Selection) -> ast.expr:
    return term.full if isinstance(term, Selection) else term


def or_plain(selection: Selection) -> ast.expr | Selection:
    return selection if selection.lanes else selection.full


class Escapes(Blocked):
    """A selection is used where its size shows."""


@dataclass
class Hints:
    """What one pass over the code has learnt that an earlier statement should have known."""

    axes: dict[str, tuple[int, bool, bool]] = field(default_factory=dict)
    """By the origin of a `Rest`: a number of axes, whether there may be more, and whether that is a guess."""
    fills: dict[str, int] = field(default_factory=dict)
    """By assignment: what to put in the dropped lanes."""


class Restart(Exception):
    """There is a new hint."""
