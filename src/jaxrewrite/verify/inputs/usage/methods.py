"""What a call of a method of an array, a container or a Flax module says about its owner and arguments."""

from __future__ import annotations

import ast
from collections import ChainMap
from collections.abc import Callable
from dataclasses import replace

from jaxrewrite.language.library import ARRAY_METHODS, MORE_METHODS
from jaxrewrite.verify.inputs.usage import abstract, calls
from jaxrewrite.verify.inputs.usage.abstract import Val, elementwise, mixed, of
from jaxrewrite.verify.inputs.usage.unknowns import Demands

Scope = ChainMap[str, Val]


def call_method(
    facts: Demands,
    owner: Val,
    func: ast.Attribute,
    args: list[Val],
    keywords: dict[str, Val],
    scope: Scope,
    evaluate: Callable[[ast.expr, Scope], Val],
) -> Val | None:
    name, everything = func.attr, mixed([owner, *args, *keywords.values()])
    match func.value, name:
        case ast.Subscript(ast.Attribute(array, "at")), _:
            elementwise(facts, [owner, *args[:1]])
            for arg in args[:1]:
                arg.mark("number")
            return owner if name == "get" else replace(evaluate(array, scope), taint=everything.taint, direct=False)
        case _, "apply" if args and not owner.view:
            for variables in args[0].fields.values() or args[:1]:
                variables.mark("flax")
            for arg in args[1:2]:
                for view in arg.likely_arrays():
                    view.likely(2)
            return mixed([everything, calls.apply(owner, args[1:])])
        case ast.Name(variable), "append" | "extend" if args and not owner.view:
            scope[variable] = Val(everything.taint, element=args[0] if name == "append" else None)
            return Val()
        case _, "append" | "extend":
            owner.mark("list")
            return Val()
        case _, "_replace" | "replace" | "update":
            return replace(owner, taint=everything.taint)
        case _, "get" if args and isinstance(args[0].constant, str):
            return abstract.member(owner, lambda hole: hole.key(args[0].constant))
        case _, "items" | "values" | "keys":
            owner.mark("mapping")
            item = of(owner.view.hole.item()) if owner.view else everything
            return replace(
                everything,
                element=(
                    item if name == "values" else replace(everything, items=(Val(), item) if name == "items" else None)
                ),
            )
    return calls.call(facts, f".{name}", [owner, *args], keywords) if name in ARRAY_METHODS | MORE_METHODS else None
