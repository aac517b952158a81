"""Choose what to examine for a change, and sum the evidence up."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from pathlib import Path

from jaxrewrite.language.names import binds
from jaxrewrite.runner.messages import Snapshot
from jaxrewrite.runner.toplevel import sounds_long
from jaxrewrite.runner.watching import MODULE, statement_key
from jaxrewrite.verify import reproduction
from jaxrewrite.verify.changes import Goal, Subject, goals_in
from jaxrewrite.verify.coverage import Evidence
from jaxrewrite.verify.examination import Differed, Examination
from jaxrewrite.verify.recording import Recording
from jaxrewrite.verify.recording_reader import RecordedCall
from jaxrewrite.verify.regions import Regions
from jaxrewrite.verify.results import Verdict
from jaxrewrite.verify.trials import Job, Trials, Unreachable
from jaxrewrite.verify.workers import OutOfBudget, OutOfTime, Worker, WorkerLost

_MOST_CALLERS = 2
_LAST_STEP = 2
"""The first, second and last steps of a loop are recorded."""
_LEAST_INPUTS = 4
"""That have to agree, and reach every line between them, for a check that is cut short to count."""
_UNCOVERED = {
    "ran": "line {} never ran",
    "true": "the test at line {} was never true",
    "false": "the test at line {} was never false",
    "loops": "the loop at line {} never ran a step",
    "some": "the selection at line {} was always empty",
}


class Inquiry:
    """The check of one change."""

    def __init__(self, job: Job, function: str | None, recording: Recording | None, worker: Worker) -> None:
        self.job, self.recording, self.worker, self.only = job, recording, worker, function
        changes = self.changes = job.changes
        if function:
            reachable = [function, *changes.reachable(changes.before[function])]
            self.changed = [name for name in reachable if name in changes.functions or name not in changes.after] or [
                function
            ]
        else:
            edited = [*changes.functions, *[MODULE] * bool(changes.replaced(MODULE))]
            self.changed = [name for name in edited if name not in job.converting]
            self.changed += [
                name
                for name in changes.readers_of_changed_globals()
                if name not in self.changed and job.assumptions is None
            ]
        self.evidence = Evidence(set().union(*map(changes.goals, self.changed)))
        self.obstacles: list[Unreachable] = []
        self._ran: set[str] = set()
        self._unreachable: set[Subject] = set()
        self._partly = False

    def verdict(self) -> Verdict:
        if not self.changed:
            return Verdict(
                status="unchecked", reason="no function and no top-level code differs between the two versions"
            )
        try:
            for subject, thorough in self._subjects():
                self._examine(subject, thorough)
        except Differed as differed:
            case, module = differed.draft.case(), self._module_name()
            return self._verdict(
                status="differed",
                reason=str(differed),
                function=differed.subject.function,
                example=reproduction.example(case, module),
                reproduction=reproduction.script(case, differed.subject, module, differed.stage),
            )
        except Unreachable as obstacle:
            return self._verdict(status="unchecked", reason=str(obstacle), advice=obstacle.advice)
        except OutOfTime as end:
            return self._cut_short(end)
        return self._sum_up()

    def _cut_short(self, end: OutOfTime) -> Verdict:
        self.evidence.note(f"Fewer inputs than usual were tried, as {end}.")
        if self.evidence.informative >= _LEAST_INPUTS and (verdict := self._sum_up()).agreed:
            return verdict
        if isinstance(end, OutOfBudget):
            return self._verdict(status="unchecked", reason=str(end), lacks="budget")
        return self._verdict(status="unchecked", reason=str(end), advice="--timeout gives it longer.", lacks="time")

    def _calls(self, subject: Subject) -> list[RecordedCall]:
        return self.recording.calls(self.job.path, subject.function, subject.statement) if self.recording else []

    def _resumed(self, subject: Subject) -> Snapshot | None:
        """A recorded call, with the arguments that a replaced loop carries as its last step found them."""
        calls, is_whole = self._calls(subject), subject.statement is None and subject.function in self.changed
        for loop in self.changes.replaced(subject.function) if calls and is_whole else ():
            if self.recording and isinstance(loop, ast.For | ast.While):
                steps = self.recording.calls(self.job.path, subject.function, statement_key(loop.body[0]))
                if len(steps) > _LAST_STEP and (found := calls[0].with_values_of(steps[_LAST_STEP], binds(loop.body))):
                    return found
        return None

    def _open(self, function: str) -> list[Goal]:
        return self.evidence.missing(self.changes.goals(function))

    def _subjects(self) -> Iterator[tuple[Subject, bool]]:
        """Each with whether it deserves the full search, given what the earlier ones have covered."""
        changes = self.changes
        if self.only and not changes.obstacle(self.only):
            yield changes.whole(self.only), not self.job.repairs
        elif not self.only:
            callable_ = [name for name in self.changed if not changes.obstacle(name)]
            roots = [name for name in callable_ if not any(changes.calls(other, name) for other in callable_)]
            callers = [
                name for name in changes.callers(self.changed) if not changes.obstacle(name) and not sounds_long(name)
            ]
            callers.sort(key=lambda name: not self._calls(changes.whole(name)))
            # A difference is then laid to the callee that has it. Guessed inputs are too weak to come first.
            callees = [name for name in callable_ if name not in roots]
            callees.sort(key=lambda name: len(changes.reachable(changes.before[name])))
            recorded = [name for name in callees if self._calls(changes.whole(name))]
            yield from ((changes.whole(name), False) for name in recorded)
            for name in roots:
                yield changes.whole(name), True
            for name in callers[:_MOST_CALLERS]:
                yield changes.whole(name), bool(self.evidence.missing())
            for name in (name for name in callees if name not in recorded or self._open(name)):
                yield changes.whole(name), bool(self._open(name))
        for name in self.changed:
            if self._open(name) and name not in self._ran and (name == MODULE or name in changes.after):
                narrow, wide = (Regions(changes).of(name, widen=widen) for widen in (False, True))
                for region, wider in zip(narrow, wide, strict=True):
                    if not self._calls(region) and wider.old != region.old:
                        yield wider, True
                    if self.evidence.missing(goals_in(region.definition.body) & self.evidence.required):
                        yield region, True
            if name == MODULE and self._open(name) and self.obstacles:
                # A script's loop may fix more steps than a check can wait for.
                yield from ((region, True) for region in Regions(changes, by_step=True).of(name, widen=False))
            if (
                self._open(name)
                and self.only
                and name != self.only
                and name in changes.after
                and not changes.obstacle(name)
            ):
                yield changes.whole(name), True

    def _examine(self, subject: Subject, thorough: bool) -> None:
        bodies = [
            subject.definition.body,
            *(self.changes.before[name].body for name in self.changes.reachable(subject.definition)),
        ]
        try:
            trials = Trials(self.job, subject, self._calls(subject), self.worker)
            try:
                examination = Examination(trials, self.evidence, goals_in(s for body in bodies for s in body))
                examination.run(thorough=thorough, resumed=self._resumed(subject))
            except OutOfTime:
                self._ran.add(subject.function)
                raise
            finally:
                self.evidence.imported |= trials.imported
            self._ran.add(subject.function)
            self._partly |= subject.statement is not None
        except WorkerLost as lost:
            self.obstacles.append(Unreachable(f"the original {lost}"))
        except Unreachable as obstacle:
            if obstacle.decisive:
                raise
            self.obstacles.append(obstacle)
            self._unreachable.add(subject)

    def _sum_up(self) -> Verdict:
        evidence, missing = self.evidence, self.evidence.missing()
        if self.obstacles and (missing or not self._ran):
            first = self.obstacles[0]
            return self._verdict(status="unchecked", reason=str(first), advice=first.advice, lacks="replay")
        advice = "Pass --run with a command that gets there."
        if not self._ran:
            why = next(filter(None, map(self.changes.obstacle, self.changed)), "it cannot be called")
            reason = f"the changed code cannot be run on its own, as {why}"
            return self._verdict(status="unchecked", reason=reason, lacks="replay")
        if not evidence.informative:
            return self._verdict(
                status="unchecked", reason="the original gave no finite result on any input", advice=advice
            )
        if missing:
            (line, _), tag = min(missing, key=lambda goal: (goal[0][0], goal[1] != "ran"))
            return self._verdict(
                status="unchecked",
                reason=f"{_UNCOVERED[tag].format(line)}, though all inputs agreed",
                advice=advice,
                lacks="coverage",
            )
        if len(evidence.digests) == 1 and evidence.informative > 1:
            return self._verdict(
                status="unchecked", reason="the original gave one and the same result on every input", advice=advice
            )
        # A recording that was of no use for the whole may have been for a part.
        made_up_for = self._unreachable if self._partly and evidence.inputs["recorded"] else set()
        for note in (note for subject, note in evidence.unused_recordings.items() if subject not in made_up_for):
            evidence.note(note)
        evidence.notes += [
            f"Only the changed lines were checked, because {o}" for o in self.obstacles[:1] if self._partly
        ]
        if evidence.loss:
            evidence.notes.append(
                f"JAX works in 32 bits here, which moves the results by up to {evidence.loss:.1e} of their "
                "size. Set JAX_ENABLE_X64=1 to keep 64."
            )
        return self._verdict(status="agreed")

    def _verdict(self, **fields: object) -> Verdict:
        evidence = self.evidence
        common = {
            "function": self.only or self.changed[0],
            "recorded": evidence.inputs["recorded"],
            "replayed": evidence.inputs["replayed"],
            "generated": evidence.inputs["generated"],
            "devices": self.worker.devices,
            "notes": (*evidence.assumed.values(), *evidence.notes) if fields["status"] == "agreed" else (),
            "jittable": evidence.jittable,
            "imported": tuple(sorted(evidence.imported)),
        }
        return Verdict(**(common | fields))  # type: ignore[arg-type]

    def _module_name(self) -> str:
        path = Path(self.job.path)
        if path.suffix.lower() == ".ipynb":
            return ""
        parts = [] if path.stem == "__init__" else [path.stem]
        while (path.parent / "__init__.py").is_file() and path.parent != path:
            path = path.parent
            parts.insert(0, path.name)
        return ".".join(re.sub(r"\W|^(?=\d)", "_", part) for part in parts)
