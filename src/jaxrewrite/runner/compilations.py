"""Says of each compilation whose function it is, and why that is compiled again."""

from __future__ import annotations

import contextlib
import functools
import inspect
import re
import sys
import weakref
from collections import Counter
from collections.abc import Callable, Iterable
from types import FrameType, FunctionType, MethodType
from typing import Any, NamedTuple

from .callees import is_of_jax, unwrapped
from .capture import dtype_name, library_of, walk
from .messages import Kind, Stack
from .stacks import Sight

_CONTROL_FLOW = ("scan", "while", "cond")
_RESHAPED_OFTEN = 8
"""Compilations of one operation at one line, beyond which its shapes are taken to keep changing."""
_MANY_OPERANDS = 32
_SUSPECTS = ("function", "shape", "length", "type", "weak type", "value", "object", "float")
"""What can change in an argument, likeliest cause first. A float is most often traced, and an object a pytree."""


class Call(NamedTuple):
    function: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


class _Identity:
    """It keeps nothing alive, and is not fooled by a new object at the address of a dead one."""

    def __init__(self, value: Any) -> None:
        self._parts = list(map(_weakly, (value.__self__, value.__func__) if isinstance(value, MethodType) else [value]))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and [one() for one in self._parts] == [one() for one in other._parts]


def _weakly(value: Any) -> Any:
    address = id(value)
    try:
        reference = weakref.ref(value)
    except TypeError:
        return lambda: address
    return lambda: reference() is not None and address


_Traits = dict[tuple[str, str], object]
"""By the path of a part of an argument, and by one of `_SUSPECTS`."""


class _Compiled(NamedTuple):
    function: _Identity
    inner: _Identity
    """Without its wrappers."""
    traits: _Traits


def name_in(details: dict[str, Any]) -> str:
    return re.sub(r"^\w+\((.*)\)$|^jit_(.*)", r"\1\2", str(details.get("fun_name", "")))


def call_of(name: str, frames: Iterable[FrameType]) -> Call | None:
    """JAX's events give only a name. Its frames, outermost first, hold the function and the arguments."""
    for variables in (frame.f_locals for frame in frames if "args" in frame.f_code.co_varnames):
        function, args = variables.get("fun"), variables.get("args")
        if callable(function) and isinstance(args, tuple) and (name in _CONTROL_FLOW or _name_of(function) == name):
            return Call(function, args, dict(variables.get("kwargs") or {}))
    return None


class Compilations:
    def __init__(self, path_of: Callable[[str], str | None]) -> None:
        self.is_own: dict[str, bool] = {}
        """By name, whether what was traced is the program's. Under `grad`, no frame shows that when it is compiled."""
        self._path_of = path_of
        self._counts: Counter[tuple[Stack, str]] = Counter()
        self._earlier: dict[tuple[Stack, str, object], _Compiled] = {}

    def judge(self, name: str, call: Call | None, here: Stack) -> Sight:
        self._counts[here[-1:], name] += 1
        count = self._counts[here[-1:], name]
        is_own = not is_of_jax(call.function) if call else self.is_own.get(name, False)
        if not (is_own or name in _CONTROL_FLOW):
            return Sight(here, *_of_operation(name, call, count))
        if call is None:
            # The forward and the backward pass are compiled apart.
            return Sight(here, "recompile", f"`{name}` is compiled again") if count > 2 else Sight(here, "compile")
        inner = unwrapped(call.function)
        code, now = getattr(inner, "__code__", None), _Compiled(
            _Identity(call.function), _Identity(inner), _traits(call)
        )
        before, self._earlier[here[-1:], name, code] = self._earlier.get((here[-1:], name, code)), now
        if before is None:
            return Sight(here, "compile")
        if before.function == now.function:
            return Sight(here, *_change(_name_of(call.function), before.traits, now.traits))
        if code and before.inner != now.inner and (path := self._path_of(code.co_filename)):
            here = (*here, (path, code.co_firstlineno))
        return Sight(here, "redefined", f"`{name}` is made and jitted anew for each call, and so compiled again")


def _of_operation(name: str, call: Call | None, count: int) -> tuple[Kind, str]:
    if count >= _RESHAPED_OFTEN:
        return "reshaped", ""
    if call and (operands := len(sys.modules["jax"].tree.leaves(call.args))) >= _MANY_OPERANDS:
        return "many operands", f"one `{name}` is compiled for {operands:,} separate arrays"
    return "first use", ""


def _name_of(function: Any) -> str:
    return str(getattr(function, "__name__", None) or getattr(unwrapped(function), "__name__", "<unknown>"))


def _traits(call: Call) -> _Traits:
    named = {f"argument {index + 1}": value for index, value in enumerate(call.args)} | call.kwargs
    with contextlib.suppress(TypeError, ValueError):
        named = inspect.signature(call.function).bind(*call.args, **call.kwargs).arguments
    traits: _Traits = {}
    for path, value in (part for name, argument in named.items() for part in walk(argument, name)):
        if library_of(value) in ("jax", "numpy", "key"):
            traits[path, "shape"] = f"{dtype_name(value)}{list(value.shape)}"
            traits[path, "weak type"] = getattr(value, "weak_type", False)
        elif isinstance(value, list | tuple | dict):
            traits[path, "length"] = len(value)
        elif isinstance(value, bool | int | float | str | None):
            traits[path, "float" if isinstance(value, float) else "value"] = repr(value)[:40]
        else:
            is_function = isinstance(value, FunctionType | MethodType | functools.partial)
            traits[path, "function" if is_function else "object"] = _Identity(value)
        traits[path, "type"] = "an array" if (path, "shape") in traits else f"`{type(value).__name__}`"
    return traits


def _change(name: str, before: _Traits, now: _Traits) -> tuple[Kind, str]:
    changed = [key for key in now if key in before and before[key] != now[key]]
    if not changed:
        return "recompile", f"`{name}` is compiled again for arguments that look the same"
    path, trait = min(changed, key=lambda key: _SUSPECTS.index(key[1]))
    if trait in ("function", "object"):
        return "new function", f"`{name}` gets a new {trait} as `{path}` on each call"
    if trait in ("value", "float"):
        return "new value", f"the static `{path}` of `{name}` changes its value"
    if trait in ("type", "weak type"):
        return "new type", f"`{path}` of `{name}` changes its {trait}"
    return "new shape", f"`{path}` of `{name}` changes its {'shape or dtype' if trait == 'shape' else trait}"
