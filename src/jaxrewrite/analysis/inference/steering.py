"""The operands whose values Python needs while JAX traces. Every choice of static arguments starts from these."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from enum import Flag, auto

from jaxrewrite.analysis.inference.facts import Facts, Inference
from jaxrewrite.language.library import ARRAY_METHODS, METADATA
from jaxrewrite.language.names import children
from jaxrewrite.language.syntax import definitions_in, path_of, root_of
from jaxrewrite.project.program import Scope


class Steers(Flag):
    SIZE = auto()
    """It sets a shape, an axis, a number of steps or another setting of a library function."""
    SLICE = auto()
    FLAG = auto()
    """An `if` takes its own truth."""
    MODE = auto()
    """It is compared with a string."""
    MATH = auto()
    """It goes to the `math` module."""


def steering(node: ast.AST, facts: Facts, ways: Steers) -> list[ast.expr]:
    """The operands of one node that steer the code in any of these ways."""
    match node:
        case ast.Call(function) if facts.qualified(function) or getattr(function, "attr", "") in ARRAY_METHODS:
            call = facts.call(node)
            if call and call.library == "math" and Steers.MATH in ways:
                return list(call.args)
            return call.concrete_arguments() if call and Steers.SIZE in ways else []
        case ast.Slice() if Steers.SLICE in ways:
            return [node]
        case ast.If(test) | ast.IfExp(test) if Steers.FLAG in ways:
            return list(flags_in(test))
        case ast.Compare(left, _, others) if Steers.MODE in ways:
            return [left] if any(isinstance(getattr(other, "value", 0), str) for other in others) else []
    return []


def flags_in(test: ast.expr) -> Iterator[ast.expr]:
    """The variables, and parts of them, whose own truth a test takes."""
    match test:
        case ast.UnaryOp(ast.Not(), operand):
            yield from flags_in(operand)
        case ast.BoolOp(_, parts):
            yield from (flag for part in parts for flag in flags_in(part))
        case _ if root_of(test):
            yield test


def concrete_paths(scope: Scope, inference: Inference) -> set[str]:
    """The parameters, and parts of them, that the code as written cannot be given as tracers."""
    facts, ways = Facts(inference, scope, {}), Steers.SIZE | Steers.MODE | Steers.MATH
    needed = {path for node in scope.nodes for part in steering(node, facts, ways) for path in value_paths(part, facts)}
    definitions = [pair for node in scope.nodes if isinstance(node, ast.stmt) for pair in definitions_in(node)]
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
