"""What a migration keeps on disk, so that a rerun resumes where it stopped."""

from __future__ import annotations

import contextlib
import hashlib
import json
import shutil
import sys
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import cattrs

from jaxrewrite.model import Candidate, SourceError
from jaxrewrite.source import write_atomically
from jaxrewrite.verify import Checker, CheckSettings, Measurement, Recording, Verdict

FOLDER = ".jaxrewrite_cache"
VERSION = 1
_T = TypeVar("_T")


def digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]


def as_json(value: object) -> bytes:
    return json.dumps(cattrs.unstructure(value), indent=1).encode() + b"\n"


@contextlib.contextmanager
def state_folder(root: Path) -> Iterator[Path]:
    """The project's cache folder, held against other migrations until the block or the process ends."""
    folder = root / FOLDER
    folder.mkdir(exist_ok=True)
    write_atomically(folder / ".gitignore", b"*\n")
    with open(folder / "lock", "w") as lock:
        try:
            if sys.platform == "win32":
                import msvcrt

                msvcrt.locking(lock.fileno(), msvcrt.LK_NBLCK, 1)
            else:
                import fcntl

                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            raise SourceError(str(root), "another `jaxrewrite migrate` is at work here") from None
        yield folder


class Cache:
    """Values that hold for one state of the project. Those of any other state are dropped."""

    def __init__(self, state: Path, fingerprint: str, *, fresh: bool = False) -> None:
        self.folder = self.folder_for(state, fingerprint)
        for other in state.glob("checks-*"):
            if fresh or other != self.folder:
                shutil.rmtree(other, ignore_errors=True)
        self.folder.mkdir(exist_ok=True)

    @staticmethod
    def folder_for(state: Path, fingerprint: str) -> Path:
        return state / f"checks-v{VERSION}-{fingerprint}"

    def clear(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir(exist_ok=True)

    def get(self, key: str, kind: type[_T]) -> _T | None:
        """None also if a file that it depends on has changed."""
        if any(
            _checksum(path) != checksum for path, checksum in (self._read(f"{key}-files", dict[str, int]) or {}).items()
        ):
            return None
        return self._read(key, kind)

    def _read(self, key: str, kind: type[_T]) -> _T | None:
        try:
            return cattrs.structure(json.loads((self.folder / f"{key}.json").read_bytes()), kind)
        except (OSError, ValueError, TypeError, KeyError, cattrs.BaseValidationError):
            return None

    def put(self, key: str, value: object, depends_on: Iterable[str] = ()) -> None:
        with contextlib.suppress(OSError):  # a full disk costs the shortcut, not the result
            write_atomically(self.folder / f"{key}-files.json", as_json({path: _checksum(path) for path in depends_on}))
            write_atomically(self.folder / f"{key}.json", as_json(value))


def _checksum(path: str) -> int:
    try:
        return zlib.crc32(Path(path).read_bytes())
    except OSError:
        return -1


class CachingChecker(Checker):
    """Remembers conclusions. What was inconclusive, perhaps because it was interrupted, is tried again."""

    def __init__(self, settings: CheckSettings, cache: Cache) -> None:
        super().__init__(settings)
        self.cache = cache
        self.reused = 0

    def check(
        self,
        path: str | Path,
        old_text: str,
        new_text: str,
        candidate: Candidate | None = None,
        recording: Recording | None = None,
        **options: Any,
    ) -> Verdict:
        key = digest("check", str(path), old_text, new_text, candidate, options)
        if known := self.cache.get(key, Verdict):
            self.reused += 1
            return known
        verdict = super().check(path, old_text, new_text, candidate, recording, **options)
        if verdict.status != "unchecked":
            self.cache.put(key, verdict, verdict.imported)
        return verdict

    def measure(self, *arguments: Any, **options: Any) -> Measurement:
        inputs = [argument for argument in arguments if not isinstance(argument, Recording)]
        key = digest("measure", inputs, {name: value for name, value in options.items() if name != "progress"})
        if known := self.cache.get(key, Measurement):
            return known
        measurement = super().measure(*arguments, **options)
        if measurement.fastest() is not None:
            self.cache.put(key, measurement)
        return measurement
