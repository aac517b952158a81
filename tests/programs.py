"""Programs of several files: what the engine makes of them with no numerical check, and what they print."""

import builtins
import contextlib
import io
import math
import re
import runpy
import sys
import tempfile
import textwrap
from dataclasses import replace
from importlib.machinery import SourceFileLoader
from pathlib import Path
from unittest import mock

import pytest

from jaxrewrite import rewriting
from jaxrewrite.model import Costs, Options
from jaxrewrite.pipeline.trial_traces import TrialTraces
from jaxrewrite.runner import recorder
from jaxrewrite.verify import Recording

_NUMBER = re.compile(r"(-?\d+\.\d*(?:e[-+]\d+)?)")
HEAD = (
    "import json, math, sys\nfrom functools import partial\nimport jax\nimport jax.numpy as jnp\nimport numpy as np\n"
)


class Program:
    """Each keyword is a module, with the usual imports put before it."""

    def __init__(self, **modules):
        self.texts = {f"{name.replace('__', '/')}.py": HEAD + textwrap.dedent(text) for name, text in modules.items()}
        self.observations = {}
        self._write()

    def _write(self):
        for path, text in self.texts.items():
            Path(path).parent.mkdir(exist_ok=True)
            Path(path).write_text(text)

    def engine(self, **options):
        asked = [rewriting.Asked(path, text, Options(**options)) for path, text in self.texts.items()]
        return rewriting.Engine(asked, observations=self.observations.get, spreads=True)

    def proposals(self, **options):
        return self.engine(**options).proposals()

    def findings(self, **options):
        return [finding for proposal in self.proposals(**options).values() for finding in proposal.findings]

    def reasons(self, **options):
        proposals = self.proposals(**options).values()
        return "\n".join(one.reason for proposal in proposals for one in (*proposal.refusals, *proposal.passed_over))

    def rewrite(self, **options):
        """Writes the first candidate of each change, and returns those."""
        changes = [change for proposal in self.proposals(**options).values() for change in proposal.changes]
        firsts = [first for change in changes if not (first := next(change.candidates())).unsafe]
        for path, text in self.texts.items():
            self.texts[path] = rewriting.apply(text, [p for first in firsts for p in first.patches if p.path == path])
        self._write()
        return firsts

    def record(self, *arguments, is_slow=False, is_ragged=False, checker=None):
        """What `--run` would learn from main.py. If `is_slow`, each line of a function is taken to cost a second.

        If `is_ragged`, that goes on compiling for new shapes. Trial traces take a `checker`.
        """
        paths = [Path(path).resolve() for path in self.texts]
        with contextlib.nullcontext(checker.scratch_folder()) if checker else tempfile.TemporaryDirectory() as folder:
            watcher = recorder.Recorder(folder, {str(path): [] for path in paths})
            with (
                mock.patch.object(builtins, recorder.NAME, watcher, create=True),
                mock.patch.object(SourceFileLoader, "get_code", _compiling_with(watcher, SourceFileLoader.get_code)),
            ):
                self.printed(*arguments)
            watcher.flush_counts()
            watcher.file.close()
            recording = Recording(directory=Path(folder), command="", status=0, output="", seconds=0)
            self.observations = {path: recording.observations(path) for path in paths}
            if checker:
                trials = TrialTraces(checker)
                self.observations = {path: trials.added_to(path, recording) for path in paths}
        lines = dict.fromkeys(range(max(text.count("\n") for text in self.texts.values()) + 2), 1.0)
        for seen in self.observations.values() if is_slow else ():
            for name, one in seen.items():
                costs = Costs(1.0, lines, lines, frozenset(lines if is_ragged else ()))
                seen[name] = replace(one, costs=Costs(1.0) if name == recorder.MODULE else costs)
        return self

    def printed(self, *arguments):
        """What main.py prints."""
        output, known = io.StringIO(), set(sys.modules)
        with pytest.MonkeyPatch.context() as patch, contextlib.redirect_stdout(output):
            patch.syspath_prepend(Path.cwd())
            patch.setattr(sys, "dont_write_bytecode", True)
            patch.setattr(sys, "argv", ["main.py", *arguments])
            try:
                runpy.run_module("main", run_name="__main__", alter_sys=True)
            finally:
                own = {path.stem for path in Path().iterdir()}
                for name in [name for name in sys.modules.keys() - known if name.partition(".")[0] in own]:
                    del sys.modules[name]
        return output.getvalue()


def _compiling_with(watcher, get_code):
    return lambda loader, name: (watcher.watches(loader.path) and watcher.compile(loader.path)) or get_code(
        loader, name
    )


def is_same_output(old, new, tolerance=2e-4):
    """The same words, and the same numbers up to rounding."""
    old, new = _NUMBER.split(old), _NUMBER.split(new)
    pairs = zip(map(float, old[1::2]), map(float, new[1::2]), strict=False)
    words = ([part.split() for part in parts[::2]] for parts in (old, new))
    return next(words) == next(words) and all(
        math.isclose(a, b, rel_tol=tolerance, abs_tol=tolerance) for a, b in pairs
    )


@pytest.fixture
def folder(tmp_path, monkeypatch, strict_engine):
    (tmp_path / ".git").mkdir()
    monkeypatch.chdir(tmp_path)
