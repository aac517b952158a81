"""A script that outlives jaxrewrite, even when that is killed, to end the command and remove what it wrote.

Its input gives the command's process group, and then `ENDED` once that is gone. It acts when the input closes.
"""

import contextlib
import os
import shutil
import signal
import sys
import time

ENDED = b"ended"
_TRIES = 5


def remove(scratch: str) -> None:
    """An overlay leaves a folder that may not be entered, and so may the command."""
    for parent, folders, _ in os.walk(scratch):
        for folder in (os.path.join(parent, name) for name in folders):
            with contextlib.suppress(OSError):
                if not os.path.islink(folder):
                    os.chmod(folder, 0o700)
    shutil.rmtree(scratch, ignore_errors=True)


def main(scratch: str) -> None:
    told = sys.stdin.buffer.read().split()
    if told and ENDED not in told:
        with contextlib.suppress(OSError):
            os.killpg(int(told[0]), signal.SIGKILL)
    for attempt in range(_TRIES):  # A process that is dying may still finish a write.
        if os.path.exists(scratch):
            time.sleep(0.2 * attempt)
            remove(scratch)


if __name__ == "__main__":
    main(sys.argv[1])
