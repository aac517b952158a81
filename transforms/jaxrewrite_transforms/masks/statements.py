"""Follows selections from statement to statement, until none is read any more."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from dataclasses import replace

from jaxrewrite.api import Block, Blocked, assign, at_entry, names, pack, quoted, syntax
from jaxrewrite_transforms.masks import expressions
from jaxrewrite_transforms.masks import lanes as moves
from jaxrewrite_transforms.masks.indexing import slot_of
from jaxrewrite_transforms.masks.selection import Coordinates, Dim, Escapes, Lanes, Rest, Selection, Term
from jaxrewrite_transforms.masks.sources import coordinate
from jaxrewrite_transforms.masks.writer import Writer, may_be_logical

Named = Selection | Coordinates


def run_all(out: Writer, block: Block, live: Iterable[str] = ()) -> None:
    """`live` is what may be read after the block."""
    for position, statement in enumerate(block):
        run(out, statement, block[position + 1 :], frozenset(live))


def run(out: Writer, statement: ast.stmt, following: Block, live: frozenset[str]) -> None:
    ahead = [statement, *following, *out.ahead]
    with out.using(at=statement if not syntax.is_generated(statement) else out.at, ahead=ahead):
        match statement:
            case ast.Assign([target], value) | ast.AnnAssign(target, _, ast.expr() as value):
                _assignment(out, statement, target, value)
            case ast.AugAssign(ast.Name(name) as target, op, value):
                whole = ast.BinOp(syntax.load(name), op, value)
                term = expressions.evaluate(out, whole)
                if isinstance(term, ast.BinOp) and term.left is whole.left:
                    out.emit(syntax.changed(statement, value=term.right))
                else:
                    _bind(out, ast.copy_location(assign(target, value), statement), target, term)
            case ast.Return(ast.expr() as value) if out.returns is not None:
                out.returns.append(expressions.evaluate(out, value))
            case ast.If():
                _branch(out, statement, names.live_before(following, live))
            case ast.For() if items := _selected_items(out, statement.iter):
                _guarded_loop(out, statement, items, names.live_before(following, live))
            case ast.For() | ast.While() | ast.With():
                _loop(out, statement, names.live_before(following, live))
            case ast.FunctionDef():
                _closure(out, statement)
            case _:
                _other(out, statement)


def _other(out: Writer, statement: ast.stmt) -> None:
    if syntax.blocks_of(statement) or isinstance(statement, ast.Delete):
        if used := out.selections.keys() & names.mentions(statement):
            raise Blocked(statement, f"{quoted(statement)} uses the masked array `{min(used)}`")
        out.emit(statement)
        return
    out.emit(_header(out, statement))
    _forget(out, names.binds(statement))


def _header(out: Writer, statement: ast.stmt) -> ast.stmt:
    def visit(child: ast.AST) -> ast.AST:
        if isinstance(child, ast.withitem):
            return syntax.map_children(child, visit)
        stored = isinstance(getattr(child, "ctx", None), ast.Store)
        if stored and (used := out.selections.keys() & names.reads(child)):
            raise Blocked(child, f"it stores through the masked array `{min(used)}`", "use `.at[...].set(...)`")
        return expressions.plain(out, child) if isinstance(child, ast.expr) and not stored else child

    return syntax.map_children(statement, visit)


def _forget(out: Writer, bound: Iterable[str]) -> None:
    for name in bound:
        out.selections.pop(name, None)


def _assignment(out: Writer, statement: ast.stmt, target: ast.expr, value: ast.expr) -> None:
    if any(isinstance(node, ast.Attribute | ast.Subscript) for node in names.walk(target)):
        _other(out, statement)
        return
    if isinstance(target, ast.Tuple) and isinstance(value, ast.Attribute) and value.attr == "shape":
        shaped = out.selections.get(syntax.text(value.value))
        if isinstance(shaped, Selection) and shaped.rest is not None:
            out.settle(shaped.dims[shaped.rest], len(target.elts) - len(shaped.dims) + 1)
    _bind(out, statement, target, expressions.evaluate(out, value))


def _bind(out: Writer, statement: ast.stmt, target: ast.expr, term: Term) -> None:
    if isinstance(term, ast.expr):
        pairs = (
            list(zip(target.elts, term.elts, strict=False))
            if isinstance(target, ast.Tuple) and isinstance(term, ast.Tuple)
            else [(target, term)]
        )
        known = [
            (name, out.counts.get(out.key(v)), out.picks.get(out.key(v)))
            for name, v in pairs
            if isinstance(name, ast.Name)
        ]
        out.emit(syntax.changed(statement, value=term))
        _forget(out, names.binds(target))
        for name, lanes, pick in known:
            out.counts |= {out.key(syntax.load(name.id)): lanes} if lanes else {}
            out.picks |= {out.key(syntax.load(name.id)): pick} if pick else {}
        return
    if isinstance(target, ast.Name) and isinstance(term, Selection | Coordinates):
        _bind_names(out, statement, [(target, term)])
        return
    targets = [part for part in getattr(target, "elts", ()) if isinstance(part, ast.Name)]
    if not targets or len(targets) < len(getattr(target, "elts", ())):
        raise Escapes(
            statement, f"{quoted(target)} holds arrays whose shapes depend on the data", expressions.FIXED_SIZE
        )
    if isinstance(term, Coordinates):
        lanes = replace(term.lanes, rank=len(targets))
        out.emit(syntax.changed(statement, value=out.expr("jnp.indices(mask.shape)", mask=lanes.mask)))
        out.optional.update(part.id for part in targets)
        out.selections |= {
            part.id: replace(coordinate(out, lanes, k), full=syntax.load(part.id)) for k, part in enumerate(targets)
        }
        return
    if isinstance(term, Selection):
        if term.front == 0:
            raise Escapes(
                statement, f"{quoted(target)} expects a fixed number of selected entries", expressions.FIXED_SIZE
            )
        whole = replace(term, full=out.named(term.full, "columns"))
        term = tuple(slot_of(out, whole, [ast.Constant(k)]).result for k in range(len(targets)))
    if len(term) != len(targets) or any(isinstance(item, tuple) for item in term):
        raise Escapes(
            statement, f"{quoted(target)} holds arrays whose shapes depend on the data", expressions.FIXED_SIZE
        )
    _bind_names(
        out, statement, [(t, item) for t, item in zip(targets, term, strict=True) if not isinstance(item, tuple)]
    )


def _bind_names(out: Writer, statement: ast.stmt, pairs: list[tuple[ast.Name, ast.expr | Named]]) -> None:
    written: list[tuple[ast.Name, ast.expr]] = []
    bound: dict[str, Named] = {}
    rebound = names.binds(out.ahead[1:])
    for target, term in pairs:
        name = target.id
        if any(name in names.captures(node) for node in out.closures):
            raise Blocked(statement, f"a function that is defined earlier reads the masked array `{name}`")
        if isinstance(term, ast.expr):
            written.append((target, term))
            continue
        if isinstance(term, Coordinates):
            bound[name] = term
            continue
        variable = "" if may_be_logical(out.ahead, name) else f"{name} {syntax.line_of(statement)}"
        if variable in out.hints.fills:
            term = out.filled(replace(term, variable=""), out.hints.fills[variable], named=False)
        same = isinstance(term.full, ast.Name) and (
            term.full.id == name or (out.is_settled(term.full) and name not in rebound)
        )
        bound[name] = replace(term, full=term.full if same else syntax.load(name), variable=variable)
        written += [] if same else [(target, term.full)]
        out.optional.update([name] if term.ramp or term.is_argwhere or term.coordinate is not None else [])
    if written:
        new = assign(pack([target for target, _ in written]), pack([value for _, value in written]))
        out.emit(new if syntax.is_generated(statement) else ast.copy_location(new, statement))
    _forget(out, [target.id for target, _ in pairs])
    out.selections |= bound


def _finished(out: Writer, inner: Writer, old: Block, live: frozenset[str]) -> Block:
    out.mask_uses += inner.mask_uses
    return inner.tidied(live) or ([ast.Pass()] if old else [])


def _branch(out: Writer, statement: ast.If, live: frozenset[str]) -> None:
    test = expressions.plain(out, statement.test)
    blocks = (statement.body, statement.orelse)
    arms = [out.fork(out.facts), out.fork(out.facts)]
    for arm, block in zip(arms, blocks, strict=True):
        run_all(arm, block, live)
    going_on = [arm for arm, block in zip(arms, blocks, strict=True) if not names.always_leaves(block)]
    merged, masks = _merged(out, going_on, live, statement)
    held = names.reads([part for term in merged.values() for part in expressions.parts_of(term)])
    body, orelse = (_finished(out, arm, block, live | held | masks) for arm, block in zip(arms, blocks, strict=True))
    out.emit(syntax.changed(statement, test=test, body=body, orelse=orelse))
    out.selections = merged


def _merged(
    out: Writer, arms: list[Writer], live: frozenset[str], statement: ast.If
) -> tuple[dict[str, Named], frozenset[str]]:
    """The selections after an `if`. Where the arms select differently, each sets a variable to its own mask."""
    merged: dict[str, Named] = {}
    made: dict[tuple[str, ...], Lanes] = {}
    for name in sorted(live.intersection(name for arm in arms for name in arm.selections)):
        terms = [arm.selections.get(name) for arm in arms]
        if all(term is out.selections.get(name) for term in terms):
            merged[name] = out.selections[name]
            continue
        found = [term for term in terms if isinstance(term, Selection)]
        if any(isinstance(term, Coordinates) for term in terms):
            raise Blocked(statement, f"`{name}` holds the result of `nonzero` on only one path")
        for arm, term in zip(arms, terms, strict=True):
            if isinstance(term, Selection) and syntax.text(term.full) != name:
                arm.emit(assign(name, term.full))
        dims = found[0].dims
        older = all(
            names.reads(lanes.mask) <= out.facts.bound.keys() and not lanes.span for s in found for lanes in s.lanes
        )
        kept = any(
            s.lanes == dims_of.lanes
            for dims_of in out.selections.values()
            if isinstance(dims_of, Selection)
            for s in found
        )
        if len(found) < len(arms) or any(s.dims != dims for s in found) or not (older or kept):
            dims = _either(out, arms, name, made, statement)
        merged[name] = Selection(syntax.load(name), dims)
    return merged, frozenset(syntax.text(lanes.mask) for lanes in made.values())


def _either(
    out: Writer, arms: list[Writer], name: str, made: dict[tuple[str, ...], Lanes], statement: ast.If
) -> tuple[Dim, ...]:
    terms = [term if isinstance(term := arm.selections.get(name), Selection) else None for arm in arms]
    for arm, term in zip(arms, terms, strict=True):
        turned = term and term.lanes[0].span and term.lanes[0].span.backwards
        if turned or (term and (term.front or len(term.lanes) > 1)):
            raise Blocked(statement, f"`{name}` is selected in different ways on different paths")
        if not term and (
            not arm.facts.is_bound(name)
            or arm.value(syntax.load(name)).kind not in ("array", "unknown")
            or arm.value(syntax.load(name)).rank == 0
        ):
            raise Blocked(
                statement, f"`{name}` is masked on only one path, so its shape would depend on the data there"
            )
    key = tuple(term.lanes[0].key if term else "" for term in terms)
    if key not in made:
        mask = out.site.fresh("keep", "selected", "chosen")
        for arm, term in zip(arms, terms, strict=True):
            arm.emit(assign(mask, term.lanes[0].mask if term else out.expr("jnp.ones(len(x), dtype=bool)", x=name)))
        ranks = {term.lanes[0].rank if term else 1 for term in terms}
        made[key] = Lanes(f"either of {key}", syntax.load(mask), ranks.pop() if len(ranks) == 1 else None)
    lanes, tails = made[key], {term.dims[1:] for term in terms if term}
    if len(tails) == 1 and (all(terms) or lanes.rank == 1) and not any(isinstance(d, Rest) for d in next(iter(tails))):
        return (lanes, *tails.pop())
    if f"{name} by {lanes.key}" in out.hints.axes and out.hints.axes[f"{name} by {lanes.key}"][2]:
        for arm in arms:
            dims = arm.unknown_axes(f"{name} by {lanes.key}", syntax.load(name), (lanes,))
        return (lanes, *dims)
    return (lanes, *out.unknown_axes(f"{name} by {lanes.key}", syntax.load(name), (lanes,)))


def _loop(out: Writer, statement: ast.For | ast.While | ast.With, live: frozenset[str]) -> None:
    """A selection that a step rebinds has to keep its lanes."""
    bound = names.binds(statement)
    again = live if isinstance(statement, ast.With) else names.live_before([statement], live) | live
    carried = {name: term for name, term in out.selections.items() if name in bound and name in again}
    for name, term in carried.items():
        if not isinstance(term, Selection) or syntax.text(term.full) != name:
            raise Blocked(statement, f"the masked array `{name}` changes from step to step")
        out.selections[name] = carried[name] = Selection(term.full, term.dims)
    if isinstance(statement, ast.While):
        out.versions.update(bound)
    with out.using(hoists=out.hoists and not isinstance(statement, ast.While)):
        header = _header(out, statement)
    out.versions.update(bound)
    inner = out.fork(out.facts.inside(header))
    _forget(inner, names.binds(statement.target) if isinstance(statement, ast.For) else [])
    run_all(inner, statement.body, again)
    for name in again.intersection(bound):
        before, after = carried.get(name), inner.selections.get(name)
        if (before or after) and not (
            isinstance(before, Selection)
            and isinstance(after, Selection)
            and before.dims == after.dims
            and syntax.text(after.full) == name
            and not syntax.loop_exits(statement.body)
        ):
            raise Blocked(
                statement, f"the masked array `{name}` changes its size from step to step", "carry a mask instead"
            )
    if used := out.selections.keys() & names.mentions(getattr(statement, "orelse", [])):
        raise Blocked(statement, f"the `else` of the loop uses the masked array `{min(used)}`")
    out.emit(syntax.changed(header, body=_finished(out, inner, statement.body, again)))
    _forget(out, set(bound) - carried.keys())


def _selected_items(out: Writer, iterable: ast.expr) -> list[Selection]:
    """The selections that a loop goes through: one, or several side by side."""
    call = out.facts.call(iterable)
    terms = [expressions.evaluate(out, part) for part in call.args] if call and call.qualified == "zip" else []
    terms = terms or [expressions.evaluate(out, iterable)]
    found = [term for term in terms if isinstance(term, Selection) and term.front == 0 and len(term.lanes) == 1]
    return found if len(found) == len(terms) else []


def _guarded_loop(out: Writer, loop: ast.For, items: list[Selection], live: frozenset[str]) -> None:
    """Go through every lane, and skip those that are dropped. Only worth it if the loop can then be traced."""
    if kept := live.intersection(names.binds(loop.target)):
        raise Blocked(loop, f"`{min(kept)}` is read after the loop")
    first = moves.in_order(out, items[0], 0)
    lanes, flag = first.lanes[0], syntax.load(out.site.fresh("selected", "chosen", "keep"))
    arrays = [moves.onto(out, item, 0, lanes).full for item in items]
    targets = loop.target.elts if len(items) > 1 and isinstance(loop.target, ast.Tuple) else [loop.target]
    if len(targets) != len(items):
        raise Blocked(loop, f"{quoted(loop.iter)} has a length that depends on the data")
    template = out.site.code(
        "for targets, flag in zip(arrays, mask):\n    if flag:\n        body",
        targets=targets,
        flag=flag,
        arrays=arrays,
        mask=lanes.mask,
        body=loop.body,
    )[0]
    assert isinstance(template, ast.For)
    _loop(out, syntax.changed(loop, target=template.target, iter=template.iter, body=template.body), live)
    out.guarded_loops.append(template.target)


def _closure(out: Writer, function: ast.FunctionDef) -> None:
    captured = {name: term for name, term in out.selections.items() if name in names.captures(function)}
    _forget(out, [function.name])
    if not captured:
        out.closures = [*out.closures, function]
        out.emit(function)
        return
    scope = out.facts.scope.nested(function)
    needed = names.reads([part for term in captured.values() for part in expressions.parts_of(term)])
    if not needed.isdisjoint(scope.locals) or not (needed | captured.keys()).isdisjoint(names.binds(out.ahead[1:])):
        raise Blocked(
            function, f"`{function.name}` reads the masked array `{min(captured)}`, which may have changed by then"
        )
    inner = replace(
        out.fork(at_entry(scope, out.facts, with_callers=False)), selections=captured, returns=None, defined={}
    )
    inner.versions = out.versions.copy()
    inner.versions.update(scope.locals)
    run_all(inner, function.body)
    out.emit(syntax.changed(function, body=_finished(out, inner, function.body, frozenset())))
