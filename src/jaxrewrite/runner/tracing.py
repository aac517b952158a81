"""Run a version under `jit` and under `grad`, as a function of the leaves of a case."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import re
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from .building import Call, Leaves
from .calling import running
from .comparing import View, flatten, is_float, settle
from .loading import Version
from .messages import Case
from .witness import frames_of


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class _Static:
    value: Any


class Transformed:
    """One version under JAX's transformations. Compilations are shared between cases of one shape."""

    def __init__(self, version: Version, function: Callable[..., Any]) -> None:
        self.version, self.function = version, function
        self.jitted = jax.jit(self._staged)

    def _results(self, case: Case, leaves: Leaves) -> View:
        return dict(flatten(Call(self.version, self.function, case, leaves)(), "result"))

    def _staged(self, traced: Leaves, static: _Static) -> tuple[list[Any], _Static]:
        (positional, keywords, globals_), fixed = static.value
        view = self._results(
            Case(positional, keywords, globals_, {}), {path: value for path, _, value in fixed} | traced
        )
        layout = tuple((path, leaf if isinstance(leaf, str) else None) for path, leaf in view.items())
        return [leaf for leaf in view.values() if not isinstance(leaf, str)], _Static(layout)

    def arguments(self, case: Case, leaves: Leaves, static: frozenset[str]) -> tuple[Leaves, _Static]:
        """What `jitted` is called with. The type is part of the key, since 1 == 1.0 == True."""
        fixed = tuple((p, type(v), v) for p, v in leaves.items() if p in static and type(v) in (bool, int, float))
        traced = {path: leaf for path, leaf in leaves.items() if path not in {p for p, _, _ in fixed}}
        return traced, _Static(((case.positional, case.keywords, case.globals), fixed))

    def under_jit(self, case: Case, leaves: Leaves, static: frozenset[str]) -> View:
        with running(self.version):
            arrays, layout = self.jitted(*self.arguments(case, leaves, static))
            rest = iter(arrays)
            return settle({path: next(rest) if text is None else text for path, text in layout.value})

    def trace_error(self, case: Case, leaves: Leaves, static: frozenset[str]) -> Exception | None:
        try:
            with running(self.version):
                self.jitted.trace(*self.arguments(case, leaves, static))
        except Exception as error:
            return error
        return None

    def error_with(self, case: Case, leaves: Leaves, traced: tuple[str, ...]) -> Exception | None:
        """What it raises under jit if just these parameters are traced."""
        staged = {path: leaf for path, leaf in leaves.items() if re.split(r"[.\[]", path)[0] in traced}
        try:
            with running(self.version):
                jax.eval_shape(lambda given: self._results(case, leaves | given) is None, staged)
        except Exception as error:
            return error
        return None

    def least_static(self, case: Case, leaves: Leaves) -> frozenset[str] | None:
        """The Python scalars that must be known at trace time, or None if nothing makes it trace."""
        scalars = [path for path, leaf in leaves.items() if type(leaf) in (bool, int, float)]
        if not self.trace_error(case, leaves, frozenset()):
            return frozenset()
        counts = frozenset(path for path in scalars if type(leaves[path]) is not float)
        for static in dict.fromkeys(filter(None, (counts, frozenset(scalars)))):
            if not self.trace_error(case, leaves, static):
                for path in sorted(static)[:8] if len(static) > 1 else ():
                    static -= set() if self.trace_error(case, leaves, static - {path}) else {path}
                return static
        return None

    def better_static(self, case: Case, leaves: Leaves, path_of: Callable[[str], str | None]) -> tuple[str, ...]:
        """Of the parameters that hold flags and integers, the fewest that take it as far as all do, if static."""
        bare = Transformed(self.version, inspect.unwrap(self.function))
        parts: dict[str, list[Any]] = {}
        for path, leaf in leaves.items():
            parts.setdefault(re.split(r"[.\[]", path)[0], []).append(leaf)

        def ending(static: set[str]) -> object:
            error = bare.error_with(case, leaves, tuple(parts.keys() - static))
            return error and (type(error), [(frame.path, frame.line) for frame in frames_of(error, path_of)])

        static = {name for name, own in parts.items() if all(type(leaf) in (bool, int) for leaf in own)}
        furthest = ending(static)
        for name in sorted(static):
            static -= {name} if ending(static - {name}) == furthest else set()
        return tuple(sorted(static))

    def gradient(self, case: Case, leaves: Leaves, paths: list[str]) -> View:
        """Of a fixed, uneven weighting of the results, since a plain sum would hide a permutation."""

        def floats(varied: Leaves) -> dict[str, Any]:
            view = self._results(case, leaves | varied)
            return {p: leaf for p, leaf in view.items() if isinstance(leaf, jax.core.Tracer) and is_float(leaf)}

        with running(self.version):
            results, pull_back = jax.vjp(floats, {path: leaves[path] for path in paths})
            (gradients,) = pull_back({p: _weights(p, leaf.shape).astype(leaf.dtype) for p, leaf in results.items()})
        return settle({k: v for p in paths for k, v in flatten(gradients[p], f"the gradient for {p}")})


@functools.lru_cache(maxsize=256)
def _weights(path: str, shape: tuple[int, ...]) -> Any:
    return np.asarray(np.random.default_rng(list(path.encode())).uniform(0.5, 1.5, shape))
