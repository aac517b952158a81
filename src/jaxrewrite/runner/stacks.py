"""What a thread of the user's command is doing, read from its frames."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any, Literal, NamedTuple

from .callees import Activity, activity_of_call
from .capture import dtype_name, is_tracer, library_of
from .messages import Kind, Stack

_Owner = Literal["jax", "recorder", "import", "waiting", "library"]
_MOST_PLACES = 48
_LARGE_BYTES = 1 << 20
_OURS = os.path.dirname(__file__) + os.sep
_WAITING = ("threading.py", "queue.py", "selectors.py", "subprocess.py", "socket.py", "multiprocessing", "concurrent")
_TO_HOST = {"item", "_item", "tolist", "device_get", "_value"} | {
    f"__{name}__" for name in ("bool", "int", "index", "float", "complex", "array", "format", "str", "repr")
}
_UPDATES = {"set", "add", "subtract", "multiply", "divide", "power", "min", "max", "apply"}
_TRANSFORMS = {"value_and_grad_f": "grad", "vmap_f": "vmap", "jacfun": "jacobian", "vjp": "vjp", "jvp": "jvp"}
"""By the name of the function of JAX's that runs while the transformed one is called."""


class Sight(NamedTuple):
    stack: Stack
    kind: Kind
    why: str = ""
    traced: int = 0


def frames_from(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


class StackReader:
    def __init__(self, path_of: Callable[[str], str | None]) -> None:
        self.path_of = functools.cache(path_of)
        self.has_compiled = False
        """Whether the program has compiled a function of its own."""
        self._jax: tuple[str, ...] = ()
        self._owners: dict[str, _Owner] = {}
        self._calls: dict[tuple[CodeType, int], Activity] = {}

    def find_jax(self) -> None:
        self._jax = tuple(
            os.path.join(folder, "") for name in ("jax", "jaxlib") for folder in sys.modules[name].__path__
        )
        self._owners = {}

    def owner(self, frame: FrameType) -> _Owner:
        """Of a frame that is not the project's."""
        file = frame.f_code.co_filename
        if not (owner := self._owners.get(file)):
            places: dict[_Owner, tuple[str, ...]] = {
                "jax": self._jax,
                "recorder": (_OURS,),
                "import": ("<frozen importlib.",),
                "waiting": tuple(os.path.join(os.path.dirname(os.__file__), name) for name in _WAITING),
            }
            owner = self._owners[file] = next((who for who in places if file.startswith(places[who])), "library")
        return owner

    def read(self, innermost: FrameType) -> Sight:
        places, below, transform = list[tuple[str, int]](), list[FrameType](), ""
        for frame in frames_from(innermost):
            if path := self.path_of(frame.f_code.co_filename):
                places.append((path, frame.f_lineno or frame.f_code.co_firstlineno))
                continue
            if not places:
                below.append(frame)
            if frame.f_code.co_name in _TRANSFORMS and self.owner(frame) == "jax":
                transform = _TRANSFORMS[frame.f_code.co_name]
        kind, why = self._doing(innermost, below)
        if kind == "dispatch" and transform:
            kind, why = "retrace", f"`{transform}` outside jit traces its function again on each call"
        return Sight(_without_recursion(places[::-1]), kind, why)

    def _doing(self, innermost: FrameType, below: list[FrameType]) -> tuple[Kind, str]:
        """`below` has the frames below the project's last, innermost first."""
        in_jax = []
        for frame in below:
            if (owner := self.owner(frame)) in ("recorder", "import"):
                return "recording" if owner == "recorder" else "import", ""
            in_jax += [frame] * (owner == "jax" and frame.f_code.co_name != "_xla_gc_callback")
        if in_jax:
            return self._in_jax(in_jax)
        if below and self.owner(innermost) == "waiting":
            return "idle", ""
        # A call of compiled code leaves no frame to see.
        if (site := (innermost.f_code, innermost.f_lasti)) not in self._calls:
            self._calls[site] = activity_of_call(innermost)
        activity = self._calls[site]
        return (self._waiting() if activity == "waits" else activity), ""

    def _in_jax(self, frames: list[FrameType]) -> tuple[Kind, str]:
        entry = frames[-1].f_code
        if entry.co_name in ("block_until_ready", "effects_barrier"):
            return self._waiting(), ""
        if any(frame.f_code.co_name in _TO_HOST for frame in frames[-2:]):
            arrays = (frame.f_locals.get("self") for frame in frames if frame.f_code.co_name in _TO_HOST)
            return self._waiting() if any(map(_is_being_computed, arrays)) else "transfer", ""
        array: Any = getattr(frames[-1].f_locals.get("self"), "array", None) if entry.co_name in _UPDATES else None
        if _is_concrete(array) and array.nbytes >= _LARGE_BYTES:
            what = f"{dtype_name(array)}{list(array.shape)}, {array.nbytes / (1 << 20):,.0f} MB"
            return "copy", f"outside jit, each `.at[].{entry.co_name}` copies the whole array ({what})"
        if entry.co_name in ("__iter__", "<genexpr>") and os.path.basename(entry.co_filename) == "array.py":
            return "iteration", ""
        return "dispatch", ""

    def _waiting(self) -> Kind:
        return "compiled" if self.has_compiled else "large"


def _is_concrete(value: Any) -> bool:
    return library_of(value) == "jax" and not is_tracer(value)


def _is_being_computed(value: Any) -> bool:
    return _is_concrete(value) and not value.is_deleted() and not value.is_ready()


def _without_recursion(places: list[tuple[str, int]]) -> Stack:
    """A way that comes back to a line is cut short to its first visit."""
    kept: list[tuple[str, int]] = []
    for place in places:
        kept[kept.index(place) if place in kept else len(kept) :] = [place]
    return tuple(kept[-_MOST_PLACES:])
