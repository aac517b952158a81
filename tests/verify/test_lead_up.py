"""The check varies only what the statements above the changed ones leave free."""

import pytest

from jaxrewrite.analysis.poly import Poly
from jaxrewrite.verify.inputs.ties import Ties

DATA = "xs = jnp.linspace(1, 2, {0})\nys = jnp.cos(xs)\n"
PRODUCTS = "for i in range(n):\n    out = out.at[i].set(xs[i] * ys[i])\n"
WHOLE = "out = xs * ys\n"


def script(above, code):
    """Something that touches the world keeps `above` out of the statements that are compared."""
    return f"{above}open('log').close()\n{code}print(out)\n"


def slow(*case):
    return pytest.param(*case, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("above", "old", "new"),
    [
        (f"n = 100\n{DATA.format('n')}out = jnp.zeros(n)\n", PRODUCTS.replace("set", "add"), WHOLE),
        slow(f"n = 5\n{DATA.format('n')}out = jnp.zeros(n)\n", PRODUCTS, WHOLE),
        slow(f"n = 50000\n{DATA.format(50000)}out = jnp.zeros(50000)\n", PRODUCTS, WHOLE),
        slow(f"{DATA.format(30)}n = len(xs)\nout = jnp.zeros_like(xs)\n", PRODUCTS, WHOLE),
        slow(f"{DATA.format(30)}out = jnp.zeros(30)\n", PRODUCTS.replace("(n)", "(30)"), WHOLE),
        slow(
            f"n = 40\n{DATA.format('n + 1')}out = jnp.zeros(n)\n",
            PRODUCTS.replace("xs[i] * ys[i]", "xs[i + 1] - xs[i]"),
            "out = jnp.diff(xs)\n",
        ),
        slow(
            f"n = 40\n{DATA.format('2 * n')}out = jnp.zeros(n)\n",
            PRODUCTS.replace("xs[i]", "xs[2 * i]"),
            "out = xs[::2] * ys[:n]\n",
        ),
        slow(
            "n, d = 20, 12\nxs = jnp.linspace(1, 2, n * d)\nout = jnp.zeros((n, d))\n",
            "for i in range(n):\n    out = out.at[i].set(xs[i * d : (i + 1) * d])\n",
            "out = xs.reshape(out.shape)\n",
        ),
        slow(f"n = 40\n{DATA.format('n')}out = 0.0\n", "for i in range(n):\n    out += xs[i]\n", "out = xs.sum()\n"),
    ],
    ids=["zeros", "small", "literals", "len", "fixed", "one more", "twice", "product", "total"],
)
def test_a_rewrite_may_rely_on_what_the_script_fixes(check, above, old, new):
    verdict = check(script(above, old), script(above, new), assumptions=())
    assert verdict.agreed and verdict.generated > 5, verdict.reason


@pytest.mark.parametrize(
    ("above", "new"),
    [
        (f"n = 40\n{DATA.format('n')}out = jnp.zeros(n)\n", "out = jnp.abs(xs) * ys\n"),
        slow(f"{DATA.format(40)}n = int(xs.sum()) - 20\nout = jnp.zeros(n)\n", WHOLE),
    ],
    ids=["the data", "a size that is equal by chance"],
)
def test_what_is_free_is_still_varied(check, above, new):
    assert check(script(above, PRODUCTS), script(above, new), assumptions=()).status == "differed"


@pytest.mark.slow
def test_a_part_of_a_function_has_its_ties_too(check):
    old = "def f(xs, path):\n    n = len(xs)\n    out = jnp.zeros(n)\n    open(path).close()\n{}    return out\n"
    loop = "    for i in range(n):\n        out = out.at[i].set(jnp.sin(xs[i]))\n"
    verdict = check(old.format(loop), old.format("    out = jnp.sin(xs)\n"), assumptions=())
    assert verdict.agreed, verdict.reason


@pytest.mark.slow
def test_top_level_code_is_timed_in_all_its_parts(checker, project, module):
    above = f"n = 12\n{DATA.format('n')}out = jnp.zeros(n)\nzs = jnp.ones(n)\n"
    old, new = (module(script(above + code, code.replace("ys", "zs"))) for code in (PRODUCTS, WHOLE))
    for timing in checker.measure(project / "m.py", old, {"new": new}, "<module>", sizes={"n": 20}).timings.values():
        assert timing.eager_time and "ys: float32[20]" in timing.inputs and "zs: float32[20]" in timing.inputs


def test_tied_sizes_move_together_and_never_below_zero():
    n = Poly.of("n")
    ties = Ties({"n": n, "xs.0": n * 2, "out.0": n - 1}, {"n": 100})
    assert ties.towards({"xs.0": 9}).sizes == {"n": 4, "xs.0": 8, "out.0": 3}
    assert ties.towards({"n": 0}) == ties


@pytest.mark.parametrize(("value", "agrees"), [("xs * ys", True), ("xs + ys", False)])
def test_an_array_may_take_the_place_of_a_list_that_a_script_fills(check, value, agrees):
    above, below = f"{DATA.format(30)}out = []\n", "out = jnp.asarray(out)\n"
    old = "for i in range(len(xs)):\n    out.append(xs[i] * ys[i])\n"
    verdict = check(script(above, old + below), script(above, f"if len(xs):\n    out = {value}\n{below}"))
    assert verdict.agreed == agrees, verdict.reason
