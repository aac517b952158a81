"""The steps of a migration, in order."""

from __future__ import annotations

import contextlib
import os
import threading
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import jaxrewrite
from jaxrewrite.migrate import commits
from jaxrewrite.migrate.cache import Cache, CachingChecker, digest
from jaxrewrite.migrate.journal import Journal
from jaxrewrite.migrate.suite import SuiteRun, is_slower, machine_limits, run_suite
from jaxrewrite.migrate.tree import Key, Stopped, Tree, sift
from jaxrewrite.model import Options, SourceError
from jaxrewrite.pipeline.judging import Policy, Progress
from jaxrewrite.pipeline.last_word import RUNS_TO_MEND, LastWord, has_failed
from jaxrewrite.pipeline.outcomes import Outcome, Result
from jaxrewrite.pipeline.rewriter import Job, Rewriter
from jaxrewrite.pipeline.witnessing import Versions
from jaxrewrite.runner.messages import Refused
from jaxrewrite.source import Document, Found, discover, read_bytes
from jaxrewrite.verify import Checker, CheckSettings, Recording
from jaxrewrite.verify.recording import Conditions
from jaxrewrite.verify.running import Limits

_NAMED_TESTS = 3
_MOST_ROUNDS = 5


def in_shard(path: str, index: int, count: int) -> bool:
    """By the path alone, so that a new file moves no other to a different shard. `index` counts from 1."""
    return zlib.crc32(os.fsencode(path)) % count == index - 1


@dataclass(kw_only=True)
class Migration:
    """Paths are relative to `root`, which is the working directory."""

    root: Path
    state: Path
    settings: CheckSettings
    policy: Policy
    command: str | None
    others: Mapping[Path, Options] = field(default_factory=dict)
    """By real path, the options of all files that may be worked on, should a run point to them."""
    write: bool = False
    commit: commits.Grouping | None = None
    fresh: bool = False
    progress: Progress
    say: Callable[[str], None]
    warn: Callable[[str], None]

    results: list[Result] = field(default_factory=list)
    errors: list[SourceError] = field(default_factory=list)
    baseline: SuiteRun | None = None
    final: SuiteRun | None = None
    """The run with exactly the rewrites that were kept."""
    last_word: LastWord | None = None
    """If the command failed to begin with."""
    written: bool = False
    stopped: str = ""
    is_interrupted: bool = False
    _checked: dict[str, Result] = field(default_factory=dict)
    """The verdicts so far, for the report of a run that is cut short."""
    _lock: threading.Lock = field(default_factory=threading.Lock)
    _refusals: Sequence[Refused] = ()
    """Of jit, in the latest run of a command that failed to begin with."""
    _files_of_runs: Path | None = None
    """Where the files that the command writes are kept, while there are runs to compare."""
    _is_baseline_old: bool = False
    _trials: dict[frozenset[tuple[str, bytes]], Recording] = field(default_factory=dict)
    """The runs so far, by the sources that they saw."""

    @property
    def comparison(self) -> str:
        """The command's time, memory and output, before and after."""
        is_changed = self.written and any(result.accepted for result in self.results)
        return self.final.against(self.baseline) if is_changed and self.final and self.baseline else ""

    def run(self, jobs: Sequence[Job]) -> None:
        try:
            if self.commit:
                commits.require_repository(self.root)
            cache = Cache(self.state, self._fingerprint(jobs), fresh=self.fresh)
            with CachingChecker(self.settings, cache) as checker:
                checker.isolation.warn = self.warn
                self._files_of_runs = checker.scratch_folder() if self.write else None
                rewriter = Rewriter(checker, self.policy, self.progress, spreads=True)
                rewriter.options_for, rewriter.on_verdict = self.others.get, self._note_verdict
                if self.command:
                    rewriter.adopt(self._record(checker, cache, self.command, rewriter.targets(jobs)), jobs)
                    jobs = self._imported(jobs, rewriter)
                is_timed = self.write and self.baseline is not None and self.baseline.is_of_a_program
                rewriter.policy = replace(self.policy, times_the_command=is_timed)
                for rounds_left in reversed(range(_MOST_ROUNDS)):
                    self._decide(rewriter, jobs)
                    if checker.reused and not self.final:
                        self.say(f"Verdicts reused from an earlier run: {checker.reused}.")
                    has_work = self.write and any(result.accepted for result in self.results)
                    if not has_work or self._apply(rewriter, may_go_again=rounds_left > 0):
                        break
                self._have_the_last_word(rewriter)
        except Stopped as error:
            self.stopped = str(error)
        except KeyboardInterrupt:
            self.stopped, self.is_interrupted = "it was interrupted", True
            settled = {result.document.path for result in self.results}
            self.results += [result for path, result in self._checked.items() if path not in settled]

    def _imported(self, jobs: Sequence[Job], rewriter: Rewriter) -> Sequence[Job]:
        """Time goes where the program's does. A run that ended early, or could not be watched, rules out no file."""
        recording = rewriter.recording
        if not recording or recording.blindness or not (recording.status == 0 or any(recording.tests.values())):
            return jobs
        used = {*recording.imported, *recording.paths}
        kept = [job for job in jobs if os.path.realpath(job[0].path) in used or job[1].functions or job[1].entries]
        if skipped := len(jobs) - len(kept):
            self.say(f"Files that the command never imports, and that are skipped: {skipped}.")
        return kept

    def _have_the_last_word(self, rewriter: Rewriter) -> None:
        first = rewriter.failed or rewriter.recording
        if first is None or not has_failed(first):
            return
        tree = Tree(self.results, lambda *_: None, self.errors)
        sources = tree.sources(tree.rewrites)
        run = self._trials.get(frozenset(sources.items())) if sources else first
        if run is None:
            self.progress("running the command with the rewrites", 0, 0)
            conditions = Conditions(sources=sources, limits=machine_limits())
            run = rewriter.checker.record(first.command, {}, conditions=conditions)
        self.last_word = LastWord(run, is_changed=bool(sources))
        self.results = self.last_word.applied_to(self.results, rewriter.recording)

    def _note_verdict(self, document: Document, outcome: Outcome) -> None:
        with self._lock:
            known = self._checked.get(document.path) or Result(document=document)
            others = (one for one in known.outcomes if one.function != outcome.function)
            self._checked[document.path] = replace(known, outcomes=(*others, outcome))
        self.say(f"Checked {outcome.function} in {document.path}: {outcome.verdict.status}.")

    def _decide(self, rewriter: Rewriter, jobs: Sequence[Job]) -> None:
        self.results, self.errors = [], []
        with contextlib.closing(rewriter.rewrite(jobs)) as answers:
            for answer in answers:
                if isinstance(answer, SourceError):
                    self.errors.append(answer)
                else:
                    self.results.append(_with_what_ran(answer, rewriter.recording))

    def _fingerprint(self, jobs: Sequence[Job]) -> str:
        """Everything that a recording or a verdict depends on, short of installed packages and data files."""
        sources = []
        for found in discover(["."]):
            if isinstance(found, Found):
                with contextlib.suppress(SourceError):
                    sources.append((found.path, zlib.crc32(read_bytes(found.path))))
        environment = sorted(item for item in os.environ.items() if item[0].startswith(("JAX_", "XLA_")))
        work = [(document.path, options) for document, options in jobs]
        settings = replace(self.settings, jobs=1)
        return digest(jaxrewrite.__version__, self.command, settings, environment, sources, work)

    def _record(self, checker: Checker, cache: Cache, command: str, targets: dict[str, tuple[str, ...]]) -> Recording:
        directory = cache.folder / "recording"
        baseline = cache.get("baseline", SuiteRun)
        recording = Recording.load(directory) if baseline else None
        self._is_baseline_old = bool(baseline and recording)
        if self.write or not self._is_baseline_old:
            how_often = "2 to 4 times, and more if a rewrite has to be undone" if self.write else RUNS_TO_MEND
            for line in checker.isolation.notice(command, how_often):
                self.say(line)
        if baseline and recording:
            self.say(f"Baseline, from an earlier run: {baseline}.")
        else:
            cache.clear()  # its verdicts rest on another recording
            self.progress(f"running {command}", 0, 0)
            baseline, recording = run_suite(
                checker, command, targets, Conditions(keeps_files_in=self._files_of_runs), directory
            )
            self.say(f"Baseline: {baseline}.")
        self.baseline = baseline
        if targets and recording.blindness:
            warning = f"`{command}` proves nothing about a rewrite: {recording.blindness}"
            if recording.runs_a_copy:
                raise Stopped(warning)
            self.say(f"{warning}.")
        if baseline.vouches:
            cache.put("baseline", replace(baseline, written={}), recording.imported)
        elif recording.failures:
            self.say(f"It fails with {recording.failures[-1].error}, so it is run again without jit.")
        elif not any(recording.observations(path) for path in targets):
            last = baseline.output.strip().rpartition("\n")[2][:300]
            raise Stopped(f"`{command}` failed ({baseline}) before it reached any code in question: {last}")
        else:
            self.say("The command fails without our changes too, so it can show little about them.")
        return recording

    def _apply(self, rewriter: Rewriter, *, may_go_again: bool) -> bool:
        """False, with nothing written, if jit refuses the command further on and that shows more to rewrite."""
        journal = Journal.new(self.root, self.state)
        tree = Tree(self.results, journal.replace, self.errors)
        changing = sorted({path for key in tree.rewrites for path in tree.paths(key)})
        clean = commits.committed_files(self.root, changing) if self.commit else set()
        try:
            while True:
                kept, culprits = self._tested(rewriter.checker, tree)
                if self._learns_from_refusals(rewriter, tree, kept) and may_go_again:
                    error_name = self._refusals[-1].error
                    self.say(f"It now fails further on, with {error_name}. Starting again with that known.")
                    return False
                tree.set(kept)
                if set(kept) <= set(tree.rewrites):
                    break
                tree.set([])  # A file could not be written, and what is left was never run without it.
            journal.finish()
        except BaseException as error:
            self.final = None
            for problem in journal.restore()[1]:
                self.say(str(problem))
            if isinstance(error, OSError):
                raise Stopped(f"cannot write a backup: {error.strerror}") from None
            raise
        self.written = True
        reasons = {key: _blame(broken) for key, broken in culprits.items()}
        self.results = [_after(file, tree.settled(result), reasons) for file, result in enumerate(self.results)]
        self.errors += [error for error in tree.skipped.values() if error not in self.errors]
        if self.commit:
            self.say(f"Commits made: {commits.commit(self.root, tree, kept, clean, self.commit)}.")
            for path in sorted({path for key in kept for path in tree.paths(key)} - clean):
                self.say(f"{path} is rewritten but not committed: it holds other uncommitted work.")
        return True

    def _learns_from_refusals(self, rewriter: Rewriter, tree: Tree, kept: Sequence[Key]) -> bool:
        documents = {result.document.path: result.document for result in self.results}
        versions = Versions.of(documents, [tree.outcome(key).candidate for key in kept], next(iter(documents)))
        return sum(rewriter.witness.learn(refused.frames, versions) for refused in self._refusals) > 0

    def _tested(self, checker: Checker, tree: Tree) -> tuple[list[Key], dict[Key, list[str]]]:
        """The rewrites to keep, and what each of the others broke. The user's files are not written for it."""
        command, rewrites = self.command, tree.rewrites
        if not command or not self.baseline or not rewrites:
            return rewrites, {}

        def run_with(applied: Sequence[Key]) -> SuiteRun:
            assert self.baseline
            self.progress(f"running the command with {len(applied)} of {len(rewrites)} rewrites", 0, 0)
            conditions = Conditions(
                sources=tree.sources(applied),
                limits=_limits(self.baseline, list(map(tree.outcome, applied))),
                keeps_files_in=self._files_of_runs if self.baseline.has_results else None,
            )
            run, recording = run_suite(checker, command, {}, conditions)
            self._trials[frozenset(conditions.sources.items())] = recording
            self._refusals = recording.failures if run.status and self.baseline.status else []
            usual = f"; the original took {self.baseline.seconds:.1f} s and {self.baseline.peak_megabytes:,.0f} MB"
            self.say(f"With {len(applied)} of {len(rewrites)} rewrites: {run}{usual * bool(run.overrun)}.")
            if not applied and run.status == 0:
                self.baseline = replace(self.baseline, printed_again=run.printed, written_again=run.written)
            return run

        if self._is_baseline_old and self.baseline.has_results:
            # The user may have run their program since, so that it starts from other files and gives other results.
            if (fresh := run_with([])).status != 0:
                raise Stopped(f"the command now fails even without the rewrites ({fresh}), so it cannot judge them")
            self.baseline, self._is_baseline_old = replace(fresh, is_watched=True), False
        if not self.baseline.vouches and all(tree.outcome(key).repairs for key in rewrites):
            self.final = run_with(rewrites)  # An error further on is progress, and no reason to undo anything.
            return rewrites, {}
        kept, culprits, self.final = sift(rewrites, self.baseline, run_with)
        # What one rewrite loses can hide behind what another gains.
        losing = {key: loss for key in kept if (loss := _loss(tree.outcome(key), self.baseline, self.final))}
        if losing and len(losing) < len(kept):
            rest = [key for key in kept if key not in losing]
            if not (run := run_with(rest)).broken_since(self.baseline) and run.seconds < self.final.seconds:
                kept, culprits, self.final = rest, culprits | losing, run
        return kept, culprits


def _limits(baseline: SuiteRun, applied: Sequence[Outcome]) -> Limits:
    if not applied:
        return Limits()
    may_get_further = baseline.status and (not baseline.vouches or any(outcome.repairs for outcome in applied))
    return machine_limits() if may_get_further else baseline.limits


def _with_what_ran(result: Result, recording: Recording | None) -> Result:
    """A command that passes speaks only for the rewrites that it executes."""

    def is_run(outcome: Outcome) -> bool:
        patches = outcome.candidate.patches
        seen = (
            recording.observations(Path(p.path).absolute()).get(name)
            for p in patches
            for name in p.functions
            if recording
        )
        return any(one and (one.eager_calls or one.traced_calls or one.costs) for one in seen)

    return replace(
        result, outcomes=tuple(replace(one, is_untested=bool(recording) and not is_run(one)) for one in result.outcomes)
    )


def _loss(outcome: Outcome, before: SuiteRun, after: SuiteRun) -> list[str]:
    old, new = before.seconds_in(outcome), after.seconds_in(outcome)
    return (
        [f"the speed of `{outcome.function}`: {old:.1f} s became {new:.1f} s"]
        if before.is_of_a_program and is_slower(old, new)
        else []
    )


def _blame(broken: Sequence[str]) -> str:
    more = f" and {len(broken) - _NAMED_TESTS} more" if len(broken) > _NAMED_TESTS else ""
    return f"it broke {', '.join(broken[:_NAMED_TESTS])}{more}"


def _after(file: int, result: Result, reasons: dict[Key, str]) -> Result:
    outcomes = (
        replace(outcome, state="undone", reason=reasons[file, index]) if (file, index) in reasons else outcome
        for index, outcome in enumerate(result.outcomes)
    )
    return replace(result, outcomes=tuple(outcomes))
