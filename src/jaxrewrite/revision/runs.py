"""The runs of the command, with the files of the revision and with those of the working tree."""

from __future__ import annotations

import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

from jaxrewrite.migrate.suite import SuiteRun, machine_limits, run_suite
from jaxrewrite.revision.edits import Edit
from jaxrewrite.runner import draws
from jaxrewrite.runner.recorder import COMPARING_VARIABLE, EAGER_VARIABLE
from jaxrewrite.verify import Checker, Recording
from jaxrewrite.verify.checker import EAGER_SECONDS
from jaxrewrite.verify.isolation import Sources
from jaxrewrite.verify.recording import Conditions
from jaxrewrite.verify.running import Limits

HOW_OFTEN = "twice, and up to 5 more times if the old version fails or the two differ"
Targets = Mapping[str, tuple[str, ...]]


class Run(NamedTuple):
    result: SuiteRun
    recording: Recording


class Keys(NamedTuple):
    """How the random keys that the new version draws with stand to those of the old."""

    change: Literal["", "resplit", "reused"] = ""
    held: tuple[Run, Run] | None = None
    """Both versions with every draw at one value, if they should then be equal."""


class Runs:
    def __init__(
        self,
        checker: Checker,
        command: str,
        old_sources: Sources,
        targets: Targets,
        edits: Sequence[Edit],
        progress: Callable[[str], None],
    ) -> None:
        self._checker, self._command, self._sources, self._progress = checker, command, old_sources, progress
        self._targets, self._files, self._is_eager = dict(targets), checker.scratch_folder(), False
        self._edits = edits
        self.first = self.old = self._run("the old version", is_old=True)
        """`old` is what the new version is held against: the run without jit, if jit refused the first."""
        self.new = self._run("the new version", is_old=False)
        if self.first.result.status != 0 and self.first.recording.failures:
            self._is_eager = True
            self.old = self._run("the old version without jit", is_old=True)

    @property
    def failed_under_jit(self) -> bool:
        return self._is_eager

    def also_watch(self, targets: Targets) -> None:
        self._targets |= targets
        self._repeat_old("the old version again, to watch the callers in other files")

    def _repeat_old(self, what: str) -> None:
        again = self._run(what, is_old=True)
        # A test that passes only sometimes says nothing of the new version.
        result = self.old.result.seen_again(again.result)
        self.old = Run(result.excusing(again.result) if result.passed else result, again.recording)

    @functools.cached_property
    def differences(self) -> list[str]:
        """What the new version broke, in words that follow "it broke". What varies from run to run is excused."""
        if _broken(self.old, self.new) and self.new.result.vouches and self.old.result.printed_again is None:
            self._repeat_old("the old version again, to see what varies from run to run")
        return _broken(self.old, self.new)

    @functools.cached_property
    def keys(self) -> Keys:
        old, new = (
            self._run(f"the {which} version, to see its random keys", is_old=which == "old", holds_draws=True)
            for which in ("old", "new")
        )
        before, after = (Counter((key, shape) for _, key, shape in run.recording.draws) for run in (old, new))
        old_keys, new_keys = ({key for key, _ in counts} for counts in (before, after))
        if not (old_keys and new_keys) or old_keys == new_keys:
            return Keys()
        if len(new_keys) < len(old_keys) and max(after.values()) > max(before.values()):
            return Keys("reused")
        # With a step more or less, or a draw made in both arms of a branch, the keys are still the same ones.
        if before.keys() <= after.keys() or after.keys() <= before.keys():
            return Keys()
        samplers = [{name for name, _, _ in run.recording.draws} for run in (old, new)]
        return Keys("resplit", (old, new) if samplers[0] == samplers[1] else None)

    def differences_with_draws_held(self) -> list[str] | None:
        """None if that cannot be told."""
        if not self.keys.held or not self.keys.held[0].result.has_results:
            return None
        old, new = self.keys.held
        if _broken(old, new):
            again = self._run("the old version again, with its draws held", is_old=True, holds_draws=True)
            old = Run(old.result.seen_again(again.result), old.recording)
        return _broken(old, new) if new.result.status == 0 else None

    def _run(self, what: str, *, is_old: bool, holds_draws: bool = False) -> Run:
        self._progress(f"running {what}")
        is_eager, limits = is_old and self._is_eager, machine_limits()
        if holds_draws:  # A loop that waits for a certain draw never ends.
            limits = (self.old if is_old else self.new).result.limits
        marked = defaultdict[str, set[int]](set)
        for edit in self._edits:
            marked[edit.function.path] |= edit.old_lines if is_old else edit.new_lines
        flags = {COMPARING_VARIABLE: True, EAGER_VARIABLE: is_eager, draws.VARIABLE: holds_draws}
        conditions = Conditions(
            sources=self._sources if is_old else {},
            limits=Limits(min(limits.seconds, EAGER_SECONDS), limits.megabytes) if is_eager else limits,
            keeps_files_in=self._files,
            marked=marked,
            is_before_checks=False,
            variables={name: "1" for name, is_set in flags.items() if is_set},
        )
        return Run(*run_suite(self._checker, self._command, self._targets, conditions))


def _broken(old: Run, new: Run) -> list[str]:
    """Time and memory are reported, and are no difference in what is computed."""
    untimed = replace(new.result, seconds=0.0, cpu_seconds=0.0, megabytes=0.0)
    return untimed.broken_since(old.result) if old.result.vouches else []
