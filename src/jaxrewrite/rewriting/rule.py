"""What a rule is."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import dataclass

from jaxrewrite.rewriting.site import Rewrite, Site


@dataclass(frozen=True, kw_only=True)
class Rule:
    """A rewrite of one kind of statement.

    `apply` returns None where the rule does not match, and raises `Blocked` where it matches but may not be used.
    """

    name: str
    summary: str
    explanation: str
    example: str
    """A small module that the rule applies to."""
    statements: tuple[type[ast.stmt], ...]
    apply: Callable[[Site], Rewrite | None]
    trigger: Callable[[ast.AST], bool]
    """A cheap test of syntax alone. A function is analysed only if some node in it passes some rule's trigger."""
    sign: str = ""
    """A regular expression. `check` and `migrate` skip a function whose text matches that of no rule."""
    is_promising: Callable[[ast.AST], bool] = lambda _: True
    """A stricter `trigger`. Unless reasons are wanted, `check` and `migrate` skip what does not pass it."""
    traced_only: bool = False
    """Whether `check` and `migrate` want it only in code that may be traced."""
    priority: int = 50
    """Lower is tried first."""
    needs: str = ""
    """The option that turns it on, such as `port`, or `run` if it takes a measured command."""
    prepares: bool = False
    """Whether it goes over the whole function before the other rules, which then need not know what it removes."""
