"""One "Rewrite and check", in a process of its own so that it never slows or swells the server.

It reads a pickled `Job` and writes one JSON object a line: `progress` or `say` any number of times, then a `report`.
The end of its input, whether the user cancelled or the server died, stops it and all that it started.
"""

from __future__ import annotations

import _thread
import contextlib
import json
import os
import pickle
import signal
import threading
import time
from collections.abc import Callable
from dataclasses import asdict, astuple, dataclass, field

from jaxrewrite.lsp.streams import take_standard_streams
from jaxrewrite.model import Options, SourceError
from jaxrewrite.pipeline import wording
from jaxrewrite.pipeline.outcomes import Outcome
from jaxrewrite.pipeline.rewriter import RUNS_TO_RECORD, Rewriter
from jaxrewrite.source import Document
from jaxrewrite.verify import Checker, CheckerError, CheckSettings
from jaxrewrite.verify.processes import end_descendants


@dataclass(frozen=True)
class Job:
    document: Document
    options: Options
    settings: CheckSettings
    run: str | None


@dataclass(frozen=True)
class Report:
    edits: list[tuple[int, int, str]] = field(default_factory=list)
    """Those of the rewrites that agreed."""
    agreed: list[str] = field(default_factory=list)
    failed: list[str] = field(default_factory=list)
    details: list[str] = field(default_factory=list)
    """For the editor's log."""


def _perform(
    job: Job, checker: Checker, progress: Callable[[str, int, int], None], say: Callable[[str], None]
) -> Report:
    rewriter, jobs = Rewriter(checker, progress=progress), [(job.document, job.options)]
    if job.run:
        checker.isolation.warn = say
        say(" ".join(checker.isolation.notice(job.run, RUNS_TO_RECORD)))
        rewriter.record(job.run, jobs)
    [result] = rewriter.rewrite(jobs)
    if isinstance(result, SourceError):
        raise result
    return Report(
        edits=[astuple(edit) for edit in result.edits],
        agreed=[_summary(outcome, job.document) for outcome in result.accepted],
        failed=[_summary(outcome, job.document) for outcome in result.outcomes if not outcome.accepted],
        details=[f"{one.function}: {one.verdict}\n{one.verdict.details()}".strip() for one in result.outcomes],
    )


def _summary(outcome: Outcome, document: Document) -> str:
    lines = [f"{outcome.function}: {wording.headline(outcome)}"]
    if outcome.accepted:
        lines += [f"Assumes: {text}" for text in wording.assumptions(outcome)]
        lines += [f"Note: {text}" for text in (*wording.notes(outcome, document), *outcome.verdict.notes)]
    elif outcome.verdict.example:
        lines.append(f"Input: {outcome.verdict.example}")
    elif outcome.verdict.advice:
        lines.append(outcome.verdict.advice)
    return ".\n".join(line.rstrip(".") for line in lines).replace("--run", "the `run` setting")


def _stop_at_end_of(descriptor: int, checker: Checker) -> None:
    while os.read(descriptor, 4096):
        pass
    _thread.interrupt_main()
    while True:  # The interrupt is seen only once the main thread's wait is over.
        checker.cancel()
        time.sleep(0.1)


def main() -> None:
    incoming, outgoing = take_standard_streams()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    writing = threading.Lock()

    def send(**message: object) -> None:
        with writing, contextlib.suppress(OSError):
            outgoing.write(json.dumps(message).encode() + b"\n")
            outgoing.flush()

    with contextlib.suppress(KeyboardInterrupt, EOFError):
        job: Job = pickle.load(incoming)
        try:
            with Checker(job.settings) as checker:
                threading.Thread(target=_stop_at_end_of, args=(incoming.fileno(), checker), daemon=True).start()
                report = _perform(job, checker, lambda *step: send(progress=step), lambda text: send(say=text))
        except (CheckerError, SourceError) as error:
            report = Report(failed=[str(error)])
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        send(report=asdict(report))
    end_descendants()
