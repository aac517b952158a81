"""Splits a loop's body into the test that ends the loop and what happens then."""

from __future__ import annotations

import ast
from collections.abc import Container, Iterator
from dataclasses import dataclass

from jaxrewrite.api import Block, names, syntax
from jaxrewrite_transforms.shared.predication.exits import folded


@dataclass(frozen=True)
class Paths:
    """A body in which every path ends by leaving the loop or by going on to the next step."""

    tree: Block

    @staticmethod
    def of(body: Block) -> Paths:
        return Paths(folded(body, lambda leave: [leave] if isinstance(leave, ast.Return | ast.Break) else []))

    @property
    def opening(self) -> Block:
        """The statements that every step starts with."""
        return _split(self.tree)[0]

    def going_on(self) -> Block:
        """The statements on the paths that do not leave."""
        return list(_going_on(self.tree))

    def test(self) -> ast.expr | bool | None:
        """Whether a step leaves, as one expression of what `opening` computes. None if it takes more than that."""
        return _test(_split(self.tree)[1])

    def deciding(self, flag: str) -> Block:
        """The body with no other result than to set `flag` to whether it leaves."""
        return _deciding(self.tree, flag)

    def leaving(self, static: Container[ast.expr]) -> Block:
        """What a step that is known to leave does after `opening`, without its `break`.

        The `static` tests stay, since the code under them may not even trace where they fail.
        """
        return _leaving(_split(self.tree)[1], static)


def _split(block: Block) -> tuple[Block, Block]:
    cut = next((k for k, statement in enumerate(block) if syntax.loop_exits([statement])), len(block))
    return block[:cut], block[cut:]


def _going_on(block: Block) -> Iterator[ast.stmt]:
    if names.always_leaves(block):
        return
    opening, rest = _split(block)
    yield from opening
    for branch in rest:
        assert isinstance(branch, ast.If)
        yield from (*_going_on(branch.body), *_going_on(branch.orelse))


def _test(block: Block) -> ast.expr | bool | None:
    if names.always_leaves(block) or not syntax.loop_exits(block):
        return names.always_leaves(block)
    if not isinstance(branch := block[0], ast.If):
        return None
    yes, no = _test(branch.body), _test(branch.orelse)
    negated = (
        branch.test.operand
        if isinstance(branch.test, ast.UnaryOp) and isinstance(branch.test.op, ast.Not)
        else ast.UnaryOp(ast.Not(), branch.test)
    )
    if isinstance(yes, bool) and isinstance(no, bool):
        return branch.test if yes else negated
    if isinstance(yes, bool) and isinstance(no, ast.expr):
        return ast.BoolOp(ast.Or(), [branch.test, no]) if yes else ast.BoolOp(ast.And(), [negated, no])
    if isinstance(no, bool) and isinstance(yes, ast.expr):
        return ast.BoolOp(ast.Or(), [negated, yes]) if no else ast.BoolOp(ast.And(), [branch.test, yes])
    return None


def _deciding(block: Block, flag: str) -> Block:
    if names.always_leaves(block) or not syntax.loop_exits(block):
        return [ast.Assign([ast.Name(flag, ast.Store())], ast.Constant(names.always_leaves(block)))]
    opening, (branch,) = _split(block)
    assert isinstance(branch, ast.If)
    return [*opening, syntax.changed(branch, body=_deciding(branch.body, flag), orelse=_deciding(branch.orelse, flag))]


def _leaving(block: Block, static: Container[ast.expr]) -> Block:
    opening, rest = _split(block)
    if not rest or not isinstance(branch := rest[0], ast.If):
        return [*opening, *(leave for leave in rest if isinstance(leave, ast.Return))]
    leaves = [bool(syntax.loop_exits(arm)) for arm in (branch.body, branch.orelse)]
    arms = [
        _leaving(arm, static) if left else [] for arm, left in zip((branch.body, branch.orelse), leaves, strict=True)
    ]
    needs_test = branch.test in static and bool(names.reads([*arms[0], *arms[1]]) - {"jnp", "np"})
    if all(leaves) and list(map(syntax.text, arms[0])) == list(map(syntax.text, arms[1])):
        return [*opening, *arms[0]]
    if not all(leaves) and not needs_test:
        return [*opening, *arms[0], *arms[1]]
    return [*opening, syntax.changed(branch, body=arms[0] or [ast.Pass()], orelse=arms[1])]
