"""The project under an overlay: at its own path, with every write going to a folder of ours. Linux only."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import shutil
import stat
import sys
from collections.abc import Sequence
from pathlib import Path

import psutil

from jaxrewrite.runner.mirror import is_within
from jaxrewrite.runner.steering import OVERLAY_VARIABLE
from jaxrewrite.verify.isolation import mounting
from jaxrewrite.verify.isolation.places import entries_in, outermost
from jaxrewrite.verify.isolation.views import Launch, Sources, View
from jaxrewrite.verify.results import CheckerError

_OWNERS_LOOKED_AT = 20_000


def layers_for(places: Sequence[str]) -> list[str]:
    """The folders to cover, outermost first. An overlay hides the mounts below it, so each gets its own."""
    folders = outermost([place if os.path.isdir(place) else os.path.dirname(place) for place in places])
    mounts = {part.mountpoint for part in psutil.disk_partitions(all=True)}
    return sorted({*folders, *(mount for mount in mounts if is_within(mount, folders))})


def privileges_to_try(places: Sequence[str]) -> list[bool]:
    """Without privileges, an overlay cannot write to what another user or group owns, as in a lab's shared folder."""
    if sys.platform != "linux":
        return []
    paths = itertools.chain(places, (entry.path for entry in entries_in(places)))
    has_foreign = any(map(_is_writable_but_foreign, itertools.islice(paths, _OWNERS_LOOKED_AT)))
    return [True] * (os.geteuid() == 0) + [False] * (not has_foreign)


def _is_writable_but_foreign(path: str) -> bool:
    with contextlib.suppress(OSError):
        status = os.lstat(path)
        is_own = (status.st_uid, status.st_gid) == (os.geteuid(), os.getegid())
        return not is_own and not stat.S_ISLNK(status.st_mode) and os.access(path, os.W_OK)
    return False


class Overlay(View):
    def __init__(self, root: str, scratch: Path, layers: Sequence[str], *, is_privileged: bool) -> None:
        super().__init__(root, scratch)
        self._uppers = {layer: scratch / f"upper-{number}" for number, layer in enumerate(layers)}
        self._is_privileged = is_privileged
        self._plan = scratch / "plan.json"
        self._staged: dict[str, str] = {}

    def launch(self, command: str, environment: dict[str, str], sources: Sources) -> Launch:
        layers = []
        for layer, upper in self._uppers.items():
            work = upper.with_suffix(".work")
            for folder in (upper, work):
                folder.mkdir()
            shutil.copymode(layer, upper)
            layers.append((layer, str(upper), str(work)))
        for number, (path, content) in enumerate(sources.items()):
            if content is not None:
                self._staged[path] = str(self.scratch / f"source-{number}")
                Path(self._staged[path]).write_bytes(content)
        plan = {"root": self.root, "layers": layers, "sources": self._staged, "is_privileged": self._is_privileged}
        plan["absent"] = [path for path in sources if path not in self._staged]
        self._plan.write_text(json.dumps(plan), encoding="utf-8")
        plain = super().launch(command, environment, sources)
        return Launch(
            [sys.executable, "-I", "-S", mounting.__file__, str(self._plan), *plain.arguments],
            self.root,
            environment | {OVERLAY_VARIABLE: "1"},
        )

    def conclude(self) -> dict[str, str | None]:
        failure = Path(f"{self._plan}{mounting.FAILURE_SUFFIX}")
        if failure.exists():
            raise CheckerError(f"the command was not run, as no overlay would mount ({failure.read_text('utf-8')})")
        return {}

    def written(self) -> dict[str, str]:
        files = {
            os.path.join(layer, os.path.relpath(entry.path, upper)): entry.path
            for layer, upper in self._uppers.items()
            for entry in entries_in([str(upper)])
            if entry.is_file(follow_symlinks=False)
        }
        staged = {path: os.stat(file).st_mtime_ns for path, file in self._staged.items()}
        return {path: file for path, file in files.items() if os.stat(file).st_mtime_ns != staged.get(path)}
