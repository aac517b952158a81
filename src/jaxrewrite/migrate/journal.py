"""The way back. A file's old bytes are on disk before it is first replaced, and so is what may replace it."""

from __future__ import annotations

import hashlib
import json
import os
import shutil
from dataclasses import dataclass, field
from pathlib import Path

import cattrs

from jaxrewrite.migrate.cache import as_json
from jaxrewrite.model import SourceError
from jaxrewrite.source import read_bytes, replace_file, write_atomically

VERSION = 1


@dataclass
class _Entry:
    original: str
    written: list[str] = field(default_factory=list)


@dataclass
class _Record:
    version: int = VERSION
    finished: bool = False
    files: dict[str, _Entry] = field(default_factory=dict)


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


class Journal:
    """The writes of one migration. Paths are relative to `root`."""

    def __init__(self, root: Path, folder: Path, record: _Record) -> None:
        self.root, self.folder, self._record = root, folder, record

    @classmethod
    def new(cls, root: Path, state: Path) -> Journal:
        number = max((int(folder.name) for folder in _folders(state)), default=0) + 1
        return cls(root, state / "backups" / str(number), _Record())

    @classmethod
    def latest(cls, root: Path, state: Path) -> Journal | None:
        for folder in reversed(_folders(state)):
            file = folder / "journal.json"
            if not file.exists():  # killed before anything was replaced
                continue
            try:
                record = cattrs.structure(json.loads(read_bytes(file)), _Record)
            except (ValueError, TypeError, cattrs.BaseValidationError):
                record = _Record(version=0)
            if record.version != VERSION or any(_escapes(path) for path in record.files):
                raise SourceError(str(file), "is damaged or from another version; move its folder away to go on")
            return cls(root, folder, record)
        return None

    @property
    def finished(self) -> bool:
        return self._record.finished

    @property
    def paths(self) -> list[str]:
        return list(self._record.files)

    def replace(self, path: str, old: bytes, new: bytes) -> None:
        """Write `new` over `old`. Raises `SourceError` if the file holds anything else."""
        self.folder.mkdir(parents=True, exist_ok=True)
        if path not in self._record.files:
            write_atomically(self.folder / _hash(old), old)
            self._record.files[path] = _Entry(_hash(old))
        self._record.files[path].written.append(_hash(new))
        self._save()
        replace_file(self.root / path, old, new, path)

    def finish(self) -> None:
        """The files are as they should stay. The backups are kept, unless no file has changed after all."""
        self._record.finished = True
        files = self._record.files
        if any(self._current(path) != entry.original for path, entry in files.items()):
            self._save()
        else:
            shutil.rmtree(self.folder, ignore_errors=True)

    def restore(self) -> tuple[list[str], list[SourceError]]:
        """Put back each file that holds what we wrote. Returns those, and why others were not."""
        restored, problems, retry = [], [], False
        for path, entry in self._record.files.items():
            backup, current = self.folder / entry.original, self._current(path)
            if current == entry.original:
                continue
            if current not in entry.written:
                problems.append(SourceError(path, f"was edited since, so it stays; its original is {backup}"))
                continue
            try:
                original = read_bytes(backup)
                if _hash(original) != entry.original:
                    raise SourceError(path, f"stays rewritten, because its backup {backup} is damaged")
                replace_file(self.root / path, read_bytes(self.root / path), original, path)
                restored.append(path)
            except SourceError as error:
                problems.append(error)
                retry = True
        if not problems:
            shutil.rmtree(self.folder, ignore_errors=True)
        elif not retry:  # the backups stay, but there is nothing more that we can do with them
            os.replace(self.folder / "journal.json", self.folder / "journal.closed.json")
        return restored, problems

    def _current(self, path: str) -> str:
        try:
            return _hash(read_bytes(self.root / path))
        except SourceError:
            return ""

    def _save(self) -> None:
        write_atomically(self.folder / "journal.json", as_json(self._record))


def _folders(state: Path) -> list[Path]:
    numbered = (folder for folder in state.glob("backups/*") if folder.name.isdecimal())
    return sorted(numbered, key=lambda folder: int(folder.name))


def _escapes(path: str) -> bool:
    return os.path.isabs(path) or ".." in Path(path).parts
