"""Every form that is offered for a fixture behaves as the original does, not only the first."""

import itertools
from pathlib import Path

import jax
import jax.numpy as jnp
import pytest
from running import assert_same_behaviour, load, rewritten, with_some_traced

from jaxrewrite import engine

FIXTURES = Path(__file__).parents[2] / "fixtures"


@pytest.mark.parametrize(
    ("name", "forms"),
    [
        ("loop-to-vmap/append_then_stack", {"vmap", "scan", "lax.map"}),
        ("loop-to-slices/periodic_difference", {"slices", "vmap", "scan"}),
        ("loop-to-scan/time_loop_around_a_stencil", {"fori_loop", "slices"}),
        ("branch-to-cond/costly_arm", {"cond", "where"}),
    ],
)
def test_other_forms(name, forms):
    source = (FIXTURES / f"{name}.before.py").read_text()
    candidates = list(engine.propose(source).changes[0].candidates())
    assert {candidate.form for candidate in candidates} >= forms
    for candidate in candidates[1:]:
        old, new = load(source, "before"), load(engine.apply(source, [candidate]), "after")
        for (original, args), (changed, _) in itertools.islice(zip(old.calls(), new.calls(), strict=True), 1):
            assert_same_behaviour(original, changed, args, gradients=False)


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("loop-*/*.after.py")), ids=lambda path: path.name[:-9])
def test_the_trace_does_not_grow_with_the_input(path):
    function, args = next(load(path.read_text()).calls())
    partial, arrays = with_some_traced(function, args, lambda arg: isinstance(arg, jax.Array))

    def equations(factor):
        # Only the longest axes grow, since short ones may have to match constants.
        longest = max(size for array in arrays for size in array.shape)
        shapes = [tuple(size * factor if size == longest else size for size in array.shape) for array in arrays]
        specs = [jax.ShapeDtypeStruct(shape, array.dtype) for shape, array in zip(shapes, arrays, strict=True)]
        return str(jax.make_jaxpr(partial)(specs)).count(" = ")

    assert equations(128) <= equations(64) + 25


def test_the_general_form_keeps_the_gradient_of_a_share_of_nothing():
    source = (
        "import jax.numpy as jnp\n\n\ndef f(x, budget):\n    high = x > 5\n"
        "    return x.at[high].set(budget * x[high] / x[high].sum())\n"
    )
    [general] = (one for one in engine.propose(source).changes[0].candidates() if one.form == "general")
    old, new = load(source, "before").f, load(engine.apply(source, [general]), "after").f
    for x in ([1.0, 2.0], [6.0, 1.0, 7.0]):
        assert_same_behaviour(old, new, (jnp.array(x), jnp.array(3.0)))


@pytest.mark.parametrize(
    ("steps", "neighbour", "length"), [("reversed(range(n))", "i + 1", 3), ("range(n)", "i - 1", 1)]
)
def test_a_neighbour_past_the_end_may_be_the_row_just_written(steps, neighbour, length):
    source = (
        "import jax.numpy as jnp\n\n\ndef f(x):\n    n = len(x)\n    out, total = jnp.zeros(n), 0.0\n"
        f"    for i in {steps}:\n        out = out.at[i].set(x[i])\n        total += out[{neighbour}]\n"
        "    return out, total\n"
    )
    result = rewritten(source)
    assert "for i in" not in result
    assert_same_behaviour(load(source, "before").f, load(result, "after").f, (jnp.arange(1.0, length + 1),))


def test_a_later_loop_may_reuse_the_counter_of_a_while_loop():
    source = (
        "import jax.numpy as jnp\n\n\ndef f(x):\n    i, total = 0, 0.0\n"
        "    while i < len(x) and total < 2:\n        total += jnp.abs(x[i])\n        i += 1\n"
        "    for i in range(len(x)):\n        total += jnp.sum(x[:i])\n    return total\n"
    )
    result = rewritten(source)
    assert "while" not in result
    assert_same_behaviour(load(source, "before").f, load(result, "after").f, (jnp.array([1.5, 1.0, 3.0]),))


def test_a_cond_does_not_trace_an_element_that_a_callee_tests_in_python():
    source = (
        "import jax.numpy as jnp\n\n\ndef fold(n):\n    return n if n > 1 else -n\n\n\n"
        "def f(x, y):\n    out = jnp.ones(2)\n    if jnp.sum(y) > 0:\n        out = out * fold(x[0])\n    return out\n"
    )
    result = rewritten(source, functions=("f",))
    assert "if jnp.sum" not in result
    args = jnp.array([2.0]), jnp.ones(2)
    assert_same_behaviour(load(source, "before").f, load(result, "after").f, args, jit=False, gradients=False)
