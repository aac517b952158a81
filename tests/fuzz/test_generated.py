import pytest

from fuzz.guards import GUARDS, OF_PROJECTS, OF_STEPS
from fuzz.hunt import Functions, Projects, Steps, for_each_case, hunt


@pytest.mark.parametrize(
    ("kind", "seed"), [(Functions(), 1), (Functions(), 2), (Functions(port_every=1), 3), (Projects(), 1)]
)
def test_generated_code_keeps_its_behaviour(kind, seed):
    rewritten = []
    for_each_case(kind.strategy(1), lambda case: rewritten.append(kind.attempt(case)), seed, count=12)
    assert sum(rewritten) > len(rewritten) / 3


@pytest.mark.slow
@pytest.mark.parametrize("guard", GUARDS)
def test_the_hunt_notices_a_missing_guard(guard):
    kind = Steps() if guard in OF_STEPS else Projects() if guard in OF_PROJECTS else Functions()
    assert hunt(kind, 1500, 1, without=guard)["faults"]
