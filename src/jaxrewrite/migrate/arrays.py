"""Whether two `.npy` or `.npz` files are the same, but for rounding and what differs from run to run anyway."""

from __future__ import annotations

import zipfile
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxrewrite.migrate.outputs import NEGLIGIBLE, RELATIVE

Arrays = dict[str, NDArray[Any]]
_SHARE_OF_COLUMN = 1e-4


def read(path: str) -> Arrays | None:
    """By name, which is empty for a `.npy`. None if it is no such file, or holds what NumPy alone cannot read."""
    try:
        with open(path, "rb") as stream:
            loaded = np.load(stream, allow_pickle=False)
            whole = {"": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error):
        return None
    if not all(isinstance(array, np.ndarray) for array in whole.values()):
        return None
    found = {name: field for key, array in whole.items() for name, field in _fields(key, array)}
    return None if any(array.dtype.kind == "V" for array in found.values()) else found


def _fields(name: str, array: NDArray[Any]) -> Iterator[tuple[str, NDArray[Any]]]:
    if not array.dtype.names:
        yield name, array
    for field in array.dtype.names or ():
        yield from _fields(f"{name}[{field!r}]", array[field])


def is_repeatable(before: Arrays, again: Arrays) -> bool:
    """Whether two runs of the same code have enough in common for a third to be held against them."""
    if _layout(before) != _layout(again):
        return False
    return any(not array.size or _steady(array, again[name]).any() for name, array in before.items())


def first_difference(before: Arrays, after: Arrays, again: Arrays) -> tuple[str, str] | None:
    """Something in `before`, and what it has become."""
    if (old := _layout(before)) != (new := _layout(after)):
        return ", ".join(sorted(old - new)) or "nothing", ", ".join(sorted(new - old)) or "nothing"
    for name, array in before.items():
        wrong = _steady(array, again[name]) & ~_are_close(array, after[name])
        if wrong.any():
            index = np.unravel_index(np.argmax(wrong), wrong.shape)
            place = name + (f"[{', '.join(map(str, index))}]" if index else "")
            return f"{place} = {array[index]!s}".removeprefix(" = "), str(after[name][index])
    return None


def _layout(arrays: Arrays) -> set[str]:
    def described(name: str, array: NDArray[Any]) -> str:
        dtype = "text" if array.dtype.kind in "SU" else array.dtype
        return f"{name} {dtype}[{','.join(map(str, array.shape))}]".strip()

    return {described(name, array) for name, array in arrays.items()}


def _steady(before: NDArray[Any], again: NDArray[Any]) -> NDArray[np.bool_]:
    """In a column that is mostly noise, a few values repeat by chance."""
    close = _are_close(before, again)
    return close & (close.mean(axis=0) >= 0.5) if close.ndim and close.size else close


def _are_close(old: NDArray[Any], new: NDArray[Any]) -> NDArray[np.bool_]:
    if old.dtype.kind not in "fc":
        return np.asarray((old == new) | ((old != old) & (new != new)))
    sizes = np.where(np.isfinite(old), np.abs(old), 0).astype(float)
    # A value near zero carries the rounding of its column. The next column may be in other units.
    columns = sizes.max(axis=0, initial=0) if old.ndim else sizes
    slack = _SHARE_OF_COLUMN * columns + NEGLIGIBLE * min(sizes.max(initial=0), 1)
    with np.errstate(all="ignore"):
        return np.asarray(np.isclose(new, old, rtol=RELATIVE, atol=slack, equal_nan=True))
