"""A copy of the project, for where no overlay can be mounted. What is too large to copy is shared through links.

`runner/steering.py` keeps Python's writes from the real files. Those of compiled code can only be noticed afterwards.
"""

from __future__ import annotations

import contextlib
import os
import re
import shutil
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from jaxrewrite.runner.mirror import Mirror, is_environment
from jaxrewrite.verify.isolation.places import entries_in
from jaxrewrite.verify.isolation.views import Launch, Sources, View

_MOST_LAID_OUT = 20_000
_BYTES_OF_SMALLEST, _BYTES_OF_NEWEST = 100 << 20, 400 << 20
_Stamp = tuple[int, int, int]


@dataclass(frozen=True)
class Layout:
    """Real paths."""

    folders: list[str]
    copied: list[str]
    shared: list[str]

    @staticmethod
    def of(places: Sequence[str]) -> Layout:
        children = defaultdict[str, list[os.DirEntry[str]]](list)
        for entry in entries_in(places):
            children[os.path.dirname(entry.path)].append(entry)
        pending = [place for place in places if os.path.isdir(place)]
        paths = [place for place in places if os.path.isfile(place)]
        folders, crowded, room = [], [], _MOST_LAID_OUT
        for folder in pending:
            if len(children[folder]) > room and folder not in places:
                crowded.append(folder)
                continue
            folders.append(folder)
            room -= len(children[folder])
            paths += [entry.path for entry in children[folder] if entry.is_file(follow_symlinks=False)]
            below = (entry.path for entry in children[folder] if entry.is_dir(follow_symlinks=False))
            pending += [path for path in below if not is_environment(path)]
        files = _stamps(paths)
        # Python finds a script's neighbours through its real path, so a module is never shared.
        copied = {path for path in files if path.endswith(".py")}
        copied |= _fitting(files, sorted(files, key=lambda path: files[path][0]), _BYTES_OF_SMALLEST)
        # What the command wrote last time, it will write again.
        copied |= _fitting(files, sorted(files.keys() - copied, key=lambda path: -files[path][1]), _BYTES_OF_NEWEST)
        return Layout(folders, sorted(copied), [*crowded, *sorted(files.keys() - copied)])


def _fitting(files: dict[str, _Stamp], order: Iterable[str], room: int) -> set[str]:
    chosen = set()
    for path in order:
        if files[path][0] <= room:
            room -= files[path][0]
            chosen.add(path)
    return chosen


def _stamps(paths: Iterable[str]) -> dict[str, _Stamp]:
    """Size, time of the last write, and inode."""
    found = {}
    for path in paths:
        with contextlib.suppress(OSError):
            status = os.lstat(path)
            found[path] = status.st_size, status.st_mtime_ns, status.st_ino
    return found


def _files_in(places: Sequence[str]) -> dict[str, _Stamp]:
    below = (entry.path for entry in entries_in(places) if entry.is_file(follow_symlinks=False))
    return _stamps([*(place for place in places if os.path.isfile(place) and not os.path.islink(place)), *below])


class Copy(View):
    def __init__(self, root: str, scratch: Path, places: Sequence[str]) -> None:
        super().__init__(root, scratch)
        self._mirror = Mirror(str(scratch / "tree"), tuple(places))
        self._door = str(scratch / "project")
        """A link to the copy, since the project's own path may need quotes where that of a link to it did not."""
        self._real: dict[str, _Stamp] = {}
        self._own: dict[str, _Stamp] = {}
        self._originals: set[str] = set()
        """The real files of which the copy starts with the very bytes."""

    def launch(self, command: str, environment: dict[str, str], sources: Sources) -> Launch:
        mirror = self._mirror
        self._real = _files_in(mirror.places)
        layout = Layout.of(mirror.places)
        os.symlink(os.sep, mirror.prefix)
        os.symlink(mirror.prefix + self.root, self._door)
        for folder in (*map(os.path.dirname, (*mirror.places, *sources)), *layout.folders):
            mirror.unshare(mirror.prefix + folder)
        for path in layout.copied:
            with contextlib.suppress(FileNotFoundError, PermissionError):  # The command could not read it either.
                mirror.copy(mirror.prefix + path)
        for path in sorted(sources, key=lambda path: sources[path] is not None):
            twin = Path(mirror.prefix + path)
            twin.parent.mkdir(parents=True, exist_ok=True)
            twin.unlink(missing_ok=True)
            if (content := sources[path]) is not None:
                twin.write_bytes(content)
                with contextlib.suppress(FileNotFoundError):
                    shutil.copymode(path, twin)
        self._own = self._own_files()
        self._originals = set(layout.copied) - sources.keys()
        variables = {name: self._redirected(value) for name, value in environment.items()}
        # The environment is shared: `uv run` would install the copy into it.
        variables |= {"PYTHONDONTWRITEBYTECODE": "1", "UV_NO_SYNC": "1", **mirror.variables}
        return Launch(["/bin/sh", "-c", self._redirected(command)], mirror.prefix + self.root, variables)

    def _redirected(self, text: str) -> str:
        """With the absolute paths into the project, or through a link to it, leading to the copy."""

        def twin(match: re.Match[str]) -> str:
            path = Path(match[0])
            ways_in = (str(part) for part in (*reversed(path.parents), path) if os.path.realpath(part) == self.root)
            way_in = next(ways_in, None)
            if way_in is None:
                return match[0]
            return self._mirror.prefix + match[0] if way_in == self.root else self._door + match[0][len(way_in) :]

        rest = r"[^\s:;&|<>()'\"]*"
        return re.sub(rf"(?<![^\s:;&|<>(='\"])(?:{re.escape(self.root)}|/){rest}", twin, text)

    def conclude(self) -> dict[str, str | None]:
        now, own = _files_in(self._mirror.places), self._own_files()

        def earlier(path: str) -> str | None:
            twin = self._mirror.prefix + path
            return twin if path in self._originals and twin in own and own[twin] == self._own.get(twin) else None

        return {path: earlier(path) for path in sorted({*now, *self._real}) if now.get(path) != self._real.get(path)}

    def written(self) -> dict[str, str]:
        now = self._own_files()
        return {self._mirror.original(path): path for path, stamp in now.items() if stamp != self._own.get(path)}

    def _own_files(self) -> dict[str, _Stamp]:
        return _files_in([self._mirror.prefix + place for place in self._mirror.places])

    def as_the_user_knows_it(self, text: str) -> str:
        return text.replace(self._door, self.root).replace(self._mirror.prefix, "")
