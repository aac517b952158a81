"""Each run of the user's command gets a private version of their project, which is thrown away afterwards.

Nothing is ever put back, so neither a kill nor a file that the user saves meanwhile can cost them anything.
"""

from __future__ import annotations

import contextlib
import functools
import os
import re
import shutil
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import psutil

from jaxrewrite.runner.mirror import is_within
from jaxrewrite.verify import processes
from jaxrewrite.verify.isolation import janitor, overlay
from jaxrewrite.verify.isolation.copying import Copy, Layout
from jaxrewrite.verify.isolation.places import places_of
from jaxrewrite.verify.isolation.views import Sources, View
from jaxrewrite.verify.results import CheckerError

__all__ = ["NO_OVERLAY_VARIABLE", "Isolation", "Run", "Sources"]

NO_OVERLAY_VARIABLE = "JAXREWRITE_NO_OVERLAY"
_MOST_NAMED = 3
_TOOLS_FOLDERS = ("__pycache__", ".git", ".hg", ".idea", ".vscode", ".ipynb_checkpoints")
_SECONDS_TO_MOUNT = 30
# The command names itself to the janitor before it starts, so that no kill can fall between the two.
_ANNOUNCING = ["/bin/sh", "-c", 'echo $$ >&0 && exec "$@" </dev/null', "sh"]
_MakesView = Callable[[str, Path], View]


class Run:
    """One process in one view."""

    def __init__(self, view: View, to_janitor: int) -> None:
        self.view, self._to_janitor = view, to_janitor

    @contextlib.contextmanager
    def started(self, command: str, environment: dict[str, str], sources: Sources) -> Iterator[subprocess.Popen[bytes]]:
        """It has ended, with all that it started, when the block has."""
        with contextlib.ExitStack() as afterwards:
            try:
                launch = self.view.launch(command, environment, sources)
                with processes.interrupts_deferred():
                    process = subprocess.Popen(
                        [*_ANNOUNCING, *launch.arguments],
                        cwd=launch.folder,
                        env=launch.environment,
                        stdin=self._to_janitor,
                        stdout=subprocess.PIPE,
                        stderr=subprocess.PIPE,
                        start_new_session=True,
                    )
                    afterwards.callback(self._end, process)
            except OSError as error:
                raise CheckerError(f"cannot run `{command}`: {error.strerror or error}") from None
            yield process

    def _end(self, process: subprocess.Popen[bytes]) -> None:
        assert process.stdout and process.stderr
        with process.stdout, process.stderr:
            processes.end(process)
            with contextlib.suppress(OSError):
                os.write(self._to_janitor, janitor.ENDED + b"\n")


class Isolation:
    """Gives the runs in one project their views: overlays if they can be mounted, else copies."""

    def __init__(self, root: Path) -> None:
        self._root = os.path.realpath(root)
        self.warn: Callable[[str], None] = warnings.warn
        self.is_needed = True
        """Not for a command of ours that guards the files on its own."""
        self._reached: set[str] = set()

    def notice(self, command: str, how_often: str) -> list[str]:
        """What the user should know before the first run."""
        lines = [
            f"`{command}` will run {how_often}. What it writes in the project is thrown away. "
            "What it does elsewhere, such as writing other files or using the network, really happens on every run."
        ]
        if self._overlay is None:
            shared = Layout.of(self._places).shared
            large = f", or to what is too large to copy ({self._named(shared)})" if shared else ""
            lines.append(
                "No overlay can be used here, so it runs in a copy of the project. "
                f"Compiled code would still reach your files if it wrote to an absolute path{large}."
            )
        return lines

    @contextlib.contextmanager
    def run(self) -> Iterator[Run]:
        with self._run_in(*self._way()) as run:
            yield run
            self._heed(run.view.conclude())

    def _way(self) -> tuple[str, _MakesView]:
        if not self.is_needed:
            return tempfile.gettempdir(), View
        return self._overlay or (self._homes_outside(self._places)[0], functools.partial(Copy, places=self._places))

    @contextlib.contextmanager
    def _run_in(self, home: str, view: _MakesView) -> Iterator[Run]:
        scratch = os.path.join(home, f"jaxrewrite-run-{os.urandom(6).hex()}")
        command = [sys.executable, "-I", "-S", janitor.__file__, scratch]
        nowhere = subprocess.DEVNULL
        with contextlib.ExitStack() as afterwards:
            with processes.interrupts_deferred():
                watcher = subprocess.Popen(
                    command, stdin=subprocess.PIPE, stdout=nowhere, stderr=nowhere, start_new_session=True
                )
                assert watcher.stdin
                afterwards.callback(processes.status_of, watcher, within=float("inf"))
                afterwards.callback(watcher.stdin.close)
            os.mkdir(scratch, 0o700)
            yield Run(view(self._root, Path(scratch)), watcher.stdin.fileno())

    @functools.cached_property
    def _places(self) -> list[str]:
        return places_of(self._root)

    @functools.cached_property
    def _overlay(self) -> tuple[str, _MakesView] | None:
        """Where and how one can be mounted. Only trying tells."""
        if os.environ.get(NO_OVERLAY_VARIABLE):
            return None
        for is_privileged in overlay.privileges_to_try(self._places):
            layers = overlay.layers_for(self._places)
            view = functools.partial(overlay.Overlay, layers=layers, is_privileged=is_privileged)
            with contextlib.suppress(CheckerError):
                for home in self._homes_outside(layers):
                    with self._run_in(home, view) as run, run.started("true", {}, {}) as process:
                        if processes.status_of(process, within=_SECONDS_TO_MOUNT) == 0:
                            return home, view
        return None

    def _homes_outside(self, places: Sequence[str]) -> list[str]:
        """Folders for what the command writes. Those in memory come last, since that may be gigabytes."""
        in_memory = {part.mountpoint for part in psutil.disk_partitions(all=True) if part.fstype == "tmpfs"}
        folders = (tempfile.gettempdir(), "/var/tmp", str(processes.cache_folder("runs") or ""))
        homes = [os.path.realpath(folder) for folder in folders if os.access(folder, os.W_OK)]
        if not (homes := [home for home in dict.fromkeys(homes) if not is_within(home, places)]):
            raise CheckerError(
                f"the command cannot be kept from the files in {self._root}, since every temporary folder lies there "
                "too; start from the project's own folder, or set TMPDIR to one outside it"
            )
        return sorted(homes, key=lambda home: is_within(home, in_memory))

    def _heed(self, changed: Mapping[str, str | None]) -> None:
        """Nothing tells the user's saves from the writes of compiled code, so the files stay as they now are."""
        results = [path for path in changed if not _is_an_editors(os.path.relpath(path, self._root))]
        if results:
            folder = _saved({path: earlier for path in results if (earlier := changed[path])})
            self.warn(
                f"{self._named(results)} changed while the command ran. Unless you or another program did that, "
                "the command reached past its copy of the project, and the change stays"
                + (f"; earlier versions are in {folder}" if folder else "")
            )
        if again := sorted(self._reached.intersection(results)):
            raise CheckerError(
                f"{self._named(again)} changed during two runs of the command, so it is not run again. "
                "If the command writes there, have it write to a new file, by a relative path"
            )
        self._reached.update(results)

    def _named(self, paths: Sequence[str]) -> str:
        more = f" and {len(paths) - _MOST_NAMED:,} more" if len(paths) > _MOST_NAMED else ""
        return ", ".join(os.path.relpath(path, self._root) for path in paths[:_MOST_NAMED]) + more


def _is_an_editors(relative: str) -> bool:
    """Sources, swap files, and the folders of tools that work in the background."""
    *folders, name = Path(relative).parts
    is_a_tools = any(folder in _TOOLS_FOLDERS or re.fullmatch(r"\.\w+_cache", folder) for folder in folders)
    return is_a_tools or name.startswith(".") or name.endswith((".py", ".ipynb", "~", "#"))


def _saved(earlier: Mapping[str, str]) -> str:
    """A lasting folder that holds these contents, each under its whole path."""
    with contextlib.suppress(OSError):
        if earlier and (home := processes.cache_folder("earlier")):
            folder = tempfile.mkdtemp(dir=home)
            for path, content in earlier.items():
                os.makedirs(os.path.dirname(folder + path), exist_ok=True)
                shutil.copy2(content, folder + path)
            return folder
    return ""
