"""Parts a block into the statements that Python has to run and the spans between them that only compute on arrays."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from jaxrewrite.api import Block, Facts, Scope, Site, assign, library, names, syntax
from jaxrewrite_transforms.shared.jitting.accesses import accesses

_CONVERSIONS = ("float", "int", "bool", "item", "tolist", "numpy.asarray", "numpy.array")


@dataclass
class Parted:
    """A block with each statement either all arithmetic on arrays or none."""

    block: Block = field(default_factory=list)
    temporaries: set[str] = field(default_factory=set)
    """The variables that were made for that, and that can go again where they are read once."""


def parted(site: Site, block: Block, start: Facts, varying: frozenset[str]) -> Parted:
    result = Parted()
    for statement in block:
        facts = start.after(result.block)
        peeled: Block = []

        def peel(node: ast.expr, *wishes: str, peeled: Block = peeled) -> ast.expr:
            name = site.fresh(*wishes)
            result.temporaries.add(name)
            peeled.append(assign(name, node))
            return syntax.load(name)

        is_simple = isinstance(statement, ast.Assign | ast.AugAssign | ast.Return | ast.Expr)
        header = getattr(statement, "value", None) if is_simple else getattr(statement, "test", None)
        if header is not None and not isinstance(statement, ast.While):
            is_stored = isinstance(statement, ast.Assign | ast.AugAssign | ast.Return) and _has_plain_targets(statement)
            if calls_for_its_stores(statement, facts):
                new = _split(header, facts, varying, peel, is_whole=True, is_work=True)
            else:
                new = _split(header, facts, varying, peel, is_whole=is_stored or isinstance(statement, ast.If))
            statement = syntax.replace(statement, {header: new}.get)
        result.block += [*peeled, statement]
    return result


def _has_plain_targets(statement: ast.stmt) -> bool:
    targets = getattr(statement, "targets", None) or [getattr(statement, "target", ast.Tuple([]))]
    return all(syntax.path_of(part) for target in targets for part in getattr(target, "elts", [target]))


Peel = Callable[..., ast.expr]


def _split(
    node: ast.expr, facts: Facts, varying: frozenset[str], peel: Peel, *, is_whole: bool, is_work: bool = False
) -> ast.expr:
    """`is_whole` says that the statement itself can go under jit if its value can."""

    def in_python(part: ast.AST) -> ast.AST | None:
        if isinstance(part, _DEFERRED) or syntax.path_of(part):
            return part
        if isinstance(part, ast.expr) and _is_array_work(part, facts, varying):
            inner = syntax.map_children(part, lambda child: syntax.replace(child, in_jax))
            return peel(inner, "value", "result") if _is_worth_a_name(part, facts) else inner
        return None

    def in_jax(part: ast.AST) -> ast.AST | None:
        if isinstance(part, _DEFERRED) or syntax.path_of(part):
            return part
        if isinstance(part, ast.expr) and _stays_in_python(part, facts, varying):
            inner = syntax.map_children(part, lambda child: syntax.replace(child, in_python))
            stem = syntax.root_of(part)
            return peel(inner, *([f"{stem}_now"] if stem else []), "given")
        return None

    is_tuple = isinstance(node, ast.Tuple) and all(_is_array(item, facts, varying) for item in node.elts)
    is_work |= is_whole and (is_tuple or _is_array_work(node, facts, varying))
    result: ast.expr = syntax.replace(node, in_jax if is_work else in_python)
    return result


_DEFERRED = ast.Lambda | names.Comprehension | ast.IfExp | ast.BoolOp


def _is_array(node: ast.expr, facts: Facts, varying: frozenset[str]) -> bool:
    value = facts.value(node)
    return value.traced and value.kind not in ("number", "numpy", "str") and not _stays_in_python(node, facts, varying)


def _is_array_work(node: ast.expr, facts: Facts, varying: frozenset[str]) -> bool:
    is_operation = isinstance(node, ast.Call | ast.BinOp | ast.UnaryOp | ast.Compare | ast.Subscript)
    return is_operation and _is_array(node, facts, varying)


def _is_worth_a_name(node: ast.expr, facts: Facts) -> bool:
    operations = [part for part in names.walk(node) if isinstance(part, ast.Call | ast.BinOp | ast.Compare)]
    return len(operations) > 1 or any(isinstance(part, ast.Call) and not facts.call(part) for part in operations)


def _stays_in_python(node: ast.expr, facts: Facts, varying: frozenset[str]) -> bool:
    """A conversion, a call of NumPy or with an effect, a lookup by a counter, or arithmetic that needs 64 bits."""
    value, changes = facts.value(node), not varying.isdisjoint(names.reads(node))
    if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Load):
        is_cut = any(isinstance(p, ast.Slice) and varying & names.reads(p) for p in syntax.index_parts(node.slice))
        is_table = facts.value(node.value).kind in ("list", "tuple", "dict", "numpy")
        is_moving = not varying.isdisjoint(names.reads(node.slice)) and not facts.traced(node.slice)
        return getattr(node.value, "attr", "") != "at" and (is_cut or (is_table and is_moving))
    if isinstance(node, ast.Call):
        call = facts.call(node)
        if call and (call.qualified in _CONVERSIONS or call.qualified.startswith(library.HOST_RANDOM)):
            return changes or value.traced or call.qualified not in ("float", "int", "bool")
        if call:
            return call.library in ("numpy", "math", "builtin") and changes and not value.traced
        origins = facts.scope.project.origins.of(node.func, facts.scope)
        return any(origin.dotted.startswith(library.HOST_RANDOM) for origin in origins)
    # A power may be too large to pass, so the arithmetic that brings it back down stays with it.
    parts = names.walk(node) if value.kind == "number" and isinstance(node, ast.BinOp) else [node]
    return changes and not value.traced and any(map(_is_exact, parts))


def _is_exact(node: ast.AST) -> bool:
    return isinstance(node, ast.Compare) or isinstance(getattr(node, "op", None), ast.Pow | ast.Mod | ast.FloorDiv)


@dataclass
class Run:
    """A span, with the statements of Python that stood inside it and can run before it or after it."""

    before: Block = field(default_factory=list)
    span: Block = field(default_factory=list)
    after: Block = field(default_factory=list)


def runs(block: Block, start: Facts, joins: Callable[[Run, Block], bool]) -> Iterator[Run]:
    """`joins` says whether some statements can go at the end of a run's span."""
    run, position, scope = Run(), 0, start.scope.original
    while position < len(block):
        statement, facts, group = block[position], start.after(block[:position]), _with_users(block[position:])
        if all(_commute(one, other, scope) for one in group for other in run.after) and joins(run, group):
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


def _with_users(block: Block) -> Block:
    """The first statement. If that defines a function, also all up to its last use, which go or stay with it."""
    functions, end = set[str](), 0
    for position, statement in enumerate(block):
        if position == 0 or not functions.isdisjoint(names.reads(statement)):
            end = position
            functions.update(s.name for s in block[: end + 1] if isinstance(s, ast.FunctionDef))
    return block[: end + 1]


def is_array_statement(statement: ast.stmt, facts: Facts) -> bool:
    value = getattr(statement, "value", None)
    if value is None or isinstance(statement, ast.Expr) or not _has_plain_targets(statement):
        return False
    parts = value.elts if isinstance(value, ast.Tuple) else [value]
    return all(_is_array(part, facts, frozenset()) for part in parts)


def calls_for_its_stores(statement: ast.stmt, facts: Facts) -> bool:
    """Whether it is a call of the project's own that leaves its results in objects, or a store to an item."""
    targets = getattr(statement, "targets", None) or [getattr(statement, "target", None)]
    if isinstance(statement, ast.Assign | ast.AugAssign) and isinstance(targets[0], ast.Subscript):
        return facts.value(targets[0].value).kind in ("list", "dict") and _is_array(statement.value, facts, frozenset())
    is_call = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call)
    return is_call and any(one.is_store for one in accesses(statement, facts.scope.original))


def _is_contained(statement: ast.stmt, facts: Facts) -> bool:
    """Whether it changes nothing but what it names, and control goes on after it."""
    calls = [node for node in names.walk(statement) if isinstance(node, ast.Call)]
    is_known = all(
        facts.call(call) or getattr(call.func, "attr", "") == "append" or _stays_in_python(call, facts, frozenset())
        for call in calls
    )
    leaves = any(
        isinstance(n, ast.Return | ast.Raise | ast.Break | ast.Continue | ast.Yield) for n in names.walk(statement)
    )
    return is_known and not leaves and not isinstance(statement, ast.FunctionDef)


def _commute(first: ast.stmt, second: ast.stmt, scope: Scope) -> bool:
    if isinstance(first, ast.Return) or isinstance(second, ast.Return):
        return False
    (read, written), (other_read, other_written) = _touched(first, scope), _touched(second, scope)
    pairs = [(a, b) for a in written for b in other_read | other_written] + [
        (a, b) for a in other_written for b in read
    ]
    return not any(a == b or a.startswith((f"{b}.", f"{b}[")) or b.startswith((f"{a}.", f"{a}[")) for a, b in pairs)


def _touched(statement: ast.stmt, scope: Scope) -> tuple[set[str], set[str]]:
    """The names and paths that it reads, and those that it writes. `*w` is the attribute `w` of any object."""
    read, written = set[str](), set(names.binds(statement))
    for access in accesses(statement, scope):
        (written if access.is_store else read).add(f"*{access.word}")
        written.update([access.holder.path.partition("[*]")[0]] if access.holder and access.scope is not scope else [])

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
