"""Answers to questions that may lead back to themselves, as they do in code that recurses."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

Answer = TypeVar("Answer")
_MAX_DEPTH = 48
_MAX_QUESTIONS = 3000
"""That one question may lead to."""
_MAX_REWORK = 40
"""A larger tangle is kept as it came out: going through it again for each of its members would take minutes."""


class Memo:
    """A question that is asked again while it is open gets a default.

    What was worked out from such a default is kept only until all questions are closed, and then asked afresh.
    """

    def __init__(self) -> None:
        self._settled: dict[Hashable, Any] = {}
        self._provisional: dict[Hashable, Any] = {}
        self._open: dict[Hashable, int] = {}
        self._rests_on, self._spent = _MAX_DEPTH, 0

    def get(self, key: Hashable, work_out: Callable[[], Answer], default: Answer) -> Answer:
        answer: Answer
        if key in self._settled:
            answer = self._settled[key]
            return answer
        depth = len(self._open)
        if key in self._provisional or key in self._open or depth >= _MAX_DEPTH or self._spent > _MAX_QUESTIONS:
            answer = self._provisional.get(key, default)
            self._rests_on = min(self._rests_on, self._open.get(key, 0))
            return answer
        self._spent += 1
        outer, self._rests_on, self._open[key] = self._rests_on, _MAX_DEPTH, depth
        try:
            answer = work_out()
            if self._rests_on < depth:
                self._provisional[key] = answer
            else:
                self._settled[key] = answer
            return answer
        finally:
            del self._open[key]
            self._rests_on = min(outer, self._rests_on if self._rests_on < depth else _MAX_DEPTH)
            if not self._open:
                self._settled |= self._provisional if len(self._provisional) > _MAX_REWORK else {}
                self._provisional.clear()
                self._spent = 0
