"""Examine one subject: find an input that works, vary it, reach every branch, and judge each difference."""

from __future__ import annotations

import itertools
import math
import re
from dataclasses import replace

from jaxrewrite.runner.messages import Difference, Outcome, Snapshot, Stage, Trial, Value
from jaxrewrite.runner.watching import MODULE
from jaxrewrite.verify import search
from jaxrewrite.verify.changes import Goal, Subject
from jaxrewrite.verify.coverage import Climber, Evidence, reached
from jaxrewrite.verify.fitting import CHEAP, FEW_STEPS, MOST_ELEMENTS, Fit, Fitter
from jaxrewrite.verify.inputs import moves
from jaxrewrite.verify.inputs.drafts import Draft, fingerprint
from jaxrewrite.verify.trials import Trials, Unreachable
from jaxrewrite.verify.variations import EAGER, GRADIENT, JIT, Variation, Variations
from jaxrewrite.verify.workers import Interrupted

_EVERYTHING: tuple[Stage, ...] = ("eager", "repeat", "traceable", "jit", "gradient")
_BUDGET = 14_000
"""Statements of the original that the variations may spend."""
_LEAST_VARIATIONS, _MOST_VARIATIONS = 12, 70
_SECONDS = {True: 20.0, False: 6.0}
"""Of processor time for the variations, by whether they are thorough. Statements do not show what compiling costs."""
_FULL_SIZE_FUEL = 40_000
_HOW_TO_RECORD = "Pass --run with a command that calls it, or annotate its parameters with their shapes."


class Differed(Exception):
    def __init__(self, reason: str, subject: Subject, draft: Draft, stage: Stage = "eager") -> None:
        super().__init__(reason)
        self.subject, self.draft, self.stage = subject, draft, stage


class Examination:
    def __init__(self, trials: Trials, evidence: Evidence, own: set[Goal]) -> None:
        """`own` is every line and branch that the subject can reach, replaced or not."""
        self.trials, self.evidence, self.own = trials, evidence, own
        self.limits, self.seed = trials.limits, trials.job.seed
        loops = {site for site, tag in own if tag == "loops"}
        self.fitter = Fitter(trials, {site for site in loops if (site, "loops") in evidence.required} or loops)
        self._compared: set[tuple[int, tuple[Stage, ...]]] = set()
        self._expects_nan = self._strict = True
        self._slow = False
        self.dropped = ""
        """Why the recorded calls could not be used."""
        self._counted: set[int] = set()
        self._valid: list[tuple[Draft, Outcome]] = []

    def run(self, *, thorough: bool, resumed: Snapshot | None = None) -> None:
        """`resumed` is a recorded call that starts from a late step of its loop."""
        base = self._from_recordings()
        if base is None and self._at_full_size():
            return
        base = base or self._from_guesses(thorough)
        # A guess at the inputs of code that a caller has already exercised is too weak to convict by an error.
        self._strict = thorough or base.draft.recorded
        self._slow = base.outcome.trace.steps * self.trials.weight > 8 * CHEAP
        self.compare(Variation(base.draft, "", _EVERYTHING))
        if resumed and self._is_affordable(late := self.fitter.with_few_steps(self.trials.draft_of(resumed))):
            self.compare(Variation(late, "the state of its loop's last recorded step", EAGER, "allowed"))
        if invented := ", ".join(f"`{name}`" for name in self.trials.invented):
            note = f"Values for {invented} were generated, because defining them would mean running the script."
            self.evidence.notes += [note] * (note not in self.evidence.notes)
        start, last_second = self.trials.spent, self.trials.worker.seconds_left - _SECONDS[thorough]
        variations = Variations(
            base.draft, base.outcome, self.trials.facts, self.limits, region=self.trials.subject.statement is not None
        )
        self._expects_nan = variations.expects_nan
        for count, variation in enumerate(
            itertools.islice(variations, _MOST_VARIATIONS if thorough else _LEAST_VARIATIONS)
        ):
            if not self.trials.can_spend(start + _BUDGET * (1 if count >= _LEAST_VARIATIONS else 3)):
                break
            if self.trials.worker.seconds_left < last_second and (count >= _LEAST_VARIATIONS or not thorough):
                break
            if not self.trials.can_compile_for(variation.draft):
                continue
            costly = self.trials.spent - start > _BUDGET / 2
            outcome = self.compare(
                replace(variation, stages=JIT) if costly and variation.stages == GRADIENT else variation
            )
            if outcome and outcome.status == "failed" and variation.draft.choices != base.draft.choices:
                self._compare_repaired(variation)
        if thorough:
            self._reach(self.evidence.required & self.own, 400, 1.5 * _BUDGET)
            self._reach(self.own, 30, _BUDGET / 10)
            self._mix(base.draft)

    def _compare_repaired(self, variation: Variation) -> None:
        """Another option can bring in inputs that were only guessed at."""
        if (fit := self.fitter.fit(variation.draft, attempts=12)).runs:
            self.compare(replace(variation, draft=fit.draft, raising="allowed"))

    def _from_recordings(self) -> Fit | None:
        fits: list[Fit] = []
        drafts = sorted(self.trials.recorded_drafts(), key=Draft.elements)
        for draft in drafts:
            if assumption := self.limits.broken_by(draft, ported=self.trials.job.ported):
                raise Differed(
                    f"a recorded call breaks the assumption that {assumption.text}", self.trials.subject, draft
                )
        for draft in drafts:
            if self.trials.spent > _BUDGET / 2 and fits:
                break
            exact = draft.elements() <= MOST_ELEMENTS and all(slot.recorded is not None for slot in draft.live())
            is_short = self._is_affordable(draft) and not self._has_too_many_steps(draft)
            fit = self.fitter.attempt(draft) if is_short else None
            if fit is None or fit.outcome.status == "exhausted":
                exact, fit = False, self.fitter.attempt(self.fitter.shrink(draft))
            if exact and (assumption := self.limits.overrun_by(fit.outcome.trace.overruns.values())):
                raise Differed(
                    f"a recorded call breaks the assumption that {assumption.text}", self.trials.subject, draft
                )
            self.compare(Variation(fit.draft, "a recorded call", EAGER, "counts" if exact else "allowed"), exact=exact)
            fits.append(fit)
        if not fits:
            return None
        best = max(fits, key=lambda fit: fit.score)
        if best.outcome.trace.steps * self.trials.weight >= CHEAP or best.draft.elements() > 2000:
            best = max(self.fitter.attempt(self.fitter.shrink(best.draft)), best, key=lambda fit: fit.score)
        repaired = self.fitter.fit(best.draft, attempts=6 if best.runs else 30)
        if repaired.runs and repaired is not best and self._rewrite_raises(repaired.draft) and best.runs:
            return best
        return repaired if repaired.runs else None

    def _at_full_size(self) -> bool:
        """Compares on the smallest recorded call as it is, since no smaller one runs. False if that shows nothing."""
        trials, pairs = self.trials, zip(self.trials.recorded_drafts(), self.trials.calls, strict=True)
        whole = [(draft, call) for draft, call in pairs if all(map(_is_whole, call.snapshot.values.values()))]
        if not whole:
            self._drop("only their shapes or a part of their arrays were kept")
            return False
        draft, call = min(whole, key=lambda pair: pair[0].elements())
        fuel, trials.fuel = trials.fuel, _FULL_SIZE_FUEL
        try:
            stages = EAGER if trials.subject.function == MODULE else JIT  # A script is never compiled whole.
            outcome = self.compare(Variation(draft, "a recorded call", stages), exact=True)
        finally:
            trials.fuel = fuel
        if (
            outcome
            and outcome.status == "exhausted"
            and call.result
            and all(map(_is_whole, call.result.values.values()))
        ):
            outcome = trials.ask(Trial(draft.case(), EAGER, expected=call.result))
            assert outcome
            if outcome.difference:
                raise Differed(f"against the recorded result, {outcome.difference.text}", trials.subject, draft)
            # A branch is still wanted from a run of the original, since the recording does not tell which were taken.
            outcome.trace.reached = {goal for goal in self.own if goal[1] in ("ran", "loops")}
            self._credit(draft, outcome, fingerprint(draft.case()), exact=True)
        if not (outcome and outcome.compared):
            self._drop(f"on them the original stops: {outcome.error[:200]}" if outcome else "they show nothing")
            return False
        self.evidence.note("No smaller input runs, so a recorded call was compared as it is.")
        for seed, style in enumerate(("signed", "ties") if self.evidence.missing() and outcome.trace.steps else ()):
            self.trials.fuel = _FULL_SIZE_FUEL
            other = replace(draft.with_slots(draft.live("float", arrays=True), style=style), seed=seed)
            self.compare(Variation(other, "other values", EAGER))
        return True

    def _drop(self, why: str) -> None:
        if self.trials.calls:
            self.dropped = f"The recorded calls of `{self.trials.subject.function}` were not used, as {why}."
            self.evidence.unused_recordings[self.trials.subject] = self.dropped

    def _is_affordable(self, draft: Draft) -> bool:
        trips = math.prod(max(1, draft.sizes[dim]) for dim in draft.free_dims() if draft.axes[dim].looped)
        return draft.elements() <= MOST_ELEMENTS and trips * self.trials.weight <= 2000

    def _has_too_many_steps(self, draft: Draft) -> bool:
        """If so, the call is compared for a few of them, at its own shapes."""
        counts = [moves.scalar(draft, slot) for slot in self.fitter.step_counts(draft)]
        few = self.fitter.attempt(self.fitter.with_few_steps(draft)) if counts else None
        if (
            not (few and few.runs)
            or few.outcome.trace.steps * self.trials.weight * max(counts) / FEW_STEPS < self.trials.fuel
        ):
            return False
        self.compare(Variation(few.draft, "the first steps of a recorded call", EAGER, "allowed"))
        return True

    def _from_guesses(self, thorough: bool) -> Fit:
        draft = self.trials.generated_draft()
        if any(slot.recorded is not None and slot.recorded.size > 12 for slot in draft.live()):
            draft = self.fitter.shrink(draft)
        fit = self.fitter.fit(draft, attempts=90 if thorough else 15)
        if fit.outcome.status == "exhausted" and thorough:
            # The code may fix a large number of steps itself.
            self.trials.fuel *= 10
            fit = self.fitter.attempt(fit.draft)
        if not fit.runs and fit.outcome.in_module:
            raise Unreachable(fit.outcome.error)
        if not fit.runs:
            error = fit.outcome.error[:200]
            where = f" at line {fit.outcome.error_sites[-1][0]}" if fit.outcome.error_sites else ""
            raise Unreachable(
                f"no input was found on which the original runs; the nearest stopped{where}: {error}",
                self.dropped or _HOW_TO_RECORD,
            )
        if self._is_unmeant(fit.draft):
            # The original may take more kinds of input than were ever meant, and this may be one of those.
            live = fit.draft.live()
            rivals = moves.interleave(
                moves.fewer_axes(fit.draft, live),
                moves.more_axes(fit.draft, live),
                moves.other_choices(fit.draft, guesses_only=True),
                moves.other_kinds(fit.draft, [s for s in live if s.hole.has("selector")]),
            )
            for rival in map(
                self.fitter.attempt,
                itertools.islice((d for d in rivals if not self.limits.broken_by(d, ported=True)), 10),
            ):
                if rival.score[:-1] >= fit.score[:-1] and not self._is_unmeant(rival.draft):
                    return rival
        return fit

    def _is_unmeant(self, draft: Draft) -> bool:
        """Whether the rewrite raises, or differs where the original never tried its shapes on a selected entry."""
        outcome = self.trials.run(draft, EAGER)
        if outcome.status != "returned" or not outcome.difference:
            return outcome.status != "returned"
        tags = {tag for _, tag in outcome.trace.reached}
        selected_nothing = "none" in tags and "some" not in tags
        return outcome.difference.kind == "raised" or (outcome.difference.in_form and selected_nothing)

    def _rewrite_raises(self, draft: Draft) -> bool:
        outcome = self.trials.run(draft, EAGER)
        return outcome.status != "returned" or bool(outcome.difference and outcome.difference.kind == "raised")

    def compare(self, variation: Variation, *, exact: bool = False) -> Outcome | None:
        draft = variation.draft
        if not exact and not self.limits.allows(draft):
            return None
        key = fingerprint(draft.case())
        if any(
            (key, stages) in self._compared
            for stages in (variation.stages, GRADIENT, _EVERYTHING)[: 1 if variation.stages == _EVERYTHING else 3]
        ):
            return None
        self._compared.add((key, variation.stages))
        stages = variation.stages
        if self.trials.subject.function == MODULE:
            stages = tuple(stage for stage in stages if stage != "traceable")  # No caller can trace a script.
        if self._slow and "gradient" in stages:
            stages = JIT
            self.evidence.note("Gradients were not compared, because the original is too slow on every input.")
        outcome = self.trials.run(draft, stages, exact=exact)
        self.evidence.loss = max(self.evidence.loss, outcome.loss if exact or variation.stages == _EVERYTHING else 0)
        if outcome.difference:
            self._judge(variation, outcome, outcome.difference, exact)
        elif outcome.compared:
            self._credit(draft, outcome, key, exact=exact)
        return outcome

    def _credit(self, draft: Draft, outcome: Outcome, key: int, *, exact: bool) -> None:
        evidence = self.evidence
        informative = outcome.status == "returned" and outcome.finite > 0 and bool(outcome.digest)
        if informative or outcome.status == "refused" or self.trials.facts.expects_nan:
            evidence.covered |= reached(outcome)
            evidence.empty_selections |= {site for site, tag in outcome.trace.reached if tag == "none"}
        if evidence.jittable is None:
            evidence.jittable = outcome.jittable
        for note in outcome.notes:
            evidence.note(note)
        if key not in self._counted:
            self._counted.add(key)
            evidence.inputs["recorded" if draft.recorded else "generated"] += 1
            evidence.inputs["replayed"] += exact
            evidence.informative += informative
            evidence.digests.add(outcome.digest)
            self._valid += [(draft, outcome)] * informative

    def _judge(self, variation: Variation, outcome: Outcome, difference: Difference, exact: bool) -> None:
        if difference.kind == "raised" and not self._strict:
            return
        if difference.kind == "still fails":
            raise Unreachable(
                f"the original fails under its own jit, and {difference.text}",
                "Other code in it needs to be rewritten too.",
            )
        raised = difference.kind == "raised" and difference.stage == "eager" and bool(variation.label) and not exact
        may_raise = variation.raising == "allowed" or (
            variation.raising == "for its shape" and not difference.needs_values
        )
        # A size that a script sets for itself is not 0, whatever a variation of its lines makes of that.
        may_raise |= variation.raising == "degenerate" and self.trials.subject.function == MODULE
        if raised and (may_raise or outcome.trace.overruns or self._passes_with_equal_lengths(variation)):
            return
        if raised and variation.resized and self.limits.arms_alike and re.search("shapes|branches", difference.error):
            return
        if variation.draft.recorded and not self.limits.declared and not exact:
            # A person's rewrite comes with no list of assumptions. Where it fails in plain sight, on a
            # kind of input that no recorded call had, that one is printed. A silent change never passes.
            spoilt = outcome.finite < 1 or any(not math.isfinite(x) for s in variation.draft.live() for x in s.sprinkle)
            if (raised and variation.raising == "degenerate") or (
                difference.kind == "nan" and spoilt and not self._expects_nan
            ):
                self.evidence.assumed.setdefault(
                    difference.kind, f"Assumes no call like one with {variation.label}, where {difference.text}"
                )
                return
        draft, text = self._smallest(variation, outcome, difference)
        circumstance = f"with {variation.label}, " if variation.label and not exact else "on a recorded call, " * exact
        raise Differed(circumstance + text, self.trials.subject, draft, difference.stage)

    def _passes_with_equal_lengths(self, variation: Variation) -> bool:
        """Whether the rewrite only objects that arrays which are meant to share an axis no longer do."""
        draft, live = variation.draft, variation.draft.live()
        if not variation.resized:
            return False
        beside = {dim for slot in live if set(slot.dims) & set(variation.resized) for dim in slot.dims}
        others = [dim for dim in draft.free_dims() if dim not in beside]
        groups = dict.fromkeys([*((dim,) for dim in others[:5]), tuple(others)] if others else [])
        size = draft.sizes[variation.resized[0]]
        return any(not self._rewrite_raises(draft.with_sizes(dict.fromkeys(group, size))) for group in groups)

    def _smallest(self, variation: Variation, outcome: Outcome, difference: Difference) -> tuple[Draft, str]:
        texts = {}

        def fails(draft: Draft) -> bool:
            other = self.trials.run(draft, (difference.stage,))
            if (
                not other.difference
                or other.difference.kind != difference.kind
                or (other.trace.overruns and not outcome.trace.overruns)
            ):
                return False
            texts[fingerprint(draft.case())] = other.difference.text
            return True

        # A rewrite that raises would do so for a new reason on a tiny input.
        runs = 0 if difference.kind == "raised" or difference.stage == "traceable" else 8
        try:
            draft = search.smallest(variation.draft, fails, runs, self.seed) if runs else variation.draft
        except (Unreachable, Interrupted):
            draft = variation.draft
        return draft, texts.get(fingerprint(draft.case()), difference.text)

    def _reach(self, goals: set[Goal], runs: int, budget: float) -> None:
        climber = Climber(self.trials, runs, self.trials.spent + budget)
        given_up: set[Goal] = set()
        while self._valid and climber.can_go_on():
            missing = (
                g for g in self.evidence.missing() + self.evidence.missing(goals) if g in goals or g[1] == "some"
            )
            # Tests that were reached come first: the lines behind them then follow by themselves.
            tried = {site for site, _ in self.evidence.covered}
            goal = min(
                (g for g in missing if g not in given_up),
                key=lambda g: (g[1] == "ran", g[0] not in tried),
                default=None,
            )
            if goal is None:
                return
            given_up.add(goal)
            if found := climber.climb(goal, self._valid):
                special = any(slot.sprinkle for slot in found.live()) and not self._expects_nan
                self.compare(Variation(found, "a rarely taken branch", JIT if special else GRADIENT))
                self.compare(Variation(replace(found, seed=found.seed + 1), "a rarely taken branch"))

    def _mix(self, base: Draft) -> None:
        """Edges in combination, from each input that took a path of its own."""
        paths = {
            frozenset(outcome.trace.reached): draft
            for draft, outcome in reversed(self._valid)
            if draft.sizes == base.sizes
        }
        limit = self.trials.spent + _BUDGET / 6

        def differs(draft: Draft) -> bool:
            if self.trials.can_spend(limit):
                self.compare(Variation(draft, "a mix of edge values"))
            return False

        for index, start in enumerate(list(paths.values())[-3:]):
            slots = start.live(arrays=True)
            search.combine(start, moves.edge_moves(slots), differs, 8 // min(3, len(paths)) + 1, self.seed + index)


def working_input(trials: Trials) -> Draft:
    """A recorded call, or else a guess on which the original runs."""
    if drafts := trials.recorded_drafts():
        return min(drafts, key=Draft.elements)
    fit = Fitter(trials, set()).fit(trials.generated_draft(), attempts=60)
    if not fit.runs:
        raise Unreachable(f"no input was found on which it runs without jit: {fit.outcome.error[:200]}", _HOW_TO_RECORD)
    return fit.draft


def _is_whole(value: Value) -> bool:
    return value.data is not None and value.data.shape == value.shape
