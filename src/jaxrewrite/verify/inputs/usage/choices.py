"""The rank and the kind of number that all the demands on an input add up to."""

from __future__ import annotations

import ast
import contextlib
from typing import Any

from jaxrewrite.language.library import Dtype
from jaxrewrite.verify.inputs.usage.unknowns import Hole


def literal_value(node: ast.expr | None) -> Any:
    with contextlib.suppress(ValueError, TypeError):
        return ast.literal_eval(node) if node else None
    return None


def kind_of(hole: Hole) -> Dtype:
    example = literal_value(hole.example)
    plain = not hole.has("number", "array", "float", "matrix", "vector") and not hole.least_rank
    if hole.has("key") or (hole.named("key") and plain and example is None):
        return "key"
    if hole.dtype:
        return "int" if "int" in hole.dtype else "float"
    if type(example) is bool:
        return "bool"
    if type(example) is float or (hole.has("float") and not hole.has("count")):
        return "float"
    if hole.has("count", "slice", "integer") or (hole.has("index") and not hole.has("mask") and not hole.named("mask")):
        return "int"
    if hole.has("selector"):
        counted = hole.has("number", "discrete", "scalar") or hole.named("positions") or hole.named("count")
        return "bool" if hole.has("mask") or hole.named("mask") or not counted else "int"
    if hole.has("mask", "index") or (hole.has("flag", "tested") and not hole.has("number")):
        return "bool"
    if hole.named("plain mask"):
        return "bool"
    return (
        "int"
        if type(example) is int or hole.has("discrete") or hole.named("bytes") or (hole.named("count") and plain)
        else "float"
    )


def rank_of(hole: Hole) -> int:
    if hole.rank is not None:
        return max(hole.rank, hole.least_rank)
    if hole.has("invertible"):
        return max(2, hole.least_rank)
    if hole.has("scalar", "count", "flag") or type(literal_value(hole.example)) in (int, float, bool):
        return hole.least_rank
    rank, kind = max(hole.least_rank, hole.likely_rank), kind_of(hole)
    weights = hole.has("left") or hole.named("matrix") or hole.path.endswith("]")
    looped = any(dim.root.looped for dim in hole.axes.values())
    if hole.has("matrix") and not (hole.has("vector") or hole.named("vector") or looped) and weights:
        return max(rank, 2)
    several = hole.has("array", "tested") or (hole.named("plural") and not hole.named("scalar") and kind != "key")
    several |= kind == "bool" and hole.has("selector", "mask", "index")
    several |= hole.has("discrete") and hole.named("positions")
    return max(rank, int(several))
