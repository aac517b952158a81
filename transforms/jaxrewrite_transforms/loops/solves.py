"""Turn substitution into `solve_triangular`, and the loops of a Cholesky factorisation into `jnp.linalg.cholesky`."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import replace

from jaxrewrite.api import Block, Poly, Predicate, Rewrite, Rule, Site, Update, assign, call, names, syntax, widths
from jaxrewrite_transforms.loops.equations import Equation, Reader, Sum, as_passed, is_fixed
from jaxrewrite_transforms.shared.devices import Fast
from jaxrewrite_transforms.shared.iteration.spaces import Axis, Unfit, require, trying
from jaxrewrite_transforms.shared.iteration.worth_rewriting import may_compute, require_worthwhile

_FALLING_BACK = "stands in for a factorisation"


def rewrite_solve(site: Site) -> Rewrite | None:
    loop = site.statement
    assert isinstance(loop, ast.For)
    with trying(site):
        require(_FALLING_BACK not in site.place.hints)
        reader = Reader(site)
        equations = list(_one_for_each_slot(reader.equations()))
        outer = equations[0].loops[0]
        require(outer.start == Poly() and site.facts.proves(outer.stop) and len(equations) <= 2)
        block = _factorised(reader, equations) if equations[1:] else _substituted(reader, equations[0])
        require_worthwhile(site, loop)
        site.require_pure([loop])
        require(not widths.has_short_floats(site.scope) and not site.prefers("general"))
        work = "a Cholesky factorisation" if equations[1:] else "a triangular solve"
        return Rewrite(
            site.replacing(block), f"jit unrolls this loop, and it is {work}: use LAPACK's", form="solve", gain=20
        )
    return None


def _one_for_each_slot(equations: list[Equation]) -> Iterator[Equation]:
    """Those in a row that work on one slot, as one that sets it."""
    last: Equation | None = None
    for one in map(Equation.summed, equations):
        require(not one.slices and one.loops)
        value = ast.BinOp(one.slot, one.operator, one.value) if one.operator else one.value
        if last and last.loops == one.loops and syntax.same(last.slot, one.slot):
            value = _with_slot_as(value, last)
        elif last:
            yield last
        last = replace(one, operator=None, value=value)
    if last is None:
        raise Unfit
    yield last


def _with_slot_as(value: ast.expr, earlier: Equation) -> ast.expr:
    new: ast.expr = syntax.replace(
        value,
        lambda node: earlier.value if isinstance(node, ast.Subscript) and syntax.same(node, earlier.slot) else None,
    )
    return new


def _read(node: ast.expr) -> tuple[str, list[str]]:
    """The array and the counters of an entry."""
    if not isinstance(node, ast.Subscript):
        raise Unfit
    return syntax.text(node.value), [syntax.text(Poly.parse(part).node()) for part in syntax.index_parts(node.slice)]


def _remainder(node: ast.expr) -> tuple[ast.expr, Axis, list[tuple[str, list[str]]]]:
    """The parts of `first - sum(a[...] * b[...])`."""
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Sub) and (total := Sum.of(node.right)):
        match total.term:
            case ast.BinOp(left, ast.Mult(), right):
                return node.left, total.axis, [_read(left), _read(right)]
            case ast.BinOp(base, ast.Pow(), ast.Constant(2)):
                return node.left, total.axis, [_read(base)] * 2
    raise Unfit


def _quotient(node: ast.expr) -> tuple[ast.expr, ast.expr | None]:
    return (node.left, node.right) if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div) else (node, None)


def _substituted(reader: Reader, equation: Equation) -> Block:
    """`x[i] = (b[i] - sum(a[i, k] * x[k] for k in range(i))) / a[i, i]`, forwards or backwards."""
    site, row, x = reader.site, equation.loops[0], equation.array
    top, divisor = _quotient(equation.value)
    first, inner, factors = _remainder(top)
    i, k = row.counter, inner.counter
    require(
        len(equation.loops) == 1 and _read(equation.slot) == (x, [i]) and _read(first)[1] == [i] and (x, [k]) in factors
    )
    matrix, index = factors[1 - factors.index((x, [k]))]
    require(index in ([i, k], [k, i]) and matrix != x and (divisor is None or _read(divisor) == (matrix, [i, i])))
    if row.reverse:
        require(inner.start == Poly.of(i) + 1 and is_fixed(site, inner.stop.node()))
        ends = [inner.stop, Poly.of(f"len({x})")] if inner.stop.atoms - names.mentions(site.statement) else [inner.stop]
        require(site.facts.poly(row.stop) in map(site.facts.poly, ends[-1:] if inner.stop != row.stop else ends))
    else:
        require((inner.start, inner.stop) == (Poly(), Poly.of(i)))
    _require_floats(site, x)
    # A product with several columns solves for each of them, and so does the solver.
    sides = [equation.slot.value, Poly.of(_read(first)[0]).node()]
    is_product = any(total.is_dot for node in names.walk(top) if (total := Sum.of(node)))
    is_alike = site.facts.value(sides[0]).like == site.facts.value(sides[1]).like != ""
    reader.assert_guessed_ranks(but=sides if is_product and is_alike else ())
    square = _leading(site, matrix, row.stop, 2)
    is_transposed = index == [k, i]
    if not is_transposed and Fast.BY_COLUMNS.is_chosen(site):
        square, is_transposed = site.expr("x.T", x=square), True
    options = {"lower": True} if row.reverse == is_transposed else {}
    solved = call(
        site.expr("jax.scipy.linalg.solve_triangular"),
        square,
        _leading(site, _read(first)[0], row.stop, 1),
        **({"trans": ast.Constant("T")} if is_transposed else {}),
        **options,
        **({} if divisor else {"unit_diagonal": True}),
    )
    place = getattr(_leading(site, x, row.stop, 1), "slice", ast.Slice())
    return [
        *_checks(site, [x, matrix, _read(first)[0]], row.stop),
        assign(x, Update(syntax.load(x), place, "set", solved).node()),
    ]


def _factorised(reader: Reader, equations: list[Equation]) -> Block:
    """Column by column or row by row, in place or into a second array."""
    diagonal, below = sorted(equations, key=lambda one: len(one.loops))
    require((len(diagonal.loops), len(below.loops)) == (1, 2) and diagonal.loops[0] is below.loops[0])
    site, (outer, inner), name = reader.site, below.loops, diagonal.array
    p = outer.counter
    if equations[0] is diagonal:
        row, column = inner.counter, p
        require((inner.start, inner.stop) == (Poly.of(p) + 1, outer.stop))
    else:
        row, column = p, inner.counter
        require((inner.start, inner.stop) == (Poly(), Poly.of(p)) and not inner.reverse)
    root, (top, divisor) = site.facts.call(diagonal.value), _quotient(below.value)
    if outer.reverse or not root or root.name != "sqrt" or not divisor:
        raise Unfit
    require(_read(divisor) == (name, [column, column]))
    sources = set()
    for equation, value, r, c in ((diagonal, root.args[0], p, p), (below, top, row, column)):
        first, axis, factors = _remainder(value)
        require(_read(equation.slot) == (name, [r, c]) and _read(first)[1] == [r, c])
        require((axis.start, axis.stop) == (Poly(), Poly.of(c)))
        require(sorted(factors) == sorted([(name, [r, axis.counter]), (name, [c, axis.counter])]))
        sources.add(_read(first)[0])
    require(len(sources) == 1)
    source = sources.pop()
    _require_floats(site, name)
    reader.assert_guessed_ranks()
    site.rely_on(Predicate.REAL, as_passed(site, syntax.load(source)))
    target, factor = _leading(site, name, outer.stop, 2), site.fresh("factor", "lower_factor")
    kept = site.expr("jnp.where(jnp.tri(n, dtype=bool), factor, x)", n=outer.stop, factor=factor, x=target)
    store = Update(syntax.load(name), getattr(target, "slice", ast.Slice()), "set", kept).node()
    # LAPACK gives NaN everywhere for a matrix that is not positive definite, and the loop only from some column on.
    block = site.code(
        """
        factor = jnp.linalg.cholesky(jnp.tril(a) + jnp.tril(a, -1).T)
        is_definite = jnp.isfinite(factor).all()
        if is_definite:
            x = store
        else:
            loop
        """,
        factor=factor,
        is_definite=site.fresh("is_definite"),
        a=_leading(site, source, outer.stop, 2),
        x=name,
        store=store,
        loop=[site.statement],
    )
    lowered = site.hinting(_FALLING_BACK).lower(block, site.facts, site.live)
    return [*_checks(site, [name, source], outer.stop), *lowered]


def _require_floats(site: Site, name: str) -> None:
    """An array of integers would cut off each entry before the next is computed from it."""
    dtype = site.dtype(site.facts.value(syntax.load(name)))
    require(dtype in ("float", None))
    if dtype is None:
        site.rely_on(Predicate.FLOAT, as_passed(site, syntax.load(name)))


def _is_as_long(site: Site, array: str, count: Poly, axis: int) -> bool:
    return site.facts.value(Poly.of(array).node()).size(axis) == site.facts.poly(count)


def _leading(site: Site, array: str, count: Poly, rank: int) -> ast.expr:
    """Its first `count` entries on each axis. The solver raises beside an operand that has them all."""
    node = Poly.of(array).node()
    cuts = [ast.Slice(upper=None if _is_as_long(site, array, count, axis) else count.node()) for axis in range(rank)]
    if not all(map(syntax.is_full_slice, cuts)):
        site.rely_on(Predicate.LONG_ENOUGH, node)
    held = node if site.facts.value(node).numeric else site.expr("jnp.asarray(x)", x=node)
    return syntax.subscript(held, cuts)


def _checks(site: Site, arrays: list[str], count: Poly) -> Block:
    if any(_is_as_long(site, array, count, 0) for array in arrays):
        return []
    return site.code("assert len(x) >= n", x=arrays[0], n=count)


RULE = Rule(
    name="loop-to-solve",
    summary="Forward or back substitution becomes `solve_triangular`, and a Cholesky loop `jnp.linalg.cholesky`.",
    explanation="The solve reads only the triangle that the loop read. LAPACK's Cholesky factor is all NaN for a "
    "matrix that is not positive definite, so the loop stays, under a `lax.cond`, for that case.",
    example="""
        import jax.numpy as jnp


        def forward(lower, b):
            x = jnp.zeros(len(b))
            for i in range(len(b)):
                x = x.at[i].set((b[i] - lower[i, :i] @ x[:i]) / lower[i, i])
            return x
        """,
    statements=(ast.For,),
    apply=rewrite_solve,
    sign=r"\bfor\b.* in .*:",
    trigger=lambda node: isinstance(node, ast.For),
    is_promising=may_compute,
    priority=15,
)
