"""Steers each Python of the user's command to the private version of their project. See `verify/isolation`."""

from __future__ import annotations

import errno
import functools
import importlib.util
import os
import shutil
import sys
import threading
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from typing import Any
from urllib.parse import unquote

from .mirror import Mirror, is_environment, is_within

OVERLAY_VARIABLE = "JAXREWRITE_UNDER_OVERLAY"
_CHANGES: dict[str, tuple[tuple[int, int | None, bool], ...]] = {
    "os.remove": ((0, 1, False),),
    "os.rmdir": ((0, 1, True),),
    "os.mkdir": ((0, 2, False),),
    "os.rename": ((0, 2, True), (1, 3, False)),
    "os.link": ((0, 2, True), (1, 3, False)),
    "os.symlink": ((1, 2, False),),
    "os.truncate": ((0, None, True),),
    "os.chmod": ((0, 2, True),),
    "os.utime": ((0, 3, True),),
    "shutil.rmtree": ((0, None, True),),
}
"""For each path of an audit event: its position, that of its `dir_fd`, and whether what it holds is needed."""
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC


def install() -> None:
    if os.environ.get(OVERLAY_VARIABLE):
        os.rename, os.replace = _or_by_copying(os.rename), _or_by_copying(os.replace)
    if (mirror := Mirror.of_this_process()).prefix:
        sys.addaudithook(_Writes(mirror).audit)
        sys.meta_path.insert(0, _Imports(mirror))
        _enter(mirror)


def _or_by_copying(rename: Callable[..., None]) -> Callable[..., None]:
    """An overlay is a device of its own, and unless root mounted it, cannot rename a folder that was there before."""

    @functools.wraps(rename)
    def renamed(src: Any, dst: Any, **options: Any) -> None:
        try:
            rename(src, dst, **options)
        except OSError as error:
            if error.errno != errno.EXDEV or options:
                raise
            is_folder = os.path.isdir(src) and not os.path.islink(src)
            if os.path.lexists(dst):
                (os.rmdir if is_folder else os.unlink)(dst)
            if is_folder:
                shutil.copytree(src, dst, symlinks=True)
                shutil.rmtree(src)
            else:
                shutil.copy2(src, dst, follow_symlinks=False)
                os.unlink(src)

    return renamed


def _enter(mirror: Mirror) -> None:
    """A shell script may have gone back to the real project, by its absolute path."""
    os.chdir(mirror.mirrored(os.getcwd()))
    script = os.path.abspath(sys.argv[0])
    if script.endswith(".py") and os.path.isfile(script) and (twin := mirror.mirrored(script)) != script:
        options = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv)]
        os.execv(sys.executable, [sys.executable, *options, twin, *sys.argv[1:]])
    sys.path[:] = [entry if "-packages" in entry else mirror.mirrored(entry) for entry in sys.path]


class _Imports:
    """An editable install may find the project's modules by a table of absolute paths."""

    def __init__(self, mirror: Mirror) -> None:
        self._mirror = mirror

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        later = (finder for finder in sys.meta_path[sys.meta_path.index(self) + 1 :] if hasattr(finder, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        if spec and spec.origin and spec.origin.endswith(".py") and "-packages" not in spec.origin:
            if (twin := self._mirror.mirrored(spec.origin)) != spec.origin:
                return importlib.util.spec_from_file_location(name, twin)
        return spec


class _Writes:
    """Copies a shared file before Python changes it, and stops a change that would still reach the real one."""

    def __init__(self, mirror: Mirror) -> None:
        self._mirror, self._thread = mirror, threading.local()
        self._listed: set[str] = set()

    def audit(self, event: str, args: tuple[Any, ...]) -> None:
        if event not in _CHANGES and event not in ("open", "sqlite3.connect", "os.scandir"):
            return
        if getattr(self._thread, "is_busy", False):
            return
        self._thread.is_busy = True
        try:
            self._prepare_for(event, args)
        finally:
            self._thread.is_busy = False

    def _prepare_for(self, event: str, args: tuple[Any, ...]) -> None:
        for position, folder, follow in _CHANGES.get(event, ()):
            if folder is None or args[folder] in (None, -1):
                self._before_change(args[position], follow=follow)
        if event == "open" and args[2] & _WRITING:
            self._before_change(args[0], follow=True)
        elif event == "sqlite3.connect" and (name := os.fsdecode(args[0])) not in ("", ":memory:"):
            file, _, options = name.removeprefix("file:").partition("?")
            if "mode=ro" not in options:
                self._before_change(unquote(file) if name.startswith("file:") else name, follow=True)
        elif event == "os.scandir" and not isinstance(args[0], int):
            self._before_listing(os.path.realpath(os.fsdecode(args[0] or os.curdir)))

    def _before_change(self, given: Any, *, follow: bool) -> None:
        if isinstance(given, int):
            return
        path = os.fsdecode(given)
        path = path if os.path.isabs(path) else os.path.join(os.getcwd(), path)
        self._mirror.unshare(path, follow=follow)
        folder, name = os.path.split(path)
        real = os.path.realpath(path) if follow else os.path.join(os.path.realpath(folder), name)
        if is_within(real, self._mirror.places):
            why = "jaxrewrite runs this in a copy of the project, so give a path relative to it or to __file__"
            raise PermissionError(errno.EACCES, why, path)

    def _before_listing(self, folder: str) -> None:
        """`os.walk` and `rglob` do not enter a link."""
        if folder in self._listed or not is_within(self._mirror.original(folder), self._mirror.places):
            return
        self._listed.add(folder)
        for entry in list(os.scandir(folder)):
            if entry.is_dir() and self._mirror.is_shared(entry.path) and not is_environment(entry.path):
                self._mirror.unshare(entry.path)
