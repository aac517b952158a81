"""The working tree with any subset of the rewrites applied, and the search for those that break the tests."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace

from jaxrewrite.migrate.suite import SuiteRun
from jaxrewrite.model import SourceError
from jaxrewrite.pipeline.outcomes import Outcome, Result

Key = tuple[int, int]
"""A rewrite: the index of its result, and of its outcome there."""


class Stopped(Exception):
    """The migration cannot go on. Its text is fit to show."""


class Tree:
    def __init__(
        self, results: Sequence[Result], write: Callable[[str, bytes, bytes], None], errors: Iterable[SourceError] = ()
    ) -> None:
        self.results = results
        self.skipped = {error.path: error for error in errors}
        """Files that were never written, and why."""
        self._write = write
        """Replaces the old bytes of a file with new ones."""
        self._on_disk: dict[str, bytes] = {}

    @property
    def rewrites(self) -> list[Key]:
        """Those that were accepted, in files that can be written."""
        return [
            (file, index)
            for file, result in enumerate(self.results)
            for index, outcome in enumerate(result.outcomes)
            if outcome.accepted and not self.obstacle(outcome)
        ]

    def outcome(self, key: Key) -> Outcome:
        return self.results[key[0]].outcomes[key[1]]

    def paths(self, key: Key) -> list[str]:
        return [patch.path for patch in self.outcome(key).candidate.patches]

    def obstacle(self, outcome: Outcome) -> SourceError | None:
        """Why one of the files of a rewrite cannot be written."""
        return next((self.skipped[one.path] for one in outcome.candidate.patches if one.path in self.skipped), None)

    def settled(self, result: Result) -> Result:
        """With the rewrites held back that could not be written."""

        def held(outcome: Outcome) -> Outcome:
            if not (outcome.accepted and (skipped := self.obstacle(outcome))):
                return outcome
            which = "the file" if skipped.path == result.document.path else skipped.path
            return replace(outcome, state="held", reason=f"{which} {skipped.cause}")

        return replace(result, outcomes=tuple(map(held, result.outcomes)))

    def originals(self) -> dict[str, bytes]:
        return {os.path.realpath(result.document.path): result.document.content for result in self.results}

    def sources(self, applied: Collection[Key]) -> dict[str, bytes]:
        """By real path, the files that these rewrites change, as they would be."""
        outcomes = list(map(self.outcome, applied))
        contents = ((result.document, result.content(outcomes)) for result in self.results)
        return {os.path.realpath(document.path): new for document, new in contents if new != document.content}

    def set(self, applied: Collection[Key]) -> None:
        """Make the files hold just these rewrites. One that cannot go into all of its files goes into none."""
        outcomes = [outcome for outcome in map(self.outcome, applied) if not self.obstacle(outcome)]
        for result in self.results:
            path, content = result.document.path, result.content(outcomes)
            current = self._on_disk.get(path, result.document.content)
            if content == current:
                continue
            try:
                self._write(path, current, content)
                self._on_disk[path] = content
            except SourceError as error:
                if path in self._on_disk:
                    raise Stopped(str(error)) from None
                self.skipped[path] = error
                return self.set(applied)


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
    baseline = baseline.seen_again(last_good)
    if not everything.broken_since(baseline):
        return list(rewrites), {}, everything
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
