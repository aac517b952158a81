"""The files that differ between a git revision and the working tree. Nothing in the repository is written."""

from __future__ import annotations

import contextlib
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from jaxrewrite.runner.mirror import is_environment, is_within
from jaxrewrite.source import shown_path
from jaxrewrite.source.files import MAX_FILE_BYTES
from jaxrewrite.verify import CheckerError

_FILE_MODES = ("000000", "100644", "100755")
"""Absent, plain and executable. The others are links and submodules."""


@dataclass
class Revision:
    """Paths are real ones."""

    name: str
    commit: str
    project: str
    files: dict[str, bytes | None] = field(default_factory=dict)
    """What each file of the project that differs held then. None for one that was added since."""
    untracked: list[str] = field(default_factory=list)
    """The modules that git does not know of and does not ignore."""
    left_out: list[str] = field(default_factory=list)
    """What differs, and yet is the same in both runs, each with the reason."""


def read_revision(root: Path, name: str) -> Revision:
    """Raises `CheckerError` if there is no repository, or no such revision."""
    project = os.path.realpath(root)
    top = _text(project, "rev-parse", "--show-toplevel", failing=f"--against needs a git repository around {root}")
    try:
        commit = _text(top, "rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}")
    except CheckerError:
        raise CheckerError(f"git knows no revision {name!r} in {top}; {_advice(top)}") from None
    revision = Revision(name, commit, project)
    for modes, blob, relative in _differences(top, commit):
        path = os.path.join(top, relative)
        if why := _obstacle(top, path, project, modes, blob):
            revision.left_out.append(
                f"{shown_path(path)} differs from {name}, and both runs see it as it is now: {why}"
            )
        else:
            revision.files[path] = _git(top, "cat-file", "--filters", f"{commit}:{relative}") if blob else None
    others = _text(project, "ls-files", "-z", "--others", "--exclude-standard", "--", "*.py").split("\0")
    for path in (os.path.join(project, one) for one in others if one and not _is_installed(project, one)):
        if path not in revision.files and os.path.realpath(path) == path:
            revision.untracked.append(path)
            if os.path.basename(path) == "__init__.py" and f"{os.path.dirname(path)}.py" in revision.files:
                revision.files[path] = None  # The package would hide the module that it has replaced.
    return revision


def _advice(top: str) -> str:
    if not _text(top, "rev-list", "--all", "--max-count=1"):
        return "the repository has no commit yet, so commit the old version first"
    if _text(top, "rev-parse", "--is-shallow-repository") == "true":
        return "the clone is shallow, so fetch it first, as `git fetch --unshallow` does"
    return "give a commit, a branch or a tag, such as HEAD or origin/main"


def _differences(top: str, commit: str) -> Iterator[tuple[list[str], str, str]]:
    """The modes then and now, the old blob if there was one, and the path from `top`."""
    with tempfile.TemporaryDirectory(prefix="jaxrewrite-") as folder:
        # `git diff` writes the files' times into the index, so it gets a copy.
        index = os.path.join(folder, "index")
        with contextlib.suppress(FileNotFoundError):
            shutil.copy2(os.path.join(top, _text(top, "rev-parse", "--git-path", "index")), index)
        settings = ("-c", "core.splitIndex=false", "-c", "core.fileMode=false", "-c", "diff.autoRefreshIndex=true")
        listing = _git(top, *settings, "diff", "--raw", "-z", "--no-renames", "--no-abbrev", commit, "--", index=index)
    fields = os.fsdecode(listing).split("\0")
    for entry, path in zip(fields[::2], fields[1::2], strict=False):
        old_mode, new_mode, blob, *_ = entry.removeprefix(":").split()
        yield [old_mode, new_mode], blob if blob.strip("0") else "", path


def _obstacle(top: str, path: str, project: str, modes: list[str], blob: str) -> str:
    if not is_within(path, [project]):
        return "it lies outside the project"
    if not set(modes) <= set(_FILE_MODES) or os.path.realpath(path) != path or os.path.isdir(path):
        return "it is a link, a folder or a submodule"
    try:
        size = int(_text(top, "cat-file", "-s", blob)) if blob else 0
    except CheckerError:
        return "this clone lacks its content"
    return f"it is larger than {MAX_FILE_BYTES // 10**6} MB" * (size > MAX_FILE_BYTES)


def _is_installed(project: str, relative: str) -> bool:
    return any(is_environment(os.path.join(project, folder)) for folder in Path(relative).parents[:-1])


def _text(folder: str, *arguments: str, failing: str = "git failed") -> str:
    return os.fsdecode(_git(folder, *arguments, failing=failing)).removesuffix("\n")


def _git(folder: str, *arguments: str, failing: str = "git failed", index: str = "") -> bytes:
    environment = os.environ | ({"GIT_INDEX_FILE": index} if index else {})
    try:
        done = subprocess.run(
            ["git", *arguments], cwd=folder, env=environment, stdin=subprocess.DEVNULL, capture_output=True
        )
    except OSError as error:
        raise CheckerError(f"--against needs git: {error.strerror}") from None
    if done.returncode:
        message = os.fsdecode(done.stderr).strip().partition("\n")[0].removeprefix("fatal: ")
        raise CheckerError(f"{failing}: {message or f'exit status {done.returncode}'}")
    return done.stdout
