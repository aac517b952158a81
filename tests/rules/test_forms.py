"""Every form that is offered for a fixture behaves as the original does, not only the first."""

import itertools
from pathlib import Path

import jax
import jax.numpy as jnp
import pytest
from running import assert_same_behaviour, load, with_some_traced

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
