"""Puts calls of the recorder into a module's code."""

from __future__ import annotations

import ast
import itertools
import zlib
from collections.abc import Mapping

from .toplevel import Definition, dotted, free_in

NAME = "_jaxrewrite_recorder_"
_CALL = "_jaxrewrite_call_"
MODULE = "<module>"


def statement_key(statement: ast.stmt) -> int:
    """Names a statement in a way that survives edits elsewhere in the file."""
    return zlib.crc32(ast.unparse(statement).encode())


def _statements(text: str, at: ast.stmt) -> list[ast.stmt]:
    parsed = ast.parse(text).body
    for node in (node for statement in parsed for node in ast.walk(statement)):
        ast.copy_location(node, at)
    return parsed


class Instrumenter:
    def __init__(self, path: str, names: list[str], tree: ast.Module) -> None:
        self.path, self.names, self.uses_numba = path, names, "numba" in ast.dump(tree)
        self.data = {t.id for s in ast.walk(tree) for t in _assigned(s, tree)}

    def scope(self, node: ast.Module | Definition, name: str) -> None:
        wanted = name in self.names or not self.names
        keys = {id(s): statement_key(s) for s in ast.walk(node) if isinstance(s, ast.stmt)} if wanted else {}
        read = sorted(free_in(node) & self.data)
        if isinstance(node, ast.Module):
            self.block(node.body, "", f"{NAME}.module({self.path!r})" if wanted else None, keys)
            return
        # Numba compiles bytecode, and `locals()` would show ours.
        names = {dotted(n).rpartition(".")[2] for n in ast.walk(node)}
        compiled = self.uses_numba and bool(node.decorator_list)
        watched = wanted and isinstance(node, ast.FunctionDef) and not compiled and not names & {"locals", "vars"}
        self.block(node.body, f"{name}.", _CALL if watched else None, keys)
        if watched:
            start = int(ast.get_docstring(node) is not None)
            enter, guard = _statements(
                f"{_CALL} = {NAME}.enter({self.path!r}, {name!r}, locals(), globals(), {read!r})\n"
                f"try: pass\nfinally: {_CALL} and {_CALL}.leave(locals())",
                node.body[0],
            )
            assert isinstance(guard, ast.Try)
            guard.body = node.body[start:] or guard.body
            node.body[start:] = [enter, guard]

    def block(self, block: list[ast.stmt], prefix: str, call: str | None, keys: Mapping[int, int]) -> None:
        """Put a snapshot before each statement, of the names that the rest of the block uses."""
        live: set[str] = set()
        for index, statement in reversed(list(enumerate(block))):
            if call:
                live |= free_in(statement) | {n.id for n in ast.walk(statement) if isinstance(n, ast.Name)}
            if isinstance(statement, Definition):
                self.scope(statement, prefix + statement.name)
                continue
            owners = [statement, *getattr(statement, "handlers", ()), *getattr(statement, "cases", ())]
            for owner, field in itertools.product(owners, ("body", "orelse", "finalbody")):
                self.block(getattr(owner, field, []), prefix, call, keys)
            bare = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
            if call == _CALL and isinstance(statement, ast.Return) and statement.value:
                noted = _statements(f"{NAME}.returned({_CALL}, None)", statement)[0]
                assert isinstance(noted, ast.Expr) and isinstance(noted.value, ast.Call)
                noted.value.args[1], statement.value = statement.value, noted.value
            if call and not bare and not isinstance(statement, ast.Import | ast.ImportFrom | ast.Global | ast.Nonlocal):
                key = keys[id(statement)]
                take = f"{call}.at({key}, locals(), globals(), {sorted(live)!r})"
                text = f"{call} and {call}.wants({key}) and {take}"
                block[index:index] = _statements(text, statement)


def _assigned(node: ast.AST, tree: ast.Module) -> list[ast.Name]:
    """Names that hold data at the top level."""
    if isinstance(node, ast.Global):
        return [ast.Name(name) for name in node.names]
    if node in tree.body and not isinstance(node, Definition):
        return [n for n in ast.walk(node) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)]
    return []
