"""The files that the engine works on, each with its options, in the project that they belong to."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from jaxrewrite.model import Options
from jaxrewrite.project.program import Module, Scope
from jaxrewrite.rewriting.directives import Directives
from jaxrewrite.rewriting.registry import installed_rules
from jaxrewrite.rewriting.rule import Rule


@dataclass(frozen=True)
class File:
    module: Module
    options: Options
    rules: Sequence[Rule]
    directives: Directives

    def options_for(self, scope: Scope) -> Options:
        """An entry has been asked for by name."""
        return replace(self.options, quiet=False) if scope.is_entry else self.options


class Workspace:
    def __init__(self) -> None:
        self._files: dict[Module, File] = {}

    @property
    def modules(self) -> list[Module]:
        return list(self._files)

    def open(self, module: Module, options: Options) -> File:
        """A file keeps the options that it was first opened with: its own, or those of the change that reached it."""
        if module not in self._files:
            rules = [rule for rule in installed_rules() if rule.needs != "port" or options.port]
            self._files[module] = File(module, options, rules, Directives(module.lines, module.tree))
        return self._files[module]
