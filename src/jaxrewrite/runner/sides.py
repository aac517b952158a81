"""Run the two versions on a case, and the original also with other rounding or without its `jit`."""

from __future__ import annotations

import ast
import contextlib
import dataclasses
import enum
import os
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from .building import FLAX_PATH, Call, Leaves, flax_variables, materialise
from .calling import running
from .comparing import Tolerance, View, flatten, mismatch, settle
from .loading import LoadError, Project, Version
from .messages import Case, Load, Value
from .probes import Exhausted, Probe
from .rounding import EXACT, Rounding, jitter
from .tracing import Transformed

T = TypeVar("T")


class Mode(enum.IntEnum):
    """How the original runs. A rewrite always runs as written."""

    AS_WRITTEN = 0
    WITHOUT_DECORATORS = 1
    DISABLE_JIT = 2


class Inconclusive(Exception):
    """The case shows nothing, as when rounding alone changes what the original gives."""


class Sides:
    def __init__(self, load: Load, project: Project, announce: Callable[[bool], None]) -> None:
        self.announce, self.probe = announce, Probe()
        self.versions: list[Transformed] = []
        name = project.enter(load.path, load.root, load.search_path)
        for index, text in enumerate(load.versions):
            announce(index == 0)
            if index and _methods(text.source) - _methods(load.versions[0].source):
                # A subclass in another file has to inherit them.
                text = dataclasses.replace(text, others=(*text.others, (os.path.realpath(load.path), text.source)))
            version = Version(project, name, load.path, text, f"version {index}", None if index else self.probe)
            if fatal := version.top.fatal():
                raise LoadError(fatal)
            with running(version):
                self.versions.append(Transformed(version, version.function()))
        self.old, self.new = self.versions[0], self.versions[-1]
        self.mode, self.fuel = Mode.AS_WRITTEN, 0
        self.flax: Any = None
        self._results = getattr(load.versions[0].target, "outputs", ())
        """The variables that a region returns. It may fill such a list, or put another in its place."""
        old, new = (side.version.state() for side in (self.old, self.new))
        self._shared_globals = [name for name in old if name in new and _alike(old[name], new[name])]
        """Those that start out alike. One that a person changed shows in the results, or not at all."""

    def prepare(self, case: Case, fuel: int, mode: Mode) -> None:
        self.flax, self.fuel, self.mode = None, fuel, mode
        self.probe.reset(fuel)
        if "FlaxVariables()" in repr((case.positional, case.keywords, case.globals)):
            with running(self.old.version):
                self.flax = flax_variables(Call(self.old.version, self.old.function, case, self.leaves(case)))

    def leaves(self, case: Case, rounding: Rounding = EXACT) -> Leaves:
        made = {path: materialise(_rounded(value, rounding)) for path, value in case.values.items()}
        return made | ({FLAX_PATH: self.flax} if self.flax else {})

    def rewrite(self, case: Case, times: int = 1) -> View:
        return self._observe(self.new, case, self.leaves(case), times)

    def original(self, case: Case, rounding: Rounding = EXACT, times: int = 1) -> View:
        leaves = self.leaves(case, rounding)
        with self._original_run(rounding, self.fuel * times):
            self.probe.paths = {id(leaf): path for path, leaf in leaves.items()}
            return self._observe(self.old, case, leaves, times)

    def original_gradient(self, case: Case, paths: list[str], rounding: Rounding = EXACT) -> View:
        with self._original_run(rounding, self.fuel):
            return self.old.gradient(case, self.leaves(case, rounding), paths)

    def close_calls(self, case: Case) -> list[tuple[float, float, bool]]:
        """The operands of each `<` and `>` that nearly tied, and whether both were Python numbers."""
        with self._original_run(EXACT, self.fuel), jax.disable_jit():
            calls = self.probe.close_calls = list[tuple[float, float, bool]]()
            with contextlib.suppress(Inconclusive):
                self.again(lambda: self._observe(self.old, case, self.leaves(case), 1))
        return calls

    def again(self, run: Callable[[], T]) -> T:
        """Run the original once more. If that goes wrong, there is nothing to compare with."""
        self.announce(True)
        try:
            return run()
        except (Exception, SystemExit, Exhausted):
            raise Inconclusive from None
        finally:
            self.announce(False)

    @contextlib.contextmanager
    def _original_run(self, rounding: Rounding, fuel: int) -> Iterator[None]:
        self.probe.reset(fuel, rounding)
        # A trace that is cached would not see the other rounding.
        self.probe.skip_jit = self.mode > Mode.AS_WRITTEN or rounding is not EXACT
        try:
            with jax.disable_jit(self.mode is Mode.DISABLE_JIT):
                yield
        finally:
            self.probe.skip_jit = False

    def _observe(self, side: Transformed, case: Case, leaves: Leaves, times: int) -> View:
        """Everything that a caller can see: results, arguments, globals and output."""
        with running(side.version) as output:
            call = Call(side.version, side.function, case, leaves)
            for turn in range(times):
                if turn and any(isinstance(call.arguments.get(name), list) for name in self._results):
                    call = Call(side.version, side.function, case, leaves)
                view = settle(dict(flatten(call(), "result")))
            for name, value in call.arguments.items():
                is_a_result = name in self._results and isinstance(value, list)
                view.update(() if is_a_result else flatten(value, f"argument {name}"))
            state = side.version.state()
            for name in self._shared_globals:
                view.update(flatten(state[name], f"global {name}"))
        return settle(view) | {"output": repr(output.getvalue())}


def _methods(source: str) -> set[tuple[str, str]]:
    with contextlib.suppress(SyntaxError):  # Loading it says where.
        classes = (node for node in ast.parse(source).body if isinstance(node, ast.ClassDef))
        return {(cls.name, one.name) for cls in classes for one in cls.body if isinstance(one, ast.FunctionDef)}
    return set()


def _alike(a: Any, b: Any) -> bool:
    return not mismatch(settle(dict(flatten(a, ""))), settle(dict(flatten(b, ""))), Tolerance())


def _rounded(value: Value, rounding: Rounding) -> Value:
    """Python scalars stay as they are, since a test on the loop index alone must not be excused."""
    if rounding is EXACT or value.library == "python" or value.data is None or value.data.dtype.kind != "f":
        return value
    coarser = Rounding(rounding.salt, max(rounding.epsilon, float(jnp.finfo(value.dtype).eps)))
    is_kept = np.isin(value.data.astype("float32"), rounding.kept)
    return dataclasses.replace(value, data=np.where(is_kept, value.data, jitter(value.data, coarser)))
