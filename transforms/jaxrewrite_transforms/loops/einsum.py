"""Turn loops that sum products or prefixes into `@`, `jnp.einsum` or `jnp.cumsum`, if their dependences allow it."""

from __future__ import annotations

import ast
from dataclasses import replace
from itertools import combinations_with_replacement, pairwise

from jaxrewrite.api import Poly, Rewrite, Rule, Site, names, syntax, tidy, widths
from jaxrewrite_transforms.loops.contractions import Writer, holds_sums, reads_in
from jaxrewrite_transforms.loops.equations import Equation, Reader, Sum
from jaxrewrite_transforms.shared.iteration.spaces import Axis, Triangle, require, trying
from jaxrewrite_transforms.shared.iteration.worth_rewriting import may_compute, require_worthwhile


def rewrite_contraction(site: Site) -> Rewrite | None:
    loop = site.statement
    assert isinstance(loop, ast.For)
    with trying(site):
        reader = Reader(site)
        equations = _with_mirrors_as_copies(reader.equations())
        sums = [total for one in equations for node in names.walk(one.summed().value) if (total := Sum.of(node))]
        # A single loop over whole rows is broadcast like any other.
        is_nest = any(isinstance(node, ast.For | ast.comprehension) for node in names.walk(loop.body))
        spans = [*(total.axis for total in sums), *(axis for one in equations for axis in one.slices)]
        require(sums and (is_nest or any(axis.depends_on.intersection(names.binds(loop.target)) for axis in spans)))
        require(all(_may_run_apart(site, *pair) for pair in combinations_with_replacement(equations, 2)))
        require_worthwhile(site, loop)
        site.require_pure([loop])
        reader.assert_guessed_ranks()
        writer = Writer(site, reader.uncut)
        block = [
            statement
            for equation in _with_masked_stores_joined(site, equations)
            for statement in writer.stored(equation)
        ]
        require(not widths.has_short_floats(site.scope) and not site.prefers("general"))
        block = tidy.inline([*writer.checks.values(), *block], writer.masks.values())
        form, advice = (
            ("cumsum", "prefixes: use jnp.cumsum") if writer.runs else ("einsum", "products: use @ or jnp.einsum")
        )
        return Rewrite(site.replacing(block), f"jit unrolls this loop, and it sums {advice}", form=form, gain=20)
    return None


def _with_mirrors_as_copies(equations: list[Equation]) -> list[Equation]:
    """Where one value is stored twice in an array, the second store reads the first."""
    result = equations[:1]
    for last, one in pairwise(equations):
        is_same = one.array == last.array and one.has_value_of(last)
        is_copy = is_same and not (one.operator or last.operator) and one.array not in names.reads(one.value)
        result.append(replace(one, value=last.slot) if is_copy else one)
    return result


def _with_masked_stores_joined(site: Site, equations: list[Equation]) -> list[Equation]:
    """An update of a triangle sets it, and several in a row set it once."""
    result: list[Equation] = []
    for written in equations:
        one = written.summed()
        if not one.operator or not Triangle.of(one.axes):
            result.append(written)
            continue
        require(holds_sums(site, one))
        last = result[-1] if result and result[-1].loops == one.loops and not result[-1].operator else None
        if last and [(a.start, a.stop) for a in last.slices] == [(a.start, a.stop) for a in one.slices]:
            counters = {mine.counter: theirs.counter for mine, theirs in zip(last.slices, one.slices, strict=True)}
            if syntax.same(syntax.substitute(last.slot, counters), one.slot) and one.array not in names.reads(
                one.value
            ):
                value = ast.BinOp(syntax.substitute(last.value, counters), one.operator, one.value)
                result[-1] = replace(one, operator=None, value=value)
                continue
        result.append(replace(one, operator=None, value=ast.BinOp(one.slot, one.operator, one.value)))
    return result


def _may_run_apart(site: Site, first: Equation, second: Equation) -> bool:
    """Whether all steps of the first can come before all of the second: those that share an entry are the same step."""
    shared = [axis for axis, other in zip(first.loops, second.loops, strict=False) if axis is other]
    for writer, user in ((first, second), (second, first)):
        others = [node for node in reads_in(user.value) if syntax.path_of(node.value) == writer.array]
        for other in [*others, *([user.slot] if user is not writer and user.array == writer.array else [])]:
            mine, theirs = syntax.index_parts(writer.slot.slice), syntax.index_parts(other.slice)
            tied = [part for part, twin in zip(mine, theirs, strict=True) if Poly.parse(part) == Poly.parse(twin)]
            if not all(any(axis.offset_of(part) is not None for part in tied) for axis in shared):
                if not _are_mirrored(site, shared, (writer, writer.slot), (user, other)):
                    return False
    return True


def _are_mirrored(site: Site, shared: list[Axis], *accesses: tuple[Equation, ast.Subscript]) -> bool:
    """Whether they lie on opposite sides of the diagonal, and so meet only there, where the counters agree."""
    sides = set()
    for equation, access in accesses:
        triangle, parts = Triangle.of(equation.axes), list(map(syntax.path_of, syntax.index_parts(access.slice)))
        if not triangle or len(equation.axes) != 2 or shared[0] is not triangle.outer or not triangle.is_one_sided:
            return False
        if set(parts) != {axis.counter for axis in equation.axes} or len(parts) != 2:
            return False
        sides.add(triangle.is_lower == (parts[0] == triangle.outer.counter))
    return len(sides) == 2


RULE = Rule(
    name="loop-to-einsum",
    summary="Loops that sum products become `@` or `jnp.einsum`, and a sum of each prefix becomes `jnp.cumsum`.",
    explanation="Where the loops fill a triangle, the whole product is computed and masked. Unless the code was seen "
    "to run on a CPU, it asks for full precision, because on a GPU a float32 product otherwise rounds its factors.",
    example="""
        import jax.numpy as jnp


        def project(basis, field):
            modes, points = basis.shape
            out = jnp.zeros(modes)
            for m in range(modes):
                for p in range(points):
                    out = out.at[m].add(basis[m, p] * field[p])
            return out
        """,
    statements=(ast.For,),
    apply=rewrite_contraction,
    sign=r"\bfor\b.* in .*:",
    trigger=lambda node: isinstance(node, ast.For),
    is_promising=may_compute,
    priority=15,
)
