"""Where a process's time goes: a thread samples the stacks, and JAX's own events mark the samples that were compiling.

Each moment is counted once: the threads that are busy share it.
"""

from __future__ import annotations

import _thread
import atexit
import contextlib
import gc
import itertools
import os
import random
import resource
import sys
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from time import perf_counter, process_time, thread_time, time_ns
from types import FrameType
from typing import Any, NamedTuple

from .callees import is_of_jax
from .compilations import Compilations, call_of, name_in
from .hooks import after_import
from .messages import SLOT_SECONDS, Kind, Profile, Spent, Stack, send
from .stacks import Sight, StackReader, frames_from

_LEAST_INTERVAL, _MOST_INTERVAL, _SAMPLES_WANTED = 0.01, 0.04, 120
"""Each sample costs the program most of a millisecond, so they come more seldom as the run goes on."""
_MOST_PER_SAMPLE = _MOST_INTERVAL
"""A late sample says little of where a trace spent the time before it."""
_PROMPTLY = 1e-4
"""Tracing drops and retakes the interpreter's lock so often that a thread which waits the usual 5 ms can starve.

Several busy threads would pay for such switching, and keep their interval.
"""
_MOST_RECENT = 100_000
_PARENT_VARIABLE = "JAXREWRITE_PROFILED"
_SECONDS_BETWEEN_SAVES, _SHARE_FOR_SAVING = 0.1, 0.01
"""A pool ends its workers with no warning, so the profile is saved as it grows."""


class _Sample(NamedTuple):
    taken: float
    seconds: float
    sight: Sight


@dataclass
class _Thread:
    recent: deque[_Sample] = field(default_factory=lambda: deque(maxlen=_MOST_RECENT))
    """A later event may still claim these."""
    claimed: list[_Sample] = field(default_factory=list)
    """By tracing and lowering, for the compilation that follows."""


class Profiler:
    def __init__(self, path_of: Callable[[str], str | None], directory: str) -> None:
        self._reader, self._directory = StackReader(path_of), directory
        self._compilations = Compilations(self._reader.path_of)
        self._uses_jax = self._has_paused_collector = False
        self._usual_interval = sys.getswitchinterval()

    def install(self) -> None:
        self._start()
        os.register_at_fork(after_in_child=self._start)
        atexit.register(self._stop)
        after_import("jax", self._listen_to)

    def _start(self) -> None:
        """Also after a fork, which leaves the sampling thread behind."""
        self._resume_collector()
        self._file = os.path.join(self._directory, f"{os.getpid()}-{time_ns()}.calls")
        self._main, self._is_child = _thread.get_ident(), _PARENT_VARIABLE in os.environ
        os.environ[_PARENT_VARIABLE] = "1"
        self._lock, self._wanted, self._sampling = (_thread.allocate_lock() for _ in range(3))
        self._threads = defaultdict[int, _Thread](_Thread)
        self._seconds = defaultdict[tuple[Sight, bool], float](float)
        """Also by whether it was outside the main thread."""
        self._busy = defaultdict[int, float](float)
        self._wanted.acquire()
        self._sampling.acquire()
        # Not through `threading`, where a program that joins all threads would wait for this one.
        _thread.start_new_thread(self._run, ())

    def _stop(self) -> None:
        """A thread that is inside jaxlib when the interpreter shuts down aborts the process."""
        self._wanted.release()
        self._sampling.acquire()

    def _listen_to(self, jax: Any) -> None:
        self._uses_jax = True
        atexit.unregister(self._stop)
        atexit.register(self._stop)  # So that it comes before JAX's own clean-up.
        with contextlib.suppress(Exception):
            self._reader.find_jax()
            jax.monitoring.register_event_duration_secs_listener(self._on_event)

    def _run(self) -> None:
        began = last = due = perf_counter()
        chance = random.Random()  # Not the module's own generator, which the program may have seeded.
        try:
            while not self._wanted.acquire(timeout=pause_after(last - began, chance)):
                with contextlib.suppress(Exception), self._lock:
                    sights, start, last = self._look(), last, perf_counter()
                    self._count(sights, start, last)
                if last > due:
                    before = thread_time()
                    self._save()
                    due = last + max(_SECONDS_BETWEEN_SAVES, (thread_time() - before) / _SHARE_FOR_SAVING)
            self._save()
        finally:
            self._sampling.release()

    def _look(self) -> dict[int, Sight]:
        """No frame is kept: it would keep its arrays alive, and this thread would be the one to free them."""
        # Before Python 3.12, making a frame's object can start a collection. If that lets the frame's own thread run
        # on, the frame is freed under our hands and the process crashes.
        self._has_paused_collector = gc.isenabled()
        gc.disable()
        try:
            frames = sys._current_frames()
            del frames[_thread.get_ident()]
            return {thread: self._reader.read(frame) for thread, frame in frames.items()}
        finally:
            self._resume_collector()

    def _resume_collector(self) -> None:
        if self._has_paused_collector:
            gc.enable()
        self._has_paused_collector = False

    def _count(self, sights: dict[int, Sight], start: float, end: float) -> None:
        busy = {
            thread: sight
            for thread, sight in sights.items()
            if sight.kind != "idle" and (thread == self._main or sight.stack or sight.kind != "other")
        }
        sys.setswitchinterval(_PROMPTLY if len(busy) <= 1 else self._usual_interval)
        for thread, sight in (busy or {self._main: sights[self._main]}).items():
            seconds = (end - start) / max(len(busy), 1)
            self._seconds[sight, thread != self._main] += seconds
            self._threads[thread].recent.append(_Sample(end, seconds, sight))
        for slot in range(int(start / SLOT_SECONDS), int(end / SLOT_SECONDS) + 1) if busy else ():
            self._busy[slot] += min(end, (slot + 1) * SLOT_SECONDS) - max(start, slot * SLOT_SECONDS)

    def _on_event(self, event: str, seconds: float, **details: Any) -> None:
        if "/compile/" not in event:
            return
        name, since, caller = name_in(details), perf_counter() - seconds, sys._getframe(1)
        with contextlib.suppress(Exception):
            with self._lock:
                thread = self._threads[_thread.get_ident()]
                while thread.recent and thread.recent[-1].taken > since:
                    if (sample := thread.recent.pop()).sight.kind not in ("import", "recording"):
                        thread.claimed.append(self._moved(sample, Sight(sample.sight.stack, "compile")))
            if "backend_compile" in event:
                self._note_compilation(name, thread, caller)
            elif "trace" in event and name not in self._compilations.is_own:
                call = call_of(name, self._frames_of_jax(caller))
                self._compilations.is_own[name] = bool(call and not is_of_jax(call.function))

    def _frames_of_jax(self, caller: FrameType) -> Iterator[FrameType]:
        """Those below the project's last, outermost first."""
        below = itertools.takewhile(lambda one: not self._reader.path_of(one.f_code.co_filename), frames_from(caller))
        return reversed([frame for frame in below if self._reader.owner(frame) == "jax"])

    def _note_compilation(self, name: str, thread: _Thread, caller: FrameType) -> None:
        here, doing, *_ = self._reader.read(caller)
        place, kind, why, _ = self._compilations.judge(name, call_of(name, self._frames_of_jax(caller)), here)
        is_operation = kind in ("first use", "reshaped", "many operands")
        self._reader.has_compiled |= not is_operation
        kind = "splitting" if kind == "first use" and doing == "iteration" else kind
        with self._lock:
            samples, thread.claimed = [one for one in thread.claimed if one.sight.stack[: len(here)] == here], []
            # A first compilation is shared out as its trace was, so that it goes to the lines that made the equations.
            shares = defaultdict[Stack, float](float)
            for _, seconds, sight in samples if kind == "compile" else ():
                shares[sight.stack] += min(seconds, _MOST_PER_SAMPLE)
            # A line that calls others, as that of a `grad` does, only transforms their equations.
            for caller_stack in {here, *(stack[:length] for stack in shares for length in range(len(stack)))}:
                shares.pop(caller_stack, None)
            total = sum(self._moved(sample, None).seconds for sample in samples)
            for stack, share in (shares or {place: 1.0}).items():
                seconds = total * share / (sum(shares.values()) or 1.0)
                self._seconds[
                    Sight(stack, kind, why, len(stack) - len(place)), _thread.get_ident() != self._main
                ] += seconds

    def _moved(self, sample: _Sample, sight: Sight | None) -> _Sample:
        """Takes a sample of this thread out of the account, and books it as `sight` if there is one."""
        is_aside = _thread.get_ident() != self._main
        self._seconds[sample.sight, is_aside] -= sample.seconds
        if sight:
            self._seconds[sight, is_aside] += sample.seconds
        return sample._replace(sight=sight or sample.sight)

    def _save(self) -> None:
        with self._lock:
            counted, busy = [item for item in self._seconds.items() if item[1] > 1e-6], dict(self._busy)
        by_line = defaultdict[tuple[Stack, Kind], float](float)
        for (sight, _), seconds in counted:
            by_line[sight.stack[-1:], "dispatch" if sight.kind == "retrace" else sight.kind] += seconds
        spent, overhead = [], sum(seconds for (_, kind), seconds in by_line.items() if kind == "recording")
        for ((stack, kind, why, traced), is_aside), seconds in counted:
            # The Python around a line's operations, as in a Flax layer, goes too when they are compiled.
            if kind == "other" and stack and by_line[stack[-1:], "dispatch"] >= by_line[stack[-1:], "other"] / 4:
                kind = "dispatch"
            spent += [Spent(stack, kind, seconds, why, is_aside or self._is_child, traced)] * (kind != "recording")
        profile = Profile(tuple(spent), overhead, process_time(), _peak_megabytes(), self._uses_jax, busy)
        with contextlib.suppress(Exception):
            with open(f"{self._file}.part", "wb") as file:
                send(file, ("profile", profile))
            os.replace(f"{self._file}.part", self._file)


def pause_after(elapsed: float, chance: random.Random) -> float:
    """Until the next sample. Even pauses would fall in step with a loop, and see the same part of it each time."""
    return min(max(elapsed / _SAMPLES_WANTED, _LEAST_INTERVAL), _MOST_INTERVAL) * chance.uniform(0.5, 1.5)


def _peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1 << 20 if sys.platform == "darwin" else 1 << 10)
