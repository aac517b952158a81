"""The value of a call: of a library function by its table entry, of the user's own by analysing it."""

from __future__ import annotations

import ast

from jaxrewrite.analysis.inference.callees import callee_of, result_for, result_of_call
from jaxrewrite.analysis.inference.facts import Facts
from jaxrewrite.analysis.inference.result_shapes import shaped
from jaxrewrite.analysis.poly import SIZE, Poly
from jaxrewrite.analysis.values import (
    ARRAY,
    ORDERED,
    UNKNOWN,
    Kind,
    Stage,
    Value,
    broadcast,
    container,
    derived,
    element,
    number,
    opaque,
    promoted,
    revised,
    sequence,
)
from jaxrewrite.language.library import UNLISTED, Dtype, LibraryCall, dtype_named
from jaxrewrite.language.syntax import Update, integer, is_constant, keyword, path_of, text

ARRAY_MODULES = ("jax.numpy.", "jax.nn.", "jax.lax.", "jax.random.", "jax.scipy.", "jax.ops.", "jax.image.")
STRUCTURED = frozenset({"cond", "switch", "while_loop", "fori_loop", "vjp", "jvp", "optimization_barrier", "map"})
_WIDE = ("pandas.", "polars.", "scipy.", "h5py.", "xarray.", "netCDF4.", "astropy.", "time.", "datetime.", "json.")
TUPLE_RESULTS = frozenset({"nonzero", "meshgrid", "ix_", "unravel_index", "eigh", "eig", "svd", "qr", "top_k"})


def result_of(node: ast.Call, facts: Facts) -> Value:
    if update := Update.of(node):
        array = facts.value(update.array)
        return revised(
            array, stage=Stage.TRACED, kind="array", host=False, poly=None, items=None, weak=False, doubtful=False
        )
    arguments = [facts.value(arg) for arg in (*node.args, *(item.value for item in node.keywords))]
    if callee := callee_of(node.func, facts):
        return result_of_call(callee, node, facts)
    if call := facts.call(node):
        return _builtin(call, facts) if call.library == "builtin" else _library(call, facts)
    function = facts.value(node.func)
    if isinstance(function.definition, ast.ClassDef):
        return container("object", arguments, definition=function.definition)
    if function.kind == "callable" and not function.host and path_of(node.func):
        return Value(Stage.TRACED, host=False)
    match node.func:
        case ast.Attribute(ast.Subscript(ast.Attribute(source, "at"), index), "get"):
            return revised(facts.value(ast.Subscript(source, index, ast.Load())), stage=Stage.TRACED, kind="array")
        case ast.Attribute(base, "_replace" | "replace" | "copy"):
            whole = facts.value(base)
            return container(whole.kind, [whole, *arguments], definition=whole.definition)
        case ast.Attribute(base, "size") if len(node.args) == 1 and (axis := integer(node.args[0])) is not None:
            return number("int", facts.value(base).size(axis))
        case ast.Attribute(base, "items" | "keys" | "values"):
            return derived([facts.value(base)], kind="dict", outline=facts.value(base).outline)
        case ast.Call() if (inner := facts.call(node.func)) and inner.library == "jax":
            if inner.name == "vmap" and inner.args and len(inner.node.args) == 1:
                return _mapped(inner, node, facts)
            return Value(Stage.TRACED, host=False)
    # A function that a caller passes, such as a loss or a step, makes arrays of arrays.
    is_passed = isinstance(node.func, ast.Name) and node.func.id in facts.scope.top.parameters
    return derived([function, *arguments, UNKNOWN]) if is_passed else opaque([function, *arguments])


def handed(node: ast.Call, facts: Facts) -> tuple[ast.expr, list[Value]] | None:
    """The function of a `vmap` or of one of lax's loops, and the arguments that it gets."""
    call, vmap = facts.call(node), facts.call(node.func)
    values = [facts.value(arg) for arg in node.args]
    if vmap and vmap.qualified == "jax.vmap" and len(vmap.args) == 1:
        given = keyword(vmap.node, "in_axes") or ast.Constant(0)
        axes = getattr(given, "elts", [given] * len(values))
        if len(axes) != len(values):
            return None
        return vmap.args[0], [
            v if is_constant(a, None) else _row(v, integer(a)) for v, a in zip(values, axes, strict=True)
        ]
    match (call.qualified.removeprefix("jax.lax.") if call and call.library == "jax" else "", values):
        case "scan", [_, start, *rows]:
            return node.args[0], [_carried(start), *map(_row, rows[:1])]
        case "map", [_, rows]:
            return node.args[0], [_row(rows)]
        case "fori_loop", [_, _, _, start]:
            return node.args[2], [number("int").as_traced(), _carried(start)]
        case "while_loop", [_, _, start]:
            return node.args[1], [_carried(start)]
    return None


def _row(rows: Value, axis: int | None = 0) -> Value:
    if rows.items and rows.kind == "tuple":
        return sequence("tuple", (_row(item, axis) for item in rows.items))
    row = element(revised(rows, kind="array" if rows.numeric or rows.kind == "unknown" else rows.kind))
    row = revised(row.as_traced(), host=False, weak=False)
    return row if axis == 0 else revised(row, like="", shape=row.shape and (None,) * len(row.shape))


def _carried(start: Value) -> Value:
    return sequence(start.kind, map(_settled, start.items)) if start.items is not None else _settled(start)


def _each_result(node: ast.Call, facts: Facts) -> Value:
    found = handed(node, facts)
    callee = callee_of(found[0], facts) if found else None
    return result_for(callee, found[1], facts) if found and callee else Value(Stage.TRACED, host=False)


def _mapped(vmap: LibraryCall, node: ast.Call, facts: Facts) -> Value:
    options = {item.arg for item in vmap.node.keywords}
    if not node.args or not options <= {"axis_size", "in_axes", "out_axes"}:
        return Value(Stage.TRACED, host=False)
    stacked = _stacked(_each_result(node, facts), None if "in_axes" in options else facts.value(node.args[0]).size())
    shape = stacked.shape and (None,) * len(stacked.shape)
    return revised(stacked, shape=shape, items=None) if "out_axes" in options else stacked


def _stacked(item: Value, count: Poly | None) -> Value:
    if item.kind == "tuple" and item.items is not None:
        return sequence("tuple", (_stacked(part, count) for part in item.items))
    sizes = item.sizes()
    shape = None if sizes is None else (count, *sizes)
    kind: Kind = "array" if item.numeric else "unknown"
    return revised(ARRAY, kind=kind, dtype=item.dtype, shape=shape, basis=item.basis)


def _builtin(call: LibraryCall, facts: Facts) -> Value:
    values = [facts.value(arg) for arg in call.args]
    first = values[0] if values else UNKNOWN
    match call.name:
        case "len":
            return number("int", first.size())
        case "range":
            return derived(values, kind="range")
        case "isinstance" | "hasattr" | "callable":
            return number("bool")
        case "int" | "float" | "bool":
            poly = first.poly if call.name == "int" and first.dtype == "int" else None
            return revised(number(dtype_named(call.name), poly, first.stage), host=first.host)
        case "abs" | "round" | "pow":
            return broadcast(values, "int" if call.name == "round" and len(values) == 1 else first.dtype)
        case "min" | "max" if len(values) > 1:
            signs = [bool(value.poly and value.poly.plainly_nonnegative) for value in values]
            if all(v.poly and not v.traced and v.dtype == "int" for v in values) and (
                all if call.name == "min" else any
            )(signs):
                return number("int", Poly.of(f"{SIZE}{call.name}{sorted(str(value.poly) for value in values)}"))
            return revised(broadcast(values, promoted(value.dtype for value in values)), shape=())
        case "min" | "max" | "sum":
            return revised(element(first), poly=None, like="")
        case "any" | "all":
            return derived(values, kind="number", dtype="bool", shape=())
        case "list" | "tuple":
            kind: Kind = "list" if call.name == "list" else "tuple"
            return derived(values, kind=kind, items=first.items if values else ())
        case "dict":
            return container("dict", [*values, *(facts.value(item.value) for item in call.node.keywords)])
        case "str" | "repr":
            return Value(Stage.STATIC, "str")
        case "zip" | "enumerate" | "reversed" | "sorted" | "map":
            return container("list", values)
        case "getattr" if first.stage == Stage.STATIC:
            return opaque(values[2:]) if any(value.traced for value in values) else Value(Stage.STATIC)
    return opaque(values)


def _library(call: LibraryCall, facts: Facts) -> Value:
    values = [facts.value(arg) for arg in call.args]
    everything = [*values, *(facts.value(item.value) for item in call.node.keywords)]
    if call.qualified == "jax.device_get" and values:
        is_array = values[0].kind == "array"
        return revised(values[0], kind="numpy", stage=Stage.OPEN, host=True, like="") if is_array else opaque(values)
    if call.qualified == "collections.OrderedDict":
        return derived(everything, kind="dict", definition=ORDERED)
    if call.qualified.startswith("jax.tree") and call.name.endswith("leaves"):
        return derived(everything, kind="list", host=False)
    if call.qualified.startswith("jax.tree") and call.name.endswith(("map", "reduce")):
        return Value(Stage.TRACED, host=False)
    if call.qualified.startswith(("functools.", "operator.")):
        return opaque(everything)
    if call.library == "other" or call.qualified.startswith(("jax.tree", "jax.debug")):
        return opaque(everything, host=not call.qualified.startswith("jax."), wide=call.qualified.startswith(_WIDE))
    if call.name in ("shape", "ndim", "size") and call.args:
        return facts.value(ast.Attribute(call.args[0], call.name, ast.Load()))
    if call.name in (
        "finfo",
        "iinfo",
        "result_type",
        "issubdtype",
        "dtype",
        "isscalar",
        "iscomplexobj",
        "isrealobj",
        "promote_types",
        "broadcast_shapes",
        "can_cast",
        "axis_size",
    ):
        return Value(Stage.STATIC, dtype=promoted(v.dtype for v in values), basis=derived(values).basis)
    if call.library == "math":
        dtype: Dtype = "int" if call.name in ("floor", "ceil", "trunc", "factorial", "comb", "prod") else "float"
        return derived(values, kind="number", shape=(), dtype="bool" if call.op.result == "bool" else dtype)
    if call.name in ("item", "tolist"):
        return derived(values, kind="number" if call.name == "item" else "list", dtype=values[0].dtype)
    if call.library == "jax" and call.name in ("jit", "vmap", "grad", "value_and_grad", "checkpoint"):
        return Value(Stage.STATIC, "callable", host=call.name == "checkpoint")
    if call.qualified == "jax.lax.scan" or (call.library == "jax" and call.name in STRUCTURED):
        return _control_flow(call, values, facts)
    result = revised(shaped(call, values, facts), dtype=_dtype(call, values, facts), poly=None, items=None, weak=False)
    result = _resting_on_items(result, call, values)
    if call.op.role == "reduction" and result.rank == 0 and len(call.args) == 1 and not call.node.keywords:
        result = revised(result, basis=frozenset(told for told in result.basis if told.kind != "rank"))
    if _sets_its_dtype(call, facts):
        result = result.settled()
    elif like := call.dtype_argument():
        result = revised(result, basis=result.settled().basis | {t for t in facts.value(like).basis if t.is_on_dtype})
    if call.op.data_shaped and not (keyword(call.node, "size") or keyword(call.node, "length")):
        result = revised(result, ragged=True)
    if call.library == "jax" and any(map(facts.traced, call.concrete_arguments())):
        result = revised(result, ragged=True)
    if call.name in TUPLE_RESULTS or (call.name == "where" and len(values) == 1):
        stage = Stage.TRACED if call.library == "jax" else result.stage
        return Value(stage, "tuple", host=False, ragged=result.ragged)
    if call.library == "numpy":
        return revised(result, kind="numpy", stage=derived(everything).stage)
    if call.library == "method":
        kind: Kind = "numpy" if values[0].kind == "numpy" else "array"
        return revised(result, kind=kind, stage=derived(everything).stage, host=values[0].host)
    is_array = (call.op is not UNLISTED and not call.is_private) or call.qualified.startswith(ARRAY_MODULES)
    return revised(result, kind="array", stage=Stage.TRACED, host=False, doubtful=not is_array, wide=False)


def _control_flow(call: LibraryCall, values: list[Value], facts: Facts) -> Value:
    def carried(position: int) -> Value:
        return _carried(values[position] if position < len(values) else UNKNOWN)

    match call.name:
        case "scan" | "map":
            result, rows = _each_result(call.node, facts), values[1 + (call.name == "scan") :][:1]
            count = (rows[0].items[0] if rows[0].items else rows[0]).size() if rows else None
            if call.name == "map":
                return _stacked(result, count)
            return sequence("tuple", [carried(1), _stacked(result.items[-1] if result.items else UNKNOWN, count)])
        case "while_loop":
            return carried(2)
        case "fori_loop":
            return carried(3)
        case "optimization_barrier":
            return carried(0)
        case "cond" if len(call.args) > 2 and (callee := callee_of(call.args[1], facts)):
            return _carried(result_for(callee, [value.as_traced() for value in values[3:]], facts))
    return Value(Stage.TRACED, host=False)


def _settled(value: Value) -> Value:
    """A value that went through a loop or a branch of lax, which keeps its shape but may promote a Python number."""
    dtype = None if (value.kind == "number" or value.weak) and value.dtype == "int" else value.dtype
    return revised(value.as_traced(), poly=None, host=False, weak=False, dtype=dtype, items=None)


def _dtype(call: LibraryCall, values: list[Value], facts: Facts) -> Dtype | None:
    given = call.dtype_argument()
    if given is not None:
        return facts.value(given).dtype or dtype_named(text(given))
    if call.qualified == "jax.random.split":
        return "key"
    if named := dtype_named(call.name):
        return named
    if call.op.role == "constructor":
        return values[1].dtype if call.name == "full" and len(values) > 1 else "float"
    if call.op.result != "promoted":
        return call.op.result
    if call.op.role == "elementwise" or not call.op.linear or call.name in ("arange", "append"):
        operands = values[1:] if call.name in ("where", "select", "einsum") else values
        dtype = promoted(_leaf_dtype(value) for value in operands)
    else:
        dtype = _leaf_dtype(values[0]) if values else None
    return "int" if dtype == "bool" and call.name in ("sum", "cumsum", "prod") else dtype


def _resting_on_items(result: Value, call: LibraryCall, values: list[Value]) -> Value:
    """`jnp.stack([a, b])` has its rank and dtype from `a` and `b`, and is no surer of them."""
    listed = (
        value
        for arg, value in zip(call.args, values, strict=True)
        if value.items and arg not in call.concrete_arguments()
    )
    items = [item for value in listed for item in value.items or ()]
    for item in items:
        items += item.items or ()
    return revised(result, basis=derived([result, *items]).basis) if items else result


def _sets_its_dtype(call: LibraryCall, facts: Facts) -> bool:
    if (given := call.dtype_argument()) is not None:
        return facts.value(given).dtype is None
    is_filled = call.op.role == "constructor" and call.name != "full"
    return is_filled or call.op.result not in ("promoted", None) or dtype_named(call.name) is not None


def _leaf_dtype(value: Value) -> Dtype | None:
    return promoted(map(_leaf_dtype, value.items)) if value.items else value.dtype
