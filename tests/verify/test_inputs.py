"""The first guess at a function's inputs, which needs no worker."""

import ast
import textwrap

import pytest

from jaxrewrite.verify.changes import Changes
from jaxrewrite.verify.inputs.guessing import Guesser
from jaxrewrite.verify.inputs.usage.reader import read_usage
from jaxrewrite.verify.reproduction import summary


def guess(source, name="f"):
    source = "import jax\nimport jax.numpy as jnp\n" + textwrap.dedent(source)
    subject = Changes(ast.parse(source), ast.parse(source)).whole(name)
    facts = read_usage(source, subject.definition, subject.owner, ())
    return Guesser(facts, subject.signature, "jax", wide=False).generated()


def shapes(source, name="f"):
    return {path: summary(value) for path, value in guess(source, name).case().values.items()}


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("def f(a):\n h, w, c = a.shape", {"a": "float32[4,4,4]"}),
        ("def f(a):\n return a[0, 6]", {"a": "float32[4,7]"}),
        ("def f(a):\n return a[0] + jnp.zeros(3) + a[0, 0]", {"a": "float32[4,3]"}),
        ("def f(a, valid):\n return a[valid]", {"a": "float32[4]", "valid": "bool[4]"}),
        ("def f(a, ids):\n return a[ids]", {"a": "float32[4]", "ids": "int32[4]"}),
        ("def f(a, edges):\n return [a[i] - a[j] for i, j in edges]", {"a": "float32[4]", "edges": "int32[4,2]"}),
        ("def f(k, n):\n return jax.random.split(k, n)", {"k": "uint32[2]", "n": "3"}),
        ("def f(p, xs):\n return xs[0] @ p['w']", {"p['w']": "float32[4,4]", "xs": "float32[4,4]"}),
        ("def f(cfg, tol=1e-5):\n return jnp.zeros(cfg.size0)", {"cfg.size0": "3", "tol": "1e-05"}),
        ("def f(a, b):\n return jnp.einsum('ijk,k', a, b)", {"a": "float32[4,4,4]", "b": "float32[4]"}),
        ("def g(r):\n return r[1]\ndef f(a):\n return jax.vmap(g)(a)", {"a": "float32[4,4]"}),
        ('def f(a: Int8[Array, "n 3"]):\n return a', {"a": "int8[4,3]"}),
        ('def f(a):\n """a: (trips, 2) stations"""', {"a": "float32[4,2]"}),
        ("def f(w, v):\n return w[:, jnp.flatnonzero(v > 1)].sum(axis=1)", {"w": "float32[4,4]", "v": "float32[4]"}),
        ("def f(n, dt):\n return (jnp.arange(n) * dt)[0]", {"n": "3", "dt": "0.1"}),
        (
            "from collections import namedtuple\nP = namedtuple('P', 'x v')\ndef f(a):\n return P(0, a).v[0, 0]",
            {"a": "float32[4,4]"},
        ),
        ("def f(a, s):\n return a * s\nf(jnp.ones((90, 80, 3)), 0.25)", {"a": "float32[4,4,4]", "s": "0.25"}),
    ],
)
def test_shapes_and_types(source, expected):
    assert shapes(source) == expected


def test_a_loop_index_ties_axes_together():
    draft = guess("def f(a, b):\n for i in range(len(a)):\n  a[i] + b[0, i]")
    assert draft.slots["a"].dims[0] == draft.slots["b"].dims[1] != draft.slots["b"].dims[0]


def test_indices_stay_inside_what_they_index():
    draft = guess("def f(a, ids):\n return a[ids]")
    case = draft.with_sizes({draft.slots["a"].dims[0]: 2, draft.slots["ids"].dims[0]: 50}).case()
    assert set(case.values["ids"].data.tolist()) == {0, 1}


def test_an_object_is_built_by_its_constructor():
    source = """
        class Table:
            def __init__(self, knots, order):
                self.x, self.n = knots, order
            def at(self, t):
                return [self.x[i, 0] * t for i in range(self.n)]
    """
    found = shapes(source, "Table.at")
    assert (found["self.knots"], found["self.order"]) == ("float32[4,4]", "3")


def test_each_string_that_the_code_tests_for_is_an_option():
    (choice,) = guess("def f(how='a'):\n return how == 'b' or how in ('c', 'd')").open_choices()
    assert [option.text for option in choice.options] == ["'a'", "'b'", "'c'", "'d'", "'other'"]


def test_a_wrong_guess_is_repaired_by_running_the_original(check):
    old = """
        def f(frames, w, act):
            state = jnp.zeros(w.shape[1])
            for frame in frames:
                state = act(jnp.concatenate([frame, state]) @ w)
            return state * 2
    """
    assert check(old, old.replace("state * 2", "state + state")).agreed
