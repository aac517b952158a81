import pytest

from fuzz.guards import GUARDS
from fuzz.hunt import attempt, for_each_program, hunt


@pytest.mark.parametrize(("seed", "numpy"), [(1, False), (2, False), (3, True)])
def test_generated_programs_keep_their_behaviour(seed, numpy):
    rewritten = []
    for_each_program(lambda *args: rewritten.append(attempt(*args)), seed, numpy=numpy, count=12, shrink=True)
    assert sum(rewritten) > len(rewritten) / 2


@pytest.mark.slow
@pytest.mark.parametrize("guard", GUARDS)
def test_the_hunt_notices_a_missing_guard(guard):
    with GUARDS[guard]():
        assert hunt(1500, 1, stop=True)["faults"]
