"""A rewrite that is wrong in one way for each kind of comparison, and for each kind of edge."""

import itertools
import subprocess
import sys
import time

import pytest

from jaxrewrite.assumptions import Assumption, Predicate
from jaxrewrite.verify.workers import Worker


def function(signature, body, decorator=""):
    return f"{decorator}\ndef f({signature}):\n" + "".join(f"    {line}\n" for line in body.split("; "))


SEARCH = "for x in xs:;     if x > limit:;         return False; return True"
CLOCK = "total = 0.0; for k in range(len(xs)):;     total += xs[k] if k * dt <= stop else 0.0; return total"
COMPARISONS = {
    "values": ("xs", "return xs * 2", "return xs * 2.002", "result["),
    "integers are exact": ("xs", "return xs.argmax() + 10**6", "return xs.argmax() + 10**6 + 1", "result was"),
    "shape": ("xs", "return xs.sum()", "return xs.sum(keepdims=True)", "float32[], and is now float32[1]"),
    "dtype": ("xs", "return (xs > 1) * 1.0", "return (xs > 1) * 1", "is now int32"),
    "structure": ("xs", "return xs, xs", "return [xs, xs]", "a tuple of 2, and is now a list"),
    "output": ("xs", "print('step'); return xs", "return xs", "output was"),
    "arguments": ("log, xs", "log['last'] = xs + log['last']; return xs", "return xs", "argument log['last']"),
    "own exception": (
        "xs",
        "if (xs == -7).any():;     raise ValueError('bad'); return xs",
        "return xs",
        "ValueError: bad",
    ),
    "own assertion": ("xs", "assert xs.min() > 0; return xs", "return xs", "AssertionError"),
    "gradient": ("xs", "return xs * xs", "return xs * jax.lax.stop_gradient(xs)", "the gradient for xs"),
    "traceable": ("xs, n", "return xs[n + 1]", "return xs[int(n) + 1]", "lets `n` be traced"),
    "jittable": ("xs", "return jnp.sqrt(xs)", "return jnp.asarray(np.sqrt(xs))", "works under jit"),
    "nan": ("xs, limit", SEARCH, "return jnp.all(xs <= limit)", "nan in `xs`"),
    "boundary": ("xs, limit", SEARCH, "return ~jnp.any(xs >= limit)", "result was True"),
    "constant": ("xs", "return xs > 0.3", "return xs >= 0.3", "0.3 in `xs`"),
    "ties": ("xs", "return xs.argmax()", "return len(xs) - 1 - xs[::-1].argmax()", "ties"),
    "empty mask": ("xs, mask", "return xs[mask].mean()", "return (xs * mask).sum() / max(mask.sum(), 1)", "`mask`"),
    "repeated index": ("xs, ids", "return xs.at[ids].add(1.0)", "return xs.at[ids].set(xs[ids] + 1)", "result["),
    "unequal sizes": ("a", "rows, cols = a.shape; return a / cols", "return a / len(a)", "other sizes"),
    "zip": ("xs, ys", "return sum(x * y for x, y in zip(xs, ys))", "return (xs * ys).sum()", "shorter"),
    "zero trips": ("xs", "t = 0.0; for x in xs:;     t = x; return t", "return xs[-1]", "length 0"),
    "floor": (
        "xs",
        "return jnp.stack([jnp.floor(x / 41) for x in xs])",
        "return jax.jit(lambda v: jnp.floor(v / 41))(xs)",
        "41",
    ),
    "test on the index": (
        "xs, dt, stop",
        CLOCK,
        "return jnp.where(jnp.arange(len(xs)) * dt <= stop, xs, 0).sum()",
        "boundary",
    ),
}


@pytest.mark.parametrize("kind", COMPARISONS)
def test_is_rejected(check, kind):
    signature, old, new, expected = COMPARISONS[kind]
    verdict = check(function(signature, old), function(signature, new))
    assert verdict.status == "differed"
    assert expected in verdict.reason


def test_a_second_call_is_compared(check):
    old = "def f(xs):\n    return xs + 1\n"
    new = "seen = []\ndef f(xs):\n    seen.append(1)\n    return xs + len(seen)\n"
    assert check(old, new).reason.startswith("on a second call")


def test_changed_globals_are_compared(check):
    old = "calls = 0\ndef f(xs):\n    global calls\n    calls += 1\n    return xs\n"
    assert "global calls" in check(old, old.replace("+= 1", "+= 2")).reason


def test_a_global_that_jit_freezes(check):
    old = "UNIT = 1.0\ndef use(unit):\n    global UNIT\n    UNIT = unit\n\ndef f(xs):\n    return xs * UNIT\n"
    assert check(old, old.replace("\ndef f", "@jax.jit\ndef f")).status == "differed"


def test_a_caller_shows_what_the_callee_alone_does_not(check):
    old = """
        HOOKS = []
        def model(xs):
            for x in xs:
                for hook in HOOKS:
                    hook.append(x)
            return xs * 2
        def density(xs):
            HOOKS.append([])
            model(xs)
            return sum(HOOKS.pop())
    """
    verdict = check(old, old.replace("for x in xs:", "for x in xs[1:]:"))
    assert (verdict.status, verdict.function) == ("differed", "density")


def test_one_buffer_passed_twice(checker, project):
    old = "import numpy as np\ndef f(dst, src):\n    for t in range(1, len(src)):\n        dst[t] = src[t - 1] + 1\n"
    new = "import numpy as np\ndef f(dst, src):\n    dst[1:] = src[:-1] + 1\n"
    assert "one array as both" in checker.check(project / "m.py", old, new).reason


def test_a_declared_cost_is_exempt(check):
    old = function("x", "while x < 9:;     x = x * x + 2; return x")
    new = function("x", "return jax.lax.while_loop(lambda v: v < 9, lambda v: v * v + 2, x)")
    assert "when differentiated" in check(old, new, unsafe=False).reason
    assert check(old, new, gives_up="reverse-mode gradients", keeps_gradients=False).agreed


def test_an_assumption_excuses_only_what_it_says(check):
    old, new = function("xs, k", "return xs[:k].sum()"), function(
        "xs, k", "return jnp.where(jnp.arange(len(xs)) < k, xs, 0).sum()"
    )
    flat = Assumption("rank", "xs", "`xs` has 1 axis", "f", 1)
    unrelated = Assumption("other", "", "nothing else changes `xs`")
    assert "`k` = -1" in check(old, new, assumptions=(flat, unrelated)).reason
    assert check(old, new, assumptions=(flat, Assumption.that(Predicate.NOT_NEGATIVE, "k"))).agreed


def test_a_free_form_assumption_excuses_nothing(check):
    old = function("xs, k", "return xs[:k].sum()")
    new = function("xs, k", "return jnp.where(jnp.arange(len(xs)) < k, xs, 0).sum()")
    told = Assumption("rank", "xs", "`xs` has 1 axis", "f", 1), Assumption("other", "k", "`k` is not negative")
    assert "`k` = -1" in check(old, new, assumptions=told).reason


def test_a_finite_gradient_is_no_reason_to_leave_out_nan(check):
    old, new = function("xs", "return jnp.where(xs > 0, xs, 0)"), function("xs", "return jnp.maximum(xs, 0)")
    told = Assumption.that(Predicate.FINITE_GRADIENT, "xs")
    assert "nan in `xs`" in check(old, new, assumptions=(told,), keeps_gradients=False).reason


def test_inputs_stay_sorted_only_if_that_is_assumed(check):
    old = function("x, grid", "return jnp.searchsorted(grid, x)")
    new = function("x, grid", "return jnp.sum(grid < x[..., None], axis=-1)")
    told = tuple(Assumption.that(Predicate.SORTED, name) for name in ("x", "grid"))
    assert check(old, new, assumptions=told[:1]).status == "differed"
    assert check(old, new, assumptions=told).agreed


def test_the_counterexample_is_small_and_reproduces(check, module, tmp_path):
    old, new = function("xs", "return jnp.cumsum(xs)"), function("xs", "return jnp.cumsum(xs[::-1])")
    verdict = check(old, new)
    assert verdict.example.count(",") == 2  # two elements and the dtype
    assert check(old, new).example == verdict.example
    printed = []
    for index, text in enumerate((old, new)):
        (tmp_path / str(index)).mkdir()
        (tmp_path / str(index) / "code_under_test.py").write_text(module(text))
        command = [sys.executable, "-c", verdict.reproduction]
        printed.append(subprocess.run(command, cwd=tmp_path / str(index), capture_output=True, check=True).stdout)
    assert printed[0] != printed[1]


@pytest.mark.parametrize(
    ("new", "agrees"),
    [("jnp.where(xs >= 0, xs, 0.0)", True), ("jnp.where(xs == 0, 2 * xs, jnp.where(xs > 0, xs, 0.0))", False)],
)
def test_at_a_kink_the_slope_of_either_side_is_right(check, new, agrees):
    assert check(function("xs", "return jnp.where(xs > 0, xs, 0.0)"), function("xs", f"return {new}")).agreed == agrees


@pytest.mark.parametrize(("requests", "status"), [(2, "unchecked"), (14, "agreed")])
def test_what_was_found_before_the_deadline_counts(check, monkeypatch, requests, status):
    ask, asked = Worker.ask, itertools.count()

    def ending(worker, *request):
        worker.seconds_left *= next(asked) < requests
        return ask(worker, *request)

    monkeypatch.setattr(Worker, "ask", ending)
    verdict = check(function("xs", "return xs * 2"), function("xs", "return xs + xs"))
    assert (verdict.status, "used up its" in f"{verdict} {verdict.details()}") == (status, True)


def test_a_budget_for_all_checks_ends_the_one_that_is_running(check, checker, monkeypatch):
    monkeypatch.setattr(checker, "deadline", time.monotonic() + 1)
    verdict = check(function("xs", "return xs + sum(range(10**12))"), function("xs", "return xs"))
    later = check(function("xs", "return xs * 2"), function("xs", "return xs + xs"))
    assert (verdict.lacks, later.lacks) == ("budget", "budget")
