"""What makes a run of the whole command worse than the one before."""

from dataclasses import replace

import pytest
from projects import AGREED

from jaxrewrite.migrate import gains
from jaxrewrite.migrate.suite import SuiteRun
from jaxrewrite.model import Candidate, Patch
from jaxrewrite.pipeline.outcomes import Outcome

BEFORE = SuiteRun(0, seconds=10, cpu_seconds=10, megabytes=400, printed="loss 0.123456 seed 31\n")


@pytest.mark.parametrize(
    ("changes", "broken"),
    [
        ({"seconds": 15, "cpu_seconds": 15}, "speed"),
        ({"megabytes": 1700}, "memory"),
        ({"printed": "loss 0.2 seed 31\n"}, "output"),
        ({"seconds": 15}, None),
        ({"printed": "loss 0.123457 seed 31\n"}, None),
    ],
)
def test_what_is_worse(changes, broken):
    found = replace(BEFORE, **changes).broken_since(BEFORE)
    assert [broken in one for one in found] == ([True] if broken else [])


def test_what_differs_between_two_runs_of_the_original_is_allowed_to():
    baseline = BEFORE.seen_again(replace(BEFORE, printed="loss 0.123456 seed 34\n"))
    assert not replace(BEFORE, printed="loss 0.123456 seed 02\n").broken_since(baseline)
    assert replace(BEFORE, printed="loss 0.5 seed 02\n").broken_since(baseline)


@pytest.mark.parametrize(
    ("spent", "load", "state"),
    [(0.5, 1, None), (3.6, 1, "held"), (6.0, 1, "undone"), (2.0, 3, None), (4.0, 3, "held")],
)
def test_a_rewrite_has_to_gain_however_busy_the_machine(spent, load, state):
    candidate = Candidate(form="vmap", edits=(), functions=("f",), patches=(Patch("a.py", (), functions=("f",)),))
    outcome = Outcome(state="accepted", candidate=candidate, verdict=AGREED)
    before = replace(BEFORE, by_function={"a.py:f": 4.0})
    after = replace(BEFORE, seconds=10 * load, by_function={"a.py:f": spent * load})
    fate = gains.without_gain(outcome, before, after)
    assert (fate and fate.state) == state
    assert gains.without_gain(replace(outcome, repairs=True), before, after) is None


@pytest.mark.parametrize(("seconds", "cpu", "is_noise"), [(9.0, 9.0, True), (5.0, 5.0, False), (6.0, 10.0, False)])
def test_a_change_within_the_noise_is_called_so(seconds, cpu, is_noise):
    line = replace(BEFORE, seconds=seconds, cpu_seconds=cpu).against(BEFORE)
    assert ("no measurable change" in line) == is_noise
