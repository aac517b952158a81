"""Turn a nest of loops that sums products into `jnp.einsum`."""

from __future__ import annotations

import ast
import string

from jaxrewrite.api import Predicate, Rewrite, Rule, Site, Update, assign, call, names, syntax, tidy
from jaxrewrite_transforms.shared import widths
from jaxrewrite_transforms.shared.iteration.worth import may_compute, require_worthwhile
from jaxrewrite_transforms.shared.predication.arms import accumulation


def rewrite_contraction(site: Site) -> Rewrite | None:
    loop = site.statement
    assert isinstance(loop, ast.For)
    nest = _nest(loop, site)
    if nest is None:
        return None
    sizes, update = nest
    operands = _factors(update.value)
    axes = [_axes(operand.slice, sizes) if isinstance(operand, ast.Subscript) else None for operand in operands]
    target, bound = _axes(update.index, sizes), set(names.binds(loop))
    if (
        len(operands) < 2
        or not all(axes)
        or not target
        or len(set(target)) < len(target)
        or not bound.isdisjoint(site.live - names.reads(update.array))
    ):
        return None
    arrays = [operand.value for operand in operands if isinstance(operand, ast.Subscript)]
    used = {index for own in axes for index in own or ()}
    if used != set(sizes) or used == set(target) or not bound.isdisjoint(names.reads([*arrays, *sizes.values()])):
        return None
    facts, result = site.facts, site.facts.value(update.array)
    # A scalar slot makes every factor a scalar, which fixes the rank of each operand.
    if site.rank(result) != len(target) or site.dtype(result) != "float" or site.prefers("general"):
        return None
    if any(facts.value(array).kind not in ("array", "unknown") for array in arrays) or any(
        map(facts.traced, sizes.values())
    ):
        return None
    if not all(facts.ranges.proves(facts.poly(size)) for size in sizes.values()):
        return None
    require_worthwhile(site, loop)

    spanned = {
        index
        for array, own in zip([*arrays, update.array], [*axes, target], strict=True)
        for axis, index in enumerate(own or ())
        if facts.value(array).size(axis) == facts.poly(sizes[index])
    }
    if not any(facts.value(array).sure_dtype == "float" for array in arrays):
        if widths.has_short_numbers(site):
            return None
        site.rely_on(Predicate.WIDE, arrays[0])  # The loop's products of narrow integers wrap around.

    def cuts(array: ast.expr, own: list[str]) -> list[ast.expr]:
        whole = [facts.value(array).size(axis) == facts.poly(sizes[index]) for axis, index in enumerate(own)]
        for axis in (axis for axis, full in enumerate(whole) if not full):
            # einsum raises for an operand that is too short beside one that has the whole length.
            if own[axis] in spanned:
                site.rely_on(Predicate.LONG_ENOUGH, array)
            else:
                site.rely_on(Predicate.HAS_ENTRIES, array, sizes[own[axis]], value=axis)
        return [ast.Slice(None, None if full else sizes[index]) for full, index in zip(whole, own, strict=True)]

    letters = {index: index if len(index) == 1 else "" for index in sizes}
    spare = (letter for letter in string.ascii_lowercase if letter not in sizes)
    letters = {
        index: letter if letter in string.ascii_letters and letter else next(spare) for index, letter in letters.items()
    }
    spec = ",".join("".join(letters[i] for i in own or ()) for own in axes) + "->" + "".join(letters[i] for i in target)
    held = {a: a if facts.value(a).numeric else site.expr("jnp.asarray(x)", x=a) for a in arrays}
    sliced = [syntax.subscript(held[array], cuts(array, own or [])) for array, own in zip(arrays, axes, strict=True)]
    name, product = syntax.text(update.array), site.fresh("product")
    # A GPU would otherwise round the factors to 10 bits.
    summed = call(
        site.expr("jnp.einsum"),
        ast.Constant(spec),
        sliced,
        precision=ast.Constant("highest"),
        preferred_element_type=site.expr("x.dtype", x=name),
    )
    region = cuts(update.array, target)
    stored = Update(
        update.array,
        ast.Slice() if all(map(syntax.is_full_slice, region)) else syntax.join_index(region),
        update.method,
        syntax.load(product),
    )
    block = tidy.inline([assign(product, summed), assign(name, stored.node())], [product])
    return Rewrite(
        site.replacing(block),
        "jit unrolls this nest of loops, and it sums products: use jnp.einsum",
        form="einsum",
        gain=20,
    )


def _nest(loop: ast.For, site: Site) -> tuple[dict[str, ast.expr], Update] | None:
    """The size of each counter, and the update at the centre. `total = 0; for ...; x.at[].set(total)` is one update."""
    sizes: dict[str, ast.expr] = {}
    body: list[ast.stmt] = [loop]
    store: Update | None = None
    while True:
        match body:
            case [ast.For(ast.Name(index), ast.Call(function, [size], []), inner, [])] if (
                site.facts.qualified(function) == "range" and index not in sizes
            ):
                sizes[index], body = size, inner
            case [ast.Assign([ast.Name(total)], zero), ast.For() as inner_loop, last] if (
                syntax.literal(zero) == 0 and not store
            ):
                store, body = Update.in_place(last), [inner_loop]
                if (
                    not store
                    or syntax.path_of(store.value) != total
                    or store.method not in ("set", "add")
                    or set(sizes) != names.reads(store.index)
                ):
                    return None
            case [last] if store:
                found = accumulation(last)
                adds = found and found[0] == syntax.path_of(store.value) and isinstance(found[1], ast.Add)
                return (
                    (sizes, Update(store.array, store.index, store.method, found[2]))
                    if found and adds and not store.keywords
                    else None
                )
            case [last]:
                update = Update.in_place(last)
                return (sizes, update) if update and update.method == "add" and not update.keywords else None
            case _:
                return None


def _factors(node: ast.expr) -> list[ast.expr]:
    return (
        [*_factors(node.left), *_factors(node.right)]
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult)
        else [node]
    )


def _axes(index: ast.expr, sizes: dict[str, ast.expr]) -> list[str] | None:
    parts = [syntax.text(part) for part in syntax.index_parts(index)]
    return parts if all(part in sizes for part in parts) else None


RULE = Rule(
    name="loop-to-einsum",
    summary="A nest of loops that sums products becomes `jnp.einsum`.",
    explanation="It asks for full precision, because on a GPU a float32 product otherwise rounds its factors.",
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
