"""Where a program's time goes in JAX: a thread samples the stack, and JAX's own events mark what was compiling.

Compile time is shared out as the samples of the trace were, so that it goes to the lines that made the equations.
"""

from __future__ import annotations

import functools
import itertools
import linecache
import os
import re
import sys
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from types import FrameType
from typing import Any

from .capture import dtype_name, library_of, walk
from .messages import Profile, Spent, Stack
from .mirror import Mirror

_INTERVAL = 0.004
_MOST_PER_SAMPLE = 4 * _INTERVAL
"""A late sample says little of where a trace spent the time before it."""
_PROMPTLY = 1e-5
"""Tracing drops and retakes the interpreter's lock so often that a thread which waits the usual 5 ms can starve.

A program with threads of its own would pay for such switching, and keeps its interval.
"""
_MOST_FRAMES = 24
_RESHAPED_OFTEN = 8
"""Compilations of one operation at one line, beyond which its shapes are taken to keep changing."""
_CONTROL_FLOW = ("scan", "while", "cond", "<lambda>", "<unknown>", "<unnamed wrapped function>")
_IN_JAX = (f"{os.sep}jax{os.sep}", f"{os.sep}jaxlib{os.sep}")
_OURS = os.path.dirname(__file__)


class Profiler:
    def __init__(self, path_of: Callable[[str], str | None]) -> None:
        self._path_of = functools.cache(path_of)
        self._started, self._thread = time.perf_counter(), threading.get_ident()
        self._lock, self._stopping = threading.Lock(), threading.Event()
        self._sampler = threading.Thread(target=self._sample, daemon=True)
        self._recent: list[tuple[float, float, Stack]] = []
        """When each sample was taken, and the seconds that it stands for. A later event may still claim it."""
        self._running = defaultdict[Stack, float](float)
        self._tracing = defaultdict[Stack, float](float)
        self._lowering = self._overhead = 0.0
        self._compiled = defaultdict[tuple[Stack, str, str], float](float)
        self._compilations: Counter[tuple[Stack, str]] = Counter()
        self._arguments: dict[tuple[Stack, str], dict[str, str]] = {}
        self._dispatching: set[Stack] = set()
        """The innermost lines that were seen in JAX's code, and among them those that call compiled functions."""
        self._calling: set[Stack] = set()
        self._files: set[str] = set()
        self._module_count = 0

    def start(self, jax: Any) -> None:
        jax.monitoring.register_event_duration_secs_listener(self._on_event)
        self._sampler.start()

    def _sample(self) -> None:
        last, usual = time.perf_counter(), sys.getswitchinterval()
        while not self._stopping.wait(_INTERVAL):
            sys.setswitchinterval(_PROMPTLY if threading.active_count() <= 2 else usual)
            # No frame is kept: it would keep its arrays alive, and this thread would be the one to free them.
            (stack, below), now = self._stack(sys._current_frames().get(self._thread)), time.perf_counter()
            with self._lock:
                if below == "ours":
                    self._overhead += now - last
                elif stack and below != "import":
                    self._recent.append((now, now - last, stack))
                    self._dispatching.update([stack[-1:]] if below == "jax" else [])
                if len(self._recent) > 100_000:
                    self._settle(50_000)
            last = now

    def _stack(self, frame: FrameType | None) -> tuple[Stack, str]:
        """The project's lines, outermost first, and whose code runs below the last of them."""
        lines, below = list[tuple[str, int]](), ""
        while frame and len(lines) < _MOST_FRAMES:
            file = frame.f_code.co_filename
            if path := self._path_of(file):
                lines.append((path, frame.f_lineno or 0))
                self._files.add(path)
            elif not lines and below in ("", "jax"):
                is_ours = file.startswith(_OURS) and file != __file__
                is_jax = any(mark in file for mark in _IN_JAX)
                below = "import" if "importlib" in file else "ours" if is_ours else "jax" if is_jax else below
            frame = frame.f_back
        return tuple(reversed(lines)), below

    def _settle(self, count: int) -> None:
        for _, seconds, stack in self._recent[:count]:
            self._running[stack] += seconds
        del self._recent[:count]

    def _on_event(self, event: str, seconds: float, **details: Any) -> None:
        if "/compile/" not in event or threading.get_ident() != self._thread:
            return
        since = time.perf_counter() - seconds
        with self._lock:
            while self._recent and self._recent[-1][0] > since:
                _, sampled, stack = self._recent.pop()
                self._tracing[stack] += min(sampled, _MOST_PER_SAMPLE) if "trace" in event else 0
                self._lowering += sampled if "trace" in event else 0
            self._lowering += 0 if "trace" in event else seconds
            if "backend_compile" in event:
                self._note_compilation(re.sub(r"^\w+\((.*)\)$|^jit_(.*)", r"\1\2", str(details.get("fun_name", ""))))

    def _note_compilation(self, name: str) -> None:
        here = self._stack(sys._getframe())[0]
        traced = {stack: seconds for stack, seconds in self._tracing.items() if seconds}
        self._tracing.clear()
        seconds, self._lowering = self._lowering, 0.0
        if not here:
            return
        key = here[-1:], name
        self._compilations[key] += 1
        if name not in _CONTROL_FLOW and self._parameters(name) is None:
            self._dispatching.add(here[-1:])
            is_often = self._compilations[key] >= _RESHAPED_OFTEN
            self._compiled[here, "reshaped" if is_often else "first use", ""] += seconds
            return
        self._calling.add(here[-1:])
        arguments, before = self._arguments_now(name), self._arguments.get(key)
        self._arguments[key] = arguments
        if before is not None:
            self._compiled[here, "recompile", _change(name, before, arguments)] += seconds
            return
        inside = {stack: share for stack, share in traced.items() if len(stack) > len(here)}
        inside = inside or self._late_samples(here) or {here: 1.0}
        for stack, share in inside.items():
            self._compiled[stack, "compile", ""] += seconds * share / sum(inside.values())

    def _late_samples(self, here: Stack) -> dict[Stack, float]:
        """The sampler may wait for the interpreter's lock through a whole trace, and so miss the event that ends it."""
        below = itertools.takewhile(lambda sample: sample[2][: len(here)] == here, reversed(self._recent))
        return {stack: seconds for _, seconds, stack in below if len(stack) > len(here)}

    def _parameters(self, name: str) -> list[str] | None:
        """Of a function of this name that the program has, if it has one."""
        if len(sys.modules) != self._module_count:
            self._module_count = len(sys.modules)
            self._files.update(self._imported_files())
        for path in sorted(self._files):
            if found := re.search(rf"\bdef {re.escape(name)}\((.*?)\)\s*(->.*)?:\s", _text_of(path), re.DOTALL):
                return re.findall(r"(?:^|,)\s*\**(\w+)", re.sub(r"\[.*?\]|\(.*?\)", "", found[1]))
        return None

    def _imported_files(self) -> list[str]:
        files = (vars(module).get("__file__") for module in list(sys.modules.values()) if hasattr(module, "__dict__"))
        return [path for file in files if isinstance(file, str) and (path := self._path_of(file))]

    def _arguments_now(self, name: str) -> dict[str, str]:
        """What the line passed, as JAX's outermost frame that holds `args` has it."""
        frame: FrameType | None = sys._getframe()
        found: dict[str, Any] = {}
        while frame and not self._path_of(frame.f_code.co_filename):
            found = frame.f_locals if isinstance(frame.f_locals.get("args"), tuple) else found
            frame = frame.f_back
        words = [*(self._parameters(name) or ()), *(f"argument {k + 1}" for k in range(64))]
        named = dict(zip(words, found.get("args", ()), strict=False)) | dict(found.get("kwargs") or {})
        parts = (part for word, value in named.items() for part in walk(value, word, 2))
        return {} if name in _CONTROL_FLOW[:3] else {path: text for path, part in parts if (text := _signature(part))}

    def result(self) -> Profile:
        """It ends the sampling. A thread that is inside jaxlib when the interpreter shuts down aborts the process."""
        self._stopping.set()
        self._sampler.join()
        with self._lock:
            self._settle(len(self._recent))
            spent = [Spent(stack, kind, seconds, why) for (stack, kind, why), seconds in self._compiled.items()]
            lines = {line[0] for line in self._dispatching}
            for stack, seconds in self._running.items():
                is_eager = stack[-1:] not in self._calling and (stack[-1] in lines or _names_jax(*stack[-1]))
                spent.append(Spent(stack, "dispatch" if is_eager else "other", seconds))
        return Profile(tuple(spent), self._overhead, time.process_time(), _peak_megabytes())


@functools.cache
def _lines_of(path: str) -> list[str]:
    """As the command sees them."""
    return linecache.getlines(Mirror.of_this_process().mirrored(path))


@functools.cache
def _text_of(path: str) -> str:
    return "".join(_lines_of(path))


def _names_jax(path: str, line: int) -> bool:
    """A call such as `jnp.sin(x)` goes straight into compiled code, and leaves no frame to see."""
    return bool(re.search(r"\b(jnp|jax|lax)\.", "".join(_lines_of(path)[line - 1 : line])))


def _signature(value: Any) -> str:
    if library_of(value) in ("jax", "numpy", "key"):
        return f"{dtype_name(value)}[{','.join(map(str, value.shape))}]"
    if isinstance(value, bool | int | float | str):
        return repr(value)[:40]
    return f"a {type(value).__name__} at {id(value):#x}" if callable(value) else ""


def _change(name: str, before: dict[str, str], now: dict[str, str]) -> str:
    changed = [path for path, text in now.items() if before.get(path) != text]
    # A float is most often traced, and so is the last to blame.
    changed.sort(key=lambda path: ("[" not in now[path], bool(re.fullmatch(r"-?\d*[.e].*", now[path]))))
    if not changed:
        return f"`{name}` gets a new function on each call"
    path = changed[0]
    if " at 0x" in now[path]:
        return f"`{path}` is a new function or object"
    return f"`{path}` changed {'shape or dtype' if '[' in now[path] else 'value'}"


def _peak_megabytes() -> float:
    if sys.platform == "win32":
        return 0.0
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1 << 20 if sys.platform == "darwin" else 1 << 10)
