"""The project as a whole: its modules, loaded on demand, and the parts of the model that they share."""

from __future__ import annotations

import ast
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from jaxrewrite.analysis.facts import Facts
from jaxrewrite.analysis.library import DESCRIBED_LIBRARIES
from jaxrewrite.analysis.parsing import split_lines
from jaxrewrite.analysis.scope import Scope
from jaxrewrite.analysis.values import Value
from jaxrewrite.assumptions import Assumption
from jaxrewrite.model import Observations, SourceError
from jaxrewrite.project import bindings, mutation, passing
from jaxrewrite.project.classes import Classes
from jaxrewrite.project.destinations import Destinations
from jaxrewrite.project.files import Files, real, tree_of, words_in
from jaxrewrite.project.graph import Call, Graph
from jaxrewrite.project.memo import Memo
from jaxrewrite.project.near_transforms import Nearness
from jaxrewrite.project.origins import Origins
from jaxrewrite.project.places import Places
from jaxrewrite.project.summaries import Summary

if TYPE_CHECKING:
    from jaxrewrite.project.modules import Module

MAX_FILES_FOR_A_NAME = 60
"""The nearest files that mention a name are read, and no more than these."""
_MAX_HOPS = 8
_OTHER_KEYS = re.compile(r"""rbg["']|\bimpl\s*=(?!\s*["']threefry)|prng_impl["'(]""")
_SETS_64_BITS = re.compile(r"""^[\w.]*update\(\s*["']jax_enable_x64["'],\s*True""", re.MULTILINE)

MakeModule = Callable[[ast.Module, Sequence[str], str, Observations | None, "Project"], "Module"]


class Project:
    """It holds for one state of the files. Any thread may use it, but only one at a time."""

    def __init__(
        self,
        files: Files,
        make_module: MakeModule,
        observations: Callable[[Path], Observations | None] = lambda _: None,
        entries: Collection[tuple[Path, str]] = (),
        *,
        finds_callers: bool = True,
        spreads: bool = False,
        exclude: Sequence[str] = (),
    ) -> None:
        self.files, self.observations, self.entries = files, observations, entries
        self._make_module, self._finds_callers = make_module, finds_callers
        self._exclude = tuple(exclude)
        self.spreads = spreads
        """Whether a change may edit files that were not asked for."""
        self.texts: dict[Path, tuple[str, str]] = {}
        """The name and the text of each file that is worked on, which its copy on disk may not hold."""
        self.modules: dict[Path, Module | None] = {}
        self.seconds_in_jax = 0.0
        """What a recorded command spent on dispatching and compiling."""
        self.compiled: dict[tuple[Path, int, int], Scope] = {}
        """The places of the calls that a proposed change traces, each with the function that makes it."""
        self.stand_ins: Mapping[Scope, list[ast.stmt]] = {}
        """The bodies that some functions will have, while a rule asks what would then block tracing."""
        self.depth = 0
        """How many callers up the search for facts is."""
        self.memo = Memo()
        self.signs_of_jax = Memo()
        """Apart, so that a long search for a sign does not cut short the questions that legality rests on."""
        self.classes = Classes(self)
        self.origins = Origins(self)
        self.destinations = Destinations(self)
        self.graph = Graph(self)
        self.nearness = Nearness(self)
        self._places: dict[Scope, Places] = {}
        self._resolved: dict[tuple[Module, str], tuple[Module, str] | None] = {}

    def module(self, path: Path) -> Module | None:
        """None if the file cannot be read or parsed."""
        if path not in self.modules:
            self.modules[path] = None
            document = None if path in self.texts else self.files.document(path)
            name, text = (document.path, document.text) if document else self.texts.get(path, ("", ""))
            try:
                if name:
                    self._make_module(tree_of(text), split_lines(text), name, self.observations(path), self)
            except SourceError:
                pass
        return self.modules[path]

    def recorded_module(self, file: str) -> Module | None:
        return self.module(real(file)) if real(file) in self.files.listed else None

    def may_edit(self, module: Module) -> bool:
        return module.file in self.texts or (self.spreads and self.files.may_edit(module.file, self._exclude))

    def is_entry(self, scope: Scope) -> bool:
        return (scope.module.file, scope.name) in self.entries

    def resolve(self, module: Module, dotted: str) -> tuple[Module, str] | None:
        """The module of the project that defines what an import names, through re-exports, and its name there."""
        if "." not in dotted or dotted.partition(".")[0] in DESCRIBED_LIBRARIES or self.files.root is None:
            return None
        if (module, dotted) not in self._resolved:
            found = self._follow(module, dotted, 0)
            is_own = found and found[1] not in found[0].scope.imports
            self._resolved[module, dotted] = found if is_own else None
        return self._resolved[module, dotted]

    def library_behind(self, module: Module, dotted: str) -> str | None:
        """What a name stands for that a module of the project only imports from a library, and passes on."""
        found = self._follow(module, dotted, 0) if self.files.root else None
        return found[0].scope.imports.get(found[1]) if found else None

    def _follow(self, module: Module, dotted: str, hops: int) -> tuple[Module, str] | None:
        parent, _, name = dotted.rpartition(".")
        if dotted.partition(".")[0] in DESCRIBED_LIBRARIES or hops > _MAX_HOPS or not (parent or dotted[:1] == "."):
            return None
        other = self._named(module, parent + "." * (not parent.strip(".")), hops)
        if other is None:
            return None
        if name in other.scope.imports:
            return self._follow(other, other.scope.imports[name], hops + 1) or (other, name)
        if name in other.scope.locals:
            return other, name
        return next(filter(None, (self._follow(other, star + name, hops + 1) for star in other.stars)), None)

    def _named(self, module: Module, dotted: str, hops: int) -> Module | None:
        if file := self.files.locate(module.file, dotted):
            return self.module(file)
        # A package may export a module under another name.
        found = self._follow(module, dotted, hops + 1) if dotted.strip(".") else None
        spelt = found[0].scope.imports.get(found[1]) if found else None
        return self._named(found[0], spelt, hops + 1) if found and spelt and hops < _MAX_HOPS else None

    def mentioning(self, module: Module, word: str) -> list[Module]:
        """The module, and those that could import this name of it and do spell it."""
        return self._with(module, self.files.dependents(module.file) if self._finds_callers else (), word)

    def reading(self, module: Module, attribute: str) -> list[Module]:
        """The module, and those in one program with it that spell this attribute."""
        return self._with(module, self.files.neighbours(module.file) if self._finds_callers else (), f".{attribute}")

    def defining(self, module: Module, word: str) -> list[Module]:
        """The module, and those in one program with it that have a function of this name."""
        others = self.files.neighbours(module.file)
        having = self.files.defining(word) if others else ()
        return self._with(module, [path for path in others if path in having] if having else (), word)

    def _with(self, module: Module, paths: Iterable[Path], word: str) -> list[Module]:
        found = [path for path in paths if word in self._words_of(path)]
        return [module, *filter(None, map(self.module, found[:MAX_FILES_FOR_A_NAME]))]

    def _words_of(self, path: Path) -> frozenset[str]:
        return self.files.words(path) if path not in self.texts else words_in(self.text(path))

    def has_other_keys(self, module: Module) -> bool:
        """Whether its program may use random keys of another kind than JAX's default."""
        kinds = [os.environ.get("JAX_DEFAULT_PRNG_IMPL", "")]
        for seen in module.observations.values():
            kinds += [seen.default_keys, *(value.dtype for entry in seen.entries for value in entry.values())]
        texts = ["".join(module.lines), *map(self.text, self.files.neighbours(module.file))]
        return any("rbg" in kind for kind in kinds) or any(map(_OTHER_KEYS.search, texts))

    def has_64_bits(self, scope: Scope) -> bool:
        """Whether the run had them, and not only by a variable of the environment, which the next run may lack."""
        module = scope.module
        texts = ["".join(module.lines), *map(self.text, self.files.neighbours(module.file))]
        return scope.run.x64 and any(map(_SETS_64_BITS.search, texts))

    def text(self, path: Path) -> str:
        return self.texts[path][1] if path in self.texts else self.files.text(path)

    def places(self, scope: Scope) -> Places:
        unit = scope.unit
        if unit not in self._places:
            self._places[unit] = Places(unit)
        return self._places[unit]

    def facts_at(self, node: ast.AST, scope: Scope) -> Facts:
        return self.places(scope).facts_at(node)

    # What the analysis of one function asks of the whole.

    def summary(self, scope: Scope) -> Summary:
        return Summary(self, scope)

    def from_callers(self, scope: Scope) -> Iterator[tuple[str, Value]]:
        return passing.from_callers(scope)

    def given_by(self, call: Call, facts: Facts) -> dict[str, Value]:
        return passing.given_by(call, facts)

    def makers(self, node: ast.expr, scope: Scope) -> list[bindings.Made]:
        return bindings.makers(node, scope)

    def variable_may_change(self, owner: Scope, name: str) -> bool:
        return self.memo.get((owner, name, "changes"), lambda: mutation.variable_may_change(owner, name), True)

    def attribute_may_change(self, module: Module, name: str) -> bool:
        return self.memo.get((module, name, "changes"), lambda: mutation.attribute_may_change(module, name), True)

    def attribute_is_stored(self, module: Module, name: str) -> bool:
        return mutation.attribute_is_stored(module, name)

    def is_written_in_place(self, node: ast.expr, scope: Scope) -> bool:
        return mutation.is_written_in_place(node, scope)

    def is_given_integers(self, node: ast.expr, scope: Scope) -> bool:
        return bindings.is_given_integers(node, scope)

    def may_be_iterator(self, node: ast.expr, scope: Scope) -> bool:
        return bindings.may_be_iterator(node, scope)

    def breaking_call(self, assumption: Assumption, scope: Scope) -> Call | None:
        return passing.breaking_call(assumption, scope)
