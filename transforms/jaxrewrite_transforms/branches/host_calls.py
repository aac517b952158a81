"""Keep a traced value out of NumPy, `math`, Python's number types and Python's lists."""

from __future__ import annotations

import ast

from jaxrewrite.api import JAX_NAMES, OPS, LibraryCall, Predicate, Rewrite, Rule, Site, names, quoted, syntax
from jaxrewrite_transforms.shared.subexpressions import STATEMENTS, Occurrence, occurrences

WITHOUT_TWIN = frozenset({"erf", "erfc", "prod", "remainder", "nonzero", "unique", "argwhere", "sort", "isclose"})
CONVERSIONS = {
    "float": "jnp.asarray(x, dtype=float)",
    "int": "jnp.asarray(x).astype(int)",
    "bool": "jnp.asarray(x, dtype=bool)",
}


def rewrite_host_call(site: Site) -> Rewrite | None:
    # Outside traced code, `float(loss)` is how a value is meant to reach the host.
    if not (site.required or site.scope.is_jitted):
        return None
    for found in occurrences(site):
        call = found.facts.call(found.node)
        if new := _call(found, call) if call else _lookup(found):
            message = f"{quoted(found.node)} takes a traced value to the host, which fails under jit"
            return Rewrite(found.replaced_by(new), message, gain=3)
    return None


def _call(found: Occurrence, call: LibraryCall) -> ast.expr | None:
    site, facts = found.site, found.facts
    if not any(facts.traced(arg) and facts.value(arg).kind != "number" for arg in call.args):
        return None
    first = facts.value(call.args[0])
    if call.qualified in ("math.exp", "math.pow", "math.sinh", "math.cosh"):
        site.rely_on(Predicate.FITS_32_BITS, call.node)
    if call.library == "numpy" and _is_written_to(site):
        return None
    if call.qualified == "item" and len(call.args) == 1:
        if first.dtype != "float":
            site.rely_on(Predicate.DEFAULT_PRECISION, call.args[0])
        return call.args[0] if first.rank == 0 else site.expr("x.reshape(())", x=call.args[0])
    if call.library == "builtin" and call.name in CONVERSIONS and len(call.args) == 1:
        # The user wrote the cast for the calls that need it, which a recording or a caller may not show.
        if first.dtype == call.name and all(told.kind == "rank" for told in first.basis) and site.rank(first) == 0:
            return call.args[0]
        return site.expr(CONVERSIONS[call.name], x=call.args[0])
    if call.library == "builtin" and call.name == "round" and len(call.args) == 1:
        return site.expr("jnp.round(x).astype(int)", x=call.args[0])
    name = JAX_NAMES.get(call.name, call.name)
    if (
        call.library not in ("numpy", "math")
        or name not in OPS
        or (name in WITHOUT_TWIN and (call.library == "math" or OPS[name].data_shaped))
    ):
        return None
    if call.library == "math" and len(call.args) > (
        2 if name in ("power", "hypot", "arctan2", "copysign", "fmod") else 1
    ):
        return None
    if any(item.arg == "out" for item in call.node.keywords):
        return None
    twin = (
        call.qualified.removeprefix("numpy.") if call.library == "numpy" else "float_power" if name == "power" else name
    )
    new = syntax.changed(call.node, func=site.expr(f"jnp.{twin}"))
    return site.expr("x.astype(int)", x=new) if call.library == "math" and name in ("floor", "ceil", "trunc") else new


def _is_written_to(site: Site) -> bool:
    stores = [n for n in names.walk(site.following) if isinstance(n, ast.Subscript) and isinstance(n.ctx, ast.Store)]
    return any(syntax.root_of(store) in names.binds(site.statement) for store in stores)


def _lookup(found: Occurrence) -> ast.expr | None:
    """A traced index into a NumPy array, or into a list of numbers."""
    node, facts = found.node, found.facts
    if not isinstance(node, ast.Subscript) or not isinstance(node.ctx, ast.Load) or not facts.traced(node.slice):
        return None
    base = facts.value(node.value)
    alike = (
        bool(base.items)
        and all(item.rank == 0 for item in base.items or ())
        and len({i.dtype for i in base.items or ()} - {"int"}) < 2
    )
    if (base.kind == "numpy" and not base.traced) or (
        base.kind in ("list", "tuple") and alike and not any(isinstance(n, ast.Slice) for n in names.walk(node.slice))
    ):
        found.site.rely_on(Predicate.INDICES_IN_RANGE, node.value)
        return syntax.changed(node, value=found.site.expr("jnp.asarray(x)", x=node.value))
    return None


RULE = Rule(
    name="branch-host-call",
    summary="`np.` and `math.` calls, `float()`, `int()` and `.item()` on traced values stay in JAX.",
    explanation="They need a concrete value, which jit does not have. The rule applies under a function's own jit, and "
    "inside a loop or branch that is being rewritten.",
    example="""
        import math

        import jax


        @jax.jit
        def swing(angle, length):
            return -9.81 / length * math.sin(angle)
        """,
    statements=STATEMENTS,
    apply=rewrite_host_call,
    traced_only=True,
    trigger=lambda node: isinstance(node, ast.Call | ast.Subscript),
    priority=62,
)
