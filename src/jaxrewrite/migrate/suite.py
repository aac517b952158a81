"""One run of the user's command, and what a later run broke."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from jaxrewrite.migrate.outputs import first_difference
from jaxrewrite.pipeline.outcomes import Outcome
from jaxrewrite.verify import Checker, Recording
from jaxrewrite.verify.costs import Line

_FAILURE_LINE = re.compile(r"^(?:FAILED|ERROR|FAIL:|ERROR:) (\S+(?: \([\w.]+\))?)", re.M)
"""How pytest and unittest name a failure in their output."""
_TRACEBACK_END = re.compile(r'^  File "([^"]+)", line \d+.*\n(?:    .*\n)*([\w.]+)', re.M)
_SLOWER, _SOME_SECONDS = 1.15, 0.3
_MORE_MEMORY, _SOME_MEGABYTES = 1.3, 100
_MOST_LINES = 12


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

    @property
    def vouches(self) -> bool:
        """Whether anything worked, so that a later run can show a difference."""
        return self.status == 0 or bool(self.passed)

    def __str__(self) -> str:
        ending = "ran out of time" if self.status is None else f"exit status {self.status}"
        if not self.passed:
            return ending
        return (
            f"{len(self.passed)} passed"
            + (f", {len(self.failed)} failed" if self.failed else "")
            + (f" ({ending})" if self.status != 0 and not self.failed else "")
        )

    @property
    def is_of_a_program(self) -> bool:
        """Whether what it printed and how long it took mean something. Those of a test runner do not."""
        return self.status == 0 and not self.passed and self.cpu_seconds > 0

    def broken_since(self, before: SuiteRun) -> list[str]:
        """What worked in `before` and does not here, or is worse. Tests that already failed are not counted."""
        return self._failed_since(before) or (self._worse_than(before) if before.is_of_a_program else [])

    def _worse_than(self, before: SuiteRun) -> list[str]:
        if changed := first_difference(before.printed, self.printed, before.printed_again):
            return [f"the command's output, where {changed[0][:80]!r} became {changed[1][:80]!r}"]
        # On a busy machine the clock alone says little, and neither does the processor's time with an accelerator.
        if is_slower(before.seconds, self.seconds) and is_slower(before.cpu_seconds, self.cpu_seconds):
            return [f"the command's speed: {before.seconds:.1f} s became {self.seconds:.1f} s"]
        if self.megabytes > before.megabytes * _MORE_MEMORY + _SOME_MEGABYTES:
            return [f"the command's use of memory: {before.megabytes:.0f} MB became {self.megabytes:.0f} MB"]
        return []

    def seconds_in(self, outcome: Outcome) -> float:
        """In the costliest of the functions that a rewrite edits."""
        names = [f"{patch.path}:{name}" for patch in outcome.candidate.patches for name in patch.functions]
        return max((self.by_function.get(name, 0.0) for name in names), default=0.0)

    def against(self, before: SuiteRun) -> str:
        """One line, such as "14.2 s to 1.9 s, same output"."""
        if not (before.is_of_a_program and self.is_of_a_program):
            return ""
        is_exact = before.printed == self.printed
        same = "same output" if is_exact else "same output but for rounding and what varies from run to run"
        memory = f"{before.megabytes:.0f} MB to {self.megabytes:.0f} MB"
        return f"{before.seconds:.1f} s to {self.seconds:.1f} s, {memory}, {same}"

    def _failed_since(self, before: SuiteRun) -> list[str]:
        if self.status is None:
            return [] if before.status is None else ["the command, which ran out of time"]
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
        if not self.is_of_a_program or not other.is_of_a_program:
            return self
        slower = max(self, other, key=lambda run: run.seconds)
        megabytes = max(self.megabytes, other.megabytes)
        return replace(
            self,
            printed_again=other.printed,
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


def run_suite(
    checker: Checker, command: str, targets: Mapping[str, tuple[str, ...]], directory: Path | None = None
) -> tuple[SuiteRun, Recording]:
    """Run the command while recording `targets`. If it starts pytest, each test's result is learnt too."""
    recording = checker.record(command, targets, directory=directory)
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
    )
    return measured, recording
