"""Rewrites hot code, and the functions that it calls, until a `jit` can go around it."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Iterable
from dataclasses import replace

from jaxrewrite.api import Blocked, Scope, Stage, at_entry, names, syntax
from jaxrewrite_transforms.shared.jitting import hazards, objects
from jaxrewrite_transforms.shared.jitting.region import Region
from jaxrewrite_transforms.shared.jitting.rounding import before_its_epsilon
from jaxrewrite_transforms.shared.jitting.statics import traced_facts

_MOST_CALLEES = 6


def made_traceable(region: Region, live: Iterable[str]) -> Region:
    """Raises `Blocked` if it cannot be done."""
    site = region.site
    arrays = [name for name in region.inputs if region.facts.value(syntax.load(name)).stage == Stage.TRACED]
    arrays += [name for name in region.inputs if any(s.kind == "jax" for _, s in region.recorded_parts(name))]
    cuts = [node for node in names.walk(region.block) if isinstance(node, ast.Slice)]
    arrays += names.reads(cuts).intersection(region.inputs, region.counters)
    arrays = [name for name in arrays if not objects.holds_code(region, name)]
    region = replace(region, block=site.lower(region.block, traced_facts(region, arrays), live))
    asked: set[Scope] = set()
    for _ in range(_MOST_CALLEES):
        epsilons = (point for point in region.points if before_its_epsilon(*point))
        callees = (facts.scope.top for _, facts in itertools.chain(hazards.long_loops(region), epsilons))
        callee = next((one for one in callees if one is not region.scope.top and one not in asked), None)
        if callee is None:
            break
        if not callee.project.may_edit(callee.module) or not isinstance(callee.node, ast.FunctionDef):
            raise Blocked(
                region.block,
                f"`{callee.name}` has to change before jit can go around it",
                f"rewrite {callee.module.path} first",
            )
        asked.add(callee)
        call = next((node for node in names.walk(region.block) if isinstance(node, ast.Call)), None)
        assert call
        site.demand(
            callee, {n: v for n, v in at_entry(callee).bound.items() if n in callee.parameters and v.numeric}, call
        )
        region = replace(region)
    return region
