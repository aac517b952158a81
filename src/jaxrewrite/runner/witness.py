"""What the frames of a failed trace show: which of the user's variables were tracers."""

from __future__ import annotations

import itertools
import os
import re
import sys
import traceback
from collections.abc import Callable, Mapping
from types import FunctionType, MethodType
from typing import Any

from .capture import dtype_name, is_tracer, library_of, walk
from .messages import Frame

_NEEDS_CONCRETE = re.compile(
    r"[Tt]racer|traced|Traced|[Cc]oncret|must be static|static start|must have static|as an abstract array"
    r"|not a valid JAX type"
)
_IMMUTABLE = re.compile(r"JAX arrays are immutable")


def needs_concrete_values(error: BaseException) -> bool:
    """Whether it is the kind of error that only happens under tracing."""
    if type(error).__name__ == "UnexpectedTracerError":
        return False
    chain = (one for one in (error, error.__cause__) if one)
    return any(_NEEDS_CONCRETE.search(f"{type(one).__name__} {str(one)[:400]}") for one in chain)


def is_refusal(error: BaseException) -> bool:
    """Whether JAX refuses code that NumPy would run."""
    return needs_concrete_values(error) or bool(_IMMUTABLE.search(str(error)[:400]))


def has_no_truth_value(error: BaseException) -> bool:
    """Whether Python took the truth of an array of several entries, which fails with or without tracing."""
    return isinstance(error, ValueError) and "truth value of an array" in str(error)[:400]


def frames_of(error: BaseException, path_of: Callable[[str], str | None]) -> tuple[Frame, ...]:
    """Outermost first. `path_of` gives the file of the project that some code came from, if any."""
    found = []
    for frame, line in traceback.walk_tb(error.__traceback__):
        if path := path_of(frame.f_code.co_filename):
            variables = {} if frame.f_locals is frame.f_globals else dict(frame.f_locals)
            found.append(Frame(path, line, seen_of(variables, 40)))
    return tuple(found)


def describe(value: Any) -> tuple[Any, ...]:
    """The fields of a `model.Seen`."""
    library = library_of(value)
    if type(value) in (bool, int, float, str):
        return type(value).__name__, "", (), False, value[:200] if type(value) is str else value
    if library and library != "python":
        shape = tuple(size if type(size) is int else 0 for size in value.shape)
        return "jax" if library == "key" else library, dtype_name(value), shape, is_tracer(value), None
    for kind in (list, tuple, dict):
        if isinstance(value, kind):
            return kind.__name__, "", (len(value),), False, None
    if value is None:
        return "none", "", (), False, None
    details = _maker_of(value), _role_of(value), isinstance(value, FunctionType | MethodType)
    return "callable" if callable(value) else "object", "", (), False, None, *details


def _role_of(value: Any) -> str:
    """How `jit` could take an object."""
    jax = sys.modules.get("jax")
    try:
        leaves = jax.tree.leaves(value) if jax else [value]
        is_stateful = any(base.__module__.startswith("flax.nnx") for base in type(value).__mro__)
        if all(leaf is not value and library_of(leaf) for leaf in leaves) and not is_stateful:
            return "tree"
        hash(value)
    except Exception:
        return ""
    return "" if is_stateful else "static"


def _maker_of(value: Any) -> str:
    maker = value if isinstance(value, FunctionType | MethodType) else type(value)
    file = getattr(sys.modules.get(maker.__module__), "__file__", None) or ""
    is_installed = not file or "-packages" in file or file.startswith(os.path.dirname(os.__file__))
    return f"{maker.__module__}.{maker.__qualname__}" if is_installed else f"{file}:{maker.__qualname__}"


def seen_of(variables: Mapping[str, Any], most: int = 200) -> dict[str, tuple[Any, ...]]:
    each = (
        itertools.islice(walk(value, name), most)
        for name, value in variables.items()
        if not name.startswith("_jaxrewrite")
    )
    return {path: describe(item) for path, item in itertools.chain.from_iterable(each)}
