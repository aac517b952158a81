"""One file: its imports, functions, classes and constants, and the modules of the project that it uses."""

from __future__ import annotations

import ast
import copy
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from pathlib import Path

from jaxrewrite.analysis.imports import has_jax_sign
from jaxrewrite.analysis.library import LAYER_LIBRARIES
from jaxrewrite.analysis.names import binds, walk
from jaxrewrite.analysis.parsing import parse, split_lines
from jaxrewrite.analysis.scope import Scope
from jaxrewrite.analysis.syntax import blocks_of, changed, definitions_in, replace, text
from jaxrewrite.analysis.values import UNKNOWN, Stage, Value
from jaxrewrite.model import Observations, SourceError

CUSTOMARY = {"jax": "jax", "jnp": "jax.numpy", "lax": "jax.lax", "np": "numpy"}


class Module:
    def __init__(
        self, tree: ast.Module, lines: Sequence[str], path: str = "<string>", observations: Observations | None = None
    ) -> None:
        self.tree, self.path, self.observations = tree, path, observations or {}
        self.lines, self._is_edited = lines, False
        self._sources: dict[Scope, str] = {}
        self.scope = Scope(self, tree, None, "<module>")
        self.classes: dict[str, ast.ClassDef] = {}
        self.functions: list[Scope] = []
        """The top-level functions and the methods."""
        self._collect(tree.body, "", None)
        self._constants: dict[str, Value] = {}
        self._located: dict[str, Path | None] = {}
        # A pasted snippet has no imports, and a star import hides them.
        self.scope.imports |= {name: path for name, path in CUSTOMARY.items() if name not in self.scope.locals}

    def _collect(self, block: list[ast.stmt], prefix: str, owner: ast.ClassDef | None) -> None:
        for statement in block:
            if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef):
                self.functions.append(Scope(self, statement, self.scope, prefix + statement.name, owner))
            elif isinstance(statement, ast.ClassDef):
                self.classes[prefix + statement.name] = statement
                statement.module = self  # type: ignore[attr-defined]
                self._collect(statement.body, f"{prefix}{statement.name}.", statement)
            elif isinstance(statement, ast.If | ast.Try | ast.With):
                for inner in blocks_of(statement):
                    self._collect(inner, prefix, owner)

    def with_functions(self, new: Mapping[ast.AST, list[ast.stmt]], observations: Observations) -> Module:
        """The module as it would be with other statements in place of some of its functions."""

        def choose(node: ast.AST) -> object:
            if isinstance(node, ast.ClassDef):  # A class points to its module, so each module needs its own.
                return changed(copy.copy(node), body=replace(node.body, choose))
            return new.get(node, node) if isinstance(node, ast.FunctionDef | ast.expr) else None

        module = Module(replace(self.tree, choose), self.lines, self.path, observations)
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
        return set(re.findall(r"\w+", self.source_of(scope)))

    @cached_property
    def users(self) -> dict[str, list[Scope]]:
        """For each name or attribute, the functions that mention it."""
        wanted = {function.name.rpartition(".")[2] for function in self.functions}
        found: dict[str, list[Scope]] = defaultdict(list)
        for scope in (*self.functions, self.scope):
            for name in wanted & self.identifiers(scope):
                found[name].append(scope)
        return found

    @cached_property
    def _definitions(self) -> dict[str, ast.expr]:
        return dict(pair for statement in self.tree.body for pair in definitions_in(statement))

    def value_of(self, name: str) -> Value:
        if name not in self._constants:
            self._constants[name] = UNKNOWN
            self._constants[name] = self._evaluate(name).labelled(f"global {name}")
        return self._constants[name]

    def _evaluate(self, name: str) -> Value:
        if name in self.rebound:
            return Value(Stage.STATIC)
        if function := self.by_name.get(name):
            return Value(Stage.STATIC, "callable", definition=function)
        if name in self.classes:
            return Value(Stage.STATIC, "callable", definition=self.classes[name])
        if (definition := self._definitions.get(name)) is None:
            return Value(Stage.STATIC)
        facts = self.scope.entry()
        call = facts.call(definition)
        if call and call.qualified == "jax.jit" and call.args:
            return facts.value(call.args[0])
        value = facts.value(definition)
        # Any function may add to a global list.
        return Value(value.stage, "list") if value.kind == "list" else value

    def method(self, owner: object, name: str) -> Scope | None:
        for cls in self.lineage(owner):
            for function in module_of(cls).functions:
                if function.owner is cls and function.name.rpartition(".")[2] == name:
                    return None if "property" in function.decorators else function
        return None

    def lineage(self, owner: object, depth: int = 0) -> Iterator[ast.ClassDef]:
        """A class and those of its bases that the project defines."""
        if isinstance(owner, ast.ClassDef) and depth < 8:
            yield owner
            home = module_of(owner)
            for base in owner.bases:
                parent = (
                    home.classes.get(text(base)) or home.imported(home.scope.entry().qualified(base) or "").definition
                )
                yield from self.lineage(parent if parent is not owner else None, depth + 1)

    def ancestry(self, owner: object) -> list[str]:
        """The dotted names of the imported bases and decorators of a class."""
        return [
            module_of(cls).scope.entry().qualified(part.func if isinstance(part, ast.Call) else part) or ""
            for cls in self.lineage(owner)
            for part in (*cls.bases, *cls.decorator_list)
        ]

    def is_layer(self, owner: object) -> bool:
        return any(name.startswith(LAYER_LIBRARIES) and name.endswith("Module") for name in self.ancestry(owner))

    def imported(self, qualified: str, hops: int = 0) -> Value:
        """What a dotted name stands for, if a module of the project defines it."""
        parent, _, name = qualified.rpartition(".")
        if not name or hops > 4 or not Path(self.path).suffix:
            return UNKNOWN
        if parent not in self._located:
            self._located[parent] = _locate(Path(self.path).absolute().parent, parent + "." * (not parent.strip(".")))
        file = self._located[parent]
        # This module may outlive an edit to that file, so only its place is remembered.
        other = _read_module(file, file.stat().st_mtime_ns) if file and file.is_file() else None
        if other is None:
            return UNKNOWN
        if name in other.scope.imports:
            return other.imported(other.scope.imports[name], hops + 1)
        return other.value_of(name)


def module_of(cls: ast.ClassDef) -> Module:
    home: Module = cls.module  # type: ignore[attr-defined]
    return home


def _statements(block: list[ast.stmt]) -> Iterator[ast.AST]:
    return walk(block, ast.expr)


def _locate(folder: Path, dotted: str) -> Path | None:
    """The file of a module of the project."""
    level = len(dotted) - len(dotted.lstrip("."))
    roots = [folder, *folder.parents]
    if level:
        roots = roots[level - 1 : level]
    else:
        # An absolute import starts beside the file, or above its outermost package.
        top = next((root for root in roots if not (root / "__init__.py").is_file()), folder)
        roots = [top, *([top / "src", top.parent] if "site-packages" not in top.parts else [])]
        if top.name == "site-packages" and dotted.partition(".")[0] not in folder.parts:
            return None
    for root in roots:
        stem = root.joinpath(*dotted.lstrip(".").split("."))
        for file in (stem.parent / f"{stem.name}.py", stem / "__init__.py"):
            if file.is_file():
                return file
    return None


@lru_cache(maxsize=32)
def _read_module(file: Path, _modified: int) -> Module | None:
    try:
        source = file.read_text("utf-8-sig")
        return Module(parse(source, str(file)), split_lines(source), str(file))
    except (OSError, UnicodeError, SourceError):
        return None
