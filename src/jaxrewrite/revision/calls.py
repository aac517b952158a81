"""What the two runs show of how each function is called: by whom, and with what."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable

from jaxrewrite.model import Observed, Sample
from jaxrewrite.revision.edits import Edit, Function, Module
from jaxrewrite.revision.runs import Runs
from jaxrewrite.runner.watching import MODULE
from jaxrewrite.verify import Recording

Chain = tuple[Function, ...]
"""The callers on one way to a function, nearest first. It ends with top-level code, or with a library's call."""


class Calls:
    def __init__(self, runs: Runs, module_at: Callable[[str], Module | None]) -> None:
        self._runs, self._module_at = runs, module_at

    def recording_of(self, function: Function) -> Recording | None:
        """The run that has calls of it. The old one goes first, but it may have failed before it got there."""
        return next((one for one in (self._runs.old.recording, self._runs.new.recording) if one.calls(*function)), None)

    def chains_to(self, edit: Edit) -> set[Chain]:
        path, name = edit.function
        old = self._chains(self._runs.old.recording, Function(path, edit.old_name or name), is_old=True)
        return old | self._chains(self._runs.new.recording, edit.function, is_old=False)

    def _chains(self, recording: Recording, function: Function, *, is_old: bool) -> set[Chain]:
        found = set()
        for stack in recording.callers(*function):
            modules = ((self._module_at(path), line) for path, line in reversed(stack))
            callers = dict.fromkeys(module.function_at(line, is_old=is_old) for module, line in modules if module)
            found.add(tuple(caller for caller in callers if caller != function))
        return found

    def is_given_other_forms(self, function: Function) -> bool:
        """As when a sample becomes a batch, or its object has gained an attribute."""
        if not (seen := self._in_both_runs(function)):
            return False
        (old, new), module = seen, self._module_at(function.path)
        assert module
        before, after = (
            [one.arg for one in defs[function.name].args.args] for defs in (module.changes.before, module.changes.after)
        )
        # Only the first call counts, since the arguments of later ones may show what the function itself did to them.
        if any(_form(old.entries[:1], a) != _form(new.entries[:1], b) for a, b in zip(before, after, strict=False)):
            return True
        return before[:1] == ["self"] and _form(old.exits, "self").keys() < _form(new.exits, "self").keys()

    def returns_another_form(self, function: Function) -> bool:
        old, new = (
            {
                (_without_positions(path), len(value.shape) - (value.library == "key"))
                for call in run.recording.calls(*function)
                for path, value in (call.result.values.items() if call.result else ())
            }
            for run in (self._runs.old, self._runs.new)
        )
        return bool(self._in_both_runs(function)) and old != new

    def _in_both_runs(self, function: Function) -> tuple[Observed, Observed] | None:
        old, new = (
            run.recording.observations(function.path).get(function.name) for run in (self._runs.old, self._runs.new)
        )
        return (old, new) if function.name != MODULE and old and new and old.entries and new.entries else None


def _form(samples: Iterable[Sample], parameter: str) -> dict[str, set[int]]:
    """The ranks that each of its parts had."""
    found: dict[str, set[int]] = {}
    for path, seen in (item for sample in samples for item in sample.items()):
        if part := re.fullmatch(rf"{re.escape(parameter)}([.\[].*)?", path):
            found.setdefault(_without_positions(part[1] or ""), set()).add(len(seen.shape))
    return found


def _without_positions(path: str) -> str:
    return re.sub(r"\[\d+\]", "[]", path)
