"""One call that the recorder follows: what it has before each statement, and at the steps of its loops."""

from __future__ import annotations

import os
import sys
import time
from collections import Counter
from types import ModuleType
from typing import Any

from .capture import Capture
from .messages import Value
from .records import Records
from .witness import seen_of

_SECONDS_PER_CALL = 2.0
_MOST_STEPS = 10_000
"""Of a longer loop, this step stands in for the last, so that watching does not slow a tight one."""
_MOST_PARTS = 64
Variables = dict[str, Any]


class SampledCall:
    def __init__(self, records: Records, path: str, name: str, *, is_early: bool) -> None:
        """A call that is not among the first two is only looked at where no other has been."""
        self.records, self.path, self.name, self.is_early = records, path, name, is_early
        self.visited = set[int]() if is_early else records.visited[path]
        self.known: dict[int, tuple[Any, Value]] = {}
        self.seconds, self.number, self.scope = 0.0, next(records.calls), Variables()
        self._steps, self._ended = Counter[int](), set[int]()
        self._latest: dict[int, tuple[int, Variables, Variables]] = {}
        """For each running loop, what its latest step began with. None but the loop's end tells that it is the last."""

    def wants(self, place: int) -> bool:
        """The place before a statement is its line, and that after it the negative of this."""
        return place not in self.visited and self.seconds < _SECONDS_PER_CALL

    def enter(self, read: Variables, variables: Variables, scope: Variables) -> None:
        self.scope = scope
        self._snapshot(None, read | variables, scope, seen_of(variables))
        self.records.write("call", self.number)

    def before(self, line: int, key: int, variables: Variables, scope: Variables, live: list[str]) -> None:
        self._visit(line)
        visible = _visible(variables, scope, live)
        self.records.safely(lambda: self._snapshot(key, visible, scope, seen_of(visible, _MOST_PARTS), line))

    def after(self, line: int, variables: Variables, bound: list[str]) -> None:
        self._visit(-line)
        values = {name: variables[name] for name in bound if name in variables}
        self.records.safely(lambda: self._note("bound", line, seen_of(values, _MOST_PARTS)))

    def follows(self, loop: int) -> bool:
        return self.is_early and self._steps[loop] < _MOST_STEPS

    def step(self, loop: int, key: int, variables: Variables, scope: Variables, used: list[str]) -> None:
        """`key` names the first statement of the body, before which the first step is recorded anyway."""
        self._steps[loop] += 1
        visible = _visible(variables, scope, used)
        if self._steps[loop] > 2:
            self._latest[loop] = key, visible, scope
        else:
            self._note_step(loop, key if self._steps[loop] == 2 else None, visible, scope)

    def ended(self, loop: int) -> None:
        """An object that the last step changed in place is seen as that left it."""
        if loop not in self._ended:
            self._ended.add(loop)
            self.records.safely(lambda: self._note("steps", loop, self._steps[loop]))
        self._steps[loop] = _MOST_STEPS * bool(self._steps[loop])
        if loop in self._latest:
            self._note_step(loop, *self._latest.pop(loop))

    def leave(self, variables: Variables) -> None:
        self.records.note_failure(sys.exc_info()[1])  # A test runner catches it before the interpreter's hook can.
        for loop in list(self._latest):
            self.ended(loop)
        self.records.safely(lambda: self._note("exit", seen_of(variables)))

    def note_result(self, result: Any) -> None:
        taken = Capture(self.scope, self.known).snapshot({"result": result})
        keys = {path: self.records.store(value) for path, value in taken.values.items()}
        self.records.write("result", self.number, taken.nodes, keys)

    def _visit(self, place: int) -> None:
        self.visited.add(place)
        self.records.visited[self.path].add(place)

    def _note(self, kind: str, *fields: object) -> None:
        self.records.write(kind, self.path, self.name, *fields)

    def _note_step(self, loop: int, key: int | None, visible: Variables, scope: Variables) -> None:
        self.records.safely(lambda: self._note("step", loop, self.number, seen_of(visible, _MOST_PARTS)))
        if key is not None and self.seconds < _SECONDS_PER_CALL:
            self.records.safely(lambda: self._snapshot(key, visible, scope, None))

    def _snapshot(self, key: int | None, variables: Variables, scope: Variables, seen: object, line: int = 0) -> None:
        start, records = time.perf_counter(), self.records
        taken = Capture(scope, self.known).snapshot(variables)
        keys = {path: records.store(value) for path, value in taken.values.items()}
        x64 = records.note_settings().get("jax_enable_x64")
        search_path = tuple(records.mirror.original(os.path.abspath(entry)) for entry in sys.path)
        self._note("snapshot", key, taken.nodes, keys, seen, x64, search_path)
        if line:
            self._note("line", line)
        self.seconds += time.perf_counter() - start


def _visible(variables: Variables, scope: Variables, wanted: list[str]) -> Variables:
    """Without modules, and without what the module defines by itself."""
    found = {name: source[name] for source in (scope, variables) for name in wanted if name in source}
    return {
        name: value
        for name, value in found.items()
        if not isinstance(value, ModuleType) and (variables is not scope or getattr(value, "__name__", "") != name)
    }
