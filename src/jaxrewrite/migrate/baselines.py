"""The first run of the command, kept so that a later `migrate` need not repeat it. `profile` makes one too."""

from __future__ import annotations

import contextlib
import os
import shutil
import zlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import jaxrewrite
from jaxrewrite.migrate.cache import Cache, digest
from jaxrewrite.migrate.suite import SuiteRun
from jaxrewrite.model import SourceError
from jaxrewrite.source import Found, discover, read_bytes
from jaxrewrite.verify import CheckSettings, Recording
from jaxrewrite.verify.processes import cache_folder
from jaxrewrite.verify.written_files import Written

Targets = Mapping[str, tuple[str, ...]]
_KEY = "baseline"


def state_of_project(command: str | None, settings: CheckSettings) -> str:
    """Everything that a run depends on, short of installed packages and data files."""
    sources = []
    for found in discover(["."]):
        if isinstance(found, Found):
            with contextlib.suppress(SourceError):
                sources.append((found.path, zlib.crc32(read_bytes(found.path))))
    environment = sorted(item for item in os.environ.items() if item[0].startswith(("JAX_", "XLA_")))
    return digest(jaxrewrite.__version__, command, settings.root, settings.python, environment, sources)


def folder_in(cache: Cache) -> Path:
    return cache.folder / "recording"


def load(cache: Cache) -> tuple[SuiteRun, Recording] | None:
    run = cache.get(_KEY, SuiteRun)
    recording = Recording.load(folder_in(cache)) if run else None
    return (run, recording) if run and recording else None


def store(cache: Cache, run: SuiteRun, recording: Recording) -> None:
    """Of the files that it wrote, only the digests are kept."""
    written = {name: Written(one.digest) for name, one in run.written.items()}
    cache.put(_KEY, replace(run, written=written), recording.imported)


def hand_over(state: str, targets: Targets, run: SuiteRun, recording: Recording) -> None:
    """Outside the project, which `profile` leaves as it is. Only the latest run is kept."""
    with contextlib.suppress(OSError):
        if run.vouches and (folder := cache_folder("profile")):
            cache = Cache(folder, digest(state, targets), fresh=True)
            shutil.copytree(recording.directory, folder_in(cache))
            store(cache, run, recording)


def take_over(state: str, targets: Targets, cache: Cache) -> None:
    with contextlib.suppress(OSError):
        folder = cache_folder("profile")
        if folder and (kept := Cache.folder_for(folder, digest(state, targets))).is_dir():
            shutil.rmtree(cache.folder)
            shutil.move(kept, cache.folder)
    cache.folder.mkdir(exist_ok=True)
