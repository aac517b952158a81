"""Find the user's interpreter, start processes in it, and leave none behind."""

from __future__ import annotations

import contextlib
import importlib.util
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil

from jaxrewrite.runner import boot
from jaxrewrite.verify.results import CheckerError, CheckSettings

_CACHE_BYTES = 200 << 20


def interpreter(settings: CheckSettings) -> str:
    """Links are not followed, because a virtual environment's Python is one."""
    if settings.python:
        given = os.path.expanduser(settings.python)
        found = shutil.which(given) or shutil.which(settings.root / given)
        if not found:
            raise CheckerError(f"there is no Python interpreter at {settings.python}")
        return os.path.abspath(found)
    for folder in (
        settings.root / ".venv",
        settings.root / "venv",
        settings.root / "env",
        os.environ.get("VIRTUAL_ENV"),
    ):
        for program in ("bin/python", "Scripts/python.exe") if folder else ():
            if os.access(path := os.path.abspath(Path(folder or "", program)), os.X_OK):
                return path
    return sys.executable


def runner_environment() -> dict[str, str]:
    spec = importlib.util.find_spec("cloudpickle")
    assert spec and spec.origin
    return {**os.environ, boot.CLOUDPICKLE_VARIABLE: os.path.dirname(spec.origin)}


def cache_folder(name: str) -> Path | None:
    folder = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "jaxrewrite", name)
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError:
        return None
    return folder


def compilation_cache() -> str | None:
    """Eager JAX compiles every operation for every shape, and most checks need the same ones."""
    if not (folder := cache_folder("xla-1")):
        return None
    stamp = folder / "last-pruned"
    with contextlib.suppress(OSError):
        if not stamp.exists() or time.time() - stamp.stat().st_mtime > 3600:
            stamp.touch()
            total = 0
            for entry in sorted(os.scandir(folder), key=lambda entry: -entry.stat().st_mtime):
                total += max(entry.stat().st_size, 4096)
                if total > _CACHE_BYTES:
                    os.unlink(entry)
    return str(folder)


def end(process: subprocess.Popen[bytes], *, grace: float = 0) -> None:
    """End a process that was started in a session of its own, and all that it started."""
    family: list[psutil.Process] = []
    with contextlib.suppress(psutil.Error):
        family = psutil.Process(process.pid).children(recursive=True) if process.poll() is None else []
    if hasattr(os, "killpg"):
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            if grace:
                os.killpg(process.pid, signal.SIGINT)
                process.wait(grace)
        with contextlib.suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
    for member in family:
        with contextlib.suppress(psutil.Error):
            member.kill()
    process.kill()
    process.wait()


def end_descendants() -> None:
    """For a process that is about to exit. An interrupt can fall between the start of a child and its being noted."""
    family = psutil.Process().children(recursive=True)
    for member in family:
        with contextlib.suppress(psutil.Error):
            member.kill()
    psutil.wait_procs(family, timeout=2)
