"""Repair a draft until the original runs on it, to some purpose and at little cost."""

from __future__ import annotations

import heapq
import itertools
import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from jaxrewrite.runner.messages import Outcome, Site, Source, Trace
from jaxrewrite.verify.inputs import moves
from jaxrewrite.verify.inputs.drafts import Draft, fingerprint
from jaxrewrite.verify.inputs.guessing import SIZE
from jaxrewrite.verify.inputs.slots import Slot
from jaxrewrite.verify.trials import Trials

CHEAP = 400
"""Statements that a run of the original should stay under."""
MOST_ELEMENTS = 20_000
FEW_STEPS = 3
_PATIENCE = 10


@dataclass(frozen=True)
class Fit:
    draft: Draft
    outcome: Outcome
    score: tuple[float, ...]

    @property
    def runs(self) -> bool:
        return self.outcome.status == "returned"


class Fitter:
    def __init__(self, trials: Trials, loops: Collection[Site]) -> None:
        self.trials, self.loops = trials, loops

    def attempt(self, draft: Draft) -> Fit:
        outcome = self.trials.run(draft)
        trace = outcome.trace
        ran = sum(tag == "ran" for _, tag in trace.reached)
        if outcome.status != "returned":
            column = outcome.error_sites[-1][1] if outcome.error_sites else 0
            if outcome.status == "exhausted":
                return Fit(draft, outcome, (1, len(draft.globals), -draft.elements()))
            return Fit(draft, outcome, (0, ran, column))
        if any(trace.trips.get(loop) == 0 for loop in self.loops):
            # Getting into the loop is progress, even if it then fails there.
            return Fit(draft, outcome, (0, ran, math.inf))
        idle = sum(trace.trips.get(loop) == 1 for loop in self.loops)
        cost = (int(trace.steps * self.trials.weight) // CHEAP).bit_length()
        return Fit(draft, outcome, (2, outcome.finite > 0, -_shortfall(trace), -idle, outcome.finite == 1, -cost))

    def fit(self, draft: Draft, attempts: int = 90) -> Fit:
        """Best first. A change that only alters the error is kept in reserve, since some faults need two."""
        best = running = self.attempt(draft)
        order, seen, errors = itertools.count(), {fingerprint(draft.case())}, {best.outcome.error}
        frontier = [(_rank(best), 0, next(order), self._repairs(best))]
        stalled = 0
        while (
            frontier
            and attempts
            and not (best.runs and stalled >= _PATIENCE * (1 if best.score[0] else 3))
            and self.trials.can_spend(20_000)
        ):
            rank, tried, place, repairs = heapq.heappop(frontier)
            candidate = next(repairs, None)
            if candidate is None or (best.runs and rank != _rank(best)):
                continue
            allowed = candidate.elements() <= max(MOST_ELEMENTS, draft.elements()) and not self.trials.limits.broken_by(
                candidate, ported=True
            )
            fresh = allowed and (key := fingerprint(candidate.case())) not in seen
            heapq.heappush(frontier, (rank, tried + fresh, place, repairs))
            if not fresh:
                continue
            seen.add(key)
            attempts, stalled = attempts - 1, stalled + 1
            fit = self.attempt(candidate)
            if _rank(fit) < rank or (_rank(fit) == rank and not fit.runs and fit.outcome.error not in errors):
                heapq.heappush(
                    frontier, (_rank(fit), 0 if _rank(fit) < rank else tried + 6, next(order), self._repairs(fit))
                )
            errors.add(fit.outcome.error)
            if fit.score > best.score:
                best, stalled = fit, 0
            running = max(running, fit, key=lambda other: (other.runs, other.score))
        return running

    def _repairs(self, fit: Fit) -> Iterator[Draft]:
        draft, outcome, facts = fit.draft, fit.outcome, self.trials.facts
        everything, trace = draft.live(), outcome.trace
        if outcome.status in ("failed", "refused"):
            slots = moves.blamed(draft, facts, [line for line, _ in reversed(outcome.error_sites)])
            yield from moves.after_error(draft, slots, outcome.error)
            yield from moves.after_error(draft, everything, outcome.error)
            return
        idle = [loop for loop in self.loops if trace.trips.get(loop, 2) < 2] if fit.runs else []
        streams = []
        for overrun in list(trace.overruns.values())[:3] if fit.runs else ():
            streams.append(moves.after_overrun(draft, moves.blamed(draft, facts, [overrun.site[0]]), overrun))
        for loop in sorted(idle)[:1]:
            slots = moves.blamed(draft, facts, [loop[0]])
            larger = moves.interleave(moves.grown(draft, slots), moves.other_counts(draft, slots, (1, 3, 6)))
            # A loop that is left at its first step needs other data, not more of it.
            streams.append(moves.interleave(larger, moves.restyled(draft, everything)) if trace.operands else larger)
        if outcome.finite < 1 or (not fit.runs and any(trace.operands)):
            streams.append(moves.restyled(draft, everything))
        if trace.steps * self.trials.weight >= CHEAP or not fit.runs:
            streams.append(self._smaller(draft))
        yield from moves.interleave(*streams)

    def _smaller(self, draft: Draft) -> Iterator[Draft]:
        large = [
            slot for slot in moves.counts(draft.live()) if moves.scalar(draft, slot) > 2 and slot.hole.has("count")
        ]
        yield draft.with_slots(large, style="plain", centre=2)
        constants = [name for name in self.trials.large_constants if name not in dict(draft.globals)]
        for group in [constants, *([name] for name in constants)]:
            yield replace(draft, globals=(*draft.globals, *((name, Source(str(SIZE + 1))) for name in group)))
        for step in (2, 1):
            for size in sorted({draft.sizes[dim] for dim in draft.free_dims()}, reverse=True):
                if size - step >= 3:
                    yield moves.with_family(draft, size, size - step)

    def step_counts(self, draft: Draft) -> list[Slot]:
        """The large integers that a loop counts up to, and that are not the length of an array."""
        counts = (slot for slot in moves.counts(draft.live()) if slot.hole.has("count"))
        return [slot for slot in counts if (n := moves.scalar(draft, slot)) > 8 and n not in draft.sizes.values()]

    def with_few_steps(self, draft: Draft) -> Draft:
        return draft.with_slots(self.step_counts(draft), style="plain", centre=FEW_STEPS)

    def shrink(self, draft: Draft) -> Draft:
        """Cut a large call down before the original runs on it. Lengths that lie close keep their gaps."""
        sizes = sorted({draft.sizes[dim] for dim in draft.free_dims() if draft.sizes[dim] > SIZE + 2})
        clusters: list[list[int]] = []
        for size in sizes:
            clusters += [] if clusters and size - clusters[-1][0] <= 2 else [[]]
            clusters[-1].append(size)
        smallest = max([SIZE + 1, *(size + 2 for dim in draft.free_dims() if (size := draft.sizes[dim]) <= SIZE + 1)])
        large = [
            s for s in moves.counts(draft.live()) if moves.scalar(draft, s) > 8 and moves.scalar(draft, s) not in sizes
        ]

        def cut(start: Draft, chosen: list[list[int]], target: int, divide: int = 0) -> Draft:
            for cluster in chosen:
                for size in cluster:
                    start = moves.with_family(
                        start, size, max(1, size // divide) if divide else min(size, target + size - cluster[0])
                    )
            return start

        def sound(other: Draft) -> bool:
            outcome = self.trials.run(other).status
            return outcome == "returned" or (outcome == "exhausted" and other.elements() < draft.elements())

        fewer = draft.with_slots(
            [s for s in large if s.hole.has("count", "slice", "index", "selector")], style="plain", centre=FEW_STEPS
        )
        for start, target in itertools.product((fewer, draft), (smallest, 8)):
            if sound(small := cut(start, clusters, target)):
                return small
        # Some length is fixed by the code, or is a multiple of another.
        for divide in (
            d
            for d in (64, 32, 16, 10, 8, 5, 4, 2)
            if sizes and sizes[0] >= 3 * d and not any(size % d for size in sizes)
        ):
            if sound(small := cut(draft, clusters, 0, divide)):
                return small
        for kept in clusters if len(clusters) > 1 else ():
            if sound(small := cut(fewer, [cluster for cluster in clusters if cluster is not kept], smallest)):
                return small
        for cluster in reversed(clusters):
            draft = next(filter(sound, (cut(draft, [cluster], target) for target in (smallest, 8))), draft)
        return draft


def _shortfall(trace: Trace) -> int:
    return len({(overrun.path, overrun.axis, overrun.needed > overrun.length) for overrun in trace.overruns.values()})


def _rank(fit: Fit) -> tuple[float, ...]:
    return tuple(-part for part in fit.score)
