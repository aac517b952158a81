"""Selections that are passed to the project's own functions.

A function that treats each entry on its own is called as it is, on the full arrays. Any other is written out in place.
"""

from __future__ import annotations

import ast
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import NoReturn

from jaxrewrite.api import (
    Block,
    Blocked,
    Predicate,
    Scope,
    assign,
    at_entry,
    module_tree,
    names,
    quoted,
    syntax,
    values_given,
)
from jaxrewrite_transforms.masks.broadcasting import Operand
from jaxrewrite_transforms.masks.selection import Selection, Term, full_of
from jaxrewrite_transforms.masks.writer import Writer, may_be_logical

FILLS = (None, 1, 0, 0.5)
MAX_DEPTH = 4
MAX_INLINED = 8
Evaluate = Callable[[Writer, ast.expr], Term]


class _Examined(Exception):
    """Undoes the names and assumptions of a trial."""


def called(out: Writer, node: ast.Call, callee: Scope, given: dict[str, Operand], evaluate: Evaluate) -> Term:
    if out.depth >= MAX_DEPTH or any(not name.endswith("jit") for name in callee.decorators if name != "staticmethod"):
        out.refuse(f"{quoted(node.func)} is given a masked array, and it is not clear what it does with it")
    out.site.require_pure([ast.Return(_with(node, callee, {n: full_of(o) for n, o in given.items()}))], out.facts)
    for fill in FILLS if out.differentiable else FILLS[:1]:
        if result := _entrywise(out, node, callee, given, fill):
            for operand in given.values():
                if isinstance(operand, ast.expr) and syntax.path_of(operand) and out.value(operand).rank is None:
                    out.rely_on(Predicate.SAME_FOR_EACH_ENTRY, operand)
            filled = {
                name: full_of(
                    out.filled(o, fill)
                    if isinstance(o, Selection) and fill is not None and _needs(out, o, fill, callee.body, name)
                    else o
                )
                for name, o in given.items()
            }
            return Selection(_with(node, callee, filled), result.dims, finite=result.finite)
    return _inlined(out, node, callee, given, evaluate)


def _needs(out: Writer, selection: Selection, fill: float | None, body: Block, name: str) -> bool:
    """Whether to fill an argument. A fill must not turn a mask into integers, nor indices into floats."""
    dtype = out.value(selection.full).dtype
    if fill is None or dtype == "bool" or (fill == 0.5 and dtype == "int"):
        return False
    return dtype == "float" or not may_be_logical(body, name)


def _with(node: ast.Call, callee: Scope, given: dict[str, ast.expr]) -> ast.Call:
    args = [given[name] for name in callee.positional[: len(node.args)]]
    return syntax.changed(node, args=args, keywords=[syntax.changed(k, value=given[str(k.arg)]) for k in node.keywords])


def _entrywise(
    out: Writer, node: ast.Call, callee: Scope, given: dict[str, Operand], fill: float | None
) -> Selection | None:
    """What the callee returns, if it never needs the mask once the dropped lanes hold `fill`."""
    whole = _with(node, callee, {name: full_of(operand) for name, operand in given.items()})
    trial = replace(
        out.fork(at_entry(callee, out.facts, values_given(callee, whole, out.facts))),
        selections={},
        counts={},
        defined={},
        sources=[],
        returns=[],
        ahead=[],
        hoists=True,
        depth=out.depth + 1,
        versions=out.versions.copy(),
        temporaries=set(),
    )
    for name, operand in given.items():
        if isinstance(operand, Selection):
            inside = operand.rearranged(syntax.load(name))
            filled = replace(inside, fill=fill, exact=True, finite=True, gated=True)
            trial.selections[name] = filled if _needs(out, operand, fill, callee.body, name) else inside
    with suppress(_Examined), out.site.tentatively():
        try:
            out.run(trial, callee.body)
        except Blocked as obstacle:
            if fill is FILLS[-1] or not out.differentiable:
                raise obstacle.within(node, callee.module is out.site.scope.module) from None
            trial.mask_uses += 1
        raise _Examined
    results = trial.returns or []
    if trial.mask_uses or trial.sources or not results or not names.always_leaves(callee.body):
        return None
    if not all(isinstance(result, Selection) and result.dims == results[0].dims for result in results):
        return None
    return Selection(whole, results[0].dims, finite=all(result.finite for result in results))


def _inlined(out: Writer, node: ast.Call, callee: Scope, given: dict[str, Operand], evaluate: Evaluate) -> Term:
    body = [s for s in callee.body if not (isinstance(s, ast.Expr) and isinstance(s.value, ast.Constant))]
    *steps, last = module_tree("\n".join(map(syntax.text, body)) or "pass").body
    syntax.forget_places([*steps, last])
    outer = names.reads(body) - callee.locals
    if callee.owner or callee.module is not out.site.scope.module or not out.hoists or len(steps) > MAX_INLINED:
        _refuse(out, node)
    if (
        not isinstance(last, ast.Return)
        or last.value is None
        or any(isinstance(n, ast.Return) for n in names.walk_scope(steps))
    ):
        _refuse(out, node)
    if callee.parent is not out.facts.scope and not outer.isdisjoint({*out.facts.bound, *out.site.scope.locals}):
        _refuse(out, node)
    arguments = {**callee.defaults, **given}
    if arguments.keys() != set(callee.parameters) or not all(
        isinstance(callee.defaults[n], ast.Constant) or syntax.literal(callee.defaults[n])
        for n in arguments.keys() - given.keys()
    ):
        _refuse(out, node)
    rebound = names.binds(steps)
    renamed: dict[str, ast.expr | str] = {name: out.site.fresh(name) for name in rebound}
    for name, operand in arguments.items():
        full = full_of(operand)
        if isinstance(operand, ast.expr) and name not in rebound:
            renamed[name] = out.named(full, name)
            continue
        local = renamed[name] = str(renamed.get(name) or out.site.fresh(name, f"selected_{name}"))
        if isinstance(full, ast.Name) and name not in rebound and isinstance(operand, Selection):
            out.selections[local] = operand
            continue
        out.temporaries.update([] if name in rebound else [local])
        out.emit(assign(local, full))
        if isinstance(operand, Selection):
            out.selections[local] = replace(operand, full=syntax.load(local), variable="")
    steps, result = syntax.substitute(steps, renamed), syntax.substitute(last.value, renamed)
    with out.using(depth=out.depth + 1, ahead=[ast.Return(result), *out.ahead]):
        out.run(out, steps)
        return evaluate(out, result)


def _refuse(out: Writer, node: ast.Call) -> NoReturn:
    out.refuse(f"{quoted(node.func)} needs to know which entries are selected", "pass it the whole array and the mask")
