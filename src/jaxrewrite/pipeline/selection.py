"""Check a change's forms, best first, and take the first that agrees. If none does, keep the sites that do."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence

from jaxrewrite.model import Candidate, Finding, Sites
from jaxrewrite.pipeline.outcomes import Attempt, Outcome, State
from jaxrewrite.verify import Verdict

Offer = Callable[[Sites], Iterator[Candidate]]
"""The forms that rewrite just these sites, best first."""
MAX_CHECKS, CHECKS_PER_SITE = 8, 2
MAX_FORMS = 4
MAX_OVERRUNS = 4
MAX_CANDIDATES = 32
MAX_RIVALS = 5


def select(
    findings: tuple[Finding, ...],
    offer: Offer,
    judge: Callable[[Candidate], Verdict],
    *,
    unsafe: bool = False,
    unchecked: bool = False,
    rivals: bool = False,
) -> Outcome | None:
    """None if there is no candidate. With `rivals`, further forms that agree are kept for a race."""
    search = _Search(findings, offer, judge, unsafe=unsafe)
    places = list(dict.fromkeys(finding.place for finding in findings))
    agreed = search.forms_of(frozenset(places), MAX_FORMS, MAX_RIVALS if rivals else 1)
    if not agreed:
        search.split(places)
        agreed = [search.kept] if search.kept else []
    failed, offers = [one for one in search.checked.values() if not one.verdict.agreed], search.offers
    if not (agreed or failed or offers):
        return None
    # A form that could not be checked does not clear a change of which another form was seen to differ.
    differed = [attempt for attempt in failed if attempt.verdict.status == "differed"]
    chosen = (agreed or sorted(differed, key=lambda one: len(one.candidate.sites)) or failed or offers)[0]
    state: State = "unsafe"
    if agreed or failed:
        state = "accepted" if agreed else "differed" if differed else "accepted" if unchecked else "unchecked"
    wider = [one for one in offers if not one.candidate.sites <= chosen.candidate.sites]
    return Outcome(
        state=state,
        candidate=chosen.candidate,
        verdict=chosen.verdict,
        left=tuple(finding for finding in findings if finding.place not in chosen.candidate.sites),
        passed=tuple(attempt for attempt in (*failed, *wider[:1]) if attempt is not chosen),
        rivals=tuple(agreed[1:]),
    )


class _Search:
    def __init__(
        self, findings: Sequence[Finding], offer: Offer, judge: Callable[[Candidate], Verdict], *, unsafe: bool
    ) -> None:
        self._findings, self._offer, self._judge, self._unsafe = findings, offer, judge, unsafe
        self.checked: dict[object, Attempt] = {}
        self.offers: list[Attempt] = []
        """Unsafe forms, which are not checked."""
        self.kept: Attempt | None = None
        """While splitting, the largest part that has agreed."""

    def forms_of(self, sites: Sites, most: int, wanted: int = 1) -> list[Attempt]:
        """Up to `wanted` that agree, giving up on a set of sites once `most` of its forms have not."""
        agreed: list[Attempt] = []
        failed: list[Attempt] = []
        for candidate in itertools.islice(self._offer(sites), MAX_CANDIDATES):
            if candidate.unsafe and not self._unsafe:
                verdict = Verdict(status="unchecked", reason="an unsafe rewrite is checked only with --unsafe")
                self.offers.append(Attempt(candidate, verdict))
                continue
            is_rival = agreed and not candidate.is_fallback and candidate.sites == agreed[0].candidate.sites
            if (is_rival and len(agreed) < wanted) or (not agreed and _worth_checking(candidate, failed, most)):
                attempt = self._attempt(candidate)
                (agreed if attempt.verdict.agreed else failed).append(attempt)
            # A form that leaves a site out may be followed by an unsafe one that is worth a mention.
            is_done = len(agreed) >= wanted and agreed[0].candidate.sites >= sites
            if is_done or (failed and most == 1) or (not agreed and self._is_spent()):
                break
        return agreed

    def split(self, group: Sequence[tuple[str, int]]) -> None:
        """Halve sites that cannot all be added to those kept. A single one gets its other forms."""
        middle = len(group) // 2
        for half in (group[:middle], group[middle:]) if middle else ():
            kept = self.kept.candidate.sites if self.kept else frozenset()
            if self._is_spent() or kept.issuperset(half):
                continue
            agreed = self.forms_of(kept.union(half), MAX_FORMS if len(half) == 1 else 1)
            if agreed and agreed[0].candidate.sites > kept:
                self.kept = agreed[0]
            else:
                self.split(half)

    def _attempt(self, candidate: Candidate) -> Attempt:
        key = candidate.edits, candidate.patches
        if key not in self.checked:
            self.checked[key] = Attempt(candidate, self._judge(candidate))
        return self.checked[key]

    def _is_spent(self) -> bool:
        verdicts = [attempt.verdict for attempt in self.checked.values()]
        is_one_function = len({(finding.path, finding.function) for finding in self._findings}) == 1
        return (
            len(verdicts) >= MAX_CHECKS + CHECKS_PER_SITE * len(self._findings)
            or sum(verdict.lacks == "time" for verdict in verdicts) >= MAX_OVERRUNS
            or any(verdict.lacks == "budget" or (is_one_function and _lacks_inputs(verdict)) for verdict in verdicts)
        )


def without_recompiling_first(candidates: Iterator[Candidate]) -> Iterator[Candidate]:
    """Among the forms of one set of sites, those that are also fast outside `jit` come first."""
    for _, forms in itertools.groupby(candidates, lambda candidate: candidate.sites):
        postponed = []
        for candidate in forms:
            if candidate.recompiles:
                postponed.append(candidate)
            else:
                yield candidate
        yield from postponed


def _worth_checking(candidate: Candidate, failed: list[Attempt], most: int) -> bool:
    forms = (attempt for attempt in failed if not attempt.candidate.is_fallback)
    same = [attempt.verdict for attempt in forms if attempt.candidate.sites == candidate.sites]
    # What left one form unchecked, such as a branch of the original that never ran, holds for the others.
    return (candidate.is_fallback or len(same) < most) and all(verdict.status == "differed" for verdict in same)


def _lacks_inputs(verdict: Verdict) -> bool:
    is_idle = verdict.status == "unchecked" and verdict.recorded + verdict.generated == 0
    return is_idle and verdict.lacks != "time"
