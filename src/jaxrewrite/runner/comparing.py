"""Flatten what a caller can see of a call, and say how two such views differ."""

from __future__ import annotations

import dataclasses
import enum
import re
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

View = dict[str, Any]
"""By path: an array, a Python number, or a string that describes a container or any other object."""

_NUMBER = re.compile(r"([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)")
_RELATIVE = {2: 2e-2, 4: 1e-4, 8: 1e-9}
_NOISE_MARGIN = 8


def flatten(value: Any, path: str, depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Classes are told apart by name, because each version has its own."""
    if isinstance(value, jax.Array) and jax.numpy.issubdtype(value.dtype, jax.dtypes.prng_key):
        value = jax.random.key_data(value)
    elif type(value).__module__ == "torch" and hasattr(value, "detach"):
        value = (value.float() if "bfloat16" in str(value.dtype) else value).detach().cpu().numpy()
    if isinstance(value, np.ndarray) and value.dtype.kind in "OUS":
        value = value.tolist()
    if isinstance(value, jax.Array | np.ndarray | np.generic | bool | int | float | complex):
        yield path, value if not isinstance(value, np.str_) else repr(str(value))
    elif isinstance(value, str | bytes | enum.Enum | range | slice | type(None)):
        yield path, repr(value)
    elif isinstance(value, set | frozenset):
        yield path, f"a set of {sorted(map(repr, value))}"
    else:
        kind, parts = _parts(value)
        yield path, kind
        for suffix, part in parts if depth < 10 else ():
            yield from flatten(part, path + suffix, depth + 1)


def _parts(value: Any) -> tuple[str, list[tuple[str, Any]]]:
    name = type(value).__name__
    if isinstance(value, Iterator):
        return "an iterator", [(f"[{i}]", item) for i, item in zip(range(10_000), value, strict=False)]
    if isinstance(value, Mapping):
        keys = ", ".join(sorted(map(repr, value)))
        return f"a {name} with keys {keys or 'none'}", [(f"[{key!r}]", item) for key, item in value.items()]
    if isinstance(value, list | tuple) or name == "deque":
        return f"a {name} of {len(value)}", [(f"[{i}]", item) for i, item in enumerate(value)]
    if isinstance(value, np.random.Generator):
        return "a Generator", [(".state", repr(value.bit_generator.state))]
    if isinstance(value, type) or hasattr(value, "__wrapped__") or name in ("function", "method", "module"):
        return "a callable" if callable(value) else "a module", []
    if dataclasses.is_dataclass(value):
        fields = [f.name for f in dataclasses.fields(value) if f.name != "parent" and hasattr(value, f.name)]
    else:
        fields = [*getattr(value, "__dict__", ()), *(s for s in getattr(value, "__slots__", ()) if hasattr(value, s))]
    if type(value).__module__.partition(".")[0] in ("logging", "threading", "_thread", "_io", "jax", "jaxlib"):
        fields = []
    return f"a {name}", [
        (f".{f}", getattr(value, f)) for f in fields if not f.endswith(("_state", "__")) or f[0] != "_"
    ]


def settle(view: View) -> View:
    """A copy on the host that later mutation cannot reach."""
    return {
        path: np.array(leaf) if isinstance(leaf, jax.Array | np.ndarray | np.generic) else leaf
        for path, leaf in view.items()
    }


def is_float(leaf: Any) -> bool:
    dtype = getattr(leaf, "dtype", None)
    return isinstance(leaf, float | complex) if dtype is None else bool(jnp.issubdtype(dtype, jnp.inexact))


def _wide(leaf: Any) -> Any:
    return np.asarray(leaf).astype(complex if np.iscomplexobj(leaf) else float)


def magnitude(leaf: Any) -> float:
    values = np.abs(_wide(leaf))
    return float(values[np.isfinite(values)].max(initial=0))


def finite_share(view: View) -> float:
    floats = [np.isfinite(_wide(leaf)) for leaf in view.values() if is_float(leaf)]
    total = sum(part.size for part in floats)
    return sum(int(part.sum()) for part in floats) / total if total else 1.0


def digest(view: View) -> int:
    parts = [leaf.tobytes() if isinstance(leaf, np.ndarray) else repr(leaf).encode() for leaf in view.values()]
    return zlib.crc32(b"".join(parts))


@dataclasses.dataclass(frozen=True)
class Mismatch:
    path: str
    text: str
    lost_nan: bool = False
    """Whether the original had a NaN wherever they differ."""
    only_nan: bool = False
    """Whether the rewrite has a NaN wherever it differs."""
    in_form: bool = False
    """Whether two arrays differ in shape or dtype."""


@dataclasses.dataclass
class Tolerance:
    narrow: bool = False
    """Whether 64-bit results may come back as JAX's default types."""
    single: bool = False
    """Whether 32-bit arithmetic had a part in all results, whatever their type."""
    typical: dict[str, float] = dataclasses.field(default_factory=dict)
    """The usual size of each result. One that cancels to nothing is judged on that scale."""
    noise: dict[str, float] = dataclasses.field(default_factory=dict)
    """How far each result of the original moves when it is rounded differently."""


def mismatch(want: View, got: View, tolerance: Tolerance) -> Mismatch | None:
    """The first difference, with one of structure, shape or dtype ahead of any in values."""
    for path, a in want.items():
        if problem := _form_problem(path, a, got.get(path, "nothing"), tolerance.narrow):
            return Mismatch(path, problem, in_form=isinstance(a, np.ndarray))
    if added := [path for path in got if path not in want]:
        return Mismatch(added[0], f"{added[0]} is set only by the rewrite")
    wrong = {
        path: _wrong(path, a, got[path], tolerance) for path, a in want.items() if not isinstance(a, str) and np.size(a)
    }
    wrong = {path: places for path, places in wrong.items() if places.any()}
    if not wrong:
        return None
    silent = [path for path, places in wrong.items() if not np.isnan(_wide(got[path])[places]).all()]
    lost = all(np.isnan(_wide(want[path])[places]).all() for path, places in wrong.items())
    path = next(iter(silent or wrong))
    return Mismatch(path, _value_problem(path, want[path], got[path], wrong[path]), lost, not silent)


def _describe(leaf: Any) -> str:
    if isinstance(leaf, np.ndarray):
        return f"{leaf.dtype}[{','.join(map(str, leaf.shape))}]"
    text = leaf if isinstance(leaf, str) else repr(leaf)
    return text if len(text) < 100 else text[:97] + "..."


def _form_problem(path: str, a: Any, b: Any, narrow: bool) -> str | None:
    if isinstance(a, str) or isinstance(b, str):
        same = isinstance(a, str) and isinstance(b, str) and (a == b or (path == "output" and _same_text(a, b)))
    elif np.shape(a) == (0,) and np.shape(b)[:1] == (0,) and is_float(a):
        same = True  # An empty list does not show the shape or the dtype of its items.
    else:
        same = np.shape(a) == np.shape(b)
        if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
            same &= a.dtype == b.dtype or (narrow and jax.dtypes.canonicalize_dtype(a.dtype) == b.dtype)
    return None if same else f"{path} was {_describe(a)}, and is now {_describe(b)}"


def _same_text(a: str, b: str) -> bool:
    """Equal but for the last digits of its numbers."""
    left, right = _NUMBER.split(a), _NUMBER.split(b)
    if [text.strip(" ") for text in left[::2]] != [text.strip(" ") for text in right[::2]]:
        return False
    for x, y in zip(left[1::2], right[1::2], strict=True):
        last_place = 10.0 ** -len(x.partition(".")[2]) if "." in x and "e" not in x and len(x) == len(y) else 0
        if abs(float(x) - float(y)) > (1e-4 * abs(float(x)) + min(last_place, 0.01) * 1.01) * ("." in x + y):
            return False
    return True


def _wrong(path: str, a: Any, b: Any, tolerance: Tolerance) -> Any:
    if is_float(a) or (is_float(b) and not isinstance(a, np.ndarray)):
        sizes = [jnp.finfo(x.dtype).bits // 8 for x in (a, b) if isinstance(x, np.ndarray) and is_float(x)]
        relative = _RELATIVE[max(2, min([4 if tolerance.single else 8, *sizes]))]
        x, y = _wide(a), _wide(b)
        scale = max(magnitude(x), tolerance.typical.get(path, 0) / 10)
        allowed = relative * (np.abs(x) + scale / 10) + _NOISE_MARGIN * tolerance.noise.get(path, 0)
        # Whether an infinity that meets another becomes NaN depends on the order of a sum.
        either_nan = ~np.isfinite(x) & ~np.isfinite(y) & (np.isnan(x) | np.isnan(y))
        return np.asarray(~((np.isfinite(x) & (np.abs(x - y) <= allowed)) | (x == y) | either_nan))
    return np.asarray(np.asarray(a) != np.asarray(b))


def _value_problem(path: str, a: Any, b: Any, wrong: Any) -> str:
    place = tuple(int(i) for i in np.argwhere(wrong)[0])
    where = f"[{', '.join(map(str, place))}]" if place else ""
    count = f" ({wrong.sum()} of {wrong.size} elements differ)" if wrong.size > 1 else ""
    return f"{path}{where} was {np.asarray(a)[place]!s}, and is now {np.asarray(b)[place]!s}{count}"


def distance(a: Any, b: Any) -> float:
    """The largest gap between two leaves of floats. Infinite if they are not finite in the same places."""
    x, y = _wide(a), _wide(b)
    if x.shape != y.shape or (np.isfinite(x) != np.isfinite(y)).any():
        return np.inf
    return magnitude(x - y)
