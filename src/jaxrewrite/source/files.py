"""Bytes on disk. A file is either as it was or wholly replaced, whatever happens to the process."""

from __future__ import annotations

import contextlib
import os
import stat
from pathlib import Path

from jaxrewrite.model import SourceError

MAX_FILE_BYTES = 100_000_000


def read_bytes(path: str | Path, name: str | None = None) -> bytes:
    """The content of a regular file. Errors speak of it as `name`."""
    name = name or str(path)
    try:
        status = os.stat(path)
        if stat.S_ISDIR(status.st_mode):
            raise SourceError(name, "is a directory, where a file is needed")
        if not stat.S_ISREG(status.st_mode):
            raise SourceError(name, "is not a regular file; give - to read standard input")
        if status.st_size > MAX_FILE_BYTES:
            raise SourceError(name, f"is larger than the limit of {MAX_FILE_BYTES // 10**6} MB")
        return Path(path).read_bytes()
    except OSError as error:
        raise SourceError(name, f"cannot be read: {_cause(error)}") from None


def write_atomically(path: str | Path, content: bytes) -> None:
    """Create or replace a file in one step. A symlink stays a symlink; mode and owner are kept."""
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():  # a device or a pipe must not be renamed over
        target.write_bytes(content)
        return
    before = target.stat() if target.exists() else None
    scratch = target.with_name(f".jaxrewrite-{os.urandom(6).hex()}.tmp")
    try:
        with open(scratch, "xb") as stream:
            if before is not None:
                if hasattr(os, "chown"):
                    with contextlib.suppress(OSError):
                        os.chown(scratch, before.st_uid, before.st_gid)
                os.chmod(scratch, stat.S_IMODE(before.st_mode))
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        os.replace(scratch, target)
    finally:
        scratch.unlink(missing_ok=True)


def replace_file(path: str | Path, old: bytes, new: bytes, name: str | None = None) -> None:
    """Write `new` over a file, provided that it still holds `old`."""
    name = name or str(path)
    if read_bytes(path, name) != old:
        raise SourceError(name, "changed since it was read, so it was not written")
    try:
        if not os.stat(path).st_mode & 0o222:
            raise SourceError(name, "is read-only, so it was not written")
        write_atomically(path, new)
    except OSError as error:
        raise SourceError(name, f"cannot be written: {_cause(error)}; it is unchanged") from None


def _cause(error: OSError) -> str:
    return (error.strerror or str(error)).lower()
