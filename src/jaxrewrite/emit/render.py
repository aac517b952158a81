"""Turns new statements into formatted text that keeps the comments and literals of the lines that they replace."""

from __future__ import annotations

import ast
import contextlib
import io
import json
import re
import tokenize
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from jaxrewrite.language.names import children, walk
from jaxrewrite.language.parsing import NEWER
from jaxrewrite.language.syntax import Block, blocks_of, changed, header_of, is_generated, load, replace, text

BLACK_INDENT = "    "
Comment = tuple[int, str, bool]
"""Its line, its text, and whether it follows code."""


@dataclass(frozen=True)
class Layout:
    lines: Sequence[str]
    """The whole file."""
    line_length: int
    unit: str
    """One level of indentation."""


def render(block: Block, replaced: range, indent: str, layout: Layout, comments: list[Comment] | None = None) -> str:
    """The text that takes the place of the lines in `replaced`, with `\\n` for line ends. By default it has their
    comments."""
    comments = list(comments_in(layout.lines, replaced)) if comments is None else comments
    if not block:
        return "".join(f"{indent}{comment}\n" for _, comment, _ in comments)
    printer = _Printer(block, comments, replaced, layout, len(indent.expandtabs(4)))
    # Black sees one dummy level at most, and the real indentation comes off the line length.
    dummy = "if _:\n" if indent else ""
    source = dummy + "".join(printer.block(block, BLACK_INDENT if indent else ""))
    if NEWER in source:
        raise ValueError("it holds syntax that is newer than this Python")
    width = layout.line_length - len(indent.expandtabs(4)) + (4 if indent else 0)
    formatted = _black(source, max(width, 40)).removeprefix(dummy).lstrip("\n")
    result = "".join(_indented(line, indent, layout.unit) for line in formatted.splitlines(keepends=True))
    return re.sub(r"_long_string_(\d+)_", lambda found: printer.long_strings[int(found[1])], result)


def _black(source: str, width: int) -> str:
    import black

    return black.format_str(source, mode=black.Mode(line_length=width, string_normalization=False))


def _indented(line: str, indent: str, unit: str) -> str:
    levels = (len(line) - len(line.lstrip(" "))) // 4 - bool(indent)
    return indent + unit * levels + line.lstrip(" ") if line.strip() else "\n"


def comments_in(lines: Sequence[str], replaced: range) -> Iterator[Comment]:
    for number, token in _tokens(lines, replaced):
        if token.type == tokenize.COMMENT:
            yield number, token.string.rstrip(), not lines[number - 1].lstrip().startswith("#")


def _bracketed_comments(lines: Sequence[str], replaced: range) -> Iterator[tuple[int, int]]:
    """The line of each comment between brackets, and the line on which the outermost of those opens."""
    opened: list[int] = []
    for number, token in _tokens(lines, replaced):
        if token.type == tokenize.OP:
            opened = [*opened, number] if token.string in "([{" else opened[:-1] if token.string in ")]}" else opened
        elif token.type == tokenize.COMMENT and opened[1:]:
            yield number, opened[1]


def _tokens(lines: Sequence[str], replaced: range) -> Iterator[tuple[int, tokenize.TokenInfo]]:
    # Inside brackets, the tokenizer does not mind how the lines are indented.
    source = "(\n" + "".join(lines[number - 1].rstrip("\r\n") + "\n" for number in replaced) + ")"
    with contextlib.suppress(tokenize.TokenError):
        for token in tokenize.generate_tokens(io.StringIO(source).readline):
            yield replaced.start + token.start[0] - 2, token


def _statements(block: Block) -> Iterator[ast.stmt]:
    for statement in block:
        yield statement
        for inner in blocks_of(statement):
            yield from _statements(inner)


class _Printer:
    def __init__(self, block: Block, comments: list[Comment], replaced: range, layout: Layout, margin: int) -> None:
        self.layout, self.margin, self.replaced = layout, margin, replaced
        self.long_strings: list[str] = []
        self.comments: dict[ast.stmt, list[tuple[str, bool]]] = defaultdict(list)
        everywhere = {statement: self._origins(statement) for statement in _statements(block)}
        nearby = {statement: {n for n in lines if n in replaced} for statement, lines in everywhere.items()}
        self.as_written = dict(self._with_inner_comments(block, comments))
        inside = {number for one in self.as_written for number in range(one.lineno, one.end_lineno or 0)}
        starts, has_code = dict(_bracketed_comments(layout.lines, replaced)), set().union(*nearby.values())
        for number, comment, trailing in (comment for comment in comments if comment[0] not in inside):
            origins = nearby if number in replaced else everywhere
            # If its own part of a statement is gone, it stays with the rest of that statement.
            earlier = has_code.intersection(range(starts.get(number, number + 1), number + 1))
            number = max(earlier, default=number)
            distances = {
                s: min(n - number for n in lines if n >= number)
                for s, lines in origins.items()
                if max(lines, default=0) >= number
            }
            exact = [s for s, distance in distances.items() if distance == 0]
            owner = min(distances, key=lambda s: (distances[s], is_generated(s)), default=block[-1])
            heads_all = number == replaced.start and not exact
            self.comments[block[0] if heads_all else owner].append((comment, trailing and bool(exact)))

    def _origins(self, statement: ast.stmt) -> set[int]:
        nodes = [statement, *walk(header_of(statement))]
        ends = [] if blocks_of(statement) else [getattr(statement, "end_lineno", 0)]
        return set(filter(None, (*(getattr(node, "lineno", 0) for node in nodes), *ends)))

    def _with_inner_comments(
        self, nodes: Iterable[ast.AST], comments: list[Comment]
    ) -> Iterator[tuple[ast.stmt | ast.Call, str]]:
        """The user's text of each statement or call that has only moved, if comments stand between its lines."""
        for node in nodes:
            is_simple = isinstance(node, ast.Call) or (isinstance(node, ast.stmt) and not blocks_of(node))
            if is_simple and isinstance(node, ast.stmt | ast.Call) and not is_generated(node):
                if not any(node.lineno <= number < (node.end_lineno or 0) for number, _, _ in comments):
                    continue
                strings = (part for part in walk(node) if isinstance(part, ast.Constant | ast.JoinedStr))
                if not any("\n" in self._spelt(part) for part in strings) and (spelt := self._unchanged(node)):
                    yield node, spelt
                    continue
            if not isinstance(node, ast.JoinedStr):
                yield from self._with_inner_comments(children(node), comments)

    def _spelt(self, node: ast.expr | ast.stmt) -> str:
        """The text at its place in the file."""
        if is_generated(node):
            return ""
        rows = [line.encode() for line in self.layout.lines[node.lineno - 1 : node.end_lineno]]
        rows[-1] = rows[-1][: node.end_col_offset]
        rows[0] = rows[0][node.col_offset :]
        return b"".join(rows).decode(errors="replace").replace("\r\n", "\n")

    def _unchanged(self, node: ast.expr | ast.stmt) -> str:
        """The same, or nothing if a rule has changed the node."""
        spelt = self._spelt(node)
        with contextlib.suppress(SyntaxError):
            return spelt if text(ast.parse(spelt)) == text(node) else ""
        return ""

    def block(self, block: Block, indent: str) -> Iterator[str]:
        for position, statement in enumerate(block):
            if position and self._opens_a_paragraph(statement):
                yield "\n"
            yield from self._statement(statement, indent)
        if not block:
            yield f"{indent}pass\n"

    def _opens_a_paragraph(self, statement: ast.stmt) -> bool:
        """Whether the user left a blank line above it, or above its comments."""
        above = reversed(range(getattr(statement, "lineno", 0) - 1))
        lines = (self.layout.lines[index].strip() for index in above)
        return not next((line for line in lines if not line.startswith("#")), "top of the file")

    def _statement(self, statement: ast.stmt, indent: str, word: str = "if") -> Iterator[str]:
        plain = isinstance(statement, ast.If | ast.For | ast.While | ast.FunctionDef | ast.With)
        shell = (
            changed(statement, body=[ast.Pass()], **({"orelse": []} if hasattr(statement, "orelse") else {}))
            if plain
            else statement
        )
        lines = (self.as_written.get(statement) or self._text(shell)).split("\n")[: -1 if plain else None]
        if isinstance(statement, ast.If):
            lines[0] = word + lines[0][2:]
        comments = self.comments.pop(statement, [])
        room = self.layout.line_length - self.margin - len(indent) + 2 - len(lines[-1])
        if comments and comments[-1][1] and len(comments[-1][0]) <= room:
            lines[-1] += "  " + comments.pop()[0]
        yield from (f"{indent}{line}\n" for line in [*(comment for comment, _ in comments), *lines])
        if plain:
            body, *rest = blocks_of(statement)
            yield from self.block(body, indent + BLACK_INDENT)
            if isinstance(statement, ast.If) and len(rest[0]) == 1 and isinstance(rest[0][0], ast.If):
                yield from self._statement(rest[0][0], indent, "elif")
            elif rest and rest[0]:
                yield f"{indent}else:\n"
                yield from self.block(rest[0], indent + BLACK_INDENT)

    def _text(self, statement: ast.stmt) -> str:
        statement = replace(statement, self._literal)
        value = getattr(statement, "value", None)
        if isinstance(statement, ast.Assign | ast.Return) and isinstance(value, ast.Tuple) and len(value.elts) > 1:
            statement = changed(statement, value=load(text(value)[1:-1]))
        return text(statement)

    def _literal(self, node: ast.AST) -> ast.AST | None:
        """A stand-in that prints as the user spelt a literal, or a call with comments in it."""
        if isinstance(node, ast.Call) and node in self.as_written:
            return load(self.as_written[node])
        if isinstance(node, ast.JoinedStr):
            spelt = self._unchanged(node)
            return load(spelt) if spelt and "\n" not in spelt else node
        if isinstance(node, ast.BoolOp) and len(node.values) > 2:
            # `ast.unparse` puts needless brackets around the later comparisons.
            values = [replace(value, self._literal) for value in node.values]
            return changed(node, values=[load(text(v)) if isinstance(v, ast.Compare) else v for v in values])
        if isinstance(node, ast.Call) and [*map(type, node.args)] == [ast.GeneratorExp] and not node.keywords:
            bare = load(text(replace(node.args[0], self._literal))[1:-1])
            return changed(node, func=replace(node.func, self._literal), args=[bare])
        if isinstance(node, ast.Starred) and isinstance(node.value, ast.BinOp):
            return changed(node, value=load(f"({text(replace(node.value, self._literal))})"))
        if not isinstance(node, ast.Constant) or node.value is ...:
            return None
        if is_generated(node):
            return load(json.dumps(node.value)) if isinstance(node.value, str) else None
        spelt = self._spelt(node)
        try:
            if ast.literal_eval(spelt) != node.value:
                return None
        except (SyntaxError, ValueError):
            return None
        if "\n" not in spelt:
            return load(spelt)
        self.long_strings.append(spelt)
        return load(f"_long_string_{len(self.long_strings) - 1}_")
