"""Each program in fixtures/ has snapshots, and all of them are run. `UPDATE_FIXTURES=1` writes the snapshots.

`.after.py` is the rewrite from the text alone. `.recorded.py` is the one with the program's own calls recorded, and
exists only where that differs.
"""

import os

import pytest
from running import assert_same_behaviour, load, rewritten
from snapshots import FIXTURES, each_fixture, name_of, observations_of, options_of, snapshot_of

from jaxrewrite import rewriting
from jaxrewrite.model import Options

SNAPSHOTS = [
    pytest.param(before, kind, id=f"{name_of(before)}-{kind}")
    for before in FIXTURES
    for kind in ("after", "recorded")
    if snapshot_of(before, kind).exists()
]


@each_fixture
def test_snapshot(before):
    source, after = before.read_text(), snapshot_of(before, "after")
    options = options_of(source)
    result = rewritten(source, **options)
    if os.environ.get("UPDATE_FIXTURES"):
        after.write_text(result)
    assert result != source
    assert result == after.read_text()
    assert before.parent.name in {finding.rule for finding in rewriting.propose(source, Options(**options)).findings}
    assert rewritten(result, **options) == result


@each_fixture
def test_snapshot_with_recorded_calls(before):
    source, after, recorded = before.read_text(), snapshot_of(before, "after"), snapshot_of(before, "recorded")
    if "import torch" in source:
        pytest.importorskip("torch")
    observations = observations_of(before)
    assert any(observed.entries for observed in observations.values())
    result = rewritten(source, observations, **options_of(source))
    if os.environ.get("UPDATE_FIXTURES"):
        recorded.unlink(missing_ok=True)
        if result != rewritten(source, **options_of(source)):
            recorded.write_text(result)
    assert result != source
    assert result == (recorded if recorded.exists() else after).read_text()


@pytest.mark.parametrize(("before", "kind"), SNAPSHOTS)
def test_behaviour(before, kind):
    source = before.read_text()
    uses_torch = "import torch" in source
    if uses_torch:
        pytest.importorskip("torch")
    options = options_of(source)
    old, new = load(source, "before"), load(snapshot_of(before, kind).read_text(), "after")
    calls = list(zip(old.calls(), new.calls(), strict=True))
    assert calls
    for (original, args), (changed, _) in calls:
        in_jax = not uses_torch and "port" not in options
        keeps_gradients = in_jax and "unsafe" not in options
        assert_same_behaviour(original, changed, args, gradients=keeps_gradients, jit=in_jax)
