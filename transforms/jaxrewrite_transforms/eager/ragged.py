"""Arrays that have another length at each call compile at each call. Padded, they have only a few lengths."""

from __future__ import annotations

import ast
import re
from dataclasses import dataclass, replace

from jaxrewrite.api import (
    Block,
    Blocked,
    Poly,
    Scope,
    Seen,
    Site,
    assign,
    call,
    calls_with_facts,
    define,
    heat_of,
    is_jitted,
    names,
    syntax,
    values,
)
from jaxrewrite_transforms.shared.jitting.region import Region

PAD_IT = "pad its arrays to a few lengths, and mask what was added"
_PADDING = """
missing = (1 << len(array).bit_length()) - len(array)
pad = np.pad if isinstance(array, np.ndarray) else jnp.pad
return pad(array, [(0, missing)] + [(0, 0)] * (array.ndim - 1))
"""
"""`jnp.pad` too is compiled for each length, so what comes from NumPy is padded there."""


@dataclass(frozen=True)
class Padded:
    """Some inputs that were always equally long."""

    count: str
    wholes: dict[str, str]
    """The parameter that takes each once it is padded, with the argument as the caller spells it."""


def is_jitted_for_many_shapes(scope: Scope) -> bool:
    """What a jit spends on compiling again is laid to its calls."""
    is_many = is_jitted(scope) and heat_of(scope).is_traced_for_many_shapes
    return is_many and any(heat_of(facts.scope).is_hot(call) for call, facts in calls_with_facts(scope))


def meets_many_shapes(region: Region) -> bool:
    heat, scope = region.site.heat, region.scope.top.original
    return heat.meets_new_shapes(region.block) or is_jitted_for_many_shapes(scope)


def with_padding(region: Region) -> tuple[Region, tuple[Padded, ...]]:
    """It cuts the real rows out of padded inputs. The rules for masks then make each use exact, or refuse it."""
    groups: dict[tuple[int | None, ...], list[str]] = {}
    for name in region.inputs:
        if lengths := _lengths(name, region):
            alike = (other for other in groups if _are_alike(lengths, other))
            groups.setdefault(next(alike, lengths), []).append(name)
    site, facts, paths = region.site, region.facts, dict(region.paths)
    padded, cuts, renamed = [], Block(), {}
    for group in groups.values():
        count = site.fresh(*(["count"] if len(groups) == 1 else []), f"{group[0]}_count")
        index, rows = (Poly.of(values.label_for(word, region.scope.node)) for word in (count, f"{count}_rows"))
        bound = {count: values.number("int", index).as_traced()}
        for name in group:
            renamed[name] = whole = site.fresh(f"padded_{name}")
            known, paths[whole] = facts.value(syntax.load(name)).as_traced(), paths.get(name, name)
            bound[whole] = values.revised(known, host=False, like="", shape=known.shape and (rows, *known.shape[1:]))
            cuts.append(assign(name, site.expr("X[:N]", X=whole, N=count)))
        facts = replace(facts.binding(bound), ranges=facts.ranges.with_index(min(index.atoms), Poly(), rows))
        padded.append(Padded(count, {renamed[name]: paths[renamed[name]] for name in group}))
    inputs = (*(renamed.get(name, name) for name in region.inputs), *(one.count for one in padded))
    taken_from = {renamed.get(name, name): table for name, table in region.taken_from.items()}
    block = [*cuts, *region.block]
    return replace(region, block=block, facts=facts, inputs=inputs, paths=paths, taken_from=taken_from), tuple(padded)


def _are_alike(first: tuple[int | None, ...], second: tuple[int | None, ...]) -> bool:
    both = [(one, other) for one, other in zip(first, second, strict=False) if None not in (one, other)]
    return len(both) > 1 and all(one == other for one, other in both)


def _lengths(name: str, region: Region) -> tuple[int | None, ...]:
    """Those of an input in each sample. Empty if its shape was always the same."""
    samples, scope = _samples(name, region), region.scope.original
    seen = [one for one in samples if one]
    if len({one.shape for one in seen}) <= 1:
        is_number = region.facts.value(syntax.load(name)).kind in ("number", "callable", "str")
        may_vary = name in region.varying or (name in scope.locals and heat_of(scope).has_many_shapes)
        if may_vary and len(seen) < 2 and not is_number:
            raise Blocked(region.block, "its shapes keep changing, and each would compile anew", PAD_IT)
        return ()
    if any(one.kind not in ("jax", "numpy") or not one.shape for one in seen) or len({s.shape[1:] for s in seen}) > 1:
        raise Blocked(region.block, f"`{name}` keeps changing its shape, and each would compile anew", PAD_IT)
    return tuple(one.shape[0] if one else None for one in samples)


def _samples(name: str, region: Region) -> list[Seen | None]:
    scope, line, path = region.scope.original, syntax.line_of(region.block), region.paths.get(name, name)
    if table := region.taken_from.get(name):
        parts = scope.run.parts_at(line, table)
        return [seen for part, seen in parts if re.fullmatch(rf"{re.escape(table)}\[[^\]]*\]", part)]
    loops = (one for one in scope.own_nodes if isinstance(one, ast.For | ast.While))
    around = [loop.lineno for loop in loops if loop.lineno < line <= (loop.end_lineno or 0)]
    earlier = [node for node in scope.own_nodes if isinstance(node, ast.Name) and node.lineno < line]
    is_passed = not (around and name in region.varying) and path not in names.binds(earlier)
    samples = (*scope.run.samples_before(line), *scope.run.samples_of_steps(around[-1:]))
    return [sample.get(path) for sample in (*samples, *(scope.run.entries if is_passed else ()))]


def padding_function(site: Site) -> ast.stmt:
    return define(site.fresh("_pad_to_power_of_two"), ["array"], site.code(_PADDING))


def arguments_for(padded: tuple[Padded, ...], function: str) -> dict[str, ast.expr]:
    """By parameter. `function` is the one that pads."""
    counts: dict[str, ast.expr] = {one.count: call("len", next(iter(one.wholes.values()))) for one in padded}
    return counts | {whole: call(function, given) for one in padded for whole, given in one.wholes.items()}


def length_checks(padded: tuple[Padded, ...], site: Site) -> Block:
    """Padding would hide that two arrays differ in length."""
    groups = (list(one.wholes.values()) for one in padded)
    return [s for first, *rest in groups for one in rest for s in site.code("assert len(A) == len(B)", A=one, B=first)]
