"""The fix for all that fails under a `jit` in another file, as one edit of several files."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from lsprotocol import types

from jaxrewrite.lsp.analysis import View
from jaxrewrite.lsp.snapshots import Part, Snapshot, path_of
from jaxrewrite.model import Finding, SourceError
from jaxrewrite.rewriting import Asked, Engine, line_edits
from jaxrewrite.source import Document


class CannotApply(Exception):
    """An action has no edit. The text tells the user why."""


def is_traced_from_elsewhere(view: View, finding: Finding) -> bool:
    here = view.snapshot.document.path
    return finding.traced_from is not None and Path(finding.traced_from[0]).resolve() != Path(here).resolve()


def edit_of_all_files(view: View, line: int, opened: Sequence[Snapshot], *, versioned: bool) -> types.WorkspaceEdit:
    """The engine reads the other files from disk, so it raises `CannotApply` if one that it edits is unsaved."""
    own = view.snapshot.document
    engine = Engine([Asked(own.path, own.text, replace(view.config.options, follow=True))], spreads=True)
    changes = (change for proposal in engine.proposals().values() for change in proposal.changes)
    fixing = (change for change in changes if (own.path, line) in (finding.place for finding in change.findings))
    best = next((one for change in fixing for one in change.candidates() if view.allows(one)), None)
    if best is None:
        raise CannotApply("no safe rewrite covers all of the files; `jaxrewrite rewrite` on this one says why")
    others, edits = {document.path: document for document in engine.other_documents()}, []
    for patch in best.patches:
        snapshot = view.snapshot if patch.path == own.path else _as_saved(others[patch.path], view, opened)
        try:
            edits.append(snapshot.workspace_edit(line_edits(snapshot.document.text, [patch]), versioned=versioned))
        except SourceError as error:
            raise CannotApply(str(error)) from None
    if versioned:
        return types.WorkspaceEdit(document_changes=[one for edit in edits for one in edit.document_changes or ()])
    return types.WorkspaceEdit(changes={uri: rows for edit in edits for uri, rows in (edit.changes or {}).items()})


def _as_saved(document: Document, view: View, opened: Sequence[Snapshot]) -> Snapshot:
    name = os.path.basename(document.path)
    buffers = [snapshot for snapshot in opened if _is_same_file(path_of(snapshot.uri), document.path)]
    if any(snapshot.document.text != document.text for snapshot in buffers):
        raise CannotApply(f"the fix also edits {name}, which has unsaved changes; save it and try again")
    if buffers:
        return buffers[0]
    if document.notebook:
        raise CannotApply(f"the fix also edits the notebook {name}; open it and try again")
    uri = _beside(Path(view.snapshot.document.path), Path(document.path).resolve()).as_uri()
    source = document.script.source if document.script else document.text
    return Snapshot(uri, (Part(uri, None, source),), False, view.snapshot.codec)


def _is_same_file(path: str | None, other: str) -> bool:
    """The editor may know it by another name: through a link, or in other capitals."""
    with contextlib.suppress(OSError):
        return path is not None and os.path.samefile(path, other)
    return False


def _beside(known: Path, real: Path) -> Path:
    """Through the same links as a file that the editor has open, or it would open a second buffer for this one."""
    for folder in known.absolute().parents:
        if real.is_relative_to(folder.resolve()):
            return folder / real.relative_to(folder.resolve())
    return real
