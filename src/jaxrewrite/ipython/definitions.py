"""The source of the functions and classes that are really bound in a kernel."""

from __future__ import annotations

import ast
import itertools
import traceback
from collections.abc import Iterable, Iterator
from functools import cache
from types import FunctionType
from typing import Any

from jaxrewrite.ipython.cells import Cell
from jaxrewrite.ipython.failure import last_error
from jaxrewrite.ipython.history import History
from jaxrewrite.ipython.matching import Matcher, is_alike
from jaxrewrite.ipython.reading import closure, free_names, held_by
from jaxrewrite.language import names
from jaxrewrite.language.library import CONTROL_FLOW, JITS
from jaxrewrite.runner.toplevel import Definition, dotted, own_nodes
from jaxrewrite.runner.witness import is_refusal


class Definitions:
    def __init__(self, namespace: dict[str, Any], history: History, cell: Cell) -> None:
        """`cell` is about to run."""
        self._namespace, self._history, self.matcher = namespace, history, Matcher(namespace)
        self._written, self.reach, self._frozen_in = cache(self._find), cache(self._reach), cache(self._frozen)
        defined = (one.name for one in cell.statements if isinstance(one, Definition))
        self.unchanged = {name for name in defined if self._source_in([cell], name)}
        """What the cell defines just as the kernel has it."""
        self._set_next = names.changes(cell.statements) - self.unchanged

    def source_of(self, name: str) -> list[Cell]:
        """The statements that would bind the name to what it holds: one, or a `def` and then `f = jax.jit(f)`."""
        return [] if self._frozen_in(name) else self._written(name)

    def _reach(self, name: str) -> set[str]:
        """With the names that its code reads, and so on."""
        return closure([name], lambda one: free_names(self._written(one)))

    def is_compiled(self, name: str) -> bool:
        """By JAX's `Wrapped` protocol."""
        return all(hasattr(type(self._namespace.get(name)), method) for method in ("lower", "trace"))

    def _frozen(self, name: str) -> str:
        """A global that was set after JAX had traced the function. The trace has its old value, and the source not."""
        if not self._written(name) or self._has_just_failed(name):
            return ""
        # JAX keeps a trace with the innermost function, however often that is wrapped again.
        # Under `%%time` nothing tells which cell made that, so all cells count.
        held = [*self.matcher.functions_in(self._namespace[name])][-1:]
        first = next((self._history.cell_in(one.__code__.co_filename) for one in held), None)
        read, is_traced, is_compiled = self.reach(name) - {name}, False, self.is_compiled(name)
        for statement in self._history.statements_since(first):
            runs = held_by([statement]) if is_compiled and not isinstance(statement, Definition) else ()
            is_traced |= any(name in self.reach(one) for one in runs) or name in _run_by_jax(statement)
            if is_traced and not isinstance(statement, ast.Import | ast.ImportFrom):
                if changed := read & names.changes(statement):
                    return min(changed)
        return min(read & self._set_next, default="") if is_traced else ""

    def _has_just_failed(self, name: str) -> bool:
        """Then there is no trace, and no result to keep."""
        error = last_error()
        failed = {frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)} if error else set()
        return bool(error and is_refusal(error)) and any(one.__code__ in failed for one in self._functions_named(name))

    def _find(self, name: str) -> list[Cell]:
        live = self._namespace.get(name)
        if self.matcher.is_class(live):
            functions = [one for member in vars(live).values() for one in self.matcher.functions_in(member)]
        elif not (functions := list(self.matcher.functions_in(live)) if callable(live) else []):
            return []
        # A name is as exact a guide as there is, but `%%time` gives its code none.
        homes = filter(None, (self._history.cell_in(one.__code__.co_filename) for one in functions))
        return self._source_in(itertools.chain(homes, self._history.mentioning(name)), name)

    def _source_in(self, cells: Iterable[Cell], name: str) -> list[Cell]:
        live = self._namespace.get(name)
        for cell, node in _bindings(cells, name):
            if isinstance(node, ast.ClassDef):
                if isinstance(live, type) and self.matcher.makes_class(node, live, cell.statements):
                    return [cell.part(node)]
            elif isinstance(node, ast.Assign):
                if name not in names.reads(node) and self.matcher.wraps(node.value, live, cell.statements, {}):
                    return [cell.part(node)]
            elif isinstance(node, ast.FunctionDef):
                held = self.matcher.functions_in(live)
                function = next((one for one in held if self.matcher.defines(node, one, cell.statements)), None)
                if function and (wrapping := self._from_def_to(live, node, function)) is not None:
                    return [cell.part(node), *wrapping]
        return []

    def _from_def_to(self, live: object, node: ast.FunctionDef, function: FunctionType) -> list[Cell] | None:
        if (made := self.matcher.decorated(node, function, live)) is None:
            return None
        if is_alike(made, live):
            return []
        for cell, later in _bindings(self._history.mentioning(node.name), node.name):
            if isinstance(later, ast.Assign) and self.matcher.wraps(later.value, live, [], {node.name: made}):
                return [cell.part(later)]
        return None

    def why_not(self, name: str) -> str:
        """For code of the notebook that has no source. Empty for any other value."""
        live = self._namespace[name]
        functions = list(self.matcher.functions_in(live)) if callable(live) else []
        if not (functions or self.matcher.is_class(live)):
            return ""
        if frozen := self._frozen_in(name):
            return f"JAX has traced it with an earlier `{frozen}`, which it may still use; define it again"
        maker, is_local, _ = functions[-1].__qualname__.partition(".<locals>") if functions else ("", "", "")
        if is_local:
            return f"it was made by a call of `{maker}`; put that call in the cell"
        if maker.isidentifier() and maker != name and functions[-1] not in self._functions_named(maker):
            return f"it holds an earlier `{maker}`; make it again"
        return "running its definition again would not give what it is now; put the definition in the cell"

    def _functions_named(self, name: str) -> list[FunctionType]:
        return list(self.matcher.functions_in(self._namespace.get(name)))


def _run_by_jax(statement: ast.stmt) -> set[str]:
    """As `f` is in `jax.jit(f)(x)` and in `lax.scan(f, ...)`."""
    found: set[str] = set()
    for call in (node for node in own_nodes(statement) if isinstance(node, ast.Call)):
        inner, kinds = (call.func, JITS) if isinstance(call.func, ast.Call) else (call, CONTROL_FLOW)
        if dotted(inner.func).rpartition(".")[2] in kinds:
            found |= {arg.id for arg in inner.args if isinstance(arg, ast.Name)}
    return found


def _bindings(cells: Iterable[Cell], name: str) -> Iterator[tuple[Cell, ast.AST]]:
    for cell in cells:
        for node in reversed(list(names.walk_scope(cell.statements))):
            is_assigned = isinstance(node, ast.Assign) and [ast.unparse(one) for one in node.targets] == [name]
            if is_assigned or (isinstance(node, ast.FunctionDef | ast.ClassDef) and node.name == name):
                yield cell, node
