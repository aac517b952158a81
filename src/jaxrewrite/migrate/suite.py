"""One run of the user's command, and what a later run broke."""

from __future__ import annotations

import contextlib
import os
import re
import shlex
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from xml.etree import ElementTree

from jaxrewrite.verify import Checker, Recording

_FAILURE_LINE = re.compile(r"^(?:FAILED|ERROR|FAIL:|ERROR:) (\S+(?: \([\w.]+\))?)", re.M)
"""How pytest and unittest name a failure in their output."""
_TRACEBACK_END = re.compile(r'^  File "([^"]+)", line \d+.*\n(?:    .*\n)*([\w.]+)', re.M)


@dataclass(frozen=True)
class SuiteRun:
    status: int | None
    """None if it overran."""
    passed: tuple[str, ...] = ()
    failed: tuple[str, ...] = ()
    output: str = ""
    seconds: float = 0.0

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

    def broken_since(self, before: SuiteRun) -> list[str]:
        """What worked in `before` and does not here. Tests that already failed are not counted."""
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

    def excusing(self, other: SuiteRun) -> SuiteRun:
        """This run as a baseline, without the tests that did not pass in `other` either."""
        passed = tuple(sorted(set(self.passed) & set(other.passed)))
        return replace(other, passed=passed, failed=tuple(sorted({*self.failed, *other.failed})))


def run_suite(
    checker: Checker, command: str, targets: Mapping[str, tuple[str, ...]], directory: Path | None = None
) -> tuple[SuiteRun, Recording]:
    """Run the command while recording `targets`. If it starts pytest, each test's result is learnt too."""
    with tempfile.TemporaryDirectory(prefix="jaxrewrite-") as scratch:
        results = Path(scratch, "junit.xml")
        # An option given to pytest itself wins over this one; the output is read instead then.
        with _pytest_option(f"--junitxml={results}" if "no:junitxml" not in command else ""):
            recording = checker.record(command, targets, directory=directory)
        passed, failed = _read_junit(results)
    if not passed and not failed:
        ends = [f"{kind} in {os.path.basename(file)}" for file, kind in _TRACEBACK_END.findall(recording.output)]
        failed = set(_FAILURE_LINE.findall(recording.output)) or set(ends[-1:] if recording.status else ())
    run = SuiteRun(recording.status, tuple(sorted(passed)), tuple(sorted(failed)), recording.output)
    return replace(run, seconds=recording.seconds), recording


@contextlib.contextmanager
def _pytest_option(option: str) -> Iterator[None]:
    before = os.environ.get("PYTEST_ADDOPTS")
    if option:
        os.environ["PYTEST_ADDOPTS"] = f"{before or ''} {shlex.quote(option)}".lstrip()
    try:
        yield
    finally:
        os.environ.pop("PYTEST_ADDOPTS", None)
        if before is not None:
            os.environ["PYTEST_ADDOPTS"] = before


def _read_junit(file: Path) -> tuple[set[str], set[str]]:
    passed: set[str] = set()
    failed: set[str] = set()
    with contextlib.suppress(OSError, ElementTree.ParseError):
        for case in ElementTree.parse(file).iter("testcase"):
            name = "::".join(filter(None, (case.get("classname"), case.get("name"))))
            tags = {child.tag for child in case}
            if tags & {"failure", "error"}:
                failed.add(name)
            elif "skipped" not in tags:
                passed.add(name)
    return passed - failed, failed
