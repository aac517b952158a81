"""Time versions of a function against each other."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from jaxrewrite.runner.messages import Time, Timed
from jaxrewrite.runner.watching import MODULE
from jaxrewrite.verify.changes import Changes, Subject, goals_in
from jaxrewrite.verify.fitting import Fitter
from jaxrewrite.verify.inputs import moves
from jaxrewrite.verify.inputs.drafts import Draft
from jaxrewrite.verify.inputs.guessing import SIZE
from jaxrewrite.verify.regions import Regions
from jaxrewrite.verify.reproduction import summary
from jaxrewrite.verify.results import CheckerError, Measurement, Timing
from jaxrewrite.verify.trials import Trials, Unreachable
from jaxrewrite.verify.workers import PATIENCE, WorkerLost

Sizes = Mapping[str, tuple[int, ...] | int | float]
Progress = Callable[[str, int, int], None]
ORIGINAL = "original"
_CPU_SECONDS = 240.0
_GENERATED_ELEMENTS = 1 << 16
_MOST_GROWN_ELEMENTS, _MOST_DOUBLINGS = 1 << 23, 20
_FIGURES = ("trace_size", "compile_time", "jitted_time", "eager_time")
_REMATCHES = 2
"""Of a close race between NumPy and a port, which other work on the machine could decide."""


def subjects_of(function: str, changes: Changes, versions: int) -> list[Subject]:
    """The function, or each stretch of top-level code that has changed. Raises `Unreachable`."""
    if function == MODULE and versions == 1 and (regions := Regions(changes).of(MODULE, widen=False)):
        return regions
    is_known = function in changes.before or function == MODULE
    if why := changes.obstacle(function) if is_known else "it is no function of the module":
        raise Unreachable(f"it cannot be timed, as {why}")
    return [changes.whole(function)]


def added(first: Measurement, second: Measurement) -> Measurement:
    """Of two stretches of code, one after the other."""

    def both(a: Timing, b: Timing) -> Timing:
        figures = {name: (getattr(a, name), getattr(b, name)) for name in _FIGURES}
        sums: dict[str, Any] = {name: None if None in pair else sum(pair) for name, pair in figures.items()}
        inputs = ", ".join(dict.fromkeys(filter(None, (*a.inputs.split(", "), *b.inputs.split(", ")))))
        return replace(a, inputs=inputs, reduced=a.reduced or b.reduced, problem=a.problem or b.problem, **sums)

    return replace(first, timings={label: both(one, second.timings[label]) for label, one in first.timings.items()})


def measure(
    trials: Trials, labels: list[str], sizes: Sizes | None, *, original: bool, eager: bool, progress: Progress
) -> Measurement:
    """The worker holds the instrumented original, then the plain one, then each of `labels`."""
    small, full, origin = _inputs(trials, sizes)
    timings: dict[str, Timing] = {}
    entries = [(1, ORIGINAL)] * original + list(enumerate(labels, 2))
    for done, (version, label) in enumerate(entries):
        progress(f"timing {label}", done, len(entries))
        patience = PATIENCE if version == 1 else 10 * PATIENCE
        timing, too_slow = _time(trials, full, version, label, eager, patience)
        if too_slow and version == 1 and (small.sizes, small.slots) != (full.sizes, full.slots):
            timing = replace(_time(trials, small, version, label, eager, 3 * patience)[0], reduced=True)
        timings[label] = timing
    progress("done", len(entries), len(entries))
    return Measurement(
        function=trials.subject.function, timings=timings, device=trials.worker.devices[-1], origin=origin
    )


def measure_port(
    trials: Trials, labels: list[str], sizes: Sizes | None, least_seconds: float, progress: Progress
) -> Measurement:
    """As `measure`, for an original in NumPy. Without `sizes`, the input grows until that takes `least_seconds`."""
    progress(f"timing {ORIGINAL}", 0, len(labels) + 1)
    small, draft, origin = _inputs(trials, sizes)
    draft = small if origin == "generated" else draft
    timed = _ask(trials, Time(draft.case(), 1, False, PATIENCE))
    for _ in range(0 if sizes else _MOST_DOUBLINGS):
        if timed.seconds is None or timed.seconds >= least_seconds:
            break
        tries = ((one, _ask(trials, Time(one.case(), 1, False, PATIENCE))) for one in _larger(draft))
        if not (grown := next(((one, answer) for one, answer in tries if answer.seconds is not None), None)):
            break
        (draft, timed), origin = grown, "generated"
    numpy = Timing(label=ORIGINAL, inputs=_shown(draft), eager_time=timed.seconds, problem=timed.problem)
    if timed.too_slow:
        numpy = replace(_time(trials, small, 1, ORIGINAL, True, PATIENCE)[0], reduced=True)
    timings = {ORIGINAL: numpy}
    for done, label in enumerate(labels, 1):
        progress(f"timing {label}", done, len(labels) + 1)
        timings[label] = _time(trials, draft, done + 1, label, True, 10 * PATIENCE)[0]
        for _ in range(_REMATCHES):
            old, new = timings[ORIGINAL].eager_time, timings[label].eager_time
            if numpy.reduced or not (old and new and 0.5 < new / old < 2):
                break
            for version, name, best in ((1, ORIGINAL, old), (done + 1, label, new)):
                again = _ask(trials, Time(draft.case(), version, False, 10 * PATIENCE)).seconds
                timings[name] = replace(timings[name], eager_time=min(best, again or best))
    return Measurement(
        function=trials.subject.function, timings=timings, device=trials.worker.devices[-1], origin=origin
    )


def _larger(draft: Draft) -> Iterator[Draft]:
    """Ways to about double an input, the likeliest first. The code may fix some lengths, or their differences."""
    counts = {slot: round(moves.scalar(draft, slot)) for slot in moves.counts(draft.live())}
    # A table that is only looked up costs NumPy nothing as it grows, while the port would have to copy it.
    tables = {slot.bound for slot in draft.live()}
    tables |= {dim for slot in draft.live() if slot.hole.named("window") for dim in slot.dims}
    every = tuple(dim for dim in draft.free_dims() if dim not in tables or draft.axes[dim].looped)
    walked = tuple(_growing(draft))
    # A recording is evidence for the lengths that no loop runs over, and for the integers that equal no length.
    orders = [(walked, False), (every, False)] if draft.recorded else [(every, True), (every, False), (walked, False)]
    for dims, with_all_counts in dict.fromkeys((*orders, ((), True))):
        lengths = {draft.sizes[dim] for dim in dims}
        followers = {
            slot: count for slot, count in counts.items() if count > 1 and (count in lengths or with_all_counts)
        }
        least = min((*lengths, *followers.values()), default=0)
        for factor, step in ((2, 0), (1, least)) if least else ():
            grown = draft.with_sizes({dim: draft.sizes[dim] * factor + step for dim in dims})
            for slot, count in followers.items():
                grown = moves.with_scalar(grown, slot, count * factor + step)
            if grown.elements() <= _MOST_GROWN_ELEMENTS:
                yield grown


def _ask(trials: Trials, request: Time) -> Timed:
    try:
        timed: Timed = trials.ask(request, _CPU_SECONDS)
    except WorkerLost as lost:
        return Timed(problem=f"it {lost}")
    return timed


def _shown(draft: Draft) -> str:
    shown = [f"{path}: {summary(value)}" for path, value in draft.case().values.items()]
    return ", ".join(shown[:8] + ["..."] * (len(shown) > 8))


def _time(trials: Trials, draft: Draft, version: int, label: str, eager: bool, patience: float) -> tuple[Timing, bool]:
    case = draft.case()

    def ask(jitted: bool) -> Timed:
        return _ask(trials, Time(case, version, jitted, patience))

    jitted = Timed() if trials.subject.function == MODULE else ask(True)  # Nothing can jit a script.
    plain = ask(False) if (eager or jitted.seconds is None) and not jitted.too_slow else Timed()
    too_slow = jitted.too_slow or plain.too_slow
    timing = Timing(
        label=label,
        inputs=_shown(draft),
        trace_size=jitted.trace_size,
        compile_time=jitted.compile_time,
        jitted_time=jitted.seconds,
        eager_time=plain.seconds,
        problem=(
            "too slow at this size"
            if too_slow
            else "; ".join(dict.fromkeys(filter(None, (jitted.problem, plain.problem))))
        ),
    )
    return timing, too_slow


def _inputs(trials: Trials, sizes: Sizes | None) -> tuple[Draft, Draft, str]:
    """A small input that any original can manage, the one to time, and where that came from."""
    fitter = Fitter(trials, {site for site, tag in goals_in(trials.subject.definition.body) if tag == "loops"})
    if recorded := trials.recorded_drafts():
        full = max(recorded, key=Draft.elements)
        small = fitter.fit(fitter.shrink(full), attempts=10).draft
        return (small, _with_sizes(full, sizes), "given") if sizes else (small, full, "recorded")
    fit = fitter.fit(trials.generated_draft())
    if not fit.runs:
        raise Unreachable(f"no input was found on which it runs: {fit.outcome.error[:200]}")
    if sizes:
        return fit.draft, _with_sizes(fit.draft, sizes), "given"
    growing = _growing(fit.draft)
    rank = max((sum(dim in growing for dim in slot.dims) for slot in fit.draft.live()), default=0)
    size = min(1024, round(_GENERATED_ELEMENTS ** (1 / max(1, rank))))
    return fit.draft, _with_sizes(fit.draft, {"*": size}), "generated"


def _growing(draft: Draft) -> list[str]:
    """The axes that loops run over and those as long, but not a window's. Failing that, the first axes."""
    windows = {dim for slot in draft.live() if slot.hole.named("window") for dim in slot.dims}
    dims = [dim for dim in draft.free_dims() if dim not in windows or draft.axes[dim].windowed]
    if looped := [dim for dim in dims if draft.axes[dim].looped]:
        lengths = {draft.sizes[dim] for dim in looped}
        return looped + [
            dim
            for dim in dims
            if dim not in looped and draft.sizes[dim] in lengths and (draft.recorded or draft.sizes[dim] != SIZE)
        ]
    return [dim for dim in dims if any(slot.dims[:1] == (dim,) for slot in draft.live())]


def _with_sizes(draft: Draft, sizes: Sizes) -> Draft:
    if isinstance(every := sizes.get("*"), int):
        growing = _growing(draft)
        least = min((draft.sizes[dim] for dim in growing), default=0)
        # Lengths that differ by one or two do so for a reason.
        draft = draft.with_sizes(
            {dim: every + (gap if (gap := draft.sizes[dim] - least) <= 2 else 0) for dim in growing}
        )
    slots = {slot.path: slot for slot in draft.live()}
    for name, size in sizes.items():
        if name == "*":
            continue
        if name not in slots:
            raise CheckerError(f"there is no input named {name} to give a size; there are {', '.join(slots) or 'none'}")
        slot = slots[name]
        shape = size if isinstance(size, tuple) else (int(size),) if slot.dims else ()
        if not shape and not isinstance(size, tuple):
            draft = moves.with_scalar(draft, slot, size)
            continue
        while len(draft.slots[name].dims) < len(shape) and not draft.recorded:
            draft = draft.with_new_axis([draft.slots[name]], 1, front=False)
        if len(dims := draft.slots[name].dims) != len(shape) or math.prod(shape) > 1 << 30:
            raise CheckerError(f"{name} has {len(dims)} axes, so it cannot be given the shape {shape}")
        draft = draft.with_sizes(dict(zip(dims, shape, strict=True)))
        for axis, length in enumerate(shape):
            draft = draft if draft.sizes[dims[axis]] == length else draft.with_own_axis(slot, axis, length)
    return draft
