"""Follow the user's command until it ends or has to be stopped: what it prints, its time and its memory."""

from __future__ import annotations

import contextlib
import math
import os
import selectors
import subprocess
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

import psutil

from jaxrewrite.verify import processes

MOST_PRINTED = 4 << 20
_MOST_OUTPUT = 32 << 10
_SECONDS_BETWEEN_LOOKS = 0.2
_SECONDS_TO_DRAIN = 2


@dataclass(frozen=True)
class Limits:
    """Of the command with all that it starts."""

    seconds: float = math.inf
    megabytes: float = math.inf


@dataclass(frozen=True, kw_only=True)
class Ending:
    status: int | None
    """None if it was stopped."""
    overrun: str
    """Why, in words that follow "it"."""
    output: str
    """The end of both of its streams."""
    printed: str
    """The start of its standard output."""
    seconds: float
    peak_megabytes: float


def follow(
    process: subprocess.Popen[bytes], limits: Limits, cancelled: threading.Event, echo: Callable[[bytes], None] | None
) -> Ending:
    """It takes no lock and starts no thread, so an interrupt may fall anywhere in it."""
    output, printed = bytearray(), bytearray()
    start = looked = time.monotonic()
    peak, overrun = 0.0, ""
    with selectors.DefaultSelector() as streams:
        for stream in filter(None, (process.stdout, process.stderr)):
            streams.register(stream, selectors.EVENT_READ)

        def read() -> None:
            for key, _ in streams.select(0.02):
                if not (chunk := os.read(key.fd, 1 << 16)):
                    streams.unregister(key.fileobj)
                output[:] = (output + chunk)[-_MOST_OUTPUT:]
                printed.extend(chunk if key.fileobj is process.stdout and len(printed) < MOST_PRINTED else b"")
                if echo:
                    echo(chunk)

        while (status := processes.status_of(process)) is None and not (overrun or cancelled.is_set()):
            read()
            if (now := time.monotonic()) - looked > _SECONDS_BETWEEN_LOOKS:
                peak, looked = max(peak, _megabytes(process)), now
            if peak > limits.megabytes:
                overrun = f"needed more than {limits.megabytes:,.0f} MB"
            elif now - start > limits.seconds:
                overrun = f"took more than {limits.seconds:,.0f} s"
        seconds = time.monotonic() - start
        processes.end(process, grace=0 if peak > limits.megabytes else 1)
        deadline = time.monotonic() + _SECONDS_TO_DRAIN
        while streams.get_map() and time.monotonic() < deadline:
            read()
    return Ending(
        status=status,
        overrun=overrun if status is None else "",
        output=output.decode(errors="replace"),
        printed=printed.decode(errors="replace"),
        seconds=seconds,
        peak_megabytes=peak,
    )


def _megabytes(process: subprocess.Popen[bytes]) -> float:
    total = 0
    for member in processes.family_of(process):
        with contextlib.suppress(psutil.Error):
            total += member.memory_info().rss
    return total / (1 << 20)
