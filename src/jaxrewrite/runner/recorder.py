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
import threading
import time
import zlib
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from types import CodeType
from typing import IO, Any

from . import eagerly, pytest_plugin
from .capture import Capture, is_tracer, library_of, walk
from .cells import watch_cells
from .hooks import after_import
from .messages import Refused, Value, send
from .mirror import Mirror
from .profiler import Profiler
from .watching import MODULE, NAME, Instrumenter
from .witness import describe, frames_of, is_refusal, seen_of

ROOT_VARIABLE, EAGER_VARIABLE = "JAXREWRITE_ROOT", "JAXREWRITE_EAGERLY"
_FIRST_CALLS, _MOST_CALLS = 3, 8
_MOST_VARIETY = 32
_SECONDS_PER_CALL = 2.0
_MOST_BYTES = 256 << 20
_JAX_SETTINGS = (
    "jax_enable_x64",
    "jax_default_prng_impl",
    "jax_threefry_partitionable",
    "jax_default_matmul_precision",
    "jax_numpy_rank_promotion",
    "jax_numpy_dtype_promotion",
    "jax_debug_nans",
    "jax_debug_infs",
)


def install(directory: str) -> None:
    with open(os.path.join(directory, "targets.json"), encoding="utf-8") as file:
        recorder = Recorder(directory, json.load(file))
    recorder.root = recorder.mirror.original(os.environ.get(ROOT_VARIABLE, ""))
    if os.environ.get(EAGER_VARIABLE):
        recorder.is_eager = True
        after_import("jax", lambda jax: _without_tracing(jax, recorder))
    else:
        after_import("jax", lambda jax: recorder.safely(lambda: _profile(jax, recorder)))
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
    if sys.argv and recorder.watches(recorder.real_path(sys.argv[0])):
        sys.addaudithook(lambda event, args: _run_script(recorder, args[0]) if event == "cpython.run_file" else None)


def _profile(jax: Any, recorder: Recorder) -> None:
    profiler, process = Profiler(recorder.path_of), os.getpid()
    profiler.start(jax)
    atexit.register(
        lambda: os.getpid() == process and recorder.safely(lambda: recorder.write("profile", profiler.result()))
    )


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


def _run_script(recorder: Recorder, path: str) -> None:
    """No import hook sees the main script, so run it here in the interpreter's place."""
    if code := recorder.compile(path):
        scope = vars(sys.modules["__main__"])
        scope.update(__file__=path, __cached__=None)
        exec(code, scope)
        raise SystemExit


def jax_settings() -> dict[str, Any]:
    """Those that bear on results. Empty if the program has not imported JAX."""
    config = getattr(sys.modules.get("jax"), "config", None)
    values = {name: getattr(config, name, None) for name in _JAX_SETTINGS}
    return {name: getattr(value, "value", value) for name, value in values.items() if value is not None}


def _is_data(value: object) -> bool:
    return isinstance(value, list | tuple | dict | str | type(None)) or library_of(value) is not None


class Recorder:
    def __init__(self, directory: str, targets: dict[str, list[str]]) -> None:
        self.directory, self.targets = directory, targets
        self.root, self.is_eager = "", False
        self.mirror = Mirror.of_this_process()
        self.depth = 0
        """In an eager run, how many transformations the running code would be under."""
        self._start()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._start)

    def _start(self) -> None:
        self.lock = threading.RLock()
        self.busy = False
        self.file: IO[bytes] | None = None
        self.counts: dict[tuple[str, str], list[int]] = {}
        self.signatures: dict[tuple[str, str], list[object]] = {}
        self.variety: dict[tuple[str, str], tuple[set[int], set[int]]] = {}
        """The shapes that each function was called with, and the functions and objects."""
        self.modules: dict[str, _Call] = {}
        self.kept: dict[int, object] = {}
        self.stored: set[object] = set()
        self.settings: dict[str, Any] = {}
        self.calls = itertools.count()

    def real_path(self, file: str) -> str:
        """In the user's project, and not in the copy that the command may run in."""
        return self.mirror.original(os.path.realpath(file))

    def path_of(self, file: str) -> str | None:
        """The real path of a file of the project."""
        real = self.real_path(file)
        is_own = self.root and real.startswith(self.root + os.sep) and "-packages" not in real and os.path.isfile(real)
        # A copy of jaxrewrite may lie inside the project, and its frames are on the stack of every recorded call.
        is_ours = os.path.dirname(real) == os.path.dirname(self.real_path(__file__))
        return real if (is_own and not is_ours) or real in self.targets else None

    def watches(self, path: str) -> bool:
        return path in self.targets or (self.is_eager and self.path_of(path) is not None)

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
            Instrumenter(path, self.targets[path], whole).scope(part, MODULE)
        return eagerly.with_item_assignment(part) if self.is_eager else part

    def _note_import(self, real: str) -> None:
        if self.path_of(real):
            self.write("imported", real)
        elif inside := real.partition("-packages")[2]:
            for target in (target for target in self.targets if target.endswith(inside)):
                self.write("copy", target, real)

    def note_failure(self, error: BaseException | None) -> None:
        def note() -> None:
            if error and is_refusal(error) and not self.is_eager:
                self.write("failure", Refused(type(error).__name__, frames_of(error, self.path_of)))

        self.safely(note)

    def safely(self, action: Callable[[], Any]) -> Any:
        with self.lock:
            if self.busy:
                return None  # Copying an object has called back into watched code.
            self.busy = True
            try:
                return action()
            except Exception:
                return None
            finally:
                self.busy = False

    def write(self, *record: object) -> None:
        if self.file is None:
            name = f"{os.getpid()}-{time.time_ns()}.calls"
            self.file = open(os.path.join(self.directory, name), "wb")  # noqa: SIM115
        send(self.file, record)

    def flush_counts(self) -> None:
        if self.counts:
            self.safely(lambda: self.write("counts", self.counts))
            self.safely(
                lambda: self.write("variety", {key: tuple(map(len, seen)) for key, seen in self.variety.items()})
            )

    def module(self, path: str) -> _Call:
        if path not in self.modules:
            self.modules[path] = _Call(self, path, MODULE)
            self.counts[path, MODULE] = [1, 0]
        return self.modules[path]

    def enter(self, path: str, name: str, variables: dict[str, Any], scope: dict[str, Any], read: list[str]) -> Any:
        def count_and_sample() -> _Call | None:
            counts, signatures = self.counts.setdefault((path, name), [0, 0]), self.signatures.setdefault(
                (path, name), []
            )
            shallow = [item for n, v in variables.items() for _, item in itertools.islice(walk(v, n, 1), 8)]
            counts[self.depth > 0 or any(map(is_tracer, shallow))] += 1
            total = sum(counts)
            shapes, objects = self.variety.setdefault((path, name), (set(), set()))
            if len(shapes) < _MOST_VARIETY and len(objects) < _MOST_VARIETY:
                shapes.add(
                    hash(tuple((type(item), getattr(item, "shape", 0) if library_of(item) else 0) for item in shallow))
                )
                objects.add(hash(tuple(self._identity(item) for item in variables.values() if not _is_data(item))))
            if total < 16 or total & (total - 1) == 0:
                self.write("counts", {(path, name): counts})  # A process that is killed never gets to exit.
            if len(signatures) >= _MOST_CALLS or (total > 256 and total % 64):
                return None
            signature = [describe(item)[: 5 if type(item) in (bool, str) else 4] for item in shallow]
            if total > _FIRST_CALLS and signature in signatures:
                return None
            signatures.append(signature)
            if arrays := [item for item in shallow if library_of(item) == "jax" and not is_tracer(item)]:
                self.write("platform", next(iter(arrays[0].devices())).platform)
            call = _Call(self, path, name)
            call.snapshot(None, {n: scope[n] for n in read if n in scope} | variables, scope, seen_of(variables))
            return call

        return self.safely(count_and_sample)

    def returned(self, call: _Call | None, result: Any) -> Any:
        if call and call.detailed:
            self.safely(lambda: call.note_result(result))
        return result

    def _identity(self, item: object) -> int:
        """The object is kept, or a new one could get its address."""
        self.kept[id(item)] = item
        return id(item)

    def note_settings(self) -> dict[str, Any]:
        """They hold for the snapshots that follow."""
        settings = jax_settings() | {"XLA_FLAGS": os.environ.get("XLA_FLAGS", "")}
        if settings != self.settings:
            self.settings = settings
            self.write("settings", settings)
        return settings

    def store(self, value: Value) -> object:
        """Write an array once, however many snapshots hold it."""
        data = b"" if value.data is None else value.data.tobytes()
        key = (value.library, value.dtype, value.shape, zlib.crc32(data), zlib.adler32(data), value.data is None)
        if key not in self.stored:
            self.stored.add(key)
            full = self.file is not None and self.file.tell() > _MOST_BYTES and len(data) > 4096
            self.write("value", key, Value(value.library, value.dtype, value.shape, None) if full else value)
        return key


class _Call:
    """One sampled call."""

    def __init__(self, recorder: Recorder, path: str, name: str) -> None:
        self.recorder, self.path, self.name = recorder, path, name
        self.visited: set[int] = set()
        self.known: dict[int, tuple[Any, Value]] = {}
        self.seconds, self.number, self.scope = 0.0, next(recorder.calls), dict[str, Any]()
        # The snapshots inside a function are a fallback, so two calls are enough.
        self.detailed = len(recorder.signatures.get((path, name), ())) <= 2

    def wants(self, key: int) -> bool:
        return self.detailed and key not in self.visited and self.seconds < _SECONDS_PER_CALL

    def at(self, key: int, variables: dict[str, Any], scope: dict[str, Any], live: list[str]) -> None:
        self.visited.add(key)
        visible = {n: source[n] for source in (scope, variables) for n in live if n in source}
        visible = {
            n: v
            for n, v in visible.items()
            if not isinstance(v, type(sys)) and (variables is not scope or not hasattr(v, "__qualname__"))
        }
        seen = seen_of(visible, 32) if self.name == MODULE else None
        self.recorder.safely(lambda: self.snapshot(key, visible, scope, seen))

    def leave(self, variables: dict[str, Any]) -> None:
        self.recorder.note_failure(sys.exc_info()[1])  # A test runner catches it before the interpreter's hook can.
        self.recorder.safely(lambda: self.recorder.write("exit", self.path, self.name, seen_of(variables)))

    def note_result(self, result: Any) -> None:
        taken = Capture(self.scope, self.known).snapshot({"result": result})
        keys = {path: self.recorder.store(value) for path, value in taken.values.items()}
        self.recorder.write("result", self.number, taken.nodes, keys)

    def snapshot(self, key: int | None, variables: dict[str, Any], scope: dict[str, Any], seen: object) -> None:
        start, recorder = time.perf_counter(), self.recorder
        taken = Capture(scope, self.known).snapshot(variables)
        keys = {path: recorder.store(value) for path, value in taken.values.items()}
        x64 = recorder.note_settings().get("jax_enable_x64")
        search_path = tuple(recorder.mirror.original(os.path.abspath(entry)) for entry in sys.path)
        recorder.write("snapshot", self.path, self.name, key, taken.nodes, keys, seen, x64, search_path)
        if key is None:
            self.scope = scope
            recorder.write("call", self.number)
        self.seconds += time.perf_counter() - start
