"""Rewrites the expressions of one statement, each with what holds there."""

from __future__ import annotations

import ast
from collections.abc import Callable

from jaxrewrite.analysis.inference.facts import Facts
from jaxrewrite.language.syntax import Block, header_of, replace
from jaxrewrite.rewriting.site import Site


def with_one_replaced(site: Site, choose: Callable[[ast.expr, Facts], ast.expr | None]) -> Block | None:
    """The site's block, with the outermost expression replaced for which `choose` has another."""
    statement = site.statement
    if isinstance(statement, ast.FunctionDef | ast.ClassDef | ast.While):
        return None
    for expression in header_of(statement):
        for node, facts in site.facts.visit_expression(expression):
            if isinstance(node, ast.expr) and (new := choose(node, facts)):
                return site.replacing([replace(statement, {node: new}.get)])
    return None
