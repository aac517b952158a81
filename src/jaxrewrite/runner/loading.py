"""Load a version of a module from text, running only the top-level statements that are needed."""

from __future__ import annotations
import __future__

import ast
import contextlib
import copy
import functools
import importlib.util
import inspect
import linecache
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from importlib.machinery import PathFinder, SourceFileLoader
from types import CodeType, ModuleType
from typing import Any

from . import probes
from .eagerly import with_item_assignment
from .messages import Region, Text
from .toplevel import Definition, TopLevel, bound_by, free_in, is_main_guard, own_nodes

REGION = "_jaxrewrite_region_"
_BASE_PATH = list(sys.path)


class LoadError(Exception):
    """The code to check cannot be reached. The text says why."""


def one_line(error: BaseException, limit: int = 200) -> str:
    text = next(iter(str(error).strip().splitlines()), "")
    text = text if len(text) <= limit else text[: limit - 3] + "..."
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def remember(source: str, file: str) -> str:
    """TorchScript and `inspect` read source through linecache; with no time stamp the entry stays."""
    linecache.cache[file] = (len(source), None, source.splitlines(True), file)
    return file


class Project:
    """Makes the project's own modules importable, freshly each time and without their top-level work."""

    def __init__(self) -> None:
        self.folders: tuple[str, ...] = ()
        self.texts: dict[str, str] = {}
        """What to import in place of the files at these paths."""
        self.is_as_meant = False
        """Whether what is imported now may assign to items of JAX arrays."""
        self.files: set[str] = set()
        """Those that have been imported for the current module."""
        self._imported: set[str] = set()
        sys.meta_path.insert(sys.meta_path.index(PathFinder), self)

    def enter(self, path: str, root: str, search_path: Iterable[str]) -> str:
        """Get ready for the module at `path`, and return its name."""
        for name in self._imported:
            sys.modules.pop(name, None)
        self._imported.clear()
        self.files.clear()
        top, parts = os.path.dirname(path), [re.sub(r"\W", "_", os.path.splitext(os.path.basename(path))[0])]
        while os.path.isfile(os.path.join(top, "__init__.py")) and os.path.dirname(top) != top:
            top, package = os.path.split(top)
            parts.insert(0, package)
        self.folders = (root + os.sep, os.path.join(top, parts[0]) if parts[1:] else top + os.sep)
        sys.path[:] = dict.fromkeys([top, root, os.path.join(root, "src"), *search_path, *_BASE_PATH])
        importlib.invalidate_caches()
        return ".".join(parts).removesuffix(".__init__")

    @contextlib.contextmanager
    def apart(self, texts: dict[str, str], modules: dict[str, ModuleType]) -> Iterator[None]:
        """Let one version import the project from its own texts. What it imports is kept in `modules`."""
        if self.texts is texts:
            yield
            return
        outer = self.texts, self._take_out()
        self.texts = texts
        sys.modules.update(modules)
        try:
            yield
        finally:
            modules.update(self._take_out())
            self.texts = outer[0]
            sys.modules.update(outer[1])

    def _take_out(self) -> dict[str, ModuleType]:
        return {name: sys.modules.pop(name) for name in self._imported if name in sys.modules}

    def owns(self, file: str) -> bool:
        return file.startswith(self.folders) and not re.search(r"(site|dist)-packages|lib.python3", file)

    def path_of(self, file: str) -> str | None:
        """The real path of a file of the project, given the name under which a version of it runs."""
        path = re.sub(r" \((version|text) [-\w]+\)$", "", file)
        return os.path.realpath(path) if self.owns(path) else None

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        spec = self._spec_of_deleted(name, path) or PathFinder.find_spec(name, path)
        if spec and spec.origin and type(spec.loader) is SourceFileLoader and self.owns(spec.origin):
            spec.loader = _CalmLoader(
                name, spec.origin, self.texts.get(os.path.realpath(spec.origin)), self.is_as_meant
            )
            self._imported.add(name)
            self.files.add(spec.origin)
        elif spec and spec.origin is None and any(map(self.owns, spec.submodule_search_locations or ())):
            self._imported.add(name)
        return spec

    def _spec_of_deleted(self, name: str, path: Any) -> Any:
        """A module that only an earlier version of the project has."""
        deleted = {file for file, text in self.texts.items() if text and not os.path.exists(file)}
        stems = (os.path.join(os.path.realpath(folder), name.rpartition(".")[2]) for folder in path or sys.path)
        files = (stem + ending for stem in stems for ending in (f"{os.sep}__init__.py", ".py")) if deleted else ()
        return next((importlib.util.spec_from_file_location(name, file) for file in files if file in deleted), None)


class _CalmLoader(SourceFileLoader):
    def __init__(self, fullname: str, path: str, text: str | None, is_as_meant: bool) -> None:
        super().__init__(fullname, path)
        self._text, self._is_as_meant = text, is_as_meant

    def get_code(self, fullname: str) -> CodeType:
        file = self.path if self._text is None else remember(self._text, f"{self.path} (text {hash(self._text):x})")
        tree = ast.parse(self.get_data(self.path) if self._text is None else self._text, file)
        top = TopLevel(tree)
        tree.body = [s for i, s in enumerate(top.statements) if self._defines(top, i)]
        # What depends on dropped work is dropped with it.
        lost = top.names - set().union(*map(bound_by, tree.body))
        for statement in list(tree.body):
            if not isinstance(statement, Definition) and free_in(statement) & lost:
                tree.body.remove(statement)
                lost |= bound_by(statement)
        return compile(with_item_assignment(tree) if self._is_as_meant else tree, file, "exec", dont_inherit=True)

    @staticmethod
    def _defines(top: TopLevel, index: int) -> bool:
        statement = top.statements[index]
        return bool(top.sets_up(statement) or (top.changed_by(index) and not top.is_work(statement, wary=False)))


def _with_region(tree: ast.Module, region: Region) -> ast.FunctionDef:
    """The region as a function that returns its outputs, or whatever a `return` in it gives."""
    for node in ast.walk(tree):
        for _, block in ast.iter_fields(node):
            for index, first in enumerate(block if isinstance(block, list) else ()):
                if isinstance(first, ast.stmt) and (first.lineno, first.col_offset) == region.start:
                    ending = f"return {{k: v for k, v in locals().items() if k in {region.outputs!r}}}"
                    function = ast.parse(f"def {REGION}({', '.join(region.inputs)}): {ending}").body[0]
                    assert isinstance(function, ast.FunctionDef)
                    body = copy.deepcopy(block[index : index + region.count])
                    function.body[:0] = [s for s in body if not isinstance(s, ast.Nonlocal | ast.Global)]
                    return function
    raise LoadError(f"no statement starts at line {region.start[0]}")


class Version:
    """One text of the module."""

    def __init__(
        self, project: Project, name: str, path: str, text: Text, label: str, probe: probes.Probe | None = None
    ) -> None:
        self.name, self.source, self.target, self.probe = name, text.source, text.target, probe
        self.file = remember(text.source, f"{path} ({label})")
        self._project, self._others, self._modules = project, dict(text.others), dict[str, ModuleType]()
        try:
            tree = ast.parse(text.source, self.file)
        except SyntaxError as error:
            version = ".".join(map(str, sys.version_info[:2]))
            raise LoadError(f"line {error.lineno} is not valid in Python {version}: {error.msg}") from None
        self._before = None
        if isinstance(text.target, Region):
            line = text.target.start[0]
            holder = next(s for s in tree.body if line <= (s.end_lineno or 0))
            self._before = None if isinstance(holder, Definition) else line
            tree.body.append(_with_region(tree, text.target))
        self.top = TopLevel(tree)
        self._is_as_meant = text.is_as_meant
        runnable = with_item_assignment(copy.deepcopy(tree)) if text.is_as_meant else tree
        self._runnable = (probes.instrument(copy.deepcopy(runnable)) if probe else runnable).body
        self._flags = __future__.annotations.compiler_flag * ("annotations" in self.top.names)
        self._done: set[int] = set()
        self.withheld: set[str] = set()
        self.failures: dict[str, str] = {}
        self._state: dict[str, Any] = {}
        self._generators: set[int] = set()
        """The statements that give a global a generator, which cannot be copied and so is made again."""
        self.module = ModuleType(name)
        package = name if os.path.basename(path) == "__init__.py" else name.rpartition(".")[0]
        vars(self.module).update({"__file__": path, "__package__": package, probes.NAME: probe})
        vars(self.module)["__getattr__"] = self._lazy
        if package == name:
            self.module.__path__ = [os.path.dirname(path)]
        elif package and {"", name.partition(".")[0]} & {
            module.partition(".")[0] for module in self.top.imports.values()
        }:
            # The package may import this module in turn, and must not meet it half built.
            with contextlib.suppress(Exception), self._own_imports():
                importlib.import_module(package)

    def _own_imports(self) -> contextlib.AbstractContextManager[None]:
        """Importing twice can fail, as when a module registers a name. So versions share all that they can."""
        self._project.is_as_meant = self._is_as_meant
        return self._project.apart(self._others, self._modules) if self._others else contextlib.nullcontext()

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        with self._own_imports(), self._under_its_name():
            yield

    @contextlib.contextmanager
    def _under_its_name(self) -> Iterator[None]:
        """Let pickles and dataclasses find this version under the module's name."""
        before = sys.modules.get(self.name)
        if before is not None and self.name.partition(".")[0] in (*sys.stdlib_module_names, "jax", "numpy"):
            yield
            return
        sys.modules[self.name] = self.module
        try:
            yield
        finally:
            sys.modules.pop(self.name, None)
            if before is not None:
                sys.modules[self.name] = before

    def define(self, names: Iterable[str]) -> None:
        """Run the statements that these globals need, unless that is real work."""
        for index in self.top.needed_for(names, self._before):
            if index in self._done:
                continue
            self._done.add(index)
            statement, changed = self.top.statements[index], self.top.changed_by(index)
            used = {node.id for node in own_nodes(statement) if isinstance(node, ast.Name)} & free_in(statement)
            if is_main_guard(statement):
                self.withheld |= changed - set(vars(self.module))
            elif self.top.is_work(statement) or (used & self.withheld and not isinstance(statement, Definition)):
                self.withheld |= changed - set(self.top.imports)
            else:
                self._execute(index, used)
        for name, value in vars(self.module).items():
            if name in self.top.names and name not in self._state and _is_state(value):
                self._state[name] = _copy_state(value)

    def _execute(self, index: int, used: set[str]) -> None:
        statement = self._runnable[index]
        try:
            code = compile(ast.Module([statement], []), self.file, "exec", self._flags, dont_inherit=True)
            with self.current():
                exec(code, vars(self.module))
            self.withheld -= self.top.binds[index]
            if any(inspect.isgenerator(vars(self.module).get(name)) for name in self.top.binds[index]):
                self._generators.add(index)
        except probes.Exhausted:
            self.withheld |= self.top.changed_by(index)
        except (Exception, SystemExit) as error:
            cause = next((self.failures[name] for name in sorted(used) if name in self.failures), None)
            cause = cause or f"line {statement.lineno} of the module fails with {one_line(error)}"
            self.failures.update(dict.fromkeys(self.top.changed_by(index), cause))

    def _lazy(self, name: str) -> Any:
        if name in self.top.names:
            self.define([name])
        if name not in vars(self.module):
            raise AttributeError(self.failures.get(name) or f"module {self.name!r} has no attribute {name!r}")
        return vars(self.module)[name]

    def evaluate(self, text: str) -> Any:
        if names := free_in(ast.parse(text)) - set(vars(self.module)):
            self.define(names)
        return eval(text, vars(self.module))

    def function(self) -> Callable[..., Any]:
        """The code to check, ready to call. A method takes its object first."""
        first, *rest = (REGION if isinstance(self.target, Region) else self.target).split(".")
        self.define([first])
        if first not in vars(self.module):
            raise LoadError(self.failures.get(first, f"`{first}` is not defined when the module is imported"))
        if not rest:
            function: Callable[..., Any] = vars(self.module)[first]
            return function
        owner = functools.reduce(getattr, rest[:-1], vars(self.module)[first])
        raw = inspect.getattr_static(owner, rest[-1])
        method: Callable[..., Any] = getattr(raw, "fget", None) or getattr(owner, rest[-1])
        return method

    def state(self) -> dict[str, Any]:
        """The globals that a call could change."""
        return {name: vars(self.module).get(name) for name in self._state}

    def restore(self) -> None:
        vars(self.module).update(_copy_state(self._state))
        for index in sorted(self._generators):
            self._execute(index, set())


def _is_state(value: Any) -> bool:
    return type(value) in (list, dict, set, int, float, bool, str, type(None)) or (
        type(value).__module__.startswith(("numpy", "jaxlib")) and hasattr(value, "shape")
    )


def _copy_state(value: Any) -> Any:
    if type(value) is dict:
        return {key: _copy_state(item) for key, item in value.items()}
    if type(value) is list:
        return [_copy_state(item) for item in value]
    return value.copy() if type(value) is set or type(value).__name__ == "ndarray" else value
