"""Compare two loaded versions on one case."""

from __future__ import annotations

import ast
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from . import comparing
from .building import FLAX_PATH, Call, Leaves, flax_variables, materialise
from .calling import error_sites, is_deliberate, needs_concrete_values, running
from .comparing import Tolerance, View, flatten, is_float, mismatch, settle
from .loading import LoadError, Project, Version, one_line
from .messages import Case, Difference, Load, Outcome, Stage, Trial
from .probes import Exhausted, Probe
from .rounding import jitter
from .toplevel import dotted
from .tracing import Transformed

_SINGLE = float(np.finfo("float32").eps)
_ROUNDINGS = 4


class _Unstable(Exception):
    """Rounding alone changes what the original gives here, so the case shows nothing."""


class Session:
    def __init__(
        self, load: Load, project: Project, devices: Sequence[Any], announce: Callable[[bool], None]
    ) -> None:
        self.project, self.devices, self.announce, self.ported = project, devices, announce, load.ported
        self.probe = Probe()
        self.versions: list[Transformed] = []
        name = project.enter(load.path, load.root, load.search_path)
        for index, text in enumerate(load.versions):
            announce(index == 0)
            version = Version(name, load.path, text, f"version {index}", None if index else self.probe)
            if fatal := version.top.fatal():
                raise LoadError(fatal)
            with running(version):
                self.versions.append(Transformed(version, version.function()))
        self.old, self.new = self.versions[0], self.versions[-1]
        old, new = (settle(dict(flatten(side.version.state(), ""))) for side in (self.old, self.new))
        self._shared_state = [
            name
            for name in self.old.version.state()
            if f"[{name!r}]" in new and not mismatch(*({p: v for p, v in view.items() if p.startswith(f"[{name!r}]")} for view in (old, new)), Tolerance())  # type: ignore[call-arg]
        ]
        """The globals that start out alike. One that a person changed shows in the results, or not at all."""
        self._has_jit = any(
            "jit" in dotted(node) for statement in self.old.version.defined() for node in ast.walk(statement)
        )
        self._fails_under_jit = False
        self._static: dict[tuple[str, ...], frozenset[str] | None] = {}
        self._typical: dict[str, float] = {}
        self._flax: Any = None
        self._fuel = 0

    def leaves(self, case: Case, salt: int = 0, epsilon: float = 0) -> Leaves:
        values = case.values
        if salt:
            values = {
                path: (
                    value
                    if value.library == "python"
                    else dataclasses.replace(value, data=_jitter_input(value, salt, epsilon))
                )
                for path, value in values.items()
            }
        return {path: materialise(value) for path, value in values.items()} | (
            {FLAX_PATH: self._flax} if self._flax else {}
        )

    def prepare(self, case: Case) -> None:
        self._flax = None
        if "FlaxVariables()" in repr((case.positional, case.keywords, case.globals)):
            with running(self.old.version):
                self._flax = flax_variables(
                    Call(self.old.version, self.old.function, case, self.leaves(case))
                )

    def run(self, trial: Trial) -> Outcome:
        for device in self.devices:
            with jax.default_device(device), np.errstate(all="ignore"):
                outcome = self._run_here(trial)
                if outcome.difference and device.platform != "cpu":
                    with jax.default_matmul_precision("highest"):
                        exact = self._run_here(trial)
                    if not exact.difference:
                        outcome = exact
                        outcome.notes += (f"On {device.platform} it agrees only with TF32 turned off.",)
            if outcome.difference and len(self.devices) > 1:
                text = f"on {device.platform}:{device.id}, {outcome.difference.text}"
                outcome.difference = dataclasses.replace(outcome.difference, text=text)
            if outcome.difference or not outcome.compared:
                break
        return outcome

    def _run_here(self, trial: Trial) -> Outcome:
        # A cached trace runs no probes, and each new shape would be unrolled and compiled at length.
        skip_jit = self._fails_under_jit or (self._has_jit and "traceable" not in trial.stages)
        outcome = self._attempt(trial, skip_jit)
        if (
            skip_jit
            and not self._fails_under_jit
            and (outcome.difference or "zero-length scan" in outcome.error)
        ):
            # Without its `jit` the original is only a stand-in for itself.
            confirmed = self._attempt(trial, False)
            confirmed.trace.reached |= outcome.trace.reached
            return confirmed
        return outcome

    def _attempt(self, trial: Trial, disable_jit: bool) -> Outcome:
        case, self._fuel, self._disable_jit = trial.case, trial.fuel, disable_jit
        self.announce(True)
        try:
            self.probe.reset(trial.fuel)
            self.prepare(case)
            want = self._original(case)
        except Exhausted:
            return Outcome("exhausted", self.probe.trace, "it ran for too long")
        except (Exception, SystemExit) as error:
            if not disable_jit and needs_concrete_values(error):
                before = self._fails_under_jit
                self._fails_under_jit = True
                retried = self._attempt(trial, True)
                self._fails_under_jit = before or retried.status == "returned"
                return retried
            return self._raised(trial, error)
        returned = {path: leaf for path, leaf in want.items() if path.startswith("result")}
        outcome = Outcome("returned", self.probe.trace, needs_disable_jit=self._fails_under_jit)
        outcome.finite, outcome.digest = comparing.finite_share(returned), comparing.digest(want)
        if trial.stages and not (trial.within_bounds and outcome.trace.overruns):
            try:
                outcome.difference = self._compare(trial, want, outcome)
                outcome.compared = True
            except _Unstable:
                pass
        return outcome

    def _observe(self, side: Transformed, case: Case, leaves: Leaves, times: int = 1) -> View:
        """Everything that a caller can see: results, arguments, globals and output."""
        with running(side.version) as output:
            call = Call(side.version, side.function, case, leaves)
            for _ in range(times):
                view = settle(dict(flatten(call(), "result")))
            for name, value in call.arguments.items():
                view.update(flatten(value, f"argument {name}"))
            state = side.version.state()
            for name in self._shared_state:
                view.update(flatten(state[name], f"global {name}"))
        return settle(view) | {"output": repr(output.getvalue())}

    def _original(self, case: Case, salt: int = 0, epsilon: float = 0, times: int = 1) -> View:
        leaves = self.leaves(case, salt, epsilon)
        paths = {id(leaf): path for path, leaf in leaves.items()}
        self.probe.reset(self._fuel * times, paths, salt=salt, epsilon=epsilon)
        with jax.disable_jit(self._disable_jit or (bool(salt) and self._has_jit)):
            return self._observe(self.old, case, leaves, times)

    def _raised(self, trial: Trial, error: BaseException) -> Outcome:
        deliberate = is_deliberate(error, self.project)
        outcome = Outcome("refused" if deliberate else "failed", self.probe.trace, one_line(error, 400))
        outcome.error_sites = error_sites(error, self.old.version)
        if isinstance(error, NameError):
            outcome.error = self.old.version.failures.get(getattr(error, "name", ""), outcome.error)
        if deliberate and trial.stages:
            self.announce(False)
            outcome.compared = True
            try:
                self._observe(self.new, trial.case, self.leaves(trial.case))
                instead = "returns"
            except (Exception, SystemExit) as other:
                if one_line(other, 400) == outcome.error or (one_line(error) in str(other)):
                    return outcome
                instead = f"raises {one_line(other)}"
                if self._fails_under_jit and needs_concrete_values(other):
                    outcome.compared = False
                    return outcome
            outcome.difference = Difference(
                "eager", f"the original raises {one_line(error)}, and the rewrite {instead}"
            )
        return outcome

    def _compare(self, trial: Trial, want: View, outcome: Outcome) -> Difference | None:
        steps: dict[Stage, Callable[[Trial, View, Outcome], str | None]] = {
            "eager": self._eager,
            "repeat": self._repeat,
            "traceable": self._traceable,
            "jit": self._jit,
            "gradient": self._gradient,
        }
        for stage in (stage for stage in steps if stage in trial.stages):
            self.announce(False)
            try:
                if text := steps[stage](trial, want, outcome):
                    return Difference(stage, text)
            except _Unstable:
                if stage == "eager":
                    raise
            except Exhausted:
                return Difference(stage, "the rewrite runs or prints without end", "raised")
            except (Exception, SystemExit) as error:
                doing = {"gradient": " when differentiated", "repeat": " on a second call"}.get(stage, "")
                text = f"the rewrite raises{doing}: {one_line(error)}"
                stuck = stage == "eager" and self._fails_under_jit and needs_concrete_values(error)
                return Difference(stage, text, "still fails" if stuck else "raised")
        return None

    def _eager(self, trial: Trial, want: View, outcome: Outcome) -> str | None:
        got = self._observe(self.new, trial.case, self.leaves(trial.case))
        narrow = self.ported and not jax.config.read("jax_enable_x64")
        for path, leaf in want.items() if narrow else ():
            if is_float(leaf) and is_float(got.get(path)) and comparing.magnitude(leaf):
                loss = comparing.distance(leaf, got[path]) / comparing.magnitude(leaf)
                outcome.loss = max(outcome.loss, loss if np.isfinite(loss) else 0)
        return self._judge(
            trial.case, want, got, lambda *rounding: self._original(trial.case, *rounding), narrow=narrow
        )

    def _repeat(self, trial: Trial, want: View, outcome: Outcome) -> str | None:
        def twice(salt: int = 0, epsilon: float = 0) -> View:
            return self._original(trial.case, salt, epsilon, times=2)

        want = self._of_original(twice)
        got = self._observe(self.new, trial.case, self.leaves(trial.case), times=2)
        text = self._judge(
            trial.case, want, got, twice, narrow=self.ported and not jax.config.read("jax_enable_x64")
        )
        return text and f"on a second call, {text}"

    def _least_static(self, case: Case) -> frozenset[str] | None:
        key = tuple(f"{path} {value.library}" for path, value in case.values.items())
        if key not in self._static:
            torch = any(value.library == "torch" for value in case.values.values())
            self._static[key] = None if torch else self.new.least_static(case, self.leaves(case))
        return self._static[key]

    def _original_traces(self, case: Case, static: frozenset[str]) -> bool:
        self.probe.reset(self._fuel)
        return not self._fails_under_jit and not self._of_original(
            lambda: self.old.trace_error(case, self.leaves(case), static)
        )

    def _traceable(self, trial: Trial, want: View, outcome: Outcome) -> str | None:
        """Callers jit from outside, so whatever the original lets be traced must stay so."""
        case, static = trial.case, self._least_static(trial.case)
        outcome.jittable = static is not None
        scalars = frozenset(path for path, value in case.values.items() if value.library == "python")
        if any(value.library == "torch" for value in case.values.values()):
            outcome.jittable = None
        elif static is None:
            if not set(trial.concrete) - scalars and self._original_traces(case, scalars):
                error = self.new.trace_error(case, self.leaves(case), scalars)
                return error and f"the original works under jit, and the rewrite raises {one_line(error)}"
        else:
            for path in sorted(static - set(trial.concrete)):
                if self._original_traces(case, scalars - {path}):
                    return f"the original lets `{path}` be traced, and the rewrite needs its value"
        return None

    def _jit(self, trial: Trial, want: View, outcome: Outcome) -> str | None:
        case, static = trial.case, self._least_static(trial.case)
        if static is None:
            return None
        try:
            got = self.new.under_jit(case, self.leaves(case), static)
        except Exception as error:
            if trial.concrete or not self._original_traces(case, static):
                return None
            return f"the original works under jit, and the rewrite raises {one_line(error)}"

        def results(view: View) -> View:
            return {path: leaf for path, leaf in view.items() if path.startswith("result")}

        narrow = not jax.config.read("jax_enable_x64")
        text = self._judge(
            case, results(want), got, lambda *r: results(self._original(case, *r)), narrow=narrow, traced=True
        )
        if text and self._original_traces(case, static):
            # What `jit` itself changes, it changed before too.
            jitted = self._of_original(lambda: self.old.under_jit(case, self.leaves(case), static))
            if not mismatch(jitted, got, Tolerance(single=True, typical=self._typical)):
                return None
        return text and f"under jit, {text}"

    def _gradient(self, trial: Trial, want: View, outcome: Outcome) -> str | None:
        case, leaves = trial.case, self.leaves(trial.case)
        if (
            self.ported
            or outcome.finite < 1
            or not any(is_float(v) for p, v in want.items() if p.startswith("result"))
        ):
            return None
        arrays = [p for p, v in case.values.items() if v.library == "jax" and is_float(leaves[p])] + [
            FLAX_PATH
        ] * bool(self._flax)
        static = self._least_static(case) or frozenset()
        scalars = [
            p for p, leaf in leaves.items() if type(leaf) is float and p not in (*trial.concrete, *static)
        ]
        if not arrays and not any(m.startswith("jax") for m in self.old.version.top.imports.values()):
            return None
        for paths in filter(None, [arrays + scalars, arrays if scalars else []]):

            def original(salt: int = 0, epsilon: float = 0, paths: list[str] = paths) -> View:
                self.probe.reset(self._fuel, salt=salt, epsilon=epsilon)
                with jax.disable_jit(self._disable_jit or (bool(salt) and self._has_jit)):
                    return self.old.gradient(case, self.leaves(case, salt, epsilon), paths)

            try:
                slopes = self._of_original(original)
            except _Unstable:
                continue
            try:
                got = self.new.gradient(case, leaves, paths)
            except ValueError as error:
                if self._fails_under_jit and "while_loop" in str(error):
                    return None  # The original, which cannot run as written, had no gradient to lose.
                raise
            finite = {
                path: leaf for path, leaf in slopes.items() if comparing.finite_share({path: leaf}) == 1
            }
            return self._judge(case, finite, {path: got[path] for path in finite}, original, traced=True)
        return None

    def _of_original(self, run: Callable[[], Any]) -> Any:
        """Run the original once more. If that goes wrong, there is nothing to compare with."""
        self.announce(True)
        try:
            return run()
        except (Exception, SystemExit, Exhausted):
            raise _Unstable from None
        finally:
            self.announce(False)

    def _judge(
        self,
        case: Case,
        want: View,
        got: View,
        rerun: Callable[[int, float], View],
        *,
        narrow: bool = False,
        traced: bool = False,
    ) -> str | None:
        """The difference that rounding cannot explain, if any."""
        single = narrow or any(
            np.dtype(float).itemsize > getattr(x, "itemsize", 8) and is_float(x) for x in got.values()
        )
        single |= not jax.config.read("jax_enable_x64") and any(
            v.library == "jax" for v in case.values.values()
        )
        tolerance = Tolerance(narrow, single, self._typical)
        found = mismatch(want, got, tolerance)
        if not found:
            floats = {path: comparing.magnitude(leaf) for path, leaf in want.items() if is_float(leaf)}
            self._typical.update(
                {path: size for path, size in floats.items() if size and path not in self._typical}
            )
            return None
        if self._nearly_tied(case, traced):
            raise _Unstable
        for salt in range(1, _ROUNDINGS + 1):
            other = self._of_original(lambda salt=salt: rerun(salt, _SINGLE if narrow else 0))  # type: ignore[misc]
            a, b = want.get(found.path), other.get(found.path)
            if is_float(a) and is_float(b) and np.shape(a) == np.shape(b):
                for path in (path for path in want if is_float(want[path]) and is_float(other.get(path))):
                    tolerance.noise[path] = max(
                        tolerance.noise.get(path, 0), comparing.distance(want[path], other[path])
                    )
                if found.numeric and not mismatch(want, got, tolerance):
                    if any(
                        noise > 1e-3 * max(comparing.magnitude(want[p]), self._typical.get(p, 0))
                        for p, noise in tolerance.noise.items()
                    ):
                        raise _Unstable
                    return None
            elif a is not None and mismatch(
                {found.path: a}, {found.path: "nothing" if b is None else b}, tolerance
            ):
                raise _Unstable
            found = mismatch(want, got, tolerance) or found
        return found.text

    def _nearly_tied(self, case: Case, traced: bool) -> bool:
        """Whether the original took a `<` or `>` between computed floats that rounding could flip."""
        calls: list[tuple[float, float, bool]] = []

        def watch() -> None:
            self.probe.reset(self._fuel)
            self.probe.close_calls = calls
            with jax.disable_jit(self._disable_jit or self._has_jit):
                self._observe(self.old, case, self.leaves(case))

        try:
            self._of_original(watch)
        except _Unstable:
            return False
        given = {
            x
            for v in case.values.values()
            if v.data is not None and v.data.dtype.kind == "f"
            for x in np.float32(v.data).ravel()[:4096].tolist()
        }
        return any(
            traced if python else not {float(np.float32(a)), float(np.float32(b))} <= given
            for a, b, python in calls
        )


def _jitter_input(value: Any, salt: int, epsilon: float) -> Any:
    if value.data.dtype.kind != "f":
        return value.data
    return np.asarray(jitter(value.data, salt, max(epsilon, float(jax.numpy.finfo(value.dtype).eps))))
