"""The project's files as text: where an import leads, and which files could see a name. Nothing here is parsed."""

from __future__ import annotations

import ast
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import islice
from pathlib import Path

from pathspec import GitIgnoreSpec

from jaxrewrite.language.imports import has_jax_sign
from jaxrewrite.language.library import DESCRIBED_LIBRARIES
from jaxrewrite.language.parsing import parse
from jaxrewrite.model import SourceError
from jaxrewrite.source import Document, Found, discover, load_settings, read_document, shown_path
from jaxrewrite.source.settings import ROOT_MARKS

MAX_FILES = 5000
MAX_BYTES = 2_000_000
"""A larger file is data or generated, and is not searched for callers."""
_LOOSE_DEPTH = 3
"""How deep a folder is searched that nothing marks as a project. It may be a home directory."""

_IMPORT = re.compile(r"import[ \t]*(\([^)]*\)|(?:[^\n#;\\]|\\\r?\n)*)")
_FROM = re.compile(r"\bfrom[ \t]+([\w.]+)[ \t]*$")
_DEFINITION = re.compile(r"def[ \t]+(\w+)")


def real(path: str | Path) -> Path:
    return Path(os.path.realpath(path))


def root_of(path: str | Path) -> Path:
    """The folder of the project that a file belongs to."""
    file = real(path)
    packages = _top_of(file.parent)
    if packages.name in ("site-packages", "dist-packages"):
        return packages / file.relative_to(packages).parts[0]
    try:
        root = real(load_settings(file).root)
    except SourceError:
        return packages
    is_near = root in file.parents[:_LOOSE_DEPTH] and root != root.parent
    return root if packages.is_relative_to(root) and (is_near or _is_marked(root)) else packages


def _is_marked(folder: Path) -> bool:
    return any(os.path.exists(folder / name) for name in (*ROOT_MARKS, "setup.py", "__init__.py"))


@lru_cache(maxsize=16)
def tree_of(text: str) -> ast.Module:
    """Trees are never changed, so one serves every analysis of the same text."""
    return parse(text, "")


@lru_cache(maxsize=256)
def words_in(text: str) -> frozenset[str]:
    """Each identifier, and with a dot before it each that is read as an attribute."""
    words = set(re.findall(r"\.?\w+", text))
    return frozenset(words.union(word[1:] for word in words if word[0] == "."))


class Files:
    """`root` is None for text that has no file, and so no project around it."""

    def __init__(self, root: Path | None) -> None:
        self.root = root
        self._documents: dict[Path, Document | None] = {}
        self._located: dict[tuple[Path, str], Path | None] = {}
        self._imports: dict[Path, list[Path]] = {}
        self._importers: dict[Path, list[Path]] = {}
        self._neighbours: dict[Path, list[Path]] = {}
        self._tops: dict[Path, Path] = {}
        self._words: dict[Path, frozenset[str]] = {}

    def document(self, path: Path) -> Document | None:
        """None if it cannot be read."""
        if path not in self._documents:
            try:
                self._documents[path] = read_document(shown_path(path)) if path.stat().st_size <= MAX_BYTES else None
            except (OSError, SourceError):
                self._documents[path] = None
        return self._documents[path]

    def text(self, path: Path) -> str:
        document = self.document(path)
        return document.text if document else ""

    def words(self, path: Path) -> frozenset[str]:
        if path not in self._words:
            self._words[path] = words_in(self.text(path))
        return self._words[path]

    @cached_property
    def listed(self) -> dict[Path, Found]:
        """What `check` would read, and the tests."""
        if self.root is None or not self.root.is_dir():
            return {}
        found = discover([str(self.root)], depth=None if _is_marked(self.root) else _LOOSE_DEPTH)
        try:
            return {real(one.path): one for one in islice(found, MAX_FILES) if isinstance(one, Found)}
        except SourceError:
            return {}

    def may_edit(self, path: Path, exclude: Sequence[str] = ()) -> bool:
        """Whether a change may spread to a file that was not asked for. Tests have to judge it as they are."""
        if exclude and self.root and path.is_relative_to(self.root):
            if GitIgnoreSpec.from_lines(exclude).match_file(path.relative_to(self.root)):
                return False
        return path in self.listed and not self.listed[path].is_test and path.suffix == ".py"

    def locate(self, origin: Path, dotted: str) -> Path | None:
        """The file of the module that `origin` imports under this name."""
        key = origin.parent, dotted
        if key not in self._located:
            stems = (root.joinpath(*dotted.lstrip(".").split(".")) for root in self._search_path(*key))
            files = (file for stem in stems for file in (stem / "__init__.py", stem.parent / f"{stem.name}.py"))
            self._located[key] = next((real(file) for file in files if os.path.isfile(file)), None)
        return self._located[key]

    def _search_path(self, folder: Path, dotted: str) -> list[Path]:
        if level := len(dotted) - len(dotted.lstrip(".")):
            return [folder, *folder.parents][level - 1 : level]
        top = self._top(folder)
        if top.name in ("site-packages", "dist-packages"):
            return [top] if dotted.partition(".")[0] in folder.parts else []
        # An absolute import starts above the file's outermost package, or where the project's commands do.
        roots = [top, top / "src", *([self.root, self.root / "src"] if self.root else []), top.parent]
        return list(dict.fromkeys(roots))

    def _top(self, folder: Path) -> Path:
        if folder not in self._tops:
            self._tops[folder] = _top_of(folder)
        return self._tops[folder]

    def is_library(self, path: Path) -> bool:
        """Whether it is part of a library that the table describes, whose users nothing follows into it."""
        top = self._top(path.parent)
        return top != path.parent and path.relative_to(top).parts[0] in DESCRIBED_LIBRARIES

    def dependents(self, path: Path) -> list[Path]:
        """The other files that import it, directly or not. The nearest come first."""
        return [] if self.root is None or self.is_library(path) else _closure([path], self._importing)[1:]

    def neighbours(self, path: Path) -> list[Path]:
        """The other files that can be in one program with it, and so may pass it objects or get them from it."""
        if path not in self._neighbours:
            alone = self.root is None or self.is_library(path)
            self._neighbours[path] = [] if alone else _closure([path, *self.dependents(path)], self.imported_by)[1:]
        return self._neighbours[path]

    def is_used_with_jax(self, path: Path) -> bool:
        """Whether a file that shows a sign of JAX imports it, directly or not."""
        return self.root is not None and not self.is_library(path) and path in self._used_with_jax

    @cached_property
    def _used_with_jax(self) -> set[Path]:
        return set(_closure((path for path in self.listed if has_jax_sign(self.text(path))), self.imported_by))

    def defining(self, word: str) -> set[Path]:
        """The files that have a function or a method of this name."""
        return self._definitions.get(word, set())

    def imported_by(self, path: Path) -> list[Path]:
        if path not in self._imports:
            found = (self.locate(path, dotted) for dotted in _imported_modules(self.text(path)))
            self._imports[path] = [file for file in dict.fromkeys(found) if file and not self.is_library(file)]
        return self._imports[path]

    def _importing(self, path: Path) -> list[Path]:
        if path not in self._importers:
            name = path.parent.name if path.stem == "__init__" else path.stem
            # The folder's own files count even if git ignores them, as it may a folder of experiments.
            beside = [] if path in self.listed and path.stem != "__init__" else sorted(path.parent.glob("*.py"))
            candidates = dict.fromkeys([*self._by_imported_word.get(name, ()), *map(real, beside[:MAX_FILES])])
            self._importers[path] = [file for file in candidates if path in self.imported_by(file)]
        return self._importers[path]

    @cached_property
    def _by_imported_word(self) -> dict[str, list[Path]]:
        found = defaultdict(list)
        for path in self.listed:
            for word in {dotted.rpartition(".")[2] for dotted in _imported_modules(self.text(path))}:
                found[word].append(path)
        return found

    @cached_property
    def _definitions(self) -> dict[str, set[Path]]:
        found = defaultdict(set)
        for path in self.listed:
            for word in _DEFINITION.findall(self.text(path)):
                found[word].add(path)
        return found


def _top_of(folder: Path) -> Path:
    """The folder above the outermost package."""
    return next((top for top in (folder, *folder.parents) if not os.path.isfile(top / "__init__.py")), folder)


def _closure(start: Iterable[Path], step: Callable[[Path], list[Path]]) -> list[Path]:
    found = list(start)
    seen = set(found)
    for path in found:
        fresh = [other for other in step(path) if other not in seen]
        seen.update(fresh)
        found += fresh
    return found


def _imported_modules(text: str) -> Iterator[str]:
    """Each dotted name that may be a module that the text imports, with the packages above it."""
    for found in _IMPORT.finditer(text):
        opening = text[text.rfind("\n", 0, found.start()) + 1 : found.start()]
        source = _FROM.search(opening)
        if not source and opening.strip() and not opening.rstrip().endswith((":", ";")):
            continue
        items = re.findall(r"(?:^|[,(])[\s\\]*([\w.]+)", re.sub(r"#.*", "", found[1]))
        package = source[1] if source else ""
        joined = (f"{package}{'.' * bool(package.strip('.'))}{item}" for item in items)
        for dotted in (package, *joined):
            yield from (dotted[: dot.start()] for dot in re.finditer(r"(?<=\w)\.", dotted))
            yield from [dotted] if dotted else ()


def files_around(path: str) -> Files:
    return Files(root_of(path) if Path(path).suffix else None)
