"""What the steps of the simplifier know: which code is the user's, and what a recording lets them assume."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from jaxrewrite.analysis.library import dtype_named
from jaxrewrite.analysis.names import walk
from jaxrewrite.analysis.scope import Scope
from jaxrewrite.assumptions import Assumption, Predicate
from jaxrewrite.model import Seen
from jaxrewrite.rewriting.session import Name, Session

_OTHER_FLOATS = re.compile(r"float(8|16|64)|complex|half|double|fft|^eig(vals)?$")


@dataclass
class Context:
    session: Session
    may_assume: bool

    @property
    def function(self) -> Scope:
        return self.session.scope

    @cached_property
    def written(self) -> frozenset[ast.AST]:
        """The nodes that are as the user wrote them."""
        return frozenset(walk(self.function.node))

    @property
    def made(self) -> set[str]:
        """The names that rules have made up."""
        return {entry.name for entry in self.session.ledger if isinstance(entry, Name)}

    def _seen(self) -> Iterator[Seen]:
        module, name = self.function.module, self.function.name
        for observed in (one for key, one in module.observations.items() if f"{key}.".startswith(f"{name}.")):
            yield from (seen for sample in (*observed.entries, *observed.exits) for seen in sample.values())

    @cached_property
    def floats_are_alike(self) -> bool:
        """Whether all float arrays were seen to have one dtype, and the code names no other."""
        dtypes = {seen.dtype for seen in self._seen() if seen.kind == "jax" and dtype_named(seen.dtype) == "float"}
        is_complex = any(isinstance(getattr(node, "value", 0), complex) for node in self.written)
        names_others = is_complex or any(map(_OTHER_FLOATS.search, self.function.words))
        return self.may_assume and dtypes in ({"float32"}, {"float64"}) and not names_others

    @cached_property
    def nothing_stretches(self) -> bool:
        """Whether no argument was seen to have an axis of length 1, which broadcasting could have stretched."""
        entries = self.function.observed.entries if self.function.observed else ()
        arrays = [seen for entry in entries for seen in entry.values() if seen.kind in ("jax", "numpy")]
        return self.may_assume and bool(arrays) and all(1 not in seen.shape for seen in arrays)

    def recorded_lengths(self, path: str, axis: int) -> list[int]:
        """Of an argument's axis, in each recorded call. Empty unless all have it."""
        entries = self.function.observed.entries if self.function.observed and self.may_assume else ()
        shapes = [entry[path].shape if path in entry else () for entry in entries]
        return [shape[axis] for shape in shapes] if all(-len(s) <= axis < len(s) for s in shapes) else []

    def assume(self, predicate: Predicate, *subjects: str, value: int | None = None) -> None:
        told = Assumption.that(predicate, *subjects, function=self.function.name, value=value, source="recording")
        self.session.ledger.append(told)
