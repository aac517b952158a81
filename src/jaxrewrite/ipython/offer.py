"""The cell that is offered: the user's own, and the definitions that have to be made again for it."""

from __future__ import annotations

import ast
import difflib
import json
import sys
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from jaxrewrite.ipython.cells import SILENCE, Cell
from jaxrewrite.ipython.notebook import LiveNotebook, Piece
from jaxrewrite.ipython.reading import closure, held_by, statements_in
from jaxrewrite.ipython.stand_ins import COPIES
from jaxrewrite.language import names
from jaxrewrite.model import SourceError
from jaxrewrite.pipeline.outcomes import Outcome, Result
from jaxrewrite.source import split_lines


@dataclass(frozen=True)
class Part:
    """Some of the offered cell, and what it stands for. The view shows every part that is not the user's cell as is."""

    piece: Piece
    old: str
    new: str


def changed_parts(notebook: LiveNotebook, result: Result, outcomes: Sequence[Outcome]) -> list[Part]:
    """Raises `SourceError` if the new code cannot stand without what only the analysis was given."""
    sources = (cell["source"] for cell in json.loads(result.content(outcomes))["cells"])
    changed = [(piece, new) for piece, new in zip(notebook.pieces, sources, strict=True) if new != piece.text]
    parts = [part for piece, new in changed if (part := _part(piece, new)).new != part.old]
    for part in parts:
        if COPIES in part.new:
            cause = f"the rewrite has to change how `{part.piece.name}` is made; put that statement in the cell"
            raise SourceError("this cell", cause)
    return parts


def _part(piece: Piece, text: str) -> Part:
    if piece.cell and piece.role != "use":
        python = text.replace(f"{SILENCE}\n", "", piece.is_silenced)
        return Part(piece, piece.cell.source, piece.cell.with_python(python))
    # Imports and helpers may land beside a stand-in.
    rows = difflib.ndiff(split_lines(piece.text), split_lines(text)) if piece.role == "value" else ()
    return Part(piece, "", "".join(row[2:] for row in rows if row.startswith("+ ")).strip("\n") + "\n")


class Offer:
    def __init__(self, notebook: LiveNotebook, result: Result) -> None:
        self._notebook, self._namespace = notebook, notebook.namespace
        self.changed = [part for part in changed_parts(notebook, result, result.accepted) if part.new.strip()]
        self._own = next(piece for piece in notebook.pieces if piece.role == "own")
        rewritten = {part.piece.name for part in self.changed if part.piece.role == "definition"}
        rewritten |= {name for part in self.changed if part.piece is self._own for name in _redefined(part)}
        self.renewed = self._with_holders(rewritten)
        """The names that get a new function or class."""

    def _with_holders(self, rewritten: set[str]) -> set[str]:
        """`fast = jax.jit(f)` keeps the old `f`, and what is compiled keeps the trace of its old callees."""
        notebook, found = self._notebook, set(rewritten)
        held = {piece.name: self._held_by(piece.name) for piece in notebook.pieces if piece.role == "definition"}
        for name in held.keys() & notebook.reached:
            if notebook.definitions.is_compiled(name) and notebook.definitions.reach(name) & rewritten:
                found |= {name, *held[name].intersection(notebook.users_of(rewritten))}
        return closure(found, lambda new: (name for name in held if new in held[name]))

    def _held_by(self, name: str) -> set[str]:
        return held_by(statements_in(self._notebook.source_of(name)))

    @cached_property
    def repeated(self) -> list[Part]:
        """The definitions that are only made again, and the objects that move to a new class."""
        changed = [part.piece for part in self.changed]
        again = (piece for piece in self._notebook.pieces if piece.name in self.renewed and piece not in changed)
        parts = [Part(piece, "", piece.cell.source) for piece in again if piece.cell]
        for piece in (piece for piece in self._notebook.pieces if self._can_move(piece)):
            cls: Any = type(self._namespace[piece.name])
            is_plain = cls.__setattr__ is object.__setattr__
            form = "{}.__class__ = {}\n" if is_plain else 'object.__setattr__({}, "__class__", {})\n'
            parts.append(Part(piece, "", form.format(piece.name, cls.__name__)))
        return parts

    def _can_move(self, piece: Piece) -> bool:
        """A pytree has to keep the class that its gradients or its optimiser's state have."""
        value = self._namespace.get(piece.name)
        cls = type(value)
        is_renewed = cls.__name__ in self.renewed and self._namespace.get(cls.__name__) is cls
        if not (is_renewed and piece.role == "value" and hasattr(value, "__dict__")):
            return False
        trees = getattr(sys.modules.get("jax"), "tree_util", None)
        if trees is None or trees.all_leaves([value]):
            return True
        others = [self._namespace[name] for name in self._notebook.variables if self._namespace[name] is not value]
        try:
            return not any(type(leaf) is cls for leaf in trees.tree_leaves(others, lambda one: type(one) is cls))
        except (TypeError, ValueError):  # A dict whose keys cannot be sorted.
            return False

    def left_behind(self) -> Iterator[tuple[str, list[str]]]:
        """The variables that will still hold old code, each with the names of that."""
        moved = {part.piece.name: {type(self._namespace[part.piece.name]).__name__} for part in self.repeated}
        for piece in self._notebook.pieces:
            held = self._notebook.held.get(piece.name, ()) if piece.role == "value" else self._held_by(piece.name)
            old = self.renewed.intersection(held) - moved.get(piece.name, set())
            yield from [(piece.name, sorted(old))] if old and piece.name not in self.renewed else ()

    @cached_property
    def dropped(self) -> list[str]:
        """The cell's scratch variables that the new code does not leave as they were."""
        new = next((Cell(part.new).statements for part in self.changed if part.piece is self._own), None)
        kept = {_opening(node) for node in names.walk_scope(new or []) if isinstance(node, ast.stmt)}
        return [name for name, one in self._notebook.scratch.items() if new and _opening(one) not in kept]

    @property
    def text(self) -> str:
        cell = self._notebook.cell
        new = {id(part.piece): part.new for part in (*self.changed, *self.repeated)}
        # What runs under `%%timeit` defines nothing, so definitions that are all the change go alone.
        is_apart = cell.header.startswith("%%timeit") and id(self._own) not in new
        new.setdefault(id(self._own), "" if is_apart else cell.source)
        blocks = (new.get(id(piece), "").strip("\n") for piece in self._notebook.pieces)
        return ("" if is_apart else cell.header) + "\n\n\n".join(filter(None, blocks))


def _redefined(part: Part) -> Collection[str]:
    old, new = ({ast.dump(one): one for one in Cell(text).statements} for text in (part.old, part.new))
    return [one.name for key, one in old.items() if key not in new and isinstance(one, ast.FunctionDef | ast.ClassDef)]


def _opening(statement: ast.stmt) -> str:
    return ast.unparse(statement).partition("\n")[0]
