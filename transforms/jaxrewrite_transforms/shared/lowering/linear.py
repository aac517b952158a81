"""`state = gain * state + offset` as an `associative_scan`, whose depth is the logarithm of the number of steps."""

from __future__ import annotations

import ast

from jaxrewrite.api import Block, Predicate, call, names, signature, syntax, tidy
from jaxrewrite_transforms.shared.lowering.empty_loops import WithoutSteps
from jaxrewrite_transforms.shared.lowering.outputs import Lifting, Output

FORM = "associative_scan"
_ONE, _ZERO = ast.Constant(1), ast.Constant(0)
_COMBINED = """
def chain(earlier, later):
    return later[0] * earlier[0], later[0] * earlier[1] + later[1]

gains, offsets = lax.associative_scan(chain, (gains, offsets))
states = gains * state + offsets
"""


def lift_linear_recurrence(work: Lifting, name: str) -> None:
    """For the loop's only carry. It does more arithmetic than a scan, so it is never the default form."""
    loop, site = work.loop, work.loop.site
    step, *copies = work.users(name)
    pair = syntax.assigned(step)
    parts = _affine(pair[1], name) if pair and pair[0] == name else None
    given_off = {
        found[0]: found[1] for s in copies if (found := syntax.assigned(s)) and _of_state_alone(work, found[1], name)
    }
    outputs = [output for output in work.outputs if output.value in given_off]
    if not parts or len(outputs) != len(copies) or not names.reads(work.body).isdisjoint(given_off):
        return
    first, last = loop.outside.bound.get(name), loop.inside.after(work.body).bound[name]
    if not first or not loop.outside.is_bound(name) or loop.steps.reverse or site.place.loops:
        return
    if first.dtype != "float" or last.dtype != "float" or not site.prefers(FORM):
        return
    site.dtype(first)
    site.rely_on(Predicate.PRODUCT_IN_RANGE, name)
    gain, offset, states = site.fresh("gain"), site.fresh("offset"), site.fresh(f"all_{name}")
    gains, offsets, chain = site.fresh("gains"), site.fresh("offsets"), site.fresh("chain")
    # With the first state beside them, both get the shape and dtype that every later state has.
    template = "gain, offset, _ = jnp.stack(jnp.broadcast_arrays(times, plus, state))"
    work.put(step, *site.code(template, gain=gain, offset=offset, times=parts[0], plus=parts[1], state=name))
    for copy in copies:
        work.put(copy)

    def finish(_: ast.expr) -> Block:
        block = site.code(_COMBINED, chain=chain, gains=gains, offsets=offsets, states=states, state=name)
        for output in outputs:
            value = given_off[output.value]
            each = call(call(site.expr("jax.vmap"), ast.Lambda(signature([name]), value)), syntax.load(states))
            block += output.finish(syntax.load(states) if isinstance(value, ast.Name) else each)
        block += site.code("state = states[-1]", state=name, states=states) if name in loop.live else []
        return tidy.inline(block, [states])

    others = [output for output in work.outputs if output not in outputs]
    work.outputs = [
        *others,
        Output(gain, gains, lambda _: []),
        Output(offset, offsets, finish, without_steps=WithoutSteps.RAISES),
    ]
    work.frozen.add(name)


def _of_state_alone(work: Lifting, value: ast.expr, name: str) -> bool:
    """Whether nothing else in it changes from step to step. The shape of an array that the loop fills does not."""
    shapes = {f"{array}.{part}" for array in work.frozen for part in ("shape", "dtype")}
    rest = syntax.replace(value, lambda node: _ZERO if syntax.path_of(node) in shapes else None)
    return (work.loop.varying | set(names.binds(work.body))) & names.reads(rest) == {name}


def _affine(node: ast.expr, name: str) -> tuple[ast.expr, ast.expr] | None:
    """The expression as `gain * name + offset`, where neither reads the name."""
    if name not in names.reads(node):
        return _ZERO, node
    match node:
        case ast.Name():
            return _ONE, _ZERO
        case ast.UnaryOp(ast.USub(), operand):
            return _affine(ast.BinOp(_ZERO, ast.Sub(), operand), name)
        case ast.BinOp(left, op, right) if (first := _affine(left, name)) and (second := _affine(right, name)):
            if isinstance(op, ast.Add | ast.Sub):
                return _combined(first[0], op, second[0]), _combined(first[1], op, second[1])
            if isinstance(op, ast.Mult | ast.Div) and second[0] is _ZERO:
                return _combined(first[0], op, right), _combined(first[1], op, right)
            if isinstance(op, ast.Mult) and first[0] is _ZERO:
                return _combined(left, op, second[0]), _combined(left, op, second[1])
    return None


def _combined(left: ast.expr, op: ast.operator, right: ast.expr) -> ast.expr:
    match op, right:
        case ast.Mult(), ast.UnaryOp(ast.USub(), operand):
            return ast.UnaryOp(ast.USub(), _combined(left, op, operand))
        case ast.Add(), ast.UnaryOp(ast.USub(), operand):
            return _combined(left, ast.Sub(), operand)
    if isinstance(op, ast.Add | ast.Sub):
        if right is _ZERO:
            return left
        if left is _ZERO:
            return right if isinstance(op, ast.Add) else ast.UnaryOp(ast.USub(), right)
    elif _ZERO in (left, right):
        return _ZERO
    elif isinstance(op, ast.Mult) and _ONE in (left, right):
        return left if right is _ONE else right
    return ast.BinOp(left, op, right)
