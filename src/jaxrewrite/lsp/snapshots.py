"""A file or notebook at one moment: the engine's text, and the way back to the editor's positions.

A *line* counts from 1 in the engine's text. A *row* counts from 0 in one file or cell.
"""

from __future__ import annotations

import contextlib
import difflib
import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import unquote

from lsprotocol import types
from pygls.uris import to_fs_path
from pygls.workspace import PositionCodec

from jaxrewrite.model import Edit, SourceError
from jaxrewrite.source import Document, split_lines

BYTE_ORDER_MARK = "\ufeff"


def path_of(uri: str) -> str | None:
    """None for a buffer that has no file."""
    return to_fs_path(uri) if uri.startswith("file:") else None


@dataclass(frozen=True)
class Part:
    """A file, or one cell."""

    uri: str
    version: int | None
    text: str

    @cached_property
    def rows(self) -> list[str]:
        return split_lines(self.text.removeprefix(BYTE_ORDER_MARK))


@dataclass(frozen=True)
class Snapshot:
    uri: str
    parts: tuple[Part, ...]
    is_notebook: bool
    codec: PositionCodec

    @cached_property
    def document(self) -> Document:
        path = path_of(self.uri) or "untitled"
        if not self.is_notebook:
            text = self.parts[0].text.removeprefix(BYTE_ORDER_MARK)
            content = text.encode(errors="replace")
            with contextlib.suppress(SourceError):
                return Document.of_module(path, content, text)
            return Document(path, content, text)
        return Document.of_cells(path, [part.text for part in self.parts])

    @cached_property
    def lines(self) -> list[str]:
        return split_lines(self.document.text)

    @cached_property
    def stamp(self) -> str:
        """Equal for equal contents."""
        contents = json.dumps([(part.uri, part.text) for part in self.parts])
        return hashlib.sha256(contents.encode()).hexdigest()[:16]

    def lines_in(self, uri: str, span: types.Range) -> range:
        """The lines that a selection touches."""
        last = span.end.line - (span.end.character == 0 and span.end.line > span.start.line)
        notebook = self.document.notebook
        if notebook is None:
            return range(span.start.line + 1, last + 2)
        for cell in notebook.cells:
            if unquote(self.parts[cell.number - 1].uri) == unquote(uri):
                shift, end = cell.first - cell.masked.skipped, cell.first + len(cell.masked.lines)
                return range(max(span.start.line + shift, cell.first), min(last + shift + 1, end))
        return range(0)

    def underline(self, line: int, column: int) -> tuple[Part, types.Range]:
        """From a column to the end of its line."""
        place = self.document.place(line)
        part, row = self.parts[(place.cell or 1) - 1], place.line - 1
        end = len(self.lines[line - 1].rstrip())
        if self.document.script and line not in self.document.script.hidden:
            indent = len(part.rows[row].rstrip()) - end
            column, end = column + indent, end + indent
        return part, types.Range(self._position(part, row, min(column, end)), self._position(part, row, end))

    def workspace_edit(self, edits: Sequence[Edit], *, versioned: bool) -> types.WorkspaceEdit:
        """Only rows that differ are replaced. Raises `SourceError` if a notebook cannot hold the edits."""
        if notebook := self.document.notebook:
            cells = json.loads(notebook.edited(edits))["cells"]
            by_part = {
                part: [Edit(1, len(part.rows) + 1, cell["source"])]
                for part, cell in zip(self.parts, cells, strict=True)
                if cell["source"] != part.text
            }
        else:
            by_part = {self.parts[0]: self.document.edits_to_source(edits)}
        narrow = {part: list(self._text_edits(part, own)) for part, own in by_part.items()}
        if not versioned:
            return types.WorkspaceEdit(changes={part.uri: own for part, own in narrow.items()})
        return types.WorkspaceEdit(
            document_changes=[
                types.TextDocumentEdit(types.OptionalVersionedTextDocumentIdentifier(part.uri, part.version), own)
                for part, own in narrow.items()
            ]
        )

    def _text_edits(self, part: Part, edits: Sequence[Edit]) -> Iterator[types.TextEdit]:
        for edit in edits:
            old, new = part.rows[edit.start - 1 : edit.stop - 1], split_lines(edit.text)
            for tag, *rows, new_start, new_stop in difflib.SequenceMatcher(None, old, new).get_opcodes():
                if tag != "equal":
                    start, stop = (self._position(part, edit.start - 1 + row, 0) for row in rows)
                    yield types.TextEdit(types.Range(start, stop), "".join(new[new_start:new_stop]))

    def _position(self, part: Part, row: int, column: int) -> types.Position:
        if row >= len(part.rows) > 0 and not part.rows[-1].endswith(("\r", "\n")):
            row, column = len(part.rows) - 1, len(part.rows[-1])
        mark = BYTE_ORDER_MARK * (row == 0 and part.text.startswith(BYTE_ORDER_MARK))
        before = mark + "".join(part.rows[row : row + 1])[:column]
        return types.Position(row, self.codec.client_num_units(before))
