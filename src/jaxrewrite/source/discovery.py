"""Which files a command works on."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePath

from jaxrewrite.model import SourceError
from jaxrewrite.source.settings import Settings, load_settings

_SUFFIXES = (".py", ".ipynb")
_NEVER_SOURCE = frozenset({"__pycache__", "__pypackages__", "node_modules", "site-packages"})
_BUILD_OUTPUT = frozenset({"build", "_build", "dist"})
_TEST_FOLDERS = frozenset({"test", "tests", "testing"})

_Verdict = Callable[[str], bool | None]
"""Whether patterns exclude a relative path; None if none of them speaks of it."""
_Ignores = tuple[tuple[Path, _Verdict], ...]


@dataclass(frozen=True)
class Found:
    path: str
    """As it is shown: relative to the working directory if it lies below it."""
    settings: Settings
    named: bool
    """Whether the user named the file itself, rather than a directory above it."""
    is_test: bool = False


def shown_path(path: str | Path) -> str:
    absolute, here = Path(os.path.abspath(path)), Path.cwd()
    return (absolute.relative_to(here) if absolute.is_relative_to(here) else Path(path)).as_posix()


def is_test_file(relative: str | PurePath) -> bool:
    """Whether a path, relative to its project, is one of tests, where a plain loop is often the point."""
    *folders, name = PurePath(relative).parts
    stem = name.rpartition(".")[0]
    return (
        stem in ("conftest", "test", "tests")
        or stem.startswith("test_")
        or stem.endswith(("_test", "_tests"))
        or not _TEST_FOLDERS.isdisjoint(folders)
    )


def is_excluded(path: str | Path, settings: Settings) -> bool:
    """Whether the `exclude` setting covers a file or directory."""
    absolute = Path(os.path.abspath(path))
    if not settings.exclude or not absolute.is_relative_to(settings.root):
        return False
    relative = absolute.relative_to(settings.root).as_posix() + "/" * os.path.isdir(absolute)
    return bool(_patterns(settings.exclude)(relative))


def discover(
    paths: Iterable[str], *, exclude: tuple[str, ...] = (), force_exclude: bool = False, depth: int | None = None
) -> Iterator[Found | SourceError]:
    """Each file once, in a fixed order. A named file escapes the excludes unless `force_exclude` is set.

    A path that cannot be listed is yielded as an error. Wrong settings are raised. `depth` limits the folders entered.
    """
    seen: set[str] = set()
    settings_in = functools.cache(load_settings)
    extra: _Ignores = ((Path.cwd(), _patterns(exclude)),) if exclude else ()
    for path in paths:
        absolute = Path(os.path.abspath(path))
        found: Iterable[Found | SourceError]
        if os.path.isdir(absolute):
            found = _walk(Path(path), absolute, _ignores_above(absolute), extra, settings_in(absolute), depth)
        else:
            settings = settings_in(absolute.parent)
            if force_exclude and (is_excluded(absolute, settings) or _ignored(absolute, False, extra)):
                continue
            is_test = is_test_file(absolute.relative_to(settings.root))
            found = [Found(shown_path(path), settings, named=not force_exclude, is_test=is_test)]
        for item in found:
            if (real := os.path.realpath(item.path)) not in seen:
                seen.add(real)
                yield item


def _walk(
    start: Path, top: Path, above: _Ignores, extra: _Ignores, settings: Settings, depth: int | None
) -> Iterator[Found | SourceError]:
    pending, real_top = [(top, above, settings)], top.resolve()
    while pending:
        folder, ignores, settings = pending.pop()
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except OSError as error:
            yield SourceError(shown_path(folder), f"cannot be listed: {error.strerror}")
            continue
        if not {entry.name for entry in entries}.isdisjoint(("pyproject.toml", "ruff.toml", ".ruff.toml")):
            try:
                settings = load_settings(folder)
            except SourceError as error:  # often a template or test data, which must not stop the rest
                yield error
        ignores += _gitignore(folder)
        below = []
        for entry in entries:
            path, is_folder = Path(entry.path), entry.is_dir(follow_symlinks=False)
            if _is_foreign(path) if is_folder else not entry.name.endswith(_SUFFIXES):
                continue
            if _ignored(path, is_folder, ignores + extra) or is_excluded(path, settings):
                continue
            if is_folder:
                below += [(path, ignores, settings)] * (depth is None or len(path.parts) - len(top.parts) <= depth)
            elif not entry.name.startswith(".") and (
                not entry.is_symlink() or Path(os.path.realpath(path)).is_relative_to(real_top)
            ):
                relative = path.relative_to(top)
                yield Found(shown_path(start / relative), settings, False, is_test_file(relative))
        pending += reversed(below)


def _is_foreign(folder: Path) -> bool:
    return (
        folder.name.startswith(".")
        or folder.name in _NEVER_SOURCE
        or (folder.name in _BUILD_OUTPUT and not os.path.exists(folder / "__init__.py"))
        or os.path.exists(folder / "pyvenv.cfg")
        or os.path.exists(folder / "conda-meta")
    )


def _ignored(path: Path, is_folder: bool, ignores: _Ignores) -> bool:
    for base, verdict in reversed(ignores):
        if path.is_relative_to(base):
            excluded = verdict(path.relative_to(base).as_posix() + "/" * is_folder)
            if excluded is not None:
                return excluded
    return False


def _ignores_above(folder: Path) -> _Ignores:
    ignores: _Ignores = ()
    for child, parent in zip((folder, *folder.parents), folder.parents, strict=False):
        if os.path.exists(child / ".git"):
            break
        ignores = _gitignore(parent) + ignores
    else:
        return ()
    # Naming an ignored directory, such as an installed package, asks for what is in it.
    return () if _ignored(folder, True, ignores) or _ignored(folder / "_.py", False, ignores) else ignores


def _gitignore(folder: Path) -> _Ignores:
    try:
        lines = (folder / ".gitignore").read_text("utf-8-sig", "surrogateescape").splitlines()
    except OSError:
        return ()
    return ((folder, _patterns(tuple(lines))),)


@functools.cache
def _patterns(lines: tuple[str, ...]) -> _Verdict:
    from pathspec import GitIgnoreSpec  # slow to import, and a named file needs none

    def is_valid(line: str) -> bool:
        try:
            GitIgnoreSpec.from_lines([line])
        except Exception:  # git skips a malformed pattern; the error's type depends on pathspec's version
            return False
        return True

    spec = GitIgnoreSpec.from_lines(filter(is_valid, lines))
    return lambda relative: spec.check_file(relative).include
