"""The program as it is written: a project of modules, each a tree of scopes. Every analysis starts from these."""

from __future__ import annotations

import ast
import builtins
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cached_property, wraps
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, cast

from jaxrewrite.language.imports import has_jax_sign, import_statements, imported_names
from jaxrewrite.language.library import DESCRIBED_LIBRARIES, is_array_api
from jaxrewrite.language.names import Definition, Function, binds, defaults, parameters, walk, walk_scope
from jaxrewrite.language.parsing import split_lines
from jaxrewrite.language.syntax import blocks_of, definitions_in, is_generated, replace, text
from jaxrewrite.model import Observations, Observed, SourceError
from jaxrewrite.project.files import Files, files_around, real, tree_of
from jaxrewrite.project.memo import Answer, Memo
from jaxrewrite.project.run import Run
from jaxrewrite.source.lines import first_line

CUSTOMARY = {"jax": "jax", "jnp": "jax.numpy", "lax": "jax.lax", "np": "numpy"}
_MAX_HOPS = 8
_Rest = ParamSpec("_Rest")


class Project:
    """It holds for one state of the files. Any thread may use it, but only one at a time."""

    def __init__(
        self,
        files: Files,
        observations: Callable[[Path], Observations | None] = lambda _: None,
        entries: Collection[tuple[Path, str]] = (),
        *,
        finds_callers: bool = True,
        spreads: bool = False,
        exclude: Sequence[str] = (),
    ) -> None:
        self.files, self.observations, self.entries = files, observations, entries
        self.finds_callers = finds_callers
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
        self.homes: dict[ast.ClassDef, Module] = {}
        self.memo = Memo()
        self._parts: dict[object, Any] = {}
        self._resolved: dict[tuple[Module, str], tuple[Module, str] | None] = {}

    def part(self, make: Callable[[Project], Answer]) -> Answer:
        """Its one instance of an analysis, such as the call graph."""
        if make not in self._parts:
            self._parts[make] = make(self)
        return cast("Answer", self._parts[make])

    def module(self, path: Path) -> Module | None:
        """None if the file cannot be read or parsed."""
        if path not in self.modules:
            self.modules[path] = None
            document = None if path in self.texts else self.files.document(path)
            name, text = (document.path, document.text) if document else self.texts.get(path, ("", ""))
            try:
                if name:
                    Module(tree_of(text), split_lines(text), name, self.observations(path), self)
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

    def text(self, path: Path) -> str:
        return self.texts[path][1] if path in self.texts else self.files.text(path)


class Module:
    """One file: its imports, functions, classes and constants."""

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
        self.project = project or Project(files_around(path))
        self.project.modules[self.file] = self
        self.lines, self._is_edited = lines, False
        self._sources: dict[Scope, str] = {}
        self._identifiers: dict[Scope, set[str]] = {}
        self.scope = Scope(self, tree, None, "<module>")
        self.classes: dict[str, ast.ClassDef] = {}
        self.functions: list[Scope] = []
        """The top-level functions and the methods."""
        self._collect(tree.body, "", None)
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
                self.project.homes[statement] = self
                self._collect(statement.body, f"{prefix}{statement.name}.", statement)
            elif isinstance(statement, ast.If | ast.Try | ast.With):
                for inner in blocks_of(statement):
                    self._collect(inner, prefix, owner)

    def with_functions(self, new: Mapping[ast.AST, list[ast.stmt]], observations: Observations) -> Module:
        """The module as it would be with other statements in place of some of its functions."""

        def choose(node: ast.AST) -> object:
            return new.get(node, node) if isinstance(node, ast.FunctionDef | ast.expr) else None

        project = Project(self.project.files, finds_callers=False)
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
        declared = [
            name for node in walk(self.tree.body, ast.expr) if isinstance(node, ast.Global) for name in node.names
        ]
        return frozenset([*(name for name, count in counts.items() if count > 1), *looped, *declared])

    def source_of(self, scope: Scope) -> str:
        """The text of a top-level function, or of the module's own statements. Searching it is faster than its tree."""
        if scope not in self._sources:
            own: list[ast.stmt | ast.Lambda] = (
                [s for s in scope.body if not isinstance(s, ast.FunctionDef | ast.ClassDef)]
                if isinstance(scope.node, ast.Module)
                else [scope.node]
            )
            spans = ((first_line(node), node.end_lineno) for node in own)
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


class Scope:
    """One function, lambda or module body, and what its names stand for."""

    def __init__(
        self,
        module: Module,
        node: Function | ast.Module,
        parent: Scope | None,
        name: str,
        owner: ast.ClassDef | None = None,
    ) -> None:
        self.module, self.node, self.parent, self.name, self.owner = module, node, parent, name, owner
        self.project, self.word = module.project, name.rpartition(".")[2]
        self.original = self
        """The function as the user wrote it, if this is a rewritten one."""
        self.body: list[ast.stmt] = [ast.Return(node.body)] if isinstance(node, ast.Lambda) else node.body
        self.parameters = [] if isinstance(node, ast.Module) else [arg.arg for arg in parameters(node)]
        self.defaults = {} if isinstance(node, ast.Module) else defaults(node)
        self.kept: dict[object, Any] = {}
        """What the analyses have worked out for it, each under a key of its own."""
        self._nested: dict[ast.AST, Scope] = {}

    @cached_property
    def imports(self) -> dict[str, str]:
        return imported_names(self.body)

    @cached_property
    def locals(self) -> frozenset[str]:
        return frozenset([*self.parameters, *binds(self.body)])

    @cached_property
    def nodes(self) -> list[ast.AST]:
        """Those of nested functions too. For the module, of its lambdas alone, which belong to no other."""
        return list(walk(self.body, () if self.parent else (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)))

    @property
    def own_nodes(self) -> Iterator[ast.AST]:
        return walk_scope(self.body)

    @cached_property
    def words(self) -> frozenset[str]:
        """The names and attributes that it mentions."""
        named = (node.id if isinstance(node, ast.Name) else getattr(node, "attr", "") for node in self.nodes)
        return frozenset(named)

    @property
    def top(self) -> Scope:
        """The top-level function or method that this is part of."""
        return self.parent.top if self.parent and self.parent.parent else self

    @property
    def unit(self) -> Scope:
        """The same, or the module for what stands among its own statements."""
        top = self.top
        return top if top.original.node in self.module.by_node else self.module.scope

    @cached_property
    def receiver(self) -> str | None:
        """The parameter that holds a method's object or class."""
        return next(iter(self.parameters), None) if self.owner and "staticmethod" not in self.decorators else None

    @property
    def is_property(self) -> bool:
        return any(name.endswith("property") for name in self.decorators)

    @cached_property
    def _shared(self) -> frozenset[str]:
        declarations = (s for s in walk(self.body, ast.expr | Definition) if isinstance(s, ast.Global | ast.Nonlocal))
        return frozenset(name for statement in declarations for name in statement.names) if self.parent else frozenset()

    def owner_of(self, name: str) -> Scope | None:
        """The scope whose variable a name is here."""
        if name in self.locals and name not in self._shared:
            return self
        return self.parent.owner_of(name) if self.parent else None

    def home_of(self, name: str) -> Scope:
        """The same, with the module for a name that nothing binds."""
        return self.owner_of(name) or self.module.scope

    @property
    def observed(self) -> Observed | None:
        return self.module.observations.get(self.name)

    @cached_property
    def run(self) -> Run:
        """For a lambda, or a function that a rule has made, that of the function around it."""
        if self.parent and self.original is self and (is_generated(self.node) or isinstance(self.node, ast.Lambda)):
            return self.parent.run
        return Run(self.observed, self.parameters)

    def qualified(self, name: str) -> str | None:
        if name in self.imports:
            return self.imports[name]
        if name in self.locals:
            return None
        if self.parent:
            return self.parent.qualified(name)
        return name if hasattr(builtins, name) else self.module.starred(name)

    def dotted(self, node: ast.expr) -> str | None:
        """The dotted name of something imported, such as `jax.numpy.sum`, or the name of a builtin."""
        if isinstance(node, ast.Attribute):
            base = self.dotted(node.value)
            return f"{base}.{node.attr}" if base else None
        return self.qualified(node.id) if isinstance(node, ast.Name) else None

    def nested(self, node: Function) -> Scope:
        if node not in self._nested:
            known = None if self.parent else self.module.by_node.get(node)
            prefix = f"{self.name}." if self.parent else ""
            self._nested[node] = known or Scope(self.module, node, self, prefix + getattr(node, "name", "<lambda>"))
        return self._nested[node]

    def adopt(self, node: Function, original: Scope) -> None:
        """Let a rewritten top-level function keep the name and class of the one that it came from."""
        if node is not original.node:
            self._nested[node] = Scope(self.module, node, self, original.name, original.owner)
            self._nested[node].original = original.original

    @property
    def is_entry(self) -> bool:
        return bool(self.parent) and self.project.is_entry(self.top.original)

    @cached_property
    def decorators(self) -> dict[str, ast.expr]:
        """By dotted name, looking through `functools.partial`."""
        found = {}
        for decorator in getattr(self.node, "decorator_list", ()):
            function = decorator
            if isinstance(decorator, ast.Call):
                partial = self.module.scope.dotted(decorator.func) == "functools.partial" and decorator.args
                function = decorator.args[0] if partial else decorator.func
            found[self.module.scope.dotted(function) or text(function)] = decorator
        return found

    @cached_property
    def names_jax(self) -> bool:
        dotted = (self.qualified(word) or "" for word in self.words)
        return any(is_array_api(name) or name.partition(".")[0] == "numpyro" for name in dotted)

    @property
    def positional(self) -> list[str]:
        """The parameters that a call can fill by position, without `self`."""
        if isinstance(self.node, ast.Module):
            return []
        names = [arg.arg for arg in (*self.node.args.posonlyargs, *self.node.args.args)]
        return names[1:] if self.receiver else names

    def arguments(self, call: ast.Call) -> dict[str, ast.expr] | None:
        """What a call passes for each parameter, defaults aside, or None if `*` or `**` hides that."""
        hidden = any(isinstance(arg, ast.Starred) for arg in call.args) or any(not item.arg for item in call.keywords)
        if hidden or len(call.args) > len(self.positional):
            return None
        return dict(zip(self.positional, call.args, strict=False)) | {str(k.arg): k.value for k in call.keywords}


def kept(work_out: Callable[Concatenate[Scope, _Rest], Answer]) -> Callable[Concatenate[Scope, _Rest], Answer]:
    """Worked out once for each function as the user wrote it. The other arguments must not change the answer."""
    once = kept_for_each_version(work_out)
    return wraps(work_out)(lambda scope, /, *args, **options: once(scope.original, *args, **options))


def kept_for_each_version(
    work_out: Callable[Concatenate[Scope, _Rest], Answer],
) -> Callable[Concatenate[Scope, _Rest], Answer]:
    """The same, but worked out anew for a function that a rule has changed."""

    @wraps(work_out)
    def ask(scope: Scope, /, *args: _Rest.args, **options: _Rest.kwargs) -> Answer:
        if work_out not in scope.kept:
            scope.kept[work_out] = work_out(scope, *args, **options)
        return cast("Answer", scope.kept[work_out])

    return ask
