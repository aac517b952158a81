"""However and whenever a migration is stopped, it ends, and nothing is lost."""

import _thread
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from projects import MASKED, SQUARES, lay_out, read

from jaxrewrite.verify import Checker, CheckSettings

FILES = {"a.py": SQUARES, "b.py": MASKED, "log.csv": "1\n"}
WITHOUT_CHECKS = """\
import os, signal, sys
from projects import AGREED
from jaxrewrite.cli import interrupts, main
from jaxrewrite.verify import Checker, Measurement, Traced
from jaxrewrite.verify.workers import Pool
# A suite that a shell has put in the background passes on an ignored SIGINT.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)
Checker.check = lambda *_, **__: AGREED
Checker.trace = lambda *_, **__: Traced()
Checker.measure = lambda *_, **__: Measurement(function="")
Pool.warm_up = lambda _: None
os.environ["VICTIM"] = str(os.getpid())
"""
MANY_SIGNALS = """\
import random, time
import jaxrewrite.cli.migrate
interrupts._SECONDS_TO_CLEAN_UP = 10**6  # A hang must show.
try:
    main(["migrate", "--run", "true"])
except SystemExit:
    pass
for round in range(300):
    how = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)[round % 3].value
    delay = random.Random(round).random() / 20
    # The printing keeps it busy with its child, and not asleep.
    signalling = f"yes >&2 & sleep {delay:.4f}; kill -{how} $VICTIM; kill -{how} $VICTIM; sleep 600"
    if not (child := os.fork()):
        os.environ["VICTIM"] = str(os.getpid())
        try:
            main(["migrate", "--write", "--run", f'echo 2 >> log.csv; grep -q "for i" a.py || {{ {signalling}; }}'])
        except SystemExit as exit:
            os._exit(exit.code)
    deadline = time.monotonic() + 60
    while not (ended := os.waitpid(child, os.WNOHANG))[0]:
        if time.monotonic() > deadline:
            os.kill(child, signal.SIGKILL)
        time.sleep(0.01)
    print(os.waitstatus_to_exitcode(ended[1]), flush=True)
"""


def untouched():
    return {name for name, text in FILES.items() if read(name) == text}


def python(script, *arguments):
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[1])}
    command = [sys.executable, "-c", WITHOUT_CHECKS + script, *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGHUP, signal.SIGKILL])
def test_nothing_is_lost_when_it_is_stopped_while_testing(run, judge, how):
    lay_out(FILES)
    command = (
        f'echo 2 >> log.csv; [ -z "$VICTIM" ] || grep -q "for i" a.py || {{ kill -{how.value} $VICTIM; sleep 60; }}'
    )
    arguments = ["migrate", "--write", "--run", command]
    done = python("main(sys.argv[1:])", *arguments)
    assert (done.returncode, untouched()) == (-9 if how == signal.SIGKILL else 130, set(FILES))
    again = run(*arguments)
    assert (again.status, untouched(), judge.checked) == (0, {"log.csv"}, [])
    run("migrate", "--undo")
    assert untouched() == set(FILES)


def test_a_kill_between_two_writes_is_put_right_by_the_next_migration(run, judge):
    lay_out(FILES)
    killing = "os.replace = lambda a, b, real=os.replace: os.kill(os.getpid(), 9) if b.name == 'b.py' else real(a, b)\n"
    done = python(killing + "main(['migrate', '--write'])")
    assert (done.returncode, untouched()) == (-9, {"b.py", "log.csv"})
    assert (run("migrate").status, untouched()) == (0, set(FILES))


def test_an_interrupt_that_is_swallowed_still_ends_it():
    swallowing = """
import time
interrupts._SECONDS_TO_CLEAN_UP = 0.1
interrupts.install()
try:
    os.kill(os.getpid(), signal.SIGHUP)
    time.sleep(60)
except KeyboardInterrupt:
    time.sleep(60)
"""
    assert python(swallowing).returncode == 130


@pytest.mark.timeout(60)
def test_an_interrupt_just_as_a_lock_is_taken_does_not_hang(tmp_path):
    """Python may handle a signal between any call and the `try` that follows it."""

    def interrupt(frame, event, function):
        is_lock = isinstance(getattr(function, "__self__", None), _thread.LockType)
        is_waiting = Path(frame.f_code.co_filename).name in ("subprocess.py", "threading.py")
        if event == "c_return" and is_lock and is_waiting and function.__name__ in ("acquire", "__enter__"):
            raise KeyboardInterrupt
        if event == "c_return" and function is os.waitpid:
            waits.append(function)
            if len(waits) == 3:
                raise KeyboardInterrupt

    waits = []
    with Checker(CheckSettings(root=tmp_path)) as checker, pytest.raises(KeyboardInterrupt):
        try:
            checker.record("echo started; sleep 600", {}, echo=lambda _: sys.setprofile(interrupt))
        finally:
            sys.setprofile(None)


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_hundreds_of_signals(run):
    lay_out(FILES)
    done = python(MANY_SIGNALS)
    assert (done.stdout.split()[-300:], untouched()) == (["130"] * 300, set(FILES)), done.stderr[-2000:]


@pytest.mark.parametrize("count", [1, 2, 3], ids=["worker", "janitor", "command"])
def test_an_interrupt_just_as_a_child_starts_leaves_no_process(tmp_path, monkeypatch, request, count):
    # The command line's handler, which an earlier test may have left, would end this process.
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, usual))
    started, start = [], subprocess.Popen

    def start_and_interrupt(*args, **kwargs):
        started.append(start(*args, **kwargs))
        if len(started) == count:
            signal.raise_signal(signal.SIGINT)
        return started[-1]

    monkeypatch.setattr(subprocess, "Popen", start_and_interrupt)
    with pytest.raises(KeyboardInterrupt), Checker(CheckSettings(root=tmp_path)) as checker:
        checker.isolation.is_needed = False
        checker.record("sleep 60", {tmp_path / "a.py": ["f"]})
    assert [process.returncode is not None for process in started] == [True] * count
