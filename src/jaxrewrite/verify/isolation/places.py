"""Where the user's files are: the project, and what its symbolic links lead to."""

from __future__ import annotations

import contextlib
import itertools
import os
from collections import deque
from collections.abc import Iterable, Iterator, Sequence

from jaxrewrite.runner.mirror import is_environment, is_within

MOST_ENTRIES = 1_000_000
"""The project may be a home directory, and a link may lead to all of a cluster's data."""


def entries_in(places: Iterable[str], *, hidden: bool = True) -> Iterator[os.DirEntry[str]]:
    """The nearest first. No link is followed and no virtual environment entered."""

    def walk() -> Iterator[os.DirEntry[str]]:
        pending = deque(places)
        while pending:
            with contextlib.suppress(OSError), os.scandir(pending.popleft()) as entries:
                for entry in entries:
                    yield entry
                    is_wanted = hidden or not entry.name.startswith(".")
                    if is_wanted and entry.is_dir(follow_symlinks=False) and not is_environment(entry.path):
                        pending.append(entry.path)

    return itertools.islice(walk(), MOST_ENTRIES)


def places_of(root: str) -> list[str]:
    """Real paths, none inside another. Results are often kept on another disk, behind a link."""
    targets = {os.path.realpath(entry.path) for entry in entries_in([root], hidden=False) if entry.is_symlink()}
    return outermost([root, *(one for one in targets if not is_within(root, [one]) and _may_be_written(one))])


def outermost(paths: Sequence[str]) -> list[str]:
    found: list[str] = []
    for path in sorted(set(paths), key=lambda path: path.split(os.sep)):
        found += [] if is_within(path, found[-1:]) else [path]
    return found


def _may_be_written(path: str) -> bool:
    if not os.path.exists(path):
        return os.access(os.path.dirname(path), os.W_OK)
    return (os.path.isdir(path) and not is_environment(path)) or (os.path.isfile(path) and os.access(path, os.W_OK))
