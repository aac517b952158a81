"""A module or a notebook as the engine sees it, and the way back to its bytes."""

from __future__ import annotations

import codecs
import io
import json
import re
import tokenize
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from jaxrewrite.model import Edit, SourceError
from jaxrewrite.source.files import read_bytes
from jaxrewrite.source.lines import Place, apply_edits
from jaxrewrite.source.notebooks import Notebook
from jaxrewrite.source.scripts import Script

_WIDE_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)


@dataclass(frozen=True)
class Document:
    """`text` is Python source with the file's own line ends and no byte order mark."""

    path: str
    content: bytes
    text: str
    encoding: str = "utf-8"
    notebook: Notebook | None = None
    script: Script | None = None

    @staticmethod
    def of_module(path: str, content: bytes, source: str, encoding: str = "utf-8") -> Document:
        script = Script.of(source, path)
        return Document(path, content, script.text if script else source, encoding, script=script)

    @staticmethod
    def of_cells(path: str, cells: Sequence[str]) -> Document:
        """A notebook that exists only in memory."""
        content = json.dumps({"cells": [{"cell_type": "code", "source": cell} for cell in cells]})
        notebook = Notebook.parse(content, path)
        return Document(path, content.encode(), notebook.text, notebook=notebook)

    def edits_to_source(self, edits: Sequence[Edit]) -> list[Edit]:
        """Edits to a module's `text`, as edits to its file. Raises `SourceError` if the file cannot hold them."""
        return self.script.edits_to_source(edits) if self.script else list(edits)

    def edited(self, edits: Sequence[Edit]) -> bytes:
        """The file's bytes after `edits` to `text`. Raises `SourceError` if the file cannot hold them."""
        if not edits:
            return self.content
        old = self.notebook.json if self.notebook else self.script.source if self.script else self.text
        new = self.notebook.edited(edits) if self.notebook else apply_edits(old, self.edits_to_source(edits))
        try:
            if old.encode(self.encoding) == self.content:
                return new.encode(self.encoding)
        except UnicodeError:
            pass
        raise SourceError(self.path, f"cannot be saved faithfully as {self.encoding}; convert it to UTF-8")

    def place(self, line: int) -> Place:
        """Where the author sees a line of `text`."""
        return self.notebook.place(line) if self.notebook else Place(line)

    def file_line(self, line: int) -> int:
        """The line of the file on disk that holds a line of `text`."""
        return self.notebook.json_line(line) if self.notebook else line


def read_document(path: str | Path) -> Document:
    """Read a module or a notebook. Raises `SourceError`."""
    return load(read_bytes(path), str(path))


def load(content: bytes, path: str) -> Document:
    """Decode a module as Python would, or a notebook if `path` ends in `.ipynb`. Raises `SourceError`."""
    if path.lower().endswith(".ipynb"):
        text = decode_utf8(content, path)
        notebook = Notebook.parse(text, path)
        return Document(path, content, notebook.text, _utf8_flavour(content), notebook)
    _refuse_wide(content, path)
    encoding = _declared_encoding(content, path)
    advice = "; save it as UTF-8, or name its encoding in a coding comment"
    return Document.of_module(path, content, _decode(content, encoding, path, advice), encoding)


def decode_utf8(content: bytes, path: str) -> str:
    """The text of a format that has to be UTF-8, with or without a byte order mark."""
    _refuse_wide(content, path)
    return _decode(content, _utf8_flavour(content), path, "; save it as UTF-8")


def _utf8_flavour(content: bytes) -> str:
    return "utf-8-sig" if content.startswith(codecs.BOM_UTF8) else "utf-8"


def _refuse_wide(content: bytes, path: str) -> None:
    if content.startswith(_WIDE_MARKS):
        raise SourceError(path, "is saved as UTF-16 or UTF-32; save it as UTF-8")
    if b"\0" in content:
        line = content.count(b"\n", 0, content.index(b"\0")) + 1
        raise SourceError(path, "holds a null byte, so it is binary or UTF-16; save it as UTF-8 text", line)


def _declared_encoding(content: bytes, path: str) -> str:
    # Only the coding comment is wanted here: other bad bytes get a message with their line later.
    mark = codecs.BOM_UTF8 if content.startswith(codecs.BOM_UTF8) else b""
    head = re.sub(rb"\r\n?", b"\n", content[len(mark) : 4096]).decode("ascii", "replace")
    try:
        return tokenize.detect_encoding(io.BytesIO(mark + head.encode()).readline)[0]
    except SyntaxError as error:
        raise SourceError(path, f"has a coding comment that cannot be used ({error.msg})", 1) from None


def _decode(content: bytes, encoding: str, path: str, advice: str) -> str:
    try:
        return content.decode(encoding)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        cause = f"byte 0x{error.object[error.start]:02x} is not valid {encoding.removesuffix('-sig')}"
        raise SourceError(path, cause + advice, line) from None
    except (LookupError, UnicodeError):
        raise SourceError(path, f"names {encoding}, which is not a text encoding", 1) from None
