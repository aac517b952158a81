"""The fix for all that fails under a `jit` in another file, as one edit of several files."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from lsprotocol import types

from jaxrewrite.engine import Asked, Engine, line_edits
from jaxrewrite.lsp.analysis import View
from jaxrewrite.lsp.snapshots import Part, Snapshot
from jaxrewrite.model import Finding, SourceError
from jaxrewrite.source import Document

Opened = Callable[[str], Snapshot | None]
"""What the editor holds for a URI, if it is open."""


def is_traced_from_elsewhere(view: View, finding: Finding) -> bool:
    here = view.snapshot.document.path
    return finding.traced_from is not None and Path(finding.traced_from[0]).resolve() != Path(here).resolve()


def edit_of_all_files(view: View, line: int, opened: Opened, *, versioned: bool) -> types.WorkspaceEdit | None:
    """None if there is no such fix, or if another file that it edits has unsaved changes."""
    own = view.snapshot.document
    engine = Engine([Asked(own.path, own.text, replace(view.config.options, follow=True))], spreads=True)
    changes = (change for proposal in engine.proposals().values() for change in proposal.changes)
    fixing = (change for change in changes if (own.path, line) in (finding.place for finding in change.findings))
    best = next((one for change in fixing for one in change.candidates() if view.allows(one)), None)
    if best is None:
        return None
    snapshots = {document.path: _as_saved(document, view, opened) for document in engine.other_documents()}
    snapshots[own.path] = view.snapshot
    edits = []
    for patch in best.patches:
        if (snapshot := snapshots.get(patch.path)) is None:
            return None
        try:
            edits.append(snapshot.workspace_edit(line_edits(snapshot.document.text, [patch]), versioned=versioned))
        except SourceError:
            return None
    if versioned:
        return types.WorkspaceEdit(document_changes=[one for edit in edits for one in edit.document_changes or ()])
    return types.WorkspaceEdit(changes={uri: rows for edit in edits for uri, rows in (edit.changes or {}).items()})


def _as_saved(document: Document, view: View, opened: Opened) -> Snapshot | None:
    uri = Path(document.path).absolute().as_uri()
    if snapshot := opened(uri):
        return snapshot if snapshot.document.text == document.text else None
    if document.notebook:
        return None
    source = document.script.source if document.script else document.text
    return Snapshot(uri, (Part(uri, None, source),), False, view.snapshot.codec)
