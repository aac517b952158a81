"""Takes the number off a made-up name, where the plain name is free in the function that holds it."""

from __future__ import annotations

import ast
import builtins
import keyword
import re

from jaxrewrite.analysis.names import binds, mentions, parameters, walk
from jaxrewrite.analysis.syntax import Block, changed, map_children, replace
from jaxrewrite.simplify.context import Context


def without_numbers(context: Context, block: Block) -> Block:
    top = context.function.module.scope
    reserved = {*keyword.kwlist, *dir(builtins), *top.imports, *top.locals}
    numbered = {name: found[1] for name in context.made if (found := re.fullmatch(r"(\w+?)_[2-9]", name))}

    def visit(node: ast.AST) -> ast.AST:
        if isinstance(node, ast.FunctionDef):
            for name in sorted(numbered.keys() & {*(arg.arg for arg in parameters(node)), *binds(node.body)}):
                is_passed = name in (item.arg for item in walk(block) if isinstance(item, ast.keyword))
                if not is_passed and numbered[name] not in mentions(node) | reserved:
                    node = _renamed(node, name, numbered[name])
        return map_children(node, visit) if isinstance(node, ast.stmt) and node not in context.written else node

    return [statement for statement in map(visit, block) if isinstance(statement, ast.stmt)]


def _renamed(function: ast.AST, old: str, new: str) -> ast.AST:
    def choose(node: ast.AST) -> ast.AST | None:
        if isinstance(node, ast.Name) and node.id == old:
            return changed(node, id=new)
        if isinstance(node, ast.arg) and node.arg == old:
            return changed(node, arg=new)
        if isinstance(node, ast.FunctionDef) and node.name == old:
            return changed(map_children(node, lambda child: replace(child, choose)), name=new)
        return None

    return map_children(function, lambda child: replace(child, choose))
