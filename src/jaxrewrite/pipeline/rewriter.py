"""The main job: record, propose, check, choose and time. It writes nothing."""

from __future__ import annotations

import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import replace
from functools import cache
from pathlib import Path

import jaxrewrite.pipeline.wording as wording
from jaxrewrite.model import (
    Candidate,
    Change,
    FailingRoot,
    Finding,
    Observations,
    Options,
    Proposal,
    Refusal,
    SourceError,
)
from jaxrewrite.pipeline.judging import ENGINE_LOCK, Judging, Policy, Progress
from jaxrewrite.pipeline.outcomes import Outcome, Result, RootVerdict
from jaxrewrite.pipeline.projects import by_project
from jaxrewrite.pipeline.root_traces import Explanation, Versions, Witness
from jaxrewrite.pipeline.survey import as_source_error
from jaxrewrite.pipeline.trial_traces import TrialTraces
from jaxrewrite.project.files import Files, real, root_of
from jaxrewrite.project.hot_spots import is_costly
from jaxrewrite.rewriting import Asked, Engine
from jaxrewrite.runner.watching import MODULE
from jaxrewrite.source import Document, read_document, shown_path
from jaxrewrite.verify import Checker, CheckerError, CheckSettings, Recording

Job = tuple[Document, Options]
RUNS_TO_RECORD = "once or twice"
"""How often `Rewriter.record` runs the command."""
_DEFAULTS = Options()
_MOST_ROUNDS = 8


class Rewriter:
    """Rewrites any number of documents with one checker and at most one recording.

    `progress` is called, from any thread, with what is being done and the steps finished and in all.
    With `spreads`, a change may edit other files of the project, and those get a result too.
    """

    def __init__(
        self, checker: Checker, policy: Policy | None = None, progress: Progress | None = None, *, spreads: bool = False
    ) -> None:
        self.progress: Progress = progress or (lambda doing, done, total: None)
        self.checker, self.spreads = checker, spreads
        self.policy = policy or Policy()
        self.recording: Recording | None = None
        self.failed: Recording | None = None
        """The run that jit refused, if `recording` is of a second one without it."""
        self.options_for: Callable[[Path], Options | None] | None = None
        """For a file that was not asked for and that a run points to. By default, those of the first job."""
        self.on_verdict: Callable[[Document, Outcome], None] = lambda document, outcome: None
        """Called, from any thread, as each change has been checked. Timing may still hold it back."""
        self.witness = Witness(checker)
        self._trials = TrialTraces(checker)
        self._covering, self.rejected = set[tuple[str, str]](), set[tuple[str, str]]()

    def learns_from(self, outcomes: Iterable[Outcome]) -> bool:
        """Whether a change has failed that stood in the way of lesser ones, such as a `jit` on each callee."""
        failed = [outcome for outcome in outcomes if not (outcome.accepted or outcome.repairs)]
        places = (
            (one, patch.path, name) for one in failed for patch in one.candidate.patches for name in patch.functions
        )
        new = {(path, name) for one, path, name in places if one.has_fallback or (path, name) in self._covering}
        new -= self.rejected
        self.rejected |= new
        return bool(new)

    def targets(self, jobs: Sequence[Job]) -> dict[str, tuple[str, ...]]:
        """The functions worth watching, by file."""
        unwatchable = {document.path for document, _ in jobs if document.script}
        found = (item for engine in self._engines(jobs) for item in engine.worth_recording().items())
        return {str(Path(path).absolute()): names for path, names in found if path not in unwatchable}

    def _engines(self, jobs: Sequence[Job]) -> Iterator[Engine]:
        asked = {document.path: Asked(document.path, document.text, options) for document, options in jobs}
        self._trials.texts |= {real(document.path): document.text for document, _ in jobs}
        seconds = self.recording.ledger.in_jax if self.recording and self.recording.status == 0 else 0.0
        for root, paths in by_project(asked).items():
            yield Engine(
                [asked[path] for path in paths],
                Files(root),
                self._observations,
                spreads=self.spreads,
                seconds_in_jax=seconds,
                rejected=self.rejected,
            )

    def _observations(self, path: Path) -> Observations | None:
        seen = self._trials.added_to(path, self.recording) if self.recording else None
        return self.witness.added_to(path, seen)

    def _costly_functions(self) -> list[tuple[str, str]]:
        costs = self.recording.ledger.costs if self.recording else {}
        return [(path, name) for path, own in costs.items() for name, one in own.items() if is_costly(one, one.in_jax)]

    def _widened(self, jobs: Sequence[Job]) -> list[Job]:
        """With the files in which tracing was seen to fail, and those in which time was lost."""
        known, added = {real(document.path) for document, _ in jobs}, []
        seen = dict.fromkeys([*self.witness.paths, *(Path(path) for path, _ in self._costly_functions())])
        for path in (path for path in seen if path not in known and self.spreads):
            if self.options_for:
                options = self.options_for(path)
            else:
                first = jobs[0][1]
                may_follow = first.follow and not first.functions and Files(root_of(path)).may_edit(path, first.exclude)
                options = replace(first, quiet=True) if may_follow else None
            added += [(read_document(shown_path(path)), options)] if options else []
        return [*jobs, *added]

    def record(self, command: str, jobs: Sequence[Job]) -> Recording | None:
        """Run a shell command and keep the calls that it makes."""
        self.progress(f"running {command}", 0, 0)
        self.adopt(self.checker.record(command, self.targets(jobs)), jobs)
        return self.recording

    def adopt(self, recording: Recording, jobs: Sequence[Job]) -> None:
        """Work from a recording. If jit refused the program, it is run again without jit, to see the rest of it."""
        self.recording = recording
        if recording.status == 0 or not recording.failures:
            targets = self.targets(self._widened(jobs))
            hot = [(path, name) for path, name in self._costly_functions() if name in targets.get(path, ())]
            if any(not recording.observations(path)[name].entries for path, name in hot if name != MODULE):
                self.progress("running it again, to watch the functions in which its time goes", 0, 0)
                self.recording = self.checker.record(recording.command, targets)
            return
        texts = {document.path: document.text for document, _ in jobs}
        for failure in recording.failures:
            self.witness.learn(failure.frames, Versions(texts, texts))
        self.progress("running it again without jit", 0, 0)
        targets = self.targets(self._widened(jobs))
        self.failed, self.recording = recording, self.checker.record(recording.command, targets, eagerly=True)

    def proposed(self, jobs: Sequence[Job]) -> Proposals:
        """Proposes, traces each failing root with the first candidates, and proposes again with what that shows."""
        for _ in range(_MOST_ROUNDS):
            widened = self._widened(jobs)
            proposals, is_new = Proposals(widened, self._engines(widened)), False
            for root in filter(self.may_fail, proposals.roots):
                self.progress(f"tracing {root.function}", 0, 0)
                firsts = (next(change.candidates(), None) for change in proposals.changes_under(root))
                versions = Versions.of(proposals.documents, filter(None, firsts), root.path)
                traced = self.witness.trace(root, versions, self.recording)
                if traced.status == "fails":
                    is_new |= self.witness.learn(traced.frames, versions) or self.witness.learn_statics(root, traced)
            if not is_new:
                break
        self._covering = proposals.covering
        return proposals

    def may_fail(self, root: FailingRoot) -> bool:
        """Not if a command that succeeded was seen to trace it."""
        seen = (self.recording.observations(Path(root.path).absolute()) if self.recording else {}).get(root.function)
        return not (seen and seen.traced_calls and self.recording and self.recording.status == 0 and not self.failed)

    def rewrite(self, jobs: Sequence[Job]) -> Generator[Result | SourceError, None, None]:
        """One answer for each job, in order, and then for each other file that is edited. Checks run in parallel."""
        run = _Run(self, self.proposed(jobs))
        pool = ThreadPoolExecutor(self.checker.settings.jobs)
        futures = run.chosen
        for change in run.in_order():
            futures[change] = pool.submit(run.choose, change, [futures[c] for c in run.below(change) if c in futures])
        try:
            is_porting = any(options.port for _, options in jobs)
            if self.policy.tune or self.policy.bench or self.policy.never_slower or is_porting:
                wait(futures.values())  # times mean little while other checks use the cores
            asked = {document.path for document, _ in jobs}
            for path in run.documents:
                answer = run.result(path)
                if path in asked or answer != Result(document=run.documents[path]):
                    yield answer
        finally:
            run.stopping.set()
            pool.shutdown(wait=False, cancel_futures=True)
            while running := [future for future in futures.values() if not future.done()]:
                self.checker.cancel()
                wait(running, timeout=0.2)


class Proposals:
    """What the engines of all projects have to say."""

    def __init__(self, jobs: Sequence[Job], engines: Iterable[Engine]) -> None:
        self.documents = {document.path: document for document, _ in jobs}
        self.options = {document.path: options for document, options in jobs}
        self.errors: dict[str, Exception] = {}
        self.roots: list[FailingRoot] = []
        self.covering: set[tuple[str, str]] = set()
        self._by_path: dict[str, Proposal] = {}
        for engine in engines:
            self._by_path |= engine.proposals()
            self.errors |= engine.errors
            self.covering |= engine.covering
            self.documents |= {d.path: d for d in engine.other_documents() if d.path not in self.documents}
            self.roots += [root for root in engine.failing_roots if root.path in self.documents]
        self.changes = [change for path in self.documents for change in self.of(path).changes]

    def of(self, path: str) -> Proposal:
        return self._by_path.get(path, Proposal())

    def changes_under(self, root: FailingRoot) -> list[Change]:
        place = root.path, root.function
        return [change for change in self.changes if place in ((one.path, one.function) for one in change.roots)]


class _Run:
    """The changes of all files, each decided once, when the first file that it edits is asked for."""

    def __init__(self, rewriter: Rewriter, proposals: Proposals) -> None:
        self.documents, self.changes = proposals.documents, proposals.changes
        self.stopping = threading.Event()
        self.chosen: dict[Change, Future[Outcome | None]] = {}
        self._rewriter, self._proposals = rewriter, proposals
        self._progress, self._finished = rewriter.progress, list[Change]()
        self._judges = {
            change: Judging(
                documents=self.documents,
                options=proposals.options.get(change.paths[0]) or next(iter(proposals.options.values())),
                checker=rewriter.checker,
                recording=rewriter.recording,
                policy=rewriter.policy,
                progress=rewriter.progress,
                stopping=self.stopping,
                may_defer=rewriter.policy.times_the_command and rewriter.rejected.isdisjoint(change.places),
                roots=[root for root in change.roots if root in proposals.roots and rewriter.may_fail(root)],
            )
            for change in self.changes
        }
        self._settled, self._final, self.below = cache(self._settle), cache(self._conclude), cache(self._below)

    def _below(self, change: Change) -> list[Change]:
        """The changes to what it calls."""
        with ENGINE_LOCK:
            reached = change.reach() if len(self.changes) > 1 else frozenset()
        return [other for other in self.changes if other is not change and reached & other.places]

    def in_order(self) -> list[Change]:
        """Costliest first, but each after its callees."""
        ordered: dict[Change, None] = {}
        for change in sorted(self.changes, key=lambda change: -change.seconds):
            ordered |= dict.fromkeys([*sorted(self.below(change), key=lambda one: len(self.below(one))), change])
        return list(ordered)

    def _root_verdict(self, root: FailingRoot) -> RootVerdict:
        outcomes = list(filter(None, map(self._final, self._proposals.changes_under(root))))
        with ENGINE_LOCK:
            versions = Versions.of(self.documents, [one.candidate for one in outcomes if one.accepted], root.path)
        reasons = list(self._explanations(outcomes))
        return self._rewriter.witness.verdict(root, versions, self._rewriter.recording, reasons)

    def _explanations(self, outcomes: Sequence[Outcome]) -> Iterator[Explanation]:
        """The most telling come first."""

        def lines(site: Finding | Refusal) -> range:
            return range(site.line, site.end_line + 1)

        for outcome in outcomes:
            for site in outcome.left:
                yield Explanation(site.path, lines(site), f"of its rewrite, {wording.why_left(outcome, site)}")
            for site in () if outcome.accepted else outcome.candidate.findings:
                yield Explanation(site.path, lines(site), f"its rewrite is not applied ({wording.headline(outcome)})")
        for path in self.documents:
            proposal = self._proposals.of(path)
            for refusal in proposal.refusals:
                yield Explanation(path, lines(refusal), "; ".join(filter(None, (refusal.reason, refusal.advice))))
            yield from (Explanation(path, lines(one), one.message) for one in proposal.findings if not one.fixable)

    def choose(self, change: Change, callees: Sequence[Future[Outcome | None]]) -> Outcome | None:
        """The callees were submitted earlier, so waiting for them cannot block the pool."""
        below = _accepted(future.result() for future in callees if not future.exception())
        self._judges[change] = replace(self._judges[change], callees=below)
        self._progress(f"checking {change.functions[0]}", len(self._finished), len(self.changes))
        outcome = self._judges[change].choose(change)
        self._finished.append(change)
        if outcome and not self.stopping.is_set():
            self._rewriter.on_verdict(self.documents[change.paths[0]], outcome)
        return outcome

    def _settle(self, change: Change) -> Outcome | None:
        chosen = self.chosen[change].result()
        return chosen and self._judges[change].settle(change, chosen)

    def _conclude(self, change: Change) -> Outcome | None:
        outcome = self._settled(change)
        if outcome is None or not outcome.accepted:
            return outcome
        return self._judges[change].again_with(outcome, _accepted(map(self._settled, self.below(change))))

    def result(self, path: str) -> Result | SourceError:
        if path in self._proposals.errors:
            return as_source_error(path, self._proposals.errors[path])
        proposal = self._proposals.of(path)
        roots = filter(self._rewriter.may_fail, self._proposals.roots)
        try:
            own = filter(None, map(self._final, proposal.changes))
            others = filter(None, (self._final(change) for change in self.changes if path in change.paths[1:]))
            result = Result(
                document=self.documents[path],
                outcomes=tuple(sorted(own, key=lambda outcome: outcome.line)),
                refusals=proposal.refusals,
                advisories=tuple(finding for finding in proposal.findings if not finding.fixable),
                passed_over=proposal.passed_over,
                shared=tuple(others),
                roots=tuple(self._root_verdict(root) for root in roots if root.path == path and not root.is_maker),
            )
            with ENGINE_LOCK:
                result.content([*result.outcomes, *result.shared])  # raises if the file cannot hold them
            return result
        except CheckerError:
            raise
        except Exception as error:
            return as_source_error(path, error)


def _accepted(outcomes: Iterable[Outcome | None]) -> list[Candidate]:
    return [outcome.candidate for outcome in outcomes if outcome and outcome.accepted]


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
