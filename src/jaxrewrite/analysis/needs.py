"""The places in one statement or expression that need a concrete value and get a traced one."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from jaxrewrite.analysis.inference.expressions import tests_of_emptiness
from jaxrewrite.analysis.inference.facts import Facts
from jaxrewrite.analysis.obstacles import Need, Obstacle, quoted
from jaxrewrite.analysis.signs_of_jax import uses_torch
from jaxrewrite.analysis.summaries import facts_at, passed_to
from jaxrewrite.analysis.values import Kind
from jaxrewrite.language.library import LibraryCall
from jaxrewrite.language.names import binds, walk, walk_scope
from jaxrewrite.language.naming import Named
from jaxrewrite.language.syntax import index_parts, is_at, keyword, line_of, path_of, root_of, text
from jaxrewrite.model import Seen
from jaxrewrite.project.graph import origins_of
from jaxrewrite.project.roots import roots_of
from jaxrewrite.project.run import PYTHON_NUMBERS, described

FORCING_BUILTINS = ("int", "float", "bool", "complex", "round", "str", "repr", "format", "slice")
COMPARING_BUILTINS = ("min", "max", "any", "all", "sorted", "next")
_STATIC_IN_NUMPY = ("shape", "ndim", "size", "result_type", "iscomplexobj", "isscalar", "issubdtype", "finfo", "iinfo")
_MAKE_IT_STATIC = "compute it from shapes and Python values, or make it a static argument"


def unmet_needs(node: ast.AST, facts: Facts) -> Iterator[Obstacle]:
    """Of this node alone, and not of its parts or of what it calls in the project."""
    for test in truth_tested(node):
        here = facts.at_header(node)
        if here.traced(test) and here.value(test).kind not in ("list", "tuple", "dict"):
            yield _on_truth(node, test, here)
    match node:
        case ast.Compare(_, [ast.In() | ast.NotIn()], [right]) if facts.traced(node):
            reason = f"{quoted(node)} compares traced values in Python"
            yield _obstacle(node, "truth", node, facts, reason, f"use jnp.isin on {quoted(right)}")
        case ast.FormattedValue(value) if facts.traced(value):
            reason = f"the text of {quoted(value)} is not known at trace time"
            found = _obstacle(node, "text", value, facts, reason, "use jax.debug.print, or print outside jit")
            found.is_sure &= node.format_spec is not None  # Without one, the tracer prints itself.
            yield found
        case ast.Dict(keys):
            for key in (key for key in keys if key and facts.traced(key)):
                yield _obstacle(
                    node, "table", key, facts, f"a dict cannot have as its key {_traced(key, facts)}", "fill an array"
                )
        case ast.Subscript():
            yield from _of_subscript(node, facts)
        case ast.Assign([ast.Subscript(base) as slot], value) | ast.AugAssign(ast.Subscript(base) as slot, _, value):
            if facts.value(base).kind == "numpy" and facts.traced(value) and not facts.traced(base):
                reason = f"{quoted(slot)} stores a traced value in a NumPy array"
                yield _obstacle(node, "store", value, facts, reason, "make it a JAX array, and use `.at[]`")
        case ast.Call() if call := facts.call(node):
            for found in _of_library(call, facts):
                found.is_sure &= not call.is_private
                yield found


def _obstacle(at: ast.AST, need: Need, operand: ast.expr, facts: Facts, reason: str, advice: str = "") -> Obstacle:
    return Obstacle(at, need, operand, _is_sure(operand, facts), reason, advice)


def _traced(operand: ast.expr, facts: Facts) -> str:
    note = _in_the_run(operand, facts)
    return f"{quoted(operand)}, which {'would be' if note else 'is'} traced{note}"


def _in_the_run(operand: ast.expr, facts: Facts) -> str:
    """A remark, if all that is traced in it is a Python number today."""
    parts = (part for part in walk(operand) if path_of(part) and isinstance(part, ast.expr)) if facts.scope.run else ()
    seen = {text(part): seen_at(part, facts) for part in parts if facts.traced(part)}
    numbers = [(path, own[0]) for path, own in seen.items() if own and all(one.kind in PYTHON_NUMBERS for one in own)]
    if not numbers or any(one.kind == "jax" for own in seen.values() for one in own):
        return ""
    return f" once this is compiled (in the run, `{numbers[0][0]}` is {described(numbers[0][1])})"


def seen_at(node: ast.expr, facts: Facts) -> list[Seen]:
    path = path_of(node)
    return facts.scope.run.at(line_of(node), path) if path else []


def is_a(node: ast.expr, what: str, facts: Facts) -> str:
    """The words "`rows` is a list", or what holds in their place if the run had something else there."""
    seen = seen_at(node, facts)
    if not seen or any(described(one).endswith(what) or one.kind not in ("jax", "numpy") for one in seen):
        return f"{quoted(node)} is a {what}"
    return f"{quoted(node)} is {described(seen[0])} in the run, but on another path or call it is a {what}"


def _is_sure(operand: ast.expr, facts: Facts) -> bool:
    if isinstance(operand, ast.Tuple | ast.List | ast.Slice):
        parts = operand.elts if not isinstance(operand, ast.Slice) else [operand.lower, operand.upper, operand.step]
        return any(_is_sure(part, facts) for part in parts if part)
    return facts.value(operand).surely_traced


def truth_tested(node: ast.AST) -> list[ast.expr]:
    match node:
        case ast.If(test) | ast.While(test) | ast.IfExp(test) | ast.Assert(test) | ast.UnaryOp(ast.Not(), test):
            return [test]
        case ast.Match(subject, cases):
            return [subject, *(case.guard for case in cases if case.guard)]
        case ast.BoolOp(_, values):
            emptiness = tests_of_emptiness(node)
            return [value for value in values[:-1] if value not in emptiness]
        case ast.Compare(_, [_, _, *_]):
            return [node]
        case ast.comprehension():
            return node.ifs
    return []


def _on_truth(node: ast.AST, test: ast.expr, facts: Facts) -> Obstacle:
    if isinstance(node, ast.Assert) or any(isinstance(part, ast.Raise) for part in walk_scope(node)):
        reason = f"it raises if {quoted(test)} says so, and traced code cannot raise on data"
        advice = "check the whole array before the loop, or use jax.experimental.checkify"
    else:
        reason, advice = f"Python needs the truth of {_traced(test, facts)}", "use jnp.where or lax.cond"
    found = _obstacle(node, "truth", test, facts, reason, advice)
    # An empty tuple or None, which pass through jit as they are, may be all that a bare name is tested for.
    found.is_sure &= facts.value(test).numeric or not isinstance(test, ast.Name | ast.Attribute)
    return found


def is_mask(part: ast.expr, facts: Facts) -> bool:
    value = facts.value(part)
    return value.dtype == "bool" and value.kind != "number" and value.traced


def is_immutable_store(node: ast.AST, facts: Facts) -> bool:
    """Whether it assigns to an item of what is known to be a JAX array."""
    if not (isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store)) or uses_torch(facts.scope):
        return False
    if any(".pallas" in dotted for dotted in facts.scope.module.scope.imports.values()):
        return False  # A kernel's arguments, and views of them, are mutable references.
    base, is_ref = facts.value(node.value), Named.MUTABLE_REFERENCE.fits(root_of(node) or "")
    is_array = base.kind == "array" or (base.kind == "unknown" and isinstance(node.slice, ast.Tuple | ast.Slice))
    return is_array and base.surely_traced and not base.host and not is_ref


def table_kind(node: ast.expr, facts: Facts) -> Kind | None:
    """What it is, if it is a table on the host, which a tracer cannot index."""
    value = facts.value(node)
    if value.kind not in ("array", "unknown"):
        return None if value.kind == "numpy" and value.traced else value.kind
    if value.surely_traced or getattr(node, "attr", "") == "at":
        return "numpy" if _is_also_given_numpy(node, facts) else None
    makers = ((o.what, o.scope) for o in origins_of(node, facts.scope) if isinstance(o.what, ast.expr))
    made = (facts_at(maker, scope).value(maker) for maker, scope in makers if hasattr(maker, "lineno"))
    kinds = {value.kind for value in made}
    if _passes_through_jit(facts):
        return None
    # Numbers that are written out can only be indexed as the items of some container.
    is_nested = kinds == {"number"} and isinstance(node, ast.Subscript) and value.kind == "unknown"
    return "numpy" if "numpy" in kinds else "object" if is_nested else None


def _is_also_given_numpy(node: ast.expr, facts: Facts) -> bool:
    """Whether it is a parameter that is traced in some calls, and a NumPy array in another."""
    function = facts.scope.top
    if (
        not isinstance(node, ast.Name)
        or node.id not in function.parameters
        or facts.scope.owner_of(node.id) is not function
    ):
        return False
    given = (values.get(node.id) for _, values in passed_to(function))
    return any(value and value.may_be_numpy for value in given) and node.id not in binds(function.body)


def _passes_through_jit(facts: Facts) -> bool:
    """Whether a NumPy array that is given to this function has become a tracer on its way."""
    return any(root.transform.compiles for root in roots_of(facts.scope.top))


def _of_subscript(node: ast.Subscript, facts: Facts) -> Iterator[Obstacle]:
    if is_immutable_store(node, facts):
        reason = f"it assigns to {quoted(node)}, and a JAX array cannot be changed"
        yield _obstacle(node, "store", node.value, facts, reason, "use `.at[]`, and keep its result")
    for part in index_parts(node.slice):
        if isinstance(part, ast.Slice) and facts.traced(part):
            reason = f"the length of {quoted(node)} depends on a traced value{_in_the_run(part, facts)}"
            yield _obstacle(node, "size", part, facts, reason, "use a mask or lax.dynamic_slice")
        elif is_mask(part, facts) and not facts.value(node.value).possible_container:
            reason = f"the shape of {quoted(node)} depends on the mask's values"
            found = _obstacle(node, "mask", part, facts, reason, "use jnp.where")
            # JAX itself turns `.at[mask].set(scalar)` into a `where`.
            found.is_sure &= not is_at(node) or isinstance(node.slice, ast.Tuple)
            yield found
    if facts.traced(node.slice) and (kind := table_kind(node.value, facts)):
        what = {"numpy": "NumPy array", "str": "string", "object": "Python container"}.get(kind, kind)
        reason = f"{is_a(node.value, what, facts)}, which a traced value cannot index{_in_the_run(node.slice, facts)}"
        found = _obstacle(node, "table", node.slice, facts, reason, "make it a JAX array")
        found.is_sure &= (
            not facts.value(node.value).surely_traced or facts.value(node.value).possible_container is not None
        )
        found.is_sure &= kind in ("numpy", "list", "tuple", "str") or (
            kind == "dict" and facts.value(node.slice).numeric
        )
        yield found


def _of_library(call: LibraryCall, facts: Facts) -> Iterator[Obstacle]:
    node = call.node
    for argument in filter(facts.traced, call.concrete_arguments()):
        reason = f"{quoted(node.func)} needs at trace time {_traced(argument, facts)}"
        yield _obstacle(node, "size", argument, facts, reason, _MAKE_IT_STATIC)
    traced = [arg for arg in call.args if facts.traced(arg)]
    if not traced:
        return
    operand = max(traced, key=lambda arg: _is_sure(arg, facts))
    if call.op.data_shaped and not (keyword(node, "size") or keyword(node, "length")):
        reason = f"the shape of {quoted(node)} depends on the data"
        yield _obstacle(node, "mask", operand, facts, reason, "pass `size=`, or work with a mask")
    is_on_host = call.library in ("numpy", "math") or call.qualified.startswith("scipy.")
    if is_on_host and call.name not in _STATIC_IN_NUMPY:
        reason = f"{quoted(node.func)} runs on the host and gets a traced value{_in_the_run(operand, facts)}"
        found = _obstacle(node, "host", operand, facts, reason, "use its twin in jax")
        found.is_sure &= not _defers_to_the_array(call, facts)
        yield found
    forcing = FORCING_BUILTINS + COMPARING_BUILTINS if call.library == "builtin" else ("item", "tolist")
    if call.name in forcing and call.library in ("builtin", "method"):
        found = _obstacle(node, "host", operand, facts, f"{quoted(node)} needs the value of {_traced(operand, facts)}")
        found.is_sure &= call.name not in ("str", "repr", "next", "slice") and not _has_key(call)
        yield found


def _defers_to_the_array(call: LibraryCall, facts: Facts) -> bool:
    """NumPy hands these to the method of that name, which a tracer has."""
    delegating = (
        "sum",
        "mean",
        "prod",
        "max",
        "min",
        "amax",
        "amin",
        "any",
        "all",
        "std",
        "var",
        "reshape",
        "transpose",
    )
    more = ("squeeze", "swapaxes", "argmax", "argmin", "cumsum", "cumprod", "clip", "round", "real", "imag")
    is_array = facts.value(call.args[0]).kind in ("array", "unknown") and facts.traced(call.args[0])
    return call.library == "numpy" and call.name in delegating + more and is_array


def _has_key(call: LibraryCall) -> bool:
    return any(isinstance(node, ast.keyword) and node.arg == "key" for node in walk(call.node.keywords))
