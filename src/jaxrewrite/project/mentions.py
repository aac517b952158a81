"""The modules that are worth reading for a name."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from jaxrewrite.project.files import words_in
from jaxrewrite.project.program import Module, Project

MAX_FILES_FOR_A_NAME = 60
"""The nearest files that mention a name are read, and no more than these."""


def modules_naming(module: Module, word: str) -> list[Module]:
    """The module, and those that could import this name of it and do spell it."""
    return _with(module, module.project.files.dependents(module.file) if module.project.finds_callers else (), word)


def modules_reading(module: Module, attribute: str) -> list[Module]:
    """The module, and those in one program with it that spell this attribute."""
    return _with(
        module, module.project.files.neighbours(module.file) if module.project.finds_callers else (), f".{attribute}"
    )


def modules_defining(module: Module, word: str) -> list[Module]:
    """The module, and those in one program with it that have a function of this name."""
    others = module.project.files.neighbours(module.file)
    having = module.project.files.defining(word) if others else ()
    return _with(module, [path for path in others if path in having] if having else (), word)


def _with(module: Module, paths: Iterable[Path], word: str) -> list[Module]:
    found = [path for path in paths if word in _words_of(module.project, path)]
    return [module, *filter(None, map(module.project.module, found[:MAX_FILES_FOR_A_NAME]))]


def _words_of(project: Project, path: Path) -> frozenset[str]:
    return project.files.words(path) if path not in project.texts else words_in(project.text(path))
