"""A cell and all that it takes from a kernel, as one notebook for the engine to work on."""

from __future__ import annotations

import ast
import builtins
import os
import sys
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from jaxrewrite.ipython.cells import SILENCE, Cell
from jaxrewrite.ipython.definitions import Definitions
from jaxrewrite.ipython.history import History
from jaxrewrite.ipython.reading import closure, free_names, held_by, statements_in
from jaxrewrite.ipython.stand_ins import StandIns, import_of
from jaxrewrite.language import names, syntax
from jaxrewrite.runner.toplevel import Definition, dotted, free_in, own_nodes
from jaxrewrite.source import Document

FILE = "<kernel>.ipynb"
"""In the working directory, so that the modules beside it are found."""
LATER = "a later cell"
_USABLE = ("jax", "numpy", "math", "functools", "__future__")


@dataclass(frozen=True)
class Piece:
    """One cell of the notebook."""

    role: Literal["value", "definition", "own", "use"]
    """A `value` and a `use` exist for the analysis and the check alone, and are never offered."""
    text: str
    name: str = ""
    cell: Cell | None = None
    """What the user wrote. It is `text`, but for the magics and for a comment that keeps the rules away."""

    @property
    def is_silenced(self) -> bool:
        return self.role != "own" and self.text.startswith(SILENCE)


class LiveNotebook:
    """Values are copied into `folder`. Functions and classes come as source, where that is sure to be theirs."""

    def __init__(self, namespace: dict[str, Any], hidden: Collection[str], history: History, cell: Cell, folder: str):
        self.namespace, self._history, self.cell = namespace, history, cell
        self.definitions, self.stand_ins = Definitions(namespace, history, cell), StandIns(namespace, folder)
        self.variables = [name for name in namespace if name.isidentifier() and name not in hidden]
        self._imports = {name: line for name in self.variables if (line := import_of(name, namespace[name]))}
        self._own = {one.name: one for one in cell.statements if isinstance(one, Definition)}
        self._replaced = set(self._own)
        """The kernel's definitions that are gone at the present point of the notebook."""
        self._sources: dict[str, list[Cell]] = {}
        self.held: dict[str, list[str]] = {}
        """For each value that was copied, the definitions that it refers to."""
        self._bound: dict[str, ast.stmt] = {}
        self._used: set[str] = set()
        self.needed = self._needs_of(cell.statements)
        """The kernel's variables that the cell may read."""
        unused = [one for name, one in self._own.items() if name not in self._used]
        self.needed |= self._needs(self._own)
        self._replaced -= self.definitions.unchanged
        self._uses = list(dict.fromkeys(filter(None, map(self._use_of, unused))))
        self.reached = self.needed | self._needs_of([one for use in self._uses for one in use.statements])
        self.stand_ins.tie(self.needed & self.held.keys(), _walked(cell), history, self._import_lines(self._imports))
        self.pieces = self._laid_out()
        self.document = Document.of_cells(os.path.abspath(FILE), [piece.text for piece in self.pieces])

    def place(self, line: int) -> tuple[Piece, int]:
        """The piece that has a line of the document, and the number that the user sees beside it."""
        place = self.document.place(line)
        piece = self.pieces[(place.cell or 1) - 1]
        return piece, place.line - 1 - piece.is_silenced + (piece.cell.first_line if piece.cell else 1)

    def source_of(self, name: str) -> list[Cell]:
        """Empty for a holder of what the cell defines anew, which the source would no longer make."""
        if name not in self._sources:
            source = self.definitions.source_of(name) if name in self.variables else []
            if not (held_by(statements_in(source)) - {name}).isdisjoint(self._replaced):
                return []
            self._sources[name] = source
        return self._sources[name]

    def _needs_of(self, statements: Iterable[ast.stmt]) -> set[str]:
        found: set[str] = set()
        for one in statements:
            found |= self._needs(held_by([one]) if isinstance(one, Definition) else names.live_before([one]))
            self._bound |= dict.fromkeys([one.name] if isinstance(one, Definition) else names.always_binds([one]), one)
        return found

    def _needs(self, read: Iterable[str]) -> set[str]:
        """What the kernel has to supply for these. What a definition holds on to is the kernel's in any case."""
        found: set[str] = set()

        def supply(name: str) -> Iterator[str]:
            if name in self.variables and name not in found:
                found.add(name)
                for held in self._held_by(name):
                    yield from [held] if held in self._own and held not in self._replaced else supply(held)
                yield from free_names(self.source_of(name))

        def follow(name: str) -> Iterable[str]:
            self._used.add(name)
            return free_in(self._bound[name]) if name in self._bound else list(supply(name))

        closure(read, follow)
        return found

    def _held_by(self, name: str) -> Collection[str]:
        if name in self._imports or name in self.held:
            return self.held.get(name, ())
        if source := self.source_of(name):
            return held_by(statements_in(source)) - {name}
        self.held[name] = self.stand_ins.copy(name, self._name_of)
        return self.held[name]

    @cached_property
    def _callables(self) -> dict[int, str]:
        """By identity. Of two names for one function, its own."""
        found = (name for name in self.variables if callable(self.namespace[name]) and name not in self._imports)
        ordered = sorted(found, key=lambda name: getattr(self.namespace[name], "__name__", None) == name)
        return {id(self.namespace[name]): name for name in ordered}

    def _name_of(self, item: object) -> str | None:
        name = self._callables.get(id(item))
        return name if name and name not in self._replaced and self.source_of(name) else None

    def users_of(self, used: Collection[str]) -> list[str]:
        """The kernel's definitions that reach one of these."""
        candidates = (name for name in self.variables if name not in self._own and self.source_of(name))
        return [name for name in candidates if not self.definitions.reach(name).isdisjoint(used)]

    def _use_of(self, node: Definition) -> Cell | None:
        """For what the cell only defines: the last statement that called it, or a call on its parameters' namesakes."""
        users = {node.name, *self.users_of([node.name])}
        users |= {name for name in self.variables if self._name_of(type(self.namespace[name])) in users}
        for cell in self._history.mentioning(*users):
            for one in reversed(cell.statements):
                calls = [part for part in own_nodes(one) if isinstance(part, ast.Call)]
                only_makes = isinstance(one, Definition) or users.intersection(names.binds(one))
                can_run = all(self._has(name) for name in names.live_before([one]))
                if not only_makes and can_run and users & names.reads(calls):
                    return cell.part(one)
        if not isinstance(node, ast.FunctionDef):
            return None
        parameters = [arg.arg for arg in (*node.args.posonlyargs, *node.args.args)]
        given = parameters[: len(parameters) - len(node.args.defaults)]
        has_all = given and all(name in self.variables or name in self._bound for name in given)
        return Cell(f"{node.name}({', '.join(given)})\n") if has_all else None

    def _has(self, name: str) -> bool:
        return name in self.namespace or name in self._bound or hasattr(builtins, name)

    def _laid_out(self) -> list[Piece]:
        placed: set[str] = set()

        def bring(name: str) -> Iterator[Piece]:
            if name not in placed and name not in self._imports:
                placed.add(name)
                own = list(self._pieces_of(name))
                for other in sorted(held_by(statements_in(Cell(piece.text) for piece in own)) & self.reached):
                    yield from bring(other)
                yield from own

        before = [piece for name in sorted(self.needed) for piece in bring(name)]
        code = [name for name in (*self.reached, *self._own) if name in self._own or self.source_of(name)]
        after = [piece for name in (*sorted(self.reached), *self.users_of(code)) for piece in bring(name)]
        after += [Piece("use", f"{SILENCE}\n{use.source}", cell=use) for use in self._uses]
        rest = [*before, Piece("own", self.cell.python, cell=self.cell), self._later_cell(), *after]
        read = free_names(Cell(piece.text) for piece in rest)
        imports = [name for name, line in self._imports.items() if name in read or _is_usable(line)]
        taken = {*placed, *imports, *names.binds(self.cell.statements), *dir(builtins)}
        header = self._import_lines(imports) + _submodules(rest, self._imports) + StandIns.header
        others = [name for name in self.variables if name not in taken]
        return [Piece("value", header), Piece("value", StandIns.unavailable(others) if others else ""), *rest]

    def _later_cell(self) -> Piece:
        """It may read what the cell sets, and set anything, so that no new `jit` freezes a variable or a function."""
        kept = [name for name in names.binds(self.cell.statements) if name not in {*self.scratch, *self._own}]
        return Piece("value", f"[{LATER!r}, {', '.join(kept)}]\ndef _jaxrewrite_later_(): exec('')\n")

    def _pieces_of(self, name: str) -> Iterator[Piece]:
        if name in self.held:
            yield Piece("value", f"{SILENCE}\n{self.stand_ins.statement(name)}", name)
        for cell in () if name in self.held else self.source_of(name):
            yield Piece("definition", f"{SILENCE}\n" * (name not in self.needed) + cell.source, name, cell)

    def _import_lines(self, imported: Iterable[str]) -> str:
        return "".join(sorted((self._imports[name] for name in imported), key=lambda line: "__future__" not in line))

    @cached_property
    def scratch(self) -> dict[str, ast.stmt]:
        """The variables of loops, and the lists that the cell fills only to read them, each with its statement."""
        found: dict[str, ast.stmt] = {}
        statements = self.cell.statements
        for index, one in enumerate(statements):
            for loop in (node for node in names.walk_scope(one) if isinstance(node, ast.For)):
                found |= dict.fromkeys(names.binds(loop.target), loop)
            for name, value in syntax.definitions_in(one):
                users = [later for later in statements[index + 1 :] if name in names.mentions(later)]
                is_consumed = users and not isinstance(users[-1], ast.For) and name not in names.binds(users)
                found |= {name: one} if syntax.text(value) == "[]" and is_consumed else {}
        return found


def _walked(cell: Cell) -> frozenset[str]:
    """The names that it indexes or loops over."""
    nodes = list(names.walk(cell.statements))
    indexed = [node.value for node in nodes if isinstance(node, ast.Subscript)]
    return names.reads([*indexed, *(node.iter for node in nodes if isinstance(node, ast.For | ast.comprehension))])


def _is_usable(import_line: str) -> bool:
    """New code may use it, under the name that the user knows."""
    return import_line.split()[1].partition(".")[0] in _USABLE


def _submodules(pieces: Iterable[Piece], imports: dict[str, str]) -> str:
    """`import a.b` leaves only `a` in the kernel."""
    spelt = {dotted(node) for node in names.walk(statements_in(Cell(piece.text) for piece in pieces))}
    loaded = (path for path in sorted(spelt) if "." in path and path in sys.modules)
    return "".join(
        f"import {path}\n" for path in loaded if imports.get(root := path.split(".")[0]) == f"import {root}\n"
    )
