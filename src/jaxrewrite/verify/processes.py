"""Find the user's interpreter, start processes in it, and leave none behind."""

from __future__ import annotations

import contextlib
import importlib.util
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from jaxrewrite.runner import boot
from jaxrewrite.verify.results import CheckerError, CheckSettings

_CACHE_BYTES = 200 << 20
_RECENT_SECONDS = 600
_SECONDS_TO_DIE = 5
"""A process that waits on a lost network drive outlives even SIGKILL."""


def interpreter(settings: CheckSettings) -> str:
    """Links are not followed, because a virtual environment's Python is one."""
    if settings.python:
        given = os.path.expanduser(settings.python)
        found = shutil.which(given) or shutil.which(settings.root / given)
        if not found:
            raise CheckerError(f"there is no Python interpreter at {settings.python}")
        return os.path.abspath(found)
    # Many shells start in conda's base environment, whatever the project uses.
    conda = Path(os.environ.get("CONDA_PREFIX") or os.devnull)
    has_jax = any(next(conda.glob(f"{folder}/site-packages/jax"), None) for folder in ("lib/python*", "Lib"))
    own = [settings.root / name for name in (".venv", "venv", "env")]
    for folder in (*own, os.environ.get("VIRTUAL_ENV"), conda if has_jax else None):
        for program in ("bin/python", "Scripts/python.exe", "python.exe") if folder else ():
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
            _prune(folder)
    return str(folder)


def _prune(folder: Path) -> None:
    """Another run may be pruning too, or still writing a recent entry. To a reader, a lost entry is only a miss."""
    entries, total = [], 0
    for entry in folder.iterdir():
        with contextlib.suppress(FileNotFoundError):
            entries.append((entry.stat().st_mtime, entry.stat().st_size, entry))
    for written, size, entry in sorted(entries, reverse=True):
        total += max(size, 4096)
        if total > _CACHE_BYTES and time.time() - written > _RECENT_SECONDS:
            entry.unlink(missing_ok=True)


@contextlib.contextmanager
def interrupts_deferred() -> Iterator[None]:
    """So that no interrupt falls between the start of a child and its being noted. Only the main thread gets any."""
    if threading.current_thread() is not threading.main_thread() or not callable(signal.getsignal(signal.SIGINT)):
        yield
        return
    missed: list[int] = []
    usual = signal.signal(signal.SIGINT, lambda number, _: missed.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
        if missed:
            signal.raise_signal(signal.SIGINT)


def status_of(process: subprocess.Popen[bytes], *, within: float = 0) -> int | None:
    """Its exit status, or None if it is still running after so many seconds.

    `Popen.poll` and `wait` take a lock that an interrupt can leave held, and the next wait then never returns.
    """
    deadline = time.monotonic() + within
    while process.returncode is None:
        try:
            pid, status = os.waitpid(process.pid, os.WNOHANG)
        except ChildProcessError:  # An interrupt fell between an earlier wait and the noting of its result.
            pid, status = process.pid, signal.SIGKILL
        if pid:
            process.returncode = os.waitstatus_to_exitcode(status)
        elif time.monotonic() >= deadline:
            break
        else:
            time.sleep(0.002)
    return process.returncode


def family_of(process: subprocess.Popen[bytes]) -> set[psutil.Process]:
    """One that was started in a session of its own, with its descendants, orphans among them."""
    family: set[psutil.Process] = set()
    for pid in psutil.pids():
        with contextlib.suppress(OSError, psutil.Error):
            if os.getsid(pid) == process.pid and (member := psutil.Process(pid)) not in family:
                family.update([member, *member.children(recursive=True)])
    return family


def end(process: subprocess.Popen[bytes], *, grace: float = 0) -> None:
    """End a process that was started in a session of its own, and all that it started."""
    family = family_of(process)
    if grace and status_of(process) is None:
        with contextlib.suppress(OSError):
            os.killpg(process.pid, signal.SIGINT)
        status_of(process, within=grace)
    with contextlib.suppress(OSError):
        os.killpg(process.pid, signal.SIGKILL)
    for member in family:
        with contextlib.suppress(psutil.Error):
            member.kill()
    status_of(process, within=_SECONDS_TO_DIE)


def end_descendants() -> None:
    """For a process that is about to exit. An interrupt can fall between the start of a child and its being noted."""
    family = psutil.Process().children(recursive=True)
    for member in family:
        with contextlib.suppress(psutil.Error):
            member.kill()
    psutil.wait_procs(family, timeout=2)
