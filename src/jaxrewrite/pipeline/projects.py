"""Which of the files that were asked for belong to one project, and so to one engine."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from jaxrewrite.project.files import root_of


def by_project(paths: Iterable[str]) -> dict[Path | None, list[str]]:
    """By the project's folder. Text that has no file stands alone, under None."""
    root_above = cache(lambda folder: root_of(os.path.join(folder, "_.py")))
    found: dict[Path | None, list[str]] = defaultdict(list)
    for path in paths:
        found[root_above(os.path.dirname(os.path.realpath(path))) if Path(path).suffix else None].append(path)
    return found
