"""The report of a migration and the files that it went to, kept with the backups so that `--undo` can correct them."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import cattrs

from jaxrewrite.migrate.cache import as_json, digest
from jaxrewrite.migrate.report import Report
from jaxrewrite.source import write_atomically

_FILE = "issued.json"


@dataclass(frozen=True)
class Issued:
    report: Report
    digests: dict[str, str]
    """By the path from the project, which is the working directory, and which may be moved."""

    @classmethod
    def of(cls, report: Report, paths: Iterable[Path]) -> Issued:
        return cls(report, {os.path.relpath(path): digest(path.read_bytes()) for path in paths})

    @classmethod
    def kept_in(cls, folder: Path) -> Issued | None:
        try:
            return cattrs.structure(json.loads((folder / _FILE).read_bytes()), cls)
        except (OSError, ValueError, TypeError, cattrs.BaseValidationError):
            return None

    def keep_in(self, folder: Path) -> None:
        with contextlib.suppress(OSError):  # A full disk costs the correction, and not the way back.
            write_atomically(folder / _FILE, as_json(self))

    def untouched(self) -> list[Path]:
        """Not the files that were edited or replaced since."""
        paths = ((Path(path).absolute(), known) for path, known in self.digests.items())
        return [path for path, known in paths if path.is_file() and digest(path.read_bytes()) == known]
