"""The steps of a migration, in order."""

from __future__ import annotations

import contextlib
import os
import threading
import time
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from jaxrewrite.migrate import baselines, commits, confirming, gains
from jaxrewrite.migrate.cache import Cache, CachingChecker, digest
from jaxrewrite.migrate.journal import Journal
from jaxrewrite.migrate.suite import SuiteRun, machine_limits, run_suite
from jaxrewrite.migrate.tree import Key, Stopped, Tree, sift
from jaxrewrite.model import Options, SourceError
from jaxrewrite.pipeline.final_run import RUNS_TO_MEND, LastWord, has_failed
from jaxrewrite.pipeline.judging import Policy, Progress
from jaxrewrite.pipeline.outcomes import Outcome, Result
from jaxrewrite.pipeline.rewriter import Job, Rewriter
from jaxrewrite.pipeline.root_traces import Versions
from jaxrewrite.runner.messages import Refused
from jaxrewrite.source import Document
from jaxrewrite.verify import Checker, CheckSettings, Recording
from jaxrewrite.verify.recording import Conditions
from jaxrewrite.verify.running import Limits

Runner = Callable[[Sequence[Key]], SuiteRun]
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
    budget: float = float("inf")
    """Seconds for all checks together."""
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
    _trials: dict[frozenset[tuple[str, bytes | None]], Recording] = field(default_factory=dict)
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
            project = baselines.state_of_project(self.command, self.settings)
            work = [(document.path, options) for document, options in jobs]
            cache = Cache(self.state, digest(project, replace(self.settings, jobs=1), work), fresh=self.fresh)
            with CachingChecker(self.settings, cache) as checker:
                checker.isolation.warn = self.warn
                self._files_of_runs = checker.scratch_folder()
                rewriter = Rewriter(checker, self.policy, self.progress, spreads=True)
                rewriter.options_for, rewriter.on_verdict = self.others.get, self._note_verdict
                if self.command:
                    targets = rewriter.targets(jobs)
                    if not (self.fresh or baselines.load(cache)):
                        baselines.take_over(project, targets, cache)
                    rewriter.adopt(self._record(checker, cache, self.command, targets), jobs)
                    jobs = self._imported(jobs, rewriter)
                is_timed = self.write and self.baseline is not None and self.baseline.is_of_a_program
                rewriter.policy = replace(self.policy, times_the_command=is_timed)
                checker.deadline = time.monotonic() + self.budget
                for rounds_left in reversed(range(_MOST_ROUNDS)):
                    self._decide(rewriter, jobs)
                    if checker.reused and not self.final:
                        self.say(f"Verdicts reused from an earlier run: {checker.reused}.")
                    if rounds_left and self._tries_lesser(rewriter, (o for r in self.results for o in r.outcomes)):
                        continue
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
        self.results = [replace(one, outcomes=tuple(map(confirming.off_trial, one.outcomes))) for one in self.results]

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
        if self.write and self.baseline and self.baseline.vouches and self.baseline.is_watched:
            self.results = list(map(confirming.on_trial, self.results))

    def _record(self, checker: Checker, cache: Cache, command: str, targets: dict[str, tuple[str, ...]]) -> Recording:
        earlier = baselines.load(cache)
        self._is_baseline_old = earlier is not None
        if self.write or not self._is_baseline_old:
            how_often = f"{2 - bool(earlier)} to 4 times, and more if a rewrite has to be undone"
            how_often = how_often if self.write else RUNS_TO_MEND
            for line in checker.isolation.notice(command, how_often):
                self.say(line)
        if earlier:
            baseline, recording = earlier
            self.say(f"Baseline, from an earlier run: {baseline}.")
        else:
            cache.clear()  # its verdicts rest on another recording
            self.progress(f"running {command}", 0, 0)
            baseline, recording = run_suite(
                checker, command, targets, Conditions(keeps_files_in=self._files_of_runs), baselines.folder_in(cache)
            )
            self.say(f"Baseline: {baseline}.")
        self.baseline = baseline
        if targets and recording.blindness:
            warning = f"`{command}` proves nothing about a rewrite: {recording.blindness}"
            if recording.runs_a_copy:
                raise Stopped(warning)
            self.say(f"{warning}.")
        if baseline.vouches:
            baselines.store(cache, baseline, recording)
        elif recording.failures:
            self.say(f"It fails with {recording.failures[-1].error}, so it is run again without jit.")
        elif not any(recording.observations(path) for path in targets):
            last = baseline.output.strip().rpartition("\n")[2][:300]
            raise Stopped(f"`{command}` failed ({baseline}) before it reached any code in question: {last}")
        else:
            self.say("The command fails without our changes too, so it can show little about them.")
        return recording

    def _apply(self, rewriter: Rewriter, *, may_go_again: bool) -> bool:
        """False, with nothing written, if jit refuses the command further on and that shows more to rewrite.

        Also if a rewrite was undone, and lesser ones can be tried instead.
        """
        journal = Journal.new(self.root, self.state)
        tree = Tree(self.results, journal.replace, self.errors)
        changing = sorted({path for key in tree.rewrites for path in tree.paths(key)})
        clean = commits.committed_files(self.root, changing) if self.commit else set()
        try:
            while True:
                kept, fates = self._tested(rewriter.checker, tree)
                if self._learns_from_refusals(rewriter, tree, kept) and may_go_again:
                    error_name = self._refusals[-1].error
                    self.say(f"It now fails further on, with {error_name}. Starting again with that known.")
                    return False
                if may_go_again and self._tries_lesser(rewriter, (f for f in fates.values() if f.state != "held")):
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
        self.results = [tree.settled(_after(file, result, fates)) for file, result in enumerate(self.results)]
        self.errors += [error for error in tree.skipped.values() if error not in self.errors]
        if self.commit:
            self.say(f"Commits made: {commits.commit(self.root, tree, kept, clean, self.commit)}.")
            for path in sorted({path for key in kept for path in tree.paths(key)} - clean):
                self.say(f"{path} is rewritten but not committed: it holds other uncommitted work.")
        return True

    def _tries_lesser(self, rewriter: Rewriter, outcomes: Iterable[Outcome]) -> bool:
        if is_new := rewriter.learns_from(outcomes):
            self.say("A rewrite has failed, so smaller ones are tried in its place.")
        return is_new

    def _learns_from_refusals(self, rewriter: Rewriter, tree: Tree, kept: Sequence[Key]) -> bool:
        documents = {result.document.path: result.document for result in self.results}
        versions = Versions.of(documents, [tree.outcome(key).candidate for key in kept], next(iter(documents)))
        return sum(rewriter.witness.learn(refused.frames, versions) for refused in self._refusals) > 0

    def _tested(self, checker: Checker, tree: Tree) -> tuple[list[Key], dict[Key, Outcome]]:
        """The rewrites to keep, and each outcome that the runs have changed. No file of the user's is written."""
        kept, fates = tree.rewrites, dict[Key, Outcome]()
        if not self.command or not self.baseline or not kept:
            return kept, fates
        run_with = self._runner(checker, tree, self.command)
        if self._is_baseline_old and self.baseline.has_results and not run_with(kept).is_just_like(self.baseline):
            # The user may have run their program since, so that it starts from other files and gives other results.
            if (fresh := run_with([])).status != 0:
                raise Stopped(f"the command now fails even without the rewrites ({fresh}), so it cannot judge them")
            self.baseline, self._is_baseline_old = replace(fresh, is_watched=True), False
        if not self.baseline.vouches and all(tree.outcome(key).repairs for key in kept):
            self.final = run_with(kept)  # An error further on is progress, and no reason to undo anything.
            return kept, fates
        while kept:
            passing, culprits, self.final = sift(kept, self.baseline, run_with)
            fates |= {key: _undone(tree.outcome(key), broken) for key, broken in culprits.items()}
            for key in (key for key in passing if tree.outcome(key).awaits_command):
                fates[key] = confirming.judged(tree, key, passing, self.command, self.baseline, self.final)
            if (kept := [key for key in passing if fates.get(key, tree.outcome(key)).accepted]) == passing:
                break
        dropped = self._without_gain({key: fates.get(key, tree.outcome(key)) for key in kept}, run_with)
        return [key for key in kept if key not in dropped], fates | dropped

    def _without_gain(self, kept: dict[Key, Outcome], run_with: Runner) -> dict[Key, Outcome]:
        """What one rewrite loses, or fails to gain, can hide behind another's gain. The whole has the last word."""
        before, after = self.baseline, self.final
        if not (before and after):
            return {}
        idle = {key: fate for key, outcome in kept.items() if (fate := gains.without_gain(outcome, before, after))}
        rest = [key for key in kept if key not in idle]
        run = run_with(rest) if idle and rest else before
        if not idle or run.broken_since(before) or run.is_slower_than(after):
            return {}
        self.final = run if rest else None
        return idle

    def _runner(self, checker: Checker, tree: Tree, command: str) -> Runner:
        rewrites, known = tree.rewrites, dict[tuple[Key, ...], SuiteRun]()

        def run_with(applied: Sequence[Key]) -> SuiteRun:
            assert self.baseline
            if tuple(applied) in known:
                return known[tuple(applied)]
            self.progress(f"running the command with {len(applied)} of {len(rewrites)} rewrites", 0, 0)
            conditions = Conditions(
                sources=tree.sources(applied),
                limits=_limits(self.baseline, list(map(tree.outcome, applied))),
                keeps_files_in=self._files_of_runs if self.baseline.has_results else None,
                marked=confirming.lines_to_mark(tree, applied),
            )
            run, recording = run_suite(checker, command, {}, conditions)
            self._trials[frozenset(conditions.sources.items())] = recording
            self._refusals = recording.failures if run.status and self.baseline.status else []
            usual = f"; the original took {self.baseline.seconds:.1f} s and {self.baseline.peak_megabytes:,.0f} MB"
            self.say(f"With {len(applied)} of {len(rewrites)} rewrites: {run}{usual * bool(run.overrun)}.")
            if not applied and run.status == 0:
                self.baseline = replace(self.baseline, printed_again=run.printed, written_again=run.written)
            elif applied and not run.overrun:
                known[tuple(applied)] = run
            return run

        return run_with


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


def _undone(outcome: Outcome, broken: Sequence[str]) -> Outcome:
    more = f" and {len(broken) - _NAMED_TESTS} more" if len(broken) > _NAMED_TESTS else ""
    return replace(outcome, state="undone", reason=f"it broke {', '.join(broken[:_NAMED_TESTS])}{more}")


def _after(file: int, result: Result, fates: Mapping[Key, Outcome]) -> Result:
    return replace(result, outcomes=tuple(fates.get((file, k), one) for k, one in enumerate(result.outcomes)))
