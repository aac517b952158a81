"""Small users' projects, and the command line run on them in this process."""

import json
import os
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest

from jaxrewrite.verify import Checker, Measurement, Traced, Verdict

SQUARES = """\
import jax.numpy as jnp


def squares(xs):
    out = jnp.zeros(xs.shape[0])
    for i in range(xs.shape[0]):
        out = out.at[i].set(xs[i] ** 2)
    return out
"""
MASKED = """\
import jax
import jax.numpy as jnp


@jax.jit
def positive_total(xs):
    return jnp.sum(xs[xs > 0])
"""
RECURRENCE = """\
import jax.numpy as jnp


def settle(pulses):
    level = jnp.zeros(())
    for i in range(pulses.shape[0]):
        level = jnp.sin(level + pulses[i])
    return level
"""
STENCIL = """\
import jax.numpy as jnp


def smooth(xs):
    out = jnp.zeros_like(xs)
    for i in range(1, xs.shape[0] - 1):
        out = out.at[i].set(xs[i - 1] + xs[i + 1])
    return out
"""
AGREED = Verdict(status="agreed", generated=9, devices=("cpu",))


class Done(NamedTuple):
    status: int
    out: str
    err: str


def lay_out(files):
    """Write files below the working directory."""
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())


def read(name):
    return Path(name).read_bytes().decode()


def state_of(folder):
    """All that lies below a folder, with its mode and content. No link is followed."""

    def state(path):
        content = os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()
        return path.lstat().st_mode, content

    paths = (Path(parent, name) for parent, folders, files in os.walk(folder) for name in folders + files)
    return {str(path.relative_to(folder)): state(path) for path in paths}


def git(*arguments, stdin=None):
    identity = ["-c", "user.name=Tester", "-c", "user.email=tester@example.com"]
    done = subprocess.run(["git", *identity, *arguments], input=stdin, capture_output=True, check=True)
    return done.stdout.decode()


def as_notebook(*sources):
    output = {"name": "stdout", "output_type": "stream", "text": ["kept\n"]}
    fields = {"cell_type": "code", "execution_count": 1, "metadata": {"tags": ["a"]}, "outputs": [output]}
    cells = [{**fields, "source": source.splitlines(keepends=True)} for source in sources]
    return json.dumps({"cells": cells, "metadata": {}, "nbformat": 4, "nbformat_minor": 4}, indent=1) + "\n"


@pytest.fixture
def run(tmp_path, monkeypatch, capfdbinary):
    """`jaxrewrite ARGUMENTS` in an empty project."""
    from jaxrewrite.cli import main

    def run(*arguments):
        with pytest.raises(SystemExit) as exit:
            main(arguments)
        return Done(exit.value.code, *(stream.decode(errors="replace") for stream in capfdbinary.readouterr()))

    monkeypatch.chdir(tmp_path)
    for name in ("NO_COLOR", "FORCE_COLOR", "JAXREWRITE_DEBUG", "PYTEST_ADDOPTS"):
        monkeypatch.delenv(name, raising=False)
    git("init", "--quiet")
    return run


class Judge:
    """Stands in for the numerical check, where a test is about what is done with a verdict."""

    def __init__(self):
        self.verdict = lambda path, candidate: AGREED
        self.measurement = lambda versions: Measurement(function="", problem="not timed")
        self.checked = []


@pytest.fixture
def judge(monkeypatch):
    judge = Judge()

    def check(self, path, old_text, new_text, candidate=None, recording=None, **_):
        judge.checked.append(Path(path).name)
        return judge.verdict(Path(path).name, candidate)

    def measure(self, path, old_text, versions, *_, **__):
        return judge.measurement(versions)

    monkeypatch.setattr(Checker, "check", check)
    monkeypatch.setattr(Checker, "trace", lambda *_, **__: Traced())
    monkeypatch.setattr(Checker, "measure", measure)
    return judge
