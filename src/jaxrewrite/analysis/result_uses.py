"""What flows back from callers: whether a Python scalar may become an array, wherever it goes from here."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from jaxrewrite.analysis.escapes import noticed
from jaxrewrite.analysis.inference.callees import result_of_call
from jaxrewrite.analysis.inference.facts import Facts
from jaxrewrite.analysis.obstacles import Blocked, quoted
from jaxrewrite.analysis.summaries import facts_at
from jaxrewrite.language.limits import LARGE_FACTOR
from jaxrewrite.language.names import Code
from jaxrewrite.language.syntax import Update, integer, line_of
from jaxrewrite.project.calls import Call
from jaxrewrite.project.destinations import Held, Position
from jaxrewrite.project.graph import callers_of, uses_of
from jaxrewrite.project.places import places_of
from jaxrewrite.project.program import Scope
from jaxrewrite.project.reads import reads_of_variable
from jaxrewrite.project.roots import is_traced

_TAKING_ARRAYS = frozenset(
    {"jax", "numpy", "scipy", "math", "cmath", "operator", "functools", "itertools"}
    | {"optax", "einops", "chex", "flax", "equinox", "matplotlib", "pytest"}
)
_KEEPING_THE_TYPE = ("abs", "min", "max", "sum")


@dataclass(frozen=True)
class Conversion:
    """`int(...)` or the like around a call, which gives the caller back the Python scalar that it had."""

    caller: Scope
    call: ast.expr
    position: int | None
    """Of the scalar in a tuple that the caller unpacks."""
    cast: str


def returned_scalars(scope: Scope, lines: range | None = None) -> Iterator[Held]:
    """The Python scalars in the function's results, or in those of these lines."""

    def parts(node: ast.expr, facts: Facts) -> Iterator[ast.expr]:
        value = facts.value(node)
        if value.kind == "number":
            yield node
        elif isinstance(node, ast.Tuple | ast.List | ast.Dict) or (
            isinstance(node, ast.Call) and value.kind in ("object", "dict")
        ):
            inner = [*getattr(node, "elts", ()), *getattr(node, "values", ()), *getattr(node, "args", ())]
            inner += [item.value for item in getattr(node, "keywords", ())]
            yield from (found for part in inner for found in parts(part, facts))

    if not callers_of(scope):
        return
    for node in scope.own_nodes:
        if isinstance(node, ast.Return) and node.value and (lines is None or line_of(node) in lines):
            yield from (Held(part, scope) for part in parts(node.value, facts_at(node.value, scope)))


def reads_of(scope: Scope, names: Iterable[str], line: int) -> Iterator[Held]:
    """Where the function reads these variables, from a line on."""
    reads = (read for name in names for read in reads_of_variable(scope, name))
    return (Held(node, user) for node, user in reads if line_of(node) >= line)


def consequences(
    scope: Scope, scalars: Iterable[Held], exempt: Collection[Scope] = ()
) -> Iterator[Blocked | Conversion]:
    """What it takes for these to become arrays. The `exempt` callers are being rewritten to take arrays."""
    for held, user in uses_of(scalars, _through_arithmetic, _decides_the_type):
        call, inside = held.through or (None, ())
        # A traced caller cannot have had a Python scalar that depends on its data.
        if call and (is_traced(call.caller) or call.gives_arrays or call.caller.top in exempt):
            continue
        if call is None and held.scope.top is scope.top and not held.inside:
            continue  # The function's own statements are followed in their order.
        why, is_certain = _why_noticed(held, user)
        conversion = _conversion(call, inside) if call and why else None
        if conversion:
            yield conversion
        elif is_certain:
            home = held.scope.module
            where = f"line {line_of(user)}" if home is scope.module else f"{home.path}:{line_of(user)}"
            reason = f"its result would become an array, and {quoted(user)} at {where} {why}"
            yield Blocked(
                user if home is scope.module else [], reason, "convert it there with int(), float() or bool()"
            )


def result_uses(scope: Scope) -> Iterator[Blocked]:
    """The uses, by callers in any file, that need the function's result to stay a Python scalar."""
    for found in consequences(scope, returned_scalars(scope)):
        if isinstance(found, Conversion):
            place: Code = found.call if found.caller.module is scope.module else []
            found = Blocked(place, f"its result would become an array, and `{found.caller.name}` needs a Python value")
        yield found


def _facts(held: Held) -> Facts:
    return facts_at(held.node, held.scope)


def _decides_the_type(call: Call) -> bool:
    """What is traced on one call may be plain on another, and only a plain caller can convert."""
    return call.gives_arrays or not is_traced(call.caller)


def _through_arithmetic(held: Held, user: ast.AST) -> Iterable[Held]:
    """What Python computes from a scalar becomes an array with it."""
    if isinstance(user, ast.Call) and held.scope.dotted(user.func) in _KEEPING_THE_TYPE:
        return [Held(user, held.scope, through=held.through)]
    if isinstance(user, ast.Attribute) and user.attr in ("items", "values", "get", "copy") and held.inside:
        call = places_of(held.scope).parents[user]
        inside = {"items": (None, 1), "get": ()}.get(user.attr, (None,)) + held.inside[1:]
        return [Held(call, held.scope, inside, held.through)] if isinstance(call, ast.Call) else ()
    is_operation = isinstance(user, ast.BinOp | ast.Compare | ast.UnaryOp | ast.AugAssign)
    if not is_operation or held.inside or isinstance(getattr(user, "op", None), ast.Not):
        return ()
    if isinstance(user, ast.AugAssign):
        owner = held.scope.owner_of(getattr(user.target, "id", ""))
        reads = reads_of_variable(owner, getattr(user.target, "id", "")) if owner else ()
        return [held.at(*read) for read in reads]
    assert isinstance(user, ast.expr)
    is_identity = isinstance(user, ast.Compare) and isinstance(user.ops[0], ast.Is | ast.IsNot | ast.In | ast.NotIn)
    return () if is_identity or _facts(held).value(user).kind in ("array", "numpy") else [held.at(user)]


def _why_noticed(held: Held, user: ast.AST) -> tuple[str, bool]:
    """How a use tells an array from a scalar, and whether it is certain to. Empty if it does not."""
    facts = _facts(held)
    user = places_of(held.scope).parents[user] if isinstance(user, ast.keyword) else user
    for notice in noticed(user, facts):
        if notice.operand is held.node and not notice.only_if_traced:
            has_format = isinstance(user, ast.FormattedValue) and user.format_spec is not None
            return notice.why, not has_format
    if isinstance(user, ast.Subscript) and user.slice is held.node and isinstance(user.ctx, ast.Store):
        return "may use it as a key", False
    if isinstance(user, ast.BinOp) and isinstance(user.op, ast.Mult | ast.Pow | ast.LShift) and not held.inside:
        other = user.left if user.right is held.node else user.right
        if facts.value(other).kind in ("array", "numpy") or facts.value(user).dtype == "float":
            return "", False
        is_large = abs(integer(other) or 0) > LARGE_FACTOR
        return "could pass 32 bits" * (is_large or not isinstance(other, ast.Constant)), is_large
    if not isinstance(user, ast.Call) or Update.of(user):
        return "", False
    dotted = facts.qualified(user.func) or ""
    if "." in dotted and dotted.partition(".")[0] not in _TAKING_ARRAYS:
        return "may tell the two apart", False
    is_foreign_method = isinstance(user.func, ast.Attribute) and not dotted and not facts.call(user)
    if is_foreign_method and isinstance(user.func, ast.Attribute) and user.func.attr == "assertIs":
        return "tests its identity", True
    return "may tell the two apart" * (is_foreign_method and not _is_assertion(user)), False


def _is_assertion(call: ast.Call) -> bool:
    return getattr(call.func, "attr", "").startswith("assert")


def _conversion(call: Call, inside: tuple[Position, ...]) -> Conversion | None:
    """None if the caller cannot be changed, or if it is not clear which type to convert to."""
    caller, project = call.caller, call.caller.project
    if not project.may_edit(caller.module) or len(inside) > 1 or caller.unit.original is not caller.unit:
        return None
    result = result_of_call(call.callee, call.node, facts_at(call.at, call.caller))
    position = next(iter(inside), None)
    if inside:
        match places_of(caller).parents[call.at]:
            case ast.Assign([ast.Tuple(targets)]) if isinstance(position, int) and len(targets) == len(
                result.items or ()
            ):
                if not isinstance(targets[position], ast.Name):
                    return None
                result = (result.items or ())[position]
            case _:
                return None
    if result.kind != "number" or result.dtype not in ("int", "float", "bool"):
        return None
    return Conversion(caller, call.at, position if isinstance(position, int) else None, result.dtype)
