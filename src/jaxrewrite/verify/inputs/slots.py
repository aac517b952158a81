"""The numbers and arrays of an input, and the data that each style puts in them."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxrewrite.language.library import Dtype
from jaxrewrite.runner.messages import Library
from jaxrewrite.verify.inputs.usage.unknowns import Hole

Kind = Dtype
Shape = tuple[int, ...]

STYLES: dict[Kind, tuple[str, ...]] = {
    "float": (
        "plain",
        "signed",
        "unit",
        "negative",
        "sorted",
        "falling",
        "dominant",
        "ties",
        "signed ties",
        "constant",
        "zeros",
        "zero rows",
    ),
    "int": ("plain", "ties", "distinct", "sorted", "constant", "zeros"),
    "bool": ("plain", "all", "none", "one", "all but one"),
    "key": ("plain",),
}
"""Those that are valid data wherever the code does not say otherwise."""
FILLED = "filled"
"""The style of what the code itself has just filled with one number."""


@dataclass(frozen=True)
class Slot:
    """One number or array."""

    path: str
    hole: Hole
    library: Library
    dtype: str
    dims: tuple[str, ...] = ()
    style: str = "plain"
    scale: float = 1.0
    centre: float | None = None
    """The value of a scalar, or what an array lies around."""
    sprinkle: tuple[float, ...] = ()
    """Special values to put in."""
    share: float = 0.3
    """How many places get them. At least one does."""
    bound: str | None = None
    """The axis that its values index."""
    recorded: NDArray[Any] | None = field(default=None, compare=False)
    same_as: str | None = None

    @property
    def kind(self) -> Kind:
        if self.library == "key" or (self.dtype == "uint32" and (self.hole.has("key") or self.hole.named("key"))):
            return "key"
        return "bool" if self.dtype == "bool" else "int" if "int" in self.dtype else "float"


def fill(slot: Slot, shape: Shape, bound: int | None, random: np.random.Generator) -> NDArray[Any]:
    data: Any
    if slot.style == FILLED:
        data = np.full(shape, slot.centre) if slot.recorded is None else _resized(slot.recorded, shape)
    elif slot.style == "recorded" and slot.recorded is not None:
        data = _resized(slot.recorded, shape)
        if (
            slot.kind == "float"
            and len(shape) > 1
            and len(shape) == slot.recorded.ndim
            and shape != slot.recorded.shape
        ):
            # Repeated rows would make a matrix singular, which no recorded call was.
            repeated = np.ones(shape, bool)
            repeated[tuple(map(slice, slot.recorded.shape))] = False
            data = np.where(repeated, _short(data * random.uniform(0.5, 1, shape)), data)
        if slot.kind == "int" and bound and slot.recorded.shape != shape and slot.hole.has("index", "selector"):
            data = np.where(data >= bound, data % bound, data)
    elif slot.kind == "key":
        data = random.integers(0, 1 << 32, shape, dtype="uint32")
    elif slot.kind == "bool":
        data = _booleans(slot, shape, random)
    elif slot.kind == "int":
        data = _integers(slot, shape, bound, random)
    else:
        data = _floats(slot, shape, random)
    storage = {"float": "float64", "int": "int64", "complex": "complex128"}.get(slot.dtype, slot.dtype)
    with np.errstate(all="ignore"):
        if slot.kind == "float" and slot.scale != 1:
            data = _short(data * slot.scale)
        data = np.array(data).astype(storage if storage in np.sctypeDict else "float32")
        if slot.sprinkle and data.size:
            places = random.permutation(data.size)[: max(1, round(slot.share * data.size))]
            data.reshape(-1)[places] = np.resize(np.array(slot.sprinkle), len(places)).astype(data.dtype)
    filled: NDArray[Any] = data
    return filled


def _short(values: Any) -> Any:
    """Four significant digits keep a counterexample readable."""
    if np.size(values) > 4096 or np.iscomplexobj(values):
        return values
    return np.array([float(f"{value:.4g}") for value in np.ravel(values)]).reshape(np.shape(values))


def _resized(data: NDArray[Any], shape: Shape) -> NDArray[Any]:
    """Cropped, or repeated, along each axis."""
    if data.ndim != len(shape) or not data.size:
        return np.resize(data, shape)
    for axis, size in enumerate(shape):
        data = data.take(np.arange(size), axis, mode="wrap")
    return data


def _booleans(slot: Slot, shape: Shape, random: np.random.Generator) -> Any:
    if not shape and slot.centre is not None:
        return bool(slot.centre)
    size = int(np.prod(shape))
    counts = {"all": size, "none": 0, "one": 1, "all but one": size - 1}
    true = counts.get(slot.style, random.integers(size // 3, size - size // 3) + 1 if size > 3 else (size + 1) // 2)
    return (random.permutation(size) < min(true, size - (size > 1 and slot.style not in counts))).reshape(shape)


def _integers(slot: Slot, shape: Shape, bound: int | None, random: np.random.Generator) -> Any:
    if slot.centre is not None:
        return np.full(shape, int(slot.centre))
    low, high = 0, bound or (3 if slot.hole.has("index", "selector", "discrete") else 6)
    if slot.recorded is not None and slot.recorded.size and not (bound and slot.hole.has("index", "selector")):
        low, high = int(slot.recorded.min()), min(int(slot.recorded.max()), (1 << 62)) + 1
    elif slot.dtype in ("uint8", "int8") and not bound:
        high = int(np.iinfo(slot.dtype).max) + 1
    data = random.integers(low, high, shape)
    match slot.style:
        case "ties":
            return random.integers(low, min(low + 2, high), shape)
        case "distinct" if high - low < 1 << 20:
            return np.resize(random.permutation(high - low), shape) + low
        case "sorted":
            return np.sort(data, axis=None).reshape(shape)
        case "constant":
            return np.full(shape, high - 1)
        case "zeros":
            return np.zeros(shape, int)
    return data


def _floats(slot: Slot, shape: Shape, random: np.random.Generator) -> Any:
    style, size = slot.style, int(np.prod(shape))
    if slot.centre is not None:
        spread = 0 if style == "constant" or not shape else 0.1 * (abs(slot.centre) or 1)
        return _short(slot.centre + spread * random.uniform(-1, 1, shape)) if spread else np.full(shape, slot.centre)
    known = slot.recorded[np.isfinite(slot.recorded)].real.astype(float) if slot.recorded is not None else np.zeros(0)
    data = random.uniform(0.3, 1.7, shape)
    if known.size:
        low, high = known.min(), known.max()
        data = random.uniform(low, high, shape) if low < high else (low or 1) * data
    match style:
        case "signed":
            data = random.normal(0, 1, shape) * (np.median(np.abs(known)) or 1 if known.size else 1)
        case "unit":
            data = random.uniform(0.05, 0.95, shape)
        case "negative":
            data = -np.abs(data)
        case "sorted" | "falling":
            steps = random.uniform(0.3, 1.0, shape)
            data = np.sort(data, axis=None) if known.size else np.cumsum(steps)
            data = (data if style == "sorted" else data[::-1]).reshape(shape)
        case "dominant" if len(shape) > 1 and shape[-1] == shape[-2]:
            data = random.uniform(-0.5, 0.5, shape)
            data = data + np.swapaxes(data, -1, -2) + shape[-1] * np.eye(shape[-1])
        case "far":
            return 1.7e9 + np.cumsum(random.integers(1, 20, shape)).reshape(shape)
        case "ties":
            data = random.integers(1, 3, shape).astype(np.float64)
        case "signed ties":
            data = random.integers(-1, 3, shape).astype(np.float64)
        case "constant" | "zeros":
            data = np.full(shape, float(style == "constant"))
        case "zero rows" if size and shape:
            rows = data.reshape(-1, shape[-1] if len(shape) > 1 else 1)
            rows[random.permutation(len(rows))[: (len(rows) + 2) // 3]] = 0
    data = _short(data) if not known.size or np.ptp(known) > 1e-2 * np.abs(known).max() or not shape else data
    return data + 1j * random.normal(0, 1, shape) if "complex" in slot.dtype else data
