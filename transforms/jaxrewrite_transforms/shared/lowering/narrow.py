"""Dtypes of 8 or 16 bits, as they are passed or as the code names them. They round and wrap where wider ones do not."""

from __future__ import annotations

import ast

from jaxrewrite.api import Block, Blocked, Predicate, Site, names, quoted, syntax
from jaxrewrite_transforms.shared.iteration.summary import Loop

_FLOATS = frozenset({"float16", "bfloat16"})
_INTEGERS = frozenset({"int8", "uint8", "int16", "uint16"})


def has_short_floats(site: Site) -> bool:
    """A running total in 16 bits rounds at each step, and stalls where `sum` and `cumsum` go on."""
    return bool(_passed(site, _FLOATS)) or _names_one(site.scope.top.body, _FLOATS)


def note_counter_type(loop: Loop, body: Block) -> None:
    """A traced counter is a 32-bit array, where Python's took the dtype of whatever it met."""
    site, narrow = loop.site, None
    for node, facts in loop.inside.visit(body):
        if not isinstance(node, ast.BinOp):
            continue
        for counter, other in ((node.left, node.right), (node.right, node.left)):
            mine, theirs = facts.value(counter), facts.value(other)
            is_scaled = isinstance(counter, ast.BinOp) and loop.steps.index in map(
                syntax.path_of, names.children(counter)
            )
            if not (is_scaled or (mine.host and mine.traced and not mine.weak)) or theirs.host:
                continue
            narrow = _short_integers(site) if narrow is None else narrow
            if facts.value(node).dtype != "float" and _carries(other, narrow):
                reason = f"{quoted(node)} wraps around in fewer than 32 bits, and with a traced counter it would not"
                raise Blocked(node, reason, f"widen {quoted(other)} with astype first")
            if mine.dtype == "int" and theirs.sure_dtype != "float":
                for array in _arrays_behind(other, loop, body)[:1]:
                    site.rely_on(Predicate.WIDE, array)


def _arrays_behind(node: ast.expr, loop: Loop, body: Block) -> list[str]:
    """The arrays from before the loop whose dtype an expression may have. It is wide if one of them is."""
    earlier = {name: value for statement in names.walk_scope(body) for name, value in _definitions(statement)}
    earlier |= {name: one.array for one in loop.steps.inputs for name in names.binds(one.target)}
    found, pending = [], [node]
    for part in pending:
        path, call = syntax.path_of(part), loop.inside.call(part)
        if path and loop.outside.value(part).kind in ("array", "numpy", "unknown") and _is_outside(path, loop):
            found.append(path)
        elif path in earlier:
            pending.append(earlier.pop(path))
        elif isinstance(part, ast.Subscript):
            pending.append(part.value)
        elif isinstance(part, ast.BinOp | ast.UnaryOp):
            pending += [child for child in names.children(part) if isinstance(child, ast.expr)]
        elif call and call.args and call.dtype_argument() is None and call.op.result == "promoted":
            pending.append(call.args[call.name == "where" and len(call.args) > 1])
    return found


def _is_outside(path: str, loop: Loop) -> bool:
    root = path.partition(".")[0].partition("[")[0]
    is_inner = root in names.binds(loop.node.target) or (
        root in names.binds(loop.node) and not loop.outside.is_bound(root)
    )
    return not is_inner and not (loop.site.place.loops and root in loop.site.place.varying | loop.site.place.outer)


def _definitions(statement: ast.AST) -> list[tuple[str, ast.expr]]:
    return syntax.definitions_in(statement) if isinstance(statement, ast.stmt) else []


def _short_integers(site: Site) -> set[str]:
    """The variables that may hold them."""
    found = _passed(site, _INTEGERS)
    flows = [(n.target, n.iter) for n in site.scope.nodes if isinstance(n, ast.For | ast.comprehension)]
    flows += [(target, n.value) for n in site.scope.nodes if isinstance(n, ast.Assign) for target in n.targets]
    while more := {name for target, value in flows if _carries(value, found) for name in names.binds(target)} - found:
        found |= more
    return found


def _carries(node: ast.AST, narrow: set[str]) -> bool:
    match node:
        case ast.Call(ast.Attribute(_, "astype"), args) if "dtype" not in syntax.text(ast.Tuple(args)):
            return _names_one(args, _INTEGERS)
        case ast.Attribute(_, "shape" | "size" | "ndim") | ast.Call(ast.Name("len" | "int")):
            return False
        case ast.Subscript(array):
            return _carries(array, narrow)
    spelt = syntax.path_of(node) in narrow or _word(node) in _INTEGERS
    return spelt or any(_carries(child, narrow) for child in names.children(node))


def _passed(site: Site, dtypes: frozenset[str]) -> set[str]:
    """The parameters that a recording or a call in the project shows to be so narrow."""
    scope = site.scope.original
    entries = scope.observed.entries if scope.observed else ()
    found = {path for entry in entries for path, seen in entry.items() if seen.dtype in dtypes}
    for name in scope.parameters:
        makers = (origin.what for origin in scope.project.origins.of_variable(scope, name))
        if any(_makes_one(maker, dtypes) for maker in makers):
            found.add(name)
    return found


def _makes_one(maker: object, dtypes: frozenset[str]) -> bool:
    """Arithmetic with a Python number keeps the dtype."""
    if isinstance(maker, ast.BinOp | ast.UnaryOp):
        return any(_makes_one(operand, dtypes) for operand in names.children(maker))
    return isinstance(maker, ast.Call) and _names_one(_type_arguments(maker), dtypes)


def _type_arguments(call: ast.Call) -> list[ast.AST]:
    """The parts of a call that may name the dtype of its result."""
    parts = [call.func, *call.args, *(item.value for item in call.keywords)]
    return [ast.Constant(str(_word(part))) for part in parts]


def _names_one(code: names.Code, dtypes: frozenset[str]) -> bool:
    return any(_word(node) in dtypes for node in names.walk(code))


def _word(node: ast.AST) -> object:
    return node.value if isinstance(node, ast.Constant) else getattr(node, "attr", getattr(node, "id", None))
