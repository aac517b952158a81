"""The checks and timings that decide each change."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from jaxrewrite.model import Candidate, Change, FailingRoot, Observations, Options, Sites
from jaxrewrite.pipeline import timing
from jaxrewrite.pipeline.outcomes import Attempt, Outcome
from jaxrewrite.pipeline.root_traces import Versions
from jaxrewrite.pipeline.selection import Offer, select, without_recompiling_first
from jaxrewrite.rewriting import apply
from jaxrewrite.runner.watching import MODULE
from jaxrewrite.source import Document
from jaxrewrite.verify import Checker, Measurement, Recording, Verdict

Progress = Callable[[str, int, int], None]
ENGINE_LOCK = threading.RLock()
"""The engine fills its caches lazily, and several threads ask it for candidates."""
_TRIES_AFTER_SLOWER = 2
_MOST_ROOTS = 3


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
    times_the_command: bool = False
    """Whether the whole command is timed afterwards, so that a function that it ran need not be timed alone."""
    sizes: Mapping[str, tuple[int, ...] | int | float] | None = None
    """Shapes or values of parameters to time at. The key `*` sets every free dimension."""


@dataclass(frozen=True, kw_only=True)
class Judging:
    documents: Mapping[str, Document]
    """By path, all that the changes may edit."""
    options: Options
    checker: Checker
    recording: Recording | None
    policy: Policy
    progress: Progress
    stopping: threading.Event
    roots: Sequence[FailingRoot] = ()
    """Those that fail without the change. There is then no time to beat."""
    may_defer: bool = False
    """Whether the command may judge a form that fixes more sites than any that has agreed."""
    callees: Sequence[Candidate] = ()
    """The changes below it that have agreed. Both versions are checked with them in place, as it will be written."""

    def choose(self, change: Change) -> Outcome | None:
        """Check candidates until one agrees. Any number of threads may do this at once."""
        seen = [one for path, name in change.places if (one := self._observations(path).get(name))]
        only_traced = any(one.traced_calls for one in seen) and not any(one.eager_calls for one in seen)
        if self.policy.never_slower and not only_traced and not self.roots:
            chosen = self._select(change, lambda sites: without_recompiling_first(self._candidates(change, sites)))
            return _widest(chosen) if chosen and self.may_defer else chosen
        return self._select(change, partial(self._candidates, change))

    def settle(self, change: Change, chosen: Outcome) -> Outcome:
        """Time what `choose` gave, and hold it back if the policy says so."""
        if self.roots:
            return replace(self._timed(chosen) if self.policy.tune or self.policy.bench else chosen, repairs=True)
        is_run = change.seconds or any(timing.calls(chosen.candidate, self._seen(chosen)))
        if self.policy.times_the_command and is_run and not (self.policy.tune or chosen.candidate.ported):
            why = (self._slowdown(chosen) or timing.nothing_to_gain(change.seconds)) if chosen.accepted else ""
            return replace(chosen, state="held", reason=why) if why else chosen
        settled = self._never_slower(change, self._timed(chosen))
        is_due = self.policy.never_slower and settled.accepted and not settled.candidate.ported
        why = timing.no_gain(settled.candidate, settled.timing, self._seen(settled)) if is_due else ""
        return replace(settled, state="held", reason=why) if why else settled

    def again_with(self, outcome: Outcome, callees: Sequence[Candidate]) -> Outcome:
        """Check a caller's change again, if its callees' changes have not turned out as they were taken to."""
        if set(callees) == set(self.callees) or not (outcome.accepted and outcome.verdict.agreed):
            return outcome
        self.progress(f"checking {outcome.function} with its callees", 0, 0)
        verdict = replace(self, callees=callees)._verdict(outcome.candidate)
        return replace(outcome, state="differed", verdict=verdict) if verdict.status == "differed" else outcome

    def _observations(self, path: str) -> Observations:
        return self.recording.observations(Path(path).absolute()) if self.recording else {}

    def _candidates(self, change: Change, sites: Sites) -> Iterator[Candidate]:
        with ENGINE_LOCK:
            remaining = change.candidates(sites)
        while not self.stopping.is_set():
            with ENGINE_LOCK:
                candidate = next(remaining, None)
            if candidate is None:
                return
            yield candidate

    def _select(self, change: Change, offer: Offer) -> Outcome | None:
        return select(
            change.findings,
            offer,
            self._verdict,
            unsafe=self.options.unsafe,
            unchecked=self.policy.unchecked,
            rivals=self.policy.tune,
        )

    def _verdict(self, candidate: Candidate) -> Verdict:
        verdict = self._check(candidate, self.callees)
        if not self.callees or verdict.agreed or verdict.lacks in ("time", "budget"):
            return verdict
        # Only the files as they are have the lines that the user knows.
        alone = self._check(candidate)
        if alone.agreed and verdict.status == "differed":
            return replace(
                verdict, reason=f"together with the rewrite of {self.callees[0].functions[0]}, {verdict.reason}"
            )
        return alone

    def _check(self, candidate: Candidate, others: Sequence[Candidate] = ()) -> Verdict:
        """Each file's functions are compared, callees first, with the other files as they were and as they will be."""
        old, new = self._texts(others, beside=candidate), self._texts([candidate, *others])
        verdicts = []
        for patch in reversed(candidate.patches):
            # A conversion gives back the very value that the original had.
            if not patch.functions:
                continue
            told = tuple(one for one in candidate.assumptions if one.kind != "length" or one.path in ("", patch.path))
            part = replace(candidate, assumptions=told, patches=(patch,))
            around = {os.path.realpath(path): (old[path], new[path]) for path in new if path != patch.path}
            where = Path(patch.path).absolute()
            verdicts.append(
                self.checker.check(
                    where,
                    old[patch.path],
                    new[patch.path],
                    part,
                    self.recording,
                    others=around,
                    repairs=bool(self.roots),
                )
            )
            if verdicts[-1].status == "differed":
                break
        if not self.roots or (verdicts and combined(verdicts).status == "differed"):
            return combined(verdicts)
        return _from_the_root(
            verdicts,
            [
                self._check_root(root, candidate, others)
                for root in self.roots[:_MOST_ROOTS]
                if not _is_checked(root, candidate, verdicts)
            ],
        )

    def _check_root(self, root: FailingRoot, candidate: Candidate, others: Sequence[Candidate]) -> Verdict:
        with ENGINE_LOCK:
            versions = Versions.of(self.documents, [candidate, *others], root.path)
        part = replace(candidate, assumptions=tuple(one for one in candidate.assumptions if one.path == root.path))
        texts = versions.old[root.path], versions.new[root.path]
        around = versions.around(root.path)
        where = Path(root.path).absolute()
        return self.checker.check(where, *texts, part, self.recording, others=around, repairs=True, root=root.function)

    def _texts(self, candidates: Sequence[Candidate], beside: Candidate | None = None) -> dict[str, str]:
        """The files that these edit, as they would be, and the other files of `beside` as they are."""
        patches = [patch for candidate in candidates for patch in candidate.patches]
        paths = dict.fromkeys(patch.path for patch in (*patches, *(beside.patches if beside else ())))
        with ENGINE_LOCK:
            return {path: apply(self.documents[path].text, [p for p in patches if p.path == path]) for path in paths}

    def _timed(self, outcome: Outcome) -> Outcome:
        if outcome.rivals:
            outcome = self._tuned(outcome)
        is_guarded = self.policy.never_slower or outcome.candidate.ported
        if outcome.accepted and (self.policy.bench or (is_guarded and outcome.verdict.agreed)):
            versions = {timing.REWRITTEN: outcome.candidate}
            least = timing.numpy_seconds(outcome.candidate, self._seen(outcome))
            return replace(outcome, timing=self._measure(outcome.function, versions, original=True, numpy=least))
        return outcome

    def _never_slower(self, change: Change, first: Outcome) -> Outcome:
        """`first` unless it is slower; then another form or fewer sites, if those are not."""
        is_timed_script = first.function == MODULE and timing.pair(first.timing) is not None
        is_often_eager = first.candidate.recompiles and (
            is_timed_script or timing.calls(first.candidate, self._seen(first))[0] >= timing.SEVERAL
        )
        if not ((self.policy.never_slower or is_often_eager or first.candidate.ported) and first.accepted):
            return first
        if not (why := self._slowdown(first)):
            return first
        held = replace(first, state="held", reason=why)
        tried = {first.candidate, *(attempt.candidate for attempt in (*first.passed, *first.rivals))}

        def untried(sites: Sites) -> Iterator[Candidate]:
            return (one for one in self._candidates(change, sites) if one not in tried and not one.recompiles)

        for _ in range(_TRIES_AFTER_SLOWER):
            self.progress(f"checking {first.function} in another form", 0, 0)
            other = self._select(change, untried)
            if other is None or not other.verdict.agreed:
                break
            tried.update([other.candidate, *(attempt.candidate for attempt in other.passed)])
            other = self._timed(other)
            if timing.pair(other.timing) and not self._slowdown(other):
                return replace(other, passed=(Attempt(first.candidate, first.verdict, why), *other.passed))
        return held

    def _slowdown(self, outcome: Outcome) -> str:
        if outcome.candidate.ported and not outcome.verdict.agreed:
            return ""  # `--unchecked` asks for what could not be run.
        return timing.slowdown(outcome.candidate, outcome.timing, self._seen(outcome))

    def _seen(self, outcome: Outcome) -> Observations:
        return {
            name: one
            for patch in outcome.candidate.patches
            for name, one in self._observations(patch.path).items()
            if name in patch.functions
        }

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

    def _measure(
        self, function: str, versions: Mapping[str, Candidate], *, original: bool, numpy: float | None = None
    ) -> Measurement:
        self.progress(f"timing {function}", 0, 0)
        first = next(iter(versions.values()))
        path = next(patch.path for patch in first.patches if function in patch.functions)
        texts = {label: self._texts([candidate], beside=first) for label, candidate in versions.items()}
        edited = dict.fromkeys(other for one in texts.values() for other in one if other != path)
        before = {other: self.documents[other].text for other in edited}
        around = {
            os.path.realpath(p): (text, *(one.get(p, text) for one in texts.values())) for p, text in before.items()
        }
        return self.checker.measure(
            Path(path).absolute(),
            self.documents[path].text,
            {label: one[path] for label, one in texts.items()},
            function,
            self.recording,
            others=around,
            sizes=self.policy.sizes,
            original=original,
            eager=original,
            numpy_seconds=numpy,
            progress=lambda doing, done, total: self.progress(f"{function}: {doing}", done, total),
        )


def _widest(chosen: Outcome) -> Outcome:
    """The site that could not be checked is most often the outermost, and its `jit` the whole gain."""
    first = next((one for one in chosen.passed if one.candidate.sites > chosen.candidate.sites), None)
    if not (first and chosen.accepted) or any(one.verdict.status == "differed" for one in chosen.passed):
        return chosen
    whole = Outcome(state="unchecked", candidate=first.candidate, verdict=first.verdict, has_fallback=True)
    return whole if whole.suits_the_command else chosen


def combined(verdicts: Sequence[Verdict]) -> Verdict:
    """The worst of the verdicts on the files of one change, with the inputs of all."""
    worst = min(verdicts, key=lambda verdict: (verdict.status != "differed", verdict.agreed, bool(verdict.lacks)))
    if len(verdicts) == 1 or not worst.agreed:
        return worst
    return replace(
        worst,
        recorded=sum(verdict.recorded for verdict in verdicts),
        replayed=sum(verdict.replayed for verdict in verdicts),
        generated=sum(verdict.generated for verdict in verdicts),
        notes=tuple(dict.fromkeys(note for verdict in verdicts for note in verdict.notes)),
        imported=tuple(sorted({path for verdict in verdicts for path in verdict.imported})),
        seconds=sum(verdict.seconds for verdict in verdicts),
    )


def _is_checked(root: FailingRoot, candidate: Candidate, verdicts: Sequence[Verdict]) -> bool:
    own = (patch for patch in candidate.patches if patch.path == root.path)
    return any(root.function in patch.functions for patch in own) and all(verdict.agreed for verdict in verdicts)


def _from_the_root(parts: Sequence[Verdict], roots: Sequence[Verdict]) -> Verdict:
    """The program's own calls of a root can vouch for a helper in which no input reached every line."""
    everything = combined([*parts, *roots] or [Verdict(status="unchecked", reason="no changed function can be run")])
    agreed = [verdict for verdict in (*parts, *roots) if verdict.agreed]
    is_vouched_for = any(root.agreed and root.recorded for root in roots) or (parts and combined(parts).agreed)
    if everything.status != "unchecked" or not is_vouched_for:
        return everything
    return replace(
        combined(agreed), notes=(*combined(agreed).notes, f"Not all of it was compared: {everything.reason}.")
    )
