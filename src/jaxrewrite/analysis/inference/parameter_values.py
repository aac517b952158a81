"""What a function's parameters are, going by annotations, defaults, use, callers and recorded calls."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from typing import cast

from jaxrewrite.analysis.inference.declarations import from_declarations
from jaxrewrite.analysis.inference.facts import Facts, Inference
from jaxrewrite.analysis.inference.passing import breaking_call, from_callers
from jaxrewrite.analysis.inference.recorded import as_witnessed, recorded, witnessed_in
from jaxrewrite.analysis.inference.statics import stages_of, static_parameters_of
from jaxrewrite.analysis.inference.steering import concrete_paths
from jaxrewrite.analysis.inference.usage import from_use
from jaxrewrite.analysis.values import ARRAY, UNKNOWN, Stage, Value, label_for, revised
from jaxrewrite.assumptions import IfFalse
from jaxrewrite.language.syntax import is_generated
from jaxrewrite.project.classes import method_of
from jaxrewrite.project.program import Scope
from jaxrewrite.project.roots import is_traced, roots_of


def gather(scope: Scope, with_callers: bool, inference: Inference) -> dict[str, Value]:
    """By name or path. Each source, weakest first, overrides the ones before it."""
    if isinstance(scope.node, ast.Module):
        return {}
    if is_generated(scope.node):
        return {
            name: Value(Stage.TRACED, host=False).labelled(label_for(name, scope.node)) for name in scope.parameters
        }
    found: dict[str, Value] = {}
    sources = [
        from_use(scope, inference),
        _from_initialiser(scope, inference),
        from_declarations(scope, inference),
        _from_recording(scope),
    ]
    for source in sources:
        for path, value in source:
            # Only a caller or a transformation can show that what looks like an array is a tracer.
            found[path] = merged(
                found.get(path, UNKNOWN), revised(value, doubtful=value.traced and source is not sources[-1])
            )
    for name, value in from_callers(scope, inference) if with_callers else ():
        found[name] = _uncontested(merged(found.get(name, UNKNOWN), value), scope, inference)
    for path in concrete_paths(scope, inference):
        known = found.get(path, UNKNOWN)
        if known.rank == 0 or known.kind in ("unknown", "number"):
            found[path] = known if known.surely_traced and is_traced(scope) else revised(known, stage=Stage.STATIC)
    for name, (stage, is_sure) in _from_roots(scope, inference).items():
        known = found.get(name, UNKNOWN)
        traced = revised(known.as_traced(), host=False, doubtful=not (is_sure or known.surely_traced))
        found[name] = traced if stage == Stage.TRACED else revised(known, stage=stage, doubtful=False)
    for path in witnessed_in(scope):
        if re.split(r"[.\[]", path)[0] in scope.parameters and path not in static_parameters_of(scope, inference):
            found[path] = as_witnessed(scope, path, found.get(path, UNKNOWN))
    if scope.receiver:
        stage = Stage.TRACED if found.get(scope.receiver, UNKNOWN).surely_traced else Stage.OPEN
        found[scope.receiver] = Value(stage, "object", host=stage != Stage.TRACED, definition=scope.owner)
    return {path: value.labelled(label_for(path, scope.node)) for path, value in found.items()}


def _uncontested(value: Value, scope: Scope, inference: Inference) -> Value:
    """Without what a name, a use or a recording suggests and a call in the project contradicts."""
    broken = {told for told in value.basis if breaking_call(told, scope, inference)}
    if any(told.kind == "rank" for told in broken):
        value = revised(value, shape=None)
    if any(told.kind != "rank" for told in broken):
        value = revised(value, dtype=None)
    return revised(value, basis=value.basis - broken)


def merged(old: Value, new: Value) -> Value:
    """`new`, filled in from `old` where it says nothing."""
    if new.kind == "unknown":
        if new.doubtful and not new.host and old.kind == "number" and any(t.source == "recording" for t in old.basis):
            return old  # It only came out of something that holds arrays too.
        stage = new.stage if new.stage != Stage.OPEN else old.stage
        ranked = revised(old, shape=new.shape, basis=old.basis | new.basis) if old.shape is None else old
        known = revised(ranked, stage=stage, host=old.host and new.host, dtype=old.dtype or new.dtype)
        doubtful = new.doubtful if new.stage != Stage.OPEN else old.doubtful
        return revised(known, poly=new.poly, like=new.like or old.like, doubtful=doubtful)
    if not (new.numeric and (old.numeric or old.kind == "unknown")):
        return new
    fills = (new.dtype is None and old.dtype) or (new.shape is None and old.shape is not None)
    shape = old.shape if new.shape is None else new.shape
    basis = new.basis | old.basis if fills else new.basis
    proof = {told for told in old.basis if told.kind == "rank"}
    if old.rank is not None and old.rank == new.rank and all(told.if_false is IfFalse.RAISES for told in proof):
        # The text has settled it, so it takes no guard.
        basis = frozenset(told for told in basis if told.kind != "rank") | proof
    return revised(new, dtype=new.dtype or old.dtype, shape=shape, basis=basis)


def _from_initialiser(scope: Scope, inference: Inference) -> Iterator[tuple[str, Value]]:
    """What kind of thing `__init__` stores in each attribute. Other methods may change its shape or value."""
    initialiser = method_of(scope.module, scope.owner, "__init__")
    if (
        initialiser is None
        or initialiser is scope
        or not (scope.parameters and initialiser.parameters)
        or scope.name.endswith("__init__")
    ):
        return
    for path, value in _at_end(initialiser, inference).bound.items():
        owner, _, field = path.partition(".")
        if owner == initialiser.parameters[0] and field and value.kind in ("array", "numpy", "list", "dict"):
            yield f"{scope.parameters[0]}.{field}", ARRAY if value.kind == "array" else Value(kind=value.kind)


def _at_end(scope: Scope, inference: Inference) -> Facts:
    if _at_end not in scope.kept:
        scope.kept[_at_end] = Facts(inference, scope, {})  # What a method that it calls in turn will see.
        scope.kept[_at_end] = inference.entry(scope).after(scope.body)
    return cast("Facts", scope.kept[_at_end])


def _from_recording(scope: Scope) -> Iterator[tuple[str, Value]]:
    for path in dict(scope.run.passed()) if scope.observed else ():
        if re.split(r"[.\[]", path)[0] in scope.parameters:
            yield path, recorded(path, scope.run.entries, scope.name)


def _from_roots(scope: Scope, inference: Inference) -> dict[str, tuple[Stage, bool]]:
    """Each parameter that a transformation traces or keeps static, and whether that is certain."""
    found: dict[str, tuple[Stage, bool]] = {}
    for root in roots_of(scope):
        for name, stage in stages_of(root, inference).items():
            if stage == Stage.STATIC or name not in scope.defaults:
                found[name] = max(found.get(name, (stage, False)), (stage, root.transform.traces))
    return found
