"""The main job: record, propose, check, choose and time. It writes nothing."""

from __future__ import annotations

import threading
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache
from pathlib import Path

from jaxrewrite.engine import Asked, Engine
from jaxrewrite.model import Change, Options, Proposal, SourceError
from jaxrewrite.pipeline.judging import ENGINE_LOCK, Judging, Policy, Progress
from jaxrewrite.pipeline.outcomes import Outcome, Result
from jaxrewrite.pipeline.projects import by_project
from jaxrewrite.pipeline.survey import as_source_error
from jaxrewrite.project.files import Files
from jaxrewrite.source import Document
from jaxrewrite.verify import Checker, CheckerError, CheckSettings, Recording

Job = tuple[Document, Options]
_DEFAULTS = Options()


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

    def targets(self, jobs: Sequence[Job]) -> dict[str, tuple[str, ...]]:
        """The functions worth watching, by file."""
        notebooks = {document.path for document, _ in jobs if document.notebook}
        found = (item for engine in self._engines(jobs) for item in engine.worth_recording().items())
        return {str(Path(path).absolute()): names for path, names in found if path not in notebooks}

    def _engines(self, jobs: Sequence[Job]) -> Iterator[Engine]:
        asked = {document.path: Asked(document.path, document.text, options) for document, options in jobs}
        seen = self.recording.observations if self.recording else lambda _: None
        for root, paths in by_project(asked).items():
            yield Engine([asked[path] for path in paths], Files(root), seen, spreads=self.spreads)

    def record(self, command: str, jobs: Sequence[Job]) -> Recording | None:
        """Run a shell command and keep the calls that it makes. With nothing to watch it is not run."""
        if targets := self.targets(jobs):
            self.progress(f"running {command}", 0, 0)
            self.recording = self.checker.record(command, targets)
        return self.recording

    def rewrite(self, jobs: Sequence[Job]) -> Generator[Result | SourceError, None, None]:
        """One answer for each job, in order, and then for each other file that is edited. Checks run in parallel."""
        run = _Run(self, jobs, self._engines(jobs))
        pool = ThreadPoolExecutor(self.checker.settings.jobs)
        futures = run.chosen = {change: pool.submit(run.choose, change) for change in run.changes}
        try:
            if self.policy.tune or self.policy.bench or self.policy.never_slower:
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


class _Run:
    """The changes of all files, each decided once, when the first file that it edits is asked for."""

    def __init__(self, rewriter: Rewriter, jobs: Sequence[Job], engines: Iterable[Engine]) -> None:
        self.documents = {document.path: document for document, _ in jobs}
        self.stopping = threading.Event()
        self.chosen: Mapping[Change, Future[Outcome | None]] = {}
        self._progress, self._finished = rewriter.progress, list[Change]()
        self._proposals: dict[str, Proposal] = {}
        self._errors: dict[str, Exception] = {}
        for engine in engines:
            self._proposals |= engine.proposals()
            self._errors |= engine.errors
            self.documents |= {d.path: d for d in engine.other_documents() if d.path not in self.documents}
        self.changes = [change for path in self.documents for change in self._proposal(path).changes]
        options = {document.path: own for document, own in jobs}
        self._judges = {
            change: Judging(
                documents=self.documents,
                options=options.get(change.paths[0], jobs[0][1]),
                checker=rewriter.checker,
                recording=rewriter.recording,
                policy=rewriter.policy,
                progress=rewriter.progress,
                stopping=self.stopping,
            )
            for change in self.changes
        }
        self._settled, self._final = cache(self._settle), cache(self._conclude)

    def _proposal(self, path: str) -> Proposal:
        return self._proposals.get(path, Proposal())

    def choose(self, change: Change) -> Outcome | None:
        self._progress(f"checking {change.functions[0]}", len(self._finished), len(self.changes))
        outcome = self._judges[change].choose(change)
        self._finished.append(change)
        return outcome

    def _settle(self, change: Change) -> Outcome | None:
        chosen = self.chosen[change].result()
        return chosen and self._judges[change].settle(change, chosen)

    def _conclude(self, change: Change) -> Outcome | None:
        outcome = self._settled(change)
        if outcome is None or not outcome.accepted or len(self.changes) < 2:
            return outcome
        with ENGINE_LOCK:
            reached = change.reach()
        below = (self._settled(other) for other in self.changes if other is not change and reached & other.places)
        return self._judges[change].together(outcome, [one.candidate for one in below if one and one.accepted])

    def result(self, path: str) -> Result | SourceError:
        if path in self._errors:
            return as_source_error(path, self._errors[path])
        proposal = self._proposal(path)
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
            )
            with ENGINE_LOCK:
                result.content([*result.outcomes, *result.shared])  # raises if the file cannot hold them
            return result
        except CheckerError:
            raise
        except Exception as error:
            return as_source_error(path, error)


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
