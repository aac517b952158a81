"""A run as a tree of calls and loops, whose parts add up to it."""

from __future__ import annotations

import ast
import functools
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from jaxrewrite.language.syntax import function_at
from jaxrewrite.runner.messages import Kind, Spent, Stack
from jaxrewrite.runner.watching import MODULE
from jaxrewrite.source import shown_path
from jaxrewrite.source.lines import first_line
from jaxrewrite.verify.causes import CAUSES
from jaxrewrite.verify.costs import Ledger, main_cause

_NOT_THE_PROGRAMS: tuple[Kind, ...] = ("import", "idle", "recording")
_LIBRARY = "JAX, called from outside the project's files"
_UNSEEN = "starting and ending Python, and other programs"


@dataclass(frozen=True)
class Statement:
    """The path is the real one."""

    path: str
    line: int
    end_line: int
    function: str
    code: str
    """Its first line."""
    is_loop: bool = False

    @property
    def where(self) -> str:
        return f"{shown_path(self.path)}:{self.line}" + f"-{self.end_line}" * self.is_loop


@dataclass
class Node:
    """A statement, with all that it holds and calls. A heading, such as for imports, has none."""

    statement: Statement | None = None
    heading: str = ""
    seconds: float = 0.0
    spent: list[Spent] = field(default_factory=list)
    below: dict[Statement | str, Node] = field(default_factory=dict)

    @property
    def children(self) -> list[Node]:
        """Costliest first, but the program's own time before the rest."""
        return sorted(self.below.values(), key=lambda node: (not node.is_the_programs, -node.seconds))

    @property
    def is_the_programs(self) -> bool:
        return bool(self.spent) and self.spent[0].kind not in _NOT_THE_PROGRAMS

    @property
    def kind(self) -> Kind:
        return main_cause(self.spent)[0] if self.spent else "idle"

    @property
    def is_aside(self) -> bool:
        """Whether most of it ran in other threads and processes."""
        return sum(spent.seconds for spent in self.spent if spent.is_aside) > self.seconds / 2

    def child(self, key: Statement | str) -> Node:
        if key not in self.below:
            self.below[key] = Node(heading=key) if isinstance(key, str) else Node(key)
        return self.below[key]


class Tree:
    def __init__(self, ledger: Ledger, seconds: float) -> None:
        self.ledger, self.root = ledger, Node(seconds=seconds)
        self._around = functools.cache(self._statements_around)
        busy = [spent for spent in ledger.spent if spent.kind != "idle"] + [Spent((), "recording", ledger.overhead)]
        idle = [spent for spent in ledger.spent if spent.kind == "idle" and not spent.is_aside]
        # A parent that waits for its children takes no time of its own.
        left = max(seconds - sum(spent.seconds for spent in busy), 0.0)
        share = min(1.0, left / sum(spent.seconds for spent in idle)) if idle else 0.0
        for spent in (*busy, *(replace(one, seconds=one.seconds * share) for one in idle)):
            self._add(spent)
        self.root.child(_UNSEEN).seconds = max(seconds - sum(node.seconds for node in self.root.below.values()), 0.0)

    def _add(self, spent: Spent) -> None:
        cause, node = CAUSES[spent.kind], self.root
        way: list[Statement | str] = [cause.label] if not cause.loss else [] if spent.stack else [_LIBRARY]
        for key in [*way, *self.way_to(spent.stack)]:
            node = node.child(key)
            node.seconds += spent.seconds
            node.spent.append(spent)

    def way_to(self, stack: Stack) -> list[Statement]:
        """The statement of each line, after the loops around it."""
        return list(dict.fromkeys(statement for path, line in stack for statement in self._around(path, line)))

    def _statements_around(self, path: str, line: int) -> list[Statement]:
        (lines, body), loops, last = self.ledger.files[path], list[tuple[int, int]](), (line, line)
        for node in _holding(body, line):
            last = node.lineno, node.end_lineno or line
            is_loop = isinstance(node, ast.For | ast.While)
            loops = [] if isinstance(node, ast.FunctionDef) else [*loops, last] if is_loop else loops
        return [
            Statement(
                path,
                start,
                end,
                function_at(body, start) or MODULE,
                "".join(lines[start - 1 : start]).strip(),
                is_loop=(start, end) in loops,
            )
            for start, end in dict.fromkeys([*loops, last])
        ]


def _holding(block: list[ast.stmt], line: int) -> Iterator[ast.stmt]:
    """The statements that hold a line, outermost first."""
    for node in block:
        start = first_line(node)
        if start <= line <= (node.end_lineno or 0):
            yield node
            owners = (node, *getattr(node, "handlers", ()), *getattr(node, "cases", ()))
            parts = ("body", "orelse", "finalbody")
            yield from _holding([one for owner in owners for part in parts for one in getattr(owner, part, ())], line)
            return
