import pytest

from jaxrewrite.migrate.suite import SuiteRun
from jaxrewrite.migrate.tree import Stopped, sift

GREEN = SuiteRun(0, passed=("a", "b"))
RED = SuiteRun(1, passed=("a",), failed=("b",))


@pytest.mark.parametrize(
    ("before", "after", "broken"),
    [
        (GREEN, GREEN, []),
        (GREEN, RED, ["b"]),
        (RED, RED, []),
        (RED, GREEN, []),
        (RED, SuiteRun(1, failed=("a", "b")), ["a"]),
        (RED, SuiteRun(1, passed=("a", "b"), failed=("not reached before",)), []),
        (RED, SuiteRun(2, failed=("collection",)), ["a"]),
        (GREEN, SuiteRun(0, passed=("a", "b with a random id")), []),
        (GREEN, SuiteRun(None), ["the command, which ran out of time"]),
        (GREEN, SuiteRun(1, passed=("a", "b")), ["the command, which now exits with status 1"]),
        (SuiteRun(0), SuiteRun(1), ["the command, which now exits with status 1"]),
        (SuiteRun(1, failed=("x",)), SuiteRun(1, failed=("x", "y")), ["y"]),
    ],
)
def test_what_a_run_broke(before, after, broken):
    assert after.broken_since(before) == broken


REWRITES = [(file, 0) for file in range(16)]


@pytest.mark.parametrize(
    ("breaks", "undone", "most_runs"),
    [
        (lambda files: False, [], 1),
        (lambda files: 11 in files, [11], 10),
        (lambda files: files & {0, 15}, [0, 15], 18),
        (lambda files: files >= {2, 9}, [9], 10),
    ],
)
def test_culprits_are_found_and_the_rest_were_seen_to_pass(breaks, undone, most_runs):
    runs = []

    def run_with(applied):
        runs.append(list(applied))
        return RED if breaks({file for file, _ in applied}) else GREEN

    kept, culprits, final = sift(REWRITES, GREEN, run_with)
    assert culprits == {(file, 0): ["b"] for file in undone}
    assert kept == [key for key in REWRITES if key not in culprits]
    assert (final, kept in runs) == (GREEN, True)
    assert len(runs) <= most_runs


def test_a_test_that_now_fails_by_itself_is_not_blamed():
    assert sift(REWRITES, GREEN, lambda applied: RED)[:2] == (REWRITES, {})


def test_a_command_that_now_fails_by_itself_stops_the_search():
    with pytest.raises(Stopped, match="even without the rewrites"):
        sift(REWRITES, SuiteRun(0), lambda applied: SuiteRun(1))
