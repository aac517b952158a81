"""`.at[selection].set(...)` and its kin: a `where`, or a scatter in which the dropped lanes do nothing."""

from __future__ import annotations

import ast
from dataclasses import replace

from jaxrewrite.api import Predicate, Update, Value, call, quoted, syntax
from jaxrewrite_transforms.masks import elementwise
from jaxrewrite_transforms.masks.bounds import axis_of, definition, size_of
from jaxrewrite_transforms.masks.broadcasting import Operand, as_entries, lined_up
from jaxrewrite_transforms.masks.indexing import Slot, slot_of
from jaxrewrite_transforms.masks.selection import Selection, Term, full_of, or_plain
from jaxrewrite_transforms.masks.writer import Writer

OPERATORS: dict[str, type[ast.operator]] = {
    "add": ast.Add,
    "subtract": ast.Sub,
    "multiply": ast.Mult,
    "mul": ast.Mult,
    "divide": ast.Div,
    "power": ast.Pow,
}
PROMISES = ("unique_indices", "indices_are_sorted")
WIDE = ("arange", "indices", "argmax", "argmin", "argsort", "searchsorted", "digitize", "flatnonzero")


def updated(out: Writer, update: Update, base: Operand, parts: list[Term], value: Operand) -> Operand:
    for option in update.keywords:
        if option.arg not in PROMISES and getattr(option.value, "value", "") not in ("drop", "promise_in_bounds"):
            out.refuse(f"{quoted(out.at)} sets `{option.arg}`, which would apply to the dropped entries too")
    if isinstance(base, Selection):
        array: Operand = replace(base, full=out.named(base.full, "values", "entries"))
    else:
        array = out.named(base, "target", "result")
    slot = slot_of(out, array, parts, writing=True)
    if update.method in ("divide", "power") and slot.result.lanes:
        # On integers these truncate their operand, and may give floats.
        if (dtype := out.site.dtype(out.value(full_of(base)))) in ("int", "bool"):
            out.refuse(f"{quoted(out.at)} is not of floats")
        if dtype is None:
            out.rely_on(Predicate.FLOAT_VALUES, update.array)
    if not slot.result.lanes:
        if isinstance(value, Selection):
            out.refuse(f"{quoted(out.at)} stores a selection in a slot of fixed size")
        new = _at(slot, update.method, value)
    else:
        new = (_scattered if slot.indices else _blended)(out, slot, update.method, value)
    return or_plain(Selection(new, slot.base.dims)) if isinstance(base, Selection) else new


def _at(slot: Slot, method: str, value: ast.expr, **options: ast.expr) -> ast.expr:
    place = syntax.subscript(ast.Attribute(slot.base.full, "at", ast.Load()), slot.parts)
    return call(ast.Attribute(place, method, ast.Load()), value, **options)


def _matched(out: Writer, target: Selection, value: Operand) -> Operand:
    if isinstance(value, ast.expr):
        value = as_entries(out, target, value)
    return lined_up(out, [target, value], fixed=True)[0][1]


def _blended(out: Writer, slot: Slot, method: str, value: Operand) -> ast.expr:
    old, array = slot.result, slot.base.full
    value = _matched(out, old, value)
    if slot.parts and method in ("add", "subtract"):
        _, mask = out.masked(old)
        return _at(slot, method, _zero_outside(out, mask, value, old))
    if slot.parts:
        old = replace(old, full=out.named(old.full, "old", "previous"))
    new = full_of(_combined(out, method, old, value))
    _, mask = out.masked(old)
    if not _keeps_dtype(out, array, method, value):
        is_array = isinstance(value, Selection) or method != "set" or _is_never_a_number(out.value(new))
        template = "new.astype(x.dtype)" if is_array else "jnp.asarray(new).astype(x.dtype)"
        if syntax.literal(new) is not None:
            template = "jnp.array(new, x.dtype)"
        new = out.expr(template, new=out.named(new, "updated", "new_values"), x=array)
    blend = out.expr("jnp.where(mask, new, old)", mask=mask, new=new, old=old.full)
    return _at(slot, "set", blend) if slot.parts else blend


def _zero_outside(out: Writer, mask: ast.expr, value: Operand, target: Selection) -> ast.expr:
    if isinstance(value, Selection) and value.exact and value.fill == 0 and value.lanes == target.lanes:
        return value.full
    zero = False if out.value(full_of(value)).dtype == "bool" else 0
    return out.expr("jnp.where(mask, value, zero)", mask=mask, value=full_of(value), zero=zero)


def _combined(out: Writer, method: str, old: Selection, value: Operand) -> Operand:
    if method == "set":
        return value
    if method in OPERATORS:
        return elementwise.binary(out, ast.BinOp(old.full, OPERATORS[method](), full_of(value)), old, value)
    return out.expr(f"jnp.{method}imum(old, value)", old=old.full, value=full_of(value))


def _keeps_dtype(out: Writer, array: ast.expr, method: str, value: Operand) -> bool:
    """Whether `where`, which promotes, gives the dtype that `.at` would cast to."""
    if isinstance(value, Selection):
        return False
    given, order = out.value(value), ["bool", "int", "float"]
    if given.kind != "number" or given.dtype not in order:
        return False
    needed = "float" if method in ("divide", "power") else given.dtype
    if needed == "bool":
        return True
    return out.value(array).sure_dtype in order[order.index(needed) :]


def _scattered(out: Writer, slot: Slot, method: str, value: Operand) -> ast.expr:
    target = slot.result
    value = _matched(out, target, value)
    if any(lanes not in [d for index in slot.indices.values() for d in index.lanes] for lanes in target.lanes):
        out.refuse(f"{quoted(out.at)} writes through two selections at once")
    # Adding zeros is the faster form on a CPU, but it needs a mask in the shape of the update.
    if method in ("add", "subtract") and target.floats == out.site.prefers(
        "zero-update" if target.floats else "sentinel"
    ):
        return _at(slot, method, _zero_outside(out, out.masked(target)[1], value, target))
    position, index = next(
        (k, s) for k, s in slot.indices.items() if len(s.lanes) == len(target.lanes) or k == max(slot.indices)
    )
    if len(index.lanes) < len(target.lanes):
        out.refuse(f"{quoted(out.at)} writes through two selections at once")
    if isinstance(value, Selection) and method not in ("set", "add", "subtract"):
        value = out.filled(value, 1)
    past_end = size_of(slot.base.full, axis_of(slot.parts, position, out.facts))
    parts = list(slot.parts)
    parts[position] = sent_to(out, index, past_end)
    return _at(replace(slot, parts=parts), method, full_of(value), mode=ast.Constant("drop"))


def sent_to(out: Writer, index: Selection, sentinel: ast.expr) -> ast.expr:
    """The indices, with the sentinel in the dropped lanes. A narrow dtype could not hold it, so it is widened."""
    full, mask = out.masked(index)
    source = definition(full, out.history)
    while isinstance(source, ast.Subscript):
        source = source.value
    made = out.facts.call(source)
    widened = made and (
        made.name in WIDE or (made.name == "astype" and syntax.text(made.args[-1]).endswith(("int", "32", "64")))
    )
    wide = full if widened or index.coordinate is not None else out.expr("x.astype(int)", x=full)
    return out.expr("jnp.where(mask, index, sentinel)", mask=mask, index=wide, sentinel=sentinel)


def _is_never_a_number(value: Value) -> bool:
    """A scalar that is traced in one call may be a Python number in another."""
    return value.kind == "array" and bool(value.rank)
