"""Reads such as `x[i * k:(i + 1) * k]` tile an axis, so a reshape gives them to the loop one by one."""

from __future__ import annotations

import ast
from dataclasses import replace

from jaxrewrite.api import Block, Poly, Value, names, syntax
from jaxrewrite_transforms.shared.iteration.steps import Input
from jaxrewrite_transforms.shared.iteration.summary import Loop
from jaxrewrite_transforms.shared.lowering.windows import moving_part


def tiled(loop: Loop, body: Block) -> tuple[Block, dict[Input, Value]]:
    """The body with a variable for each tile, and each such input with what is known of its rows."""
    inputs: dict[str, tuple[Input, Value]] = {}

    def choose(node: ast.AST) -> ast.AST | None:
        if isinstance(node, names.Function | names.Comprehension):
            return node
        if not isinstance(node, ast.Subscript) or (found := _tiling(loop, node)) is None:
            return None
        axis, width, row = found
        key = f"{syntax.text(node.value)} {axis} {width}"
        if key not in inputs:
            name = loop.site.fresh("band" if not axis else "block", f"{syntax.root_of(node)}_block")
            inputs[key] = Input(
                ast.Name(name, ast.Store()), _reshaped(loop, node.value, axis, width, row), axis
            ), row.labelled(key)
        parts = [ast.Slice() if k == axis else part for k, part in enumerate(syntax.index_parts(node.slice))]
        return syntax.subscript(syntax.load(syntax.text(inputs[key][0].target)), parts)

    usable = loop.steps.start == Poly() and loop.steps.step == Poly.of(1) and loop.steps.index
    return (syntax.replace(body, choose) if usable else body), dict(inputs.values())


def _tiling(loop: Loop, node: ast.Subscript) -> tuple[int, Poly, Value] | None:
    """The axis, the width of a tile and the value of one, if every tile is proved to be whole."""
    axis, facts, parts = moving_part(node.slice, loop), loop.inside, syntax.index_parts(node.slice)
    if (
        axis is None
        or not syntax.path_of(node.value)
        or not loop.is_invariant(node.value)
        or not isinstance(node.ctx, ast.Load)
    ):
        return None
    cut, array = parts[axis], facts.value(node.value)
    if (
        not isinstance(cut, ast.Slice)
        or not cut.lower
        or not cut.upper
        or cut.step
        or any(isinstance(p, ast.Constant) for p in parts[:axis])
    ):
        return None
    width = Poly.parse(cut.upper) - Poly.parse(cut.lower)
    if Poly.parse(cut.lower) != width * Poly.of(str(loop.steps.index)) or not loop.is_static(width.node(), facts):
        return None
    sizes, known_width, count = array.sizes(), facts.poly(width), facts.poly(loop.steps.stop)
    if (
        getattr(node.value, "attr", "") == "at"
        or array.kind != "array"
        or not sizes
        or axis >= len(sizes)
        or not known_width
        or not count
    ):
        return None
    if not facts.ranges.assuming(known_width).proves((sizes[axis] or Poly.of(-1)) - count * known_width):
        return None
    loop.site.rank(array)
    return (axis, width, replace(array, shape=(*sizes[:axis], known_width, *sizes[axis + 1 :]), like="", poly=None))


def _reshaped(loop: Loop, array: ast.expr, axis: int, width: Poly, row: Value) -> ast.expr:
    site, count = loop.site, loop.steps.stop
    shape = [site.expr("x.shape[k]", x=array, k=k) for k in range(row.rank or 0)]
    shape[axis : axis + 1] = [count.node(), width.node()]
    whole = syntax.subscript(array, [*[ast.Slice()] * axis, ast.Slice(None, (count * width).node())])
    return site.expr("whole.reshape(shape)", whole=whole, shape=shape)
