"""The files that a run of the user's command wrote, kept for comparing with another run."""

from __future__ import annotations

import contextlib
import hashlib
import os
import shutil
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

_MOST_BYTES = 256 << 20
_NO_RESULTS = {"__pycache__", ".git"}


@dataclass(frozen=True)
class Written:
    digest: str
    copy: str = ""
    """Where its content lies. Empty if there was no room for it."""


def keep(files: Mapping[str, str], root: str, folder: Path) -> dict[str, Written]:
    """`files` gives where the content for each real path lies. The result is by path relative to `root`."""
    kept, room, folder = {}, _MOST_BYTES, Path(tempfile.mkdtemp(dir=folder))
    for path, content in sorted(files.items(), key=lambda item: os.path.getsize(item[1])):
        name = os.path.relpath(path, root)
        if not _NO_RESULTS.isdisjoint(Path(name).parts):
            continue
        os.chmod(content, 0o600)
        with open(content, "rb") as stream:
            kept[name] = Written(hashlib.file_digest(stream, "sha256").hexdigest())
        if (room := room - os.path.getsize(content)) >= 0:
            with contextlib.suppress(OSError):  # A full disk costs the comparison, which then says so.
                kept[name] = Written(kept[name].digest, shutil.move(content, str(folder / str(len(kept)))))
    return dict(sorted(kept.items()))
