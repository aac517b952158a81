"""The checks and timings that decide one file's changes."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from jaxrewrite.engine import apply
from jaxrewrite.model import Candidate, Change, Observations, Options, Proposal
from jaxrewrite.pipeline import timing
from jaxrewrite.pipeline.interplay import Mentions
from jaxrewrite.pipeline.outcomes import Attempt, Outcome, Result
from jaxrewrite.pipeline.selection import select, without_recompiling_first
from jaxrewrite.source import Document
from jaxrewrite.verify import Checker, Measurement, Recording, Verdict

Progress = Callable[[str, int, int], None]
_ENGINE = threading.RLock()
"""The engine fills its caches lazily, and several threads ask it for candidates."""
_TRIES_AFTER_SLOWER = 2


@dataclass(frozen=True, kw_only=True)
class Policy:
    """Which candidate is taken, beyond agreeing."""

    unchecked: bool = False
    """Also accept what could not be checked."""
    tune: bool = False
    """Time the forms that agree, and take the fastest."""
    bench: bool = False
    """Time each accepted rewrite against its original."""
    never_slower: bool = False
    """Hold back what would be slower as it is really called."""
    sizes: Mapping[str, tuple[int, ...] | int | float] | None = None
    """Shapes or values of parameters to time at. The key `*` sets every free dimension."""


@dataclass(frozen=True, kw_only=True)
class Judging:
    document: Document
    options: Options
    proposal: Proposal
    observations: Observations | None
    checker: Checker
    recording: Recording | None
    policy: Policy
    progress: Progress
    stopping: threading.Event

    def choose(self, change: Change) -> Outcome | None:
        """Check candidates until one agrees. Any number of threads may do this at once."""
        seen = [observed for name, observed in (self.observations or {}).items() if name in change.functions]
        only_traced = any(one.traced_calls for one in seen) and not any(one.eager_calls for one in seen)
        candidates = self._candidates(change)
        if self.policy.never_slower and not only_traced:
            candidates = without_recompiling_first(candidates)
        return self._select(change, candidates)

    def conclude(self, chosen: Iterable[Outcome | None]) -> Result:
        """Time what `choose` gave for each change. Raises `SourceError` if the file cannot hold it."""
        pairs = zip(self.proposal.changes, chosen, strict=True)
        outcomes = [self._never_slower(change, self._timed(outcome)) for change, outcome in pairs if outcome]
        result = Result(
            document=self.document,
            outcomes=tuple(sorted(self._together(outcomes), key=lambda outcome: outcome.line)),
            refusals=self.proposal.refusals,
            advisories=tuple(finding for finding in self.proposal.findings if not finding.fixable),
            passed_over=self.proposal.passed_over,
        )
        with _ENGINE:
            result.content(result.outcomes)
        return result

    def _candidates(self, change: Change) -> Iterator[Candidate]:
        with _ENGINE:
            remaining = change.candidates()
        while not self.stopping.is_set():
            with _ENGINE:
                candidate = next(remaining, None)
            if candidate is None:
                return
            yield candidate

    def _select(self, change: Change, candidates: Iterator[Candidate]) -> Outcome | None:
        return select(
            change.findings,
            candidates,
            self._check,
            unsafe=self.options.unsafe,
            unchecked=self.policy.unchecked,
            rivals=self.policy.tune,
        )

    def _check(self, candidate: Candidate, others: Sequence[Candidate] = ()) -> Verdict:
        old, new = self._text(*others), self._text(candidate, *others)
        return self.checker.check(Path(self.document.path).absolute(), old, new, candidate, self.recording)

    def _text(self, *candidates: Candidate) -> str:
        with _ENGINE:
            return apply(self.document.text, candidates) if candidates else self.document.text

    def _together(self, outcomes: list[Outcome]) -> list[Outcome]:
        """Check a caller's change again with its callees' changes in place, as it will be written."""
        agreed = [index for index, one in enumerate(outcomes) if one.accepted and one.verdict.agreed]
        if not agreed or len(outcomes) < 2:
            return outcomes
        mentions = Mentions(self.document.text)
        for index in agreed:
            outcome = outcomes[index]
            others = [one.candidate for one in outcomes if one.accepted and one is not outcome]
            callees = [one for one in others if mentions.reaches(outcome.candidate.functions, one.functions)]
            if not callees:
                continue
            self.progress(f"checking {outcome.function} with its callees", 0, 0)
            verdict = self._check(outcome.candidate, callees)
            if verdict.status == "differed":
                reason = f"together with the rewrite of {callees[0].functions[0]}, {verdict.reason}"
                outcomes[index] = replace(outcome, state="differed", verdict=replace(verdict, reason=reason))
        return outcomes

    def _timed(self, outcome: Outcome) -> Outcome:
        if outcome.rivals:
            outcome = self._tuned(outcome)
        if outcome.accepted and (self.policy.bench or (self.policy.never_slower and outcome.verdict.agreed)):
            versions = {timing.REWRITTEN: outcome.candidate}
            return replace(outcome, timing=self._measure(outcome.function, versions, original=True))
        return outcome

    def _never_slower(self, change: Change, first: Outcome) -> Outcome:
        """`first` unless it is slower; then another form or fewer sites, if those are not."""
        if not (self.policy.never_slower and first.accepted):
            return first
        if not (why := timing.slowdown(first.candidate, first.timing, self.observations)):
            return first
        held = replace(first, state="held", reason=why)
        tried = {first.candidate, *(attempt.candidate for attempt in (*first.passed, *first.rivals))}
        untried = (one for one in self._candidates(change) if one not in tried and not one.recompiles)
        for _ in range(_TRIES_AFTER_SLOWER):
            self.progress(f"checking {first.function} in another form", 0, 0)
            other = self._select(change, untried)
            if other is None or not other.verdict.agreed:
                break
            other = self._timed(other)
            if timing.pair(other.timing) and not timing.slowdown(other.candidate, other.timing, self.observations):
                return replace(other, passed=(Attempt(first.candidate, first.verdict, why), *other.passed))
        return held

    def _tuned(self, outcome: Outcome) -> Outcome:
        attempts = [Attempt(outcome.candidate, outcome.verdict), *outcome.rivals]
        if self.policy.never_slower and not outcome.candidate.recompiles:
            attempts = [attempt for attempt in attempts if not attempt.candidate.recompiles]
        by_label = dict(zip(timing.labels([one.candidate for one in attempts]), attempts, strict=True))
        versions = {label: attempt.candidate for label, attempt in by_label.items()}
        race = self._measure(outcome.function, versions, original=False)
        best = attempts[0] if race.too_small else by_label.get(race.fastest() or "", attempts[0])
        rivals = tuple(attempt for attempt in attempts if attempt is not best)
        return replace(outcome, candidate=best.candidate, verdict=best.verdict, rivals=rivals, tuning=race)

    def _measure(self, function: str, versions: Mapping[str, Candidate], *, original: bool) -> Measurement:
        self.progress(f"timing {function}", 0, 0)
        return self.checker.measure(
            Path(self.document.path).absolute(),
            self.document.text,
            {label: self._text(candidate) for label, candidate in versions.items()},
            function,
            self.recording,
            sizes=self.policy.sizes,
            original=original,
            eager=original,
            progress=lambda doing, done, total: self.progress(f"{function}: {doing}", done, total),
        )
