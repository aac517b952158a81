"""The steps of a comparison with a revision, in order."""

from __future__ import annotations

import contextlib
import functools
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from jaxrewrite.model import SourceError
from jaxrewrite.revision.command import cost_of, judge_command
from jaxrewrite.revision.edits import Edit, Module
from jaxrewrite.revision.findings import Findings
from jaxrewrite.revision.functions import Functions
from jaxrewrite.revision.git import Revision
from jaxrewrite.revision.runs import Runs
from jaxrewrite.runner.mirror import is_within
from jaxrewrite.source import is_test_file, read_bytes
from jaxrewrite.verify import Checker

_OF_RANDOMNESS = re.compile("random|key|rng", re.IGNORECASE)
"""Code that has none of these words is not worth the runs that look at its keys."""


class Comparison:
    """Making one runs nothing. It raises `SourceError` if a module that differs cannot be parsed."""

    def __init__(self, revision: Revision, command: str, paths: Sequence[str], function: str | None) -> None:
        """`paths` and `function` narrow the functions that are compared. The command is always compared whole."""
        self._revision, self._command, self._function = revision, command, function
        self._paths = [os.path.realpath(path) for path in paths]
        self._modules = {
            path: Module(path, old, revision.name) for path, old in revision.files.items() if path.endswith(".py")
        }
        for path in revision.untracked:
            with contextlib.suppress(SourceError):
                self._modules[path] = Module(path, None, revision.name)
        self._module_at = functools.cache(self._read_module)

    def edits(self) -> list[Edit]:
        def is_wanted(path: str) -> bool:
            is_test = is_test_file(os.path.relpath(path, self._revision.project))
            return path in self._paths or (not is_test and (not self._paths or is_within(path, self._paths)))

        edits = (edit for path, module in sorted(self._modules.items()) if is_wanted(path) for edit in module.edits())
        return [edit for edit in edits if self._function in (None, edit.function.name)]

    def run(self, checker: Checker, progress: Callable[..., None]) -> Findings:
        revision = self._revision
        # With no names all of a file would be watched, its top level too.
        targets = {path: module.names() or ("",) for path, module in self._modules.items()}
        # A script that was written to drive the comparison is needed by the old version too.
        named = {os.path.basename(word) for word in re.split(r"[\s'\";:]+", self._command)}
        sources = {
            path: old for path, old in revision.files.items() if old is not None or os.path.basename(path) not in named
        }
        runs = Runs(checker, self._command, sources, targets, self.edits(), progress)
        new_files = runs.new.recording.imported - runs.old.recording.imported
        for path in [path for path, module in self._modules.items() if module.is_added and path not in new_files]:
            del self._modules[path]

        texts = (text for module in self._modules.values() for text in (module.old_text, module.new_text))
        may_draw = any(map(_OF_RANDOMNESS.search, texts))
        functions = Functions(checker, runs, self._modules, self._module_at, may_draw=may_draw)
        edits = [edit for edit in self.edits() if not functions.is_idle(edit)]
        functions.check(edits, progress)
        command = judge_command(runs, may_draw=may_draw)
        progress("comparing callers")
        before, after = runs.first.result, runs.new.result
        return replace(
            self.nothing_found(),
            rows=tuple(functions.rows(edits, command)),
            command=command,
            before=cost_of(before),
            after=cost_of(after),
            is_slower=before.status == after.status == 0 and after.is_slower_than(before),
        )

    def nothing_found(self) -> Findings:
        revision = self._revision
        return Findings(revision=revision.name, commit=revision.commit, warnings=tuple(revision.left_out))

    def _read_module(self, path: str) -> Module | None:
        try:
            return self._modules.get(path) or Module(path, read_bytes(path), self._revision.name)
        except SourceError:
            return None
