"""What a call to a builtin, JAX, NumPy or torch tells of its arguments."""

from __future__ import annotations

from dataclasses import replace

from jaxrewrite.language.library import MAPS, OPS, PASS_THROUGH, TAKE_ARRAYS, WRAPPERS, dtype_named
from jaxrewrite.verify.inputs.usage import abstract
from jaxrewrite.verify.inputs.usage.abstract import Val, elementwise, iterate, mixed
from jaxrewrite.verify.inputs.usage.roles import ARGUMENT_ROLES
from jaxrewrite.verify.inputs.usage.unknowns import Demands, Dim

Keywords = dict[str, Val]


def _with_role(role: str) -> set[str]:
    return {name for name, op in OPS.items() if op.role == role and not dtype_named(name)}


_LOGICAL = {name for name in OPS if name.startswith(("logical_", "bitwise_"))} | {"invert"}
_TESTS = {name for name in _with_role("elementwise") if OPS[name].result == "bool"} - _LOGICAL
_ELEMENTWISE = _with_role("elementwise") - _TESTS - _LOGICAL - {"where"}
_SAME_SHAPE = _with_role("same_shape") | {"cumsum", "cumprod"}
_REDUCTIONS, _MAKES_ARRAY = _with_role("reduction"), _with_role("constructor")


def apply(function: Val, args: list[Val], keywords: Keywords | None = None) -> Val:
    if function.call:
        return function.call(args, keywords or {})
    result = mixed([function, *args, *(keywords or {}).values()])
    if view := function.view:
        hole = view.hole.item() if view.dropped else view.hole
        hole.roles.add("callable")
        return replace(result, returned_by=hole)
    return result


def call(facts: Demands, name: str, args: list[Val], keywords: Keywords) -> Val:
    """A method is treated as the function of that name, with its object first."""
    last = name.rpartition(".")[2]
    everything = mixed([*args, *keywords.values()])
    if not args:
        return replace(everything, fields=keywords if last == "dict" else {})
    if last == "namedtuple" and args[1:]:
        spelt = [str(item.constant) for item in args[1].items or [args[1]]]
        order = " ".join(spelt).replace(",", " ").split()
        return Val(call=lambda more, named: _record(dict(zip(order, more, strict=False)) | named))
    for keyword, value in keywords.items():
        if keyword in ("shape", "axis", "length", "num", "size", "num_segments", "minlength"):
            value.mark_all("count")
    if name.startswith("jax.random."):
        return _random(last, args, everything)
    for position, roles in ARGUMENT_ROLES.get(last, {}).items():
        if position < len(args):
            (args[position].mark_all if "count" in roles or "slice" in roles else args[position].mark)(*roles)
    return (
        _transformation(name, last, args, keywords)
        or _sequence(name, args, everything)
        or _array(facts, name, last, args, keywords)
        or everything
    )


def _record(fields: Keywords) -> Val:
    return Val(mixed(fields.values()).taint, items=tuple(fields.values()), cls="namedtuple", fields=fields)


def _random(last: str, args: list[Val], everything: Val) -> Val:
    args[0].mark(*(("integer", "scalar") if last in ("PRNGKey", "key") else ("key",)))
    if last in ("permutation", "shuffle") and args[1:] and args[1].view and not args[1].view.hole.named("count"):
        args[1].view.likely(1)
    if last in ("split", "normal", "uniform", "randint", "exponential") and args[1:]:
        args[1].mark_all("count")
        if args[1].items and last != "split":
            return abstract.array_of([abstract.dim_of(size) for size in args[1].items], everything.taint)
    return everything


def _each(value: Val) -> Val:
    """One slice of every leaf, as `scan` and `vmap` take it."""
    if value.items:
        return replace(value, items=tuple(map(_each, value.items)))
    return replace(iterate(value), tree=True)


def _transformation(name: str, last: str, args: list[Val], keywords: Keywords) -> Val | None:
    function, rest = args[0], [*args[1:], *keywords.values()]
    if last == "partial":
        return Val(call=lambda more, named: apply(function, [*args[1:], *more], keywords | named))
    if not name.startswith("jax"):
        return None
    if last in WRAPPERS - MAPS:
        return Val(call=lambda more, named: mixed([apply(function, more, named)])) if last != "jit" else function
    if last == "vmap":
        axes = keywords.get("in_axes", args[1] if args[1:] else Val(constant=0))

        def mapped(more: list[Val], named: Keywords) -> Val:
            chosen = [*(axes.items or [axes] * len(more)), *[Val()] * len(more)]
            return mixed(
                [
                    apply(
                        function,
                        [_each(v) if a.constant == 0 else v for v, a in zip(more, chosen, strict=False)],
                        named,
                    )
                ]
            )

        return Val(call=mapped)
    if last in ("tree_map", "map") and "tree" in name:
        return replace(apply(function, rest), tree=True)
    if last in ("scan", "map") and rest:
        return mixed(
            [apply(function, [rest[0], _each(rest[1]) if rest[1:] else Val()] if last == "scan" else [_each(rest[0])])]
        )
    if last == "fori_loop" and len(args) == 4:
        return apply(args[2], [iterate(_range(args[:2])), args[3]])
    if last == "while_loop" and len(args) == 3:
        return mixed([apply(args[0], args[2:]), apply(args[1], args[2:])])
    if last == "cond" and len(args) >= 3:
        function.mark("flag")
        return mixed([function, apply(args[1], args[3:]), apply(args[2], args[3:])])
    return None


def _range(args: list[Val]) -> Val:
    for arg in args:
        arg.mark_all("count")
    stop = args[0] if len(args) == 1 or (not args[1].size and args[0].size) else args[1]
    dim = stop.size if stop.offset is not None else None
    if stop.size:
        stop.size.root.looped = True
        from_zero = len(args) == 1 or args[0].constant == 0 or stop is args[0]
        stop.size.root.windowed |= stop.offset is None or stop.offset < -1 or (stop.offset < 0 and not from_zero)
    if type(stop.constant) is int and len(args) == 1 and stop.constant > 1:
        dim = Dim()
        dim.least = stop.constant
    taint = mixed(args).taint
    return Val(taint, element=Val(taint, runs_over=dim, constant=..., offset=0))


def _sequence(name: str, args: list[Val], everything: Val) -> Val | None:
    first = args[0]
    match name:
        case "len":
            return abstract.length(first, 0)
        case "range" | "numba.prange" | "tqdm.trange":
            return _range(args)
        case "tqdm.tqdm" | "tqdm.auto.tqdm":
            return first
        case "enumerate":
            counter = Val(first.taint, runs_over=None if first.element else abstract.first_axis(first), constant=...)
            return replace(everything, element=replace(everything, items=(counter, iterate(first))))
        case "zip" | "itertools.product":
            dims = [dim for arg in args if name == "zip" and arg.view and (dim := abstract.first_axis(arg))]
            for arg in args if len(dims) > 1 else ():
                arg.mark("zipped")
            for dim in dims:
                dim.join(dims[0])
            return replace(everything, element=replace(everything, items=tuple(map(iterate, args))))
        case "map":
            return replace(everything, element=apply(first, [iterate(arg) for arg in args[1:]]))
        case "sum" | "min" | "max" | "any" | "all" if len(args) == 1 or name == "sum":
            iterate(first)
            return everything
        case "int" | "float" | "bool" | "min" | "max":
            for arg in args:
                arg.mark("number")
            return replace(everything, scalar=True)
    return None


def _array(facts: Demands, name: str, last: str, args: list[Val], keywords: Keywords) -> Val | None:
    first = args[0]
    if last in PASS_THROUGH or last.endswith("_like") or last in ("astype", "float32", "float64"):
        if last.endswith("_like") and not first.view:
            return replace(first, direct=False)
        if last.endswith("_like"):
            first.views[0].likely(0 if first.views[0].dropped or first.views[0].hole.named("scalar") else 1)
        if first.items and last in ("array", "asarray"):
            nested = first.items[0].items
            return abstract.array_of([Dim(len(first.items)), *([Dim(len(nested))] if nested else [])], first.taint)
        return first if last in PASS_THROUGH else Val(first.taint, () if last == "astype" else first.views)
    if len(args) == 1 and last in ("flatnonzero", "nonzero", "where") and first.boolean:
        # As an index, the positions of a mask do what the mask would.
        first.needs_rank(1)
        return first if last == "flatnonzero" else Val(first.taint, element=first)
    if last in _ELEMENTWISE or last in _TESTS or last == "where" or last.startswith("logical_"):
        facts.expects_nan |= last in ("isnan", "isfinite", "isinf", "nan_to_num")
        for arg in args:
            arg.mark(
                "mask"
                if last == "where" and arg is first
                else (
                    "number"
                    if last in _ELEMENTWISE
                    else "float" if last in _TESTS else "mask" if last != "where" else "number"
                )
            )
        if last == "where" and len(args) == 1:
            first.needs_rank(1)
            return Val(first.taint)
        return replace(elementwise(facts, args), boolean=last in _TESTS or last.startswith("logical_"))
    if last in ("arange", "linspace"):
        return abstract.array_of([abstract.dim_of(first) if len(args) == 1 else None], mixed(args).taint)
    if last in _MAKES_ARRAY:
        first.mark_all("count")
        if first.shape_of:
            return replace(first.shape_of, direct=False)
        return abstract.array_of([abstract.dim_of(size) for size in first.items or [first]], first.taint)
    if last in ("dot", "matmul", "vdot", "inner") and args[1:]:
        result = abstract.product(facts, first, args[1])
        for arg in args[:2] if last != "matmul" else ():
            arg.mark("vector")
        return result
    if last == "einsum" and isinstance(first.constant, str):
        _einsum(first.constant, args[1:])
    if last in ("shape", "size"):
        return Val(first.taint, shape_of=first if last == "shape" else None)
    if last in ("concatenate", "stack", "hstack", "vstack"):
        for item in first.items or () if last == "concatenate" else ():
            item.needs_rank(1)
    elif last.removeprefix("nan") in _REDUCTIONS or last in _SAME_SHAPE or last in TAKE_ARRAYS:
        facts.expects_nan |= last.startswith("nan")
        return _along_axis(
            last,
            first,
            keywords.get("axis", keywords.get("dim", args[1] if args[1:] and last in _REDUCTIONS else Val())),
            "keepdims" in keywords,
        )
    return None


def _along_axis(last: str, array: Val, axis: Val, keepdims: bool) -> Val:
    array.mark("tested" if last in ("any", "all") else "array")
    if type(axis.constant) is not int:
        for view in [array.view] if array.view else array.likely_arrays():
            view.likely(1)
        return Val(array.taint, array.views if last in _SAME_SHAPE else (), scalar=last in _REDUCTIONS)
    array.needs_rank(axis.constant + 1 if axis.constant >= 0 else -axis.constant)
    for view in array.likely_arrays() if axis.constant in (0, -1) else ():
        view.likely(2 if not view.dropped else 1)
    if last in _SAME_SHAPE:
        return Val(array.taint, array.views)
    if keepdims or axis.constant < 0 or last in TAKE_ARRAYS:
        return Val(array.taint)
    return replace(abstract.without(array, [axis.constant]), direct=False, boolean=last in ("any", "all"))


def _einsum(spec: str, operands: list[Val]) -> None:
    dims: dict[str, Dim] = {}
    for letters, operand in zip(spec.replace(" ", "").partition("->")[0].split(","), operands, strict=False):
        tail = letters.rpartition("...")[2]
        operand.needs_rank(len(letters.replace(".", "")))
        for view in operand.likely_arrays():
            if operand.direct and "." not in letters:
                view.exactly(len(letters))
            for position, letter in enumerate(tail):
                view.axis(position - len(tail)).join(dims.setdefault(letter, Dim()))
