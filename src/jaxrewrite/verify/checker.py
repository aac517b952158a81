"""The checker as its clients see it."""

from __future__ import annotations

import ast
import functools
import shutil
import tempfile
import threading
import time
import tokenize
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self

from jaxrewrite.language.parsing import module_tree
from jaxrewrite.model import Candidate, FailingRoot, Question, SourceError, TrialTrace
from jaxrewrite.runner.messages import Restage, Witness
from jaxrewrite.runner.recorder import EAGER_VARIABLE
from jaxrewrite.verify.isolation import Isolation
from jaxrewrite.verify.recording import Conditions, Recording, real_path, record
from jaxrewrite.verify.recording_reader import RecordedCall
from jaxrewrite.verify.results import CheckerError, CheckSettings, Measurement, Traced, Verdict
from jaxrewrite.verify.trial_traces import trace_on
from jaxrewrite.verify.workers import Interrupted, OutOfBudget, Pool, WorkerLost

Others = Mapping[str, Sequence[str]]
EAGER_SECONDS = 60
"""Without jit a program can take hours, and its first calls are all that is needed."""


class Checker:
    """Runs the user's code in reusable workers. Use it in a `with`; any thread may call it.

    Trouble in the user's code costs one verdict. Only a set-up that cannot work raises `CheckerError`.
    """

    def __init__(self, settings: CheckSettings | None = None) -> None:
        self.settings = settings or CheckSettings()
        self.isolation = Isolation(self.settings.root)
        self.deadline = float("inf")
        """By `time.monotonic`, when every check ends with what it has."""
        self._pool = Pool(self.settings)
        self._scratch: list[Path] = []
        self._cancelled = threading.Event()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """End the workers and remove recordings that were not given a directory."""
        self.cancel()
        self._pool.close()
        while self._scratch:
            shutil.rmtree(self._scratch.pop(), ignore_errors=True)

    def scratch_folder(self) -> Path:
        """A new one, which goes when the checker is closed."""
        self._scratch.append(folder := Path(tempfile.mkdtemp(prefix="jaxrewrite-")))
        return folder

    def cancel(self) -> None:
        """Stop what is running now: those checks come back unchecked. Later calls work as usual."""
        running, self._cancelled = self._cancelled, threading.Event()
        running.set()
        self._pool.cancel()

    def record(
        self,
        command: str,
        targets: Mapping[str, Iterable[str]] | Mapping[Path, Iterable[str]],
        *,
        directory: Path | None = None,
        eagerly: bool = False,
        echo: Callable[[bytes], None] | None = None,
        conditions: Conditions | None = None,
    ) -> Recording:
        """Run a shell command in a private version of the project, watching `targets`: `{path: qualified names}`.

        No names means every function of that file. With `directory` the recording outlives the checker,
        and `Recording.load` reads it back. `eagerly` runs it with nothing traced, for a program that jit refuses.
        `echo` gets what it prints, as it comes.
        """
        directory, conditions = directory or self.scratch_folder(), conditions or Conditions()
        self._pool.release_accelerators()
        if targets and conditions.is_before_checks:
            self._pool.warm_up()
        watched = {str(path): names for path, names in targets.items()}
        settings = self.settings
        if eagerly:
            settings = replace(settings, run_time_limit=min(settings.run_time_limit, EAGER_SECONDS))
        variables = {EAGER_VARIABLE: "1"} if eagerly else {}
        return record(
            command, watched, directory, settings, self.isolation, conditions, self._cancelled, variables, echo
        )

    def check(
        self,
        path: str | Path,
        old_text: str,
        new_text: str,
        candidate: Candidate | None = None,
        recording: Recording | None = None,
        *,
        others: Others | None = None,
        repairs: bool = False,
        root: str | None = None,
    ) -> Verdict:
        """Compare two texts of the module at `path`, which need not exist or hold either of them.

        `others` has the old and the new text of other files that change with it, by their real paths.
        With `repairs` the old text is known to fail under jit. `root` is the one function to compare.
        """
        try:
            return self._verdict(path, old_text, new_text, candidate, root, recording, others or {}, repairs=repairs)
        except SourceError as error:
            return Verdict(status="unchecked", reason=f"line {error.line} cannot be run by this Python: {error.cause}")

    def trace(
        self, root: FailingRoot, old_text: str, new_text: str, recording: Recording | None, others: Others
    ) -> Traced:
        """Trace a root as it would be, on an input on which the original runs without jit."""
        self._pool.warm_up()
        from jaxrewrite.verify.changes import Changes
        from jaxrewrite.verify.examination import working_input
        from jaxrewrite.verify.trials import Job, Trials, Unreachable

        path = real_path(Path(root.path).absolute(), self.settings.root)
        try:
            changes = Changes(_parse(old_text, path), _parse(new_text, path))
            if obstacle := changes.obstacle(root.function):
                return Traced(reason=obstacle)
            job = Job(path=path, texts=(old_text, new_text), others=others, changes=changes, repairs=True)
            with self._pool.worker() as worker:
                worker.start_budget()
                calls = recording.calls(path, root.function) if recording else []
                trials = Trials(job, changes.whole(root.function), calls, worker)
                case = working_input(trials).case()
                refused = trials.ask(Witness(case, root.traced), 4 * trials.cpu_seconds).refused
                is_worth_asking = refused and refused.is_of_tracing and calls
                static = trials.ask(Restage(case), 4 * trials.cpu_seconds).parameters if is_worth_asking else ()
        except (Interrupted, SourceError, Unreachable, WorkerLost) as error:
            return Traced(reason=str(error))
        if refused is None:
            return Traced(status="runs")
        is_sure = refused.is_of_tracing or (refused.is_sure and bool(calls))
        return Traced(
            status="fails" if is_sure else "unknown", reason=refused.error, frames=refused.frames, needs_static=static
        )

    def trace_body(self, path: str, text: str, question: Question, state: RecordedCall) -> TrialTrace | None:
        """What some code of the module does when it is traced on a recorded state. None if the trial shows nothing."""
        try:
            with self._pool.worker() as worker:
                worker.start_budget()
                return trace_on(worker, path, text, question, state)
        except (Interrupted, WorkerLost, SyntaxError):
            return None

    def compare(
        self,
        old_path: str | Path,
        new_path: str | Path,
        function: str | None = None,
        recording: Recording | None = None,
    ) -> Verdict:
        """Compare two files: the named function, or all that changed. Raises `SourceError` for a bad file.

        Record with `{old_path: ()}`.
        """
        old_text, new_text = _read(old_path), _read(new_path)
        _parse(new_text, new_path)
        return self._verdict(old_path, old_text, new_text, None, function, recording, {})

    def measure(
        self,
        path: str | Path,
        old_text: str,
        versions: Mapping[str, str],
        function: str,
        recording: Recording | None = None,
        *,
        sizes: Mapping[str, tuple[int, ...] | int | float] | None = None,
        others: Others | None = None,
        original: bool = True,
        eager: bool = True,
        numpy_seconds: float | None = None,
        progress: Callable[[str, int, int], None] | None = None,
    ) -> Measurement:
        """Time `function` in each of `versions` (`{label: text}`), and in `old_text` as `original`.

        Of top-level code, the statements that differ are timed.
        `sizes` gives parameters a shape or a value; the key `*` with a number sets every free dimension.
        `others` has the old text of each other file that changes, and its text in each version.
        Without `sizes` the largest recorded call is used. To tune, pass `original=False, eager=False`.
        For a port, `numpy_seconds` is how long the original has to take; a smaller input is made larger.
        `progress` gets what is being done, the steps finished and the steps in all.
        """
        from jaxrewrite.verify import measuring
        from jaxrewrite.verify.changes import Changes
        from jaxrewrite.verify.trials import Job, Trials, Unreachable

        texts = (old_text, old_text, *versions.values())
        try:
            changes = Changes(_parse(old_text, path), _parse(texts[-1], path))
            subjects = measuring.subjects_of(function, changes, len(versions))
            real = real_path(path, self.settings.root)
            around = {other: (own[0], *own) for other, own in (others or {}).items()}
            job = Job(path=real, texts=texts, others=around, changes=changes, seed=self.settings.seed, originals=2)
            labels, report, parts = list(versions), progress or (lambda *_: None), []
            with self._pool.worker(timing=True) as worker:
                for subject in subjects:
                    calls = recording.calls(real, function, subject.statement) if recording else []
                    trials = Trials(job, subject, calls, worker)
                    parts.append(
                        measuring.measure(trials, labels, sizes, original=original, eager=eager, progress=report)
                        if numpy_seconds is None
                        else measuring.measure_port(trials, labels, sizes, numpy_seconds, report)
                    )
            return functools.reduce(measuring.added, parts)
        except (Interrupted, SourceError, Unreachable, WorkerLost) as error:
            return Measurement(function=function, problem=str(error))

    def _verdict(
        self,
        path: str | Path,
        old_text: str,
        new_text: str,
        candidate: Candidate | None,
        function: str | None,
        recording: Recording | None,
        others: Others,
        *,
        repairs: bool = False,
    ) -> Verdict:
        if (start := time.monotonic()) > self.deadline:
            return Verdict(status="unchecked", reason=str(OutOfBudget()), lacks="budget")
        self._pool.warm_up()
        # These bring in NumPy, which a client that never checks should not have to wait for.
        from jaxrewrite.verify.changes import Changes
        from jaxrewrite.verify.trials import Job
        from jaxrewrite.verify.verdicts import Inquiry

        changes = Changes(_parse(old_text, path), _parse(new_text, path))
        for which, functions in (("old", changes.before), ("new", changes.after)):
            if function and function not in functions:
                raise CheckerError(
                    f"the {which} version has no function {function}; it has {', '.join(functions) or 'none'}"
                )
        job = Job(
            path=real_path(path, self.settings.root),
            texts=(old_text, new_text),
            others=others,
            converting=tuple(
                name
                for patch in (candidate.patches if candidate else ())
                for name in (*patch.converting, *patch.restaging)
            ),
            changes=changes,
            assumptions=candidate.assumptions if candidate else None,
            ported=candidate.ported if candidate else changes.is_port(),
            repairs=repairs,
            parameters=candidate.parameters if candidate else (),
            gives_up_gradients=bool(candidate and not candidate.keeps_gradients),
            seed=self.settings.seed,
        )
        try:
            with self._pool.worker() as worker:
                start = time.monotonic()
                worker.start_budget(self.deadline)
                verdict = Inquiry(job, function, recording, worker).verdict()
        except Interrupted as interruption:
            verdict = Verdict(status="unchecked", reason=str(interruption))
        except RecursionError:
            verdict = Verdict(status="unchecked", reason="the code is nested too deeply to follow")
        return replace(verdict, seconds=time.monotonic() - start)


def _read(path: str | Path) -> str:
    try:
        with tokenize.open(path) as file:
            return file.read()
    except OSError as error:
        raise SourceError(str(path), error.strerror or "cannot be read") from None
    except (SyntaxError, UnicodeDecodeError) as error:
        raise SourceError(str(path), f"cannot be decoded: {error}") from None


def _parse(text: str, path: str | Path) -> ast.Module:
    try:
        return module_tree(text)
    except (SyntaxError, ValueError) as error:
        raise SourceError(str(path), getattr(error, "msg", str(error)), getattr(error, "lineno", None)) from None
