"""Whether anything in a function could need the value of a tracer, going by its syntax alone. Most cannot."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from jaxrewrite.analysis.needs import COMPARING_BUILTINS, FORCING_BUILTINS, truth_tested
from jaxrewrite.language.library import METADATA, PURE_BUILTINS, LibraryCall, library_of
from jaxrewrite.language.names import binds, children, walk
from jaxrewrite.language.syntax import text
from jaxrewrite.project.program import Scope

_ASKING_OF_TYPES = frozenset(
    {"len", "isinstance", "hasattr", "callable", "type", "issubdtype", "result_type", "finfo", "iinfo", "isscalar"}
    | {"iscomplexobj", "isrealobj", "promote_types", "broadcast_shapes", "can_cast"}
    | METADATA
)


def may_need_values(scope: Scope) -> bool:
    operands = [operand for node in scope.nodes for operand in _needed(node, scope)]
    if not operands:
        return False
    data = _may_be_data(scope)
    return any(_uses(operand, data) for operand in operands)


def _needed(node: ast.AST, scope: Scope) -> Iterator[ast.AST]:
    if isinstance(node, ast.Call):
        if call := _library_call(node, scope):
            is_on_host = call.library in ("numpy", "math") or call.qualified.startswith("scipy.")
            is_forcing = call.library == "builtin" and call.name in FORCING_BUILTINS + COMPARING_BUILTINS
            if is_on_host or is_forcing or call.op.data_shaped:
                yield node
            yield from call.concrete_arguments()
        elif isinstance(node.func, ast.Attribute) and node.func.attr in (
            "item",
            "tolist",
            "nonzero",
            "reshape",
            "repeat",
        ):
            yield from node.args or [node.func.value]
    elif isinstance(node, ast.Subscript):
        yield node if isinstance(node.ctx, ast.Store) else node.slice
    elif isinstance(node, ast.FormattedValue):
        yield from [node.value] if node.format_spec else ()
    elif isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.In | ast.NotIn):
        yield node
    elif not isinstance(node, ast.Name | ast.Attribute | ast.Constant):
        yield from truth_tested(node)


def _library_call(node: ast.Call, scope: Scope) -> LibraryCall | None:
    name = scope.dotted(node.func)
    return LibraryCall(node, library_of(name), name, name.rpartition(".")[2], tuple(node.args)) if name else None


def _may_be_data(scope: Scope) -> set[str]:
    """The variables that may hold arrays, or what is computed from their values."""
    arguments = (node for node in (*walk(getattr(scope.node, "args", [])), *scope.nodes) if isinstance(node, ast.arg))
    found = {node.arg for node in arguments if not (node.annotation and text(node.annotation) in ("str", "bool"))}
    flows: list[tuple[list[str], ast.AST]] = []
    for node in scope.nodes:
        if isinstance(node, ast.Assign | ast.AugAssign | ast.AnnAssign | ast.NamedExpr) and node.value:
            flows.append((binds(getattr(node, "targets", None) or [getattr(node, "target")]), node.value))  # noqa: B009
        elif isinstance(node, ast.For | ast.comprehension):
            flows.append((binds(node.target), node.iter))
        elif isinstance(node, ast.If | ast.While):
            flows.append((binds(node), node.test))
    for names, value in flows * 2:
        if not found.issuperset(names) and _uses(value, found):
            found.update(names)
    return found


def _uses(node: ast.AST, data: set[str]) -> bool:
    match node:
        case ast.Name(name):
            return name in data
        case ast.Attribute(base, name):
            return name not in METADATA and _uses(base, data)
        case ast.Compare(_, [ast.Is() | ast.IsNot()]) | ast.Compare(_, _, [ast.Constant(str())]):
            return False
        case ast.Call(function):
            return getattr(function, "attr", getattr(function, "id", "")) not in _ASKING_OF_TYPES and (
                getattr(function, "id", "") not in PURE_BUILTINS or any(_uses(arg, data) for arg in node.args)
            )
    return any(_uses(child, data) for child in children(node))
