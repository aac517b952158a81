"""The shape of what a library function returns."""

from __future__ import annotations

import ast

from jaxrewrite.analysis.inference.facts import Facts
from jaxrewrite.analysis.poly import Poly
from jaxrewrite.analysis.values import UNKNOWN, Shape, Value, broadcast, derived, kin_of, promoted, revised, sequence
from jaxrewrite.language.library import dtype_named
from jaxrewrite.language.library.functions import LibraryCall
from jaxrewrite.language.syntax import integer, is_constant, keyword


def shaped(call: LibraryCall, values: list[Value], facts: Facts) -> Value:
    """A value with the shape of the call's result."""
    if not values or any(isinstance(arg, ast.Starred) for arg in call.args):
        return derived(values, shape=() if call.name == "hypot" and values[0].rank == 1 else None)
    first = values[0]
    if call.op.role == "elementwise":
        return broadcast(values, None)
    keeps_shape = call.op.role in ("like", "same_shape") and not keyword(call.node, "shape")
    if (keeps_shape or call.name in ("array", "asarray") or dtype_named(call.name)) and first.kind != "list":
        return first if first.kind != "tuple" and call.name != "key" else derived(values)
    if call.name == "segment_sum" and len(values) == 3 and (sizes := first.sizes()):
        return derived(values, shape=(values[2].poly, *sizes[1:]))
    if call.name in ("dot", "matmul") and len(values) == 2 and first.rank and values[1].rank:
        return matrix_product(first, values[1])
    if call.name == "broadcast_to" and len(values) > 1 and values[1].like:
        return derived(values, shape=shape_given(values[1]), like=values[1].like)
    if call.op.role == "constructor" and first.kind == "tuple" and first.like and first.items is None:
        return derived(values, like=first.like)
    along = call.argument(2 if call.name == "norm" else 1, "axis") if call.op.role == "reduction" else None
    drops_one = integer(along) is not None and not keyword(call.node, "keepdims")
    return derived(values, shape=_shape(call, values, facts), kin=kin_of(first, -1) if drops_one else frozenset())


def _shape(call: LibraryCall, values: list[Value], facts: Facts) -> Shape | None:
    first, sizes = values[0], values[0].sizes()
    second = values[1] if len(values) > 1 else UNKNOWN
    if call.op.role == "reduction":
        axis = call.argument(2 if call.name == "norm" else 1, "axis") or keyword(call.node, "dim")
        if keyword(call.node, "keepdims") or keyword(call.node, "keepdim"):
            return None if sizes is None else (None,) * len(sizes)
        if axis is None or is_constant(axis, None):
            return ()
        position = integer(axis)
        if not sizes or position is None:
            return None
        return tuple(size for k, size in enumerate(sizes) if k != position % len(sizes))
    if call.op.role == "constructor":
        return shape_given(first)
    if call.qualified.startswith("jax.random.") and call.op.result in ("float", "int"):
        shape = call.argument(1, "shape")
        return () if shape is None else shape_given(facts.value(shape))
    match call.name:
        case "array" | "asarray" | "stack" if (not keyword(call.node, "axis") and call.name != "stack") or len(
            values
        ) == 1:
            return _nested_shape(first) if not keyword(call.node, "axis") else None
        case "arange":
            size = first.poly if len(values) == 1 else second.poly - first.poly if first.poly and second.poly else None
            return (size if len(values) < 3 and facts.ranges.proves(size) else None,)
        case "linspace" if first.rank == second.rank == 0:
            return (values[2].poly if len(values) > 2 else None,)
        case "eye" | "identity" if not call.node.keywords:
            return first.poly, (second.poly if len(values) > 1 else first.poly)
        case "ravel" | "flatten" | "flatnonzero" | "convolve" | "correlate":
            return (None,)
        case "vdot" | "allclose" | "array_equal":
            return ()
        case "outer" | "argwhere":
            return None, None
        case "interp":
            return sizes
        case "trace" | "det" if first.rank == 2:
            return ()
        case "cumsum" | "cumprod":
            return sizes if call.argument(1, "axis") or first.rank == 1 else (None,)
        case "reshape" if call.library == "method" and len(values) > 2:
            return shape_given(sequence("tuple", values[1:]))
        case "reshape" | "broadcast_to":
            return shape_given(second)
        case "pad" if sizes is not None:
            width = second.poly if second.rank == 0 else None
            return tuple(size + width * 2 if size and width else None for size in sizes)
        case "moveaxis" if sizes and len(values) == 3 and None not in (axes := [integer(a) for a in call.args[1:]]):
            moved = list(sizes)
            source, target = ((axis or 0) % len(sizes) for axis in axes)
            moved.insert(target, moved.pop(source))
            return tuple(moved)
        case "dynamic_slice_in_dim" if sizes and len(values) == 3 and not call.node.keywords:
            return (values[2].poly, *sizes[1:])
        case "moveaxis" | "swapaxes" | "transpose" | "dynamic_slice" | "dynamic_slice_in_dim" if sizes is not None:
            return (None,) * len(sizes)
        case "dynamic_update_slice" | "dynamic_update_slice_in_dim":
            return sizes
        case "concatenate" if first.items and (rank := max(item.rank or 0 for item in first.items)):
            return (None,) * rank
    return None


def shape_given(value: Value) -> Shape | None:
    """The shape that an argument such as `(n, 3)` or `n` stands for."""
    if value.items is None and value.rank != 0:
        return None
    sizes = (item.poly for item in (value.items if value.items is not None else (value,)))
    return tuple(None if size is None or (size.constant or 0) < 0 else size for size in sizes)


def _nested_shape(value: Value) -> Shape | None:
    if value.items is None:
        return value.sizes()
    inner = next((shape for item in value.items if (shape := _nested_shape(item)) is not None), None)
    return None if inner is None else (Poly.of(len(value.items)), *inner)


def matrix_product(left: Value, right: Value) -> Value:
    rows, columns = left.sizes(), right.sizes()
    shape = rows[:-1] + columns[1:] if rows and columns and len(columns) <= 2 else None
    product = broadcast([left, right], promoted([left.dtype, right.dtype]))
    return revised(product, shape=shape, like="", kin=frozenset())
