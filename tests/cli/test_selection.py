from dataclasses import replace

import pytest
from projects import AGREED

from jaxrewrite.model import Candidate, Edit, Finding, Observed
from jaxrewrite.pipeline import timing, wording
from jaxrewrite.pipeline.selection import MAX_OVERRUNS, select, without_recompiling_first
from jaxrewrite.verify import Measurement, Timing, Verdict

A, B = (Finding(rule="loop-x", line=n, end_line=n, column=0, message="", function="f") for n in (1, 2))
DIFFERED = Verdict(status="differed", reason="values differ")
NO_INPUTS = Verdict(status="unchecked", reason="no inputs")
UNCOVERED = Verdict(status="unchecked", reason="a branch never ran", generated=5)


def form(name, *findings, **fields):
    return Candidate(form=name, edits=(Edit(1, 2, name),), findings=findings or (A, B), **fields)


def choose(verdicts, parts=False, **options):
    checked = []

    def judge(candidate):
        checked.append(candidate.form)
        return verdicts[candidate]

    def offer(sites):
        return (one for one in verdicts if one.sites == sites or (parts and one.sites < sites))

    return select((A, B), offer, judge, **options), checked


def test_the_first_that_agrees_is_taken():
    outcome, checked = choose({form("a"): DIFFERED, form("b"): AGREED, form("c"): AGREED})
    assert (outcome.state, outcome.candidate.form, checked) == ("accepted", "b", ["a", "b"])


@pytest.mark.parametrize(("unchecked", "state"), [(False, "unchecked"), (True, "accepted")])
def test_want_of_inputs_ends_the_search(unchecked, state):
    outcome, checked = choose({form("a"): NO_INPUTS, form("b", A): AGREED}, unchecked=unchecked)
    assert (outcome.state, checked) == (state, ["a"])


def test_a_group_that_overruns_is_split():
    outcome, checked = choose({form("a"): replace(NO_INPUTS, lacks="time"), form("b"): AGREED, form("c", A): AGREED})
    assert (outcome.state, outcome.left, checked) == ("accepted", (B,), ["a", "c"])


def test_an_unreached_site_is_left_out():
    outcome, checked = choose({form("a"): UNCOVERED, form("b"): AGREED, form("c", A): AGREED})
    assert (outcome.state, outcome.left, checked) == ("accepted", (B,), ["a", "c"])
    assert "a branch never ran" in wording.why_left(outcome, B)


def test_unchecked_does_not_let_through_a_change_that_differed():
    outcome, _ = choose({form("a"): DIFFERED, form("b"): NO_INPUTS}, unchecked=True)
    assert outcome.state == "differed"


MANY = tuple(replace(A, line=n, end_line=n) for n in range(1, 17))


def sift(verdict_of, forms=("first", "second")):
    def offer(sites):
        chosen = [one for one in MANY if one.place in sites]
        return (form(f"{name} {sorted(sites)}", *chosen) for name in forms)

    def judge(candidate):
        checked.append(candidate)
        return verdict_of({line for _, line in candidate.sites}, candidate.form.split()[0])

    checked = []
    return select(MANY, offer, judge), checked


@pytest.mark.parametrize("culprits", [{11}, {1, 16}, {4, 5}])
def test_a_group_of_any_size_loses_only_the_sites_that_differ(culprits):
    def verdict_of(lines, _):
        return replace(DIFFERED, reason=f"at {sorted(lines & culprits)}") if lines & culprits else AGREED

    outcome, checked = sift(verdict_of)
    assert (outcome.state, {one.line for one in outcome.left}) == ("accepted", culprits)
    assert all(f"at [{one.line}]" in wording.why_left(outcome, one) for one in outcome.left)
    assert len(checked) <= 2 + 9 * len(culprits)


def test_a_site_that_differs_gets_its_next_form():
    outcome, _ = sift(lambda lines, name: DIFFERED if 1 in lines or (16 in lines and name == "first") else AGREED)
    assert ([one.line for one in outcome.left], outcome.candidate.form.split()[0]) == ([1], "second")


def test_the_site_that_differs_is_blamed_when_nothing_agrees():
    outcome, _ = sift(lambda lines, _: DIFFERED if 3 in lines else UNCOVERED)
    assert (outcome.state, outcome.line) == ("differed", 3)


@pytest.mark.parametrize(("lacks", "checks"), [("time", MAX_OVERRUNS), ("budget", 1)])
def test_the_search_ends_when_time_does(lacks, checks):
    outcome, checked = sift(lambda *_: replace(NO_INPUTS, lacks=lacks))
    assert (outcome.state, len(checked)) == ("unchecked", checks)


def test_an_unsafe_form_is_only_offered():
    unsafe = form("while", unsafe=True, gives_up="gradients")
    outcome, checked = choose({unsafe: AGREED}, unchecked=True)
    assert (outcome.state, checked) == ("unsafe", [])
    assert choose({unsafe: AGREED}, unsafe=True)[0].state == "accepted"
    partial, _ = choose({form("a", A): AGREED, unsafe: AGREED}, parts=True)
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


@pytest.mark.parametrize(
    ("seen", "before", "after", "is_gain"),
    [
        (Observed(eager_calls=2), {"eager_time": 1.0}, {"eager_time": 0.9}, False),
        (Observed(eager_calls=2), {"eager_time": 1.0}, {"eager_time": 0.5}, True),
        (Observed(eager_calls=2), {"eager_time": 1.0, "trace_size": 90}, {"eager_time": 1.0, "trace_size": 9}, False),
        (Observed(traced_calls=2), {"jitted_time": 1.0, "trace_size": 90}, {"jitted_time": 1.0, "trace_size": 9}, True),
        (Observed(traced_calls=2), {"jitted_time": 1.0, "trace_size": 9}, {"jitted_time": 1.0, "trace_size": 9}, False),
        (Observed(eager_calls=2), {"eager_time": 1.0}, {"eager_time": 1.0, "jitted_time": 1.0}, True),
    ],
)
def test_what_counts_as_a_gain(seen, before, after, is_gain):
    timings = {"original": Timing(label="", **before), "rewritten": Timing(label="", **after)}
    reason = timing.no_gain(form("vmap"), Measurement(function="f", timings=timings), {"f": seen})
    assert reason == "" if is_gain else reason.startswith("no measurable change")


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
