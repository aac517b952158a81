"""Gathers the statements that only compute on arrays into spans, around which the rest of a block can go."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from jaxrewrite.api import Block, Facts, Scope, library, names, syntax
from jaxrewrite_transforms.eager.splitting import is_array_statement, is_numpy_on_arrays, stays_in_python
from jaxrewrite_transforms.shared.jitting.accesses import EACH, accesses

_MOST_RAGGED = 12
_IN_PLACE = {*library.IN_PLACE_METHODS, *library.IN_PLACE_FUNCTIONS}


@dataclass
class Run:
    """A span, with the statements of Python that stood inside it and can run before it or after it."""

    before: Block = field(default_factory=list)
    span: Block = field(default_factory=list)
    after: Block = field(default_factory=list)


def runs(
    block: Block, start: Facts, joins: Callable[[Run, Block], bool], is_ragged: Callable[[Block], bool]
) -> Iterator[Run]:
    """`joins` says whether some statements can go at the end of a run's span."""
    run, position, scope = Run(), 0, start.scope.original
    while position < len(block):
        statement, facts = block[position], start.after(block[:position])
        free = (
            g
            for g in _groups(block[position:], facts, is_ragged)
            if all(_commute(a, b, scope) for a in g for b in run.after)
        )
        if group := next((one for one in free if joins(run, one)), None):
            run.span += group
            position += len(group)
        elif not run.span:
            run.before.append(statement)
            position += 1
        elif _is_contained(statement, facts) and not (run.after and is_array_statement(statement, facts)):
            is_free = not run.after and all(_commute(statement, other, scope) for other in run.span)
            (run.before if is_free else run.after).append(statement)
            position += 1
        else:
            yield run
            run = Run()
    yield run


def take_in_constants(run: Run, needed_later: frozenset[str]) -> None:
    """A number that is written out before the span, and for it alone, would otherwise become an argument."""
    taken = []
    for statement in run.before:
        name, value = syntax.assigned(statement) or ("", None)
        others = [other for other in (*run.before, *run.after) if other is not statement]
        is_private = name not in needed_later | names.mentions(others) | set(names.binds(run.span))
        if value and syntax.literal(value) is not None and is_private and name in names.reads(run.span):
            taken.append(statement)
    run.before, run.span = [statement for statement in run.before if statement not in taken], [*taken, *run.span]


def _groups(block: Block, facts: Facts, is_ragged: Callable[[Block], bool]) -> Iterator[Block]:
    """What may join as one. A value of NumPy's or of varying size cannot leave a step, so it takes along its users."""
    yield (group := _with_users(block, facts))
    is_unfinished = is_ragged(group) or is_numpy_on_arrays(block[0], facts)
    for end in range(len(group), min(len(block), _MOST_RAGGED) if is_unfinished else 0):
        here = facts.after(block[:end])
        if not (is_array_statement(block[end], here) or is_numpy_on_arrays(block[end], here)):
            return
        yield block[: end + 1]


def _with_users(block: Block, facts: Facts) -> Block:
    """The first statement. If that makes a function, also all up to its last use, which go or stay with it."""
    functions, end = set[str](), 0
    for position, statement in enumerate(block):
        if position == 0 or not functions.isdisjoint(names.reads(statement)):
            end = position
            functions.update(name for s in block[: end + 1] if _makes_a_function(s, facts) for name in names.binds(s))
    return block[: end + 1]


def _makes_a_function(statement: ast.stmt, facts: Facts) -> bool:
    value = pair[1] if (pair := syntax.assigned(statement)) else None
    is_wrapped = value is not None and (call := facts.call(value)) is not None and call.name in library.WRAPPERS
    return isinstance(statement, ast.FunctionDef) or isinstance(value, ast.Lambda) or is_wrapped


def _is_contained(statement: ast.stmt, facts: Facts) -> bool:
    """Whether it changes nothing but what it names, and control goes on after it."""
    calls = [node for node in names.walk(statement) if isinstance(node, ast.Call)]
    is_known = all(
        facts.call(call) or getattr(call.func, "attr", "") == "append" or stays_in_python(call, facts, frozenset())
        for call in calls
    )
    is_known &= not any(_may_change_an_object(call, facts) for call in calls)
    is_guard = isinstance(statement, ast.If | ast.Assert) and _tests_only_flags(statement.test, facts)
    leaves = _raises(statement) or syntax.loop_exits([statement])
    pauses = any(isinstance(node, ast.Yield | ast.YieldFrom | ast.Await) for node in names.walk(statement))
    is_known &= not any((facts.qualified(call.func) or "").startswith(("time.", "timeit.")) for call in calls)
    return is_known and (is_guard or not leaves) and not pauses and not _makes_a_function(statement, facts)


def _may_change_an_object(node: ast.Call, facts: Facts) -> bool:
    """As `setattr` and `heapq.heappush` do, with no store in sight."""
    call = facts.call(node)
    if call is None or not library.may_change_an_argument(call):
        return False
    given = [facts.value(part) for part in (*node.args, *(item.value for item in node.keywords))]
    return call.library == "builtin" or any(value.kind not in ("number", "str", "array", "none") for value in given)


def _tests_only_flags(test: ast.expr, facts: Facts) -> bool:
    """Such a guard is about the data. It does not shield the statements after it from a wrong shape or type."""
    parts = [part for part in names.walk(test) if isinstance(part, ast.expr)]
    return all(isinstance(p, ast.BoolOp | ast.UnaryOp) or (syntax.is_generated(p) and facts.traced(p)) for p in parts)


def _raises(statement: ast.stmt) -> bool:
    return any(isinstance(node, ast.Raise | ast.Assert) for node in names.walk(statement))


def _commute(first: ast.stmt, second: ast.stmt, scope: Scope) -> bool:
    if isinstance(first, ast.Return) or isinstance(second, ast.Return):
        return False
    if _writes_in_place(first, scope) or _writes_in_place(second, scope):
        return False
    (read, written), (other_read, other_written) = _touched(first, scope), _touched(second, scope)
    for guard, other, changed in ((first, second, other_written), (second, first, written)):
        # Only what is sure to end, and leaves no mark outside the call, may run before a guard has had its say.
        may_hang = any(getattr(n, "attr", "") == "while_loop" or isinstance(n, ast.While) for n in names.walk(other))
        if _raises(guard) and (may_hang or not scope.parent or not changed <= set(names.binds(other))):
            return False
        # Nothing reads a flag of ours once the guard has left the loop.
        if syntax.loop_exits([guard]) and (may_hang or not syntax.is_generated(other) or changed & scope.locals):
            return False
    pairs = [(a, b) for a in written for b in other_read | other_written] + [
        (a, b) for a in other_written for b in read
    ]
    return not any(a == b or a.startswith((f"{b}.", f"{b}[")) or b.startswith((f"{a}.", f"{a}[")) for a, b in pairs)


def _writes_in_place(statement: ast.stmt, scope: Scope) -> bool:
    """Into an array or a table, which the other statement may know under another name."""
    calls = (node.func for node in names.walk(statement) if isinstance(node, ast.Call))
    is_called = any(getattr(function, "attr", "") in _IN_PLACE for function in calls)
    return is_called or any(one.is_store and isinstance(one.node, ast.Subscript) for one in accesses(statement, scope))


def _touched(statement: ast.stmt, scope: Scope) -> tuple[set[str], set[str]]:
    """The names and paths that it reads, and those that it writes. `*w` is the attribute `w` of any object."""
    read, written = set[str](), set(names.binds(statement))
    for access in accesses(statement, scope):
        (written if access.is_store else read).add(f"*{access.word}")
        if access.is_store and access.holder and access.scope is not scope:
            field = f".{access.word}" if isinstance(access.node, ast.Attribute) else ""
            written.add((access.holder.path + field).partition(EACH)[0])

    def note(node: ast.AST) -> None:
        is_store = isinstance(getattr(node, "ctx", None), ast.Store)
        if (
            isinstance(node, ast.Call)
            and isinstance(node.func, ast.Attribute)
            and (owner := syntax.path_of(node.func.value))
        ):
            (written if node.func.attr in library.MUTATORS - {"update"} else read).add(owner)
        if isinstance(node, ast.Subscript) and is_store and not syntax.path_of(node):
            written.add(syntax.path_of(node.value) or syntax.root_of(node) or "")
        if path := syntax.path_of(node):
            (written if is_store else read).add(path)
        for child in () if path else names.children(node):
            note(child)

    note(statement)
    return read | written, written
