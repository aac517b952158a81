"""The programs in fixtures/, and what a recording of their own calls shows."""

import builtins
import re
import tempfile
from contextlib import nullcontext
from functools import cache
from pathlib import Path
from unittest import mock

import jax
import pytest

from jaxrewrite.runner import recorder
from jaxrewrite.verify import Recording

FIXTURES = sorted((Path(__file__).parents[1] / "fixtures").glob("*/*.before.py"))


def name_of(before):
    return f"{before.parent.name}/{before.name.removesuffix('.before.py')}"


each_fixture = pytest.mark.parametrize("before", FIXTURES, ids=name_of)


def snapshot_of(before, kind):
    return before.with_name(before.name.replace(".before.", f".{kind}."))


def options_of(source):
    found = re.match(r"# options: (.*)", source)
    return dict.fromkeys(found[1].replace(",", " ").split(), True) if found else {}


@cache
def observations_of(before):
    """What `--run` would learn from the fixture's `calls()`."""
    with tempfile.TemporaryDirectory() as folder:
        watcher = recorder.Recorder(folder, {str(before): []})
        module = {"__name__": __name__}
        # TorchScript compiles a function's text, and so would run none of the recorder's calls.
        unscripted = (
            mock.patch("torch.jit.script", lambda f: f) if "jit.script" in before.read_text() else nullcontext()
        )
        with mock.patch.object(builtins, recorder.NAME, watcher, create=True), jax.disable_jit(), unscripted:
            exec(watcher.compile(str(before)), module)
            for function, args in module["calls"]():
                function(*args)
        watcher.flush_counts()
        watcher.file.close()
        seen = Recording(directory=Path(folder), command="", status=0, output="", seconds=0).observations(before)
    return {name: observed for name, observed in seen.items() if name not in ("calls", recorder.MODULE)}
