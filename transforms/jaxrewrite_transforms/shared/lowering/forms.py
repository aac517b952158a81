"""Writes a lowered loop as `vmap`, `lax.map`, `lax.scan` or `lax.fori_loop`."""

from __future__ import annotations

import ast
from dataclasses import dataclass

from jaxrewrite.api import Block, Poly, Role, Site, assign, call, define, names, pack, signature, syntax, tidy
from jaxrewrite_transforms.shared.iteration.steps import Input
from jaxrewrite_transforms.shared.iteration.summary import Loop
from jaxrewrite_transforms.shared.lowering.layers import Layers
from jaxrewrite_transforms.shared.lowering.outputs import Output

BATCH = 64
MAX_LAMBDA_WIDTH = 50


@dataclass(frozen=True)
class Step:
    """The body of a loop, with all that goes in and comes out."""

    loop: Loop
    body: Block
    inputs: list[Input]
    carries: list[str]
    outputs: list[Output]
    unroll: int = 1
    layers: Layers | None = None

    def parameters(self, own: list[str]) -> list[str]:
        return self.layers.step_parameters(own) if self.layers else own

    def called(self, function: ast.expr, own: list[ast.expr]) -> ast.expr:
        return call(function, self.layers.step_arguments(own) if self.layers else own)

    def scanned(self, function: ast.expr, inputs: ast.expr | None, options: dict[str, ast.expr | int]) -> ast.expr:
        if self.layers:
            return self.layers.scan(function, pack(self.carries), inputs or ast.Constant(None), options)
        return call(self.site.expr("lax.scan"), function, pack(self.carries), [inputs] if inputs else [], **options)

    @property
    def options(self) -> dict[str, ast.expr | int]:
        return {"unroll": self.unroll} if self.unroll > 1 else {}

    @property
    def site(self) -> Site:
        return self.loop.site

    @property
    def results(self) -> ast.expr:
        return pack([output.stacked for output in self.outputs] or ["_"])

    @property
    def length(self) -> ast.expr | None:
        """The number of steps, where no input is sure to have it."""
        return None if any(one.exact for one in self.inputs) else self.loop.steps.count(self.loop.outside)

    @property
    def is_identity(self) -> bool:
        """Whether it only gives off the rows of one array."""
        if len(self.inputs) != 1 or len(self.outputs) != 1 or self.outputs[0].is_tree or self.length:
            return False
        first = self.returning(syntax.load(self.outputs[0].value), [])[0]
        return isinstance(first, ast.Return) and syntax.text(first.value or first) == syntax.text(self.inputs[0].target)

    def returning(self, value: ast.expr, prologue: Block) -> Block:
        body = tidy.drop_dead([*self.body, ast.Return(value)], ())
        made_here = [output.value for output in self.outputs if output.value not in self.site.scope.locals]
        body = tidy.inline(body, made_here)
        match body:
            case [*rest, ast.Assign([target], result), ast.Return(ast.expr() as returned)] if syntax.is_generated(
                body[-2]
            ) and syntax.same(target, returned):
                body = [*rest, ast.Return(result)]
        return [*prologue, *body]

    def leading_arrays(self) -> list[ast.expr]:
        return [
            self.site.expr("jnp.moveaxis(x, axis, 0)", x=one.array, axis=one.axis) if one.axis else one.array
            for one in self.inputs
        ]


Form = tuple[Block, Block]
"""Definitions, and the statements that use them."""


def _parameter(site: Site, target: ast.expr, wish: str) -> tuple[str, Block]:
    if isinstance(target, ast.Name):
        return target.id, []
    if isinstance(target, ast.Constant):
        return "_", []
    name = site.parameter(wish)
    return name, [assign(target, name)]


def _function(
    site: Site, wishes: list[str], parameters: list[str], body: Block, once: bool = True
) -> tuple[Block, ast.expr]:
    if len(body) == 1 and isinstance(body[0], ast.Return) and (value := body[0].value) and once:
        if isinstance(value, ast.Call) and not value.keywords and list(map(syntax.path_of, value.args)) == parameters:
            if syntax.path_of(value.func) and names.reads(value.func).isdisjoint(parameters):
                return [], value.func
        if len(syntax.text(value)) <= MAX_LAMBDA_WIDTH:
            return [], ast.Lambda(signature(parameters), value)
    if not wishes and site.scope.parent is None:  # The last pass renames nothing at the top of a module.
        wishes = ["compute_entry" if site.place.loops else "compute_row"]
    name = site.fresh(*wishes) if wishes else site.fresh("mapped", role=Role.STEP_OF_A_MAP)
    return [define(name, parameters, body)], syntax.load(name)


def _step_names(step: Step) -> list[str]:
    words = [name for name in names.binds(step.loop.node.target) if name != "_"]
    return (
        [*(f"step_{word}" for word in words[-1:]), "inner_step"]
        if step.site.place.loops
        else ["step", "advance", "update"]
    )


def _map_names(step: Step) -> list[str]:
    """None, if the loop's variable is a mere counter."""
    words = [name for name in names.binds(step.loop.node.target) if name in step.site.scope.top.words]
    return [f"per_{words[-1]}"] if words and len(words[-1]) > 2 and words[-1] not in ("idx", "ind", "index") else []


def as_vmap(step: Step) -> Form:
    site = step.site
    wishes = ("row", "other_row", *(f"row_{k + 1}" for k in range(2, len(step.inputs))))
    parameters = [_parameter(site, one.target, wish) for one, wish in zip(step.inputs, wishes, strict=False)]
    body = step.returning(
        pack([output.value for output in step.outputs]), [s for _, unpack in parameters for s in unpack]
    )
    definitions, function = _function(site, _map_names(step), step.parameters([name for name, _ in parameters]), body)
    options: dict[str, ast.expr] = {"axis_size": step.length} if step.length else {}
    if any(one.axis for one in step.inputs):
        axes = [one.axis for one in step.inputs]
        options["in_axes"] = pack(axes[:1] if len(set(axes)) == 1 else axes)
    arrays = [one.array for one in step.inputs]
    if step.layers:
        return definitions, [assign(step.results, step.layers.vmap(function, arrays, options))]
    return definitions, [assign(step.results, call(call(site.expr("jax.vmap"), function, **options), arrays))]


def as_map(step: Step, batched: bool) -> Form:
    site = step.site
    parameter, unpack = _parameter(site, pack([one.target for one in step.inputs]), "inputs")
    body = step.returning(pack([output.value for output in step.outputs]), unpack)
    definitions, function = _function(site, _map_names(step), [parameter], body)
    options = {"batch_size": BATCH} if batched else {}
    return definitions, [
        assign(step.results, call(site.expr("lax.map"), function, pack(step.leading_arrays()), **options))
    ]


def as_fori_loop(step: Step) -> Form:
    site, steps = step.site, step.loop.steps
    state = pack(step.carries)
    parameter, unpack = _parameter(site, state, "carry")
    index = steps.index if steps.index in names.reads(step.body) else "_"
    definitions, function = _function(site, _step_names(step), [str(index), parameter], step.returning(state, unpack))
    loop = call(site.expr("lax.fori_loop"), steps.start, steps.stop, function, state, **step.options)
    return definitions, [assign(state, loop)]


def as_scan(step: Step, peel: bool) -> Form:
    site, state, arrays = step.site, pack(step.carries), step.leading_arrays()
    carry, unpack_carry = _parameter(site, state, "carry")
    item, unpack_item = _parameter(site, pack([one.target for one in step.inputs]), "inputs")
    returned = ast.Tuple([state, pack([output.value for output in step.outputs])], ast.Load())
    body = step.returning(returned, unpack_carry + unpack_item)
    definitions, function = _function(
        site, _step_names(step), step.parameters([carry if carry != item else "carry", item]), body, once=not peel
    )
    reverse = step.loop.steps.reverse
    options = step.options | ({"reverse": True} if reverse else {})
    if step.length:
        steps = step.loop.steps
        count = steps.stop - steps.start if steps.step == Poly.of(1) else Poly.parse(step.length)
        options["length"] = (count - 1).node() if peel else step.length
    if not peel:
        scan = step.scanned(function, pack(arrays) if arrays else None, options)
        return definitions, [
            assign(ast.Tuple([state if step.carries else syntax.load("_"), step.results], ast.Store()), scan)
        ]
    return definitions, _peeled(step, function, arrays, options)


def _delayed(step: Step) -> list[tuple[str, str]]:
    """Each carry that starts as a scalar and takes the old value of another, which one step does not yet widen."""
    found, bound = {}, set[str]()
    for statement in step.body:
        for name, value in syntax.definitions_in(statement):
            first, source = step.loop.outside.bound.get(name), syntax.text(value)
            if name in step.carries and source in set(step.carries) - bound and first and first.rank == 0:
                found[name] = source
        bound.update(names.binds(statement))

    def depth(name: str, seen: int = 0) -> int:
        return depth(found[name], seen + 1) if name in found and seen < len(found) else seen

    return sorted(found.items(), key=lambda pair: depth(pair[0]))


def _peeled(step: Step, function: ast.expr, arrays: list[ast.expr], options: dict[str, ast.expr | int]) -> Block:
    """The first step runs on its own, and gives the carry the shape and dtype that `scan` needs it to keep."""
    site, state, reverse = step.site, pack(step.carries), step.loop.steps.reverse
    block: Block = []
    for position, array in enumerate(arrays):
        if not syntax.path_of(array):
            arrays[position] = syntax.load(
                name := site.fresh(f"{syntax.path_of(step.inputs[position].target) or 'row'}_values")
            )
            block.append(assign(name, array))
    firsts = [site.fresh(f"first_{output.value.removesuffix('_item')}") for output in step.outputs]
    one = pack([site.expr("x[-1]" if reverse else "x[0]", x=array) for array in arrays])
    rest = pack([site.expr("x[:-1]" if reverse else "x[1:]", x=array) for array in arrays])
    first_step = step.called(function, [state, one])
    block += site.code("state, firsts = step", state=state, firsts=pack(firsts or ["_"]), step=first_step)
    for name, source in _delayed(step):
        block += site.code("x = jnp.broadcast_to(x, jnp.shape(source))", x=name, source=source)
    block.append(
        assign(
            ast.Tuple([state, step.results], ast.Store()),
            step.scanned(function, rest if arrays else None, options),
        )
    )
    for output, first in zip(step.outputs, firsts, strict=True):
        joined = "[rest, jnp.array([first])]" if reverse else "[jnp.array([first]), rest]"
        value = f"jnp.concatenate({joined})"
        if output.is_tree:
            value = f"jax.tree.map(lambda a, b: {value.replace('first', 'a').replace('rest', 'b')}, first, rest)"
        block += site.code(f"rest = {value}", rest=output.stacked, first=first)
    return block
