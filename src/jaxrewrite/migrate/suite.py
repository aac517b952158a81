"""One run of the user's command, and what a later run broke."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import psutil

from jaxrewrite.migrate.same_results import Likeness, Results, compare
from jaxrewrite.pipeline.outcomes import Outcome
from jaxrewrite.pipeline.timing import NO_GAIN
from jaxrewrite.verify import Checker, Recording
from jaxrewrite.verify.costs import Line
from jaxrewrite.verify.recording import Conditions
from jaxrewrite.verify.running import Limits
from jaxrewrite.verify.written_files import Written

_FAILURE_LINE = re.compile(r"^(?:FAILED|ERROR|FAIL:|ERROR:) (\S+(?: \([\w.]+\))?)", re.M)
"""How pytest and unittest name a failure in their output."""
_TRACEBACK_END = re.compile(r'^  File "([^"]+)", line \d+.*\n(?:    .*\n)*([\w.]+)', re.M)
_SLOWER, _SOME_SECONDS = 1.15, 0.3
_MORE_MEMORY, _SOME_MEGABYTES = 1.3, 100
_MOST_LINES = 12
_RUNAWAY, _SPARE_SECONDS, _SPARE_MEGABYTES = 3, 15, 1000
"""The spare is for starting JAX and compiling, which the original may not have done."""
_SHARE_OF_FREE_MEMORY = 0.8


@dataclass(frozen=True)
class SuiteRun:
    status: int | None
    """None if it overran."""
    passed: tuple[str, ...] = ()
    failed: tuple[str, ...] = ()
    output: str = ""
    seconds: float = 0.0
    """Without what went on recording calls."""
    cpu_seconds: float = 0.0
    megabytes: float = 0.0
    printed: str = ""
    printed_again: str | None = None
    """By a second run of the same code, if there was one."""
    lines: tuple[Line, ...] = ()
    """The costliest."""
    by_function: dict[str, float] = field(default_factory=dict)
    written: dict[str, Written] = field(default_factory=dict)
    written_again: dict[str, Written] = field(default_factory=dict)
    peak_megabytes: float = 0.0
    """Of all its processes together, where `megabytes` is that of the largest."""
    overrun: str = ""
    is_watched: bool = False
    """Whether it was seen to run the project's Python."""
    ran: dict[str, tuple[int, ...]] = field(default_factory=dict)
    """Of the lines that were marked, by real path."""

    @property
    def vouches(self) -> bool:
        """Whether anything worked, so that a later run can show a difference."""
        return self.status == 0 or bool(self.passed)

    def __str__(self) -> str:
        ending = self._why_stopped if self.status is None else f"exit status {self.status}"
        if not self.passed:
            return ending
        return (
            f"{len(self.passed)} passed"
            + (f", {len(self.failed)} failed" if self.failed else "")
            + (f" ({ending})" if self.status != 0 and not self.failed else "")
        )

    @property
    def _why_stopped(self) -> str:
        return f"{self.overrun} and was stopped" if self.overrun else "ran out of time"

    @property
    def has_results(self) -> bool:
        """Whether what it printed and wrote mean something. Those of a test runner do not."""
        return self.status == 0 and not self.passed and (self.is_watched or self.cpu_seconds > 0)

    @property
    def is_of_a_program(self) -> bool:
        """Whether its time and memory mean something too. They are known once it has imported JAX."""
        return self.has_results and self.cpu_seconds > 0

    @property
    def limits(self) -> Limits:
        """Beyond which a run with rewrites has run away."""
        peak = max(self.peak_megabytes, self.megabytes)
        megabytes = min(_RUNAWAY * peak + _SPARE_MEGABYTES, max(machine_limits().megabytes, _MORE_MEMORY * peak))
        return Limits(_RUNAWAY * self.seconds + _SPARE_SECONDS, megabytes)

    def broken_since(self, before: SuiteRun) -> list[str]:
        """What worked in `before` and does not here, or is worse. Tests that already failed are not counted."""
        return self._failed_since(before) or (self._worse_than(before) if before.has_results else [])

    def _worse_than(self, before: SuiteRun) -> list[str]:
        if difference := self._likeness_to(before).difference:
            return [difference]
        if not before.is_of_a_program:
            return []
        if self.is_slower_than(before):
            return [f"the command's speed: {before.seconds:.1f} s became {self.seconds:.1f} s"]
        if self.megabytes > before.megabytes * _MORE_MEMORY + _SOME_MEGABYTES:
            return [f"the command's use of memory: {before.megabytes:.0f} MB became {self.megabytes:.0f} MB"]
        return []

    def is_slower_than(self, other: SuiteRun) -> bool:
        """On a busy machine the clock alone says little, and neither does the processor's time with an accelerator."""
        return is_slower(other.seconds, self.seconds) and is_slower(other.cpu_seconds, self.cpu_seconds)

    @property
    def share_of_processor(self) -> float:
        """Times by the clock are scaled by this, so that a busy machine does not decide."""
        return min(1.0, self.cpu_seconds / self.seconds) if self.seconds > 0 else 1.0

    def is_just_like(self, before: SuiteRun) -> bool:
        """Whether it broke nothing, and wrote the very same bytes."""
        mine, theirs = ({name: one.digest for name, one in run.written.items()} for run in (self, before))
        return mine == theirs and not self.broken_since(before)

    def what_is_the_same(self, before: SuiteRun) -> str:
        """In a run that broke nothing. Empty if there is nothing to go by."""
        if before.passed:
            return f"same tests passing ({len(self.passed)})"
        likeness = self._likeness_to(before)
        return likeness.summary if before.has_results and likeness.is_telling else ""

    def _likeness_to(self, before: SuiteRun) -> Likeness:
        again = None if before.printed_again is None else Results(before.printed_again, before.written_again)
        return compare(Results(before.printed, before.written), Results(self.printed, self.written), again)

    def seconds_in(self, outcome: Outcome) -> float:
        """In the costliest of the functions that a rewrite edits."""
        names = [f"{patch.path}:{name}" for patch in outcome.candidate.patches for name in patch.functions]
        return max((self.by_function.get(name, 0.0) for name in names), default=0.0)

    def against(self, before: SuiteRun) -> str:
        """One line, such as "14.2 s to 1.9 s, same output"."""
        same = self._likeness_to(before).summary if before.has_results and self.status == 0 else ""
        if not (same and before.is_of_a_program and self.is_of_a_program):
            return same
        memory = f"{before.megabytes:.0f} MB to {self.megabytes:.0f} MB"
        old, new = (run.seconds * run.share_of_processor for run in (before, self))
        noise = "" if is_slower(new, old) else f" ({NO_GAIN})"
        return f"{before.seconds:.1f} s to {self.seconds:.1f} s{noise}, {memory}, {same}"

    def _failed_since(self, before: SuiteRun) -> list[str]:
        if self.status is None:
            is_as_before = before.status is None and self.peak_megabytes <= before.limits.megabytes
            return [] if is_as_before else [f"the command, which {self._why_stopped}"]
        newly_failed = sorted(set(self.failed) - set(before.failed))
        if before.passed:
            # A test that an earlier failure kept from running (-x) is unknown, not broken.
            newly_failed = sorted(set(newly_failed) & set(before.passed)) or sorted(
                set(before.passed) - set(self.passed) if self.status != 0 else ()
            )
        if self.status != 0 and newly_failed:
            return newly_failed
        if self.status not in (0, before.status) and before.status is not None:
            return [f"the command, which now exits with status {self.status}"]
        return newly_failed if before.passed else []

    def seen_again(self, other: SuiteRun) -> SuiteRun:
        """This run as a baseline, given a second one of the same code."""
        if not self.has_results or other.status != 0:
            return self
        slower = max(self, other, key=lambda run: run.seconds)
        megabytes = max(self.megabytes, other.megabytes)
        return replace(
            self,
            printed_again=other.printed,
            written_again=other.written,
            seconds=slower.seconds,
            cpu_seconds=slower.cpu_seconds,
            megabytes=megabytes,
        )

    def excusing(self, other: SuiteRun) -> SuiteRun:
        """This run as a baseline, without the tests that did not pass in `other` either."""
        passed = tuple(sorted(set(self.passed) & set(other.passed)))
        return replace(other, passed=passed, failed=tuple(sorted({*self.failed, *other.failed})))


def is_slower(before: float, after: float) -> bool:
    return after > before * _SLOWER + _SOME_SECONDS


def machine_limits() -> Limits:
    """For a run that may get further than the original, which then says nothing of what it needs."""
    return Limits(megabytes=_SHARE_OF_FREE_MEMORY * psutil.virtual_memory().available / (1 << 20))


def run_suite(
    checker: Checker,
    command: str,
    targets: Mapping[str, tuple[str, ...]],
    conditions: Conditions,
    directory: Path | None = None,
    echo: Callable[[bytes], None] | None = None,
) -> tuple[SuiteRun, Recording]:
    """Run the command while recording `targets`. If it starts pytest, each test's result is learnt too."""
    recording = checker.record(command, targets, directory=directory, echo=echo, conditions=conditions)
    passed = {name for name, has_passed in recording.tests.items() if has_passed}
    failed = recording.tests.keys() - passed
    if not passed and not failed:
        ends = [f"{kind} in {os.path.basename(file)}" for file, kind in _TRACEBACK_END.findall(recording.output)]
        failed = set(_FAILURE_LINE.findall(recording.output)) or set(ends[-1:] if recording.status else ())
    run = SuiteRun(recording.status, tuple(sorted(passed)), tuple(sorted(failed)), recording.output)
    ledger = recording.ledger
    measured = replace(
        run,
        seconds=recording.seconds - ledger.overhead,
        cpu_seconds=max(ledger.cpu_seconds - ledger.overhead, 0.0),
        megabytes=ledger.megabytes,
        printed=recording.printed,
        lines=tuple(ledger.lines()[:_MOST_LINES]),
        by_function=ledger.by_function(),
        written=dict(recording.written),
        peak_megabytes=recording.peak_megabytes,
        overrun=recording.overrun,
        is_watched=not recording.blindness,
        ran={path: tuple(sorted(lines)) for path, lines in recording.ran.items()},
    )
    return measured, recording
