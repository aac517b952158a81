"""JAX as the witness: trace each failing root, turn the error into facts, and let the rules run again."""

from __future__ import annotations

import difflib
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from jaxrewrite.language.parsing import split_lines
from jaxrewrite.language.syntax import function_at
from jaxrewrite.model import Candidate, FailingRoot, Observations, Observed, Seen, SourceError
from jaxrewrite.pipeline.outcomes import RootVerdict
from jaxrewrite.project.files import real, tree_of
from jaxrewrite.rewriting import apply
from jaxrewrite.runner.messages import Frame
from jaxrewrite.source import Document, read_document, shown_path
from jaxrewrite.verify import Checker, Recording, Traced


@dataclass(frozen=True)
class Versions:
    """Some files, before and after some candidates."""

    old: Mapping[str, str]
    new: Mapping[str, str]

    @staticmethod
    def of(documents: Mapping[str, Document], candidates: Iterable[Candidate], also: str) -> Versions:
        patches = [patch for candidate in candidates for patch in candidate.patches]
        old = {path: documents[path].text for path in sorted({also, *(patch.path for patch in patches)})}
        return Versions(old, {path: apply(text, [p for p in patches if p.path == path]) for path, text in old.items()})

    def around(self, path: str) -> dict[str, tuple[str, str]]:
        return {os.path.realpath(other): (self.old[other], self.new[other]) for other in self.old if other != path}

    def texts_of(self, file: str) -> tuple[str, str]:
        """Of any file, by its real path."""
        path = next((path for path in self.old if os.path.realpath(path) == file), None)
        return (self.old[path], self.new[path]) if path else (read_document(file).text,) * 2


@dataclass(frozen=True)
class Explanation:
    """Why some lines were not fixed."""

    path: str
    lines: range
    text: str


class Witness:
    def __init__(self, checker: Checker) -> None:
        self._checker = checker
        self._facts: dict[Path, dict[str, dict[str, Seen]]] = defaultdict(dict)
        self._static: dict[Path, dict[str, tuple[str, ...]]] = defaultdict(dict)
        self._traced: dict[tuple[FailingRoot, tuple[str, ...]], Traced] = {}

    @property
    def paths(self) -> list[Path]:
        return list(self._facts)

    def added_to(self, path: Path, observations: Observations | None) -> Observations | None:
        if path not in self._facts and path not in self._static:
            return observations
        known = dict(observations or {})
        for name, seen in self._facts.get(path, {}).items():
            known[name] = replace(known.get(name, Observed()), witnessed=dict(seen))
        for name, parameters in self._static.get(path, {}).items():
            known[name] = replace(known.get(name, Observed()), needs_static=parameters)
        return known

    def learn_statics(self, root: FailingRoot, traced: Traced) -> bool:
        """Whether it is new that some Python values have to stay so. What was seen while they were traced is void."""
        known = self._static[real(root.path)]
        if not traced.needs_static or root.function in known:
            return False
        known[root.function] = traced.needs_static
        for seen in (seen for functions in self._facts.values() for seen in functions.values()):
            for path in [path for path, one in seen.items() if not one.shape and one.dtype.startswith(("bool", "int"))]:
                del seen[path]
        return True

    def learn(self, frames: Sequence[Frame], versions: Versions = Versions({}, {})) -> bool:
        """Whether the frames showed anything new. Those above the first tracer are host code."""
        is_new = is_below = False
        for frame in frames:
            seen = {path: Seen(*fields) for path, fields in frame.variables.items()}
            is_below |= any(one.traced for one in seen.values())
            try:
                function = function_at(tree_of(versions.texts_of(frame.path)[1]).body, frame.line)
            except SourceError:
                continue
            if function and (is_below or frame is frames[-1]):
                known = self._facts[real(frame.path)].setdefault(function, {})
                fresh = {
                    path: one for path, one in seen.items() if path not in known or one.traced > known[path].traced
                }
                known |= fresh
                is_new |= bool(fresh)
        return is_new

    def trace(self, root: FailingRoot, versions: Versions, recording: Recording | None) -> Traced:
        key = root, tuple(versions.new.values())
        if key not in self._traced:
            texts = versions.old[root.path], versions.new[root.path]
            self._traced[key] = self._checker.trace(root, *texts, recording, versions.around(root.path))
        return self._traced[key]

    def verdict(
        self, root: FailingRoot, versions: Versions, recording: Recording | None, reasons: Sequence[Explanation]
    ) -> RootVerdict:
        traced = self.trace(root, versions, recording)
        verdict = RootVerdict(
            root=root, status=traced.status, reason=traced.reason, is_changed=versions.old != versions.new
        )
        if traced.status != "fails" or not traced.frames:
            return verdict
        last = traced.frames[-1]
        before = _line_before(*versions.texts_of(last.path), last.line)
        explained = (one for one in reasons if real(one.path) == real(last.path) and before in one.lines)
        reason = next((one.text for one in explained), f"JAX raises {traced.reason}")
        return replace(verdict, path=shown_path(last.path), line_before=before, line_after=last.line, reason=reason)


def _line_before(old: str, new: str, line: int) -> int:
    before, after = ([row.strip() for row in split_lines(text)] for text in (old, new))
    for tag, start, _, new_start, new_stop in difflib.SequenceMatcher(None, before, after, False).get_opcodes():
        if new_start < line <= new_stop:
            return start + (line - new_start if tag == "equal" else 1)
    return line
