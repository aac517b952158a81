"""Keep a traced value out of NumPy, SciPy, `math` and Python's number types."""

from __future__ import annotations

import ast

from jaxrewrite.api import (
    Blocked,
    Facts,
    LibraryCall,
    Predicate,
    Rewrite,
    Rule,
    Site,
    holds_traced_code,
    is_jitted,
    is_traced,
    is_under_jit,
    library,
    names,
    passed_to,
    quoted,
    syntax,
    widths,
)
from jaxrewrite_transforms.shared.dtype_sources import arrays_behind, rely_on_no_short_integers
from jaxrewrite_transforms.shared.subexpressions import STATEMENTS, Occurrence, occurrences

CONVERSIONS = {
    "float": "jnp.asarray(x, dtype=float)",
    "int": "jnp.asarray(x).astype(int)",
    "bool": "jnp.asarray(x, dtype=bool)",
}
_OVERFLOWING = ("math.exp", "math.pow", "math.sinh", "math.cosh")
_TO_INTEGERS = ("math.floor", "math.ceil", "math.trunc")


def rewrite_host_call(site: Site) -> Rewrite | None:
    # Outside traced code, `float(loss)` is how a value is meant to reach the host.
    if not (site.required or holds_traced_code(site.scope.top)):
        return None
    for found in occurrences(site):
        call = found.facts.call(found.node)
        if call and _gets_a_tracer(found, call) and (new := _twin(found, call)):
            _require_no_numpy_callers(site, call)
            _require_no_short_floats(found, call)
            _require_no_short_integers(found, call)
            message = f"{quoted(found.node)} takes a traced value to the host, which fails under jit"
            return Rewrite(found.replaced_by(new), message, gain=3)
    return None


def _gets_a_tracer(found: Occurrence, call: LibraryCall) -> bool:
    site, facts = found.site, found.facts
    if not (site.required or is_traced(facts.scope)):
        return False
    if call.library == "numpy" and _is_filled_with_tracers(found):
        return True
    values = [facts.value(node) for arg in call.args for node in getattr(arg, "elts", [arg])]
    if not any(value.traced and value.kind != "number" for value in values):
        return False
    return site.required or any(obstacle.node is found.node for obstacle in site.blockers)


def _is_filled_with_tracers(found: Occurrence) -> bool:
    """Whether it makes an array that later statements store traced values in, or store in at a traced position."""
    site, pair = found.site, syntax.assigned(found.site.statement)
    if pair is None or pair[1] is not found.node or found.facts.value(found.node).kind != "numpy":
        return False
    for node, facts in site.facts.after([site.statement]).visit(site.following):
        match node:
            case ast.Assign([ast.Subscript() as slot], value) | ast.AugAssign(ast.Subscript() as slot, _, value):
                parts = (value, *syntax.index_parts(slot.slice))
                if syntax.root_of(slot) == pair[0] and any(facts.value(part).surely_traced for part in parts):
                    return True
    return False


def _twin(found: Occurrence, call: LibraryCall) -> ast.expr | None:
    site = found.site
    if call.library in ("builtin", "method"):
        return _converted(site, call, found.facts) if len(call.args) == 1 and not call.node.keywords else None
    if call.qualified in _OVERFLOWING and _may_shrink_again(found):
        site.rely_on(Predicate.FITS_32_BITS, call.node)
    if call.qualified == "math.log" and len(call.args) == 2:
        return site.expr("jnp.log(x) / jnp.log(base)", x=call.args[0], base=call.args[1])
    twin = library.twin_of(call.qualified) if library.takes_alike(call) else None
    if twin is None:
        return None
    if twin in CONVERSIONS:
        return site.expr(f"jnp.asarray(x, dtype={twin})", x=call.args[0])
    args = list(call.args)
    if call.name not in library.TAKE_SEQUENCES:
        args = [_as_array(site, arg, found.facts) if arg not in call.concrete_arguments() else arg for arg in args]
    new = syntax.changed(call.node, func=site.expr(twin), args=args)
    new = syntax.replace(new, lambda node: _default_type(node, found.facts))
    return site.expr("x.astype(int)", x=new) if call.qualified in _TO_INTEGERS else new


def _may_shrink_again(found: Occurrence) -> bool:
    """Whether Python goes on to divide it, or take its logarithm, where 32 bits would already hold an infinity."""
    code = [found.site.statement, *found.site.following]
    held = set(names.binds(found.site.statement))

    def holds_it(part: ast.expr) -> bool:
        return found.node in names.walk(part) or not held.isdisjoint(names.reads(part))

    for node, facts in found.site.facts.visit(code):
        match node:
            case ast.BinOp(left, ast.Div() | ast.Sub()) if facts.value(node).kind == "number" and holds_it(left):
                return True
            case ast.Call(function, [operand, *_]) if (facts.qualified(function) or "").startswith("math.log"):
                if holds_it(operand):
                    return True
    return False


def _converted(site: Site, call: LibraryCall, facts: Facts) -> ast.expr | None:
    operand, value = call.args[0], facts.value(call.args[0])
    if call.qualified == "item":
        if value.sure_dtype not in ("float", "bool"):
            # A Python integer does not wrap around as a narrow one does.
            wide = "int" if value.sure_dtype else "jnp.result_type(x, jnp.int32)"
            operand = site.expr(f"x.astype({wide})", x=operand)
        scalar = operand if value.rank == 0 else site.expr("x.reshape(())", x=operand)
        # Under `grad`, where `float()` raises, `.item()` gives a number through which no gradient flows.
        had_gradient = value.sure_dtype not in ("int", "bool") and "jax.jit" not in site.scope.top.decorators
        return site.expr("lax.stop_gradient(x)", x=scalar) if had_gradient else scalar
    if call.qualified == "round" and call.library == "builtin":
        return site.expr("jnp.round(x).astype(int)", x=operand)
    if call.library != "builtin" or call.name not in CONVERSIONS:
        return None
    # The user wrote the cast for the calls that need it, which a recording or a caller may not show.
    if value.sure_dtype == call.name and value.rank == 0:
        return operand
    is_made_by_jax = (inner := facts.call(operand)) is not None and inner.library == "jax"
    return site.expr(f"x.astype({call.name})" if is_made_by_jax else CONVERSIONS[call.name], x=operand)


def _as_array(site: Site, node: ast.expr, facts: Facts) -> ast.expr:
    """NumPy takes a list wherever it takes an array, and JAX does not."""
    is_listed = facts.value(node).kind in ("list", "tuple") and facts.traced(node)
    return site.expr("jnp.array(x)", x=node) if is_listed or isinstance(node, ast.List) else node


def _default_type(node: ast.AST, facts: Facts) -> ast.AST | None:
    """An explicit 64-bit dtype would warn and be narrowed, where Python's own types follow JAX's setting."""
    if isinstance(node, ast.keyword) and node.arg == "dtype":
        word = (facts.qualified(node.value) or "").removeprefix("numpy.")
        return syntax.changed(node, value=syntax.load(library.WIDEST[word])) if word in library.WIDEST else node
    return None


def _require_no_short_floats(found: Occurrence, call: LibraryCall) -> None:
    """A Python float has 64 bits and takes the dtype of whatever it meets. No array does both."""
    site = found.site
    gives_a_float = call.library == "math" or call.qualified in ("float", "item")
    if gives_a_float and site.required and not is_under_jit(site.scope) and widths.has_short_floats(site.scope):
        reason = (
            f"{quoted(found.node)} makes a Python float, and beside 16-bit floats an array would give another dtype"
        )
        raise Blocked(found.node, reason, "use the function of jax.numpy, with the dtype that you want")


def _require_no_short_integers(found: Occurrence, call: LibraryCall) -> None:
    """Where the call runs today, and its twin would give another dtype or number for them."""
    site, facts = found.site, found.facts
    values = [facts.value(operand) for operand in call.args[:2]]
    is_given_a_number = any(value.kind == "number" for value in values[1:])
    differs = library.differs_on_short_integers(call.qualified, is_given_a_number=is_given_a_number)
    if not (differs or library.gives_another_width(call)) or not site.required or is_under_jit(site.scope):
        return
    if not values or values[0].kind == "number" or values[0].sure_dtype == "float":
        return
    if widths.carries(call.args[0], widths.short_integers(site.scope)):
        reason = f"on integers of 8 or 16 bits, {quoted(call.node.func)} and JAX's version give different results"
        raise Blocked(call.node, reason, f"widen {quoted(call.args[0])} with astype first")
    body = site.scope.top.body
    bound = set(names.binds(body)) - set(site.scope.top.parameters)

    def is_source(part: ast.expr) -> bool:
        return syntax.root_of(part) not in bound and facts.value(part).kind in ("array", "numpy", "unknown")

    arrays = arrays_behind(call.args[0], facts, widths.flows_in(site.scope.top.nodes), is_source)
    if not arrays:
        reason = f"{quoted(call.args[0])} may hold short integers, on which {quoted(call.node.func)} differs in JAX"
        raise Blocked(call.node, reason, "call the function of jax.numpy")
    rely_on_no_short_integers(site, arrays)


def _require_no_numpy_callers(site: Site, call: LibraryCall) -> None:
    seen = [{one.kind for one in site.seen(syntax.text(argument))} for argument in call.args]
    is_in_a_step = site.place.is_lowered and not site.place.loops and site.heat.is_hot(site.scope.top.body)
    if is_in_a_step and seen == [{"jax"}] * len(seen):
        return  # Whatever the function was given, these are JAX's by now.
    for edge, given in passed_to(site.scope.top) if call.library == "numpy" else ():
        is_on_host = not is_traced(edge.caller) and not edge.wrappers and not is_jitted(site.scope.top)
        if is_on_host and any(value.kind == "numpy" for value in given.values()):
            where = f"{edge.caller.module.path}:{syntax.line_of(edge.at)}"
            reason = f"{where} calls it on NumPy arrays outside jit, and would get 32-bit JAX arrays back"
            raise Blocked(call.node, reason, "give the traced code a copy of the function that uses jax.numpy")


_RULE = Rule(
    name="concrete-host-call",
    summary="`np.`, `scipy.` and `math.` calls, `float()`, `int()`, `bool()` and `.item()` on tracers stay in JAX.",
    explanation="They need a concrete value, which jit does not have. The rule applies wherever tracing reaches, and "
    "inside a loop or branch that is being rewritten. A NumPy array that is filled with traced values is made by "
    "`jax.numpy` too. Calls on static values stay as they are.",
    example="""
        import jax
        import numpy as np


        def softened(distance):
            return np.hypot(distance, 0.1)


        @jax.jit
        def pull(distance):
            return 1 / softened(distance) ** 2
        """,
    statements=STATEMENTS,
    apply=rewrite_host_call,
    trigger=lambda node: isinstance(node, ast.Call),
    sign=r"\b(o?np|numpy|math|scipy|float|int|bool|round|item|special|stats|linalg)\b",
    traced_only=True,
    priority=62,
    prepares=True,
)
RULES = (_RULE,)
