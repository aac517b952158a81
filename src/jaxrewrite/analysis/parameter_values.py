"""What a function's parameters are, going by annotations, defaults, use, callers and recorded calls."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from jaxrewrite.analysis.library import dtype_named, is_array_api
from jaxrewrite.analysis.names import parameters, walk
from jaxrewrite.analysis.parsing import expression_tree
from jaxrewrite.analysis.recorded import recorded
from jaxrewrite.analysis.syntax import is_generated, text
from jaxrewrite.analysis.usage import concrete_paths, from_use
from jaxrewrite.analysis.values import ARRAY, UNKNOWN, Kind, Stage, Value, label_for, number, revised
from jaxrewrite.assumptions import IfFalse

if TYPE_CHECKING:
    from jaxrewrite.analysis.scope import Scope

CONTAINER_TYPES: dict[str, Kind] = {"list": "list", "sequence": "list", "iterable": "list", "tuple": "tuple"}
CONTAINER_TYPES |= {"dict": "dict", "mapping": "dict", "str": "str", "literal": "str", "callable": "callable"}


def gather(scope: Scope, with_callers: bool) -> dict[str, Value]:
    """By name or path. Each source, weakest first, overrides the ones before it."""
    if isinstance(scope.node, ast.Module):
        return {}
    if is_generated(scope.node):
        return {
            name: Value(Stage.TRACED, host=False).labelled(label_for(name, scope.node)) for name in scope.parameters
        }
    found: dict[str, Value] = {}
    sources = [from_use(scope), _from_initialiser(scope), _from_declarations(scope), _from_recording(scope)]
    for source in sources:
        for path, value in source:
            # Only a caller or a transformation can show that what looks like an array is a tracer.
            found[path] = merged(
                found.get(path, UNKNOWN), revised(value, doubtful=value.traced and source is not sources[-1])
            )
    for name, value in scope.project.from_callers(scope) if with_callers else ():
        found[name] = _uncontested(merged(found.get(name, UNKNOWN), value), scope)
    for path in concrete_paths(scope):
        known = found.get(path, UNKNOWN)
        if known.rank == 0 or known.kind in ("unknown", "number"):
            found[path] = known if known.surely_traced and scope.is_traced else revised(known, stage=Stage.STATIC)
    for name, (stage, is_sure) in _from_roots(scope).items():
        known = found.get(name, UNKNOWN)
        traced = revised(known.as_traced(), host=False, doubtful=not (is_sure or known.surely_traced))
        found[name] = traced if stage == Stage.TRACED else revised(known, stage=stage, doubtful=False)
    for path in scope.witnessed:
        if re.split(r"[.\[]", path)[0] in scope.parameters and path not in scope.summary.made_static:
            found[path] = scope.as_witnessed(path, found.get(path, UNKNOWN))
    if scope.receiver:
        stage = Stage.TRACED if found.get(scope.receiver, UNKNOWN).surely_traced else Stage.OPEN
        found[scope.receiver] = Value(stage, "object", host=stage != Stage.TRACED, definition=scope.owner)
    return {path: value.labelled(label_for(path, scope.node)) for path, value in found.items()}


def _uncontested(value: Value, scope: Scope) -> Value:
    """Without what a name, a use or a recording suggests and a call in the project contradicts."""
    broken = {told for told in value.basis if scope.project.breaking_call(told, scope)}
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


def _from_initialiser(scope: Scope) -> Iterator[tuple[str, Value]]:
    """What kind of thing `__init__` stores in each attribute. Other methods may change its shape or value."""
    initialiser = scope.module.method(scope.owner, "__init__")
    if (
        initialiser is None
        or initialiser is scope
        or not (scope.parameters and initialiser.parameters)
        or scope.name.endswith("__init__")
    ):
        return
    for path, value in initialiser.at_end.bound.items():
        owner, _, field = path.partition(".")
        if owner == initialiser.parameters[0] and field and value.kind in ("array", "numpy", "list", "dict"):
            yield f"{scope.parameters[0]}.{field}", ARRAY if value.kind == "array" else Value(kind=value.kind)


def _from_declarations(scope: Scope) -> Iterator[tuple[str, Value]]:
    assert not isinstance(scope.node, ast.Module)
    for name, default in scope.defaults.items():
        value = scope.module.scope.entry().value(default)
        if value.kind == "str" or (value.kind == "number" and value.dtype == "bool"):
            yield name, value
    for arg in parameters(scope.node):
        if arg in (scope.node.args.vararg, scope.node.args.kwarg):
            yield arg.arg, Value(kind="tuple" if arg is scope.node.args.vararg else "dict")
        elif arg.annotation:
            yield arg.arg, annotated(arg.annotation, scope)
    for cls in scope.module.lineage(scope.owner) if scope.parameters else ():
        for field in cls.body:
            if isinstance(field, ast.AnnAssign) and isinstance(field.target, ast.Name):
                yield f"{scope.parameters[0]}.{field.target.id}", annotated(field.annotation, scope)


def annotated(annotation: ast.expr, scope: Scope) -> Value:
    """What a type annotation says, jaxtyping's too."""
    match annotation:
        case ast.Constant(str(quoted)):
            try:
                return annotated(expression_tree(quoted.strip()), scope)
            except (SyntaxError, ValueError):
                return UNKNOWN
        case ast.BinOp(left, ast.BitOr(), ast.Constant(None)):
            return annotated(left, scope)
        case ast.Subscript(head, inner) if text(head).endswith("Optional"):
            return annotated(inner, scope)
        case ast.Subscript(head, ast.Tuple([array, ast.Constant(str(axes))])) if annotated(array, scope).numeric:
            shape = None if "*" in axes or "..." in axes else (None,) * len(axes.split())
            return revised(annotated(array, scope), dtype=dtype_named(text(head).lower()), shape=shape)
        case ast.Subscript(head):
            return annotated(head, scope)
    spelt = scope.module.scope.entry().qualified(annotation) or text(annotation)
    word = spelt.rpartition(".")[2]
    if spelt.startswith("numpy.") and word in ("ndarray", "NDArray"):
        return Value(kind="numpy")
    if word in ("Array", "ndarray", "DeviceArray", "Tensor"):
        return ARRAY
    if spelt in ("int", "float", "bool"):
        return number(dtype_named(spelt), stage=Stage.STATIC if spelt == "bool" else Stage.OPEN)
    if kind := CONTAINER_TYPES.get(word.lower()):
        return Value(Stage.STATIC if kind in ("str", "callable") else Stage.OPEN, kind)
    cls = scope.module.classes.get(spelt)
    return Value(kind="object", definition=cls) if cls else UNKNOWN


def names_jax_arrays(scope: Scope) -> bool:
    """Whether an annotation or a recorded call shows a JAX array."""
    if any(seen.kind == "jax" for _, seen in scope.run.passed()):
        return True
    hints = [] if isinstance(scope.node, ast.Module) else [arg.annotation for arg in parameters(scope.node)]
    names = (node.id for hint in hints if hint for node in walk(hint) if isinstance(node, ast.Name))
    return any(_is_array_type(scope.qualified(name) or "") for name in names)


def _is_array_type(dotted: str) -> bool:
    return is_array_api(dotted) or dotted.startswith(("jaxtyping", "chex"))


def _from_recording(scope: Scope) -> Iterator[tuple[str, Value]]:
    for path in dict(scope.run.passed()) if scope.observed else ():
        if re.split(r"[.\[]", path)[0] in scope.parameters:
            yield path, recorded(path, scope.run.entries, scope.name)


def _from_roots(scope: Scope) -> dict[str, tuple[Stage, bool]]:
    """Each parameter that a transformation traces or keeps static, and whether that is certain."""
    found: dict[str, tuple[Stage, bool]] = {}
    for root in scope.summary.roots:
        for name, stage in root.stages.items():
            if stage == Stage.STATIC or name not in scope.defaults:
                found[name] = max(found.get(name, (stage, False)), (stage, root.transform.traces))
    return found


def is_array_only_as_recorded(scope: Scope, name: str) -> bool:
    """Whether nothing in the function itself shows that a parameter is the array that a recording saw."""
    is_seen = recorded(name, scope.run.entries, scope.name).kind == "array"
    if not is_seen or any(root.transform.traces for root in scope.summary.roots):
        return False
    return not any(path == name and value.numeric for path, value in declared_or_used(scope))


def declared_or_used(scope: Scope) -> list[tuple[str, Value]]:
    """What the function's own text says of its parameters."""
    return [*from_use(scope), *_from_declarations(scope)]
