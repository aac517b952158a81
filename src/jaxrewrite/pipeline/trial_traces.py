"""Answers the engine's questions about what some code does, by tracing it on the recorded state."""

from __future__ import annotations

import functools
from dataclasses import replace
from pathlib import Path

from jaxrewrite.model import Observations, Question, SourceError, TrialTrace
from jaxrewrite.source import read_document
from jaxrewrite.verify import Checker, Recording

_MOST_TRIALS = 200
_MOST_STATES = 2


class TrialTraces:
    def __init__(self, checker: Checker) -> None:
        self.texts: dict[Path, str] = {}
        """By real path, those that are not to be read from disk."""
        self._checker = checker
        self._answers: dict[tuple[Path, Path, str, Question], TrialTrace | None] = {}

    def added_to(self, path: Path, recording: Recording) -> Observations:
        seen = recording.observations(path).items()
        return {name: replace(one, tracer=functools.partial(self._answer, recording, path, name)) for name, one in seen}

    def _answer(self, recording: Recording, path: Path, function: str, question: Question) -> TrialTrace | None:
        key = recording.directory, path, function, question
        if key not in self._answers and len(self._answers) < _MOST_TRIALS:
            try:
                text = self.texts.get(path) or read_document(str(path)).text
            except SourceError:
                return None
            states = recording.states(path, function, question.line)[:_MOST_STATES]
            traces = [self._checker.trace_body(str(path), text, question, state) for state in states]
            # Two calls may have passed different functions, and the worse counts.
            telling = (one for one in traces if not one or one.error or one.effects or one.mutated)
            self._answers[key] = next(telling, traces[0] if traces else None)
        return self._answers.get(key)
