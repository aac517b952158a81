"""Call a version in a known state, and keep what it does away from the user's files."""

from __future__ import annotations

import contextlib
import io
import linecache
import logging
import os
import random
import re
import sys
import tempfile
import traceback
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from .loading import Project, Version
from .messages import Site
from .probes import Exhausted

_CHANGES_FILES = {"os.remove", "os.rename", "os.rmdir", "os.mkdir", "os.truncate", "shutil.rmtree"}
_STARTS_PROCESS = {"subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.fork"}


class Guard:
    """While the checked code runs, refuse its writes to files. This stops accidents; it is no sandbox."""

    def __init__(self, project: Project) -> None:
        self.project, self.active = project, False
        self.cache = os.environ.get("JAX_COMPILATION_CACHE_DIR") or os.devnull
        self.scratch = (tempfile.gettempdir() + os.sep, os.devnull, os.path.expanduser("~/.cache"))
        sys.addaudithook(self._audit)

    def _audit(self, event: str, args: tuple[Any, ...]) -> None:
        if not self.active:
            return
        if event in _CHANGES_FILES or (event == "open" and args[2] & (os.O_WRONLY | os.O_RDWR)):
            if isinstance(args[0], int):
                return
            path = os.path.abspath(os.fsdecode(args[0]))
            harmless = "__pycache__" in path or path.startswith(self.cache)
            if not harmless and (self.project.owns(path) or not path.startswith(self.scratch)):
                raise PermissionError(f"the check does not let code change {path}")
        elif event in _STARTS_PROCESS and self._asked_by_project():
            raise PermissionError("the check does not let code start a process")

    def _asked_by_project(self) -> bool:
        """Libraries may start compilers and the like."""
        files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe(2)))
        return self.project.owns(
            next((f for f in files if not f.startswith(os.path.dirname(os.__file__) + os.sep) or "-packages" in f), "")
        )

    @contextlib.contextmanager
    def on(self) -> Iterator[None]:
        before, self.active = self.active, True
        try:
            yield
        finally:
            self.active = before


class Output(io.StringIO):
    def write(self, text: str) -> int:
        if self.tell() > 1 << 20:
            raise Exhausted
        return super().write(text)


@contextlib.contextmanager
def running(version: Version) -> Iterator[Output]:
    """Seed the global generators, and collect what is printed or logged."""
    random.seed(0)
    np.random.seed(0)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(0)
    output = Output()
    handler = logging.StreamHandler(output)
    handler.addFilter(lambda record: record.pathname == version.file)
    logging.root.handlers, logging.root.level = [handler], logging.INFO
    with version.current(), contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
        yield output
        jax.effects_barrier()


def _frames(error: BaseException) -> list[traceback.FrameSummary]:
    return list(traceback.extract_tb(error.__traceback__))


def is_deliberate(error: BaseException, project: Project) -> bool:
    """Whether it comes from a `raise` or an `assert` that the user wrote."""
    frames = _frames(error)
    if not frames or not project.owns(frames[-1].filename):
        return False
    line = linecache.getline(frames[-1].filename, frames[-1].lineno or 0)
    return isinstance(error, AssertionError) or bool(re.search(r"(^|:)\s*raise\b", line))


def error_sites(error: BaseException, version: Version) -> tuple[Site, ...]:
    """Where the failing expressions end. The further right, the more of the line has run."""
    own = [frame for frame in _frames(error) if frame.filename == version.file]
    return tuple((frame.lineno or 0, getattr(frame, "end_colno", None) or 0) for frame in own)
