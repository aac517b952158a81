"""Copy live values into a form that a worker can rebuild. Imports no library that the program has not."""

from __future__ import annotations

import contextlib
import io
import pickle
import sys
import threading
import types
from collections.abc import Iterator, Mapping
from typing import Any

from . import boot
from .messages import Items, Leaf, Library, Node, Pickled, Snapshot, Source, Table, Value

_MOST_ELEMENTS = 1 << 18
_MOST_ITEMS = 64
_MOST_BYTES = 16 << 20
_PLAIN_KEYS = (str, int, bool, float, type(None))


def library_of(value: Any) -> Library | None:
    jax, numpy, torch = (sys.modules.get(name) for name in ("jax", "numpy", "torch"))
    if type(value) in (bool, float, complex) or (type(value) is int and abs(value) < 1 << 63):
        return "python"
    if jax and isinstance(value, jax.Array):
        return "key" if str(value.dtype).startswith("key<") else "jax"
    if numpy and (type(value) is numpy.ndarray or isinstance(value, numpy.generic)):
        return "numpy" if value.dtype.kind in "biufc" else None
    return "torch" if type(value) is getattr(torch, "Tensor", None) else None


def is_tracer(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("jax.core"), "Tracer", ()))


def dtype_name(value: Any) -> str:
    return str(value.dtype).removeprefix("torch.") if hasattr(value, "dtype") else type(value).__name__


def parts(value: Any) -> Iterator[tuple[str, Any]]:
    """The items or attributes of a value, each with the text that follows its owner's path."""
    if isinstance(value, Mapping):
        yield from ((f"[{key!r}]", value[key]) for key in list(value)[:_MOST_ITEMS] if type(key) in _PLAIN_KEYS)
    elif isinstance(value, list | tuple):
        names = [f".{name}" for name in getattr(value, "_fields", ())] or [f"[{i}]" for i in range(_MOST_ITEMS)]
        yield from zip(names, value, strict=False)
    elif not library_of(value) and not isinstance(value, type | types.ModuleType | types.FunctionType):
        fields = list(getattr(value, "__dict__", {}).items())[:_MOST_ITEMS]
        yield from ((f".{name}", item) for name, item in fields if not name.startswith("__"))


def walk(value: Any, path: str, depth: int = 3) -> Iterator[tuple[str, Any]]:
    yield path, value
    for suffix, item in parts(value) if depth else ():
        yield from walk(item, path + suffix, depth - 1)


def copy_of(value: Any, library: Library) -> Value:
    import numpy as np

    dtype = dtype_name(value)
    if is_tracer(value) and (known := getattr(value, "to_concrete_value", lambda: None)()) is not None:
        value = known  # Outside jit, `grad` carries real numbers.
    if library == "key":
        if is_tracer(value):
            return Value(library, "uint32", (*value.shape, 2), None)
        value, dtype = sys.modules["jax"].random.key_data(value), "uint32"
    shape = tuple(int(size) for size in getattr(value, "shape", ()))
    if is_tracer(value) or (library == "jax" and value.is_deleted()):
        return Value(library, dtype, shape, None)
    if library == "torch":
        value = (value.float() if dtype == "bfloat16" else value).detach().cpu().numpy()
    data = np.asarray(value)
    while data.size > _MOST_ELEMENTS:
        axis = int(np.argmax(data.shape))
        data = data[(slice(None),) * axis + (slice(data.shape[axis] // 2),)]
    return Value(library, dtype, shape, np.array(data, dtype=data.dtype if data.dtype.kind in "biufc" else "float32"))


class Capture:
    """Builds one snapshot. What cannot be copied is left out of it."""

    def __init__(self, scope: Mapping[str, Any], known: dict[int, tuple[Any, Value]] | None = None) -> None:
        self.scope = scope
        """The module's globals. Its classes and functions are stored by name, so each version uses its own."""
        self.known = {} if known is None else known
        self.values: dict[str, Value] = {}
        self._shared: dict[int, str] = {}

    def snapshot(self, variables: Mapping[str, Any]) -> Snapshot:
        nodes = {}
        for name, value in variables.items():
            with contextlib.suppress(Exception):
                nodes[name] = self._node(value, name, 0)
        return Snapshot(nodes, self.values)

    def leaf(self, value: Any, library: Library, path: str) -> str:
        if library in ("numpy", "torch") and value.ndim:
            # One buffer passed twice must stay one buffer.
            path = self._shared.setdefault(id(value), path)
        if library in ("jax", "key") and not is_tracer(value):
            if id(value) not in self.known:
                self.known[id(value)] = value, copy_of(value, library)
            self.values[path] = self.known[id(value)][1]
        elif path not in self.values:
            self.values[path] = copy_of(value, library)
        return path

    def global_name(self, value: Any) -> str | None:
        if not callable(value) or not isinstance(name := getattr(value, "__qualname__", None), str):
            return None
        return name if self.scope.get(name) is value else None

    def _node(self, value: Any, path: str, depth: int) -> Node:
        if library := library_of(value):
            return Leaf(self.leaf(value, library, path))
        if value is None or type(value) in (str, bytes, int):
            return Source(repr(value))
        if depth < 8 and type(value) in (list, tuple) and len(value) <= 4096:
            items = tuple(self._node(item, f"{path}[{i}]", depth + 1) for i, item in enumerate(value))
            return Items("list" if type(value) is list else "tuple", items)
        if depth < 8 and type(value) is dict and len(value) <= 4096 and all(type(k) in _PLAIN_KEYS for k in value):
            return Table(tuple((key, self._node(item, f"{path}[{key!r}]", depth + 1)) for key, item in value.items()))
        if name := self.global_name(value):
            return Source(name)
        return self._pickled(value, path)

    def _pickled(self, value: Any, path: str) -> Pickled:
        capture, stream, used = self, io.BytesIO(), dict[int, tuple[Any, str]]()
        names = {id(item): name for name, item in walk(value, path, 5)}

        class Pickler(boot.cloudpickle().Pickler):  # type: ignore[misc]
            def persistent_id(self, item: Any) -> tuple[str, str] | None:
                if stream.tell() > _MOST_BYTES:
                    raise pickle.PicklingError("too large")
                if (library := library_of(item)) and library != "python":
                    if id(item) not in used:
                        name = names.get(id(item), f"{path}<{len(used)}>")
                        used[id(item)] = item, capture.leaf(item, library, name)
                    return "leaf", used[id(item)][1]
                return ("global", name) if (name := capture.global_name(item) or "") else None

            def reducer_override(self, item: Any) -> Any:
                reduced = _substitute(item) or super().reducer_override(item)
                if reduced is NotImplemented and not isinstance(item, type) and type(item) not in self.dispatch_table:
                    try:
                        item.__reduce_ex__(4)
                    except Exception:
                        # Code that never uses the handle can still be checked.
                        return reduced if isinstance(item, types.FunctionType) else (object, ())
                return reduced

        Pickler(stream, protocol=4).dump(value)
        return Pickled(stream.getvalue(), type(value).__name__, tuple(name for _, name in used.values()))


def _substitute(item: Any) -> Any:
    """How to rebuild what cannot be pickled but has an equivalent."""
    if isinstance(item, type(threading.Lock()) | type(threading.RLock())):
        return threading.RLock, ()
    if isinstance(item, io.IOBase):
        return (io.StringIO if isinstance(item, io.TextIOBase) else io.BytesIO), ()
    if (linen := sys.modules.get("flax.linen")) and isinstance(item, linen.Module) and item.scope is not None:
        fields = {name: getattr(item, name) for name in item.__dataclass_fields__ if name not in ("parent", "name")}
        return sys.modules["functools"].partial(type(item), **fields), ()
    return None


def globals_of(version: Any, names: tuple[str, ...]) -> Snapshot:
    """The values that the module's own definitions give these names."""
    version.define(names)
    scope = vars(version.module)
    with version.current():
        return Capture(scope).snapshot({n: scope[n] for n in names if n in scope and n not in version.withheld})
