"""The forms that trade more work for fewer sequential steps. They are offered only where they are legal."""

import jax.numpy as jnp
import numpy as np
import pytest
from running import assert_same_behaviour, load, rewritten

from jaxrewrite import rewriting
from jaxrewrite.model import Observed

RECURRENCE = """\
import jax.numpy as jnp


def f(x, g):
    state = {start}
    out = jnp.zeros(x.shape)
    for t in range(len(x)):
        state = {update}
        out = out.at[t].set(state)
    return out, state
"""
TABLE = """\
import jax.numpy as jnp


def f(a, b):
    table = jnp.ones((len(a) + 1, len(b) + 1))
    for i in range(1, len(a) + 1):
        for j in range({left}, len(b) + 1):
            cost = jnp.abs(a[i - 1] - b[j - 1])
            table = table.at[i, j].set(cost + {earlier})
    return table
"""


def in_form(source, form):
    [change] = rewriting.propose(source).changes
    return next((rewriting.apply(source, [one]) for one in change.candidates() if one.form == form), None)


def noise(*shape):
    return jnp.asarray(np.random.default_rng(shape).normal(size=shape))


@pytest.mark.parametrize(
    "update", ["g * state + x[t]", "state + g * (x[t] - state)", "-(state * x[t] - 1) / 2", "x[t] - state"]
)
def test_a_linear_recurrence_as_an_associative_scan(update):
    source = RECURRENCE.format(start="jnp.ones(x.shape[1])", update=update)
    result = in_form(source, "associative_scan")
    assert "lax.associative_scan" in result and "lax.scan" not in result
    old, new = load(source, "before").f, load(result, "after").f
    assert_same_behaviour(old, new, (noise(3, 3), noise(3)))
    assert_same_behaviour(old, new, (noise(0, 3), 0.5), gradients=False)


@pytest.mark.parametrize(
    ("start", "update"),
    [("0.0", "state * state + x[t]"), ("0.0", "jnp.tanh(state) + x[t]"), ("1.0", "x[t] / state"), ("1", "g * state")],
)
def test_other_recurrences_stay_scans(start, update):
    assert in_form(RECURRENCE.format(start=start, update=update), "associative_scan") is None


@pytest.mark.parametrize("sizes", [(2, 4), (3, 1), (0, 2)])
def test_a_table_by_anti_diagonals(sizes):
    source = TABLE.format(left=1, earlier="table[i - 1, j] * table[i, j - 1] - table[i - 1, j - 1] + table[i, j]")
    result = in_form(source, "anti-diagonals")
    assert "vmap" in result
    assert_same_behaviour(load(source, "before").f, load(result, "after").f, tuple(map(noise, sizes)))


@pytest.mark.parametrize(
    ("left", "earlier"),
    [
        (1, "table[i - 1, j + 1]"),
        (0, "table[i - 1, j - 1]"),
        (1, "table[j - 1, i - 1]"),
        (1, "table[i - 1].sum()"),
        (1, "table[i - 1, j] + table.max()"),
    ],
)
def test_a_table_that_reads_a_later_diagonal_keeps_its_order(left, earlier):
    assert in_form(TABLE.format(left=left, earlier=earlier), "anti-diagonals") is None


@pytest.mark.parametrize(
    ("value", "platform", "is_kept"),
    [
        ("jnp.linalg.solve(a, a @ x[i])", "gpu", True),
        ("applied(a, x[i])", "gpu", True),
        ("applied(a, x[i])", "cpu", False),
        ("jnp.linalg.solve(a, x[i])", "gpu", False),
    ],
)
def test_a_product_with_a_vector_keeps_its_precision_on_an_accelerator(value, platform, is_kept):
    source = (
        "import jax.numpy as jnp\ndef applied(a, v):\n    return jnp.dot(a, v)\n"
        f"def f(a, x):\n    rows = []\n    for i in range(len(x)):\n        rows.append({value})\n"
        "    return jnp.stack(rows)\n"
    )
    new = rewritten(source, {"f": Observed(platform=platform)})
    assert "vmap" in new
    assert ('with jax.default_matmul_precision("highest"):' in new) == is_kept
    assert_same_behaviour(load(source).f, load(new).f, (jnp.eye(2) + 1, jnp.arange(6.0).reshape(3, 2)))
