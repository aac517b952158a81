"""Call a version in a known state."""

from __future__ import annotations

import contextlib
import io
import linecache
import logging
import random
import re
import sys
import traceback
from collections.abc import Iterator

import jax
import numpy as np

from .loading import Project, Version
from .messages import Site
from .probes import Exhausted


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
