"""`match` on values, and `:=` in a test, as the plain `if` statements and assignments that they stand for."""

from __future__ import annotations

import ast

from jaxrewrite.api import Block, assign, names, syntax


def as_plain_if(statement: ast.AST) -> Block | None:
    """Statements that end in an `if` and do the same. None if it is no such statement."""
    if isinstance(statement, ast.Match) and syntax.path_of(statement.subject):
        ladder = _ladder(statement.subject, statement.cases)
        return [ast.copy_location(ladder[0], statement)] if ladder and isinstance(ladder[0], ast.If) else None
    if isinstance(statement, ast.If) and (named := _evaluated_first(statement.test)):
        test = syntax.replace(statement.test, {named: syntax.load(named.target.id)}.get)
        return [assign(named.target.id, named.value), syntax.changed(statement, test=test)]
    return None


def with_plain_ifs(block: Block) -> Block:
    def choose(node: ast.AST) -> Block | ast.AST | None:
        if isinstance(node, names.Function | ast.expr):
            return node
        plain = as_plain_if(node)
        return with_plain_ifs(plain) if plain else None

    result: Block = syntax.replace(block, choose)
    return result


def _evaluated_first(test: ast.expr) -> ast.NamedExpr | None:
    match test:
        case ast.NamedExpr():
            return test
        case ast.Compare(first) | ast.BinOp(first) | ast.UnaryOp(_, first) | ast.BoolOp(_, [first, *_]):
            return _evaluated_first(first)
    return None


def _ladder(subject: ast.expr, cases: list[ast.match_case]) -> Block | None:
    if not cases:
        return []
    pattern, guard, body = cases[0].pattern, cases[0].guard, cases[0].body
    options = pattern.patterns if isinstance(pattern, ast.MatchOr) else [pattern]
    values = [option.value for option in options if isinstance(option, ast.MatchValue)]
    is_wildcard = isinstance(pattern, ast.MatchAs) and not (pattern.name or pattern.pattern)
    if is_wildcard and not guard:
        return body
    rest = _ladder(subject, cases[1:])
    if rest is None or not (is_wildcard or len(values) == len(options)):
        return None
    equal: list[ast.expr] = [ast.copy_location(ast.Compare(subject, [ast.Eq()], [value]), value) for value in values]
    tests = [
        *([ast.copy_location(ast.BoolOp(ast.Or(), equal), pattern)] if equal[1:] else equal),
        *filter(None, [guard]),
    ]
    return [
        ast.If(tests[0] if len(tests) == 1 else ast.copy_location(ast.BoolOp(ast.And(), tests), pattern), body, rest)
    ]
