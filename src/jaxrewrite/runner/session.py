"""Answer a trial: run the original, then whichever comparisons were asked for, on each device."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Literal

import jax
import numpy as np

from . import comparing
from .building import Call
from .calling import error_sites, is_deliberate, running
from .comparing import Tolerance, View
from .loading import Project, one_line
from .messages import Case, Difference, Load, Outcome, Refused, Restage, Restaged, Snapshot, Trial, Witness
from .probes import Exhausted
from .sides import Inconclusive, Mode, Sides
from .stages import Stages, results
from .witness import frames_of, is_refusal, needs_concrete_values

_FUEL_TO_TRACE = 40_000
_NO_FLOAT64 = ("tpu", "metal")


def _effects(view: View, trial: Trial) -> View:
    """What the call gave, without the arguments that it left alone."""
    given = {value.data.tobytes() for value in trial.case.values.values() if value.data is not None}

    def is_effect(path: str, leaf: Any) -> bool:
        if path.startswith(("result", "output")):
            return not isinstance(leaf, str) or leaf not in ("None", "''")
        return not isinstance(leaf, str) and np.asarray(leaf).tobytes() not in given

    return {path: leaf for path, leaf in view.items() if is_effect(path, leaf)}


class Session:
    def __init__(self, load: Load, project: Project, devices: Sequence[Any], announce: Callable[[bool], None]) -> None:
        self.project, self.devices = project, devices
        self.sides = Sides(load, project, announce)
        self.stages = Stages(self.sides, load.ported, narrows=load.ported or load.narrows)
        self._least_mode = Mode.AS_WRITTEN

    def run(self, trial: Trial) -> Outcome:
        narrow = [d for d in self.devices if d.platform.lower() in _NO_FLOAT64 and jax.config.read("jax_enable_x64")]
        devices = [device for device in self.devices if device not in narrow] or jax.devices("cpu")[:1]
        for device in devices:
            with jax.default_device(device), np.errstate(all="ignore"):
                outcome = self._run_here(trial)
                if outcome.difference and device.platform != "cpu":
                    outcome = self._with_exact_products(trial, outcome, device.platform)
            if outcome.difference and len(devices) > 1:
                text = f"on {device.platform}:{device.id}, {outcome.difference.text}"
                outcome.difference = dataclasses.replace(outcome.difference, text=text)
            if outcome.difference or not outcome.compared:
                break
        outcome.notes += tuple(f"It was not checked on {device.platform}, which has no float64." for device in narrow)
        return outcome

    def _with_exact_products(self, trial: Trial, outcome: Outcome, platform: str) -> Outcome:
        """An accelerator rounds a product's factors. That excuses a difference only if it moves the original too."""
        try:
            rounded = self.sides.again(lambda: self.sides.original(trial.case))
            with jax.default_matmul_precision("highest"):
                exact, precise = self._run_here(trial), self.sides.again(lambda: self.sides.original(trial.case))
        except Inconclusive:
            return outcome
        if exact.difference or not comparing.mismatch(precise, rounded, Tolerance(single=True)):
            return outcome
        exact.notes += (
            f"On {platform} both versions depend on how products are rounded, so they were compared exactly.",
        )
        return exact

    def _against(self, trial: Trial, expected: Snapshot) -> Outcome:
        sides, case = self.sides, Case(tuple(expected.nodes.items()), (), (), expected.values)
        sides.prepare(trial.case, trial.fuel, Mode.AS_WRITTEN)
        sides.announce(False)
        with running(sides.old.version):
            built = Call(sides.old.version, sides.old.function, case, sides.leaves(case)).arguments["result"]
        want = comparing.settle(dict(comparing.flatten(built, "result")))
        outcome = Outcome("returned", compared=True, finite=comparing.finite_share(want), digest=comparing.digest(want))
        try:
            found = comparing.mismatch(want, results(sides.rewrite(trial.case)), Tolerance(single=True))
            outcome.difference = Difference("eager", found.text) if found else None
        except (Exception, SystemExit, Exhausted) as error:
            outcome.difference = Difference("eager", f"the rewrite raises {one_line(error)}", "raised")
        return outcome

    def witness(self, request: Witness) -> Refused | None:
        side, case = self.sides.new, request.case
        self.sides.prepare(case, self.sides.fuel or 4000, Mode.AS_WRITTEN)
        self.sides.announce(False)
        error = side.error_with(case, self.sides.leaves(case), request.traced)
        if error is None:
            return None
        # Any other error may come from the input, or from calling it out of its context, unless the original has none.
        is_sure = is_refusal(error) or self._attempt(Trial(case), Mode.DISABLE_JIT).status == "returned"
        return Refused(one_line(error, 300), frames_of(error, self.project.path_of), is_refusal(error), is_sure)

    def restage(self, request: Restage) -> Restaged:
        self.sides.prepare(request.case, _FUEL_TO_TRACE, Mode.WITHOUT_DECORATORS)
        self.sides.probe.skip_jit = False
        leaves = self.sides.leaves(request.case)
        return Restaged(self.sides.old.better_static(request.case, leaves, self.project.path_of))

    def _run_here(self, trial: Trial) -> Outcome:
        """The original mostly runs without `jit`: a cached trace runs no probes, and a new one unrolls."""
        if trial.expected:
            return self._against(trial, trial.expected)
        shortcut = self.sides.probe.has_jit and "traceable" not in trial.stages
        mode = max(self._least_mode, Mode.WITHOUT_DECORATORS if shortcut else Mode.AS_WRITTEN)
        outcome = self._attempt(trial, mode)
        if outcome.difference and mode > self._least_mode == Mode.AS_WRITTEN:
            # Only the original as written can convict.
            confirmed = self._attempt(trial, Mode.AS_WRITTEN)
            confirmed.trace.reached |= outcome.trace.reached
            return confirmed
        return outcome

    def _attempt(self, trial: Trial, mode: Mode, *, failed_before: bool = False) -> Outcome:
        sides = self.sides
        sides.announce(True)
        try:
            sides.probe.bounded = trial.bounded
            sides.prepare(trial.case, trial.fuel, mode)
            want = sides.original(trial.case)
        except Exhausted:
            return Outcome("exhausted", sides.probe.trace, "it ran for too long")
        except (Exception, SystemExit) as error:
            if mode < Mode.DISABLE_JIT and needs_concrete_values(error):
                looser = Mode(mode + 1) if sides.probe.has_jit else Mode.DISABLE_JIT
                return self._attempt(trial, looser, failed_before=True)
            return self._raised(trial, error, failed_before or self.stages.original_fails_as_written)
        if failed_before:
            self._least_mode, self.stages.original_fails_as_written = mode, True
        outcome = Outcome("returned", sides.probe.trace)
        outcome.finite, outcome.digest = comparing.finite_share(results(want)), comparing.digest(_effects(want, trial))
        if trial.stages and not any(site in trial.bounded for site, _ in outcome.trace.overruns):
            try:
                outcome.difference = self._compare(trial, want, outcome)
                outcome.compared = True
            except Inconclusive:
                pass
        return outcome

    def _raised(self, trial: Trial, error: BaseException, fails_as_written: bool) -> Outcome:
        sides, deliberate = self.sides, is_deliberate(error, self.project)
        outcome = Outcome("refused" if deliberate else "failed", sides.probe.trace, one_line(error, 400))
        outcome.error_sites = error_sites(error, sides.old.version)
        if isinstance(error, NameError) and (cause := sides.old.version.failures.get(error.name or "")):
            outcome.error, outcome.in_module = cause, True
        if not deliberate or not trial.stages:
            return outcome
        sides.announce(False)
        outcome.compared = True
        try:
            sides.rewrite(trial.case)
            instead = "returns"
        except (Exception, SystemExit, Exhausted) as other:
            # TorchScript wraps the user's exception in one of its own.
            if one_line(other, 400) == outcome.error or one_line(error) in str(other):
                return outcome
            if fails_as_written and needs_concrete_values(other):
                return dataclasses.replace(outcome, compared=False)
            instead = f"raises {one_line(other)}"
        outcome.difference = Difference("eager", f"the original raises {one_line(error)}, and the rewrite {instead}")
        return outcome

    def _compare(self, trial: Trial, want: View, outcome: Outcome) -> Difference | None:
        for stage in trial.stages:
            self.sides.announce(False)
            try:
                if found := getattr(self.stages, stage)(trial, want, outcome):
                    return Difference(stage, found.text, "nan" if found.only_nan else "result", found.in_form)
            except Inconclusive:
                if stage == trial.stages[0]:
                    raise
            except Exhausted:
                return Difference(stage, "the rewrite prints without end")
            except (Exception, SystemExit) as error:
                # With jit disabled, the original's own lax loop never traced its body on this empty array.
                if self.sides.mode is Mode.DISABLE_JIT and "with size 0" in str(error):
                    raise Inconclusive from None
                doing = {"gradient": " when differentiated", "repeat": " on a second call"}.get(stage, "")
                stuck = stage == "eager" and needs_concrete_values(error) and self.stages.original_fails_as_written
                text = f"the rewrite raises{doing}: {one_line(error)}"
                kind: Literal["still fails", "raised"] = "still fails" if stuck else "raised"
                return Difference(stage, text, kind, error=one_line(error), needs_values=needs_concrete_values(error))
        return None
