"""A notebook as one virtual module. Only the `source` of edited cells is ever written back."""

from __future__ import annotations

import bisect
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from jaxrewrite.model import Edit, SourceError
from jaxrewrite.source.lines import Place, apply_edits, split_lines
from jaxrewrite.source.magics import Masked, mask

_SEPARATOR = "pass\n"
"""A statement between cells, which no edit spans."""
_FILLER = re.compile(r"[\s,:]*")
_DECODER = json.JSONDecoder()


@dataclass(frozen=True)
class _Cell:
    number: int
    span: tuple[int, int]
    """Where the value of `source` lies in the JSON text."""
    source: str
    masked: Masked
    first: int
    """The line of the virtual module on which `masked.lines` begins."""


@dataclass(frozen=True)
class Notebook:
    path: str
    json: str
    text: str
    cells: tuple[_Cell, ...]
    unparsed: tuple[tuple[Place, str], ...]
    """Code cells that are left out because they do not parse, with the cause."""

    @classmethod
    def parse(cls, text: str, path: str) -> Notebook:
        cells: list[_Cell] = []
        lines: list[str] = []
        unparsed: list[tuple[Place, str]] = []
        for number, span, source in _code_cells(text, path):
            try:
                masked = mask([line.rstrip("\r\n") + "\n" for line in split_lines(source)])
            except SyntaxError as error:
                unparsed.append((Place(error.lineno or 1, number), error.msg))
                continue
            if masked and masked.lines:
                lines += [_SEPARATOR] * bool(lines)
                cells.append(_Cell(number, span, source, masked, len(lines) + 1))
                lines += masked.lines
        return cls(path, text, "".join(lines), tuple(cells), tuple(unparsed))

    def place(self, line: int) -> Place:
        cell = self._cell_at(line)
        return Place(line - cell.first + 1 + cell.masked.skipped, cell.number)

    def json_line(self, line: int) -> int:
        start, stop = self._cell_at(line).span
        inside = min(self.place(line).line, self.json.count("\n", start, stop))
        return self.json.count("\n", 0, start) + 1 + inside

    def edited(self, edits: Sequence[Edit]) -> str:
        """The JSON text after edits to the virtual module."""
        by_cell: dict[int, list[Edit]] = defaultdict(list)
        for edit in edits:
            cell = self._cell_at(edit.start)
            replaced = range(edit.start - cell.first, edit.stop - cell.first)
            if replaced.stop > len(cell.masked.lines) or not cell.masked.hidden.isdisjoint(replaced):
                cause = f"the rewrite at {self.place(edit.start)} would cross a magic or the end of the cell"
                raise SourceError(self.path, cause)
            shift = cell.masked.skipped + 1
            by_cell[cell.number].append(Edit(replaced.start + shift, replaced.stop + shift, edit.text))
        text = self.json
        for cell in reversed(self.cells):
            if cell.number in by_cell:
                start, stop = cell.span
                source = _edited_source(cell.source, by_cell[cell.number])
                text = text[:start] + _dumped_like(text[start:stop], source) + text[stop:]
        return text

    def _cell_at(self, line: int) -> _Cell:
        return self.cells[max(bisect.bisect_right(self.cells, line, key=lambda cell: cell.first) - 1, 0)]


def _edited_source(source: str, edits: list[Edit]) -> str:
    newline = "\r\n" if "\r\n" in source else "\n"
    edits = [Edit(edit.start, edit.stop, edit.text.replace("\n", newline)) for edit in edits]
    if source.endswith("\n"):
        return apply_edits(source, edits)
    return apply_edits(source + newline, edits).rstrip("\r\n")


def _dumped_like(old: str, source: str) -> str:
    """`source` as JSON, laid out as the value `old` was."""
    escaped = old.isascii() and "\\u" in old
    if old.startswith('"'):
        return json.dumps(source, ensure_ascii=escaped)
    items = [json.dumps(line, ensure_ascii=escaped) for line in split_lines(source)]
    inner = old[1:-1]
    lead, trail = inner[: len(inner) - len(inner.lstrip())], inner[len(inner.rstrip()) :]
    comma = "," + (lead or (" " if '", "' in old else ""))
    return f"[{lead}{comma.join(items)}{trail}]"


def _code_cells(text: str, path: str) -> Iterator[tuple[int, tuple[int, int], str]]:
    try:
        notebook = json.loads(text)
    except json.JSONDecodeError as error:
        raise SourceError(path, f"is not valid JSON, as a notebook must be: {error.msg}", error.lineno) from None
    except (RecursionError, ValueError):
        raise SourceError(path, "holds JSON that is too deeply nested or too large to read") from None
    if not isinstance(notebook, dict) or not isinstance(notebook.get("cells"), list):
        raise SourceError(path, "has no list of cells; only notebook format 4 is supported")
    if not _is_python(notebook.get("metadata")):
        return
    cells_start = _members(text, text.index("{"))["cells"][0]
    for number, (cell, start, _) in enumerate(_values(text, cells_start), 1):
        if not isinstance(cell, dict) or "cell_type" not in cell:
            raise SourceError(path, f"cell {number} has no cell_type")
        if cell["cell_type"] != "code":
            continue
        source = cell.get("source")
        parts: list[Any] = source if isinstance(source, list) else [source]
        if not all(isinstance(part, str) for part in parts):
            raise SourceError(path, f"the source of cell {number} is not text")
        yield number, _members(text, start)["source"], "".join(parts)


def _is_python(metadata: Any) -> bool:
    for section, key in (("kernelspec", "language"), ("language_info", "name")):
        found = metadata.get(section) if isinstance(metadata, dict) else None
        if isinstance(found, dict) and isinstance(found.get(key), str):
            return "python" in found[key].lower()
    return True


def _values(text: str, start: int) -> Iterator[tuple[Any, int, int]]:
    """Each value, with its span, in the valid JSON array or object that opens at `start`. Keys count too."""
    position = start + 1
    while (gap := _FILLER.match(text, position)) and text[gap.end()] not in "]}":
        value, position = _DECODER.raw_decode(text, gap.end())
        yield value, gap.end(), position


def _members(text: str, start: int) -> dict[str, tuple[int, int]]:
    values = _values(text, start)
    return {key[0]: value[1:] for key, value in zip(values, values, strict=True)}
