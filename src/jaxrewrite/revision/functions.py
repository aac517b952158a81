"""The verdict on each function that changed: by itself if it can be, else in its callers, else by the command."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Literal, NamedTuple

from jaxrewrite.revision.calls import Calls, Chain
from jaxrewrite.revision.edits import Edit, Function, Module
from jaxrewrite.revision.findings import OTHER_KEYS, Finding, Row
from jaxrewrite.revision.runs import Runs
from jaxrewrite.runner.watching import MODULE
from jaxrewrite.source import shown_path
from jaxrewrite.verify import Checker, Recording, Verdict

_WORST_FIRST = ("differed", "unchecked", "confirmed", "agreed", "skipped")
_NO_CALLER = "no function that calls it can be compared"
_MOST_CALLERS = 3
"""That are tried on one way up from a function."""


class _Evidence(NamedTuple):
    findings: Sequence[Finding] = ()
    callers: Sequence[Function] = ()
    """Those that stood in for the function."""
    gap: str = ""
    """Why the command has to say the rest, if it has."""


class Functions:
    def __init__(
        self,
        checker: Checker,
        runs: Runs,
        modules: Mapping[str, Module],
        module_at: Callable[[str], Module | None],
        *,
        may_draw: bool,
    ) -> None:
        """`modules` are those that differ. `module_at` also gives the others."""
        self._checker, self._runs, self._modules, self._module_at = checker, runs, modules, module_at
        self._edits = {edit.function: edit for module in modules.values() for edit in module.edits()}
        self._calls, self._may_draw = Calls(runs, module_at), may_draw
        self._verdicts: dict[Function, Verdict] = {}
        self._alone = functools.cache(self._judge_alone)

    def is_idle(self, edit: Edit) -> bool:
        """Whether its text is the same, and the command never calls it."""
        return edit.kind == "new globals" and not self._calls.recording_of(edit.function)

    def check(self, edits: Sequence[Edit], progress: Callable[[str, int, int], None]) -> None:
        """Compares all that can be compared alone, and has the callers of the rest watched."""
        functions = [edit.function for edit in edits if edit.keeps_its_call]
        with ThreadPoolExecutor(self._checker.settings.jobs) as pool:
            try:
                checks = [pool.submit(self._verdict, function) for function in functions]
                for done, (function, check) in enumerate(zip(functions, checks, strict=True)):
                    progress(f"comparing {function.name}", done, len(functions))
                    check.result()
            except BaseException:
                pool.shutdown(wait=False, cancel_futures=True)
                self._checker.cancel()
                raise
        chains = (chain for edit in edits if self._needs_callers(edit) for chain in self._calls.chains_to(edit))
        callers = {caller for chain in chains for caller in self._stand_ins(chain)[:1]}
        unwatched = (self._module_at(path) for path, _ in callers if path not in self._modules)
        if targets := {module.path: module.names() for module in unwatched if module}:
            self._runs.also_watch(targets)

    def rows(self, edits: Sequence[Edit], command: Finding) -> list[Row]:
        """`command` is the verdict on the whole command."""
        own = {edit: self._in_itself_or_callers(edit) for edit in edits}
        failed = [edit for edit in edits if any(one.status == "differed" for one in own[edit].findings)]
        differing = [edit for edit in failed if not own[edit].callers]

        def finding_of(edit: Edit) -> Finding:
            findings, _, gap = own[edit]
            return _worst(
                [*findings, self._by_command(edit, command, gap, is_explained=bool(failed))] if gap else findings
            )

        return [
            Row(
                path=shown_path(edit.function.path),
                line=edit.line,
                function=edit.function.name,
                change=edit.kind,
                finding=finding_of(edit),
                old_name=edit.old_name,
                compared_in=tuple(f"{shown_path(path)}:{name}" for path, name in own[edit].callers),
                differing_callees=self._called_by(edit, differing) if edit in differing else (),
                changed_callees=self._called_by(edit, edits),
            )
            for edit in edits
        ]

    def _called_by(self, caller: Edit, edits: Sequence[Edit]) -> tuple[str, ...]:
        below = (one for one in edits if any(caller.function in chain for chain in self._calls.chains_to(one)))
        return tuple(one.function.name for one in below)

    def _in_itself_or_callers(self, edit: Edit) -> _Evidence:
        if edit.function.name == MODULE:
            return _Evidence(gap="it is outside any function")
        alone = self._alone(edit.function) if edit.keeps_its_call else None
        if alone and not self._needs_callers(edit):
            is_incomplete = self._verdict(edit.function).lacks in ("time", "coverage")
            return _Evidence(gap=alone.reason) if is_incomplete else _Evidence([alone])
        if not (chains := self._calls.chains_to(edit)):
            return _Evidence([alone]) if alone else self._never_called(edit)
        nearest = [next(filter(self._has_a_verdict, self._stand_ins(chain)), None) for chain in sorted(chains)]
        callers = list(dict.fromkeys(filter(None, nearest)))
        findings = [self._as_seen_in(caller) for caller in callers]
        if alone and edit.kind == "new defaults" and not self._is_called_in_another_way(edit.function):
            findings.insert(0, alone)
        gaps = {"unchecked": "{}", "differed": "it is called in another way; called as before, it differs: {}"}
        gap = gaps[alone.status].format(alone.reason) if alone and alone.status in gaps else _NO_CALLER
        return _Evidence(findings, callers, gap * (None in nearest))

    def _needs_callers(self, edit: Edit) -> bool:
        if not edit.keeps_its_call or edit.kind == "new defaults":
            return True
        return self._verdict(edit.function).lacks == "replay" or self._is_called_in_another_way(edit.function)

    def _is_called_in_another_way(self, function: Function) -> bool:
        """Whether it differs only as agreed with its callers: they pass, or were edited to take, something else."""
        edit = self._edits.get(function)
        if edit is None or not edit.keeps_its_call:
            return edit is not None
        if self._verdict(function).agreed:
            return False
        nearest = {chain[0] if chain else None for chain in self._calls.chains_to(edit)}
        is_expected = nearest <= self._edits.keys() and self._calls.returns_another_form(function)
        return is_expected or self._calls.is_given_other_forms(function)

    def _stand_ins(self, chain: Chain) -> list[Function]:
        """The callers that both versions have, and call in the same way."""
        kept = (one for one in chain if one.name != MODULE and not self._is_called_in_another_way(one))
        return list(kept)[:_MOST_CALLERS]

    def _has_a_verdict(self, function: Function) -> bool:
        return bool(self._calls.recording_of(function)) and self._verdict(function).lacks not in ("replay", "time")

    def _as_seen_in(self, caller: Function) -> Finding:
        finding = self._alone(caller)
        if caller in self._edits:
            return replace(finding, reason=f"as compared in `{caller.name}`", details="")
        return replace(finding, reason=f"as compared in `{caller.name}`: {finding.reason}")

    def _never_called(self, edit: Edit) -> _Evidence:
        """The text of its own file may still show a caller, to be compared on generated inputs."""
        path, name = edit.function
        callers = tuple(Function(path, one) for one in self._modules[path].changes.callers([edit.old_name or name]))
        if nearest := self._stand_ins(callers)[:1]:
            return _Evidence([self._as_seen_in(nearest[0])], nearest)
        status: Literal["unchecked", "skipped"] = "unchecked" if edit.kind == "new signature" else "skipped"
        return _Evidence([Finding(status=status, reason="the command never calls it")])

    def _by_command(self, edit: Edit, command: Finding, why: str, *, is_explained: bool) -> Finding:
        path, run, old = edit.function.path, self._runs.new, self._runs.old
        details = f"Only the command could compare it, as {why}." * (edit.function.name != MODULE)
        idle = sorted(edit.new_lines - run.recording.ran.get(path, set()))
        if path not in {*run.recording.imported, *old.recording.imported}:
            return Finding(status="unchecked", reason="the command never loads this file", details=details)
        if command.status == "differed" and not is_explained and not (idle and len(idle) == len(edit.new_lines)):
            return replace(
                command, reason="the command differs, and no function that was compared does", details=details
            )
        if command.has_other_keys and command.status != "differed":
            return replace(command, reason=OTHER_KEYS, details=details)
        untaken = sorted(edit.old_lines - old.recording.ran.get(path, set()))
        if command.status != "agreed":
            doubt = "differs anyway" if command.status == "differed" else "shows nothing"
        elif idle or untaken:
            doubt = f"never ran line {idle[0]}" if idle else f"never ran line {untaken[0]} of the old version"
        else:
            reason = "the command ran each old and each new line, with the same results"
            return Finding(status="confirmed", reason=reason, details=details)
        return Finding(status="unchecked", reason=f"{why}; and the command {doubt}")

    def _judge_alone(self, function: Function) -> Finding:
        verdict = self._verdict(function)
        finding, blamed = Finding.of(verdict), Function(function.path, verdict.function)
        if verdict.status != "differed":
            return finding
        if blamed != function and blamed in self._edits:
            # To reach the rest of a callee, the check went on to call that alone. It has a row of its own.
            reason = f"its own inputs agreed, but they did not reach all of `{blamed.name}`"
            return Finding(status="unchecked", reason=reason)
        if not self._calls.recording_of(function):
            module = self._module_at(function.path)
            has_other_keys = module is not None and module.derives_other_keys(function.name)
            return Finding(status="unchecked", reason=OTHER_KEYS, has_other_keys=True) if has_other_keys else finding
        if not (self._may_draw and self._runs.keys.change == "resplit"):
            return finding
        held = self._check(function, self._runs.keys.held[0].recording) if self._runs.keys.held else None
        if held and held.status == "differed":
            reason = f"{OTHER_KEYS}; but it also differs when every draw is held at one value: {held.reason}"
            return replace(Finding.of(held), reason=reason, has_other_keys=True)
        same = f"; with every draw held at one value, it {held}" if held and held.agreed else ""
        return Finding(status="unchecked", reason=OTHER_KEYS + same, has_other_keys=True)

    def _verdict(self, function: Function) -> Verdict:
        if function not in self._verdicts:
            self._verdicts[function] = self._check(function, self._calls.recording_of(function))
        return self._verdicts[function]

    def _check(self, function: Function, recording: Recording | None) -> Verdict:
        module = self._module_at(function.path)
        assert module
        others = {
            path: (other.old_text, other.new_text)
            for path, other in self._modules.items()
            if path != function.path and not other.is_added
        }
        texts, repairs = (module.old_text, module.new_text), self._runs.failed_under_jit
        return self._checker.check(
            function.path, *texts, None, recording, others=others, repairs=repairs, root=function.name
        )


def _worst(findings: Iterable[Finding]) -> Finding:
    return min(findings, key=lambda finding: _WORST_FIRST.index(finding.status))
