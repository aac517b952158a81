"""Programs of several files: what the engine makes of them with no numerical check, and what they print."""

import contextlib
import io
import runpy
import sys
import textwrap
from pathlib import Path

import pytest

from jaxrewrite import engine
from jaxrewrite.model import Options

HEAD = "import json, math\nfrom functools import partial\nimport jax\nimport jax.numpy as jnp\nimport numpy as np\n"


class Program:
    """Each keyword is a module, with the usual imports put before it."""

    def __init__(self, **modules):
        self.texts = {f"{name.replace('__', '/')}.py": HEAD + textwrap.dedent(text) for name, text in modules.items()}
        self._write()

    def _write(self):
        for path, text in self.texts.items():
            Path(path).parent.mkdir(exist_ok=True)
            Path(path).write_text(text)

    def engine(self, **options):
        asked = [engine.Asked(path, text, Options(**options)) for path, text in self.texts.items()]
        return engine.Engine(asked, spreads=True)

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
            self.texts[path] = engine.apply(text, [p for first in firsts for p in first.patches if p.path == path])
        self._write()
        return firsts

    def printed(self):
        """What main.py prints."""
        output, known = io.StringIO(), set(sys.modules)
        with pytest.MonkeyPatch.context() as patch, contextlib.redirect_stdout(output):
            patch.syspath_prepend(Path.cwd())
            patch.setattr(sys, "dont_write_bytecode", True)
            try:
                runpy.run_path("main.py", run_name="__main__")
            finally:
                own = {path.stem for path in Path().iterdir()}
                for name in [name for name in sys.modules.keys() - known if name.partition(".")[0] in own]:
                    del sys.modules[name]
        return output.getvalue()


@pytest.fixture
def folder(tmp_path, monkeypatch, strict_engine):
    (tmp_path / ".git").mkdir()
    monkeypatch.chdir(tmp_path)
