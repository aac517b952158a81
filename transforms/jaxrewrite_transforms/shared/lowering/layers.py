"""Loops that call Flax layers. Only the library's own scan and vmap carry the layers' variables through."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import dataclass

from jaxrewrite.api import (
    Block,
    Blocked,
    LayerUse,
    Site,
    call,
    is_layer,
    library,
    names,
    origins_of,
    quoted,
    roots_above,
    syntax,
)

_STACK_ADVICE = (
    "each step has parameters of its own; flax's scan can stack them, but that changes the parameter tree, "
    "so saved checkpoints would not load"
)
_STATE_ADVICE = (
    "use flax.linen.scan with `split_rngs` for dropout and `variable_carry` for batch statistics; "
    "the dropout masks will not be those of this loop"
)


@dataclass(frozen=True)
class Layers:
    """The modules that a step takes as parameters, under their own names, since it may not close over them."""

    site: Site
    is_linen: bool
    holders: tuple[str, ...]
    calls: int

    def require_all_called(self, block: Block) -> None:
        """A call whose result is unused still makes parameters, or draws a key."""
        if _count_calls(block, self.holders) < self.calls:
            raise Blocked(
                self.site.statement, "the result of a layer is not used, and without its call it would be lost"
            )

    def step_parameters(self, own: list[str]) -> list[str]:
        return [self.holders[0], *own, *self.holders[1:]]

    def step_arguments(self, own: list[ast.expr]) -> list[ast.expr]:
        return [syntax.load(self.holders[0]), *own, *map(syntax.load, self.holders[1:])]

    def scan(self, step: ast.expr, state: ast.expr, inputs: ast.expr, options: dict[str, ast.expr | int]) -> ast.expr:
        if self.is_linen:
            shared = self._axes([ast.Constant(0)], self._spelt("broadcast"))
            options = {"variable_broadcast": ast.Constant("params"), **self._one_key, **shared, **options}
        else:
            carry = self._spelt("Carry")
            whole = call(self._spelt("StateAxes"), ast.Dict([ast.Constant(...)], [carry]))
            options = {"in_axes": ast.Tuple([whole, carry, ast.Constant(0)], ast.Load()), **options}
        return call(call(self._spelt("scan"), step, **options), self.step_arguments([state, inputs]))

    def vmap(self, step: ast.expr, arrays: list[ast.expr], options: dict[str, ast.expr]) -> ast.expr:
        shared = self._axes([ast.Constant(0) for _ in arrays], ast.Constant(None))
        axes = self.site.expr("{'params': None}")
        mapped = call(self._spelt("vmap"), step, variable_axes=axes, **self._one_key, **shared, **options)
        return call(mapped, self.step_arguments(arrays))

    @property
    def _one_key(self) -> dict[str, ast.expr]:
        return {"split_rngs": self.site.expr("{'params': False}")}

    def _axes(self, own: list[ast.expr], shared: ast.expr) -> dict[str, ast.expr]:
        others = [shared for _ in self.holders[1:]]
        return {"in_axes": ast.Tuple([*own, *others], ast.Load())} if others else {}

    def _spelt(self, name: str) -> ast.expr:
        return self.site.session.aliases.spell((library.LINEN if self.is_linen else library.NNX) + name)


def layers_of(site: Site, loop: ast.For, uses: Sequence[LayerUse]) -> Layers | None:
    """Raises `Blocked` unless the parameter tree, the first values, the draws and the statistics can all be kept."""
    if not uses:
        return None
    for use in uses:
        if use.builds and library.has_only_parameters(use.dotted):
            raise Blocked(use.call, f"{quoted(use.call.func)} makes a new layer on each step", _STACK_ADVICE)
        if not names.reads(use.call.func).isdisjoint(names.binds(loop)):
            raise Blocked(use.call, f"{quoted(use.call.func)} is another layer on each step", _STACK_ADVICE)
    is_linen = uses[0].dotted.startswith(library.LINEN)
    read = sorted(names.reads(loop) - set(names.binds(loop)), key=lambda name: (name != site.scope.top.receiver, name))
    holders = tuple(name for name in read if _is_module(site, name))
    closed_over = site.with_captures(read) - set(read)
    for use in uses:
        if is_linen and library.keeps_state(use.dotted):
            reason = f"{quoted(use.call.func)} draws keys or keeps statistics, which a linen scan would not do alike"
            raise Blocked(use.call, reason, _STATE_ADVICE)
        is_known = library.has_only_parameters(use.dotted) if is_linen else library.keeps_state(use.dotted)
        is_known &= use.dotted.startswith(library.LINEN if is_linen else library.NNX) and not use.builds
        if not is_known or syntax.root_of(use.call.func) not in holders:
            raise use
    if any(_is_module(site, name) for name in closed_over) or not (is_linen or _may_update(site, holders)):
        raise uses[0]
    return Layers(site, is_linen, holders, _count_calls(loop.body, holders))


def _count_calls(block: Block, holders: Sequence[str]) -> int:
    return sum(isinstance(node, ast.Call) and syntax.root_of(node.func) in holders for node in names.walk(block))


def _is_module(site: Site, name: str) -> bool:
    """Not a list of them, which stands for its items among origins."""
    scope, variable = site.scope, syntax.load(name)
    origins = origins_of(variable, scope)
    is_indexed = any(
        isinstance(n, ast.Subscript) and syntax.path_of(n.value) == name for n in names.walk(site.statement)
    )
    return (
        bool(origins)
        and not is_indexed
        and site.facts.value(variable).kind not in ("list", "tuple", "dict", "array")
        and all(one.is_instance and (is_layer(scope.module, one.what) or _is_class(one.dotted)) for one in origins)
    )


def _is_class(dotted: str) -> bool:
    return dotted.startswith((library.LINEN, library.NNX)) and dotted.rpartition(".")[2][:1].isupper()


def _may_update(site: Site, holders: Sequence[str]) -> bool:
    """`nnx.scan` writes all state back, which fails for a module that a transformation above has closed over."""
    above = roots_above(site.scope)
    # A helper that knows nothing of Flax may be given any callable by code that we do not see.
    is_for_flax = any(path.startswith("flax") for path in site.scope.module.scope.imports.values())
    return is_for_flax and len(holders) == 1 and all(root.transform.is_of_nnx for root in above)
