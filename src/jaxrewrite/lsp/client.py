"""What the editor can do, and what it lets us do."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from lsprotocol import types


@dataclass(frozen=True, kw_only=True)
class Client:
    trusted: bool = True
    resolves_edits: bool = False
    versions_edits: bool = False
    shows_disabled: bool = False
    shows_markdown: bool = False
    shows_progress: bool = False
    gives_settings: bool = False
    watches_settings: bool = False
    watches_files: bool = False

    @classmethod
    def of(cls, capabilities: types.ClientCapabilities, *, trusted: bool) -> Client:
        def declared(path: str) -> Any:
            found: Any = capabilities
            for name in path.split("."):
                found = getattr(found, name, None)
            return found

        lazy = declared("text_document.code_action.resolve_support.properties") or ()
        return cls(
            trusted=trusted,
            resolves_edits="edit" in lazy and bool(declared("text_document.code_action.data_support")),
            versions_edits=bool(declared("workspace.workspace_edit.document_changes")),
            shows_disabled=bool(declared("text_document.code_action.disabled_support")),
            shows_markdown="markdown" in (declared("text_document.hover.content_format") or ()),
            shows_progress=bool(declared("window.work_done_progress")),
            gives_settings=bool(declared("workspace.configuration")),
            watches_settings=bool(declared("workspace.did_change_configuration.dynamic_registration")),
            watches_files=bool(declared("workspace.did_change_watched_files.dynamic_registration")),
        )
