"""Finds the smallest edits that turn a block into its rewritten form. Untouched statements keep their bytes."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from jaxrewrite.emit.render import Comment, Layout, comments_in, render
from jaxrewrite.language.names import walk
from jaxrewrite.language.parsing import module_tree
from jaxrewrite.language.syntax import BLOCK_FIELDS, Block, blocks_of, changed, header_of, is_generated
from jaxrewrite.model import Edit
from jaxrewrite.source.lines import first_line


def last_line(statement: ast.stmt) -> int:
    return statement.end_lineno or statement.lineno


def indent_of(statement: ast.stmt, layout: Layout) -> str:
    line = layout.lines[statement.lineno - 1]
    return line[: len(line) - len(line.lstrip(" \t"))]


@dataclass
class _Hunk:
    """New statements, in the place of some lines."""

    added: Block
    replaced: range
    indent: str
    comments: list[Comment] = field(default_factory=list)


def splice(old: Block, new: Block, layout: Layout) -> Iterator[Edit]:
    parts = list(_parts(old, new, layout))
    _share_out_comments([part for part in parts if isinstance(part, _Hunk)], layout)
    for part in parts:
        if isinstance(part, _Hunk):
            body = render(part.added, part.replaced, part.indent, layout, sorted(part.comments))
            start, stop = part.replaced.start, part.replaced.stop
            was_a_paragraph = not body and _is_blank(start - 1, layout) and _is_blank(stop, layout)
            part = Edit(start, stop + was_a_paragraph, _spaced(body, part.added, part.replaced, part.indent, layout))
        yield part


def _share_out_comments(hunks: list[_Hunk], layout: Layout) -> None:
    """A statement that has moved into a function somewhere else takes along those above it and beside it."""
    homes = {
        statement.lineno: hunk
        for hunk in hunks
        for function in hunk.added
        if isinstance(function, ast.FunctionDef)
        for statement in walk(function)
        if hasattr(statement, "lineno") and statement.lineno not in hunk.replaced
    }

    for hunk in hunks:
        start = hunk.replaced.start
        while hunk.replaced and hunk.replaced.start in homes and _is_comment(start - 1, layout):
            start -= 1
        hunk.replaced = range(start, hunk.replaced.stop)
        for comment in comments_in(layout.lines, hunk.replaced):
            code = (
                n
                for n in hunk.replaced
                if n >= comment[0] and layout.lines[n - 1].strip() and not _is_comment(n, layout)
            )
            homes.get(next(code, 0), hunk).comments.append(comment)


def _is_blank(number: int, layout: Layout) -> bool:
    return 0 < number <= len(layout.lines) and not layout.lines[number - 1].strip()


def _is_comment(number: int, layout: Layout) -> bool:
    return number > 1 and layout.lines[number - 1].lstrip().startswith("#")


def _parts(old: Block, new: Block, layout: Layout) -> Iterator[Edit | _Hunk]:
    indent = indent_of(old[0], layout)
    done_old = done_new = 0
    for at_old, at_new in [*_pairs(old, new, layout), (len(old), len(new))]:
        removed, added = old[done_old:at_old], new[done_new:at_new]
        if removed or added:
            start = (
                first_line(removed[0]) if removed else last_line(old[at_old - 1]) + 1 if at_old else first_line(old[0])
            )
            is_helper = not removed and at_old == 0 and isinstance(old[0], ast.FunctionDef)
            while is_helper and _is_comment(start - 1, layout):
                start -= 1  # What stands above a function is about that, and not about its helper.
            replaced = range(start, last_line(removed[-1]) + 1 if removed else start)
            if removed and not added and not at_new and at_old < len(old):
                filled = (n for n in range(replaced.stop, first_line(old[at_old])) if layout.lines[n - 1].strip())
                replaced = range(start, next(filled, first_line(old[at_old])))  # A block starts with no blank line.
            yield _Hunk(added or ([] if new else [ast.Pass()]), replaced, indent)
        if at_old < len(old) and old[at_old] is not new[at_new]:
            yield from _inside(old[at_old], new[at_new], layout)
        done_old, done_new = at_old + 1, at_new + 1


def _spaced(body: str, added: Block, replaced: range, indent: str, layout: Layout) -> str:
    """With the blank lines that black wants around a function at either end."""
    gap = "\n" if indent else "\n\n"
    before = layout.lines[replaced.start - 2].strip() if replaced.start > 1 else ""
    after = layout.lines[replaced.stop - 1].strip() if replaced.stop <= len(layout.lines) else ""
    opens_function = before.endswith(":") and not re.match(r"(if|elif|else|for|while|with|try)\b", before)
    if added and isinstance(added[0], ast.FunctionDef) and before and not before.startswith("#") and not opens_function:
        body = gap + body
    is_before_one = indent and not replaced and after.startswith("def ")
    return body + gap if added and after and (isinstance(added[-1], ast.FunctionDef) or is_before_one) else body


def _pairs(old: Block, new: Block, layout: Layout) -> list[tuple[int, int]]:
    """The positions of the statements that stay, as they are or with changes inside."""
    positions = {(statement.lineno, statement.col_offset): k for k, statement in enumerate(old)}
    pairs: list[tuple[int, int]] = []
    for at_new, statement in enumerate(new):
        at_old = None if is_generated(statement) else positions.get((statement.lineno, statement.col_offset))
        if at_old is not None and (not pairs or at_old > pairs[-1][0]) and _stays(old[at_old], statement, layout):
            pairs.append((at_old, at_new))
    # Statements joined by semicolons stay or go together.
    while broken := [pair for pair in pairs if not _line_stays(pair, old, pairs)]:
        pairs = [pair for pair in pairs if pair not in broken]
    return pairs


def _line_stays(pair: tuple[int, int], old: Block, pairs: list[tuple[int, int]]) -> bool:
    at_old, at_new = pair
    joined_before = at_old > 0 and last_line(old[at_old - 1]) == old[at_old].lineno
    joined_after = at_old + 1 < len(old) and last_line(old[at_old]) == old[at_old + 1].lineno
    return (not joined_before or (at_old - 1, at_new - 1) in pairs) and (
        not joined_after or (at_old + 1, at_new + 1) in pairs
    )


def _stays(old: ast.stmt, new: ast.stmt, layout: Layout) -> bool:
    if old is new:
        return True
    if type(old) is not type(new) or not blocks_of(old):
        return False
    for name in old._fields:
        mine, theirs = getattr(old, name, None), getattr(new, name, None)
        if name == "decorator_list" and len(theirs or []) >= len(mine or []):
            continue
        if name not in (*BLOCK_FIELDS, "handlers", "cases") and mine != theirs and not _header_lines(old, layout):
            return False
    return all(
        before == after or (before and after and _starts_line(before[0], layout))
        for before, after in zip(blocks_of(old), blocks_of(new), strict=True)
    )


def _header_lines(statement: ast.stmt, layout: Layout) -> range:
    """Of a loop or an `if` that has them to itself, and so can get another while its body keeps its bytes."""
    if not (isinstance(statement, ast.For | ast.While | ast.If) and _starts_line(statement.body[0], layout)):
        return range(0)
    above = range(statement.lineno, first_line(statement.body[0]))
    last = max(n for n in above if layout.lines[n - 1].strip() and not _is_comment(n, layout))
    is_elif = layout.lines[statement.lineno - 1].lstrip().startswith("elif")
    return range(0) if is_elif else range(statement.lineno, last + 1)


def _starts_line(statement: ast.stmt, layout: Layout) -> bool:
    return not layout.lines[statement.lineno - 1].encode()[: statement.col_offset].strip()


def _decorators(decorators: list[ast.expr], replaced: range, indent: str, layout: Layout) -> str:
    stub = changed(module_tree("def f(): pass").body[0], decorator_list=decorators)
    comments = render([], replaced, indent, layout)
    return comments + "".join(render([stub], range(0), indent, layout).splitlines(keepends=True)[:-2])


def _inside(old: ast.stmt, new: ast.stmt, layout: Layout) -> Iterator[Edit | _Hunk]:
    if isinstance(old, ast.FunctionDef) and isinstance(new, ast.FunctionDef):
        indent = indent_of(old, layout)
        for before_it, after_it in zip(old.decorator_list, new.decorator_list, strict=False):
            if before_it is not after_it:
                lines = range(before_it.lineno, (before_it.end_lineno or 0) + 1)
                yield Edit(lines.start, lines.stop, _decorators([after_it], lines, indent, layout))
        if added := new.decorator_list[len(old.decorator_list) :]:
            yield Edit(old.lineno, old.lineno, _decorators(added, range(0), indent, layout))
    if header_of(old) != header_of(new) and (lines := _header_lines(old, layout)):
        shell = render([changed(new, body=[ast.Pass()], orelse=[])], lines, indent_of(old, layout), layout)
        yield Edit(lines.start, lines.stop, "".join(shell.splitlines(keepends=True)[:-1]))
    for before, after in zip(blocks_of(old), blocks_of(new), strict=True):
        if before == after:
            continue
        is_elif = layout.lines[before[0].lineno - 1].lstrip().startswith("elif") and isinstance(before[0], ast.If)
        if is_elif and not (len(after) == 1 and _pairs(before, after, layout)):
            indent, replaced = indent_of(old, layout), range(before[0].lineno, last_line(before[0]) + 1)
            yield Edit(
                replaced.start,
                replaced.stop,
                f"{indent}else:\n" + render(after, replaced, indent + layout.unit, layout),
            )
        else:
            yield from _parts(before, after, layout)
