"""Each pair in fixtures/ is a snapshot, and both halves are run. `UPDATE_FIXTURES=1` writes the second halves."""

import os
import re
from pathlib import Path

import pytest
from running import assert_same_behaviour, load, rewritten

from jaxrewrite import engine
from jaxrewrite.model import Options

FIXTURES = sorted((Path(__file__).parents[2] / "fixtures").glob("*/*.before.py"))
each_fixture = pytest.mark.parametrize("before", FIXTURES, ids=lambda path: f"{path.parent.name}/{path.name[:-10]}")


def after_of(before):
    return before.with_name(before.name.replace(".before.", ".after."))


def options_of(source):
    found = re.match(r"# options: (.*)", source)
    return dict.fromkeys(found[1].replace(",", " ").split(), True) if found else {}


@each_fixture
def test_snapshot(before):
    source = before.read_text()
    options = options_of(source)
    result = rewritten(source, **options)
    if os.environ.get("UPDATE_FIXTURES"):
        after_of(before).write_text(result)
    assert result != source
    assert result == after_of(before).read_text()
    assert before.parent.name in {finding.rule for finding in engine.propose(source, Options(**options)).findings}
    assert rewritten(result, **options) == result


@each_fixture
def test_behaviour(before):
    source = before.read_text()
    uses_torch = "import torch" in source
    if uses_torch:
        pytest.importorskip("torch")
    options = options_of(source)
    old, new = load(source, "before"), load(after_of(before).read_text(), "after")
    calls = list(zip(old.calls(), new.calls(), strict=True))
    assert calls
    for (original, args), (changed, _) in calls:
        in_jax = not uses_torch and "port" not in options
        keeps_gradients = in_jax and "unsafe" not in options
        assert_same_behaviour(original, changed, args, gradients=keeps_gradients, jit=in_jax)
