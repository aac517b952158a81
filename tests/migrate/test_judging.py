"""What makes a run of the whole command worse than the one before."""

from dataclasses import replace

import pytest

from jaxrewrite.migrate.suite import SuiteRun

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
