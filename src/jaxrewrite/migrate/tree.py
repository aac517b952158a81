"""The working tree with any subset of the rewrites applied, and the search for those that break the tests."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

from jaxrewrite.migrate.journal import Journal
from jaxrewrite.migrate.suite import SuiteRun
from jaxrewrite.model import SourceError
from jaxrewrite.pipeline.outcomes import Result

Key = tuple[int, int]
"""A rewrite: the index of its result, and of its outcome there."""


class Stopped(Exception):
    """The migration cannot go on. Its text is fit to show."""


class Tree:
    def __init__(self, results: Sequence[Result], journal: Journal) -> None:
        self.results = results
        self.skipped: dict[int, SourceError] = {}
        """Files that were never written, and why."""
        self._journal = journal
        self._on_disk: dict[int, bytes] = {}

    @property
    def rewrites(self) -> list[Key]:
        """Those that were accepted, in files that can be written."""
        return [
            (file, index)
            for file, result in enumerate(self.results)
            for index, outcome in enumerate(result.outcomes)
            if outcome.accepted and file not in self.skipped
        ]

    def set(self, applied: Collection[Key]) -> None:
        """Make the files hold just these rewrites."""
        wanted = frozenset(applied)
        for file, result in enumerate(self.results):
            content = result.content(one for index, one in enumerate(result.outcomes) if (file, index) in wanted)
            current = self._on_disk.get(file, result.document.content)
            if content == current or file in self.skipped:
                continue
            try:
                self._journal.replace(result.document.path, current, content)
                self._on_disk[file] = content
            except SourceError as error:
                if file in self._on_disk:
                    raise Stopped(str(error)) from None
                self.skipped[file] = error


def sift(
    rewrites: Sequence[Key], baseline: SuiteRun, run_with: Callable[[Sequence[Key]], SuiteRun]
) -> tuple[list[Key], dict[Key, list[str]], SuiteRun]:
    """Split rewrites into a set that was seen to pass together, and the rest, each with what it broke.

    Also returns the run of the set that passed. It takes one run if nothing breaks, and about 2 log2(n) more
    for each culprit.
    """
    everything = run_with(rewrites)
    if not everything.broken_since(baseline):
        return list(rewrites), {}, everything
    last_good = run_with([])
    if last_good.broken_since(baseline):
        if not last_good.vouches or not baseline.passed:
            raise Stopped(f"the command now fails even without the rewrites ({last_good}), so it cannot judge them")
        baseline = baseline.excusing(last_good)
    kept: list[Key] = []
    culprits: dict[Key, list[str]] = {}

    def settle(group: Sequence[Key], known: SuiteRun | None = None) -> None:
        nonlocal last_good
        run = known or run_with([*kept, *group])
        broken = run.broken_since(baseline)
        if not broken:
            kept.extend(group)
            last_good = run
        elif len(group) == 1:
            culprits[group[0]] = broken
        else:
            half, before = len(group) // 2, len(kept)
            settle(group[:half])
            # If the first half is sound, adding the second gives the very set that just failed.
            settle(group[half:], run if len(kept) - before == half else None)

    settle(rewrites, everything)
    return kept, culprits, last_good
