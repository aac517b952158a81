"""Clean-ups that make generated code read as if it had been written that way. The code must be pure."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Collection, Iterable

from jaxrewrite.language.names import Comprehension, Function, binds, captures, changes, live_before, reads, walk
from jaxrewrite.language.syntax import Block, assigned, changed, literal, path_of, substitute, text

MAX_INLINED_WIDTH = 100
_ONE_LINE = 80


def drop_dead(block: Block, live: Iterable[str]) -> Block:
    """Without the assignments and definitions that nothing reads."""
    kept: Block = []
    needed = frozenset(live)
    for statement in reversed(block):
        if isinstance(statement, ast.If):
            body, orelse = (drop_dead(arm, needed) for arm in (statement.body, statement.orelse))
            statement = changed(statement, body=body or [ast.Pass()], orelse=orelse)
        if isinstance(statement, ast.For) and needed.isdisjoint(binds(statement)) and _only_assigns(statement):
            continue
        plain = isinstance(statement, ast.Assign) and all(
            isinstance(node, ast.Name | ast.Tuple | ast.List) for node in walk(statement.targets)
        )
        if (plain or assigned(statement) or isinstance(statement, ast.FunctionDef)) and needed.isdisjoint(
            binds(statement)
        ):
            continue
        kept.append(statement)
        needed = live_before([statement], needed)
    return kept[::-1]


def _only_assigns(loop: ast.For) -> bool:
    return all(
        isinstance(node, ast.For | ast.If | ast.Pass) or assigned(node)
        for node in walk(loop)
        if isinstance(node, ast.stmt)
    )


def inline(block: Block, names: Collection[str], live: Iterable[str] = (), width: int = MAX_INLINED_WIDTH) -> Block:
    """Put the value of each of these temporaries where it is read, if that is once and the line stays short."""
    block, live = list(block), frozenset(live)
    for position in reversed(range(len(block))):
        pair = assigned(block[position])
        if pair and pair[0] in names:
            inputs = _inputs(pair[1], block, position, names)
            if (rest := _inlined(*pair, inputs, block[position + 1 :], live, width)) is not None:
                block[position:] = rest
    return block


def _inputs(value: ast.expr, block: Block, position: int, temporaries: Collection[str]) -> frozenset[str]:
    """What the value depends on. A local function reads its surroundings when it is called, not when it is made."""
    functions = {s.name: s for s in block[:position] if isinstance(s, ast.FunctionDef)}
    code: list[ast.AST] = [value]
    for part in code:
        code += [functions.pop(name) for name in sorted(reads(part) & functions.keys())]
    inputs = reads(value).union(*(captures(part) for part in code if isinstance(part, ast.FunctionDef)))
    called = {node.func.id for node in walk(code) if isinstance(node, ast.Call) and isinstance(node.func, ast.Name)}
    unseen = called - {getattr(part, "name", "") for part in code} - vars(builtins).keys()
    return inputs.union(changes(block[position + 1 :]).difference(temporaries)) if unseen else inputs


def _inlined(
    name: str, value: ast.expr, inputs: frozenset[str], rest: Block, live: frozenset[str], width: int
) -> Block | None:
    for position, statement in enumerate(rest):
        if name in reads(statement):
            later = rest[position + 1 :]
            rebound = isinstance(statement, ast.Assign) and name in binds(statement)
            if not isinstance(statement, ast.Assign | ast.AugAssign | ast.Return | ast.Expr):
                return None
            if not rebound and (name in binds(statement) or name in live_before(later, live)):
                return None
            uses = [
                node
                for node in walk(statement)
                if isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Load)
            ]
            if any(isinstance(node, Function | Comprehension) and name in reads(node) for node in walk(statement)):
                return None
            result = substitute(statement, {name: value})
            trivial = is_trivial(value) or getattr(statement, "value", None) is uses[0]
            is_too_long = len(text(result)) > width and not _gets_its_own_line(uses[0], value, statement)
            if (len(uses) > 1 and not is_trivial(value)) or (not trivial and is_too_long):
                return None
            return [*rest[:position], result, *later]
        if not inputs.union([name]).isdisjoint(changes(statement)):
            return None
    return None


def _gets_its_own_line(use: ast.expr, value: ast.expr, statement: ast.stmt) -> bool:
    """As a short argument of a call that is too long for one line anyway."""
    arguments = getattr(getattr(statement, "value", None), "args", None)
    is_split = len(text(statement)) > _ONE_LINE
    return isinstance(arguments, list) and use in arguments and is_split and len(text(value)) <= _ONE_LINE / 2


def is_trivial(node: ast.expr) -> bool:
    """Whether it is as good to repeat it as to name it."""
    return bool(path_of(node)) or literal(node) is not None or isinstance(node, ast.Constant)


def guarded(test: ast.expr | None, block: Block) -> Block:
    return [ast.If(test, block, [])] if test and block else block


def is_idle(statement: ast.stmt) -> bool:
    """`x = x`."""
    return bool((pair := assigned(statement)) and path_of(pair[1]) == pair[0])
