"""What one process of the user's command writes into a recording."""

from __future__ import annotations

import functools
import itertools
import os
import sys
import threading
import time
import zlib
from collections import defaultdict
from collections.abc import Callable
from typing import IO, Any

from . import draws
from .messages import Refused, Value, send
from .mirror import Mirror
from .witness import frames_of, is_refusal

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


_resolved = functools.lru_cache(maxsize=4096)(os.path.realpath)
"""It is asked several times for each module that is imported."""


def jax_settings() -> dict[str, Any]:
    """Those that bear on results. Empty if the program has not imported JAX."""
    config = getattr(sys.modules.get("jax"), "config", None)
    values = {name: getattr(config, name, None) for name in _JAX_SETTINGS}
    return {name: getattr(value, "value", value) for name, value in values.items() if value is not None}


class Records:
    def __init__(self, directory: str, targets: dict[str, list[str]]) -> None:
        self.directory, self.targets = directory, targets
        self.root, self.is_eager = "", False
        self.mirror = Mirror.of_this_process()
        self._start()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._start)

    def _start(self) -> None:
        self.lock = threading.RLock()
        self.busy = False
        self.file: IO[bytes] | None = None
        self.stored: set[object] = set()
        self.settings: dict[str, Any] = {}
        self.calls = itertools.count()
        self.visited = defaultdict[str, set[int]](set)
        """By file, the places at which some call has been looked at."""

    def real_path(self, file: str) -> str:
        """In the user's project, and not in the copy that the command may run in."""
        return self.mirror.original(_resolved(os.path.abspath(file)))

    def path_of(self, file: str) -> str | None:
        """The real path of a file of the project."""
        real = self.real_path(file)
        is_own = self.root and real.startswith(self.root + os.sep) and "-packages" not in real and os.path.isfile(real)
        # A copy of jaxrewrite may lie inside the project, and its frames are on the stack of every recorded call.
        is_ours = os.path.dirname(real) == os.path.dirname(self.real_path(__file__))
        return real if (is_own and not is_ours) or real in self.targets else None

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

    def note_settings(self) -> dict[str, Any]:
        """They hold for the snapshots that follow."""
        settings = jax_settings() | {"XLA_FLAGS": os.environ.get("XLA_FLAGS", "")}
        settings |= {draws.VARIABLE: True} if os.environ.get(draws.VARIABLE) else {}
        if settings != self.settings:
            self.settings = settings
            self.write("settings", settings)
            self.write("numpy", getattr(sys.modules.get("numpy"), "__version__", ""))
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
