"""Worker processes: reused, limited in time and memory, and replaced when the user's code takes one down."""

from __future__ import annotations

import contextlib
import os
import queue
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from typing import Any

import psutil

from jaxrewrite.runner import boot, messages
from jaxrewrite.runner.compiling import QUICK_VARIABLE
from jaxrewrite.verify import processes
from jaxrewrite.verify.results import CheckerError, CheckSettings

PATIENCE = 3.0
"""Seconds that an original gets for one trace or one eager call when it is timed. Rewrites get ten times as long."""
_START_SECONDS = 180
_NO_ANSWER = object()
_BUSY_MACHINE = 10
"""How many times its budget a check may take by the clock. Waiting on an accelerator takes no processor time."""


class Interrupted(Exception):
    """The check was cancelled, or is out of time. The text says which."""


class OutOfTime(Interrupted):
    """What it has found so far still counts."""


class OutOfBudget(OutOfTime):
    """The time for all checks together is up."""

    def __init__(self) -> None:
        super().__init__("the time that --budget gives was up")


class WorkerLost(Exception):
    """The worker hung, grew too large or died. The text completes a sentence about the code."""

    def __init__(self, text: str, *, in_original: bool) -> None:
        super().__init__(text)
        self.in_original = in_original


class Worker:
    """One process, started when first needed."""

    def __init__(self, settings: CheckSettings, *, timing: bool = False) -> None:
        self.settings, self.timing = settings, timing
        self.devices: tuple[str, ...] = ()
        self.cancelled = threading.Event()
        self.seconds_left = self._deadline = self._end_of_all = float("inf")
        """Of processor time, so that a busy machine does not change a verdict."""
        self.loaded: messages.Load | None = None
        self._xla_flags = ""
        self._process: subprocess.Popen[bytes] | None = None

    @property
    def holds_accelerator(self) -> bool:
        return self._process is not None and not all(map(_is_cpu, self.devices))

    def start_budget(self, end_of_all: float = float("inf")) -> None:
        self.seconds_left, self._end_of_all = self.settings.time_limit, end_of_all
        self._deadline = time.monotonic() + _BUSY_MACHINE * self.settings.time_limit

    def use_flags(self, xla_flags: str) -> None:
        """Those that the program ran under. XLA reads them once, so others take a new process."""
        wanted = " ".join(flag for flag in xla_flags.split() if not flag.startswith("--xla_dump"))
        wanted = "" if wanted == os.environ.get("XLA_FLAGS", "").strip() else wanted
        if wanted != self._xla_flags:
            self._xla_flags = wanted
            self.stop()

    @processes.interrupts_deferred()
    def launch(self) -> None:
        """Start the process without waiting for it, so that it imports JAX while the caller does something else."""
        if self._process:
            return
        python = processes.interpreter(self.settings)
        environment = processes.runner_environment() | {
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
            "JAX_TRACEBACK_FILTERING": "off",
            "PYTHONHASHSEED": "0",
            "PYTHONDONTWRITEBYTECODE": "1",
            "MPLBACKEND": "Agg",
            QUICK_VARIABLE: "" if self.timing else "1",
        }
        environment |= {"XLA_FLAGS": self._xla_flags} if self._xla_flags else {}
        if all(map(_is_cpu, self.settings.device.split(","))):
            environment["JAX_PLATFORMS"] = "cpu"
        if self.timing:
            environment["JAX_ENABLE_COMPILATION_CACHE"] = "false"
        elif cache := processes.compilation_cache():
            environment["JAX_COMPILATION_CACHE_DIR"] = cache
            environment["JAX_RAISE_PERSISTENT_CACHE_ERRORS"] = "false"  # Another run may prune it.
            environment["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
            environment["JAX_PERSISTENT_CACHE_MIN_ENTRY_SIZE_BYTES"] = "-1"
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115 (closed by `stop`)
        self._scratch = tempfile.TemporaryDirectory(prefix="jaxrewrite-", ignore_cleanup_errors=True)
        try:
            self._process = subprocess.Popen(
                [python, boot.__file__, self.settings.device, self._scratch.name],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._errors,
                cwd=self.settings.root,
                env=environment,
                start_new_session=True,
            )
        except OSError as error:
            self._errors.close()
            self._scratch.cleanup()
            raise CheckerError(f"cannot start {python}: {error.strerror}") from None
        self._answers: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.devices = ()
        threading.Thread(target=_relay, args=(self._process, self._answers), daemon=True).start()

    def ready(self) -> None:
        self.launch()
        if self.devices:
            return
        self._send(messages.Start())
        left, deadline = self.seconds_left, self._deadline - time.monotonic()
        self.seconds_left, self._deadline = float("inf"), time.monotonic() + _START_SECONDS
        try:
            answer: messages.Ready = self._wait(_START_SECONDS)
        except WorkerLost as lost:
            raise CheckerError(f"{processes.interpreter(self.settings)} cannot run the check: it {lost}") from None
        self.seconds_left, self._deadline = left, time.monotonic() + deadline
        if answer.problem:
            self.stop()
            raise CheckerError(answer.problem)
        self.devices = answer.devices

    def ask(self, request: object, cpu_seconds: float) -> Any:
        """The limit is on processor time, so a busy machine does not change a verdict."""
        self.ready()
        self._send(request)
        try:
            return self._wait(cpu_seconds)
        except BaseException:
            self.stop()
            raise

    def _send(self, request: object) -> None:
        assert self._process and self._process.stdin
        with contextlib.suppress(OSError):
            messages.send(self._process.stdin, request)

    def _wait(self, cpu_seconds: float) -> Any:
        original, started = True, time.monotonic()
        counted = spent_before = self._usage()[0]
        while True:
            if self.cancelled.is_set():
                self.stop()
                raise Interrupted("the check was cancelled")
            if time.monotonic() > self._end_of_all:
                self.stop()
                raise OutOfBudget
            if self.seconds_left <= 0 or time.monotonic() > self._deadline:
                self.stop()
                raise OutOfTime(f"the check used up its {self.settings.time_limit:g} s")
            try:
                answer = self._answers.get(timeout=0.05)
            except queue.Empty:
                answer = _NO_ANSWER
            spent, megabytes = self._usage()
            self.seconds_left, counted = self.seconds_left - max(spent - counted, 0), spent
            if answer is _NO_ANSWER:
                asleep = time.monotonic() - started > cpu_seconds / 2 and spent - spent_before < 0.5 + cpu_seconds / 100
                if spent - spent_before > cpu_seconds or (asleep and self.devices == ("cpu",)):
                    raise self._lost("does not finish", original) from None
                if megabytes > self._memory_limit():
                    raise self._lost(f"needs more than {self._memory_limit()} MB", original) from None
            elif isinstance(answer, messages.Running):
                original, started, spent_before = answer.original, time.monotonic(), spent
            elif answer is None:
                raise self._lost(self._cause_of_death(), original)
            else:
                return answer

    def _memory_limit(self) -> int:
        if self.timing or self.devices != ("cpu",):
            # A GPU's libraries alone take gigabytes of host memory.
            return max(self.settings.memory_limit_mb, int(psutil.virtual_memory().total * 0.75) >> 20)
        return self.settings.memory_limit_mb

    def _usage(self) -> tuple[float, int]:
        with contextlib.suppress(psutil.Error):
            if self._process:
                process = psutil.Process(self._process.pid)
                return sum(process.cpu_times()[:2]), process.memory_info().rss >> 20
        return 0.0, 0

    def _cause_of_death(self) -> str:
        assert self._process
        status = processes.status_of(self._process, within=2) or 0
        self._errors.seek(0)
        last = (
            ""
            if self.devices
            else "".join(self._errors.read()[-400:].decode(errors="replace").strip().splitlines()[-1:])
        )
        how = f"crashes the interpreter (signal {-status})" if status < 0 else f"ends the interpreter (status {status})"
        return f"{how}: {last}" if last else how

    def _lost(self, text: str, original: bool) -> WorkerLost:
        self.stop()
        return WorkerLost(text, in_original=original)

    def is_bloated(self) -> bool:
        """Compiled programs pile up from check to check."""
        return self._usage()[1] > self._memory_limit() * 0.6

    def stop(self) -> None:
        process, self._process, self.loaded = self._process, None, None
        if process:
            processes.end(process)
            self._errors.close()
            self._scratch.cleanup()
            with contextlib.suppress(OSError):
                assert process.stdin
                process.stdin.close()


def _is_cpu(device: str) -> bool:
    return device.strip().partition(":")[0] == "cpu"


def _relay(process: subprocess.Popen[bytes], answers: queue.SimpleQueue[Any]) -> None:
    assert process.stdout
    with contextlib.suppress(Exception), process.stdout:
        while True:
            answers.put(messages.receive(process.stdout))
    answers.put(None)


class Pool:
    def __init__(self, settings: CheckSettings) -> None:
        self.settings = settings
        self._changed = threading.Condition()
        self._idle: list[Worker] = []
        self._busy: list[Worker] = []
        self._timing = False
        self._epoch = 0
        self._is_cpu_only = all(map(_is_cpu, settings.device.split(",")))

    def warm_up(self) -> None:
        with self._changed:
            if not self._idle and not self._busy:
                self._idle.append(worker := Worker(self.settings))
                worker.launch()

    def release_accelerators(self) -> None:
        with self._changed:
            for worker in (worker for worker in self._idle if worker.holds_accelerator):
                worker.stop()

    def _most_at_once(self) -> int:
        """One, until a worker has found that there is no accelerator to share."""
        self._is_cpu_only |= any(one.devices and all(map(_is_cpu, one.devices)) for one in (*self._idle, *self._busy))
        return max(1, self.settings.jobs) if self._is_cpu_only else 1

    @contextlib.contextmanager
    def worker(self, *, timing: bool = False) -> Iterator[Worker]:
        """One for timing is new, has no compilation cache, and has the machine to itself."""
        with self._changed:
            epoch = self._epoch
            while self._epoch == epoch and (self._timing or len(self._busy) >= (1 if timing else self._most_at_once())):
                self._changed.wait(0.1)
            if timing:
                self.release_accelerators()
            if self._epoch != epoch:
                raise Interrupted("the check was cancelled")
            worker = self._idle.pop() if self._idle and not timing else Worker(self.settings, timing=timing)
            worker.cancelled.clear()
            worker.loaded = None
            self._busy.append(worker)
            self._timing = timing
        try:
            yield worker
        finally:
            with self._changed:
                if timing or worker.cancelled.is_set() or worker.is_bloated():
                    worker.stop()
                else:
                    self._idle.append(worker)
                self._busy.remove(worker)
                self._timing = False
                self._changed.notify_all()

    def cancel(self) -> None:
        with self._changed:
            self._epoch += 1
            for worker in self._busy:
                worker.cancelled.set()
            self._changed.notify_all()

    def close(self) -> None:
        self.cancel()
        with self._changed:
            self._changed.wait_for(lambda: not self._busy, timeout=5)
            for worker in self._idle + self._busy:
                worker.stop()
            self._idle.clear()
