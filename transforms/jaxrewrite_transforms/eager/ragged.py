"""A function whose arrays have another length in each call compiles in each call. Padded, they have only a few."""

from __future__ import annotations

import ast
from dataclasses import replace

from jaxrewrite.api import (
    Blocked,
    Compiled,
    Facts,
    Poly,
    Rewrite,
    Scope,
    Site,
    assign,
    call,
    define,
    syntax,
    values,
)
from jaxrewrite_transforms.shared.jitting import hazards
from jaxrewrite_transforms.shared.jitting.region import Region
from jaxrewrite_transforms.shared.jitting.statics import jit_decorator
from jaxrewrite_transforms.shared.jitting.tracing import made_traceable

_PAD_IT = "pad its arrays to a few lengths, and mask what was added"


def compiles_for_many_shapes(scope: Scope) -> bool:
    heat = scope.summary.heat
    if not scope.is_jitted:
        return heat.has_many_shapes and heat.is_costly(scope.body) and not scope.summary.compiled_by
    # What a jit spends on compiling again is laid to its calls.
    return heat.is_traced_for_many_shapes and any(f.scope.summary.heat.is_hot(call) for call, f in scope.calls)


def ragged_parameters(scope: Scope) -> list[str]:
    """Those that were arrays of many lengths, always equally long. Empty if anything else changed shape."""
    entries = scope.run.entries
    shapes = {path: [entry[path].shape for entry in entries if path in entry] for path in dict(scope.run.passed())}
    changing = [path for path, seen in shapes.items() if len(set(seen)) > 1]
    is_plain = all(
        path in scope.positional
        and all(seen.kind in ("jax", "numpy") and seen.shape for _, seen in scope.run.passed(path))
        and len({shape[1:] for shape in shapes[path]}) == 1
        for path in changing
    )
    lengths = {tuple(shape[:1] for shape in shapes[path]) for path in changing}
    return changing if is_plain and len(lengths) == 1 and len(entries) > 2 else []


def padded(site: Site, scope: Scope, ragged: list[str]) -> Rewrite:
    """The rules for masks make each use of the real rows exact, or refuse it."""
    function = site.statement
    assert isinstance(function, ast.FunctionDef)
    jits = [one for name, one in scope.decorators.items() if name == "jax.jit" and not isinstance(one, ast.Call)]
    if scope.owner or function.decorator_list != jits or function.args.vararg or function.args.kwarg:
        raise Blocked(function, "its arrays have another length in each call, and each compiles anew", _PAD_IT)
    count, size = site.fresh("count"), site.fresh("size")
    start = int(ast.get_docstring(function) is not None)
    wholes = {name: site.fresh(f"padded_{name}") for name in ragged}
    facts = _with_padded(scope.entry(), wholes, count, function)
    real = [assign(name, site.expr("X[:N]", X=whole, N=count)) for name, whole in wholes.items()]
    inputs = (*(wholes.get(name, name) for name in scope.parameters), count)
    paths = {whole: name for name, whole in wholes.items()}
    region = Region(site, [*real, *function.body[start:]], facts, inputs, paths, is_hot=True)
    try:
        region = made_traceable(replace(region, block=site.lower(region.block, facts, ())), ())
        static = hazards.check(region)
    except Blocked as obstacle:
        obstacle.reason = f"`{ragged[0]}` has another length in each call, and if it were padded, {obstacle.reason}"
        obstacle.advice = _PAD_IT
        raise
    name = site.fresh(f"_{scope.word.strip('_')}_padded")
    helper = syntax.changed(define(name, inputs, region.block), decorator_list=[jit_decorator(site, static)])
    lengths = [call("len", one) for one in ragged]
    body = site.code("N = LENGTH\nSIZE = 1 << N.bit_length()", N=count, SIZE=size, LENGTH=lengths[0])
    for other in lengths[1:]:
        body += site.code("assert LENGTH == N", LENGTH=other, N=count)
    for one in ragged:
        body.append(assign(one, _padding(site, scope, one, site.expr("(0, SIZE - N)", SIZE=size, N=count))))
    body.append(ast.Return(call(name, *scope.parameters, count)))
    site.mark("jitted")
    site.session.ledger.append(Compiled(tuple(region.block)))
    message = f"`{scope.name}` compiles again for each length of `{ragged[0]}`: pad that to a power of two, and mask"
    new = syntax.changed(function, body=[*function.body[:start], *body], decorator_list=[])
    return Rewrite(site.replacing([helper, new]), message, form="padded", gain=6)


def _with_padded(entry: Facts, wholes: dict[str, str], count: str, function: ast.AST) -> Facts:
    """They are equally long, and `count` lies within them."""
    index, rows = (Poly.of(values.label_for(word, function)) for word in ("count", "rows"))
    bound = {count: values.number("int", index).as_traced()}
    for name, whole in wholes.items():
        known = entry.bound[name].as_traced()
        bound[whole] = values.revised(known, host=False, like="", shape=known.shape and (rows, *known.shape[1:]))
    return replace(entry.binding(bound), ranges=entry.ranges.with_index(min(index.atoms), Poly(), rows))


def _padding(site: Site, scope: Scope, name: str, widths: ast.expr) -> ast.expr:
    """`jnp.pad` too is compiled for each length, so what comes from NumPy is padded there."""
    seen = [one for _, one in scope.run.passed(name)]
    if len(seen[0].shape) > 1:
        widths = site.expr("[W] + [(0, 0)] * (X.ndim - 1)", W=widths, X=name)
    pad = site.expr("jnp.pad")
    if any(one.kind == "numpy" or one.traced for one in seen):
        pad = site.expr("(np.pad if isinstance(X, np.ndarray) else jnp.pad)", X=name)
    return site.expr("PAD(X, W)", PAD=pad, X=name, W=widths)
