"""What a function's annotations and defaults say of its parameters."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from jaxrewrite.analysis.inference.facts import Inference
from jaxrewrite.analysis.inference.usage import from_use
from jaxrewrite.analysis.values import ARRAY, UNKNOWN, Kind, Stage, Value, number, revised
from jaxrewrite.language.library import dtype_named
from jaxrewrite.language.names import parameters
from jaxrewrite.language.parsing import expression_tree
from jaxrewrite.language.syntax import text
from jaxrewrite.project.classes import lineage
from jaxrewrite.project.program import Scope

CONTAINER_TYPES: dict[str, Kind] = {"list": "list", "sequence": "list", "iterable": "list", "tuple": "tuple"}
CONTAINER_TYPES |= {"dict": "dict", "mapping": "dict", "str": "str", "literal": "str", "callable": "callable"}


def from_declarations(scope: Scope, inference: Inference) -> Iterator[tuple[str, Value]]:
    assert not isinstance(scope.node, ast.Module)
    for name, default in scope.defaults.items():
        value = inference.entry(scope.module.scope).value(default)
        if value.kind == "str" or (value.kind == "number" and value.dtype == "bool"):
            yield name, value
    for arg in parameters(scope.node):
        if arg in (scope.node.args.vararg, scope.node.args.kwarg):
            yield arg.arg, Value(kind="tuple" if arg is scope.node.args.vararg else "dict")
        elif arg.annotation:
            yield arg.arg, annotated(arg.annotation, scope)
    for cls in lineage(scope.module, scope.owner) if scope.parameters else ():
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
    spelt = scope.module.scope.dotted(annotation) or text(annotation)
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


def declared_or_used(scope: Scope, inference: Inference) -> list[tuple[str, Value]]:
    """What the function's own text says of its parameters."""
    return [*from_use(scope, inference), *from_declarations(scope, inference)]
