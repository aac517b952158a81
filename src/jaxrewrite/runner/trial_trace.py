"""Traces some code twice on copies of a recorded state, and watches what else it does."""

from __future__ import annotations

import contextlib
import functools
import math
import os
import pickle
import random
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from types import FrameType
from typing import Any

import jax
import numpy as np

from .building import Call, Leaves, materialise
from .calling import running
from .capture import Capture, library_of, walk
from .loading import Project, Version, one_line
from .messages import BodyTraced, Refused, TraceBody, Value
from .probes import Exhausted
from .witness import frames_of, is_refusal, needs_concrete_values, seen_of

_WORLD = re.compile(r"open|os\.\w+|socket\.\w+|subprocess\.Popen|sqlite3\.connect|mmap\.__new__|builtins\.input")
_CLOCK = re.compile(r"time\.(time|monotonic|perf_counter|process_time)(_ns)?|.*date(time)?\.(now|utcnow|today)")
_OWN_BOOKKEEPING = ("jax", "jaxlib", "absl", __name__.partition(".")[0])
"""JAX times its own traces, and reads source lines."""


@dataclass
class _Pass:
    """One trace."""

    effects: set[str] = field(default_factory=set)
    after: dict[str, tuple[Any, ...]] = field(default_factory=dict)
    mutated: list[str] = field(default_factory=list)
    program: Any = None
    largest: int = 0


def trace_body(request: TraceBody, project: Project) -> BodyTraced:
    load = request.load
    name = project.enter(load.path, load.root, load.search_path)
    version = Version(project, name, load.path, load.versions[0], "version 0")
    with running(version):
        function = version.function()
    # The first also imports, and fills caches. What it reads for that, a later step would not read again.
    first, second = _Pass(), _Pass()
    with running(version) as output:
        try:
            with _noting_catches(first.effects, project):
                _trace(request, version, function, first)
            with _noting_the_world(second.effects):
                _trace(request, version, function, second)
        except (Exception, SystemExit, Exhausted) as error:
            if not is_refusal(error):
                return BodyTraced(problem=one_line(error))
            return BodyTraced(refused=Refused(one_line(error), frames_of(error, project.path_of)))
    effects = first.effects | second.effects | ({"prints"} if output.getvalue() else set())
    effects |= {"varies"} if _text_of(first.program) != _text_of(second.program) else set()
    mutated = tuple(dict.fromkeys([*first.mutated, *second.mutated]))
    return BodyTraced(first.after, mutated, tuple(sorted(effects)), first.largest)


def _trace(request: TraceBody, version: Version, function: Callable[..., Any], result: _Pass) -> None:
    leaves = {path: materialise(_whole(value)) for path, value in request.case.values.items()}
    staged = {
        path: leaves[path]
        for path, value in request.case.values.items()
        if value.library in ("jax", "key") or (path in request.traced and value.library != "torch")
    }

    def body(tracers: Leaves) -> list[Any]:
        call = Call(version, function, request.case, leaves | tracers)
        held = call.arguments | version.state()
        before, generators = _states(held, version), _generators()
        variables = call()
        result.effects |= {"draws"} if generators != _generators() else set()
        after = _states(call.arguments | version.state(), version)
        changed = [path for path in before if before[path] != after.get(path)]
        # Of a path and one that holds it, the inner says more.
        result.mutated = [a for a in changed if not any(b.startswith((f"{a}.", f"{a}[")) for b in changed)]
        result.after = seen_of(variables if isinstance(variables, dict) else {})
        return [leaf for leaf in jax.tree.leaves(variables) if isinstance(leaf, jax.Array)]

    Call(version, function, request.case, leaves)  # It may import, and what that computes is no part of the trace.
    result.program = jax.make_jaxpr(body)(staged)
    inputs = zip(sorted(staged), result.program.jaxpr.invars, strict=True)
    varying = {id(variable) for path, variable in inputs if re.split(r"[.\[<]", path)[0] in request.traced}
    result.largest = _largest(result.program.jaxpr, varying)
    result.effects |= {"prints"} if any("Debug" in type(one).__name__ for one in result.program.effects) else set()


def _whole(value: Value) -> Value:
    """Of a tracer only the shape was recorded, and of a large array only a corner."""
    if value.data is not None and value.data.shape == value.shape:
        return value
    return replace(value, data=np.resize(np.ones(1, "uint8") if value.data is None else value.data, value.shape))


def _states(variables: dict[str, Any], version: Version) -> dict[str, object]:
    """For each path, something that differs once it has been changed."""
    found: dict[str, object] = {}
    for name, whole in variables.items():
        found |= {path: item if library_of(item) == "python" else id(item) for path, item in walk(whole, name)}
        taken = Capture(vars(version.module)).snapshot({name: whole})
        arrays = (value.data for value in taken.values.values() if value.library in ("numpy", "torch"))
        found[name] = taken.nodes.get(name), [hash(data.tobytes()) for data in arrays if data is not None]
    return found


def _generators() -> bytes:
    torch = sys.modules.get("torch")
    return pickle.dumps((random.getstate(), np.random.get_state(), torch and torch.get_rng_state().numpy()))


def _text_of(program: Any) -> tuple[str, list[bytes]]:
    plain = (jax.random.key_data(one) if library_of(one) == "key" else one for one in program.consts)
    return re.sub(r"0x\w+", "", str(program)), [np.asarray(one).tobytes() for one in plain]


def _largest(jaxpr: Any, varying: set[int] | None = None) -> int:
    """Of what is computed from the variables with these identities. By default, of everything."""
    sizes = [0]
    for equation in jaxpr.eqns:
        if varying is not None:
            if varying.isdisjoint(map(id, equation.invars)):
                continue
            varying.update(map(id, equation.outvars))
        sizes += [math.prod(getattr(variable.aval, "shape", ())) for variable in equation.outvars]
        parts = (part for one in equation.params.values() for part in (one if isinstance(one, tuple) else [one]))
        sizes += [_largest(part) for part in parts if hasattr(part, "eqns")]
    return max(sizes)


@contextlib.contextmanager
def _noting_catches(effects: set[str], project: Project) -> Iterator[None]:
    """If a trace succeeds although a tracer raised in the project's code, a handler has changed its path."""

    def in_frame(frame: FrameType, event: str, detail: Any) -> Any:
        if event == "exception" and needs_concrete_values(detail[1]):
            effects.add("catches")
        return in_frame

    is_own = functools.cache(project.owns)
    sys.settrace(lambda frame, *_: in_frame if is_own(frame.f_code.co_filename) else None)
    try:
        yield
    finally:
        sys.settrace(None)


_LISTENERS: list[set[str]] = []


@contextlib.contextmanager
def _noting_the_world(effects: set[str]) -> Iterator[None]:
    def on_call(frame: FrameType, event: str, function: Any) -> None:
        if event == "c_call" and _CLOCK.fullmatch(f"{function.__module__}.{function.__qualname__}"):
            effects.update(["clock"] if _is_asked_by_the_code(frame) else [])

    _listen()
    _LISTENERS.append(effects)
    sys.setprofile(on_call)
    try:
        yield
    finally:
        sys.setprofile(None)
        _LISTENERS.clear()


@functools.cache
def _listen() -> None:
    """An audit hook cannot be taken out again."""

    def on_event(event: str, args: tuple[Any, ...]) -> None:
        if _LISTENERS and _WORLD.fullmatch(event) and _is_asked_by_the_code(sys._getframe(1)):
            _LISTENERS[0].update([] if event == "open" and str(args[0]).endswith((".py", os.devnull)) else ["world"])

    sys.addaudithook(on_event)


def _is_asked_by_the_code(frame: FrameType | None) -> bool:
    while frame and (package := str(frame.f_globals.get("__name__")).partition(".")[0]) in sys.stdlib_module_names:
        frame = frame.f_back
    return frame is not None and package not in _OWN_BOOKKEEPING
