"""Products that sum over an axis. A zero in the dropped lanes of both operands leaves the sum as it was."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import replace

from jaxrewrite.api import quoted, syntax
from jaxrewrite_transforms.masks import lanes as moves
from jaxrewrite_transforms.masks.broadcasting import Operand, spread
from jaxrewrite_transforms.masks.selection import Axis, Dim, Lanes, Rest, Selection, full_of, or_plain
from jaxrewrite_transforms.masks.writer import Writer

Build = Callable[[list[ast.expr]], ast.expr]


def _rank_known(out: Writer, selection: Selection, count: int, guessed: bool) -> None:
    if selection.rest is not None:
        out.settle(selection.dims[selection.rest], count, guessed=guessed)


def matrix_product(out: Writer, left: Operand, right: Operand, build: Build) -> Operand:
    if isinstance(left, Selection) and isinstance(right, Selection):
        return _of_two(out, left, right, build)
    if isinstance(left, Selection) and isinstance(right, ast.expr):
        if isinstance(left.dims[-1], Lanes) or _is_window(left):
            return _against_entries(out, left, right, True, build)
        left, _ = moves.resolve_axis(out, out.made_finite(left), -1, sure=True)
        rank = out.site.rank(out.value(right))
        if rank and rank > 2:
            out.refuse(f"{quoted(out.at)} multiplies a selection by a stack of matrices")
        new, kept = build([left.full, right]), left.dims[:-1]
        if rank is None:
            kept = tuple(dim for dim in kept if not isinstance(dim, Rest))
            return Selection(new, (*kept, *out.unknown_axes(syntax.text(out.at), new, kept)), finite=left.finite)
        return Selection(new, kept + (Axis.PLAIN,) * (rank - 1), finite=left.finite)
    assert isinstance(right, Selection) and isinstance(left, ast.expr)
    right = moves.flattened(out, right)
    if right.front == 0:
        return _against_entries(out, right, left, False, build)
    if len(right.dims) > 2 and right.dims[2:] != (right.dims[right.rest or 0],):
        out.refuse(f"{quoted(out.at)} multiplies a stack of selections")
    _rank_known(out, right, int(right.rest == 0), guessed=right.rest != 0)
    new, rank = build([left, out.made_finite(right).full]), out.site.rank(out.value(left))
    lead = (Axis.PLAIN,) * (rank - 1) if rank else out.unknown_axes(syntax.text(out.at), new, right.dims[1:])
    return Selection(new, (*lead, right.dims[1]), finite=out.differentiable)


def _is_window(selection: Selection) -> bool:
    span = selection.lanes[0].span
    return bool(span and span.window) and selection.floats and len(selection.dims) == 2


def _against_entries(out: Writer, selection: Selection, other: ast.expr, first: bool, build: Build) -> Operand:
    """An ordinary array that is summed against the lanes must have an entry for each of them."""
    selection = moves.flattened(out, selection)
    lanes, rank = selection.lanes[0], out.site.rank(out.value(other))
    if (
        len(selection.lanes) > 1
        or (_is_window(selection) and out.data_windows)
        or (lanes.span and lanes.span.window and out.data_windows)
    ):
        out.refuse(f"{quoted(out.at)} needs a selection of fixed length")
    if first and _is_window(selection):
        _rank_known(out, selection, 0, guessed=True)
    if not (lanes.span and lanes.span.window):
        if rank != 1:
            out.refuse(f"{quoted(other)} needs one entry for each that is selected in {quoted(out.at)}")
        other = out.zeroed(Selection(spread(out, other, 1, 1, lanes), (lanes,)))
    zeroed = out.zeroed(selection)
    return build([zeroed, other] if first else [other, zeroed])


def _of_two(out: Writer, left: Selection, right: Selection, build: Build) -> Operand:
    left, right = moves.flattened(out, left), moves.flattened(out, right)
    if right.front == 0:
        # Its first axis is summed over, so the left operand ends in its lanes.
        if left.floats:
            _rank_known(out, left, 0, guessed=False)
        if len(right.dims) > 2 and right.rest is not None:
            _rank_known(out, right, 0, guessed=False)
        inner, outer = left.dims[-1], right.dims[0]
        if not isinstance(inner, Lanes) or not isinstance(outer, Lanes) or len(right.dims) > 2:
            out.refuse(f"{quoted(out.at)} sums a selected axis against an ordinary one")
        if inner.span and inner.span.backwards:
            left = moves.onto(out, left, len(left.dims) - 1, outer)
        else:
            right = moves.onto(out, right, 0, inner)
        new, dims = build([out.zeroed(left), out.zeroed(right)]), left.dims[:-1] + right.dims[1:]
        if any(isinstance(dim, Lanes) for dim in dims):
            _rank_known(
                out,
                (right if isinstance(right.dims[-1], Rest) and left.rest is not None else replace(right, dims=())),
                0,
                True,
            )
        return or_plain(Selection(new, dims, finite=True))
    _rank_known(out, right, int(right.rest == 0), guessed=True)
    _rank_known(out, left, 2 - (len(left.dims) - 1), guessed=True)
    if len(left.dims) != 2 or len(right.dims) != 2 or isinstance(left.dims[1], Lanes):
        out.refuse(f"{quoted(out.at)} sums a selected axis against an ordinary one")
    new = build([out.made_finite(left).full, out.made_finite(right).full])
    return Selection(new, (left.dims[0], right.dims[1]), finite=out.differentiable)


def solved(out: Writer, matrix: Operand, right: Operand, build: Build) -> Selection | None:
    """With the identity in the dropped rows and columns, the dropped unknowns do not reach the others."""
    if not isinstance(matrix, Selection) or not isinstance(right, Selection) or len(matrix.lanes) != 2:
        return None
    _rank_known(out, matrix, 0, guessed=True)
    _rank_known(out, right, 0, guessed=True)
    matrix, right = moves.flattened(out, matrix), moves.flattened(out, right)
    if right.front or len(matrix.dims) != 2 or len({lanes.key for lanes in (*matrix.lanes, *right.lanes)}) > 1:
        return None
    full, mask = out.masked(matrix)
    padded = out.expr("jnp.where(mask, x, jnp.eye(len(x), dtype=x.dtype))", mask=mask, x=out.named(full, "system"))
    return Selection(build([out.named(padded, "padded", "system"), out.zeroed(right)]), right.dims, finite=True)


def outer_product(out: Writer, operands: list[Operand], build: Build) -> Selection:
    dims: list[Dim] = []
    for k, operand in enumerate(operands):
        if isinstance(operand, Selection):
            _rank_known(out, operand, 0, guessed=True)
            if len(operand.dims) > 1:
                out.refuse(f"{quoted(out.at)} flattens a selection with several axes")
            operands[k] = operand = out.made_finite(moves.flattened(out, operand))
        dims.append(operand.dims[0] if isinstance(operand, Selection) else Axis.PLAIN)
    return Selection(build([full_of(operand) for operand in operands]), tuple(dims), finite=out.differentiable)


def einsum(out: Writer, formula: str, operands: list[Operand], build: Build) -> Operand:
    inputs, arrow, output = formula.replace(" ", "").partition("->")
    terms = inputs.split(",")
    if "." in formula or len(terms) != len(operands):
        out.refuse(f"it is not clear which axes of {quoted(out.at)} are the selected ones", "write out every axis")
    output = output if arrow else "".join(sorted(c for c in inputs if c != "," and inputs.count(c) == 1))
    chosen: dict[str, Lanes] = {}
    for k, (term, operand) in enumerate(zip(terms, operands, strict=True)):
        if isinstance(operand, Selection):
            _rank_known(out, operand, len(term) - len(operand.dims) + 1, guessed=False)
            operand = moves.flattened(out, operand)
            for index, dim in enumerate(operand.dims[: len(term)]):
                if isinstance(dim, Lanes):
                    operand = moves.onto(out, operand, index, chosen.setdefault(term[index], dim))
            operands[k] = operand
    for term, operand in zip(terms, operands, strict=True):
        dims = operand.dims if isinstance(operand, Selection) else [None] * len(term)
        if len(dims) != len(term) or any(
            c in chosen and not isinstance(d, Lanes) for c, d in zip(term, dims, strict=True)
        ):
            out.refuse(f"{quoted(out.at)} sums a selected axis against an ordinary one")
    new = build([out.zeroed(operand) if isinstance(operand, Selection) else operand for operand in operands])
    return or_plain(Selection(new, tuple(chosen.get(letter, Axis.PLAIN) for letter in output), finite=True))
