"""What measured times mean for a rewrite: which form wins, and whether it would be slower."""

from __future__ import annotations

from collections.abc import Sequence

from jaxrewrite.model import Candidate, Observations
from jaxrewrite.verify import Measurement, Timing
from jaxrewrite.verify.workers import PATIENCE

ORIGINAL, REWRITTEN = "original", "rewritten"
SEVERAL = 4
"""Eager calls from which on even `rewrite` holds back a loop that each would compile."""
_COMPILING = 0.5
"""Seconds that a loop which runs once has to cost, to be sure to gain from being compiled once."""
_SLOWER_RATIO, _SLOWER_PORT = 1.25, 1.1
_SLOWER_SECONDS = 1e-3
"""A call has to be slower by both margins: tests call on tiny inputs, where noise and dispatch decide."""
NO_GAIN = "no measurable change"
LEAST_GAIN = 0.05
"""Seconds of a whole command. Its time is sampled, so less cannot be told from nothing."""
_TELLING_SECONDS = 0.02
"""What NumPy has to spend, in one call or in all that were recorded, for a port's timing to mean something."""


def seconds(time: float | None) -> str:
    if time is None:
        return "-"
    scale, unit = (1, "s") if time >= 0.9995 else (1e3, "ms") if time >= 0.9995e-3 else (1e6, "us")
    return f"{time * scale:.{0 if time * scale >= 99.95 else 1 if time * scale >= 9.995 else 2}f} {unit}"


def factor(before: float, after: float) -> str:
    ratio = max(before, 1e-9) / max(after, 1e-9)
    if 1 / 1.1 < ratio < 1.1:
        return "about the same"
    times = max(ratio, 1 / ratio)
    return f"{times:,.{0 if times >= 10 else 1}f}x {'faster' if ratio > 1 else 'slower'}"


def labels(candidates: Sequence[Candidate]) -> list[str]:
    """The forms' names, made distinct."""
    forms = [candidate.form for candidate in candidates]
    return [f"{form} ({forms[:i].count(form) + 1})" if form in forms[:i] else form for i, form in enumerate(forms)]


def calls(candidate: Candidate, observations: Observations | None) -> tuple[int, int]:
    """How often the functions that hold its sites were seen to be called: eagerly, and while being traced."""
    names = {finding.function for finding in candidate.findings}
    seen = [observed for name, observed in (observations or {}).items() if name in names]
    return sum(one.eager_calls for one in seen), sum(one.traced_calls for one in seen)


def pair(measurement: Measurement | None) -> tuple[Timing, Timing] | None:
    """The original and the rewrite, if both were timed."""
    timings = measurement.timings if measurement else {}
    return (timings[ORIGINAL], timings[REWRITTEN]) if {ORIGINAL, REWRITTEN} <= timings.keys() else None


def numpy_seconds(candidate: Candidate, observations: Observations | None) -> float | None:
    """For a port, how long one call of the original has to take when they are timed."""
    return _TELLING_SECONDS / max(calls(candidate, observations)[0], 1) if candidate.ported else None


def _against_numpy(measurement: Measurement | None) -> str:
    """A port has no other purpose than speed, so it has to be seen to keep up."""
    before, after = pair(measurement) or (Timing(label=ORIGINAL), Timing(label=REWRITTEN))
    numpy, port = before.eager_time, after.eager_time
    if before.reduced and port is not None and port < PATIENCE:
        return ""
    if numpy is None or port is None or before.reduced:
        problem = after.problem or before.problem or (measurement.problem if measurement else "")
        return (
            f"it could not be timed against NumPy ({problem or 'both are too slow at this size'}); "
            "give it an input with --size or --run"
        )
    if port <= numpy * _SLOWER_PORT:
        return ""
    advice = "; --size times it at your own size" if measurement and measurement.origin == "generated" else ""
    return f"it is slower than NumPy: {seconds(port)} against {seconds(numpy)} ({after.inputs}){advice}"


def slowdown(candidate: Candidate, measurement: Measurement | None, observations: Observations | None) -> str:
    """Why the rewrite would be slower as its function is really called. Empty if it would not."""
    if candidate.ported:
        return _against_numpy(measurement)
    eager, traced = calls(candidate, observations)
    recompiles = "outside jax.jit it compiles its loop on every call"
    if candidate.recompiles and not eager and not traced:
        return f"{recompiles}, and no recorded call shows that it only runs under jit"
    if candidate.recompiles and eager > 1:
        return f"{recompiles}, and {eager} recorded calls were outside jit"
    before, after = pair(measurement) or (Timing(label=ORIGINAL), Timing(label=REWRITTEN))
    if before.reduced and not after.reduced:
        return ""  # the original could not even be timed at this size
    is_costly = any(
        one.costs and sum(one.costs.avoidable.values()) > _COMPILING for one in (observations or {}).values()
    )
    if eager and candidate.recompiles and not is_costly and None in (before.eager_time, after.eager_time):
        return f"{recompiles}, and a recorded call was outside jit"
    ways = [("without", eager, before.eager_time, after.eager_time)]
    ways += [("under", traced, before.jitted_time, after.jitted_time)]
    for way, count, old, new in ways:
        if count and old and new and new > max(old * _SLOWER_RATIO, old + _SLOWER_SECONDS):
            cause = f": {recompiles}" if candidate.recompiles and way == "without" else ""
            return f"called {way} jit, as recorded, it takes {seconds(new)} instead of {seconds(old)}{cause}"
    return ""


def is_faster(before: float, after: float, by: float = 0.0) -> bool:
    """Beyond the noise."""
    return after * _SLOWER_RATIO + by < before


def nothing_to_gain(spent: float) -> str:
    """For code in which a command spent so many seconds."""
    return f"{NO_GAIN} is possible: the command spends under {LEAST_GAIN} s on it" if spent < LEAST_GAIN else ""


def no_gain(candidate: Candidate, measurement: Measurement | None, observations: Observations | None) -> str:
    """Why a rewrite that was timed alone is not worth making. Empty if it is, or if that is not known."""
    if not (both := pair(measurement)):
        return ""
    (before, after), (eager, traced) = both, calls(candidate, observations)
    if before.reduced or (before.jitted_time is None and after.jitted_time is not None):
        return ""
    times = [(before.eager_time, after.eager_time)] if eager or not traced else []
    if traced or not eager:
        # Tests use inputs on which unrolling costs little, so a smaller trace counts by itself.
        if before.trace_size and after.trace_size and after.trace_size < before.trace_size:
            return ""
        times += [(before.jitted_time, after.jitted_time), (before.compile_time, after.compile_time)]
    known = [(old, new) for old, new in times if old and new]
    if not known or any(is_faster(old, new) for old, new in known):
        return ""
    old, new = map(seconds, known[0])
    return f"{NO_GAIN}: {old} became {new} ({after.inputs}); --size times it at your own size"
