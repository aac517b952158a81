"""A port is timed before it is written."""

import re

import pytest
from projects import lay_out, read

from jaxrewrite.model import Candidate, Finding, Observed
from jaxrewrite.pipeline import timing
from jaxrewrite.verify import Checker, CheckSettings, Measurement, Timing

KERNEL = """\
import numpy as np


def squares(xs):
    out = np.zeros(len(xs))
    for i in range(len(xs)):
        out[i] = xs[i] ** 2
    return out
"""


def measured(numpy, port, *, reduced=False):
    before = Timing(label="original", eager_time=numpy, reduced=reduced)
    after = Timing(label="rewritten", eager_time=port, inputs="xs: float64[9]")
    return Measurement(function="squares", timings={"original": before, "rewritten": after}, origin="generated")


@pytest.mark.parametrize("command", [("rewrite", "k.py"), ("migrate",)])
@pytest.mark.parametrize(
    ("measurement", "held"),
    [
        (measured(0.02, 0.002), None),
        (measured(0.02, 0.2), "it is slower than NumPy: 200 ms against 20.0 ms (xs: float64[9])"),
        (measured(2e-6, 2e-5), "it is slower than NumPy"),
        (measured(1e-5, 0.5, reduced=True), None),
        (measured(1e-5, 20, reduced=True), "it could not be timed against NumPy"),
        (Measurement(function="squares", problem="no input"), "it could not be timed against NumPy (no input)"),
    ],
)
def test_only_a_port_that_keeps_up_is_written(run, judge, command, measurement, held):
    judge.measurement = lambda versions: measurement
    lay_out({"k.py": KERNEL})
    done = run(*command, "--port", "--write", "--size", "9")
    assert (done.status, read("k.py") == KERNEL) == (0, bool(held))
    assert not held or f"held back: {held}" in done.err


def test_many_short_calls_are_timed_at_their_own_size():
    site = Finding(rule="port", line=1, end_line=1, column=0, function="f", message="")
    port = Candidate(form="port", edits=(), findings=(site,), ported=True)
    never, often = (timing.numpy_seconds(port, {"f": Observed(eager_calls=calls)}) for calls in (0, 10_000))
    assert never == pytest.approx(often * 10_000)


def test_an_input_grows_as_far_as_the_code_lets_it(tmp_path):
    old = "import numpy as np\ndef f(points):\n    return points[:, :2] @ np.ones(2) + points @ np.ones(3)\n"
    new = "import jax\n" + old.replace("numpy", "jax.numpy").replace("def", "@jax.jit\ndef")
    with Checker(CheckSettings(root=tmp_path, device="cpu")) as checker:
        measurement = checker.measure(tmp_path / "k.py", old, {"port": new}, "f", numpy_seconds=float("inf"))
    before, after = measurement.timings.values()
    assert before.inputs == after.inputs and before.eager_time and after.eager_time
    assert re.fullmatch(r"points: float\d\d\[\d{7},3\]", after.inputs)
