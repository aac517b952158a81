"""The editor's open files and notebooks, kept up to date from its notifications."""

from __future__ import annotations

from urllib.parse import unquote

from lsprotocol import types
from pygls.workspace import Workspace

from jaxrewrite.lsp.snapshots import Part, Snapshot
from jaxrewrite.source import split_lines


class Buffers(Workspace):
    def update_text_document(
        self, text_doc: types.VersionedTextDocumentIdentifier, change: types.TextDocumentContentChangeEvent
    ) -> None:
        # pygls also ends lines at form feeds and Unicode separators, and then edits the wrong line.
        document = self.text_documents.get(unquote(text_doc.uri))
        if document is None:
            return
        if isinstance(change, types.TextDocumentContentChangePartial):
            lines = split_lines(document.source)
            start, end = (self._offset(lines, position) for position in (change.range.start, change.range.end))
            text = document.source[:start] + change.text + document.source[end:]
            change = types.TextDocumentContentChangeWholeDocument(text)
        super().update_text_document(text_doc, change)

    def _offset(self, lines: list[str], position: types.Position) -> int:
        offset, units = sum(map(len, lines[: position.line])), 0
        for character in "".join(lines[position.line : position.line + 1]).rstrip("\r\n"):
            if units >= position.character:
                break
            offset, units = offset + 1, units + self.position_codec.client_num_units(character)
        return offset

    def owner_of(self, uri: str) -> str | None:
        """The URI of the open file, or of the notebook that holds the cell."""
        notebook = self.get_notebook_document(cell_uri=uri) or self.get_notebook_document(notebook_uri=uri)
        owner = notebook or self.text_documents.get(unquote(uri))
        return owner.uri if owner else None

    def snapshots(self) -> list[Snapshot]:
        """Of every open file and notebook."""
        owners = dict.fromkeys(self.owner_of(document.uri) for document in self.text_documents.values())
        return [snapshot for uri in owners if uri and (snapshot := self.snapshot(uri))]

    def snapshot(self, uri: str) -> Snapshot | None:
        """What an open file or notebook holds now."""
        notebook = self.get_notebook_document(notebook_uri=uri)
        cells = notebook.cells if notebook else ()
        code = [cell.document for cell in cells if cell.kind == types.NotebookCellKind.Code]
        documents = [self.text_documents.get(unquote(member)) for member in (code if notebook else [uri])]
        parts = tuple(
            Part(document.uri, document.version, document.source)
            for document in documents
            if document is not None and (notebook is None or document.language_id == "python")
        )
        return Snapshot(uri, parts, notebook is not None, self.position_codec) if parts or notebook else None
