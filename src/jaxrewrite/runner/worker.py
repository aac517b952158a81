"""The process that runs the user's code. It answers one message at a time."""

from __future__ import annotations

import builtins
import importlib
import os
import sys
import threading
import time
import traceback
import warnings
from typing import IO, Any

from . import boot, draws
from .compiling import ask_for_quick_compiling
from .messages import (
    Failure,
    Load,
    Loaded,
    Peek,
    Ready,
    Restage,
    Running,
    Time,
    TraceBody,
    Trial,
    Witness,
    Witnessed,
    receive,
    send,
)
from .watching import NAME, Unwatched


def main() -> None:
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    # Whatever the user's code reads or prints below Python must not touch the messages.
    nowhere = os.open(os.devnull, os.O_RDWR)
    os.dup2(nowhere, 0)
    os.dup2(nowhere, 1)
    threading.Thread(target=_leave_with_parent, args=(os.getppid(),), daemon=True).start()
    warnings.simplefilter("ignore")
    try:
        ask_for_quick_compiling()
        importlib.import_module("jax")
        # Listing the devices takes hold of an accelerator, so that waits until there is work.
        if not requests.peek(1):
            os._exit(0)
        receive(requests)
        worker = _Worker(sys.argv[1], answers)
    except Exception as error:
        missing = isinstance(error, ImportError)
        send(answers, Ready(problem=f"{sys.executable} cannot import JAX: {error}" if missing else str(error)))
        return
    os.dup2(nowhere, 2)
    send(answers, Ready(tuple(f"{d.platform}:{d.id}" if d.id else d.platform for d in worker.devices)))
    while True:
        try:
            request = receive(requests)
        except EOFError:
            os._exit(0)
        try:
            answer = worker.answer(request)
        except BaseException as error:
            last = traceback.extract_tb(error.__traceback__)[-1]
            answer = Failure(f"{type(error).__name__}: {error} ({os.path.basename(last.filename)}:{last.lineno})")
        send(answers, answer)


def _leave_with_parent(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)


def choose_devices(wanted: str) -> list[Any]:
    """`all`, or a list such as `cpu`, `gpu` or `cpu:0,cpu:1`."""
    import jax

    def of(backend: str) -> list[Any]:
        try:
            return list(jax.devices(backend))
        except RuntimeError:
            return []

    if wanted == "all":
        return [device for backend in dict.fromkeys(("cpu", jax.default_backend())) for device in of(backend)[:1]]
    chosen = []
    for name in wanted.split(","):
        backend, _, number = name.strip().partition(":")
        if not (number or "0").isdigit() or len(of(backend)) <= int(number or 0):
            have = ", ".join(f"{device.platform}:{device.id}" for device in jax.devices())
            raise ValueError(f"the JAX in {sys.executable} has no device {name!r}, only {have}")
        chosen.append(of(backend)[int(number or 0)])
    return list(dict.fromkeys(chosen))


class _Worker:
    def __init__(self, devices: str, answers: IO[bytes]) -> None:
        import jax

        from .eagerly import soften_transformations
        from .guard import Guard, Scratch
        from .loading import Project

        soften_transformations(jax)
        self.draws = draws.Draws(jax, is_of_a_check=True)
        self.devices, self.answers = choose_devices(devices), answers
        self.settings = dict(jax.config.values)
        self.environment = dict(os.environ)
        self.project = Project()
        self.guard = Guard(self.project.owns, Scratch(sys.argv[2]))
        self.original = True
        self.session: Any = None
        boot.cloudpickle()
        setattr(builtins, NAME, Unwatched())

    def announce(self, original: bool) -> None:
        self.original = original
        send(self.answers, Running(original))

    def answer(self, request: Load | Peek | Trial | Time | Witness | Restage | TraceBody) -> object:
        from . import capture, timing, trial_trace

        with self.guard.on():
            if isinstance(request, Load):
                return self.load(request)
            if isinstance(request, Trial):
                self.guard.stopped.clear()
                outcome = self.session.run(request)
                outcome.notes += tuple(f"The check did not let the code {deed}." for deed in self.guard.stopped[:1])
                outcome.imported = tuple(self.project.files)
                return outcome
            if isinstance(request, Witness):
                return Witnessed(self.session.witness(request))
            if isinstance(request, Restage):
                return self.session.restage(request)
            if isinstance(request, TraceBody):
                self.set_up(request.load)
                return trial_trace.trace_body(request, self.project)
            if isinstance(request, Time):
                return timing.measure(self.session, request)
            return capture.globals_of(self.session.sides.old.version, request.names)

    def set_up(self, request: Load) -> None:
        import jax

        # The last module may have changed these.
        for name, value in self.settings.items():
            if jax.config.values[name] != value:
                jax.config.update(name, value)
        os.environ.clear()
        os.environ.update(self.environment)
        with self.guard.on(active=False):
            self.guard.scratch.enter(request.root)
        if request.x64 is not None:
            jax.config.update("jax_enable_x64", request.x64)
        settings = dict(request.settings)
        self.draws.is_held = settings.pop(draws.VARIABLE, False)
        for name, value in settings.items():
            jax.config.update(name, value)

    def load(self, request: Load) -> Loaded:
        import jax

        from .loading import LoadError
        from .session import Session

        self.set_up(request)
        try:
            self.session = Session(request, self.project, self.devices, self.announce)
        except LoadError as error:
            return Loaded(problem=str(error), in_original=self.original)
        old = self.session.sides.old.version
        return Loaded(tuple(old.withheld), tuple(old.failures), x64=jax.config.read("jax_enable_x64"))
