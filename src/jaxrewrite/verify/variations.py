"""The edges at which rewrites go wrong, as variations of an input that works."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from jaxrewrite.runner.messages import Outcome, Stage
from jaxrewrite.verify.assumptions import Limits
from jaxrewrite.verify.inputs import moves
from jaxrewrite.verify.inputs.drafts import Draft
from jaxrewrite.verify.inputs.slots import Slot
from jaxrewrite.verify.inputs.usage.unknowns import Demands

EAGER: tuple[Stage, ...] = ("eager",)
JIT: tuple[Stage, ...] = ("eager", "jit")
GRADIENT: tuple[Stage, ...] = ("eager", "jit", "gradient")
_MOST_SLOTS = 4


@dataclass(frozen=True)
class Variation:
    draft: Draft
    label: str
    """Completes "with ..." in a message."""
    stages: tuple[Stage, ...] = JIT
    raising: Literal["counts", "allowed", "for its shape", "degenerate"] = "counts"
    """A rewrite may refuse shapes and types that the code never meant, so long as it does so loudly."""
    resized: tuple[str, ...] = ()


class Variations:
    def __init__(self, base: Draft, outcome: Outcome, facts: Demands, limits: Limits, *, region: bool) -> None:
        """The inputs of a `region` are variables, which may not be of whatever kind a caller likes."""
        self.region = region
        self.base, self.outcome, self.facts, self.limits = base, outcome, facts, limits
        self.floats = base.live("float", arrays=True)
        recorded = (slot.recorded for slot in self.floats if slot.recorded is not None)
        self.expects_nan = facts.expects_nan or any(not np.isfinite(data).all() for data in recorded)

    def __iter__(self) -> Iterator[Variation]:
        """One of each kind before a second of any, so that a short budget still sees every kind."""
        kinds = [
            self.fresh(),
            self.ties(),
            self.sizes(),
            self.specials(),
            self.masks(),
            self.integers(),
            self.indices(),
            self.choices(),
            self.degenerate(),
            self.boundaries(),
            self.constants(),
            self.types(),
        ]
        return (variation for group in itertools.zip_longest(*kinds) for variation in group if variation)

    def _styled(self, style: str, slots: Iterable[Slot], seed: int = 0, **changes: object) -> Draft:
        return replace(self.base.with_slots(slots, style=style, centre=None, **changes), seed=self.base.seed + seed)

    def fresh(self) -> Iterator[Variation]:
        floats, arrays = self.floats, self.base.live(arrays=True) + self.base.live("key")
        unsorted = [slot for slot in floats if slot.style not in ("sorted", "dominant")]
        yield Variation(self._styled("signed", unsorted, 1), "values of both signs", GRADIENT)
        yield Variation(self._styled("plain", [s for s in arrays if s.style == "recorded"], 2), "other values")
        yield Variation(self._styled("negative", floats, 3), "negative values")
        yield Variation(self._styled("sorted", floats, 4), "rising values")
        yield Variation(self._styled("unit", floats, 5), "values between 0 and 1")
        scalars = self.base.live("float", arrays=False)
        for slot in scalars[:_MOST_SLOTS]:
            for factor in (0.3, 3.0) if not slot.hole.named("tolerance") else (30.0,):
                yield Variation(self.base.with_slots([slot], scale=slot.scale * factor), f"another `{slot.path}`")

    def ties(self) -> Iterator[Variation]:
        floats = self.floats
        yield Variation(self._styled("ties", floats, scale=1.0), "ties", GRADIENT)
        yield Variation(self._styled("signed ties", floats, 1, scale=1.0), "ties and zeros", GRADIENT)
        yield Variation(self._styled("zero rows", floats, 2), "rows of zeros", GRADIENT)
        yield Variation(self._styled("constant", floats, scale=1.0), "equal values")
        yield Variation(self._styled("zeros", floats), "zeros")

    def specials(self) -> Iterator[Variation]:
        # Where no NaN is expected, one that only spoils a gradient is not held against the rewrite.
        stages = GRADIENT if self.expects_nan else JIT
        floats = self.floats[:_MOST_SLOTS]
        for seed, (value, share) in enumerate([(math.nan, 0.0), (math.nan, 0.4), (math.inf, 0.0), (-math.inf, 0.0)]):
            for slot in floats if seed < 3 else floats[:1]:
                draft = replace(
                    self.base.with_slots([slot], sprinkle=(value,), share=share), seed=self.base.seed + seed
                )
                yield Variation(draft, f"{value} in `{slot.path}`", stages if seed == 0 else JIT)
        for slot in floats[:2] if self.outcome.trace.operands else ():
            # So that no other element decides a search before the NaN is reached.
            for scale in (1e-3, 1e3):
                yield Variation(
                    self.base.with_slots([slot], sprinkle=(math.nan,), share=0, scale=scale), f"nan in `{slot.path}`"
                )

    def masks(self) -> Iterator[Variation]:
        for style in ("none", "all", "one"):
            for slot in self.base.live("bool", arrays=True)[:_MOST_SLOTS]:
                stages = GRADIENT if style == "none" else JIT
                yield Variation(self._styled(style, [slot]), f"{style} of `{slot.path}` true", stages)
        if any(tag == "some" for _, tag in self.outcome.trace.reached):
            # A mask that the code computes is emptied or filled by moving what it is computed from.
            for index, slot in enumerate(self.base.live("float")[:3]):
                for scale in (30.0, -30.0 if slot.dims else 1e-3):
                    draft = self.base.with_slots([slot], scale=scale)
                    yield Variation(draft, f"a far-off `{slot.path}`", JIT if index else GRADIENT)

    def integers(self) -> Iterator[Variation]:
        streams = []
        for slot in moves.counts(self.base.live())[: _MOST_SLOTS + 2]:
            now, length = int(moves.scalar(self.base, slot)), self.base.sizes.get(slot.bound or "")
            values = [now + 1, now - 1, 1, 0, now + 2] if now < 16 or not slot.hole.has("count") else [3, 1, 0]
            if length and slot.hole.has("slice", "index", "selector"):
                values += [length - 1, length, *([length + 2, -1] if self.limits.declared else [])]
            streams.append(
                [
                    (slot, value)
                    for value in dict.fromkeys(values)
                    if value != now and (value >= 0 or (length and self.limits.declared))
                ]
            )
        for slot, value in (pair for group in itertools.zip_longest(*streams) for pair in group if pair):
            sizes_things = slot.hole.has("slice") or (slot.hole.has("count") and slot.hole.has("number") and value > 0)
            raising: Literal["counts", "allowed", "degenerate"] = (
                "allowed" if sizes_things else "degenerate" if value == 0 else "counts"
            )
            stages = JIT if slot.library != "python" or not slot.hole.has("count", "slice") else EAGER
            yield Variation(moves.with_scalar(self.base, slot, value), f"`{slot.path}` = {value}", stages, raising)

    def indices(self) -> Iterator[Variation]:
        slots = self.base.live("int", arrays=True)[:_MOST_SLOTS]
        for slot in slots:
            yield Variation(self._styled("ties", [slot], 1), f"repeats in `{slot.path}`", GRADIENT)
            length = self.base.sizes.get(slot.bound or "")
            if length and slot.hole.has("index", "selector"):
                yield Variation(
                    self.base.with_slots([slot], sprinkle=(length + 1, length)), f"`{slot.path}` past the end", GRADIENT
                )
                if not slot.dtype.startswith("u"):
                    yield Variation(self.base.with_slots([slot], sprinkle=(-1,)), f"-1 in `{slot.path}`", GRADIENT)
            yield Variation(self._styled("distinct", [slot], 2), f"no repeats in `{slot.path}`")

    def choices(self) -> Iterator[Variation]:
        for choice in self.base.open_choices():
            for option in range(len(choice.options)) if not choice.guess else ():
                yield Variation(self.base.with_choice(choice.path, option), f"another `{choice.path}`", GRADIENT)
        for slot in self.base.live("bool", arrays=False)[:8]:
            flipped = moves.with_scalar(self.base, slot, not moves.scalar(self.base, slot))
            yield Variation(flipped, f"`{slot.path}` flipped", GRADIENT)

    def sizes(self) -> Iterator[Variation]:
        base, dims = self.base, self.base.free_dims()
        arrays = [slot for slot in base.live(arrays=True) if slot.kind != "key"]
        ends = [[dim for dim in dims if any(slot.dims[end] == dim for slot in arrays)] for end in (0, -1)]
        family = {size for dim in dims if base.axes[dim].looped and (size := base.sizes[dim])}
        groups = [
            ends[0],
            ends[1],
            [d for d in dims if base.sizes[d] in family],
            *([dim] for dim in sorted(dims, key=lambda d: not base.axes[d].looped)[:3]),
        ]
        for index, group in enumerate(dict.fromkeys(tuple(group) for group in groups if group)):
            draft = base.with_sizes({dim: base.sizes[dim] + 1 for dim in group})
            driven = any(base.axes[dim].looped for dim in group) or len(group) == len(dims)
            yield Variation(
                draft, "other sizes", JIT if index == 0 else EAGER, "counts" if driven else "allowed", group
            )
        for slot in arrays:
            if len(set(base.shape(slot))) > 1 and (own := moves.dims_of(base, [slot])):
                fixed = (n for n, dim in zip(base.shape(slot), slot.dims, strict=True) if dim not in own)
                size = next(fixed, max(base.shape(slot)))
                families = {base.sizes[dim] for dim in own}
                yield Variation(
                    base.with_sizes({d: size for d in dims if base.sizes[d] in families}),
                    "square shapes",
                    EAGER,
                    "allowed",
                )
                break
        for slot in [slot for slot in arrays if slot.hole.has("zipped")][:3]:
            yield Variation(
                base.with_own_axis(slot, 0, base.shape(slot)[0] - 1), f"a shorter `{slot.path}`", EAGER, "degenerate"
            )
        if self.outcome.trace.steps < 60:
            larger = base.with_sizes({dim: 2 * base.sizes[dim] + 5 for dim in ends[0]})
            yield Variation(larger, "larger sizes", EAGER, "counts", tuple(ends[0]))

    def degenerate(self) -> Iterator[Variation]:
        base = self.base
        dims = base.free_dims()
        looped = [dim for dim in dims if base.axes[dim].looped][:2]
        for size, chosen in (
            (0, looped),
            (1, looped or dims[:1]),
            (2, [d for d in looped if base.axes[d].windowed][:1]),
        ):
            for dim in chosen:
                windowed = base.axes[dim].windowed
                if not (windowed and self.limits.bounded):
                    owner = next(slot.path for slot in base.live() if dim in slot.dims)
                    label = f"an axis of length {size} in `{owner}`"
                    yield Variation(
                        base.with_sizes({dim: size}),
                        label,
                        EAGER,
                        "degenerate" if dim in looped and not windowed else "allowed",
                        (dim,),
                    )

    def boundaries(self) -> Iterator[Variation]:
        """Put an input exactly on what it was compared with, to tell `<` from `<=`."""
        for (line, _), pairs in list(self.outcome.trace.operands.items())[:6]:
            numbers = [float(f"{x:.6g}") for x in dict.fromkeys(x for pair in pairs for x in pair) if math.isfinite(x)]
            slots = [slot for slot in moves.blamed(self.base, self.facts, [line]) if slot.kind == "float"][:4]
            for array, limit in itertools.product(slots, slots):
                if array.dims and not limit.dims and float(f"{moves.scalar(self.base, limit):.6g}") in numbers:
                    level = self.base.with_slots(
                        [array], style="constant", centre=moves.scalar(self.base, limit), scale=1.0
                    )
                    yield Variation(level, f"all of `{array.path}` equal to `{limit.path}`")
            for slot in slots:
                if not slot.dims and not slot.hole.named("tolerance"):
                    now = moves.scalar(self.base, slot)
                    others = (
                        [x for x in numbers if x != now]
                        if any(math.isclose(now, x, rel_tol=1e-5) for x in numbers)
                        else []
                    )
                    for value in dict.fromkeys(others[1:2] + others[3:4] + others[-1:]):
                        yield Variation(moves.with_scalar(self.base, slot, value), f"`{slot.path}` on a boundary")

    def constants(self) -> Iterator[Variation]:
        arrays = [slot for slot in self.base.live(arrays=True) if slot.kind in ("float", "int")]
        for slot in self.base.live("float")[:_MOST_SLOTS] + [s for s in arrays if s.kind == "int"]:
            for number in slot.hole.numbers[:3] if not slot.hole.named("tolerance") else ():
                yield Variation(
                    self.base.with_slots([slot], sprinkle=(number,), share=0.4), f"{number} in `{slot.path}`", GRADIENT
                )
                if slot.dims:
                    step = 1 if slot.kind == "int" else abs(number) * 1e-3 or 1e-3
                    yield Variation(
                        self.base.with_slots([slot], sprinkle=(number - step, number + step), share=0.6),
                        f"values next to {number} in `{slot.path}`",
                    )
                    yield Variation(
                        self.base.with_slots([slot], sprinkle=(number,), share=1), f"only {number} in `{slot.path}`"
                    )
        notable = [c for c in dict.fromkeys(self.facts.constants) if 2 < abs(c) < 1e5][:3]
        for constant in notable:
            draft = self.base.with_slots(
                [s for s in arrays if s.kind == "float"], sprinkle=(constant, 2 * constant), share=0.5
            )
            yield Variation(draft, f"multiples of {constant}", EAGER)

    def types(self) -> Iterator[Variation]:
        base, limits = self.base, self.limits
        buffers = [slot for slot in base.live(arrays=True) if slot.library in ("numpy", "torch")]
        for a, b in itertools.permutations(buffers[:_MOST_SLOTS], 2):
            if a.hole.has("written") and (a.dtype, base.shape(a)) == (b.dtype, base.shape(b)):
                yield Variation(
                    base.with_slots([b], same_as=a.path), f"one array as both `{a.path}` and `{b.path}`", EAGER
                )
        for slot in moves.guessed(base.live("bool", arrays=True)) if not self.region else ():
            if slot.hole.has("selector") and not (
                slot.hole.has("mask") or slot.hole.named("mask") or limits.forbids(slot, "boolean")
            ):
                yield Variation(moves.with_kind(base, slot, "int"), f"positions in `{slot.path}`", EAGER, "allowed")
        for slot in self.floats:
            if (
                slot.library == "numpy"
                and base.array_library == "jax"
                and slot.dtype == "float64"
                and not limits.forbids(slot, "array", "64-bit values")
            ):
                yield Variation(
                    base.with_slots([slot], style="far", centre=None),
                    f"float64 values in `{slot.path}` that float32 cannot tell apart",
                    EAGER,
                )
        if not limits.declared or base.recorded:
            return
        for slot in moves.guessed(self.floats)[:2]:
            if (
                not slot.hole.has("float")
                and not slot.hole.dtype
                and not limits.forbids(slot, "float", "stable", "other dtypes")
            ):
                yield Variation(moves.with_kind(base, slot, "int"), f"integers in `{slot.path}`", EAGER, "allowed")
        open_rank = [slot for slot in self.floats if not limits.forbids(slot, "rank", "stable", "other ranks")]
        for draft in itertools.islice(moves.more_axes(base, open_rank), 2):
            yield Variation(draft, "one more axis", EAGER, "for its shape")
