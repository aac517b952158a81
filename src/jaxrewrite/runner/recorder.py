"""Watch functions while the user's own command runs. Nothing that goes wrong here may disturb it."""

from __future__ import annotations

import ast
import atexit
import builtins
import functools
import itertools
import json
import os
import sys
from collections import defaultdict
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from types import CodeType, MethodType
from typing import Any

from . import draws, eagerly, pytest_plugin
from .capture import is_tracer, library_of, walk
from .cells import watch_cells
from .hooks import after_import
from .marking import mark
from .messages import Stack
from .profiler import Profiler
from .records import Records
from .sampling import SampledCall
from .stacks import frames_from
from .watching import MODULE, NAME, Instrumenter
from .witness import describe

ROOT_VARIABLE, EAGER_VARIABLE = "JAXREWRITE_ROOT", "JAXREWRITE_EAGERLY"
COMPARING_VARIABLE = "JAXREWRITE_COMPARING"
"""For a change by hand, which no analysis vouches for: callers are noted, and late calls are taken too."""
_FIRST_CALLS, _MOST_CALLS = 3, 8
_LATE_CALLS = (64, 256, 1024, 4096, 16384)
_MOST_VARIETY = 32
_CALLS_LOOKED_AT, _LOOK_EVERY = 512, 16
"""A look at its arguments costs more than a small function does. Later calls count as the last that was looked at."""


def install(directory: str) -> None:
    with open(os.path.join(directory, "targets.json"), encoding="utf-8") as file:
        recorder = Recorder(directory, json.load(file))
    with open(os.path.join(directory, "marked.json"), encoding="utf-8") as file:
        recorder.marked = json.load(file)
    recorder.root = recorder.mirror.original(os.environ.get(ROOT_VARIABLE, ""))
    if os.environ.get(EAGER_VARIABLE):
        recorder.is_eager = True
        after_import("jax", lambda jax: _without_tracing(jax, recorder))
    else:
        Profiler(recorder.path_of, directory).install()
    if os.environ.get(draws.VARIABLE):
        after_import("jax", lambda jax: _hold_draws(jax, recorder))
    _watch_failures(recorder)
    after_import("pytest", lambda _: pytest_plugin.enlist(recorder))
    with open(os.path.join(directory, "notebooks.json"), encoding="utf-8") as file:
        if notebooks := json.load(file):
            after_import(
                "IPython.core.interactiveshell",
                lambda module: recorder.safely(lambda: watch_cells(module, notebooks, recorder.watched)),
            )
    setattr(builtins, NAME, recorder)
    atexit.register(recorder.flush_counts)
    get_code = SourceFileLoader.get_code

    def watched_code(loader: SourceFileLoader, fullname: str) -> CodeType | None:
        # This goes around the bytecode cache, so instrumented code is never stored.
        return recorder.compile(loader.path) or get_code(loader, fullname)

    SourceFileLoader.get_code = watched_code  # type: ignore[method-assign,assignment]
    _watch_run_path(recorder)
    if sys.argv and recorder.path_of(sys.argv[0]):
        _watch_script(recorder, sys.argv[0])


def _hold_draws(jax: Any, recorder: Recorder) -> None:
    held = draws.Draws(jax, is_of_a_check=False)
    atexit.register(recorder.safely, lambda: recorder.write("draws", held.seen))


def _watch_failures(recorder: Recorder) -> None:
    report = sys.excepthook

    def note_and_report(kind: type[BaseException], error: BaseException, trace: Any) -> None:
        recorder.note_failure(error)
        report(kind, error, trace)

    sys.excepthook = note_and_report


def _without_tracing(jax: Any, recorder: Recorder) -> None:
    """Calls below a `jit` or a `vmap` still count as traced, since that is what they are in the real program."""

    def counting(transform: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(transform)
        def counted(fun: Any = None, *options: Any, **named: Any) -> Any:
            if fun is None:
                return functools.partial(counted, **named)

            @functools.wraps(fun)
            def below(*args: Any, **kwargs: Any) -> Any:
                recorder.depth += 1
                try:
                    return fun(*args, **kwargs)
                finally:
                    recorder.depth -= 1

            return transform(below, *options, **named)

        return counted

    jax.config.update("jax_disable_jit", True)
    eagerly.soften_transformations(jax)
    jax.jit, jax.vmap = counting(jax.jit), counting(jax.vmap)


def _watch_run_path(recorder: Recorder) -> None:
    """`runpy.run_path` is how multiprocessing and launchers run a script."""
    import runpy

    read = getattr(runpy, "_get_code_from_file", None)

    def watched(*args: Any) -> Any:
        assert read
        found, code = read(*args), recorder.compile(os.fspath(args[-1]))
        return found if code is None else (code, *found[1:]) if isinstance(found, tuple) else code

    if read:
        vars(runpy)["_get_code_from_file"] = watched


def _watch_script(recorder: Recorder, script: str) -> None:
    """No import hook sees the main script. But Python asks whether it is an archive, and has `runpy` run one that is.

    An audit hook could see it too, and would slow eager JAX by half: it cannot be removed, and hears of each `id()`.
    """
    import runpy

    def claim(path: str) -> Any:
        if os.path.abspath(path) != os.path.abspath(script) or not (code := recorder.compile(path)):
            raise ImportError
        usual = vars(runpy)["_run_module_as_main"]

        def run(*_: object) -> None:
            vars(runpy)["_run_module_as_main"] = usual
            sys.path_hooks.remove(claim)
            del sys.path_importer_cache[path]
            sys.path[:1] = [] if getattr(sys.flags, "safe_path", False) else [os.path.dirname(os.path.realpath(path))]
            scope = vars(sys.modules["__main__"])
            scope.update(__file__=path, __cached__=None, __loader__=SourceFileLoader("__main__", path))
            exec(code, scope)

        vars(runpy)["_run_module_as_main"] = run
        return run

    sys.path_hooks.insert(0, claim)


def _is_array(value: object) -> bool:
    return library_of(value) not in (None, "python")


def _is_data(value: object) -> bool:
    return isinstance(value, list | tuple | dict | str | type(None)) or library_of(value) is not None


class Recorder(Records):
    def __init__(self, directory: str, targets: dict[str, list[str]]) -> None:
        self.depth = 0
        """In an eager run, how many transformations the running code would be under."""
        self.marked: dict[str, list[int]] = {}
        self._ran: set[tuple[str, int]] = set()
        self._is_comparing, self._path_of = COMPARING_VARIABLE in os.environ, functools.cache(self.path_of)
        self._stacks: dict[tuple[str, str], set[Stack]] = {}
        super().__init__(directory, targets)

    def _start(self) -> None:
        super()._start()
        self.counts: dict[tuple[str, str], list[int]] = {}
        self.was_traced = defaultdict[tuple[str, str], bool](bool)
        self.signatures: dict[tuple[str, str], list[object]] = {}
        self.shapes: dict[tuple[str, str], set[int]] = {}
        self.objects: dict[tuple[str, str, str], dict[object, object]] = {}
        """What each parameter was given, by identity. It is kept, or a new one could get its address."""
        self.modules: dict[str, SampledCall] = {}

    def watches(self, path: str) -> bool:
        return path in self.targets or path in self.marked or (self.is_eager and self.path_of(path) is not None)

    def compile(self, path: str) -> CodeType | None:
        real = self.real_path(path)
        self.safely(lambda: self._note_import(real))
        if not self.watches(real):
            return None
        try:
            with open(path, "rb") as file:
                tree = ast.parse(file.read(), path)
            return compile(self.watched(tree, real, tree), path, "exec", dont_inherit=True)
        except Exception:
            return None

    def watched(self, part: ast.Module, path: str, whole: ast.Module) -> ast.Module:
        """Some top-level statements of a file, changed in place so that they report to the recorder."""
        if path in self.targets:
            Instrumenter(path, self.targets[path], whole).module(part)
        if path in self.marked:
            mark(part, path, self.marked[path])
        return eagerly.with_item_assignment(part) if self.is_eager else part

    def ran(self, path: str, line: int) -> None:
        if (path, line) not in self._ran:
            self._ran.add((path, line))
            self.safely(lambda: self.write("ran", path, line))

    def _note_import(self, real: str) -> None:
        if self.path_of(real):
            self.write("imported", real)
        elif inside := real.partition("-packages")[2]:
            for target in (target for target in self.targets if target.endswith(inside)):
                self.write("copy", target, real)

    def flush_counts(self) -> None:
        if self.counts:
            self.safely(lambda: self.write("counts", self.counts))
            self.safely(lambda: self.write("variety", {key: (len(seen), 0) for key, seen in self.shapes.items()}))
            self.safely(lambda: self.write("objects", {key: len(seen) for key, seen in self.objects.items()}))

    def module(self, path: str) -> SampledCall:
        if path not in self.modules:
            self.modules[path] = SampledCall(self, path, MODULE, is_early=True)
            self.counts[path, MODULE] = [1, 0]
        return self.modules[path]

    def enter(self, path: str, name: str, variables: dict[str, Any], scope: dict[str, Any], read: list[str]) -> Any:
        counts = self.counts.get((path, name))
        if counts and (total := counts[0] + counts[1]) > _CALLS_LOOKED_AT and (total + 1) % _LOOK_EVERY:
            counts[self.was_traced[path, name]] += 1
            return None

        def count_and_sample() -> SampledCall | None:
            counts, signatures = self.counts.setdefault((path, name), [0, 0]), self.signatures.setdefault(
                (path, name), []
            )
            shallow = [item for n, v in variables.items() for _, item in itertools.islice(walk(v, n, 1), 8)]
            self.was_traced[path, name] = self.depth > 0 or any(map(is_tracer, shallow))
            counts[self.was_traced[path, name]] += 1
            total = sum(counts)
            self._note_variety(path, name, variables, shallow)
            if self._is_comparing:
                self._note_callers(path, name)
            if total < 16 or total & (total - 1) == 0:
                self.write("counts", {(path, name): counts})  # A process that is killed never gets to exit.
            is_late = self._is_comparing and total in _LATE_CALLS
            if not (is_late or self._is_news(signatures, shallow, total)):
                return None
            if arrays := [item for item in shallow if library_of(item) == "jax" and not is_tracer(item)]:
                self.write("platform", next(iter(arrays[0].devices())).platform)
            call = SampledCall(self, path, name, is_early=len(signatures) <= 2 and not is_late)
            call.enter({n: scope[n] for n in read if n in scope}, variables, scope)
            return call

        return self.safely(count_and_sample)

    def returned(self, call: SampledCall | None, result: Any) -> Any:
        if call and call.is_early:
            self.safely(lambda: call.note_result(result))
        return result

    @staticmethod
    def _is_news(signatures: list[object], shallow: list[Any], total: int) -> bool:
        """Whether a call is among the first, or has another signature. If so, that is noted."""
        if len(signatures) >= _MOST_CALLS or (total > 256 and total % 64):
            return False
        signature = [describe(item)[: 5 if type(item) in (bool, str) else 4] for item in shallow]
        if is_news := total <= _FIRST_CALLS or signature not in signatures:
            signatures.append(signature)
        return is_news

    def _note_callers(self, path: str, name: str) -> None:
        frames = frames_from(sys._getframe())
        places = [(file, one.f_lineno) for one in frames if (file := self._path_of(one.f_code.co_filename))]
        stacks = self._stacks.setdefault((path, name), set())
        if (stack := tuple(reversed(places[1:]))) not in stacks and len(stacks) < _MOST_VARIETY:
            stacks.add(stack)
            self.write("callers", path, name, stack)

    def _note_variety(self, path: str, name: str, variables: dict[str, Any], shallow: list[Any]) -> None:
        if len(shapes := self.shapes.setdefault((path, name), set())) < _MOST_VARIETY:
            shapes.add(hash(tuple((type(item), item.shape if _is_array(item) else 0) for item in shallow)))
        for variable, item in variables.items():
            if not _is_data(item) and len(seen := self.objects.setdefault((path, name, variable), {})) < _MOST_VARIETY:
                # Each look-up of a method makes a new object, which jit takes for the same.
                seen[(id(item.__self__), id(item.__func__)) if isinstance(item, MethodType) else id(item)] = item
