"""Check a change's candidates, best first, and take the first that agrees."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator

from jaxrewrite.model import Candidate, Finding
from jaxrewrite.pipeline.outcomes import Attempt, Outcome, State
from jaxrewrite.verify import Verdict

MAX_CHECKS = 10
MAX_CHECKS_OF_ONE_SET = 4
"""Forms tried for one set of sites, so that some of `MAX_CHECKS` is left for its subsets."""
MAX_CANDIDATES = 32
MAX_RIVALS = 5


def select(
    findings: tuple[Finding, ...],
    candidates: Iterator[Candidate],
    judge: Callable[[Candidate], Verdict],
    *,
    unsafe: bool = False,
    unchecked: bool = False,
    rivals: bool = False,
) -> Outcome | None:
    """None if there is no candidate. With `rivals`, further forms that agree are kept for a race."""
    candidates = itertools.islice(candidates, MAX_CANDIDATES)
    failed: list[Attempt] = []
    offers: list[Attempt] = []
    agreed: list[Attempt] = []
    for candidate in candidates:
        if candidate.unsafe and not unsafe:
            verdict = Verdict(status="unchecked", reason="an unsafe rewrite is checked only with --unsafe")
            offers.append(Attempt(candidate, verdict))
            continue
        if agreed:
            is_rival = not candidate.is_fallback and _sites(candidate) == _sites(agreed[0].candidate)
            if rivals and is_rival and len(agreed) < MAX_RIVALS:
                attempt = Attempt(candidate, judge(candidate))
                (agreed if attempt.verdict.agreed else failed).append(attempt)
            continue
        if not _worth_checking(candidate, failed):
            continue
        attempt = Attempt(candidate, judge(candidate))
        (agreed if attempt.verdict.agreed else failed).append(attempt)
        if agreed and not rivals and _sites(candidate) >= {finding.place for finding in findings}:
            break
        if not agreed and (_lacks_inputs(attempt.verdict) or len(failed) >= MAX_CHECKS):
            break

    if not (agreed or failed or offers):
        return None
    # A form that could not be checked does not clear a change of which another form was seen to differ.
    differed = [attempt for attempt in failed if attempt.verdict.status == "differed"]
    chosen = (agreed or differed or failed or offers)[0]
    state: State = "unsafe"
    if agreed or failed:
        state = "accepted" if agreed else "differed" if differed else "accepted" if unchecked else "unchecked"
    wider = [offer for offer in offers if not _sites(offer.candidate) <= _sites(chosen.candidate)]
    return Outcome(
        state=state,
        candidate=chosen.candidate,
        verdict=chosen.verdict,
        left=tuple(finding for finding in findings if finding.place not in _sites(chosen.candidate)),
        passed=tuple(attempt for attempt in (*failed, *wider[:1]) if attempt is not chosen),
        rivals=tuple(agreed[1:]),
    )


def without_recompiling_first(candidates: Iterator[Candidate]) -> Iterator[Candidate]:
    """Among the forms of one set of sites, those that are also fast outside `jit` come first."""
    for _, forms in itertools.groupby(candidates, _sites):
        postponed = []
        for candidate in forms:
            if candidate.recompiles:
                postponed.append(candidate)
            else:
                yield candidate
        yield from postponed


def _sites(candidate: Candidate) -> frozenset[tuple[str, int]]:
    """By line, since another form of one site may come under another rule."""
    return frozenset(finding.place for finding in candidate.findings)


def _worth_checking(candidate: Candidate, failed: list[Attempt]) -> bool:
    forms = (attempt for attempt in failed if not attempt.candidate.is_fallback)
    same = [attempt.verdict for attempt in forms if _sites(attempt.candidate) == _sites(candidate)]
    # What left one form unchecked, such as a branch of the original that never ran, holds for the others.
    has_room = candidate.is_fallback or len(same) < MAX_CHECKS_OF_ONE_SET
    return has_room and all(verdict.status == "differed" for verdict in same)


def _lacks_inputs(verdict: Verdict) -> bool:
    return verdict.status == "unchecked" and verdict.recorded + verdict.generated == 0 and not verdict.is_cut_short
