"""What a function's parameters are, going by annotations, defaults, use, callers and recorded calls."""

from __future__ import annotations

import ast
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from jaxrewrite.analysis.facts import Facts
from jaxrewrite.analysis.library import ARRAY_METHODS, METADATA, Dtype, dtype_named
from jaxrewrite.analysis.names import binds, children, parameters, reads, walk
from jaxrewrite.analysis.syntax import (
    assigned,
    definitions_in,
    index_parts,
    is_generated,
    path_of,
    root_of,
    text,
)
from jaxrewrite.analysis.values import (
    ARRAY,
    UNKNOWN,
    Kind,
    Stage,
    Value,
    element,
    label_for,
    number,
    sequence,
)
from jaxrewrite.model import Assumption, Seen

if TYPE_CHECKING:
    from jaxrewrite.analysis.scope import Scope

MASK_NAME = re.compile(
    r"(^|_)(mask|masks|valid|keep|alive|active|visible|enabled|done|completed|finished|ok|inside)(_|$)"
    r"|^(is|has)_",
    re.IGNORECASE,
)
INDEX_NAME = re.compile(
    r"(^|_)(idx|idxs|ind|inds|index|indices|ids?|pos|positions|rows?|cols?)$", re.IGNORECASE
)
ARRAY_ATTRIBUTES = (ARRAY_METHODS - {"copy"}) | {"shape", "ndim", "size", "dtype", "at", "T"}
CONTAINER_TYPES: dict[str, Kind] = {"list": "list", "sequence": "list", "iterable": "list", "tuple": "tuple"}
CONTAINER_TYPES |= {"dict": "dict", "mapping": "dict", "str": "str", "literal": "str", "callable": "callable"}


def gather(scope: Scope, with_callers: bool) -> dict[str, Value]:
    """By name or path. Each source, weakest first, overrides the ones before it."""
    if isinstance(scope.node, ast.Module):
        return {}
    if is_generated(scope.node):
        return {
            name: Value(Stage.TRACED, host=False).labelled(label_for(name, scope.node))
            for name in scope.parameters
        }
    found: dict[str, Value] = {}
    concrete = concrete_paths(scope)
    sources = [_from_use(scope), _from_initialiser(scope), _from_declarations(scope), _from_recording(scope)]
    for source in [*sources, _from_callers(scope)] if with_callers else sources:
        for path, value in source:
            found[path] = merged(found.get(path, UNKNOWN), value)
    for path in concrete:
        known = found.get(path, UNKNOWN)
        if known.rank == 0 or known.kind in ("unknown", "number"):
            found[path] = replace(known, stage=Stage.STATIC)
    for name, stage in _from_transforms(scope):
        known = found.get(name, UNKNOWN)
        found[name] = (
            replace(known.as_traced(), host=False) if stage == Stage.TRACED else replace(known, stage=stage)
        )
    if (
        scope.owner
        and len(scope.positional) < len(scope.parameters)
        and "staticmethod" not in scope.decorators
    ):
        found[scope.parameters[0]] = Value(Stage.OPEN, "object", definition=scope.owner)
    return {path: value.labelled(label_for(path, scope.node)) for path, value in found.items()}


def merged(old: Value, new: Value) -> Value:
    """`new`, filled in from `old` where it says nothing."""
    if new.kind == "unknown":
        stage = new.stage if new.stage != Stage.OPEN else old.stage
        ranked = replace(old, shape=new.shape, basis=old.basis | new.basis) if old.shape is None else old
        return replace(
            ranked, stage=stage, host=old.host and new.host, poly=new.poly, like=new.like or old.like
        )
    if not (new.numeric and (old.numeric or old.kind == "unknown")):
        return new
    fills = (new.dtype is None and old.dtype) or (new.shape is None and old.shape is not None)
    shape = old.shape if new.shape is None else new.shape
    return replace(
        new, dtype=new.dtype or old.dtype, shape=shape, basis=new.basis | old.basis if fills else new.basis
    )


def _own_path(scope: Scope, node: ast.AST) -> str | None:
    is_own = root_of(node) in scope.parameters and getattr(node, "attr", "") not in METADATA
    return path_of(node) if is_own else None


def _from_use(scope: Scope) -> Iterator[tuple[str, Value]]:
    facts = Facts(scope, {})
    # What is done with a name after it has been given a new value says nothing of the argument.
    last_line = {
        name: statement.end_lineno or 0
        for statement in reversed(scope.body)
        if not is_generated(statement)
        for name in binds(statement)
    }
    on_host: list[tuple[str, Value]] = []
    definitions = dict(
        pair for node in scope.nodes if isinstance(node, ast.stmt) and (pair := assigned(node))
    )

    def path(node: ast.AST) -> str | None:
        fresh = getattr(node, "lineno", 0) <= last_line.get(root_of(node) or "", 1 << 30)
        return _own_path(scope, node) if fresh else None

    for node in scope.nodes:
        match node:
            case ast.Attribute(base, name) if name in ARRAY_ATTRIBUTES and (where := path(base)):
                yield where, ARRAY
            case ast.Attribute(base, "items" | "keys" | "values" | "get") if where := path(base):
                yield where, Value(kind="dict")
            case ast.Attribute(base, "append" | "extend") if where := path(base):
                yield where, Value(kind="list")
            case ast.Subscript(base, index):
                if (where := path(base)) and isinstance(index, ast.Tuple):
                    yield where, ARRAY
                elif where and isinstance(index, ast.Constant) and isinstance(index.value, str):
                    yield where, Value(kind="dict")
                for part in index_parts(index):
                    for where in filter(None, map(path, _masks_in(part, definitions))):
                        told = Assumption("boolean", where, f"`{where}` is a boolean array", scope.name)
                        yield where, replace(ARRAY, dtype="bool", basis=frozenset([told]))
            case ast.BinOp(left, ast.MatMult(), right):
                yield from ((where, ARRAY) for where in map(path, (left, right)) if where)
            case ast.Call(function, args):
                call = facts.call(node) if facts.qualified(function) else None
                if call and call.library == "numpy" and args and (where := path(args[0])):
                    if args[0] not in call.concrete_arguments():
                        on_host.append((where, Value(kind="numpy")))
                elif call and call.qualified == "range":
                    yield from (
                        (where, number("int", stage=Stage.OPEN)) for where in map(path, args) if where
                    )
                elif isinstance(function, ast.Name) and (where := path(function)):
                    yield where, Value(Stage.STATIC, "callable")
    yield from ((where, value) for node, value in _ranks_from_use(scope) if (where := path(node)))
    yield from on_host if "at" not in scope.words else ()


def _ranks_from_use(scope: Scope) -> Iterator[tuple[ast.expr, Value]]:
    """Python takes the truth only of a single value, and `range(x.size)` counts the items only of a vector."""
    facts = Facts(scope, {})
    loops = [node for node in scope.nodes if isinstance(node, ast.For | ast.comprehension)]
    counters = {
        text(loop.target) for loop in loops if getattr(facts.call(loop.iter), "qualified", "") == "range"
    }
    walked = {text(loop.target): loop.iter for loop in loops if path_of(loop.iter)}
    bindings = Counter(
        node.id for node in scope.nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
    )

    definitions: dict[str, list[ast.expr]] = {}
    for statement in scope.nodes:
        for name, value in definitions_in(statement) if isinstance(statement, ast.stmt) else ():
            definitions.setdefault(name, []).append(value)
    # A variable that is set afresh in several places may be another thing each time.
    definitions = {
        n: values
        for n, values in definitions.items()
        if sum(bool(reads(v)) and n not in reads(v) for v in values) <= 1
    }

    def ranked(node: ast.expr, rank: int) -> tuple[ast.expr, Value]:
        has = "has 1 axis" if rank else "is a scalar"
        told = Assumption("rank", text(node), f"`{text(node)}` {has}", scope.name, rank)
        return node, Value(shape=(None,) * rank, basis=frozenset([told]))

    for loop in loops:
        sizes = [node for node in walk(loop.iter) if isinstance(node, ast.Attribute) and node.attr == "size"]
        for size in sizes if text(loop.target) in counters else ():
            if any(
                isinstance(node, ast.Subscript) and path_of(node.value) == path_of(size.value)
                for node in scope.nodes
            ):
                yield ranked(size.value, 1)
    for node in scope.nodes:
        compares = (
            walk(node.test, (ast.Call, ast.Subscript))
            if isinstance(node, ast.If | ast.While | ast.IfExp)
            else ()
        )
        pending = [
            c
            for c in compares
            if isinstance(c, ast.Compare) and isinstance(c.ops[0], ast.Lt | ast.LtE | ast.Gt | ast.GtE)
        ]
        operands = [part for compare in pending for part in _elementwise_operands(compare, facts)]
        for operand in operands:
            # Each definition of a variable that is tested gives a scalar too, unless a later one reduces it.
            found = definitions.pop(getattr(operand, "id", ""), [])
            parts = [part for value in found for part in _elementwise_operands(value, facts)]
            if not any(text(operand) in reads(part) and not isinstance(part, ast.Name) for part in parts):
                operands += parts
            if isinstance(operand, ast.Name) and operand.id in walked and bindings[operand.id] == 1:
                yield ranked(walked[operand.id], 1)
            elif isinstance(operand, ast.Subscript) and text(operand.slice) in counters:
                yield ranked(operand.value, 1)
            elif path_of(operand):
                yield ranked(operand, 0)


def _elementwise_operands(node: ast.expr, facts: Facts) -> Iterator[ast.expr]:
    call = facts.call(node) if isinstance(node, ast.Call) and facts.qualified(node.func) else None
    if call and call.op.role == "elementwise":
        parts = list(call.args)
    elif isinstance(node, ast.Compare | ast.UnaryOp) or (
        isinstance(node, ast.BinOp) and not isinstance(node.op, ast.MatMult)
    ):
        parts = [child for child in children(node) if isinstance(child, ast.expr)]
    else:
        yield node
        return
    for part in parts:
        yield from _elementwise_operands(part, facts)


def _masks_in(index: ast.expr, definitions: Mapping[str, ast.expr], sure: bool = False) -> Iterator[ast.expr]:
    """What an index is made from that has to be boolean, going by its name or by what it is combined with."""
    match index:
        case ast.UnaryOp(ast.Invert(), operand):
            yield from _masks_in(operand, definitions, True)
        case ast.BinOp(left, ast.BitAnd() | ast.BitOr(), right):
            sure = any(
                isinstance(side, ast.Compare) or _is_mask_name(path_of(side) or "_") for side in (left, right)
            )
            for side in (left, right):
                yield from _masks_in(side, definitions, sure)
        case ast.Call(ast.Attribute(array, "reshape" | "ravel" | "flatten" | "squeeze")):
            yield from _masks_in(array, definitions, sure)
        case ast.Call(ast.Attribute(_, "asarray" | "array"), [array], []):
            yield from _masks_in(array, definitions, sure)
        case _ if where := path_of(index):
            sure = sure or _is_mask_name(where)
            yield from [index] if sure else ()
            if where in definitions:
                others = {name: value for name, value in definitions.items() if name != where}
                yield from _masks_in(definitions[where], others, sure)
        case ast.Subscript(array) if sure or "mask" in (path_of(array) or ""):
            yield from _masks_in(array, definitions, sure)


def _is_mask_name(path: str) -> bool:
    word = re.findall(r"\w+", path)[-1]
    return bool(MASK_NAME.search(word)) and not INDEX_NAME.search(word)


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
                return annotated(ast.parse(quoted.strip(), mode="eval").body, scope)
            except (SyntaxError, ValueError):
                return UNKNOWN
        case ast.BinOp(left, ast.BitOr(), ast.Constant(None)):
            return annotated(left, scope)
        case ast.Subscript(head, inner) if text(head).endswith("Optional"):
            return annotated(inner, scope)
        case ast.Subscript(head, ast.Tuple([array, ast.Constant(str(axes))])) if annotated(
            array, scope
        ).numeric:
            shape = None if "*" in axes or "..." in axes else (None,) * len(axes.split())
            return replace(annotated(array, scope), dtype=dtype_named(text(head).lower()), shape=shape)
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
    if scope.observed and any(
        seen.kind == "jax" for entry in scope.observed.entries for seen in entry.values()
    ):
        return True
    hints = [] if isinstance(scope.node, ast.Module) else [arg.annotation for arg in parameters(scope.node)]
    names = (node.id for hint in hints if hint for node in walk(hint) if isinstance(node, ast.Name))
    return any((scope.qualified(name) or "").startswith(("jax", "chex")) for name in names)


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
        holds = "holds floats" if dtype == "float" else "is boolean"
        basis.add(
            Assumption(
                "float" if dtype == "float" else "boolean", path, f"`{path}` {holds}, as recorded", scope.name
            )
        )
    if rank is not None:
        has = {0: "is a scalar", 1: "has 1 axis"}.get(rank, f"has {rank} axes")
        basis.add(Assumption("rank", path, f"`{path}` {has}, as recorded", scope.name, rank))
    value = (
        ARRAY
        if kinds <= {"jax", "torch"}
        else Value(kind="numpy") if "numpy" in kinds else Value(kind="number")
    )
    stage = Stage.STATIC if kinds == {"bool"} else Stage.TRACED if "jax" in kinds else value.stage
    # A Python int is often passed where a float is meant.
    dtype = None if kinds == {"int"} else dtype
    return replace(
        value,
        stage=stage,
        dtype=dtype,
        shape=None if rank is None else (None,) * rank,
        basis=frozenset(basis),
    )


def _from_callers(scope: Scope) -> Iterator[tuple[str, Value]]:
    """Callers say what a parameter may be. Others may call too, so they settle neither its rank nor its value."""
    passed = [scope.given_by(call, facts) for call, facts in scope.calls]
    for name in scope.parameters:
        values = [given[name] for given in passed if name in given and given[name].kind != "none"]
        if not values:
            continue
        common = element(sequence("tuple", values))
        if container := next(
            (value.kind for value in values if value.kind in ("list", "tuple", "dict")), None
        ):
            yield name, Value(max(common.stage, Stage.OPEN), container)
        elif any(value.kind == "numpy" for value in values):
            yield name, Value(kind="numpy")
        elif common.traced and common.dtype == "bool" and common.rank != 0:
            told = Assumption(
                "boolean", name, f"`{name}` is a boolean array, as its callers pass", scope.name
            )
            yield name, replace(ARRAY, dtype="bool", basis=frozenset([told]))
        elif common.traced:
            yield name, ARRAY if common.numeric else Value(Stage.TRACED, host=False)


def _from_transforms(scope: Scope) -> Iterator[tuple[str, Stage]]:
    for name, node in scope.transforms:
        if name in ("jit", "pmap", "checkpoint", "remat"):
            static = scope.static_parameters(node)
            for parameter in scope.parameters:
                if parameter in static or parameter not in scope.defaults:
                    yield parameter, Stage.STATIC if parameter in static else Stage.TRACED
        elif name in ("vmap", "filter_vmap", "filter_jit"):
            axes = (
                [*node.args[1:2], *(k.value for k in node.keywords if k.arg == "in_axes")]
                if isinstance(node, ast.Call)
                else []
            )
            listed = axes[0].elts if axes and isinstance(axes[0], ast.Tuple | ast.List) else []
            unmapped = {p for p, axis in zip(scope.positional, listed, strict=False) if text(axis) == "None"}
            mapped = [p for p in scope.positional if p not in unmapped and p not in scope.defaults]
            yield from ((parameter, Stage.TRACED) for parameter in mapped if name != "filter_jit")
        else:
            traced = scope.positional[:1] if "grad" in name or "jac" in name else scope.positional
            yield from ((parameter, Stage.TRACED) for parameter in traced if parameter not in scope.defaults)


def concrete_paths(scope: Scope) -> set[str]:
    """The parameters, and parts of them, that the code as written needs at trace time: sizes, flags and modes."""
    facts, needed = Facts(scope, {}), set[str]()
    for node in scope.nodes:
        if isinstance(node, ast.Call) and (
            facts.qualified(node.func) or getattr(node.func, "attr", "") == "reshape"
        ):
            call = facts.call(node)
            for argument in (
                (call.args if call.library == "math" else call.concrete_arguments()) if call else ()
            ):
                needed.update(value_paths(argument, facts))
        elif isinstance(node, ast.Compare) and any(
            isinstance(getattr(c, "value", 0), str) for c in node.comparators
        ):
            needed.update(value_paths(node.left, facts))
    definitions = [
        pair for node in scope.nodes if isinstance(node, ast.stmt) for pair in definitions_in(node)
    ]
    for name, value in reversed(definitions):
        if name in needed:
            needed.update(value_paths(value, facts))
    return {path for path in needed if re.split(r"[.\[]", path)[0] in scope.parameters}


def value_paths(node: ast.AST, facts: Facts) -> Iterator[str]:
    """The names and paths whose values, and not just whose shapes, an expression uses in Python arithmetic."""
    if isinstance(node, ast.Attribute) and node.attr in METADATA:
        return
    if path := path_of(node):
        yield path
    elif isinstance(node, ast.Call):
        name = facts.qualified(node.func) or ""
        if name in ("int", "float", "min", "max", "abs", "round") or name.startswith("math."):
            for argument in node.args:
                yield from value_paths(argument, facts)
    elif not isinstance(node, ast.Subscript):
        for child in children(node):
            yield from value_paths(child, facts)
