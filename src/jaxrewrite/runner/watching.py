"""Puts calls of the recorder into a module's code."""

from __future__ import annotations

import ast
import itertools
import zlib
from typing import NamedTuple

from .toplevel import Definition, bound_by, dotted, free_in

NAME = "_jaxrewrite_recorder_"
_CALL = "_jaxrewrite_call_"
MODULE = "<module>"


def statement_key(statement: ast.stmt) -> int:
    """Names a statement in a way that survives edits elsewhere in the file."""
    return zlib.crc32(ast.unparse(statement).encode())


def statements_at(text: str, at: ast.stmt) -> list[ast.stmt]:
    parsed = ast.parse(text).body
    for node in (node for statement in parsed for node in ast.walk(statement)):
        ast.copy_location(node, at)
    return parsed


class Unwatched:
    """Stands in for the recorder where a function that was recorded by value runs again."""

    def enter(self, *_: object) -> None:
        return None

    def ran(self, *_: object) -> None:
        return None

    def returned(self, _: None, result: object) -> object:
        return result


class _Place(NamedTuple):
    key: int
    line: int


class Instrumenter:
    def __init__(self, path: str, names: list[str], tree: ast.Module) -> None:
        self.path, self.names, self.uses_numba = path, names, "numba" in ast.dump(tree)
        self.data = {t.id for s in ast.walk(tree) for t in _assigned(s, tree)}
        self._whole, self._places = tree, dict[ast.AST, _Place]()

    def module(self, part: ast.Module) -> None:
        """`part` is the whole file, or a notebook's cell, whose lines count from its own start."""
        starts = [] if part is self._whole else [(statement_key(one), one.lineno) for one in self._whole.body]
        for top in part.body:
            own = statement_key(top) if starts else 0
            lines = [line for key, line in starts if key == own]
            shift = lines[-1] - top.lineno if lines and top.lineno not in lines else 0
            inner = (node for node in ast.walk(top) if isinstance(node, ast.stmt))
            self._places |= {node: _Place(0, node.lineno + shift) for node in inner}
        self._scope(part, MODULE)

    def _scope(self, node: ast.Module | Definition, name: str) -> None:
        wanted = name in self.names or not self.names
        for statement in filter(self._places.__contains__, ast.walk(node) if wanted else ()):
            assert isinstance(statement, ast.stmt)
            self._places[statement] = self._places[statement]._replace(key=statement_key(statement))
        read = sorted(free_in(node) & self.data)
        if isinstance(node, ast.Module):
            self._block(node.body, "", f"{NAME}.module({self.path!r})" if wanted else None)
            return
        # Numba compiles bytecode, and `locals()` would show ours.
        names = {dotted(n).rpartition(".")[2] for n in ast.walk(node)}
        compiled = self.uses_numba and bool(node.decorator_list)
        watched = wanted and isinstance(node, ast.FunctionDef) and not compiled and not names & {"locals", "vars"}
        self._block(node.body, f"{name}.", _CALL if watched else None)
        if watched:
            start = int(ast.get_docstring(node) is not None)
            enter, guard = statements_at(
                f"{_CALL} = {NAME}.enter({self.path!r}, {name!r}, locals(), globals(), {read!r})\n"
                f"try: pass\nfinally: {_CALL} and {_CALL}.leave(locals())",
                node.body[0],
            )
            assert isinstance(guard, ast.Try)
            guard.body = node.body[start:] or guard.body
            node.body[start:] = [enter, guard]

    def _block(self, block: list[ast.stmt], prefix: str, call: str | None) -> None:
        """Put a snapshot before each statement, of the names that the rest of the block uses."""
        live: set[str] = set()
        for index, statement in reversed(list(enumerate(block))):
            used = (
                free_in(statement) | {n.id for n in ast.walk(statement) if isinstance(n, ast.Name)} if call else set()
            )
            live |= used
            if isinstance(statement, Definition):
                self._scope(statement, prefix + statement.name)
                continue
            first = self._places[statement.body[0]] if isinstance(statement, ast.For | ast.While) else None
            owners = [statement, *getattr(statement, "handlers", ()), *getattr(statement, "cases", ())]
            for owner, field in itertools.product(owners, ("body", "orelse", "finalbody")):
                self._block(getattr(owner, field, []), prefix, call)
            bare = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
            if not call or bare or isinstance(statement, ast.Import | ast.ImportFrom | ast.Global | ast.Nonlocal):
                continue
            (key, line), after = self._places[statement], ""
            if first and isinstance(statement, ast.For | ast.While):
                step = f"{call}.step({line}, {first.key}, locals(), globals(), {sorted(used)!r})"
                statement.body[:0] = statements_at(f"{call} and {call}.follows({line}) and {step}", statement)
                after = f"{call} and {call}.ended({line})"
            elif isinstance(statement, ast.Assign) and (bound := sorted(bound_by(statement))):
                after = f"{call} and {call}.wants({-line}) and {call}.after({line}, locals(), {bound!r})"
            elif isinstance(statement, ast.Return) and statement.value:
                noted = statements_at(f"{NAME}.returned({_CALL}, None)", statement)[0]
                assert isinstance(noted, ast.Expr) and isinstance(noted.value, ast.Call)
                noted.value.args[1], statement.value = statement.value, noted.value
            take = f"{call}.before({line}, {key}, locals(), globals(), {sorted(live)!r})"
            block[index : index + 1] = [
                *statements_at(f"{call} and {call}.wants({line}) and {take}", statement),
                statement,
                *statements_at(after and f"if {after}: pass", statement),  # A kernel would show a cell's last value.
            ]


def _assigned(node: ast.AST, tree: ast.Module) -> list[ast.Name]:
    """Names that hold data at the top level."""
    if isinstance(node, ast.Global):
        return [ast.Name(name) for name in node.names]
    if node in tree.body and not isinstance(node, Definition):
        return [n for n in ast.walk(node) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)]
    return []
