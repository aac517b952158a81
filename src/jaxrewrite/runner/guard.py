"""Keeps what the checked code does away from the user's files, databases and network. It is no sandbox."""

from __future__ import annotations

import contextlib
import os
import shutil
import sys
import tempfile
import traceback
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from .mirror import is_environment

_CHANGES_FILES = {"os.remove", "os.rename", "os.rmdir", "os.mkdir", "os.truncate", "shutil.rmtree"}
_STARTS_PROCESS = {"subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.fork"}
_USES_NETWORK = {"socket.connect", "socket.bind", "socket.sendto", "socket.sendmsg"}
_MOST_ENTRIES, _MOST_BYTES = 2000, 64 << 20
_NOT_DATA = (".", "__pycache__", "node_modules")


class Scratch:
    """The working directory of the checked code: copies of the project's files, at the same relative paths.

    Compiled code writes with no audit event, and would write through a link.
    """

    def __init__(self, folder: str) -> None:
        self.folder = os.path.realpath(folder)

    def enter(self, root: str) -> None:
        """The files nearest to the root are copied now, and any other when Python first asks for it."""
        pending, entries, size = deque([root]), 0, 0
        while pending and entries < _MOST_ENTRIES:
            with contextlib.suppress(OSError):
                folder = pending.popleft()
                os.makedirs(self._inside(folder), exist_ok=True)
                for entry in (one for one in os.scandir(folder) if not one.name.startswith(_NOT_DATA)):
                    entries += 1
                    if entry.is_dir() and entry.path != self.folder and not is_environment(entry.path):
                        pending.append(entry.path)
                    elif entry.is_file() and entries < _MOST_ENTRIES and size + entry.stat().st_size < _MOST_BYTES:
                        size += entry.stat().st_size
                        self._copy(entry.path)
        os.chdir(self._inside(root))

    def _inside(self, path: str) -> str:
        return self.folder + os.path.splitdrive(path)[1]

    def original(self, path: str) -> str | None:
        return path[len(self.folder) :] if path.startswith(self.folder + os.sep) else None

    def fetch(self, path: str, *, listing: bool = False) -> None:
        with contextlib.suppress(OSError):
            if (source := self.original(path)) and listing and os.path.isdir(source):
                os.makedirs(path, exist_ok=True)
            elif source and os.path.isfile(source):
                self._copy(source)

    def _copy(self, source: str) -> None:
        target = self._inside(source)
        if not os.path.exists(target) or os.stat(target).st_mtime_ns != os.stat(source).st_mtime_ns:
            os.makedirs(os.path.dirname(target), exist_ok=True)
            shutil.copy2(source, target)


class Guard:
    def __init__(self, owns: Callable[[str], bool], scratch: Scratch) -> None:
        """`owns` tells whether a path is in the user's project."""
        self._owns, self.scratch, self.active = owns, scratch, False
        self.stopped: list[str] = []
        """What the code tried to do, in words that follow "does not let code"."""
        self._cache = os.environ.get("JAX_COMPILATION_CACHE_DIR") or os.devnull
        self._harmless = (tempfile.gettempdir() + os.sep, os.devnull, os.path.expanduser("~/.cache"))
        sys.addaudithook(self._audit)

    def _audit(self, event: str, args: tuple[Any, ...]) -> None:
        if self.active and (deed := self._harm_in(event, args)):
            self.stopped.append(deed)
            raise PermissionError(f"the check does not let code {deed}")

    def _harm_in(self, event: str, args: tuple[Any, ...]) -> str:
        if event in _USES_NETWORK:
            return f"use a socket ({args[1]})"
        if event == "sqlite3.connect":
            return "" if args[0] in (":memory:", "") else f"open the database {os.fsdecode(args[0])}"
        if event in _STARTS_PROCESS:
            return "start a process" if self._asked_by_project() else ""
        if event not in (*_CHANGES_FILES, "open", "os.listdir", "os.scandir") or isinstance(args[0], int | None):
            return ""
        path = os.path.abspath(os.fsdecode(args[0]))
        if event in _CHANGES_FILES or (event == "open" and args[2] & (os.O_WRONLY | os.O_RDWR)):
            return "" if self._may_change(path) else f"change {self.scratch.original(path) or path}"
        with self.on(active=False):
            self.scratch.fetch(path, listing=event != "open")
        return ""

    def _may_change(self, path: str) -> bool:
        """Not a file in the scratch directory either, since the two versions would see each other's."""
        if "__pycache__" in path or path.startswith(self._cache):
            return True
        return path.startswith(self._harmless) and not (self._owns(path) or self.scratch.original(path))

    def _asked_by_project(self) -> bool:
        """Libraries may start compilers and the like."""
        files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe(3)))
        standard = os.path.dirname(os.__file__) + os.sep
        return self._owns(next((f for f in files if not f.startswith(standard) or "-packages" in f), ""))

    @contextlib.contextmanager
    def on(self, *, active: bool = True) -> Iterator[None]:
        before, self.active = self.active, active
        try:
            yield
        finally:
            self.active = before
