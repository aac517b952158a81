"""Files and notebooks in and out: encodings, line ends, atomic writes, diffs and settings."""

from jaxrewrite.source.diffs import patch, readable_diff
from jaxrewrite.source.discovery import Found, discover, is_excluded, is_test_file, shown_path
from jaxrewrite.source.documents import Document, load, read_document
from jaxrewrite.source.files import read_bytes, replace_file, write_atomically
from jaxrewrite.source.lines import Place, apply_edits, split_lines
from jaxrewrite.source.settings import Settings, load_settings

__all__ = [
    "Document",
    "Found",
    "Place",
    "Settings",
    "apply_edits",
    "discover",
    "is_excluded",
    "is_test_file",
    "load",
    "load_settings",
    "patch",
    "read_bytes",
    "read_document",
    "readable_diff",
    "replace_file",
    "shown_path",
    "split_lines",
    "write_atomically",
]
