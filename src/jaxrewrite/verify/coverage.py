"""Keep count of which lines and branches agreeing inputs have exercised, and search for the rest."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from jaxrewrite.runner.messages import Outcome, Site
from jaxrewrite.verify import search
from jaxrewrite.verify.changes import Goal, Subject
from jaxrewrite.verify.inputs import moves
from jaxrewrite.verify.inputs.drafts import Draft
from jaxrewrite.verify.trials import Trials

_ROUNDS = 8


@dataclass
class Evidence:
    """What all subjects together have shown."""

    required: set[Goal]
    covered: set[Goal] = field(default_factory=set)
    empty_selections: set[Site] = field(default_factory=set)
    inputs: Counter[str] = field(default_factory=Counter)
    informative: int = 0
    digests: set[int] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)
    unused_recordings: dict[Subject, str] = field(default_factory=dict)
    """Why the recorded calls of a subject were of no use."""
    assumed: dict[str, str] = field(default_factory=dict)
    loss: float = 0.0
    jittable: bool | None = None
    imported: set[str] = field(default_factory=set)

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def missing(self, goals: set[Goal] | None = None) -> list[Goal]:
        lines = {site[0] for site, _ in self.required}
        selections = {(site, "some") for site in self.empty_selections if site[0] in lines}
        return sorted(((self.required | selections) if goals is None else goals) - self.covered)


def reached(outcome: Outcome) -> set[Goal]:
    return outcome.trace.reached | {(site, "loops") for site, trips in outcome.trace.trips.items() if trips}


class Climber:
    """Moves towards a branch, guided by how near its comparison is to flipping. Runs only the original."""

    def __init__(self, trials: Trials, runs: int, limit: float) -> None:
        self.trials, self.runs, self.limit = trials, runs, limit

    def can_go_on(self, reserve: int = 0) -> bool:
        return self.runs > reserve and self.trials.can_spend(self.limit)

    def climb(self, goal: Goal, starts: Sequence[tuple[Draft, Outcome]]) -> Draft | None:
        trials, line, known = self.trials, goal[0][0], list(starts)
        reserve = self.runs // 2 if self.runs > 60 else 0

        def reaches(draft: Draft) -> bool:
            if not self.can_go_on(reserve) or not trials.limits.allows(draft):
                return False
            self.runs -= 1
            outcome = trials.run(draft)
            informative = outcome.finite or trials.facts.expects_nan
            outside = any(site in trials.limits.bounded for site, _ in outcome.trace.overruns)
            if outcome.status not in ("returned", "refused") or not informative or outside:
                return False
            known.append((draft, outcome))
            return goal in reached(outcome)

        for attempt in itertools.takewhile(lambda _: self.can_go_on(reserve), range(_ROUNDS)):
            best, outcome = min(known, key=lambda pair: _distance(pair[1], goal))
            compared = _comparisons(outcome, line)
            seen = [pair for pairs in compared.values() for pair in pairs]
            lines = sorted({line, *(site[0] for site in compared)})
            slots = moves.blamed(best, trials.facts, lines if attempt < 2 and goal[1] != "ran" else [])
            options = moves.data_moves(best, slots, sorted(seen, key=_gap)[:3])
            if attempt % 2:
                found = search.combine(best, options, reaches, 25, trials.job.seed + attempt)
            else:
                larger = moves.grown(best, slots, (3,)) if attempt == 2 or goal[1] == "loops" else ()
                singles = [move(best) for move in options[:60]]
                found = next(filter(reaches, itertools.chain(larger, singles)), None)
            if found:
                return found
        return None


def _gap(pair: tuple[float, float]) -> float:
    gap = abs(pair[0] - pair[1]) / (abs(pair[0]) + abs(pair[1]) or 1)
    return gap + 1e-6 * math.log1p(abs(pair[0] - pair[1])) if math.isfinite(gap) else 2.0


def _comparisons(outcome: Outcome, line: int) -> dict[Site, Sequence[tuple[float, float]]]:
    """Those of a line, or, for a test of a flag, those of the nearest line above that has any."""
    operands = outcome.trace.operands
    nearest = max((site[0] for site, pairs in operands.items() if line - 3 <= site[0] <= line and pairs), default=0)
    return {site: pairs for site, pairs in operands.items() if site[0] == nearest and pairs}


def _distance(outcome: Outcome, goal: Goal) -> tuple[float, ...]:
    """Smaller for a run that came to the goal's line, and whose comparisons there were nearer to flipping."""
    line = goal[0][0]
    arrived = any(site[0] == line for site, _ in outcome.trace.reached)
    gaps = [min(map(_gap, pairs)) for pairs in _comparisons(outcome, line).values()]
    furthest = max((site[0] for site, _ in outcome.trace.reached if site[0] <= line), default=0)
    return (
        not arrived,
        -furthest,
        outcome.finite < 1,
        # The later parts of an `and` are compared only once the earlier ones hold.
        -len(gaps),
        gaps[-1] if gaps else 2.0,
        -max(outcome.trace.trips.values(), default=0),
    )
