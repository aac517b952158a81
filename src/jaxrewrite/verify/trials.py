"""Run drafts of one subject in a worker."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from jaxrewrite.assumptions import Assumption
from jaxrewrite.model import Parameter
from jaxrewrite.runner.messages import Failure, Library, Load, Loaded, Outcome, Peek, Snapshot, Stage, Text, Trial
from jaxrewrite.runner.toplevel import TopLevel, free_in
from jaxrewrite.runner.watching import MODULE
from jaxrewrite.verify.assumptions import Limits
from jaxrewrite.verify.changes import Changes, Subject
from jaxrewrite.verify.inputs.drafts import Draft, fingerprint
from jaxrewrite.verify.inputs.guessing import Guesser
from jaxrewrite.verify.inputs.usage.reader import read_usage
from jaxrewrite.verify.inputs.usage.unknowns import Demands
from jaxrewrite.verify.recording_reader import RecordedCall
from jaxrewrite.verify.region_inputs import LeadUp
from jaxrewrite.verify.workers import Worker, WorkerLost

_MOST_LOSSES = 2
_MOST_SHAPES = 14
_NUMPY_DISCOUNT = 25
"""A statement on NumPy scalars is about this much cheaper than one that dispatches to JAX."""


class Unreachable(Exception):
    """The subject cannot be run at all. The text says why."""

    def __init__(self, reason: str, advice: str = "", *, decisive: bool = False) -> None:
        super().__init__(reason)
        self.advice = advice
        self.decisive = decisive
        """Whether it casts doubt on the rewrite, so that no other subject can make up for it."""


@dataclass(frozen=True, kw_only=True)
class Job:
    """The module, and what the rewrite declares."""

    path: str
    texts: tuple[str, ...]
    originals: int = 1
    """How many of the first texts are the old one."""
    others: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The texts, version by version, of the other files that change."""
    converting: tuple[str, ...] = ()
    """The functions that only convert a result back, and need not be run."""
    changes: Changes
    assumptions: tuple[Assumption, ...] | None = None
    """None for a rewrite made by hand, which comes with no list of them."""
    ported: bool = False
    repairs: bool = False
    """Whether the original fails under jit, so that what NumPy or Python computed in it is now JAX's to compute."""
    parameters: tuple[Parameter, ...] = ()
    gives_up_gradients: bool = False
    seed: int = 0


def _large_integers(top: TopLevel) -> set[str]:
    found = set()
    for statement, bound in zip(top.statements, top.binds, strict=True):
        if isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value:
            values = getattr(statement.value, "elts", [statement.value])
            if all(isinstance(v, ast.Constant) and type(v.value) is int and v.value > 8 for v in values):
                found |= bound
    return found


def _array_library(top: TopLevel, read: set[str], ported: bool) -> Library:
    """Whose arrays the code expects: by what it uses itself, or else by what its module imports."""
    used, imported = ({top.imports.get(name, "").partition(".")[0] for name in names} for names in (read, top.names))
    if "jax" not in used and "torch" in used:
        return "torch"
    if "jax" in used or ("jax" in imported and not ported):
        return "jax"
    return "torch" if "torch" in imported else "numpy" if ported or "numpy" in imported else "jax"


def _as_callers_pass(facts: Demands, parameters: Iterable[Parameter]) -> None:
    for parameter in parameters:
        hole = facts.holes.get(parameter.name)
        if hole and not (hole.parts or hole.element or hole.keys or hole.attributes):
            hole.rank = parameter.rank if hole.rank is None else hole.rank
            if parameter.dtype in ("int", "bool"):
                hole.roles.add("integer" if parameter.dtype == "int" else "mask")


def _shapes_of(draft: Draft) -> object:
    return tuple(map(draft.shape, draft.live(arrays=True)))


class Trials:
    def __init__(self, job: Job, subject: Subject, calls: list[RecordedCall], worker: Worker) -> None:
        self.job, self.subject, self.calls, self.worker = job, subject, calls, worker
        self.spent = 0.0
        """Statements of the original run so far. Budgets count these, so that a verdict repeats."""
        self.fuel = 4000
        self.cpu_seconds = min(30.0, worker.settings.time_limit / 4)
        self._losses = 0
        self._shapes: set[object] = set()
        self.imported: set[str] = set()
        self._probed: dict[tuple[int, int], Outcome] = {}
        top, read = job.changes.top, job.changes.globals_read(subject)
        if missing := top.undefined(free_in(subject.definition)):
            listed = ", ".join(f"`{name}`" for name in missing[:4])
            raise Unreachable(
                f"{listed} {'is' if len(missing) == 1 else 'are'} not defined",
                "Check it in the module that it belongs to.",
            )
        self._load = Load(
            path=job.path,
            root=str(worker.settings.root.resolve()),
            versions=tuple(
                Text(
                    text,
                    subject.old if k < job.originals else subject.new,
                    tuple((path, texts[k]) for path, texts in job.others.items()),
                    is_as_meant=k == 0 and not job.ported,
                )
                for k, text in enumerate(job.texts)
            ),
            search_path=calls[0].search_path if calls else (),
            x64=calls[0].x64 if calls else None,
            settings=tuple(calls[0].settings.items()) if calls else (),
            ported=job.ported,
            narrows=job.repairs,
        )
        worker.use_flags(calls[0].xla_flags if calls else "")
        try:
            loaded = self._ensure_loaded()
        except WorkerLost as lost:
            raise Unreachable(
                f"importing the {'original' if lost.in_original else 'rewritten'} module {lost}", decisive=True
            ) from None
        recorded = set(calls[0].snapshot.nodes) if calls else set()
        self.globals = tuple(sorted(read & {*loaded.withheld, *top.rebound, *recorded.intersection(loaded.failed)}))
        self.invented = sorted(read.intersection(loaded.withheld) - recorded)
        """Globals that the module would compute, and that get generated values instead."""
        self.large_constants = sorted(read & _large_integers(top))
        """Globals such as `STEPS = 5000`, which can be lowered in both versions if the original is too slow."""
        library = _array_library(top, read, job.ported)
        self.weight = 1 / _NUMPY_DISCOUNT if library in ("numpy", "torch") else 1.0
        self.facts = read_usage(job.texts[0], subject.definition, subject.owner, self.globals)
        if subject.statement is None:
            _as_callers_pass(self.facts, (one for one in job.parameters if one.function == subject.function))
        self.limits = Limits(job.assumptions, self.facts, subject.function, job.changes.old)
        self.guesser = Guesser(self.facts, replace(subject.signature, globals=self.globals), library, loaded.x64)
        self._lead_up = LeadUp(job.texts[0], subject) if subject.statement is not None else None

    def can_spend(self, total: float) -> bool:
        """On a slow machine, fewer inputs and a verdict are better than the time limit."""
        return self.spent < total and self.worker.seconds_left > self.worker.settings.time_limit * 0.3

    def can_compile_for(self, draft: Draft) -> bool:
        """Each new set of shapes compiles every eager operation again."""
        return _shapes_of(draft) in self._shapes or len(self._shapes) < _MOST_SHAPES

    def _ensure_loaded(self) -> Loaded:
        if self.worker.loaded is not self._load:
            self._loaded: Loaded = self._answer(self._load, 2 * self.cpu_seconds)
            if problem := self._loaded.problem:
                raise Unreachable(
                    problem if self._loaded.in_original else f"in the rewrite, {problem}",
                    decisive=not self._loaded.in_original,
                )
            self.worker.loaded = self._load
        return self._loaded

    def _answer(self, request: object, cpu_seconds: float) -> Any:
        answer = self.worker.ask(request, cpu_seconds)
        if isinstance(answer, Failure):
            raise Unreachable(f"the check itself failed with {answer.text}", decisive=True)
        return answer

    def ask(self, request: object, cpu_seconds: float | None = None) -> Any:
        self._ensure_loaded()
        return self._answer(request, cpu_seconds or self.cpu_seconds)

    def recorded_drafts(self) -> list[Draft]:
        return [self.draft_of(call.snapshot) for call in self.calls]

    def draft_of(self, snapshot: Snapshot) -> Draft:
        return self._as_the_code_fixes(self.guesser.recorded(snapshot))

    def _as_the_code_fixes(self, draft: Draft) -> Draft:
        return replace(self._lead_up.imposed_on(draft) if self._lead_up else draft, seed=self.job.seed)

    def generated_draft(self) -> Draft:
        """Values that the module itself gives to the inputs are better than guesses."""
        known = {*self.globals, *(self.subject.signature.positional if self.subject.function == MODULE else ())}
        snapshot = self.ask(Peek(tuple(sorted(known)))) if known else Snapshot({}, {})
        draft = self.guesser.recorded(snapshot) if snapshot.nodes else self.guesser.generated()
        return self._as_the_code_fixes(replace(draft, recorded=False))

    def run(self, draft: Draft, stages: Iterable[Stage] = (), *, exact: bool = False) -> Outcome:
        """With no stages only the original runs. No assumption excuses an `exact` draft, a real call."""
        stages = tuple(s for s in stages if s != "gradient" or not self.job.gives_up_gradients)
        case, fuel = draft.case(), int(self.fuel / self.weight)
        key = fingerprint(case), fuel
        if key in self._probed and (not stages or self._probed[key].status in ("failed", "exhausted")):
            return replace(self._probed[key], compared=False, difference=None)
        try:
            trial = Trial(case, stages, fuel, self.limits.concrete(draft), () if exact else tuple(self.limits.bounded))
            outcome: Outcome = self.ask(trial)
        except WorkerLost as lost:
            self._losses += 1
            if not lost.in_original or self._losses >= _MOST_LOSSES:
                who = "the original" if lost.in_original else "on an input that the original handles, the rewrite"
                raise Unreachable(f"{who} {lost}", decisive=not lost.in_original) from None
            outcome = Outcome("exhausted", error=f"it {lost}")
        self.spent += (outcome.trace.steps * self.weight + 5) * (1 + 4 * ("gradient" in stages and not self.job.ported))
        self._probed[key] = outcome
        self._shapes.update([_shapes_of(draft)] if outcome.compared else [])
        self.imported.update(outcome.imported)
        return outcome
