"""Finds an expression in a statement and replaces it, naming its parts above the statement where that is safe."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass, field

from jaxrewrite.api import Block, Facts, Role, Site, assign, names, syntax, tidy

STATEMENTS = (ast.Assign, ast.AugAssign, ast.AnnAssign, ast.Return, ast.Expr, ast.If, ast.For, ast.While)


@dataclass
class Occurrence:
    site: Site
    node: ast.expr
    facts: Facts
    hoistable: bool
    """Whether it is evaluated exactly once when the statement runs."""
    prelude: Block = field(default_factory=list)

    def named(self, part: ast.expr, *wishes: str, role: Role | None = None, source: str = "") -> ast.expr:
        """An expression for `part` that can be repeated."""
        simple = isinstance(part, ast.Subscript) and len(syntax.text(part)) < 24
        if tidy.is_trivial(part) or simple or not self.hoistable:
            return part
        name = self.site.fresh(*wishes, role=role, source=source)
        self.add([assign(name, part)])
        return syntax.load(name)

    def add(self, statements: Block) -> None:
        self.prelude += statements
        self.facts = self.facts.after(statements)

    def replaced_by(self, new: ast.expr) -> Block:
        """The site's block."""
        return self.site.replacing([*self.prelude, syntax.replace(self.site.statement, {self.node: new}.get)])


def occurrences(site: Site) -> Iterator[Occurrence]:
    """The expressions of the site's statement, outermost first, leaving out its blocks."""
    statement = site.statement
    is_while = isinstance(statement, ast.While)
    facts = site.facts.inside(statement) if is_while else site.facts
    for expression in syntax.header_of(statement):
        yield from _within(site, expression, facts, not is_while)


def _within(site: Site, node: ast.AST, facts: Facts, once: bool) -> Iterator[Occurrence]:
    if isinstance(node, ast.expr):
        yield Occurrence(site, node, facts, once)
    for position, child in enumerate(names.children(node)):
        conditional = (isinstance(node, ast.IfExp) and position > 0) or (isinstance(node, ast.BoolOp) and position > 1)
        repeated = isinstance(node, ast.Lambda | names.Comprehension)
        yield from _within(site, child, facts.for_child(node, child), once and not conditional and not repeated)


def factors_of(node: ast.expr, power: int = 1) -> list[tuple[int, ast.expr]]:
    """Each with 1 if it multiplies, and -1 if it divides."""
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult | ast.Div):
        return [
            *factors_of(node.left, power),
            *factors_of(node.right, power if isinstance(node.op, ast.Mult) else -power),
        ]
    return [(power, node)]


def signed(term: ast.expr) -> tuple[int, ast.expr]:
    """1 or -1, and the term without the minus that it starts with."""
    match term:
        case ast.UnaryOp(ast.USub(), operand):
            sign, rest = signed(operand)
            return -sign, rest
        case ast.BinOp(left, ast.Mult() | ast.Div()):
            sign, rest = signed(left)
            return sign, syntax.changed(term, left=rest)
    return 1, term
