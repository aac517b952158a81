from dataclasses import replace

import pytest
from projects import AGREED

from jaxrewrite.model import Candidate, Edit, Finding, Observed
from jaxrewrite.pipeline import timing, wording
from jaxrewrite.pipeline.selection import MAX_CHECKS, select, without_recompiling_first
from jaxrewrite.verify import Measurement, Timing, Verdict

A, B = (Finding(rule="loop-x", line=n, end_line=n, column=0, message="", function="f") for n in (1, 2))
DIFFERED = Verdict(status="differed", reason="values differ")
NO_INPUTS = Verdict(status="unchecked", reason="no inputs")
UNCOVERED = Verdict(status="unchecked", reason="a branch never ran", generated=5)


def form(name, *findings, **fields):
    return Candidate(form=name, edits=(Edit(1, 2, name),), findings=findings or (A, B), **fields)


def choose(verdicts, **options):
    checked = []

    def judge(candidate):
        checked.append(candidate.form)
        return verdicts[candidate]

    return select((A, B), iter(verdicts), judge, **options), checked


def test_the_first_that_agrees_is_taken():
    outcome, checked = choose({form("a"): DIFFERED, form("b"): AGREED, form("c"): AGREED})
    assert (outcome.state, outcome.candidate.form, checked) == ("accepted", "b", ["a", "b"])


@pytest.mark.parametrize(("unchecked", "state"), [(False, "unchecked"), (True, "accepted")])
def test_want_of_inputs_ends_the_search(unchecked, state):
    outcome, checked = choose({form("a"): NO_INPUTS, form("b", A): AGREED}, unchecked=unchecked)
    assert (outcome.state, checked) == (state, ["a"])


def test_a_group_that_overruns_is_split():
    outcome, checked = choose(
        {form("a"): replace(NO_INPUTS, is_cut_short=True), form("b"): AGREED, form("c", A): AGREED}
    )
    assert (outcome.state, outcome.left, checked) == ("accepted", (B,), ["a", "c"])


def test_an_unreached_site_is_left_out():
    outcome, checked = choose({form("a"): UNCOVERED, form("b"): AGREED, form("c", A): AGREED})
    assert (outcome.state, outcome.left, checked) == ("accepted", (B,), ["a", "c"])
    assert "a branch never ran" in wording.why_left(outcome, B)


def test_unchecked_does_not_let_through_a_change_that_differed():
    outcome, _ = choose({form("a"): DIFFERED, form("b"): NO_INPUTS}, unchecked=True)
    assert outcome.state == "differed"


def test_attempts_are_bounded_and_reach_the_subsets():
    verdicts = {form(f"{n}{len(sites)}", *sites): DIFFERED for sites in [(A, B), (A,), (B,)] for n in range(9)}
    outcome, checked = choose(verdicts)
    assert (outcome.state, len(checked)) == ("differed", MAX_CHECKS)
    assert "01" in checked


def test_an_unsafe_form_is_only_offered():
    unsafe = form("while", unsafe=True, gives_up="gradients")
    outcome, checked = choose({unsafe: AGREED}, unchecked=True)
    assert (outcome.state, checked) == ("unsafe", [])
    assert choose({unsafe: AGREED}, unsafe=True)[0].state == "accepted"
    partial, _ = choose({form("a", A): AGREED, unsafe: AGREED})
    assert "gradients, which takes --unsafe" in wording.why_left(partial, B)


def test_rivals_agree_and_fix_the_same_sites():
    verdicts = {form("a"): AGREED, form("b"): DIFFERED, form("c"): AGREED, form("d", A): AGREED}
    assert [rival.candidate.form for rival in choose(verdicts, rivals=True)[0].rivals] == ["c"]


def test_a_form_that_recompiles_yields_to_its_peers_but_not_to_a_subset():
    forms = [form("scan", recompiles=True), form("jitted"), form("part", A)]
    assert [one.form for one in without_recompiling_first(iter(forms))] == ["jitted", "scan", "part"]


def measured(before, after, **fields):
    timings = {
        "original": Timing(label="", eager_time=before, **fields),
        "rewritten": Timing(label="", eager_time=after),
    }
    return Measurement(function="f", timings=timings)


@pytest.mark.parametrize(
    ("recompiles", "seen", "measurement", "cause"),
    [
        (True, Observed(), None, "no recorded call"),
        (True, Observed(eager_calls=1), None, "a recorded call was outside jit"),
        (True, Observed(eager_calls=2), None, "2 recorded calls were outside jit"),
        (True, Observed(eager_calls=1), measured(0.003, 0.04), "40.0 ms instead of 3.00 ms"),
        (False, Observed(eager_calls=2), measured(0.003, 0.04), "40.0 ms instead of 3.00 ms"),
        (True, Observed(eager_calls=1), measured(0.2, 0.04), None),
        (True, Observed(eager_calls=1), measured(0.003, 0.04, reduced=True), None),
        (True, Observed(traced_calls=2), measured(0.003, 0.04), None),
        (False, Observed(eager_calls=2), measured(0.0001, 0.0003), None),
    ],
)
def test_what_counts_as_slower(recompiles, seen, measurement, cause):
    reason = timing.slowdown(form("scan", recompiles=recompiles), measurement, {"f": seen})
    assert cause in reason if cause else reason == ""


def test_a_port_that_loses_to_numpy_says_so():
    numpy, jax = Timing(label="", eager_time=1e-5), Timing(label="", jitted_time=1e-6, eager_time=3e-5)
    assert wording.bench_remarks(numpy, jax, ported=True) == [
        "NumPy was already faster at this size: 10.0 us against 30.0 us in JAX."
    ]
    assert "33x faster" in wording.bench_remarks(replace(numpy, eager_time=1e-3), jax, ported=True)[0]


def test_times_at_different_sizes_are_not_compared():
    small = Timing(label="", inputs="x: float32[4]", reduced=True, jitted_time=1e-5)
    full = Timing(label="", inputs="x: float32[4000]", jitted_time=1e-3)
    assert not any(change for *_, change in wording.bench_rows(small, full))
    assert "its figures are for x: float32[4]" in wording.bench_remarks(small, full, ported=False)[0]
