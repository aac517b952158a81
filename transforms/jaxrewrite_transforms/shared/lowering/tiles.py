"""Slices such as `x[i * k:(i + 1) * k]` tile an axis, so one reshape gives them to the loop, or takes them from it."""

from __future__ import annotations

import ast
from dataclasses import dataclass, field, replace

from jaxrewrite.api import Block, Facts, Poly, Predicate, Update, Value, assign, names, syntax
from jaxrewrite_transforms.shared.iteration.steps import Input
from jaxrewrite_transforms.shared.iteration.summary import Loop, unconditional
from jaxrewrite_transforms.shared.lowering.outputs import Output


@dataclass(frozen=True)
class _Tiling:
    array: ast.expr
    axis: int
    count: Poly
    width: Poly
    is_whole: bool
    """Whether the tiles are known to leave nothing over."""

    @property
    def span(self) -> list[ast.expr]:
        return [
            *[ast.Slice()] * self.axis,
            ast.Slice(None, None if self.is_whole else (self.count * self.width).node()),
        ]


@dataclass
class Tiles:
    loop: Loop
    inputs: dict[Input, Value] = field(default_factory=dict)
    """Each with what is known of its rows."""
    outputs: list[Output] = field(default_factory=list)
    _named: dict[str, str] = field(default_factory=dict)
    _bounds: dict[str, ast.expr] = field(default_factory=dict)
    """The variables that a step computes from its counter alone."""

    def run(self, body: Block) -> Block:
        """The body with a variable for each tile."""
        if self.loop.steps.start != Poly() or not self.loop.steps.index or self.loop.has_traced_bounds:
            return body
        self._bounds, always = self._bounds_in(body), {syntax.text(node) for node in unconditional(body)}

        def choose(node: ast.AST) -> ast.AST | None:
            if isinstance(node, names.Function | names.Comprehension):
                return node
            if (
                isinstance(node, ast.Subscript)
                and isinstance(node.ctx, ast.Load)
                and self.loop.is_invariant(node.value)
            ):
                tiling = self._tiling(node.value, node.slice, is_sure_to_run=syntax.text(node) in always)
                return self._read(node, tiling) if tiling else None
            return None

        new: Block = syntax.replace([self._stored(statement, body) or statement for statement in body], choose)
        return new

    def _bounds_in(self, body: Block) -> dict[str, ast.expr]:
        found: dict[str, ast.expr] = {}
        for statement in body:
            others = {*names.binds([one for one in body if one is not statement]), *names.live_before(body)}
            for name, value in [(n, syntax.substitute(v, found)) for n, v in syntax.definitions_in(statement)]:
                if name not in others and names.reads(value) & self.loop.varying == {self.loop.steps.index}:
                    found[name] = value
        return found

    def _tiling(self, array: ast.expr, index: ast.expr, *, is_sure_to_run: bool) -> _Tiling | None:
        loop, steps, facts = self.loop, self.loop.steps, self.loop.inside
        parts = syntax.index_parts(syntax.substitute(index, self._bounds))
        moving = [k for k, part in enumerate(parts) if steps.index in names.reads(part)]
        if len(moving) != 1 or not syntax.path_of(array) or getattr(array, "attr", "") in ("at", "shape"):
            return None
        axis, cut, value = moving[0], parts[moving[0]], facts.value(array)
        if (
            not (isinstance(cut, ast.Slice) and cut.lower and cut.upper)
            or cut.step
            or value.kind not in ("array", "unknown")
        ):
            return None
        width = Poly.parse(cut.upper) - Poly.parse(cut.lower)
        is_counted = steps.step == Poly.of(1) and Poly.parse(cut.lower) == width * Poly.of(str(steps.index))
        is_strided = steps.step == width and Poly.parse(cut.lower) == Poly.of(str(steps.index))
        if not (is_counted or is_strided) or not loop.is_static(width.node(), facts):
            return None
        if any(isinstance(part, ast.Constant) for part in parts[:axis]) or (value.rank or axis + 1) <= axis:
            return None
        rounded_up = ast.BinOp((steps.stop + width - 1).node(), ast.FloorDiv(), width.node())
        count = steps.stop if is_counted else Poly.parse(rounded_up)
        size, end, known_width = value.size(axis), facts.poly(count * width), facts.poly(width)
        if not end or not known_width:
            return None
        ranges = facts.ranges.assuming(known_width)
        if not (size and ranges.proves(size - end)):
            # The last tile may be meant to be short, unless the loop's bounds fit another array or come from none.
            lengths = [Poly.of(atom) for atom in unknowns(end, facts) if Poly.of(atom).plainly_nonnegative]
            is_related = not size or not size.atoms or bool(size.atoms & unknowns(end, facts))
            if is_related or not is_sure_to_run or (lengths and not any(ranges.proves(n - end) for n in lengths)):
                return None
            loop.site.rely_on(Predicate.LONG_ENOUGH, array)
        if value.kind == "unknown":
            loop.site.rely_on(Predicate.ARRAY, array)
        return _Tiling(array, axis, count, width, size == end)

    def _shape(self, tiling: _Tiling, middle: list[Poly]) -> list[ast.expr | Poly]:
        """That of the array, with these sizes for the axis that is tiled."""
        site, array, axis = self.loop.site, tiling.array, tiling.axis
        value = self.loop.inside.value(array)
        rank = site.rank(value) if value.rank == axis + 1 else site.asserted_rank(value)
        before = [site.expr("x.shape[k]", x=array, k=k) for k in range(axis)]
        if rank is None:
            return [*before, *middle, ast.Starred(site.expr("x.shape[k:]", x=array, k=axis + 1), ast.Load())]
        return [*before, *middle, *(site.expr("x.shape[k]", x=array, k=k) for k in range(axis + 1, rank))]

    def _read(self, node: ast.Subscript, tiling: _Tiling) -> ast.expr:
        site, axis, facts = self.loop.site, tiling.axis, self.loop.inside
        key = f"{syntax.text(tiling.array)} {axis} {tiling.width}"
        if key not in self._named:
            word = syntax.text(tiling.array).rpartition(".")[2]
            name = self._named[key] = site.fresh(*[f"{word}_block"] * word.isidentifier(), "block")
            whole = syntax.subscript(tiling.array, tiling.span)
            tiles = site.expr("x.reshape(shape)", x=whole, shape=self._shape(tiling, [tiling.count, tiling.width]))
            array = facts.value(tiling.array)
            sizes = array.sizes()
            shape = sizes and (*sizes[:axis], facts.poly(tiling.width), *sizes[axis + 1 :])
            row = replace(array.as_traced(), kind="array", shape=shape, like="", poly=None, kin=frozenset())
            self.inputs[Input(ast.Name(name, ast.Store()), tiles, axis)] = row.labelled(key)
        parts = [ast.Slice() if k == axis else part for k, part in enumerate(syntax.index_parts(node.slice))]
        return syntax.subscript(syntax.load(self._named[key]), parts)

    def _stored(self, statement: ast.stmt, body: Block) -> ast.stmt | None:
        """For the one statement that uses an array, if it writes the step's own tile."""
        site, update = self.loop.site, Update.in_place(statement)
        if not update or update.keywords or not isinstance(update.index, ast.Slice):
            return None
        name, others = syntax.text(update.array), [one for one in body if one is not statement]
        if name in names.mentions([*others, update.value, update.index]) or name not in self.loop.live:
            return None
        if (tiling := self._tiling(update.array, update.index, is_sure_to_run=True)) is None:
            return None
        value, end = site.fresh(f"{name}_block"), self._shape(tiling, [tiling.count * tiling.width])

        def finish(stacked: ast.expr) -> Block:
            joined = site.expr("x.reshape(shape)", x=stacked, shape=end)
            return [assign(name, replace(update, index=tiling.span[0], value=joined).node())]

        self.outputs.append(Output(value, site.fresh(f"{name}_blocks"), finish))
        fitted = site.expr("jnp.broadcast_to(x, (shape,))", x=update.value, shape=self._shape(tiling, [tiling.width]))
        return ast.copy_location(assign(value, fitted), statement)


def unknowns(poly: Poly, facts: Facts) -> frozenset[str]:
    """Its atoms, looking through `//`."""
    inner = facts.ranges.quotients(poly)
    parts = [unknowns(part, facts) for pair in inner.values() for part in pair]
    return poly.atoms.difference(inner).union(*parts)
