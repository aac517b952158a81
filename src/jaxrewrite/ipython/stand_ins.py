"""Statements that bring a kernel's values into a notebook, and tell the analysis what kind of value each is."""

from __future__ import annotations
import __future__

import os
import sys
from collections.abc import Callable, Collection, Mapping
from types import ModuleType
from typing import Any

from jaxrewrite.analysis.poly import Poly
from jaxrewrite.ipython.history import History
from jaxrewrite.language.syntax import load
from jaxrewrite.runner import boot, kernel_values
from jaxrewrite.runner.capture import library_of

COPIES = "_jaxrewrite_copies_"
_ARRAYS = {"jax": "jax.numpy", "numpy": "numpy"}
_BUILT_IN = (bool, int, float, str, list, tuple, dict)


def import_of(name: str, value: object) -> str:
    """The statement that would import a module, or what a module offers in public. Empty for any other value."""
    if isinstance(value, ModuleType):
        return f"import {value.__name__}{f' as {name}' * (name != value.__name__)}\n"
    if value is __future__.annotations:
        return "from __future__ import annotations\n"
    own, home = (getattr(value, field, None) if callable(value) else None for field in ("__name__", "__module__"))
    if not (isinstance(own, str) and isinstance(home, str)) or home == "__main__":
        return ""
    package = home.partition(".")[0].lstrip("_")
    public = (one for one in list(sys.modules) if one.partition(".")[0] == package and "._" not in one)
    homes = [one for one in (*public, home) if getattr(sys.modules.get(one), "__dict__", {}).get(own) is value]
    best = min(homes, key=lambda one: ("._" in one, one.count("."), one), default="")
    return f"from {best} import {own}{f' as {name}' * (name != own)}\n" if best else ""


class StandIns:
    """Each loads a copy from `folder`. No value is spelt out, since any cell may change it."""

    header = f"from {boot.PACKAGE}.kernel_values import copies as {COPIES}\n"

    def __init__(self, namespace: Mapping[str, Any], folder: str) -> None:
        self._namespace, self._folder = namespace, folder
        self._first_names: dict[int, str] = {}
        self._copies: dict[str, str] = {}
        self.lengths: dict[tuple[str, int], str] = {}
        """For an axis of an array, the integer or the other axis that it is tied to."""
        self.uncopied: dict[str, str] = {}
        """With the reason."""

    def tie(self, names: Collection[str], walked: Collection[str], history: History, imports: str) -> None:
        """The lengths of the arrays among `walked` are tied if they were made so, and still are equal."""
        values = {name: self._namespace[name] for name in sorted(names)}
        integers = {name: value for name, value in values.items() if type(value) is int}
        arrays = {name: value for name, value in values.items() if name in walked and library_of(value) in _ARRAYS}
        facts = history.facts_of([*integers, *arrays] if arrays else [], imports)
        known: dict[tuple[Poly | None, int], str] = {
            (facts.value(load(n)).poly, size): n for n, size in integers.items()
        }
        for name, array in arrays.items():
            for axis, size in enumerate(array.shape):
                if (poly := facts.value(load(name)).size(axis)) and poly.atoms:
                    other = known.setdefault((poly, size), f"{name}.shape[{axis}]")
                    self.lengths |= {(name, axis): other} if not other.startswith(f"{name}.") else {}

    def copy(self, name: str, name_of: Callable[[object], str | None]) -> list[str]:
        """The names that the copy refers to. `name_of` names the definitions that the notebook has."""
        value = self._namespace[name]
        is_mutable = isinstance(value, list | dict | set) or library_of(value) == "numpy"
        if is_mutable and (first := self._first_names.setdefault(id(value), name)) != name:
            self._copies[name] = first
            return [first]
        path = os.path.join(self._folder, f"{len(self._copies)}.pickle")
        try:
            held = kernel_values.dump(value, path, name_of)
        except Exception as error:
            self.uncopied[name] = str(error)
            return []
        self._copies[name] = f"{COPIES}[{path!r}, {', '.join(held)}]"
        return held

    def statement(self, name: str) -> str:
        if (copy := self._copies.get(name)) is None:
            return self.unavailable([name])
        return f"{name} = {copy if copy.isidentifier() else self._typed(name, copy)}\n"

    @staticmethod
    def unavailable(names: Collection[str]) -> str:
        """It only takes the names, so that no new code does."""
        return "".join(f"{name} = " for name in names) + f"{COPIES}[()]\n"

    def _typed(self, name: str, copy: str) -> str:
        value = self._namespace[name]
        if type(value) in _BUILT_IN and type(value).__name__ not in self._namespace:
            return f"{type(value).__name__}({copy})"
        library = self._alias(_ARRAYS.get(library_of(value) or "", ""))
        if not library:
            return copy
        dtype = "" if getattr(value, "weak_type", False) else f", dtype={str(value.dtype)!r}"
        # The analysis does not read a number from a string, so no rewrite rests on the length.
        sizes = (self.lengths.get((name, k), f"int('{size}')") for k, size in enumerate(value.shape))
        return f"{library}.reshape({library}.asarray({copy}{dtype}), ({''.join(f'{size}, ' for size in sizes)}))"

    def _alias(self, module: str) -> str:
        """How the notebook can spell a module."""
        package, _, inner = module.partition(".")
        bound = {value.__name__: name for name, value in self._namespace.items() if isinstance(value, ModuleType)}
        return bound.get(module) or (f"{bound[package]}.{inner}" if inner and package in bound else "")
