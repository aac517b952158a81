"""Time a version: its trace, its compilation and its steady calls."""

from __future__ import annotations

import contextlib
import signal
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax

from .building import Call
from .calling import running
from .comparing import flatten
from .loading import one_line
from .messages import Time, Timed
from .probes import Exhausted
from .session import Session
from .sides import Mode, Sides
from .witness import needs_concrete_values

_MOST_EQUATIONS = 6000
"""Compiling more takes minutes, and cannot be interrupted."""


@contextlib.contextmanager
def _patience(seconds: float) -> Iterator[None]:
    def give_up(*_: object) -> None:
        raise Exhausted

    if not hasattr(signal, "setitimer"):
        yield
        return
    signal.signal(signal.SIGALRM, give_up)
    signal.setitimer(signal.ITIMER_REAL, seconds, 0.5)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def _equations(jaxpr: Any) -> int:
    nested = (part for eqn in jaxpr.eqns for p in eqn.params.values() for part in (p if type(p) is tuple else (p,)))
    return len(jaxpr.eqns) + sum(_equations(part) for part in nested if hasattr(part, "eqns"))


def _steady(call: Callable[[], Any]) -> float:
    """The median of up to half a second of calls, after one to warm up."""
    times: list[float] = []
    while len(times) < 2 or (sum(times) < 0.5 and len(times) < 200) or (sum(times) < 3 and len(times) < 6):
        start = time.perf_counter()
        jax.block_until_ready(call())
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def measure(session: Session, request: Time) -> Timed:
    try:
        with jax.default_device(session.devices[-1]):
            session.sides.prepare(request.case, 10**6, Mode.AS_WRITTEN)
            return (_jitted if request.jitted else _eager)(session.sides, request)
    except Exhausted:
        return Timed(too_slow=True)
    except (Exception, SystemExit) as error:
        return Timed(problem="fails under its own jit" if needs_concrete_values(error) else one_line(error))


def _eager(sides: Sides, request: Time) -> Timed:
    side = sides.versions[request.version]
    with running(side.version) as output:
        call = Call(side.version, side.function, request.case, sides.leaves(request.case))

        def once() -> Any:
            output.seek(0)
            with _patience(request.patience):
                return [leaf for _, leaf in flatten(call(), "")]

        return Timed(_steady(once))


def _jitted(sides: Sides, request: Time) -> Timed:
    side, case = sides.versions[request.version], request.case
    leaves = sides.leaves(case)
    with _patience(request.patience):
        static = side.least_static(case, leaves)
    if static is None:
        return Timed(problem="does not trace under jit")
    # Finding the static arguments has traced it already, which would flatter the compile time.
    jax.clear_caches()
    arguments = jax.device_put(side.arguments(case, leaves, static))
    with running(side.version):
        start = time.perf_counter()
        traced = side.jitted.trace(*arguments)
        size = _equations(traced.jaxpr)
        if size > _MOST_EQUATIONS:
            return Timed(trace_size=size, too_slow=True)
        compiled = traced.lower().compile()
        compile_time = time.perf_counter() - start
        return Timed(_steady(lambda: compiled(*arguments)), size, compile_time)
