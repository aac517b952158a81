"""The main job: record, propose, check, choose and time. It writes nothing."""

from __future__ import annotations

import threading
from collections.abc import Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path

from jaxrewrite.engine import propose, worth_recording
from jaxrewrite.model import Change, Options, SourceError
from jaxrewrite.pipeline.judging import Judging, Policy, Progress
from jaxrewrite.pipeline.outcomes import Outcome, Result
from jaxrewrite.pipeline.survey import as_source_error
from jaxrewrite.source import Document
from jaxrewrite.verify import Checker, CheckerError, CheckSettings, Recording

Job = tuple[Document, Options]
_DEFAULTS = Options()


class Rewriter:
    """Rewrites any number of documents with one checker and at most one recording.

    `progress` is called, from any thread, with what is being done and the steps finished and in all.
    """

    def __init__(self, checker: Checker, policy: Policy | None = None, progress: Progress | None = None) -> None:
        self.progress: Progress = progress or (lambda doing, done, total: None)
        self.checker = checker
        self.policy = policy or Policy()
        self.recording: Recording | None = None

    def targets(self, jobs: Sequence[Job]) -> dict[str, tuple[str, ...]]:
        """The functions worth watching, by file."""
        targets = {}
        for document, options in jobs:
            try:
                names = () if document.notebook else worth_recording(document.text, options, path=document.path)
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
        stopping = threading.Event()
        files = [self._propose(document, options, stopping) for document, options in jobs]
        changes = [(file, change) for file in files if isinstance(file, Judging) for change in file.proposal.changes]
        finished: list[Change] = []

        def work(file: Judging, change: Change) -> Outcome | None:
            self.progress(f"checking {change.functions[0]}", len(finished), len(changes))
            outcome = file.choose(change)
            finished.append(change)
            return outcome

        pool = ThreadPoolExecutor(self.checker.settings.jobs)
        futures = [pool.submit(work, *pair) for pair in changes]
        in_order = iter(futures)
        try:
            if self.policy.tune or self.policy.bench or self.policy.never_slower:
                wait(futures)  # times mean little while other checks use the cores
            for file in files:
                if isinstance(file, Judging):
                    yield _concluded(file, [next(in_order) for _ in file.proposal.changes])
                else:
                    yield file
        finally:
            stopping.set()
            pool.shutdown(wait=False, cancel_futures=True)
            while running := [future for future in futures if not future.done()]:
                self.checker.cancel()
                wait(running, timeout=0.2)

    def _propose(self, document: Document, options: Options, stopping: threading.Event) -> Judging | SourceError:
        try:
            seen = self.recording.observations(Path(document.path).absolute()) if self.recording else None
            proposal = propose(document.text, options, path=document.path, observations=seen)
        except Exception as error:
            return as_source_error(document.path, error)
        return Judging(
            document=document,
            options=options,
            proposal=proposal,
            observations=seen,
            checker=self.checker,
            recording=self.recording,
            policy=self.policy,
            progress=self.progress,
            stopping=stopping,
        )


def _concluded(file: Judging, futures: Sequence[Future[Outcome | None]]) -> Result | SourceError:
    try:
        return file.conclude([future.result() for future in futures])
    except CheckerError:
        raise
    except Exception as error:
        return as_source_error(file.document.path, error)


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
