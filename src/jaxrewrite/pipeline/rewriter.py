"""The main job: record, propose, check, choose and time. It writes nothing."""

from __future__ import annotations

import threading
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from pathlib import Path

from jaxrewrite.engine import apply, propose, worth_recording
from jaxrewrite.model import Candidate, Change, Observations, Options, Proposal, SourceError
from jaxrewrite.pipeline import timing
from jaxrewrite.pipeline.interplay import Mentions
from jaxrewrite.pipeline.outcomes import Attempt, Outcome, Result
from jaxrewrite.pipeline.selection import select, without_recompiling_first
from jaxrewrite.pipeline.survey import InternalError
from jaxrewrite.source import Document
from jaxrewrite.verify import Checker, CheckerError, CheckSettings, Measurement, Recording, Verdict

Job = tuple[Document, Options]
Progress = Callable[[str, int, int], None]
_DEFAULTS = Options()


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


@dataclass(frozen=True)
class _File:
    document: Document
    options: Options
    proposal: Proposal
    observations: Observations | None


class Rewriter:
    """Rewrites any number of documents with one checker and at most one recording.

    `progress` is called, from any thread, with what is being done and the steps finished and in all.
    """

    def __init__(
        self, checker: Checker, policy: Policy | None = None, progress: Progress | None = None
    ) -> None:
        self.progress: Progress = progress or (lambda doing, done, total: None)
        self.checker = checker
        self.policy = policy or Policy()
        self.recording: Recording | None = None
        self._engine = threading.RLock()  # the engine fills its caches lazily, from any of our threads

    def targets(self, jobs: Sequence[Job]) -> dict[str, tuple[str, ...]]:
        """The functions worth watching, by file."""
        targets = {}
        for document, options in jobs:
            try:
                names = (
                    () if document.notebook else worth_recording(document.text, options, path=document.path)
                )
            except Exception:  # `rewrite` meets the same fault, and reports it
                continue
            if names:
                targets[str(Path(document.path).absolute())] = names
        return targets

    def record(self, command: str, jobs: Sequence[Job]) -> Recording | None:
        """Run a shell command and keep the calls that it makes. With nothing to watch it is not run."""
        if targets := self.targets(jobs):
            self.progress(f"running {command}", 0, 0)
            self.recording = self.checker.record(command, targets)
        return self.recording

    def rewrite(self, jobs: Sequence[Job]) -> Generator[Result | SourceError, None, None]:
        """One answer for each job, in order. Changes are checked in parallel."""
        files = [self._propose(*job) for job in jobs]
        total = sum(len(file.proposal.changes) for file in files if isinstance(file, _File))
        finished: list[Change] = []
        stopping = threading.Event()

        def work(file: _File, change: Change) -> Outcome | None:
            self.progress(f"checking {', '.join(change.functions[:1])}", len(finished), total)
            outcome = self._select(file, change, stopping)
            finished.append(change)
            return outcome

        pool = ThreadPoolExecutor(self.checker.settings.jobs)
        futures = [
            (
                [pool.submit(work, file, change) for change in file.proposal.changes]
                if isinstance(file, _File)
                else []
            )
            for file in files
        ]
        everything = [future for group in futures for future in group]
        try:
            if self.policy.tune or self.policy.bench or self.policy.never_slower:
                wait(everything)  # times mean little while other checks use the cores
            for file, group in zip(files, futures, strict=True):
                yield self._finish(file, group) if isinstance(file, _File) else file
        finally:
            stopping.set()
            pool.shutdown(wait=False, cancel_futures=True)
            while running := [future for future in everything if not future.done()]:
                self.checker.cancel()
                wait(running, timeout=0.2)

    def _propose(self, document: Document, options: Options) -> _File | SourceError:
        try:
            seen = self.recording.observations(Path(document.path).absolute()) if self.recording else None
            proposal = propose(document.text, options, path=document.path, observations=seen)
        except SourceError as error:
            return error
        except Exception as error:
            return InternalError.of(document.path, error)
        return _File(document, options, proposal, seen)

    def _select(self, file: _File, change: Change, stopping: threading.Event) -> Outcome | None:
        def built() -> Iterator[Candidate]:
            with self._engine:
                remaining = change.candidates()
            while not stopping.is_set():
                with self._engine:
                    candidate = next(remaining, None)
                if candidate is None:
                    return
                yield candidate

        seen = [observed for name, observed in (file.observations or {}).items() if name in change.functions]
        only_traced = any(one.traced_calls for one in seen) and not any(one.eager_calls for one in seen)
        cautious = self.policy.never_slower and not only_traced
        return select(
            change.findings,
            without_recompiling_first(built()) if cautious else built(),
            lambda candidate: self._check(file, candidate),
            unsafe=file.options.unsafe,
            unchecked=self.policy.unchecked,
            rivals=self.policy.tune,
        )

    def _check(self, file: _File, candidate: Candidate, others: Sequence[Candidate] = ()) -> Verdict:
        old, new = self._text(file, *others), self._text(file, candidate, *others)
        return self.checker.check(Path(file.document.path).absolute(), old, new, candidate, self.recording)

    def _together(self, file: _File, outcomes: list[Outcome]) -> list[Outcome]:
        """Check a caller's change again with its callees' changes in place, as it will be written."""
        agreed = [index for index, one in enumerate(outcomes) if one.accepted and one.verdict.agreed]
        if len(agreed) < 2:
            return outcomes
        mentions = Mentions(file.document.text)
        for index in agreed:
            outcome = outcomes[index]
            others = [one.candidate for one in outcomes if one.accepted and one is not outcome]
            callees = [one for one in others if mentions.reaches(outcome.candidate.functions, one.functions)]
            if not callees:
                continue
            self.progress(f"checking {outcome.function} with its callees", 0, 0)
            verdict = self._check(file, outcome.candidate, callees)
            if verdict.status == "differed":
                reason = f"together with the rewrite of {callees[0].functions[0]}, {verdict.reason}"
                outcomes[index] = replace(outcome, state="differed", verdict=replace(verdict, reason=reason))
        return outcomes

    def _text(self, file: _File, *candidates: Candidate) -> str:
        with self._engine:
            return apply(file.document.text, candidates) if candidates else file.document.text

    def _finish(self, file: _File, futures: Sequence[Future[Outcome | None]]) -> Result | SourceError:
        try:
            outcomes = [self._timed(file, outcome) for future in futures if (outcome := future.result())]
            result = Result(
                document=file.document,
                outcomes=tuple(sorted(self._together(file, outcomes), key=lambda outcome: outcome.line)),
                refusals=file.proposal.refusals,
                advisories=tuple(finding for finding in file.proposal.findings if not finding.fixable),
                passed_over=file.proposal.passed_over,
            )
            with self._engine:
                result.content(result.outcomes)  # raises now if the file cannot hold the edits
            return result
        except CheckerError:
            raise
        except SourceError as error:
            return error
        except Exception as error:
            return InternalError.of(file.document.path, error)

    def _timed(self, file: _File, outcome: Outcome) -> Outcome:
        policy = self.policy
        if outcome.rivals:
            outcome = self._tuned(file, outcome)
        if not outcome.accepted:
            return outcome
        if policy.bench or (policy.never_slower and outcome.verdict.agreed):
            versions = {timing.REWRITTEN: outcome.candidate}
            outcome = replace(outcome, timing=self._measure(file, outcome.function, versions, original=True))
        if policy.never_slower and (
            why := timing.slowdown(outcome.candidate, outcome.timing, file.observations)
        ):
            return replace(outcome, state="held", reason=why)
        return outcome

    def _tuned(self, file: _File, outcome: Outcome) -> Outcome:
        attempts = [Attempt(outcome.candidate, outcome.verdict), *outcome.rivals]
        if self.policy.never_slower and not outcome.candidate.recompiles:
            attempts = [attempt for attempt in attempts if not attempt.candidate.recompiles]
        by_label = dict(
            zip(timing.labels([attempt.candidate for attempt in attempts]), attempts, strict=True)
        )
        versions = {label: attempt.candidate for label, attempt in by_label.items()}
        race = self._measure(file, outcome.function, versions, original=False)
        winner = attempts[0] if race.too_small else by_label.get(race.fastest() or "", attempts[0])
        rivals = tuple(attempt for attempt in attempts if attempt is not winner)
        return replace(
            outcome, candidate=winner.candidate, verdict=winner.verdict, rivals=rivals, tuning=race
        )

    def _measure(
        self, file: _File, function: str, versions: Mapping[str, Candidate], *, original: bool
    ) -> Measurement:
        self.progress(f"timing {function}", 0, 0)
        return self.checker.measure(
            Path(file.document.path).absolute(),
            file.document.text,
            {label: self._text(file, candidate) for label, candidate in versions.items()},
            function,
            self.recording,
            sizes=self.policy.sizes,
            original=original,
            eager=original,
            progress=lambda doing, done, total: self.progress(f"timing {function}: {doing}", done, total),
        )


def rewrite(
    source: str,
    options: Options = _DEFAULTS,
    *,
    path: str = "<string>",
    run: str | None = None,
    policy: Policy | None = None,
    settings: CheckSettings | None = None,
) -> Result:
    """Rewrite a module's text and check each change, which runs that code in a child process.

    `path` is where the module lives, for its imports and for `run`, a shell command whose calls are recorded.
    Raises `SourceError` if the text does not parse, and `CheckerError` if the checker cannot start.
    """
    mark = "\ufeff" * source.startswith("\ufeff")
    content = source.encode("utf-8", "replace")
    jobs = [(Document(path, content, source.removeprefix(mark), "utf-8-sig" if mark else "utf-8"), options)]
    with Checker(settings) as checker:
        rewriter = Rewriter(checker, policy)
        if run:
            rewriter.record(run, jobs)
        [result] = rewriter.rewrite(jobs)
    if isinstance(result, SourceError):
        raise result
    return result
