"""Programs that fail under jit for want of a concrete value, rewritten with no numerical check."""

import pytest
from programs import Program

pytestmark = pytest.mark.usefixtures("folder")


def under_jit(helper, call="f(x)"):
    main = f"from helper import f\nprint(jax.jit(lambda x: {call})(jnp.array([1.5, -2.5, 3.0])).tolist())"
    return Program(helper=helper, main=main)


@pytest.mark.parametrize(
    ("helper", "printed"),
    [
        ("def f(x):\n    y = x * 2\n    y[0] = 7\n    y[1] += 1\n    return y", [7.0, -4.0, 6.0]),
        ("T = [10, 20, 30]\ndef f(x):\n    return T[jnp.argmin(x)] * x", [30.0, -50.0, 60.0]),
        ("def f(x):\n    return x * math.floor(x[1]) + np.abs(x)", [-3.0, 10.0, -6.0]),
        ("def f(x):\n    return x * int(x[1])", [-3.0, 5.0, -6.0]),
        ("def f(x):\n    return x[: int(jnp.ceil(len(x) / 2))]", [1.5, -2.5]),
    ],
    ids=["item assignment", "table", "host functions", "int truncates", "size"],
)
def test_it_runs_under_jit_and_prints_what_python_would(helper, printed):
    program = under_jit(helper)
    assert program.rewrite(quiet=True)
    assert program.printed() == f"{printed}\n"


def test_an_argument_that_sets_a_shape_becomes_static():
    program = Program(
        main="@jax.jit\ndef ramp(top, n):\n    return jnp.linspace(0, top, n)\nprint(ramp(2.0, 3).tolist())"
    )
    program.rewrite(quiet=True)
    assert ("static_argnames" in program.texts["main.py"], program.printed()) == (True, "[0.0, 1.0, 2.0]\n")


def test_a_store_that_the_caller_counts_on_is_not_made_a_copy():
    program = Program(
        helper="def reset(y):\n    y[:1] = 0\n",
        main="from helper import reset\n@jax.jit\ndef f(x):\n    reset(x)\n    return x\n",
    )
    assert not program.rewrite(quiet=True)
    assert [finding.fixable for finding in program.findings(quiet=True)] == [False]


def test_a_chained_comparison_in_a_lambda_of_the_module():
    program = under_jit("f = [lambda x: jnp.where(0 < x < 2, x, 0.0)][0]", "jax.vmap(f)(x)")
    program.rewrite()
    assert program.printed() == "[1.5, 0.0, 0.0]\n"
