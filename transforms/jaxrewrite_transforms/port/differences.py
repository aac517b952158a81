"""Twins that are not twins: what a call of JAX's function needs, to give what NumPy's or SciPy's did."""

from __future__ import annotations

import ast

from jaxrewrite.api import Blocked, Facts, LibraryCall, Predicate, Site, library, quoted, syntax


def made_up_for(site: Site, call: LibraryCall, twin: ast.Call, facts: Facts) -> ast.expr:
    name = call.qualified
    if (most := library.ALIKE_POSITIONS.get(name)) is not None and len(call.args) > most:
        reason = f"JAX's version of {quoted(call.node.func)} takes its later arguments in another order, or not at all"
        raise Blocked(call.node, reason, "pass them by keyword")
    if name in library.FLOATS_FOR_INTEGERS:
        _require_floats(site, call, facts)
    for item in call.node.keywords:
        if item.arg in library.IGNORED_OPTIONS.get(name, ()):
            reason = f"JAX's version of {quoted(call.node.func)} does not treat `{item.arg}` as the original does"
            raise Blocked(call.node, reason, "leave it out, and pass the whole matrix")
    given = {item.arg for item in twin.keywords}
    added = [
        ast.keyword(option, ast.Constant(value))
        for option, value, others in library.NUMPY_DEFAULTS.get(name, ())
        if given.isdisjoint((option, *others))
    ]
    twin = syntax.changed(twin, keywords=[*twin.keywords, *added])
    if name in library.ONE_TRIANGLE and twin.args:
        return _on_one_triangle(site, call, twin)
    if name == "numpy.histogram" and given.isdisjoint(("weights", "density")):
        return site.expr("(lambda counts, edges: (counts.astype(int), edges))(*x)", x=twin)
    if name == "numpy.histogram2d":
        return site.expr("(lambda counts, *edges: (counts.astype(float), *edges))(*x)", x=twin)
    return twin


def _require_floats(site: Site, call: LibraryCall, facts: Facts) -> None:
    operands = call.args[: 1 if call.name == "polyder" else 2]
    dtypes = [facts.value(operand).dtype for operand in operands]
    if "float" in dtypes and site.dtype(facts.value(operands[dtypes.index("float")])):
        return
    dtypes = [None if dtype == "float" else dtype for dtype in dtypes]
    if None not in dtypes:
        reason = f"JAX computes {quoted(call.node.func)} of integers in floats, and NumPy in integers"
        raise Blocked(call.node, reason, "convert them to floats first")
    site.rely_on(Predicate.FLOAT_VALUES, operands[dtypes.index(None)])


def _on_one_triangle(site: Site, call: LibraryCall, twin: ast.Call) -> ast.expr:
    """JAX would average the matrix with its transpose."""
    if len(twin.args) > 1 or twin.keywords:
        raise Blocked(
            call.node,
            f"{quoted(call.node.func)} reads one triangle, and JAX's version reads both",
            "leave out its options",
        )
    return site.expr(library.ONE_TRIANGLE[call.qualified], x=twin.args[0])
