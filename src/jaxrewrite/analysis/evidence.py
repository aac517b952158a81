"""What a function's parameters are, going by annotations, defaults, use, callers and recorded calls."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from jaxrewrite.analysis.library import Dtype, dtype_named, is_array_api
from jaxrewrite.analysis.names import parameters, walk
from jaxrewrite.analysis.parsing import expression_tree
from jaxrewrite.analysis.syntax import is_generated, text
from jaxrewrite.analysis.usage import concrete_paths, from_use
from jaxrewrite.analysis.values import ARRAY, UNKNOWN, Kind, Stage, Value, label_for, number, revised
from jaxrewrite.assumptions import Assumption, IfFalse, Predicate
from jaxrewrite.model import Seen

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
    if scope.observed and any(seen.kind == "jax" for entry in scope.observed.entries for seen in entry.values()):
        return True
    hints = [] if isinstance(scope.node, ast.Module) else [arg.annotation for arg in parameters(scope.node)]
    names = (node.id for hint in hints if hint for node in walk(hint) if isinstance(node, ast.Name))
    return any(_is_array_type(scope.qualified(name) or "") for name in names)


def _is_array_type(dotted: str) -> bool:
    return is_array_api(dotted) or dotted.startswith(("jaxtyping", "chex"))


def _from_recording(scope: Scope) -> Iterator[tuple[str, Value]]:
    entries = scope.observed.entries if scope.observed else ()
    for path in {path: None for entry in entries for path in entry}:
        if re.split(r"[.\[]", path)[0] in scope.parameters:
            yield path, recorded(path, entries, scope)


def recorded(path: str, samples: Sequence[Mapping[str, Seen]], scope: Scope) -> Value:
    """What all the recorded values of a path have in common."""
    seen = [sample[path] for sample in samples if path in sample]
    seen = [one for one in seen if one.kind != "none"]
    kinds = {one.kind for one in seen}
    if not seen or kinds == {"object"}:
        return UNKNOWN
    for kind in ("list", "tuple", "dict", "str", "callable"):
        if kind in kinds:
            return Value(Stage.STATIC if kind in ("str", "callable") else Stage.OPEN, CONTAINER_TYPES[kind])
    dtypes: set[Dtype | None] = {dtype_named(one.dtype or one.kind) for one in seen}
    ranks = {len(one.shape) for one in seen}
    dtype, rank = dtypes.pop() if len(dtypes) == 1 else None, ranks.pop() if len(ranks) == 1 else None
    basis = set()
    if dtype in ("float", "bool"):
        holds = Predicate.FLOAT if dtype == "float" else Predicate.BOOLEAN
        basis.add(Assumption.that(holds, path, function=scope.name, source="recording"))
    if dtype == "int" and kinds != {"int"}:
        basis.add(Assumption.that(Predicate.INTEGERS, path, function=scope.name, source="recording"))
    if rank is not None:
        basis.add(Assumption.that(Predicate.RANK, path, function=scope.name, value=rank, source="recording"))
    value = ARRAY if kinds <= {"jax", "torch"} else Value(kind="numpy") if "numpy" in kinds else Value(kind="number")
    stage = Stage.STATIC if kinds == {"bool"} else Stage.TRACED if "jax" in kinds else value.stage
    # A Python int is often passed where a float is meant.
    dtype = None if kinds == {"int"} else dtype
    value = revised(value, doubtful=stage == Stage.TRACED and not any(one.traced for one in seen))
    return revised(
        value, stage=stage, dtype=dtype, shape=None if rank is None else (None,) * rank, basis=frozenset(basis)
    )


def left_by_calls(scope: Scope) -> dict[tuple[int, int], dict[str, Value]]:
    """By the place of a call in a loop, what it was seen to give, where it is the last to set those variables."""
    exits = scope.observed.exits if scope.observed and scope.parent else ()
    loops = (node for node in scope.own_nodes if isinstance(node, ast.For | ast.While)) if exits else ()
    stores = (n for n in scope.own_nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)) if exits else ()
    last, found = {node.id: node for node in stores}, {}
    for statement in (one for loop in loops for one in loop.body):
        if (
            isinstance(statement, ast.Assign)
            and isinstance(statement.value, ast.Call)
            and not is_generated(statement.value)
        ):
            own = {
                node.id for node in walk(statement.targets) if isinstance(node, ast.Name) and last.get(node.id) is node
            }
            paths = (path for path in exits[0] if re.split(r"[.\[]", path)[0] in own)
            values = {path: recorded(path, exits, scope) for path in paths if all(path in one for one in exits)}
            found[statement.value.lineno, statement.value.col_offset] = {
                path: value for path, value in values.items() if value.kind == "array"
            }
    return found


def witnessed(value: Value, seen: Seen) -> Value:
    """With what the analysis left open filled in from a frame in which tracing failed."""
    if not seen.traced:
        is_table = value.kind == "unknown" and seen.kind in ("numpy", "list", "tuple", "dict")
        return (
            revised(value, kind=seen.kind, stage=Stage.OPEN if seen.kind == "numpy" else value.stage)
            if is_table
            else value
        )
    if value.stage == Stage.STATIC or not (value.numeric or value.kind == "unknown"):
        return value
    shape = (None,) * len(seen.shape) if value.shape is None else value.shape
    dtype = value.dtype or dtype_named(seen.dtype)
    return revised(value, stage=Stage.TRACED, doubtful=False, kind="array", host=False, dtype=dtype, shape=shape)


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
    entries = scope.observed.entries if scope.observed else ()
    if recorded(name, entries, scope).kind != "array" or any(root.transform.traces for root in scope.summary.roots):
        return False
    return not any(path == name and value.numeric for path, value in declared_or_used(scope))


def declared_or_used(scope: Scope) -> list[tuple[str, Value]]:
    """What the function's own text says of its parameters."""
    return [*from_use(scope), *_from_declarations(scope)]
