"""The comparisons made on a case for which the original has returned. Each gives a difference, or None."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from dataclasses import replace

import jax
import numpy as np

from . import comparing
from .building import FLAX_PATH
from .comparing import Mismatch, Tolerance, View, is_float, mismatch
from .eagerly import AS_WRITTEN
from .loading import one_line
from .messages import Case, Outcome, Trial
from .rounding import EXACT, Rounding
from .sides import Inconclusive, Sides

_SINGLE = float(np.finfo("float32").eps)
_ROUNDINGS = 4
_TOO_NOISY = 1e-3
_NUDGE, _NEAR = 1e-4, 1e-2


def results(view: View) -> View:
    return {path: leaf for path, leaf in view.items() if path.startswith("result")}


def _narrow() -> bool:
    return not jax.config.read("jax_enable_x64")


class Stages:
    def __init__(self, sides: Sides, ported: bool, *, narrows: bool) -> None:
        self.sides, self.ported, self.narrows = sides, ported, narrows
        self.original_fails_as_written = False
        self._static: dict[tuple[str, ...], frozenset[str] | None] = {}
        self._typical: dict[str, float] = {}

    def eager(self, trial: Trial, want: View, outcome: Outcome) -> Mismatch | None:
        case, narrow = trial.case, self.narrows and _narrow()
        got = self.sides.rewrite(case)
        for path, leaf in want.items() if narrow and self.ported else ():
            if is_float(leaf) and is_float(got.get(path)) and comparing.magnitude(leaf):
                loss = comparing.distance(leaf, got[path]) / comparing.magnitude(leaf)
                outcome.loss = max(outcome.loss, loss if np.isfinite(loss) else 0)
        found = self._judge(case, want, got, lambda rounding: self.sides.original(case, rounding), narrow=narrow)
        # A compiler may know that a factor is zero, and never multiply the NaN by it.
        if (
            found
            and found.lost_nan
            and found.path.startswith("result")
            and self._as_jitted_original(case, results(got))
        ):
            return None
        return found

    def repeat(self, trial: Trial, want: View, outcome: Outcome) -> Mismatch | None:
        def twice(rounding: Rounding = EXACT) -> View:
            return self.sides.original(trial.case, rounding, times=2)

        want, got = self.sides.again(twice), self.sides.rewrite(trial.case, times=2)
        found = self._judge(trial.case, want, got, twice, narrow=self.narrows and _narrow())
        return found and replace(found, text=f"on a second call, {found.text}")

    def traceable(self, trial: Trial, want: View, outcome: Outcome) -> Mismatch | None:
        """Callers jit from outside, so whatever the original lets be traced must stay so."""
        case, static = trial.case, self._least_static(trial.case)
        if _uses_torch(case):
            return None
        outcome.jittable = static is not None
        scalars = frozenset(path for path, value in case.values.items() if value.library == "python")
        if static is None:
            if set(trial.concrete) <= scalars and self._original_really_traces(case, scalars):
                error = self.sides.new.trace_error(case, self.sides.leaves(case), scalars)
                # The original is let off its assignments to items, so those of the rewrite prove nothing.
                is_unfair = isinstance(error, TypeError) and "immutable" in str(error)
                return _no_longer_traces(error) if error and not is_unfair else None
            return None
        for path in sorted(static - set(trial.concrete)):
            if self._original_traces(case, scalars - {path}):
                return Mismatch(path, f"the original lets `{path}` be traced, and the rewrite needs its value")
        return None

    def jit(self, trial: Trial, want: View, outcome: Outcome) -> Mismatch | None:
        sides, case, static = self.sides, trial.case, self._least_static(trial.case)
        if static is None:
            return None
        try:
            got = sides.new.under_jit(case, sides.leaves(case), static)
        except Exception as error:
            return _no_longer_traces(error) if not trial.concrete and self._original_traces(case, static) else None

        def rerun(rounding: Rounding) -> View:
            return results(sides.original(case, rounding))

        found = self._judge(case, results(want), got, rerun, narrow=_narrow(), traced=True)
        if found and self._as_jitted_original(case, got):
            return None
        return found and replace(found, text=f"under jit, {found.text}")

    def _as_jitted_original(self, case: Case, got: View) -> bool:
        """What compiling changes, it changed before too."""
        sides, static = self.sides, self._least_static(case)
        if static is None or not self._original_traces(case, static):
            return False
        jitted = sides.again(lambda: sides.old.under_jit(case, sides.leaves(case), static))
        return not mismatch(jitted, got, Tolerance(single=True, typical=self._typical))

    def gradient(self, trial: Trial, want: View, outcome: Outcome) -> Mismatch | None:
        sides, case = self.sides, trial.case
        if self.ported or outcome.finite < 1 or not any(map(is_float, results(want).values())):
            return None
        for paths in self._differentiable(trial):

            def original(rounding: Rounding = EXACT, paths: list[str] = paths) -> View:
                return sides.original_gradient(case, paths, rounding)

            try:
                slopes = sides.again(original)
            except Inconclusive:
                continue
            try:
                got = sides.new.gradient(case, sides.leaves(case), paths)
            except ValueError as error:
                if self.original_fails_as_written and "while_loop" in str(error):
                    return None  # It had no gradient to lose.
                raise
            except NotImplementedError as error:
                if "scatter_mul" in str(error) and ".multiply(" in sides.old.version.source:
                    return None  # Nor has the original one, unless it selects nothing.
                raise
            finite = {path: leaf for path, leaf in slopes.items() if comparing.finite_share({path: leaf}) == 1}
            got = {path: got[path] for path in finite}
            found = self._judge(case, finite, got, original, narrow=self.narrows and _narrow(), traced=True)
            return None if found and self._is_at_a_kink(case, paths, finite, got) else found
        return None

    def _is_at_a_kink(self, case: Case, paths: list[str], want: View, got: View) -> bool:
        """Whether the original's slope jumps right here, and the rewrite has the one from the other side."""
        for sign in (1, -1):
            with contextlib.suppress(Inconclusive):
                beside = self.sides.again(
                    functools.partial(self.sides.original_gradient, _nudged(case, paths, sign), paths)
                )
                if _is_near(beside, got) and not _is_near(beside, want):
                    return True
        return False

    def _differentiable(self, trial: Trial) -> list[list[str]]:
        """Sets of leaves to try, since the original may hand a Python float to `math`."""
        if not any(module.startswith("jax") for module in self.sides.old.version.top.imports.values()):
            return []
        free = {p: v for p, v in trial.case.values.items() if p not in trial.case.filled}
        floats = {p: v for p, v in free.items() if "float" in v.dtype or "complex" in v.dtype}
        arrays = [p for p, v in floats.items() if v.library == "jax"] + [FLAX_PATH] * bool(self.sides.flax)
        fixed = {*trial.concrete, *(self._least_static(trial.case) or ())}
        scalars = [p for p, v in floats.items() if v.library == "python" and p not in fixed]
        # A Python float is a setting rather than a parameter: its gradient is only asked for on finite data.
        if not all(v.data is None or np.isfinite(v.data).all() for v in floats.values()):
            scalars = []
        return [paths for paths in (arrays + scalars, arrays if scalars else []) if paths]

    def _least_static(self, case: Case) -> frozenset[str] | None:
        key = tuple(f"{path} {value.library}" for path, value in case.values.items())
        if key not in self._static:
            leaves = self.sides.leaves(case)
            self._static[key] = None if _uses_torch(case) else self.sides.new.least_static(case, leaves)
        return self._static[key]

    def _original_traces(self, case: Case, static: frozenset[str]) -> bool:
        sides = self.sides
        if self.original_fails_as_written:
            return False
        sides.probe.reset(sides.fuel)
        return not sides.again(lambda: sides.old.trace_error(case, sides.leaves(case), static))

    def _original_really_traces(self, case: Case, static: frozenset[str]) -> bool:
        """Without being let off its assignments to items, which a NumPy argument allows and a tracer does not."""
        scope = vars(self.sides.old.version.module)
        scope[AS_WRITTEN] = True
        try:
            return self._original_traces(case, static)
        finally:
            del scope[AS_WRITTEN]

    def _judge(
        self,
        case: Case,
        want: View,
        got: View,
        rerun: Callable[[Rounding], View],
        *,
        narrow: bool = False,
        traced: bool = False,
    ) -> Mismatch | None:
        """The difference that rounding cannot explain, if any."""
        single = narrow or any(is_float(leaf) and getattr(leaf, "itemsize", 8) < 8 for leaf in got.values())
        single |= _narrow() and any(value.library == "jax" for value in case.values.values())
        tolerance = Tolerance(narrow, single, self._typical)
        sizes = {path: comparing.magnitude(leaf) for path, leaf in want.items() if is_float(leaf)}
        found = mismatch(want, got, tolerance)
        if not found:
            self._typical.update({path: size for path, size in sizes.items() if not self._typical.get(path)})
            return None
        close_calls = self.sides.close_calls(case)
        if _nearly_tied(case, close_calls, traced):
            raise Inconclusive
        kept = tuple({float(np.float32(a)) for a, _, _ in close_calls})
        for salt in range(1, _ROUNDINGS + 1):
            rounding = Rounding(salt, _SINGLE if narrow else 0, kept)
            other = self.sides.again(lambda: rerun(rounding))  # noqa: B023 (called at once)
            before, after = want.get(found.path, ""), other.get(found.path, "")
            if not (is_float(before) and is_float(after)) and mismatch({"": before}, {"": after}, tolerance):
                raise Inconclusive
            for path in (path for path in sizes if is_float(other.get(path))):
                noise = comparing.distance(want[path], other[path])
                tolerance.noise[path] = max(tolerance.noise.get(path, 0), noise)
            if not (still := mismatch(want, got, tolerance)):
                scales = {path: max(size, self._typical.get(path, 0)) for path, size in sizes.items()}
                if any(noise > _TOO_NOISY * scales[path] for path, noise in tolerance.noise.items()):
                    raise Inconclusive
                return None
            found = still
        return found


def _nudged(case: Case, paths: list[str], sign: int) -> Case:
    """Each float by a little, and by another share, so that ties come apart."""
    random, values = np.random.default_rng(0), dict(case.values)
    for path in (path for path in paths if path in values):
        data = values[path].data
        assert data is not None
        step = sign * _NUDGE * random.uniform(0.5, 1, data.shape) * np.maximum(np.abs(data), 0.1)
        values[path] = replace(values[path], data=np.asarray(data + step, data.dtype))
    return replace(case, values=values)


def _is_near(slopes: View, other: View) -> bool:
    sizes = {path: comparing.magnitude(slopes[path]) for path in other}
    return all(comparing.distance(slopes[p], other[p]) <= _NEAR * max(sizes[p], 1e-6) for p in other) and (
        comparing.finite_share(other) == 1
    )


def _nearly_tied(case: Case, close_calls: list[tuple[float, float, bool]], traced: bool) -> bool:
    """Whether the original took a `<` or `>` between computed floats that rounding could flip."""
    arrays = (v.data for v in case.values.values() if v.data is not None and v.data.dtype.kind == "f")
    given = {number for data in arrays for number in data.astype("float32").ravel()[:4096].tolist()}
    return any(
        traced if python else not {float(np.float32(a)), float(np.float32(b))} <= given for a, b, python in close_calls
    )


def _uses_torch(case: Case) -> bool:
    return any(value.library == "torch" for value in case.values.values())


def _no_longer_traces(error: Exception) -> Mismatch:
    return Mismatch("", f"the original works under jit, and the rewrite raises {one_line(error)}")
