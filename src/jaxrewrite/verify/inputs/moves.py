"""Small changes to a draft, from which both the repair of a guess and the search for a branch are made."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from jaxrewrite.runner.messages import Overrun
from jaxrewrite.verify.inputs.drafts import Draft, default_dtype
from jaxrewrite.verify.inputs.guessing import SIZE
from jaxrewrite.verify.inputs.slots import STYLES, Kind, Slot
from jaxrewrite.verify.inputs.usage.unknowns import Demands

Move = Callable[[Draft], Draft]

_NEEDS_AXES = re.compile(
    r"[Tt]oo many indices|index out of range|dimension|0-d|not subscriptable|no attribute|unsized|has no len"
    r"|not iterable|not enough values|ndim|rank"
)
_HAS_TOO_MANY_AXES = re.compile(
    r"too many values|truth value|[Oo]nly (scalar|length-1|integer scalar)|fewer dim|scalar-output|mbiguous"
)
_NEEDS_INTEGERS = re.compile(r"integer|[Ss]hapes must be|dtype|unsupported operand|bool")


def blamed(draft: Draft, facts: Demands, lines: Iterable[int]) -> list[Slot]:
    """The slots that reach the first of these lines that any does, or else all."""
    live = draft.live()
    for line in lines:
        holes = {part for hole in facts.by_line.get(line, ()) for part in hole.family()}
        if found := [slot for slot in live if slot.hole in holes]:
            return found
    return live


def interleave(*streams: Iterable[Draft]) -> Iterator[Draft]:
    return (draft for group in itertools.zip_longest(*streams) for draft in group if draft)


def dims_of(draft: Draft, slots: Iterable[Slot]) -> list[str]:
    return [dim for dim in dict.fromkeys(dim for slot in slots for dim in slot.dims) if not draft.axes[dim].fixed]


def counts(slots: Iterable[Slot]) -> list[Slot]:
    return [slot for slot in slots if slot.kind == "int" and not slot.dims]


def scalar(draft: Draft, slot: Slot) -> float:
    data = draft.value(slot).data
    assert data is not None
    return float(data.real)


def with_scalar(draft: Draft, slot: Slot, value: float) -> Draft:
    return draft.with_slots([slot], style="plain", centre=value, scale=1.0, sprinkle=())


def with_kind(draft: Draft, slot: Slot, kind: Kind) -> Draft:
    dtype = default_dtype(kind, slot.library, draft.wide)
    return draft.with_slots(
        [slot], dtype=dtype, style="plain", recorded=None, centre=None if slot.dims or kind != "int" else 2
    )


def with_family(draft: Draft, size: int, new: int) -> Draft:
    """Change every axis of one length, and the counts that equal it."""
    followers = [
        slot for slot in counts(draft.live()) if scalar(draft, slot) == size and (draft.recorded or size > SIZE)
    ]
    resized = draft.with_sizes({dim: new for dim in draft.free_dims() if draft.sizes[dim] == size})
    return resized.with_slots(followers, style="plain", centre=new)


def guessed(slots: Iterable[Slot]) -> list[Slot]:
    return [slot for slot in slots if slot.recorded is None and slot.kind != "key"]


def more_axes(draft: Draft, slots: Sequence[Slot]) -> Iterator[Draft]:
    free = [
        s
        for s in guessed(slots)
        if s.hole.rank is None and len(s.dims) < 4 and (s.dims or not s.hole.has("scalar", "count", "flag"))
    ]
    free.sort(key=lambda slot: slot.hole.named("scalar") or slot.hole.example is not None)
    arrays = [slot for slot in free if slot.dims]
    for group in [*([slot] for slot in free), *[arrays] * (len(arrays) > 1)]:
        yield draft.with_new_axis(group, SIZE, front=False)
        if group[0].dims and any(size != SIZE for slot in group for size in draft.shape(slot)):
            yield draft.with_new_axis(group, SIZE, front=True)
    if len(free) > max(1, len(arrays)):
        yield draft.with_new_axis([s for s in free if not s.hole.named("scalar")], SIZE, front=False)


def fewer_axes(draft: Draft, slots: Sequence[Slot]) -> Iterator[Draft]:
    free = [slot for slot in guessed(slots) if len(slot.dims) > slot.hole.least_rank and slot.hole.rank is None]
    for slot in free:
        yield draft.with_slots([slot], dims=slot.dims[:-1])
    every = draft
    for slot in free:
        every = every.with_slots([slot], dims=slot.dims[:-1])
    yield every


def other_kinds(draft: Draft, slots: Sequence[Slot]) -> Iterator[Draft]:
    kinds: tuple[Kind, ...] = ("int", "bool", "float")
    open_ = [s for s in guessed(slots) if not s.hole.dtype and not (s.kind == "int" and s.hole.named("positions"))]
    return (with_kind(draft, slot, kind) for kind in kinds for slot in open_ if kind != slot.kind)


def other_choices(draft: Draft, *, guesses_only: bool = False) -> Iterator[Draft]:
    for choice in draft.open_choices():
        for option in range(len(choice.options)) if choice.guess or not guesses_only else ():
            if option != draft.choices.get(choice.path, 0):
                yield draft.with_choice(choice.path, option)


def other_counts(draft: Draft, slots: Sequence[Slot], values: Iterable[int]) -> Iterator[Draft]:
    return (
        with_scalar(draft, slot, value) for value in values for slot in counts(slots) if scalar(draft, slot) != value
    )


def resized_to(draft: Draft, slots: Sequence[Slot], numbers: Sequence[int]) -> Iterator[Draft]:
    """An error that names two lengths usually wants one of them to be the other."""
    pairs = [(a, b) for a in numbers for b in numbers if a != b and 0 < b <= 4096]
    pairs.sort(key=lambda pair: pair[0] != SIZE)
    for have, want in pairs:
        dims = [dim for dim in dims_of(draft, slots) if draft.sizes[dim] == have]
        ends = [list({s.dims[end] for s in slots if s.dims and s.dims[end] in dims}) for end in (-1, 0)]
        for group in [*([dim] for dim in dims), *ends, dims]:
            yield draft.with_sizes(dict.fromkeys(group, want))
        yield from (with_scalar(draft, slot, want) for slot in counts(slots) if scalar(draft, slot) == have)
    for have, want in pairs:
        for slot in slots:
            yield from (draft.with_own_axis(slot, k, want) for k, size in enumerate(draft.shape(slot)) if size == have)
        # The length in the message may be a sum or a difference of ours.
        yield from (
            draft.with_sizes({d: draft.sizes[d] + want - have})
            for d in dims_of(draft, slots)
            if draft.sizes[d] + want > have
        )


def grown(draft: Draft, slots: Sequence[Slot], steps: Sequence[int] = (2, 4, 8)) -> Iterator[Draft]:
    dims = dims_of(draft, slots)
    driving = [dim for dim in dims if draft.axes[dim].windowed] or [dim for dim in dims if draft.axes[dim].looped]
    for step in steps:
        windows = {dim for slot in slots if slot.hole.named("window") for dim in slot.dims}
        each = [dims_of(draft, [slot]) for slot in slots[:4]] if len(slots) > 1 and step < 8 else []
        for group in ([dim for dim in driving if dim not in windows], *each, dims, draft.free_dims()):
            yield draft.with_sizes({dim: max(1, draft.sizes[dim] + step) for dim in group})


def after_error(draft: Draft, slots: Sequence[Slot], error: str) -> Iterator[Draft]:
    numbers = list(dict.fromkeys(int(number) for number in re.findall(r"(?<![\w.])\d+(?![\w.])", error)))[:6]
    streams = [
        (bool(_HAS_TOO_MANY_AXES.search(error)), fewer_axes(draft, slots)),
        (bool(_NEEDS_AXES.search(error)), more_axes(draft, slots)),
        (bool(_NEEDS_INTEGERS.search(error)), other_kinds(draft, slots)),
        (len(numbers) > 1, resized_to(draft, slots, numbers)),
        (True, other_choices(draft)),
        (
            bool(re.search(r"at least one|zero-size|empty|out of bounds|too (big|large)|Unbound|Division", error)),
            grown(draft, slots),
        ),
        (bool(re.search(r"reshape|divi|shape", error)), other_counts(draft, slots, (2, 1, SIZE, 3))),
        (bool(re.search(r"Assert|zero-size|empty|Singular|definite|domain", error)), restyled(draft, slots)),
    ]
    yield from interleave(*(stream for likely, stream in streams if likely))
    yield from interleave(*(stream for likely, stream in streams if not likely))


def after_overrun(draft: Draft, slots: Sequence[Slot], overrun: Overrun) -> Iterator[Draft]:
    own = draft.slots.get(overrun.path or "")
    dims = [own.dims[overrun.axis]] if own else [d for d in dims_of(draft, slots) if draft.sizes[d] == overrun.length]
    if overrun.needed > overrun.length and not (counts(slots) and any(draft.axes[dim].windowed for dim in dims)):
        if own and len(set(draft.shape(own))) == 1:
            for size in (3, overrun.needed):
                yield draft.with_sizes(dict.fromkeys(dims_of(draft, [own]), size))
        yield from (draft.with_sizes({dim: overrun.needed}) for dim in dims[:3] if overrun.needed < 4096)
    yield from other_counts(draft, slots, (1, 3, 4) if overrun.sliced else (1,))
    if own and overrun.length < overrun.needed < 4096:
        yield draft.with_own_axis(own, overrun.axis, overrun.needed)
    yield draft.with_slots([slot for slot in slots if slot.kind == "float" and slot.dims], style="unit")
    yield draft.with_slots([slot for slot in slots if slot.kind == "int" and slot.dims], style="ties")


def restyled(draft: Draft, slots: Sequence[Slot]) -> Iterator[Draft]:
    """Other data that often keeps results finite and iterations convergent."""
    floats = [slot for slot in slots if slot.kind == "float"]
    yield draft.with_slots([s for s in floats if s.centre is None], style="unit")
    for changes in ({"scale": 0.1}, {"scale": 10.0}, {"style": "sorted"}, {"style": "dominant"}, {"style": "negative"}):
        yield from (draft.with_slots([slot], **changes) for slot in floats)
    yield draft.with_slots(floats, scale=0.1)


def data_moves(draft: Draft, slots: Sequence[Slot], compared: Sequence[tuple[float, float]]) -> list[Move]:
    """Changes that keep the shapes, likeliest first. `compared` are operands that a stubborn comparison saw."""
    targets = [t for t in dict.fromkeys(float(f"{t:.4g}") for pair in compared for t in pair) if math.isfinite(t)][:6]
    # If one side is proportional to an input, one of these factors takes it just past the other.
    pairs = [(a, b) for a, b in compared[:1] if a and b and math.isfinite(a) and math.isfinite(b)]
    factors = [ratio * past for a, b in pairs for ratio in (b / a, a / b) for past in (1.01, 0.99)]
    tiers: list[list[Move]] = [[], [], []]

    def add(tier: int, slot: Slot, **changes: Any) -> None:
        tiers[tier].append(partial(Draft.with_slots, slots=[slot], **changes))

    for slot in slots:
        near = list(dict.fromkeys([*slot.hole.numbers, *targets]))
        if slot.kind == "float":
            for scale in (10.0, 0.1, -1.0, 1e-5, 100.0, 0.0, 3.0, 0.3, 1e-3):
                add(0 if scale in (10, 0.1, -1) else 1, slot, scale=scale * (slot.scale or 1))
            for factor in factors:
                add(0, slot, scale=factor * (slot.scale or 1))
            # No factor leads away from zero.
            for centre in (-1.0, 1.0) if 0 in near else ():
                add(0, slot, centre=centre, scale=1.0, style="plain", sprinkle=())
            for value in near[:8]:
                for factor in (1.5, 0.6, 1.0):
                    add(0 if factor == 1.5 else 1, slot, centre=value * factor, scale=1.0, style="plain")
                add(1, slot, sprinkle=(value,))
            for value in (math.nan, math.inf) if slot.dims else ():
                add(2, slot, sprinkle=(value,))
        elif slot.kind == "int":
            for value in dict.fromkeys(
                [*(int(v) + step for v in near[:4] if abs(v) < 1e6 for step in (0, 1, -1)), 0, 1, 2, 5, 12, 40]
            ):
                add(1, slot, **({"sprinkle": (value,)} if slot.dims else {"centre": value, "style": "plain"}))
            # A short vector of integers is a position, and a test may need all of its coordinates at once.
            if slot.dims and math.prod(draft.shape(slot)) <= 3:
                for value in dict.fromkeys(int(v) + step for v in near[:4] if abs(v) < 1e6 for step in (0, -1)):
                    add(0, slot, sprinkle=(value,), share=1)
        elif slot.kind == "bool" and not slot.dims:
            add(0, slot, centre=float(not scalar(draft, slot)), style="plain")
        for style in STYLES[slot.kind] if slot.dims else ():
            add(
                0 if slot.kind == "bool" or style in ("sorted", "signed") else 1,
                slot,
                style=style,
                centre=None,
                sprinkle=(),
            )
    for choice in draft.open_choices():
        tiers[0] += [partial(Draft.with_choice, path=choice.path, option=k) for k in range(len(choice.options))]
    return [move for tier in tiers for move in tier]


def edge_moves(slots: Sequence[Slot]) -> list[Move]:
    """Other styles of data, and special values among it."""
    found: list[Move] = []
    for slot in slots:
        found += [partial(Draft.with_slots, slots=[slot], style=style, centre=None) for style in STYLES[slot.kind]]
        specials = [*slot.hole.numbers[:3], *([math.nan, 0.0] if slot.kind == "float" else [])]
        found += [
            partial(Draft.with_slots, slots=[slot], sprinkle=(value,)) for value in specials if slot.kind != "key"
        ]
    return found
