"""Ctrl-C, `SIGTERM` and a closed terminal all unwind the program once, so that it cleans up, and always end it."""

from __future__ import annotations

import _thread
import os
import signal
import threading
import time

STATUS = 130
_SECONDS_TO_CLEAN_UP = 15
_ENDINGS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


def install() -> None:
    if threading.current_thread() is threading.main_thread():
        for ending in _ENDINGS:
            if signal.getsignal(ending) is not signal.SIG_IGN:  # as it is under nohup
                signal.signal(ending, _unwind)


def _unwind(*_: object) -> None:
    # A terminal that closes sends two signals, and the second would cut the clean-up short.
    for ending in _ENDINGS:
        signal.signal(ending, lambda *_: None)
    _thread.start_new_thread(_leave_later, ())  # `threading` takes locks, which the interrupted code may hold.
    raise KeyboardInterrupt


def _leave_later() -> None:
    """The exception can fall anywhere: in a finaliser, which drops it, or in a library that has just taken a lock."""
    time.sleep(_SECONDS_TO_CLEAN_UP)
    os._exit(STATUS)
