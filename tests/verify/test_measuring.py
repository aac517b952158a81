import pytest

from jaxrewrite.verify import CheckerError, Measurement, Timing

LOOP = """
    def f(xs, gain):
        out = jnp.zeros_like(xs)
        for i in range(len(xs)):
            out = out.at[i].set(xs[i] * gain)
        return out
"""
WHOLE = "def f(xs, gain):\n    return xs * gain\n"


def test_an_original_that_is_too_slow_is_timed_small_and_says_so(checker, project, module):
    steps = []
    measurement = checker.measure(
        project / "m.py",
        module(LOOP),
        {"whole": module(WHOLE)},
        "f",
        sizes={"xs": (10**6,), "gain": 0.5},
        progress=lambda *step: steps.append(step),
    )
    before, after = measurement.timings.values()
    assert (before.reduced, before.inputs.partition(",")[0]) == (True, "xs: float32[4]")
    assert (after.reduced, after.inputs) == (False, "xs: float32[1000000], gain: 0.5")
    assert after.trace_size < before.trace_size
    assert all(t.compile_time and t.jitted_time and t.eager_time for t in (before, after))
    assert (measurement.origin, measurement.fastest(), steps[-1]) == ("given", "whole", ("done", 2, 2))


@pytest.mark.slow
def test_a_size_for_an_unknown_input_is_an_error(checker, project, module):
    with pytest.raises(CheckerError, match="no input named ys"):
        checker.measure(project / "m.py", module(LOOP), {"whole": module(WHOLE)}, "f", sizes={"ys": (9,)})


def test_order_breaks_near_ties():
    def race(*times):
        return Measurement(
            function="f", timings={str(i): Timing(label=str(i), jitted_time=t) for i, t in enumerate(times)}
        )

    assert race(1.05, 1.0).fastest() == "0"
    assert race(2.0, None, 1.0).fastest() == "2"
    assert race(2e-5, 1e-5).too_small and not race(2e-3, 1e-5).too_small
