"""What a frame is calling, where the callee is compiled and so has no frame of its own."""

from __future__ import annotations

import dis
import functools
import inspect
import itertools
import linecache
import re
from types import BuiltinFunctionType, CodeType, FrameType
from typing import Any, Literal

from .capture import library_of

Activity = Literal["dispatch", "compiled", "waits", "idle", "other"]
_BLOCKING = {"sleep", "input", "system", "wait", "waitpid", "select", "lock.acquire", "RLock.acquire"}
_BLOCKING |= {"SimpleQueue.get", "socket.recv"}
_READING_LOCALS = {"locals", "vars", "exec", "eval"}


def unwrapped(function: Any) -> Any:
    """What lies inside `jit`, `grad`, `partial` and the like."""
    function = inspect.unwrap(function)
    return unwrapped(function.func) if isinstance(function, functools.partial) else function


def is_of_jax(function: Any) -> bool:
    return str(getattr(unwrapped(function), "__module__", "")).partition(".")[0] == "jax"


def activity_of_call(frame: FrameType) -> Activity:
    if "CALL" not in dis.opname[frame.f_code.co_code[frame.f_lasti]]:
        return "other"
    name, first_argument = _parts_of_call(_source_of_instruction(frame))
    if name.endswith(".block_until_ready"):
        return "waits"
    callee = _looked_up(name, frame)
    if _is_jitted(callee):
        return "dispatch" if is_of_jax(callee) else "compiled"
    if not isinstance(callee, BuiltinFunctionType):
        return "other"
    if callee.__module__ == "numpy" and callee.__name__ in ("array", "asarray"):
        given = _looked_up(first_argument, frame)
        return "waits" if library_of(given) == "jax" or _is_jitted(given) else "other"
    return "idle" if callee.__qualname__ in _BLOCKING else "other"


def _is_jitted(value: Any) -> bool:
    return type(value).__name__ == "PjitFunction"


def _source_of_instruction(frame: FrameType) -> str:
    """Before Python 3.11, its whole line."""
    code = frame.f_code
    span: tuple[int | None, ...] = frame.f_lineno, frame.f_lineno, None, None
    if hasattr(CodeType, "co_positions"):
        span = next(itertools.islice(code.co_positions(), frame.f_lasti // 2, None))
    first, last, start, stop = span
    lines = [line.encode() for line in linecache.getlines(code.co_filename)[(first or 1) - 1 : last or 0]]
    return b"".join([*lines[:-1], b"".join(lines[-1:])[:stop]])[start:].decode(errors="replace").strip()


def _parts_of_call(text: str) -> tuple[str, str]:
    """The dotted names before and after the parenthesis that the text closes last."""
    depth = 0
    for index in reversed(range(len(text))):
        depth += (text[index] == ")") - (text[index] == "(")
        if not depth:
            before, after = re.match(r"[\w.]*", text[:index][::-1]), re.match(r"[\w.]*", text[index + 1 :].lstrip())
            return before[0][::-1] if before else "", after[0] if after else ""
    return "", ""


def _looked_up(name: str, frame: FrameType) -> Any:
    """None if it cannot be had without running code of the program, or without showing in its `locals()`."""
    code, (first, *attributes) = frame.f_code, name.split(".")
    if first in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
        value = frame.f_locals.get(first) if _READING_LOCALS.isdisjoint(code.co_names) else None
    else:
        value = frame.f_globals.get(first, frame.f_builtins.get(first))
    for attribute in attributes:
        owner, value = value, inspect.getattr_static(value, attribute, None)
        if isinstance(value, type(str.join)) and not isinstance(owner, type):
            value = value.__get__(owner, type(owner))  # Without the class, CPython crashes on `re.Pattern.match`.
    return value
