"""What the user's command showed of one function. With no command, every answer is empty."""

from __future__ import annotations

import bisect
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from jaxrewrite.model import Observed, Question, Sample, Seen, TrialTrace

Parts = list[tuple[str, Seen]]
PYTHON_NUMBERS = ("bool", "int", "float")
_NAMES = {"jax": "a JAX array", "numpy": "a NumPy array", "torch": "a tensor", "none": "None", "object": "an object"}


class Run:
    def __init__(self, observed: Observed | None, parameters: Collection[str] = ()) -> None:
        self._is_seen, self._observed, self._parameters = observed is not None, observed or Observed(), parameters
        self._lines = sorted(self._observed.before)
        self.eager_calls, self.traced_calls = self._observed.eager_calls, self._observed.traced_calls
        self.calls = self.eager_calls + self.traced_calls
        """Outside jit, one that gets tracers still runs one operation at a time, as under `grad`."""
        self.is_on_cpu = self._observed.platform in ("", "cpu")
        self.has_numpy_1 = self._observed.has_numpy_1
        self.default_keys, self.x64 = self._observed.default_keys, self._observed.x64
        self.can_trace = self._observed.tracer is not None

    def __bool__(self) -> bool:
        return self._is_seen

    @property
    def entries(self) -> Sequence[Sample]:
        """The arguments of each sampled call."""
        return self._observed.entries

    def passed(self, whole: str = "") -> Parts:
        """The values of a parameter and of all that it holds, by path. By default, of every parameter."""
        return list(_parts(self.entries, whole))

    def parts_at(self, line: int, whole: str) -> Parts:
        """The same for any variable before the statement at a line, or else as near to that as was seen."""
        before = self._observed.before
        if found := list(_parts(before.get(line, ()), whole)):
            # More calls are sampled at their entry, and they count too while the name has the same kind of value.
            passed = self.passed(whole)
            return [*found, *passed] if passed[:1] == found[:1] else found
        if _root(whole) in self._parameters:
            return self.passed(whole)
        earlier = reversed(self._lines[: bisect.bisect(self._lines, line)])
        nearest = (list(_parts(before[one], whole)) for one in earlier)
        return next(filter(None, nearest), None) or list(_parts(self._observed.exits, whole))

    def parts_left(self, whole: str) -> Parts:
        """The same when the function ended. A module has no end, and has the last steps of its loops instead."""
        last_steps = (run[-1] for runs in self._observed.steps.values() for run in runs if len(run) > 1)
        return list(_parts(self._observed.exits, whole)) or list(_parts(last_steps, whole))

    def at(self, line: int, path: str) -> list[Seen]:
        return [seen for other, seen in self.parts_at(line, path) if other == path]

    def just_before(self, line: int, path: str) -> list[Seen]:
        """Only what was seen at that very line."""
        return [sample[path] for sample in self.samples_before(line) if path in sample]

    def samples_before(self, line: int) -> Sequence[Sample]:
        return self._observed.before.get(line, ())

    def samples_of_steps(self, loops: Iterable[int]) -> list[Sample]:
        """What the first, second and last steps of the loops at these lines began with."""
        return [step for line in loops for run in self._observed.steps.get(line, ()) for step in run]

    def bound_at(self, line: int) -> Sequence[Sample]:
        """What the assignment at a line gave its targets."""
        return self._observed.bound.get(line, ())

    def steps(self, line: int, name: str) -> list[list[Parts]]:
        """For each sampled run of the loop at a line, a variable at the start of its first, second and last steps."""
        runs = ([list(_parts([step], name)) for step in run] for run in self._observed.steps.get(line, ()))
        return [run for run in runs if len(run) > 1 and all(run)]

    def step_count(self, line: int) -> int | None:
        """The most steps that the loop at a line was seen to take."""
        return self._observed.step_counts.get(line)

    def objects_in(self, parameter: str) -> int:
        """How many functions or objects it was given, up to 32."""
        return self._observed.objects.get(parameter, 0)

    def trace(self, line: int, code: str, traced: Iterable[str] = ()) -> TrialTrace | None:
        """What some code does when it is traced on the state before the statement at a line."""
        tracer = self._observed.tracer
        return tracer(Question(line, code, tuple(sorted(traced)))) if tracer and line in self._observed.before else None

    def as_ported(self) -> Observed:
        """The arguments and results as they would be with JAX arrays for NumPy's."""

        def ported(samples: Sequence[Sample]) -> tuple[Sample, ...]:
            return tuple(
                {p: replace(s, kind="jax") if s.kind == "numpy" else s for p, s in one.items()} for one in samples
            )

        seen = self._observed
        return replace(seen, entries=ported(seen.entries), exits=ported(seen.exits), before={}, bound={}, steps={})


def _root(path: str) -> str:
    return re.split(r"[.\[]", path)[0]


def _parts(samples: Iterable[Sample], whole: str) -> Iterator[tuple[str, Seen]]:
    inner = (f"{whole}.", f"{whole}[") if whole else ""
    return (
        (path, seen) for sample in samples for path, seen in sample.items() if path == whole or path.startswith(inner)
    )


def described(seen: Seen) -> str:
    """Such as "a NumPy array" or "a Python int"."""
    return _NAMES.get(seen.kind) or f"a {'Python ' * (seen.kind in PYTHON_NUMBERS)}{seen.kind}"
