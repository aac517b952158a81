"""One file: its imports, functions, classes and constants, within the project around it."""

from __future__ import annotations

import ast
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from jaxrewrite.analysis.imports import has_jax_sign, import_statements
from jaxrewrite.analysis.library import LAYER_LIBRARIES
from jaxrewrite.analysis.names import binds, walk
from jaxrewrite.analysis.scope import Scope
from jaxrewrite.analysis.syntax import blocks_of, definitions_in, load, replace, text
from jaxrewrite.analysis.values import UNKNOWN, Stage, Value, revised
from jaxrewrite.model import Observations
from jaxrewrite.project.files import Files, real, root_of
from jaxrewrite.project.program import Project
from jaxrewrite.project.wrappers import wrapper_of

CUSTOMARY = {"jax": "jax", "jnp": "jax.numpy", "lax": "jax.lax", "np": "numpy"}


class Module:
    def __init__(
        self,
        tree: ast.Module,
        lines: Sequence[str],
        path: str = "<string>",
        observations: Observations | None = None,
        project: Project | None = None,
    ) -> None:
        self.tree, self.path, self.observations = tree, path, observations or {}
        self.file = real(path)
        self.project = project or Project(files_around(path), Module)
        self.project.modules[self.file] = self
        self.lines, self._is_edited = lines, False
        self._sources: dict[Scope, str] = {}
        self._identifiers: dict[Scope, set[str]] = {}
        self.scope = Scope(self, tree, None, "<module>")
        self.classes: dict[str, ast.ClassDef] = {}
        self.functions: list[Scope] = []
        """The top-level functions and the methods."""
        self._collect(tree.body, "", None)
        self._values: dict[str, Value] = {}
        # A pasted snippet has no imports, and a star import hides them.
        self.scope.imports |= {name: path for name, path in CUSTOMARY.items() if name not in self.scope.locals}
        for name in CUSTOMARY.keys() & self.scope.imports.keys():
            dotted = self.scope.imports[name]
            self.scope.imports[name] = self.project.library_behind(self, dotted) or dotted

    def _collect(self, block: list[ast.stmt], prefix: str, owner: ast.ClassDef | None) -> None:
        for statement in block:
            if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef):
                self.functions.append(Scope(self, statement, self.scope, prefix + statement.name, owner))
            elif isinstance(statement, ast.ClassDef):
                self.classes[prefix + statement.name] = statement
                self.project.classes.homes[statement] = self
                self._collect(statement.body, f"{prefix}{statement.name}.", statement)
            elif isinstance(statement, ast.If | ast.Try | ast.With):
                for inner in blocks_of(statement):
                    self._collect(inner, prefix, owner)

    def with_functions(self, new: Mapping[ast.AST, list[ast.stmt]], observations: Observations) -> Module:
        """The module as it would be with other statements in place of some of its functions."""

        def choose(node: ast.AST) -> object:
            return new.get(node, node) if isinstance(node, ast.FunctionDef | ast.expr) else None

        project = Project(self.project.files, Module, finds_callers=False)
        module = Module(replace(self.tree, choose), self.lines, self.path, observations, project)
        project.texts[module.file] = self.path, ""
        module.scope.imports, module._is_edited = self.scope.imports, True
        module._sources = {scope: text(scope.node) for scope in module.functions if [scope.node] in new.values()}
        return module

    @cached_property
    def by_name(self) -> dict[str, Scope]:
        return {function.name: function for function in self.functions}

    @cached_property
    def rebound(self) -> frozenset[str]:
        """The globals that do not keep the value that they were first given."""
        counts = Counter(name for statement in self.tree.body for name in binds(statement))
        looped = binds([s for s in self.tree.body if isinstance(s, ast.For | ast.While)])
        declared = [name for node in _statements(self.tree.body) if isinstance(node, ast.Global) for name in node.names]
        return frozenset([*(name for name, count in counts.items() if count > 1), *looped, *declared])

    def source_of(self, scope: Scope) -> str:
        """The text of a top-level function, or of the module's own statements. Searching it is faster than its tree."""
        if scope not in self._sources:
            own: list[ast.stmt | ast.Lambda] = (
                [s for s in scope.body if not isinstance(s, ast.FunctionDef | ast.ClassDef)]
                if isinstance(scope.node, ast.Module)
                else [scope.node]
            )
            spans = (
                ([*getattr(node, "decorator_list", ()), node][0].lineno, getattr(node, "end_lineno", 0)) for node in own
            )
            self._sources[scope] = "".join(line for first, last in spans for line in self.lines[first - 1 : last])
        return self._sources[scope]

    @cached_property
    def mentions_jax(self) -> bool:
        """If not, none of its functions is followed any further in search of JAX."""
        return self._is_edited or bool(self.observations) or has_jax_sign("".join(self.lines))

    @cached_property
    def has_walrus(self) -> bool:
        return any(":=" in line for line in self.lines)

    def identifiers(self, scope: Scope) -> set[str]:
        if scope not in self._identifiers:
            self._identifiers[scope] = set(re.findall(r"\w+", self.source_of(scope)))
        return self._identifiers[scope]

    @cached_property
    def wrapper_aliases(self) -> frozenset[str]:
        """The globals that stand for a transformation, as after `compiled = partial(jax.jit, inline=True)`."""
        spelt = (name for name, value in self.constants.items() if isinstance(value, ast.Attribute | ast.Call))
        return frozenset(name for name in spelt if wrapper_of(load(name), load(name), self.scope))

    def users_of(self, word: str) -> list[Scope]:
        """The functions whose text holds a word, and the module's own statements."""
        return [*self._by_word.get(word, ()), self.scope]

    @cached_property
    def _by_word(self) -> dict[str, list[Scope]]:
        found = defaultdict(list)
        for function in self.functions:
            for word in self.identifiers(function):
                found[word].append(function)
        return found

    @cached_property
    def users(self) -> dict[str, list[Scope]]:
        """For the name of each function, the functions that mention it."""
        words = dict.fromkeys(function.word for function in self.functions)
        return {word: [user for user in self.users_of(word) if word in self.identifiers(user)] for word in words}

    @cached_property
    def by_node(self) -> dict[ast.AST, Scope]:
        return {function.node: function for function in self.functions}

    @cached_property
    def members(self) -> dict[tuple[ast.ClassDef, str], Scope]:
        """The methods, and the getters of properties."""
        own = (f for f in self.functions if not any(name.endswith((".setter", ".deleter")) for name in f.decorators))
        return {(function.owner, function.word): function for function in own if function.owner}

    @cached_property
    def methods(self) -> dict[str, list[Scope]]:
        found = defaultdict(list)
        for (_, word), method in self.members.items():
            found[word].append(method)
        return found

    @cached_property
    def stars(self) -> list[str]:
        """What a name would follow in each `from ... import *`."""
        starred = (
            s for s in import_statements(self.tree.body) if isinstance(s, ast.ImportFrom) and s.names[0].name == "*"
        )
        return ["." * s.level + (f"{s.module}." if s.module else "") for s in starred]

    def starred(self, name: str) -> str | None:
        """The dotted name of what a star import of one of the project's modules brings."""
        for dotted in (star + name for star in self.stars):
            if self.project.resolve(self, dotted):
                return dotted
            if library := self.project.library_behind(self, dotted):
                return library
        return None

    @cached_property
    def constants(self) -> dict[str, ast.expr]:
        """The globals that one plain assignment defines."""
        defined = (pair for statement in self.tree.body for pair in definitions_in(statement))
        return {name: value for name, value in defined if name not in self.rebound}

    def value_of(self, name: str) -> Value:
        if name not in self._values:
            self._values[name] = UNKNOWN
            self._values[name] = self._evaluate(name).labelled(f"global {name}")
        return self._values[name]

    def _evaluate(self, name: str) -> Value:
        if name in self.rebound:
            return Value(Stage.STATIC)
        if function := self.by_name.get(name):
            return Value(Stage.STATIC, "callable", definition=function)
        if name in self.classes:
            return Value(Stage.STATIC, "callable", definition=self.classes[name])
        if (definition := self.constants.get(name)) is None:
            return Value(Stage.STATIC)
        facts = self.scope.entry()
        call = facts.call(definition)
        if call and call.qualified == "jax.jit" and call.args:
            return facts.value(call.args[0])
        value = facts.value(definition)
        # Any function may add to a global list. An array that was made at import is concrete until it is computed with.
        value = Value(value.stage, "list") if value.kind == "list" else value
        return revised(value, doubtful=value.traced)

    def method(self, owner: object, name: str) -> Scope | None:
        member = self.project.classes.member(owner, name) if isinstance(owner, ast.ClassDef) else None
        return None if member is None or member.is_property else member

    def lineage(self, owner: object) -> Iterator[ast.ClassDef]:
        """A class and those of its bases that the project defines."""
        return iter(self.project.classes.lineage(owner) if isinstance(owner, ast.ClassDef) else ())

    def ancestry(self, owner: object) -> list[str]:
        """The dotted names of the imported bases and decorators of a class."""
        return [
            self.project.classes.homes[cls].scope.dotted(part.func if isinstance(part, ast.Call) else part) or ""
            for cls in self.lineage(owner)
            for part in (*cls.bases, *cls.decorator_list)
        ]

    def is_layer(self, owner: object) -> bool:
        return bool(self.layer_base(owner))

    def layer_base(self, owner: object) -> str:
        """The library's `Module` that a class derives from, if any."""
        bases = (name for name in self.ancestry(owner) if name.startswith(LAYER_LIBRARIES) and name.endswith("Module"))
        return next(bases, "")

    def imported(self, qualified: str) -> Value:
        """What a dotted name stands for, if the project defines it."""
        found = self.project.resolve(self, qualified)
        return found[0].value_of(found[1]) if found else UNKNOWN


def _statements(block: list[ast.stmt]) -> Iterator[ast.AST]:
    return walk(block, ast.expr)


def files_around(path: str) -> Files:
    return Files(root_of(path) if Path(path).suffix else None)
