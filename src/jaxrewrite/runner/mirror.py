"""The file system as a tree of links, in which each folder and file can be swapped for a copy.

The file `/a/b` is `prefix/a/b` there. It is *shared* as long as that is a link to `/a/b`, or lies below one.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterable
from typing import NamedTuple

VARIABLE = "JAXREWRITE_MIRROR"
_MOST_LINKS = 40


def is_within(path: str, places: Iterable[str]) -> bool:
    return any(path == place or path.startswith(place.rstrip(os.sep) + os.sep) for place in places)


def is_environment(folder: str) -> bool:
    return any(os.path.exists(os.path.join(folder, sign)) for sign in ("pyvenv.cfg", "conda-meta"))


class Mirror(NamedTuple):
    """The default is no mirror at all: each path stands for itself."""

    prefix: str = ""
    places: tuple[str, ...] = ()
    """The real paths that nothing may be written to."""

    @classmethod
    def of_this_process(cls) -> Mirror:
        prefix, *places = os.environ.get(VARIABLE, "").split("\n")
        return cls(prefix, tuple(places))

    @property
    def variables(self) -> dict[str, str]:
        return {VARIABLE: "\n".join((self.prefix, *self.places))}

    def holds(self, path: str) -> bool:
        return bool(self.prefix) and is_within(path, [self.prefix])

    def original(self, path: str) -> str:
        return (path[len(self.prefix) :] or os.sep) if self.holds(path) else path

    def mirrored(self, path: str) -> str:
        """Where the command finds an absolute path of the project. Any other path stays."""
        real = os.path.realpath(path)
        is_meant = os.path.isabs(path) and not self.holds(path) and is_within(real, self.places)
        return self.prefix + real if is_meant else path

    def is_shared(self, path: str) -> bool:
        return self.holds(path) and os.path.islink(path) and os.readlink(path) == self.original(path)

    def unshare(self, path: str, *, follow: bool = True, links_left: int = _MOST_LINKS) -> None:
        """Give the mirror its own of all on the way to a path. With `follow`, of the file itself too."""
        here, parts = os.sep, [part for part in path.split(os.sep) if part]
        for number, part in enumerate(parts, 1):
            here = os.path.normpath(os.path.join(os.path.realpath(here), part))
            if not os.path.islink(here) or (number == len(parts) and not follow):
                continue
            if self.is_shared(here) and self._leads_to_a_place(self.original(here)):
                (self._unfold if os.path.isdir(here) else self.copy)(here)
            elif links_left:
                self.unshare(os.path.join(os.path.dirname(here), os.readlink(here)), links_left=links_left - 1)

    def _leads_to_a_place(self, real: str) -> bool:
        return is_within(real, self.places) or any(is_within(place, [real]) for place in self.places)

    def copy(self, link: str) -> None:
        """Swap a shared file for a copy."""
        if os.path.isfile(link):
            aside = os.path.join(os.path.dirname(self.prefix), os.urandom(8).hex())
            os.replace(shutil.copy2(link, aside), link)

    def _unfold(self, link: str) -> None:
        """It is built aside, since another process of the command may be reading it."""
        folder, aside = self.original(link), tempfile.mkdtemp(dir=os.path.dirname(self.prefix))
        try:
            names = os.listdir(folder)
        except PermissionError:  # as /home is on many clusters
            below = (os.path.relpath(place, folder) for place in self.places if is_within(place, [folder]))
            names = list({path.split(os.sep)[0] for path in below} - {os.curdir})
        for name in names:
            os.symlink(self._target_for(os.path.join(folder, name)), os.path.join(aside, name))
        with contextlib.suppress(OSError):  # Another process was first.
            os.unlink(link)
            os.rename(aside, link)

    def _target_for(self, path: str) -> str:
        """The user's own links lead to the mirror's version of what they lead to."""
        if not os.path.islink(path):
            return path
        target, real = os.readlink(path), os.path.realpath(path)
        if not os.path.isabs(target) and os.pardir not in target.split(os.sep):
            return target
        return self.prefix + real if self._leads_to_a_place(real) else real
